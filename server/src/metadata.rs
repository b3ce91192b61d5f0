//! The calls that describe the server and its tables.
//!
//! There is one catalog. A table that is directly in the lake's folder is in the schema whose name is empty.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    Command, CommandGetPrimaryKeys, CommandGetTables, SqlInfo, SqlSupportedCaseSensitivity,
    SqlSupportedTransaction,
};
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo};
use freshlake::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, new_null_array};
use freshlake::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use freshlake_sql::{Catalog, TableName};
use tonic::Status;

use crate::server::Shared;
use crate::status::{Reply, status_of};
use crate::tickets::{Handle, unsupported};
use crate::wire::schema_bytes;

const TABLE_TYPE: &str = "TABLE";

impl Shared {
    /// The rows that answer a command.
    pub async fn describe(&self, command: Command) -> Reply<RecordBatch> {
        Ok(match command {
            Command::CommandGetSqlInfo(request) => {
                request.into_builder(&self.sql_info().build()?).build()?
            }
            Command::CommandGetCatalogs(request) => {
                let mut catalogs = request.into_builder();
                catalogs.append(Catalog::NAME);
                catalogs.build()?
            }
            Command::CommandGetTableTypes(request) => {
                let mut types = request.into_builder();
                types.append(TABLE_TYPE);
                types.build()?
            }
            Command::CommandGetDbSchemas(request) => {
                let names = self.catalog.names().await.map_err(status_of)?;
                let mut schemas = request.into_builder();
                for schema in names.iter().map(schema_of).collect::<BTreeSet<_>>() {
                    schemas.append(Catalog::NAME, schema);
                }
                schemas.build()?
            }
            Command::CommandGetTables(request) => self.tables(request).await?,
            Command::CommandGetPrimaryKeys(request) => self.primary_key(request).await?,
            Command::CommandGetImportedKeys(_)
            | Command::CommandGetExportedKeys(_)
            | Command::CommandGetCrossReference(_) => RecordBatch::new_empty(foreign_keys_schema()),
            other => return Err(unsupported(&other)),
        })
    }

    /// For plain Flight clients: a table's columns, and the ticket for all its rows.
    pub async fn table_info(&self, name: &TableName) -> Reply<FlightInfo> {
        let table = self.catalog.table(name).await.map_err(status_of)?;
        let path: Vec<String> =
            name.schema().into_iter().chain([name.table()]).map(Into::into).collect();
        let quoted: Vec<String> =
            path.iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
        let ticket = Handle::of_sql(format!("SELECT * FROM {}", quoted.join("."))).to_ticket();

        let info =
            FlightInfo { schema: schema_bytes(table.config().schema())?, ..FlightInfo::new() };
        Ok(info
            .with_descriptor(FlightDescriptor::new_path(path))
            .with_endpoint(FlightEndpoint::new().with_ticket(ticket)))
    }

    async fn tables(&self, request: CommandGetTables) -> Reply<RecordBatch> {
        let mut tables = request.into_builder();
        for name in self.catalog.names().await.map_err(status_of)? {
            // A table that cannot be read is listed without columns. A query of it says why.
            let mut schema = Arc::new(Schema::empty());
            if tables.include_schema()
                && let Ok(table) = self.catalog.table(&name).await
            {
                schema = table.config().schema().clone();
            }
            tables.append(Catalog::NAME, schema_of(&name), name.table(), TABLE_TYPE, &schema)?;
        }
        Ok(tables.build()?)
    }

    async fn primary_key(&self, request: CommandGetPrimaryKeys) -> Reply<RecordBatch> {
        let name =
            table_name(request.catalog.as_deref(), request.db_schema.as_deref(), &request.table)?;
        let config = self.catalog.table(&name).await.map_err(status_of)?.config();
        let key = config.key();

        let in_each_row =
            |text: &str| -> ArrayRef { Arc::new(StringArray::from(vec![text; key.len()])) };
        let columns: [(&str, ArrayRef, bool); 6] = [
            ("catalog_name", in_each_row(Catalog::NAME), true),
            ("db_schema_name", in_each_row(schema_of(&name)), true),
            ("table_name", in_each_row(name.table()), false),
            ("column_name", Arc::new(StringArray::from_iter_values(key)), false),
            ("key_name", new_null_array(&DataType::Utf8, key.len()), true),
            (
                "key_sequence",
                Arc::new(Int32Array::from_iter_values(1..key.len() as i32 + 1)),
                false,
            ),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).map_err(status_of)
    }

    fn sql_info(&self) -> SqlInfoDataBuilder {
        let mut info = SqlInfoDataBuilder::new();
        info.append(SqlInfo::FlightSqlServerName, "Freshlake");
        info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
        info.append(SqlInfo::FlightSqlServerArrowVersion, freshlake::arrow::ARROW_VERSION);
        info.append(SqlInfo::FlightSqlServerReadOnly, self.is_read_only);
        info.append(SqlInfo::FlightSqlServerSql, true);
        info.append(SqlInfo::FlightSqlServerSubstrait, false);
        info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
        info.append(SqlInfo::FlightSqlServerCancel, false);
        info.append(SqlInfo::FlightSqlServerBulkIngestion, !self.is_read_only);
        info.append(SqlInfo::FlightSqlServerIngestTransactionsSupported, false);
        info.append(SqlInfo::SqlDdlCatalog, false);
        info.append(SqlInfo::SqlDdlSchema, false);
        info.append(SqlInfo::SqlDdlTable, false);
        info.append(
            SqlInfo::SqlIdentifierCase,
            SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32,
        );
        info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
        info
    }
}

/// The table that a command names.
pub fn table_name(catalog: Option<&str>, schema: Option<&str>, table: &str) -> Reply<TableName> {
    if catalog.is_some_and(|catalog| !["", Catalog::NAME].contains(&catalog)) {
        return Err(Status::not_found(format!("the only catalog is `{}`", Catalog::NAME)));
    }
    Ok(TableName::in_schema(schema.unwrap_or_default(), table))
}

fn schema_of(name: &TableName) -> &str {
    name.schema().unwrap_or_default()
}

/// No table has a foreign key, but tools ask for them all the same.
fn foreign_keys_schema() -> SchemaRef {
    let mut fields = Vec::new();
    for side in ["pk", "fk"] {
        fields.push(Field::new(format!("{side}_catalog_name"), DataType::Utf8, true));
        fields.push(Field::new(format!("{side}_db_schema_name"), DataType::Utf8, true));
        fields.push(Field::new(format!("{side}_table_name"), DataType::Utf8, false));
        fields.push(Field::new(format!("{side}_column_name"), DataType::Utf8, false));
    }
    fields.extend([
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ]);
    Arc::new(Schema::new(fields))
}
