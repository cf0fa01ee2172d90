//! Runs queue handlers.
//!
//! The deliverer hands over a sender whose next message has a handler. A task then takes that sender's messages in
//! order, each in a transaction that deletes it from the outbox, runs the handler and commits both. So whichever nodes
//! try, and whichever of them fail, the handler takes effect once. Nothing else waits for that task, except the
//! sender's later messages.
//!
//! Failures are counted by the node that meets them, in memory. After a restart the count begins again.

use super::advisory;
use super::engine::{Engine, Shared};
use crate::execute::{Context, Row};
use crate::trigger::handle_message;
use crate::write::PendingWork;
use henge_base::{Error, Result, SqlState};
use henge_catalog::queue::{self, Taken};
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{Txn, TxnOptions};
use henge_storage::{GroupKey, Key};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// The pause after each failure. The failure after the last of them is final.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(6),
];
const HANDLER_TIME_MAX: Duration = Duration::from_secs(30);
/// After a fault of the cluster, which does not count against the message.
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);
/// After finding that another node is at work on the same sender.
const RIVAL_PAUSE: Duration = Duration::from_millis(250);
const CONFLICT_PAUSE_MICROS_MAX: u64 = 20_000;
const RUNNING_MAX: usize = 32;

pub struct Handlers {
    /// The senders that have a task, and whether each has been handed over again since that last looked.
    senders: Mutex<BTreeMap<GroupKey, bool>>,
    running: Semaphore,
}

impl Default for Handlers {
    fn default() -> Self {
        Self { senders: Mutex::default(), running: Semaphore::new(RUNNING_MAX) }
    }
}

/// What the deliverer calls with such a sender.
pub fn hand_over(engine: Weak<Shared>) -> impl Fn(GroupKey) + Send + Sync {
    move |sender| {
        let Some(engine) = engine.upgrade().map(Engine) else { return };
        if engine.0.handlers.senders.lock().insert(sender.clone(), true).is_none() {
            engine.db().env().spawn(Box::pin(engine.clone().empty_outbox(sender)));
        }
    }
}

impl Engine {
    async fn empty_outbox(self, sender: GroupKey) {
        let senders = &self.0.handlers.senders;
        loop {
            senders.lock().insert(sender.clone(), false);
            let outcome = async {
                let keys = queue::oldest_messages(self.db(), &sender).await?;
                for key in &keys {
                    // Two nodes that went on side by side would fight over every message.
                    if !self.settle(key).await? {
                        tokio::time::sleep(RIVAL_PAUSE).await;
                        break;
                    }
                }
                Ok::<_, Error>(keys.is_empty())
            };
            match outcome.await {
                Ok(false) => {}
                Ok(true) => {
                    let mut senders = senders.lock();
                    if senders.get(&sender) == Some(&false) {
                        senders.remove(&sender);
                        return;
                    }
                }
                // Its shard may have left this node, so the deliverer decides whether to go on.
                Err(error) => {
                    tracing::debug!(code = %error.code, %error, "a queue's handler will be retried");
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                    senders.lock().remove(&sender);
                    return self.0.deliverer.wake([sender.clone()]);
                }
            }
        }
    }

    /// Gets one message out of its outbox, handled or undeliverable. Returns whether it was still there.
    /// It fails only for a fault of the cluster.
    async fn settle(&self, key: &Key) -> Result<bool> {
        let (mut pauses, mut first_attempt, mut last_failure) = (PAUSES.into_iter(), None, None);
        loop {
            let turn = self.0.handlers.running.acquire().await;
            let role = queue::queue_of(self.db(), key).await?.map_or(0, |queue| queue.owner);
            let memory_bytes_max = Some(self.0.options.transaction_memory_bytes);
            let txn = self.db().begin(TxnOptions {
                autocommit: true,
                first_attempt,
                role,
                memory_bytes_max,
                ..TxnOptions::default()
            });
            first_attempt.get_or_insert(txn.id());
            let error = match self.attempt(&txn, key, last_failure.as_ref()).await {
                Err(error) => error,
                was_there => return was_there,
            };
            drop((txn, turn));

            let pause = if error.is_conflict() {
                Duration::from_micros(self.db().env().random() % CONFLICT_PAUSE_MICROS_MAX)
            } else if last_failure.is_some()
                || error.ends_statement() && ![SqlState::QUERY_CANCELED, SqlState::INTERNAL_ERROR].contains(&error.code)
            {
                return Err(error);
            } else {
                pauses.next().unwrap_or_else(|| {
                    last_failure = Some(error);
                    Duration::ZERO
                })
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// With a `failure`, it files the message as undeliverable.
    async fn attempt(&self, txn: &Txn, key: &Key, failure: Option<&Error>) -> Result<bool> {
        txn.begin_statement().await?;
        let pending = PendingWork::default();
        let outcome = match (queue::take_message(txn, key).await?, failure) {
            (Taken::Gone, _) => return txn.abandon().await.map(|()| false),
            (Taken::Moved, _) => Ok(()),
            (Taken::ForHandler(queue, message), None) => self.run_handler(txn, &queue, message, &pending).await,
            (Taken::ForHandler(queue, message), Some(failure)) => {
                tracing::warn!(queue = queue.name, code = %failure.code, "a queue's handler has failed for good");
                queue::file_undeliverable(txn, &queue, message, Some(format!("{}: {}", failure.code, failure.message)))
            }
        };
        if let Err(error) = outcome {
            // A failure counts only if it rests on committed data.
            return txn.abandon().await.and(Err(error));
        }
        txn.end_statement().await?;
        txn.commit().await?;
        pending.after_commit(&self.0.deliverer);
        Ok(true)
    }

    /// It runs as the queue's owner, with the settings of a new session.
    async fn run_handler(&self, txn: &Txn, queue: &Table, message: Row, pending: &PendingWork) -> Result<()> {
        let (handle, session) = self.session_of_owner(queue.id, &txn.catalog())?;
        let context = Context {
            txn: txn.clone(),
            pending: pending.clone(),
            ..crate::routine::Caller::detached_context(handle.clone(), session.clone())
        };
        let outcome = handle
            .interruptible(Some(Instant::now() + HANDLER_TIME_MAX), handle_message(queue, message, &context))
            .await;
        advisory::end_transaction(&handle).await;
        advisory::unlock_all(&handle).await;
        outcome.map_err(|error| session.name_types(error))?;
        let outgoing = handle.outgoing.lock();
        outgoing.write(txn, session.database)
    }
}
