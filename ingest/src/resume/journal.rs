//! Taking up a file that a run with a durable store did not finish.
//!
//! Such a store can hold rows past the committed position, and only some shards' share of the last
//! write. So before a file's first row goes to one, the table notes that the file is *open* on that
//! tail. The next run then gives the same rows the same offsets, and each shard skips those it has.
//! The [parent module](super) has the whole protocol.

use freshlake::store::TailId;
use freshlake::{Snapshot, Writer};

use super::position::{OPEN_ON, Position};
use super::stored;
use crate::error::{Error, Result};
use crate::message::{Message, Remedy};

pub struct Journal {
    /// The tail of this run's store, if that is durable.
    durable_tail: Option<TailId>,
    abandons_interrupted: bool,
    /// The file that must be replayed before any other row is written.
    interrupted: Option<String>,
}

/// What a run can see of a file that is open.
#[derive(Clone, Copy, Debug, Default)]
struct OpenFile {
    /// It is open on this run's store.
    is_on_this_store: bool,
    /// This run's store holds uncommitted rows.
    store_has_rows: bool,
    /// The file's tail has committed rows past the file's position.
    has_own_commits: bool,
    /// Some other tail has.
    has_other_commits: bool,
}

/// What a run does about a file that is open.
#[derive(Debug, PartialEq)]
enum Recovery {
    /// Read it again from its position, with the same offsets.
    Replay,
    /// No row lies past its position, or the user gives up on the rest.
    Close,
    /// Only its own store can tell whether rows lie past its position.
    LeaveOpen,
    /// Other rows have taken the offsets of those in the store.
    RefuseStore,
    /// Some rows past its position are committed, and this run cannot tell which.
    RefuseTable,
}

impl OpenFile {
    fn recovery(self, abandons_interrupted: bool) -> Recovery {
        let has_rows_past_position =
            self.has_own_commits || (self.is_on_this_store && self.store_has_rows);
        if !has_rows_past_position {
            return if self.is_on_this_store { Recovery::Close } else { Recovery::LeaveOpen };
        }
        if self.is_on_this_store && !self.has_other_commits {
            Recovery::Replay
        } else if !self.has_own_commits {
            Recovery::RefuseStore
        } else if abandons_interrupted {
            Recovery::Close
        } else {
            Recovery::RefuseTable
        }
    }
}

impl Journal {
    /// Deals with the files that earlier runs left open, up to the first that must be replayed.
    pub async fn recover(
        writer: &Writer,
        durable_tail: Option<TailId>,
        abandons_interrupted: bool,
    ) -> Result<Self> {
        let mut journal = Self { durable_tail, abandons_interrupted, interrupted: None };

        // The tail is looked at before the snapshot, so that rows which a background commit moves
        // meanwhile are seen in at least one of the two.
        let store_has_rows = writer.metrics().tail.total().rows > 0;
        let snapshot = writer.table().snapshot().await?;
        stored::check_format(&snapshot)?;

        for (file, open_on) in stored::subjects(&snapshot, OPEN_ON) {
            if open_on == 0 {
                continue;
            }
            let position = Position::read(&snapshot, file);
            let open_file = journal.examine(&snapshot, &position, store_has_rows);
            match open_file.recovery(abandons_interrupted) {
                Recovery::Replay => {
                    journal.interrupted = Some(file.into());
                    break;
                }
                Recovery::Close => position.closed().commit(writer, file).await?,
                Recovery::LeaveOpen => {}
                Recovery::RefuseStore => {
                    return Err(Error::CannotResume(Message::new(format!(
                        "this store holds rows of an interrupted ingest of {file}, and the table has had other rows since; remove the store's folder, and ingest that file again"
                    ))));
                }
                Recovery::RefuseTable => {
                    return Err(Error::CannotResume(Message::with_remedy(
                        format!(
                            "an interrupted ingest of {file} left rows past its recorded position"
                        ),
                        Remedy::ResumeWithItsStore,
                    )));
                }
            }
        }
        Ok(journal)
    }

    fn examine(&self, snapshot: &Snapshot, position: &Position, store_has_rows: bool) -> OpenFile {
        let tail = Some(TailId::new(position.open_on));
        let mut file = OpenFile {
            is_on_this_store: self.durable_tail == tail,
            store_has_rows,
            ..OpenFile::default()
        };
        for (shard, watermark) in snapshot.watermarks() {
            if watermark.get() <= position.next_offset {
                continue;
            }
            if snapshot.last_tail(&shard) == tail {
                file.has_own_commits = true;
            } else {
                file.has_other_commits = true;
            }
        }
        file
    }

    pub fn is_durable(&self) -> bool {
        self.durable_tail.is_some()
    }

    /// The file that must be replayed before any other row is written.
    pub fn interrupted(&self) -> Option<&str> {
        self.interrupted.as_deref()
    }

    /// Whether this file is the interrupted one. If so, the caller must now replay it.
    pub fn begin_replay(&mut self, file: &str) -> bool {
        self.interrupted.take_if(|interrupted| interrupted.as_str() == file).is_some()
    }

    /// Called before an input's first row. If an interrupted file still waits for its replay, this
    /// gives up on it or refuses the input.
    pub async fn make_way(&mut self, writer: &Writer) -> Result<()> {
        let Some(file) = self.interrupted.take() else { return Ok(()) };
        if !self.abandons_interrupted {
            return Err(Error::CannotResume(Message::with_remedy(
                format!("an interrupted ingest of {file} left rows in this store"),
                Remedy::ResumeFirst,
            )));
        }
        let snapshot = writer.table().snapshot().await?;
        let position = Position::read(&snapshot, &file).closed();
        Ok(position.commit(writer, &file).await?)
    }

    /// Marks a position as open on this run's store, if that is durable.
    pub fn open(&self, position: &mut Position) {
        position.open_on = self.durable_tail.map_or(0, TailId::get);
    }
}

impl Position {
    /// Whether a durable store may hold rows past the position.
    pub fn is_open(&self) -> bool {
        self.open_on != 0
    }

    #[must_use]
    pub fn closed(mut self) -> Self {
        self.open_on = 0;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::Recovery::*;
    use super::*;

    #[test]
    fn an_open_file_is_replayed_only_where_its_offsets_are_still_its_own() {
        // What is seen, what a run does, and what it does when told to abandon the file.
        let cases: [(&[&str], _, _); 9] = [
            (&["this store"], Close, Close),
            (&["this store", "other commits"], Close, Close),
            (&["this store", "rows"], Replay, Replay),
            (&["this store", "own commits"], Replay, Replay),
            (&["this store", "rows", "other commits"], RefuseStore, RefuseStore),
            (&["this store", "own commits", "other commits"], RefuseTable, Close),
            (&[], LeaveOpen, LeaveOpen),
            (&["rows", "other commits"], LeaveOpen, LeaveOpen),
            (&["own commits"], RefuseTable, Close),
        ];
        for (seen, expected, when_abandoning) in cases {
            let file = OpenFile {
                is_on_this_store: seen.contains(&"this store"),
                store_has_rows: seen.contains(&"rows"),
                has_own_commits: seen.contains(&"own commits"),
                has_other_commits: seen.contains(&"other commits"),
            };
            assert_eq!(file.recovery(false), expected, "{seen:?}");
            assert_eq!(file.recovery(true), when_abandoning, "{seen:?}");
        }
    }
}
