//! One shard's uncommitted rows, as a view has pinned them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use freshlake_store_api::internal::{Keys, batch_bytes, offsets};
use freshlake_store_api::{OffsetRange, Predicate, ReadRequest};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::plan::Plan;
use super::plugin::View;
use super::stored::{self, Origin};
use crate::base::Result;
use crate::base::counters::Counter;
use crate::base::kernels::keep;
use crate::base::tasks::{self, Stream};
use crate::files::index::HidingKeys;
use crate::merge::Strategy;
use crate::merge::masks::Masks;
use crate::merge::on_read::{self, InTail};
use crate::schema::conform::{Provenance, conform_batch};
use crate::table::TableConfig;

/// A store's view, and what a reader needs to tell which of its rows stand.
pub struct ShardTail {
    pub origin: Origin,
    view: View,
    /// The offsets that the view shows, from the snapshot's watermark on.
    range: OffsetRange,
    masks: Masks,
    /// The keys of a tail that merges on read, once some scan has needed them.
    keys: OnceCell<Arc<HidingKeys>>,
}

impl ShardTail {
    pub fn new(origin: Origin, view: View, range: OffsetRange, masks: Masks) -> Self {
        Self { origin, view, range, masks, keys: OnceCell::new() }
    }

    /// Every key that the tail upserts or deletes.
    pub async fn hiding_keys(&self, config: &Arc<TableConfig>) -> Result<Vec<Arc<HidingKeys>>> {
        Ok(match Strategy::of(config) {
            Strategy::KeepAll => Vec::new(),
            Strategy::Mask => self.masks.hiding_keys().cloned().collect(),
            Strategy::MergeOnRead => {
                let keys = self.keys.get_or_try_init(|| self.read_keys(config)).await?;
                vec![keys.clone()]
            }
        })
    }

    async fn read_keys(&self, config: &Arc<TableConfig>) -> Result<Arc<HidingKeys>> {
        let key_columns = config.internal.key_columns.clone();
        let request = ReadRequest::new(self.range).with_columns(key_columns);
        let readers = stored::read(&self.origin, &self.view, &request, config)?;
        Ok(Arc::new(HidingKeys::new(on_read::written_keys(readers, config).await?)))
    }

    /// The tail's rows that stand and pass the plan's filter.
    pub fn scan(&self, plan: Arc<Plan>) -> Result<Stream<RecordBatch>> {
        let config = &plan.config;
        let request = |may_filter_by: &dyn Fn(&str) -> bool| {
            let request = request_for(&plan, self.range);
            match &plan.filter {
                Some(filter) => request.with_predicate(filter.hint(&may_filter_by)),
                None => request,
            }
        };
        let rows = match Strategy::of(config) {
            Strategy::KeepAll | Strategy::Mask => {
                stored::concat(self.readers(&plan, &request(&|_| true))?)
            }
            Strategy::MergeOnRead => {
                // A filter on a value could drop a key's winning write, and let an older one win.
                let is_key = |column: &str| config.key().iter().any(|key| key == column);
                on_read::standing_rows(self.readers(&plan, &request(&is_key))?, config)
            }
        };

        let masked = Arc::new(self.masks.masked());
        let finish = move |batch: RecordBatch| {
            let plan = plan.clone();
            let masked = masked.clone();
            tasks::cpu(batch_bytes(&batch), move || {
                let standing = masked.standing_rows(&batch)?;
                plan.finish(&conform_batch(&standing, &plan.read_schema, Provenance::Stored)?, None)
            })
        };
        Ok(rows.and_then(finish).boxed())
    }

    /// Looks up sorted, distinct keys. `hint` is true of every row that has one of them.
    pub async fn find(
        &self,
        plan: &Plan,
        keys: &Keys,
        hint: impl FnOnce() -> Predicate,
    ) -> Result<InTail> {
        match Strategy::of(&plan.config) {
            Strategy::KeepAll | Strategy::Mask => self.find_by_masks(plan, keys).await,
            Strategy::MergeOnRead => {
                let request = request_for(plan, self.range).with_predicate(hint());
                let batches = stored::concat(self.readers(plan, &request)?);
                on_read::search(batches, keys, &plan.config).await
            }
        }
    }

    /// Asks the masks for the winning offsets, and the store for the rows at those.
    async fn find_by_masks(&self, plan: &Plan, keys: &Keys) -> Result<InTail> {
        let winners: Vec<_> = keys.iter().map(|key| self.masks.winner(key)).collect();
        let upserts = winners.iter().flatten().filter(|winner| winner.is_upsert());
        let mut wanted: Vec<i64> = upserts.map(|winner| winner.offset() as i64).collect();
        wanted.sort_unstable();

        let mut rows = Vec::new();
        if let (Some(&least), Some(&greatest)) = (wanted.first(), wanted.last())
            && let Some(envelope) = OffsetRange::covering(least, greatest)
        {
            let mut batches = stored::concat(self.readers(plan, &request_for(plan, envelope))?);
            while let Some(batch) = batches.try_next().await? {
                let is_wanted = |offset: &i64| wanted.binary_search(offset).is_ok();
                let chosen: BooleanBuffer = offsets(&batch)?.iter().map(is_wanted).collect();
                rows.push(keep(&batch, Some(chosen))?);
            }
        }
        Ok(InTail { is_written: winners.iter().map(Option::is_some).collect(), rows })
    }

    fn readers(&self, plan: &Plan, request: &ReadRequest) -> Result<Vec<Stream<RecordBatch>>> {
        let readers = stored::read(&self.origin, &self.view, request, &plan.config)?;
        plan.counters.add(Counter::TailBatchesPruned, request.batches_pruned() as usize);
        let counted = |reader: Stream<RecordBatch>| {
            let counters = plan.counters.clone();
            reader.inspect(move |_| counters.add(Counter::TailBatchesRead, 1)).boxed()
        };
        Ok(readers.into_iter().map(counted).collect())
    }
}

/// A request for the plan's columns, and for the key's if the rows will be merged.
fn request_for(plan: &Plan, range: OffsetRange) -> ReadRequest {
    let table_fields = plan.config.schema().fields();
    let is_read =
        |&column: &usize| plan.read_schema.fields().find(table_fields[column].name()).is_some();
    let mut columns: Vec<usize> = (0..table_fields.len()).filter(is_read).collect();
    if Strategy::of(&plan.config).sorts_by_key() {
        columns.extend(&plan.config.internal.key_columns);
    }

    let request = ReadRequest::new(range);
    let wants_all = (0..table_fields.len()).all(|column| columns.contains(&column));
    if wants_all { request } else { request.with_columns(columns) }
}
