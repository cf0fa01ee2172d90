//! The calls of AFTER ROW triggers that a statement has yet to make. Those that are too many for memory wait in a
//! scratch file.

use super::{BoundTrigger, Change};
use crate::execute::{Context, Row};
use crate::write::stash::{Stash, row_bytes_held_max};
use henge_base::{Oid, Result, err};
use henge_catalog::TriggerEvent;
use henge_value::Value;
use std::sync::Arc;

pub type Call = (Arc<BoundTrigger>, Change);

/// The trigger, the event, and the old and new rows.
type StoredCall = (Oid, TriggerEvent, [Option<Row>; 2]);

/// Oldest first.
#[derive(Default)]
pub struct Due {
    spilled: Vec<Stash<Vec<StoredCall>>>,
    held: Vec<Call>,
    held_bytes: usize,
}

impl Due {
    pub fn push(&mut self, call: Call, context: &Context) -> Result<()> {
        if self.held_bytes > row_bytes_held_max(context) {
            self.spill(context)?;
        }
        self.held_bytes += size_of::<Call>() + call.1.memory_bytes();
        self.held.push(call);
        Ok(())
    }

    fn spill(&mut self, context: &Context) -> Result<()> {
        let row = |record: Value| record.as_record().ok().map(|record| record.values.clone());
        let stored = |(bound, Change { event, old, new }): Call| (bound.trigger.id, event, [old, new].map(row));
        self.spilled.push(Stash::spill(&self.held.drain(..).map(stored).collect(), context)?);
        self.held_bytes = 0;
        Ok(())
    }

    pub fn append(&mut self, mut later: Self, context: &Context) -> Result<()> {
        if !later.spilled.is_empty() {
            self.spill(context)?;
            self.spilled.append(&mut later.spilled);
        }
        later.held.into_iter().try_for_each(|call| self.push(call, context))
    }

    /// Every call's trigger must be among `triggers`.
    pub fn into_batches(self, triggers: &[Arc<BoundTrigger>]) -> impl Iterator<Item = Result<Vec<Call>>> {
        let restored = |(id, event, [old, new]): StoredCall| {
            let bound = triggers.iter().find(|bound| bound.trigger.id == id);
            let bound = bound.ok_or_else(|| err!(INTERNAL_ERROR, "a call has lost its trigger"))?;
            Ok((bound.clone(), Change { event, old: bound.record(old.as_ref()), new: bound.record(new.as_ref()) }))
        };
        let spilled = self.spilled.into_iter().map(move |batch| batch.take()?.into_iter().map(restored).collect());
        spilled.chain([Ok(self.held)])
    }
}
