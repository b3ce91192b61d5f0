//! Running the fuzz targets under libFuzzer.

use anyhow::Result;

use crate::process::{Run, command, target};
use crate::{optimised, rocksdb, wrapper};

const TARGETS: &str = "log-actions deletion-vectors sidecars compositions frames cursors prepared \
    debezium csv json expressions";
const LIMITS: [&str; 2] = ["-max_len=16384", "-timeout=20"];

pub fn run(seconds: u32, chosen: &[String]) -> Result<()> {
    let mut build = optimised("build")?;
    wrapper::for_fuzzing(build.args(["--package", "freshlake-fuzz", "--bin", "fuzz"]))?.run()?;
    let all = TARGETS.split_whitespace().filter(|_| chosen.is_empty());
    for name in all.chain(chosen.iter().map(String::as_str)) {
        let corpus = target().join("fuzz").join(name);
        std::fs::create_dir_all(&corpus)?;
        command(target().join("release/fuzz"))
            .args(LIMITS)
            .args([
                format!("-max_total_time={seconds}"),
                format!("-artifact_prefix={}-", corpus.display()),
            ])
            .args(["-close_fd_mask=2", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
            .arg(&corpus)
            .env("FUZZ_TARGET", name)
            .env("FUZZ_CORPUS", &corpus)
            .envs(rocksdb::environment()?)
            .run()?;
    }
    Ok(())
}
