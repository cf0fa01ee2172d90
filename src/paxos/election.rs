//! The view change: Paxos's Prepare, run once for every log.
//!
//! 1. A candidate gathers durable promises from a majority. They stop accepting and granting leases in
//!    older views, and report their installed view and what they hold.
//! 2. The new view keeps whatever the promisers with the highest installed view hold. That includes
//!    every record that a majority has synced. A node installs it only once it holds all of those.
//! 3. The view starts when a majority and all its roster have installed it, and the leases of the nodes
//!    that have not answered have run out. Only then are the kept records visible, and the others gone.
//!
//! Why no visible record is lost: a majority synced it before any of them promised a higher ballot, and that majority
//! shares a node with the promisers. If that node is still in the record's view, and no promiser is in a later one,
//! it reports the record. Otherwise the highest installed view is a later one, which kept the record by this same
//! argument, and which nobody installed without holding it.

use crate::recovery::applicable;
use crate::{
    AfterSync, Ballot, ConfigChange, Configuration, Frontier, Install, Message, Obligations, Paxos, Promise, Record,
    SLOWEST_LINK_FACTOR, StateChange, View,
};
use henge_base::cluster::{Member, ReplicaKind};
use henge_base::{NodeId, Rule, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Long enough to outwait a lease and cross a continent a few times.
pub const ELECTION_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long a majority waits for the rest of the wanted roster. A promise waits for the sync that is under way and then
/// for its own, and each unit of stretch stands for 350 ms of a sync. With less than twice that, one slow member could
/// be left off every view, and be the reason for the next.
const STRAGGLER_WAIT: Duration = Duration::from_millis(800);
const INSTALL_OVERDUE: Duration = Duration::from_millis(2200);
const RESEND_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Election<V> {
    ballot: Ballot,
    wanted_roster: Vec<NodeId>,
    config_change: Option<ConfigChange>,
    began_at: Duration,
    sent_at: Duration,
    /// With the time of arrival, from which their leases are counted.
    promises: BTreeMap<NodeId, (Promise<V>, Duration)>,
    install: Option<Install<V>>,
    installed: BTreeSet<NodeId>,
}

impl<V: Clone> Election<V> {
    /// The highest view that any promiser has installed.
    fn base(&self) -> Option<&Arc<View>> {
        self.promises.values().map(|(promise, _)| &promise.installed).max_by_key(|view| view.ballot)
    }

    fn has_promised(&self, node: NodeId) -> bool {
        self.promises.contains_key(&node)
    }

    /// The nodes that stand in for a majority, if this campaign is a recovery.
    fn survivors(&self) -> Option<&[Member]> {
        match &self.config_change {
            Some(ConfigChange::Recover { members, .. }) => Some(members),
            _ => None,
        }
    }

    /// The new view, once enough nodes have promised.
    fn propose_view(&self, now: Duration, stretch: u32, respect_ceilings: bool) -> Option<Install<V>> {
        // The majority is counted among the base's members, since the candidate's own idea of them may be stale. If a
        // later view had started, a majority of those members would have installed it, and it would be the base.
        let base = self.base()?;
        let has_quorum = match self.survivors() {
            Some(survivors) => survivors.iter().all(|member| self.has_promised(member.id)),
            None => base.configuration.agreed(|node| self.has_promised(node)),
        };
        if !has_quorum {
            return None;
        }

        // Safety needs no more. But a straggler would be left off the roster, and its lease would have to be outwaited.
        let has_roster_answered = self.wanted_roster.iter().all(|node| self.has_promised(*node));
        if !has_roster_answered && now < self.began_at + STRAGGLER_WAIT * stretch {
            return None;
        }

        // The change goes first, since its condition is about the base.
        let mut view = View::clone(base);
        if let Some(config_change) = &self.config_change {
            config_change.reconfigure(&mut view);
        }
        view.ballot = self.ballot;
        view.roster = self.roster_within(&view.configuration);
        if Some(view.home()?) != base.home() {
            view.home_since = self.ballot;
        }
        view.floor = view.floor.max(self.highest_timestamp(respect_ceilings));

        let (committed, mut tail) = self.kept_records(base.ballot);
        if self.survivors().is_some() {
            let has_later_records = self.promises.values().any(|(promise, _)| promise.applied_view > base.ballot);
            tail = if has_later_records { Vec::new() } else { applicable(&committed, tail) };
        }
        view.kept = committed.clone();
        for record in &tail {
            assert_eq!(record.number, view.kept.of(record.proposer) + 1, "a view keeps records with no gap");
            view.kept.raise(record.proposer, record.number);
        }
        Some(Install { view: Arc::new(view), base: base.ballot, committed, tail })
    }

    /// Every write will wait for the whole roster, so only nodes that have just answered are put on it.
    fn roster_within(&self, configuration: &Configuration) -> Vec<NodeId> {
        let is_eligible = |node: &NodeId| self.has_promised(*node) && configuration.is_full_member(*node);
        let mut roster: Vec<_> = self.wanted_roster.iter().copied().filter(is_eligible).collect();
        if roster.is_empty() {
            // The configuration change has replaced all of them.
            roster.extend(self.promises.keys().copied().find(is_eligible));
        }
        roster
    }

    /// Nothing was written at a later time than this, or read as final, in any earlier view.
    ///
    /// A promiser's clock covers all that it holds and has announced. An absent node may still announce times up to its
    /// ceiling. A majority granted that ceiling, so some promiser reports it.
    fn highest_timestamp(&self, respect_ceilings: bool) -> Timestamp {
        let mut highest = Timestamp::ZERO;
        for (promise, _) in self.promises.values() {
            highest = highest.max(promise.clock);
            for &(node, ceiling) in &promise.obligations.ceilings {
                if respect_ceilings && !self.has_promised(node) {
                    highest = highest.max(ceiling);
                }
            }
        }
        highest
    }

    /// What some promiser has applied, and the further records that may be visible, each proposer's in order.
    fn kept_records(&self, base: Ballot) -> (Frontier, Vec<Record<V>>) {
        // What is applied anywhere was chosen, whichever view that node is in.
        let mut committed = Frontier::default();
        for (promise, _) in self.promises.values() {
            committed.merge(&promise.applied);
        }

        // One copy is enough to keep a record, since the rest of its majority may be among the absent. The tails of
        // earlier views are ignored: the base has kept what it had to of them, and may have used their numbers again.
        let mut tail = BTreeMap::new();
        for (promise, _) in self.promises.values().filter(|(promise, _)| promise.installed.ballot == base) {
            for record in promise.tail.iter().filter(|record| record.number > committed.of(record.proposer)) {
                if let Some(other_copy) = tail.insert((record.proposer, record.number), record) {
                    other_copy.assert_same_as(record);
                }
            }
        }
        (committed, tail.into_values().cloned().collect())
    }

    /// A node that has promised or installed has stopped using its lease. The others' must run out.
    fn old_leases_end(&self) -> Duration {
        let is_absent = |node: NodeId| !self.has_promised(node) && !self.installed.contains(&node);
        let mut members = self.base().into_iter().flat_map(|base| base.configuration.everyone());
        let is_a_holder_absent = members.any(|member| member.kind == ReplicaKind::Full && is_absent(member.id));

        // A lease needs a majority, so one of its granters has promised, and renews it no more. Counting from the
        // promise's arrival errs on the late side, and needs no agreement between clocks.
        let mut end = Duration::ZERO;
        for (promise, arrived_at) in self.promises.values() {
            let Obligations { leases, forgotten_leases, .. } = &promise.obligations;
            let mut longest = if is_a_holder_absent { *forgotten_leases } else { Duration::ZERO };
            for (_, remaining) in leases.iter().filter(|(holder, _)| is_absent(*holder)) {
                longest = longest.max(*remaining);
            }
            end = end.max(*arrived_at + longest);
        }
        end
    }
}

impl<V: Clone> Paxos<V> {
    /// Stands for a view above `highest_seen`, whose roster is those of `wanted_roster` who answer.
    pub fn campaign(
        &mut self,
        now: Duration,
        highest_seen: Ballot,
        wanted_roster: Vec<NodeId>,
        config_change: Option<ConfigChange>,
    ) {
        let ballot = Ballot { round: self.promised.max(highest_seen).round + 1, node: self.id };
        self.on_prepare(ballot);
        self.election = Some(Election {
            ballot,
            wanted_roster,
            config_change,
            began_at: now,
            sent_at: now,
            promises: BTreeMap::new(),
            install: None,
            installed: BTreeSet::new(),
        });
        self.send_to_others(self.view.configuration.everyone_ids(), Message::Prepare(ballot));
    }

    pub fn is_campaigning(&self) -> bool {
        self.election.is_some()
    }

    /// What this node must apply before it can install the view that it was offered.
    pub fn needed_for_install(&self) -> Option<&Frontier> {
        self.awaited_install.as_ref().map(|install| &install.committed)
    }

    /// The only place where the promise changes.
    pub(super) fn raise_promise(&mut self, ballot: Ballot) {
        if ballot <= self.promised {
            return;
        }

        // Proposals that were never sent join the tail, so the next view decides their fate like any other's.
        self.hold_unsent();
        self.promised = ballot;
        self.election = None;
        self.awaited_install = None;
        self.early.clear();
        self.early_bytes = 0;
        self.needs_sync = true;
        self.ready.steps.push(StateChange::Promise(ballot));
    }

    pub(super) fn on_prepare(&mut self, ballot: Ballot) {
        if ballot >= self.promised {
            self.raise_promise(ballot);
            self.answer_after_sync(AfterSync::Promise(ballot));
        }
    }

    pub(super) fn promise(&self, ballot: Ballot, obligations: Obligations) -> Promise<V> {
        Promise {
            ballot,
            installed: self.view.clone(),
            applied: self.applied.frontier.clone(),
            applied_view: self.applied.view,
            tail: self.tails.values().flatten().cloned().collect(),
            clock: self.clock,
            obligations,
        }
    }

    pub(super) fn on_promise(&mut self, now: Duration, from: NodeId, promise: Promise<V>) {
        // A ballot has one view. Once that is proposed, a late promise must not change it.
        if let Some(election) = &mut self.election
            && election.ballot == promise.ballot
            && election.install.is_none()
        {
            election.promises.entry(from).or_insert((promise, now));
            self.drive_election(now);
        }
    }

    pub(super) fn on_installed(&mut self, now: Duration, from: NodeId, ballot: Ballot) {
        if let Some(election) = &mut self.election
            && election.ballot == ballot
        {
            election.installed.insert(from);
            self.drive_election(now);
        }
    }

    /// Takes the campaign as far as the answers and the time allow. It ends when the view starts, or time runs out.
    pub(super) fn drive_election(&mut self, now: Duration) {
        let Some(mut election) = self.election.take() else { return };

        // The tail travels twice: in the promises, and in the new view.
        let transfer = self.transfer_time() * self.transfer_stretch;
        let resend_after = RESEND_AFTER * self.stretch + transfer;
        let usual_end = election.began_at + ELECTION_TIMEOUT * self.stretch + 2 * transfer;
        // Old leases may be longer than this node's time-outs are now.
        if now >= usual_end && now >= election.old_leases_end() + resend_after {
            if !transfer.is_zero() {
                self.transfer_stretch = (2 * self.transfer_stretch).min(SLOWEST_LINK_FACTOR);
            }
            return;
        }
        let mut should_send = now >= election.sent_at + resend_after;

        // Until its own promise is durable, a candidate could restart and use the ballot a second time.
        if election.install.is_none() && election.has_promised(self.id) {
            election.install = election.propose_view(now, self.stretch, self.obeys(Rule::StartAboveCeilings));
            if let Some(install) = &election.install {
                should_send = true;
                self.on_install(install.clone());
            }
        }

        // The majority makes what the view keeps final. The roster must hold it too, since its members read alone.
        if let Some(Install { view, .. }) = &election.install {
            let installed = |node: NodeId| election.installed.contains(&node);
            let is_installed = view.configuration.agreed(installed) && view.roster.iter().copied().all(installed);
            if is_installed && (now >= election.old_leases_end() || self.omits(Rule::OutwaitOldLeases)) {
                let start = Message::Accept { view: view.ballot, records: Vec::new(), visible: view.kept.clone() };
                self.send_to_others(view.configuration.everyone_ids(), start);
                self.note_started(view.ballot, &view.kept);
                self.transfer_stretch = 1;
                return;
            }
        }

        if should_send {
            election.sent_at = now;
            self.send_to_stragglers(&election);
        }
        self.election = Some(election);
    }

    fn send_to_stragglers(&mut self, election: &Election<V>) {
        if let Some(install) = &election.install {
            let mut nodes = install.view.configuration.everyone_ids();
            nodes.retain(|node| !election.installed.contains(node));
            self.send_to_others(nodes, Message::Install(Box::new(install.clone())));
        } else {
            let mut nodes = election.base().unwrap_or(&self.view).configuration.everyone_ids();
            nodes.retain(|node| !election.has_promised(*node));
            self.send_to_others(nodes, Message::Prepare(election.ballot));
        }
    }

    /// Members of the proposed roster that keep the view from starting.
    pub(super) fn slow_installers(&self, now: Duration) -> Vec<NodeId> {
        let Some(Election { install: Some(install), installed, began_at, .. }) = &self.election else {
            return Vec::new();
        };
        if now < *began_at + INSTALL_OVERDUE * self.stretch + 2 * self.transfer_time() * self.transfer_stretch {
            return Vec::new();
        }
        install.view.roster.iter().copied().filter(|node| !installed.contains(node)).collect()
    }

    /// Joins a view that a peer knows to have started, once everything that it kept is applied here.
    pub fn learn_view(&mut self, view: Arc<View>) {
        let ballot = view.ballot;
        if ballot > self.view.ballot && self.applied.frontier.covers(&view.kept) {
            self.on_install(Install { base: ballot, committed: view.kept.clone(), tail: Vec::new(), view });
        }
        self.note_started(ballot, &Frontier::default());
    }

    pub(super) fn on_install(&mut self, install: Install<V>) {
        let ballot = install.view.ballot;
        if self.obeys(Rule::InstallOnceAndAbovePromise) {
            // To install it again would drop the records that were acknowledged in it since.
            if ballot == self.view.ballot {
                self.answer_after_sync(AfterSync::Installed(ballot));
                return;
            }
            // The higher candidate has been told what this node holds, and relies on that.
            if ballot < self.promised {
                return;
            }
            assert!(ballot > self.view.ballot, "a node's views rise");
        }
        self.raise_promise(ballot);

        if install.base == self.view.ballot {
            // The records held here are the very ones that the promisers applied.
            self.visible.merge(&install.committed);
            self.apply_visible();
        }
        self.awaited_install = Some(install);
        self.retry_install();
    }

    /// Installs the awaited view, if this node can then hold all that it keeps. A later candidate will take the word
    /// of any one node in this view for that.
    pub(super) fn retry_install(&mut self) {
        let installs_without_records = self.omits(Rule::InstallHoldsAllKept);
        let is_ready =
            |install: &mut Install<V>| self.applied.frontier.covers(&install.committed) || installs_without_records;
        let Some(install) = self.awaited_install.take_if(is_ready) else { return };

        // The old tails give way to the view's. All these steps are one atomic batch, so no crash falls between them.
        self.hold_unsent();
        for proposer in Vec::from_iter(self.tails.keys().copied()) {
            self.drop_tail(proposer);
        }

        // Counts from the old view may refer to records that have just been dropped.
        self.view = install.view;
        self.started = false;
        self.installed_since_restart = true;
        self.visible = self.applied.frontier.clone();
        self.durable = Frontier::default();
        self.followers.clear();
        self.unacknowledged.clear();
        self.observe(self.view.floor);
        self.newest = self.newest.max(self.view.floor);
        self.ready.steps.push(StateChange::Install(self.view.clone()));

        // This node may have applied some of them already.
        let tail = if installs_without_records { Vec::new() } else { install.tail };
        for record in tail {
            if record.number > self.held_of(record.proposer) {
                self.hold(record);
            }
        }
        self.answer_after_sync(AfterSync::Installed(self.view.ballot));
    }
}
