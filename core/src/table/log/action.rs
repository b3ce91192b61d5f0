//! The actions of the log, with the JSON names that the Delta protocol gives them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::table::partition::PartitionValues;

/// Free-form notes on a file or a commit, by name.
pub type Tags = BTreeMap<String, String>;

/// What a program must support in order to read the table, and to write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

/// The table's id, schema, partition columns and properties.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_deserializing)]
    pub format: ParquetFormat,
    /// Empty if the table was created without a schema, and has not been given one yet.
    #[serde(default, deserialize_with = "null_as_default")]
    pub schema_string: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "without_nulls")]
    pub configuration: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
}

impl Metadata {
    pub fn has_schema(&self) -> bool {
        !self.schema_string.is_empty()
    }
}

/// The only data format that Delta has.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ParquetFormat {
    provider: &'static str,
    options: Tags,
}

impl Default for ParquetFormat {
    fn default() -> Self {
        Self { provider: "parquet", options: Tags::new() }
    }
}

/// Makes a data file part of the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    /// URI-encoded.
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_values: PartitionValues,
    pub size: u64,
    #[serde(default)]
    pub modification_time: i64,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(default, deserialize_with = "without_nulls", skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DvDescriptor>,
}

/// Takes a data file out of the table. To change a file's deletion vector, a commit removes the
/// file with the old vector and adds it with the new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    /// URI-encoded.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<PartitionValues>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, deserialize_with = "without_nulls", skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DvDescriptor>,
}

/// Says where a data file's deletion vector is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DvDescriptor {
    /// `i` for an inline vector, `u` for a file named by a UUID, or `p` for an absolute path.
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    /// How many rows the vector deletes.
    pub cardinality: u64,
}

/// A number that an application keeps in the log under a name of its choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

/// Another engine's settings. We never interpret them, but our checkpoints must keep them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
}

/// Names a Parquet file that holds some of the `add` and `remove` actions of a V2 checkpoint.
#[derive(Debug, Deserialize)]
pub struct Sidecar {
    /// URI-encoded.
    pub path: String,
}

/// One line of a commit, or one row of a checkpoint. Actions that we have no use for are dropped.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    commit_info: Option<Value>,
    protocol: Option<Protocol>,
    meta_data: Option<Metadata>,
    txn: Option<Txn>,
    domain_metadata: Option<DomainMetadata>,
    remove: Option<Remove>,
    add: Option<Add>,
    sidecar: Option<Sidecar>,
}

/// The actions of a commit or a checkpoint. Their order means nothing.
#[derive(Clone, Debug, Default)]
pub struct Actions {
    /// The `commitInfo` action, in which a writer may put any JSON.
    pub info: Option<Value>,
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub txns: Vec<Txn>,
    pub domains: Vec<DomainMetadata>,
    pub removes: Vec<Remove>,
    pub adds: Vec<Add>,
}

impl Actions {
    /// Adds the actions in these lines of JSON. Of several `commitInfo`, `protocol` or `metaData`
    /// actions, the last one counts.
    pub fn read_json(&mut self, lines: &[u8]) -> serde_json::Result<()> {
        self.read_checkpoint_json(lines)?;
        Ok(())
    }

    /// Like [`read_json`](Self::read_json), and returns the sidecars that the lines name.
    pub fn read_checkpoint_json(&mut self, lines: &[u8]) -> serde_json::Result<Vec<Sidecar>> {
        let mut sidecars = Vec::new();
        for line in serde_json::Deserializer::from_slice(lines).into_iter::<Line>() {
            let line = line?;
            self.info = line.commit_info.or(self.info.take());
            self.protocol = line.protocol.or(self.protocol.take());
            self.metadata = line.meta_data.or(self.metadata.take());
            self.txns.extend(line.txn);
            self.domains.extend(line.domain_metadata);
            self.removes.extend(line.remove);
            self.adds.extend(line.add);
            sidecars.extend(line.sidecar);
        }
        Ok(sidecars)
    }

    /// The text of a commit file, with one action on each line.
    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write_lines(&mut out, "commitInfo", &self.info);
        write_lines(&mut out, "protocol", &self.protocol);
        write_lines(&mut out, "metaData", &self.metadata);
        write_lines(&mut out, "txn", &self.txns);
        write_lines(&mut out, "domainMetadata", &self.domains);
        write_lines(&mut out, "remove", &self.removes);
        write_lines(&mut out, "add", &self.adds);
        out
    }

    /// How many actions there are, not counting `commitInfo`.
    pub fn count(&self) -> usize {
        usize::from(self.protocol.is_some())
            + usize::from(self.metadata.is_some())
            + self.txns.len()
            + self.domains.len()
            + self.removes.len()
            + self.adds.len()
    }

    /// Whether any action changes the table's rows, and does not only move them.
    pub fn changes_data(&self) -> bool {
        self.adds.iter().any(|add| add.data_change)
            || self.removes.iter().any(|remove| remove.data_change)
    }

    /// The value of a tag in `commitInfo`.
    pub fn tag(&self, name: &str) -> Option<&str> {
        self.info.as_ref()?["tags"][name].as_str()
    }
}

/// Writes the line `{"<name>": <action>}` for each action.
fn write_lines<T: Serialize>(out: &mut Vec<u8>, name: &str, actions: impl IntoIterator<Item = T>) {
    for action in actions {
        let line = BTreeMap::from([(name, action)]);
        serde_json::to_writer(&mut *out, &line).expect("actions have only string keys");
        out.push(b'\n');
    }
}

/// Reads `null` as an empty collection, since some writers give one for the other.
fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Reads a map of strings, and leaves out the entries whose value is `null`.
fn without_nulls<'de, D: Deserializer<'de>>(input: D) -> Result<Tags, D::Error> {
    let map: BTreeMap<String, Option<String>> = null_as_default(input)?;
    Ok(map.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> Actions {
        let mut actions = Actions::default();
        actions.read_json(lines.as_bytes()).unwrap();
        actions
    }

    #[test]
    fn counts_the_known_actions_but_commit_info() {
        let cases = [
            (r#"{"commitInfo":{}}"#, 0),
            (r#"{"cdc":{"path":"a"}}"#, 0),
            (r#"{"txn":{"appId":"a","version":1}}"#, 1),
            (r#"{"add":{"path":"a","size":1}} {"remove":{"path":"b"}}"#, 2),
        ];
        for (lines, count) in cases {
            assert_eq!(read(lines).count(), count, "{lines}");
        }
    }

    #[test]
    fn reads_null_as_absent() {
        let line = r#"{"add":{"path":"a","size":1,"partitionValues":null,"tags":{"x":null}}}"#;
        let expected = Add { path: "a".into(), size: 1, ..Add::default() };
        assert_eq!(read(line).adds, [expected]);
    }
}
