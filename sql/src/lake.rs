//! A folder of tables. `LAKE/t` is the table `t`, and `LAKE/s/t` is `s.t`.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use freshlake::object_store::ObjectStore;
use freshlake::object_store::path::Path;
use freshlake::{Location, Table, TableDefinition};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Error, Result, TableName};

/// How many folders a listing looks into at once.
const FOLDERS_AT_ONCE: usize = 16;

#[derive(Debug)]
pub struct Lake {
    pub location: Location,
}

impl Lake {
    fn location_of(&self, name: &TableName) -> Option<Location> {
        let folders = name.folders()?;
        Some(folders.into_iter().fold(self.location.clone(), |parent, folder| parent.join(folder)))
    }

    pub async fn open(&self, name: &TableName) -> Result<Option<Table>> {
        let Some(location) = self.location_of(name) else { return Ok(None) };
        match Table::open(location).await {
            Ok(table) => Ok(Some(table)),
            Err(freshlake::Error::NotATable { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn create(&self, name: &TableName, definition: TableDefinition) -> Result<Table> {
        let Some(location) = self.location_of(name) else {
            let shown = name.to_string();
            return Err(Error::invalid(format!(
                "{shown:.300} cannot name a table; a name is that of a folder, with at most 255 bytes and no slash, colon or leading dot"
            )));
        };

        // The vacuum of a table could remove the files of another that is within its folder.
        let own_folder = Folder::at(location.clone()).await?;
        if let Some(schema) = name.schema() {
            if Folder::at(self.location.join(schema)).await?.is_table().await? {
                let schema = TableName::new(schema);
                return Err(Error::invalid(format!(
                    "{schema} is a table, and so cannot be a schema"
                )));
            }
        } else if !own_folder.is_table().await? && !own_folder.tables().await?.is_empty() {
            return Err(Error::invalid(format!("{name} is a schema, and so cannot be a table")));
        }
        Ok(Table::create(location, definition).await?)
    }

    pub async fn names(&self) -> Result<Vec<TableName>> {
        let folders = Folder::at(self.location.clone()).await?.children().await?;
        let listings = stream::iter(folders).map(Folder::names).buffered(FOLDERS_AT_ONCE);
        let mut names: Vec<TableName> = listings.try_concat().await?;
        names.retain(|name| name.folders().is_some());
        Ok(names)
    }
}

struct Folder {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

impl Folder {
    async fn at(location: Location) -> Result<Self> {
        let connecting = tokio::task::spawn_blocking(move || location.object_store());
        let (store, path) =
            connecting.await.map_err(|error| DataFusionError::External(error.into()))??;
        Ok(Self { store, path })
    }

    fn name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    async fn children(&self) -> freshlake::Result<Vec<Self>> {
        let listing = self.store.list_with_delimiter(Some(&self.path)).await?;
        let paths = listing.common_prefixes.into_iter();
        Ok(paths.map(|path| Self { store: self.store.clone(), path }).collect())
    }

    async fn is_table(&self) -> freshlake::Result<bool> {
        let log = self.path.clone().join("_delta_log");
        Ok(self.store.list(Some(&log)).try_next().await?.is_some())
    }

    /// The children that are tables.
    async fn tables(&self) -> freshlake::Result<Vec<Self>> {
        let keep_table = |child: Self| async { Ok(child.is_table().await?.then_some(child)) };
        let children = stream::iter(self.children().await?);
        let tables: freshlake::Result<Vec<Option<Self>>> =
            children.map(keep_table).buffered(FOLDERS_AT_ONCE).try_collect().await;
        Ok(tables?.into_iter().flatten().collect())
    }

    /// The tables that a folder directly in the lake stands for: itself, or those of a schema.
    async fn names(self) -> freshlake::Result<Vec<TableName>> {
        if self.is_table().await? {
            return Ok(vec![TableName::new(self.name())]);
        }
        let tables = self.tables().await?;
        Ok(tables.iter().map(|table| TableName::in_schema(self.name(), table.name())).collect())
    }
}
