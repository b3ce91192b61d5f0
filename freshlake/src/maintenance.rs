//! A table's deletes, updates, compaction, vacuum and checks.

use freshlake_committer::internal as committer;
use freshlake_core::internal::verify::verify;

use crate::{
    CompactOptions, CompactionPlan, CompactionReport, EditReport, Expr, PendingEdit, Result, Table,
    VacuumOptions, VacuumReport, VerifyReport,
};

fn named(set: impl IntoIterator<Item = (impl Into<String>, Expr)>) -> Vec<(String, Expr)> {
    set.into_iter().map(|(column, value)| (column.into(), value)).collect()
}

impl Table {
    /// Deletes the committed rows for which `filter` is true. It survives concurrent compactions,
    /// and plans again, up to ten times, if another commit changes one of its rows.
    pub async fn delete(&self, filter: Expr) -> Result<EditReport> {
        committer::edit(&self.lake, &filter, None).await
    }

    /// Sets columns of the committed rows for which `filter` is true. Every value is computed from
    /// the old row. Key and partition columns cannot be set. Conflicts are as for [`delete`](Self::delete).
    pub async fn update(
        &self,
        set: impl IntoIterator<Item = (impl Into<String>, Expr)>,
        filter: Expr,
    ) -> Result<EditReport> {
        committer::edit(&self.lake, &filter, Some(&named(set))).await
    }

    /// The first step of [`delete`](Self::delete), for a caller that handles conflicts itself.
    pub async fn plan_delete(&self, filter: Expr) -> Result<PendingEdit> {
        committer::plan_edit(&self.lake, &filter, None).await
    }

    /// The first step of [`update`](Self::update), for a caller that handles conflicts itself.
    pub async fn plan_update(
        &self,
        set: impl IntoIterator<Item = (impl Into<String>, Expr)>,
        filter: Expr,
    ) -> Result<PendingEdit> {
        committer::plan_edit(&self.lake, &filter, Some(&named(set))).await
    }

    /// Rewrites small and much-deleted files, in as many commits as that takes. No row changes, and
    /// writers, deletes and updates go on meanwhile.
    pub async fn compact(&self, options: CompactOptions) -> Result<CompactionReport> {
        committer::compact(&self.lake, &options, None).await
    }

    /// Chooses the files for one commit of [`compact`](Self::compact), to be run and then committed.
    pub async fn plan_compaction(&self, options: CompactOptions) -> Result<CompactionPlan> {
        committer::plan_compaction(&self.lake, self.lake.refresh().await?, &options, None)
    }

    /// Removes the files that no retained version needs, and log entries older than the table's
    /// `delta.logRetentionDuration`.
    pub async fn vacuum(&self, options: VacuumOptions) -> Result<VacuumReport> {
        committer::vacuum(&self.lake, &options).await
    }

    /// Reads all of the latest version from storage, and checks it against the log.
    pub async fn verify(&self) -> Result<VerifyReport> {
        self.lake.refresh().await?;
        verify(&self.lake.uncached()).await
    }
}
