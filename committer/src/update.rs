//! The new images of updated rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::invalid_expression;
use freshlake_core::internal::expr::bind::{Bound, find_column};
use freshlake_core::internal::kernels::batch_of;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Add;
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::schema::conform::{Source, conform};
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, tasks};
use freshlake_core::{Expr, Result, TableConfig};
use roaring::RoaringBitmap;

use crate::rewrite::{MAX_SOURCES, combine, is_mergeable};

type Found = (Arc<DataFile>, RoaringBitmap);

/// New values, by column position.
#[derive(Clone)]
pub struct Assignments {
    config: Arc<TableConfig>,
    values: Arc<BTreeMap<usize, Bound>>,
}

impl Assignments {
    pub fn bind(set: &[(String, Expr)], config: &Arc<TableConfig>) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in set {
            let column = find_column(config.schema(), name)?;
            let role = [("key", config.key()), ("partition", config.partition_by())]
                .into_iter()
                .find(|(_, columns)| columns.contains(column.name()));
            if let Some((role, _)) = role {
                return Err(invalid_expression(format!(
                    "`{name}` is a {role} column, which an update cannot set; delete the rows and write new ones"
                )));
            }
            let value = Bound::assignment(value, &config.internal.full_schema, column)?;
            if values.insert(config.schema().index_of(column.name())?, value).is_some() {
                return Err(invalid_expression(format!("`{name}` is set twice")));
            }
        }
        if values.is_empty() {
            return Err(invalid_expression("an update must set at least one column"));
        }
        Ok(Self { config: config.clone(), values: Arc::new(values) })
    }

    /// Every value is computed from the old row.
    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for (&position, value) in self.values.iter() {
            let field = batch.schema_ref().field(position);
            columns[position] = conform(&value.evaluate(batch)?, field, Source::Caller)?;
            if !field.is_nullable() && columns[position].null_count() > 0 {
                return Err(invalid_expression(format!(
                    "it sets `{}` to null, but that is declared not null",
                    field.name()
                )));
            }
        }
        batch_of(batch.schema(), columns, batch.num_rows())
    }

    /// Writes the new images of the rows found, each in the shard of its old one.
    pub async fn write(&self, lake: &Lake, found: &[Found], written: &Written) -> Result<Vec<Add>> {
        let shards =
            found.chunk_by(|(a, _), (b, _)| (&a.partition, a.bucket) == (&b.partition, b.bucket));
        let groups: Vec<&[Found]> = shards.flat_map(|shard| shard.chunks(MAX_SOURCES)).collect();
        Ok(tasks::try_all(
            groups.into_iter().map(|group| self.write_group(lake, group, written)).collect(),
        )
        .await?
        .concat())
    }

    async fn write_group(
        &self,
        lake: &Lake,
        group: &[Found],
        written: &Written,
    ) -> Result<Vec<Add>> {
        let (config, mut streams) = (&self.config, Vec::new());
        for (file, rows) in group {
            checksum::check(lake, file).await?;
            let (reader, assignments) = (
                FileReader::open(
                    lake,
                    config,
                    file,
                    &config.internal.full_schema,
                    &Counters::default(),
                )
                .await?,
                self.clone(),
            );
            streams.push(
                reader.read(rows.iter().collect(), move |batch, _| assignments.apply(&batch)),
            );
        }
        let mut files = RollingWriter::new(lake, config, Destination::like(&group[0].0), written);
        combine(
            streams,
            group.iter().all(|(file, _)| is_mergeable(config, file)),
            config,
            &mut files,
        )
        .await?;
        files.finish().await
    }
}
