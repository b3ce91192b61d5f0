//! One shard's uncommitted rows, as a view has pinned them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_store_api::internal::{Keys, batch_bytes};
use freshlake_store_api::{Offset, OffsetRange, ReadRequest};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::counters::Counter;
use super::plan::Plan;
use crate::index::HidingKeys;
use crate::merge::{Sorted, gathered, merge};
use crate::schema::conform::{Source, conform_batch};
use crate::tail::masks::{self, Masks};
use crate::tail::plugin::View;
use crate::tail::stored::{self, Origin};
use crate::tasks::{self, Stream};
use crate::{Mode, Result, TableConfig};

pub struct ShardTail {
    pub origin: Origin,
    view: View,
    /// From the snapshot's watermark on.
    range: OffsetRange,
    pub masks: Masks,
    /// A primary-key tail's keys, once some scan has needed them.
    keys: OnceCell<Arc<HidingKeys>>,
}

impl ShardTail {
    pub fn new(
        origin: Origin,
        view: View,
        watermark: Offset,
        (sealed, building): (Masks, Masks),
    ) -> Self {
        Self {
            origin,
            view,
            range: OffsetRange::starting_at(watermark),
            masks: [sealed, building].concat(),
            keys: OnceCell::new(),
        }
    }

    /// Every key that the tail writes or deletes.
    pub async fn hiding_keys(&self, config: &Arc<TableConfig>) -> Result<Vec<Arc<HidingKeys>>> {
        match config.mode() {
            Mode::PrimaryKey => {
                Ok(vec![self.keys.get_or_try_init(|| self.read_keys(config)).await?.clone()])
            }
            _ => Ok(self.masks.iter().map(|run| run.hiding.clone()).collect()),
        }
    }

    async fn read_keys(&self, config: &Arc<TableConfig>) -> Result<Arc<HidingKeys>> {
        let request =
            ReadRequest::new(self.range).with_columns(config.internal.key_columns.clone());
        let mut windows = merge(
            stored::read(&self.origin, &self.view, &request, config)?,
            config,
            |window: Sorted| Ok(window.keys.distinct()),
        );
        let mut keys = Keys::default();
        while let Some(more) = windows.try_next().await? {
            keys.extend_from(&more, 0..more.len());
        }
        Ok(Arc::new(HidingKeys::new(keys)))
    }

    /// A request for the plan's columns, and for the key's if `with_key`.
    pub fn request(&self, plan: &Plan, within: OffsetRange, with_key: bool) -> ReadRequest {
        let wanted = plan
            .config
            .schema()
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| plan.read_schema.fields().find(field.name()).is_some());
        let key = if with_key { &plan.config.internal.key_columns[..] } else { &[] };
        let request = ReadRequest::new(OffsetRange::new(
            self.range.begin().max(within.begin()),
            within.end(),
        ));
        let columns: Vec<_> = wanted.map(|(column, _)| column).chain(key.iter().copied()).collect();
        if (0..plan.config.schema().fields().len()).all(|column| columns.contains(&column)) {
            request
        } else {
            request.with_columns(columns)
        }
    }

    pub fn readers(&self, plan: &Plan, request: &ReadRequest) -> Result<Vec<Stream<RecordBatch>>> {
        let readers = stored::read(&self.origin, &self.view, request, &plan.config)?;
        plan.counters.add(Counter::TailBatchesPruned, request.batches_pruned() as usize);
        let counted = |reader: Stream<RecordBatch>| {
            let counters = plan.counters.clone();
            reader.inspect(move |_| counters.add(Counter::TailBatchesRead, 1)).boxed()
        };
        Ok(readers.into_iter().map(counted).collect())
    }

    /// The tail's rows that stand and pass the plan's filter.
    pub fn scan(&self, plan: Arc<Plan>) -> Result<Stream<RecordBatch>> {
        let is_merged = plan.config.mode() == Mode::PrimaryKey;
        let mut request = self.request(&plan, OffsetRange::ALL, is_merged);
        if let Some(filter) = &plan.filter {
            // Before a merge, a filter on a value could drop a key's last row and bare an older one.
            request =
                request.with_predicate(filter.hint(&|column| {
                    !is_merged || plan.config.key().iter().any(|key| key == column)
                }));
        }
        let readers = self.readers(&plan, &request)?;
        let rows =
            if is_merged { latest_rows(readers, &plan.config) } else { stored::concat(readers) };
        let masked = Arc::new(masks::masked(&self.masks));
        let finish = move |batch: RecordBatch| {
            let (plan, masked) = (plan.clone(), masked.clone());
            tasks::cpu(batch_bytes(&batch), move || {
                plan.finish(
                    &conform_batch(
                        &masks::unmasked(&batch, &masked)?,
                        &plan.read_schema,
                        Source::Stored,
                    )?,
                    None,
                )
            })
        };
        Ok(rows.and_then(finish).boxed())
    }
}

/// Merge on read: the last row of each key, unless it is a delete.
fn latest_rows(
    readers: Vec<Stream<RecordBatch>>,
    config: &Arc<TableConfig>,
) -> Stream<RecordBatch> {
    merge(readers, config, Sorted::latest)
        .map_ok(|latest| gathered(latest.upserts))
        .try_flatten()
        .boxed()
}
