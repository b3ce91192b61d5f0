//! Rules in a table's definition: how they read back, and which are refused.

use freshlake::{Aggregate, Error, Mode, Table, TableDefinition, parse_schema};

use crate::assert_error;
use crate::support::fixture::{in_memory, table_with};
use crate::support::rig::keyed;

const SEQUENCE: &str = "freshlake.sequenceColumn";
const AGGREGATE: &str = "freshlake.aggregate";
const RETENTION: &str = "freshlake.tombstoneRetention";

const COLUMNS: &str =
    "id long, seen long, amount long, price double, label string, paid boolean, tags array<string>";

fn base() -> TableDefinition {
    keyed(COLUMNS)
}

/// Asserts that creation fails and leaves no table. Returns the name at fault, and the reason.
async fn refusal(definition: TableDefinition) -> (String, String) {
    let location = in_memory();
    let created = Table::create(location.clone(), definition.clone()).await;
    let Err(Error::InvalidDefinition { name, reason, .. }) = created else {
        panic!("{definition:?} is not refused as invalid");
    };
    assert_error!(Table::open(location).await, Error::NotATable { .. });
    (name, reason)
}

#[tokio::test]
async fn a_bad_rule_is_refused_with_its_property_and_its_column() {
    let sum_twice = base().aggregate("amount", Aggregate::Sum).aggregate("amount", Aggregate::Max);
    let cases = [
        (base().sequence_column("nope"), SEQUENCE, "`nope`"),
        (base().sequence_column("id"), SEQUENCE, "`id`"),
        (base().sequence_column("price"), SEQUENCE, "`price`"),
        (base().sequence_column("paid"), SEQUENCE, "`paid`"),
        (base().sequence_column("tags"), SEQUENCE, "`tags`"),
        (base().aggregate("nope", Aggregate::First), AGGREGATE, "`nope`"),
        (base().aggregate("id", Aggregate::Max), AGGREGATE, "`id`"),
        (base().aggregate("label", Aggregate::Sum), AGGREGATE, "`label`"),
        (base().aggregate("paid", Aggregate::Sum), AGGREGATE, "`paid`"),
        (base().aggregate("tags", Aggregate::Min), AGGREGATE, "`tags`"),
        (base().aggregate("tags", Aggregate::Max), AGGREGATE, "`tags`"),
        (sum_twice, AGGREGATE, "`amount`"),
        (base().property(AGGREGATE, "amount:median"), AGGREGATE, "median"),
        (base().property(AGGREGATE, "amount"), AGGREGATE, "amount"),
        (base().property(RETENTION, "interval 1 day"), RETENTION, "sequence"),
        (base().sequence_column("seen").property(RETENTION, "soon"), RETENTION, "soon"),
    ];
    for (definition, property, mentioned) in cases {
        let (name, reason) = refusal(definition).await;
        assert_eq!(name, property, "{reason}");
        assert!(reason.contains(mentioned), "{reason}");
    }
}

#[tokio::test]
async fn rules_need_a_primary_key_table_and_do_not_go_together() {
    let append = TableDefinition::new(parse_schema(COLUMNS).unwrap());
    for other_mode in [append, base().mode(Mode::Deduplicate)] {
        let (name, _) = refusal(other_mode.clone().sequence_column("seen")).await;
        assert_eq!(name, SEQUENCE);
        let (name, _) = refusal(other_mode.aggregate("amount", Aggregate::Sum)).await;
        assert_eq!(name, AGGREGATE);
    }

    let both = base().sequence_column("seen").aggregate("amount", Aggregate::Sum);
    let (name, _) = refusal(both).await;
    assert!(name == SEQUENCE || name == AGGREGATE, "{name}");
}

#[tokio::test]
async fn the_markers_name_is_reserved() {
    for reserved in ["_FRESHLAKE_GIVEN", "_freshlake_given"] {
        let columns = format!("id long, {reserved} binary");
        let (name, _) = refusal(keyed(&columns)).await;
        assert_eq!(name, reserved);
    }
}

#[tokio::test]
async fn rules_read_back_from_methods_and_from_properties() {
    let by_methods = base().aggregate("amount", Aggregate::Sum).aggregate("label", Aggregate::Max);
    let expected = [("amount".to_owned(), Aggregate::Sum), ("label".to_owned(), Aggregate::Max)];
    for definition in [by_methods, base().property(AGGREGATE, "amount:sum,label:max")] {
        let config = table_with(definition).await.config();
        assert_eq!(config.aggregates(), expected);
        assert_eq!(config.properties()[AGGREGATE], "amount:sum,label:max");
        assert_eq!(config.sequence_column(), None);
    }

    for definition in [base().sequence_column("seen"), base().property(SEQUENCE, "seen")] {
        let config = table_with(definition).await.config();
        assert_eq!(config.sequence_column(), Some("seen"));
        assert!(config.aggregates().is_empty());
    }
}

#[test]
fn a_function_parses_from_its_name() {
    let cases = [
        (Aggregate::Sum, "sum"),
        (Aggregate::Min, "min"),
        (Aggregate::Max, "max"),
        (Aggregate::First, "first"),
    ];
    for (function, name) in cases {
        assert_eq!(function.to_string(), name);
        assert_eq!(name.parse::<Aggregate>().unwrap(), function);
    }
    assert_error!("median".parse::<Aggregate>(), Error::InvalidDefinition { .. });
}

#[tokio::test]
async fn a_checked_open_compares_the_rules() {
    let definitions = [
        base(),
        base().sequence_column("seen"),
        base().sequence_column("amount"),
        base().aggregate("amount", Aggregate::Sum),
        base().aggregate("amount", Aggregate::Max),
        base().aggregate("seen", Aggregate::Max),
    ];
    for (created_index, created) in definitions.iter().enumerate() {
        let location = in_memory();
        Table::create(location.clone(), created.clone()).await.unwrap();

        for (wanted_index, wanted) in definitions.iter().enumerate() {
            let opened = Table::open_or_create_checked(location.clone(), wanted.clone()).await;
            if wanted_index == created_index {
                opened.unwrap();
            } else {
                assert_error!(opened, Error::InvalidDefinition { .. });
            }
        }
    }
}
