//! Whose frames a replica believes, and when it stops believing itself.
//!
//! Paxos is safe only among nodes that forget nothing, and of which there is one each. Operators break both rules, by
//! putting back an old copy of a directory or by starting a second one. So:
//!
//! 1. A replica takes frames from one run of each peer (see `lineage`). Its heartbeats say which, and how far it got.
//! 2. A node that reads a mark of itself that it has never passed is a copy. It goes into *quarantine*.
//! 3. Otherwise it repeats that mark in its own heartbeats, and the peer then admits its run in the old one's place.
//!    A second process that the heartbeats do not reach can repeat nothing, and is never admitted.
//! 4. A copy may still win over peers that know no better, and write another history with them. So admitted peers
//!    compare logs (see `agreement`), and both go into quarantine if they differ.
//! 5. A node that reads that a recovery has left it out goes into quarantine too. If each of two nodes was recovered
//!    without the other, the later recovery stands.
//!
//! A node in quarantine neither votes nor serves, and restarts do not change that. It stays up to say why, and sends
//! heartbeats so that its peers learn what it knows. The ways out are to replace it, or to recover its group from it.

use crate::agreement::Tips;
use crate::heartbeat::Heartbeat;
use crate::lineage::{Lineage, Mark};
use crate::wire::{GroupFrame, GroupMessage};
use crate::{Replica, State, log};
use henge_base::{NodeId, Result, Timestamp};
use henge_paxos::Applied;
use henge_storage::{Batch, Column, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const QUARANTINE: &[u8] = b"quarantine";
const EXPELLED: &[u8] = b"expelled";
const RECOVERED_AT: &[u8] = b"recovered at";
const UNTOLD: &[u8] = b"untold";

const STRANGER_FORGOTTEN_AFTER: Duration = Duration::from_secs(5);
/// Several heartbeats.
const STRANGER_SILENT_AFTER: Duration = Duration::from_secs(1);
const TELL_EXPELLED_EVERY: Duration = Duration::from_millis(500);
const REMIND_EVERY: Duration = Duration::from_secs(60);

/// Two runs of one node that are both heard for this long are two processes, and not one restart.
const OVERLAP_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quarantine {
    pub reason: String,
    /// The peer whose log differs from this node's, if that is the reason.
    pub disputed: Option<NodeId>,
}

/// The part of a heartbeat that is read whether or not its sender is admitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The latest mark of each peer's admitted run.
    marks: BTreeMap<NodeId, Mark>,
    /// What each peer has said of the sender, and the sender has found in its own past.
    confirmed: BTreeMap<NodeId, Mark>,
    expelled: BTreeSet<NodeId>,
    recovered_at: Timestamp,
    quarantine: Option<Quarantine>,
}

/// A process that sends heartbeats and is not admitted. It gets heartbeats back, which are all that it needs to hear.
struct Stranger {
    address: String,
    first_heard_at: Duration,
    heard_at: Duration,
    is_reported: bool,
}

pub struct Admission {
    pub lineage: Lineage,
    pub tips: Tips,
    pub quarantine: Option<Quarantine>,
    /// The nodes that recoveries of this group have left out.
    pub expelled: BTreeSet<NodeId>,
    /// The last addresses of those that have yet to hear so. They would not find a survivor that has moved.
    untold: BTreeMap<NodeId, String>,
    tell_at: Duration,
    /// When the last of them was made.
    recovered_at: Timestamp,
    confirmed: BTreeMap<NodeId, Mark>,
    /// By node and run.
    strangers: BTreeMap<(NodeId, u32), Stranger>,
    remind_at: Duration,
}

impl Admission {
    pub fn open(engine: &dyn StorageEngine, applied: &Applied, random: u64) -> Result<Self> {
        Ok(Self {
            lineage: Lineage::open(engine, random)?,
            tips: Tips::load(engine, applied)?,
            quarantine: log::meta(engine, QUARANTINE)?,
            expelled: log::meta(engine, EXPELLED)?.unwrap_or_default(),
            untold: log::meta(engine, UNTOLD)?.unwrap_or_default(),
            tell_at: Duration::ZERO,
            recovered_at: log::meta(engine, RECOVERED_AT)?.unwrap_or_default(),
            confirmed: BTreeMap::new(),
            strangers: BTreeMap::new(),
            remind_at: Duration::ZERO,
        })
    }

    pub fn standing(&self) -> Standing {
        Standing {
            marks: self.lineage.peers.clone(),
            confirmed: self.confirmed.clone(),
            expelled: self.expelled.clone(),
            recovered_at: self.recovered_at,
            quarantine: self.quarantine.clone(),
        }
    }

    /// The processes that are not admitted and are due a heartbeat, with their addresses.
    pub fn outsiders(&mut self, now: Duration) -> Vec<(NodeId, String)> {
        let mut due = Vec::from_iter(self.strangers.iter().map(|((node, _), it)| (*node, it.address.clone())));
        if now >= self.tell_at {
            self.tell_at = now + TELL_EXPELLED_EVERY;
            due.extend(self.untold.clone());
        }
        due
    }

    pub fn tick(&mut self, now: Duration) {
        self.strangers.retain(|_, stranger| now < stranger.heard_at + STRANGER_FORGOTTEN_AFTER);
        if let Some(quarantine) = self.quarantine.as_ref().filter(|_| now >= self.remind_at) {
            tracing::error!("this node does not serve: {}", quarantine.reason);
            self.remind_at = now + REMIND_EVERY;
        }
    }
}

impl State {
    /// Why this node neither votes nor serves, if that is so.
    pub fn quarantine(&self) -> Option<&str> {
        self.admission.quarantine.as_ref().map(|quarantine| quarantine.reason.as_str())
    }

    /// Whether a process of that node is sending heartbeats here, admitted or not.
    pub fn hears_any_run_of(&self, now: Duration, node: NodeId) -> bool {
        let mut runs = self.admission.strangers.range((node, 0)..=(node, u32::MAX));
        self.hears(now, node) || runs.any(|(_, stranger)| now < stranger.heard_at + STRANGER_SILENT_AFTER)
    }

    pub fn is_expelled(&self, node: NodeId) -> bool {
        self.admission.expelled.contains(&node)
    }
}

impl Replica {
    /// Whether the frame may be acted on.
    pub(super) fn admits(
        &self,
        state: &mut State,
        now: Duration,
        from: NodeId,
        address: &str,
        frame: &GroupFrame,
    ) -> bool {
        let GroupMessage::Heartbeat(heartbeat) = &frame.message else {
            return state.quarantine().is_none() && !state.is_expelled(from) && follow(state, from, frame.mark);
        };

        if heartbeat.standing.quarantine.is_some() && state.admission.untold.remove(&from).is_some() {
            let mut batch = Batch::default();
            log::put_meta(&mut batch, UNTOLD, &state.admission.untold);
            self.store_soon(state, batch);
        }
        let is_admitted = self.judge(state, now, from, frame.mark, heartbeat);
        if is_admitted {
            state.admission.strangers.remove(&(from, frame.mark.run));
            state.peers.change_address(from, address);
        } else {
            self.note_stranger(state, now, from, frame.mark.run, address);
        }
        is_admitted
    }

    fn judge(&self, state: &mut State, now: Duration, from: NodeId, mark: Mark, heartbeat: &Heartbeat) -> bool {
        let (me, standing) = (self.identity.id, &heartbeat.standing);
        if state.quarantine().is_some() {
            return false;
        }
        let is_expelled = state.is_expelled(from);
        let overrules = standing.expelled.contains(&me)
            && standing.quarantine.is_none()
            && standing.recovered_at > state.admission.recovered_at;
        if is_expelled && !overrules {
            return false;
        }
        if let Some(quarantine) = self.verdict_on_self(state, from, standing) {
            self.enter_quarantine(state, quarantine);
            return false;
        }
        assert!(!is_expelled, "a node that is overruled goes into quarantine");
        let told = standing.marks.get(&me).copied().unwrap_or_default();
        state.admission.confirmed.insert(from, told);

        // A run whose count is below the old one's has yet to sync, so a crash could still erase its name.
        let known = state.admission.lineage.peers.get(&from).copied().unwrap_or_default();
        if standing.confirmed.get(&me) == Some(&known) && mark.syncs >= known.syncs {
            state.admission.lineage.peers.insert(from, mark);
        }
        if standing.quarantine.is_some() || !follow(state, from, mark) {
            return false;
        }

        if let Some(difference) = self.difference_from(state, now, from, heartbeat) {
            self.enter_quarantine(state, self.dispute(from, &difference));
            return false;
        }
        if !standing.expelled.is_subset(&state.admission.expelled) {
            self.expel(state, standing.expelled.iter().copied());
        }
        self.note_recovery(state, standing.recovered_at);
        true
    }

    fn verdict_on_self(&self, state: &State, peer: NodeId, standing: &Standing) -> Option<Quarantine> {
        let (me, gid) = (self.identity.id, self.identity.gid);
        let reason = if standing.expelled.contains(&me) {
            format!(
                "replica group {gid} was recovered without it, as node {peer} reports; \
                 to use its machine again, start it on an empty data directory and run `henge admin add`"
            )
        } else if standing.marks.get(&me).is_some_and(|mark| !state.admission.lineage.has_passed(*mark)) {
            format!(
                "its data directory is an old or second copy: node {peer} has heard from node {me} in a state that this \
                 directory never reached; keep the directory until the group works without it, then start the node on \
                 an empty one, and run `henge admin replace`, or `henge admin add` if it is no longer listed"
            )
        } else if standing.quarantine.as_ref().is_some_and(|quarantine| quarantine.disputed == Some(me)) {
            return Some(self.dispute(peer, "that node found so"));
        } else {
            return None;
        };
        Some(Quarantine { reason, disputed: None })
    }

    fn dispute(&self, peer: NodeId, difference: &str) -> Quarantine {
        let gid = self.identity.gid;
        let reason = format!(
            "its log disagrees with node {peer}'s ({difference}), so each may hold writes that the other lacks; \
             run `henge admin recover {gid}` at the node whose history is to be kept"
        );
        Quarantine { reason, disputed: Some(peer) }
    }

    fn enter_quarantine(&self, state: &mut State, quarantine: Quarantine) {
        let mut batch = Batch::default();
        log::put_meta(&mut batch, QUARANTINE, &quarantine);
        state.admission.quarantine = Some(quarantine);
        state.admission.remind_at = Duration::ZERO;
        state.paxos.stand_aside();
        state.peers.forget_all();
        self.transport.set_quarantined(true);
        self.store_soon(state, batch);
    }

    pub(super) fn leave_quarantine(&self, state: &mut State) {
        let mut batch = Batch::default();
        batch.delete(Column::Meta, &[QUARANTINE]);
        state.admission.quarantine = None;
        self.transport.set_quarantined(false);
        self.store_soon(state, batch);
    }

    pub(super) fn expel(&self, state: &mut State, nodes: impl IntoIterator<Item = NodeId>) {
        let mut batch = Batch::default();
        for node in nodes {
            if state.admission.expelled.insert(node) {
                let address = state.peers.address(node, &state.paxos.view().configuration);
                state.admission.untold.extend(address.map(|address| (node, address.to_owned())));
            }
            state.peers.forget(node);
        }
        log::put_meta(&mut batch, EXPELLED, &state.admission.expelled);
        log::put_meta(&mut batch, UNTOLD, &state.admission.untold);
        self.store_soon(state, batch);
    }

    pub(super) fn note_recovery(&self, state: &mut State, at: Timestamp) {
        if at > state.admission.recovered_at {
            let mut batch = Batch::default();
            log::put_meta(&mut batch, RECOVERED_AT, &at);
            state.admission.recovered_at = at;
            self.store_soon(state, batch);
        }
    }

    /// Writes `batch`, and starts a sync without waiting for it.
    pub(super) fn store_soon(&self, state: &mut State, batch: Batch) {
        state.sync_waiters.push(tokio::sync::oneshot::channel().0);
        self.process_ready_with(state, batch, |_| {});
    }

    fn note_stranger(&self, state: &mut State, now: Duration, node: NodeId, run: u32, address: &str) {
        let is_another_heard = state.hears(now, node)
            && state.admission.lineage.peers.get(&node).is_some_and(|admitted| admitted.run != run);
        let stranger = state.admission.strangers.entry((node, run)).or_insert_with(|| {
            state.peers.beat_soon();
            Stranger { address: String::new(), first_heard_at: now, heard_at: now, is_reported: false }
        });
        address.clone_into(&mut stranger.address);
        stranger.heard_at = now;

        let overlap = OVERLAP_MAX * self.transport.stretch();
        if is_another_heard && now >= stranger.first_heard_at + overlap && !stranger.is_reported {
            stranger.is_reported = true;
            tracing::warn!("two processes claim to be node {node}; the second is ignored, and should be stopped");
        }
    }
}

/// Notes how far the peer has got, and returns true, if `mark` is of its admitted run.
fn follow(state: &mut State, peer: NodeId, mark: Mark) -> bool {
    let admitted = state.admission.lineage.peers.get_mut(&peer).filter(|admitted| admitted.run == mark.run);
    admitted.map(|admitted| admitted.syncs = admitted.syncs.max(mark.syncs)).is_some()
}
