//! One node of the model: the real Paxos and coordinator cores, wired together as a replica wires them.

use henge_base::{NodeId, Rule, ShardId, Timestamp};
use henge_coordinator::UpToDate;
use henge_coordinator::lease::{Granter, Holder, LEASE_FOR_GRANTER, LeaseRequest};
use henge_paxos::{Applied, Ballot, Message, Paxos, Record, Saved, StateChange, View};
use henge_storage::GroupKey;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub promised: Ballot,
    pub view: Arc<View>,
    pub applied: Applied,
    pub log: BTreeMap<(NodeId, u64), Record<()>>,
}

#[derive(Clone, Debug)]
struct Coordinator {
    holder: Holder,
    granter: Granter,
    up_to_date: UpToDate,
}

/// It is compared only when a step is first worked out, so its printed form is fast enough.
impl PartialEq for Coordinator {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl Eq for Coordinator {}

impl Hash for Coordinator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        format!("{self:?}").hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Paxos(Message<()>),
    /// With the view, and when the holder asked. Ceilings are left out.
    LeaseRequest(Ballot, Duration),
    Grant(Ballot, Duration),
}

/// What a node does of its own accord.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Deed {
    Sync,
    Tick,
    Propose,
    Campaign(&'static [NodeId]),
    /// Of itself, and of these.
    AskForLease(&'static [NodeId]),
    /// A power cut, which loses all that is not synced.
    Restart,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    id: NodeId,
    omitted: Option<Rule>,
    pub paxos: Paxos<()>,
    coordinator: Coordinator,
    pub written: Disk,
    pub synced: Disk,
    /// What it has sent since this was last emptied, and to whom.
    pub outbox: Vec<(NodeId, Content)>,
    pub failed_assertion: Option<String>,
}

/// The one entity group that every record writes.
fn group() -> GroupKey {
    GroupKey::in_shard(ShardId(0), 1, &[])
}

fn lease(view: Ballot, asked_at: Duration) -> LeaseRequest {
    LeaseRequest { view, asked_at, ceiling: Timestamp::ZERO, stretch: 1 }
}

impl Node {
    pub fn boot(id: NodeId, disk: Disk, forgotten_until: Duration, omitted: Option<Rule>) -> Self {
        let Disk { promised, view, applied, log } = disk.clone();
        let tail = log.into_values().filter(|record| record.number > applied.frontier.of(record.proposer)).collect();
        let paxos = Paxos::new(id, Saved { promised, view, applied, tail }, omitted);
        let granter = Granter::resume(BTreeMap::new(), forgotten_until);
        let coordinator = Coordinator { holder: Holder::default(), granter, up_to_date: UpToDate::default() };
        Self {
            id,
            omitted,
            paxos,
            coordinator,
            written: disk.clone(),
            synced: disk,
            outbox: Vec::new(),
            failed_assertion: None,
        }
    }

    pub fn has_applied_a_record(&self) -> bool {
        self.written.applied.frontier.iter().next().is_some()
    }

    /// Whether it would answer a current read of the group at once, from its own rows.
    pub fn reads_alone(&self, now: Duration) -> bool {
        let Coordinator { holder, up_to_date, .. } = &self.coordinator;
        let waits = up_to_date.awaited(&group()).is_some() && self.omitted != Some(Rule::ReadWaitsUntilVisible);
        self.paxos.is_active() && holder.is_valid(self.paxos.view().ballot, now) && !waits
    }

    pub fn receive(&mut self, now: Duration, from: NodeId, content: Content) {
        let view = self.paxos.view().clone();
        match content {
            Content::Paxos(message) => self.paxos.receive(now, from, message),
            Content::LeaseRequest(ballot, asked_at) if ballot == view.ballot && self.paxos.is_current() => {
                let grant = self.coordinator.granter.grant(now, from, lease(ballot, asked_at));
                self.send(now, from, Content::Grant(grant.view, grant.asked_at));
            }
            Content::LeaseRequest(..) => {}
            Content::Grant(ballot, asked_at) => {
                self.coordinator.holder.on_grant(self.id, &view.configuration, from, lease(ballot, asked_at))
            }
        }
        self.carry_out();
    }

    pub fn perform(&mut self, now: Duration, deed: Deed) {
        match deed {
            Deed::Sync if self.paxos.wants_disk() => {
                let ticket = self.paxos.begin_sync(now);
                self.carry_out();
                self.synced = self.written.clone();
                self.paxos.end_sync(now, ticket, || self.coordinator.granter.obligations(now));
            }
            Deed::Tick => self.paxos.tick(now),
            Deed::Propose if self.paxos.is_active() => {
                let timestamp = self.paxos.next_timestamp(0);
                self.paxos.propose(timestamp, (), 0);
                // Sends it at once, ahead of the proposer's own sync.
                self.paxos.tick(now);
            }
            Deed::Campaign(roster) => self.paxos.campaign(now, Ballot::default(), roster.to_vec(), None),
            Deed::AskForLease(granters) if self.paxos.is_on_roster() => {
                let view = self.paxos.view().ballot;
                let request = self.coordinator.holder.request(view, now, Timestamp::ZERO, Timestamp::ZERO);
                for &granter in [self.id].iter().chain(granters) {
                    self.send(now, granter, Content::LeaseRequest(request.view, request.asked_at));
                }
            }
            Deed::Restart => {
                let assumes_grants = self.omitted != Some(Rule::RestartAssumesGrants);
                let forgotten_until = if assumes_grants { now + LEASE_FOR_GRANTER } else { Duration::ZERO };
                *self = Self::boot(self.id, self.synced.clone(), forgotten_until, self.omitted);
            }
            Deed::Sync | Deed::Propose | Deed::AskForLease(_) => {}
        }
        self.carry_out();
    }

    fn send(&mut self, now: Duration, to: NodeId, content: Content) {
        if to == self.id { self.receive(now, to, content) } else { self.outbox.push((to, content)) }
    }

    fn carry_out(&mut self) {
        let (ready, up_to_date) = (self.paxos.take_ready(), &mut self.coordinator.up_to_date);
        for step in ready.steps {
            match step {
                StateChange::Promise(ballot) => self.written.promised = ballot,
                StateChange::Hold(record) => {
                    up_to_date.invalidate(&group(), record.timestamp, (record.proposer, record.number));
                    self.written.log.insert((record.proposer, record.number), record);
                }
                StateChange::Drop { proposer, number } => drop(self.written.log.remove(&(proposer, number))),
                StateChange::Install(view) => (self.written.view, *up_to_date) = (view, UpToDate::default()),
                StateChange::Apply(record) => up_to_date.validate(&group(), record.timestamp),
                StateChange::Start(_) => {}
            }
        }
        self.written.applied = self.paxos.applied().clone();
        for (recipients, message) in ready.messages {
            self.outbox.extend(recipients.into_iter().map(|to| (to, Content::Paxos(message.clone()))));
        }
    }
}
