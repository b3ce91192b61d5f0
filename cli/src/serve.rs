//! `freshlake serve`. The work is done by `freshlake_server`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::Stats;
use crate::args::{interval, positive_size};
use crate::listen::ListenFlags;
use crate::stores::Store;

#[derive(Args)]
pub struct ServeArgs {
    /// The folder or URL of the tables: LAKE/t is the table t, and LAKE/s/t is s.t
    #[arg(value_name = "LAKE", value_hint = clap::ValueHint::DirPath, value_parser = NonEmptyStringValueParser::new())]
    lake: String,
    /// With log:DIR, answer a write once it is synced there, and not only once it is committed
    #[arg(long, value_name = "memory|log:DIR", default_value = "memory")]
    store: Store,
    /// With a log: commit each table at least this often [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    commit_interval: Option<Duration>,
    /// Refuse all writes
    #[arg(long)]
    read_only: bool,
    /// Memory that all tables share, for their rows and their caches
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = positive_size)]
    memory: u64,
    #[command(flatten)]
    listen: ListenFlags,
}

#[cfg(feature = "serve")]
pub async fn run(args: ServeArgs) -> Result<Stats> {
    use freshlake::{Location, MemoryBudget};
    use freshlake_sql::Catalog;

    use crate::logging::{self, LogFormat};
    use crate::signals::Signals;
    use crate::{listen, output};

    logging::start(LogFormat::Text);
    let signals = Signals::listen();
    let lake = Location::new(&args.lake).memory_budget(&MemoryBudget::new(args.memory));
    lake.object_store()?;
    let server = listen::bind(&args.listen, Catalog::new(lake), args.options()?).await?;
    let handle = server.handle();
    let first_signal = async move {
        signals.first().await;
        output::note("stopping: finishing the calls under way");
    };
    server.run(first_signal).await?;
    Ok(serde_json::to_value(handle.counters())?)
}

#[cfg(feature = "serve")]
impl ServeArgs {
    fn options(&self) -> Result<freshlake_server::ServerOptions> {
        use crate::args::misuse;

        let mut options = freshlake_server::ServerOptions::new();
        if let Some(interval) = self.commit_interval {
            options = options.commit_interval(interval);
        }
        if self.read_only {
            options = options.read_only();
        }
        match &self.store {
            Store::Memory if self.commit_interval.is_some() => Err(misuse(
                "without a log each write is committed at once; leave out --commit-interval, or give --store log:DIR",
            )),
            Store::Memory => Ok(options),
            Store::Log(folder) if self.store.is_inside(&self.lake) => Err(misuse(format!(
                "the store {} is inside the lake; put it beside the lake",
                folder.display()
            ))),
            Store::Log(folder) => Ok(options.log_folder(folder)),
            _ => Err(misuse("the server's --store is memory or log:DIR")),
        }
    }
}

#[cfg(not(feature = "serve"))]
pub async fn run(_: ServeArgs) -> Result<Stats> {
    Err(crate::listen::no_server())
}
