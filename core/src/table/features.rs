//! Delta table features: which of them our tables list, and which let us read or write a table.
//!
//! A table's protocol says what a program must support. Reader version 3 and writer version 7 list
//! their features by name. Each lower, *legacy* version implies a fixed set of them.
//!
//! [`check_readable`] guards every read. [`check_writable`] guards commits, and
//! [`check_streamable`] and [`check_deletable`] each add rules to it.

use arrow::datatypes::{DataType, Field, Fields};

use super::TableConfig;
use super::log::action::{Metadata, Protocol};
use super::properties::{self as property, Properties};
use crate::base::Result;
use crate::base::error::{invalid_definition, unsupported};
use crate::schema::delta::{ParsedSchema, VOID};
use crate::schema::mapping::{ColumnMapping, MappingMode, PHYSICAL_NAME};
use crate::schema::{any_field, is_variant, widening};

const COLUMN_MAPPING: &str = "columnMapping";
const COLUMN_MAPPING_MODE: &str = "delta.columnMapping.mode";
const TYPE_WIDENING: &str = "typeWidening";
const TYPE_WIDENING_PREVIEW: &str = "typeWidening-preview";
const DELETION_VECTORS: &str = "deletionVectors";
/// Spark enforces `not null` only under this feature.
const INVARIANTS: &str = "invariants";
const NOT_IMPLEMENTED: &str = "Freshlake does not implement it";
const ONLY_READ: &str = "Freshlake only reads such tables; copy the rows to a new table";

/// Features that bind readers as well as writers, and that we support as both. Column mapping is
/// written only while its mode is `none`.
const READ_AND_WRITTEN: &[&str] = &[
    DELETION_VECTORS,
    "timestampNtz",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
    "variantShredding",
    "variantShredding-preview",
    COLUMN_MAPPING,
];

/// Features that we support only as a reader.
const READ_ONLY: &[&str] = &["v2Checkpoint", TYPE_WIDENING, TYPE_WIDENING_PREVIEW];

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
        _ => return Err(unsupported("change the protocol of", COLUMN_MAPPING, NOT_IMPLEMENTED)),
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
    mapping_mode(properties)?;
    for feature in listed(&protocol.reader_features) {
        let feature = feature.as_str();
        if !READ_AND_WRITTEN.contains(&feature) && !READ_ONLY.contains(&feature) {
            return refuse(feature);
        }
    }
    Ok(())
}

fn has_reader_feature(protocol: &Protocol, name: &str) -> bool {
    listed(&protocol.reader_features).iter().any(|feature| feature == name)
}

/// The mode of column mapping that the properties ask for. Fails if it is unknown.
fn mapping_mode(properties: &Properties) -> Result<Option<MappingMode>> {
    let mode = properties.get(COLUMN_MAPPING_MODE).map(|mode| mode.to_lowercase());
    match mode.as_deref() {
        None | Some("none") => Ok(None),
        Some("name") => Ok(Some(MappingMode::Name)),
        Some("id") => Ok(Some(MappingMode::Id)),
        Some(other) => {
            Err(unsupported("read", format!("{COLUMN_MAPPING} mode {other}"), NOT_IMPLEMENTED))
        }
    }
}

/// The table's column mapping, if it has one in force.
pub(super) fn column_mapping(
    protocol: &Protocol,
    metadata: &Metadata,
    schema: &ParsedSchema,
) -> Result<Option<ColumnMapping>> {
    let Some(mode) = mapping_mode(&metadata.configuration)? else { return Ok(None) };
    if !metadata.has_schema() {
        return Ok(None);
    }
    if protocol.min_reader_version == 2 || has_reader_feature(protocol, COLUMN_MAPPING) {
        return ColumnMapping::parse(&metadata.schema_string, mode).map(Some);
    }

    // Delta says to ignore the mode under any other protocol. But if the writer did not, and used
    // physical names, every column would read as null.
    if schema.metadata_keys.iter().any(|key| key == PHYSICAL_NAME) {
        let reason = "the schema has physical names, but the protocol lacks the feature; add it with the engine that wrote the table";
        return Err(unsupported("read", COLUMN_MAPPING, reason));
    }
    Ok(None)
}

/// Fails if type widening has changed a column in a way that we cannot read older files across.
pub(super) fn check_type_changes(protocol: &Protocol, schema: &ParsedSchema) -> Result<()> {
    if has_reader_feature(protocol, TYPE_WIDENING)
        || has_reader_feature(protocol, TYPE_WIDENING_PREVIEW)
    {
        for (column, changes) in &schema.type_changes {
            widening::check_changes(column, changes)?;
        }
    }
    Ok(())
}

/// Fails if the table has something that we read but do not write.
fn check_not_read_only(config: &TableConfig) -> Result<()> {
    let layout = &config.internal;
    let refuse = |feature: &str| Err(unsupported("write", feature, ONLY_READ));

    if mapping_mode(config.properties())?.is_some() {
        return refuse(COLUMN_MAPPING);
    }
    let reader_features = listed(&layout.protocol.reader_features);
    for feature in reader_features.iter().chain(listed(&layout.protocol.writer_features)) {
        if READ_ONLY.contains(&feature.as_str()) {
            return refuse(feature);
        }
    }

    let is_void = |field: &Field| field.data_type().is_null();
    if config.schema().fields().iter().any(|field| any_field(field, &is_void)) {
        return refuse(VOID);
    }
    if !layout.metadata.has_schema() {
        let reason = "the table has none yet; let the engine that created it write first";
        return Err(unsupported("write", "schema", reason));
    }
    Ok(())
}

/// Fails unless we may change the table at all: by a commit, a checkpoint or a vacuum.
pub fn check_writable(config: &TableConfig) -> Result<()> {
    let layout = &config.internal;
    let refuse = |feature: &str| Err(unsupported("write", feature, NOT_IMPLEMENTED));

    if !(1..=7).contains(&layout.protocol.min_writer_version) {
        return refuse(&format!("writer version {}", layout.protocol.min_writer_version));
    }
    check_not_read_only(config)?;
    for feature in listed(&layout.protocol.writer_features) {
        let feature = feature.as_str();
        if !READ_AND_WRITTEN.contains(&feature) && !WRITABLE.contains(&feature) {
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
        let reason = "Freshlake deletes by deletion vectors, which the table has not enabled; alter the table to set it to true";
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
    fn what_is_only_read_refuses_writes_by_name() {
        let schema_of = |data_type: &str| {
            let column = serde_json::json!({
                "name": "a",
                "type": data_type,
                "metadata": {PHYSICAL_NAME: "a"},
            });
            serde_json::json!({"type": "struct", "fields": [column]}).to_string()
        };
        let with = |feature: &str| listing(feature, feature);
        // A protocol, a mode of column mapping, a schema, and what a write is refused for.
        let cases = [
            (with(COLUMN_MAPPING), "none", schema_of("long"), None),
            (with(COLUMN_MAPPING), "name", schema_of("long"), Some(COLUMN_MAPPING)),
            (legacy_protocol(2, 5), "name", schema_of("long"), Some(COLUMN_MAPPING)),
            (with("v2Checkpoint"), "none", schema_of("long"), Some("v2Checkpoint")),
            (with(TYPE_WIDENING), "none", schema_of("long"), Some(TYPE_WIDENING)),
            (with(TYPE_WIDENING_PREVIEW), "none", schema_of("long"), Some(TYPE_WIDENING_PREVIEW)),
            (legacy_protocol(1, 2), "none", schema_of(VOID), Some(VOID)),
            (legacy_protocol(1, 2), "none", String::new(), Some("schema")),
        ];
        for (protocol, mode, schema_string, expected) in cases {
            let configuration = Properties::from([(COLUMN_MAPPING_MODE.into(), mode.into())]);
            let metadata = Metadata { schema_string, configuration, ..Metadata::default() };
            let config = TableConfig::parse(protocol, metadata).unwrap();
            let refused_for = match check_writable(&config) {
                Ok(()) => None,
                Err(crate::base::Error::Unsupported { feature, .. }) => Some(feature),
                Err(other) => panic!("{other}"),
            };
            assert_eq!(refused_for.as_deref(), expected);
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
