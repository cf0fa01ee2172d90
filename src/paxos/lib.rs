//! Consensus on the logs of all the entity groups of one replica group. No I/O; values are opaque.
//!
//! Megastore runs one Paxos instance per log position, and lets the leader of a position skip Prepare.
//! Here Prepare runs once for all logs, as a *view change*, and each roster member then numbers its own
//! *records* 1, 2, 3... A record holds positions of the groups that its proposer leads. Acceptors take a
//! proposer's records in order, so a [`Frontier`] (one count per proposer) describes what a node holds,
//! and one acknowledgement covers any number of groups. Unlike Megastore, a leader may therefore have
//! many positions of one group in flight: whoever holds one holds those before it.
//!
//! A record is *visible* once a majority has synced it and the whole roster has received it. It is
//! applied after everything that its proposer had applied, which orders each group's log across changes
//! of leader.
//!
//! The driver calls in with messages and the time, and must then carry out [`Ready`]. Nothing that
//! depends on durability is sent before the driver reports a sync through `begin_sync` and `end_sync`.
//!
//! Messages may be lost, late, repeated or out of order, and none of that fails an assertion here. One that fails has
//! found a bug or a damaged store, and the node must stop. `tests/scripts` shows the protocol message by message.

mod acceptor;
mod election;
mod message;
mod proposer;
mod recovery;
#[cfg(test)]
mod tests;
mod view;

pub use election::ELECTION_TIMEOUT;
pub use message::{Install, Message, Obligations, Promise, Record};
pub use view::{Ballot, ConfigChange, Configuration, Frontier, Holding, View};

use election::Election;
use henge_base::{NodeId, Rule, Timestamp};
use proposer::Follower;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

const SLOW_LINK_BYTES_PER_MILLISECOND: usize = 2000;

/// How many times slower than that a link may be, and still carry a large record in the end.
const SLOWEST_LINK_FACTOR: u32 = 16;

/// How far a node has applied the log. It is stored atomically with the effects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Applied {
    pub frontier: Frontier,
    /// The latest view, and timestamp, of any applied record.
    pub view: Ballot,
    pub newest: Timestamp,
}

impl Applied {
    pub fn merge(&mut self, other: &Self) {
        self.frontier.merge(&other.frontier);
        self.view = self.view.max(other.view);
        self.newest = self.newest.max(other.newest);
    }
}

/// What a node finds on its disk.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Saved<V> {
    pub promised: Ballot,
    pub view: Arc<View>,
    pub applied: Applied,
    /// The records held beyond `applied`, each proposer's in order.
    pub tail: Vec<Record<V>>,
}

/// A change to the node's stored state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StateChange<V> {
    Promise(Ballot),
    Hold(Record<V>),
    /// Forget a held record. It is in doubt until a view starts without it.
    Drop {
        proposer: NodeId,
        number: u64,
    },
    Install(Arc<View>),
    Apply(Record<V>),
    /// The installed view has started, and all that it kept is applied.
    Start(Arc<View>),
}

/// The driver writes `steps` as one atomic batch, and may send `messages` at any time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ready<V> {
    pub steps: Vec<StateChange<V>>,
    pub messages: Vec<(Vec<NodeId>, Message<V>)>,
}

impl<V> Default for Ready<V> {
    fn default() -> Self {
        Self { steps: Vec::new(), messages: Vec::new() }
    }
}

/// An answer that may leave only once everything written before it is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum AfterSync {
    Promise(Ballot),
    Installed(Ballot),
}

/// What a sync under way will have made durable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SyncTicket {
    view: Ballot,
    held: Frontier,
    answers: Vec<AfterSync>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Paxos<V> {
    id: NodeId,
    omitted: Option<Rule>,
    promised: Ballot,
    view: Arc<View>,
    started: bool,
    /// False while the installed view is one that this node found on its disk.
    installed_since_restart: bool,
    /// At or above every timestamp that this node has issued or heard of.
    clock: Timestamp,
    /// At or above the timestamp of every record held.
    newest: Timestamp,

    applied: Applied,
    /// What this node has heard to be visible. It may not hold all of that.
    visible: Frontier,
    /// What it has synced since it installed its view.
    durable: Frontier,
    /// The records that are held and not yet applied, by proposer.
    tails: BTreeMap<NodeId, VecDeque<Record<V>>>,
    /// Records that arrived before their predecessors.
    early: BTreeMap<(NodeId, u64), Record<V>>,
    early_bytes: usize,
    /// Proposers that have not been told of their latest records' arrival, and since when.
    unacknowledged: BTreeMap<NodeId, Duration>,

    /// Proposals that wait for the next batch.
    unsent: Vec<Record<V>>,
    in_flight_bytes: usize,
    followers: BTreeMap<NodeId, Follower>,

    /// Every time-out is this many times its usual length.
    stretch: u32,
    election: Option<Election<V>>,
    /// How many times the usual allowance a campaign has for carrying records. It doubles when one runs out of time.
    transfer_stretch: u32,
    /// A view that this node will install once it has caught up.
    awaited_install: Option<Install<V>>,

    needs_sync: bool,
    /// Records that a majority will have without this node. They are synced at the next tick, if not before.
    holds_spare_copies: bool,
    after_sync: Vec<AfterSync>,
    ready: Ready<V>,
    /// It stays true for good if a call ends in a panic.
    is_mid_call: bool,
}

impl<V: Clone> Paxos<V> {
    pub fn new(id: NodeId, saved: Saved<V>, omitted: Option<Rule>) -> Self {
        let Saved { promised, view, applied, tail } = saved;
        let newest = tail.iter().map(|record| record.timestamp).fold(applied.newest.max(view.floor), Timestamp::max);
        let in_flight_bytes = tail.iter().filter(|record| record.proposer == id).map(Record::weight).sum();

        let mut tails = BTreeMap::<_, VecDeque<_>>::new();
        for record in tail {
            let tail = tails.entry(record.proposer).or_default();
            let held = applied.frontier.of(record.proposer) + tail.len() as u64;
            assert_eq!(record.number, held + 1, "a proposer's records are stored with no gap");
            tail.push_back(record);
        }

        // A node that has restarted stands back until the next view.
        let stands_back = Rule::RestartedNodeStandsBack.is_kept(omitted);
        Self {
            id,
            omitted,
            promised: promised.max(view.ballot).max(applied.view),
            view,
            started: false,
            installed_since_restart: !stands_back,
            clock: newest,
            newest,
            visible: applied.frontier.clone(),
            durable: Frontier::default(),
            applied,
            tails,
            early: BTreeMap::new(),
            early_bytes: 0,
            unacknowledged: BTreeMap::new(),
            unsent: Vec::new(),
            in_flight_bytes,
            followers: BTreeMap::new(),
            stretch: 1,
            election: None,
            transfer_stretch: 1,
            awaited_install: None,
            // What a restart finds may have reached only the operating system's cache.
            needs_sync: true,
            holds_spare_copies: false,
            after_sync: Vec::new(),
            ready: Ready::default(),
            is_mid_call: false,
        }
    }

    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    pub fn promised(&self) -> Ballot {
        self.promised
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    /// Whether this node still accepts records and grants leases in its installed view.
    pub fn is_current(&self) -> bool {
        self.promised == self.view.ballot
    }

    /// Whether this node may ask for a lease.
    pub fn is_on_roster(&self) -> bool {
        self.is_current() && self.installed_since_restart && self.view.roster.contains(&self.id)
    }

    /// Whether this node may propose.
    pub fn is_active(&self) -> bool {
        self.started && self.is_on_roster()
    }

    pub fn has_restarted_in_view(&self) -> bool {
        !self.installed_since_restart
    }

    pub fn clock(&self) -> Timestamp {
        self.clock
    }

    pub fn newest(&self) -> Timestamp {
        self.newest
    }

    pub fn observe(&mut self, timestamp: Timestamp) {
        self.clock = self.clock.max(timestamp);
    }

    pub fn next_timestamp(&mut self, wall_micros: u64) -> Timestamp {
        self.clock = self.clock.next(wall_micros, self.id);
        self.clock
    }

    pub fn receive(&mut self, now: Duration, from: NodeId, message: Message<V>) {
        self.guarded(|paxos| match message {
            Message::Accept { view, records, visible } => paxos.on_accept(now, view, records, &visible),
            Message::Accepted { view, received, durable } => paxos.on_accepted(now, from, view, received, durable),
            Message::Prepare(ballot) => paxos.on_prepare(ballot),
            Message::Promise(promise) => paxos.on_promise(now, from, *promise),
            Message::Install(install) => paxos.on_install(*install),
            Message::Installed(ballot) => paxos.on_installed(now, from, ballot),
        });
    }

    /// Makes every time-out `stretch` times its usual length. Safety depends on none of them.
    pub fn stretch_timeouts(&mut self, stretch: u32) {
        self.stretch = stretch;
    }

    pub fn tick(&mut self, now: Duration) {
        self.needs_sync |= self.holds_spare_copies;
        self.acknowledge_slow_receipts(now);
        self.cut_batch(now);
        self.resend_records(now);
        self.drive_election(now);
    }

    pub fn take_ready(&mut self) -> Ready<V> {
        assert!(!self.is_mid_call, "an earlier call failed an assertion, and this node must stop");
        assert!(self.promised >= self.view.ballot, "a node has promised the view that it has installed");
        std::mem::take(&mut self.ready)
    }

    pub fn wants_disk(&self) -> bool {
        self.needs_sync || self.holds_spare_copies || self.has_unsent()
    }

    /// Whether anyone waits for the next sync, other than for new proposals to be sent with it.
    pub fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Call it when the disk is free, carry out `Ready`, sync, and hand the ticket to `end_sync`.
    /// Proposals made in the meantime share the next batch.
    pub fn begin_sync(&mut self, now: Duration) -> SyncTicket {
        self.cut_batch(now);
        self.needs_sync = false;
        self.holds_spare_copies = false;
        SyncTicket { view: self.view.ballot, held: self.held(), answers: std::mem::take(&mut self.after_sync) }
    }

    pub fn end_sync(&mut self, now: Duration, ticket: SyncTicket, obligations: impl Fn() -> Obligations) {
        // If a view was installed meanwhile, the ticket's counts are of a tail that has been replaced.
        if ticket.view == self.view.ballot {
            self.on_durable(&ticket.held);
        }

        for answer in ticket.answers {
            match answer {
                AfterSync::Promise(ballot) => {
                    assert!(ballot <= self.promised, "a promise never falls");
                    // A candidate that has been outbid meanwhile gets no answer.
                    if ballot == self.promised {
                        let promise = self.promise(ballot, obligations());
                        self.send(now, ballot.node, Message::Promise(Box::new(promise)));
                    }
                }
                AfterSync::Installed(ballot) => self.send(now, ballot.node, Message::Installed(ballot)),
            }
        }
    }

    /// How long the records that are not yet applied may take to cross a slow link.
    fn transfer_time(&self) -> Duration {
        let bytes: usize = self.tails.values().flatten().map(Record::weight).sum();
        Duration::from_millis((bytes / SLOW_LINK_BYTES_PER_MILLISECOND) as u64)
    }

    /// The longest that this node waits for them to cross it.
    pub fn transfer_time_max(&self) -> Duration {
        self.transfer_time() * SLOWEST_LINK_FACTOR
    }

    /// For calls that come from a connection's task, whose panic would end only that connection. It makes every later
    /// `take_ready` panic too, so nothing more is stored or sent, and the driver's next tick stops the node.
    fn guarded<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        let was_mid_call = std::mem::replace(&mut self.is_mid_call, true);
        let result = call(self);
        self.is_mid_call = was_mid_call;
        result
    }

    fn obeys(&self, rule: Rule) -> bool {
        rule.is_kept(self.omitted)
    }

    /// True only in a test that shows why the rule is needed.
    fn omits(&self, rule: Rule) -> bool {
        !self.obeys(rule)
    }

    fn answer_after_sync(&mut self, answer: AfterSync) {
        self.needs_sync = true;
        if !self.after_sync.contains(&answer) {
            self.after_sync.push(answer);
        }
    }

    fn send(&mut self, now: Duration, to: NodeId, message: Message<V>) {
        if to == self.id {
            self.receive(now, to, message);
        } else {
            self.ready.messages.push((vec![to], message));
        }
    }

    fn send_to_others(&mut self, mut nodes: Vec<NodeId>, message: Message<V>) {
        nodes.retain(|node| *node != self.id);
        if !nodes.is_empty() {
            self.ready.messages.push((nodes, message));
        }
    }
}
