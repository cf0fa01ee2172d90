//! A transaction's buffered writes: a persistent map of short runs, so that savepoints and open cursors cost nothing
//! and a write takes little more than its own bytes. Beneath them lie the writes that have been spilled.

use super::Txn;
use super::spill::Layers;
use bytes::Bytes;
use henge_base::Result;
use henge_storage::key::{ANY_TABLE, group_of};
use henge_storage::{Key, KeyRange, Run, RunBuilder};
use imbl::OrdMap;

/// A write copies its run. A larger row has one to itself.
const RUN_BYTES_MAX: usize = 2048;

/// What a write and a run take beside their own bytes, with the spare room of what holds them.
pub(super) const WRITE_OVERHEAD_BYTES: usize = 96;
const RUN_OVERHEAD_BYTES: usize = 224;

/// The first byte of a value in a run.
const DELETED: u8 = 0;
const PUT: u8 = 1;

#[derive(Clone, Default)]
pub(super) struct Writes {
    /// By the least key that each may hold. Left unallocated by the many transactions that never write.
    runs: Option<OrdMap<Key, Run>>,
    /// Of the buffered writes.
    pub count: usize,
    /// Of their keys and values.
    bytes: usize,
    pub spilled: Layers,
}

/// The row in a run's value, or `None` for a deletion.
pub(super) fn row_in(value: &[u8]) -> Option<&[u8]> {
    value.strip_prefix(&[PUT])
}

pub(super) fn spilled_row(value: &Bytes) -> Option<Bytes> {
    row_in(value).map(|row| value.slice_ref(row))
}

fn run_for<'a>(runs: &'a OrdMap<Key, Run>, key: &Key) -> Option<(&'a Key, &'a Run)> {
    runs.get_prev(key).filter(|(least, _)| group_of(least.as_bytes()) == group_of(key.as_bytes()))
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.spilled.is_empty()
    }

    /// The memory that spilling them all would free.
    pub fn buffered_bytes(&self) -> usize {
        self.bytes + self.count * WRITE_OVERHEAD_BYTES + self.runs.as_ref().map_or(0, OrdMap::len) * RUN_OVERHEAD_BYTES
    }

    /// `Some(None)` if the row was deleted.
    pub fn get(&self, key: &Key) -> Result<Option<Option<Bytes>>> {
        match self.buffered(key) {
            None if !self.spilled.is_empty() => Ok(self.spilled.get(key)?.map(|value| spilled_row(&value))),
            buffered => Ok(buffered),
        }
    }

    /// Likewise, but it misses a write that has been spilled.
    pub fn buffered(&self, key: &Key) -> Option<Option<Bytes>> {
        let (_, run) = run_for(self.runs.as_ref()?, key)?;
        Some(row_in(run.get(key.suffix())?).map(|row| run.keep(row)))
    }

    pub fn insert(&mut self, key: &Key, row: Option<&[u8]>) {
        let (runs, empty, suffix) = (self.runs.get_or_insert_default(), Run::default(), key.suffix());
        let (least, run) = match run_for(runs, key) {
            Some((least, run)) => (least.clone(), run),
            None => (key.group().key(ANY_TABLE, &[]), &empty),
        };
        let (place, next) = run.find(suffix).map_or_else(|place| (place, place), |place| (place, place + 1));
        let value = [&[if row.is_some() { PUT } else { DELETED }], row.unwrap_or_default()];
        self.count += 1 - (next - place);
        self.bytes += key.as_bytes().len() + value[1].len();
        self.bytes -= run.rows(place..next).map(|(_, old)| key.as_bytes().len() + old.len() - 1).sum::<usize>();

        // The rows before the new one, and then those after it, stay with it if there is room.
        let mut size = Run::row_size(suffix, 1 + value[1].len());
        let [before, after] = [0..place, next..run.count()].map(|rows| {
            let stays = rows.is_empty() || size + run.size_of(rows.clone()) <= RUN_BYTES_MAX;
            size += if stays { run.size_of(rows.clone()) } else { 0 };
            if stays { (rows, None) } else { (0..0, Some(run.part(rows))) }
        });
        let mut builder = RunBuilder::with_capacity(size);
        builder.copy(run, before.0);
        builder.push(suffix, &value);
        builder.copy(run, after.0);

        if let Some(after) = after.1 {
            let (first, _) = after.row(0).expect("an empty part stays");
            runs.insert(Key::in_group(group_of(key.as_bytes()), first), after);
        }
        match before.1 {
            Some(before) => runs.extend([(least, before), (key.clone(), builder.finish())]),
            None => drop(runs.insert(least, builder.finish())),
        }
    }

    /// The buffered ones, in the order of their keys, each with its group's.
    pub fn runs(&self) -> impl Iterator<Item = (&[u8], &Run)> {
        self.runs.iter().flatten().map(|(least, run)| (group_of(least.as_bytes()), run))
    }

    /// The buffered ones only.
    pub fn in_range<'a>(&'a self, range: &'a KeyRange) -> impl DoubleEndedIterator<Item = (Key, Option<Bytes>)> + 'a {
        let runs = self.runs.iter().flat_map(|runs| {
            let begun = runs.get_prev(&range.start[..]).filter(|(least, _)| least.as_bytes() != range.start);
            begun.into_iter().chain(runs.range::<_, [u8]>(range.bounds()))
        });
        runs.flat_map(|(least, run)| {
            let group = group_of(least.as_bytes());
            let write = |(suffix, value)| (Key::in_group(group, suffix), row_in(value).map(|row| run.keep(row)));
            run.in_range(group, range).map(write)
        })
    }

    /// The part of the range that a scan meets first, and in which at most so many rows are buffered.
    pub fn first_part(&self, mut range: KeyRange, reverse: bool, rows_max: usize) -> KeyRange {
        assert!(rows_max > 0, "a scan must get on");
        let left_out = {
            let mut rows = self.in_range(&range).filter_map(|(key, row)| row.map(|_| key));
            if reverse { rows.nth_back(rows_max) } else { rows.nth(rows_max) }
        };
        match left_out {
            Some(key) if reverse => range.start = [key.as_bytes(), &[0]].concat(),
            Some(key) => range.end = key.as_bytes().to_vec(),
            None => {}
        }
        range
    }
}

impl Txn {
    /// Undoes [`Self::frozen`]: a handle that sees every write.
    pub fn thawed(&self) -> Self {
        Self { shared: self.shared.clone(), frozen: None, span: self.span, footprint: None }
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.is_some()
    }

    /// Whether the transaction has changed the key since `earlier` was frozen.
    pub fn has_written_since(&self, earlier: &Self, key: &Key) -> Result<bool> {
        let Some(then) = &earlier.frozen else { return Ok(false) };
        Ok(then.get(key)? != self.state().work.writes.get(key)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::ShardId;
    use henge_storage::{Bounds, GroupKey, Span};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use std::collections::BTreeMap;

    fn group(byte: u8) -> GroupKey {
        GroupKey::in_shard(ShardId(1), 7, &[byte])
    }

    #[test]
    fn acts_as_a_map_whose_earlier_copies_never_change() {
        let mut random = SmallRng::seed_from_u64(1);
        let (mut writes, mut model, mut copies) = (Writes::default(), BTreeMap::new(), Vec::new());
        let any_key = |random: &mut SmallRng| {
            group(random.random_range(0..4)).key(random.random_range(7..9), &[random.random_range(0..200)])
        };
        for step in 0..4000_u32 {
            let length = [0, 5, 40, 40, 300, 3000][random.random_range(0..6)];
            let (key, row) = (any_key(&mut random), random.random_bool(0.8).then(|| vec![step as u8; length]));
            writes.insert(&key, row.as_deref());
            model.insert(key, row.map(Bytes::from));
            copies.extend((step.is_power_of_two() || step % 500 == 0).then(|| (writes.clone(), model.clone())));
        }
        for (writes, model) in copies {
            let bytes = model.iter().map(|(key, row)| key.as_bytes().len() + row.as_ref().map_or(0, Bytes::len)).sum();
            assert_eq!((writes.count, writes.bytes), (model.len(), bytes));
            assert!(writes.runs().all(|(_, run)| run.count() == 1 || (1..=RUN_BYTES_MAX).contains(&run.size())));
            for _ in 0..30 {
                let key = any_key(&mut random);
                assert_eq!(writes.buffered(&key), model.get(&key).cloned());
                let bounds = |most| Bounds { start: vec![most / 3], end: Some(vec![most]) };
                let in_group = Span::Group { group: key.group(), table: 8, rest: bounds(random.random()) };
                let across = Span::Table { root: 7, table: 7, groups: bounds(random.random_range(0..5)) };
                let from_key = KeyRange { start: key.as_bytes().to_vec(), ..KeyRange::whole_shard(ShardId(1)) };
                for range in [in_group.range_in(ShardId(1)), across.range_in(ShardId(1)), from_key] {
                    let expected =
                        model.iter().filter(|(key, _)| range.spans(key.as_bytes()) && range.has_table_of(key));
                    assert!(writes.in_range(&range).eq(expected.map(|(key, row)| (key.clone(), row.clone()))));

                    let rows = |range| Vec::from_iter(writes.in_range(&range).filter(|(_, row)| row.is_some()));
                    let (all, most) = (rows(range.clone()), random.random_range(1..40));
                    assert_eq!(rows(writes.first_part(range.clone(), false, most)), all[..most.min(all.len())]);
                    assert_eq!(rows(writes.first_part(range, true, most)), all[all.len().saturating_sub(most)..]);
                }
            }
        }
    }

    #[test]
    fn rows_that_come_in_order_fill_their_runs() {
        let mut writes = Writes::default();
        (0..10_000_u32).for_each(|number| writes.insert(&group(0).key(7, &number.to_be_bytes()), Some(&[0; 47])));
        assert_eq!(writes.runs().count(), 10_000_usize.div_ceil(RUN_BYTES_MAX / 64));
    }
}
