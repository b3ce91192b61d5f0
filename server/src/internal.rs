//! What the fuzz targets need. None of it is stable.

use freshlake::arrow::array::RecordBatch;
use freshlake_sql::Statement;
use futures::TryStreamExt;

use crate::counters::Tally;
use crate::status::{Reply, status_of};
use crate::tickets::{Handle, Wanted};
use crate::wire::Codec;

fn codec() -> Codec {
    Codec { tally: Tally::default(), max_message_bytes: 1 << 20 }
}

/// The ticket that the server gives out for a statement with these parameters.
pub async fn ticket(sql: &str, parameters: RecordBatch) -> Reply<Vec<u8>> {
    let parameters = codec().encode_batch(parameters).try_collect().await?;
    Ok(Handle { parameters, ..Handle::of_sql(sql.into()) }.to_ticket().ticket.into())
}

/// Does with a ticket all that the server does before it looks at a table.
pub async fn open_ticket(ticket: &[u8]) -> Reply<()> {
    let Wanted::Statement(handle) = Wanted::of(ticket.to_vec().into())? else { return Ok(()) };
    let statement = Statement::parse(&handle.sql).map_err(status_of)?;
    if let Some(values) = codec().decode_parameters(handle.parameters).await? {
        drop(statement.bind(values).map_err(status_of)?);
    }
    Ok(())
}
