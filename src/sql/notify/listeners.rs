//! A node's listeners, and the tasks that follow each database's notifications for them.

use super::outgoing::decode;
use super::{Notification, group_of};
use henge_base::{Error, Oid, Result, Timestamp, err};
use henge_entity::{Db, Txn, TxnOptions};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long one read of the log may take before it is tried afresh.
const READ_WAIT: Duration = Duration::from_secs(5);
/// After so long without a read of the log, or after the retention if that is less, entries may have expired unseen.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const PAGE_ENTRIES: usize = 256;
/// What may wait for one listener. Listeners share the memory of the notifications that they have in common.
const INBOX_BYTES_MAX: usize = 64 << 20;

/// The notifications that wait for one session.
pub struct Inbox {
    state: Mutex<InboxState>,
    arrival: Notify,
    end_session: Box<dyn Fn(Error) + Send + Sync>,
}

#[derive(Default)]
struct InboxState {
    /// Each with the time at which the session began to listen to it.
    channels: BTreeMap<String, Timestamp>,
    waiting: Vec<Arc<Notification>>,
    bytes: usize,
}

impl Inbox {
    pub fn channels(&self) -> Vec<String> {
        self.state.lock().channels.keys().cloned().collect()
    }

    /// Stops listening to the channels that `keeps` says no to, and drops what waits on them.
    pub fn retain(&self, keeps: impl Fn(&str) -> bool) {
        let state = &mut *self.state.lock();
        state.channels.retain(|channel, _| keeps(channel));
        state.waiting.retain(|notification| keeps(&notification.channel));
        state.bytes = state.waiting.iter().map(|notification| notification.memory_bytes()).sum();
    }

    /// Oldest first.
    pub fn take(&self) -> Vec<Arc<Notification>> {
        let state = &mut *self.state.lock();
        state.bytes = 0;
        std::mem::take(&mut state.waiting)
    }

    /// Waits until there is something to take. It may be dropped at any time.
    pub async fn filled(&self) {
        while self.state.lock().waiting.is_empty() {
            self.arrival.notified().await;
        }
    }

    fn deliver(&self, committed_at: Timestamp, notifications: &[Arc<Notification>]) {
        let mut state = self.state.lock();
        for notification in notifications {
            if state.channels.get(&notification.channel).is_some_and(|since| *since < committed_at) {
                state.bytes += notification.memory_bytes();
                state.waiting.push(notification.clone());
                self.arrival.notify_one();
            }
        }
        if state.bytes > INBOX_BYTES_MAX {
            drop(state);
            let limit = INBOX_BYTES_MAX >> 20;
            self.fail(err!(PROGRAM_LIMIT_EXCEEDED, "terminating connection: {limit} MiB of notifications are unread"));
        }
    }

    fn fail(&self, reason: Error) {
        self.retain(|_| false);
        (self.end_session)(reason);
    }
}

/// Follows one database's notifications. Its task ends once no session of this node holds it.
pub struct Follower {
    db: Db,
    database: Oid,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    /// Held through a read and its delivery, so that each entry is delivered once and in order.
    progress: tokio::sync::Mutex<Progress>,
}

struct Progress {
    /// All that committed by then has been delivered.
    through: Timestamp,
    /// When the last complete read began, by the monotonic clock.
    read_at: Duration,
}

/// A session's place among the listeners, which it leaves by dropping this.
pub struct Subscription {
    pub inbox: Arc<Inbox>,
    follower: Arc<Follower>,
}

#[derive(Default)]
pub struct Listeners(Mutex<BTreeMap<Oid, Weak<Follower>>>);

async fn reader(db: &Db) -> Result<Txn> {
    let txn = db.begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
    txn.begin_statement().await?;
    Ok(txn)
}

impl Listeners {
    /// A time that parts the database's notifications which have been committed from those which will be.
    pub async fn now(db: &Db, database: Oid) -> Result<Timestamp> {
        let (txn, group) = (reader(db).await?, group_of(db, database));
        // Once the group has been read at a time, nothing more can commit there by that time.
        txn.position(&group).await?;
        txn.log_time(&group).await
    }

    /// `now` has just been read. A follower that is past it has passed only what was committed before this call.
    pub fn subscribe(
        &self,
        db: &Db,
        database: Oid,
        now: Timestamp,
        end_session: Box<dyn Fn(Error) + Send + Sync>,
    ) -> Subscription {
        let mut followers = self.0.lock();
        followers.retain(|_, follower| follower.strong_count() > 0);
        let follower = followers.get(&database).and_then(Weak::upgrade).unwrap_or_else(|| {
            let progress = Progress { through: now, read_at: db.env().monotonic() }.into();
            let follower = Arc::new(Follower { db: db.clone(), database, inboxes: Mutex::default(), progress });
            followers.insert(database, Arc::downgrade(&follower));
            db.env().spawn(Box::pin(follow(Arc::downgrade(&follower))));
            follower
        });

        let inbox = Arc::new(Inbox { state: Mutex::default(), arrival: Notify::new(), end_session });
        follower.inboxes.lock().push(Arc::downgrade(&inbox));
        Subscription { inbox, follower }
    }
}

impl Subscription {
    /// Listens to what is committed after `now`, unless it listens to the channel already.
    pub fn listen(&self, channel: &str, now: Timestamp) {
        self.inbox.state.lock().channels.entry(channel.to_owned()).or_insert(now);
    }

    /// Delivers all that has been committed, without waiting for the follower's next turn.
    pub async fn catch_up(&self) {
        self.follower.catch_up().await;
    }
}

async fn follow(follower: Weak<Follower>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(follower) = follower.upgrade() else { return };
        follower.catch_up().await;
    }
}

impl Follower {
    fn inboxes(&self) -> Vec<Arc<Inbox>> {
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.iter().filter_map(Weak::upgrade).collect()
    }

    /// A read that fails or is given up leaves the progress at the last page delivered, and the next goes on from there.
    async fn catch_up(&self) {
        if let Ok(Err(error)) = tokio::time::timeout(READ_WAIT, self.read()).await {
            tracing::debug!(%error, "cannot read notifications yet");
        }
    }

    async fn read(&self) -> Result<()> {
        let mut progress = self.progress.lock().await;
        let began = self.db.env().monotonic();
        if began - progress.read_at > SILENCE_MAX.min(self.db.replica().options.retention) {
            let lost = || err!(CONNECTION_FAILURE, "terminating connection: this node may have missed notifications");
            self.inboxes().iter().filter(|inbox| !inbox.channels().is_empty()).for_each(|inbox| inbox.fail(lost()));
            progress.read_at = began;
        }

        let (txn, group) = (reader(&self.db).await?, group_of(&self.db, self.database));
        let now = txn.log_time(&group).await?;
        loop {
            let page = txn.log_by_time(&group, Timestamp(progress.through.0 + 1)..=now, PAGE_ENTRIES).await?;
            let Some(through) = page.last().map(|entry| entry.committed_at) else {
                *progress = Progress { through: progress.through.max(now), read_at: began };
                return Ok(());
            };
            let (mut decoded, inboxes) = (Vec::new(), self.inboxes());
            for mut entry in page {
                entry.changes.sort_by(|left, right| left.key.cmp(&right.key));
                let mut notifications = Vec::new();
                for row in entry.changes.iter().filter_map(|change| change.new.as_ref()) {
                    let (database, part) = decode(row)?;
                    if database == self.database {
                        notifications.extend(part.into_iter().map(Arc::new));
                    }
                }
                decoded.push((entry.committed_at, notifications));
            }
            for (committed_at, notifications) in decoded {
                inboxes.iter().for_each(|inbox| inbox.deliver(committed_at, &notifications));
            }
            progress.through = through;
        }
    }
}
