//! The timestamp at which a transaction reads.
//!
//! While it stays in one group, that group's own log gives the time, and no one else is asked. When it
//! reaches further, it takes a time at or above the newest write of each replica group involved, and
//! checks that its earlier reads still hold then. If they do not, and it has only read, it stays in the
//! past for as long as it meets no write that may have been acknowledged before it began.

use super::{Reach, ReadMode, Txn, restartable};
use crate::router::Retry;
use crate::serve::{Answer, Check, GetHorizon, Open, ReadAt, Reads, Refusal};
use futures::future::join_all;
use henge_base::{Gid, Result, ShardId, Timestamp};
use henge_paxos::View;
use henge_replica::Horizon;
use henge_storage::GroupKey;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Time {
    scope: Scope,
    pub at: Timestamp,
    /// No earlier time is consistent with what it has locked.
    pub floor: Timestamp,
    /// For each replica group, its newest write at the transaction's first contact.
    first_contacts: SmallVec<[(Arc<View>, Timestamp); 1]>,
    expects_many_groups: bool,
}

#[derive(Clone, Default, PartialEq)]
enum Scope {
    #[default]
    Unset,
    Group(GroupKey),
    Cluster,
}

impl Time {
    pub fn is_set(&self) -> bool {
        self.scope != Scope::Unset
    }

    pub fn is_for_one_group(&self) -> bool {
        matches!(self.scope, Scope::Group(_))
    }

    /// Fixes one time for the reads of every group.
    pub fn fix_for_cluster(&mut self, at: Timestamp) {
        self.scope = Scope::Cluster;
        self.at = at;
    }

    fn newest_at_first_contact(&self, shard: ShardId) -> Option<Timestamp> {
        self.first_contacts.iter().find(|(view, _)| view.configuration.serves(shard)).map(|(_, newest)| *newest)
    }

    fn note_contact(&mut self, view: Arc<View>, horizon: Horizon) {
        if self.first_contacts.iter().all(|(known, _)| !Arc::ptr_eq(known, &view) && **known != *view) {
            self.first_contacts.push((view, horizon.newest));
        }
    }

    fn read_at(&self, group: Option<&GroupKey>, mut shards: impl Iterator<Item = ShardId>) -> Option<ReadAt> {
        match &self.scope {
            Scope::Group(only) if Some(only) == group => Some(ReadAt::exactly(self.at)),
            Scope::Unset | Scope::Group(_) => None,
            Scope::Cluster => {
                let certain_after =
                    shards.try_fold(self.at, |time, shard| Some(time.max(self.newest_at_first_contact(shard)?)))?;
                Some(ReadAt { at: self.at, certain_after })
            }
        }
    }
}

/// What asking some replica groups for their horizons has shown.
#[derive(Default)]
struct Survey {
    newest: Timestamp,
    catalog: (Timestamp, Gid),
}

impl Txn {
    /// Optional, before a statement's first read. With `ManyGroups` it reads at one cluster-wide
    /// timestamp from the start, so that a statement that only reads is never restarted midway.
    pub fn will_read(&self, reach: Reach) {
        self.state().time.expects_many_groups |= reach == Reach::ManyGroups;
    }

    fn has_fixed_time(&self) -> bool {
        self.options().read_only && !self.options().autocommit
    }

    /// Whether reads must be remembered, to be checked at a later time.
    pub(super) fn tracks_reads(&self, time: &Time) -> bool {
        self.options().read_mode == ReadMode::Current && (!self.options().read_only || time.is_for_one_group())
    }

    pub(super) async fn choose_read_time(&self) -> Result<()> {
        if self.state().time.is_set() {
            return Ok(());
        }
        match self.options().read_mode {
            ReadMode::Current => {
                self.adopt(self.db().current_catalog().await?)?;
                if self.has_fixed_time() {
                    Box::pin(self.widen(&[], false)).await?;
                }
                Ok(())
            }
            mode => Box::pin(self.choose_past_time(mode)).await,
        }
    }

    /// The time at which to read these shards. `group` is set if the read lies in one group.
    pub(super) async fn time_for(
        &self,
        group: Option<&GroupKey>,
        shards: impl Iterator<Item = ShardId> + Clone,
    ) -> Result<ReadAt> {
        if self.options().read_mode != ReadMode::Current {
            self.choose_read_time().await?;
            return Ok(ReadAt::exactly(self.state().time.at));
        }
        loop {
            let may_open = {
                let state = &mut *self.state();
                if let Some(time) = state.time.read_at(group, shards.clone()) {
                    return Ok(time);
                }
                state.first_group = state.first_group.take().or_else(|| group.cloned());
                !state.time.is_set() && !state.time.expects_many_groups
            };
            let opened = match group.filter(|_| may_open) {
                Some(group) => self.open(group).await?,
                None => None,
            };
            if let Some((group, at)) = group.zip(opened) {
                let time = &mut self.state().time;
                (time.scope, time.at) = (Scope::Group(group.clone()), at);
            } else {
                let shards: Vec<_> = shards.clone().collect::<BTreeSet<_>>().into_iter().collect();
                Box::pin(self.widen(&shards, true)).await?;
            }
        }
    }

    /// The time of the group's current state, unless it takes a cluster-wide one to say.
    async fn open(&self, group: &GroupKey) -> Result<Option<Timestamp>> {
        let opened = self.db().ask(group.shard(), &Open(group.clone())).await?;
        self.catch_up_with_catalog(opened.horizon.catalog_version, || self.db().owners()(group.shard())).await?;
        let time = &mut self.state().time;
        time.note_contact(opened.view, opened.horizon);
        time.expects_many_groups |= opened.at.is_none();
        Ok(opened.at)
    }

    /// Asks the groups that serve `shards` for their horizons, and with `everywhere`, any others that are up.
    async fn survey(&self, shards: &[ShardId], everywhere: bool) -> Result<Survey> {
        let (db, mut survey, mut retry) = (self.db(), Survey::default(), Retry::default());
        let mut missing = shards.to_vec();
        let mut gids: BTreeSet<Gid> = BTreeSet::new();
        if everywhere {
            gids.extend(db.known_catalog().directory.active().filter(|gid| db.seems_up(*gid)));
        }
        loop {
            gids.extend(missing.iter().copied().map(db.owners()));
            let ask = |gid| async move { (gid, db.ask_group(gid, &GetHorizon).await) };
            let mut refusal = Refusal::NotOwner;
            for (gid, answer) in join_all(std::mem::take(&mut gids).into_iter().map(ask)).await {
                match answer {
                    Ok((horizon, view)) => {
                        survey.newest = survey.newest.max(horizon.newest);
                        survey.catalog = survey.catalog.max((horizon.catalog_version, gid));
                        missing.retain(|shard| !view.configuration.serves(*shard));
                        self.state().time.note_contact(view, horizon);
                    }
                    Err(Refusal::Busy) => (refusal, _) = (Refusal::Busy, gids.insert(gid)),
                    Err(other) => refusal = other,
                }
            }
            if missing.is_empty() && gids.is_empty() && survey.newest > Timestamp::ZERO {
                return Ok(survey);
            }
            if missing.is_empty() && gids.is_empty() {
                missing.push(ShardId(0));
            }
            db.reroute(&mut retry, missing.first().copied().unwrap_or(ShardId(0)), refusal).await?;
        }
    }

    /// Moves to a cluster-wide time that covers `shards`.
    async fn widen(&self, shards: &[ShardId], may_stay: bool) -> Result<()> {
        let (scope, everywhere) = {
            let time = &self.state().time;
            (time.scope.clone(), (time.expects_many_groups && time.scope != Scope::Cluster) || shards.is_empty())
        };
        let survey = self.survey(shards, everywhere).await?;
        let (at, floor, began_at, is_tracked, is_pure_reader) = {
            let state = self.state();
            let began_at = state.time.first_contacts.first().map_or(Timestamp::ZERO, |(_, newest)| *newest);
            let is_pure_reader = !state.has_writes() && !self.options().autocommit;
            (state.time.at, state.time.floor, began_at, self.tracks_reads(&state.time), is_pure_reader)
        };
        if scope == Scope::Cluster && (!is_tracked || survey.newest.max(floor) <= at) {
            return Ok(());
        }
        let (version, gid) = survey.catalog;
        let catalog = self.db().catalog_from(gid, version).await?;
        let now = survey.newest.max(floor).max(at).max(catalog.version);
        let mut chosen = now;
        if self.reads_hold_at(now, None).await? {
            self.adopt(catalog)?;
        } else if !may_stay || !is_pure_reader || floor > at {
            return Err(restartable(Refusal::Conflict));
        } else {
            let is_between = at < began_at && began_at < now && self.state().catalog.version == catalog.version;
            chosen = if is_between && self.reads_hold_at(began_at, None).await? { began_at } else { at };
        }
        let time = &mut self.state().time;
        (time.scope, time.at) = (Scope::Cluster, chosen);
        Ok(())
    }

    /// Moves to the present, which a lock has shown to differ from what was read.
    pub(super) async fn advance(&self, shards: &[ShardId]) -> Result<()> {
        let scope = self.state().time.scope.clone();
        if let Scope::Group(group) = &scope
            && let Some(at) = self.open(group).await?.filter(|at| *at >= self.state().time.floor)
        {
            if !self.reads_hold_at(at, Some(group)).await? {
                return Err(restartable(Refusal::Conflict));
            }
            self.state().time.at = at;
            return Ok(());
        }
        self.widen(shards, false).await
    }

    pub(super) async fn start_over_in_time(&self) -> Result<()> {
        if self.options().read_mode != ReadMode::Current || self.has_fixed_time() {
            return Err(Refusal::Conflict.into());
        }
        let has_read = {
            let state = &mut *self.state();
            state.time.expects_many_groups |= self.options().read_only;
            if state.reads.is_empty() {
                state.time.scope = Scope::Unset;
            }
            state.time.is_set()
        };
        if has_read { self.advance(&[]).await } else { self.choose_read_time().await }
    }

    async fn reads_hold_at(&self, at: Timestamp, group: Option<&GroupKey>) -> Result<bool> {
        let reads = self.state().reads.clone();
        let check = |reads| Check { reads, at, group: group.cloned(), prepared: None };
        match self.check_reads(&reads, check).await {
            Ok(()) => Ok(true),
            Err(Refusal::Conflict) => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(super) async fn check_reads(&self, reads: &Reads, check: impl Fn(Reads) -> Check) -> Answer<()> {
        let Reads { points, ranges } = reads;
        let of_points = |batch: &[usize]| {
            check(Reads { points: batch.iter().map(|&item| points[item].clone()).collect(), ranges: Vec::new() })
        };
        self.db().gather(points.len(), |item| points[item].key.shard(), of_points).await?;
        // A range may be a page of thousands of rows.
        for ranges in ranges.chunks(64) {
            let of_ranges = |batch: &[usize]| {
                check(Reads { points: Vec::new(), ranges: batch.iter().map(|&item| ranges[item].clone()).collect() })
            };
            self.db().gather(ranges.len(), |item| ranges[item].range.shard(), of_ranges).await?;
        }
        Ok(())
    }

    /// Fixes one cluster-wide timestamp for this transaction's reads, and returns it.
    pub async fn read_timestamp(&self) -> Result<Timestamp> {
        self.will_read(Reach::ManyGroups);
        Ok(self.time_for(None, self.db().data_shards()).await?.at)
    }
}
