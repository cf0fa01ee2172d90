//! Moving messages from outboxes to their destinations.

use super::{Direction, Message, decode, take_numbers};
use crate::rows::{self, Layout};
use crate::{Catalog, Table, TableKind, TxnCatalog};
use henge_base::Result;
use henge_entity::{Db, Scan, Txn, TxnOptions};
use henge_storage::key::Bounds;
use henge_storage::reserved::OUTBOX;
use henge_storage::{GroupKey, Key, Span};
use henge_value::Value;

/// How much one transaction moves.
const BATCH_MESSAGES: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// Moves a batch of the oldest messages of these groups, and returns the groups that may have more.
pub async fn deliver(db: &Db, senders: &[GroupKey]) -> Result<Vec<GroupKey>> {
    // Listing them outside the moving transaction keeps it from conflicting with every later send.
    let (mut keys, mut bytes, mut unfinished) = (Vec::new(), 0, Vec::new());
    for sender in senders {
        let is_full = |keys: &[Key], bytes| keys.len() >= BATCH_MESSAGES || bytes >= BATCH_BYTES;
        if !is_full(&keys, bytes) {
            let reader = db.begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
            reader.begin_statement().await?;
            let span = Span::Group { group: sender.clone(), table: OUTBOX, rest: Bounds::default() };
            let mut cursor = reader.scan(Scan { span, reverse: false, ordered: true, rows_expected: None });
            while !is_full(&keys, bytes)
                && let Some(page) = cursor.next_page().await?
            {
                bytes += page.iter().map(|(_, message)| message.len()).sum::<usize>();
                keys.extend(page.into_iter().map(|(key, _)| key));
            }
        }
        if is_full(&keys, bytes) {
            unfinished.push(sender.clone());
        }
    }
    if !keys.is_empty() {
        db.transact(|txn| move_messages(txn, &keys)).await?;
    }
    Ok(unfinished)
}

async fn move_messages(txn: Txn, keys: &[Key]) -> Result<()> {
    let catalog = txn.catalog();
    for (outbox_key, stored) in keys.iter().zip(txn.get_many(keys).await?) {
        // Another node may have moved it already.
        let Some(stored) = stored else { continue };
        txn.write_unlocked(outbox_key.clone(), None)?;
        // A message is dropped with its queue or index.
        match decode(&stored)? {
            Message::Row { queue, row } => {
                txn.depend_on(queue);
                if let Some(queue) = catalog.table(queue) {
                    receive(&txn, &catalog, queue, rows::decode_row(queue, &row)?).await?;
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
    }
    Ok(())
}

/// Appends a message to its group's queue or, if that group has no root row, to the queue's undeliverable ones.
async fn receive(txn: &Txn, catalog: &Catalog, queue: &Table, mut row: Vec<Value>) -> Result<()> {
    let layout = Layout::of_table(queue);
    let group = layout.row_key(txn.db(), &row)?.group();
    row.truncate(queue.visible_columns().len());
    let root = catalog.root_of(queue);
    txn.depend_on(root.id);
    if txn.exist(&[group.key(root.storage, &[])]).await? == [true] {
        row.push(take_numbers(txn, &group, Direction::Incoming, 1).await?.into());
        return txn.write_unlocked(layout.row_key(txn.db(), &row)?, Some(rows::encode_row(queue, &row)));
    }
    let TableKind::Queue { undeliverable } = queue.kind else { return Ok(()) };
    let Some(table) = catalog.table(undeliverable) else { return Ok(()) };
    txn.depend_on(table.id);
    row.resize(table.columns.len(), Value::Null);
    rows::assign_hidden_keys(txn.db(), std::slice::from_mut(&mut row));
    txn.write_unlocked(Layout::of_table(table).row_key(txn.db(), &row)?, Some(rows::encode_row(table, &row)))
}
