//! The second step of an erasure: finding every stored version that is the tenant's, and purging it.
//!
//! The versions of its rows say where their index entries were. So the entries go first, and the rows last, children
//! before parents. Whoever takes over from a purge that was cut short then still finds all that is left.

use super::delete::{addressee, outboxes_under};
use super::family::{self, Member, Storage};
use super::record::mark_partly_erased;
use super::{Record, reader};
use crate::Engine;
use crate::context::SessionContext;
use crate::execute::Row;
use crate::write::IndexRules;
use bytes::Bytes;
use henge_base::{Oid, Result, Timestamp};
use henge_catalog::rows::{Layout, RowDecoder, decode_row};
use henge_catalog::{Catalog, ColumnId, FIRST_USER_OID, GroupName, Index, Table, TableKind, TxnCatalog, queue};
use henge_entity::{Db, ReadMode, StoredVersions};
use henge_storage::purge::Doomed;
use henge_storage::reserved::OUTBOX;
use henge_storage::{Bounds, GroupKey, Key, Span};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const LOG_PAGE_ENTRIES: usize = 1024;
const OUTBOX_LOOKED_AT_EVERY: Duration = Duration::from_millis(20);

/// Values of some columns as text, so that they compare across a change of type.
type Texts = Vec<String>;

pub async fn purge(engine: &Engine, record: &Record) -> Result<()> {
    let (db, group) = (engine.db(), record.erased_group(engine.db()));
    empty_outbox(db, &group, record.erased_at).await?;

    let now = reader(db, ReadMode::Current).await?;
    let catalogs = family::kept_catalogs(&now).await?;
    let members = family::members(record.name.root, &catalogs);
    let (now, catalog) = (now.read_timestamp().await?, now.catalog());
    let mut purger = Purger { engine, db, record, group, now, catalog, parents: BTreeMap::new() };

    // Rows outside the group are known by their parents. Those need to be remembered only if there are such rows.
    let has_strays = members.iter().flat_map(|member| &member.storages).any(|storage| !purger.is_inside(storage));
    let mut strays = Vec::new();
    for member in &members {
        let links = members.iter().filter_map(|child| child.link.as_ref());
        let referred = links.filter(|link| has_strays && link.parent == member.id).map(|link| &link.parent_columns[..]);
        let referred: Vec<&[ColumnId]> = referred.collect();
        for storage in &member.storages {
            strays.push(purger.purge_entries(member, storage, &referred, &catalogs).await?);
        }
    }
    if catalogs.iter().any(|catalog| members.iter().filter_map(|it| catalog.table(it.id)).any(|it| it.is_queue())) {
        purger.purge_messages(&catalogs).await?;
    }
    for versions in strays.into_iter().rev() {
        db.purge(versions, None).await?;
    }
    purger.purge_group().await?;

    let storages = members.iter().flat_map(|member| &member.storages).map(|storage| &storage.table);
    engine.statistics().forget_values(db, Vec::from_iter(storages.cloned())).await
}

/// The outbox holds the deletions from eventual indexes, and messages that are by now their receivers'.
async fn empty_outbox(db: &Db, group: &GroupKey, through: Timestamp) -> Result<()> {
    loop {
        // A message that has a handler is left to the node that runs those.
        queue::deliver(db, std::slice::from_ref(group), &|_| {}).await?;
        let waiting = queue::oldest_messages(db, group).await?;
        if reader(db, ReadMode::Current).await?.unchanged_since(&waiting, through).await?.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(OUTBOX_LOOKED_AT_EVERY).await;
    }
}

struct Purger<'a> {
    db: &'a Db,
    engine: &'a Engine,
    record: &'a Record,
    group: GroupKey,
    now: Timestamp,
    /// That of `now`.
    catalog: Arc<Catalog>,
    /// By table and columns, the values that the tenant's rows have had there.
    parents: BTreeMap<(Oid, Vec<ColumnId>), BTreeSet<Texts>>,
}

impl Purger<'_> {
    fn is_inside(&self, storage: &Storage) -> bool {
        storage.table.group_root == self.group.root()
    }

    /// Whether a read of the present could find this version. Such a one is of a tenant that has taken the key since.
    fn is_current(&self, key: &Key, is_newest: bool, value: &Option<Bytes>) -> bool {
        let is_in_use = |id| self.catalog.tables_using(id).flat_map(|table| table.storage_ids()).any(|used| used == id);
        is_newest && value.is_some() && (key.table() < FIRST_USER_OID || is_in_use(key.table()))
    }

    /// Purges the index entries of the tenant's rows in one storage, and returns the versions of those rows if they lie
    /// outside its group. It remembers what they hold in the `referred` columns.
    async fn purge_entries(
        &mut self,
        member: &Member,
        storage: &Storage,
        referred: &[&[ColumnId]],
        catalogs: &[Arc<Catalog>],
    ) -> Result<Vec<Doomed>> {
        let (table, is_inside) = (&storage.table, self.is_inside(storage));
        let with_table =
            catalogs.iter().find(|catalog| catalog.table(table.id).is_some_and(|it| Arc::ptr_eq(it, table)));
        let session =
            self.engine.context_of_owner(table.id, with_table.expect("the storage was found in one of them"))?;
        let (mut indexes, mut opaque) = (Vec::new(), Vec::new());
        for (index, table, catalog) in &storage.indexes {
            if index.may_call_routine() {
                let is_in_group = is_inside && table.keeps_beside_rows(index);
                opaque.extend((!is_in_group).then_some((index, table)));
                continue;
            }
            let session = self.engine.context_of_owner(table.id, catalog)?;
            indexes.push((IndexRules::bind(table, index, &session)?, session));
        }
        let span = match is_inside {
            true => Span::Group { group: self.group.clone(), table: table.storage, rest: Bounds::default() },
            false => Layout::of_table(table).everything(),
        };

        let (mut pages, mut strays) = (StoredVersions::in_span(self.db, &span, self.now), BTreeSet::new());
        let decoder = RowDecoder::whole(table)?;
        while let Some(page) = pages.next_page().await? {
            let mut rows = Vec::new();
            for (key, version) in page.versions.into_iter().filter(|(_, it)| it.written_at <= self.record.erased_at) {
                let Some(stored) = version.value else { continue };
                let row = decoder.decode(&stored)?;
                if is_inside || self.is_tenants(member, table, &row, &session) {
                    for columns in referred {
                        let known = self.parents.entry((table.id, columns.to_vec())).or_default();
                        known.extend(texts(table, &row, columns, &session));
                    }
                    strays.extend((!is_inside).then(|| key.clone()));
                    rows.push((key, stored));
                }
            }
            for (rules, session) in &indexes {
                self.purge_index(rules, &rows, session).await?;
            }
            tokio::task::yield_now().await;
        }
        for (index, table) in opaque {
            self.purge_opaque_index(index, table, &strays).await?;
        }

        let is_doomed = |stored: &[u8]| Ok(self.is_tenants(member, table, &decoder.decode(stored)?, &session));
        self.judge(&strays, self.record.erased_at, is_doomed).await
    }

    /// For a row outside the group.
    fn is_tenants(&self, member: &Member, table: &Table, row: &Row, session: &SessionContext) -> bool {
        let name = &self.record.name;
        let is_named = |key: Texts| {
            let root = session.catalog.table(name.root).filter(|root| root.group_key_len == name.key.len());
            let values = root.and_then(|root| Some((root, name.values(root, session).ok()?)));
            values.is_some_and(|(root, values)| GroupName::new(root, &values, session).key == key)
        };
        let Some(link) = &member.link else {
            return texts(table, row, &table.key_columns()[..table.group_key_len], session).is_some_and(is_named);
        };
        let Some(key) = texts(table, row, &link.columns, session) else { return false };
        let parents = self.parents.get(&(link.parent, link.parent_columns.clone()));

        // A message may be for a group whose root row never was.
        let is_message = table.kind != TableKind::Plain;
        parents.is_some_and(|parents| parents.contains(&key)) || (is_message && is_named(key))
    }

    async fn purge_index(&self, rules: &IndexRules, rows: &[(Key, Bytes)], session: &SessionContext) -> Result<()> {
        let (db, table, mut entries) = (self.db, &rules.table, BTreeSet::new());
        for (_, stored) in rows {
            // A version from before the index may be one that it could not have held.
            let keys = rules.entry_keys(db, &decode_row(table, stored)?, session).unwrap_or_default();
            entries.extend(keys.into_iter().filter(|key| key.group() != self.group));
        }

        // A unique key may have passed between tenants, so each version of an entry is judged by the row that it names.
        let (layout, row_keys) = (Layout::of_table(table), BTreeSet::from_iter(rows.iter().map(|(key, _)| key)));
        let is_doomed = |stored: &[u8]| {
            let row_key = layout.row_key(db, &decode_row(table, stored)?)?;
            Ok(row_key.group() == self.group || row_keys.contains(&row_key))
        };
        let through = if rules.index.eventual { self.now } else { self.record.erased_at };
        db.purge(self.judge(&entries, through, is_doomed).await?, None).await
    }

    /// A user's function may have given other keys under another session's settings, so the whole index is searched.
    async fn purge_opaque_index(&self, index: &Index, table: &Table, strays: &BTreeSet<Key>) -> Result<()> {
        let layout = Layout::of_table(table);
        let is_doomed = |stored: &[u8]| {
            let row_key = layout.row_key(self.db, &decode_row(table, stored)?)?;
            Ok(row_key.group() == self.group || strays.contains(&row_key))
        };
        let through = if index.eventual { self.now } else { self.record.erased_at };
        let mut pages = StoredVersions::in_span(self.db, &Layout::of_index(table, index).everything(), self.now);
        while let Some(page) = pages.next_page().await? {
            let mut entries = BTreeSet::new();
            for (key, version) in page.versions.into_iter().filter(|(key, _)| key.group() != self.group) {
                // A deletion may have left its tombstone under a key that no entry ever had.
                if version.value.map_or(Ok(true), |stored| is_doomed(&stored))? {
                    entries.insert(key);
                }
            }
            self.db.purge(self.judge(&entries, through, is_doomed).await?, None).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Of the keys' versions up to a time, those whose values are doomed, and the tombstones of keys left with no other.
    async fn judge(
        &self,
        keys: &BTreeSet<Key>,
        through: Timestamp,
        is_doomed: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<Vec<Doomed>> {
        let mut pages = StoredVersions::of_keys(self.db, keys.iter(), self.now);
        let (mut found, mut shared) = (Vec::new(), BTreeSet::new());
        while let Some(page) = pages.next_page().await? {
            for (key, version) in page.versions {
                let may_go = version.written_at <= through && !self.is_current(&key, page.are_newest, &version.value);
                if may_go && version.value.as_ref().map_or(Ok(true), |stored| is_doomed(stored))? {
                    found.push((key, version.written_at, version.value.is_none()));
                } else {
                    shared.insert(key);
                }
            }
        }
        let doomed = found.into_iter().filter_map(|(key, written_at, is_tombstone)| {
            let is_shared = shared.contains(&key);
            (!(is_shared && is_tombstone)).then_some(Doomed { key, written_at, is_shared })
        });
        Ok(doomed.collect())
    }

    /// Those that passed through other groups' outboxes on their way to the tenant.
    async fn purge_messages(&self, catalogs: &[Arc<Catalog>]) -> Result<()> {
        let is_doomed = |stored: &[u8]| {
            let addressees = catalogs.iter().map(|catalog| addressee(self.db, catalog, stored));
            addressees.filter_map(Result::ok).flatten().any(|group| group == self.group)
        };
        for root in BTreeSet::from_iter(catalogs.iter().flat_map(|catalog| catalog.outbox_roots())) {
            let mut pages = StoredVersions::in_span(self.db, &outboxes_under(root), self.now).superseded();
            while let Some(page) = pages.next_page().await? {
                let mut doomed = Vec::new();
                for (key, version) in page.versions {
                    // The key is only a number, so it can stay.
                    if version.value.is_some_and(|stored| is_doomed(&stored)) {
                        doomed.push(Doomed { key, written_at: version.written_at, is_shared: true });
                    }
                }
                self.db.purge(doomed, None).await?;
            }
        }
        Ok(())
    }

    /// What is left of those in other groups' logs must not be taken for the whole of them, and reverted.
    async fn mark_shared_transactions(&self) -> Result<()> {
        let (log, mut after) = (reader(self.db, ReadMode::Current).await?, 0);
        while let page @ [.., last] = &log.log(&self.group, after, LOG_PAGE_ENTRIES).await?[..] {
            after = last.position;
            let shared = page.iter().filter(|entry| entry.spans_groups && entry.committed_at <= self.record.erased_at);
            mark_partly_erased(self.db, &Vec::from_iter(shared.map(|entry| entry.txn))).await?;
        }
        Ok(())
    }

    /// All that the group itself has stored, whatever table it was of.
    async fn purge_group(&self) -> Result<()> {
        let erased_at = self.record.erased_at;
        self.mark_shared_transactions().await?;
        self.db.purge_log(self.group.clone(), erased_at).await?;

        let mut pages = StoredVersions::in_ranges(self.db, vec![self.group.range()], self.now);
        while let Some(page) = pages.next_page().await? {
            let doomed = page.versions.into_iter().filter(|(key, version)| {
                (version.written_at <= erased_at || key.table() == OUTBOX)
                    && !self.is_current(key, page.are_newest, &version.value)
            });
            let doomed = doomed.map(|(key, version)| Doomed { key, written_at: version.written_at, is_shared: false });
            self.db.purge(doomed.collect(), Some((self.group.clone(), erased_at))).await?;
        }
        Ok(())
    }
}

/// `None` if the table lacks one of the columns, or the row has a NULL there.
fn texts(table: &Table, row: &Row, columns: &[ColumnId], session: &SessionContext) -> Option<Texts> {
    let text = |id: &ColumnId| {
        let (column, value) = table.columns.iter().zip(row).find(|(column, _)| column.id == *id)?;
        (!value.is_null()).then(|| value.to_text(column.data_type.without_typmod(), session))
    };
    columns.iter().map(text).collect()
}
