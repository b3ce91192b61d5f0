//! The tables that statements can name, and the writers whose uncommitted rows they see.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use datafusion::common::TableReference;
use freshlake::{Location, ReadView, Table, TableDefinition, Writer};
use parking_lot::Mutex;

use crate::lake::Lake;
use crate::{Error, Result, TableName};

/// The tables that statements can name. Clones share them.
///
/// A table in the lake is opened when it is first named, and its handle and caches are then kept. Each
/// use asks storage for the latest version, so new tables, new columns and other processes' commits show
/// at once.
#[derive(Clone, Debug)]
pub struct Catalog {
    lake: Option<Arc<Lake>>,
    entries: Arc<Mutex<HashMap<TableName, Entry>>>,
}

/// An open table.
#[derive(Clone, Debug)]
pub struct Entry {
    pub table: Table,
    writer: Weak<Writer>,
    /// Updates and deletes take turns, since those of one row would otherwise keep planning again.
    pub editing: Arc<tokio::sync::Mutex<()>>,
}

impl Catalog {
    /// What SQL calls the catalog, as in `freshlake.sales.orders`.
    pub const NAME: &'static str = "freshlake";

    /// The tables under a folder or URL. `LAKE/t` is the table `t`, and `LAKE/s/t` is `s.t`.
    ///
    /// Each table gets the location's options and budgets. Give it a
    /// [`memory_budget`](Location::memory_budget) to bound the caches of all of them together.
    pub fn new(lake: impl Into<Location>) -> Self {
        let lake = Lake { location: lake.into() };
        Self { lake: Some(Arc::new(lake)), entries: Arc::default() }
    }

    /// A catalog that has only the tables that are added to it.
    pub fn empty() -> Self {
        Self { lake: None, entries: Arc::default() }
    }

    /// Gives a table a name, in place of any other table of that name.
    pub fn add_table(&self, name: TableName, table: Table) {
        self.entries.lock().insert(name, Entry::new(table));
    }

    /// Gives a writer's table a name. While the writer is open, statements see its uncommitted rows, and
    /// insert through it. The catalog does not keep it alive.
    pub fn add_writer(&self, name: TableName, writer: &Arc<Writer>) {
        let mut entries = self.entries.lock();
        let editing = entries.get(&name).map(|entry| entry.editing.clone()).unwrap_or_default();
        let table = writer.table().clone();
        entries.insert(name, Entry { table, writer: Arc::downgrade(writer), editing });
    }

    /// Lists the tables, in order.
    ///
    /// # Errors
    /// [`Error::Table`] if the lake cannot be listed.
    pub async fn names(&self) -> Result<Vec<TableName>> {
        let mut names: BTreeSet<TableName> = self.entries.lock().keys().cloned().collect();
        if let Some(lake) = &self.lake {
            let in_lake: BTreeSet<TableName> = lake.names().await?.into_iter().collect();
            // An open table that the lake lacks was either added, or has been deleted since.
            for name in &(&names - &in_lake) {
                if self.find(name).await?.is_none() {
                    names.remove(name);
                }
            }
            names.extend(in_lake);
        }
        Ok(names.into_iter().collect())
    }

    /// Returns a table, at its latest version.
    ///
    /// # Errors
    /// [`Error::NoTable`], and [`Error::Table`] if it cannot be opened.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        Ok(self.entry(name).await?.table)
    }

    /// Creates an empty table in the lake.
    ///
    /// # Errors
    /// - [`Error::Invalid`] if the catalog has no lake, the name is not that of a plain folder, or one table
    ///   would be within another's folder.
    /// - [`Error::Table`] with the errors of [`Table::create`].
    pub async fn create_table(
        &self,
        name: &TableName,
        definition: TableDefinition,
    ) -> Result<Table> {
        let Some(lake) = &self.lake else {
            return Err(Error::invalid("this catalog has no lake in which to create a table"));
        };
        lake.create(name, definition).await?;
        self.table(name).await
    }

    /// The name that a statement means, or `None` if it is of another catalog.
    pub(crate) fn resolve(&self, reference: &TableReference) -> Option<TableName> {
        let is_ours =
            reference.catalog().is_none_or(|catalog| [Self::NAME, "datafusion"].contains(&catalog));
        let name = match reference.schema() {
            // Added tables are also found where a DataFusion session of one's own would have them.
            Some("public") if self.lake.is_none() => {
                let exact = TableName::in_schema("public", reference.table());
                let is_added = self.entries.lock().contains_key(&exact);
                if is_added { exact } else { TableName::new(reference.table()) }
            }
            schema => TableName::in_schema(schema.unwrap_or_default(), reference.table()),
        };
        is_ours.then_some(name)
    }

    pub(crate) async fn entry(&self, name: &TableName) -> Result<Entry> {
        match self.find(name).await? {
            Some(entry) => Ok(entry),
            None => Err(self.no_table(name).await),
        }
    }

    pub(crate) async fn no_table(&self, name: impl ToString) -> Error {
        let name = name.to_string();
        match self.names().await {
            Ok(known) => Error::NoTable { name, known },
            Err(error) => error,
        }
    }

    /// A table's entry, whose handle has just read the latest version.
    pub(crate) async fn find(&self, name: &TableName) -> Result<Option<Entry>> {
        let known = self.entries.lock().get(name).cloned();
        if let Some(entry) = known {
            match entry.table.snapshot().await {
                Ok(_) => return Ok(Some(entry)),
                Err(freshlake::Error::TableReplaced { .. }) if self.lake.is_some() => {
                    self.forget(name, &entry)
                }
                Err(error) => return Err(error.into()),
            }
        }

        let Some(lake) = &self.lake else { return Ok(None) };
        let Some(table) = lake.open(name).await? else { return Ok(None) };
        let mut entries = self.entries.lock();
        Ok(Some(entries.entry(name.clone()).or_insert_with(|| Entry::new(table)).clone()))
    }

    /// Removes an entry, unless that of a new table has taken its place meanwhile.
    fn forget(&self, name: &TableName, entry: &Entry) {
        let mut entries = self.entries.lock();
        if entries.get(name).is_some_and(|now| now.table.config().id() == entry.table.config().id())
        {
            entries.remove(name);
        }
    }
}

impl Entry {
    fn new(table: Table) -> Self {
        Self { table, writer: Weak::new(), editing: Arc::default() }
    }

    pub fn writer(&self) -> Option<Arc<Writer>> {
        self.writer.upgrade().filter(|writer| writer.status().is_open)
    }

    /// The table's rows, with the uncommitted ones if it has a writer.
    pub async fn view(&self) -> freshlake::Result<ReadView> {
        let Some(writer) = self.writer() else { return self.table.view().await };
        let view = match writer.view().await {
            // A failed background commit is reported once. Its rows are kept, and are good to read.
            Err(freshlake::Error::Background(_)) => writer.view().await,
            view => view,
        };
        match view {
            Err(_) if !writer.status().is_open => self.table.view().await,
            view => view,
        }
    }
}
