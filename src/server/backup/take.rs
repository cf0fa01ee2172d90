//! Streams a backup.

use super::{Data, Entry, PART_BYTES, encode, encode_catalog, encode_changes, spans};
use crate::grpc::proto::backup_part::{Kind, Schema};
use crate::grpc::proto::{BackupHeader, BackupPart};
use crate::grpc::{Sender, send};
use crate::reading::{catalog_change_times, reader, reader_at};
use bytes::Bytes;
use henge_base::{Oid, Result, ShardId, SqlState, Timestamp};
use henge_catalog::{Catalog, FIRST_USER_OID, TxnCatalog, rows, sequence};
use henge_entity::{Db, LogPlace, Txn};
use henge_sql::erasure;
use henge_storage::codec::encode_tagged;
use henge_storage::key::ANY_TABLE;
use std::collections::BTreeSet;
use std::sync::Arc;

pub async fn take(db: &Db, previous: Option<BackupHeader>, sender: Sender<BackupPart>) -> Result<()> {
    // Backups name whole microseconds, and this is the first that follows all acknowledged writes.
    let taken_at = reader(db).await?.read_timestamp().await?.unix_micros();
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    let snapshot = reader_at(db, Timestamp::from_unix_micros(taken_at)).await?;
    let cluster_id = db.replica().identity.cluster;
    let since = match previous.filter(|previous| previous.cluster_id == cluster_id && previous.taken_at <= taken_at) {
        Some(previous) => match snapshot.changes(LogPlace::after(Timestamp::from_unix_micros(previous.taken_at))).await
        {
            Err(error) if error.code == SqlState::SNAPSHOT_TOO_OLD => None,
            outcome => outcome.map(|_| Some(previous.taken_at))?,
        },
        None => None,
    };
    let mut backup = Backup { db, snapshot, taken_at, sender, entries: Vec::new(), entry_bytes: 0 };
    backup.send(Kind::Header(BackupHeader { cluster_id, taken_at, incremental: since.is_some() })).await?;
    match since {
        Some(since) => backup.send_changes(since).await?,
        None => backup.send_everything().await?,
    }
    backup.flush().await?;

    // They are read last, since one that began while the backup ran may have taken only some of its rows from it.
    let records = erasure::all_records(&reader(db).await?).await?;
    if records.is_empty() { Ok(()) } else { backup.send(Kind::Erasures(encode_tagged(&records).into())).await }
}

fn lasting_catalog(reader: &Txn) -> Arc<Catalog> {
    reader.catalog().without_temporary_objects()
}

struct Backup<'a> {
    db: &'a Db,
    snapshot: Txn,
    taken_at: u64,
    sender: Sender<BackupPart>,
    entries: Vec<Entry>,
    entry_bytes: usize,
}

impl Backup<'_> {
    async fn send_everything(&mut self) -> Result<()> {
        let catalog = lasting_catalog(&self.snapshot);
        // The rest follows as changes, so that no part is too large for a message.
        let empty = Catalog::default();
        self.send(Kind::Schema(Schema { since: self.taken_at, data: encode_catalog(&empty) })).await?;
        self.send_schema(self.taken_at, catalog.changes_since(&empty)).await?;
        self.send_sequences(self.taken_at, &self.snapshot, catalog.sequences().map(|it| it.id).collect()).await?;
        for span in spans(&catalog) {
            let mut cursor = rows::scan_unordered(&self.snapshot, span);
            while let Some(page) = cursor.next_page().await? {
                for (key, value) in page {
                    self.add(Entry::new(0, &key, Some(value))).await?;
                }
            }
        }
        Ok(())
    }

    async fn send_changes(&mut self, since: u64) -> Result<()> {
        self.send_doubts(since).await?;
        let (changed, catalog) = (self.send_schemas(since).await?, lasting_catalog(&self.snapshot));
        // The others are those of temporary tables, and of tables that did not outlast their transactions.
        let is_kept = |storage: Oid| {
            storage < FIRST_USER_OID || changed.contains(&storage) || catalog.tables_using(storage).next().is_some()
        };
        let mut place = LogPlace::after(Timestamp::from_unix_micros(since));
        while place.complete_through() < Timestamp::from_unix_micros(self.taken_at) {
            let entries;
            (entries, place) = self.snapshot.changes(place).await?;
            // Henge's own entity groups, such as request records, have roots below the users'.
            for entry in entries.into_iter().filter(|entry| entry.group.root() >= FIRST_USER_OID) {
                for change in entry.changes.into_iter().filter(|change| is_kept(change.key.table())) {
                    self.add(Entry::new(entry.committed_at.unix_micros(), &change.key, change.new)).await?;
                }
            }
        }
        Ok(())
    }

    /// The backup's own time is never in doubt: it names a timestamp, and not a time of day.
    async fn send_doubts(&self, since: u64) -> Result<()> {
        let periods = self.db.share_time().await.into_iter();
        let within =
            periods.map(|period| (period.first.unix_micros(), period.last.unix_micros().min(self.taken_at - 1)));
        let periods: Vec<_> = within.filter(|(first, last)| first <= last && since < *last).collect();
        if periods.is_empty() { Ok(()) } else { self.send(Kind::Data(encode(&Data::Doubts(periods)))).await }
    }

    /// A change that touches sequences follows their counters as they were just before it, in case it dropped some.
    /// Returns the storage ids that changed tables had.
    async fn send_schemas(&self, since: u64) -> Result<BTreeSet<Oid>> {
        let (first, last) = (Timestamp::from_unix_micros(since), Timestamp::from_unix_micros(self.taken_at));
        let (mut schema, mut storages) = (lasting_catalog(&self.reader_at(since).await?), BTreeSet::new());
        let mut counted = (first, schema.clone());
        for version in catalog_change_times(&self.snapshot, Timestamp(first.0 + 1), last).await? {
            let since = version.unix_micros();
            let next = lasting_catalog(&self.reader_at(since).await?);
            storages.extend(
                next.touched_since(&schema)
                    .into_iter()
                    .filter_map(|id| schema.table(id))
                    .flat_map(|it| it.storage_ids()),
            );
            if next.touched_since(&schema).into_iter().any(|id| schema.sequence(id) != next.sequence(id)) {
                counted = self.send_changed_sequences(since - 1, counted).await?;
            }
            self.send_schema(since, next.changes_since(&schema)).await?;
            schema = next;
        }
        self.send_changed_sequences(self.taken_at, counted).await.map(|_| storages)
    }

    async fn reader_at(&self, micros: u64) -> Result<Txn> {
        reader_at(self.db, Timestamp::from_unix_micros(micros)).await
    }

    async fn send_schema(&self, since: u64, changes: super::Changes) -> Result<()> {
        for data in encode_changes(changes) {
            self.send(Kind::Schema(Schema { since, data })).await?;
        }
        Ok(())
    }

    /// Sends those whose counters or definitions have changed since the `earlier` time and catalog. Returns its own.
    async fn send_changed_sequences(
        &self,
        at: u64,
        earlier: (Timestamp, Arc<Catalog>),
    ) -> Result<(Timestamp, Arc<Catalog>)> {
        let (past, (since, before)) = (self.reader_at(at).await?, earlier);
        let catalog = lasting_catalog(&past);
        let mut ids = BTreeSet::from_iter(catalog.touched_since(&before));
        let mut place = LogPlace::after(since);
        while place.complete_through() < Timestamp::from_unix_micros(at) {
            let entries;
            (entries, place) = past.changes_in(vec![ShardId::SYSTEM], ANY_TABLE, place).await?;
            ids.extend(entries.iter().filter_map(|entry| Some(catalog.sequence_counted_in(&entry.group)?.id)));
        }
        self.send_sequences(at, &past, ids).await?;
        Ok((place.complete_through(), catalog))
    }

    async fn send_sequences(&self, at: u64, past: &Txn, ids: BTreeSet<Oid>) -> Result<()> {
        let catalog = lasting_catalog(past);
        let sequences = Vec::from_iter(ids.into_iter().filter_map(|id| catalog.sequence(id)));
        let keys = Vec::from_iter(sequences.iter().map(|it| sequence::counter_key(it)));

        // An unused counter is sent too, or a restore would keep the one from before a RESTART.
        let stored = sequences.into_iter().zip(past.get_many(&keys).await?);
        let counters =
            stored.map(|(it, counter)| (it.id, counter.unwrap_or_else(|| sequence::unused_counter(it)))).collect();
        self.send(Kind::Data(encode(&Data::Sequences { at, counters }))).await
    }

    async fn add(&mut self, entry: Entry) -> Result<()> {
        self.entry_bytes += 16 + entry.group.len() + entry.rest.len() + entry.value.as_ref().map_or(0, Bytes::len);
        self.entries.push(entry);
        if self.entry_bytes >= PART_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.entry_bytes) == 0 {
            return Ok(());
        }
        let part = encode(&Data::Entries(std::mem::take(&mut self.entries)));
        self.send(Kind::Data(part)).await
    }

    async fn send(&self, kind: Kind) -> Result<()> {
        send(&self.sender, BackupPart { kind: Some(kind) }).await
    }
}
