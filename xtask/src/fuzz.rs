//! Running the fuzz targets under libFuzzer.

use anyhow::Result;

use crate::process::{Run, command, target};
use crate::{optimised, rocksdb, wrapper};

/// The names in `freshlake_fuzz::TARGETS`, repeated because xtask depends on none of our crates.
const TARGETS: [&str; 17] = [
    "log-actions",
    "deletion-vectors",
    "sidecars",
    "compositions",
    "frames",
    "cursors",
    "prepared",
    "staged",
    "tombstones",
    "debezium",
    "csv",
    "json",
    "ingest",
    "expressions",
    "pgoutput",
    "copy",
    "tickets",
];
/// The most bytes and the most seconds that one input may take.
const LIMITS: [&str; 2] = ["-max_len=16384", "-timeout=20"];
/// Silences the target's standard error and libFuzzer's progress, but keeps the final statistics.
const QUIET: [&str; 4] =
    ["-close_fd_mask=2", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"];

/// Fuzzes each chosen target for `seconds`, or every target if none is chosen.
pub fn run(seconds: u32, chosen: &[String]) -> Result<()> {
    let mut build = optimised("build")?;
    build.args(["--package", "freshlake-fuzz", "--bin", "fuzz"]);
    wrapper::for_fuzzing(&mut build)?.run()?;

    let names: Vec<&str> = if chosen.is_empty() {
        TARGETS.to_vec()
    } else {
        chosen.iter().map(String::as_str).collect()
    };
    for name in names {
        run_target(name, seconds)?;
    }
    Ok(())
}

/// Keeps the corpus in `target/fuzz/<name>`, and any failing input beside that folder.
fn run_target(name: &str, seconds: u32) -> Result<()> {
    let corpus = target().join("fuzz").join(name);
    std::fs::create_dir_all(&corpus)?;

    command(target().join("release/fuzz"))
        .args(LIMITS)
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-artifact_prefix={}-", corpus.display()))
        .args(QUIET)
        .arg(&corpus)
        .env("FUZZ_TARGET", name)
        .env("FUZZ_CORPUS", &corpus)
        .envs(rocksdb::environment()?)
        .run()
}
