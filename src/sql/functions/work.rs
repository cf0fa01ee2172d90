//! A limit for the functions whose work can grow faster than their arguments, since a call cannot be cancelled.

use henge_base::{Result, err};
use std::cell::Cell;

/// A few seconds' worth.
const STEPS_MAX: usize = 200_000_000;

/// The steps that one call has taken.
#[derive(Default)]
pub struct Work(Cell<usize>);

impl Work {
    pub fn add(&self, steps: usize) -> Result<()> {
        self.0.set(self.0.get().saturating_add(steps));
        if self.0.get() > STEPS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "this search takes too many steps for one value"));
        }
        Ok(())
    }
}
