//! The rules for stores that keep rows across a restart.

use super::extremes;
use super::rows::same;
use super::session::{Session, Verdict, envelope, offset_of, require, shard, table, within};
use crate::{Offset, OffsetRange, StoreError, StoredShard, TableId};

pub async fn acknowledged_rows_are_recovered(session: &mut Session) -> Verdict {
    let mut rows = session.segment().await?.1;
    for added_columns in [1, 2] {
        session.added_columns = added_columns;
        rows.extend(session.write(2).await?);
        session.reopen(Offset::ZERO).await?;
        same(session.visible().await?, &rows)?;
    }
    let sealed = session.seal().await?;
    require(
        sealed.rows == rows.len() as u64,
        "the recovered rows are not all in the building segment",
    )?;
    same(session.committed(sealed).await?, &rows)
}

pub async fn recovery_starts_at_the_watermark(session: &mut Session) -> Verdict {
    let rows = session.write(4).await?;
    // Inside the last batch, which has at least two rows.
    let watermark = offset_of(&rows, rows.len() - 1);
    session.reopen(watermark).await?;
    let kept =
        [within(&rows, OffsetRange::starting_at(watermark)), session.write(1).await?].concat();
    let sealed = session.seal().await?;
    require(
        (sealed.rows, Some(sealed.envelope)) == (kept.len() as u64, envelope(&kept)),
        format!("reopened at {watermark}, it sealed {sealed:?}"),
    )?;
    same(session.committed(sealed).await?, &kept)
}

pub async fn unreclaimed_shards_are_listed(session: &mut Session) -> Verdict {
    let ((sealed, _), rows) = (session.segment().await?, session.write(2).await?);
    session.store.advance_committed_offset(sealed.envelope.end()).await?;
    let (listed, expected) = (
        session.reopen(sealed.envelope.end()).await?,
        Vec::from_iter(envelope(&rows).map(|range| StoredShard::new(shard(), range))),
    );
    require(listed == expected, format!("it lists {listed:?}, not {expected:?}"))?;
    let watermark = session.seal().await?.envelope.end();
    session.store.advance_committed_offset(watermark).await?;
    require(
        session.reopen(watermark).await?.is_empty(),
        "it lists a shard whose rows are all committed",
    )
}

pub async fn the_tail_id_lasts(session: &mut Session) -> Verdict {
    let id = session.factory.tail_id();
    session.write(1).await?;
    session.reopen(Offset::ZERO).await?;
    require(session.factory.tail_id() == id, "the tail id changed though its data did not")?;
    require(session.fresh_tail_id().await? != id, "two folders have one tail id")
}

pub async fn another_table_is_refused(session: &mut Session) -> Verdict {
    session.write(1).await?;
    session.close().await?;
    let listed = session.another_factory().await?.list_shards(&TableId::new("another")).await;
    require(
        matches!(listed, Err(StoreError::WrongTable { .. })),
        format!("listing for another table gave {listed:?}, not `WrongTable`"),
    )
}

pub async fn a_second_writer_is_refused(session: &mut Session) -> Verdict {
    let rows = session.write(1).await?;
    let listed = async { session.another_factory().await?.list_shards(&table()).await }.await;
    require(
        matches!(listed, Err(StoreError::InUse { .. })),
        format!("a second writer got {listed:?}, not `InUse`"),
    )?;
    same(session.visible().await?, &rows)
}

pub async fn edge_values_are_recovered(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::edge_values).await?;
    session.reopen(Offset::ZERO).await?;
    session.check_every_read(&rows).await
}

pub async fn large_batches_are_recovered(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::large_batch).await?;
    session.reopen(Offset::ZERO).await?;
    session.check_every_read(&rows).await
}
