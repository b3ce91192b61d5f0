//! Opening the writer that a run needs.

use std::sync::Arc;

use freshlake::arrow::array::RecordBatch;
use freshlake::store::TailId;
use freshlake::{ShardId, Snapshot, Table, Writer, WriterOptions};

use super::Setup;
use super::listed_store::ListedStore;
use crate::error::{Error, Result};
use crate::message::{Message, Remedy};
use crate::resume::marks;

pub async fn open_writer(table: &Table, setup: &Setup) -> Result<Arc<Writer>> {
    let mut options = WriterOptions::new().anonymous();
    if !setup.moves_watermarks() {
        options = options.shared();
    }
    if let Some(store) = &setup.store {
        options = options.shared_store(store.clone());
    }
    if let Some(interval) = setup.options.commit_interval {
        options = options.commit_interval(interval);
    }
    if setup.options.commit_rows.is_some() {
        // The job counts the rows and commits by itself.
        options = options.commit_rows(u64::MAX);
    }
    if setup.options.offset_column.is_some() {
        options = options.skip_replayed();
    }
    if let Some(bytes) = setup.options.memory_budget_bytes {
        options = options.memory_budget_bytes(bytes);
    }
    if setup.options.skips_compaction {
        options = options.compaction(None);
    }

    let before = table.last_snapshot();
    if setup.moves_watermarks() {
        // Even opening a store can move watermarks, so a run that would be refused must not.
        marks::check(&before, setup.options.offset_column.as_deref())?;
        if let Some(store) = &setup.store
            && setup.options.offset_column.is_some()
            && before.is_replayable(store.tail_id())
        {
            let listed = ListedStore::list(store, before.config().id())
                .await
                .map_err(freshlake::Error::from)?;
            check_no_offsets_are_dropped(&before, &listed)?;
            options = options.store(listed);
        }
    }
    let opened = table.writer(options).await.map_err(|error| match error {
        // The writer's own message names an option that ingest does not have.
        freshlake::Error::StaleTail { shard, first, watermark, .. } => {
            let text = format!(
                "the store holds rows of {shard} from offset {first}, but another store moved that watermark to {watermark}, so they may be different rows"
            );
            Error::CannotResume(Message::with_remedy(text, Remedy::IdentifyStoredRows))
        }
        other => other.into(),
    });
    let writer = Arc::new(opened?);
    if let Some(tail) = setup.durable_tail()
        && before.is_replayable(tail)
    {
        mark_dropped_offsets(&writer, tail, &before).await?;
    }
    if let Some(observer) = &setup.writer_observer {
        observer(&writer);
    }
    Ok(writer)
}

/// Dropping a killed run's rows moves the watermarks past offsets that an offset column may need.
fn check_no_offsets_are_dropped(snapshot: &Snapshot, store: &ListedStore) -> Result<()> {
    let watermark = |shard: &ShardId| snapshot.watermark(&shard.in_generation(0));
    if store.shards.iter().all(|rows| rows.unreclaimed.end() <= watermark(&rows.shard)) {
        return Ok(());
    }
    Err(Error::CannotResume(Message::new(
        "this store holds rows of a killed ingest of a file, whose offsets would hide those of the offset column; use a new folder for the store, which loses no row",
    )))
}

/// A writer that drops a killed run's rows moves the watermarks past the offsets that those were
/// assigned. The [mark](marks) which says so was lost with the rows, so it is made again.
async fn mark_dropped_offsets(writer: &Writer, tail: TailId, before: &Snapshot) -> Result<()> {
    let after = writer.table().last_snapshot();
    let moved = after.watermarks().filter(|(shard, watermark)| {
        *watermark > before.watermark(shard) && after.last_tail(shard) == Some(tail)
    });
    if let Some(end) = moved.map(|(_, watermark)| watermark.get()).max() {
        let no_rows = RecordBatch::new_empty(after.config().schema().clone());
        writer
            .write(marks::mark_assigned(no_rows.into(), end.max(marks::assigned_end(&after))))
            .await?;
        writer.commit().await?;
    }
    Ok(())
}
