//! Removing the records that nothing else would: the states of groups that are gone, and abandoned decisions.
//!
//! Old versions expire on each replica at its own pace. These cannot, since replicas must agree on them: a group's state
//! says who leads it, and a decision says what becomes of an intent. So they are removed through the log.

use crate::Db;
use crate::catalog_snapshot::tables_dropped_by;
use crate::serve::{Answer, Changes, Forget, OUTCOME_KEPT_FOR};
use futures::future::BoxFuture;
use henge_base::{Oid, Result, ShardId, Timestamp, TxnId};
use henge_paxos::Ballot;
use henge_storage::codec::decode_compact;
use henge_storage::journal::LogPlace;
use henge_storage::key::ANY_TABLE;
use henge_storage::payload::{Decision, GroupState, Outcome};
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::versions;
use henge_storage::{Column, GroupKey};
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::time::Duration;

const RECLAIM_EVERY_MAX: Duration = Duration::from_secs(60);
const RECLAIM_EVERY_MIN: Duration = Duration::from_secs(1);
/// For what can go only after an hour or more.
const SWEEP_EVERY: Duration = Duration::from_secs(600);
const KEYS_PER_PAGE: usize = 512;

/// A request's group outlives its record, and stops a repeat from taking effect again. A client repeats a request for
/// ten minutes, so only a node that was frozen for all this time, with the repeat in hand, could get past it.
const REQUEST_GROUP_KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

impl Db {
    /// Gives back the room of what has expired on this node soon. It does not wait for that.
    pub fn vacuum(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.expire().await;
            self.replica().engine.hurry();
        })
    }

    pub(super) async fn expire(&self) {
        self.replica().expire(|horizon| tables_dropped_by(self.replica(), horizon)).await;
    }

    pub(super) async fn keep_reclaiming(self) {
        let interval = self.replica().options.retention.clamp(RECLAIM_EVERY_MIN, RECLAIM_EVERY_MAX);
        let (mut cleared, mut swept_at) = (<(Ballot, BTreeSet<Oid>)>::default(), self.env().monotonic());
        loop {
            tokio::time::sleep(interval).await;
            // A new view may have brought shards.
            let view = self.replica().view().ballot;
            if cleared.0 != view {
                cleared = (view, BTreeSet::new());
            }

            let mut result = self.forget_dropped_groups(&mut cleared.1).await;
            if self.env().monotonic() >= swept_at + SWEEP_EVERY {
                // Deleting what a group's outbox left may have given it a state again.
                (swept_at, cleared.1) = (self.env().monotonic(), BTreeSet::new());
                result = result.and(self.forget_request_groups().await).and(self.forget_abandoned_decisions().await);
            }
            if let Err(refusal) = result {
                tracing::debug!(?refusal, "cannot reclaim everything yet");
            }
        }
    }

    /// This node's mark of discarded history, unless it is in no position to propose.
    fn mark_if_leased(&self) -> Option<Timestamp> {
        let (replica, now) = (self.replica(), self.env().monotonic());
        let catalog = ShardId::catalog_of(replica.identity.gid);
        replica.inspect(|state| state.is_leased(now).then(|| replica.discarded_through(state, catalog)))
    }

    /// `cleared` holds the dropped storage of which no group is left here.
    async fn forget_dropped_groups(&self, cleared: &mut BTreeSet<Oid>) -> Answer<()> {
        let Some(mark) = self.mark_if_leased() else { return Ok(()) };
        let dropped = tables_dropped_by(self.replica(), mark)?;
        cleared.retain(|root| dropped.contains(root));
        for root in dropped {
            if !cleared.contains(&root) && self.forget_groups_under(root, mark, |_| Ok(true)).await? == 0 {
                cleared.insert(root);
            }
        }
        Ok(())
    }

    async fn forget_request_groups(&self) -> Answer<()> {
        let Some(mark) = self.mark_if_leased() else { return Ok(()) };
        let idle_since = mark.minus(REQUEST_GROUP_KEPT_FOR.saturating_sub(self.replica().options.retention));
        let has_no_record = |group: &GroupKey| {
            let key = group.key(REQUEST_RECORDS, &[]);
            Ok(versions::newest(&*self.replica().engine, key.as_bytes())?.value.is_none())
        };
        self.forget_groups_under(REQUEST_RECORDS, idle_since, has_no_record).await.map(drop)
    }

    /// Forgets those of the root's groups that this node leads, and that have had no entry after `idle_since`. Returns
    /// how many groups it found, whoever leads them.
    async fn forget_groups_under(
        &self,
        root: Oid,
        idle_since: Timestamp,
        is_unused: impl Fn(&GroupKey) -> Result<bool>,
    ) -> Answer<usize> {
        let (view, mut found) = (self.replica().view(), 0);
        for shard in view.configuration.served() {
            let range = GroupKey::in_shard(shard, root, &[]).range();
            let mut start = range.start;
            loop {
                let page = self.next_page::<GroupState>(Column::Groups, &mut start, &range.end)?;
                if page.is_empty() {
                    break;
                }
                found += page.len();

                let mut idle = Vec::new();
                for (key, state) in page {
                    let group = GroupKey::from_bytes(&key);
                    let is_led_here = view.leader_for(state.nominee) == Some(self.replica().identity.id);
                    if is_led_here && state.timestamp <= idle_since && is_unused(&group)? {
                        idle.push(group);
                    }
                }
                if !idle.is_empty() {
                    self.server().forget_groups(&idle, idle_since).await?;
                }
                tokio::task::yield_now().await;
            }
        }
        Ok(found)
    }

    /// Forgets the decisions to commit whose nodes never did. Every intent of such a commit was prepared before its
    /// decision. So once each shard has been seen without any intent up to a later time, no one needs the decision.
    async fn forget_abandoned_decisions(&self) -> Answer<()> {
        if !self.is_housekeeper() {
            return Ok(());
        }
        let (safe_time, directory) = (self.replica().snapshot().safe_time(), self.known_catalog().directory.clone());
        let mut shards: Vec<_> = self.data_shards().chain([ShardId::SYSTEM]).collect();
        shards.extend(directory.active().map(ShardId::catalog_of));

        // A replica group that has left cannot be asked, and may still hold the intent of its own retirement. The
        // primary of that commit is in no data shard.
        let is_everyone_here = directory.all().count() == directory.active().count();
        let is_old = |(group, attempt): &(GroupKey, TxnId)| {
            Timestamp(attempt.0).plus(OUTCOME_KEPT_FOR) < safe_time
                && (is_everyone_here || group.shard().0 < ShardId::DATA_COUNT_MAX)
        };

        let (mut start, mut is_settled) = (Vec::new(), false);
        loop {
            let page = self.next_page::<Decision>(Column::Outcomes, &mut start, &[0xff, 0xff])?;
            if page.is_empty() {
                return Ok(());
            }
            let lasting = page.iter().filter(|(_, decision)| {
                let is_past = matches!(decision.outcome, Outcome::Committed(at) if at <= safe_time);
                is_past && decision.expires_at == Timestamp::MAX
            });
            let named = lasting.filter_map(|(key, _)| key.split_last_chunk());
            let named =
                named.map(|(group, attempt)| (GroupKey::from_bytes(group), TxnId(u64::from_be_bytes(*attempt))));
            let old: Vec<_> = named.filter(is_old).collect();

            if !old.is_empty() && !is_settled {
                // A read of no changes at all still waits for every intent up to its time.
                let no_changes = |batch: &[usize]| {
                    let shards = batch.iter().map(|&item| shards[item]).collect();
                    Changes { table: ANY_TABLE, shards, after: LogPlace::after(safe_time), through: safe_time }
                };
                self.gather(shards.len(), |item| shards[item], no_changes).await?;
                is_settled = true;
            }
            let forget = |batch: &[usize]| Forget(batch.iter().map(|&item| old[item].clone()).collect());
            self.gather(old.len(), |item| old[item].0.shard(), forget).await?;
            tokio::task::yield_now().await;
        }
    }

    /// Some pairs from `start` on, which it moves past them.
    fn next_page<T: DeserializeOwned>(
        &self,
        column: Column,
        start: &mut Vec<u8>,
        end: &[u8],
    ) -> Result<Vec<(Vec<u8>, T)>> {
        let (mut cursor, mut page) = (self.replica().engine.cursor(column), Vec::new());
        cursor.seek(start);
        while let Some((key, value)) = cursor.pair()?.filter(|(key, _)| *key < end && page.len() < KEYS_PER_PAGE) {
            page.push((key.to_vec(), decode_compact(value)?));
            cursor.next();
        }
        if let Some((last, _)) = page.last() {
            *start = [last, &[0][..]].concat();
        }
        Ok(page)
    }
}
