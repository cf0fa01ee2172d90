//! Reads: first learn a timestamp from a leased replica, then read versions at it on any replica.
//!
//! Each step first tries the replica's published snapshot, and takes the lock only if that cannot vouch for it.

use super::footprint::{Comparer, Footprint};
use super::waiting::require_in_memory;
use super::{Answer, Halt, Operation, PATIENCE, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::{Rule, ShardId, Timestamp, err};
use henge_paxos::View;
use henge_replica::{Claim, Horizon, Interest, Snapshot, State};
use henge_storage::key::group_of;
use henge_storage::payload::Author;
use henge_storage::versions::{self, NEARBY_KEYS_MIN, Version};
use henge_storage::{GroupKey, Key, KeyRange, StorageEngine};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Finds the timestamp at which one group's current state can be read.
#[derive(Serialize, Deserialize)]
pub struct Open(pub GroupKey);

#[derive(Serialize, Deserialize)]
pub struct Opened {
    /// `None` if the group has prepared writes, which may already be committed and seen elsewhere.
    pub at: Option<Timestamp>,
    pub horizon: Horizon,
    pub view: Arc<View>,
}

impl Operation for Open {
    type Output = Opened;

    async fn serve(&self, server: &ShardServer) -> Answer<Opened> {
        let group = &self.0;
        if let Some(opened) = server.snapshot().and_then(|snapshot| self.open_if_quiet(&snapshot)) {
            return Ok(opened);
        }

        let open = |state: &mut State| -> Result<Opened, Halt> {
            server.require_shard(state, group.shard())?;
            let horizon = state.horizon().ok_or(Halt::Wait(Refusal::Busy))?;
            server.require_table_intents_applied(state)?;
            let is_clean = !state.intents().any_in(group);
            let at = state.applied_group(group)?.timestamp.max(state.safe_time());
            Ok(Opened { at: is_clean.then_some(at), horizon, view: state.view().clone() })
        };
        let open_now = |state: &mut State| {
            server.require_shard(state, group.shard())?;
            server.require_lease(state)?;
            require_in_memory(state, [group])?;
            state.is_up_to_date(group).then(|| open(state)).transpose()
        };
        if let Some(opened) = server.when_possible(open_now).await? {
            return Ok(opened);
        }
        let opened = server.replica.when_current(group, PATIENCE, |state| open(state).ok()).await;
        opened.ok_or(Refusal::Busy)
    }
}

impl Open {
    /// A leased replica has heard of every visible write, so a group that is quiet there is current at safe time.
    fn open_if_quiet(&self, snapshot: &Snapshot) -> Option<Opened> {
        let (horizon, at) = (snapshot.horizon()?, snapshot.safe_time());
        let is_current = snapshot.has_history(self.0.shard(), at) && snapshot.is_quiet(self.0.as_bytes());
        is_current.then(|| Opened { at: Some(at), horizon, view: snapshot.view().clone() })
    }
}

/// Finds a timestamp that covers every write that this replica group has acknowledged.
#[derive(Serialize, Deserialize)]
pub struct GetHorizon;

impl Operation for GetHorizon {
    type Output = (Horizon, Arc<View>);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        if let Some(found) = server.snapshot().and_then(|it| Some((it.horizon()?, it.view().clone()))) {
            return Ok(found);
        }
        let horizon = |state: &mut State| {
            server.require_lease(state)?;
            Ok((state.horizon().ok_or(Halt::Wait(Refusal::Busy))?, state.view().clone()))
        };
        server.when_possible(horizon).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadAt {
    pub at: Timestamp,
    /// A write after `at` and up to this may have been acknowledged before the reader began. Meeting
    /// one is a conflict.
    pub certain_after: Timestamp,
}

impl ReadAt {
    /// At `Timestamp::MAX`, a read takes the newest versions here, whatever the log says.
    pub const fn exactly(at: Timestamp) -> Self {
        Self { at, certain_after: at }
    }

    pub(super) fn through(self) -> Timestamp {
        self.at.max(self.certain_after)
    }
}

impl ShardServer {
    /// Refuses a read that would need versions which are past the retention, or may have been discarded.
    pub(super) fn require_history(&self, state: &State, shard: ShardId, time: Timestamp) -> Result<(), Halt> {
        // A current read passes without a look at the clock.
        let is_current = time >= state.safe_time().max(self.replica.discarded_through(state, shard));
        if is_current || time >= self.replica.oldest_time(state, shard) {
            return Ok(());
        }
        let retention = self.replica.options.retention.as_secs();
        let error =
            err!(SNAPSHOT_TOO_OLD, "that moment is too long ago: old versions are kept for {retention} seconds");
        let hint = "Raise --retention to keep more history from now on. What has been discarded does not come back.";
        Err(error.with_hint(hint).into())
    }

    /// The shard's rows must be here, with their history back to `time`.
    fn require_shard_at(&self, state: &State, shard: ShardId, time: Timestamp) -> Result<(), Halt> {
        self.require_shard(state, shard)?;
        self.require_history(state, shard, time)
    }

    /// Holds a read until nothing more can commit at or below `time`. If it is all in one group, that
    /// group's log says so, and safe time need not.
    pub(super) fn require_time(
        &self,
        state: &mut State,
        time: Timestamp,
        group: Option<&GroupKey>,
    ) -> Result<(), Halt> {
        if time <= state.safe_time() || time == Timestamp::MAX {
            return Ok(());
        }
        require_in_memory(state, group)?;
        if let Some(group) = group
            && state.applied_group(group)?.timestamp >= time
        {
            return Ok(());
        }
        if self.replica.has_reached(state, time) {
            return Ok(());
        }
        let now = self.env().monotonic();
        match state.is_leased(now) {
            true => Err(Halt::WaitFor(Interest::Time(time, group.cloned()), Refusal::Busy)),
            false if state.lag(now) == 0 => Err(Halt::Wait(Refusal::NotReady)),
            false => Err(Halt::Refuse(Refusal::NotReady)),
        }
    }

    /// Runs `read` outside the lock, once `gate` has passed.
    pub(super) async fn read_rows<Gated: Send, T>(
        &self,
        gate: impl FnMut(&mut State) -> Result<Gated, Halt> + Send,
        read: impl FnOnce(&dyn StorageEngine, Gated) -> Answer<T>,
    ) -> Answer<T> {
        self.read_rows_quickly(|_| None, gate, read).await
    }

    /// Likewise, but without any lock if `shortcut` finds in the snapshot that the gate would pass.
    pub(super) async fn read_rows_quickly<Gated: Send, T>(
        &self,
        shortcut: impl FnOnce(&Snapshot) -> Option<Gated>,
        mut gate: impl FnMut(&mut State) -> Result<Gated, Halt> + Send,
        read: impl FnOnce(&dyn StorageEngine, Gated) -> Answer<T>,
    ) -> Answer<T> {
        let passed = self.snapshot().and_then(|snapshot| Some((shortcut(&snapshot)?, snapshot.removals())));
        let (gated, before) = match passed {
            Some(passed) => passed,
            None => self.when_possible(|state| Ok((gate(state)?, self.replica.removals()))).await?,
        };
        let answer = read(&*self.replica.engine, gated);
        if let Err(Refusal::Failed(error)) = &answer {
            self.note_if_damaged(error);
        }

        // Rows may have gone while they were being read. If the gate still passes, they were not ones that it needed.
        if self.replica.removals().expiries != before.expiries {
            self.when_possible(|state| gate(state).map(drop)).await?;
        }
        if self.replica.removals().wipes == before.wipes { answer } else { Err(Refusal::Busy) }
    }

    /// The gate for reading ranges: a read waits only for the prepared writes that overlap it.
    pub(super) fn require_ranges(
        &self,
        state: &mut State,
        ranges: &[KeyRange],
        time: Timestamp,
        group: Option<&GroupKey>,
    ) -> Result<(), Halt> {
        ranges.iter().try_for_each(|range| self.require_shard_at(state, range.shard(), time))?;
        self.require_time(state, time, group)?;
        await_intents(state, time, ranges.iter().flat_map(|range| state.intents().in_range(range)))
    }
}

fn await_intents<'a>(state: &State, time: Timestamp, mut claims: impl Iterator<Item = Claim<'a>>) -> Result<(), Halt> {
    let may_overlap = time != Timestamp::MAX && state.intents().earliest().is_some_and(|earliest| earliest <= time);
    match may_overlap.then(|| claims.find(|claim| claim.intent.prepared_at <= time)).flatten() {
        Some(claim) => Err(Halt::behind(&claim.intent.group)),
        None => Ok(()),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Get {
    pub keys: Vec<Key>,
    /// Set if all the keys are in it.
    pub group: Option<GroupKey>,
    pub time: ReadAt,
}

impl Operation for Get {
    type Output = Vec<Version>;
    const READS_ROWS: bool = true;

    async fn serve(&self, server: &ShardServer) -> Answer<Vec<Version>> {
        let through = self.time.through();
        let gate = |state: &mut State| {
            let mut runs = self.keys.chunk_by(|left, right| left.shard() == right.shard());
            runs.try_for_each(|run| server.require_shard_at(state, run[0].shard(), through))?;
            server.require_time(state, through, self.group.as_ref())?;
            await_intents(state, through, self.keys.iter().flat_map(|key| state.intents().all_on(key)))
        };
        let get = |engine: &dyn StorageEngine, ()| {
            self.group.iter().for_each(|group| server.traffic.reads.note(group));
            let found = match self.group.is_some() && self.keys.len() >= NEARBY_KEYS_MIN {
                true => versions::get_nearby(engine, self.keys.iter(), through)?,
                false => self
                    .keys
                    .iter()
                    .map(|key| versions::get(engine, key.as_bytes(), through))
                    .collect::<Result<_, _>>()?,
            };
            let is_uncertain = found.iter().any(|version| version.written_at > self.time.at);
            if is_uncertain { Err(Refusal::Conflict) } else { Ok(found) }
        };
        let shortcut = |snapshot: &Snapshot| {
            let is_readable = |key: &Key| {
                snapshot.has_history(key.shard(), through) && snapshot.is_final(through, Some(group_of(key.as_bytes())))
            };
            self.keys.iter().all(is_readable).then_some(())
        };
        server.read_rows_quickly(shortcut, gate, get).await
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PointRead {
    pub key: Key,
    /// The version's stamp, or `None` if all that matters is that the row exists.
    pub stamp: Option<Timestamp>,
    /// If set, any version will do that agrees with that one in these columns of a [`Footprint`].
    pub columns: Option<Bytes>,
}

impl PointRead {
    pub fn of_version(key: &Key, stamp: Timestamp) -> Self {
        Self { key: key.clone(), stamp: Some(stamp), columns: None }
    }

    pub fn of_existence(key: &Key) -> Self {
        Self { key: key.clone(), stamp: None, columns: None }
    }

    /// Without a look at the columns.
    pub(super) fn holds_for(&self, version: &Version) -> bool {
        self.stamp.map_or(version.value.is_some(), |stamp| stamp == version.stamp())
    }

    pub(super) fn is_threatened_by(&self, claim: &Claim) -> bool {
        self.stamp.is_some() || claim.deletes
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeRead {
    pub range: KeyRange,
    pub group: Option<GroupKey>,
    pub as_of: Timestamp,
    /// How many it found.
    pub rows: usize,
    pub footprint: Footprint,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reads {
    pub points: Vec<PointRead>,
    pub ranges: Vec<RangeRead>,
}

impl Reads {
    pub fn len(&self) -> usize {
        self.points.len() + self.ranges.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// With repeats, and without the ranges that span groups.
    pub fn groups(&self) -> impl Iterator<Item = GroupKey> + '_ {
        let of_ranges = self.ranges.iter().filter_map(|read| read.group.clone());
        self.points.iter().map(|read| read.key.group()).chain(of_ranges)
    }
}

/// Checks that reads would give the same answers at a later time.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub reads: Reads,
    pub at: Timestamp,
    pub group: Option<GroupKey>,
    /// Set by a transaction that has prepared. It never waits for an older one, so no cycle can form.
    pub prepared: Option<Author>,
}

impl Operation for Check {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let Reads { points, ranges } = &self.reads;
        let gate = |state: &mut State| {
            let mut shards =
                points.iter().map(|read| read.key.shard()).chain(ranges.iter().map(|read| read.range.shard()));
            shards.try_for_each(|shard: ShardId| server.require_shard_at(state, shard, self.at))?;
            server.require_time(state, self.at, self.group.as_ref())?;
            // A deletion since a range was read shows only for as long as its tombstone is kept.
            ranges.iter().try_for_each(|read| server.require_history(state, read.range.shard(), read.as_of))?;

            let intents = state.intents();
            let on_points =
                points.iter().flat_map(|read| intents.all_on(&read.key).filter(|claim| read.is_threatened_by(claim)));
            let claims = on_points.chain(ranges.iter().flat_map(|read| intents.in_range(&read.range)));
            let Some(author) = self.prepared else { return await_intents(state, self.at, claims) };
            let mut rivals = claims.map(|claim| claim.intent).filter(|rival| rival.author.attempt != author.attempt);
            match rivals
                .find(|rival| rival.prepared_at <= self.at && server.replica.obeys(Rule::CheckHonoursPreparedWrites))
            {
                Some(rival) if rival.author.priority < author.priority => Err(Refusal::Yield.into()),
                Some(rival) => Err(Halt::behind(&rival.group)),
                None => Ok(()),
            }
        };
        let check = |engine: &dyn StorageEngine, ()| {
            let comparer = Comparer::new(server);
            for read in points {
                if !comparer.point_holds(read, &versions::get(engine, read.key.as_bytes(), self.at)?)? {
                    return Err(Refusal::Conflict);
                }
            }
            ranges.iter().try_for_each(|read| comparer.range_at(read, self.at, true)?.require_same())?;
            server.require_no_hidden_change(ranges)
        };
        let shortcut = |snapshot: &Snapshot| {
            let mut shards =
                points.iter().map(|read| read.key.shard()).chain(ranges.iter().map(|read| read.range.shard()));
            let is_readable = snapshot.is_final(self.at, self.group.as_ref().map(GroupKey::as_bytes))
                && shards.all(|shard| snapshot.has_history(shard, self.at))
                && ranges.iter().all(|read| snapshot.has_history(read.range.shard(), read.as_of));
            is_readable.then_some(())
        };
        server.read_rows_quickly(shortcut, gate, check).await
    }
}
