//! SQL statements, plain and prepared.
//!
//! A query takes two calls. `GetFlightInfo` plans it, to tell its columns. `DoGet` then pins its views, plans it
//! again and streams its rows. A write that is sent as a query is done in the *first* call, since many clients never
//! fetch a result that they do not need. Its ticket holds only the count, and so can be used twice without harm.

use std::sync::Arc;

use arrow_flight::sql::ActionCreatePreparedStatementResult;
use arrow_flight::{FlightEndpoint, FlightInfo};
use bytes::Bytes;
use freshlake::arrow::datatypes::SchemaRef;
use freshlake_sql::{Session, Statement};
use futures::TryStreamExt;
use tonic::Status;

use crate::executor::Messages;
use crate::server::Shared;
use crate::status::{Reply, status_of};
use crate::tickets::Handle;
use crate::wire::schema_bytes;

impl Shared {
    pub async fn prepare(
        self: Arc<Self>,
        session: Session,
        sql: String,
    ) -> Reply<ActionCreatePreparedStatementResult> {
        let handle = Handle::of_sql(sql);
        let statement = self.parse(&handle).await?;
        let parameter_schema = session.parameter_schema(&statement).await.map_err(status_of)?;
        // Clients take a statement without columns for a write.
        let dataset_schema = if statement.is_write() {
            Bytes::new()
        } else {
            schema_bytes(&*session.result_schema(&statement).await.map_err(status_of)?)?
        };
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.to_bytes(),
            dataset_schema,
            parameter_schema: schema_bytes(&parameter_schema)?,
        })
    }

    pub async fn result_schema(
        self: Arc<Self>,
        session: Session,
        handle: Handle,
    ) -> Reply<SchemaRef> {
        let statement = self.parse(&handle).await?;
        session.result_schema(&statement).await.map_err(status_of)
    }

    pub async fn flight_info(
        self: Arc<Self>,
        session: Session,
        mut handle: Handle,
    ) -> Reply<FlightInfo> {
        let statement = self.parse(&handle).await?;
        let schema = session.result_schema(&statement).await.map_err(status_of)?;
        if statement.is_write() {
            let rows = self.write_parsed(&session, &statement).await?;
            handle = Handle { rows_written: Some(rows), ..Handle::default() };
        }
        let endpoint = FlightEndpoint::new().with_ticket(handle.to_ticket());
        Ok(FlightInfo { schema: schema_bytes(&schema)?, ..FlightInfo::new() }
            .with_endpoint(endpoint))
    }

    pub async fn rows(self: Arc<Self>, session: Session, handle: Handle) -> Reply<Messages> {
        let statement = self.parse(&handle).await?;
        if statement.is_write() {
            return Err(Status::invalid_argument(
                "a ticket cannot run a write; send it as a statement",
            ));
        }
        let batches = session.query(&statement).await.map_err(status_of)?;
        Ok(self.codec.encode(batches.schema(), batches.map_err(status_of)))
    }

    pub async fn write(self: Arc<Self>, session: Session, handle: Handle) -> Reply<u64> {
        let statement = self.parse(&handle).await?;
        self.write_parsed(&session, &statement).await
    }

    async fn write_parsed(&self, session: &Session, statement: &Statement) -> Reply<u64> {
        let write = async { session.write(statement).await.map_err(status_of) };
        let rows = match statement.inserts_into() {
            Some(table) => self.writers.durably(&table, write).await?,
            None => write.await?,
        };
        self.codec.tally.count(|counters| counters.rows_written += rows);
        Ok(rows)
    }

    async fn parse(&self, handle: &Handle) -> Reply<Statement> {
        let statement = Statement::parse(&handle.sql).map_err(status_of)?;
        if statement.is_write() {
            self.check_is_writable()?;
        }
        self.writers.check_readable(&statement.tables()).await?;

        match self.codec.decode_parameters(handle.parameters.clone()).await? {
            Some(values) => statement.bind(values).map_err(status_of),
            None => Ok(statement),
        }
    }
}
