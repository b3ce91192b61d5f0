//! What a scan reads, and how it turns those rows into its output.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use arrow::datatypes::{Schema, SchemaRef};
use freshlake_store_api::{BatchStatistics, Predicate};

use super::needs::Needs;
use crate::base::Result;
use crate::base::counters::{Counter, Counters};
use crate::base::dictionary::decode_dictionaries;
use crate::base::kernels::{batch_of, keep};
use crate::expr::Expr;
use crate::expr::bind::Bound;
use crate::table::data_file::DataFile;
use crate::table::state::State;
use crate::table::{Lake, TableConfig, partition};

pub struct Plan {
    pub lake: Lake,
    pub config: Arc<TableConfig>,
    /// The columns and struct fields that the filter and the outputs need.
    pub read_schema: SchemaRef,
    pub filter: Option<Bound>,
    pub hint: Option<Arc<Predicate>>,
    outputs: Vec<Bound>,
    pub schema: SchemaRef,
    pub counters: Counters,
}

impl Plan {
    /// With no `outputs`, the plan yields the table's columns.
    pub fn new(
        lake: &Lake,
        config: &Arc<TableConfig>,
        filter: Option<&Expr>,
        outputs: Option<&[(String, Expr)]>,
        counters: Counters,
    ) -> Result<Arc<Self>> {
        let full = &config.internal.full_schema;
        let filter = filter.map(|filter| Bound::condition(filter, full)).transpose()?;
        let (outputs, schema) = match outputs {
            None => (
                config.schema().fields().iter().map(Bound::column).collect(),
                config.schema().clone(),
            ),
            Some(named) => {
                let outputs = named
                    .iter()
                    .map(|(_, expr)| Bound::new(expr, full))
                    .collect::<Result<Vec<_>>>()?;
                let fields: Vec<_> = named
                    .iter()
                    .zip(&outputs)
                    .map(|((name, _), bound)| bound.field().as_ref().clone().with_name(name))
                    .collect();
                (outputs, Arc::new(Schema::new(fields)))
            }
        };
        let mut needs = Needs::default();
        outputs.iter().chain(&filter).for_each(|bound| {
            bound.visit_paths(&mut |path, in_variant| needs.add(&path, in_variant))
        });
        let read_schema = Arc::new(Schema::new(needs.select(full.fields())));
        let hint = filter.as_ref().map(|filter| Arc::new(filter.hint(&|_| true)));
        Ok(Arc::new(Self {
            lake: lake.clone(),
            config: config.clone(),
            read_schema,
            filter,
            hint,
            outputs,
            schema,
            counters,
        }))
    }

    pub fn partition_may_match(&self, folder: &str) -> Result<bool> {
        let (Some(hint), fields @ [_, ..]) =
            (&self.hint, &self.config.internal.partition_fields[..])
        else {
            return Ok(true);
        };
        Ok(hint.may_match(&BatchStatistics::new(partition::row_of_folder(fields, folder)?)))
    }

    /// The files that partitions and file statistics do not rule out.
    pub fn files(&self, state: &State) -> Result<Vec<Arc<DataFile>>> {
        let (all, mut kept): (Vec<_>, _) = (state.files().collect(), Vec::new());
        for files in all.chunk_by(|a, b| a.partition == b.partition) {
            if !self.partition_may_match(&files[0].partition)? {
                self.counters.add(Counter::PartitionsPruned, 1);
                continue;
            }
            let before = kept.len();
            kept.extend(
                files
                    .iter()
                    .filter(|file| {
                        self.hint
                            .as_ref()
                            .is_none_or(|hint| hint.may_match(file.stats(&self.config)))
                    })
                    .map(|&file| file.clone()),
            );
            self.counters.add(Counter::FilesPruned, files.len() - (kept.len() - before));
        }
        Ok(kept)
    }

    /// Which of the `live` rows of a batch of the read schema pass the filter; `None` for all.
    pub fn matches(
        &self,
        batch: &RecordBatch,
        live: Option<BooleanBuffer>,
    ) -> Result<Option<BooleanBuffer>> {
        Ok(match (&self.filter, live) {
            (None, live) => live,
            (Some(filter), None) => Some(filter.holds(batch)?),
            (Some(filter), Some(live)) if !filter.can_fail() => Some(&filter.holds(batch)? & &live),
            // A deleted row must not make the scan fail.
            (Some(filter), Some(live)) => {
                let holds = filter.holds(&keep(batch, Some(live.clone()))?)?;
                let mut holds = holds.iter();
                Some(live.iter().map(|is_live| is_live && holds.next() == Some(true)).collect())
            }
        })
    }

    /// The output for a batch of the read schema.
    pub fn finish(&self, batch: &RecordBatch, live: Option<BooleanBuffer>) -> Result<RecordBatch> {
        let batch =
            decode_dictionaries(keep(batch, self.matches(batch, live)?)?, &self.read_schema)?;
        self.counters.add(Counter::RowsMatched, batch.num_rows());
        if batch.schema_ref() == &self.schema
            && self
                .outputs
                .iter()
                .zip(self.schema.fields())
                .all(|(output, field)| output.as_column() == Some(field.name()))
        {
            return Ok(batch);
        }
        batch_of(
            self.schema.clone(),
            self.outputs.iter().map(|output| output.evaluate(&batch)).collect::<Result<_>>()?,
            batch.num_rows(),
        )
    }
}
