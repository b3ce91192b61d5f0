//! The table that a run starts with.

use fastrand::Rng;
use freshlake::arrow::datatypes::{Field, Schema};
use freshlake::{Aggregate, Mode, TableDefinition};

use super::columns::{Column, ID, Identity, PARTITION, Row, SEQUENCE, Shape, Width};
use super::model::State;
use crate::support::random::pick;

/// No column that a table starts with has this identity, or a greater one.
pub const FIRST_FREE_IDENTITY: Identity = 9;

/// The sum starts as a byte, so it often overflows, and then depends on when it was widened.
const AGGREGATES: [(Identity, Aggregate); 4] =
    [(3, Aggregate::Sum), (4, Aggregate::Max), (7, Aggregate::Min), (8, Aggregate::First)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Append,
    PrimaryKey,
    Deduplicate,
    Sequence,
    PartialWrites,
    SequenceAndPartialWrites,
    Aggregates,
    AggregatesAndPartialWrites,
}

impl Kind {
    /// Those with at most one merge rule, and no aggregates.
    pub const BASIC: [Self; 5] =
        [Self::Append, Self::PrimaryKey, Self::Deduplicate, Self::Sequence, Self::PartialWrites];

    pub const ALL: [Self; 8] = [
        Self::Append,
        Self::PrimaryKey,
        Self::Deduplicate,
        Self::Sequence,
        Self::PartialWrites,
        Self::SequenceAndPartialWrites,
        Self::Aggregates,
        Self::AggregatesAndPartialWrites,
    ];

    pub fn has_partial_writes(self) -> bool {
        matches!(
            self,
            Self::PartialWrites | Self::SequenceAndPartialWrites | Self::AggregatesAndPartialWrites
        )
    }

    fn has_sequence(self) -> bool {
        matches!(self, Self::Sequence | Self::SequenceAndPartialWrites)
    }

    fn has_aggregates(self) -> bool {
        matches!(self, Self::Aggregates | Self::AggregatesAndPartialWrites)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    Unpartitioned,
    KeyHasPartition,
    KeyCrossesPartitions,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub kind: Kind,
    layout: Layout,
}

impl Setup {
    /// Consecutive seeds go through each of the kinds with each layout.
    pub fn of_seed(seed: u64, kinds: &[Kind]) -> Self {
        let layouts =
            [Layout::Unpartitioned, Layout::KeyHasPartition, Layout::KeyCrossesPartitions];
        let seed = seed as usize;
        Self {
            kind: kinds[seed % kinds.len()],
            layout: layouts[seed / kinds.len() % layouts.len()],
        }
    }

    pub fn is_keyed(self) -> bool {
        self.kind != Kind::Append
    }

    pub fn key(self) -> &'static [Identity] {
        if self.layout == Layout::KeyHasPartition { &[ID, PARTITION] } else { &[ID] }
    }

    pub fn key_of(self, row: &Row) -> Vec<i64> {
        self.key().iter().map(|identity| row[identity]).collect()
    }

    pub fn aggregate_of(self, identity: Identity) -> Option<Aggregate> {
        let (_, function) = AGGREGATES.into_iter().find(|(column, _)| *column == identity)?;
        self.kind.has_aggregates().then_some(function)
    }

    pub fn first_state(self, rng: &mut Rng) -> State {
        let nullable = |identity, name, shape| Column { identity, name, shape, is_nullable: true };
        let mut columns = vec![
            nullable(3, "a", Shape::Number(Width::Byte)),
            Column { is_nullable: false, ..nullable(ID, "id", Shape::Number(Width::Long)) },
            nullable(PARTITION, "p", Shape::Number(Width::Int)),
            Column { is_nullable: false, ..nullable(4, "b", Shape::Number(Width::Short)) },
            nullable(5, "s", Shape::Struct(vec![6])),
            nullable(7, "c", Shape::Number(Width::Int)),
        ];
        if self.kind.has_aggregates() {
            columns.push(nullable(8, "d", Shape::Number(Width::Long)));
        }
        if self.kind.has_sequence() {
            columns.insert(3, nullable(SEQUENCE, "ts", Shape::Number(Width::Int)));
        }
        State { columns, buckets: rng.u32(1..3), ..State::default() }
    }

    /// A definition with files, row groups and pages of a few rows.
    pub fn definition(self, first: &State, rng: &mut Rng) -> TableDefinition {
        let fields: Vec<Field> = first.columns.iter().map(Column::field).collect();
        let mut definition = TableDefinition::new(Schema::new(fields))
            .buckets(first.buckets)
            .property("freshlake.rowGroupRows", rng.u8(3..9).to_string())
            .property("freshlake.pageRows", "2")
            .property("freshlake.targetFileBytes", pick(rng, &["300", "1000000", "1000000"]))
            .property("freshlake.bloomFilterColumns", "c")
            .property("delta.checkpointInterval", rng.u8(2..7).to_string())
            .property("delta.logRetentionDuration", "interval 1 hour");
        if self.layout != Layout::Unpartitioned {
            definition = definition.partition_by(["p"]);
        }

        for column in &first.columns {
            if let Some(function) = self.aggregate_of(column.identity) {
                definition = definition.aggregate(column.name, function);
            }
        }

        let key = self.key().iter().map(|&identity| first.column(identity).name);
        match self.kind {
            Kind::Append => definition.mode(Mode::Append),
            Kind::Deduplicate => definition.key(key).mode(Mode::Deduplicate),
            kind if kind.has_sequence() => definition.key(key).sequence_column("ts"),
            _ => definition.key(key),
        }
    }
}
