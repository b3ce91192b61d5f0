//! Targets for staged values and tombstones, which are used on the fixture tables of format 2.

use anyhow::{Context, Result};
use freshlake::object_store::ObjectStoreExt;
use freshlake::{CommitOptions, Staged, VacuumOptions};

use crate::fixtures::{FILES, Fixture, envelope_body, files_matching, in_envelope};
use crate::tables::{RUNTIME, STORE, open};

/// An input's first byte chooses one.
const TABLES: [&str; 2] = ["plain", "sequence"];

pub fn staged_seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (choice, table) in (0_u8..).zip(TABLES) {
        for value in files_matching(&format!("{table}/staged")) {
            seeds.push([vec![choice], envelope_body(value)].concat());
        }
    }
    seeds
}

/// Makes the input the body of a staged value, commits it, and counts the table's rows. It does so
/// with and without an overwrite.
pub fn staged(bytes: &[u8]) -> Result<()> {
    let (&choice, body) = bytes.split_first().context("it is empty")?;
    let name = TABLES[usize::from(choice) % TABLES.len()];
    let value = Staged::from_bytes(&in_envelope(b"FLSW", body))?;

    RUNTIME.block_on(async {
        for options in [CommitOptions::new(), CommitOptions::new().overwrite()] {
            let table = open(STORE.fork(), name).await?;
            table.count_split_keys(&[value.clone(), value.clone()]).await?;
            table.commit_staged(std::slice::from_ref(&value), options).await?;
            table.view().await?.scan().count().await?;
        }
        Ok(())
    })
}

fn manifests() -> impl Iterator<Item = &'static Fixture> {
    FILES.iter().filter(|file| file.path.ends_with(".manifest"))
}

pub fn tombstone_seeds() -> Vec<Vec<u8>> {
    manifests().map(|file| envelope_body(&file.bytes)).collect()
}

/// Makes the input the body of the table's manifest of tombstones, and then searches, extends and
/// verifies its runs.
pub fn tombstones(bytes: &[u8]) -> Result<()> {
    let manifest = in_envelope(b"FLTM", bytes);
    let store = STORE.fork();
    RUNTIME.block_on(async {
        for file in manifests() {
            store.put(&file.path.as_str().into(), manifest.clone().into()).await?;
        }
        let table = open(store, "sequence").await?;
        for value in files_matching("sequence/staged") {
            table.commit_staged(&[Staged::from_bytes(value)?], CommitOptions::new()).await?;
        }
        table.verify().await?;
        table.vacuum(VacuumOptions::new().dry_run()).await?;
        Ok(())
    })
}
