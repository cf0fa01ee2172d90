//! Giving locks back before the transaction ends, at READ COMMITTED.
//!
//! Statements are numbered, and both the transaction and the leader know which one first took each lock. A statement
//! locks all that it writes, and pins all that it refers to, before it ends. So once the work of the later statements
//! is undone, nothing that is left rests on their locks.
//!
//! A serializable transaction keeps its locks. Its client has seen those rows, so a rival's write would abort it.

use super::{Savepoint, Txn};
use crate::locks::WhichLocks;
use crate::serve::ReleaseSome;
use futures::future::{BoxFuture, join_all};

impl Txn {
    /// Between statements, after [`Self::rollback_to`] the same savepoint: frees the rows that were locked since.
    pub fn unlock_since(&self, savepoint: &Savepoint) -> BoxFuture<'_, ()> {
        let first = savepoint.statement + 1;
        Box::pin(async move {
            if !self.forgets_reads() || self.state().statement.number < first {
                return;
            }
            {
                let state = &mut *self.state();
                self.forget_statement(state);
                state.kept.forget_locks_from(first);
            }
            self.release_at_leaders(WhichLocks::FromStatement(first)).await;
        })
    }

    /// It waits for the answers, or a release could overtake the next request for the same lock. A leader that is
    /// missed keeps the locks until the transaction ends.
    pub(super) async fn release_at_leaders(&self, which: WhichLocks) {
        let (nodes, request) = (self.state().lock_nodes.clone(), ReleaseSome { txn: self.id(), which });
        join_all(nodes.iter().map(|node| self.db().ask_node(*node, &request))).await;
    }
}
