//! Reading what a leader's check needs from the disk, before the check takes the replica's lock.
//!
//! The check must see the store as it is while the lock is held. So the replica's [`Epoch`] is taken before the reads,
//! and under the lock they count only if none of their groups has changed since. Those that have are read again, with
//! the lock released. What the leader has queued is in memory, and is laid over them by the check.

use super::footprint::{Comparer, Finding};
use super::{Halt, PointRead, RangeRead, Reads, ShardServer};
use bytes::Bytes;
use henge_base::{Result, Timestamp, TxnId, err};
use henge_replica::{Epoch, Replica, State};
use henge_storage::codec::decode_compact;
use henge_storage::key::group_of;
use henge_storage::payload::{Decision, Outcome, Write, decisions_in, outcome_key};
use henge_storage::versions::{self, NEARBY_KEYS_MIN, Version};
use henge_storage::{Column, GroupKey, Key};

/// The sender can only estimate what a record replaces. This keeps a bad estimate from choking the log.
const REPLACED_BYTES_MAX: usize = 64 << 20;
const KEYS_PER_CURSOR: usize = 64;

#[derive(Default)]
pub(super) struct Prefetch<'a> {
    /// Rows that are to be replaced.
    written: Vec<(&'a Key, Version)>,
    /// With whether each holds in the store.
    points: Vec<(&'a PointRead, bool)>,
    ranges: Vec<(&'a RangeRead, Finding)>,
    /// Present if there are reads.
    comparer: Option<Comparer<'a>>,
    outcome: Option<(&'a GroupKey, TxnId, Option<Outcome>)>,
    /// Whether the `written` rows are only being locked, and go into no record yet.
    is_for_locks: bool,
    /// `None` until the first reading.
    epoch: Option<Epoch>,
}

fn group_of_key(key: &Key) -> &[u8] {
    group_of(key.as_bytes())
}

fn value_bytes(rows: &[(&Key, Version)]) -> usize {
    rows.iter().flat_map(|(_, version)| &version.value).map(Bytes::len).sum()
}

impl<'a> Prefetch<'a> {
    pub fn with_writes(self, keys: impl Iterator<Item = &'a Key>) -> Self {
        Self { written: keys.map(|key| (key, Version::default())).collect(), ..self }
    }

    pub fn with_locks(self, keys: &'a [Key]) -> Self {
        Self { is_for_locks: true, ..self.with_writes(keys.iter()) }
    }

    pub fn with_reads(self, server: &'a ShardServer, reads: &'a Reads) -> Self {
        Self {
            points: reads.points.iter().map(|read| (read, false)).collect(),
            ranges: reads.ranges.iter().map(|read| (read, Finding::Changed)).collect(),
            comparer: (!reads.is_empty()).then(|| Comparer::new(server)),
            ..self
        }
    }

    pub fn with_outcome(self, group: &'a GroupKey, attempt: TxnId) -> Self {
        Self { outcome: Some((group, attempt, None)), ..self }
    }

    /// The latest version, queued or stored, of the key at that place in `with_writes`.
    pub fn replaced(&self, state: &State, place: usize) -> Version {
        let (key, stored) = &self.written[place];
        state.queued_version(key).unwrap_or_else(|| stored.clone())
    }

    fn comparer(&self) -> &Comparer<'a> {
        self.comparer.as_ref().expect("the reads were asked for")
    }

    /// Whether the point at that place in `with_reads` holds, after all that is stored or queued.
    pub fn point_holds(&self, state: &State, place: usize) -> bool {
        let (read, holds_in_store) = self.points[place];
        let Some(queued) = state.queued_version(&read.key) else { return holds_in_store };
        let spares_columns = |writes: &[Write]| match writes.binary_search_by(|write| write.key.cmp(&read.key)) {
            Ok(found) => self.comparer().spares(read.columns.as_ref(), &writes[found]),
            Err(_) => true,
        };
        read.holds_for(&queued)
            || (holds_in_store && read.columns.is_some() && state.queued_commits(&read.key.group()).all(spares_columns))
    }

    /// Likewise for a range, which lies in `group`.
    pub fn range_finding(&self, state: &State, group: &GroupKey, place: usize) -> Finding {
        let (RangeRead { range, footprint, .. }, in_store) = self.ranges[place];
        let mut queued = state.queued_commits(group).flat_map(|writes| Write::in_range(writes, range));
        if queued.all(|write| !footprint.is_whole() && self.comparer().spares(footprint.columns.as_ref(), write)) {
            return in_store;
        }
        in_store.max(if footprint.filter.is_some() { Finding::Unsure } else { Finding::Changed })
    }

    /// The attempt's outcome, queued or stored.
    pub fn outcome(&self, state: &State) -> Option<Outcome> {
        let (_, attempt, stored) = self.outcome.expect("the outcome was asked for");
        state.queued_outcome(attempt).or(stored)
    }

    /// Under the lock, whether all that was read is what the store holds.
    pub fn is_current(&self, replica: &Replica) -> bool {
        let Some(epoch) = self.epoch else { return false };
        let of_rows = self.written.iter().map(|(key, _)| *key).chain(self.points.iter().map(|(read, _)| &read.key));
        let of_rows = of_rows.map(group_of_key);
        let of_ranges = self.ranges.iter().filter_map(|(read, _)| read.group.as_ref());
        let others = of_ranges.chain(self.outcome.map(|(group, ..)| group)).map(GroupKey::as_bytes);
        epoch == replica.epoch() || !of_rows.chain(others).any(|group| replica.may_have_changed(group, epoch))
    }

    /// Reads whatever has not been read, or may have changed since it was.
    pub fn refresh(&mut self, replica: &Replica, is_under_lock: bool) -> Result<(), Halt> {
        // The new epoch is taken first. What has not changed since the old one is then good for the new one too.
        let (engine, earlier) = (&*replica.engine, self.epoch.replace(replica.epoch()));
        let is_stale = |group: &[u8]| earlier.is_none_or(|earlier| replica.may_have_changed(group, earlier));

        let mut replaced_bytes = 0;
        let groups = self.written.chunk_by_mut(|left, right| group_of_key(left.0) == group_of_key(right.0));
        for run in groups.flat_map(|rows| rows.chunks_mut(KEYS_PER_CURSOR)) {
            if is_stale(group_of_key(run[0].0)) {
                read_run(replica, run)?;
            }
            replaced_bytes += value_bytes(run);
            if replaced_bytes > REPLACED_BYTES_MAX && !self.is_for_locks {
                let error = err!(PROGRAM_LIMIT_EXCEEDED, "too many very wide rows are updated or deleted at once");
                return Err(error.with_hint("Change the widest rows in transactions of their own.").into());
            }
        }

        if let Some(comparer) = &self.comparer {
            for (read, holds) in self.points.iter_mut().filter(|(read, _)| is_stale(group_of_key(&read.key))) {
                *holds = comparer.point_holds(read, &versions::newest(engine, read.key.as_bytes())?)?;
            }
            for (read, finding) in &mut self.ranges {
                let Some(group) = read.group.as_ref().filter(|group| is_stale(group.as_bytes())) else { continue };
                *finding = match replica.snapshot().last_heard(group.as_bytes()) > read.as_of {
                    true => comparer.range_at(read, Timestamp::MAX, !is_under_lock)?,
                    false => Finding::Same,
                };
            }
        }

        if let Some((group, attempt, outcome)) = self.outcome.as_mut().filter(|(group, ..)| is_stale(group.as_bytes()))
        {
            // A decision is an entry in the group's log, and is dated after its attempt began.
            if replica.snapshot().last_heard(group.as_bytes()) < Timestamp(attempt.0) {
                *outcome = None;
                return Ok(());
            }
            let under = |group: &GroupKey| engine.get(Column::Outcomes, &outcome_key(group, *attempt));
            let stored = under(&decisions_in(group.shard()))?.map_or_else(|| under(group), |found| Ok(Some(found)))?;
            *outcome =
                stored.map(|stored| decode_compact::<Decision>(&stored)).transpose()?.map(|decision| decision.outcome);
        }
        Ok(())
    }
}

/// The rows are all of one group.
fn read_run(replica: &Replica, rows: &mut [(&Key, Version)]) -> Result<()> {
    if rows.len() < NEARBY_KEYS_MIN {
        for (key, version) in rows {
            *version = versions::newest(&*replica.engine, key.as_bytes())?;
        }
        return Ok(());
    }
    let found = versions::get_nearby(&*replica.engine, rows.iter().map(|(key, _)| *key), Timestamp::MAX)?;
    rows.iter_mut().zip(found).for_each(|((_, version), stored)| *version = stored);
    Ok(())
}
