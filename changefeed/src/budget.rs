//! How much a page may hold, and how far a feed reads ahead of it.
//!
//! A feed that read exactly one page at a time would decode a Parquet page again for every page of
//! changes that touches it. So a feed that is asked for a second page reads ahead. The first page
//! reads only what it needs, which keeps a single look at the feed cheap.

use crate::FeedOptions;

/// A window holds the changes of at most this many pages.
const READ_AHEAD_CHANGES_FACTOR: usize = 256;
/// A window holds the bytes of about this many pages at most.
const READ_AHEAD_BYTES_FACTOR: usize = 8;

/// The room that is left in a page or a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub changes: usize,
    pub bytes: usize,
}

impl Budget {
    /// The room in an empty page.
    pub fn for_page(options: &FeedOptions) -> Self {
        Self { changes: options.max_changes, bytes: options.max_page_bytes }
    }

    /// How much to read into the next window, when the page being filled has `page_room` left and
    /// has already read `windows_read` windows of the current difference.
    pub fn for_window(
        options: &FeedOptions,
        page_room: Self,
        is_first_page: bool,
        windows_read: u32,
    ) -> Self {
        let factor = if is_first_page {
            // The first page reads ahead only if its windows yield too little, as they do when the
            // filter keeps a rare kind of change. Every second window then doubles in size.
            let doublings = (windows_read / 2).min(READ_AHEAD_CHANGES_FACTOR.ilog2());
            1 << doublings
        } else {
            READ_AHEAD_CHANGES_FACTOR
        };
        if factor == 1 {
            return page_room;
        }

        // A page that is nearly full must not make the window small.
        let min_changes = options.max_changes.min(factor - 1);
        let changes = page_room.changes.max(min_changes);
        Self { changes: changes.saturating_mul(factor), bytes: memory_limit_bytes(options) }
    }

    pub fn has_room(self) -> bool {
        self.changes > 0 && self.bytes > 0
    }

    /// Takes the room for one change of this size, which may be more bytes than are left.
    pub fn spend(&mut self, bytes: usize) {
        self.changes -= 1;
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

/// About how many bytes of rows a feed may hold in memory.
pub fn memory_limit_bytes(options: &FeedOptions) -> usize {
    options.max_page_bytes.saturating_mul(READ_AHEAD_BYTES_FACTOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options() -> FeedOptions {
        FeedOptions::new().max_changes(100).max_page_bytes(1000)
    }

    #[test]
    fn the_first_page_reads_ahead_only_after_windows_that_yield_too_little() {
        let room = Budget { changes: 10, bytes: 500 };
        let cases = [
            (0, room),
            (1, room),
            (2, Budget { changes: 10 * 2, bytes: 8000 }),
            (4, Budget { changes: 10 * 4, bytes: 8000 }),
            (8, Budget { changes: 15 * 16, bytes: 8000 }),
            (16, Budget { changes: 100 * 256, bytes: 8000 }),
            (1000, Budget { changes: 100 * 256, bytes: 8000 }),
        ];
        for (windows_read, expected) in cases {
            let window = Budget::for_window(&options(), room, true, windows_read);
            assert_eq!(window, expected, "after {windows_read} windows");
        }
    }

    #[test]
    fn a_later_page_reads_ahead_even_when_it_is_nearly_full() {
        let room = Budget { changes: 1, bytes: 1 };
        let window = Budget::for_window(&options(), room, false, 0);
        assert_eq!(window, Budget { changes: 100 * 256, bytes: 8000 });
    }
}
