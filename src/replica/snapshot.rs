//! What readers may know of the replica without taking its lock.
//!
//! Whenever the driver has written a batch, it publishes an immutable [`Snapshot`]. Every method here either gives the
//! answer that the locked path in `barrier` could have given during the call, or declines, and the caller takes the lock.
//!
//! A snapshot may be out of date as soon as it is loaded. Each of its claims survives that:
//!
//! - **Safe time** and the rows below it are published after they are written, and never change afterwards. Rows can only
//!   vanish, by a wipe or by expiry, and the snapshot carries the counts that expose both once the read has ended.
//! - **The lease** is a time on the monotonic clock, which the reader compares after it has loaded the snapshot. A node
//!   gives a lease up early by promising a higher view, so the driver withdraws it here before that promise leaves.
//! - **Newer writes** are not in the snapshot, but they are in the [stripes](crate::activity) before anyone can see them.

use crate::{Horizon, Replica, State};
use henge_base::{ShardId, Timestamp};
use henge_paxos::View;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(crate) struct Published {
    view: Arc<View>,
    facts: Facts,
}

/// The default lets no read pass.
#[derive(Clone, Copy, Default, PartialEq)]
struct Facts {
    leased_until: Duration,
    has_rows: bool,
    safe_time: Timestamp,
    /// At most safe time, and below every prepared write.
    settled_through: Timestamp,
    /// The highest mark of discarded history of any shard.
    discarded_through: Timestamp,
    catalog_version: Timestamp,
    is_catalog_settled: bool,
    removals: Removals,
}

/// How often rows have been taken away. If it differs after a read, some may have vanished during it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Removals {
    pub wipes: u64,
    pub expiries: u64,
}

impl Published {
    pub fn closed(view: Arc<View>) -> Self {
        Self { view, facts: Facts::default() }
    }
}

/// The replica as it was a moment ago. Load one for each question, and do not keep it.
pub struct Snapshot<'a> {
    replica: &'a Replica,
    published: arc_swap::Guard<Arc<Published>>,
}

impl Snapshot<'_> {
    pub fn view(&self) -> &Arc<View> {
        &self.published.view
    }

    pub fn safe_time(&self) -> Timestamp {
        self.published.facts.safe_time
    }

    pub fn catalog_version(&self) -> Timestamp {
        self.published.facts.catalog_version
    }

    pub fn removals(&self) -> Removals {
        self.published.facts.removals
    }

    /// `None` unless this node is leased and no change to the catalog can be under way.
    pub fn horizon(&self) -> Option<Horizon> {
        let (Published { view, facts }, activity) = (&**self.published, &self.replica.activity);

        // In this order. A schema change that the second load misses was heard of after the first, and so will commit
        // above `newest`.
        let newest = activity.heard().max(facts.safe_time);
        let is_settled = facts.is_catalog_settled && activity.catalog_heard().max(view.floor) <= facts.safe_time;

        let is_leased = self.replica.env.monotonic() < facts.leased_until;
        (is_settled && is_leased).then_some(Horizon { newest, catalog_version: facts.catalog_version })
    }

    /// At or above every entry of the group that this node has heard of, if it is on the roster.
    pub fn last_heard(&self, group: &[u8]) -> Timestamp {
        self.replica.activity.heard_in(group).max(self.view().floor)
    }

    /// Whether all that this node has heard of the group is applied, at or below safe time, and not merely prepared.
    pub fn is_quiet(&self, group: &[u8]) -> bool {
        self.last_heard(group).max(self.replica.table_intents_heard()) <= self.published.facts.settled_through
    }

    /// Whether the shard's rows are here, with their history back to `time`.
    pub fn has_history(&self, shard: ShardId, time: Timestamp) -> bool {
        let Published { view, facts } = &**self.published;
        let oldest = facts.safe_time.minus(self.replica.options.retention).max(facts.discarded_through);
        facts.has_rows && view.configuration.serves(shard) && time >= oldest
    }

    /// Whether nothing more can commit at or below `time`, in `group` or with none, anywhere.
    pub fn is_final(&self, time: Timestamp, group: Option<&[u8]>) -> bool {
        let facts = &self.published.facts;
        // The stripes speak for a group only while the node hears of all that is proposed.
        let is_quiet = |group| facts.leased_until > Duration::ZERO && self.is_quiet(group);
        time <= facts.settled_through || (time <= facts.safe_time && group.is_some_and(is_quiet))
    }
}

impl Replica {
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot { replica: self, published: self.published.load() }
    }

    /// Call it before messages leave, since one of them may be a promise that ends the lease.
    pub(super) fn withdraw_lost_lease(&self, state: &mut State) {
        let published = &mut state.published;
        let is_kept = state.paxos.is_active() && state.paxos.view().ballot == published.view.ballot;
        if !is_kept && published.facts.leased_until > Duration::ZERO {
            published.facts.leased_until = Duration::ZERO;
            self.published.store(Arc::new(published.clone()));
        }
    }

    /// Call it only when the store holds all that the state describes.
    pub(super) fn publish(&self, state: &mut State) {
        let view = state.paxos.view();
        let may_lease = state.paxos.is_active() && !state.has_failed;
        let facts = Facts {
            leased_until: if may_lease { state.holder.expires_at(view.ballot) } else { Duration::ZERO },
            has_rows: self.is_member_with_rows(state) && state.has_trustworthy_rows(),
            safe_time: state.safe_time(),
            settled_through: state.snapshot_time(),
            discarded_through: state.retention.discarded.highest_mark(),
            catalog_version: state.catalog_version(),
            is_catalog_settled: state.horizon().is_some(),
            removals: self.removals(),
        };
        if facts != state.published.facts || !Arc::ptr_eq(view, &state.published.view) {
            state.published = Published { view: view.clone(), facts };
            self.published.store(Arc::new(state.published.clone()));
        }
    }
}
