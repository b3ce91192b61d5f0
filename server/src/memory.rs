//! The memory of statements. All share one pool, of which each may take only half, so that one that runs away
//! leaves room for the others.

use std::fmt;
use std::sync::Arc;

use freshlake_sql::datafusion::error::Result;
use freshlake_sql::datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use freshlake_sql::datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation,
};
use freshlake_sql::datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

pub struct Memory {
    base: RuntimeEnv,
    bytes_of_each: usize,
}

impl Memory {
    pub fn new(bytes: u64) -> Result<Self> {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        // Nothing spills, since no statement may write a file outside the lake.
        let base = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(bytes)))
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
            )
            .build()?;
        Ok(Self { base, bytes_of_each: bytes / 2 })
    }

    pub fn runtime_for_statement(&self) -> Arc<RuntimeEnv> {
        let share = Share {
            own: GreedyMemoryPool::new(self.bytes_of_each),
            all: self.base.memory_pool.clone(),
        };
        Arc::new(RuntimeEnv { memory_pool: Arc::new(share), ..self.base.clone() })
    }
}

/// Takes each reservation from two pools at once.
#[derive(Debug)]
struct Share {
    own: GreedyMemoryPool,
    all: Arc<dyn MemoryPool>,
}

impl MemoryPool for Share {
    fn name(&self) -> &str {
        "statement"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.grow(reservation, bytes);
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.shrink(reservation, bytes);
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.own.try_grow(reservation, bytes)?;
        self.all.try_grow(reservation, bytes).inspect_err(|_| self.own.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.own.memory_limit()
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.own.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use freshlake_sql::datafusion::execution::memory_pool::MemoryConsumer;

    use super::*;

    #[test]
    fn a_statement_takes_at_most_half_and_gives_it_back() {
        let memory = Memory::new(100).unwrap();
        let [first, second, third] = [(); 3].map(|()| {
            MemoryConsumer::new("join").register(&memory.runtime_for_statement().memory_pool)
        });

        assert!(first.try_grow(51).is_err());
        first.try_grow(50).unwrap();
        second.try_grow(40).unwrap();
        assert!(third.try_grow(20).is_err());
        drop(first);
        third.try_grow(50).unwrap();
    }
}
