//! Decides from a partition's folder whether a feed shows its changes.

use std::collections::{BTreeMap, BTreeSet};

use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::partition::{PartitionValues, folder_of_values};
use freshlake_core::{Result, TableConfig};

pub struct PartitionFilter {
    /// For each filtered column, the folder names that pass, such as `region=eu`.
    folders_by_column: Vec<Vec<String>>,
}

impl PartitionFilter {
    /// Fails if a column is not a partition column, or a value does not fit its column's type.
    pub fn new(
        config: &TableConfig,
        values_by_column: &BTreeMap<String, BTreeSet<String>>,
    ) -> Result<Self> {
        let mut folders_by_column = Vec::new();
        for (column, values) in values_by_column {
            folders_by_column.push(folder_names(config, column, values)?);
        }
        Ok(Self { folders_by_column })
    }

    /// Whether a partition, such as `region=eu/day=1`, has a passing value in every filtered column.
    pub fn keeps(&self, partition: &str) -> bool {
        self.folders_by_column.iter().all(|passing| {
            partition.split('/').any(|folder| passing.iter().any(|name| name == folder))
        })
    }
}

fn folder_names(
    config: &TableConfig,
    column: &str,
    values: &BTreeSet<String>,
) -> Result<Vec<String>> {
    let partition_fields = &config.internal.partition_fields;
    let Some(field) = partition_fields.iter().find(|field| field.name() == column) else {
        return Err(invalid_argument(format!("`{column}` is not a partition column")));
    };

    let mut names = Vec::new();
    for value in values {
        let partition = PartitionValues::from([(column.to_string(), Some(value.clone()))]);
        let name = folder_of_values(std::slice::from_ref(field), &partition)
            .map_err(|_| invalid_argument(format!("`{value}` is not a value of `{column}`")))?;
        names.push(name);
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_needs_one_passing_value_in_every_filtered_column() {
        let regions = vec!["region=eu".to_string(), "region=us".to_string()];
        let days = vec!["day=1".to_string()];
        let filter = PartitionFilter { folders_by_column: vec![days, regions] };

        let cases = [
            ("region=eu/day=1", true),
            ("region=us/day=1/hour=5", true),
            ("region=asia/day=1", false),
            ("region=eu/day=2", false),
            ("region=eu/day=10", false),
        ];
        for (partition, expected) in cases {
            assert_eq!(filter.keeps(partition), expected, "{partition}");
        }
    }

    #[test]
    fn an_empty_filter_keeps_everything() {
        let filter = PartitionFilter { folders_by_column: Vec::new() };
        assert!(filter.keeps(""));
        assert!(filter.keeps("region=eu"));
    }
}
