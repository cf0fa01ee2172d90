//! LISTEN and NOTIFY across the cluster.
//!
//! All of a database's notifications go through one entity group. A transaction that notifies writes its notifications there as
//! it commits, so they exist if and only if it committed, and the group's log tells when that was.
//! The write reads nothing and overwrites one of a few slots, so notifiers do not conflict and the group does not grow.
//! A transaction that has nothing else to commit, such as a read-only one, ends with a short one that writes them.
//!
//! A node whose sessions listen follows that log by commit time, as a reader like any other, and copies each
//! notification to the inbox of each listener. Positions would not do, since a transaction across groups may take its own
//! after a later one has. Times are the same on every replica, so a change of leader neither repeats nor skips one.
//!
//! No writer waits for any of this. A listener that would miss a notification, because its inbox is full or
//! its node has been cut off for long, has its session ended, and so always knows.

mod listeners;
mod outgoing;

pub use listeners::{Inbox, Listeners, Subscription};
pub use outgoing::Outgoing;

use henge_base::Oid;
use henge_entity::Db;
use henge_storage::GroupKey;
use henge_storage::reserved::NOTIFICATIONS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Notification {
    pub channel: String,
    pub payload: String,
    /// The id of the session that sent it, on that session's node.
    pub sender: i32,
}

impl Notification {
    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.channel.len() + self.payload.len()
    }
}

/// As psql words it.
impl std::fmt::Display for Notification {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Asynchronous notification \"{}\" ", self.channel)?;
        if !self.payload.is_empty() {
            write!(formatter, "with payload \"{}\" ", self.payload)?;
        }
        write!(formatter, "received from server process with PID {}.", self.sender)
    }
}

fn group_of(db: &Db, database: Oid) -> GroupKey {
    // Databases share a fixed number of groups, so that one that is dropped leaves nothing of its own behind.
    const GROUPS: Oid = 61;
    db.group(NOTIFICATIONS, &(database % GROUPS).to_be_bytes())
}
