//! A rough count of the most written entity groups, in fixed memory.

use henge_storage::GroupKey;
use rustc_hash::FxHashMap;

/// Prime, so that it does not fall in step with a workload that alternates between groups.
const SAMPLE_ONE_IN: u64 = 7;
const TRACKED_MAX: usize = 512;

#[derive(Default)]
pub struct HotGroups {
    writes_seen: u64,
    writes: FxHashMap<GroupKey, u64>,
}

impl HotGroups {
    pub fn note_write(&mut self, group: &GroupKey) {
        self.writes_seen += 1;
        if self.writes_seen.is_multiple_of(SAMPLE_ONE_IN) && group.shard().catalog_owner().is_none() {
            if self.writes.len() >= TRACKED_MAX {
                self.decay();
            }
            *self.writes.entry(group.clone()).or_default() += SAMPLE_ONE_IN;
        }
    }

    /// Halves every count, and forgets the groups that were seen once.
    pub fn decay(&mut self) {
        self.writes.retain(|_, count| {
            *count /= 2;
            *count >= SAMPLE_ONE_IN
        });
    }

    pub fn hottest(&self, limit: usize) -> Vec<(GroupKey, u64)> {
        let mut groups: Vec<_> = self.writes.iter().map(|(group, count)| (group.clone(), *count)).collect();
        groups.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        groups.truncate(limit);
        groups
    }
}
