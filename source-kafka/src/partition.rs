//! Where the reading of one partition stands, and whether messages have been lost. No I/O.
//!
//! A pass starts one message early, at the last that the table has, and compares its fingerprint.
//! Compaction or retention may have removed that message, which is no loss.

use freshlake_ingest::topic::{Fingerprint, Stored};

use crate::run::{Received, Run};

/// A partition's first offset, and one past the last that is committed.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: i64,
    pub high: i64,
}

pub struct Partition {
    number: i32,
    /// The position after the last run that was taken, or else the table's.
    taken_to: Option<i64>,
    /// Messages before this are in the table or in a run.
    next: i64,
    unchecked: Option<Fingerprint>,
    /// Where a run that does not follow ends.
    end: Option<i64>,
    pub is_done: bool,
    open: Option<Run>,
}

/// The message at the table's last offset is not the one that the table has.
pub struct MadeAgain;

/// What has been lost, if the position is outside the bounds.
pub fn loss(stored: Stored, bounds: Bounds) -> Option<String> {
    let Bounds { low, high } = bounds;
    let next = stored.next_offset?;
    if next < low {
        let last = low - 1;
        Some(format!(
            "the offsets {next} to {last} were removed, as by retention, before the table had them"
        ))
    } else if next > high {
        Some(format!(
            "the table is at offset {next}, but the partition ends at {high}, so the topic was made again or has lost its last messages"
        ))
    } else {
        None
    }
}

impl Partition {
    pub fn resume(number: i32, stored: Stored, bounds: Bounds, end: Option<i64>) -> Self {
        let next = stored.next_offset.unwrap_or(bounds.low);
        let unchecked = stored.last.filter(|last| last.offset >= bounds.low);
        let is_done = unchecked.is_none() && end.is_some_and(|end| next >= end);
        Self { number, taken_to: stored.next_offset, next, unchecked, end, is_done, open: None }
    }

    /// Starts at the first message, whatever the table's position is.
    pub fn after_loss(number: i32, stored: Stored, bounds: Bounds, end: Option<i64>) -> Self {
        Self {
            taken_to: stored.next_offset,
            ..Self::resume(number, Stored::default(), bounds, end)
        }
    }

    pub fn first_offset_to_fetch(&self) -> i64 {
        self.unchecked.map_or(self.next, |last| last.offset)
    }

    pub fn receive(&mut self, message: Received<'_>) -> Result<(), MadeAgain> {
        let offset = message.offset;
        if let Some(last) = self.unchecked.take()
            && last.offset == offset
            && message.timestamp_ms != Some(last.timestamp_ms)
        {
            return Err(MadeAgain);
        }

        if offset >= self.next && self.end.is_none_or(|end| offset < end) {
            self.open_run().push(message);
            self.next = offset.saturating_add(1);
        }
        self.is_done |= self.end.is_some_and(|end| offset >= end - 1 || self.next >= end);
        Ok(())
    }

    /// The consumer has reached the partition's end, at `position`. Markers of transactions and aborted
    /// messages have moved that on without being received.
    pub fn reach_end(&mut self, position: Option<i64>) {
        if let Some(position) = position.filter(|_| !self.is_done) {
            // Messages past the end of a run have been dropped, and not taken.
            self.next = self.next.max(position.min(self.end.unwrap_or(i64::MAX)));
        }
        self.is_done = self.end.is_some();
    }

    fn open_run(&mut self) -> &mut Run {
        self.open.get_or_insert_with(|| Run::new(self.number, self.taken_to, self.next))
    }

    /// The messages since the last call. A run with none only moves the position.
    pub fn take_run(&mut self) -> Option<Run> {
        if self.open.is_none() && self.taken_to == Some(self.next) {
            return None;
        }
        self.open_run().to = self.next;
        self.taken_to = Some(self.next);
        self.open.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOUNDS: Bounds = Bounds { low: 5, high: 20 };

    fn at(next: i64) -> Stored {
        Stored {
            next_offset: Some(next),
            last: Some(Fingerprint { offset: next - 1, timestamp_ms: 1 }),
        }
    }

    fn message(offset: i64, timestamp_ms: i64) -> Received<'static> {
        Received { offset, timestamp_ms: Some(timestamp_ms), key: None, value: Some(b"{}") }
    }

    fn summary(run: Run) -> (Option<i64>, Vec<i64>, i64) {
        (run.from, run.messages.iter().map(|message| message.offset).collect(), run.to)
    }

    #[test]
    fn only_a_position_outside_the_bounds_is_a_loss() {
        let is_lost = [4, 5, 20, 21].map(|next| loss(at(next), BOUNDS).is_some());
        assert_eq!(is_lost, [true, false, false, true]);
        assert!(loss(Stored::default(), BOUNDS).is_none());
    }

    #[test]
    fn the_last_message_is_compared_and_not_taken_again() {
        let mut partition = Partition::resume(0, at(10), BOUNDS, Some(20));
        assert_eq!(partition.first_offset_to_fetch(), 9);
        for offset in [9, 12, 25] {
            assert!(partition.receive(message(offset, 1)).is_ok());
        }
        partition.reach_end(Some(26));
        assert!(partition.is_done);
        assert_eq!(summary(partition.take_run().unwrap()), (Some(10), vec![12], 13));
        assert!(partition.take_run().is_none());

        assert!(Partition::resume(0, at(10), BOUNDS, None).receive(message(9, 2)).is_err());
    }

    #[test]
    fn a_position_moves_without_messages() {
        let mut unread = Partition::resume(0, Stored::default(), BOUNDS, None);
        assert_eq!(summary(unread.take_run().unwrap()), (None, vec![], 5));
        unread.reach_end(Some(20));
        assert_eq!(summary(unread.take_run().unwrap()), (Some(5), vec![], 20));

        let mut made_again = Partition::after_loss(0, at(50), BOUNDS, None);
        assert_eq!(summary(made_again.take_run().unwrap()), (Some(50), vec![], 5));
    }
}
