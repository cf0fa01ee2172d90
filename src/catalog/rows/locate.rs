//! Finding an adopted row by its primary key.
//!
//! The sure way takes two reads: the locator's entry, and then the row. Most often one is enough, because the group
//! can be guessed. It is where this node last found the row, or else where the transaction is working. A guess needs
//! no upkeep and no trust: primary keys are unique across groups, so a row that is found under one is the only such
//! row, and reading it makes the transaction depend on its staying there. After a miss, the locator is asked.

use super::{Layout, decode_row};
use crate::{Table, TxnCatalog};
use bytes::Bytes;
use henge_base::Result;
use henge_entity::Txn;
use henge_storage::{GroupKey, Key};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

const HINT_PARTS: usize = 64;
/// With the spare room of their tables, all the parts take up to 20 MiB.
const HINTS_PER_PART_MAX: usize = 7000;
const HINTED_GROUP_BYTES_MAX: usize = 30;

/// Where rows were last found, by a hash of their locator keys. A part that is full starts afresh.
pub(crate) struct GroupHints([Mutex<HashMap<u64, GroupKey>>; HINT_PARTS]);

impl Default for GroupHints {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl std::fmt::Debug for GroupHints {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("GroupHints")
    }
}

impl GroupHints {
    fn part(&self, entry: &Key) -> (u64, &Mutex<HashMap<u64, GroupKey>>) {
        let mut hasher = DefaultHasher::new();
        entry.as_bytes().hash(&mut hasher);
        let hash = hasher.finish();
        (hash, &self.0[hash as usize % HINT_PARTS])
    }

    fn get(&self, entry: &Key) -> Option<GroupKey> {
        let (hash, part) = self.part(entry);
        part.lock().get(&hash).cloned()
    }

    fn set(&self, entry: &Key, group: GroupKey) {
        if group.as_bytes().len() > HINTED_GROUP_BYTES_MAX {
            return;
        }
        let (hash, part) = self.part(entry);
        let mut part = part.lock();
        if part.len() == HINTS_PER_PART_MAX {
            part.clear();
        }
        part.insert(hash, group);
    }
}

/// Notes the group of the row that has this entry, if it is one of the table's locator.
pub fn remember(txn: &Txn, table: &Table, entry: &Key, row: &Key) {
    if can_guess(table, entry) {
        txn.catalog().hints.set(entry, row.group());
    }
}

/// Whether the entry is a locator's, and its key is all that follows the group in the row's.
fn can_guess(table: &Table, entry: &Key) -> bool {
    table.locator().is_some_and(|locator| {
        locator.storage == entry.table() && table.key.len() == table.group_key_len + locator.keys.len()
    })
}

/// The key that the row behind an entry probably has. `near` is a group to try if nothing better is known.
pub fn guess(txn: &Txn, table: &Table, entry: &Key, near: Option<&GroupKey>) -> Option<Key> {
    if !can_guess(table, entry) {
        return None;
    }
    let group = txn.catalog().hints.get(entry).or_else(|| near.cloned()).or_else(|| txn.first_group());
    let group = group.filter(|group| group.root() == table.group_root)?;
    Some(group.key(table.storage, &[entry.group().values(), entry.rest()].concat()))
}

/// Reads entries of a unique index, and gives the keys of their rows.
pub async fn row_keys(txn: &Txn, table: &Table, entries: &[Key]) -> Result<Vec<Option<Key>>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let layout = Layout::of_table(table);
    let mut keys = Vec::with_capacity(entries.len());
    for (entry, stored) in entries.iter().zip(txn.get_many(entries).await?) {
        let key = stored.map(|stored| layout.row_key(txn.db(), &decode_row(table, &stored)?)).transpose()?;
        key.iter().for_each(|key| remember(txn, table, entry, key));
        keys.push(key);
    }
    Ok(keys)
}

/// The places of the entries for which there is a guess, and those guesses.
fn guesses(txn: &Txn, table: &Table, entries: &[Key], near: Option<&GroupKey>) -> (Vec<usize>, Vec<Key>) {
    entries.iter().enumerate().filter_map(|(place, entry)| Some((place, guess(txn, table, entry, near)?))).unzip()
}

/// The places of the entries that nothing has been `found` for, and the keys of the rows behind those that exist.
async fn ask_locator<T>(
    txn: &Txn,
    table: &Table,
    entries: &[Key],
    found: &[Option<T>],
) -> Result<(Vec<usize>, Vec<Key>)> {
    let places: Vec<usize> = (0..entries.len()).filter(|place| found[*place].is_none()).collect();
    let unknown: Vec<Key> = places.iter().map(|place| entries[*place].clone()).collect();
    let keys = row_keys(txn, table, &unknown).await?;
    Ok(places.into_iter().zip(keys).filter_map(|(place, key)| Some((place, key?))).unzip())
}

/// The stored rows behind keys of the table's locator, in the same order.
pub async fn rows(txn: &Txn, table: &Table, entries: &[Key]) -> Result<Vec<Option<Bytes>>> {
    let mut found = vec![None; entries.len()];
    let (places, keys) = guesses(txn, table, entries, None);
    places.into_iter().zip(txn.get_many(&keys).await?).for_each(|(place, row)| found[place] = row);

    if found.contains(&None) {
        let (places, keys) = ask_locator(txn, table, entries, &found).await?;
        places.into_iter().zip(txn.get_many(&keys).await?).for_each(|(place, row)| found[place] = row);
    }
    Ok(found)
}

/// Locks and reads the row behind a key of the table's locator.
pub async fn row_for_update(txn: &Txn, table: &Table, entry: &Key) -> Result<Option<Bytes>> {
    if let Some(key) = guess(txn, table, entry, None)
        && let Some(row) = txn.get_for_update(&key).await?
    {
        return Ok(Some(row));
    }
    match row_keys(txn, table, std::slice::from_ref(entry)).await?.pop().flatten() {
        Some(key) => txn.get_for_update(&key).await,
        None => Ok(None),
    }
}

/// The groups of the rows that have these keys, which are all of the table or all of one of its unique indexes.
/// The transaction comes to depend on where the rows are, and not on what else they hold.
pub async fn groups(txn: &Txn, table: &Table, keys: &[Key], near: Option<&GroupKey>) -> Result<Vec<Option<GroupKey>>> {
    if keys.first().is_none_or(|key| key.group().root() == table.group_root) {
        return Ok(keys.iter().zip(txn.exist(keys).await?).map(|(key, exists)| exists.then(|| key.group())).collect());
    }
    let mut found = vec![None; keys.len()];
    let (places, guessed) = guesses(txn, table, keys, near);
    for ((place, key), exists) in places.into_iter().zip(&guessed).zip(txn.exist(&guessed).await?) {
        found[place] = exists.then(|| key.group());
    }

    let (places, rows) = ask_locator(txn, table, keys, &found).await?;
    places.into_iter().zip(rows).for_each(|(place, key)| found[place] = Some(key.group()));
    Ok(found)
}
