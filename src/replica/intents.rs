//! Prepared writes, indexed in memory so that reads and commit checks find them without the disk.
//!
//! An intent's writes are in the order of their keys, and an attempt's parts in a group follow each other. So the index
//! needs an entry for each group and not for each key.

use henge_base::{ShardId, Timestamp, TxnId};
use henge_storage::codec::{decode_compact, encode_onto};
use henge_storage::key::group_of;
use henge_storage::payload::{Intent, Write};
use henge_storage::versions::Version;
use henge_storage::{GroupKey, Key, KeyRange, Run, RunBuilder};
use smallvec::SmallVec;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

/// An intent as it is held here. Each value in the run encodes a `Change`.
pub struct Prepared(Intent<Run>);

impl std::ops::Deref for Prepared {
    type Target = Intent<Run>;

    fn deref(&self) -> &Intent<Run> {
        &self.0
    }
}

/// The new row, and the time and row of the old version.
type Change<'a> = (Option<&'a [u8]>, Timestamp, Option<&'a [u8]>);

/// By attempt, and then by part.
type OfGroup = SmallVec<[Arc<Prepared>; 1]>;

#[derive(Default)]
pub struct Intents {
    by_group: BTreeMap<GroupKey, OfGroup>,
    groups_by_attempt: BTreeMap<TxnId, BTreeSet<GroupKey>>,
    count_by_time: BTreeMap<Timestamp, usize>,
    /// It is nearly always zero, which spares each check a lookup.
    pub(super) table_intent_count: usize,
}

/// An intent's hold on one key.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub intent: &'a Prepared,
    pub deletes: bool,
}

fn change(value: &[u8]) -> Change<'_> {
    decode_compact(value).expect("it was encoded by this process")
}

fn claim<'a>(intent: &'a Prepared, value: &[u8]) -> Claim<'a> {
    Claim { intent, deletes: change(value).0.is_none() }
}

impl Prepared {
    fn pack(Intent { author, group, part, primary, prepared_at, writes }: &Intent) -> Self {
        let (mut builder, mut value) = (RunBuilder::default(), Vec::new());
        for Write { key, new, old } in writes {
            value.clear();
            encode_onto(&(new, old.written_at, &old.value), &mut value);
            builder.push(key.suffix(), &[&value]);
        }
        let (group, primary, writes) = (group.clone(), primary.clone(), builder.finish());
        Self(Intent { author: *author, group, part: *part, primary, prepared_at: *prepared_at, writes })
    }

    pub fn new_row(&self, key: &Key) -> Option<&[u8]> {
        change(self.writes.get(key.suffix())?).0
    }

    pub(super) fn unpack_writes(&self) -> Vec<Write> {
        let keep = |row: Option<&[u8]>| row.map(|row| self.writes.keep(row));
        let write = |(suffix, value)| {
            let (new, written_at, old) = change(value);
            let (key, old) = (Key::in_group(self.group.as_bytes(), suffix), Version { written_at, value: keep(old) });
            Write { key, new: keep(new), old }
        };
        self.writes.rows(0..self.writes.count()).map(write).collect()
    }
}

fn place(intents: &OfGroup, attempt: TxnId, part: u32) -> Result<usize, usize> {
    intents.binary_search_by_key(&(attempt, part), |intent| (intent.author.attempt, intent.part))
}

impl Intents {
    pub fn is_empty(&self) -> bool {
        self.by_group.is_empty()
    }

    pub fn insert(&mut self, intent: &Intent) {
        self.remove(intent.author.attempt, &intent.group, intent.part);
        let intents = self.by_group.entry(intent.group.clone()).or_default();
        let (Ok(index) | Err(index)) = place(intents, intent.author.attempt, intent.part);
        intents.insert(index, Arc::new(Prepared::pack(intent)));
        self.table_intent_count += usize::from(intents[index].is_table_intent());
        self.groups_by_attempt.entry(intent.author.attempt).or_default().insert(intent.group.clone());
        *self.count_by_time.entry(intent.prepared_at).or_default() += 1;
    }

    pub fn remove(&mut self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<Arc<Prepared>> {
        let intents = self.by_group.get_mut(group)?;
        let intent = intents.remove(place(intents, attempt, part).ok()?);
        self.table_intent_count -= usize::from(intent.is_table_intent());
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

    pub(crate) fn remove_shard(&mut self, shard: ShardId) {
        let intents = self.by_group.iter().filter(|(group, _)| group.shard() == shard).flat_map(|(_, intents)| intents);
        for intent in intents.cloned().collect::<Vec<_>>() {
            self.remove(intent.author.attempt, &intent.group, intent.part);
        }
    }

    pub fn get(&self, attempt: TxnId, group: &GroupKey, part: u32) -> Option<&Arc<Prepared>> {
        let intents = self.by_group.get(group)?;
        place(intents, attempt, part).ok().map(|index| &intents[index])
    }

    pub(super) fn of_group(&self, group: &GroupKey) -> &[Arc<Prepared>] {
        self.by_group.get(group).map_or(&[], |intents| intents)
    }

    /// Whether some prepared write may lie in the group.
    pub fn any_in(&self, group: &GroupKey) -> bool {
        self.by_group.contains_key(group)
            || self.on_tables_in(group.shard()).any(|intent| intent.holds_under(group.root()))
    }

    /// It leaves out table intents, unlike [`Self::all_on`].
    pub fn on_key(&self, key: &Key) -> Option<Claim<'_>> {
        let mut intents = &self.by_group.get(group_of(key.as_bytes()))?[..];
        while let Some(first) = intents.first() {
            let parts;
            (parts, intents) =
                intents.split_at(intents.partition_point(|it| it.author.attempt == first.author.attempt));
            let ends_before = |intent: &Arc<Prepared>| {
                intent.writes.row(intent.writes.count().wrapping_sub(1)).is_none_or(|(last, _)| last < key.suffix())
            };
            if let Some(intent) = parts.get(parts.partition_point(ends_before))
                && let Some(value) = intent.writes.get(key.suffix())
            {
                return Some(claim(intent, value));
            }
        }
        None
    }

    pub fn in_range<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = Claim<'a>> {
        // The range may begin within a group.
        let before = self.by_group.range::<[u8], _>((Unbounded, Excluded(&range.start[..]))).next_back();
        let from = self.by_group.range::<[u8], _>((Included(&range.start[..]), range.bounds().1));
        let intents = before.into_iter().chain(from).flat_map(|(_, intents)| intents);
        let on_keys = intents.flat_map(|intent| {
            intent.writes.in_range(intent.group.as_bytes(), range).map(|(_, value)| claim(intent, value))
        });
        on_keys.chain(self.on_tables_of(range))
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.count_by_time.keys().next().copied()
    }

    /// Each attempt that has intents here, once.
    pub fn attempts(&self) -> impl Iterator<Item = TxnId> + '_ {
        self.groups_by_attempt.keys().copied()
    }

    pub fn of_attempt(&self, attempt: TxnId) -> impl Iterator<Item = &Arc<Prepared>> {
        let groups = self.groups_by_attempt.get(&attempt).into_iter().flatten();
        groups.flat_map(|group| &self.by_group[group]).filter(move |intent| intent.author.attempt == attempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_storage::payload::Author;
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
                    intents.insert(&Intent {
                        author,
                        group: group.clone(),
                        part,
                        primary,
                        prepared_at,
                        writes: writes.to_vec(),
                    });
                    if random.random_bool(0.3) {
                        assert_eq!(intents.remove(attempt, &group, part).unwrap().unpack_writes(), writes);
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
