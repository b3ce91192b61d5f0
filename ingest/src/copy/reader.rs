//! All that comes before a commit: finding the position, fitting the target's columns, and staging
//! what the source has since. It changes no row, so it can fail or be cancelled at any point.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshlake::arrow::datatypes::{DataType, Field, Fields, Schema};
use freshlake::futures::TryStreamExt;
use freshlake::{ChangeFeed, ErrorKind, FeedOptions, ReadView, Staged, TableConfig, Version};

use super::column_ids::{Mismatch, compare};
use super::column_mapping::is_mapped;
use super::columns::{Plan, is_same_definition};
use super::position::Position;
use super::rows::{AFTER, Changes, Mapping, is_computed};
use super::stager::Stager;
use super::{Context, SOURCE, needs_baseline};
use crate::decode::compute;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::message::{Message, Remedy};
use crate::resume::stored;

const DEFAULT_COMMIT_ROWS: u64 = 1_000_000;
const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_MEMORY_BYTES: u64 = 256 << 20;
const PAGE_CHANGES: usize = 16_384;
const PAGE_BYTES: u64 = 4 << 20;

/// What a run knows that the target does not.
#[derive(Clone, Copy)]
pub struct Request {
    /// A new baseline is to replace the target's rows.
    pub overwrites: bool,
    pub quiet: Option<Quiet>,
    /// The rows that the run has committed, for reports of progress.
    pub rows_before: u64,
}

/// The versions after the position are known to change no row, up to this one.
#[derive(Clone, Copy)]
pub struct Quiet {
    pub through: Version,
    pub since: Instant,
}

/// What one commit would hold.
pub struct Step {
    /// Where the target stood.
    pub position: Position,
    /// The version of the source that the target equals after the commit.
    pub through: Version,
    /// The source's latest version when the step began.
    pub latest: Version,
    pub values: Vec<Staged>,
    pub rows: u64,
    /// Otherwise its commit would only move the position, and can wait.
    pub must_commit: bool,
    /// The definition that the rows were staged for.
    pub target: Arc<TableConfig>,
}

pub struct Reader<'a> {
    pub context: &'a Context<'a>,
    pub request: Request,
}

impl Reader<'_> {
    pub async fn read(&self) -> Result<Step> {
        loop {
            if let Some(step) = self.read_once().await? {
                return Ok(step);
            }
        }
    }

    /// Gives `None` if the source was altered meanwhile.
    async fn read_once(&self) -> Result<Option<Step>> {
        // The target comes first, so that a position that another run has set is never ahead of the view.
        let target = self.context.target.snapshot().await?;
        stored::check_format(&target)?;
        let view = self.context.source.view().await.map_err(source_failure)?;
        let latest = view.snapshot().version();
        let position = Position::read(&target, view.snapshot().config().id());
        let start = self.start(&position, latest)?;

        let mut step = Step {
            position,
            through: latest,
            latest,
            values: Vec::new(),
            rows: 0,
            must_commit: false,
            target: target.config().clone(),
        };
        match start {
            None => self.read_baseline(&view, &mut step).await?,
            Some(start) if start == latest => {}
            Some(start) => return self.read_changes(view.snapshot().config(), start, step).await,
        }
        Ok(Some(step))
    }

    /// The version whose rows the target has, or `None` if it needs a baseline.
    fn start(&self, position: &Position, latest: Version) -> Result<Option<Version>> {
        if self.request.overwrites {
            return Ok(None);
        }
        if position.has_other_source() {
            return Err(needs_baseline(
                "the table is a copy of another table, or its source was deleted and made again",
            ));
        }
        let Some(version) = position.version() else { return Ok(None) };
        if version > latest {
            return Err(needs_baseline(format!(
                "the table has version {version} of its source, but the source now ends at version {latest}"
            )));
        }
        Ok(Some(self.request.quiet.map_or(version, |quiet| quiet.through.max(version))))
    }

    async fn read_baseline(&self, view: &ReadView, step: &mut Step) -> Result<()> {
        let source = view.snapshot().config();
        let plan = self.plan(source.schema().fields(), &step.target)?;
        let mapping = self.fit_target(plan, source, step).await?;

        let version = step.latest;
        let mut stager = Stager::new(self.context.target, self.memory_bytes());
        let mut batches = view.scan().stream()?;
        while let Some(batch) = batches.try_next().await? {
            step.rows += batch.num_rows() as u64;
            let rows = off_runtime(&mapping, move |mapping| mapping.rows(&batch, version)).await?;
            stager.add_at_once(rows).await.map_err(|error| write_failure(error, version))?;
            self.tell_progress(step.rows);
        }
        step.values = stager.finish().await?;
        step.must_commit = true;
        Ok(())
    }

    async fn read_changes(
        &self,
        source: &TableConfig,
        start: Version,
        mut step: Step,
    ) -> Result<Option<Step>> {
        let options = FeedOptions::new()
            .start_at(start.next())
            .end_at(step.latest)
            .max_changes(PAGE_CHANGES)
            .max_page_bytes(PAGE_BYTES.min(self.memory_bytes() / 4));
        let feed = self.context.source.changes(options).await.map_err(source_failure)?;
        if self.is_altered(source) {
            return Ok(None);
        }

        let plan = self.plan(&columns_of(&feed, source), &step.target)?;
        // The check of the columns compares them with those at the position. So once the target has
        // followed a rewrite, the position must pass that in the same step.
        step.must_commit = source.generation_start() > start;
        // Under column mapping, a column can be replaced while the schema stays the same.
        if step.must_commit || !plan.added.is_empty() || is_mapped(source) {
            self.check_column_ids(source, start, &step.target).await?;
        }
        let mapping = self.fit_target(plan, source, &mut step).await?;
        self.stage_changes(feed, source, &mapping, step).await
    }

    async fn stage_changes(
        &self,
        mut feed: ChangeFeed,
        source: &TableConfig,
        mapping: &Arc<Mapping>,
        mut step: Step,
    ) -> Result<Option<Step>> {
        let started = Instant::now();
        let mut stager = Stager::new(self.context.target, self.memory_bytes());
        // The version being staged. Its rows count for the step only once it has ended.
        let mut current = None;
        let mut rows_read = 0;
        let mut has_checked_deletes = false;

        'pages: while let Some(page) = feed.next_page().await.map_err(source_failure)? {
            if self.is_altered(source) {
                return Ok(None);
            }
            for changes in Changes::by_version(&page.changes) {
                let version = changes.version;
                let mut ends_before = false;
                if let Some(ended) = current.replace(version)
                    && ended != version
                {
                    stager.end_version().await.map_err(|error| write_failure(error, ended))?;
                    step.rows = rows_read;
                    ends_before =
                        step.rows > 0 && !step.must_commit && self.is_due(step.rows, started);
                }
                if !mapping.trusts_deletes() && !changes.are_all_inserts() {
                    if step.rows > 0 {
                        // The versions before it are committed first, and the next step checks it.
                        ends_before = true;
                    } else if !has_checked_deletes {
                        self.check_deletes(version, mapping, &step.position).await?;
                        has_checked_deletes = true;
                    }
                }
                if ends_before {
                    step.through = version.previous().unwrap_or_default();
                    break 'pages;
                }

                rows_read += changes.count();
                stage(changes, mapping, &mut stager).await?;
            }
            self.tell_progress(rows_read);
        }

        if let Some(ended) = current
            && step.through == step.latest
        {
            stager.end_version().await.map_err(|error| write_failure(error, ended))?;
            step.rows = rows_read;
        }
        self.tell_progress(step.rows);
        step.values = stager.finish().await?;
        step.must_commit |= step.rows > 0;
        Ok(Some(step))
    }

    /// Fails unless the target, which has the version before this one, can follow its deletes by key.
    async fn check_deletes(
        &self,
        version: Version,
        mapping: &Mapping,
        position: &Position,
    ) -> Result<()> {
        if !mapping.takes_deletes() {
            return Err(cannot_delete(version));
        }
        let target = self.context.target.view().await?;
        if !position.is_current(target.snapshot()) {
            // Another run has overtaken this step, so its commit will not land.
            return Ok(());
        }

        // The target has one row of each key, so it has fewer rows if a key repeats in the source.
        let before = version.previous().unwrap_or_default();
        let source = self.context.source.view_at(before).await.map_err(source_failure)?;
        let source_rows = source.scan().count().await.map_err(source_failure)?;
        let target_rows = target.scan().count().await?;
        if target_rows >= source_rows {
            return Ok(());
        }
        Err(needs_baseline(format!(
            "version {version} of the source deletes or updates rows, but the table has only {target_rows} of the source's {source_rows} rows before it; if its key is not unique in the source, a delete by that key could lose a row"
        )))
    }

    /// A feed's pages have the columns that the source's handle saw last, which must be those planned for.
    fn is_altered(&self, source: &TableConfig) -> bool {
        !is_same_definition(&self.context.source.config(), source)
    }

    fn is_due(&self, rows: u64, started: Instant) -> bool {
        let options = &self.context.options;
        rows >= options.commit_rows.unwrap_or(DEFAULT_COMMIT_ROWS)
            || started.elapsed() >= options.commit_interval.unwrap_or(DEFAULT_COMMIT_INTERVAL)
            || self.context.stop.is_stopped()
    }

    fn memory_bytes(&self) -> u64 {
        self.context.options.memory_budget_bytes.unwrap_or(DEFAULT_MEMORY_BYTES)
    }

    fn tell_progress(&self, rows: u64) {
        self.context.monitor.update(|status| status.lag_rows = rows);
        let rows = self.request.rows_before + rows;
        self.context.observer.tell(Event::Progress { bytes_read: 0, rows });
    }

    fn plan(&self, source: &Fields, target: &TableConfig) -> Result<Plan> {
        let options = &self.context.options;
        let columns = target.schema().fields();
        let is_computed = |name: &str| is_computed(name, &options.computed);
        let mut plan = Plan::new(source, columns, target.key(), is_computed)
            .map_err(|message| Error::columns(SOURCE, message))?;

        // Expressions may also read the columns that the target is about to gain.
        let mut known = columns.to_vec();
        known.extend(source.iter().filter(|field| columns.find(field.name()).is_none()).cloned());
        for field in
            compute::fields(&options.computed, &Schema::new(known), compute::Metadata::default())?
        {
            if !options.evolves {
                let text = format!("the target lacks the computed column `{}`", field.name());
                let message = Message::with_remedy(text, Remedy::AddComputedColumn);
                return Err(Error::columns(SOURCE, message));
            }
            plan.add(&[], &field);
        }
        Ok(plan)
    }

    /// A rename or a drop shows as no change, so equal names alone do not prove equal values.
    async fn check_column_ids(
        &self,
        source: &TableConfig,
        start: Version,
        target: &TableConfig,
    ) -> Result<()> {
        let earlier = self.context.source.view_at(start).await.map_err(source_failure)?;
        match compare(earlier.snapshot().config(), source, target.schema()) {
            None => Ok(()),
            Some(Mismatch::PlacesChanged) => Err(needs_baseline(
                "the source has dropped or moved a column or a field, or given its name to another, so the table may have the wrong values under a name",
            )),
            Some(Mismatch::NameReused(name)) => Err(needs_baseline(format!(
                "the source has given the name `{name}` to another column, so the table has the wrong values under it"
            ))),
            Some(Mismatch::ValuesMissing(name)) => Err(needs_baseline(format!(
                "the table lacks the source's column `{name}`, in which the rows that it has copied have values"
            ))),
        }
    }

    /// Alters the target as planned, and gives the mapping to the columns that it then has.
    async fn fit_target(
        &self,
        plan: Plan,
        source: &TableConfig,
        step: &mut Step,
    ) -> Result<Arc<Mapping>> {
        let Context { target, observer, options, .. } = self.context;
        if let Some(alteration) = plan.alteration {
            target.alter(alteration).await.map_err(alter_failure)?;
            step.target = target.config();
        }
        if !plan.added.is_empty() {
            observer.tell(Event::ColumnsAdded { columns: Schema::new(plan.added) });
        }
        if !plan.widened.is_empty() {
            observer.tell(Event::ColumnsWidened { columns: Schema::new(plan.widened) });
        }
        Ok(Arc::new(Mapping::new(source, &step.target, &options.computed)?))
    }
}

async fn stage(changes: Changes, mapping: &Arc<Mapping>, stager: &mut Stager) -> Result<()> {
    let version = changes.version;
    let writes = off_runtime(mapping, move |mapping| mapping.writes(&changes)).await?;
    if let Some(keys) = writes.removed {
        stager.remove(keys).await.map_err(|error| write_failure(error, version))?;
    }
    stager.add(writes.added).await.map_err(|error| write_failure(error, version))
}

async fn off_runtime<T: Send + 'static>(
    mapping: &Arc<Mapping>,
    work: impl FnOnce(&Mapping) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mapping = mapping.clone();
    let done = tokio::task::spawn_blocking(move || work(&mapping)).await;
    done.map_err(|_| Error::ReaderFailed { input: SOURCE.into() })?
}

/// The source's columns in the types of the feed, which are wider if a restore has narrowed them.
fn columns_of(feed: &ChangeFeed, source: &TableConfig) -> Fields {
    let columns = source.schema().fields();
    let DataType::Struct(images) = feed.schema().field(AFTER).data_type() else {
        return columns.clone();
    };
    let mut widest: Vec<Field> = Vec::new();
    for (column, image) in columns.iter().zip(images.iter()) {
        widest.push(column.as_ref().clone().with_data_type(image.data_type().clone()));
    }
    widest.into()
}

fn source_failure(error: freshlake::Error) -> Error {
    match error {
        freshlake::Error::HistoryGone { version, .. }
        | freshlake::Error::VersionUnavailable { version, .. } => needs_baseline(format!(
            "the source no longer has the changes of its version {version}, which a vacuum has removed"
        )),
        freshlake::Error::TableReplaced { .. } => {
            needs_baseline("the source was deleted, or deleted and made again")
        }
        other => other.into(),
    }
}

/// A refused row's number is that in a batch, which tells the user nothing. Its version does.
fn write_failure(error: freshlake::Error, version: Version) -> Error {
    match error {
        freshlake::Error::InvalidRow { problem, .. } => {
            let text = format!("in a row of version {version}, {problem}");
            Error::columns(SOURCE, Message::new(text))
        }
        other => other.into(),
    }
}

/// A failure of storage stays one, so that it can be outlasted.
fn alter_failure(error: freshlake::Error) -> Error {
    match error.kind() {
        ErrorKind::Input | ErrorKind::Unsupported => {
            Error::Evolve { input: SOURCE.into(), source: Box::new(error) }
        }
        _ => error.into(),
    }
}

fn cannot_delete(version: Version) -> Error {
    needs_baseline(format!(
        "version {version} of the source deletes or updates rows, which a table without a key cannot follow"
    ))
}
