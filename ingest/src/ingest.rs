//! The entry point: an ingest is set up step by step, and then run.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use freshlake::arrow::datatypes::Schema;
use freshlake::store::StoreFactory;
use freshlake::{Aggregate, Mode, Table};

use crate::error::{BadRow, OptionsError, Result};
use crate::event::{Event, Observer, Report};
use crate::input::{Input, Settings};
use crate::options::{Format, IngestOptions};
use crate::run::{self, Rejects, Setup, StopHandle};
use crate::source::{self, Source, survey};

/// One load of some files or pipes into a table.
///
/// Add the inputs, [infer a schema](Self::infer_schema) if the table is still to be made, and
/// [run](Self::run) it. The [crate's page](crate) has an example.
#[must_use]
pub struct Ingest {
    settings: Settings,
    sources: Vec<Box<dyn Source>>,
    setup: Setup,
}

impl Ingest {
    /// An ingest that has no inputs yet.
    ///
    /// # Errors
    ///
    /// [`Error::Options`](crate::Error::Options) if an option has a value that it cannot take, or
    /// does not go with another.
    pub fn new(options: IngestOptions) -> Result<Self> {
        let is_debezium = options.input.format == Some(Format::Debezium);
        if is_debezium && (options.op_column.is_some() || options.offset_column.is_some()) {
            return Err(OptionsError::ColumnsWithDebezium.into());
        }
        if !is_debezium && options.input.source_table.is_some() {
            return Err(OptionsError::SourceTableWithoutDebezium.into());
        }
        if options.reads_again && options.offset_column.is_some() {
            return Err(OptionsError::AgainWithOffsetColumn.into());
        }
        if options.commit_rows == Some(0) {
            let reason = "it must be at least 1".into();
            return Err(OptionsError::InvalidValue { option: "commit_rows", reason }.into());
        }
        Ok(Self {
            settings: Settings::new(&options.input)?,
            sources: Vec::new(),
            setup: Setup { options, ..Setup::default() },
        })
    }

    /// Adds a file or a named pipe, to be read after those added before. The path `-` is stdin.
    ///
    /// A file is read up to the size that it has now. What is appended later is for the next run.
    /// If its writer may be in the middle of a line, ask for
    /// [`whole_lines`](crate::InputOptions::whole_lines).
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`](crate::Error::Unreadable) if there is no such file, and
    /// [`OptionsError::Folder`] if it is a folder.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let input = Input::new(path.as_ref(), &self.settings)?;
        self.sources.push(source::of(input));
        Ok(())
    }

    /// Reports notes, warnings and progress to `observer`. Without one they are dropped, so set it
    /// before [`infer_schema`](Self::infer_schema).
    ///
    /// It is called from the run's task and from the threads that read, so it should not block.
    pub fn observer(mut self, observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.setup.observer = Observer::new(observer);
        self
    }

    /// Hands bad rows to `handler` and goes on. Without one, the first bad row ends the run.
    ///
    /// The handler gets each row before the table's position passes it, so after a kill it may get
    /// a row again, but never misses one. If it fails, the run ends with its error.
    pub fn rejects<F>(mut self, handler: F) -> Self
    where
        F: FnMut(&[BadRow]) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
        F: Send + Sync + 'static,
    {
        self.setup.rejects = Some(Rejects::new(Box::new(handler)));
        self
    }

    /// Holds uncommitted rows in this store, and not in memory. A durable one keeps a pipe's rows
    /// through a kill, and a log store shows uncommitted rows to other processes. Files resume
    /// without one.
    ///
    /// Unless the store says that it is volatile, the run owns the shards that it writes, and so
    /// cannot run beside another that does.
    pub fn store(mut self, store: Arc<dyn StoreFactory>) -> Self {
        self.setup.store = Some(store);
        self
    }

    /// Lets `handle`, or any clone of it, stop the run.
    pub fn stop_handle(mut self, handle: StopHandle) -> Self {
        self.setup.stop = handle;
        self
    }

    /// Chooses columns whose types hold the inputs' values unchanged, for a new table with this key.
    ///
    /// Files are read to their end. A pipe is judged by its first rows, which the run still gets.
    /// The call blocks its thread until then.
    ///
    /// # Errors
    ///
    /// [`Error::NoSchema`](crate::Error::NoSchema) if there is no good row,
    /// [`Error::Columns`](crate::Error::Columns) if a column's values have two readings,
    /// [`Error::Unreadable`](crate::Error::Unreadable) if an input cannot be opened, and
    /// [`Error::Options`](crate::Error::Options) if the options leave the columns in doubt.
    pub fn infer_schema(&mut self, key: &[String]) -> Result<Schema> {
        self.infer_schema_for_rules(key, None, &[])
    }

    /// Like [`infer_schema`](Self::infer_schema), for a new table with these merge rules.
    ///
    /// # Errors
    ///
    /// Also [`Error::NoSchema`](crate::Error::NoSchema) if the sequence column, or that of a `min`
    /// or `max`, would be a string though no input declares it so. Numbers and times that are
    /// stored as text compare wrongly.
    pub fn infer_schema_for_rules(
        &mut self,
        key: &[String],
        sequence_column: Option<&str>,
        aggregates: &[(String, Aggregate)],
    ) -> Result<Schema> {
        let mut ordered: Vec<&str> = sequence_column.into_iter().collect();
        for (column, function) in aggregates {
            if matches!(function, Aggregate::Min | Aggregate::Max) {
                ordered.push(column.as_str());
            }
        }
        let Setup { options, observer, .. } = &self.setup;
        survey::infer_schema(&mut self.sources, key, &ordered, options, observer)
    }

    /// Checks that the offset column fits a table of these columns. [`run`](Self::run) does so too; call
    /// this to find out before you create the table.
    ///
    /// # Errors
    ///
    /// [`Error::Options`](crate::Error::Options) if the offset column is missing or no integer.
    pub fn check_schema(&self, schema: &Schema) -> Result<()> {
        self.setup.check_offset_column(schema)
    }

    /// Checks that the options fit a table with this mode and these aggregates. [`run`](Self::run)
    /// does so too; call this to find out before you create the table.
    ///
    /// # Errors
    ///
    /// [`Error::Options`](crate::Error::Options) for [partial](IngestOptions::partial) rows in
    /// another mode than primary-key, and for Debezium events in a table with a sum.
    pub fn check_rules(&self, mode: Mode, aggregates: &[(String, Aggregate)]) -> Result<()> {
        let options = &self.setup.options;
        if options.is_partial && mode != Mode::PrimaryKey {
            return Err(OptionsError::PartialWithoutPrimaryKey { mode }.into());
        }
        if options.input.format == Some(Format::Debezium)
            && let Some(column) = run::summed_columns(aggregates).into_iter().next()
        {
            return Err(OptionsError::DebeziumWithSum { column }.into());
        }
        Ok(())
    }

    /// Writes the rows that the table lacks, input by input, and commits them. It must be called
    /// within a Tokio runtime.
    ///
    /// A file resumes where the table has it, so a second run adds no row twice, however the first
    /// one ended. A pipe is added whole, unless an [offset column](IngestOptions::offset_column)
    /// identifies its rows. While object storage is away, the run waits for up to ten minutes.
    ///
    /// If the run ends before a pipe does, a blocking thread stays behind to wait for that pipe, so
    /// end the runtime with `shutdown_background`.
    ///
    /// # Errors
    ///
    /// Any [`Error`](crate::Error). The rows before the failure are committed if the table still
    /// takes them, and [`Event::Finished`] then counts them. A run that is stopped before its last
    /// file's end gives [`Error::Stopped`](crate::Error::Stopped). One during which a sum
    /// overflows commits all its rows, and gives [`Error::SumOverflow`](crate::Error::SumOverflow).
    pub async fn run(mut self, table: &Table) -> Result<Report> {
        let config = table.config();
        self.check_schema(config.schema())?;
        self.check_rules(config.mode(), config.aggregates())?;

        let columns: Vec<String> = match &self.setup.options.input.columns {
            Some(columns) => columns.clone(),
            None => config.schema().fields().iter().map(|field| field.name().clone()).collect(),
        };
        for source in &mut self.sources {
            source.expect_columns(columns.clone());
        }
        run::run(table, self.sources, self.setup).await
    }
}

impl fmt::Debug for Ingest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<_> = self.sources.iter().map(|source| source.name()).collect();
        f.debug_struct("Ingest")
            .field("inputs", &inputs)
            .field("options", &self.setup.options)
            .finish_non_exhaustive()
    }
}
