//! Bulk ingest: a stream of batches that goes into a table, whole or not at all.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::{Schema, SchemaRef};
use freshlake::types::conform_batch;
use freshlake::{Table, TableDefinition};
use freshlake_sql::{Error as SqlError, TableName};
use futures::TryStreamExt;
use tonic::Status;

use crate::executor::Messages;
use crate::metadata::table_name;
use crate::server::Shared;
use crate::status::{Reply, status_of, to_sql_error};
use crate::tickets::check_no_transaction;
use crate::wire::Rows;

const SETTING_PREFIX: &str = "freshlake.";

impl Shared {
    pub async fn ingest(
        self: Arc<Self>,
        command: CommandStatementIngest,
        messages: Messages,
    ) -> Reply<u64> {
        self.check_is_writable()?;
        check_no_transaction(command.transaction_id.as_ref())?;
        if command.temporary {
            return Err(Status::unimplemented("this server has no temporary tables"));
        }
        let name =
            table_name(command.catalog.as_deref(), command.schema.as_deref(), &command.table)?;
        let modes = command.table_definition_options.unwrap_or_default();

        let rows = self.codec.decode(messages).await?;
        let Rows { schema, batches } =
            rows.ok_or_else(|| Status::invalid_argument("the rows need a schema"))?;
        let wanted = WantedTable::new(&schema, command.options)?;
        let batches = batches.map_err(to_sql_error);

        let existing = self.find_or_create(&name, &wanted, modes.if_not_exist()).await?;
        let if_exists =
            if existing.is_some() { modes.if_exists() } else { TableExistsOption::Append };
        let written = match (existing, if_exists) {
            (Some(table), TableExistsOption::Replace) => {
                self.writers.check_readable(std::slice::from_ref(&name)).await?;
                let definition = (!wanted.can_keep(&table)).then_some(wanted.definition);
                let overwritten = self.catalog.overwrite(&name, definition, batches).await;
                overwritten.map_err(|error| status_of_overwrite(&name, error))?
            }
            (existing, TableExistsOption::Append) => {
                existing.map_or(Ok(()), |table| wanted.check_key(&name, &table))?;
                let insert = async { self.catalog.insert(&name, batches).await.map_err(status_of) };
                self.writers.durably(&name, insert).await?
            }
            _ => {
                return Err(Status::already_exists(format!(
                    "there is already a table {name}; use the mode append to add rows, or replace"
                )));
            }
        };
        self.codec.tally.count(|counters| counters.rows_written += written);
        Ok(written)
    }

    /// Returns the table, unless this call has made it.
    async fn find_or_create(
        &self,
        name: &TableName,
        wanted: &WantedTable,
        if_missing: TableNotExistOption,
    ) -> Reply<Option<Table>> {
        match self.catalog.table(name).await {
            Err(SqlError::NoTable { .. }) if if_missing == TableNotExistOption::Create => {}
            found => return found.map(Some).map_err(status_of),
        }
        match self.catalog.create_table(name, wanted.definition.clone()).await {
            Ok(_) => Ok(None),
            // Another client was faster.
            Err(SqlError::Table(freshlake::Error::AlreadyExists { .. })) => {
                self.catalog.table(name).await.map(Some).map_err(status_of)
            }
            Err(error) => Err(status_of(error)),
        }
    }
}

fn status_of_overwrite(name: &TableName, error: SqlError) -> Status {
    match &error {
        SqlError::Table(freshlake::Error::Unsupported { feature, .. })
            if feature == "watermarks" =>
        {
            Status::failed_precondition(format!(
                "{name} has taken rows through a log, and so keeps its key, partitions and buckets; give the same ones, or ingest under a new name"
            ))
        }
        _ => status_of(error),
    }
}

/// The table that the rows would make.
struct WantedTable {
    schema: SchemaRef,
    definition: TableDefinition,
    key: Option<Vec<String>>,
    has_settings: bool,
}

impl WantedTable {
    /// Settings come from the command's options or, since few clients can set those, from the schema's metadata.
    fn new(schema: &Schema, options: HashMap<String, String>) -> Reply<Self> {
        let mut settings: HashMap<String, String> =
            schema.metadata().iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        settings.extend(options);
        settings.retain(|name, _| name.starts_with(SETTING_PREFIX));

        let schema = Arc::new(Schema::new(schema.fields().clone()));
        let mut definition = TableDefinition::new(schema.clone());
        for (name, value) in &settings {
            definition = match &name[SETTING_PREFIX.len()..] {
                "key" => definition.key(column_names(value)),
                "partition_by" => definition.partition_by(column_names(value)),
                "sequence_column" => definition.sequence_column(value),
                "buckets" => {
                    definition.buckets(value.parse().map_err(|_| {
                        Status::invalid_argument("freshlake.buckets must be a number")
                    })?)
                }
                _ => {
                    return Err(Status::invalid_argument(
                        "the settings of a new table are freshlake.key, freshlake.partition_by, freshlake.sequence_column and freshlake.buckets",
                    ));
                }
            };
        }
        let key = settings.get("freshlake.key").map(|names| column_names(names));
        Ok(Self { schema, definition, key, has_settings: !settings.is_empty() })
    }

    /// Whether the rows can replace a table's, and leave it its key and its settings.
    fn can_keep(&self, table: &Table) -> bool {
        let config = table.config();
        let no_rows = RecordBatch::new_empty(self.schema.clone());
        !self.has_settings
            && self.schema.fields().len() == config.schema().fields().len()
            && conform_batch(&no_rows, config.schema()).is_ok()
    }

    /// Rows that are meant to replace others by one key must not be added, or replace them by another.
    fn check_key(&self, name: &TableName, table: &Table) -> Reply<()> {
        let config = table.config();
        match &self.key {
            Some(key) if key != config.key() => Err(Status::invalid_argument(format!(
                "the key of {name} is ({}), which is not the freshlake.key of the rows",
                config.key().join(", ")
            ))),
            _ => Ok(()),
        }
    }
}

fn column_names(list: &str) -> Vec<String> {
    list.split(',').map(|name| name.trim().to_owned()).collect()
}
