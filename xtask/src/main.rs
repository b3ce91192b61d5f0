//! Set-up, tests, lint and benchmarks. Run `cargo xtask` for the list.

mod api;
mod fuzz;
mod install;
mod java;
mod layers;
mod process;
mod python;
mod rocksdb;
mod wrapper;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, target};

const USAGE: &str = "usage: cargo xtask TASK

  test [FILTER]      set everything up, then run the Rust tests and the outside readers
  lint               rustfmt, clippy, rustdoc, the crates' layers, the API listing, ruff and mypy
  api                write the listing of the public API, after a change that is meant
  conformance PATH   run the conformance kit on a store plugin's crate
  simulate           run the engine against its model: --seeds N (1000), or --seed S to replay one
  fuzz SECONDS [TARGET...]
                     fuzz each parser, or only those named, for this long
  install-check      install from git and from the package archives, and run the main job
  bench [ARGS...]    run Freshlake and its peers on one workload; --help lists the arguments";

/// One feature set everywhere, so that Arrow compiles once.
const EVERYTHING: [&str; 3] = ["--workspace", "--all-features", "--locked"];

fn main() -> ExitCode {
    if let Some(code) = wrapper::run() {
        return code;
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    let done = match args.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("test", filter)) => test(filter),
        Some(("lint", [])) => lint(),
        Some(("api", [])) => api::write(),
        Some(("fuzz", [seconds, targets @ ..])) if let Ok(seconds) = seconds.parse() => {
            fuzz::run(seconds, targets)
        }
        Some(("conformance", [path])) => conformance(path),
        Some(("simulate", [])) => simulate(0..1000),
        Some(("simulate", [flag, number]))
            if let Ok(number) = number.parse()
                && flag.starts_with("--seed") =>
        {
            simulate(if flag == "--seeds" { 0..number } else { number..number + 1 })
        }
        Some(("install-check", [])) => install::check(),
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

/// A cargo command over the whole workspace.
fn everywhere(subcommand: &str) -> Result<Command> {
    let mut cargo = cargo(subcommand);
    cargo.args(EVERYTHING).envs(rocksdb::environment()?);
    Ok(cargo)
}

/// An optimised cargo command, with one feature set of its own: DataFusion would double the wait.
fn optimised(subcommand: &str) -> Result<Command> {
    let mut cargo = cargo(subcommand);
    cargo.args(["--release", "--locked", "--features", "freshlake-bench/rocks"]);
    cargo.args(["--package", "freshlake-bench", "--package", "freshlake-cli"]);
    cargo.envs(rocksdb::environment()?);
    Ok(cargo)
}

fn test(filter: &[String]) -> Result<()> {
    everywhere("test")?.args(filter).run()?;
    if !filter.is_empty() {
        return Ok(());
    }
    everywhere("build")?.args(["--bins", "--examples", "--tests"]).run()?;
    java::require()?;
    let programs = [
        ("FRESHLAKE_BIN", target().join("debug/freshlake")),
        ("FRESHLAKE_EXAMPLES", target().join("debug/examples")),
        ("FRESHLAKE_OLD_PYTHON", python::old_readers()?.interpreter()),
    ];
    python::tests()?
        .module("pytest")
        .arg("tests/interop")
        .envs(programs)
        .envs(rocksdb::environment()?)
        .run()
}

fn lint() -> Result<()> {
    cargo("fmt").args(["--all", "--check"]).run()?;
    layers::check()?;
    everywhere("clippy")?.args(["--all-targets", "--", "-D", "warnings"]).run()?;
    everywhere("doc")?.arg("--no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    api::check()?;
    let python = python::tests()?;
    python.module("ruff").args(["check", "."]).run()?;
    python.module("ruff").args(["format", "--check", "."]).run()?;
    python.module("mypy").run()
}

fn conformance(path: &str) -> Result<()> {
    let manifest = std::path::absolute(path)?.join("Cargo.toml");
    let environment = if std::fs::read_to_string(&manifest)
        .with_context(|| format!("{path} is no crate"))?
        .contains("rocksdb")
    {
        rocksdb::environment()?
    } else {
        Vec::new()
    };
    let tests = || {
        let mut cargo = cargo("test");
        cargo.arg("--manifest-path").arg(&manifest).envs(environment.clone()).args([
            "--tests",
            "--",
            "conformance::",
        ]);
        cargo
    };
    ensure!(
        tests().arg("--list").read()?.contains(": test"),
        "{path} has no conformance tests; call `conformance_tests!` in one of its test files, as docs/plugins.md shows"
    );
    tests().run()
}

fn simulate(seeds: std::ops::Range<u64>) -> Result<()> {
    optimised("test")?
        .args(["--package", "freshlake", "--test", "engine", "--", "simulation::with_faults"])
        .env("FRESHLAKE_SEEDS", format!("{seeds:?}"))
        .run()
}

fn bench(args: &[String]) -> Result<()> {
    let (python, rocksdb) = (python::benchmarks()?, rocksdb::environment()?);
    optimised("build")?.run()?;
    python
        .script("bench/run.py")
        .arg("--bin-dir")
        .arg(target().join("release"))
        .arg("--work-dir")
        .arg(target().join("bench"))
        .args(args)
        .envs(rocksdb)
        .run()
}
