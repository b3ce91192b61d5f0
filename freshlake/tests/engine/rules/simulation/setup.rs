//! The table of a run: its columns, its rules and its layout.

use fastrand::Rng;
use freshlake::{Aggregate, Mode, TableDefinition, parse_schema};

use crate::support::random::pick;

const SCHEMA: &str =
    "id long, p string, ts long, v long, s string, total byte, low long, high string, origin long";

/// The column that a run may add.
pub const ADDED: &str = "added";

/// Every column that the table can have. The model holds each value as a number.
pub const COLUMNS: [&str; 10] =
    ["id", "p", "ts", "v", "s", "total", "low", "high", "origin", ADDED];

/// These hold one digit as text, so they sort as their numbers do.
pub const TEXT_COLUMNS: [&str; 3] = ["p", "s", "high"];

/// The sum is of bytes, so it often overflows, and then depends on the order of its terms.
const AGGREGATES: [(&str, Aggregate); 4] = [
    ("total", Aggregate::Sum),
    ("low", Aggregate::Min),
    ("high", Aggregate::Max),
    ("origin", Aggregate::First),
];

/// Each rule, alone and with partial writes, which the flag stands for.
const RULES: [(Rule, bool); 5] = [
    (Rule::Sequence, false),
    (Rule::Sequence, true),
    (Rule::Aggregate, false),
    (Rule::Aggregate, true),
    (Rule::LastWins, true),
];

/// Each of [`RULES`] with and without a key that crosses partitions, and such a key alone in both
/// keyed modes.
pub const COMBINATIONS: usize = 2 * RULES.len() + 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    LastWins,
    Sequence,
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Unpartitioned,
    /// The table is partitioned by `p`, which is part of the key.
    KeyHasPartition,
    /// The table is partitioned by `p`, and keyed by `id` alone.
    KeyCrossesPartitions,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// Which of the [`COMBINATIONS`] it is.
    pub combination: usize,
    pub mode: Mode,
    pub rule: Rule,
    pub has_partial_writes: bool,
    pub layout: Layout,
}

impl Setup {
    pub fn of_seed(seed: u64, rng: &mut Rng) -> Self {
        let combination = seed as usize % COMBINATIONS;
        let is_even = combination.is_multiple_of(2);
        let mut setup = Self {
            combination,
            mode: Mode::PrimaryKey,
            rule: Rule::LastWins,
            has_partial_writes: false,
            layout: Layout::KeyCrossesPartitions,
        };

        if let Some(&(rule, has_partial_writes)) = RULES.get(combination / 2) {
            setup.rule = rule;
            setup.has_partial_writes = has_partial_writes;
            if is_even {
                setup.layout = pick(rng, &[Layout::Unpartitioned, Layout::KeyHasPartition]);
            }
        } else if is_even {
            setup.mode = Mode::Deduplicate;
        }
        setup
    }

    /// A definition with files, row groups and pages of a few rows.
    pub fn random_definition(self, rng: &mut Rng) -> TableDefinition {
        let mut definition = TableDefinition::new(parse_schema(SCHEMA).unwrap())
            .key(self.key_columns().iter().copied())
            .mode(self.mode)
            .buckets(rng.u32(1..3))
            .property("freshlake.rowGroupRows", rng.u8(3..9).to_string())
            .property("freshlake.pageRows", "2")
            .property("freshlake.targetFileBytes", pick(rng, &["300", "1000000", "1000000"]))
            .property("delta.checkpointInterval", rng.u8(2..7).to_string())
            .property("delta.logRetentionDuration", "interval 1 hour");
        if self.layout != Layout::Unpartitioned {
            definition = definition.partition_by(["p"]);
        }

        match self.rule {
            Rule::LastWins => {}
            Rule::Sequence => definition = definition.sequence_column("ts"),
            Rule::Aggregate => {
                for (column, function) in AGGREGATES {
                    definition = definition.aggregate(column, function);
                }
            }
        }
        definition
    }

    pub fn key_columns(self) -> &'static [&'static str] {
        match self.layout {
            Layout::KeyHasPartition => &["id", "p"],
            Layout::Unpartitioned | Layout::KeyCrossesPartitions => &["id"],
        }
    }

    pub fn is_key(self, column: &'static str) -> bool {
        self.key_columns().contains(&column)
    }

    /// Whether every upsert must give this column a value.
    pub fn requires(self, column: &'static str) -> bool {
        self.is_key(column) || (self.rule == Rule::Sequence && column == "ts")
    }

    pub fn aggregate_of(self, column: &str) -> Option<Aggregate> {
        let (_, function) = AGGREGATES.into_iter().find(|(name, _)| *name == column)?;
        (self.rule == Rule::Aggregate).then_some(function)
    }
}
