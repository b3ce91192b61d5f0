//! The `--store` flag.

use std::str::FromStr;
use std::sync::Arc;

use freshlake::store::{MemoryStoreFactory, StoreFactory};

#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    Memory,
}

impl FromStr for Store {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            None if text == "memory" => Ok(Self::Memory),
            _ => Err("expected memory"),
        }
    }
}

impl Store {
    pub async fn open(&self) -> anyhow::Result<Arc<dyn StoreFactory>> {
        Ok(match self {
            Self::Memory => Arc::new(MemoryStoreFactory::new()),
        })
    }
}
