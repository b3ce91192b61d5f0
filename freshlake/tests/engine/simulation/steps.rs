//! The kinds of step, how often each is drawn, and what happens around every one.
//!
//! To add a step:
//!
//! 1. Give it a variant of [`Step`].
//! 2. Give it a row in [`RACING_STEPS`] or [`OTHER_STEPS`].
//! 3. Give it an arm in [`World::act`], which calls a method beside those of similar steps.
//!
//! The method takes its choices from `self.rng`. If a fault may strike it, it passes each result to
//! [`World::accept`], or to [`World::accept_from_writer`]. If it changes the table's rows in a new
//! way, [`World::check_new_versions`] must learn to make the same change to the model.

use std::time::Duration;

use fastrand::Rng;

use super::Scenario;
use super::world::World;

/// Long enough for a writer's tasks to retry, commit and compact, and far below their interval.
pub const SETTLING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Step {
    Write,
    WriteAndCommit,
    PlanEdit,
    CommitEdit,
    RunCompaction,
    CommitCompaction,
    Crash,
    LandLateCalls,
    Vacuum,
    AddColumn,
    ConsumeFeed,
    CheckViews,
}

/// The steps of every scenario.
const RACING_STEPS: &[Choice] = &[
    Choice::new(Step::Write, 4),
    Choice::new(Step::WriteAndCommit, 3).with_faults(),
    Choice::new(Step::PlanEdit, 2).with_faults(),
    // The world remembers only one edit whose commit may be on its way, so that one lands first.
    Choice::new(Step::CommitEdit, 3).with_faults().after_late_calls(),
    Choice::new(Step::RunCompaction, 1).with_faults().after_late_calls(),
    Choice::new(Step::RunCompaction, 1).with_faults(),
    Choice::new(Step::CommitCompaction, 2).with_faults(),
];

/// The steps that [`Scenario::Faults`] adds.
const OTHER_STEPS: &[Choice] = &[
    Choice::new(Step::Crash, 1),
    Choice::new(Step::LandLateCalls, 1),
    Choice::new(Step::Vacuum, 1),
    Choice::new(Step::AddColumn, 1),
    Choice::new(Step::ConsumeFeed, 1),
    Choice::new(Step::CheckViews, 3),
];

/// A step that may be drawn, and the conditions in which it then runs.
#[derive(Clone, Copy)]
struct Choice {
    step: Step,
    /// How often it is drawn, relative to the others. All weights together must fit in a `u8`.
    weight: u8,
    allows_faults: bool,
    lands_late_calls_first: bool,
}

impl Choice {
    const fn new(step: Step, weight: u8) -> Self {
        Self { step, weight, allows_faults: false, lands_late_calls_first: false }
    }

    /// In a scenario with faults, one in four of these steps gets a storage fault.
    const fn with_faults(self) -> Self {
        Self { allows_faults: true, ..self }
    }

    /// Storage calls that timed out in earlier steps take effect before this one starts.
    const fn after_late_calls(self) -> Self {
        Self { lands_late_calls_first: true, ..self }
    }

    fn draw(rng: &mut Rng, scenario: Scenario) -> Self {
        let choices = match scenario {
            Scenario::Races => RACING_STEPS.to_vec(),
            Scenario::Faults => [RACING_STEPS, OTHER_STEPS].concat(),
        };
        let total_weight: u8 = choices.iter().map(|choice| choice.weight).sum();

        let mut ticket = rng.u8(..total_weight);
        for choice in choices {
            if ticket < choice.weight {
                return choice;
            }
            ticket -= choice.weight;
        }
        unreachable!("the ticket is below the total weight")
    }
}

impl World {
    /// Takes one random step, and checks the versions that it made.
    pub async fn step(&mut self, scenario: Scenario) {
        let source_index = self.rng.usize(..self.sources.len());
        let choice = Choice::draw(&mut self.rng, scenario);

        self.ensure_writer(source_index).await;
        if choice.lands_late_calls_first {
            self.land_late_calls().await;
        }
        if scenario == Scenario::Faults && choice.allows_faults && self.rng.u8(..4) == 0 {
            self.inject_fault();
        }

        self.act(choice.step, source_index).await;

        // Background tasks now retry what the fault made fail, so it excuses no later error.
        self.store.heal();
        tokio::time::sleep(SETTLING_TIME).await;
        self.forget_fault();

        self.check_new_versions().await;
    }

    async fn act(&mut self, step: Step, source_index: usize) {
        match step {
            Step::Write => self.write(source_index).await,
            Step::WriteAndCommit => {
                self.write(source_index).await;
                self.commit(source_index).await;
            }
            Step::PlanEdit => self.plan_edit().await,
            Step::CommitEdit => self.commit_edit().await,
            Step::RunCompaction => self.run_compaction().await,
            Step::CommitCompaction => self.commit_compaction().await,
            Step::Crash => self.crash(source_index).await,
            Step::LandLateCalls => self.land_late_calls().await,
            Step::Vacuum => self.vacuum().await,
            Step::AddColumn => self.add_column().await,
            Step::ConsumeFeed => self.consume_feed().await,
            Step::CheckViews => self.check_views(source_index).await,
        }
    }
}
