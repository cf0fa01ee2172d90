//! Leases, and the timestamp ceilings that travel with them.
//!
//! A lease lets a roster member answer current reads alone. It promises that no later view will start, and so that no
//! write will become visible without this member's knowledge, before the lease has run out.
//!
//! 1. Each heartbeat of a roster member asks for a lease in its view.
//! 2. A peer grants it if that view is the one that it has installed, and it has promised no higher one.
//! 3. The holder has the lease until the latest time that the grants of a majority reach.
//! 4. A peer's promise to a candidate says how long its grants have left to run. The candidate's majority overlaps
//!    the holder's, so it learns of the lease, and waits for it to end unless the holder has promised too.
//!
//! A holder counts its lease from when it asked. A granter counts from when it answered, and for longer, to allow for
//! clocks that run at different rates. Both use their monotonic clocks. Grants are not stored: a granter that restarts
//! assumes that it had just granted everyone a lease.
//!
//! A *ceiling* does for timestamps what the lease does for real time. A holder announces no time above the ceiling
//! that a majority has stored for it. A view that starts without the holder starts above that ceiling, so what was read
//! at an announced time stays true. The time of day only suggests which ceiling to ask for, and any would be safe.

use henge_base::{NodeId, Timestamp};
use henge_paxos::{Ballot, Configuration, Obligations};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

pub const LEASE: Duration = Duration::from_millis(1000);

/// Safe while no two monotonic clocks differ in rate by more than a tenth.
pub const LEASE_FOR_GRANTER: Duration = Duration::from_millis(1100);

/// A failover pushes timestamps this far ahead of the wall clock, less the time that it takes.
const CEILING_AHEAD_OF_WALL: Duration = Duration::from_millis(1000);
const CEILING_RENEWED_WITHIN: Duration = Duration::from_millis(500);

/// A clock that is ahead of the wall moves by a microsecond an event, so a little room lasts long.
const CEILING_AHEAD_OF_CLOCK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRequest {
    pub view: Ballot,
    /// On the holder's clock.
    pub asked_at: Duration,
    pub ceiling: Timestamp,
}

/// The request that it answers, with the ceiling that the granter has made durable.
pub type Grant = LeaseRequest;

#[derive(Clone, Debug, Default)]
pub struct Holder {
    view: Ballot,
    grants: BTreeMap<NodeId, (Duration, Timestamp)>,
    expires_at: Duration,
    ceiling: Timestamp,
    wanted_ceiling: Timestamp,
}

impl Holder {
    /// `wall` is the group's time, and `clock` the node's newest timestamp. A ceiling costs every peer a sync, so the
    /// same one is asked for until one of those comes near it.
    pub fn request(&mut self, view: Ballot, now: Duration, wall: Timestamp, clock: Timestamp) -> LeaseRequest {
        if view != self.view {
            *self = Self { view, wanted_ceiling: self.wanted_ceiling, ..Self::default() };
        }
        if self.wanted_ceiling < wall.plus(CEILING_RENEWED_WITHIN) || self.is_running_out(clock) {
            self.wanted_ceiling = wall.plus(CEILING_AHEAD_OF_WALL).max(clock.plus(CEILING_AHEAD_OF_CLOCK));
        }
        LeaseRequest { view, asked_at: now, ceiling: self.wanted_ceiling }
    }

    /// Whether the clock is so near the ceiling that a higher one should be asked for now.
    pub fn is_running_out(&self, clock: Timestamp) -> bool {
        self.wanted_ceiling < clock.plus(CEILING_AHEAD_OF_CLOCK / 2)
    }

    pub fn on_grant(&mut self, holder: NodeId, configuration: &Configuration, from: NodeId, grant: Grant) {
        if grant.view != self.view {
            return;
        }

        // Grants may arrive late or twice. Each counts from when it was asked for, so none can stretch the lease.
        let (expires_at, ceiling) = self.grants.entry(from).or_default();
        *expires_at = (*expires_at).max(grant.asked_at + LEASE);
        *ceiling = (*ceiling).max(grant.ceiling);

        let granted = |node| self.grants.get(&node).copied().unwrap_or_default();
        self.expires_at = configuration.agreed(|node| granted(node).0);
        // The holder's own copy is where its clock resumes after a restart.
        self.ceiling = configuration.agreed(|node| granted(node).1).min(granted(holder).1);
    }

    pub fn is_valid(&self, view: Ballot, now: Duration) -> bool {
        view == self.view && now < self.expires_at
    }

    /// When the lease in `view` ends, on the holder's monotonic clock.
    pub fn expires_at(&self, view: Ballot) -> Duration {
        if view == self.view { self.expires_at } else { Duration::ZERO }
    }

    pub fn ceiling(&self, view: Ballot) -> Timestamp {
        if view == self.view { self.ceiling } else { Timestamp::ZERO }
    }
}

pub type Ceilings = BTreeMap<NodeId, Timestamp>;

#[derive(Clone, Debug)]
pub struct Granter {
    granted_until: BTreeMap<NodeId, Duration>,
    forgotten_until: Duration,
    ceilings: Ceilings,
    durable_ceilings: Ceilings,
    /// Requests to answer again once their ceilings are durable.
    unsynced: Vec<(NodeId, LeaseRequest)>,
}

impl Granter {
    /// `forgotten_until` is when a lease granted just before this process started would end.
    pub fn resume(ceilings: Ceilings, forgotten_until: Duration) -> Self {
        Self {
            granted_until: BTreeMap::new(),
            forgotten_until,
            ceilings,
            durable_ceilings: Ceilings::new(),
            unsynced: Vec::new(),
        }
    }

    /// The caller has checked that the request's view is the one installed and promised here.
    pub fn grant(&mut self, now: Duration, holder: NodeId, request: LeaseRequest) -> Grant {
        self.granted_until.insert(holder, now + LEASE_FOR_GRANTER);

        // The lease must not wait for the disk, so it leaves now with the old ceiling, and again after the sync.
        let durable = self.durable_ceilings.get(&holder).copied().unwrap_or_default();
        if request.ceiling > durable {
            let ceiling = self.ceilings.entry(holder).or_default();
            *ceiling = request.ceiling.max(*ceiling);
            self.unsynced.retain(|(node, _)| *node != holder);
            self.unsynced.push((holder, request));
        }
        Grant { ceiling: durable, ..request }
    }

    pub fn wants_disk(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// The ceilings to store, and the grants to hand to `end_sync` and send once they are synced.
    pub fn begin_sync(&mut self) -> (&Ceilings, Vec<(NodeId, Grant)>) {
        (&self.ceilings, std::mem::take(&mut self.unsynced))
    }

    pub fn end_sync(&mut self, grants: &[(NodeId, Grant)]) {
        for (holder, grant) in grants {
            let durable = self.durable_ceilings.entry(*holder).or_default();
            *durable = grant.ceiling.max(*durable);
        }
    }

    /// What a candidate must respect before its view starts.
    pub fn obligations(&self, now: Duration) -> Obligations {
        Obligations {
            leases: self.granted_until.iter().map(|(node, until)| (*node, until.saturating_sub(now))).collect(),
            forgotten_leases: self.forgotten_until.saturating_sub(now),
            ceilings: self.ceilings.iter().map(|(node, ceiling)| (*node, *ceiling)).collect(),
        }
    }
}
