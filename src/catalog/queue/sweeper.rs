//! Clearing the outboxes and counters of entity groups whose root has been dropped.
//!
//! Those rows belong to no table, so they do not expire with one. No one sends from such a group any more, but what it
//! sent earlier must still arrive. So its messages are delivered, and then its counters deleted.

use super::deliver::deliver;
use crate::merge::HEADER_PART;
use crate::{Catalog, TxnCatalog, rows};
use henge_base::{Oid, Result};
use henge_entity::{Db, Txn, TxnOptions};
use henge_storage::key::Bounds;
use henge_storage::reserved::{MESSAGE_COUNTERS, OUTBOX};
use henge_storage::{GroupKey, Key, Span};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Taking swept roots out of the catalog is a change to it, so that is done for many at once.
const FORGOTTEN_TOGETHER_MIN: usize = 64;

/// Sweeps the retired roots that are not yet among the `swept`.
pub(super) async fn sweep(db: &Db, hand_over: &(dyn Fn(GroupKey) + Sync), swept: &mut BTreeSet<Oid>) -> Result<()> {
    let catalog = Catalog::cached(db);
    swept.retain(|root| catalog.header.retired_roots.contains(root));
    for root in Vec::from_iter(catalog.header.retired_roots.difference(swept).copied()) {
        // Format 2 listed the root of a dropped child table too, which may live on.
        let lives_on = catalog.tables_using(root).any(|table| table.group_root == root);
        if lives_on || sweep_root(db, hand_over, root).await? {
            swept.insert(root);
        }
    }

    if swept.len() < FORGOTTEN_TOGETHER_MIN {
        return Ok(());
    }
    let swept = &*swept;
    let forget = |txn: Txn| async move {
        txn.lock_metadata(HEADER_PART).await?;
        let mut catalog = Catalog::clone(&txn.catalog());
        std::sync::Arc::make_mut(&mut catalog.header).retired_roots.retain(|root| !swept.contains(root));
        txn.set_catalog(catalog);
        Ok(())
    };
    db.transact(forget).await
}

/// Returns whether it is done. It is not while a message waits for its handler.
async fn sweep_root(db: &Db, hand_over: &(dyn Fn(GroupKey) + Sync), root: Oid) -> Result<bool> {
    let reader = db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
    reader.begin_statement().await?;
    let scan = |table| rows::scan_unordered(&reader, Span::Table { root, table, groups: Bounds::default() });

    let is_held_up = AtomicBool::new(false);
    let hand_over = |sender| {
        is_held_up.store(true, Relaxed);
        hand_over(sender);
    };
    let mut messages = scan(OUTBOX);
    while let Some(page) = messages.next_page().await? {
        let mut senders = Vec::from_iter(BTreeSet::from_iter(page.iter().map(|(key, _)| key.group())));
        while !senders.is_empty() {
            senders = deliver(db, &senders, &hand_over).await?;
        }
    }
    if is_held_up.load(Relaxed) {
        return Ok(false);
    }

    let mut counters = scan(MESSAGE_COUNTERS);
    while let Some(page) = counters.next_page().await? {
        let keys: Vec<Key> = page.into_iter().map(|(key, _)| key).collect();
        let delete = |txn: Txn| keys.iter().try_for_each(|key| txn.write_unlocked(key.clone(), None));
        db.transact(|txn| std::future::ready(delete(txn))).await?;
    }
    Ok(true)
}
