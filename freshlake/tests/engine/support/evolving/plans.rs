//! Random alterations, each with the columns and buckets that it must give the table.

use std::mem::take;

use fastrand::Rng;
use freshlake::Alteration;

use super::columns::{Column, ID, Identity, PARTITION, Shape, Width, project, struct_field};
use super::model::State;
use crate::support::random::pick;

/// It has the first names of the key and the sequence column, which others take once they are free.
const NAMES: [&str; 9] = ["id", "ts", "a", "b", "c", "d", "e", "f", "s"];
const MAX_BUCKETS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Add,
    AddField,
    AllowNulls,
    Widen,
    Rename,
    RenameKey,
    Drop,
    /// The new column has the name and the type of the dropped one.
    DropAndAdd,
    Buckets,
    Property,
}

impl Step {
    pub const ALL: [Self; 10] = [
        Self::Add,
        Self::AddField,
        Self::AllowNulls,
        Self::Widen,
        Self::Rename,
        Self::RenameKey,
        Self::Drop,
        Self::DropAndAdd,
        Self::Buckets,
        Self::Property,
    ];
}

pub struct Plan {
    pub alteration: Alteration,
    /// The value that it gives the property `plan`.
    pub id: String,
    pub steps: Vec<Step>,
    columns: Vec<Column>,
    buckets: u32,
}

impl Plan {
    /// One to three steps. New columns and fields are numbered from `next_identity`.
    pub fn random(rng: &mut Rng, state: &State, next_identity: &mut Identity) -> Self {
        // The steps may undo each other, so a new property value ensures that a version is made.
        let id = rng.u64(..).to_string();
        let mut plan = Self {
            alteration: Alteration::new().set_property("plan", &id),
            id,
            steps: Vec::new(),
            columns: state.columns.clone(),
            buckets: state.buckets,
        };

        let count = pick(rng, &[1_usize, 1, 2, 3]);
        while plan.steps.len() < count {
            let step = pick(rng, &Step::ALL);
            if plan.try_step(step, rng, *next_identity).is_some() {
                plan.steps.push(step);
                *next_identity += 1;
            }
        }
        plan
    }

    /// What the alteration makes of a state that has the columns that it was planned for.
    pub fn applied_to(&self, state: &State) -> State {
        let mut altered =
            State { columns: self.columns.clone(), buckets: self.buckets, ..state.clone() };
        project(&mut altered.rows, &self.columns);
        altered
    }

    /// Gives `None`, and changes nothing, if the table has nothing that the step applies to.
    fn try_step(&mut self, step: Step, rng: &mut Rng, identity: Identity) -> Option<()> {
        match step {
            Step::Add => {
                let name = self.free_name(rng)?;
                let shape = Shape::Number(pick(rng, &Width::ALL));
                self.add(Column { identity, name, shape, is_nullable: true });
            }
            Step::AddField => self.add_field(identity)?,
            Step::AllowNulls => {
                let place = self.choose(rng, |column| column.is_plain() && !column.is_nullable)?;
                self.columns[place].is_nullable = true;
                self.alteration = take(&mut self.alteration).allow_nulls(self.columns[place].name);
            }
            Step::Widen => self.widen(rng)?,
            Step::Rename => self.rename(rng, is_free_to_change)?,
            Step::RenameKey => self.rename(rng, |column| column.identity == ID)?,
            Step::Drop => {
                self.remove(rng, Column::is_plain)?;
            }
            Step::DropAndAdd => {
                let is_number = |column: &Column| matches!(column.shape, Shape::Number(_));
                let dropped = self.remove(rng, |column| column.is_plain() && is_number(column))?;
                self.add(Column { identity, is_nullable: true, ..dropped });
            }
            Step::Buckets => {
                let raised = self.buckets * rng.u32(2..4);
                self.buckets = (raised <= MAX_BUCKETS).then_some(raised)?;
                self.alteration = take(&mut self.alteration).buckets(raised);
            }
            Step::Property => {
                let rows = rng.u8(3..9).to_string();
                self.alteration =
                    take(&mut self.alteration).set_property("freshlake.rowGroupRows", rows);
            }
        }
        Some(())
    }

    /// The place of one of the columns that pass a test.
    fn choose(&self, rng: &mut Rng, test: impl Fn(&Column) -> bool) -> Option<usize> {
        let places: Vec<usize> =
            (0..self.columns.len()).filter(|&place| test(&self.columns[place])).collect();
        rng.choice(places)
    }

    fn free_name(&self, rng: &mut Rng) -> Option<&'static str> {
        let mut names = NAMES.to_vec();
        names.retain(|&name| self.columns.iter().all(|column| column.name != name));
        rng.choice(names)
    }

    fn add(&mut self, column: Column) {
        self.alteration = take(&mut self.alteration).add_column(column.field());
        self.columns.push(column);
    }

    fn add_field(&mut self, identity: Identity) -> Option<()> {
        for column in &mut self.columns {
            if let Shape::Struct(fields) = &mut column.shape {
                let field = struct_field(identity);
                self.alteration = take(&mut self.alteration).add_field([column.name], field);
                fields.push(identity);
                return Some(());
            }
        }
        None
    }

    fn widen(&mut self, rng: &mut Rng) -> Option<()> {
        let place = self.choose(rng, is_free_to_change)?;
        let column = &mut self.columns[place];
        let Shape::Number(width) = &mut column.shape else { return None };
        let wider: Vec<Width> = Width::ALL.into_iter().filter(|other| *other > *width).collect();

        *width = rng.choice(wider)?;
        self.alteration = take(&mut self.alteration).widen_column(column.name, width.data_type());
        Some(())
    }

    fn rename(&mut self, rng: &mut Rng, test: impl Fn(&Column) -> bool) -> Option<()> {
        let name = self.free_name(rng)?;
        let place = self.choose(rng, test)?;
        let column = &mut self.columns[place];

        self.alteration = take(&mut self.alteration).rename_column(column.name, name);
        column.name = name;
        Some(())
    }

    fn remove(&mut self, rng: &mut Rng, test: impl Fn(&Column) -> bool) -> Option<Column> {
        let place = self.choose(rng, test)?;
        let column = self.columns.remove(place);
        self.alteration = take(&mut self.alteration).drop_column(column.name);
        Some(column)
    }
}

fn is_free_to_change(column: &Column) -> bool {
    ![ID, PARTITION].contains(&column.identity)
}
