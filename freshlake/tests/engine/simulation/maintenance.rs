//! The steps that edit, compact, vacuum and add columns.

use freshlake::{
    CompactOptions, ConflictRules, Error, Expr, PendingEdit, VacuumOptions, parse_schema,
};

use super::faults::Excuses;
use super::world::World;
use crate::support::changes::{RowChange, replay};
use crate::support::clock::HOUR;
use crate::support::filter::Filter;
use crate::support::fixture::Row;
use crate::support::model::Model;

/// Part of the reason for a conflict between two compactions of one file.
const LOST_TO_COMPACTION: &str = "compacted one of the same";

/// Work that is done but for its commit.
pub struct Pending<T> {
    work: T,
    excuses: Excuses,
}

impl<T> Pending<T> {
    fn new(work: T) -> Self {
        Self { work, excuses: Excuses::default() }
    }
}

/// The engine's plan for a delete or an update, and what the model expects of it.
pub struct PlannedEdit {
    edit: PendingEdit,
    effect: EditEffect,
}

/// The rows that an edit found, and what it makes of them. Every row ever written is distinct.
pub struct EditEffect {
    removed: Vec<Row>,
    added: Vec<Row>,
}

impl EditEffect {
    pub fn apply_to(self, model: &mut Model, version: u64) {
        let deletes = self.removed.into_iter().map(|row| RowChange::delete(version, row));
        let inserts = self.added.into_iter().map(|row| RowChange::insert(version, row));
        replay(&mut model.rows, deletes.chain(inserts).collect());
    }
}

impl World {
    /// Plans a delete or an update of the rows that match a random filter.
    pub async fn plan_edit(&mut self) {
        let filter = Filter::random(&mut self.rng, 0);
        let is_update = self.rng.bool();
        let removed = self.model().rows_matching(&filter);

        let mut added = Vec::new();
        let planned = if is_update {
            for row in &removed {
                added.push(Row { v: Some(row.v.unwrap_or(0) + 100), ..row.clone() });
            }
            let new_value = Expr::parse("coalesce(v, 0) + 100").unwrap();
            self.maintainer.plan_update([("v", new_value)], filter.expr()).await
        } else {
            self.maintainer.plan_delete(filter.expr()).await
        };

        if let Some(edit) = self.accept(planned, Excuses::default()) {
            let effect = EditEffect { removed, added };
            self.edits.push(Pending::new(PlannedEdit { edit, effect }));
        }
    }

    /// Commits a random one of the planned edits. It must conflict if and only if one of its rows
    /// is gone, and never because of a compaction.
    pub async fn commit_edit(&mut self) {
        if self.edits.is_empty() {
            return;
        }

        let index = self.rng.usize(..self.edits.len());
        let Pending { work: PlannedEdit { edit, effect }, excuses } = self.edits.swap_remove(index);
        let is_intact = effect.removed.iter().all(|row| self.model().rows.contains(row));
        let expected_rows = effect.removed.len() as u64;
        self.last_edit = Some(effect);

        match edit.commit(ConflictRules::new()).await {
            Ok(report) => assert!(is_intact && report.rows == expected_rows, "{}", self.context),
            Err(Error::Conflict { reason, .. }) => {
                let may_conflict = !is_intact || excuses.has_slept_through_vacuum;
                assert!(may_conflict, "{}: {reason}", self.context);
            }
            failed => {
                self.accept(failed, excuses);
            }
        }
    }

    /// Plans a compaction and writes its files, but does not commit it.
    pub async fn run_compaction(&mut self) {
        let result = match self.maintainer.plan_compaction(CompactOptions::new()).await {
            Ok(plan) => plan.run().await,
            Err(error) => Err(error),
        };

        if let Some(compaction) = self.accept(result, Excuses::default()) {
            self.compactions.push(Pending::new(compaction));
        }
    }

    /// Commits the newest compaction that is waiting. It may lose to another compaction of the same
    /// files, but never to a writer or an edit.
    pub async fn commit_compaction(&mut self) {
        let Some(Pending { work: compaction, excuses }) = self.compactions.pop() else { return };

        match compaction.commit(ConflictRules::new()).await {
            Err(Error::Conflict { reason, .. }) if reason.contains(LOST_TO_COMPACTION) => {}
            result => {
                self.accept(result, excuses);
            }
        }
    }

    /// Lets more than the retention pass, and vacuums. No storage call or view lasts that long, but
    /// writers, edits and compactions do, and may find their files gone.
    pub async fn vacuum(&mut self) {
        self.land_late_calls().await;
        self.views.clear();

        self.clock.advance(3 * HOUR);
        self.maintainer.vacuum(VacuumOptions::new().retain(2 * HOUR)).await.unwrap();
        self.has_vacuumed = true;

        for source in &mut self.sources {
            source.excuses.has_slept_through_vacuum = true;
        }
        for edit in &mut self.edits {
            edit.excuses.has_slept_through_vacuum = true;
        }
        for compaction in &mut self.compactions {
            compaction.excuses.has_slept_through_vacuum = true;
        }
    }

    /// Adds one of three columns, which the table may have already.
    pub async fn add_column(&mut self) {
        let schema = parse_schema(&format!("added_{} long", self.rng.u8(..3))).unwrap();
        self.maintainer.add_columns(schema.fields().clone()).await.unwrap();
    }
}
