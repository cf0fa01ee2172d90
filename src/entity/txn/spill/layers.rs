//! All the writes that a transaction has spilled, as a stack of layers for each table.
//!
//! Layers never change, so a savepoint or an open cursor just keeps the stacks that it saw.

use super::layer::{Layer, Merge};
use bytes::Bytes;
use henge_base::{Oid, Result, ShardId};
use henge_storage::bloom::KeyHash;
use henge_storage::{Key, KeyRange};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// This many layers of one level become one of the next, so a search meets few however many were spilled.
const LAYERS_PER_MERGE: usize = 16;

/// Values are as in the runs of `Writes`.
#[derive(Clone, Default)]
pub struct Layers(Option<Arc<Stacks>>);

#[derive(Clone, Default)]
struct Stacks {
    /// Oldest first.
    by_table: BTreeMap<Oid, Vec<Arc<Layer>>>,
    memory_bytes: usize,
}

impl Layers {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |stacks| stacks.memory_bytes)
    }

    /// Each with its table. Those of one table come oldest first.
    pub fn all(&self) -> impl Iterator<Item = (Oid, &Arc<Layer>)> {
        let stacks = self.0.iter().flat_map(|stacks| &stacks.by_table);
        stacks.flat_map(|(table, layers)| layers.iter().map(|layer| (*table, layer)))
    }

    fn of_table(&self, table: Oid) -> &[Arc<Layer>] {
        self.0.as_ref().and_then(|stacks| stacks.by_table.get(&table)).map_or(&[], |layers| layers)
    }

    fn of_range(&self, range: &KeyRange) -> &[Arc<Layer>] {
        self.of_table(range.only_table().expect("a transaction scans one table at a time"))
    }

    pub fn push(&mut self, table: Oid, layer: Arc<Layer>) {
        let stacks = Arc::make_mut(self.0.get_or_insert_default());
        stacks.memory_bytes += layer.memory_bytes;
        stacks.by_table.entry(table).or_default().push(layer);
    }

    pub fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        let layers = self.of_table(key.table());
        if layers.is_empty() {
            return Ok(None);
        }
        let hash = KeyHash::of(key.as_bytes());
        layers.iter().rev().find_map(|layer| layer.get(key, hash).transpose()).transpose()
    }

    /// A key may be visited more than once, and its newest write comes last.
    pub fn visit(&self, range: &KeyRange, mut visit: impl FnMut(Key, Bytes)) -> Result<()> {
        self.of_range(range).iter().try_for_each(|layer| layer.visit(range, &mut visit))
    }

    /// The part of the range that a scan meets first, and in which there are about so many bytes of writes.
    pub fn first_part(&self, range: &KeyRange, reverse: bool, bytes_max: usize) -> KeyRange {
        let mut bounds = Vec::new();
        for layer in self.of_range(range) {
            let (mut within, mut bytes) = (layer.bounds_in(range), 0);
            while bytes <= bytes_max
                && let Some((bound, length)) = if reverse { within.next_back() } else { within.next() }
            {
                bounds.push((bound, length));
                bytes += length;
            }
        }
        bounds.sort_unstable_by(|left, right| if reverse { right.cmp(left) } else { left.cmp(right) });

        let (mut part, mut bytes) = (range.clone(), 0);
        for (bound, length) in bounds {
            bytes += length;
            if bytes > bytes_max {
                *(if reverse { &mut part.start } else { &mut part.end }) = bound.to_vec();
                break;
            }
        }
        part
    }

    /// For each shard that is written, its tables with their roots.
    pub fn places(&self) -> BTreeMap<ShardId, BTreeSet<(Oid, Oid)>> {
        let mut places = BTreeMap::<_, BTreeSet<_>>::new();
        for (table, layer) in self.all() {
            for (shard, root) in &layer.places {
                places.entry(*shard).or_default().insert((table, *root));
            }
        }
        places
    }

    pub fn merge_all(&self) -> Result<Merge> {
        Merge::of(self.all().map(|(_, layer)| layer.clone()))
    }

    /// Some neighbouring layers of a table that should become one.
    pub fn due_for_merging(&self) -> Option<(Oid, Vec<Arc<Layer>>)> {
        self.0.iter().flat_map(|stacks| &stacks.by_table).find_map(|(table, layers)| {
            let is_one_level = |few: &&[Arc<Layer>]| few.iter().all(|layer| layer.level == few[0].level);
            Some((*table, layers.windows(LAYERS_PER_MERGE).find(is_one_level)?.to_vec()))
        })
    }

    /// It does nothing if a rollback has taken some of the old layers away.
    pub fn replace(&mut self, table: Oid, old: &[Arc<Layer>], new: Arc<Layer>) {
        let is_old = |few: &[Arc<Layer>]| few.iter().zip(old).all(|(left, right)| Arc::ptr_eq(left, right));
        let Some(first) = self.of_table(table).windows(old.len()).position(is_old) else { return };

        let stacks = Arc::make_mut(self.0.get_or_insert_default());
        stacks.memory_bytes += new.memory_bytes;
        stacks.memory_bytes -= old.iter().map(|layer| layer.memory_bytes).sum::<usize>();
        stacks.by_table.entry(table).or_default().splice(first..first + old.len(), [new]);
    }
}

#[cfg(test)]
mod tests {
    use super::super::layer::LayerBuilder;
    use super::*;
    use henge_base::scratch::MemoryFile;
    use henge_storage::{Bounds, GroupKey, Span};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    const TABLE: Oid = 8;

    fn layer_of(writes: impl ExactSizeIterator<Item = (Key, Bytes)>, level: u8) -> Arc<Layer> {
        let mut builder = LayerBuilder::new(Arc::new(MemoryFile::default()), writes.len(), level, 100);
        writes.for_each(|(key, value)| builder.push(key, &value).unwrap());
        builder.finish().unwrap()
    }

    fn drain(mut merge: Merge) -> Vec<(Key, Bytes)> {
        std::iter::from_fn(|| merge.take().unwrap()).collect()
    }

    #[test]
    fn acts_as_a_map_through_merges_and_gives_ranges_in_small_parts() {
        let mut random = SmallRng::seed_from_u64(1);
        let any_key = |random: &mut SmallRng| {
            GroupKey::in_shard(ShardId(1), 7, &[random.random_range(0..6)]).key(TABLE, &[random.random_range(0..200)])
        };
        let (mut layers, mut model) = (Layers::default(), BTreeMap::new());
        for round in 0..40 {
            let writes: BTreeMap<_, _> = (0..30).map(|_| (any_key(&mut random), Bytes::from(vec![round; 9]))).collect();
            model.extend(writes.clone());
            layers.push(TABLE, layer_of(writes.into_iter(), 0));
            if let Some((table, old)) = layers.due_for_merging() {
                layers.replace(table, &old, layer_of(drain(Merge::of(old.clone()).unwrap()).into_iter(), 1));
            }
        }
        assert_eq!(layers.all().count(), 2 + 40 % LAYERS_PER_MERGE);
        assert_eq!(drain(layers.merge_all().unwrap()), Vec::from_iter(model.clone()));
        for key in (0..500).map(|_| any_key(&mut random)) {
            assert_eq!(layers.get(&key).unwrap().as_ref(), model.get(&key));
        }

        for reverse in [false, true] {
            let span = Span::Table { root: 7, table: TABLE, groups: Bounds { start: vec![1], end: Some(vec![5]) } };
            let (whole, mut found) = (span.range_in(ShardId(1)), BTreeMap::new());
            let mut rest = whole.clone();
            while !rest.is_empty() {
                let (part, before) = (layers.first_part(&rest, reverse, 300), found.len());
                layers.visit(&part, |key, value| drop(found.insert(key, value))).unwrap();
                assert!(found.len() - before < 60, "a part holds {} writes", found.len() - before);
                rest = rest.without(&part, !reverse);
            }
            assert!(found.iter().eq(model.iter().filter(|(key, _)| whole.spans(key.as_bytes()))));
        }
    }
}
