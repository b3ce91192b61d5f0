//! The `--store` flag, and the stores that a program adds to it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use clap::Arg;
use freshlake::store::{LogStoreFactory, MemoryStoreFactory, StoreFactory, StoreResult};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::args::misuse;

/// The store that holds the uncommitted rows. A durable one has its folder.
#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    Memory,
    Log(PathBuf),
    Rocks(PathBuf),
    Plugin(Plugin, PathBuf),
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
            Self::Plugin(plugin, folder) => plugin.open(folder.clone()).await?,
        })
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Memory => None,
            Self::Log(folder) | Self::Rocks(folder) | Self::Plugin(_, folder) => {
                Some(folder.as_path())
            }
        }
    }

    pub fn is_inside(&self, outer: &str) -> bool {
        self.folder().is_some_and(|folder| freshlake::Location::new(outer).contains_folder(folder))
    }

    /// Refuses a store inside the table's folder, where another Delta tool's vacuum would remove
    /// its files as strays.
    pub fn check_outside(&self, table: &str) -> anyhow::Result<()> {
        if let Some(folder) = self.folder()
            && self.is_inside(table)
        {
            return Err(misuse(format!(
                "the store {} is inside the table's folder; put it beside the table",
                folder.display()
            )));
        }
        Ok(())
    }
}

type OpenFactory =
    dyn Fn(PathBuf) -> BoxFuture<'static, StoreResult<Arc<dyn StoreFactory>>> + Send + Sync;

/// A kind of store that the program has added. Its name identifies it.
#[derive(Clone)]
pub struct Plugin {
    name: String,
    open_factory: Arc<OpenFactory>,
}

impl Plugin {
    async fn open(&self, folder: PathBuf) -> anyhow::Result<Arc<dyn StoreFactory>> {
        Ok((self.open_factory)(folder).await?)
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin").field("name", &self.name).finish_non_exhaustive()
    }
}

impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// The kinds of store that the program has added.
#[derive(Clone, Debug, Default)]
pub struct Plugins {
    by_name: BTreeMap<String, Plugin>,
}

impl Plugins {
    pub fn add<F: StoreFactory, Opening: Future<Output = StoreResult<F>> + Send + 'static>(
        &mut self,
        name: &str,
        open: impl Fn(PathBuf) -> Opening + Send + Sync + 'static,
    ) {
        assert!(
            !name.is_empty() && !name.contains(':'),
            "a store's name must not be empty or have a colon, but it is {name:?}"
        );

        let open = move |folder: PathBuf| {
            let opening = open(folder);
            opening.map(|opened| opened.map(into_shared)).boxed()
        };
        let plugin = Plugin { name: name.to_owned(), open_factory: Arc::new(open) };
        self.by_name.insert(name.to_owned(), plugin);
    }

    /// Makes every subcommand's `--store` parse these kinds too, and lists them in ingest's help.
    pub fn extend_flags(&self, command: clap::Command) -> clap::Command {
        if self.by_name.is_empty() {
            return command;
        }

        command.mut_subcommands(|subcommand| {
            let is_ingest = subcommand.get_name() == "ingest";
            subcommand.mut_args(|flag| self.extend_flag(flag, is_ingest))
        })
    }

    fn extend_flag(&self, mut flag: Arg, extends_help: bool) -> Arg {
        if flag.get_long() != Some("store") {
            return flag;
        }

        if extends_help {
            let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
            flag = flag.help(self.with_list(&help));
        }
        let plugins = self.clone();
        flag.value_parser(move |text: &str| plugins.parse(text))
    }

    fn parse(&self, text: &str) -> Result<Store, String> {
        if let Some((name, folder)) = text.split_once(':')
            && !folder.is_empty()
            && let Some(plugin) = self.by_name.get(name)
        {
            return Ok(Store::Plugin(plugin.clone(), folder.into()));
        }
        text.parse::<Store>().map_err(|reason| self.with_list(reason))
    }

    /// Adds these kinds to a sentence about the built-in ones.
    fn with_list(&self, sentence: &str) -> String {
        let kinds: Vec<String> = self.by_name.keys().map(|name| format!("{name}:DIR")).collect();
        format!("{sentence}; this build also has {}", kinds.join(", "))
    }
}

fn into_shared<F: StoreFactory>(factory: F) -> Arc<dyn StoreFactory> {
    Arc::new(factory)
}

#[cfg(test)]
mod tests {
    use freshlake_example_store::FileStoreFactory;

    use super::*;

    #[test]
    fn a_plugin_is_parsed_before_the_built_in_stores() {
        let mut plugins = Plugins::default();
        plugins.add("files", FileStoreFactory::open);
        plugins.add("rocks", FileStoreFactory::open);

        let plugin = |name: &str| Store::Plugin(plugins.by_name[name].clone(), "a:b".into());
        let cases = [
            ("files:a:b", Some(plugin("files"))),
            ("rocks:a:b", Some(plugin("rocks"))),
            ("log:a", Some(Store::Log("a".into()))),
            ("memory", Some(Store::Memory)),
            ("files:", None),
            ("files", None),
        ];
        for (text, expected) in cases {
            assert_eq!(plugins.parse(text).ok(), expected, "{text}");
        }
    }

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
