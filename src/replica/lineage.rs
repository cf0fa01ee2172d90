//! Telling a node's data directory from an earlier or parallel copy of it.
//!
//! Each start of a node is a *run*, with a random name. The directory counts its syncs, on across runs, and lists the
//! count at which each past run ended. A [`Mark`] is a run and a count that is durable. Every frame carries its
//! sender's mark, and peers store the latest that they have seen.
//!
//! A directory that has only ever been restarted has passed through every mark that it has given out. A copy lacks
//! those that the original gave out after it was made, however far it has gone since, because its own runs have other
//! names. `admission` acts on that.

use crate::log;
use henge_base::{NodeId, Result};
use henge_storage::codec::encode;
use henge_storage::{Batch, Column, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const RUNS: &[u8] = b"runs";
const MARKS: &[u8] = b"marks";

/// A peer that has been away for more restarts than this cannot tell a copy by the name of its run.
const RUNS_KEPT: usize = 256;

/// The default is before every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub run: u32,
    pub syncs: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Runs {
    current: u32,
    /// The last mark of each earlier run, oldest first.
    ended: Vec<Mark>,
    /// The count at which the last run that is no longer listed ended.
    forgotten_through: u64,
}

#[derive(Clone, Default)]
pub struct Lineage {
    runs: Runs,
    written: u64,
    /// Zero until the run's name is durable.
    durable: u64,
    pub peers: BTreeMap<NodeId, Mark>,
}

impl Lineage {
    /// Begins a run. The first sync makes that durable.
    pub fn open(engine: &dyn StorageEngine, random: u64) -> Result<Self> {
        let (written, peers) = log::meta(engine, MARKS)?.unwrap_or_default();
        let stored = Self { runs: log::meta(engine, RUNS)?.unwrap_or_default(), written, durable: 0, peers };
        let (lineage, mut batch) = (stored.restarted((random as u32).max(1)), Batch::default());
        log::put_meta(&mut batch, RUNS, &lineage.runs);
        engine.write(batch)?;
        Ok(lineage)
    }

    fn restarted(mut self, run: u32) -> Self {
        let ended = Mark { run: std::mem::replace(&mut self.runs.current, run), syncs: self.written };
        self.runs.ended.push(ended);
        if self.runs.ended.len() > RUNS_KEPT {
            self.runs.forgotten_through = self.runs.ended.remove(0).syncs;
        }
        Self { durable: 0, ..self }
    }

    pub fn mark(&self) -> Mark {
        Mark { run: self.runs.current, syncs: self.durable }
    }

    /// A node that has never voted has nothing to forget, so its count stays at zero. A `join` or `init` that was cut
    /// short may then give its id to an empty directory.
    pub fn begin_sync(&mut self, batch: &mut Batch, has_voted: bool) {
        self.written += u64::from(has_voted);
        batch.put(Column::Meta, &[MARKS], &[&encode(&(self.written, &self.peers))]);
    }

    pub fn end_sync(&mut self) {
        self.durable = self.written;
    }

    /// Whether this directory has been in the state that `mark` names.
    pub fn has_passed(&self, mark: Mark) -> bool {
        let mut runs = self.runs.ended.iter().copied().chain([self.mark()]);
        mark.syncs <= self.runs.forgotten_through || runs.any(|last| last.run == mark.run && last.syncs >= mark.syncs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn synced(mut lineage: Lineage, times: usize) -> Lineage {
        for _ in 0..times {
            lineage.begin_sync(&mut Batch::default(), true);
            lineage.end_sync();
        }
        lineage
    }

    #[test]
    fn a_copy_lacks_the_original_s_later_marks_however_far_it_goes() {
        let copied = synced(Lineage::default().restarted(1), 5);
        let original = synced(copied.clone(), 1);
        let restarted = synced(original.clone().restarted(2), 1);
        let copy = synced(copied.clone().restarted(3), 100);

        assert!([&copied, &original].iter().all(|earlier| restarted.has_passed(earlier.mark())));
        assert!(copy.has_passed(copied.mark()) && copy.has_passed(Mark::default()));
        assert!(!copy.has_passed(original.mark()) && !copy.has_passed(restarted.mark()));
        assert!(!restarted.has_passed(copy.mark()));
    }

    #[test]
    fn a_node_that_restarts_often_is_still_itself() {
        let first = synced(Lineage::default().restarted(1), 1);
        let last = (2..1000).fold(first.clone(), |lineage, run| synced(lineage.restarted(run), 1));
        assert!(last.has_passed(first.mark()));
        assert_eq!(last.runs.ended.len(), RUNS_KEPT);
    }
}
