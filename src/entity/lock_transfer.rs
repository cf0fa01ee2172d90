//! Taking row locks along when a shard moves, so that their holders need not fail.
//!
//! The donor grants no lock in a shard that it has released, and the recipient none before it acquires it. In between,
//! the recipient copies the donor's locks. Their holders do not know of the copies, and never release them. A copy goes
//! as any lock of a finished transaction does: when a waiter or the sweep finds that its holder is gone.

use crate::Db;
use crate::serve::{InheritLocks, ListLocks, TxnStatus};
use futures::future::{BoxFuture, join_all};
use henge_base::{NodeId, ShardId};
use std::collections::BTreeSet;
use std::time::Duration;

/// No one can use the shards meanwhile, and a lost lock costs at worst a conflict.
const PATIENCE: Duration = Duration::from_secs(2);

impl Db {
    /// Copies the locks in `shards` from the `donors`, which have released them, to all who may lead here.
    pub fn inherit_locks(&self, donors: Vec<NodeId>, shards: Vec<ShardId>) -> BoxFuture<'_, ()> {
        let transfer = async move {
            let list = ListLocks(shards);
            let lists = join_all(donors.iter().map(|donor| self.ask_node(*donor, &list))).await;
            let mut locks: Vec<_> = lists.into_iter().flatten().flatten().collect();

            // A copy from an earlier move must not take the place of a lock that is in use.
            let holders: BTreeSet<_> = locks.iter().map(|lock| lock.holder).collect();
            let if_gone = |holder| async move { (self.status_of(holder).await == TxnStatus::Gone).then_some(holder) };
            let gone: BTreeSet<_> = join_all(holders.into_iter().map(if_gone)).await.into_iter().flatten().collect();
            locks.retain(|lock| !gone.contains(&lock.holder));

            if !locks.is_empty() {
                let (inherit, view) = (InheritLocks(locks), self.replica().view());
                join_all(view.roster.iter().map(|node| self.ask_node(*node, &inherit))).await;
            }
        };
        Box::pin(async move { tokio::time::timeout(PATIENCE, transfer).await.unwrap_or_default() })
    }
}
