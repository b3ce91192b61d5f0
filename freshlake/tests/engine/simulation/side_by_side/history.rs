//! The model: all that was written, and what each version must hold. No I/O.

use freshlake::{Mode, Snapshot};

use crate::support::model::{Change, Model};

/// The names of the sources, by their indexes.
pub const SOURCES: [&str; 2] = ["contested", "private"];
pub const CONTESTED: usize = 0;
pub const PRIVATE: usize = 1;

/// The application whose epochs number the loads, from 1.
pub const APPLICATION: &str = "loader";

/// How far a version says that each kind of write has come.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// How many writes of each source are committed.
    pub positions: [usize; 2],
    pub epoch: usize,
    /// The highest of all shards. The owner's offsets rise from write to write, so this tells which
    /// of its notes are committed.
    pub watermark: i64,
}

impl Marks {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self {
            positions: SOURCES.map(|name| snapshot.source_position(name).unwrap_or(0) as usize),
            epoch: snapshot.epoch(APPLICATION).unwrap_or(0) as usize,
            watermark: snapshot.watermarks().map(|(_, offset)| offset.get()).max().unwrap_or(0),
        }
    }
}

/// The position that a table has once this many writes of a source are committed.
pub fn position_after(writes: usize) -> Option<i64> {
    (writes > 0).then_some(writes as i64)
}

/// A write with no position that the owner has acknowledged.
pub struct Note {
    pub changes: Vec<Change>,
    /// One past its last offset.
    pub end: i64,
}

/// What is staged under one epoch.
pub struct Load {
    pub changes: Vec<Change>,
    pub overwrites: bool,
}

#[derive(Clone)]
pub struct ExpectedVersion {
    pub marks: Marks,
    pub model: Model,
}

pub struct History {
    /// Every write of each source, whether or not it is committed.
    pub sources: [Vec<Vec<Change>>; 2],
    pub notes: Vec<Note>,
    pub loads: Vec<Load>,
    /// Those that have been checked, indexed by version.
    pub versions: Vec<ExpectedVersion>,
}

impl History {
    pub fn new(mode: Mode) -> Self {
        Self {
            sources: Default::default(),
            notes: Vec::new(),
            loads: Vec::new(),
            versions: vec![ExpectedVersion { marks: Marks::default(), model: Model::new(mode) }],
        }
    }

    pub fn latest(&self) -> &ExpectedVersion {
        self.versions.last().unwrap()
    }

    pub fn position(&self, source: usize) -> usize {
        self.latest().marks.positions[source]
    }

    /// The notes that a version with these marks has yet to take, oldest first.
    pub fn notes_after(&self, marks: Marks) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(move |note| note.end > marks.watermark)
    }

    pub fn has_uncommitted_notes(&self) -> bool {
        self.notes_after(self.latest().marks).next().is_some()
    }

    /// Works out the rows of the next version from its marks.
    pub fn add_version(&mut self, marks: Marks, context: &str) {
        let ExpectedVersion { marks: before, mut model } = self.latest().clone();

        for note in self.notes_after(before).filter(|note| note.end <= marks.watermark) {
            model.apply(&note.changes);
        }
        for (source, writes) in self.sources.iter().enumerate() {
            let from = before.positions[source];
            let to = marks.positions[source];
            assert!(from <= to, "{context}: a position went back from {from} to {to}");
            model.apply(&writes[from..to].concat());
        }

        // The load comes last, since an overwrite also drops the writes that its version passes.
        assert!(before.epoch <= marks.epoch, "{context}: the epoch went back");
        if before.epoch < marks.epoch {
            let load = &self.loads[marks.epoch - 1];
            if load.overwrites {
                model.rows.clear();
            }
            model.apply(&load.changes);
        }
        self.versions.push(ExpectedVersion { marks, model });
    }
}
