//! The `--store` flag.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreFactory};

#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    Memory,
    Log(PathBuf),
    Rocks(PathBuf),
}

impl FromStr for Store {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, folder)| !folder.is_empty()) {
            None if text == "memory" => Ok(Self::Memory),
            Some(("log", folder)) => Ok(Self::Log(folder.into())),
            Some(("rocks", folder)) if cfg!(feature = "rocks") => Ok(Self::Rocks(folder.into())),
            Some(("rocks", _)) => Err(
                "this build has no RocksDB; use log:DIR, or install freshlake-cli with `--features rocks`",
            ),
            _ => Err("expected memory, log:DIR or rocks:DIR"),
        }
    }
}

impl Store {
    pub async fn open(&self) -> anyhow::Result<Arc<dyn StoreFactory>> {
        Ok(match self {
            Self::Memory => Arc::new(MemoryStoreFactory::new()),
            Self::Log(folder) => Arc::new(LogStoreFactory::open(folder).await?),
            #[cfg(feature = "rocks")]
            Self::Rocks(folder) => {
                Arc::new(freshlake::store::RocksStoreFactory::open(folder).await?)
            }
            #[cfg(not(feature = "rocks"))]
            Self::Rocks(folder) => anyhow::bail!("this build cannot open {}", folder.display()),
        })
    }

    /// Other Delta tools' vacuum would take a store inside the table's folder for stray files.
    pub fn check_outside(&self, table: &str) -> anyhow::Result<()> {
        match self {
            Self::Log(folder) | Self::Rocks(folder)
                if std::path::absolute(folder)?.starts_with(std::path::absolute(table)?) =>
            {
                Err(crate::args::misuse(format!(
                    "the store {} is inside the table's folder; put it beside the table",
                    folder.display()
                )))
            }
            _ => Ok(()),
        }
    }
}
