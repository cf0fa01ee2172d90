//! Prepared writes, indexed in memory so that reads and commit checks find them without the disk.

use crate::storage::payload::Intent;
use crate::storage::{GroupKey, Key, KeyRange};
use crate::types::{ShardId, Timestamp, TxnId};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

#[derive(Default)]
pub struct Intents {
    by_key: BTreeMap<Key, Claim>,
    by_id: BTreeMap<(TxnId, GroupKey, u32), Arc<Intent>>,
    count_by_time: BTreeMap<Timestamp, usize>,
}

/// An intent's hold on one key.
pub struct Claim {
    pub intent: Arc<Intent>,
    pub deletes: bool,
}

impl Intents {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn insert(&mut self, intent: &Arc<Intent>) {
        self.remove(intent.author.attempt, &intent.group, intent.part);
        self.by_id.insert((intent.author.attempt, intent.group.clone(), intent.part), intent.clone());
        *self.count_by_time.entry(intent.prepared_at).or_default() += 1;
        for write in &intent.writes {
            self.by_key.insert(write.key.clone(), Claim { intent: intent.clone(), deletes: write.new.is_none() });
        }
    }

    pub fn remove(&mut self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<Arc<Intent>> {
        let intent = self.by_id.remove(&(attempt, group.clone(), part))?;
        for write in &intent.writes {
            self.by_key.remove(&write.key);
        }
        if let Entry::Occupied(mut count) = self.count_by_time.entry(intent.prepared_at) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(intent)
    }

    pub fn remove_shard(&mut self, shard: ShardId) {
        let ids: Vec<_> = self.by_id.keys().filter(|(_, group, _)| group.shard() == shard).cloned().collect();
        ids.into_iter().for_each(|(attempt, group, part)| drop(self.remove(attempt, &group, part)));
    }

    pub fn get(&self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<&Arc<Intent>> {
        self.by_id.get(&(attempt, group.clone(), part))
    }

    pub fn on_key(&self, key: &Key) -> Option<&Claim> {
        self.by_key.get(key)
    }

    pub fn in_range<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Claim> {
        self.by_key.range::<[u8], _>(range.bounds()).filter(|(key, _)| range.has_table_of(key)).map(|(_, claim)| claim)
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.count_by_time.keys().next().copied()
    }

    /// Each attempt that has intents here, once.
    pub fn attempts(&self) -> impl Iterator<Item = TxnId> + '_ {
        let first_from = |attempt: u64| self.starting_at(TxnId(attempt)).next().map(|intent| intent.author.attempt);
        std::iter::successors(first_from(0), move |attempt| first_from(attempt.0 + 1))
    }

    pub fn of_attempt(&self, attempt: TxnId) -> impl Iterator<Item = &Arc<Intent>> {
        self.starting_at(attempt).take_while(move |intent| intent.author.attempt == attempt)
    }

    fn starting_at(&self, attempt: TxnId) -> impl Iterator<Item = &Arc<Intent>> {
        self.by_id.range((attempt, GroupKey::from_bytes(&[]), 0)..).map(|(_, intent)| intent)
    }
}
