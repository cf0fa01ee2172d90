//! The background tasks that empty outboxes.
//!
//! The node that commits a send delivers it at once. In case that node dies first, each replica group's housekeeper
//! also follows the log for writes to outboxes, having looked through all of them when it took up the job. While
//! the catalog has no queue and no eventual index, neither task reads or sends anything.

use super::deliver::deliver;
use super::{sweeper, waiting_groups};
use crate::Catalog;
use henge_base::{Result, SqlState, Timestamp};
use henge_entity::{Db, LogPlace, TxnOptions};
use henge_storage::GroupKey;
use henge_storage::reserved::OUTBOX;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How many groups' messages share a transaction.
const SENDERS_PER_BATCH: usize = 128;

/// Cheap to clone. Its tasks run until the node stops.
#[derive(Clone)]
pub struct Deliverer(Arc<Shared>);

struct Shared {
    db: Db,
    /// Groups whose outboxes may hold messages.
    due: Mutex<BTreeSet<GroupKey>>,
    woken: Notify,
    /// Takes the senders whose next messages have handlers.
    hand_over: Box<dyn Fn(GroupKey) + Send + Sync>,
}

impl Deliverer {
    pub fn start(db: Db, hand_over: impl Fn(GroupKey) + Send + Sync + 'static) -> Self {
        let deliverer =
            Self(Arc::new(Shared { db, due: Mutex::default(), woken: Notify::new(), hand_over: Box::new(hand_over) }));
        let env = deliverer.0.db.env();
        env.spawn(Box::pin(deliverer.clone().deliver_when_woken()));
        env.spawn(Box::pin(deliverer.clone().follow_log()));
        env.spawn(Box::pin(deliverer.clone().keep_sweeping()));
        deliverer
    }

    /// Has these groups' outboxes emptied soon.
    pub fn wake(&self, senders: impl IntoIterator<Item = GroupKey>) {
        let mut due = self.0.due.lock();
        due.extend(senders);
        if !due.is_empty() {
            self.0.woken.notify_one();
        }
    }

    async fn deliver_when_woken(self) {
        loop {
            self.0.woken.notified().await;
            let due: Vec<GroupKey> = std::mem::take(&mut *self.0.due.lock()).into_iter().collect();
            for senders in due.chunks(SENDERS_PER_BATCH) {
                match deliver(&self.0.db, senders, &*self.0.hand_over).await {
                    Ok(unfinished) => self.wake(unfinished),
                    Err(error) => {
                        tracing::debug!(code = %error.code, %error, "message delivery will be retried");
                        self.0.db.env().spawn(Box::pin(self.clone().retry(senders.to_vec())));
                    }
                }
            }
        }
    }

    /// Takes the groups one at a time, so that one whose destination is down holds up no other for long.
    async fn retry(self, senders: Vec<GroupKey>) {
        tokio::time::sleep(RETRY_INTERVAL).await;
        let mut failed = Vec::new();
        for sender in senders {
            match deliver(&self.0.db, std::slice::from_ref(&sender), &*self.0.hand_over).await {
                Ok(unfinished) => self.wake(unfinished),
                Err(_) => failed.push(sender),
            }
        }
        self.wake(failed);
    }

    async fn keep_sweeping(self) {
        let (db, mut swept) = (&self.0.db, BTreeSet::new());
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            if db.is_housekeeper()
                && let Err(error) = sweeper::sweep(db, &*self.0.hand_over, &mut swept).await
            {
                tracing::debug!(code = %error.code, %error, "cannot clear the outboxes of dropped tables yet");
            }
        }
    }

    async fn follow_log(self) {
        let db = &self.0.db;
        let mut seen_through = None;
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            if !(db.is_housekeeper() && Catalog::cached(db).has_senders()) {
                seen_through = None;
                continue;
            }
            match self.find_senders(seen_through).await {
                Ok(through) => seen_through = Some(through),
                Err(error) if error.code == SqlState::SNAPSHOT_TOO_OLD => seen_through = None,
                Err(error) => tracing::debug!(code = %error.code, %error, "cannot look for waiting messages"),
            }
        }
    }

    /// Wakes the groups that have sent since `after`, or all that have anything waiting. Returns how far it saw.
    async fn find_senders(&self, after: Option<Timestamp>) -> Result<Timestamp> {
        let reader = self.0.db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
        reader.begin_statement().await?;
        let now = reader.read_timestamp().await?;
        let Some(mut place) = after.map(LogPlace::after) else {
            self.wake(waiting_groups(&reader).await?);
            return Ok(now);
        };
        while place.complete_through() < now {
            let entries;
            (entries, place) = reader.changes_to(OUTBOX, place).await?;
            let changes = entries.iter().flat_map(|entry| &entry.changes);
            let sends = changes.filter(|change| change.new.is_some());
            self.wake(sends.map(|change| change.key.group()));
        }
        Ok(place.complete_through())
    }
}
