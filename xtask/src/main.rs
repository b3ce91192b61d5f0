//! Set-up, tests, lint and benchmarks. Run `cargo xtask` for the list.

mod api;
mod azurite;
mod fuzz;
mod install;
mod layers;
mod libclang;
mod librdkafka;
mod packages;
mod postgres;
mod process;
mod programs;
mod python;
mod rocksdb;
mod simulate;
mod wheel;
mod wrapper;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, target};

const USAGE: &str = "usage: cargo xtask TASK

  test [FILTER]      set everything up, then run the Rust tests, the outside readers and the Python package
  lint               rustfmt, clippy, rustdoc, the crates' layers, the API listing, ruff and mypy
  api                write the listing of the public API, after a change that is meant
  conformance PATH   run the conformance kit on a store plugin's crate
  simulate [--seeds N | --seed S] [TEST]
                     run the engine against its model on N seeds (1000), or replay one; TEST names
                     another simulation than the one that mixes everything
  fuzz SECONDS [TARGET...]
                     fuzz each parser, or only those named, for this long
  install-check      install the Python package and the command as users would, and run them
  bench [ARGS...]    run Freshlake and its peers on one workload; --help lists the arguments";

/// Every task that builds the workspace uses the same features, so that Arrow compiles only once.
const EVERYTHING: [&str; 3] = ["--workspace", "--all-features", "--locked"];

fn main() -> ExitCode {
    if let Some(code) = wrapper::run() {
        return code;
    }

    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match args.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("test", filter)) => test(filter),
        Some(("lint", [])) => lint(),
        Some(("api", [])) => api::write(),
        Some(("fuzz", [seconds, targets @ ..])) if let Ok(seconds) = seconds.parse() => {
            fuzz::run(seconds, targets)
        }
        Some(("conformance", [path])) => conformance(path),
        Some(("simulate", args)) if let Some(run) = simulate::Simulation::parse(args) => run.run(),
        Some(("install-check", [])) => install::check(),
        Some(("bench", args)) => bench(args),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };

    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Makes a cargo command that covers the whole workspace, with all features.
fn everywhere(subcommand: &str) -> Result<Command> {
    librdkafka::require()?;
    let mut cargo = cargo(subcommand);
    cargo.args(EVERYTHING).envs(rocksdb::environment()?);
    Ok(cargo)
}

/// Makes a cargo command for the release profile. It has only what the benchmark runs.
fn optimised(subcommand: &str) -> Result<Command> {
    librdkafka::require()?;
    let mut cargo = cargo(subcommand);
    cargo.args(["--release", "--locked", "--features", "freshlake-bench/rocks,freshlake-cli/full"]);
    cargo.args(["--package", "freshlake-bench", "--package", "freshlake-cli"]);
    cargo.args(["--package", "freshlake-kafka-broker", "--package", "freshlake-python"]);
    cargo.envs(rocksdb::environment()?);
    Ok(cargo)
}

fn test(filter: &[String]) -> Result<()> {
    everywhere("test")?.args(filter).run()?;
    if filter.is_empty() {
        test_interop()?;
        test_package()?;
    }
    Ok(())
}

/// Runs the Python tests, which try our programs against other Delta readers and writers.
fn test_interop() -> Result<()> {
    everywhere("build")?.args(["--lib", "--bins", "--examples", "--tests"]).run()?;
    programs::require_all()?;

    let paths = [
        ("FRESHLAKE_BIN", target().join("debug/freshlake")),
        ("FRESHLAKE_EXAMPLES", target().join("debug/examples")),
        ("FRESHLAKE_OLD_PYTHON", python::old_readers()?.interpreter),
        (postgres::VARIABLE, postgres::require()?),
        ("PYTHONPATH", wheel::lay_out("debug")?),
    ];
    let mut pytest = python::tests()?.module("pytest");
    // The tests spend much of their time waiting for other processes, so there are more workers than cores.
    pytest.args(["tests/interop", "--numprocesses", "3", "--dist", "loadfile"]);
    pytest.envs(paths).envs(azurite::environment()?).envs(rocksdb::environment()?);
    pytest.run()
}

/// Tests the Python package that [`test_interop`] has built, by itself and on Spark.
fn test_package() -> Result<()> {
    let paths = [
        ("PYTHONPATH", wheel::lay_out("debug")?),
        ("FRESHLAKE_BIN", target().join("debug/freshlake")),
    ];
    for (python, folder) in [(python::tests()?, "python/tests"), (python::spark()?, "tests/spark")]
    {
        let mut pytest = python.module("pytest");
        pytest.arg(folder).envs(paths.clone()).envs(rocksdb::environment()?).run()?;
    }
    Ok(())
}

fn lint() -> Result<()> {
    cargo("fmt").args(["--all", "--check"]).run()?;
    layers::check()?;
    everywhere("clippy")?.args(["--all-targets", "--", "-D", "warnings"]).run()?;
    // This runs rustdoc, with its warnings as errors.
    api::check()?;

    let python = python::tests()?;
    python.module("ruff").args(["check", "."]).run()?;
    python.module("ruff").args(["format", "--check", "."]).run()?;
    python.module("mypy").run()
}

/// Runs the conformance tests of the store crate at `path`, which may be outside the workspace.
fn conformance(path: &str) -> Result<()> {
    let manifest_path = std::path::absolute(path)?.join("Cargo.toml");
    let manifest =
        std::fs::read_to_string(&manifest_path).with_context(|| format!("{path} is no crate"))?;
    let needs_rocksdb = manifest.contains("rocksdb");
    let environment = if needs_rocksdb { rocksdb::environment()? } else { Vec::new() };

    let tests = || {
        let mut cargo = cargo("test");
        cargo.arg("--manifest-path").arg(&manifest_path);
        cargo.args(["--tests", "--", "conformance::"]);
        cargo.envs(environment.clone());
        cargo
    };

    // Cargo succeeds when a filter matches no test, which would look like a pass.
    let listing = tests().arg("--list").read()?;
    ensure!(
        listing.contains(": test"),
        "{path} has no conformance tests; call `conformance_tests!` in one of its test files, as docs/plugins.md shows"
    );
    tests().run()
}

fn bench(args: &[String]) -> Result<()> {
    let python = python::benchmarks()?;
    let rocksdb = rocksdb::environment()?;
    let postgres = postgres::require()?;
    let spark = python::spark()?;
    programs::require_java()?;
    optimised("build")?.run()?;
    wheel::lay_out("release")?;

    python
        .script("bench/run.py")
        .arg("--bin-dir")
        .arg(target().join("release"))
        .arg("--work-dir")
        .arg(target().join("bench"))
        .args(args)
        .envs(rocksdb)
        .env(postgres::VARIABLE, postgres)
        .env("FRESHLAKE_SPARK_PYTHON", spark.interpreter)
        .run()
}
