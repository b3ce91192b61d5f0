//! Delta table features: which we write, and which we can read or write beside.

use arrow::datatypes::{DataType, Field, Fields};

use crate::base::error::invalid_definition;
use crate::base::{Error, Result};
use crate::schema::{any_field, is_variant};
use crate::table::TableConfig;
use crate::table::log::action::Protocol;
use crate::table::properties::{self as property, Properties};

const DELETION_VECTORS: &str = "deletionVectors";
/// Spark enforces `not null` only under this feature.
const INVARIANTS: &str = "invariants";
const LACKED: &str = "Freshlake does not implement it";

/// Features that bind readers as well as writers.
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
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.", "identityColumns"),
];

/// The least protocol for a table: each feature listed shuts out some readers.
pub fn protocol_for(fields: &Fields, properties: &Properties) -> Result<Protocol> {
    let uses = |test: fn(&Field) -> bool| fields.iter().any(|field| any_field(field, &test));
    let needs = [
        (DELETION_VECTORS, property::flag(properties, property::DELETION_VECTORS)?),
        ("timestampNtz", uses(|field| matches!(field.data_type(), DataType::Timestamp(_, None)))),
        ("variantType", uses(is_variant)),
        ("variantShredding", properties.contains_key(property::SHREDDING)),
    ];
    let features: Vec<String> =
        needs.iter().filter(|(_, needed)| *needed).map(|(name, _)| name.to_string()).collect();
    if features.is_empty() {
        return Ok(Protocol {
            min_reader_version: 1,
            min_writer_version: 2,
            ..Protocol::default()
        });
    }
    let append_only =
        property::flag(properties, property::APPEND_ONLY)?.then(|| "appendOnly".into());
    let invariants = fields.iter().any(|field| has_not_null(field)).then(|| INVARIANTS.into());
    let writer_features =
        Some(features.iter().cloned().chain(append_only).chain(invariants).collect());
    Ok(Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: Some(features),
        writer_features,
    })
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
    let mut protocol = with_reader_features(current, &protocol_for(columns, &Properties::new())?)?;
    if let Some(features) = &mut protocol.writer_features
        && columns.iter().any(|column| has_not_null(column))
        && !features.iter().any(|feature| feature == INVARIANTS)
    {
        features.push(INVARIANTS.into());
    }
    Ok(protocol)
}

/// `current`, with the reader features of `needed` added.
fn with_reader_features(current: &Protocol, needed: &Protocol) -> Result<Protocol> {
    let added: Vec<String> = needed
        .reader_features
        .iter()
        .flatten()
        .filter(|feature| !current.reader_features.iter().flatten().any(|had| had == *feature))
        .cloned()
        .collect();
    let (implied, read) = match (current.min_writer_version, current.min_reader_version) {
        _ if added.is_empty() => return Ok(current.clone()),
        (7, 1 | 3) => (
            current.writer_features.clone().unwrap_or_default(),
            current.reader_features.clone().unwrap_or_default(),
        ),
        (..=4, 1) => {
            let since = [
                (2, "appendOnly"),
                (2, "invariants"),
                (3, "checkConstraints"),
                (4, "changeDataFeed"),
                (4, "generatedColumns"),
            ];
            (
                since
                    .iter()
                    .filter(|(version, _)| *version <= current.min_writer_version)
                    .map(|(_, name)| name.to_string())
                    .collect(),
                Vec::new(),
            )
        }
        _ => return Err(unsupported("change the protocol of", "columnMapping", LACKED)),
    };
    Ok(Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: Some([read, added.clone()].concat()),
        writer_features: Some([implied, added].concat()),
    })
}

pub fn check_readable(protocol: &Protocol, properties: &Properties) -> Result<()> {
    if !(1..=3).contains(&protocol.min_reader_version) {
        return Err(unsupported(
            "read",
            format!("reader version {}", protocol.min_reader_version),
            LACKED,
        ));
    }
    if properties.get("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        return Err(unsupported("read", "columnMapping", LACKED));
    }
    match protocol
        .reader_features
        .iter()
        .flatten()
        .find(|feature| !READABLE.contains(&feature.as_str()))
    {
        Some(feature) => Err(unsupported("read", feature, LACKED)),
        None => Ok(()),
    }
}

/// Whether we may commit to the table at all.
pub fn check_writable(config: &TableConfig) -> Result<()> {
    let (layout, lacks) =
        (&config.internal, |feature: &str| Err(unsupported("write", feature, LACKED)));
    if !(1..=7).contains(&layout.protocol.min_writer_version) {
        return lacks(&format!("writer version {}", layout.protocol.min_writer_version));
    }
    let is_known =
        |feature: &&String| READABLE.iter().chain(WRITABLE).any(|known| known == feature);
    if let Some(feature) =
        layout.protocol.writer_features.iter().flatten().find(|feature| !is_known(feature))
    {
        return lacks(feature);
    }
    if let Some(constraint) =
        config.properties().keys().find(|key| key.starts_with("delta.constraints."))
    {
        return lacks(constraint);
    }
    if let Some(unknown) = config.properties().keys().find(|key| property::is_unknown_own(key)) {
        return Err(unsupported(
            "write",
            unknown,
            "this release has no such setting; unset it, or upgrade Freshlake",
        ));
    }
    if let Some(bad) = &layout.bad_setting {
        return Err(invalid_definition(
            bad.name,
            format!("{}; correct this table property", bad.reason),
        ));
    }
    match COLUMN_RULES
        .iter()
        .find(|(prefix, _)| layout.column_metadata_keys.iter().any(|key| key.starts_with(prefix)))
    {
        Some((_, feature)) => lacks(feature),
        None => Ok(()),
    }
}

/// Whether we may commit streamed rows, whose watermarks and positions must last.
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

/// Whether we may delete or replace the table's rows.
pub fn check_deletable(config: &TableConfig) -> Result<()> {
    const ACTION: &str = "delete or replace rows of";
    check_writable(config)?;
    let is_listed = config
        .internal
        .protocol
        .writer_features
        .iter()
        .flatten()
        .any(|feature| feature == DELETION_VECTORS);
    if property::flag(config.properties(), property::APPEND_ONLY)? {
        Err(unsupported(ACTION, property::APPEND_ONLY, "it is set to true"))
    } else if !is_listed || !property::flag(config.properties(), property::DELETION_VECTORS)? {
        Err(unsupported(
            ACTION,
            property::DELETION_VECTORS,
            "Freshlake deletes by deletion vectors, which the table has not enabled",
        ))
    } else if property::flag(config.properties(), "delta.enableChangeDataFeed")? {
        Err(unsupported(ACTION, "changeDataFeed", "Freshlake does not write change data files"))
    } else {
        Ok(())
    }
}

fn unsupported(action: &'static str, feature: impl Into<String>, reason: &'static str) -> Error {
    Error::Unsupported { action, feature: feature.into(), reason }
}
