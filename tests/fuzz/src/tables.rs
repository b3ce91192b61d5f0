//! Parsers whose results are put to work on a fixture table.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use freshlake::object_store::ObjectStoreExt;
use freshlake::object_store::memory::InMemory;
use freshlake::object_store::path::Path;
use freshlake::{Expr, FeedOptions, Location, Prepared, ReadView, Table, VacuumOptions};
use tokio::runtime::{Builder, Runtime};

use crate::fixtures::{FILES, body, having, sealed};

const MODES: [&str; 3] = ["append", "primary-key", "deduplicate"];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("a runtime"));

static STORE: LazyLock<InMemory> = LazyLock::new(|| {
    let store = InMemory::new();
    for (path, bytes) in FILES.iter().filter(|(path, _)| path.contains("/table/")) {
        let path = Path::parse(path).expect("it is a file's");
        let put = store.put(&path, bytes.clone().into());
        freshlake::futures::executor::block_on(put).expect("memory takes it");
    }
    store
});

async fn open(store: InMemory, name: &str) -> Result<Table> {
    Ok(Table::open(Location::in_store(Arc::new(store), format!("{name}/table"))).await?)
}

/// Seeds for each mode, whose first byte says which.
fn by_mode(seeds: impl Fn(&str) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let of = |(mode, name)| seeds(name).into_iter().map(move |seed| [vec![mode], seed].concat());
    (0..).zip(MODES).flat_map(of).collect()
}

fn split_mode(bytes: &[u8]) -> (&'static str, &[u8]) {
    bytes.split_first().map_or((MODES[0], &[]), |(mode, rest)| (MODES[*mode as usize % 3], rest))
}

pub fn log_seeds() -> Vec<Vec<u8>> {
    by_mode(|mode| {
        let entry = |version| having(&format!("{mode}/table/_delta_log/{version:020}.json")).next();
        let entries = [0, 2, 3, 4, 5, 6].into_iter().filter_map(entry);
        entries.map(Into::into).collect()
    })
}

/// The input is the next entry of a table.
pub fn log(bytes: &[u8]) -> Result<()> {
    let (mode, entry) = split_mode(bytes);
    // Most inputs end here, long before a table could be opened.
    freshlake::internal::log::commit::parse("it", entry)?;
    let store = STORE.fork();
    RUNTIME.block_on(async {
        let path = Path::from(format!("{mode}/table/_delta_log/{:020}.json", 7));
        store.put(&path, entry.to_vec().into()).await?;
        let table = open(store, mode).await?;
        let scan = table.view().await?.scan();
        scan.count().await?;
        table.history(1).await?;
        table.vacuum(VacuumOptions::new().dry_run()).await?;
        scan.filter(Expr::parse("p <> 'a' AND v > 1 AND s < 'ü'")?).collect().await?;
        table.changes(FeedOptions::new().start_at(7).max_changes(20)).await?.next_page().await?;
        Ok(())
    })
}

pub fn cursor_seeds() -> Vec<Vec<u8>> {
    let decoded = |text| body(&BASE64_URL_SAFE_NO_PAD.decode(text).expect("it is a cursor"));
    by_mode(|mode| having(&format!("{mode}/cursor")).map(decoded).collect())
}

pub fn cursor(bytes: &[u8]) -> Result<()> {
    let (mode, bytes) = split_mode(bytes);
    drop(String::from_utf8_lossy(bytes).parse::<freshlake::Cursor>());
    let cursor = BASE64_URL_SAFE_NO_PAD.encode(sealed(b"FLCU", bytes)).parse()?;
    RUNTIME.block_on(async {
        let options = FeedOptions::new().resume(cursor).max_changes(20);
        open(STORE.fork(), mode).await?.changes(options).await?.next_page().await?;
        Ok(())
    })
}

pub fn prepared_seeds() -> Vec<Vec<u8>> {
    by_mode(|mode| having(&format!("{mode}/prepared")).map(body).collect())
}

pub fn prepared(bytes: &[u8]) -> Result<()> {
    let (mode, bytes) = split_mode(bytes);
    let value = Prepared::from_bytes(&sealed(b"FLPC", bytes))?;
    RUNTIME.block_on(async {
        let table = open(STORE.fork(), mode).await?;
        table.commit(&[value]).await?;
        table.view().await?.scan().count().await?;
        Ok(())
    })
}

pub fn expression_seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "b + h * -i / 2 % l > 1.5e3 OR NOT ok AND d BETWEEN 1.25 AND 9",
        "s NOT LIKE 'a%' AND upper(s) || lower('É') ILIKE '_' OR length(s) IN (1, 2, NULL)",
        "CASE WHEN f IS NULL THEN 0 WHEN f > 2 THEN CAST(d AS double) ELSE coalesce(f, 1) END <> 3",
        "day < DATE '2026-01-01' + INTERVAL '1 day' AND at IS DISTINCT FROM '2026-01-11T00:00:00Z'",
        "list[0] = m['k'] AND map_pick(m, 'k')['k'] >= 0 AND bin = X'0011' AND \"ntz\" IS NOT NULL",
        "variant_get(v, '$.n', 'long') = 1 OR try_variant_get(v, '$.a[\"b\"][0]', 'decimal(5,2)') = 2",
    ];
    seeds.map(Into::into).into()
}

pub fn expression(bytes: &[u8]) -> Result<()> {
    static VIEW: LazyLock<ReadView> = LazyLock::new(|| {
        let view = async { anyhow::Ok(open(STORE.fork(), "types").await?.view().await?) };
        RUNTIME.block_on(view).expect("the fixture opens")
    });
    let (sql, scan) = (str::from_utf8(bytes)?, VIEW.scan());
    RUNTIME.block_on(async {
        scan.clone().select(sql)?.collect().await?;
        scan.filter(Expr::parse(sql)?).count().await?;
        Ok(())
    })
}
