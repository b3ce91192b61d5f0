//! Running this program as a wrapper around rustc or rustdoc.
//!
//! Flags in `RUSTFLAGS` would make cargo rebuild every dependency. Flags that a wrapper adds reach
//! only our own crates, and leave Arrow and the rest as they are already built. A task therefore
//! tells cargo to call this program in place of the tool, and `main` checks for that first.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;

/// The environment variable that names the wrapped tool.
const WRAPPED_TOOL: &str = "XTASK_WRAPS";
/// The instrumentation that guides libFuzzer, and the checks that turn mistakes into panics.
const FUZZING_FLAGS: [&str; 8] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Copt-level=1",
];

/// Makes a `cargo doc` command write JSON, and fail on any warning.
pub fn for_rustdoc_json(cargo: &mut Command) -> Result<&mut Command> {
    cargo.env(WRAPPED_TOOL, "rustdoc");
    cargo.env("RUSTDOC", std::env::current_exe()?);
    cargo.env("RUSTDOCFLAGS", "-D warnings -Z unstable-options --output-format json");
    Ok(cargo)
}

/// Makes a `cargo build` command instrument the workspace's crates for libFuzzer.
pub fn for_fuzzing(cargo: &mut Command) -> Result<&mut Command> {
    cargo.env(WRAPPED_TOOL, "rustc");
    cargo.env("RUSTC_WORKSPACE_WRAPPER", std::env::current_exe()?);
    Ok(cargo)
}

/// Runs the wrapped tool, or returns `None` if this program was not started as a wrapper.
pub fn run() -> Option<ExitCode> {
    let tool = std::env::var(WRAPPED_TOOL).ok()?;
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();

    let status = if tool == "rustdoc" {
        // JSON output is unstable, and this variable lets a stable toolchain produce it.
        Command::new("rustdoc").args(args).env("RUSTC_BOOTSTRAP", "1").status()
    } else {
        // Cargo passes the path of the real rustc as the first argument.
        let (rustc, rustc_args) = args.split_first()?;
        Command::new(rustc).args(rustc_args).args(FUZZING_FLAGS).status()
    };

    let succeeded = status.is_ok_and(|status| status.success());
    Some(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
