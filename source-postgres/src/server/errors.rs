//! The errors of the two client libraries, as ours. Those that a user can mend get their remedy here.

use std::error::Error as _;

use pgwire_replication::PgWireError;

use crate::error::Error;

const PASSWORD_REMEDY: &str =
    "give the user's password in the URL, in PGPASSWORD, or in a ~/.pgpass that only you may read";

fn from_server(code: &str, message: String) -> Error {
    let remedy = match code {
        "28P01" => PASSWORD_REMEDY,
        "28000" => {
            "check the user's name, and that pg_hba.conf lets it connect from here with this sslmode"
        }
        "3D000" => "check the database's name in the URL",
        "42501" => "have an administrator grant that right",
        "53400" => {
            "raise max_replication_slots and restart the server, or drop a slot that is not used; a mirror needs a second one while it copies a table again"
        }
        _ => return Error::Server { code: code.into(), message },
    };
    Error::not_ready(message, remedy)
}

pub fn from_sql(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return from_server(refusal.code().code(), refusal.message().into());
    }
    let Some(cause) = error.source() else { return Error::connection(error) };
    if cause.is::<std::io::Error>() {
        Error::connection(cause)
    } else if cause.to_string() == "password missing" {
        Error::not_ready("the server asks for a password", PASSWORD_REMEDY)
    } else {
        Error::protocol(format!("{error}: {cause}"))
    }
}

pub fn from_replication(error: PgWireError) -> Error {
    match error {
        PgWireError::Server(text) => match text.rsplit_once(" (SQLSTATE ") {
            Some((message, code)) => from_server(code.trim_end_matches(')'), message.into()),
            None => Error::Server { code: "XX000".into(), message: text },
        },
        PgWireError::Auth(problem) => Error::not_ready(problem, PASSWORD_REMEDY),
        PgWireError::Protocol(reason) => Error::protocol(reason),
        error @ PgWireError::MessageTooLarge { .. } => Error::protocol(error),
        // A server that goes down during the handshake looks the same as a wrong certificate.
        PgWireError::Tls(problem) => {
            Error::connection(format!("{problem}; check the URL's sslmode and sslrootcert"))
        }
        other => Error::connection(other),
    }
}
