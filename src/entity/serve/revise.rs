//! Committing a lone update of one row at another node, which works the new row out again if the old one has changed.
//!
//! A statement such as `UPDATE counter SET n = n + 1 WHERE id = 5` is run on its client's node, and its commit is sent to
//! the row's leader. If the row is busy it will have changed by then. A second try would take the row's lock, and hold up
//! every other writer for a round trip. So the commit brings a *revision*: a recipe that makes the new row from any
//! version of the old one. The leader applies it to the latest version, and commits the result in the usual way.
//!
//! This is safe because the transaction has read nothing else, and its client learns only that one row was updated. The
//! outcome is therefore that of running the whole statement at the leader. If the recipe gives no row, as when the
//! statement would now fail or match nothing, the commit is refused as a conflict and the statement runs again.

use super::{Answer, Commit, Lock, Operation, Piece, PieceWrite, Refusal, ShardServer};
use crate::locks::LockMode;
use bytes::Bytes;
use henge_base::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Revise {
    /// It takes one round, and has one write and no other read.
    pub commit: Commit,
    /// The spec of a [`Pushdown`](super::Pushdown) that is shown the old row, and gives the new one as its summary.
    pub revision: Bytes,
}

impl Operation for Revise {
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        let answer = self.lock_and_commit(server).await;
        // A commit that is proposed releases the lock itself. The sender knows nothing of it.
        if answer.is_err() {
            server.release_locks(self.commit.author.txn);
        }
        answer
    }
}

impl Revise {
    async fn lock_and_commit(&self, server: &ShardServer) -> Answer<Timestamp> {
        let Commit { author, origin, phase, catalog_version, view, pieces, reads } = &self.commit;
        let [Piece { group, part, writes }] = &pieces[..] else { return Err(Refusal::Conflict) };
        let [PieceWrite { key, new, expected }] = &writes[..] else { return Err(Refusal::Conflict) };

        // The lock keeps the leader's own writers from changing the row again. The commit does not rely on it.
        let (keys, mode) = (vec![key.clone()], LockMode::Write);
        let lock = Lock {
            statement: 0,
            txn: author.txn,
            keys,
            mode,
            may_wait: true,
            speculative: true,
            read_at: Timestamp::ZERO,
        };
        let locked = lock.serve(server).await?;
        if Some(locked.catalog_version) != *catalog_version {
            return Err(Refusal::StaleCatalog);
        }

        let latest = &locked.versions[0];
        let new = if Some(latest.stamp()) == *expected {
            new.clone()
        } else {
            Some(latest.value.as_ref().and_then(|row| self.revised(server, row)).ok_or(Refusal::Conflict)?)
        };
        let writes = vec![PieceWrite { key: key.clone(), new, expected: Some(latest.stamp()) }];
        let commit = Commit {
            author: *author,
            origin: origin.clone(),
            phase: phase.clone(),
            catalog_version: *catalog_version,
            view: *view,
            pieces: vec![Piece { group: group.clone(), part: *part, writes }],
            reads: reads.clone(),
        };
        commit.serve(server).await
    }

    fn revised(&self, server: &ShardServer, old: &[u8]) -> Option<Bytes> {
        let mut pushdown = server.pushdown_factory.get()?(server, &self.revision)?;
        pushdown.lets_through(old);
        pushdown.summary().ok().filter(|new| !new.is_empty())
    }
}
