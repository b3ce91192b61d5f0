//! Scans: a filter, a projection and a limit over a view, run as independent splits.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::file_split::{FileSplit, dead_rows};
use super::lookup;
use super::plan::Plan;
use super::shard_tail::ShardTail;
use crate::base::Result;
use crate::base::counters::{Counters, ScanStats};
use crate::base::tasks::{self, Stream};
use crate::expr::{Expr, col, parse_columns};
use crate::files::parquet::footer::row_count;
use crate::read::view::ReadView;

const MIN_SPLIT_ROWS: u64 = 64 << 10;

/// A query of a [`ReadView`]. Results are exact, and come in no promised order.
#[derive(Clone)]
#[must_use = "a scan does nothing until it is run"]
pub struct Scan {
    view: ReadView,
    filter: Option<Expr>,
    outputs: Option<Vec<(String, Expr)>>,
    limit: usize,
    counters: Counters,
}

impl Scan {
    pub(crate) fn new(view: ReadView) -> Self {
        Self { view, filter: None, outputs: None, limit: usize::MAX, counters: Counters::default() }
    }

    /// Only rows for which `condition` is true, as well as any earlier one.
    pub fn filter(mut self, condition: Expr) -> Self {
        self.filter = Some(
            self.filter.take().into_iter().fold(condition, |later, earlier| earlier.and(later)),
        );
        self
    }

    /// Only these columns, by name. A deduplicate table also has `_REALTIME_OFFSET`.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.project(
            names.into_iter().map(Into::into).map(|name: String| (name.clone(), col(name))),
        )
    }

    /// One output column for each name and expression. Only the struct fields named are read.
    pub fn project(self, columns: impl IntoIterator<Item = (impl Into<String>, Expr)>) -> Self {
        Self {
            outputs: Some(columns.into_iter().map(|(name, expr)| (name.into(), expr)).collect()),
            ..self
        }
    }

    /// Like [`project`](Self::project), from a SQL list such as `id, address.city, attrs['k'] AS k`.
    pub fn select(self, sql: &str) -> Result<Self> {
        Ok(self.project(parse_columns(sql)?))
    }

    /// At most this many rows.
    pub fn limit(self, rows: usize) -> Self {
        Self { limit: rows, ..self }
    }

    /// What this scan and its clones have read and ruled out so far.
    pub fn stats(&self) -> ScanStats {
        self.counters.stats()
    }

    /// The columns of the result.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(self.plan(self.outputs.as_deref())?.schema.clone())
    }

    /// Streams the result, decoding on all cores.
    pub fn stream(&self) -> Result<RowStream> {
        let plan = self.plan(self.outputs.as_deref())?;
        let (schema, batches) =
            (plan.schema.clone(), self.run(plan, |split| split.stream().batches));
        Ok(RowStream { schema, batches, remaining: self.limit })
    }

    /// Planning reads every file's statistics, so with many it leaves the runtime.
    fn run<T: Send + 'static>(&self, plan: Arc<Plan>, each: fn(Split) -> Stream<T>) -> Stream<T> {
        let (scan, work_bytes) = (self.clone(), 256 * self.view.state().file_count());
        tasks::lazy(tasks::cpu(work_bytes, move || {
            Ok(tasks::concat_ahead(scan.splits_of(&plan)?.into_iter().map(each).collect()))
        }))
    }

    /// The whole result, in memory.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream()?.try_collect().await
    }

    /// Parts of the scan that run independently, for an engine with its own scheduler. Each keeps
    /// to the limit by itself.
    pub fn splits(&self) -> Result<Vec<Split>> {
        self.splits_of(&self.plan(self.outputs.as_deref())?)
    }

    /// How many rows the scan yields. With no filter it reads no column but, under a tail, keys.
    pub async fn count(&self) -> Result<u64> {
        self.run(self.plan(Some(&[]))?, Split::count)
            .try_fold(0u64, |sum, rows| async move { Ok(sum.saturating_add(rows)) })
            .await
            .map(|rows| rows.min(self.limit as u64))
    }

    fn plan(&self, outputs: Option<&[(String, Expr)]>) -> Result<Arc<Plan>> {
        Plan::new(
            self.view.lake(),
            self.view.snapshot().config(),
            self.filter.as_ref(),
            outputs,
            self.counters.clone(),
        )
    }

    fn splits_of(&self, plan: &Arc<Plan>) -> Result<Vec<Split>> {
        let split = |source| Split { plan: plan.clone(), source, limit: self.limit };
        let layout = &plan.config.internal;
        if let Some(key) = plan
            .filter
            .as_ref()
            .filter(|_| layout.is_keyed())
            .and_then(|filter| filter.pinned(&layout.key_schema))
        {
            return Ok(vec![split(Source::Key(self.view.clone(), key))]);
        }
        let rows_per_split = if plan.filter.is_none() && plan.read_schema.fields().is_empty() {
            u64::MAX
        } else {
            MIN_SPLIT_ROWS.max(layout.row_group_rows.into())
        };
        let mut splits = Vec::new();
        for file in plan.files(self.view.state())? {
            let tails = self.view.tails_over(&file);
            splits.extend(
                FileSplit::cut(file, tails, rows_per_split).map(|part| split(Source::File(part))),
            );
        }
        for tail in self.view.tails() {
            if plan.partition_may_match(tail.origin.shard.partition())? {
                splits.push(split(Source::Tail(tail.clone())));
            }
        }
        Ok(splits)
    }
}

/// A part of a [`Scan`]. Clones are cheap.
#[derive(Clone)]
#[must_use = "a split does nothing until it is streamed"]
pub struct Split {
    plan: Arc<Plan>,
    source: Source,
    limit: usize,
}

#[derive(Clone)]
enum Source {
    File(FileSplit),
    Tail(Arc<ShardTail>),
    /// The filter pins the whole key, so the index finds the row.
    Key(ReadView, RecordBatch),
}

impl Split {
    /// Streams its rows.
    pub fn stream(self) -> RowStream {
        let (Self { plan, source, limit }, schema) = (self.clone(), self.plan.schema.clone());
        let batches = tasks::lazy(async move {
            match source {
                Source::File(split) => split.open(plan).await,
                Source::Tail(tail) => tail.scan(plan),
                Source::Key(view, key) => Ok(stream::iter(lookup::find(&view, &plan, &key).await?)
                    .map(move |batch| plan.finish(&batch, None))
                    .boxed()),
            }
        });
        RowStream { schema, batches, remaining: limit }
    }

    fn count(self) -> Stream<u64> {
        match self.source {
            Source::File(FileSplit { file, tails, .. }) if self.plan.filter.is_none() => {
                stream::once(async move {
                    let dead = if tails.is_empty() {
                        file.deleted_rows()
                    } else {
                        dead_rows(&self.plan, &file, &tails).await?.len()
                    };
                    Ok(row_count(&self.plan.lake, &file).await?.saturating_sub(dead))
                })
                .boxed()
            }
            _ => self.stream().map_ok(|batch| batch.num_rows() as u64).boxed(),
        }
    }
}

/// A stream of non-empty batches with one schema. It must be polled within a Tokio runtime.
#[must_use = "a stream does nothing until it is polled"]
pub struct RowStream {
    schema: SchemaRef,
    batches: Stream<RecordBatch>,
    remaining: usize,
}

impl RowStream {
    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl futures::Stream for RowStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.remaining > 0 {
            match std::task::ready!(self.batches.poll_next_unpin(context)) {
                Some(Ok(batch)) if batch.num_rows() == 0 => {}
                Some(Ok(batch)) => {
                    let rows = batch.num_rows().min(self.remaining);
                    self.remaining -= rows;
                    return Poll::Ready(Some(Ok(if rows < batch.num_rows() {
                        batch.slice(0, rows)
                    } else {
                        batch
                    })));
                }
                // After an error, more rows would pass for the whole answer.
                ending => {
                    self.remaining = 0;
                    return Poll::Ready(ending);
                }
            }
        }
        Poll::Ready(None)
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("filter", &self.filter).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Split").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for RowStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}
