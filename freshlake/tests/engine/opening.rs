//! Opening a table that must have a given definition.

use freshlake::{Error, Mode, Table, TableDefinition, parse_schema};

use crate::assert_error;
use crate::support::fixture::*;

/// A primary-key table with the fixture's key, and these columns.
fn with_columns(columns: &str) -> TableDefinition {
    TableDefinition::new(parse_schema(columns).unwrap()).key(["id", "p"])
}

#[tokio::test]
async fn a_checked_open_creates_the_table_and_then_finds_it() {
    for mode in MODES {
        let location = in_memory();
        let created = Table::open_or_create_checked(location.clone(), definition(mode)).await;
        put(&writer(&created.unwrap()).await, [(1, 1)]).await;

        // Buckets and other properties are not compared, and the table keeps its own.
        let retuned = definition(mode).buckets(8).property("owner", "us");
        let opened = Table::open_or_create_checked(location, retuned).await.unwrap();
        assert_eq!(opened.config().buckets(), 1);
        assert_eq!(committed(&opened).await, [(1, 1)]);
    }
}

#[tokio::test]
async fn a_checked_open_names_what_differs() {
    let location = in_memory();
    Table::create(location.clone(), definition(Mode::PrimaryKey)).await.unwrap();

    let cases = [
        ("key", definition(Mode::PrimaryKey).key(["id"])),
        ("key", definition(Mode::PrimaryKey).key(["p", "id"])),
        ("mode", definition(Mode::Deduplicate)),
        ("partition_by", definition(Mode::PrimaryKey).partition_by(["p"])),
        ("schema", with_columns("p string, id long, v long")),
        ("schema", with_columns("p string, id long, v long, s string, extra long")),
        ("schema", with_columns("p string, id long, v double, s string")),
        ("schema", with_columns("p string, id long, s string, v long")),
        ("schema", with_columns("p string, id long, v long not null, s string")),
    ];
    for (difference, definition) in cases {
        assert_error!(
            Table::open_or_create_checked(location.clone(), definition.clone()).await,
            Error::InvalidDefinition { name, .. } if name == difference
        );
        Table::open_or_create(location.clone(), definition).await.unwrap();
    }
}
