//! ERASE ENTITY GROUP. `docs/design/erasure.md` says why its steps are safe.
//!
//! 1. One transaction deletes the group's rows and messages, as DELETE would, and writes a [`Record`] (`delete`).
//! 2. Every stored version of those rows and of their index entries is purged (`purge`). The statement then returns.
//! 3. What no query can reach is purged too: rows in request records, and the keys of emptied index groups.
//! 4. Each node rewrites its files, once its log no longer holds any of that.
//!
//! A record says how far its erasure has got, and every step is safe to repeat, so any node can take over from one that
//! died. Backups carry the records, and a restore leaves out what they name (`restoring`).

mod delete;
mod family;
mod purge;
mod record;
mod restoring;

pub(crate) use delete::{copies_in_views, erase};
pub use record::{Record, all_records, is_partly_erased};
pub use restoring::ErasedRows;

use crate::Engine;
use crate::execute::{Context, Row};
use crate::statistics::store::begin_reading as reader;
use henge_base::{Result, Timestamp, TxnId};
use henge_catalog::TxnCatalog;
use henge_entity::{Db, ReadMode};
use henge_value::Value;
use std::collections::BTreeSet;
use std::time::Duration;

const LOOK_EVERY_MIN: Duration = Duration::from_secs(1);
const LOOK_EVERY_MAX: Duration = Duration::from_secs(20);

/// The second step, for all the erasures that have yet to take it.
pub(crate) async fn purge_deleted(engine: &Engine) -> Result<()> {
    let db = engine.db();
    for record in record::unfinished(&reader(db, ReadMode::Current).await?).await? {
        purge_unless_done(engine, record).await?;
    }
    db.await_replicas(reader(db, ReadMode::Current).await?.read_timestamp().await?).await;
    Ok(())
}

async fn purge_unless_done(engine: &Engine, mut record: Record) -> Result<()> {
    if record.is_purged {
        return Ok(());
    }
    purge::purge(engine, &record).await?;
    record.is_purged = true;
    engine.db().transact(|txn| std::future::ready(record.write(&txn))).await
}

/// The third step, which several erasures share. One that is new since the `last_look` is left to its statement.
async fn finish(engine: &Engine, last_look: &mut BTreeSet<TxnId>) -> Result<()> {
    let db = engine.db();
    let mut records = record::unfinished(&reader(db, ReadMode::Current).await?).await?;
    let seen_before = std::mem::replace(last_look, records.iter().map(|record| record.id).collect());
    records.retain(|record| record.is_purged || seen_before.contains(&record.id));
    let Some(last) = records.iter().map(|record| record.erased_at).max() else { return Ok(()) };
    for record in &records {
        purge_unless_done(engine, record.clone()).await?;
    }

    let ids: BTreeSet<_> = records.iter().flat_map(|record| &record.tables).copied().collect();
    crate::session::purge_kept_rows(db, &ids, last).await?;

    // A sample that was being taken at the time of the erasure may have been stored since.
    let catalog = reader(db, ReadMode::Current).await?.catalog();
    let tables = Vec::from_iter(ids.iter().filter_map(|id| catalog.table(*id)).cloned());
    engine.statistics().forget_values(db, tables.clone()).await?;

    // An entry that went longer ago than the retention has left its group behind, and no row to say whose it was.
    let indexes = tables.iter().flat_map(|table| &table.indexes);
    for storage in Vec::from_iter(indexes.filter(|index| !index.local).map(|index| index.storage)) {
        db.forget_empty_groups(storage).await?;
    }

    let ids: Vec<TxnId> = records.iter().map(|record| record.id).collect();
    db.transact(|txn| record::mark_finished(txn, &ids)).await
}

fn interval(db: &Db) -> Duration {
    db.replica().options.retention.clamp(LOOK_EVERY_MIN, LOOK_EVERY_MAX)
}

/// Runs for as long as the node does.
pub(crate) async fn keep_finishing(engine: Engine) {
    let (db, mut last_look) = (engine.db().clone(), BTreeSet::new());
    loop {
        tokio::time::sleep(interval(&db)).await;
        if db.holds(record::group(&db).shard())
            && db.is_housekeeper()
            && let Err(error) = Box::pin(finish(&engine, &mut last_look)).await
            && !last_look.is_empty()
        {
            tracing::warn!(%error, "cannot finish an erasure yet");
        }
    }
}

/// The fourth step, on every node. One that was away learns of it when it returns.
pub(crate) async fn keep_scrubbing(db: Db) {
    loop {
        tokio::time::sleep(interval(&db)).await;
        if let Err(error) = scrub(&db).await {
            tracing::debug!(%error, "cannot look for erased rows to scrub yet");
        }
    }
}

/// What a node must have scrubbed through for its files to hold nothing of the finished erasures. Zero if there are none.
pub async fn finished_through(db: &Db) -> Result<Timestamp> {
    record::finished_at(&reader(db, ReadMode::Snapshot).await?).await
}

async fn scrub(db: &Db) -> Result<()> {
    let through = finished_through(db).await?;
    if through > Timestamp::ZERO { db.scrub(through).await } else { Ok(()) }
}

/// `henge.erasures`: those of the roots that the session may read.
pub(crate) async fn erasures(context: &Context) -> Result<Vec<Row>> {
    let session = &context.session;
    let unfinished = BTreeSet::from_iter(record::unfinished(&context.txn).await?.iter().map(|record| record.id));
    let mut records = all_records(&context.txn).await?;
    records.retain(|record| record.database == session.database && record.is_shown_to(session));
    let row = |record: Record| {
        let root = session.catalog.table(record.name.root);
        vec![
            Value::from_unix_micros(record.erased_at.unix_micros()),
            root.map_or(record.root_name, |root| session.catalog.qualified_name(root.schema, &root.name)).into(),
            record.name.key.join(", ").into(),
            record.role.into(),
            Value::Int(record.rows as i64),
            (!unfinished.contains(&record.id)).into(),
        ]
    };
    Ok(records.into_iter().map(row).collect())
}
