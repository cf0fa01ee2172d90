//! The view change: Paxos's Prepare, run once for every log.
//!
//! 1. A candidate gathers durable promises from a majority. They stop accepting and granting leases in
//!    older views, and report their installed view and what they hold.
//! 2. The new view keeps whatever the promisers with the highest installed view hold. That includes
//!    every record that a majority has synced. A node installs it only once it holds all of those.
//! 3. The view starts when a majority and all its roster have installed it, and the leases of the nodes
//!    that have not answered have run out. Only then are the kept records visible, and the others gone.

use crate::{
    AfterSync, Ballot, ConfigChange, Frontier, Install, Message, Obligations, Paxos, Promise, StateChange, View,
};
use henge_base::cluster::ReplicaKind;
use henge_base::{NodeId, Rule};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Long enough to outwait a lease and cross a continent a few times.
pub const ELECTION_TIMEOUT: Duration = Duration::from_millis(2500);

/// How long a majority waits for the rest of the wanted roster.
const STRAGGLER_WAIT: Duration = Duration::from_millis(600);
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
    fn base(&self) -> Option<&Arc<View>> {
        self.promises.values().map(|(promise, _)| &promise.installed).max_by_key(|view| view.ballot)
    }

    fn propose_view(&self, now: Duration, respect_ceilings: bool) -> Option<Install<V>> {
        let base = self.base()?;
        let promised = |node: NodeId| self.promises.contains_key(&node);
        let roster_answered = self.wanted_roster.iter().copied().all(promised);
        if !base.configuration.agreed(promised) || (!roster_answered && now < self.began_at + STRAGGLER_WAIT) {
            return None;
        }

        let mut view = View::clone(base);
        self.config_change.iter().for_each(|config_change| config_change.reconfigure(&mut view));
        view.ballot = self.ballot;
        view.roster.clone_from(&self.wanted_roster);
        view.roster.retain(|&node| promised(node) && view.configuration.is_full_member(node));
        if view.roster.is_empty() {
            // The configuration change has replaced all of them.
            view.roster.extend(self.promises.keys().find(|node| view.configuration.is_full_member(**node)));
        }
        if Some(view.home()?) != base.home() {
            view.home_since = self.ballot;
        }

        let mut committed = Frontier::default();
        let mut tail = BTreeMap::new();
        for (promise, _) in self.promises.values() {
            committed.merge(&promise.applied);
            let ceilings = promise.obligations.ceilings.iter().filter(|(node, _)| respect_ceilings && !promised(*node));
            view.floor = ceilings.map(|(_, ceiling)| *ceiling).fold(view.floor.max(promise.clock), Ord::max);
            if promise.installed.ballot == base.ballot {
                tail.extend(promise.tail.iter().map(|record| ((record.proposer, record.number), record)));
            }
        }
        tail.retain(|&(proposer, number), _| number > committed.of(proposer));
        view.kept = committed.clone();
        tail.keys().for_each(|&(proposer, number)| view.kept.raise(proposer, number));
        Some(Install {
            view: Arc::new(view),
            base: base.ballot,
            committed,
            tail: tail.into_values().cloned().collect(),
        })
    }

    /// A node that has promised or installed has stopped using its lease. The others' must run out.
    fn old_leases_end(&self) -> Duration {
        let is_absent = |node: NodeId| !self.promises.contains_key(&node) && !self.installed.contains(&node);
        let mut could_hold_one = self.base().into_iter().flat_map(|base| base.configuration.everyone());
        let anyone_absent = could_hold_one.any(|member| member.kind == ReplicaKind::Full && is_absent(member.id));
        let ends = self.promises.values().map(|(promise, arrived_at)| {
            let Obligations { leases, forgotten_leases, .. } = &promise.obligations;
            let known = leases.iter().filter(|(node, _)| is_absent(*node)).map(|(_, remaining)| *remaining);
            *arrived_at + known.chain(anyone_absent.then_some(*forgotten_leases)).max().unwrap_or_default()
        });
        ends.max().unwrap_or_default()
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

    pub(super) fn raise_promise(&mut self, ballot: Ballot) {
        if ballot <= self.promised {
            return;
        }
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
            tail: self.tails.values().flatten().cloned().collect(),
            clock: self.clock,
            obligations,
        }
    }

    pub(super) fn on_promise(&mut self, now: Duration, from: NodeId, promise: Promise<V>) {
        let is_awaited = |election: &&mut Election<V>| election.ballot == promise.ballot && election.install.is_none();
        if let Some(election) = self.election.as_mut().filter(is_awaited) {
            election.promises.entry(from).or_insert((promise, now));
            self.drive_election(now);
        }
    }

    pub(super) fn on_installed(&mut self, now: Duration, from: NodeId, ballot: Ballot) {
        if let Some(election) = self.election.as_mut().filter(|election| election.ballot == ballot) {
            election.installed.insert(from);
            self.drive_election(now);
        }
    }

    pub(super) fn drive_election(&mut self, now: Duration) {
        // The tail travels twice: in the promises, and in the new view.
        let transfer = self.election.as_ref().map_or(Duration::ZERO, |_| self.transfer_time());
        let Some(mut election) =
            self.election.take().filter(|election| now < election.began_at + ELECTION_TIMEOUT + 2 * transfer)
        else {
            return;
        };
        let mut should_send = now >= election.sent_at + RESEND_AFTER + transfer;
        // Until its own promise is durable, a candidate could restart and use the ballot a second time.
        if election.install.is_none() && election.promises.contains_key(&self.id) {
            election.install = election.propose_view(now, self.obeys(Rule::StartAboveCeilings));
            if let Some(install) = &election.install {
                should_send = true;
                self.on_install(install.clone());
            }
        }
        if let Some(Install { view, .. }) = &election.install {
            let installed = |node: NodeId| election.installed.contains(&node);
            let is_installed = view.configuration.agreed(installed) && view.roster.iter().copied().all(installed);
            if is_installed && (now >= election.old_leases_end() || !self.obeys(Rule::OutwaitOldLeases)) {
                let start = Message::Accept { view: view.ballot, records: Vec::new(), visible: view.kept.clone() };
                self.send_to_others(view.configuration.everyone_ids(), start);
                return self.note_started(view.ballot, &view.kept);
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
            nodes.retain(|node| !election.promises.contains_key(node));
            self.send_to_others(nodes, Message::Prepare(election.ballot));
        }
    }

    pub(super) fn slow_installers(&self, now: Duration) -> impl Iterator<Item = NodeId> + '_ {
        let late = self
            .election
            .iter()
            .filter(move |election| now >= election.began_at + INSTALL_OVERDUE + 2 * self.transfer_time());
        late.flat_map(|election| {
            let roster = election.install.iter().flat_map(|install| &install.view.roster);
            roster.copied().filter(|node| !election.installed.contains(node))
        })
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
            if ballot == self.view.ballot {
                return self.answer_after_sync(AfterSync::Installed(ballot));
            }
            if ballot < self.promised {
                return;
            }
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

    pub(super) fn retry_install(&mut self) {
        let may_lack = !self.obeys(Rule::InstallHoldsAllKept);
        let applied = &self.applied.frontier;
        let Some(install) = self.awaited_install.take_if(|install| applied.covers(&install.committed) || may_lack)
        else {
            return;
        };
        self.hold_unsent();
        self.tails.keys().copied().collect::<Vec<_>>().into_iter().for_each(|proposer| self.drop_tail(proposer));
        self.view = install.view;
        self.started = false;
        self.installed_since_restart = true;
        self.observe(self.view.floor);
        self.newest = self.newest.max(self.view.floor);
        self.visible = self.applied.frontier.clone();
        self.durable = Frontier::default();
        self.followers.clear();
        self.unacknowledged.clear();
        self.ready.steps.push(StateChange::Install(self.view.clone()));
        for record in install.tail {
            if record.number == self.held_of(record.proposer) + 1 && !may_lack {
                self.hold(record);
            }
        }
        self.answer_after_sync(AfterSync::Installed(self.view.ballot));
    }
}
