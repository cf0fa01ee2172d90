//! Getting what has been purged out of this node's files.
//!
//! A purge only deletes. The bytes stay in the Paxos log until that is trimmed, in the redo log until its file is full,
//! and in the store's files until they are rewritten. A *scrub* waits for the first, and brings about the others.

use crate::{Replica, log};
use henge_base::{Result, Timestamp};
use henge_storage::Batch;
use std::time::Duration;

const SCRUBBED: &[u8] = b"scrubbed";
const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Replica {
    /// What was purged by this time is in none of this node's files.
    pub fn scrubbed_through(&self) -> Result<Timestamp> {
        Ok(log::meta(&*self.engine, SCRUBBED)?.unwrap_or_default())
    }

    /// Returns how long the rewriting took, which the waits before it are no part of.
    pub async fn scrub(&self, through: Timestamp) -> Result<Duration> {
        while !self.inspect(|state| state.safe_time() >= through && !state.progress.is_copying) {
            tokio::time::sleep(LOOK_EVERY).await;
        }

        // An export reads from a snapshot, for which the store would keep what has been deleted since.
        let applied = self.inspect(|state| state.paxos.applied().frontier.clone());
        while !self.inspect(|state| state.progress.trimmed.frontier.covers(&applied))
            || self.exports.any_open(self.env.monotonic())
        {
            tokio::time::sleep(LOOK_EVERY).await;
        }

        let began = self.env.monotonic();
        self.engine.scrub().await?;

        // If a crash loses this, the scrub is done again.
        let mut batch = Batch::default();
        log::put_meta(&mut batch, SCRUBBED, &through);
        self.process_ready_with(&mut self.lock(), batch, |_| {});
        Ok(self.env.monotonic() - began)
    }
}
