//! The `--store` flag.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreFactory};

use crate::args::misuse;

/// The store that holds the uncommitted rows. A durable one has its folder.
#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    Memory,
    Log(PathBuf),
    Rocks(PathBuf),
}

impl FromStr for Store {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "memory" {
            return Ok(Self::Memory);
        }

        let kind_and_folder = text.split_once(':').filter(|(_, folder)| !folder.is_empty());
        match kind_and_folder {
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

    /// Refuses a store inside the table's folder, where another Delta tool's vacuum would remove
    /// its files as strays.
    pub fn check_outside(&self, table: &str) -> anyhow::Result<()> {
        let folder = match self {
            Self::Memory => return Ok(()),
            Self::Log(folder) | Self::Rocks(folder) => folder,
        };

        let store_path = std::path::absolute(folder)?;
        let table_path = std::path::absolute(table)?;
        if store_path.starts_with(table_path) {
            return Err(misuse(format!(
                "the store {} is inside the table's folder; put it beside the table",
                folder.display()
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_names_a_kind_of_store_and_its_folder() {
        let cases = [
            ("memory", Some(Store::Memory)),
            ("log:orders.log", Some(Store::Log("orders.log".into()))),
            ("log:a:b", Some(Store::Log("a:b".into()))),
            ("log:", None),
            ("log", None),
            ("memory:folder", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse::<Store>().ok(), expected, "{text}");
        }
    }
}
