//! Statistics as rows, which is how they reach other nodes and outlive restarts.
//!
//! They all lie in one entity group. Each table has a record, and a small row with that record's version. One more row,
//! the head, has the newest version of all. So a node learns from one read that nothing has changed, and otherwise
//! fetches only the records that have. A record is a format byte and a postcard. One that cannot be read is ignored.

use super::{ColumnStatistics, Statistics, TableStatistics};
use bytes::Bytes;
use henge_base::{Oid, Result};
use henge_catalog::rows::scan_unordered;
use henge_catalog::{ColumnId, Table, TxnCatalog};
use henge_entity::{Db, ReadMode, StoredVersions, Txn, TxnOptions};
use henge_storage::codec::{decode_compact, encode};
use henge_storage::key::Bounds;
use henge_storage::purge::Doomed;
use henge_storage::reserved::{STATISTICS, STATISTICS_VERSIONS};
use henge_storage::{Key, Span};
use henge_value::{Value, row};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

const RECORD_FORMAT: u8 = 1;
/// No table has this storage id.
const HEAD: Oid = 0;

#[derive(Serialize, Deserialize)]
struct Record {
    rows: f64,
    row_bytes: f64,
    columns: Vec<ColumnRecord>,
}

#[derive(Serialize, Deserialize)]
struct ColumnRecord {
    id: ColumnId,
    type_oid: Oid,
    null_share: f64,
    bytes: f64,
    distinct: f64,
    common_shares: Vec<f64>,
    bounds: usize,
    /// The common values and then the bounds, as the columns of one stored row.
    values: Vec<u8>,
}

fn key(db: &Db, table: Oid, storage: Oid) -> Key {
    db.group(STATISTICS, &[]).key(table, &storage.to_be_bytes())
}

async fn newest_version(txn: &Txn) -> Result<u64> {
    let head = txn.get(&key(txn.db(), STATISTICS_VERSIONS, HEAD)).await?;
    head.map_or(Ok(0), |stored| decode_compact(&stored))
}

/// The version of each record, by storage id.
async fn versions(txn: &Txn) -> Result<BTreeMap<Oid, u64>> {
    let span =
        Span::Group { group: txn.db().group(STATISTICS, &[]), table: STATISTICS_VERSIONS, rest: Bounds::default() };
    let (mut cursor, mut versions) = (scan_unordered(txn, span), BTreeMap::new());
    while let Some(page) = cursor.next_page().await? {
        for (key, stored) in page {
            versions.insert(key.rest().try_into().map_or(HEAD, Oid::from_be_bytes), decode_compact(&stored)?);
        }
    }
    versions.remove(&HEAD);
    Ok(versions)
}

pub async fn begin_reading(db: &Db, read_mode: ReadMode) -> Result<Txn> {
    let txn = db.begin(TxnOptions { read_only: true, read_mode, ..TxnOptions::default() });
    txn.begin_statement().await?;
    Ok(txn)
}

impl Statistics {
    /// Stores a table's statistics for all nodes. This node uses them at once.
    pub(crate) async fn save(&self, db: &Db, storage: Oid, statistics: TableStatistics) -> Result<()> {
        let record = &encode_record(&statistics);
        let write = |txn: Txn| async move {
            let version = newest_version(&txn).await? + 1;
            txn.put(key(db, STATISTICS, storage), record.clone())?;
            for row in [HEAD, storage] {
                txn.put(key(db, STATISTICS_VERSIONS, row), encode(&version).into())?;
            }
            Ok(version)
        };
        let version = db.transact(write).await?;
        self.hold(storage, statistics, Some(version));
        Ok(())
    }

    /// Samples the tables again, and purges their earlier records, which hold values of rows.
    pub(crate) async fn forget_values(&self, db: &Db, tables: Vec<Arc<Table>>) -> Result<()> {
        let catalog = begin_reading(db, ReadMode::Current).await?.catalog();
        for table in &tables {
            if catalog.table(table.id).is_some_and(|now| now.storage == table.storage) {
                self.analyze(db, table.id, true).await?;
            } else {
                db.transact(|txn| std::future::ready(txn.delete(key(db, STATISTICS, table.storage)))).await?;
            }
        }

        let keys = Vec::from_iter(tables.iter().map(|table| key(db, STATISTICS, table.storage)));
        let now = begin_reading(db, ReadMode::Current).await?.read_timestamp().await?;
        let mut pages = StoredVersions::of_keys(db, keys.iter(), now).superseded();
        while let Some(page) = pages.next_page().await? {
            let doomed =
                page.versions.into_iter().map(|(key, it)| Doomed { key, written_at: it.written_at, is_shared: true });
            db.purge(doomed.collect(), None).await?;
        }
        Ok(())
    }

    /// Takes in what other nodes have stored.
    pub(crate) async fn load(&self, db: &Db, read_mode: ReadMode) -> Result<()> {
        let txn = begin_reading(db, read_mode).await?;
        let newest = newest_version(&txn).await?;
        if newest <= self.store_version.load(SeqCst) {
            return Ok(());
        }

        for (storage, version) in versions(&txn).await? {
            if self.stored_version(storage) < Some(version)
                && let Some(stored) = txn.get(&key(db, STATISTICS, storage)).await?
                && let Some(statistics) = decode_record(&stored)
            {
                self.hold(storage, statistics, Some(version));
            }
        }
        self.store_version.fetch_max(newest, SeqCst);
        Ok(())
    }

    /// Forgets the statistics of storage that is gone. The housekeeper deletes their records too.
    pub(super) async fn sweep(&self, db: &Db) -> Result<()> {
        // Only committed tables are sampled, so a catalog that is read after these has each that still exists.
        let mut gone: Vec<Oid> = self.tables.read().keys().copied().collect();
        if gone.is_empty() {
            return Ok(());
        }
        let txn = begin_reading(db, ReadMode::Current).await?;
        let catalog = txn.catalog();
        gone.retain(|storage| catalog.tables_using(*storage).next().is_none());

        let stored: Vec<Oid> = gone.iter().copied().filter(|storage| self.stored_version(*storage).is_some()).collect();
        if db.is_housekeeper() && !stored.is_empty() {
            let keys = || {
                stored
                    .iter()
                    .flat_map(|storage| [STATISTICS, STATISTICS_VERSIONS].map(|table| key(db, table, *storage)))
            };
            db.transact(|txn| std::future::ready(keys().try_for_each(|key| txn.delete(key)))).await?;
        }
        let mut tables = self.tables.write();
        for storage in gone {
            tables.remove(&storage);
        }
        Ok(())
    }
}

fn encode_record(statistics: &TableStatistics) -> Bytes {
    let column = |(id, column): (&ColumnId, &Arc<ColumnStatistics>)| {
        let values = column.common.iter().map(|(value, _)| value).chain(&column.histogram);
        ColumnRecord {
            id: *id,
            type_oid: column.type_oid,
            null_share: column.null_share,
            bytes: column.bytes,
            distinct: column.distinct,
            common_shares: column.common.iter().map(|(_, share)| *share).collect(),
            bounds: column.histogram.len(),
            values: row::encode((1..ColumnId::MAX).zip(values)).to_vec(),
        }
    };
    let columns = statistics.columns.iter().map(column).collect();
    encode(&(RECORD_FORMAT, Record { rows: statistics.rows, row_bytes: statistics.row_bytes, columns })).into()
}

fn decode_record(stored: &[u8]) -> Option<TableStatistics> {
    let Record { rows, row_bytes, columns } = decode_compact(stored.strip_prefix(&[RECORD_FORMAT])?).ok()?;
    let mut statistics = TableStatistics { rows, row_bytes, columns: BTreeMap::new() };
    for ColumnRecord { id, type_oid, null_share, bytes, distinct, common_shares, bounds, values } in columns {
        let mut reader = row::Reader::new(&values).ok()?;
        let numbers = (1..ColumnId::MAX).take(common_shares.len() + bounds);
        let mut values: Vec<Value> = numbers.map(|number| reader.column(number).ok()?).collect::<Option<_>>()?;
        let histogram = values.split_off(common_shares.len().min(values.len()));
        let common = values.into_iter().zip(common_shares).collect();
        let column = ColumnStatistics { type_oid, null_share, bytes, distinct, common, histogram };
        statistics.columns.insert(id, Arc::new(column));
    }
    Some(statistics)
}
