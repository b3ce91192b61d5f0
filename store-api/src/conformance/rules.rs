//! The rules for every store.
//!
//! Each public function is one rule, and is listed by its name in `with_rules!`.

use std::collections::HashSet;
use std::sync::Arc;

use super::extremes;
use super::rows::{
    Row, envelope_of, nth_offset, read, read_all, read_each, read_streams, require_same_rows,
    rows_in_range,
};
use super::session::{Session, WrittenSegment, shard, table};
use super::verdict::{Verdict, require};
use crate::batch::SYSTEM_COLUMNS;
use crate::{
    BatchStream, Bucket, Comparison, Offset, OffsetRange, Predicate, ReadRequest, RealtimeStore,
    RowOrder, ShardId, ShardSpec, Value,
};

/// With no rows, a view has no envelope and a seal gives no segment.
pub async fn empty_segments_are_not_sealed(session: &mut Session) -> Verdict {
    let envelope = session.store.acquire_read_view().await?.envelope();
    require(envelope.is_none(), "an empty view has an envelope")?;

    let sealed = session.store.seal_for_commit().await?;
    require(sealed.is_none(), "a new store sealed a segment")?;

    session.write_segment().await?;
    let sealed_again = session.store.seal_for_commit().await?;
    require(sealed_again.is_none(), "a second seal in a row gave a segment")
}

/// Each seal reports an id of its own, and the exact count and envelope of its rows.
pub async fn seals_report_envelope_and_count(session: &mut Session) -> Verdict {
    let first = session.write_segment().await?;
    let second = session.write_segment().await?;
    require(first.sealed.id != second.sealed.id, "two segments have one id")?;

    for WrittenSegment { sealed, rows } in [first, second] {
        require(
            sealed.rows == rows.len() as u64,
            format!("{} rows were sealed as {}", rows.len(), sealed.rows),
        )?;

        let envelope = envelope_of(&rows);
        require(
            Some(sealed.envelope) == envelope,
            format!("{envelope:?} was sealed as {}", sealed.envelope),
        )?;
    }
    Ok(())
}

/// No row is lost or doubled. Only offsets are compared, since contents have a rule of their own.
pub async fn commit_readers_yield_every_row_once(session: &mut Session) -> Verdict {
    let first = session.write_segment().await?;
    let second = session.write_segment().await?;

    for WrittenSegment { sealed, rows } in [first, second] {
        let found = session.read_segment(sealed).await?;
        require_same_rows(only_offsets(&found), &only_offsets(&rows))?;
    }
    Ok(())
}

fn only_offsets(rows: &[Row]) -> Vec<Row> {
    let strip = |row: &Row| Row { offset: row.offset, key: None, value: None, cells: Vec::new() };
    rows.iter().map(strip).collect()
}

/// Commit readers yield no offset twice, and none outside the segment's envelope.
pub async fn offsets_are_unique_and_in_range(session: &mut Session) -> Verdict {
    let sealed = session.write_segment().await?.sealed;
    let found = session.read_segment(sealed).await?;

    let mut seen = HashSet::new();
    for row in found {
        require(
            sealed.envelope.contains(row.offset),
            format!("offset {} is outside {}", row.offset, sealed.envelope),
        )?;

        let is_new = seen.insert(row.offset);
        require(is_new, format!("offset {} came twice", row.offset))?;
    }
    Ok(())
}

/// Every column comes back with the name, type and value that it was written with.
pub async fn contents_are_unchanged(session: &mut Session) -> Verdict {
    let WrittenSegment { sealed, rows } = session.write_segment().await?;
    require_same_rows(session.read_segment(sealed).await?, &rows)
}

/// Both commit readers and the readers of a view keep to the shard's row order.
pub async fn streams_are_ordered(session: &mut Session) -> Verdict {
    let sealed = session.write_segment().await?.sealed;
    session.write(20).await?;

    let view = session.store.acquire_read_view().await?;
    let commit_readers = session.store.create_commit_readers(sealed.id).await?;
    let view_readers = view.readers(&ReadRequest::new(OffsetRange::ALL))?;

    for readers in [commit_readers, view_readers] {
        let streams = read_each(readers).await?;
        require_order(&streams, &session.order)?;
    }
    Ok(())
}

fn require_order(streams: &[Vec<Row>], order: &RowOrder) -> Verdict {
    match order {
        RowOrder::ByOffset => {
            let is_ordered = streams.concat().is_sorted_by_key(|row| row.offset);
            require(is_ordered, "the streams, one after another, are not in write order")
        }
        RowOrder::ByKey(_) => {
            let is_ordered = streams
                .iter()
                .all(|rows| rows.is_sorted_by_key(|row| (row.key.clone(), row.offset)));
            require(is_ordered, "a stream is not sorted by key, then offset")
        }
    }
}

/// A segment can be read again, whether its earlier readers were dropped unread or read in full.
pub async fn commit_readers_can_be_repeated(session: &mut Session) -> Verdict {
    let WrittenSegment { sealed, rows } = session.write_segment().await?;
    let unread = session.store.create_commit_readers(sealed.id).await?;
    drop(unread);

    require_same_rows(session.read_segment(sealed).await?, &rows)?;
    require_same_rows(session.read_segment(sealed).await?, &rows)
}

/// A sealed segment reads the same while another task writes and seals.
pub async fn readers_run_beside_writes(session: &mut Session) -> Verdict {
    let segment = session.write_segment().await?;
    let mut rows = segment.rows.clone();

    let early_readers = session.store.create_commit_readers(segment.sealed.id).await?;
    let reading = tokio::spawn(read_repeatedly(session.store.clone(), segment, early_readers));

    rows.extend(session.write_segment().await?.rows);
    rows.extend(session.write(9).await?);

    // The outer error is a panic of the task, and the inner one is its verdict.
    reading.await??;
    require_same_rows(session.read_new_view().await?, &rows)
}

/// Reads a segment through new commit readers and views, and last through `early_readers`.
async fn read_repeatedly(
    store: Arc<dyn RealtimeStore>,
    segment: WrittenSegment,
    early_readers: Vec<BatchStream>,
) -> Verdict {
    let WrittenSegment { sealed, rows } = segment;
    for _ in 0..4 {
        let readers = store.create_commit_readers(sealed.id).await?;
        require_same_rows(read_streams(readers).await?, &rows)?;

        let view = store.acquire_read_view().await?;
        let viewed = read_all(view.as_ref()).await?;
        require_same_rows(rows_in_range(&viewed, sealed.envelope), &rows)?;
    }
    require_same_rows(read_streams(early_readers).await?, &rows)
}

/// A view has every row that was written, sealed or not, and reports their envelope.
pub async fn views_hold_sealed_and_building_rows(session: &mut Session) -> Verdict {
    let rows = session.write_sealed_and_building().await?;
    let view = session.store.acquire_read_view().await?;

    let found = view.envelope();
    let expected = envelope_of(&rows);
    require(found == expected, format!("the view's envelope is {found:?}, not {expected:?}"))?;

    require_same_rows(read_all(view.as_ref()).await?, &rows)
}

/// A view is not changed by later writes and seals, by reclamation, or by closing the store.
pub async fn views_are_stable(session: &mut Session) -> Verdict {
    let rows = session.write_sealed_and_building().await?;
    let view = session.store.acquire_read_view().await?;

    let sealed = session.write_segment().await?.sealed;
    require_same_rows(read_all(view.as_ref()).await?, &rows)?;

    session.store.advance_committed_offset(sealed.envelope.end()).await?;
    require_same_rows(read_all(view.as_ref()).await?, &rows)?;

    session.close().await?;
    require_same_rows(read_all(view.as_ref()).await?, &rows)?;
    require(view.envelope() == envelope_of(&rows), "the view's envelope changed")
}

/// A view returns only the requested rows and columns, also when those leave out the key.
pub async fn views_keep_to_range_and_projection(session: &mut Session) -> Verdict {
    const VALUE_AND_LIST: [usize; 2] = [0, 3];

    let rows = session.write_sealed_and_building().await?;
    let view = session.store.acquire_read_view().await?;

    // The ranges hold all but the outermost rows, one row, and no row.
    for (begin, end) in [(1, rows.len() - 1), (5, 6), (5, 5)] {
        let range = OffsetRange::new(nth_offset(&rows, begin), nth_offset(&rows, end));
        let mut expected = rows_in_range(&rows, range);

        let request = ReadRequest::new(range);
        require_same_rows(read(view.as_ref(), &request).await?, &expected)?;

        for row in &mut expected {
            row.key = None;
            row.cells = projected_cells(row, &VALUE_AND_LIST);
        }
        let request = ReadRequest::new(range).with_columns(VALUE_AND_LIST.to_vec());
        require_same_rows(read(view.as_ref(), &request).await?, &expected)?;
    }
    Ok(())
}

/// A row's kind and offset, and those of the table's `columns` that it was written with.
fn projected_cells(row: &Row, columns: &[usize]) -> Vec<String> {
    let (system_cells, table_cells) = row.cells.split_at(SYSTEM_COLUMNS);
    let wanted = columns.iter().filter_map(|&column| table_cells.get(column));
    system_cells.iter().chain(wanted).cloned().collect()
}

/// A store that prunes by the predicate still returns every row that may satisfy it.
pub async fn predicates_never_drop_a_match(session: &mut Session) -> Verdict {
    let rows = session.write_sealed_and_building().await?;
    let view = session.store.acquire_read_view().await?;

    for PredicateCase { predicate, is_required } in predicate_cases() {
        let request = ReadRequest::new(OffsetRange::ALL).with_predicate(predicate.clone());

        // The predicate is a hint, so the store is free to return other rows too.
        let mut found = read(view.as_ref(), &request).await?;
        found.retain(|row| is_required(row.value));
        let mut expected = rows.clone();
        expected.retain(|row| is_required(row.value));

        require_same_rows(found, &expected)
            .map_err(|failure| failure.context(format!("under {predicate:?}")))?;
    }
    Ok(())
}

struct PredicateCase {
    predicate: Predicate,
    /// Whether a row with this `value` must be returned.
    is_required: fn(Option<i64>) -> bool,
}

fn predicate_cases() -> Vec<PredicateCase> {
    let high =
        || Predicate::Compare("value".into(), Comparison::GreaterOrEqual, Value::Integer(90));
    let not = |inner| Predicate::Not(Box::new(inner));

    vec![
        PredicateCase {
            predicate: high(),
            is_required: |value| value.is_some_and(|value| value >= 90),
        },
        PredicateCase {
            predicate: not(high()),
            is_required: |value| value.is_some_and(|value| value < 90),
        },
        PredicateCase {
            predicate: Predicate::IsNull("value".into()),
            is_required: |value| value.is_none(),
        },
        // A column that was added after a row was written is null in that row.
        PredicateCase { predicate: Predicate::IsNull("added_later".into()), is_required: |_| true },
        // An unknown condition may be false for any row, so its negation may be true for any.
        PredicateCase { predicate: not(Predicate::Unknown), is_required: |_| true },
        PredicateCase {
            predicate: not(Predicate::And(vec![high(), Predicate::Unknown])),
            is_required: |_| true,
        },
    ]
}

/// A repeated or lower watermark leaves the uncommitted rows as they are.
pub async fn reclamation_is_idempotent(session: &mut Session) -> Verdict {
    let first = session.write_segment().await?.sealed;
    let second = session.write_segment().await?;
    let mut uncommitted = second.rows.clone();
    uncommitted.extend(session.write(2).await?);

    let watermark = first.envelope.end();
    for reported in [watermark, watermark, Offset::ZERO, first.envelope.begin(), watermark] {
        session.store.advance_committed_offset(reported).await?;
        require_same_rows(session.read_segment(second.sealed).await?, &second.rows)?;

        // A store need not drop committed rows at once, so the view may still have them.
        let viewed = session.read_new_view().await?;
        let from_watermark = rows_in_range(&viewed, OffsetRange::starting_at(watermark));
        require_same_rows(from_watermark, &uncommitted)?;
    }
    Ok(())
}

/// One segment can hold rows from before and after columns were added, each with its own columns.
pub async fn columns_can_be_added(session: &mut Session) -> Verdict {
    const SECOND_ADDED_COLUMN: usize = 5;

    let mut rows = session.write(5).await?;
    session.added_columns = 2;
    let wider = session.write_segment().await?;
    rows.extend(wider.rows);
    require_same_rows(session.read_segment(wider.sealed).await?, &rows)?;

    // The earlier rows lack the requested column, so they come with only their kind and offset.
    for row in &mut rows {
        row.key = None;
        row.value = None;
        row.cells = projected_cells(row, &[SECOND_ADDED_COLUMN]);
    }
    let view = session.store.acquire_read_view().await?;
    let request = ReadRequest::new(OffsetRange::ALL).with_columns(vec![SECOND_ADDED_COLUMN]);
    require_same_rows(read(view.as_ref(), &request).await?, &rows)
}

/// Usage counts sealed and building rows apart, and committed rows stop counting as memory.
pub async fn usage_counts_rows(session: &mut Session) -> Verdict {
    let sealed = session.write_segment().await?.sealed;
    let building = session.write(2).await?.len() as u64;

    let usage = session.store.usage();
    require(
        usage.sealed.rows == sealed.rows && usage.building.rows == building,
        format!("{} sealed and {building} building rows are reported as {usage:?}", sealed.rows),
    )?;
    let total = usage.total();
    require(total.memory_bytes + total.disk_bytes > 0, "rows are reported to take no bytes")?;

    session.store.advance_committed_offset(sealed.envelope.end()).await?;
    require(
        session.store.usage().sealed.memory_bytes == 0,
        "committed rows still count as memory, so a writer would wait for ever",
    )
}

/// Writing to, reclaiming and closing other shards does not touch a shard's rows.
pub async fn shards_are_independent(session: &mut Session) -> Verdict {
    let first_segment = session.write_segment().await?;
    let first_store = session.store.clone();

    // The first shard's name is a prefix of one of these and ends with the other, to catch a store
    // that matches only part of a name.
    let other_shards =
        [ShardId::new(shard().partition(), Bucket::new(10)), ShardId::new("", Bucket::new(1))];
    for other_shard in other_shards {
        let spec = ShardSpec::new(table(), other_shard, session.order.clone(), Offset::ZERO);
        session.store = session.factory.open_shard(spec).await?;

        let WrittenSegment { sealed, rows } = session.write_segment().await?;
        require_same_rows(session.read_new_view().await?, &rows)?;

        session.store.advance_committed_offset(sealed.envelope.end()).await?;
        session.store.close().await?;
    }

    session.store = first_store;
    require_same_rows(session.read_segment(first_segment.sealed).await?, &first_segment.rows)
}

/// The edge values of every type come back as they were written.
pub async fn edge_values_are_unchanged(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::edge_values).await?;
    session.check_every_read(&rows).await
}

/// A batch of very many rows comes back with all of them.
pub async fn large_batches_are_whole(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::large_batch).await?;
    session.check_every_read(&rows).await
}
