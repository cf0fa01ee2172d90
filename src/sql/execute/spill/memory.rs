//! How much an operator that can spill may hold.
//!
//! Such operators share the statement's budget, first come first served. One that comes late still gets a small part,
//! since it could otherwise write a file for each row. What they hold is never held against work that cannot spill.

use super::Scratch;
use crate::execute::Row;
use crate::execute::batches::row_bytes;
use crate::execute::frame::Run;
use henge_value::Value;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Memory is asked for in steps, so that most rows cost one comparison.
const STEP_BYTES: usize = 16 << 10;
/// An operator may hold the budget divided by this, whatever the others hold.
const ASSURED_PARTS: usize = 16;
/// It may hold this much even if the node's queries together have used up their memory.
const ASSURED_BY_NODE_BYTES: usize = 1 << 20;

/// The spilling of one execution of a statement.
#[derive(Default)]
pub struct Spilling {
    held_bytes: AtomicUsize,
    operator_bytes_max: OnceLock<usize>,
    scratch: OnceLock<Scratch>,
}

impl Spilling {
    /// What all the allowances have been granted.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    /// Replaces the count of bytes written to disk, by which EXPLAIN tells one operator's from another's.
    pub fn swap_bytes_written(&self, count: u64) -> u64 {
        self.scratch.get().map_or(0, |scratch| scratch.swap_bytes_written(count))
    }
}

impl<'a> Run<'a> {
    pub fn allowance(&'a self) -> Allowance<'a> {
        Allowance { run: self, bytes: 0, granted: 0 }
    }

    pub fn scratch(&self) -> &Scratch {
        self.spilling.scratch.get_or_init(|| Scratch::new(&self.context.session))
    }

    /// Gives back what an allowance was granted.
    pub fn release(&self, bytes: usize) {
        self.spilling.held_bytes.fetch_sub(bytes, Relaxed);
        self.refund(bytes);
    }

    fn operator_bytes_max(&self) -> usize {
        *self.spilling.operator_bytes_max.get_or_init(|| {
            let limit = self.context.session.settings.spill_limits().operator_bytes;
            limit.map_or(usize::MAX, |bytes| bytes as usize)
        })
    }
}

/// Memory that is held until this is dropped, by an operator that has somewhere else to put its rows.
pub struct Allowance<'a> {
    run: &'a Run<'a>,
    bytes: usize,
    granted: usize,
}

impl Allowance<'_> {
    /// Counts the bytes, and returns whether all that it has counted fits. Once it does not, nothing more will.
    #[inline]
    pub fn add(&mut self, bytes: usize) -> bool {
        let did_fit = !self.is_exceeded();
        self.bytes += bytes;
        self.bytes <= self.granted || did_fit && self.ask_for_more()
    }

    /// Allows for the spare room of the vector or table that holds the row.
    #[inline]
    pub fn add_row(&mut self, row: &[Value]) -> bool {
        self.add(row_bytes(row) + size_of::<Row>())
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.bytes > self.granted
    }

    fn ask_for_more(&mut self) -> bool {
        let (run, budget) = (self.run, self.run.context.memory_bytes_max);
        let wanted = self.bytes.saturating_add(STEP_BYTES).min(run.operator_bytes_max());
        if wanted < self.bytes {
            return false;
        }
        let more = wanted - self.granted;
        if wanted > budget / ASSURED_PARTS && run.memory_bytes() + more > budget {
            return false;
        }

        if run.hold(more).is_err() && wanted > ASSURED_BY_NODE_BYTES {
            run.refund(more);
            return false;
        }
        run.spilling.held_bytes.fetch_add(more, Relaxed);
        self.granted = wanted;
        true
    }

    /// Begins again from nothing.
    pub fn clear(&mut self) {
        self.bytes = 0;
        self.run.release(std::mem::take(&mut self.granted));
    }

    /// Leaves the memory held, for the caller to `release`.
    pub fn detach(mut self) -> usize {
        std::mem::take(&mut self.granted)
    }
}

impl Drop for Allowance<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.granted > 0 {
            self.clear();
        }
    }
}
