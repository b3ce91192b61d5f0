//! Reading a busy stream in gulps.
//!
//! The server sends each row by itself. A reader that keeps up is woken for each, and that costs the
//! server more than decoding the row did. So a reader that often finds only a few messages takes a nap,
//! during which they gather in the socket.

use std::time::Duration;

pub const NAP: Duration = Duration::from_millis(5);

/// Fewer messages than this between two waits are a sip.
const MIN_GULP: u32 = 8;
const SIPS_BEFORE_NAP: u32 = 16;

#[derive(Default)]
pub struct Pace {
    since_wait: u32,
    sips_in_a_row: u32,
}

impl Pace {
    pub fn note_message(&mut self) {
        self.since_wait = self.since_wait.saturating_add(1);
    }

    /// Is called when no message is at hand. Only within a transaction is it sure that more will come.
    pub fn wants_nap(&mut self, is_in_transaction: bool) -> bool {
        let is_sip = std::mem::take(&mut self.since_wait) < MIN_GULP;
        self.sips_in_a_row = if is_sip { SIPS_BEFORE_NAP.min(self.sips_in_a_row + 1) } else { 0 };

        let wants_nap = is_in_transaction && self.sips_in_a_row == SIPS_BEFORE_NAP;
        if wants_nap {
            self.sips_in_a_row = 0;
        }
        wants_nap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reader_that_sips_within_a_transaction_naps() {
        // The messages between two waits, whether a transaction is open, and the naps in 64 waits.
        for (messages, is_in_transaction, expected) in [(1, true, 4), (8, true, 0), (1, false, 0)] {
            let mut pace = Pace::default();
            let mut naps = 0;
            for _ in 0..64 {
                pace.since_wait = messages;
                naps += u32::from(pace.wants_nap(is_in_transaction));
            }
            assert_eq!(naps, expected, "{messages}, {is_in_transaction}");
        }
    }
}
