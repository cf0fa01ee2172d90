//! Messages between entity groups, for queues and eventual indexes.
//!
//! A send is a row in the outbox of the sender's own group, so it costs the sender no second group. Afterwards a
//! [`Deliverer`] moves it: one serializable transaction deletes it from the outbox and writes it at its destination.
//! That is why it arrives exactly once, however many nodes try and whichever of them fail.
//!
//! A queue's messages are numbered by a counter in the sender's group, and moved in that order. An index entry waits
//! under its own key instead, so that a later change replaces an earlier one and writers share no counter.

mod deliver;
mod deliverer;
mod sweeper;

pub use deliver::{
    ERROR_COLUMN, Taken, deliver, file_undeliverable, messages_on_their_way, oldest_messages, queue_of, receive,
    take_message,
};
pub use deliverer::Deliverer;

use crate::{TxnCatalog, rows};
use bytes::Bytes;
use henge_base::{Oid, Result, err};
use henge_entity::Txn;
use henge_storage::key::Bounds;
use henge_storage::reserved::{MESSAGE_COUNTERS, OUTBOX};
use henge_storage::{GroupKey, Key, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const FORMAT_VERSION: u8 = 1;

/// The first byte of an outbox key's `rest`.
const NUMBERED: u8 = 0;
const KEYED: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// An encoded row of a queue, without its number.
    Row { queue: Oid, row: Bytes },
    /// A write to an eventual index.
    Entry { index: Oid, key: Key, value: Option<Bytes> },
}

impl Message {
    /// From a row of an outbox.
    pub fn decode(stored: &[u8]) -> Result<Self> {
        decode(stored)
    }
}

/// A group has one counter for each direction, so that senders never conflict with deliveries.
#[derive(Clone, Copy)]
enum Direction {
    Outgoing = 0,
    Incoming = 1,
}

fn encode(record: &impl Serialize) -> Bytes {
    postcard::to_stdvec(&(FORMAT_VERSION, record)).expect("messages are plain data").into()
}

fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    match postcard::from_bytes(stored) {
        Ok((FORMAT_VERSION, record)) => Ok(record),
        _ => Err(err!(DATA_CORRUPTED, "a queued message is damaged, or was written by a newer version of Henge")),
    }
}

/// Takes the group's next `count` numbers, and returns the first. The lock makes their order that of the commits.
async fn take_numbers(txn: &Txn, group: &GroupKey, direction: Direction, count: usize) -> Result<i64> {
    let key = group.key(MESSAGE_COUNTERS, &[direction as u8]);
    let last: i64 = txn.get_for_update(&key).await?.map_or(Ok(0), |stored| decode(&stored))?;
    txn.put(key, encode(&(last + count as i64)))?;
    Ok(last + 1)
}

/// Appends messages to a group's outbox.
pub async fn send(txn: &Txn, sender: &GroupKey, messages: &[Message]) -> Result<()> {
    let first = take_numbers(txn, sender, Direction::Outgoing, messages.len()).await?;
    for (number, message) in (first..).zip(messages) {
        let rest = [&[NUMBERED][..], &number.to_be_bytes()].concat();
        txn.write_unlocked(sender.key(OUTBOX, &rest), Some(encode(message)))?;
    }
    Ok(())
}

/// Has an eventual index's entry written, or with `None` deleted. `sender` is the group of the entry's row.
pub fn send_entry(txn: &Txn, sender: &GroupKey, index: Oid, key: &Key, value: Option<Bytes>) -> Result<()> {
    let rest = [&[KEYED], key.as_bytes()].concat();
    txn.write_unlocked(sender.key(OUTBOX, &rest), Some(encode(&Message::Entry { index, key: key.clone(), value })))
}

/// The groups whose outboxes are not empty. It looks into every group.
pub async fn waiting_groups(txn: &Txn) -> Result<BTreeSet<GroupKey>> {
    let mut groups = BTreeSet::new();
    for root in txn.catalog().outbox_roots() {
        let mut cursor = rows::scan_unordered(txn, Span::Table { root, table: OUTBOX, groups: Bounds::default() });
        while let Some(page) = cursor.next_page().await? {
            groups.extend(page.iter().map(|(key, _)| key.group()));
        }
    }
    Ok(groups)
}
