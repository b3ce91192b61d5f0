//! This program in front of rustc or rustdoc. Flags given so reach only our own crates, and leave
//! Arrow and the rest as they are already built.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;

const ROLE: &str = "XTASK_WRAPS";
const COVERAGE: [&str; 8] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Copt-level=1",
];

pub fn for_rustdoc_json(cargo: &mut Command) -> Result<&mut Command> {
    let json = "-Z unstable-options --output-format json";
    Ok(cargo
        .env(ROLE, "rustdoc")
        .env("RUSTDOC", std::env::current_exe()?)
        .env("RUSTDOCFLAGS", json))
}

pub fn for_fuzzing(cargo: &mut Command) -> Result<&mut Command> {
    Ok(cargo.env(ROLE, "rustc").env("RUSTC_WORKSPACE_WRAPPER", std::env::current_exe()?))
}

/// Runs the wrapped program, if that is why cargo has started this one.
pub fn run() -> Option<ExitCode> {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let status = match std::env::var(ROLE).ok()?.as_str() {
        // JSON output is not yet stable.
        "rustdoc" => Command::new("rustdoc").args(args).env("RUSTC_BOOTSTRAP", "1").status(),
        _ => Command::new(args.first()?).args(&args[1..]).args(COVERAGE).status(),
    };
    Some(if status.is_ok_and(|status| status.success()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
