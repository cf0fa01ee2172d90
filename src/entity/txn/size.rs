//! The limit on what one transaction holds in memory.

use super::{ReadMode, State, Txn};
use crate::serve::PointRead;
use henge_base::{Result, err};

/// What a read or a lock takes in memory, with the spare room of what holds it.
const READ_OVERHEAD_BYTES: usize = size_of::<PointRead>() * 5 / 2;

impl Txn {
    /// Call it whenever the reads or writes have grown.
    pub(super) fn check_size(&self, state: &mut State) -> Result<()> {
        // Reads in another mode are only ever handed to another transaction, all at once.
        let reads = state.reads.len() + state.kept.lasting.len() + state.kept.guards.len();
        if reads * READ_OVERHEAD_BYTES > self.spill_bytes() / 2 && self.options().read_mode == ReadMode::Current {
            self.spill_reads(state)?;
        }

        let Some(limit) = self.options().memory_bytes_max else { return Ok(()) };
        let bytes = state.memory_bytes();
        if bytes > limit {
            return Err(err!(OUT_OF_MEMORY, "the transaction exceeds its memory budget of {} MiB", limit >> 20)
                .with_hint("Split the work into several transactions, or raise --transaction-memory-mb."));
        }
        self.db().hold_memory(&mut state.share, bytes)
    }
}

impl State {
    /// Gives the pool back what a rollback has freed.
    pub(super) fn shrink_share(&mut self) {
        self.share.shrink_to(self.memory_bytes());
    }

    fn memory_bytes(&self) -> usize {
        self.work.writes.buffered_bytes()
            + self.work.writes.spilled.memory_bytes()
            + self.footprint_bytes
            + (self.reads.len() + self.passing_reads.len() + self.locked.len() + self.kept.len()) * READ_OVERHEAD_BYTES
    }
}
