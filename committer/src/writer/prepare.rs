//! Turning an epoch into a value, by writing its sealed segments as [files](super::files).
//!
//! A prepare publishes and frees nothing, and if it fails it leaves no file.

use freshlake_core::internal::stored;
use freshlake_core::internal::tasks;
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, TableConfig};

use futures::FutureExt;

use super::files::{Audience, Job, ShardRows};
use super::ledger::{Epoch, SealedRange};
use super::tail::Tail;
use crate::local_value::{Held, LocalValue};
use crate::prepared::{Contents, LayoutMark, Prepared, Range};

/// Of more sealed rows than this, no keys or writes are kept. The commit reads them back from files.
const MAX_HELD_BYTES: u64 = 128 << 20;

/// A value that any process can commit.
pub async fn prepare_portable(tail: &Tail, epoch: &Epoch) -> Result<Prepared> {
    let (contents, _) = prepare(tail, epoch, Audience::Anyone).await?;
    Ok(Prepared::new(contents))
}

/// A value for this writer's own commit.
pub async fn prepare_local(tail: &Tail, epoch: &Epoch) -> Result<LocalValue> {
    let (contents, keys) = prepare(tail, epoch, Audience::Writer).await?;
    Ok(LocalValue::new(contents, keys))
}

/// A value that moves the epoch's watermarks and positions, and drops its rows.
pub fn without_rows(tail: &Tail, epoch: &Epoch) -> LocalValue {
    let empty_range = |sealed: &SealedRange| Range::empty(&sealed.origin.shard, sealed.offsets);
    let ranges: Vec<Range> = epoch.ranges().map(empty_range).collect();
    let keys = ranges.iter().map(|_| Held::Nothing).collect();
    LocalValue::new(contents(tail, epoch, tail.lake().current().config(), ranges), keys)
}

/// Returns the value's contents, and what is held in memory for each of its ranges.
#[tracing::instrument(skip_all, fields(number = epoch.number))]
async fn prepare(tail: &Tail, epoch: &Epoch, audience: Audience) -> Result<(Contents, Vec<Held>)> {
    let lake = tail.lake();
    // The rows fit the state that the ledger has accepted, and perhaps no newer one.
    let config = tail.catch_up()?.config().clone();
    let sealed = tail.usage()?.stores.sealed;
    let is_small = sealed.memory_bytes.saturating_add(sealed.disk_bytes) <= MAX_HELD_BYTES;
    let written = Written::default();
    let job = Job { lake, config: &config, written: &written, audience, is_small };

    let jobs = epoch.ranges().map(|sealed| write_segment(&job, sealed)).collect();
    let prepared = tasks::try_all(jobs).await;
    let (ranges, keys) = written.discard_on_error(lake, prepared).await?.into_iter().unzip();
    Ok((contents(tail, epoch, &config, ranges), keys))
}

async fn write_segment(job: &Job<'_>, sealed: &SealedRange) -> Result<(Range, Held)> {
    let (readers, raw_count) =
        stored::commit_readers(&sealed.origin, &sealed.store, sealed.segment, job.config).await?;
    let rows = ShardRows {
        shard: sealed.origin.shard.clone(),
        offsets: sealed.offsets,
        readers,
        masks: sealed.masks.clone(),
        raw_count: Some(raw_count),
    };
    job.write(rows).boxed().await
}

fn contents(tail: &Tail, epoch: &Epoch, config: &TableConfig, ranges: Vec<Range>) -> Contents {
    Contents {
        table: config.id().to_string(),
        writer: tail.writer_id().into(),
        number: epoch.number,
        tail: tail.id().get(),
        layout: LayoutMark::of(config),
        ranges,
        positions: epoch.positions(),
    }
}
