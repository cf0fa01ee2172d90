//! Prepared writes, indexed in memory so that reads and commit checks find them without the disk.
//!
//! An intent's writes are in the order of their keys, and an attempt's parts in a group follow each other. So the index
//! needs an entry for each group and not for each key.

use crate::storage::key::group_of;
use crate::storage::payload::{Intent, Write};
use crate::storage::{GroupKey, Key, KeyRange};
use crate::types::{ShardId, Timestamp, TxnId};
use smallvec::SmallVec;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

/// By attempt, and then by part.
type OfGroup = SmallVec<[Arc<Intent>; 1]>;

#[derive(Default)]
pub struct Intents {
    by_group: BTreeMap<GroupKey, OfGroup>,
    groups_by_attempt: BTreeMap<TxnId, BTreeSet<GroupKey>>,
    count_by_time: BTreeMap<Timestamp, usize>,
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
    intents.binary_search_by_key(&(attempt, part), |intent| (intent.author.attempt, intent.part))
}

impl Intents {
    pub fn is_empty(&self) -> bool {
        self.by_group.is_empty()
    }

    pub fn insert(&mut self, intent: &Arc<Intent>) {
        self.remove(intent.author.attempt, &intent.group, intent.part);
        let intents = self.by_group.entry(intent.group.clone()).or_default();
        let (Ok(index) | Err(index)) = place(intents, intent.author.attempt, intent.part);
        intents.insert(index, intent.clone());
        self.groups_by_attempt.entry(intent.author.attempt).or_default().insert(intent.group.clone());
        *self.count_by_time.entry(intent.prepared_at).or_default() += 1;
    }

    pub fn remove(&mut self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<Arc<Intent>> {
        let intents = self.by_group.get_mut(group)?;
        let intent = intents.remove(place(intents, attempt, part).ok()?);
        if intents.iter().all(|other| other.author.attempt != attempt)
            && let Entry::Occupied(mut groups) = self.groups_by_attempt.entry(attempt)
            && groups.get_mut().remove(group)
            && groups.get().is_empty()
        {
            groups.remove();
        }
        if intents.is_empty() {
            self.by_group.remove(group);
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
        let intents = self.by_group.iter().filter(|(group, _)| group.shard() == shard).flat_map(|(_, intents)| intents);
        for intent in intents.cloned().collect::<Vec<_>>() {
            self.remove(intent.author.attempt, &intent.group, intent.part);
        }
    }

    pub fn get(&self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<&Arc<Intent>> {
        let intents = self.by_group.get(group)?;
        place(intents, attempt, part).ok().map(|index| &intents[index])
    }

    pub fn any_in(&self, group: &GroupKey) -> bool {
        self.by_group.contains_key(group)
    }

    pub fn on_key(&self, key: &Key) -> Option<Claim<'_>> {
        let mut intents = &self.by_group.get(group_of(key.as_bytes()))?[..];
        while let Some(first) = intents.first() {
            let parts;
            (parts, intents) =
                intents.split_at(intents.partition_point(|it| it.author.attempt == first.author.attempt));
            let ends_before = |intent: &Arc<Intent>| intent.writes.last().is_none_or(|last| last.key < *key);
            if let Some(intent) = parts.get(parts.partition_point(ends_before))
                && let Ok(index) = intent.writes.binary_search_by(|write| write.key.cmp(key))
            {
                return Some(claim(intent, &intent.writes[index]));
            }
        }
        None
    }

    pub fn in_range<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = Claim<'a>> {
        // The range may begin within a group.
        let before = self.by_group.range::<[u8], _>((Unbounded, Excluded(&range.start[..]))).next_back();
        let from = self.by_group.range::<[u8], _>((Included(&range.start[..]), range.bounds().1));
        let intents = before.into_iter().chain(from).flat_map(|(_, intents)| intents);
        intents.flat_map(|intent| Write::in_range(&intent.writes, range).map(|write| claim(intent, write)))
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.count_by_time.keys().next().copied()
    }

    /// Each attempt that has intents here, once.
    pub fn attempts(&self) -> impl Iterator<Item = TxnId> + '_ {
        self.groups_by_attempt.keys().copied()
    }

    pub fn of_attempt(&self, attempt: TxnId) -> impl Iterator<Item = &Arc<Intent>> {
        let groups = self.groups_by_attempt.get(&attempt).into_iter().flatten();
        groups.flat_map(|group| &self.by_group[group]).filter(move |intent| intent.author.attempt == attempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::payload::Author;
    use crate::storage::{Bounds, Span};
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
                let writes: Vec<_> =
                    own.map(|(key, _)| Write { key: (*key).clone(), new: None, old: Default::default() }).collect();
                for (part, writes) in (0..).zip(writes.chunks(3)) {
                    let (author, primary) = (Author { attempt, ..Author::default() }, group.clone());
                    let (group, prepared_at) = (group.clone(), Timestamp(attempt.0));
                    intents.insert(&Arc::new(Intent {
                        author,
                        group: group.clone(),
                        part,
                        primary,
                        prepared_at,
                        writes: writes.to_vec(),
                    }));
                    if random.random_bool(0.3) {
                        intents.remove(attempt, &group, part).unwrap();
                    } else {
                        holders.extend(writes.iter().map(|write| (write.key.clone(), attempt)));
                    }
                }
            }
            for key in &keys {
                assert_eq!(intents.on_key(key).map(|claim| claim.intent.author.attempt), holders.get(key).copied());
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
