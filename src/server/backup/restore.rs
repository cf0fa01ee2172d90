//! Loads backups: all of them into an empty cluster, or one entity group into a live one.
//!
//! A whole restore writes the rows first and publishes the catalog last, so until it has succeeded the
//! cluster still looks empty, and it can simply be run again.

use super::{Data, Entry, decode, decode_catalog, decode_changes, spans};
use crate::grpc::proto::RestoreRequest;
use crate::grpc::proto::restore_request::{Kind, Plan};
use crate::reading::{execution_context, find_group, reader};
use bytes::Bytes;
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, Table, TxnCatalog, rows, sequence};
use henge_entity::{Db, Txn};
use henge_sql::erasure::{self, ErasedRows, Record};
use henge_sql::execute::Context;
use henge_sql::write::before_commit;
use henge_sql::{Engine, Session, functions, history};
use henge_storage::key::KEY_BYTES_MAX;
use henge_storage::{Key, Span, codec};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tonic::Streaming;

/// `session` is in the database that the plan names.
pub async fn restore(
    engine: &Engine,
    session: &Session,
    plan: Plan,
    requests: Streaming<RestoreRequest>,
) -> Result<u64> {
    let mut source =
        Source { requests, peeked: None, as_of: plan.as_of, counters: BTreeMap::new(), has_final_counters: false };
    let catalog = Arc::new(decode_catalog(&plan.schema)?.with_changes(source.schema_changes().await?)?);
    match plan.table.is_empty() {
        true => restore_cluster(engine, session, &plan, catalog, source).await,
        false => restore_group(engine, session, &plan, catalog, source).await,
    }
}

struct Source {
    requests: Streaming<RestoreRequest>,
    /// The result of a `next_part` that has been put back.
    peeked: Option<Option<Bytes>>,
    as_of: u64,
    /// As they were at the first chance after `as_of`: a sequence may skip values, but not repeat them.
    counters: BTreeMap<Oid, Bytes>,
    has_final_counters: bool,
}

impl Source {
    async fn next_part(&mut self) -> Result<Option<Bytes>> {
        if let Some(part) = self.peeked.take() {
            return Ok(part);
        }
        match self.requests.message().await.map_err(crate::grpc::errors::lost_request)?.and_then(|it| it.kind) {
            Some(Kind::Data(data)) => Ok(Some(data)),
            Some(Kind::End(_)) => Ok(None),
            _ => Err(err!(PROTOCOL_VIOLATION, "the backup's data ended early")),
        }
    }

    /// The last form of each object that the first parts change in the plan's schema.
    async fn schema_changes(&mut self) -> Result<BTreeMap<Oid, Option<Bytes>>> {
        let mut all = BTreeMap::new();
        loop {
            let part = self.next_part().await?;
            let Some(changes) = part.as_deref().map(decode_changes).transpose()?.flatten() else {
                self.peeked = Some(part);
                return Ok(all);
            };
            all.extend(changes);
        }
    }

    /// The next writes up to `as_of`, oldest first.
    async fn next(&mut self) -> Result<Option<Vec<Entry>>> {
        loop {
            let Some(data) = self.next_part().await? else { return Ok(None) };
            match decode(&data)? {
                Data::Entries(entries)
                    if entries.iter().any(|entry| entry.group.len() + entry.rest.len() > KEY_BYTES_MAX) =>
                {
                    return Err(err!(DATA_CORRUPTED, "the backup is damaged"));
                }
                Data::Entries(entries) => {
                    return Ok(Some(entries.into_iter().filter(|entry| entry.at <= self.as_of).collect()));
                }
                Data::Sequences { at, counters } if !self.has_final_counters => {
                    self.counters.extend(counters);
                    self.has_final_counters = at >= self.as_of;
                }
                Data::Doubts(periods) if periods.iter().any(|(first, last)| (first..=last).contains(&&self.as_of)) => {
                    let error = err!(SNAPSHOT_TOO_OLD, "that moment cannot be found: the cluster's clocks were wrong");
                    return Err(error.with_hint("restore as of another moment, or the very time of a backup"));
                }
                Data::Sequences { .. } | Data::Doubts(_) => {}
            }
        }
    }
}

fn erasures_in(plan: &Plan) -> Result<Vec<Record>> {
    if plan.erasures.is_empty() { Ok(Vec::new()) } else { codec::decode(&plan.erasures) }
}

async fn restore_cluster(
    engine: &Engine,
    session: &Session,
    plan: &Plan,
    then: Arc<Catalog>,
    mut source: Source,
) -> Result<u64> {
    let (db, catalog, records) = (engine.db(), &*then, erasures_in(plan)?);
    let in_backup = functions::SessionContext { catalog: then.clone(), ..session.context() };
    let erased = ErasedRows::new(db, &records, plan.since, plan.as_of, &in_backup)?;

    // Reserving the backup's ids keeps any later table from meeting rows of a restore that failed.
    db.transact(|txn| publish(txn, None, catalog.next_id())).await?;
    let mut wanted = BTreeSet::new();
    for span in spans(catalog) {
        if let Span::Table { root, table, .. } = span {
            wanted.insert((root, table));
        }
        let mut leftovers = rows::scan_unordered(&reader(db).await?, span);
        while let Some(page) = leftovers.next_page().await? {
            write(db, page.into_iter().map(|(key, _)| (key, None)).collect()).await?;
        }
    }

    let mut count = 0;
    while let Some(mut entries) = source.next().await? {
        entries.retain(|entry| wanted.contains(&(entry.root, entry.table)));
        let writes = writes_for(db, entries, &erased).await?;
        count += writes.len() as u64;
        write(db, writes).await?;
    }
    let counters = catalog.sequences().map(|it| (sequence::counter_key(it), source.counters.get(&it.id).cloned()));
    write(db, counters.collect()).await?;
    let purged = records.into_iter().map(|record| Record { is_purged: true, ..record }.stored(db));
    write(db, purged.map(|(key, stored)| (key, Some(stored))).collect()).await?;

    let reading = Context { session: Arc::new(in_backup), ..execution_context(engine, session, &reader(db).await?) };
    let orphans = &erased.orphans(&reading).await?;
    let finish = |txn: Txn| async move {
        publish(txn.clone(), Some(catalog), catalog.next_id()).await?;
        let mut context = execution_context(engine, session, &txn);
        Arc::make_mut(&mut context.session).calls.is_undo = true;
        for of_one_key in orphans {
            of_one_key.mend(&context).await?;
        }
        before_commit(&context).await
    };
    db.transact(finish).await.map(|()| count)
}

/// Not even the keys of erased rows may reach the new cluster, so where there are such, only what exists is deleted.
async fn writes_for(db: &Db, entries: Vec<Entry>, erased: &ErasedRows) -> Result<Vec<(Key, Option<Bytes>)>> {
    let key = |entry: &Entry| db.group(entry.root, &entry.group).key(entry.table, &entry.rest);
    if erased.is_empty() {
        return Ok(entries.into_iter().map(|entry| (key(&entry), entry.value)).collect());
    }
    let mut writes = BTreeMap::new();
    for entry in entries {
        let is_erased =
            entry.value.as_ref().map_or(Ok(false), |stored| erased.takes(&key(&entry), entry.at, stored))?;
        writes.insert(key(&entry), entry.value.filter(|_| !is_erased));
    }
    let deleted = Vec::from_iter(writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()));
    for (key, stored) in deleted.iter().zip(reader(db).await?.get_many(&deleted).await?) {
        if stored.is_none() {
            writes.remove(key);
        }
    }
    Ok(writes.into_iter().collect())
}

async fn write(db: &Db, writes: Vec<(Key, Option<Bytes>)>) -> Result<()> {
    let buffer = |txn: Txn| writes.iter().try_for_each(|(key, value)| txn.write_unlocked(key.clone(), value.clone()));
    db.transact(|txn| std::future::ready(buffer(txn))).await
}

/// Replaces the catalog of an empty cluster, or with `None` only uses up its ids below `next_id`.
async fn publish(txn: Txn, replacement: Option<&Catalog>, next_id: Oid) -> Result<()> {
    txn.lock_catalog().await?;
    let current = txn.catalog();
    // The rows of a dropped table's id are reclaimed, and the backup may use the same id.
    let has_own_objects = current.objects().any(|object| object.id() >= henge_catalog::FIRST_USER_OID);
    if has_own_objects || !txn.db().known_catalog().dropped.is_empty() {
        return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "this cluster has been used already")
            .with_hint("restore into a new one, or bring back one entity group with --table and --key"));
    }
    let mut catalog = replacement.unwrap_or(&current).clone();
    while catalog.next_id() < next_id.max(current.next_id()) {
        catalog.allocate_id();
    }
    txn.set_catalog(catalog);
    Ok(())
}

async fn restore_group(
    engine: &Engine,
    session: &Session,
    plan: &Plan,
    then: Arc<Catalog>,
    mut source: Source,
) -> Result<u64> {
    let live = functions::SessionContext { catalog: engine.catalog().await, ..session.context() };
    let (root, group) = find_group(engine.db(), &plan.table, &plan.group_key, &live)?;
    let storages = matching_storages(&then, &live.catalog, &root)?;
    let mut records = [erasures_in(plan)?, erasure::all_records(&reader(engine.db()).await?).await?].concat();
    records.retain(|record| record.name.root == root.id);
    records.sort_by_key(|record| record.erased_at);
    let erased = ErasedRows::new(engine.db(), &records, plan.since, plan.as_of, &live)?;
    if erased.covers(&group, plan.as_of) {
        return Err(err!(UNDEFINED_OBJECT, "that entity group of \"{}\" has been erased since", root.name));
    }

    let (mut wanted, mut bytes) = (BTreeMap::new(), 0);
    while let Some(entries) = source.next().await? {
        for entry in
            entries.into_iter().filter(|entry| entry.group == group.values() && !erased.covers(&group, entry.at))
        {
            let Some(storage) = storages.get(&entry.table) else { continue };
            let key = group.key(*storage, &entry.rest);
            bytes += entry.value.as_ref().map_or(0, Bytes::len);
            let replaced = match entry.value {
                Some(row) => wanted.insert(key, row),
                None => wanted.remove(&key),
            };
            bytes -= replaced.map_or(0, |row| row.len());
        }
        if bytes > engine.options().query_memory_bytes {
            return Err(err!(OUT_OF_MEMORY, "the entity group does not fit in a query's memory")
                .with_hint("raise --query-memory-mb"));
        }
    }
    if wanted.is_empty() {
        return Err(err!(UNDEFINED_OBJECT, "the backup holds no such entity group of \"{}\"", root.name));
    }
    let (root, group, wanted, planned_on) = (&root, &group, &wanted, &live.catalog);
    let replace = |txn: Txn| {
        let mut context = execution_context(engine, session, &txn);
        Arc::make_mut(&mut context.session).calls.is_undo = true;
        async move {
            if !txn.catalog().same_object(planned_on, root.id) {
                return Err(
                    err!(OBJECT_IN_USE, "\"{}\" was altered during the restore", root.name).with_hint("run it again")
                );
            }
            let changed = history::replace_group(root, group, wanted, &context).await?;
            before_commit(&context).await?;
            Ok(changed)
        }
    };
    engine.db().transact(replace).await
}

/// Maps the storage that each table of the group had to the one it has. Stored rows name their columns
/// by id, so they still fit a table that has since gained, lost or renamed columns, or been truncated.
fn matching_storages(then: &Catalog, now: &Catalog, root: &Table) -> Result<BTreeMap<Oid, Oid>> {
    let refuse = |name: &str, why: &str| {
        Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "table \"{name}\" {why}")
            .with_hint("restore into a new cluster, and copy the rows from there"))
    };
    let mut storages = BTreeMap::new();
    for table in now.children_of(root).into_iter().map(|child| &**child).chain([root]).filter(|table| !table.is_queue())
    {
        let Some(old) = then.table(table.id) else {
            if table.id == root.id {
                return refuse(&table.name, "is not in the backup");
            }
            continue;
        };
        // Format 2 did not count conversions, so those that it made are known only by their traces.
        let is_retyped = old
            .columns
            .iter()
            .any(|was| table.columns.iter().any(|is| is.id == was.id && is.data_type != was.data_type));
        let has_new_values = table
            .columns
            .iter()
            .any(|is| is.missing.is_none() && is.default.is_some() && old.columns.iter().all(|was| was.id != is.id));
        let is_rewritten =
            old.conversions != table.conversions || (old.storage != table.storage && (is_retyped || has_new_values));
        if (&old.key, old.group_key_len, old.root) != (&table.key, table.group_key_len, table.root) || is_rewritten {
            return refuse(&table.name, "has been rewritten since the backup");
        }
        storages.insert(old.storage, table.storage);
    }
    Ok(storages)
}
