//! The server's writers, one for each table that it has inserted into.
//!
//! A write is acknowledged only once it is durable. With a log, the writer has synced it. Without one, the writer
//! holds it in memory and is asked to commit; writes that arrive during a commit share the next.
//!
//! A table that an offset column feeds gets no log, since rows in a log take the table's next offsets.
//!
//! A log may hold acknowledged rows that are not committed. So every log gets its writer before the first call is
//! taken, and no statement reads a table whose logged writer has ended and cannot be opened again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshlake::store::log::LogReader;
use freshlake::store::{LogStoreFactory, StoreError};
use freshlake::{Table, Writer, WriterOptions};
use freshlake_ingest::{has_offset_column, open_writer};
use freshlake_sql::{Catalog, Error as SqlError, TableName};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::Status;

use crate::status::{Reply, status_of};
use crate::{Error, ServerOptions};

/// A table's log store, which some writer of this process holds.
#[derive(Clone, Debug)]
pub struct Log {
    pub folder: PathBuf,
    pub factory: Arc<LogStoreFactory>,
}

#[derive(Clone)]
struct OpenWriter {
    writer: Arc<Writer>,
    has_log: bool,
}

type Slot = Arc<tokio::sync::Mutex<Option<OpenWriter>>>;

pub struct Writers {
    catalog: Catalog,
    log_folder: Option<PathBuf>,
    options: WriterOptions,
    slots: Mutex<HashMap<TableName, Slot>>,
    logs: Mutex<HashMap<TableName, Log>>,
    /// Where the writers' background tasks run. No statement can keep it busy.
    runtime: Handle,
}

impl Writers {
    pub fn new(catalog: Catalog, options: &ServerOptions) -> Self {
        Self {
            catalog,
            log_folder: options.log_folder.clone(),
            options: options.writer.clone(),
            slots: Mutex::default(),
            logs: Mutex::default(),
            runtime: Handle::current(),
        }
    }

    /// Opens a writer on each log that an earlier server has left.
    pub async fn recover(&self) -> crate::Result<()> {
        let Some(folder) = self.log_folder.clone() else { return Ok(()) };
        let shown = folder.display().to_string();
        let listed = tokio::task::spawn_blocking(move || list_logs(&folder))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let names = listed.map_err(|error| {
            Error::invalid_option(format!("cannot use {shown} for the logs: {error}"))
        })?;

        for name in names {
            let opened = self.open(&name).await.map_err(|error| match error {
                SqlError::NoTable { .. } => self.orphaned_log(&name).into(),
                other => other,
            });
            opened.map_err(|error| Error::of_writer(&name, error))?;
        }
        Ok(())
    }

    /// Runs an insert into the table, and returns once its rows are durable.
    pub async fn durably(
        self: &Arc<Self>,
        name: &TableName,
        insert: impl Future<Output = Reply<u64>>,
    ) -> Reply<u64> {
        let OpenWriter { writer, has_log } = self.open_in_background(name).await?;
        let rows = insert.await?;
        if !has_log {
            writer.commit().await.map_err(|error| {
                let cause = status_of(error);
                Status::unknown(format!(
                    "the rows are not committed yet, and may or may not be later; look before you send them again: {}",
                    cause.message()
                ))
            })?;
        }
        Ok(rows)
    }

    /// Makes sure that a statement will see the acknowledged rows of these tables.
    pub async fn check_readable(self: &Arc<Self>, names: &[TableName]) -> Reply<()> {
        if self.log_folder.is_none() {
            return Ok(());
        }
        for name in names {
            let Some(slot) = self.slots.lock().get(name).cloned() else { continue };
            let is_open =
                slot.lock().await.as_ref().is_some_and(|open| open.writer.status().is_open);
            if !is_open {
                self.open_in_background(name).await?;
            }
        }
        Ok(())
    }

    pub fn add_log(&self, name: TableName, log: Log) {
        self.logs.lock().insert(name, log);
    }

    pub async fn log(self: &Arc<Self>, name: &TableName) -> Reply<Log> {
        if self.log_folder.is_some() {
            self.open_in_background(name).await?;
        }
        if let Some(log) = self.logs.lock().get(name) {
            return Ok(log.clone());
        }
        self.catalog.table(name).await.map_err(status_of)?;
        Err(Status::failed_precondition(format!(
            "{name} has no log to follow, since this server has no log store for it"
        )))
    }

    /// Commits what each writer has. It tries them all, and returns the first failure.
    pub async fn close(&self) -> crate::Result<()> {
        let slots = std::mem::take(&mut *self.slots.lock());
        let mut outcome = Ok(());
        for (name, slot) in slots {
            let Some(OpenWriter { writer, .. }) = slot.lock().await.take() else { continue };
            if let Err(error) = writer.close().await {
                outcome = outcome.and(Err(Error::of_writer(&name, error)));
            }
        }
        outcome
    }

    /// It runs to its end even if the statement is cancelled.
    async fn open_in_background(self: &Arc<Self>, name: &TableName) -> Reply<OpenWriter> {
        let writers = self.clone();
        let name = name.clone();
        let opening = self.runtime.spawn(async move { writers.open(&name).await });
        opening.await.map_err(|_| Status::unavailable("the server is stopping"))?.map_err(status_of)
    }

    async fn open(&self, name: &TableName) -> freshlake_sql::Result<OpenWriter> {
        let table = self.catalog.table(name).await?;
        let slot = self.slots.lock().entry(name.clone()).or_default().clone();
        let mut slot = slot.lock().await;

        if let Some(open) = slot.take() {
            let writer = &open.writer;
            if writer.status().is_open && writer.table().config().id() == table.config().id() {
                return Ok(slot.insert(open).clone());
            }
            // This releases its log, even if it fails.
            writer.abandon().await.ok();
        }
        let open = self.new_writer(name, &table).await?;
        self.catalog.add_writer(name.clone(), &open.writer);
        Ok(slot.insert(open).clone())
    }

    async fn new_writer(&self, name: &TableName, table: &Table) -> freshlake::Result<OpenWriter> {
        let options = self.options.clone();
        let Some(folder) = self.folder_for_log(name, table).await? else {
            let writer = Arc::new(open_writer(table, options, None).await?);
            return Ok(OpenWriter { writer, has_log: false });
        };

        let factory = Arc::new(LogStoreFactory::open(&folder).await?);
        let writer = match open_writer(table, options, Some(factory.clone())).await {
            Err(freshlake::Error::Store(StoreError::WrongTable { .. })) => {
                return Err(self.orphaned_log(name));
            }
            opened => opened?,
        };
        self.add_log(name.clone(), Log { folder, factory });
        Ok(OpenWriter { writer: Arc::new(writer), has_log: true })
    }

    fn orphaned_log(&self, name: &TableName) -> freshlake::Error {
        let mut folder = self.log_folder.clone().unwrap_or_default();
        folder.extend(name.folders().unwrap_or_default());
        let cause = "this is the log of a table that is gone; if that was deleted on purpose, remove this folder too";
        StoreError::io(folder)(std::io::Error::other(cause)).into()
    }

    /// `None` if the table is to have no log.
    async fn folder_for_log(
        &self,
        name: &TableName,
        table: &Table,
    ) -> freshlake::Result<Option<PathBuf>> {
        let Some(root) = &self.log_folder else { return Ok(None) };
        let folders = name.folders().ok_or_else(|| {
            StoreError::io(root)(std::io::Error::other(format!(
                "{name} cannot be the name of a log's folder"
            )))
        })?;
        let folder = root.join(folders.iter().collect::<PathBuf>());
        if !has_offset_column(&table.last_snapshot()) {
            return Ok(Some(folder));
        }

        // A log from before the offset column came may hold acknowledged rows, and must not be passed over.
        let exists = tokio::fs::try_exists(&folder).await.map_err(StoreError::io(&folder))?;
        if exists {
            let cause = "the table is now fed by an offset column, so this log cannot be committed; save its rows with `freshlake tail`, and remove it";
            return Err(StoreError::io(folder)(std::io::Error::other(cause)).into());
        }
        Ok(None)
    }
}

/// The tables that have a log under `root`, which is made if need be.
fn list_logs(root: &Path) -> std::io::Result<Vec<TableName>> {
    std::fs::create_dir_all(root)?;
    if is_log(root) {
        return Err(std::io::Error::other(
            "it is the log of one table; give a folder of the server's own",
        ));
    }

    let mut names = Vec::new();
    for outer in subfolders(root)? {
        let folder = root.join(&outer);
        if is_log(&folder) {
            names.push(TableName::new(outer));
            continue;
        }
        for inner in subfolders(&folder)? {
            if is_log(&folder.join(&inner)) {
                names.push(TableName::in_schema(&outer, inner));
            }
        }
    }
    Ok(names)
}

/// A log that cannot be read counts too, so that opening it says why.
fn is_log(folder: &Path) -> bool {
    match LogReader::open(folder) {
        Err(StoreError::Io { cause, .. }) => cause.kind() != std::io::ErrorKind::NotFound,
        _ => true,
    }
}

fn subfolders(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        // The root of a disk has this folder, which only its administrator may read.
        if entry.path().is_dir() && entry.file_name() != "lost+found" {
            names.extend(entry.file_name().into_string());
        }
    }
    Ok(names)
}
