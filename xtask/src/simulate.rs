//! Running a simulation on more seeds than the tests do.

use std::ops::Range;

use anyhow::Result;

use crate::optimised;
use crate::process::Run;

const DEFAULT_SEEDS: u64 = 1000;
const DEFAULT_TEST: &str = "everything::with_faults";

pub struct Simulation {
    seeds: Range<u64>,
    test: String,
}

impl Simulation {
    pub fn parse(args: &[String]) -> Option<Self> {
        let (seeds, rest) = match args {
            [flag, count, rest @ ..] if flag == "--seeds" => (0..count.parse().ok()?, rest),
            [flag, seed, rest @ ..] if flag == "--seed" => {
                let seed: u64 = seed.parse().ok()?;
                (seed..seed.checked_add(1)?, rest)
            }
            rest => (0..DEFAULT_SEEDS, rest),
        };
        match rest {
            [] => Some(Self { seeds, test: DEFAULT_TEST.into() }),
            [test] if !test.starts_with('-') => Some(Self { seeds, test: test.clone() }),
            _ => None,
        }
    }

    pub fn run(self) -> Result<()> {
        optimised("test")?
            .args(["--package", "freshlake", "--test", "engine", "--", "--nocapture", &self.test])
            .env("FRESHLAKE_SEEDS", format!("{:?}", self.seeds))
            .run()
    }
}
