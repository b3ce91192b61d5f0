//! The rules for every store.

use super::extremes;
use super::rows::{Row, same};
use super::session::{
    Session, Verdict, drain, envelope, everything, offset_of, read, require, table, within,
};
use crate::{
    Bucket, Comparison, Offset, OffsetRange, Predicate, ReadRequest, ShardId, ShardSpec, Value,
};

pub async fn empty_segments_are_not_sealed(session: &mut Session) -> Verdict {
    require(
        session.store.acquire_read_view().await?.envelope().is_none(),
        "an empty view has an envelope",
    )?;
    require(session.store.seal_for_commit().await?.is_none(), "a new store sealed a segment")?;
    session.segment().await?;
    require(
        session.store.seal_for_commit().await?.is_none(),
        "a second seal in a row gave a segment",
    )
}

pub async fn seals_report_envelope_and_count(session: &mut Session) -> Verdict {
    let (first, second) = (session.segment().await?, session.segment().await?);
    require(first.0.id != second.0.id, "two segments have one id")?;
    [first, second].iter().try_for_each(|(sealed, rows)| {
        require(
            sealed.rows == rows.len() as u64,
            format!("{} rows were sealed as {}", rows.len(), sealed.rows),
        )?;
        require(
            Some(sealed.envelope) == envelope(rows),
            format!("{:?} was sealed as {}", envelope(rows), sealed.envelope),
        )
    })
}

pub async fn commit_readers_yield_every_row_once(session: &mut Session) -> Verdict {
    let bare = |rows: Vec<Row>| {
        rows.into_iter()
            .map(|row| Row { key: None, value: None, cells: Vec::new(), ..row })
            .collect::<Vec<_>>()
    };
    for (sealed, rows) in [session.segment().await?, session.segment().await?] {
        same(bare(session.committed(sealed).await?), &bare(rows))?;
    }
    Ok(())
}

pub async fn offsets_are_unique_and_in_range(session: &mut Session) -> Verdict {
    let (sealed, _) = session.segment().await?;
    let mut seen = std::collections::HashSet::new();
    session.committed(sealed).await?.iter().try_for_each(|row| {
        require(
            sealed.envelope.contains(row.offset),
            format!("offset {} is outside {}", row.offset, sealed.envelope),
        )?;
        require(seen.insert(row.offset), format!("offset {} came twice", row.offset))
    })
}

pub async fn contents_are_unchanged(session: &mut Session) -> Verdict {
    let (sealed, rows) = session.segment().await?;
    same(session.committed(sealed).await?, &rows)
}

pub async fn streams_are_ordered(session: &mut Session) -> Verdict {
    let (sealed, _) = session.segment().await?;
    session.write(20).await?;
    let view = session.store.acquire_read_view().await?;
    for streams in [
        session.store.create_commit_readers(sealed.id).await?,
        view.readers(&ReadRequest::new(OffsetRange::ALL))?,
    ] {
        let streams = drain(streams).await?;
        match session.order.follows_writes() {
            true => require(
                streams.concat().is_sorted_by_key(|row| row.offset),
                "the streams, one after another, are not in write order",
            )?,
            false => require(
                streams
                    .iter()
                    .all(|rows| rows.is_sorted_by_key(|row| (row.key.clone(), row.offset))),
                "a stream is not sorted by key, then offset",
            )?,
        }
    }
    Ok(())
}

pub async fn commit_readers_can_be_repeated(session: &mut Session) -> Verdict {
    let (sealed, rows) = session.segment().await?;
    drop(session.store.create_commit_readers(sealed.id).await?);
    same(session.committed(sealed).await?, &rows)?;
    same(session.committed(sealed).await?, &rows)
}

pub async fn readers_run_beside_writes(session: &mut Session) -> Verdict {
    let (sealed, mut rows) = session.segment().await?;
    let (unread, store, expected) = (
        session.store.create_commit_readers(sealed.id).await?,
        session.store.clone(),
        rows.clone(),
    );
    let reading = tokio::spawn(async move {
        for _ in 0..4 {
            same(drain(store.create_commit_readers(sealed.id).await?).await?.concat(), &expected)?;
            same(
                within(
                    &everything(store.acquire_read_view().await?.as_ref()).await?,
                    sealed.envelope,
                ),
                &expected,
            )?;
        }
        same(drain(unread).await?.concat(), &expected)
    });
    rows.extend(session.segment().await?.1);
    rows.extend(session.write(9).await?);
    reading.await??;
    same(session.visible().await?, &rows)
}

pub async fn views_hold_sealed_and_building_rows(session: &mut Session) -> Verdict {
    let rows = [session.segment().await?.1, session.write(3).await?].concat();
    let view = session.store.acquire_read_view().await?;
    require(
        view.envelope() == envelope(&rows),
        format!("the view's envelope is {:?}, not {:?}", view.envelope(), envelope(&rows)),
    )?;
    same(everything(view.as_ref()).await?, &rows)
}

pub async fn views_are_stable(session: &mut Session) -> Verdict {
    let rows = [session.segment().await?.1, session.write(3).await?].concat();
    let view = session.store.acquire_read_view().await?;
    let (sealed, _) = session.segment().await?;
    same(everything(view.as_ref()).await?, &rows)?;
    session.store.advance_committed_offset(sealed.envelope.end()).await?;
    same(everything(view.as_ref()).await?, &rows)?;
    session.close().await?;
    same(everything(view.as_ref()).await?, &rows)?;
    require(view.envelope() == envelope(&rows), "the view's envelope changed")
}

pub async fn views_keep_to_range_and_projection(session: &mut Session) -> Verdict {
    let rows = [session.segment().await?.1, session.write(3).await?].concat();
    let view = session.store.acquire_read_view().await?;
    for (first, last) in [(1, rows.len() - 1), (5, 6), (5, 5)] {
        let range = OffsetRange::new(offset_of(&rows, first), offset_of(&rows, last));
        same(read(view.as_ref(), &ReadRequest::new(range)).await?, &within(&rows, range))?;
        let projected = |row: Row| Row {
            key: None,
            cells: [0, 1, 2, 5].map(|column| row.cells[column].clone()).into(),
            ..row
        };
        same(
            read(view.as_ref(), &ReadRequest::new(range).with_columns(vec![0, 3])).await?,
            &within(&rows, range).into_iter().map(projected).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

pub async fn predicates_never_drop_a_match(session: &mut Session) -> Verdict {
    let rows = [session.segment().await?.1, session.write(3).await?].concat();
    let view = session.store.acquire_read_view().await?;
    let (high, not) = (
        || Predicate::Compare("value".into(), Comparison::GreaterOrEqual, Value::Integer(90)),
        |inner| Predicate::Not(Box::new(inner)),
    );
    type Test = fn(Option<i64>) -> bool;
    let cases: [(Predicate, Test); 6] = [
        (high(), |value| value >= Some(90)),
        (not(high()), |value| value.is_some_and(|value| value < 90)),
        (Predicate::IsNull("value".into()), |value| value.is_none()),
        (Predicate::IsNull("added_later".into()), |_| true),
        (not(Predicate::Unknown), |_| true),
        (not(Predicate::And(vec![high(), Predicate::Unknown])), |_| true),
    ];
    for (predicate, matches) in cases {
        let found = read(
            view.as_ref(),
            &ReadRequest::new(OffsetRange::ALL).with_predicate(predicate.clone()),
        )
        .await?;
        let matching = |rows: &[Row]| {
            rows.iter().filter(|row| matches(row.value)).cloned().collect::<Vec<_>>()
        };
        same(matching(&found), &matching(&rows))
            .map_err(|failure| format!("under {predicate:?}, {}", failure.0))?;
    }
    Ok(())
}

pub async fn reclamation_is_idempotent(session: &mut Session) -> Verdict {
    let ((first, _), (second, kept)) = (session.segment().await?, session.segment().await?);
    let (rows, watermark) =
        ([kept.clone(), session.write(2).await?].concat(), first.envelope.end());
    for advanced in [watermark, watermark, Offset::ZERO, first.envelope.begin(), watermark] {
        session.store.advance_committed_offset(advanced).await?;
        same(session.committed(second).await?, &kept)?;
        same(within(&session.visible().await?, OffsetRange::starting_at(watermark)), &rows)?;
    }
    Ok(())
}

pub async fn columns_can_be_added(session: &mut Session) -> Verdict {
    let mut rows = session.write(5).await?;
    session.added_columns = 2;
    let (sealed, wider) = session.segment().await?;
    rows.extend(wider);
    same(session.committed(sealed).await?, &rows)?;
    let projected = |row: &Row| Row {
        key: None,
        value: None,
        cells: [0, 1, 7].iter().filter_map(|&column| row.cells.get(column).cloned()).collect(),
        ..*row
    };
    let view = session.store.acquire_read_view().await?;
    same(
        read(view.as_ref(), &ReadRequest::new(OffsetRange::ALL).with_columns(vec![5])).await?,
        &rows.iter().map(projected).collect::<Vec<_>>(),
    )
}

pub async fn usage_counts_rows(session: &mut Session) -> Verdict {
    let ((sealed, _), building) = (session.segment().await?, session.write(2).await?.len() as u64);
    let usage = session.store.usage();
    require(
        (usage.sealed.rows, usage.building.rows) == (sealed.rows, building),
        format!("{} sealed and {building} building rows are reported as {usage:?}", sealed.rows),
    )?;
    require(
        usage.total().memory_bytes + usage.total().disk_bytes > 0,
        "rows are reported to take no bytes",
    )?;
    session.store.advance_committed_offset(sealed.envelope.end()).await?;
    require(
        session.store.usage().sealed.memory_bytes == 0,
        "committed rows still count as memory, so a writer would wait for ever",
    )
}

pub async fn shards_are_independent(session: &mut Session) -> Verdict {
    let (sealed, rows) = session.segment().await?;
    let ours = session.store.clone();
    // Names of which one starts another.
    for other in [
        ShardId::new(super::session::shard().partition(), Bucket::new(10)),
        ShardId::new("", Bucket::new(1)),
    ] {
        session.store = session
            .factory
            .open_shard(ShardSpec::new(table(), other, session.order.clone(), Offset::ZERO))
            .await?;
        let (sealed, rows) = session.segment().await?;
        same(session.visible().await?, &rows)?;
        session.store.advance_committed_offset(sealed.envelope.end()).await?;
        session.store.close().await?;
    }
    session.store = ours;
    same(session.committed(sealed).await?, &rows)
}

pub async fn edge_values_are_unchanged(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::edge_values).await?;
    session.check_every_read(&rows).await
}

pub async fn large_batches_are_whole(session: &mut Session) -> Verdict {
    let rows = session.write_made_by(extremes::large_batch).await?;
    session.check_every_read(&rows).await
}
