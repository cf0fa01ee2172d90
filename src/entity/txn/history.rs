//! Reading the logs of entity groups.

use super::{Txn, restartable};
use crate::serve::{Changes, Get, Journal, Position, PositionsWithin, RangeRead, ReadAt};
use futures::future::BoxFuture;
use henge_base::{Oid, Result, ShardId, Timestamp};
use henge_storage::journal::{LogEntry, LogPlace};
use henge_storage::key::ANY_TABLE;
use henge_storage::{GroupKey, Key};
use std::ops::RangeInclusive;

/// One transaction's entries in every group, a page at a time.
pub struct ChangesAt {
    txn: Txn,
    time: Timestamp,
    place: LogPlace,
}

impl ChangesAt {
    pub fn next_page(&mut self) -> BoxFuture<'_, Result<Option<Vec<LogEntry>>>> {
        Box::pin(async move {
            if self.place.complete_through() >= self.time.min(self.txn.read_timestamp().await?) {
                return Ok(None);
            }
            let (mut entries, place) = self.txn.changes(self.place.clone()).await?;
            self.place = place;
            entries.retain(|entry| entry.committed_at == self.time);
            Ok(Some(entries))
        })
    }
}

impl Txn {
    /// The entries that were committed at `time`.
    pub fn changes_at(&self, time: Timestamp) -> ChangesAt {
        ChangesAt { txn: self.clone(), time, place: LogPlace::after(time.just_before()) }
    }

    /// The time as of which it reads the group's log.
    pub fn log_time<'a>(&'a self, group: &'a GroupKey) -> BoxFuture<'a, Result<Timestamp>> {
        Box::pin(self.time_for_log(group))
    }

    /// Reading a group's log counts as reading all its rows, so that a position can serve as an ETag.
    async fn time_for_log(&self, group: &GroupKey) -> Result<Timestamp> {
        let time = self.time_for(Some(group), std::iter::once(group.shard())).await?;
        if time.certain_after > time.at {
            self.advance(&[group.shard()]).await?;
        }
        let state = &mut *self.state();
        if self.tracks_reads(&state.time) {
            self.note_range(
                state,
                RangeRead {
                    range: group.range(),
                    group: Some(group.clone()),
                    as_of: state.time.at,
                    rows: 0,
                    footprint: Default::default(),
                },
            );
        }
        Ok(state.time.at)
    }

    /// The last position that changed the group's rows, or 0.
    pub fn position<'a>(&'a self, group: &'a GroupKey) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let request = Position { group: group.clone(), at: self.time_for_log(group).await? };
            self.db().ask(group.shard(), &request).await.map_err(restartable)
        })
    }

    /// The first and last of the group's positions that committed within these times.
    pub fn positions_within<'a>(
        &'a self,
        group: &'a GroupKey,
        times: RangeInclusive<Timestamp>,
    ) -> BoxFuture<'a, Result<Option<RangeInclusive<u64>>>> {
        Box::pin(async move {
            let at = self.time_for_log(group).await?;
            let request = PositionsWithin { group: group.clone(), at, times: *times.start()..=at.min(*times.end()) };
            self.db().ask(group.shard(), &request).await.map_err(restartable)
        })
    }

    /// Up to `limit` of the group's retained entries that changed rows, after position `after`.
    /// Large entries make for fewer, so only an empty page marks the end.
    pub fn log<'a>(&'a self, group: &'a GroupKey, after: u64, limit: usize) -> BoxFuture<'a, Result<Vec<LogEntry>>> {
        Box::pin(async move {
            let request = Journal { group: group.clone(), at: self.time_for_log(group).await?, after, limit };
            self.db().ask(group.shard(), &request).await.map_err(restartable)
        })
    }

    /// The group's first entries by time that committed within `times`, in that order, which is not always that of their
    /// positions. The page holds all those of its last time. Only an empty one marks the end.
    pub fn log_by_time<'a>(
        &'a self,
        group: &'a GroupKey,
        times: RangeInclusive<Timestamp>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<LogEntry>>> {
        Box::pin(async move {
            let Some(mut positions) = self.positions_within(group, times.clone()).await? else { return Ok(Vec::new()) };
            let mut entries = self.log(group, positions.start() - 1, limit).await?;
            let reached = |entries: &[LogEntry]| entries.last().map_or(u64::MAX, |entry| entry.position);

            let latest = entries.iter().map(|entry| entry.committed_at).max().unwrap_or_default();
            let times = *times.start()..=latest.min(*times.end());
            if reached(&entries) < *positions.end() {
                positions = self.positions_within(group, times.clone()).await?.unwrap_or(positions);
            }
            while reached(&entries) < *positions.end()
                && let more @ [_, ..] = &self.log(group, reached(&entries), limit).await?[..]
            {
                entries.extend_from_slice(more);
            }
            entries.retain(|entry| times.contains(&entry.committed_at));
            entries.sort_by_key(|entry| entry.committed_at);
            Ok(entries)
        })
    }

    /// Those of `keys` whose rows, as of the read timestamp, were last written at or before `time`.
    pub fn unchanged_since<'a>(&'a self, keys: &'a [Key], time: Timestamp) -> BoxFuture<'a, Result<Vec<Key>>> {
        Box::pin(async move {
            let read_at = ReadAt::exactly(self.read_timestamp().await?);
            let keys_of = |batch: &[usize]| Vec::from_iter(batch.iter().map(|&item| keys[item].clone()));
            let request = |batch: &[usize]| Get { keys: keys_of(batch), group: None, time: read_at };
            let answers = self.db().gather(keys.len(), |item| keys[item].shard(), request).await?;
            let found = answers.into_iter().flat_map(|(batch, versions)| keys_of(&batch).into_iter().zip(versions));
            Ok(found.filter(|(_, version)| version.written_at <= time).map(|(key, _)| key).collect())
        })
    }

    /// The entries committed after `after`, up to the read timestamp, in timestamp order, in pages.
    /// Returns them and the place up to which they are complete, which may lie within a large transaction.
    /// Fails with 72000 if some may have expired.
    pub fn changes(&self, after: LogPlace) -> BoxFuture<'_, Result<(Vec<LogEntry>, LogPlace)>> {
        self.changes_to(ANY_TABLE, after)
    }

    /// The same entries, with only their changes to one `table` id.
    pub fn changes_to(&self, table: Oid, after: LogPlace) -> BoxFuture<'_, Result<(Vec<LogEntry>, LogPlace)>> {
        self.changes_in(self.db().data_shards().collect(), table, after)
    }

    /// Likewise for some shards, which need not be data shards.
    pub fn changes_in(
        &self,
        shards: Vec<ShardId>,
        table: Oid,
        after: LogPlace,
    ) -> BoxFuture<'_, Result<(Vec<LogEntry>, LogPlace)>> {
        Box::pin(async move {
            let read_at = self.read_timestamp().await?;
            let request = |batch: &[usize]| Changes {
                shards: batch.iter().map(|&item| shards[item]).collect(),
                table,
                after: after.clone(),
                through: read_at,
            };
            let answers = self.db().gather(shards.len(), |item| shards[item], request).await?;
            let end = answers.iter().map(|(_, (_, end))| end.clone()).fold(LogPlace::after(read_at), LogPlace::min);
            let mut entries: Vec<_> = answers.into_iter().flat_map(|(_, (entries, _))| entries).collect();
            entries.retain(|entry| LogPlace::past(entry) <= end);
            entries.sort_by(|left, right| {
                (left.committed_at, &left.group, left.position).cmp(&(right.committed_at, &right.group, right.position))
            });
            Ok((entries, end.max(after)))
        })
    }
}
