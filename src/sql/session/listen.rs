//! A session's LISTEN, UNLISTEN and NOTIFY. All three take effect when their transaction commits.

use super::Session;
use super::handle::SessionHandle;
use super::request::Earlier;
use super::results::Results;
use super::transaction::Block;
use crate::client::{Client, Reply, Tag};
use crate::execute::Row;
use crate::notify::{Inbox, Listeners, Notification};
use henge_base::{Result, err};
use henge_entity::Txn;
use henge_value::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

const CHANNELS_MAX: usize = 100_000;

pub enum ListenChange {
    Listen(String),
    /// `None` means all.
    Unlisten(Option<String>),
}

impl SessionHandle {
    pub(super) fn notify(&self, channel: &str, payload: &str) -> Result<()> {
        self.outgoing.lock().add(Notification { channel: channel.into(), payload: payload.into(), sender: self.id })
    }

    /// `pg_notify(channel, payload)`. NULL counts as empty.
    pub(super) fn notify_function(&self, channel: &Value, payload: &Value) -> Result<Value> {
        let [channel, payload] = [channel, payload].map(|text| if text.is_null() { Ok("") } else { text.as_str() });
        self.notify(channel?, payload?).map(|()| Value::text(""))
    }

    /// `pg_listening_channels()`
    pub(super) fn listening_channels(&self) -> Vec<Row> {
        let channels = self.inbox.lock().upgrade().map(|inbox| inbox.channels()).unwrap_or_default();
        channels.into_iter().map(|channel| vec![Value::from(channel)]).collect()
    }
}

impl Session {
    pub(super) fn change_listening(&mut self, change: ListenChange) -> Result<()> {
        if self.transaction.listen_changes.len() >= CHANNELS_MAX {
            return Err(too_many_channels());
        }
        self.transaction.listen_changes.push(change);
        Ok(())
    }

    /// Sends the notifications of a transaction that has no writer to carry them.
    pub(super) async fn send_notifications(&mut self) -> Result<()> {
        let outgoing = &std::mem::take(&mut *self.handle.outgoing.lock());
        let (request, database) = (self.request, self.handle.database.id);
        let results = &Results::done(Tag::plain("NOTIFY"), Arc::new(self.context()));
        self.transaction.has_notified = true;

        let send = |txn: Txn| async move {
            // A request that only reads is run again when it is repeated, and must not notify again.
            if let Some(request) = request {
                match request.earlier(&txn).await? {
                    Earlier::Committed(_) => return Ok(true),
                    Earlier::Aborted => return Ok(false),
                    Earlier::Nothing => request.record(&txn, results)?,
                }
            }
            outgoing.write(&txn, database)?;
            txn.end_statement().await.map(|()| true)
        };
        if self.handle.engine.db().transact(send).await? { Ok(()) } else { Err(super::attempt::aborted()) }
    }

    /// Commits a transaction that changes what the session listens to.
    ///
    /// New channels are added first, so that nothing committed from then on is missed, the transaction's own
    /// notifications included. Nothing is sent to the client meanwhile, so if the commit fails they can be taken back.
    pub(super) async fn commit_listening(&mut self, client: &mut dyn Client) -> Result<()> {
        let before = BTreeSet::from_iter(self.subscription.iter().flat_map(|it| it.inbox.channels()));
        let mut after = before.clone();
        for change in std::mem::take(&mut self.transaction.listen_changes) {
            match change {
                ListenChange::Listen(channel) => _ = after.insert(channel),
                ListenChange::Unlisten(Some(channel)) => _ = after.remove(&channel),
                ListenChange::Unlisten(None) => after.clear(),
            }
        }

        let mut outcome = self.add_channels(&before, &after).await;
        if outcome.is_ok() {
            outcome = self.commit_work(client).await;
        }

        let kept = if outcome.is_ok() { after } else { before };
        self.subscription.iter().for_each(|it| it.inbox.retain(|channel| kept.contains(channel)));
        self.subscription.take_if(|_| kept.is_empty());
        outcome
    }

    async fn add_channels(&mut self, before: &BTreeSet<String>, after: &BTreeSet<String>) -> Result<()> {
        if after.len() > CHANNELS_MAX {
            return Err(too_many_channels());
        } else if after.is_subset(before) {
            return Ok(());
        }
        let (handle, db) = (&self.handle, self.handle.engine.db());
        let now = handle.interruptible(self.deadline, Listeners::now(db, handle.database.id)).await?;

        let subscription = self.subscription.get_or_insert_with(|| {
            let session = handle.clone();
            let end_session = Box::new(move |reason| session.terminate(reason));
            handle.engine.0.listeners.subscribe(db, handle.database.id, now, end_session)
        });
        *handle.inbox.lock() = Arc::downgrade(&subscription.inbox);
        after.difference(before).for_each(|channel| subscription.listen(channel, now));
        Ok(())
    }

    /// After a commit. As in PostgreSQL, a session hears its own notifications before it hears that it has committed.
    pub(super) async fn hear_notifications(&self, has_notified: bool, client: &mut dyn Client) {
        let Some(subscription) = &self.subscription else { return };
        if has_notified {
            subscription.catch_up().await;
        }
        subscription.inbox.take().iter().for_each(|notification| client.send(Reply::Notification(notification)));
    }

    /// Where notifications wait, if the session listens and may be sent them now, which is between transactions.
    pub fn inbox(&self) -> Option<Arc<Inbox>> {
        self.subscription.as_ref().filter(|_| self.transaction.block == Block::None).map(|it| it.inbox.clone())
    }
}

fn too_many_channels() -> henge_base::Error {
    err!(PROGRAM_LIMIT_EXCEEDED, "a session may listen to at most {CHANNELS_MAX} channels")
}
