//! The changes between two versions, partition by partition, a window at a time.

use std::sync::Arc;

use freshlake_core::internal::index::KeyIndex;
use freshlake_core::internal::lake::Lake;
use freshlake_core::{Result, TableConfig, Version};

use crate::FeedStats;
use crate::cancel::cancel;
use crate::candidates::{self, Candidate, RowId};
use crate::cursor::{Place, Within};
use crate::key_order::KeyOrder;
use crate::touched::Touched;
use crate::window::{Comparer, Window};

/// The least memory worth spilling a multiset difference for.
const MIN_CANCEL_BYTES: usize = 1 << 20;

/// How much one window may hold. It always takes at least one key or row.
#[derive(Clone, Copy)]
pub struct Budget {
    pub changes: usize,
    pub bytes: usize,
}

pub struct Diff {
    pub last: Version,
    lake: Lake,
    config: Arc<TableConfig>,
    comparer: Comparer,
    cancel_bytes: usize,
    waiting: Touched,
    /// Where an earlier page ended, until its partition is entered.
    resume: Option<Within>,
    pub partition: Arc<str>,
    candidates: Vec<Candidate>,
    order: Order,
    pub window: Window,
}

enum Order {
    /// With the last change delivered before, whose key is met again.
    ByKey(KeyOrder, Option<Place>),
    /// The next row to look for.
    ByFile(RowId),
}

impl Diff {
    pub fn new(
        lake: &Lake,
        config: &Arc<TableConfig>,
        last: Version,
        mut waiting: Touched,
        resume: Option<Within>,
        memory_bytes: usize,
    ) -> Result<Self> {
        waiting.0.retain(|partition, _| {
            resume.as_ref().is_none_or(|resume| **partition >= *resume.partition)
        });
        let (comparer, cancel_bytes) =
            (Comparer::new(config.schema())?, memory_bytes.max(MIN_CANCEL_BYTES));
        Ok(Self {
            last,
            lake: lake.clone(),
            config: config.clone(),
            comparer,
            cancel_bytes,
            waiting,
            resume,
            partition: "".into(),
            candidates: Vec::new(),
            order: Order::ByFile((0, 0)),
            window: Window::default(),
        })
    }

    /// Whether no change is held and no candidate is left. It reads nothing.
    pub fn is_done(&self) -> bool {
        self.window.changes.is_empty() && self.is_partition_done() && self.waiting.0.is_empty()
    }

    fn is_partition_done(&self) -> bool {
        match &self.order {
            Order::ByKey(order, _) => order.is_done(),
            Order::ByFile(from) => rows_from(&self.candidates, *from).next().is_none(),
        }
    }

    /// Replaces the window with the next. That may prove to hold no change.
    pub async fn advance(&mut self, budget: Budget, stats: &mut FeedStats) -> Result<()> {
        self.window = Window::default();
        if self.is_partition_done() {
            self.enter_partition(stats).await?;
        }
        let row_bytes = |&(candidate, position): &RowId| {
            self.candidates[candidate].reader.row_bytes_at(position)
        };
        let (mut rows, mut groups, mut bytes) = (Vec::new(), Vec::new(), 0);
        while groups.len() < budget.changes && bytes < budget.bytes {
            let start = rows.len();
            let key = match &mut self.order {
                Order::ByKey(order, _) => {
                    order.next(&mut rows, &mut stats.candidate_rows_examined).await?
                }
                Order::ByFile(from) => {
                    rows.extend(
                        rows_from(&self.candidates, *from)
                            .next()
                            .inspect(|row| *from = (row.0, row.1.saturating_add(1))),
                    );
                    stats.candidate_rows_examined += (rows.len() - start) as u64;
                    None
                }
            };
            if rows.len() == start {
                break;
            }
            bytes += rows[start..].iter().map(row_bytes).sum::<usize>();
            groups.push((key, start..rows.len()));
        }
        stats.peak_scan_target_rows = stats.peak_scan_target_rows.max(rows.len() as u64);

        let (mut window, picks) = Window::fetch(&self.candidates, &rows, &self.comparer).await?;
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (key, members) in groups {
            removed.clear();
            added.clear();
            for row in members.clone() {
                if self.candidates[rows[row].0].is_before {
                    removed.push(picks[row])
                } else {
                    added.push(picks[row])
                }
            }
            let (candidate, position) = rows[members.start];
            window.push(&mut removed, &mut added, |number| {
                key.clone().map_or(Place::Row { candidate, position }, |(head, rest)| Place::Key {
                    head,
                    rest,
                    number,
                })
            });
        }
        if let Order::ByKey(_, Some(delivered @ Place::Key { number: last, .. })) = &self.order {
            window.changes.retain(|change| {
                change.place.key() != delivered.key()
                    || matches!(change.place, Place::Key { number, .. } if number > *last)
            });
        }
        self.window = window;
        Ok(())
    }

    async fn enter_partition(&mut self, stats: &mut FeedStats) -> Result<()> {
        let Some((partition, touches)) = self.waiting.0.pop_first() else { return Ok(()) };
        let after = self
            .resume
            .take()
            .filter(|resume| *resume.partition == *partition)
            .map(|resume| resume.after);
        let mut candidates = candidates::of(
            &self.lake,
            &self.config,
            self.config.schema(),
            touches.into_values().collect(),
        )
        .await?;
        let examined = &mut stats.candidate_rows_examined;
        self.order = if self.config.internal.is_keyed() {
            let index = KeyIndex::for_reads(&self.lake, &self.config);
            Order::ByKey(
                KeyOrder::new(&index, &candidates, after.as_ref().and_then(Place::key), examined)
                    .await?,
                after,
            )
        } else {
            if candidates
                .first()
                .zip(candidates.last())
                .is_some_and(|(first, last)| first.is_before != last.is_before)
            {
                cancel(&mut candidates, &self.comparer, self.cancel_bytes, examined).await?;
            }
            Order::ByFile(if let Some(Place::Row { candidate, position }) = after {
                (candidate, position.saturating_add(1))
            } else {
                (0, 0)
            })
        };
        (self.partition, self.candidates) = (partition, candidates);
        Ok(())
    }
}

fn rows_from(candidates: &[Candidate], (first, position): RowId) -> impl Iterator<Item = RowId> {
    (first..candidates.len()).flat_map(move |index| {
        candidates[index]
            .rows
            .range(if index == first { position } else { 0 }..)
            .map(move |row| (index, row))
    })
}
