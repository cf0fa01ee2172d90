//! Moving messages from outboxes to their destinations.

use super::{Direction, KEYED, Message, decode, take_numbers};
use crate::rows::{self, Layout};
use crate::{Catalog, Table, TableKind, TriggerEvent, TriggerState, TxnCatalog};
use henge_base::Result;
use henge_entity::{Db, LockWait, Scan, Txn, TxnOptions};
use henge_storage::key::Bounds;
use henge_storage::reserved::OUTBOX;
use henge_storage::{GroupKey, Key, Span};
use henge_value::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// How much one transaction moves.
const BATCH_MESSAGES: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// The column of an undeliverable table that says why a handler failed.
pub const ERROR_COLUMN: &str = "handler_error";

/// Moves a batch of the oldest messages of these groups, and returns the groups that may have more. It stops at a
/// message that has a handler, and gives its sender to `hand_over`.
pub async fn deliver(db: &Db, senders: &[GroupKey], hand_over: &(dyn Fn(GroupKey) + Sync)) -> Result<Vec<GroupKey>> {
    // Listing them outside the moving transaction keeps it from conflicting with every later send.
    let (mut batch, mut unfinished) = (Batch::default(), Vec::new());
    for sender in senders {
        batch.fill(db, sender).await?;
        if batch.is_full() {
            unfinished.push(sender.clone());
        }
    }

    if !batch.keys.is_empty() {
        let held_up = db.transact(|txn| move_messages(txn, &batch.keys)).await?;
        unfinished.retain(|sender| !held_up.contains(sender));
        held_up.into_iter().for_each(hand_over);
    }
    Ok(unfinished)
}

#[derive(Default)]
struct Batch {
    keys: Vec<Key>,
    bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.keys.len() >= BATCH_MESSAGES || self.bytes >= BATCH_BYTES
    }

    async fn fill(&mut self, db: &Db, sender: &GroupKey) -> Result<()> {
        if self.is_full() {
            return Ok(());
        }
        let span = Span::Group { group: sender.clone(), table: OUTBOX, rest: Bounds::default() };
        let mut cursor = reader(db).await?.scan(Scan { span, reverse: false, ordered: true, rows_expected: None });
        while !self.is_full()
            && let Some(page) = cursor.next_page().await?
        {
            self.bytes += page.iter().map(|(_, message)| message.len()).sum::<usize>();
            self.keys.extend(page.into_iter().map(|(key, _)| key));
        }
        Ok(())
    }
}

async fn reader(db: &Db) -> Result<Txn> {
    let reader = db.begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
    reader.begin_statement().await.map(|()| reader.clone())
}

/// The keys of a batch of a group's outbox, in order.
pub async fn oldest_messages(db: &Db, sender: &GroupKey) -> Result<Vec<Key>> {
    let mut batch = Batch::default();
    batch.fill(db, sender).await.map(|()| batch.keys)
}

/// The queue that the message at this key of an outbox is for, if both exist.
pub async fn queue_of(db: &Db, key: &Key) -> Result<Option<Arc<Table>>> {
    let reader = reader(db).await?;
    Ok(match reader.get(key).await?.map(|stored| decode(&stored)).transpose()? {
        Some(Message::Row { queue, .. }) => reader.catalog().table(queue).cloned(),
        _ => None,
    })
}

fn has_handler(queue: &Table) -> bool {
    queue.triggers.iter().any(|it| it.events.contains(&TriggerEvent::Insert) && it.state != TriggerState::Disabled)
}

/// Returns the senders that a handler holds up. Their later messages stay too, so as to keep their order.
async fn move_messages(txn: Txn, keys: &[Key]) -> Result<BTreeSet<GroupKey>> {
    // An index's message is overwritten by each update of its row, so a busy row could abort the batch every time.
    // A queue's message is not, and a handler may hold it for long.
    if txn.options().first_attempt.is_some() {
        let of_indexes = keys.iter().filter(|key| key.rest().first() == Some(&KEYED));
        txn.lock(&Vec::from_iter(of_indexes.cloned()), LockWait::Wait).await?;
    }
    let (catalog, mut held_up) = (txn.catalog(), BTreeSet::new());
    for (outbox_key, stored) in keys.iter().zip(txn.get_many(keys).await?) {
        // Another node may have moved it already.
        let Some(stored) = stored else { continue };
        let message = decode(&stored)?;
        if let Message::Row { queue, .. } = &message
            && (held_up.contains(&outbox_key.group()) || catalog.table(*queue).is_some_and(|queue| has_handler(queue)))
        {
            held_up.insert(outbox_key.group());
            continue;
        }
        txn.write_unlocked(outbox_key.clone(), None)?;
        move_message(&txn, &catalog, message).await?;
    }
    Ok(held_up)
}

/// A message is dropped with its queue or index.
async fn move_message(txn: &Txn, catalog: &Catalog, message: Message) -> Result<()> {
    match message {
        Message::Row { queue, row } => {
            txn.depend_on(queue);
            if let Some(queue) = catalog.table(queue) {
                receive(txn, queue, rows::decode_row(queue, &row)?).await?;
            }
        }
        Message::Entry { index, key, value } => {
            txn.depend_on(index);
            if catalog.index(index).is_some_and(|index| index.storage == key.table()) {
                // The message may have come from a backup of a cluster with another number of shards.
                let group = key.group();
                let key = txn.db().group(group.root(), group.values()).key(key.table(), key.rest());
                txn.write_unlocked(key, value)?;
            }
        }
    }
    Ok(())
}

pub enum Taken {
    /// Another node has taken it.
    Gone,
    /// Nothing is left to do.
    Moved,
    ForHandler(Arc<Table>, Vec<Value>),
}

/// Takes one message out of its outbox. It is moved, unless it has a handler and a group to be handled in.
pub async fn take_message(txn: &Txn, key: &Key) -> Result<Taken> {
    let Some(stored) = txn.get_for_update(key).await? else { return Ok(Taken::Gone) };
    txn.write_unlocked(key.clone(), None)?;
    let (catalog, message) = (txn.catalog(), decode(&stored)?);
    if let Message::Row { queue, row } = &message
        && let Some(queue) = catalog.table(*queue).filter(|queue| has_handler(queue))
    {
        txn.depend_on(queue.id);
        let row = rows::decode_row(queue, row)?;
        if destination(txn, queue, &row).await?.is_some() {
            return Ok(Taken::ForHandler(queue.clone(), row));
        }
    }
    move_message(txn, &catalog, message).await.map(|()| Taken::Moved)
}

/// The group that a message is for, if that has a root row.
async fn destination(txn: &Txn, queue: &Table, row: &[Value]) -> Result<Option<GroupKey>> {
    let (group, catalog) = (Layout::of_table(queue).row_key(txn.db(), row)?.group(), txn.catalog());
    let root = catalog.root_of(queue);
    txn.depend_on(root.id);
    Ok((txn.exist(&[group.key(root.storage, &[])]).await? == [true]).then_some(group))
}

/// The messages in the outboxes that would now become rows of `table`, which is a queue or a queue's undeliverable
/// table. One that a handler has yet to run for counts as undeliverable, since no row could stand for it in its queue.
pub async fn messages_on_their_way(txn: &Txn, table: &Table) -> Result<Vec<Vec<Value>>> {
    let catalog = txn.catalog();
    let id = if let TableKind::Undeliverable { queue } = table.kind { queue } else { table.id };
    let Some(own) = catalog.table(id).filter(|own| own.is_queue()) else { return Ok(Vec::new()) };

    let mut found = Vec::new();
    for root in catalog.outbox_roots() {
        let span = Span::Table { root, table: OUTBOX, groups: Bounds::default() };
        let mut cursor = txn.scan(Scan { span, reverse: false, ordered: true, rows_expected: None });
        while let Some(page) = cursor.next_page().await? {
            for (_, stored) in page {
                let Message::Row { queue, row } = decode(&stored)? else { continue };
                if queue != id {
                    continue;
                }
                let mut row = rows::decode_row(own, &row)?;
                let arrives = !has_handler(own) && destination(txn, own, &row).await?.is_some();
                row.truncate(own.visible_columns().len());
                row.resize(table.visible_columns().len(), Value::Null);
                found.extend((arrives == table.is_queue()).then_some(row));
            }
        }
    }
    Ok(found)
}

/// Appends a message to its group's queue or, if that group has no root row, to the queue's undeliverable ones.
pub async fn receive(txn: &Txn, queue: &Table, mut row: Vec<Value>) -> Result<()> {
    let Some(group) = destination(txn, queue, &row).await? else { return file_undeliverable(txn, queue, row, None) };
    row.truncate(queue.visible_columns().len());
    row.push(take_numbers(txn, &group, Direction::Incoming, 1).await?.into());
    txn.write_unlocked(Layout::of_table(queue).row_key(txn.db(), &row)?, Some(rows::encode_row(queue, &row)))
}

/// `failure` is the error of its handler, whose queue's undeliverable table has a column for it.
pub fn file_undeliverable(txn: &Txn, queue: &Table, mut row: Vec<Value>, failure: Option<String>) -> Result<()> {
    let (TableKind::Queue { undeliverable }, catalog) = (queue.kind, txn.catalog()) else { return Ok(()) };
    let Some(table) = catalog.table(undeliverable) else { return Ok(()) };
    txn.depend_on(table.id);
    row.truncate(queue.visible_columns().len());
    row.extend(failure.map(Value::from));
    row.resize(table.columns.len(), Value::Null);
    rows::assign_hidden_keys(txn.db(), std::slice::from_mut(&mut row));
    txn.write_unlocked(Layout::of_table(table).row_key(txn.db(), &row)?, Some(rows::encode_row(table, &row)))
}
