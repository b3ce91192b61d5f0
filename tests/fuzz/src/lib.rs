//! A fuzz target for each of Freshlake's parsers. `cargo xtask fuzz` runs them.
//!
//! A target repairs its input's checksums, so that the fuzzer gets past them, and then uses what was
//! parsed. Any error is fine; a panic, a hang or a large allocation is not.

mod checksums;
mod fixtures;
mod inputs;
mod postgres;
mod rules;
mod stored;
mod tables;
mod tickets;

/// One parser, and the inputs that fuzzing it starts from.
pub struct Target {
    /// Its name in `cargo xtask fuzz`.
    pub name: &'static str,
    /// Returns valid inputs, for the fuzzer to mutate.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Parses an input and uses the result. An error means that the input was refused.
    pub accepts: fn(&[u8]) -> anyhow::Result<()>,
}

impl Target {
    /// Runs the target on one input, and ignores a refusal.
    ///
    /// # Panics
    /// If the input leads to a panic. That includes one in another task, which the engine reports
    /// as `Error::Aborted`.
    pub fn run(&self, bytes: &[u8]) {
        if let Err(error) = (self.accepts)(bytes) {
            assert!(!matches!(error.downcast_ref(), Some(freshlake::Error::Aborted { .. })));
        }
    }
}

/// Every target.
pub const TARGETS: [Target; 17] = [
    Target { name: "log-actions", seeds: tables::log_seeds, accepts: tables::log },
    Target { name: "cursors", seeds: tables::cursor_seeds, accepts: tables::cursor },
    Target { name: "prepared", seeds: tables::prepared_seeds, accepts: tables::prepared },
    Target { name: "staged", seeds: rules::staged_seeds, accepts: rules::staged },
    Target { name: "tombstones", seeds: rules::tombstone_seeds, accepts: rules::tombstones },
    Target { name: "expressions", seeds: tables::expression_seeds, accepts: tables::expression },
    Target { name: "deletion-vectors", seeds: stored::vector_seeds, accepts: stored::vector },
    Target { name: "sidecars", seeds: stored::sidecar_seeds, accepts: stored::sidecar },
    Target { name: "compositions", seeds: stored::composition_seeds, accepts: stored::composition },
    Target { name: "frames", seeds: stored::segment_seeds, accepts: stored::segment },
    Target { name: "debezium", seeds: inputs::debezium_seeds, accepts: inputs::debezium },
    Target { name: "csv", seeds: inputs::csv_seeds, accepts: inputs::csv },
    Target { name: "json", seeds: inputs::json_seeds, accepts: inputs::json },
    Target { name: "ingest", seeds: inputs::ingest_seeds, accepts: inputs::ingest },
    Target { name: "pgoutput", seeds: postgres::pgoutput_seeds, accepts: postgres::pgoutput },
    Target { name: "copy", seeds: postgres::copy_seeds, accepts: postgres::copy },
    Target { name: "tickets", seeds: tickets::seeds, accepts: tickets::accepts },
];

#[cfg(test)]
mod tests {
    /// A target that refused its own seeds would fuzz nothing but the refusal.
    #[test]
    fn each_target_accepts_its_seeds_and_survives_their_halves() {
        for target in &super::TARGETS {
            let seeds = (target.seeds)();
            assert!(!seeds.is_empty(), "{}", target.name);

            for seed in seeds {
                if let Err(error) = (target.accepts)(&seed) {
                    panic!("{}: {error:#}", target.name);
                }
                target.run(&seed[..seed.len() / 2]);
            }
        }
    }
}
