//! The limits on what one transaction reads, writes and holds in memory.

use super::{State, Txn};
use crate::serve::PointRead;
use henge_base::{Result, err};

/// Rows and index entries together. Every replica holds a transaction's prepared writes in memory.
pub const WRITES_MAX: usize = 4_000_000;
pub const WRITE_BYTES_MAX: usize = 512 << 20;
pub const READS_MAX: usize = 8_000_000;
/// What a read or a lock takes in memory, with the spare room of what holds it.
const READ_OVERHEAD_BYTES: usize = size_of::<PointRead>() * 5 / 2;

impl Txn {
    /// Call it whenever the reads or writes have grown.
    pub(super) fn check_size(&self, state: &mut State) -> Result<()> {
        if state.reads.len() > READS_MAX {
            return Err(err!(
                PROGRAM_LIMIT_EXCEEDED,
                "a transaction that may write can make at most {READS_MAX} separate reads"
            )
            .with_hint("Use BEGIN READ ONLY, or split the work into several transactions."));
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
    pub(super) fn check_room_for_write(&self, bytes: usize) -> Result<()> {
        let (writes, mebibytes) = (&self.work.writes, WRITE_BYTES_MAX >> 20);
        if writes.count < WRITES_MAX && writes.bytes + bytes <= WRITE_BYTES_MAX {
            return Ok(());
        }
        Err(err!(
            PROGRAM_LIMIT_EXCEEDED,
            "a transaction may write at most {WRITES_MAX} rows and index entries, and {mebibytes} MiB"
        )
        .with_hint("Split the work into several transactions."))
    }

    /// Gives the pool back what a rollback has freed.
    pub(super) fn shrink_share(&mut self) {
        self.share.shrink_to(self.memory_bytes());
    }

    fn memory_bytes(&self) -> usize {
        self.work.writes.memory_bytes()
            + self.footprint_bytes
            + (self.reads.len() + self.passing_reads.len() + self.locked.len() + self.kept.len()) * READ_OVERHEAD_BYTES
    }
}
