//! Starting a server from its flags.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use freshlake::store::{LogStoreFactory, StoreFactory};
use freshlake::{Location, MemoryBudget, Table, Writer};
use freshlake_server::{Error, Server, ServerHandle, ServerOptions, Token};
use freshlake_sql::{Catalog, TableName};

use super::ListenFlags;
use crate::args::misuse;
use crate::output;
use crate::small_file;
use crate::stores::Store;

/// For the caches of the tables in a mirror's lake that the mirror is not writing just now.
const IDLE_TABLES_BYTES: u64 = 128 << 20;

/// The read-only server of a command that writes tables itself. Without `--listen`, nobody reads its catalog.
pub struct Listener {
    catalog: Catalog,
    server: Option<ServerHandle>,
}

impl Listener {
    /// Serves the lake, or else only the tables that are added, until the process ends.
    pub async fn start(flags: &ListenFlags, lake: Option<&str>) -> Result<Self> {
        let catalog = match lake {
            Some(lake) => Catalog::new(
                Location::new(lake).memory_budget(&MemoryBudget::new(IDLE_TABLES_BYTES)),
            ),
            None => Catalog::empty(),
        };
        if !flags.is_wanted()? {
            return Ok(Self { catalog, server: None });
        }

        let server = bind(flags, catalog.clone(), ServerOptions::new().read_only()).await?;
        let handle = server.handle();
        tokio::spawn(async move {
            if let Err(error) = server.run(std::future::pending()).await {
                output::error(error);
            }
        });
        Ok(Self { catalog, server: Some(handle) })
    }

    pub fn add_table(&self, name: &str, table: &Table) {
        self.catalog.add_table(TableName::new(name), table.clone());
    }

    /// Takes a schema, which may be empty, a table's name and its writer.
    pub fn writer_observer(&self) -> impl Fn(&str, &str, &Arc<Writer>) + Send + Sync + use<> {
        let catalog = self.server.is_some().then(|| self.catalog.clone());
        move |schema, table, writer| {
            if let Some(catalog) = &catalog {
                catalog.add_writer(TableName::in_schema(schema, table), writer);
            }
        }
    }

    /// Opens a table's store. Clients can follow it if it is a log.
    pub async fn open_store(&self, table: &str, store: &Store) -> Result<Arc<dyn StoreFactory>> {
        let Some(server) = &self.server else { return store.open().await };
        let Store::Log(folder) = store else { return store.open().await };

        let factory = Arc::new(LogStoreFactory::open(folder).await?);
        server.add_log(TableName::new(table), folder, factory.clone());
        Ok(factory)
    }
}

/// Opens the socket, and says where it is.
pub async fn bind(flags: &ListenFlags, catalog: Catalog, options: ServerOptions) -> Result<Server> {
    let server =
        Server::bind(catalog, with_flags(options, flags)?).await.map_err(|error| match error {
            Error::NeedsToken { .. } => {
                misuse(format!("{error}; give --token-file, or listen on 127.0.0.1"))
            }
            Error::NeedsTls { .. } => {
                misuse(format!("{error}; give --tls-cert and --tls-key, or --insecure"))
            }
            Error::InvalidOption { .. } => misuse(error.to_string()),
            other => other.into(),
        })?;
    output::note(format_args!("Flight SQL at {}", server.url()));
    Ok(server)
}

fn with_flags(mut options: ServerOptions, flags: &ListenFlags) -> Result<ServerOptions> {
    if let Some(address) = flags.listen {
        options = options.listen(address);
    }
    if let Some(path) = &flags.token_file {
        options = options.token(read_token(path)?);
    }
    if let (Some(certificates), Some(key)) = (&flags.tls_cert, &flags.tls_key) {
        options = options.tls(read_file("--tls-cert", certificates)?, read_file("--tls-key", key)?);
    }
    if flags.insecure {
        options = options.insecure();
    }
    if let Some(bytes) = flags.statement_memory {
        options = options.statement_memory_bytes(bytes);
    }
    if let Some(time) = flags.statement_timeout {
        options = options.statement_timeout(time);
    }
    if let Some(time) = flags.idle_timeout {
        options = options.idle_timeout(time);
    }
    if let Some(bytes) = flags.max_message {
        options = options.max_message_bytes(bytes);
    }
    if let Some(count) = flags.max_statements {
        options = options.max_statements(count);
    }
    Ok(options)
}

pub fn read_token(path: &Path) -> Result<Token> {
    let text = read_file("--token-file", path)?;
    Token::new(&text).map_err(|error| misuse(format!("--token-file {}: {error}", path.display())))
}

/// The text of the file that a flag names.
pub fn read_file(flag: &str, path: &Path) -> Result<String> {
    small_file::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}
