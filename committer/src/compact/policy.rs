//! Which files of a shard to rewrite together. No I/O.

use crate::rewrite::MAX_SOURCES;

/// Below this, a file costs more for being a file than for its rows.
const TINY_BYTES: u64 = 256 << 10;

/// Which files a compaction rewrites.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CompactOptions {
    min_files: usize,
    max_deleted_share: f64,
    is_tiered: bool,
    pub(crate) rewrites_all: bool,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    pub rows: u64,
    pub deleted_rows: u64,
}

impl Size {
    fn deleted_share(self) -> f64 {
        self.deleted_rows as f64 / self.rows.max(1) as f64
    }

    fn live_bytes(self) -> u64 {
        (self.bytes as f64 * (1.0 - self.deleted_share())) as u64
    }
}

impl CompactOptions {
    /// Merges any two files that are under half the target size, and rewrites those of which more
    /// than a tenth is deleted.
    pub fn new() -> Self {
        Self { min_files: 2, max_deleted_share: 0.1, is_tiered: false, rewrites_all: false }
    }

    /// What a writer uses in the background. It waits for ten files of about one size, or for 30%
    /// of a file to be deleted, so that a row is rewritten only a few times.
    pub fn incremental() -> Self {
        Self { min_files: 10, max_deleted_share: 0.3, is_tiered: true, rewrites_all: false }
    }

    /// How many small files a shard needs before they are merged. It is held between 2 and 64.
    pub fn min_files(self, files: usize) -> Self {
        Self { min_files: files.clamp(2, MAX_SOURCES), ..self }
    }

    /// A file of any size is rewritten once more than this share of its rows is deleted.
    pub fn max_deleted_share(self, share: f64) -> Self {
        Self { max_deleted_share: share.max(0.0), ..self }
    }

    /// Rewrites every file that the table has when the compaction starts, whatever its size. The new
    /// files have this release's encodings and the table's current settings.
    pub fn rewrite_all(self) -> Self {
        Self { rewrites_all: true, ..self }
    }

    /// Groups of indexes into `files`, each ascending and with about one output's worth of rows.
    pub(crate) fn groups(&self, files: &[Size], target_bytes: u64) -> Vec<Vec<usize>> {
        let must_rewrite = |file: Size| {
            let is_tiny = self.is_tiered && file.bytes < TINY_BYTES.min(target_bytes / 2);
            self.rewrites_all || (file.deleted_share() > self.max_deleted_share && !is_tiny)
        };
        let mut chosen: Vec<usize> = (0..files.len())
            .filter(|&index| files[index].live_bytes() <= target_bytes / 2)
            .collect();
        if self.is_tiered {
            chosen = self.tier(chosen, files);
        }
        chosen.extend((0..files.len()).filter(|&index| must_rewrite(files[index])));
        chosen.sort_unstable();
        chosen.dedup();

        let (mut groups, mut bytes) = (Vec::<Vec<usize>>::new(), 0u64);
        for index in chosen {
            bytes = bytes.saturating_add(files[index].live_bytes());
            match groups
                .last_mut()
                .filter(|group| bytes <= target_bytes && group.len() < MAX_SOURCES)
            {
                Some(group) => group.push(index),
                None => {
                    groups.push(vec![index]);
                    bytes = files[index].live_bytes();
                }
            }
        }
        let has_enough = groups.iter().map(Vec::len).sum::<usize>() >= self.min_files;
        groups.retain(|group| {
            (has_enough && group.len() > 1) || group.iter().any(|&index| must_rewrite(files[index]))
        });
        groups
    }

    /// The smallest files, as far as none outweighs all before it twice over, if they are enough.
    fn tier(&self, mut small: Vec<usize>, files: &[Size]) -> Vec<usize> {
        small.sort_by_key(|&index| files[index].live_bytes());
        let (mut start, mut sum) = (0, 0u64);
        for (rank, &index) in small.iter().enumerate() {
            if files[index].live_bytes() > TINY_BYTES.max(sum.saturating_mul(2)) {
                if rank - start >= self.min_files {
                    return small[..rank].to_vec();
                }
                start = rank;
            }
            sum = sum.saturating_add(files[index].live_bytes());
        }
        if small.len() - start >= self.min_files { small } else { Vec::new() }
    }
}

impl Default for CompactOptions {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files from their size in KiB and their percentage of deleted rows.
    fn groups(options: CompactOptions, files: &[(u64, u64)]) -> Vec<Vec<usize>> {
        let files: Vec<_> = files
            .iter()
            .map(|&(kib, deleted_rows)| Size { bytes: kib << 10, rows: 100, deleted_rows })
            .collect();
        options.groups(&files, 64 << 20)
    }

    #[test]
    fn a_full_compaction_takes_small_and_hollow_files() {
        assert!(groups(CompactOptions::new(), &[(10, 0), (60_000, 10)]).is_empty());
        assert_eq!(groups(CompactOptions::new(), &[(10, 0), (60_000, 0), (30_000, 0)]), [[0, 2]]);
        assert_eq!(groups(CompactOptions::new(), &[(60_000, 11), (60_000, 11)]), [[0], [1]]);
        assert_eq!(
            groups(CompactOptions::new(), &[(1, 0); 130]).iter().map(Vec::len).collect::<Vec<_>>(),
            [64, 64, 2]
        );
    }

    #[test]
    fn an_incremental_one_leaves_a_large_file_out_of_small_merges() {
        let large_and = |small: usize| [vec![(20_000, 5)], vec![(10, 90); small]].concat();
        assert!(groups(CompactOptions::incremental(), &large_and(9)).is_empty());
        assert_eq!(groups(CompactOptions::incremental(), &large_and(10)), [Vec::from_iter(1..=10)]);
        assert_eq!(groups(CompactOptions::incremental(), &[(20_000, 31), (10, 0)]), [[0]]);
    }
}
