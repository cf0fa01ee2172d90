//! Prepared writes, indexed in memory so that reads and commit checks find them without the disk.
//!
//! An intent's writes are in the order of their keys, and an attempt's parts in a group follow each other. So the index
//! needs an entry for each group and not for each key.

use crate::bundles::Slot;
use henge_base::{ShardId, Timestamp, TxnId};
use henge_storage::key::group_of;
use henge_storage::payload::{Intent, Write};
use henge_storage::{GroupKey, Key, KeyRange};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

/// By attempt, and then by part. The slot means nothing for an intent that is only queued.
type OfGroup = SmallVec<[(Arc<Intent>, Slot); 1]>;

#[derive(Default)]
pub struct Intents {
    by_group: BTreeMap<GroupKey, OfGroup>,
    count_by_attempt: BTreeMap<TxnId, usize>,
    count_by_time: BTreeMap<Timestamp, usize>,
    /// It is nearly always zero, which spares each check a lookup.
    pub(super) table_intent_count: usize,
}

/// An intent's hold on one key.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub intent: &'a Intent,
    pub deletes: bool,
}

fn claim<'a>(intent: &'a Intent, write: &Write) -> Claim<'a> {
    Claim { intent, deletes: write.new.is_none() }
}

fn place(intents: &OfGroup, attempt: TxnId, part: u32) -> Result<usize, usize> {
    intents.binary_search_by_key(&(attempt, part), |(intent, _)| (intent.author.attempt, intent.part))
}

fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    let Entry::Occupied(mut count) = counts.entry(key) else { panic!("every intent is counted") };
    *count.get_mut() -= 1;
    if *count.get() == 0 {
        count.remove();
    }
}

impl Intents {
    pub fn is_empty(&self) -> bool {
        self.by_group.is_empty()
    }

    /// Returns the slot of the intent that it replaces.
    pub(super) fn insert(&mut self, intent: &Arc<Intent>, slot: Slot) -> Option<Slot> {
        assert!(intent.writes.is_sorted_by(|left, right| left.key < right.key), "the keys in an intent rise");
        self.table_intent_count += usize::from(intent.is_table_intent());
        *self.count_by_attempt.entry(intent.author.attempt).or_default() += 1;
        *self.count_by_time.entry(intent.prepared_at).or_default() += 1;

        let intents = self.by_group.entry(intent.group.clone()).or_default();
        match place(intents, intent.author.attempt, intent.part) {
            Ok(index) => {
                let (earlier, its_slot) = std::mem::replace(&mut intents[index], (intent.clone(), slot));
                self.uncount(&earlier);
                Some(its_slot)
            }
            Err(index) => {
                intents.insert(index, (intent.clone(), slot));
                None
            }
        }
    }

    pub(super) fn remove(&mut self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<(Arc<Intent>, Slot)> {
        let Entry::Occupied(mut intents) = self.by_group.entry(group.clone()) else { return None };
        let index = place(intents.get(), attempt, part).ok()?;
        let (intent, slot) = intents.get_mut().remove(index);
        if intents.get().is_empty() {
            intents.remove();
        }
        self.uncount(&intent);
        Some((intent, slot))
    }

    fn uncount(&mut self, intent: &Intent) {
        self.table_intent_count -= usize::from(intent.is_table_intent());
        count_down(&mut self.count_by_attempt, intent.author.attempt);
        count_down(&mut self.count_by_time, intent.prepared_at);
    }

    pub(super) fn remove_shard(&mut self, shard: ShardId) {
        for intent in Vec::from_iter(self.all().filter(|intent| intent.group.shard() == shard).cloned()) {
            self.remove(intent.author.attempt, &intent.group, intent.part);
        }
    }

    pub fn get(&self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<&Intent> {
        let intents = self.by_group.get(group)?;
        place(intents, attempt, part).ok().map(|index| &*intents[index].0)
    }

    pub(super) fn of_group(&self, group: &GroupKey) -> impl Iterator<Item = &Intent> + use<'_> {
        self.by_group.get(group).into_iter().flatten().map(|(intent, _)| &**intent)
    }

    /// Whether some prepared write may lie in the group.
    pub fn any_in(&self, group: &GroupKey) -> bool {
        self.by_group.contains_key(group)
            || self.on_tables_in(group.shard()).any(|intent| intent.holds_under(group.root()))
    }

    /// It leaves out table intents, unlike [`Self::all_on`].
    pub fn on_key(&self, key: &Key) -> Option<Claim<'_>> {
        let mut intents = &self.by_group.get(group_of(key.as_bytes()))?[..];
        while let Some((first, _)) = intents.first() {
            let parts;
            (parts, intents) =
                intents.split_at(intents.partition_point(|(it, _)| it.author.attempt == first.author.attempt));
            let before = parts.partition_point(|(intent, _)| intent.writes.last().is_none_or(|last| last.key < *key));
            if let Some((intent, _)) = parts.get(before)
                && let Some(write) = intent.write_of(key)
            {
                return Some(claim(intent, write));
            }
        }
        None
    }

    pub fn in_range<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = Claim<'a>> {
        // The range may begin within a group.
        let before = self.by_group.range::<[u8], _>((Unbounded, Excluded(&range.start[..]))).next_back();
        let from = self.by_group.range::<[u8], _>((Included(&range.start[..]), range.bounds().1));
        let intents = before.into_iter().chain(from).flat_map(|(_, intents)| intents);
        let on_keys =
            intents.flat_map(|(intent, _)| Write::in_range(&intent.writes, range).map(|write| claim(intent, write)));
        on_keys.chain(self.on_tables_of(range))
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.count_by_time.keys().next().copied()
    }

    /// Each attempt that has intents here, once.
    pub fn attempts(&self) -> impl Iterator<Item = TxnId> + '_ {
        self.count_by_attempt.keys().copied()
    }

    /// In the order of their groups.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Intent>> {
        self.by_group.values().flatten().map(|(intent, _)| intent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_storage::payload::Author;
    use henge_storage::versions::Version;
    use henge_storage::{Bounds, Span};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    #[test]
    fn finds_the_same_claims_as_a_map_of_every_key() {
        let mut random = SmallRng::seed_from_u64(1);
        let group = |byte: u8| GroupKey::in_shard(ShardId(1), 7, &[byte]);
        let keys: Vec<_> =
            (0..240).map(|number| group(number / 60).key(7 + u32::from(number / 30 % 2), &[number])).collect();
        for _ in 0..50 {
            let (mut intents, mut holders) = (Intents::default(), BTreeMap::new());
            let chosen: Vec<_> = keys.iter().map(|key| (key, TxnId(random.random_range(0..6)))).collect();
            for (attempt, group) in (0..3).flat_map(|attempt| (0..4).map(move |byte| (TxnId(attempt), group(byte)))) {
                let own = chosen.iter().filter(|(key, holder)| *holder == attempt && key.group() == group);
                let mut any_row = || random.random_bool(0.7).then(|| vec![9; random.random_range(0..300)].into());
                let write = |(key, _): &(&Key, TxnId)| {
                    let old = Version { written_at: Timestamp(attempt.0 << 50), value: any_row() };
                    Write { key: (*key).clone(), new: any_row(), old }
                };
                let writes: Vec<_> = own.map(write).collect();
                for (part, writes) in (0..).zip(writes.chunks(3)) {
                    let (author, primary) = (Author { attempt, ..Author::default() }, group.clone());
                    let (group, prepared_at) = (group.clone(), Timestamp(attempt.0));
                    let intent =
                        Intent { author, group: group.clone(), part, primary, prepared_at, writes: writes.to_vec() };
                    intents.insert(&Arc::new(intent), Slot::default());
                    if random.random_bool(0.3) {
                        assert_eq!(intents.remove(attempt, &group, part).unwrap().0.writes, writes);
                    } else {
                        holders.extend(writes.iter().map(|write| (write.key.clone(), (attempt, write.new.is_none()))));
                    }
                }
            }
            for key in &keys {
                let found = intents.on_key(key).map(|claim| (claim.intent.author.attempt, claim.deletes));
                assert_eq!(found, holders.get(key).copied());
            }
            let bounds = |most| Bounds { start: vec![most / 3], end: Some(vec![most]) };
            let spans = [
                Span::Group { group: group(random.random_range(0..4)), table: 8, rest: bounds(random.random()) },
                Span::Table { root: 7, table: 7, groups: bounds(random.random_range(0..5)) },
            ];
            for range in spans.map(|span| span.range_in(ShardId(1))) {
                let expected = holders.keys().filter(|key| range.spans(key.as_bytes()) && range.has_table_of(key));
                assert_eq!(intents.in_range(&range).count(), expected.count());
            }
            intents.remove_shard(ShardId(1));
            assert_eq!((intents.attempts().count(), intents.earliest()), (0, None));
        }
    }
}
