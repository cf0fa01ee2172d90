//! Keys and rows that a statement must come back to, kept in a scratch file if they are many.

use crate::execute::Context;
use henge_base::Result;
use henge_base::scratch::ScratchFile;
use henge_storage::codec::{decode_compact, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// About what a key takes in a set, with all that is noted beside it.
const KEY_BYTES: usize = 512;

#[derive(Clone)]
pub enum Stash<T> {
    Held(T),
    Spilled { file: Arc<dyn ScratchFile>, offset: u64, length: usize },
}

/// How many keys a statement may keep in memory for one purpose.
pub fn keys_held_max(context: &Context) -> usize {
    context.txn.spill_bytes() / KEY_BYTES
}

/// How much of the rows that it has found a statement may keep before it writes them.
pub fn row_bytes_held_max(context: &Context) -> usize {
    context.txn.spill_bytes() / 8
}

impl<T: Serialize + DeserializeOwned> Stash<T> {
    pub fn spill(value: &T, context: &Context) -> Result<Self> {
        let (file, bytes) = (context.pending.scratch_file(context)?, encode(value));
        Ok(Self::Spilled { offset: file.append(&bytes)?, length: bytes.len(), file })
    }

    /// Holds `value` if its keys are so few that many such would fit.
    pub fn of_keys(value: T, count: usize, context: &Context) -> Result<Self> {
        if count <= keys_held_max(context) / 16 { Ok(Self::Held(value)) } else { Self::spill(&value, context) }
    }

    pub fn take(self) -> Result<T> {
        match self {
            Self::Held(value) => Ok(value),
            Self::Spilled { file, offset, length } => decode_compact(&file.read(offset, length)?),
        }
    }
}

/// Items in the order of their coming, in batches of which all but the last are spilled.
#[derive(Clone)]
pub struct Pile<T> {
    spilled: Vec<Stash<Vec<T>>>,
    held: Vec<T>,
    held_bytes: usize,
    pub count: usize,
}

impl<T> Default for Pile<T> {
    fn default() -> Self {
        Self { spilled: Vec::new(), held: Vec::new(), held_bytes: 0, count: 0 }
    }
}

impl<T: Serialize + DeserializeOwned> Pile<T> {
    pub fn push(&mut self, item: T, bytes: usize, context: &Context) -> Result<()> {
        if self.held_bytes > row_bytes_held_max(context) {
            self.spill(context)?;
        }
        self.held.push(item);
        self.held_bytes += bytes;
        self.count += 1;
        Ok(())
    }

    pub fn append(&mut self, mut later: Self, context: &Context) -> Result<()> {
        if later.has_spilled() || self.held_bytes > row_bytes_held_max(context) {
            self.spill(context)?;
        }
        self.spilled.append(&mut later.spilled);
        self.held.append(&mut later.held);
        self.held_bytes += later.held_bytes;
        self.count += later.count;
        Ok(())
    }

    fn spill(&mut self, context: &Context) -> Result<()> {
        self.spilled.push(Stash::spill(&std::mem::take(&mut self.held), context)?);
        self.held_bytes = 0;
        Ok(())
    }

    pub fn has_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    pub fn batches(self) -> impl Iterator<Item = Result<Vec<T>>> {
        self.spilled.into_iter().chain([Stash::Held(self.held)]).map(Stash::take)
    }
}
