//! The files that differ between two versions: added, removed, or given another deletion vector.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::unsupported;
use freshlake_core::internal::generation::named_as_in;
use freshlake_core::internal::log::action::{Actions, Add, Remove};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::state::State;
use freshlake_core::{Result, TableConfig};

/// One file's entry in each of two versions, or `None` where the version lacks the file.
pub struct TouchedFile {
    /// Reads the file as the feed's columns.
    pub config: Arc<TableConfig>,
    pub before: Option<Arc<DataFile>>,
    pub after: Option<Arc<DataFile>>,
}

type FilesByPath = BTreeMap<Arc<str>, TouchedFile>;

/// The touched files of one difference, in the order of their partitions' folders.
#[derive(Default)]
pub struct TouchedFiles {
    by_partition: BTreeMap<Arc<str>, FilesByPath>,
}

impl TouchedFiles {
    /// The files that one commit's actions name.
    ///
    /// Returns `None` unless the commit and all its files are provably Freshlake's own. Only then
    /// are the actions known to describe each file's earlier state in full.
    pub fn from_footprint(actions: &Actions, config: &Arc<TableConfig>) -> Option<Self> {
        match Operation::of(actions)? {
            Operation::Create
            | Operation::AddColumns
            | Operation::SetProperties
            | Operation::Alter
            | Operation::Compact => {
                // These operations change no rows, so an entry that says otherwise is not trusted.
                return if actions.changes_data() { None } else { Some(Self::default()) };
            }
            Operation::Stream | Operation::Delete | Operation::Update => {}
            // It may change the definition, under which the entry's removes cannot be read.
            Operation::Overwrite | Operation::Restore => return None,
        }

        let mut touched = Self::default();
        for remove in &actions.removes {
            let file = own_file(add_undone_by(remove)?, config)?;
            let entry = touched.entry(&file, config);
            entry.before = Some(file);
        }
        for add in &actions.adds {
            let file = own_file(add.clone(), config)?;
            let entry = touched.entry(&file, config);
            entry.after = Some(file);
        }
        Some(touched)
    }

    /// Compares the file lists of two versions. `before` is `None` if the difference starts with
    /// the table's creation.
    pub fn between(
        before: Option<&State>,
        after: &State,
        config: &Arc<TableConfig>,
    ) -> Result<Self> {
        let mut touched = Self::default();

        if let Some(before) = before {
            check_partitioning(before, config)?;
            let config = &named_as_in(config, before.config())?;
            for file in before.files() {
                if !holds_unchanged(after, file) {
                    touched.entry(file, config).before = Some(file.clone());
                }
            }
        }

        check_partitioning(after, config)?;
        let config = &named_as_in(config, after.config())?;
        for file in after.files() {
            let is_unchanged = before.is_some_and(|before| holds_unchanged(before, file));
            if !is_unchanged {
                touched.entry(file, config).after = Some(file.clone());
            }
        }
        Ok(touched)
    }

    pub fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    /// Keeps only the partitions whose folder passes `keep`.
    pub fn retain_partitions(&mut self, keep: impl Fn(&str) -> bool) {
        self.by_partition.retain(|partition, _| keep(partition));
    }

    /// Makes all partitions one, with no name. A row that has moved between two is then one change.
    pub fn join_partitions(&mut self) {
        let files: FilesByPath =
            std::mem::take(&mut self.by_partition).into_values().flatten().collect();
        if !files.is_empty() {
            self.by_partition.insert("".into(), files);
        }
    }

    /// Removes the first partition, and returns its folder and its files in path order.
    pub fn pop_first_partition(&mut self) -> Option<(Arc<str>, Vec<TouchedFile>)> {
        let (partition, files) = self.by_partition.pop_first()?;
        Some((partition, files.into_values().collect()))
    }

    fn entry(&mut self, file: &DataFile, config: &Arc<TableConfig>) -> &mut TouchedFile {
        let files = self.by_partition.entry(file.partition.clone()).or_default();
        let untouched = || TouchedFile { config: config.clone(), before: None, after: None };
        files.entry(file.path.clone()).or_insert_with(untouched)
    }
}

/// Rebuilds the `add` action that a `remove` undoes, if the `remove` records enough of it.
fn add_undone_by(remove: &Remove) -> Option<Add> {
    Some(Add {
        path: remove.path.clone(),
        partition_values: remove.partition_values.clone()?,
        size: remove.size?,
        tags: remove.tags.clone(),
        deletion_vector: remove.deletion_vector.clone(),
        ..Add::default()
    })
}

/// The file of an `add` action, if Freshlake wrote it under the table's present partitioning.
fn own_file(add: Add, config: &TableConfig) -> Option<Arc<DataFile>> {
    let values = &add.partition_values;
    let columns = config.partition_by();
    let has_same_partitioning =
        values.len() == columns.len() && columns.iter().all(|name| values.contains_key(name));

    let file = DataFile::new(add, config).ok()?;
    (has_same_partitioning && file.is_ours()).then(|| Arc::new(file))
}

/// Whether a version has this file, with the same deletion vector.
fn holds_unchanged(state: &State, file: &DataFile) -> bool {
    let deletion_vector = file.add.deletion_vector.as_ref();
    state.file(&file.path).is_some_and(|held| held.has_dv(deletion_vector))
}

/// Refuses a version whose files are partitioned by other columns than the table is now. Their
/// partition values could not be read with the present definition.
fn check_partitioning(state: &State, config: &TableConfig) -> Result<()> {
    if state.config().partition_by() != config.partition_by() && state.file_count() > 0 {
        return Err(unsupported(
            "list the changes of",
            "schema change",
            "another writer has partitioned it anew since these versions",
        ));
    }
    Ok(())
}
