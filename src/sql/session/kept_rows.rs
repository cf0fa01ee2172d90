//! Taking erased rows out of request records, which keep what their statements returned.
//!
//! A record does not say whose rows it holds. So all those that drew on the tables lose theirs, and a repeat of such a
//! request is told that it committed and that its rows were not kept.

use super::request::without_rows_of;
use crate::statistics::store::begin_reading;
use henge_base::{Oid, Result, Timestamp};
use henge_entity::{Db, ReadMode, StoredVersions, Txn};
use henge_storage::purge::Doomed;
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::versions::Version;
use henge_storage::{Bounds, Key, Span};
use std::collections::BTreeSet;

/// For the records that were written by `through`.
pub async fn purge_kept_rows(db: &Db, tables: &BTreeSet<Oid>, through: Timestamp) -> Result<()> {
    let span = Span::Table { root: REQUEST_RECORDS, table: REQUEST_RECORDS, groups: Bounds::default() };
    let has_rows = |(_, version): &(Key, Version)| {
        version.written_at <= through && version.value.as_ref().is_some_and(|it| without_rows_of(it, tables).is_some())
    };

    // Only a version that has been replaced may go, or its request could take effect again.
    let mut pages = StoredVersions::in_span(db, &span, now(db).await?).newest();
    while let Some(page) = pages.next_page().await? {
        let keys = Vec::from_iter(page.versions.into_iter().filter(has_rows).map(|(key, _)| key));
        if !keys.is_empty() {
            db.transact(|txn| strip(txn, &keys, tables)).await?;
        }
        tokio::task::yield_now().await;
    }

    let mut pages = StoredVersions::in_span(db, &span, now(db).await?).superseded();
    while let Some(page) = pages.next_page().await? {
        let doomed = |(key, version): (Key, Version)| Doomed { key, written_at: version.written_at, is_shared: true };
        db.purge(page.versions.into_iter().filter(has_rows).map(doomed).collect(), None).await?;
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// The erasure itself may be older than the retention by now, and nothing can be read as of then.
async fn now(db: &Db) -> Result<Timestamp> {
    begin_reading(db, ReadMode::Current).await?.read_timestamp().await
}

async fn strip(txn: Txn, keys: &[Key], tables: &BTreeSet<Oid>) -> Result<()> {
    for (key, stored) in keys.iter().zip(txn.get_many(keys).await?) {
        if let Some(stripped) = stored.and_then(|stored| without_rows_of(&stored, tables)) {
            txn.put(key.clone(), stripped)?;
        }
    }
    Ok(())
}
