//! Some candidates' rows in memory, and the changes that they amount to.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray, UInt64Array, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use freshlake_core::internal::tasks;
use freshlake_core::{Result, Version};
use futures::TryStreamExt;

use crate::ChangeKind;
use crate::candidates::{Candidate, RowId};
use crate::cursor::Place;

/// Turns rows into bytes that are equal if the rows are, floats by their bits. None is persisted.
#[derive(Clone)]
pub struct Comparer(Arc<RowConverter>);

impl Comparer {
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(Arc::new(RowConverter::new(
            schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
        )?)))
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.0.convert_columns(batch.columns())?)
    }
}

/// A fetched batch's index, and a row of it.
pub type Pick = (usize, usize);

pub struct Change {
    pub before: Option<Pick>,
    pub after: Option<Pick>,
    pub place: Place,
    pub bytes: usize,
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (self.before, self.after) {
            (None, _) => ChangeKind::Insert,
            (_, None) => ChangeKind::Delete,
            _ => ChangeKind::Update,
        }
    }
}

#[derive(Default)]
pub struct Window {
    batches: Vec<(RecordBatch, Rows)>,
    pub changes: VecDeque<Change>,
}

impl Window {
    /// Reads these rows, each file once. Returns where each is.
    pub async fn fetch(
        candidates: &[Candidate],
        rows: &[RowId],
        comparer: &Comparer,
    ) -> Result<(Self, Vec<Pick>)> {
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_unstable_by_key(|&index| rows[index]);
        let read = |of_file: &[usize]| {
            let comparer = comparer.clone();
            candidates[rows[of_file[0]].0]
                .reader
                .read(of_file.iter().map(|&index| rows[index].1).collect(), move |batch, _| {
                    comparer.encode(&batch).map(|encoded| (batch, encoded))
                })
        };
        let streams = order.chunk_by(|&a, &b| rows[a].0 == rows[b].0).map(read).collect();
        let batches: Vec<(RecordBatch, Rows)> = tasks::concat_ahead(streams).try_collect().await?;
        let (mut picks, fetched) = (
            vec![(0, 0); rows.len()],
            batches
                .iter()
                .enumerate()
                .flat_map(|(index, (batch, _))| (0..batch.num_rows()).map(move |row| (index, row))),
        );
        order.into_iter().zip(fetched).for_each(|(index, pick)| picks[index] = pick);
        Ok((Self { batches, changes: VecDeque::new() }, picks))
    }

    fn encoded(&self, (batch, row): Pick) -> &[u8] {
        self.batches[batch].1.row(row).data()
    }

    /// Adds the changes that turn some removed rows into some added ones. Equal rows cancel.
    pub fn push(
        &mut self,
        removed: &mut Vec<Pick>,
        added: &mut Vec<Pick>,
        place: impl Fn(usize) -> Place,
    ) {
        removed.retain(|&old| {
            added
                .iter()
                .position(|&new| self.encoded(new) == self.encoded(old))
                .map(|same| added.remove(same))
                .is_none()
        });
        for number in 0..removed.len().max(added.len()) {
            let (before, after) = (removed.get(number).copied(), added.get(number).copied());
            let bytes = before.into_iter().chain(after).map(|pick| self.encoded(pick).len()).sum();
            self.changes.push_back(Change { before, after, place: place(number), bytes });
        }
    }

    pub fn build(
        &self,
        changes: &[Change],
        version: Version,
        shape: &Shape,
    ) -> Result<RecordBatch> {
        let image = |side: fn(&Change) -> Option<Pick>| {
            // A page draws on few of a large window's batches, and the kernel pays for each that it is given.
            let mut used: Vec<usize> =
                changes.iter().filter_map(side).map(|(batch, _)| batch).collect();
            used.sort_unstable();
            used.dedup();
            let renumbered =
                |(batch, row): Pick| (used.partition_point(|&other| other < batch), row);
            let picks: Vec<Pick> = changes
                .iter()
                .map(|change| side(change).map_or((used.len(), 0), renumbered))
                .collect();
            let column = |(&position, field): (&usize, &Arc<Field>)| {
                let absent = new_null_array(field.data_type(), 1);
                interleave(
                    &used
                        .iter()
                        .map(|&batch| self.batches[batch].0.column(position).as_ref())
                        .chain([absent.as_ref()])
                        .collect::<Vec<_>>(),
                    &picks,
                )
            };
            let columns =
                shape.positions.iter().zip(&shape.image).map(column).collect::<Result<_, _>>()?;
            let is_present = changes.iter().map(|change| side(change).is_some()).collect();
            Result::<ArrayRef>::Ok(Arc::new(StructArray::try_new_with_length(
                shape.image.clone(),
                columns,
                Some(is_present),
                changes.len(),
            )?))
        };
        let versions = Arc::new(UInt64Array::from_value(version.get(), changes.len()));
        let kinds = Arc::new(StringArray::from_iter_values(
            changes.iter().map(|change| change.kind().name()),
        ));
        Ok(RecordBatch::try_new(
            shape.page.clone(),
            vec![versions, kinds, image(|change| change.before)?, image(|change| change.after)?],
        )?)
    }
}

/// The columns of a page.
pub struct Shape {
    positions: Vec<usize>,
    image: Fields,
    pub page: SchemaRef,
}

impl Shape {
    pub fn new(table: &Schema, columns: Option<&[String]>) -> Result<Self> {
        let position = |name: &String| {
            Ok(table
                .index_of(freshlake_core::internal::expr::bind::find_column(table, name)?.name())?)
        };
        let positions = columns.map_or_else(
            || Ok((0..table.fields().len()).collect()),
            |names| names.iter().map(position).collect::<Result<Vec<_>>>(),
        )?;
        let image: Fields = positions
            .iter()
            .map(|&position| table.field(position).clone().with_nullable(true))
            .collect();
        let images = ["before", "after"].map(|name| Field::new_struct(name, image.clone(), true));
        let page = Schema::new(
            [
                [
                    Field::new("version", DataType::UInt64, false),
                    Field::new("op", DataType::Utf8, false),
                ],
                images,
            ]
            .concat(),
        );
        Ok(Self { positions, image, page: Arc::new(page) })
    }
}
