//! The timestamp at which a transaction reads.
//!
//! All that a transaction sees must be the state at one time: its plain reads, the rows that it has locked, and its
//! catalog. The locks and the catalog give a *floor*, which is the newest version among them. The read time is chosen
//! at the first plain read, at or above the floor, and has one of two scopes:
//!
//! - **One group.** That group's own log gives the time, and no one else is asked.
//! - **The cluster.** The time is at or above the newest write of each replica group involved.
//!
//! The time moves forward when a read leaves its scope, or a lock raises the floor above it. Each move first checks
//! that what was seen so far still holds at the new time (`confirm`). If it does not, the statement is restarted, with
//! one exception: a transaction that has only read stays in the past, for as long as it meets no write that may have
//! been acknowledged before it began.
//!
//! A lone statement's first try may read below its floor, so that the writers of a busy group need not wait for each
//! other's replication. Its result is held back until its commit, or `abandon`, has checked all that it read.

use super::{Reach, ReadMode, State, Txn, restartable};
use crate::router::Retry;
use crate::serve::{GetHorizon, Open, ReadAt, Refusal};
use futures::future::{BoxFuture, join_all};
use henge_base::{Gid, Result, Rule, ShardId, Timestamp};
use henge_paxos::View;
use henge_replica::Horizon;
use henge_storage::GroupKey;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Time {
    scope: Scope,
    pub at: Timestamp,
    /// No earlier time is consistent with what the transaction has locked.
    pub floor: Timestamp,
    /// For each replica group, its newest write at the transaction's first contact.
    first_contacts: SmallVec<[(Arc<View>, Timestamp); 1]>,
    pub expects_many_groups: bool,
    /// By this node's monotonic clock. All that had committed by then is seen, or will be.
    pub fresh_at: Duration,
}

/// Where `Time::at` is known to cover every write that was acknowledged before the transaction began.
#[derive(Clone, Default, PartialEq)]
enum Scope {
    #[default]
    Unset,
    Group(GroupKey),
    /// In each replica group of `first_contacts`. A transaction that has stayed in the past finds out as it reads.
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

    pub fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(floor);
    }

    /// Has each replica group asked for its horizon again before it is next read.
    pub fn forget_contacts(&mut self) {
        self.first_contacts.clear();
    }

    fn newest_at_first_contact(&self, shard: ShardId) -> Option<Timestamp> {
        self.first_contacts.iter().find(|(view, _)| view.configuration.serves(shard)).map(|(_, newest)| *newest)
    }

    fn note_contact(&mut self, view: Arc<View>, horizon: Horizon) {
        if self.first_contacts.iter().all(|(known, _)| !Arc::ptr_eq(known, &view) && **known != *view) {
            self.first_contacts.push((view, horizon.newest));
        }
    }

    /// `None` if the read lies outside the scope.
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

impl State {
    /// The earliest time at which both the locked rows and the catalog had been written.
    pub(super) fn floor(&self) -> Timestamp {
        self.time.floor.max(self.catalog.version)
    }
}

/// What asking some replica groups for their horizons has shown.
#[derive(Default)]
struct Survey {
    newest: Timestamp,
    /// The newest catalog version, and a group that has it.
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
        match self.options().read_mode {
            // Even a reader's time moves once, if it leaves its first group.
            ReadMode::Current => !self.options().read_only || time.is_for_one_group(),
            ReadMode::Snapshot | ReadMode::Inconsistent => !self.options().read_only,
            ReadMode::At(_) => false,
        }
    }

    /// Before a statement is planned. A current read's time is left for the first read to choose, if it can be.
    pub(super) async fn choose_read_time(&self) -> Result<()> {
        let catalog_version = match &*self.state() {
            state if state.time.is_set() => return Ok(()),
            state => state.catalog.version,
        };
        match self.options().read_mode {
            ReadMode::Current => {
                if !self.db().is_catalog_in_force(catalog_version) {
                    self.adopt(self.db().current_catalog().await?)?;
                }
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

            if let Some(group) = group.filter(|_| may_open)
                && let Some(current) = self.open(group).await?
            {
                self.move_to(Scope::Group(group.clone()), self.first_time_in_group(current)).await?;
            } else {
                let shards: Vec<_> = shards.clone().collect::<BTreeSet<_>>().into_iter().collect();
                Box::pin(self.widen(&shards, true)).await?;
            }
        }
    }

    /// The time for a first read in a group whose state is `current`. A later time is as safe, since a replica holds
    /// a read until nothing more can commit at or below its time.
    fn first_time_in_group(&self, current: Timestamp) -> Timestamp {
        let state = self.state();
        let is_checked_at_its_end = !self.locks_its_writes();
        if is_checked_at_its_end || !self.db().replica().obeys(Rule::ReadsAgreeWithLocks) {
            current.max(state.catalog.version)
        } else {
            current.max(state.floor())
        }
    }

    /// The caller has found that the plain reads hold at `at`.
    async fn move_to(&self, scope: Scope, at: Timestamp) -> Result<()> {
        self.require_locks_at(at).await?;
        let state = &mut *self.state();
        state.time.scope = scope;
        state.time.at = at;
        state.earliest_read = state.earliest_read.min(at);
        Ok(())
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
        let db = self.db();
        let (mut survey, mut retry) = (Survey::default(), Retry::default());
        let mut missing = shards.to_vec();
        let mut to_ask: BTreeSet<Gid> = BTreeSet::new();
        if everywhere {
            to_ask.extend(db.known_catalog().directory.active().filter(|gid| db.seems_up(*gid)));
        }
        loop {
            to_ask.extend(missing.iter().copied().map(db.owners()));
            let ask = |gid| async move { (gid, db.ask_group(gid, &GetHorizon).await) };
            let mut refusal = Refusal::NotOwner;
            for (gid, answer) in join_all(std::mem::take(&mut to_ask).into_iter().map(ask)).await {
                match answer {
                    Ok((horizon, view)) => {
                        survey.newest = survey.newest.max(horizon.newest);
                        survey.catalog = survey.catalog.max((horizon.catalog_version, gid));
                        missing.retain(|shard| !view.configuration.serves(*shard));
                        self.state().time.note_contact(view, horizon);
                    }
                    // The group is up, and in the middle of a schema change.
                    Err(Refusal::Busy) => {
                        refusal = Refusal::Busy;
                        to_ask.insert(gid);
                    }
                    Err(other) => refusal = other,
                }
            }

            if missing.is_empty() && to_ask.is_empty() {
                if survey.newest > Timestamp::ZERO {
                    return Ok(survey);
                }
                // No group was needed and none has answered. A time must come from one, and any will do.
                missing.push(ShardId(0));
            }
            db.reroute(&mut retry, missing.first().copied().unwrap_or(ShardId(0)), refusal).await?;
        }
    }

    /// Moves to a cluster-wide time that covers `shards`, or with none, every replica group that is up.
    /// With `may_stay`, a transaction that has only read keeps an earlier time rather than fail.
    pub(super) async fn widen(&self, shards: &[ShardId], may_stay: bool) -> Result<()> {
        // Asking every group at once spares a statement that will need them all a move for each.
        let (was_cluster_wide, expects_many_groups) = {
            let time = &self.state().time;
            (time.scope == Scope::Cluster, time.expects_many_groups)
        };
        let survey = self.survey(shards, shards.is_empty() || (expects_many_groups && !was_cluster_wide)).await?;

        // The time need not move if it covers all that the survey found. It cannot move if the reads were not
        // remembered. That is safe too: the survey has noted its contacts, so a read that meets a write between the
        // time and its group's horizon is refused.
        let (at, floor, is_tracked) = {
            let state = self.state();
            (state.time.at, state.floor(), self.tracks_reads(&state.time))
        };
        if was_cluster_wide && (!is_tracked || survey.newest.max(floor) <= at) {
            return Ok(());
        }

        // A schema change that no surveyed group had heard of will commit above all their horizons. The newest catalog
        // that they know is therefore the one in force at `now`.
        let (version, gid) = survey.catalog;
        let catalog = self.db().catalog_from(gid, version).await?;
        let now = survey.newest.max(floor).max(at).max(catalog.version);
        if self.reads_hold_at(now).await? {
            self.adopt(catalog)?;
            return self.move_to(Scope::Cluster, now).await;
        }

        // Something that was read has changed. A writer could never commit, a lone statement loses nothing by starting
        // again, and a locked row that is newer than the reads cannot be seen with them.
        let is_pure_reader = !self.has_writes() && !self.options().autocommit && !self.forgets_reads();
        if !may_stay || !is_pure_reader || floor > at {
            return Err(restartable(Refusal::Conflict));
        }
        let past = self.latest_past_time(now, catalog.version).await?;
        assert!(floor <= past && past < now, "a reader that stays behind keeps between its floor and the present");
        self.move_to(Scope::Cluster, past).await
    }

    /// Where a reader stays whose reads do not hold `now`. One group's time may be well before the transaction began,
    /// and each write in between would be refused as uncertain, so it prefers the horizon of its first contact.
    async fn latest_past_time(&self, now: Timestamp, catalog_version_now: Timestamp) -> Result<Timestamp> {
        let (at, began_at, is_same_catalog) = {
            let state = self.state();
            let began_at = state.time.first_contacts.first().map_or(Timestamp::ZERO, |(_, newest)| *newest);
            (state.time.at, began_at, state.catalog.version == catalog_version_now)
        };
        let is_candidate = at < began_at && began_at < now && is_same_catalog;
        Ok(if is_candidate && self.reads_hold_at(began_at).await? { began_at } else { at })
    }

    /// Moves to the present, and at least to the floor. It stays within its group if it can.
    pub(super) async fn advance(&self, shards: &[ShardId]) -> Result<()> {
        let scope = self.state().time.scope.clone();
        if let Scope::Group(group) = &scope
            && let Some(at) = self.open(group).await?.filter(|at| *at >= self.state().floor())
        {
            if !self.reads_hold_at(at).await? {
                return Err(restartable(Refusal::Conflict));
            }
            return self.move_to(scope, at).await;
        }
        self.widen(shards, false).await
    }

    /// Finishes a move that an earlier statement began and did not survive. Its locks and its catalog outlive a
    /// rollback to a savepoint, and must not be seen beside reads from before them.
    pub(super) async fn rise_to_floor(&self) -> Result<()> {
        if self.options().read_mode != ReadMode::Current || self.options().autocommit {
            return Ok(());
        }
        let (at, floor) = {
            let state = self.state();
            (state.time.is_set().then_some(state.time.at), state.floor())
        };
        match at {
            Some(at) if at < floor => Box::pin(self.advance(&[])).await,
            Some(_) => Ok(()),
            None => self.require_locks_at(floor).await,
        }
    }

    /// Finds a time for a statement that is run again, whose own reads have been forgotten.
    pub(super) async fn start_over_in_time(&self) -> Result<()> {
        if self.options().read_mode != ReadMode::Current || self.has_fixed_time() {
            return Err(Refusal::Conflict.into());
        }
        let has_read = {
            let state = &mut *self.state();
            // A lone query that takes a cluster-wide time at once cannot be restarted a second time for leaving a group.
            state.time.expects_many_groups |= self.options().read_only;
            if state.reads.is_empty() && state.spilled_reads().is_empty() {
                state.time.scope = Scope::Unset;
            }
            state.time.is_set()
        };
        if has_read {
            return self.advance(&[]).await;
        }
        self.choose_read_time().await?;
        self.rise_to_floor().await
    }

    /// Fixes one cluster-wide timestamp for this transaction's reads, and returns it.
    pub fn read_timestamp(&self) -> BoxFuture<'_, Result<Timestamp>> {
        Box::pin(async move {
            self.will_read(Reach::ManyGroups);
            Ok(self.time_for(None, self.db().data_shards()).await?.at)
        })
    }
}
