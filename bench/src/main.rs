//! Freshlake's side of the benchmark. `bench/run.py` runs it, one measurement a process.

mod extras;
mod log_io;
mod measure;
mod stream;
mod workload;

use std::path::Path;

use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let figures = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["run", mode, data, store] => stream::run(mode.parse()?, Path::new(data), store).await?,
        ["extra", name, data] => extras::run(name, Path::new(data)).await?,
        _ => bail!("usage: freshlake-bench run MODE DATA_DIR STORE | extra NAME DATA_DIR"),
    };
    println!("{figures}");
    Ok(())
}
