//! What a client holds between its calls.
//!
//! The server remembers nothing of a client. A prepared statement's handle *is* its text and its parameters, and
//! so is a query's ticket. So nothing is held for a client that leaves, and a handle outlasts a restart.

use arrow_flight::sql::{Any, Command, ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, Ticket};
use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::status::Reply;

/// A prepared statement, or the ticket for a statement's result.
#[derive(Clone, PartialEq, Message)]
pub struct Handle {
    #[prost(string, tag = "1")]
    pub sql: String,
    /// The Arrow messages with the values of its parameters.
    #[prost(message, repeated, tag = "2")]
    pub parameters: Vec<FlightData>,
    /// For a write, which is done before its ticket is given out: the number of its rows.
    #[prost(uint64, optional, tag = "3")]
    pub rows_written: Option<u64>,
}

impl Handle {
    pub fn of_sql(sql: String) -> Self {
        Self { sql, ..Self::default() }
    }

    pub fn from_bytes(bytes: Bytes) -> Reply<Self> {
        Self::decode(bytes).map_err(|_| {
            Status::invalid_argument("this handle is not one that the server gave out")
        })
    }

    pub fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn to_ticket(&self) -> Ticket {
        Ticket::new(pack(&TicketStatementQuery { statement_handle: self.to_bytes() }))
    }
}

/// The ticket for the messages in a shard's log. It is JSON, so that any client can write one.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogTicket {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub schema: String,
    pub table: String,
    pub shard: String,
    /// The offset to start at. Without one, it is the oldest that the log holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<i64>,
    /// Whether to wait for more at the end of the log.
    #[serde(default)]
    pub follow: bool,
}

/// What a ticket is for.
pub enum Wanted {
    Log(LogTicket),
    Statement(Handle),
    Metadata(Box<Command>),
}

impl Wanted {
    pub fn of(ticket: Bytes) -> Reply<Self> {
        // No command starts with this byte, which would open a group in Protobuf.
        if ticket.starts_with(b"{") {
            let ticket = serde_json::from_slice(&ticket).map_err(|error| {
                Status::invalid_argument(format!("this is no ticket for a log: {error}"))
            })?;
            return Ok(Self::Log(ticket));
        }
        match unpack(ticket)? {
            Command::TicketStatementQuery(query) => {
                Handle::from_bytes(query.statement_handle).map(Self::Statement)
            }
            other => Ok(Self::Metadata(Box::new(other))),
        }
    }
}

pub fn pack(message: &impl ProstMessageExt) -> Bytes {
    message.as_any().encode_to_vec().into()
}

/// The command in a descriptor, a ticket or an action.
pub fn unpack(bytes: Bytes) -> Reply<Command> {
    let command = Any::decode(bytes).ok().and_then(|any| Command::try_from(any).ok());
    command.ok_or_else(|| Status::invalid_argument("this is no Flight SQL command or ticket"))
}

pub fn unsupported(command: &Command) -> Status {
    let name: String =
        command.type_url().rsplit('.').next().unwrap_or_default().chars().take(80).collect();
    Status::unimplemented(format!("this server does not support the command `{name}` in this call"))
}

pub fn check_no_transaction(id: Option<&Bytes>) -> Reply<()> {
    match id {
        Some(_) => Err(Status::unimplemented(
            "this server has no transactions; each statement stands alone",
        )),
        None => Ok(()),
    }
}
