//! Log actions, as the Delta protocol spells them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::table::partition::PartitionValues;

pub type Tags = BTreeMap<String, String>;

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
    pub schema_string: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "strings")]
    pub configuration: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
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
    #[serde(default, deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DvDescriptor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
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
    #[serde(default, deserialize_with = "strings", skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DvDescriptor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DvDescriptor {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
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
}

/// The actions of a commit or a checkpoint. Their order means nothing.
#[derive(Clone, Debug, Default)]
pub struct Actions {
    /// Writers put any JSON here.
    pub info: Option<Value>,
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub txns: Vec<Txn>,
    pub domains: Vec<DomainMetadata>,
    pub removes: Vec<Remove>,
    pub adds: Vec<Add>,
}

impl Actions {
    /// Adds the actions in these lines of JSON.
    pub fn read_json(&mut self, lines: &[u8]) -> serde_json::Result<()> {
        for line in serde_json::Deserializer::from_slice(lines).into_iter::<Line>() {
            let line = line?;
            self.info = line.commit_info.or(self.info.take());
            self.protocol = line.protocol.or(self.protocol.take());
            self.metadata = line.meta_data.or(self.metadata.take());
            self.txns.extend(line.txn);
            self.domains.extend(line.domain_metadata);
            self.removes.extend(line.remove);
            self.adds.extend(line.add);
        }
        Ok(())
    }

    /// One action a line.
    pub fn to_json(&self) -> Vec<u8> {
        fn lines<T: Serialize>(
            out: &mut Vec<u8>,
            name: &str,
            actions: impl IntoIterator<Item = T>,
        ) {
            for action in actions {
                serde_json::to_writer(&mut *out, &BTreeMap::from([(name, action)]))
                    .expect("actions have only string keys");
                out.push(b'\n');
            }
        }
        let mut out = Vec::new();
        lines(&mut out, "commitInfo", &self.info);
        lines(&mut out, "protocol", &self.protocol);
        lines(&mut out, "metaData", &self.metadata);
        lines(&mut out, "txn", &self.txns);
        lines(&mut out, "domainMetadata", &self.domains);
        lines(&mut out, "remove", &self.removes);
        lines(&mut out, "add", &self.adds);
        out
    }

    /// How many actions there are, but for the commit's description.
    pub fn count(&self) -> usize {
        usize::from(self.protocol.is_some())
            + usize::from(self.metadata.is_some())
            + self.txns.len()
            + self.domains.len()
            + self.removes.len()
            + self.adds.len()
    }

    /// A tag of the commit.
    pub fn tag(&self, name: &str) -> Option<&str> {
        self.info.as_ref()?["tags"][name].as_str()
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// A map without its null values.
fn strings<'de, D: Deserializer<'de>>(input: D) -> Result<Tags, D::Error> {
    let map: BTreeMap<String, Option<String>> = null_as_default(input)?;
    Ok(map.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}
