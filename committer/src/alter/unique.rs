//! Checking that a table's rows have no null and no repeated key, before it is given that key.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::{DataFile, KEYING_TAG};
use freshlake_core::internal::error::invalid_definition;
use freshlake_core::internal::generation::{named_as_in, with_columns};
use freshlake_core::internal::index::KeyIndex;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::parquet::footer::row_count;
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::routing::bucket_of_key;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::{deletion_vector, stored};
use freshlake_core::{Error, Result, TableConfig};
use freshlake_store_api::internal::{Key, Keys};
use futures::TryStreamExt;

/// About how many keys are in memory at once. More are checked in several passes, by their hash.
const KEYS_PER_PASS: u64 = 8 << 20;

/// The keying of an append table.
const NO_KEYING: &str = "00000000/1/hash";

#[derive(Default)]
pub struct UniqueKeys {
    /// The last version that has passed.
    checked: Option<Arc<State>>,
}

impl UniqueKeys {
    /// A later call reads only the files that have changed, and seeks their keys in the others.
    pub async fn check(
        &mut self,
        lake: &Lake,
        base: &Arc<State>,
        config: &Arc<TableConfig>,
    ) -> Result<()> {
        let earlier =
            self.checked.as_ref().filter(|earlier| Arc::ptr_eq(earlier.config(), base.config()));
        let is_checked = |file: &Arc<DataFile>| {
            let then = earlier.and_then(|earlier| earlier.file(&file.path));
            then.is_some_and(|then| then.has_dv(file.add.deletion_vector.as_ref()))
        };
        let (checked, unchecked): (Vec<_>, Vec<_>) = base.files().cloned().partition(is_checked);

        let rows = Rows::new(lake, base.config(), config)?;
        let mut count = 0;
        for file in &unchecked {
            count += row_count(lake, file).await?;
        }
        let passes = count.div_ceil(KEYS_PER_PASS) as u32;
        for pass in 0..passes {
            let keys = rows.keys(&unchecked, move |key| bucket_of_key(key, passes) == pass).await?;
            let keys = Arc::new(
                tasks::cpu(keys.bytes(), move || Ok(keys.take(&keys.sorted_rows()))).await?,
            );
            if let Some(row) = (1..keys.len()).find(|&row| keys.get(row) == keys.get(row - 1)) {
                return Err(rows.repeated(&unchecked, keys.get(row)).await?);
            }
            if let Some(row) = rows.first_found(&checked, &keys).await? {
                return Err(rows.repeated(&unchecked, keys.get(row)).await?);
            }
        }
        self.checked = Some(base.clone());
        Ok(())
    }
}

/// Reads the key's columns from the table's files.
struct Rows<'a> {
    lake: &'a Lake,
    /// The key's columns, as the caller names them.
    key: &'a [String],
    /// It has the key, under the names that the files have, and allows nulls in it.
    reading: Arc<TableConfig>,
    columns: SchemaRef,
}

impl<'a> Rows<'a> {
    fn new(lake: &'a Lake, before: &TableConfig, config: &'a Arc<TableConfig>) -> Result<Self> {
        let named = named_as_in(config, before)?;
        let nullable = named
            .schema()
            .fields()
            .iter()
            .map(|field| Arc::new(field.as_ref().clone().with_nullable(true)));
        let reading = with_columns(&named, nullable.collect())?;
        let columns = reading.key_schema().clone();
        Ok(Self { lake, key: config.key(), reading, columns })
    }

    fn read(&self, files: &[Arc<DataFile>]) -> Stream<RecordBatch> {
        let open = |file: &Arc<DataFile>| {
            let lake = self.lake.clone();
            let config = self.reading.clone();
            let columns = self.columns.clone();
            let file = file.clone();
            tasks::lazy(async move {
                let deleted =
                    deletion_vector::load(&lake, file.add.deletion_vector.as_ref()).await?;
                let reader =
                    FileReader::open(&lake, &config, &file, &columns, &Counters::default()).await?;
                Ok(reader.read_live(deleted))
            })
        };
        stored::concat(files.iter().map(open).collect())
    }

    /// The wanted keys of the live rows. Fails at a null.
    async fn keys(
        &self,
        files: &[Arc<DataFile>],
        is_wanted: impl Fn(Key<'_>) -> bool,
    ) -> Result<Keys> {
        let mut keys = Keys::default();
        let mut batches = self.read(files);
        while let Some(batch) = batches.try_next().await? {
            if let Some(column) = batch.columns().iter().position(|column| column.null_count() > 0)
            {
                let reason =
                    "some row has null in this key column; delete or update those rows first";
                return Err(invalid_definition(&self.key[column], reason));
            }
            for key in Keys::encode(batch.columns())?.iter().filter(|&key| is_wanted(key)) {
                keys.push(key);
            }
        }
        Ok(keys)
    }

    /// The index of one of some sorted, distinct keys that a live row of these files has.
    async fn first_found(
        &self,
        files: &[Arc<DataFile>],
        keys: &Arc<Keys>,
    ) -> Result<Option<usize>> {
        let index = KeyIndex::for_reads(self.lake, &self.reading);
        for file in files {
            // The index must not remember these runs under the name of a file with no key.
            let mut add = file.add.clone();
            add.tags.entry(KEYING_TAG.into()).or_insert_with(|| NO_KEYING.into());
            let file = Arc::new(DataFile::new(add, &self.reading)?);

            let deleted =
                deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()).await?;
            let matches = index.locate_each(&file, keys).await?;
            if let Some(live) = matches.iter().find(|found| !deleted.contains(found.position)) {
                return Ok(Some(live.key as usize));
            }
        }
        Ok(None)
    }

    /// The error that names a repeated key by its values.
    async fn repeated(&self, files: &[Arc<DataFile>], key: Key<'_>) -> Result<Error> {
        let mut values = Vec::new();
        let mut batches = self.read(files);
        while values.is_empty()
            && let Some(batch) = batches.try_next().await?
        {
            let Some(row) = Keys::encode(batch.columns())?.iter().position(|found| found == key)
            else {
                continue;
            };
            for (name, column) in self.key.iter().zip(batch.columns()) {
                values.push(format!(
                    "{name} = {}",
                    array_value_to_string(column, row)?.escape_debug()
                ));
            }
        }
        let reason = format!(
            "several rows have {}; delete all but one of them, or choose another key",
            values.join(", ")
        );
        Ok(invalid_definition("key", reason))
    }
}
