//! What stands in for the server in a build without one.

use std::sync::Arc;

use anyhow::Result;
use freshlake::store::StoreFactory;
use freshlake::{Table, Writer};

use super::ListenFlags;
use crate::args::misuse;
use crate::stores::Store;

pub fn no_server() -> anyhow::Error {
    misuse("this build has no Flight SQL; install freshlake-cli with `--features serve`")
}

pub struct Listener;

impl Listener {
    pub async fn start(flags: &ListenFlags, _lake: Option<&str>) -> Result<Self> {
        if flags.is_wanted()? { Err(no_server()) } else { Ok(Self) }
    }

    pub fn add_table(&self, _name: &str, _table: &Table) {}

    pub fn writer_observer(&self) -> impl Fn(&str, &str, &Arc<Writer>) + Send + Sync + use<> {
        |_, _, _| {}
    }

    pub async fn open_store(&self, _table: &str, store: &Store) -> Result<Arc<dyn StoreFactory>> {
        store.open().await
    }
}
