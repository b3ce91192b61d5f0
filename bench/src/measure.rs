//! Clocks and gauges.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

pub async fn timed<T, E: Into<anyhow::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<(f64, T)> {
    let start = Instant::now();
    let result = work.await.map_err(Into::into)?;
    Ok((start.elapsed().as_secs_f64(), result))
}

/// The least of three times, as the peers take it.
pub async fn best_of_three<T, E: Into<anyhow::Error>>(
    work: impl AsyncFn() -> Result<T, E>,
) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..3 {
        best = best.min(timed(work()).await?.0);
    }
    Ok(best)
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share) as usize).min(sorted.len() - 1)]
}

pub fn median_ms(seconds: &[f64]) -> f64 {
    1000.0 * quantile(seconds, 0.5)
}

/// Linux only; elsewhere 0.
pub fn peak_rss_mb() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
        })
        .unwrap_or(0)
        / 1024
}

pub fn bytes_on_disk(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.len());
    }
    path.read_dir()?.map(|entry| bytes_on_disk(&entry?.path())).sum()
}
