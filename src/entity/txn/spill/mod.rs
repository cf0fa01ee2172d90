//! What a transaction does when its writes or reads outgrow memory. `docs/design/large.md` has the whole design.
//!
//! When the buffered writes pass a limit, those of the heaviest tables go to scratch files (`layers`), and these tables
//! are *large* for the rest of the transaction. It takes no more row locks in them, since leaders keep locks in memory.
//! If it changes rows that they had, it fences them instead. Like all locks, that only spares it a conflict: its reads
//! are kept (`reads`), and the commit checks them.

mod layer;
mod layers;
mod reads;

pub(super) use layer::Merge;
pub(super) use layers::Layers;
pub(super) use reads::SpilledReads;

use super::writes::{WRITE_OVERHEAD_BYTES, Writes, row_in};
use super::{State, Txn};
use crate::progress::{Stage, Tracker};
use crate::serve::Reads;
use futures::future::BoxFuture;
use henge_base::scratch::ScratchFile;
use henge_base::{Oid, Result, err};
use henge_replica::Counter;
use henge_storage::reserved::{FIRST_USER_OID, REQUEST_RECORDS};
use henge_storage::{GroupKey, Key};
use layer::{Layer, LayerBuilder};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const BLOCK_BYTES_MAX: usize = 8 << 10;
const BLOCKS_PER_SPILL_MIN: usize = 64;
const WRITES_MERGED_AT_ONCE: usize = 4096;

/// What only a transaction that has spilled needs. A rollback to a savepoint leaves it alone.
pub(super) struct Large {
    pub tables: BTreeSet<Oid>,
    /// The rest of `State::reads`.
    pub reads: SpilledReads,
    /// At READ COMMITTED, the rest of what the commit checks. Guards that are spilled cannot be made again.
    pub lasting_reads: SpilledReads,
    pub tracker: Tracker,
    file_for_reads: Option<Arc<dyn ScratchFile>>,
    /// What the last spill had to leave in the buffer.
    unspilled_bytes: usize,
    has_new_layers: bool,
}

/// The buffered writes of one table.
#[derive(Default)]
struct Tally {
    count: usize,
    bytes: usize,
}

impl State {
    pub(super) fn has_large_tables(&self) -> bool {
        self.large.as_ref().is_some_and(|large| !large.tables.is_empty())
    }

    pub(super) fn is_large(&self, table: Oid) -> bool {
        self.large.as_ref().is_some_and(|large| large.tables.contains(&table))
    }

    pub(super) fn spilled_reads(&self) -> SpilledReads {
        self.large.as_ref().map(|large| large.reads.clone()).unwrap_or_default()
    }

    /// At READ COMMITTED, no lock vouches for what is written to a large table. So the reads of it must last.
    pub(super) fn keep_reads_of_large_tables(&mut self) {
        let Some(large) = &mut self.large else { return };
        let Reads { points, ranges } = std::mem::take(&mut self.reads);
        self.kept.lasting.points.extend(points.into_iter().filter(|read| large.tables.contains(&read.key.table())));
        self.kept.lasting.ranges.extend(ranges.into_iter().filter(|read| large.tables.contains(&read.range.table)));
        large.lasting_reads.adopt(std::mem::take(&mut large.reads), &large.tables);
    }
}

impl Txn {
    /// How much memory its writes may take before they are spilled. Its reads may take half as much.
    pub fn spill_bytes(&self) -> usize {
        let usual = self.db().spill_bytes();
        self.options().memory_bytes_max.map_or(usual, |budget| usual.min(budget / 4))
    }

    /// Whether it has spilled writes. It then takes no pins, and its guards cannot be made again.
    pub fn has_large_tables(&self) -> bool {
        self.state().has_large_tables()
    }

    pub(super) fn large<'a>(&self, state: &'a mut State) -> &'a mut Large {
        state.large.get_or_insert_with(|| {
            Box::new(Large {
                tables: BTreeSet::new(),
                reads: SpilledReads::default(),
                lasting_reads: SpilledReads::default(),
                tracker: self.db().track(self.id(), self.options().session, self.options().role),
                file_for_reads: None,
                unspilled_bytes: 0,
                has_new_layers: false,
            })
        })
    }

    #[cold]
    pub(super) fn spill_reads(&self, state: &mut State) -> Result<()> {
        let file = match &mut self.large(state).file_for_reads {
            Some(file) => file.clone(),
            none => none.insert(self.db().env().scratch_file()?).clone(),
        };
        state.spill_reads(&file)
    }

    /// Call it after each write.
    pub(super) fn spill_if_full(&self, state: &mut State, written: Oid) -> Result<()> {
        let limit = self.spill_bytes();
        let replaced_bytes = state.row_sizes.note_replaced(written, limit);
        let unspilled_bytes = state.large.as_ref().map_or(0, |large| large.unspilled_bytes);
        if state.work.writes.buffered_bytes() + replaced_bytes <= limit + unspilled_bytes {
            return Ok(());
        }
        self.spill_writes(state, limit / 4)
    }

    /// Everyone writes the tables that stay in memory, and a table intent on one of them would stop the cluster.
    fn may_spill(&self, group: &[u8]) -> bool {
        let group = GroupKey::from_bytes(group);
        self.db().is_data_shard(group.shard()) && group.root() != REQUEST_RECORDS
    }

    /// Spills the large tables' writes, and then the heaviest others', until what is left weighs no more than `room`.
    #[cold]
    pub(super) fn spill_writes(&self, state: &mut State, room: usize) -> Result<()> {
        let tallies = self.choose_tables(state, room);
        let writes = &state.work.writes;
        let mut left = Writes::default();
        left.spilled = writes.spilled.clone();

        if !tallies.is_empty() {
            let file = self.db().env().scratch_file()?;
            let builder = |tally: &Tally| LayerBuilder::new(file.clone(), tally.count, 0, self.block_bytes());
            let mut builders: BTreeMap<_, _> = tallies.iter().map(|(table, tally)| (*table, builder(tally))).collect();
            for (group, run) in writes.runs() {
                let may_spill = self.may_spill(group);
                for (suffix, value) in run.rows(0..run.count()) {
                    let key = Key::in_group(group, suffix);
                    match builders.get_mut(&key.table()).filter(|_| may_spill) {
                        Some(builder) => builder.push(key, value)?,
                        None => left.insert(&key, row_in(value)),
                    }
                }
            }
            for (table, builder) in builders {
                left.spilled.push(table, self.counted(builder.finish()?));
            }
            // Nothing above has changed the state, so a full disk leaves the transaction as it was.
            state.work.writes = left;
        }

        let (writes, unspilled_bytes) = (state.work.writes.spilled.clone(), state.work.writes.buffered_bytes());
        state.row_sizes.forget_replaced();
        state.to_lock.retain(|key| !tallies.contains_key(&key.table()));
        let large = self.large(state);
        large.tables.extend(tallies.into_keys());
        large.unspilled_bytes = unspilled_bytes;
        large.has_new_layers = true;
        large.tracker.update(|progress| {
            progress.writes = writes.all().map(|(_, layer)| layer.count as u64).sum();
            progress.bytes = writes.all().map(|(_, layer)| layer.file_bytes as u64).sum();
        });
        Ok(())
    }

    fn choose_tables(&self, state: &State, room: usize) -> BTreeMap<Oid, Tally> {
        let mut tallies = BTreeMap::<Oid, Tally>::new();
        for (group, run) in state.work.writes.runs().filter(|(group, _)| self.may_spill(group)) {
            for (suffix, value) in run.rows(0..run.count()) {
                let tally = tallies.entry(Key::in_group(group, suffix).table()).or_default();
                tally.count += 1;
                tally.bytes += WRITE_OVERHEAD_BYTES + group.len() + suffix.len() + value.len();
            }
        }
        tallies.iter_mut().for_each(|(table, tally)| tally.bytes += tally.count * state.row_sizes.mean(*table));

        let mut left: usize = tallies.values().map(|tally| tally.bytes).sum();
        let mut in_order = Vec::from_iter(tallies);
        in_order.sort_by_key(|(table, tally)| (!state.is_large(*table), Reverse(tally.bytes)));
        let is_chosen = |(table, tally): &(Oid, Tally)| {
            let is_chosen = left > room || state.is_large(*table);
            left -= tally.bytes;
            is_chosen
        };
        in_order.into_iter().take_while(is_chosen).collect()
    }

    fn block_bytes(&self) -> usize {
        (self.spill_bytes() / BLOCKS_PER_SPILL_MIN).min(BLOCK_BYTES_MAX)
    }

    fn counted(&self, layer: Arc<Layer>) -> Arc<Layer> {
        self.db().replica().transport.counters.add(Counter::BytesSpilled, layer.file_bytes);
        layer
    }

    /// Does what spilling has left to do, which `end_statement` would otherwise. A statement that may write much should
    /// await it between batches. It is `None` for a transaction that has not spilled.
    pub fn keep_up_with_spills(&self) -> Option<BoxFuture<'_, Result<()>>> {
        self.state().large.as_ref()?;
        Some(Box::pin(async move {
            let (unfenced, has_new_layers) = {
                let state = &mut *self.state();
                let has_new_layers = std::mem::take(&mut self.large(state).has_new_layers);
                let is_changed = |table: &&Oid| **table >= FIRST_USER_OID && state.row_sizes.has_read(**table);
                let changed = state.large.iter().flat_map(|large| &large.tables).filter(is_changed);
                (Vec::from_iter(changed.filter(|table| !state.fenced.contains(table)).copied()), has_new_layers)
            };
            if !unfenced.is_empty() {
                self.hold_off_writers(&unfenced).await?;
            }
            if has_new_layers { self.merge_layers().await } else { Ok(()) }
        }))
    }

    async fn merge_layers(&self) -> Result<()> {
        loop {
            let Some((table, old)) = self.state().work.writes.spilled.due_for_merging() else { return Ok(()) };
            let (file, count) = (self.db().env().scratch_file()?, old.iter().map(|layer| layer.count).sum());
            let mut builder = LayerBuilder::new(file, count, old[0].level + 1, self.block_bytes());
            let mut merge = Merge::of(old.clone())?;
            for merged in 1.. {
                let Some((key, value)) = merge.take()? else { break };
                builder.push(key, &value)?;
                if merged % WRITES_MERGED_AT_ONCE == 0 {
                    self.pause().await?;
                }
            }
            let new = self.counted(builder.finish()?);
            self.state().work.writes.spilled.replace(table, &old, new);
        }
    }

    /// Between the steps of long work: lets other tasks run, and honours a request to cancel.
    pub(super) async fn pause(&self) -> Result<()> {
        tokio::task::yield_now().await;
        if self.options().cancel.as_ref().is_some_and(|cancel| cancel.load(Relaxed)) {
            return Err(err!(QUERY_CANCELED, "canceling statement due to user request"));
        }
        Ok(())
    }

    pub(super) fn enter(&self, stage: Stage) -> Tracker {
        let tracker = self.large(&mut self.state()).tracker.clone();
        tracker.enter(stage);
        tracker
    }
}
