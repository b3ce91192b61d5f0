//! Reading chosen rows and columns of a data file, in the table's types.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelectionPolicy};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use roaring::RoaringBitmap;

use super::dictionary::coded_field;
use super::footer::{self, Footer};
use super::rows::Rows;
use crate::base::Result;
use crate::base::counters::{Counter, Counters};
use crate::base::dictionary::decode_dictionaries;
use crate::base::error::corrupt;
use crate::base::kernels::{batch_of, keep, repeat};
use crate::base::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::base::tasks::{self, Stream};
use crate::schema::conform::{Source, conform};
use crate::schema::{is_same_name, is_variant, position_of, variant};
use crate::table::data_file::DataFile;
use crate::table::{Lake, TableConfig, partition};

/// A lookup decodes a page of each column, in about the time of a hop to another thread.
const MAX_INLINE_ROWS: usize = 4;

/// Runs of rows that are shorter on average are decoded and masked, rather than skipped.
const MIN_SKIPPED_RUN: usize = 64;

/// A file, and the columns wanted of it. A struct in `schema` may have only some of its fields.
pub struct FileReader {
    lake: Lake,
    file: Arc<DataFile>,
    footer: Arc<Footer>,
    schema: SchemaRef,
    /// The same, with the file's dictionaries.
    coded_schema: SchemaRef,
    partition: RecordBatch,
    leaves: Vec<usize>,
    row_bytes: Vec<std::sync::OnceLock<usize>>,
    counters: Counters,
}

impl FileReader {
    pub async fn open(
        lake: &Lake,
        config: &TableConfig,
        file: &Arc<DataFile>,
        schema: &SchemaRef,
        counters: &Counters,
    ) -> Result<Arc<Self>> {
        let footer = Footer::load(lake, file).await?;
        let partition =
            partition::row_of_folder(&config.internal.partition_fields, &file.partition)?;
        let stored: Fields = schema
            .fields()
            .iter()
            .filter(|field| partition.column_by_name(field.name()).is_none())
            .cloned()
            .collect();
        let leaves = wanted_leaves(&footer, &stored);
        let as_stored = |field: &FieldRef| {
            let (coded, decoded) = (coded_field(field), footer.coded().schema());
            let is_coded = partition.column_by_name(field.name()).is_none()
                && decoded
                    .field_with_name(field.name())
                    .is_ok_and(|found| found.data_type() == coded.data_type());
            if is_coded { coded } else { field.clone() }
        };
        let is_text =
            |field: &FieldRef| matches!(field.data_type(), DataType::Utf8 | DataType::Binary);
        let coded = schema
            .fields()
            .iter()
            .map(|field| if is_text(field) { as_stored(field) } else { field.clone() });
        let coded_schema = Arc::new(Schema::new(coded.collect::<Fields>()));
        counters.add(Counter::FilesRead, 1);
        Ok(Arc::new(Self {
            row_bytes: vec![Default::default(); footer.row_groups.len()],
            lake: lake.clone(),
            file: file.clone(),
            footer,
            schema: schema.clone(),
            coded_schema,
            partition,
            leaves,
            counters: counters.clone(),
        }))
    }

    pub fn footer(&self) -> &Footer {
        &self.footer
    }

    pub fn all_rows(&self) -> Rows {
        (0..self.footer.rows()).into()
    }

    /// Streams all rows but the `dead`.
    pub fn read_live(self: &Arc<Self>, dead: Arc<RoaringBitmap>) -> Stream<RecordBatch> {
        let schema = self.schema.clone();
        self.read_coded(self.all_rows(), move |batch, rows| {
            decode_dictionaries(keep(&batch, rows.mask_without(&dead))?, &schema)
        })
    }

    /// Streams `rows`. `step` gets each batch with its positions, on the thread that decoded it.
    pub fn read<T: Send + 'static>(
        self: &Arc<Self>,
        rows: Rows,
        step: impl Fn(RecordBatch, Rows) -> Result<T> + Send + Sync + 'static,
    ) -> Stream<T> {
        let schema = self.schema.clone();
        self.read_coded(rows, move |batch, rows| step(decode_dictionaries(batch, &schema)?, rows))
    }

    /// Like [`read`](Self::read), but text columns may come as dictionaries.
    pub fn read_coded<T: Send + 'static>(
        self: &Arc<Self>,
        mut rows: Rows,
        step: impl Fn(RecordBatch, Rows) -> Result<T> + Send + Sync + 'static,
    ) -> Stream<T> {
        let groups = self.footer.row_groups.iter().enumerate();
        let groups: Vec<_> = groups
            .map(|(group, span)| (group, rows.take_before(span.end)))
            .filter(|(_, rows)| !rows.is_empty())
            .collect();
        if !rows.is_empty() {
            return stream::iter([Err(corrupt(
                &self.file.path,
                "it has fewer rows than its deletion vector or its keys name",
            ))])
            .boxed();
        }
        let (reader, step) = (self.clone(), Arc::new(step));
        stream::iter(groups)
            .flat_map(move |(group, rows)| {
                tasks::lazy(reader.clone().read_group(group, rows, step.clone()))
            })
            .boxed()
    }

    async fn read_group<T: Send + 'static>(
        self: Arc<Self>,
        group: usize,
        rows: Rows,
        step: Arc<impl Fn(RecordBatch, Rows) -> Result<T> + Send + Sync + 'static>,
    ) -> Result<Stream<T>> {
        let row_bytes = self.row_bytes(group);
        let batch_rows = (BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS);
        let decoder = if self.leaves.is_empty() {
            None
        } else {
            Some(self.fetch(group, &rows, batch_rows).await?)
        };
        // Scattered rows cost the pages that hold them.
        let touched_rows = match rows.len() {
            ..=MAX_INLINE_ROWS => rows.len(),
            count => count
                .max(rows.ranges().count() * BATCH_ROWS)
                .min(self.footer.row_groups[group].len()),
        };
        let batches_per_hop = (BATCH_BYTES / (batch_rows * row_bytes)).max(1);
        let hops = stream::try_unfold((decoder, rows), move |(mut decoder, mut rows)| {
            let (reader, step) = (self.clone(), step.clone());
            tasks::cpu(if rows.is_empty() { 0 } else { touched_rows * row_bytes }, move || {
                let mut items = Vec::new();
                while items.len() < batches_per_hop && !rows.is_empty() {
                    let batch = reader.next_batch(decoder.as_mut(), batch_rows.min(rows.len()))?;
                    let positions = rows.take_first(batch.num_rows());
                    items.push(step(batch, positions));
                }
                Ok((!items.is_empty()).then(|| (stream::iter(items), (decoder, rows))))
            })
        });
        Ok(hops.try_flatten().boxed())
    }

    /// About how large the row at a position is.
    pub fn row_bytes_at(&self, position: u32) -> usize {
        let group = self.footer.row_groups.partition_point(|rows| rows.end <= position);
        self.row_bytes.get(group).map_or(1, |known| *known.get_or_init(|| self.row_bytes(group)))
    }

    /// The mean decoded size of a row's wanted columns.
    fn row_bytes(&self, group: usize) -> usize {
        let metadata = self.footer.parquet().row_group(group);
        let chunk_bytes = |leaf: &usize| {
            let Some(chunk) = metadata.columns().get(*leaf) else { return 0 };
            let values = chunk
                .unencoded_byte_array_data_bytes()
                .unwrap_or(0)
                .saturating_add(chunk.num_values().saturating_mul(8));
            values.max(chunk.uncompressed_size()).clamp(0, 1 << 40) as usize
        };
        self.leaves.iter().map(chunk_bytes).sum::<usize>()
            / self.footer.row_groups[group].len().max(1)
            + 1
    }

    async fn fetch(
        &self,
        group: usize,
        rows: &Rows,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let (path, span) = (&self.file.path, &self.footer.row_groups[group]);
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.coded().clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::leaves(
                self.footer.arrow.parquet_schema(),
                self.leaves.iter().copied(),
            ))
            .with_batch_size(batch_rows);
        if rows.len() < span.len() {
            let ranges = rows
                .ranges()
                .map(|rows| (rows.start - span.start) as usize..(rows.end - span.start) as usize);
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(ranges, span.len()))
                .with_row_selection_policy(RowSelectionPolicy::Auto { threshold: MIN_SKIPPED_RUN });
        }
        let mut decoder = tasks::decoding(path, || builder.build())?;
        self.counters.add(Counter::RowGroupsRead, 1);
        self.counters.add(Counter::RowsDecoded, rows.len());
        loop {
            match tasks::decoding(path, || decoder.try_next_reader())? {
                DecodeResult::Data(reader) => return Ok(reader),
                DecodeResult::Finished => return Err(corrupt(path, "a row group has no rows")),
                DecodeResult::NeedsData(ranges) => {
                    let parts = footer::fetch(&self.lake, &self.file, &ranges).await?;
                    self.counters
                        .add(Counter::BytesRead, parts.iter().map(|part| part.len()).sum());
                    tasks::decoding(path, || decoder.push_ranges(ranges, parts))?;
                }
            }
        }
    }

    fn next_batch(
        &self,
        decoder: Option<&mut ParquetRecordBatchReader>,
        most_rows: usize,
    ) -> Result<RecordBatch> {
        let path = &self.file.path;
        let decoded = match decoder {
            None => None,
            Some(decoder) => match tasks::decoding(path, || decoder.next().transpose())? {
                Some(batch) if (1..=most_rows).contains(&batch.num_rows()) => Some(batch),
                _ => {
                    return Err(corrupt(
                        path,
                        "a row group does not have the rows that its metadata claims",
                    ));
                }
            },
        };
        if let Some(batch) = &decoded {
            self.footer.calendar.check(batch, path)?;
        }
        let rows = decoded.as_ref().map_or(most_rows, RecordBatch::num_rows);
        let column = |field: &FieldRef| -> Result<ArrayRef> {
            match (
                self.partition.column_by_name(field.name()),
                decoded.as_ref().and_then(|batch| {
                    Some(batch.column(position_of(batch.schema_ref().fields(), field.name())?))
                }),
            ) {
                (Some(value), _) => Ok(repeat(value, rows)?),
                (None, Some(column)) => conform(column, field, Source::Stored),
                (None, None) => Ok(new_null_array(field.data_type(), rows)),
            }
        };
        let columns = self.coded_schema.fields().iter().map(column).collect::<Result<_>>();
        columns
            .and_then(|columns| batch_of(self.coded_schema.clone(), columns, rows))
            .map_err(|error| corrupt(path, error))
    }
}

fn wanted_leaves(footer: &Footer, fields: &Fields) -> Vec<usize> {
    let paths: Vec<&[String]> =
        footer.arrow.parquet_schema().columns().iter().map(|leaf| leaf.path().parts()).collect();
    let mut leaves = Vec::new();
    collect_leaves(&paths, (0..paths.len()).collect(), 0, fields, &mut leaves);
    leaves.sort_unstable();
    leaves
}

/// Adds those of `candidates`, which share a path of `depth` parts, that `fields` need.
fn collect_leaves(
    paths: &[&[String]],
    candidates: Vec<usize>,
    depth: usize,
    fields: &Fields,
    leaves: &mut Vec<usize>,
) {
    let mut by_name = std::collections::BTreeMap::<&str, Vec<usize>>::new();
    for leaf in candidates {
        if let Some(name) = paths[leaf].get(depth) {
            by_name.entry(name).or_default().push(leaf);
        }
    }
    for field in fields {
        let stored_name = if by_name.contains_key(field.name().as_str()) {
            Some(field.name().as_str())
        } else {
            by_name.keys().copied().find(|name| is_same_name(name, field.name()))
        };
        let Some(under) = stored_name.and_then(|name| by_name.remove(name)) else { continue };
        if is_variant(field) {
            leaves.extend(variant::leaves::needed(
                field,
                under.into_iter().map(|leaf| (leaf, &paths[leaf][depth + 1..])).collect(),
            ));
            continue;
        }
        let DataType::Struct(inner) = field.data_type() else {
            leaves.extend(under);
            continue;
        };
        let (before, any) = (leaves.len(), under[0]);
        collect_leaves(paths, under, depth + 1, inner, leaves);
        // Even if the file has none of the wanted fields, it knows where the struct is null.
        if leaves.len() == before {
            leaves.push(any);
        }
    }
}
