//! The rules for stores that keep rows across a restart.
//!
//! Each public function is one rule, and is listed by its name in `with_rules!`.

use super::extremes;
use super::rows::{envelope_of, nth_offset, require_same_rows, rows_in_range};
use super::session::{Session, shard, table};
use super::verdict::{Verdict, require};
use crate::{Offset, OffsetRange, StoreError, StoreResult, StoredShard, TableId};

/// Sealed and building rows, of several schemas, all come back in the building segment.
pub async fn acknowledged_rows_are_recovered(session: &mut Session) -> Verdict {
    let mut rows = session.write_segment().await?.rows;
    for added_columns in [1, 2] {
        session.added_columns = added_columns;
        rows.extend(session.write(2).await?);

        session.reopen(Offset::ZERO).await?;
        require_same_rows(session.read_new_view().await?, &rows)?;
    }

    let sealed = session.seal().await?;
    require(
        sealed.rows == rows.len() as u64,
        "the recovered rows are not all in the building segment",
    )?;
    require_same_rows(session.read_segment(sealed).await?, &rows)
}

/// No row below the watermark is recovered, even if the watermark falls inside a batch.
pub async fn recovery_starts_at_the_watermark(session: &mut Session) -> Verdict {
    let rows = session.write(4).await?;

    // A batch has at least two rows, so the greatest offset is inside the last one.
    let watermark = nth_offset(&rows, rows.len() - 1);
    session.reopen(watermark).await?;

    let mut expected = rows_in_range(&rows, OffsetRange::starting_at(watermark));
    expected.extend(session.write(1).await?);

    let sealed = session.seal().await?;
    require(
        sealed.rows == expected.len() as u64 && Some(sealed.envelope) == envelope_of(&expected),
        format!("reopened at {watermark}, it sealed {sealed:?}"),
    )?;
    require_same_rows(session.read_segment(sealed).await?, &expected)
}

/// A shard is listed with the envelope of its uncommitted rows, and only while it has some.
pub async fn unreclaimed_shards_are_listed(session: &mut Session) -> Verdict {
    let sealed = session.write_segment().await?.sealed;
    let building = session.write(2).await?;

    // Commit the sealed rows, which leaves the building ones.
    let watermark = sealed.envelope.end();
    session.store.advance_committed_offset(watermark).await?;
    let listed = session.reopen(watermark).await?;
    let entry = envelope_of(&building).map(|envelope| StoredShard::new(shard(), envelope));
    let expected = Vec::from_iter(entry);
    require(listed == expected, format!("it lists {listed:?}, not {expected:?}"))?;

    // Commit those too, which leaves nothing.
    let watermark = session.seal().await?.envelope.end();
    session.store.advance_committed_offset(watermark).await?;
    let listed = session.reopen(watermark).await?;
    require(listed.is_empty(), "it lists a shard whose rows are all committed")
}

/// A folder keeps its tail id when it is reopened, and no other folder has that id.
pub async fn the_tail_id_lasts(session: &mut Session) -> Verdict {
    let id = session.factory.tail_id();
    session.write(1).await?;
    session.reopen(Offset::ZERO).await?;
    require(session.factory.tail_id() == id, "the tail id changed though its data did not")?;

    let other_id = session.tail_id_of_new_folder().await?;
    require(other_id != id, "two folders have one tail id")
}

/// A folder that holds one table's rows cannot be used for another table.
pub async fn another_table_is_refused(session: &mut Session) -> Verdict {
    session.write(1).await?;
    session.close().await?;

    let factory = session.open_another_factory().await?;
    let listed = factory.list_shards(&TableId::new("another")).await;
    require(
        matches!(listed, Err(StoreError::WrongTable { .. })),
        format!("listing for another table gave {listed:?}, not `WrongTable`"),
    )
}

/// A folder that is open cannot be used by a second writer, and the attempt harms no rows.
pub async fn a_second_writer_is_refused(session: &mut Session) -> Verdict {
    let rows = session.write(1).await?;

    let listed = start_second_writer(session).await;
    require(
        matches!(listed, Err(StoreError::InUse { .. })),
        format!("a second writer got {listed:?}, not `InUse`"),
    )?;

    require_same_rows(session.read_new_view().await?, &rows)
}

/// Takes a writer's first two steps. A store may refuse it at either.
async fn start_second_writer(session: &Session) -> StoreResult<Vec<StoredShard>> {
    let factory = session.open_another_factory().await?;
    factory.list_shards(&table()).await
}

/// The edge values of every type are unchanged after a restart.
pub async fn edge_values_are_recovered(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::edge_values).await?;
    session.reopen(Offset::ZERO).await?;
    session.check_every_read(&rows).await
}

/// A batch of very many rows has all of them after a restart.
pub async fn large_batches_are_recovered(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::large_batch).await?;
    session.reopen(Offset::ZERO).await?;
    session.check_every_read(&rows).await
}
