//! Noticing that a sum was held at the bound of its type while a run wrote to the table.

use freshlake::{Aggregate, Table};

use crate::error::{Error, Result};
use crate::event::{NoticeKind, Observer};
use crate::message::Message;

/// The table's count of overflows at the start of a run.
pub struct Overflows {
    /// `None` if the table has no sum.
    at_start: Option<u64>,
}

impl Overflows {
    pub async fn watch(table: &Table) -> Result<Self> {
        if summed_columns(table.config().aggregates()).is_empty() {
            return Ok(Self { at_start: None });
        }
        let snapshot = table.snapshot().await?;
        Ok(Self { at_start: Some(snapshot.sum_overflows()) })
    }

    /// Fails if the count has risen. Call it after the run's last commit.
    pub fn check(&self, table: &Table) -> Result<()> {
        let Some(at_start) = self.at_start else { return Ok(()) };
        let additions = table.last_snapshot().sum_overflows().saturating_sub(at_start);
        if additions == 0 {
            return Ok(());
        }
        let columns = summed_columns(table.config().aggregates());
        Err(Error::SumOverflow { additions, columns })
    }

    /// For a run that ends with another error, since the next run would not see these overflows.
    pub fn warn(&self, table: &Table, observer: &Observer) {
        if let Err(overflow) = self.check(table) {
            observer.notice(NoticeKind::SumOverflow, Message::new(overflow.to_string()));
        }
    }
}

pub fn summed_columns(aggregates: &[(String, Aggregate)]) -> Vec<String> {
    let sums = aggregates.iter().filter(|(_, function)| *function == Aggregate::Sum);
    sums.map(|(column, _)| column.clone()).collect()
}
