//! How intents are stored. A bulk load prepares one in each of thousands of groups and resolves them moments later, so
//! those that one record prepares in one shard share a key of the store, as a *bundle*.
//!
//! A bundle's value is the encodings of its unresolved intents, one after another, and its key is that of the first of
//! them. An intent is in one bundle at most, so no two bundles ever share a key. What a bundle holds follows from the
//! set of records that are applied, and so is the same on every replica.

use henge_base::ShardId;
use henge_storage::payload::Intent;
use henge_storage::{Batch, Column};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Resolving some of a bundle's intents stores the others again.
const INTENTS_MAX: usize = 64;

/// Where an intent is stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    bundle: u64,
    place: usize,
}

struct Bundle {
    shard: ShardId,
    /// `None` for those that are resolved.
    intents: Vec<Option<Arc<Intent>>>,
    /// `None` while it still takes intents.
    stored_under: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Bundles {
    by_number: FxHashMap<u64, Bundle>,
    newest: u64,
    /// Those that differ from what is stored, with repeats.
    changed: Vec<u64>,
}

impl Bundles {
    pub fn add(&mut self, intent: &Arc<Intent>) -> Slot {
        let shard = intent.group.shard();
        let has_room = |it: &Bundle| it.stored_under.is_none() && it.shard == shard && it.intents.len() < INTENTS_MAX;
        if !self.by_number.get(&self.newest).is_some_and(has_room) {
            self.newest += 1;
            self.changed.push(self.newest);
        }

        let empty = Bundle { shard, intents: Vec::new(), stored_under: None };
        let intents = &mut self.by_number.entry(self.newest).or_insert(empty).intents;
        intents.push(Some(intent.clone()));
        Slot { bundle: self.newest, place: intents.len() - 1 }
    }

    pub fn remove(&mut self, Slot { bundle, place }: Slot) {
        let removed = self.by_number.get_mut(&bundle).and_then(|bundle| bundle.intents[place].take());
        assert!(removed.is_some(), "an applied intent is in its bundle");
        self.changed.push(bundle);
    }

    /// The caller deletes what the shard has stored.
    pub fn forget_shard(&mut self, shard: ShardId) {
        self.by_number.retain(|_, bundle| bundle.shard != shard);
    }

    /// Call it at the end of each record.
    pub fn write_changes(&mut self, batch: &mut Batch) {
        self.changed.sort_unstable();
        self.changed.dedup();

        // An intent that is prepared again moves to a new bundle, which may take the key that its old one gives up.
        for key in self.changed.iter().filter_map(|number| self.by_number[number].stored_under.as_ref()) {
            batch.delete(Column::Intents, &[key]);
        }
        for number in self.changed.drain(..) {
            let bundle = self.by_number.get_mut(&number).expect("a bundle stays until its changes are written");
            bundle.stored_under = bundle.intents.iter().flatten().next().map(|first| first.storage_key());
            match &bundle.stored_under {
                Some(key) => batch.put_sequence(Column::Intents, key, bundle.intents.iter().flatten()),
                None => drop(self.by_number.remove(&number)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::Timestamp;
    use henge_storage::codec::decode_sequence;
    use henge_storage::payload::Author;
    use henge_storage::{GroupKey, MemoryEngine, StorageEngine};
    use rand::prelude::*;
    use std::collections::BTreeMap;

    #[test]
    fn the_store_holds_each_unresolved_intent_once_in_few_keys() {
        let (mut random, engine, mut bundles) = (StdRng::seed_from_u64(1), MemoryEngine::default(), Bundles::default());
        let (mut live, mut fullest) = (BTreeMap::new(), 0);
        for record in 0..400 {
            let (first, prepares) = (random.random_range(0..250), random.random());
            for number in (first..=255).take(random.random_range(1..150)) {
                let (group, author) =
                    (GroupKey::in_shard(ShardId(u16::from(number / 100)), 7, &[number]), Author::default());
                let (primary, prepared_at) = (group.clone(), Timestamp(record));
                let intent = Arc::new(Intent { author, group, part: 0, primary, prepared_at, writes: Vec::new() });
                let gone = match prepares {
                    true => live.insert(number, (bundles.add(&intent), intent)),
                    false => live.remove(&number),
                };
                gone.into_iter().for_each(|(slot, _)| bundles.remove(slot));
            }
            let mut batch = Batch::default();
            bundles.write_changes(&mut batch);
            engine.write(batch).unwrap();

            let (mut cursor, mut stored) = (engine.cursor(Column::Intents), Vec::new());
            cursor.seek(&[]);
            while let Some((key, value)) = cursor.pair().unwrap() {
                let intents: Vec<Arc<Intent>> = decode_sequence(value).unwrap();
                assert_eq!(key, intents[0].storage_key());
                assert!(intents.iter().all(|intent| intent.group.shard() == intents[0].group.shard()));
                fullest = fullest.max(intents.len());
                stored.extend(intents);
                cursor.next();
            }
            stored.sort_by_key(|intent| intent.group.clone());
            assert!(stored.iter().eq(live.values().map(|(_, intent)| intent)), "record {record}");
        }
        assert_eq!(fullest, INTENTS_MAX);
    }
}
