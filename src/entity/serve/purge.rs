//! The operations behind a purge: reading all that is stored of some keys, and removing it through their groups' logs.
//!
//! None of them is part of a transaction, and each is safe to repeat.

use super::commit::claims_on;
use super::leader::{RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::{Answer, Halt, Lock, Locked, Operation, RangeRead, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::{Result, ShardId, Timestamp};
use henge_replica::State;
use henge_storage::codec::decode_compact;
use henge_storage::payload::{Action, Author, GroupState};
use henge_storage::purge::{self, Doomed, Edit};
use henge_storage::versions::{self, Version};
use henge_storage::{Column, GroupKey, Key, KeyRange, StorageEngine, journal};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

const KEYS_PER_PAGE: usize = 2048;
const BYTES_PER_PAGE: usize = 1 << 20;

/// Reads the versions that one shard stores in some ranges, expired or not: the newest, or else the superseded.
#[derive(Serialize, Deserialize)]
pub struct ReadVersions {
    pub ranges: Vec<KeyRange>,
    pub superseded: bool,
    /// All that committed by this time is among them.
    pub at: Timestamp,
}

impl Operation for ReadVersions {
    /// With what is left of the ranges.
    type Output = (Vec<(Key, Version)>, Vec<KeyRange>);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let gate = |state: &mut State| server.require_ranges(state, &self.ranges, self.at, None);
        let read = |engine: &dyn StorageEngine, ()| {
            let (mut found, mut steps, mut bytes) = (Vec::new(), 0, 0);
            for (place, range) in self.ranges.iter().enumerate() {
                let rest = versions::visit_stored(engine, range, self.superseded, |version| {
                    steps += 1;
                    bytes += version.as_ref().and_then(|(_, version)| version.value.as_ref()).map_or(0, Bytes::len);
                    found.extend(version);
                    let is_full = steps >= KEYS_PER_PAGE || bytes >= BYTES_PER_PAGE;
                    if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                if let Some(rest) = rest {
                    return Ok((found, [&[rest], &self.ranges[place + 1..]].concat()));
                }
            }
            Ok((found, Vec::new()))
        };
        server.read_rows(gate, read).await
    }
}

/// Lists the groups in a range that have a state and nothing else.
#[derive(Serialize, Deserialize)]
pub struct FindEmptyGroups(pub KeyRange);

impl Operation for FindEmptyGroups {
    /// With what is left of the range.
    type Output = (Vec<GroupKey>, Option<KeyRange>);

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let range = &self.0;
        let gate = |state: &mut State| {
            server.require_shard(state, range.shard())?;
            Ok(server.replica.discarded_through(state, range.shard()))
        };
        let find = |engine: &dyn StorageEngine, mark| {
            let (mut groups, mut empty) = (engine.cursor(Column::Groups), Vec::new());
            groups.seek(&range.start);
            let mut seen = 0;
            while let Some((key, _)) = groups.pair()?.filter(|(key, _)| range.spans(key)) {
                if is_empty(engine, key, mark)? {
                    empty.push(GroupKey::from_bytes(key));
                }
                seen += 1;
                if seen == KEYS_PER_PAGE {
                    return Ok((empty, Some(range.beyond(key, false))));
                }
                groups.next();
            }
            Ok((empty, None))
        };
        server.read_rows(gate, find).await
    }
}

/// Whether all that the group's rows hold is tombstones that have expired.
fn is_empty(engine: &dyn StorageEngine, group: &[u8], mark: Timestamp) -> Result<bool> {
    let mut rows = engine.cursor(Column::Rows);
    rows.seek(group);
    while let Some((_, stored)) = rows.pair()?.filter(|(key, _)| key.starts_with(group)) {
        if !versions::is_tombstone(stored) || versions::leading_timestamp(stored) >= mark {
            return Ok(false);
        }
        rows.next();
    }
    Ok(true)
}

/// What to remove from one group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Removal {
    pub group: GroupKey,
    pub versions: Vec<Doomed>,
    /// Some of the group's log entries up to this time go whole. Ask again until the answer is no.
    pub log_through: Timestamp,
    /// Whether the group's state goes too, if nothing else is left of it.
    pub may_forget: bool,
}

/// Goes to the leader of the groups, each of which it names once.
#[derive(Serialize, Deserialize)]
pub struct Purge(pub Vec<Removal>);

impl Operation for Purge {
    /// Whether it removed any log entry whole.
    type Output = bool;

    async fn serve(&self, server: &ShardServer) -> Answer<bool> {
        // Two purges that rewrote one log entry would each put back the other's keys.
        let _one_at_a_time = server.purging.lock().await;
        let groups = || self.0.iter().map(|removal| &removal.group);
        server.when_possible(|state| server.require_leader(state, groups())).await?;

        // Nothing else changes a log entry once it is written, so these can be worked out without the lock.
        let (engine, mut in_journal, mut has_cut_log) = (&*server.replica.engine, Vec::new(), false);
        for removal in &self.0 {
            let mut edits = journal::remove_through(engine, &removal.group, removal.log_through, KEYS_PER_PAGE)?;
            has_cut_log |= !edits.is_empty();
            edits.extend(removal.unlisting(engine)?);
            in_journal.push(edits);
        }

        let keys = self.0.iter().flat_map(|removal| &removal.versions).map(|doomed| &doomed.key);
        let propose = |state: &mut State, stored: &Prefetch| {
            server.require_leader(state, groups())?;
            server.require_room(state)?;
            let (mut record, mut place) = (RecordBuilder::new(server, state, Author::default(), None), 0);
            for (removal, in_journal) in self.0.iter().zip(&in_journal) {
                let mut edits = in_journal.clone();
                for doomed in &removal.versions {
                    // A prepared write holds a copy of the version that it replaces.
                    if claims_on(state, &doomed.key).next().is_some() {
                        return Err(Halt::behind(&removal.group));
                    }
                    edits.push(doomed.edit(stored.replaced(state, place).written_at));
                    place += 1;
                }
                if !edits.is_empty() {
                    record.add(state, &removal.group, Action::Purge(edits), None)?;
                }
            }
            Ok(record.propose(state))
        };
        visible(server.when_possible_with(Prefetch::default().with_writes(keys), propose).await?).await?;

        self.forget_emptied(server).await?;
        Ok(has_cut_log)
    }
}

/// For readers that do not hold the replica's lock. One of those may find a row gone from the store before the cache has
/// the purge's trace. A batch is written under the lock, so taking that for a moment waits until both are there.
impl ShardServer {
    pub(super) fn latest_purge(&self, shard: ShardId) -> Result<Timestamp> {
        self.replica.inspect(|_| ());
        purge::latest(&*self.replica.engine, shard)
    }

    /// Call it after the ranges have been found unchanged.
    pub(super) fn require_no_hidden_change(&self, ranges: &[RangeRead]) -> Answer<()> {
        if !ranges.is_empty() {
            self.replica.inspect(|_| ());
        }
        for read in ranges {
            if purge::may_hide_change(&*self.replica.engine, read.range.shard(), read.group.as_ref(), read.as_of)? {
                return Err(Refusal::Conflict);
            }
        }
        Ok(())
    }
}

impl Lock {
    /// A row that is missing may have been there when the transaction read, and a purge have taken its tombstone since.
    /// Such a row counts as changed by the purge.
    pub(super) fn allowing_for_purges(&self, server: &ShardServer, mut locked: Locked) -> Answer<Locked> {
        for (key, version) in self.keys.iter().zip(&mut locked.versions) {
            if version.written_at == Timestamp::ZERO && self.read_at > Timestamp::ZERO {
                let purged_at = purge::latest(&*server.replica.engine, key.shard())?;
                if purged_at > self.read_at {
                    version.written_at = purged_at;
                }
            }
        }
        Ok(locked)
    }
}

impl Removal {
    /// The edits that take the doomed keys out of the log entries which stay.
    fn unlisting(&self, engine: &dyn StorageEngine) -> Result<Vec<Edit>> {
        let mut by_time = BTreeMap::<Timestamp, BTreeSet<&Key>>::new();
        for doomed in self.versions.iter().filter(|doomed| !doomed.is_shared && doomed.written_at > self.log_through) {
            by_time.entry(doomed.written_at).or_default().insert(&doomed.key);
        }
        let mut edits = Vec::new();
        for (time, keys) in by_time {
            edits.extend(journal::unlist(engine, &self.group, time, &keys)?);
        }
        Ok(edits)
    }
}

impl Purge {
    async fn forget_emptied(&self, server: &ShardServer) -> Answer<()> {
        // A group's position is read before its rows. If it is the same under the lock, so are they.
        let (engine, mut emptied) = (&*server.replica.engine, Vec::new());
        for Removal { group, .. } in self.0.iter().filter(|removal| removal.may_forget) {
            let Some(stored) = engine.get(Column::Groups, group.as_bytes())? else { continue };
            let mark = server.replica.inspect(|state| server.replica.discarded_through(state, group.shard()));
            if is_empty(engine, group.as_bytes(), mark)? {
                emptied.push((group, decode_compact::<GroupState>(&stored)?));
            }
        }
        if emptied.is_empty() {
            return Ok(());
        }

        let forget = |state: &mut State| {
            server.require_leader(state, emptied.iter().map(|(group, _)| *group))?;
            server.require_room(state)?;
            let mut record = RecordBuilder::new(server, state, Author::default(), None);
            for (group, seen) in &emptied {
                let is_in_use = state.intents().any_in(group) || server.has_read_locks_in(state, group);
                if state.latest_group(group)? == *seen && !is_in_use {
                    record.add(state, group, Action::Forget, None)?;
                }
            }
            Ok(record.propose(state))
        };
        visible(server.when_possible(forget).await?).await
    }
}
