//! Computing and writing the new images of updated rows.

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
use freshlake_core::internal::parquet::rolling::Destination;
use freshlake_core::internal::parquet::shard_writer::ShardWriter;
use freshlake_core::internal::schema::conform::{Provenance, conform};
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, tasks};
use freshlake_core::{Expr, Result, TableConfig};
use roaring::RoaringBitmap;

use crate::rewrite::{MAX_SOURCES, combine, is_mergeable};

/// The rows of one file that a delete or an update applies to.
pub struct MatchedRows {
    pub file: Arc<DataFile>,
    pub positions: RoaringBitmap,
}

/// The `SET` clause of an update, checked against the table's schema.
#[derive(Clone)]
pub struct Assignments {
    config: Arc<TableConfig>,
    /// The expression of each column that is set, by the column's index.
    values: Arc<BTreeMap<usize, Bound>>,
}

impl Assignments {
    pub fn bind(set: &[(String, Expr)], config: &Arc<TableConfig>) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in set {
            let column = find_column(config.schema(), name)?;
            if let Some(role) = routing_role(config, column.name()) {
                return Err(invalid_expression(format!(
                    "`{name}` is a {role} column, which an update cannot set; delete the rows and write new ones"
                )));
            }

            let value = Bound::assignment(value, &config.internal.full_schema, column)?;
            let index = config.schema().index_of(column.name())?;
            if values.insert(index, value).is_some() {
                return Err(invalid_expression(format!("`{name}` is set twice")));
            }
        }

        if values.is_empty() {
            return Err(invalid_expression("an update must set at least one column"));
        }
        Ok(Self { config: config.clone(), values: Arc::new(values) })
    }

    /// Writes the new images of the matched rows, each in the shard of its old one. The files of
    /// one shard must be next to each other in `matches`.
    pub async fn write(
        &self,
        lake: &Lake,
        matches: &[MatchedRows],
        written: &Written,
    ) -> Result<Vec<Add>> {
        let mut jobs = Vec::new();
        for shard in matches.chunk_by(is_same_shard) {
            for group in shard.chunks(MAX_SOURCES) {
                jobs.push(self.write_group(lake, group, written));
            }
        }
        let added = tasks::try_all(jobs).await?;
        Ok(added.concat())
    }

    async fn write_group(
        &self,
        lake: &Lake,
        group: &[MatchedRows],
        written: &Written,
    ) -> Result<Vec<Add>> {
        let config = &self.config;
        let schema = &config.internal.full_schema;

        let mut streams = Vec::new();
        for MatchedRows { file, positions } in group {
            // Damaged values must not be copied into a new file, whose checksum would vouch for
            // them.
            checksum::check(lake, file).await?;
            let reader = FileReader::open(lake, config, file, schema, &Counters::default()).await?;
            let assignments = self.clone();
            let new_images =
                reader.read(positions.iter().collect(), move |batch, _| assignments.apply(&batch));
            streams.push(new_images);
        }

        let destination = Destination::like(&group[0].file);
        let mut output = ShardWriter::new(lake, config, destination, written);
        let merges_by_key = group.iter().all(|matched| is_mergeable(config, &matched.file));
        combine(streams, merges_by_key, config, &mut output).await?;
        output.finish().await
    }

    /// The new images of some rows. Every value is computed from the old row.
    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for (&index, value) in self.values.iter() {
            let field = batch.schema_ref().field(index);
            let column = conform(&value.evaluate(batch)?, field, Provenance::Caller)?;
            if !field.is_nullable() && column.null_count() > 0 {
                return Err(invalid_expression(format!(
                    "it sets `{}` to null, but that is declared not null",
                    field.name()
                )));
            }
            columns[index] = column;
        }
        batch_of(batch.schema(), columns, batch.num_rows())
    }
}

/// Names the column's role if it decides a row's shard, which an update must leave as it is.
fn routing_role(config: &TableConfig, column: &str) -> Option<&'static str> {
    if config.key().iter().any(|name| name == column) {
        Some("key")
    } else if config.internal.shard_partition_fields().iter().any(|field| field.name() == column) {
        Some("partition")
    } else {
        None
    }
}

fn is_same_shard(a: &MatchedRows, b: &MatchedRows) -> bool {
    a.file.partition == b.file.partition && a.file.bucket == b.file.bucket
}
