//! Targets whose parsed input is then used on a fixture table.
//!
//! Expressions share one view of a table. Any other input gets its own copy of the tables, in
//! memory: its first byte chooses the table's mode, and the rest is what the parser gets.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use freshlake::object_store::ObjectStoreExt;
use freshlake::object_store::memory::InMemory;
use freshlake::object_store::path::Path;
use freshlake::{Expr, FeedOptions, Location, Prepared, ReadView, Table, VacuumOptions};
use tokio::runtime::{Builder, Runtime};

use crate::fixtures::{FILES, envelope_body, files_matching, in_envelope};

/// The names of the fixtures that have a table of each mode.
const MODES: [&str; 3] = ["append", "primary-key", "deduplicate"];
/// The first version that those tables do not have.
const NEXT_VERSION: u64 = 7;

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("a runtime"));

/// Holds every fixture table. Targets work on forks of it.
pub static STORE: LazyLock<InMemory> = LazyLock::new(|| {
    let store = InMemory::new();
    for file in FILES.iter().filter(|file| file.path.contains("/table/")) {
        let path = Path::parse(&file.path).expect("it is a file's");
        let put = store.put(&path, file.bytes.clone().into());
        freshlake::futures::executor::block_on(put).expect("memory takes it");
    }
    store
});

pub async fn open(store: InMemory, name: &str) -> Result<Table> {
    let location = Location::in_store(Arc::new(store), format!("{name}/table"));
    Ok(Table::open(location).await?)
}

fn log_entry_path(mode: &str, version: u64) -> String {
    format!("{mode}/table/_delta_log/{version:020}.json")
}

/// Gathers the seeds of every mode, and puts the byte that chooses its mode before each.
fn seeds_by_mode(seeds_of: impl Fn(&str) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (mode_byte, mode) in (0_u8..).zip(MODES) {
        for seed in seeds_of(mode) {
            seeds.push([vec![mode_byte], seed].concat());
        }
    }
    seeds
}

/// Returns the mode that an input's first byte chooses, and the rest of the input.
fn split_mode(bytes: &[u8]) -> (&'static str, &[u8]) {
    match bytes.split_first() {
        Some((&mode_byte, rest)) => (MODES[usize::from(mode_byte) % MODES.len()], rest),
        None => (MODES[0], bytes),
    }
}

pub fn log_seeds() -> Vec<Vec<u8>> {
    seeds_by_mode(|mode| {
        let mut entries = Vec::new();
        for version in [0, 2, 3, 4, 5, 6] {
            let path = log_entry_path(mode, version);
            if let Some(entry) = files_matching(&path).next() {
                entries.push(entry.to_vec());
            }
        }
        entries
    })
}

/// Makes the input the next entry of a table's Delta log, and reads the table in several ways.
pub fn log(bytes: &[u8]) -> Result<()> {
    let (mode, entry) = split_mode(bytes);
    // Most inputs do not parse. Refusing them here is much quicker than opening a table.
    freshlake::internal::log::commit::parse("it", entry)?;

    let store = STORE.fork();
    RUNTIME.block_on(async {
        let path = Path::from(log_entry_path(mode, NEXT_VERSION));
        store.put(&path, entry.to_vec().into()).await?;
        let table = open(store, mode).await?;

        let scan = table.view().await?.scan();
        scan.count().await?;
        table.history(1).await?;
        table.vacuum(VacuumOptions::new().dry_run()).await?;

        let filter = Expr::parse("p <> 'a' AND v > 1 AND s < 'ü'")?;
        scan.filter(filter).collect().await?;

        let options = FeedOptions::new().start_at(NEXT_VERSION).max_changes(20);
        table.changes(options).await?.next_page().await?;
        Ok(())
    })
}

pub fn cursor_seeds() -> Vec<Vec<u8>> {
    seeds_by_mode(|mode| files_matching(&format!("{mode}/cursor")).map(cursor_body).collect())
}

fn cursor_body(text: &[u8]) -> Vec<u8> {
    let envelope = BASE64_URL_SAFE_NO_PAD.decode(text).expect("it is a cursor");
    envelope_body(&envelope)
}

/// Makes the input the body of a cursor, and resumes a change feed from it.
pub fn cursor(bytes: &[u8]) -> Result<()> {
    let (mode, body) = split_mode(bytes);
    // Parsing the input as it is fuzzes the text encoding, which is always valid below.
    drop(String::from_utf8_lossy(body).parse::<freshlake::Cursor>());

    let text = BASE64_URL_SAFE_NO_PAD.encode(in_envelope(b"FLCU", body));
    let cursor = text.parse()?;
    RUNTIME.block_on(async {
        let options = FeedOptions::new().resume(cursor).max_changes(20);
        let table = open(STORE.fork(), mode).await?;
        table.changes(options).await?.next_page().await?;
        Ok(())
    })
}

pub fn prepared_seeds() -> Vec<Vec<u8>> {
    seeds_by_mode(|mode| files_matching(&format!("{mode}/prepared")).map(envelope_body).collect())
}

/// Makes the input the body of a prepared value, commits it, and counts the table's rows.
pub fn prepared(bytes: &[u8]) -> Result<()> {
    let (mode, body) = split_mode(bytes);
    let value = Prepared::from_bytes(&in_envelope(b"FLPC", body))?;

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

/// Uses the input as a select list and as a filter, on the fixture that has every column type.
pub fn expression(bytes: &[u8]) -> Result<()> {
    static VIEW: LazyLock<ReadView> = LazyLock::new(|| {
        let view = async { anyhow::Ok(open(STORE.fork(), "types").await?.view().await?) };
        RUNTIME.block_on(view).expect("the fixture opens")
    });

    let sql = str::from_utf8(bytes)?;
    let scan = VIEW.scan();
    RUNTIME.block_on(async {
        scan.clone().select(sql)?.collect().await?;
        scan.filter(Expr::parse(sql)?).count().await?;
        Ok(())
    })
}
