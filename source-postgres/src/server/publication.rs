//! The mirror's two publications, which say whose changes the stream has.
//!
//! The server refuses to update or delete rows of a table that publishes those changes and has no
//! replica identity. So tables whose inserts alone are mirrored have a publication of their own.
//!
//! The stream reads a publication as it was when each change was made, and fails if there was none. Both
//! are therefore made before the slot, even if one stays empty.

use serde::Deserialize;

use super::connect::Connection;
use super::{literal, qualified, quoted};
use crate::definition::{Definition, TableName};
use crate::error::Result;

/// The publication of all changes, and that of inserts.
pub fn names(slot: &str) -> [String; 2] {
    [slot.into(), format!("{slot}_inserts")]
}

pub fn name_for(slot: &str, is_append_only: bool) -> String {
    let [of_changes, of_inserts] = names(slot);
    if is_append_only { of_inserts } else { of_changes }
}

/// A publication's comment says which lake it is for.
fn comment(mirror_id: &str) -> String {
    format!("Freshlake mirror {mirror_id}")
}

/// What the server has under the publications' names.
#[derive(PartialEq)]
pub enum Found {
    Nothing,
    /// Both, as this mirror made them.
    Ours,
    /// Only one of them, or one that no longer publishes all that it should.
    Damaged,
    /// Those of another mirror.
    OtherMirror,
    /// One that no mirror made.
    Foreign,
}

pub async fn find(control: &Connection, slot: &str, mirror_id: &str) -> Result<Found> {
    #[derive(Deserialize)]
    struct Publication {
        comment: String,
        is_sound: bool,
    }

    let query = "
        SELECT coalesce(obj_description(oid, 'pg_publication'), '') AS comment,
               pubinsert AND pubviaroot AND (pubname <> $2 OR (pubupdate AND pubdelete AND pubtruncate)) AS is_sound
        FROM pg_publication
        WHERE pubname = ANY($1)";
    let found: Vec<Publication> = control.records(query, &[&names(slot).to_vec(), &slot]).await?;
    Ok(if found.is_empty() {
        Found::Nothing
    } else if found.iter().any(|publication| !publication.comment.starts_with(&comment(""))) {
        Found::Foreign
    } else if found.iter().any(|publication| publication.comment != comment(mirror_id)) {
        Found::OtherMirror
    } else if found.len() == 2 && found.iter().all(|publication| publication.is_sound) {
        Found::Ours
    } else {
        Found::Damaged
    })
}

/// Makes both, with no tables.
pub async fn create(
    control: &Connection,
    slot: &str,
    mirror_id: &str,
    sends_generated_columns: bool,
) -> Result<()> {
    let generated =
        if sends_generated_columns { ", publish_generated_columns = stored" } else { "" };
    let comment = literal(&comment(mirror_id));

    let mut statements = String::new();
    for (name, changes) in names(slot).iter().zip(["insert, update, delete, truncate", "insert"]) {
        let name = quoted(name);
        statements += &format!(
            "CREATE PUBLICATION {name} WITH (publish = '{changes}', publish_via_partition_root = true{generated});
             COMMENT ON PUBLICATION {name} IS {comment};"
        );
    }
    control.execute(&statements).await
}

pub async fn drop_both(control: &Connection, slot: &str) -> Result<()> {
    let names = names(slot).map(|name| quoted(&name)).join(", ");
    control.execute(&format!("DROP PUBLICATION IF EXISTS {names}")).await
}

/// Makes the publications hold exactly these tables. Returns whether it changed anything.
///
/// Each change is a transaction of its own. It locks only one table, so it can be part of no deadlock.
pub async fn set_tables(control: &Connection, slot: &str, tables: &[&Definition]) -> Result<bool> {
    #[derive(Deserialize)]
    struct Member {
        id: u32,
        publication: String,
        #[serde(flatten)]
        table: TableName,
    }

    let query = "
        SELECT member.oid::int8 AS id, pubname AS publication, nspname AS schema, relname AS name
        FROM pg_publication_rel member
        JOIN pg_publication ON pg_publication.oid = prpubid
        JOIN pg_class ON pg_class.oid = prrelid
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE pubname = ANY($1)";
    let members: Vec<Member> = control.records(query, &[&names(slot).to_vec()]).await?;

    let alter = |publication: &str, action: &str, table: &TableName| {
        format!(
            "ALTER PUBLICATION {} {action} TABLE ONLY {}",
            quoted(publication),
            qualified(table)
        )
    };
    let mut statements = Vec::new();
    for member in &members {
        if !tables.iter().any(|table| table.membership.is_some_and(|own| own.id == member.id)) {
            statements.push(alter(&member.publication, "DROP", &member.table));
        }
    }
    for table in tables.iter().filter(|table| table.membership.is_none()) {
        statements.push(alter(&name_for(slot, table.is_append_only()), "ADD", &table.name));
    }

    for statement in &statements {
        match control.execute(statement).await {
            // The table has just been dropped or renamed, which the next look at the catalog will show.
            Err(crate::Error::Server { code, .. }) if code == "42P01" || code == "3F000" => {}
            outcome => outcome?,
        }
    }
    Ok(!statements.is_empty())
}
