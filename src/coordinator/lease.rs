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
//! On slow machines a holder asks for a *stretched* lease, some times the usual length. A granter gives no more than the
//! stretch that it has stored, and after a restart it assumes a lease of that length. It stores a lower one only once
//! that covers all that is left of its grants. So any stretch is safe, and nodes need not agree on one.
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
    /// How many times [`LEASE`] it is to last.
    pub stretch: u32,
}

/// The request that it answers, with the ceiling and the stretch that the granter has made durable.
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
        LeaseRequest { view, asked_at: now, ceiling: self.wanted_ceiling, stretch: 1 }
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
        *expires_at = (*expires_at).max(grant.asked_at + LEASE * grant.stretch);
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
    /// The least stretch that covers what was left of every grant when the last was made.
    outstanding_stretch: u32,
    /// The most that the unsynced requests ask for.
    wanted_stretch: u32,
    syncing_stretch: u32,
    /// At most what a restart could find.
    durable_stretch: u32,
    /// Requests to answer again once their ceilings and stretches are durable.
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
            outstanding_stretch: 1,
            wanted_stretch: 1,
            syncing_stretch: 1,
            durable_stretch: 1,
            unsynced: Vec::new(),
        }
    }

    /// The caller has checked that the request's view is the one installed and promised here.
    pub fn grant(&mut self, now: Duration, holder: NodeId, request: LeaseRequest) -> Grant {
        let stretch = request.stretch.min(self.durable_stretch);
        let until = self.granted_until.entry(holder).or_default();
        *until = (*until).max(now + LEASE_FOR_GRANTER * stretch);

        let last_end = self.granted_until.values().copied().fold(self.forgotten_until, Duration::max);
        self.outstanding_stretch = (last_end - now).as_nanos().div_ceil(LEASE_FOR_GRANTER.as_nanos()) as u32;

        // The lease must not wait for the disk, so it leaves now with the old ceiling, and again after the sync.
        let durable = self.durable_ceilings.get(&holder).copied().unwrap_or_default();
        if request.ceiling > durable || request.stretch > stretch {
            let ceiling = self.ceilings.entry(holder).or_default();
            *ceiling = request.ceiling.max(*ceiling);
            self.unsynced.retain(|(node, _)| *node != holder);
            self.unsynced.push((holder, Grant { stretch, ..request }));
            self.wanted_stretch = self.wanted_stretch.max(request.stretch);
        }
        Grant { ceiling: durable, stretch, ..request }
    }

    pub fn wants_disk(&self) -> bool {
        !self.unsynced.is_empty()
    }

    /// The grants to hand to `end_sync` and send once they are synced, and, if there are any, what to store for them.
    pub fn begin_sync(&mut self) -> (&Ceilings, u32, Vec<(NodeId, Grant)>) {
        if !self.unsynced.is_empty() {
            self.syncing_stretch = std::mem::replace(&mut self.wanted_stretch, 1).max(self.outstanding_stretch);
            self.durable_stretch = self.durable_stretch.min(self.syncing_stretch);
        }
        (&self.ceilings, self.syncing_stretch, std::mem::take(&mut self.unsynced))
    }

    /// The grants keep the stretch that was given at first. The next request gets the longer one.
    pub fn end_sync(&mut self, grants: &[(NodeId, Grant)]) {
        for (holder, grant) in grants {
            self.durable_stretch = self.syncing_stretch;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The power may fail at any moment, and leave either the stretch that was synced or the one being synced.
    #[test]
    fn whatever_a_restart_finds_covers_every_grant() {
        let mut granter = Granter::resume(Ceilings::new(), Duration::ZERO);
        let (mut stored, mut syncing, mut last_end, mut longest) = (1, None, Duration::ZERO, 1);
        for step in 0..900_u32 {
            let now = Duration::from_millis(50) * step;
            let stretch = [1, 8, 1, 3, 16, 1, 1, 1, 1][step as usize / 100];
            let ceiling = Timestamp(u64::from(step / 7 + 1));
            let request = LeaseRequest { view: Ballot::default(), asked_at: now, ceiling, stretch };
            let mut grants = vec![granter.grant(now, (step % 3) as NodeId, request)];
            match syncing.take_if(|_| step % 4 == 0) {
                Some((stretch, synced)) => {
                    let synced: Vec<_> = synced;
                    granter.end_sync(&synced);
                    grants.extend(synced.into_iter().map(|(_, grant)| grant));
                    stored = stretch;
                }
                None if syncing.is_none() && granter.wants_disk() => {
                    let (_, stretch, unsynced) = granter.begin_sync();
                    syncing = Some((stretch, unsynced));
                }
                None => {}
            }

            for grant in grants {
                last_end = last_end.max(grant.asked_at + LEASE_FOR_GRANTER * grant.stretch);
                longest = longest.max(grant.stretch);
            }
            let found = syncing.as_ref().map_or(stored, |(stretch, _)| stored.min(*stretch));
            assert!(now + LEASE_FOR_GRANTER * found >= last_end, "at step {step}");
        }
        assert_eq!((longest, stored), (16, 1));
    }
}
