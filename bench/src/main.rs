//! Freshlake's side of the benchmark.
//!
//! `bench/run.py` starts one process for each measurement, so that each has its own peak memory.
//! The process prints its figures as one JSON object.

mod alter;
mod by_key;
mod digest;
mod extras;
mod feed;
mod group_commit;
mod in_process;
mod log_io;
mod measure;
mod queries;
mod rewrite;
mod rules;
mod stream;
mod synthetic;
mod workload;

use std::path::Path;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: freshlake-bench run MODE DATA_DIR VARIANT
       freshlake-bench writes MODE DATA_DIR
       freshlake-bench synthetic NAME WORK_DIR SCALE
       freshlake-bench prepare NAME TABLE SCALE
       freshlake-bench extra NAME DATA_DIR
       freshlake-bench rule RULE DATA_DIR
       freshlake-bench rewrite KIND TABLE
       freshlake-bench scan TABLE FILE
       freshlake-bench lookup TABLE FILE
       freshlake-bench ingest WAY KIND TABLE FILE
       freshlake-bench upsert WRITER TABLE DATA_DIR FILE";

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();

    let figures = match args[..] {
        ["run", mode, data, variant] => {
            stream::run(mode.parse()?, Path::new(data), variant).await?
        }
        ["writes", mode, data] => stream::run_writes(mode.parse()?, Path::new(data)).await?,
        ["synthetic", name, folder, scale] => {
            synthetic::run(name, Path::new(folder), scale.parse()?).await?
        }
        ["prepare", name, table, scale] => {
            synthetic::prepare(name, Path::new(table), scale.parse()?).await?
        }
        ["extra", name, data] => extras::run(name, Path::new(data)).await?,
        ["rule", rule, data] => rules::run(rule.parse()?, Path::new(data)).await?,
        ["rewrite", kind, table] => rewrite::run(kind.parse()?, Path::new(table)).await?,
        ["scan", table, file] => in_process::scan(Path::new(table), Path::new(file)).await?,
        ["lookup", table, file] => in_process::lookup(Path::new(table), Path::new(file)).await?,
        ["ingest", way, kind, table, file] => {
            in_process::ingest(way, kind, Path::new(table), Path::new(file)).await?
        }
        ["upsert", writer, table, data, file] => {
            in_process::upsert(writer, Path::new(table), Path::new(data), Path::new(file)).await?
        }
        _ => bail!("{USAGE}"),
    };
    println!("{figures}");
    Ok(())
}
