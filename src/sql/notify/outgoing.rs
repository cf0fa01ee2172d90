//! The notifications that a transaction will send, and the rows that carry them.
//!
//! A row's key is a slot and a part's number. Its value is a version byte and a postcard of the transaction's id, which
//! makes it differ from the row that it replaces, the database, and some of the notifications.

use super::{Notification, group_of};
use crate::parse::NAME_BYTES_MAX;
use henge_base::{Oid, Result, TxnId, err};
use henge_entity::Txn;
use henge_storage::reserved::NOTIFICATIONS;
use std::collections::BTreeSet;
use std::sync::Arc;

const ROW_VERSION: u8 = 1;
/// PostgreSQL's limit.
const PAYLOAD_BYTES_MAX: usize = 7999;
/// For all the notifications of one transaction.
const TRANSACTION_BYTES_MAX: usize = 16 << 20;
const NOTIFICATIONS_PER_ROW: usize = 64;
/// Transactions that commit at once wait for each other only if they have picked the same slot.
const SLOTS: u64 = 64;

#[derive(Clone, Default)]
pub struct Outgoing {
    in_order: Vec<Arc<Notification>>,
    distinct: BTreeSet<Arc<Notification>>,
    bytes: usize,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// A point that it can be rolled back to.
    pub fn mark(&self) -> usize {
        self.in_order.len()
    }

    pub fn roll_back_to(&mut self, mark: usize) {
        for undone in self.in_order.drain(mark..) {
            self.bytes -= undone.memory_bytes();
            self.distinct.remove(&undone);
        }
    }

    /// As in PostgreSQL, one that repeats an earlier one of the transaction is dropped.
    pub fn add(&mut self, notification: Notification) -> Result<()> {
        if notification.channel.is_empty() {
            return Err(err!(INVALID_PARAMETER_VALUE, "channel name cannot be empty"));
        } else if notification.channel.len() > NAME_BYTES_MAX {
            return Err(err!(INVALID_PARAMETER_VALUE, "channel name too long"));
        } else if notification.payload.len() > PAYLOAD_BYTES_MAX {
            return Err(err!(INVALID_PARAMETER_VALUE, "payload string too long"));
        } else if self.distinct.contains(&notification) {
            return Ok(());
        }

        if self.bytes + notification.memory_bytes() > TRANSACTION_BYTES_MAX {
            let limit = TRANSACTION_BYTES_MAX >> 20;
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a transaction may send at most {limit} MiB of notifications"));
        }
        self.bytes += notification.memory_bytes();
        let notification = Arc::new(notification);
        self.distinct.insert(notification.clone());
        self.in_order.push(notification);
        Ok(())
    }

    /// Adds them to the transaction's writes.
    pub fn write(&self, txn: &Txn, database: Oid) -> Result<()> {
        let all = Vec::from_iter(self.in_order.iter().map(|notification| &**notification));
        for (number, part) in (0u32..).zip(all.chunks(NOTIFICATIONS_PER_ROW)) {
            let slot = xxhash_rust::xxh3::xxh3_64(&txn.id().0.to_be_bytes()) % SLOTS;
            let key = [&[slot as u8][..], &number.to_be_bytes()].concat();
            let row = postcard::to_extend(&(txn.id(), database, part), vec![ROW_VERSION]);
            let row = row.map_err(|error| err!(INTERNAL_ERROR, "{error}"))?;
            txn.put(group_of(txn.db(), database).key(NOTIFICATIONS, &key), row.into())?;
        }
        Ok(())
    }
}

/// A row's database and notifications.
pub fn decode(row: &[u8]) -> Result<(Oid, Vec<Notification>)> {
    let body = row.strip_prefix(&[ROW_VERSION]).and_then(|body| postcard::from_bytes::<(TxnId, _, _)>(body).ok());
    body.map(|(_, database, part)| (database, part))
        .ok_or_else(|| err!(INTERNAL_ERROR, "a notification is damaged, or from a newer release"))
}
