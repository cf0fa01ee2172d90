//! Which entity groups have been written lately, in a form that can be read without the replica's lock.
//!
//! Groups are hashed onto a fixed number of *stripes*, and every number here only rises. Two groups that share a stripe
//! each seem to have the other's writes too. That sends a reader the slow way, and never gives it a wrong answer.
//!
//! A stripe answers two questions.
//!
//! - *Could the group have an entry later than some time?* The driver notes a record's timestamp before it sends any
//!   message about that record. A write is visible only once the whole roster has acknowledged it, so by then every
//!   roster member's stripe shows it. Records of earlier views are not noted: they lie below the view's floor.
//! - *Has the group changed on disk since I read it?* Batches are counted in *epochs*. The driver marks a group with the
//!   next epoch before it writes the batch, and begins that epoch afterwards. A reader takes the epoch before it reads.
//!   If it then finds no later mark while it holds the lock, no batch has touched the group since the read began.

use crate::{Replica, Value};
use henge_base::Timestamp;
use henge_paxos::StateChange;
use henge_storage::GroupKey;
use henge_storage::large;
use henge_storage::payload::{Action, Entry, Outcome, Payload};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Far more than there are groups with entries in flight, except during a bulk load.
const STRIPES: usize = 1 << 14;

/// A count of the batches that have changed the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch(u64);

#[derive(Default)]
struct Stripe {
    heard: AtomicU64,
    changed_in: AtomicU64,
}

pub(crate) struct Activity {
    stripes: Box<[Stripe]>,
    /// The latest write of any record, and the newest record that touched the catalog.
    heard: AtomicU64,
    catalog_heard: AtomicU64,
    /// The newest that prepared a table intent. It counts as an entry of every group.
    table_intents_heard: AtomicU64,
    epoch: AtomicU64,
    /// The last epoch that may have changed any group, as a new view or a moving shard does.
    all_changed_in: AtomicU64,
}

/// The latest time that a reader must reach to see what a record writes.
///
/// Resolved rows are dated by their commit, and not by the record that resolves them. A read at the commit's time finds
/// either the rows, or their intents, for which it waits. So the records that follow the answer to a parallel commit do
/// not hold up the client's next read of other rows.
fn latest_write(payload: &Payload, timestamp: Timestamp) -> Timestamp {
    let of_entry = |entry: &Entry| match entry.action {
        Action::Resolve { outcome: Outcome::Committed(at), .. } => at,
        Action::Resolve { outcome: Outcome::Aborted, .. } => Timestamp::ZERO,
        _ => timestamp,
    };
    match payload {
        Payload::Entries(record) => record.entries.iter().map(of_entry).max().unwrap_or(timestamp),
        Payload::Forget(_) => Timestamp::ZERO,
        _ => timestamp,
    }
}

impl Activity {
    pub fn new() -> Self {
        Self {
            stripes: std::iter::repeat_with(Stripe::default).take(STRIPES).collect(),
            heard: AtomicU64::default(),
            catalog_heard: AtomicU64::default(),
            table_intents_heard: AtomicU64::default(),
            epoch: AtomicU64::default(),
            all_changed_in: AtomicU64::default(),
        }
    }

    fn stripe(&self, group: &[u8]) -> &Stripe {
        &self.stripes[FxBuildHasher.hash_one(group) as usize % STRIPES]
    }

    /// Call it under the lock, before the steps are taken and before their messages leave. Returns whether
    /// `begin_epoch` must follow them.
    pub fn note(&self, steps: &[StateChange<Value>], catalog_group: &GroupKey) -> bool {
        let (next_epoch, mut changes_store) = (self.epoch.load(SeqCst) + 1, false);
        for step in steps {
            match step {
                StateChange::Hold(record) => {
                    for entry in record.value.entries() {
                        self.stripe(entry.group.as_bytes()).heard.fetch_max(record.timestamp.0, SeqCst);
                        if entry.group == *catalog_group {
                            self.catalog_heard.fetch_max(record.timestamp.0, SeqCst);
                        }
                        if matches!(entry.action, Action::Prepare(_)) && large::is_its_group(&entry.group) {
                            self.table_intents_heard.fetch_max(record.timestamp.0, SeqCst);
                        }
                    }
                    // Last, so that whoever sees this timestamp also sees that the catalog is changing.
                    self.heard.fetch_max(latest_write(&record.value, record.timestamp).0, SeqCst);
                }
                StateChange::Apply(record) => {
                    changes_store = true;
                    for entry in record.value.entries() {
                        self.stripe(entry.group.as_bytes()).changed_in.store(next_epoch, SeqCst);
                    }
                    if !matches!(*record.value, Payload::Entries(_) | Payload::Forget(_)) {
                        self.all_changed_in.store(next_epoch, SeqCst);
                    }
                }
                // A replica that has copied a peer's store proposes nothing until it has been through these.
                StateChange::Install(_) | StateChange::Start(_) => {
                    changes_store = true;
                    self.all_changed_in.store(next_epoch, SeqCst);
                }
                StateChange::Promise(_) | StateChange::Drop { .. } => {}
            }
        }
        changes_store
    }

    pub fn begin_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn heard(&self) -> Timestamp {
        Timestamp(self.heard.load(SeqCst))
    }

    pub fn catalog_heard(&self) -> Timestamp {
        Timestamp(self.catalog_heard.load(SeqCst))
    }

    pub fn table_intents_heard(&self) -> Timestamp {
        Timestamp(self.table_intents_heard.load(SeqCst))
    }

    pub fn heard_in(&self, group: &[u8]) -> Timestamp {
        Timestamp(self.stripe(group).heard.load(SeqCst))
    }
}

impl Replica {
    /// Take it before reading the store without the lock.
    pub fn epoch(&self) -> Epoch {
        Epoch(self.activity.epoch.load(SeqCst))
    }

    /// If this is false under the lock, then what was read of the group after `since` is what the store holds now.
    pub fn may_have_changed(&self, group: &[u8], since: Epoch) -> bool {
        let activity = &self.activity;
        activity.stripe(group).changed_in.load(SeqCst).max(activity.all_changed_in.load(SeqCst)) > since.0
    }
}
