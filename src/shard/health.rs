//! Finding out why a node cannot serve, so that it can say so.

use crate::Node;
use crate::readdress::follow_directory;
use henge_base::ShardId;
use henge_entity::Db;
use henge_entity::serve::Leaders;
use henge_storage::GroupKey;
use henge_storage::reserved::CONFIGS;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const CUT_OFF_FOR_MIN: Duration = Duration::from_secs(2);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Longer than a failover.
const SYSTEM_SHARD_AWAITED_FOR: Duration = Duration::from_secs(3);

impl Node {
    /// What keeps this node from serving, if an operator must act on it.
    pub fn complaint(&self) -> Option<String> {
        let quarantine = self.db().ok()?.replica().inspect(|state| state.quarantine().map(str::to_owned));
        quarantine.or_else(|| self.0.address_complaint.lock().clone())
    }

    /// Keeps the addresses in use current, and tries this node's own whenever it hears no majority.
    pub(super) async fn watch_addresses(self, db: Db) {
        let (replica, mut complain_at) = (db.replica(), Duration::ZERO);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let directory = &db.known_catalog().directory;
            follow_directory(&db, directory);

            let (now, id, address) = (db.env().monotonic(), replica.identity.id, replica.own_address());
            let is_cut_off = replica.inspect(|state| state.cut_off_for(now)) >= CUT_OFF_FOR_MIN;
            let is_lost = is_cut_off && directory.member(id).is_some() && !self.is_reached_at(&address).await;
            let complaint = is_lost.then(|| {
                format!(
                    "the cluster knows node {id} at {address}, and what is sent there does not reach this process; \
                     if the node has moved, run `henge admin readdress {address}=NEW`, and if another copy of it runs \
                     there, stop this one"
                )
            });
            if let Some(complaint) = complaint.as_ref().filter(|_| now >= complain_at) {
                tracing::error!("{complaint}");
                complain_at = now + COMPLAIN_EVERY;
            }
            *self.0.address_complaint.lock() = complaint;
        }
    }

    /// False if another replica group holds the system shard, and `watch_system_shard` finds it down. Sequences live
    /// there, so most inserts need it.
    pub fn reaches_system_shard(&self) -> bool {
        !self.0.misses_system_shard.load(Relaxed)
    }

    /// Runs for as long as the node does.
    pub async fn watch_system_shard(self) {
        let db = self.joined().await;
        let request = Leaders(vec![GroupKey::in_shard(ShardId::SYSTEM, CONFIGS, &[])]);
        loop {
            let patience = SYSTEM_SHARD_AWAITED_FOR * self.0.transport.stretch();
            let is_reached = db.holds(ShardId::SYSTEM)
                || matches!(tokio::time::timeout(patience, db.ask(ShardId::SYSTEM, &request)).await, Ok(Ok(_)));
            self.0.misses_system_shard.store(!is_reached, Relaxed);
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
