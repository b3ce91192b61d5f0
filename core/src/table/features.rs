//! Delta table features: which of them our tables list, and which let us read or write a table.
//!
//! A table's protocol says what a program must support. Reader version 3 and writer version 7 list
//! their features by name. Each lower, *legacy* version implies a fixed set of them.
//!
//! [`check_readable`] guards every read. [`check_writable`] guards commits, and
//! [`check_streamable`] and [`check_deletable`] each add rules to it.

use arrow::datatypes::{DataType, Field, Fields};

use super::TableConfig;
use super::log::action::Protocol;
use super::properties::{self as property, Properties};
use crate::base::Result;
use crate::base::error::{invalid_definition, unsupported};
use crate::schema::{any_field, is_variant};

const DELETION_VECTORS: &str = "deletionVectors";
/// Spark enforces `not null` only under this feature.
const INVARIANTS: &str = "invariants";
const NOT_IMPLEMENTED: &str = "Freshlake does not implement it";

/// The features that we support among those that bind readers as well as writers.
const READABLE: &[&str] = &[
    DELETION_VECTORS,
    "timestampNtz",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
    "variantShredding",
    "variantShredding-preview",
    "columnMapping",
];

/// Writer features that we honour, or that ask nothing of us until a column or property uses them.
const WRITABLE: &[&str] = &[
    "appendOnly",
    "invariants",
    "checkConstraints",
    "generatedColumns",
    "identityColumns",
    "changeDataFeed",
    "domainMetadata",
];

/// The rules on a column that we do not enforce: how its metadata key starts, and the feature.
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.", "identityColumns"),
];

/// The features that legacy writer versions up to 4 imply, each with the first version to do so.
const LEGACY_WRITER_FEATURES: [(i32, &str); 5] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
];

/// The least protocol for a table. Each feature shuts out some readers, so none is listed unused.
pub fn protocol_for(fields: &Fields, properties: &Properties) -> Result<Protocol> {
    let mut reader_features: Vec<String> = Vec::new();
    if property::flag(properties, property::DELETION_VECTORS)? {
        reader_features.push(DELETION_VECTORS.into());
    }
    if fields.iter().any(|field| any_field(field, &is_timestamp_ntz)) {
        reader_features.push("timestampNtz".into());
    }
    if fields.iter().any(|field| any_field(field, &is_variant)) {
        reader_features.push("variantType".into());
    }
    if properties.contains_key(property::SHREDDING) {
        reader_features.push("variantShredding".into());
    }
    if reader_features.is_empty() {
        return Ok(legacy_protocol(1, 2));
    }

    let mut writer_features = reader_features.clone();
    if property::flag(properties, property::APPEND_ONLY)? {
        writer_features.push("appendOnly".into());
    }
    if fields.iter().any(|field| has_not_null(field)) {
        writer_features.push(INVARIANTS.into());
    }
    Ok(protocol_listing(reader_features, writer_features))
}

fn legacy_protocol(min_reader_version: i32, min_writer_version: i32) -> Protocol {
    Protocol { min_reader_version, min_writer_version, ..Protocol::default() }
}

fn protocol_listing(reader_features: Vec<String>, writer_features: Vec<String>) -> Protocol {
    Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: Some(reader_features),
        writer_features: Some(writer_features),
    }
}

fn is_timestamp_ntz(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Timestamp(_, None))
}

/// Whether a column, or a struct's field at any depth inside it, is declared `not null`.
fn has_not_null(field: &Field) -> bool {
    let has_required_field = |field: &Field| match field.data_type() {
        DataType::Struct(fields) if !is_variant(field) => {
            fields.iter().any(|field| !field.is_nullable())
        }
        _ => false,
    };
    !field.is_nullable() || any_field(field, &has_required_field)
}

/// `current`, with the features that some added columns need.
pub fn upgraded(current: &Protocol, columns: &Fields) -> Result<Protocol> {
    let needed = protocol_for(columns, &Properties::new())?;
    let mut protocol = with_reader_features(current, &needed)?;

    if let Some(features) = &mut protocol.writer_features
        && columns.iter().any(|column| has_not_null(column))
        && !features.iter().any(|feature| feature == INVARIANTS)
    {
        features.push(INVARIANTS.into());
    }
    Ok(protocol)
}

/// A protocol with all that either has. A table never gives up a feature, since old versions use it.
pub fn union(current: &Protocol, needed: &Protocol) -> Result<Protocol> {
    let mut protocol = with_reader_features(current, needed)?;
    match &mut protocol.writer_features {
        Some(features) => {
            // A protocol that lists nothing has these two by its version.
            let implied = ["appendOnly".to_owned(), INVARIANTS.to_owned()];
            for feature in needed.writer_features.as_deref().unwrap_or(&implied) {
                if !features.contains(feature) {
                    features.push(feature.clone());
                }
            }
        }
        None => {
            protocol.min_writer_version =
                protocol.min_writer_version.max(needed.min_writer_version);
        }
    }
    Ok(protocol)
}

/// `current`, with the reader features of `needed` added.
fn with_reader_features(current: &Protocol, needed: &Protocol) -> Result<Protocol> {
    let mut added = Vec::new();
    for feature in listed(&needed.reader_features) {
        if !listed(&current.reader_features).contains(feature) {
            added.push(feature.clone());
        }
    }
    if added.is_empty() {
        return Ok(current.clone());
    }

    let mut reader_features: Vec<String> = Vec::new();
    let mut writer_features: Vec<String> = Vec::new();
    match (current.min_reader_version, current.min_writer_version) {
        (1 | 3, 7) => {
            reader_features.extend_from_slice(listed(&current.reader_features));
            writer_features.extend_from_slice(listed(&current.writer_features));
        }
        // Once features are listed, those that the legacy version implied must be listed too.
        (1, ..=4) => {
            for (since, feature) in LEGACY_WRITER_FEATURES {
                if since <= current.min_writer_version {
                    writer_features.push(feature.into());
                }
            }
        }
        // Reader version 2, and writer versions 5 and 6, imply column mapping.
        _ => return Err(unsupported("change the protocol of", "columnMapping", NOT_IMPLEMENTED)),
    }

    reader_features.extend_from_slice(&added);
    writer_features.extend(added);
    Ok(protocol_listing(reader_features, writer_features))
}

/// The features of one of a protocol's lists. A legacy protocol lists none.
fn listed(features: &Option<Vec<String>>) -> &[String] {
    features.as_deref().unwrap_or_default()
}

/// Fails unless we can read the table.
pub fn check_readable(protocol: &Protocol, properties: &Properties) -> Result<()> {
    let refuse = |feature: &str| Err(unsupported("read", feature, NOT_IMPLEMENTED));

    if !(1..=3).contains(&protocol.min_reader_version) {
        return refuse(&format!("reader version {}", protocol.min_reader_version));
    }
    if properties.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        return refuse("columnMapping");
    }
    for feature in listed(&protocol.reader_features) {
        if !READABLE.contains(&feature.as_str()) {
            return refuse(feature);
        }
    }
    Ok(())
}

/// Fails unless we may commit to the table at all.
pub fn check_writable(config: &TableConfig) -> Result<()> {
    let layout = &config.internal;
    let refuse = |feature: &str| Err(unsupported("write", feature, NOT_IMPLEMENTED));

    if !(1..=7).contains(&layout.protocol.min_writer_version) {
        return refuse(&format!("writer version {}", layout.protocol.min_writer_version));
    }
    for feature in listed(&layout.protocol.writer_features) {
        let feature = feature.as_str();
        if !READABLE.contains(&feature) && !WRITABLE.contains(&feature) {
            return refuse(feature);
        }
    }

    let properties = config.properties();
    if let Some(constraint) = properties.keys().find(|key| key.starts_with("delta.constraints.")) {
        return refuse(constraint);
    }
    if let Some(unknown) = properties.keys().find(|key| property::is_unknown_own(key)) {
        let reason = "this release has no such setting; unset it, or upgrade Freshlake";
        return Err(unsupported("write", unknown, reason));
    }
    if let Some(bad) = &layout.bad_setting {
        let reason = format!("{}; correct this table property", bad.reason);
        return Err(invalid_definition(bad.name, reason));
    }

    config.check_format_covers_settings()?;
    for (prefix, feature) in COLUMN_RULES {
        if layout.column_metadata_keys.iter().any(|key| key.starts_with(prefix)) {
            return refuse(feature);
        }
    }
    Ok(())
}

/// Fails unless we may commit streamed rows, whose watermarks and positions must never expire.
pub fn check_streamable(config: &TableConfig) -> Result<()> {
    if config.properties().contains_key(property::TRANSACTION_RETENTION) {
        return Err(unsupported(
            "write",
            property::TRANSACTION_RETENTION,
            "it lets other engines drop the watermarks and positions that keep rows from being added twice; unset it",
        ));
    }
    check_writable(config)
}

/// Fails unless we may take whole files out of the table, which needs no deletion vector.
pub fn check_overwritable(config: &TableConfig) -> Result<()> {
    check_streamable(config)?;
    if property::flag(config.properties(), property::APPEND_ONLY)? {
        return Err(unsupported("overwrite", property::APPEND_ONLY, "it is set to true"));
    }
    Ok(())
}

/// Fails unless we may delete or replace the table's rows.
pub fn check_deletable(config: &TableConfig) -> Result<()> {
    const ACTION: &str = "delete or replace rows of";
    check_writable(config)?;

    let properties = config.properties();
    if property::flag(properties, property::APPEND_ONLY)? {
        return Err(unsupported(ACTION, property::APPEND_ONLY, "it is set to true"));
    }

    let writer_features = listed(&config.internal.protocol.writer_features);
    let is_listed = writer_features.iter().any(|feature| feature == DELETION_VECTORS);
    if !is_listed || !property::flag(properties, property::DELETION_VECTORS)? {
        let reason = "Freshlake deletes by deletion vectors, which the table has not enabled";
        return Err(unsupported(ACTION, property::DELETION_VECTORS, reason));
    }

    if property::flag(properties, "delta.enableChangeDataFeed")? {
        let reason = "Freshlake does not write change data files";
        return Err(unsupported(ACTION, "changeDataFeed", reason));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ddl::parse_schema;

    fn listing(reader_features: &str, writer_features: &str) -> Protocol {
        let words = |text: &str| -> Vec<String> { text.split(' ').map(String::from).collect() };
        protocol_listing(words(reader_features), words(writer_features))
    }

    #[test]
    fn a_new_table_lists_only_what_it_uses() {
        let cases = [
            ("id long", legacy_protocol(1, 2)),
            ("id long not null", legacy_protocol(1, 2)),
            ("at array<timestamp_ntz>", listing("timestampNtz", "timestampNtz")),
            ("v variant", listing("variantType", "variantType")),
            ("v variant not null", listing("variantType", "variantType invariants")),
        ];
        for (columns, expected) in cases {
            let schema = parse_schema(columns).unwrap();
            let protocol = protocol_for(schema.fields(), &Properties::new()).unwrap();
            assert_eq!(protocol, expected, "{columns}");
        }
    }

    #[test]
    fn an_upgrade_keeps_the_features_that_the_table_had() {
        let with_variants = listing("variantType", "variantType");
        let cases = [
            (legacy_protocol(1, 1), Some(with_variants.clone())),
            (
                legacy_protocol(1, 2),
                Some(listing("variantType", "appendOnly invariants variantType")),
            ),
            (
                listing("timestampNtz", "timestampNtz"),
                Some(listing("timestampNtz variantType", "timestampNtz variantType")),
            ),
            (with_variants.clone(), Some(with_variants)),
            (legacy_protocol(2, 5), None),
        ];
        let added = parse_schema("v variant").unwrap();
        for (current, expected) in cases {
            assert_eq!(upgraded(&current, added.fields()).ok(), expected, "{current:?}");
        }
    }
}
