//! The rows that a table refuses for the cells that they lack, or for their kind.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Field;
use freshlake_store_api::RowKind;

use super::TableConfig;
use super::marker::LeftOut;
use super::write_batch::BatchParts;
use crate::base::RowProblem;

/// Why a column must have a value.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Key,
    Sequence,
    NotNull,
}

impl Need {
    fn of(field: &Field, config: &TableConfig) -> Option<Self> {
        if config.key().contains(field.name()) {
            Some(Self::Key)
        } else if config.sequence_column() == Some(field.name()) {
            Some(Self::Sequence)
        } else {
            (!field.is_nullable()).then_some(Self::NotNull)
        }
    }

    fn problem_of_null(self, column: String) -> RowProblem {
        match self {
            Self::Key => RowProblem::NullKey { column },
            Self::Sequence => RowProblem::NullSequence { column },
            Self::NotNull => RowProblem::Null { column },
        }
    }
}

/// Each problem with its row, column by column. `columns` are the batch's, in any types.
///
/// It is lazy, so a caller that needs only the first does not pay for the rest.
pub fn refused_rows<'a>(
    batch: &'a BatchParts,
    columns: &'a RecordBatch,
    config: &'a TableConfig,
) -> impl Iterator<Item = (usize, RowProblem)> + 'a {
    let fields = config.schema().fields().iter();
    let needed = fields.filter_map(|field| Some((field.name(), Need::of(field, config)?)));
    let lacking = needed.flat_map(|(name, need)| lacking_cells(batch, columns, name, need));
    lacking.chain(old_images_in_sums(batch, config))
}

fn lacking_cells<'a>(
    batch: &'a BatchParts,
    columns: &'a RecordBatch,
    name: &'a str,
    need: Need,
) -> impl Iterator<Item = (usize, RowProblem)> + 'a {
    let left_out = batch.left_out(name);
    let with_nulls = columns.column_by_name(name).filter(|array| array.null_count() > 0);
    let is_complete = with_nulls.is_none() && matches!(left_out, LeftOut::None);
    let suspects = if is_complete { 0..0 } else { 0..columns.num_rows() };

    // A delete needs only its key.
    let bound = suspects.filter(move |&row| need == Need::Key || batch.kind(row).is_upsert());
    bound.filter_map(move |row| {
        if left_out.contains(row) {
            return Some((row, RowProblem::LeftOut { column: name.into() }));
        }
        with_nulls?.is_null(row).then(|| (row, need.problem_of_null(name.into())))
    })
}

fn old_images_in_sums<'a>(
    batch: &'a BatchParts,
    config: &TableConfig,
) -> impl Iterator<Item = (usize, RowProblem)> + 'a {
    let kinds = batch.kinds.as_deref().filter(|_| config.internal.rules.has_sum());
    let numbered = kinds.unwrap_or_default().iter().enumerate();
    let old_images = numbered.filter(|&(_, &kind)| kind == RowKind::UpdateBefore);
    old_images.map(|(row, _)| (row, RowProblem::UpdateBeforeWithSum))
}
