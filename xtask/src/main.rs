//! Set-up, tests, lint and benchmarks. Run `cargo xtask` for the list.

mod layers;
mod process;
mod python;

use std::process::ExitCode;

use anyhow::Result;

use crate::process::{Run, cargo, target};

const USAGE: &str = "usage: cargo xtask TASK

  test [FILTER]      set everything up, then run the Rust tests and the outside readers
  lint               rustfmt, clippy, rustdoc, the crates' layers, ruff and mypy
  bench [ARGS...]    run Freshlake and its peers on one workload; --help lists the arguments";

/// One feature set everywhere, so that Arrow compiles once.
const EVERYTHING: [&str; 3] = ["--workspace", "--all-features", "--locked"];

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let done = match args.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("test", filter)) => test(filter),
        Some(("lint", [])) => lint(),
        Some(("bench", args)) => bench(args),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    done.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn test(filter: &[String]) -> Result<()> {
    cargo("test").args(EVERYTHING).args(filter).run()?;
    if !filter.is_empty() {
        return Ok(());
    }
    cargo("build").args(EVERYTHING).args(["--bins", "--examples", "--tests"]).run()?;
    python::tests()?
        .module("pytest")
        .arg("interop")
        .env("FRESHLAKE_BIN", target().join("debug/freshlake"))
        .env("FRESHLAKE_EXAMPLES", target().join("debug/examples"))
        .run()
}

fn lint() -> Result<()> {
    cargo("fmt").args(["--all", "--check"]).run()?;
    layers::check()?;
    cargo("clippy").args(EVERYTHING).args(["--all-targets", "--", "-D", "warnings"]).run()?;
    cargo("doc").args(EVERYTHING).arg("--no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    let python = python::tests()?;
    python.module("ruff").args(["check", "."]).run()?;
    python.module("ruff").args(["format", "--check", "."]).run()?;
    python.module("mypy").run()
}

fn bench(args: &[String]) -> Result<()> {
    let python = python::benchmarks()?;
    cargo("build")
        .args([
            "--release",
            "--locked",
            "--package",
            "freshlake-bench",
            "--package",
            "freshlake-cli",
        ])
        .run()?;
    python
        .script("bench/run.py")
        .arg("--bin-dir")
        .arg(target().join("release"))
        .arg("--work-dir")
        .arg(target().join("bench"))
        .args(args)
        .run()
}
