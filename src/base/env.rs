//! Everything that a node takes from the outside world, apart from its store.
//!
//! Layers below `server` use this and tokio's timers only, so that a seeded simulator can run them.

use crate::scratch::{MemoryFile, ScratchFile};
use crate::{Result, Rule, VersionRange};
use bytes::Bytes;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;

/// Room for the largest transaction's log entries, with old and new values, which travel as one reply.
pub const FRAME_BYTES_MAX: usize = 2 << 30;

/// Each lane to a peer is a connection of its own, so that a large message never delays a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Heartbeat,
    Log,
    Bulk,
}

pub trait Env: Send + Sync + 'static {
    /// Time since some fixed moment. It never steps, and it counts while the machine is suspended.
    fn monotonic(&self) -> Duration;

    /// Microseconds since 1970. It may step either way, and differ between nodes. The `Env` that a replica hands to
    /// the layers above it gives the cluster's time here, whatever the machine's clock shows.
    fn wall_micros(&self) -> u64;

    fn random(&self) -> u64;

    /// Runs `task` until it ends or the node stops.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Like `spawn`, for brief work that must not queue behind clients' statements.
    fn spawn_urgent(&self, task: BoxFuture<'static, ()>) {
        self.spawn(task);
    }

    /// Like `spawn`, for a task that blocks its thread. What it sends on the log's lane may wait for `flush`.
    fn spawn_blocking(&self, task: BoxFuture<'static, ()>) {
        self.spawn(task);
    }

    fn flush(&self) {}

    /// Queues `frame` for `Node::receive` at `address`, and never blocks.
    /// Frames may be lost, delayed, repeated or reordered, but not altered, and all the copies of one
    /// reach the same process.
    fn send(&self, address: &str, lane: Lane, frame: Bytes);

    /// A new, empty file, which is deleted when its last handle is dropped.
    fn scratch_file(&self) -> Result<Arc<dyn ScratchFile>> {
        Ok(Arc::new(MemoryFile::default()))
    }

    /// On the disk that holds the store and the scratch files.
    fn free_disk_bytes(&self) -> u64 {
        u64::MAX
    }

    /// The simulator gives its nodes different ranges, as if they ran different releases.
    fn versions(&self) -> VersionRange {
        VersionRange::OF_THIS_RELEASE
    }

    fn omitted_rule(&self) -> Option<Rule> {
        None
    }
}
