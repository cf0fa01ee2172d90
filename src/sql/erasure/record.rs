//! The records of erasures, which all lie in one entity group and are kept for ever. Each is in the tagged encoding.

use crate::context::SessionContext;
use bytes::Bytes;
use henge_base::{Oid, Result, Timestamp, TxnId};
use henge_catalog::GroupName;
use henge_catalog::rows::scan_unordered;
use henge_entity::{Db, LogEntry, StoredVersions, Txn};
use henge_storage::codec::{decode, encode, encode_tagged};
use henge_storage::reserved::{ERASURES, ERASURES_FINISHED_AT, PARTLY_ERASED, UNFINISHED_ERASURES};
use henge_storage::{Bounds, GroupKey, Key, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The transaction that deleted the rows.
    pub id: TxnId,
    /// When that committed. It cannot know, so it stores zero, and readers fill it in.
    pub erased_at: Timestamp,
    pub database: Oid,
    pub name: GroupName,
    /// The group's key without its shard, which is its root's storage and its encoded values.
    pub group: (Oid, Bytes),
    /// Names as they were then.
    pub root_name: String,
    pub role: String,
    /// The root and the tables that were in its groups.
    pub tables: Vec<Oid>,
    pub rows: u64,
    pub is_purged: bool,
}

pub(super) fn group(db: &Db) -> GroupKey {
    db.group(ERASURES, &[])
}

fn key(db: &Db, table: Oid, id: TxnId) -> Key {
    group(db).key(table, &id.0.to_be_bytes())
}

impl Record {
    pub fn erased_group(&self, db: &Db) -> GroupKey {
        db.group(self.group.0, &self.group.1)
    }

    pub fn stored(&self, db: &Db) -> (Key, Bytes) {
        (key(db, ERASURES, self.id), encode_tagged(self).into())
    }

    pub(super) fn write(&self, txn: &Txn) -> Result<()> {
        let (key, stored) = self.stored(txn.db());
        txn.put(key, stored)
    }

    pub(super) fn begin(&self, txn: &Txn) -> Result<()> {
        txn.put(key(txn.db(), UNFINISHED_ERASURES, self.id), Bytes::new())?;
        self.write(txn)
    }

    /// The erasure that a log entry tells of, if it is of the transaction that deleted the rows.
    pub fn begun_by(entry: &LogEntry) -> Result<Option<Self>> {
        let written = entry.changes.iter().filter(|change| change.key.table() == ERASURES);
        let record: Option<Self> = written.filter_map(|change| change.new.as_deref()).next().map(decode).transpose()?;
        Ok(record.filter(|record| record.id == entry.txn))
    }

    /// A record holds the key of a row of the root.
    pub fn is_shown_to(&self, session: &SessionContext) -> bool {
        let is_own = session.entity_group.as_ref().is_none_or(|own| own.root != self.name.root || **own == self.name);
        is_own && session.catalog.may_read(session.role, self.name.root)
    }

    async fn read(txn: &Txn, key: &Key, stored: &[u8]) -> Result<Self> {
        let mut record: Self = decode(stored)?;
        if record.erased_at == Timestamp::ZERO {
            // The version that was read is the first, though there may be a later one by now.
            let mut versions = StoredVersions::of_keys(txn.db(), [key].into_iter(), txn.read_timestamp().await?);
            record.erased_at = Timestamp::MAX;
            while let Some(page) = versions.next_page().await? {
                record.erased_at = page.versions.iter().map(|(_, it)| it.written_at).fold(record.erased_at, Ord::min);
            }
        }
        Ok(record)
    }
}

async fn rows_of(txn: &Txn, table: Oid) -> Result<Vec<(Key, Bytes)>> {
    let span = Span::Group { group: group(txn.db()), table, rest: Bounds::default() };
    let (mut cursor, mut rows) = (scan_unordered(txn, span), Vec::new());
    while let Some(page) = cursor.next_page().await? {
        rows.extend(page);
    }
    Ok(rows)
}

/// Oldest first.
pub async fn all_records(txn: &Txn) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (key, stored) in rows_of(txn, ERASURES).await? {
        records.push(Record::read(txn, &key, &stored).await?);
    }
    records.sort_by_key(|record| record.erased_at);
    Ok(records)
}

pub(super) async fn unfinished(txn: &Txn) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (marker, _) in rows_of(txn, UNFINISHED_ERASURES).await? {
        let key = marker.group().key(ERASURES, marker.rest());
        if let Some(stored) = txn.get(&key).await? {
            records.push(Record::read(txn, &key, &stored).await?);
        }
    }
    Ok(records)
}

/// Each mark is deleted at once. Its history then lasts a little longer than that of the transaction, and no longer.
pub(super) async fn mark_partly_erased(db: &Db, ids: &[TxnId]) -> Result<()> {
    for value in [Some(Bytes::new()), None] {
        let write =
            |txn: Txn| ids.iter().try_for_each(|id| txn.write_unlocked(key(db, PARTLY_ERASED, *id), value.clone()));
        db.transact(|txn| std::future::ready(write(txn))).await?;
    }
    Ok(())
}

/// Whether the log has lost some of a transaction's entries to an erasure.
pub async fn is_partly_erased(txn: &Txn, id: TxnId) -> Result<bool> {
    let mark = key(txn.db(), PARTLY_ERASED, id);
    let mut versions = StoredVersions::of_keys(txn.db(), [&mark].into_iter(), txn.read_timestamp().await?);
    while let Some(page) = versions.next_page().await? {
        if !page.versions.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Every purge of the finished erasures is in a log entry no later than this. Zero if there has been none.
pub(super) async fn finished_at(txn: &Txn) -> Result<Timestamp> {
    let stored = txn.get(&group(txn.db()).key(ERASURES_FINISHED_AT, &[])).await?;
    stored.map_or(Ok(Timestamp::ZERO), |stored| decode(&stored))
}

pub(super) async fn mark_finished(txn: Txn, ids: &[TxnId]) -> Result<()> {
    // A read of the whole cluster comes after every entry that has been acknowledged, in any replica group.
    let now = super::reader(txn.db(), henge_entity::ReadMode::Current).await?.read_timestamp().await?;
    let latest = finished_at(&txn).await?.max(now);
    txn.put(group(txn.db()).key(ERASURES_FINISHED_AT, &[]), encode(&latest).into())?;
    ids.iter().try_for_each(|id| txn.delete(key(txn.db(), UNFINISHED_ERASURES, *id)))
}
