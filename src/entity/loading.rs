//! The last step of a large commit: putting a shard's chunks into its rows, and freeing its tables.
//!
//! It needs nothing but what the replicas have stored, and every request may be repeated. So the transaction's own node
//! and recovery run this same code, and may do so at once.

use crate::Db;
use crate::progress::Tracker;
use crate::serve::{Answer, FetchChunk, FreeTables, Load, Origin, Piece, Refusal};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use henge_base::{ShardId, SqlState, Timestamp};
use henge_storage::codec::decode_compact;
use henge_storage::large;
use henge_storage::payload::Author;

/// Enough to keep the disks and links busy, and so few that other writers find room in the log.
pub(crate) const CHUNKS_IN_FLIGHT: usize = 3;

/// A large commit that has been decided.
pub(crate) struct Loading<'a> {
    pub db: &'a Db,
    pub author: Author,
    pub origin: Option<Origin>,
    pub committed_at: Timestamp,
    pub tracker: Tracker,
}

impl Loading<'_> {
    pub async fn finish_shard(&self, shard: ShardId) -> Answer<()> {
        let (group, mut loaded_through) = (large::group_in(shard), self.committed_at);
        let mut loads = FuturesUnordered::new();
        for number in 0.. {
            let fetch = FetchChunk { attempt: self.author.attempt, group: group.clone(), number };
            let Some(chunk) = self.db.ask(shard, &fetch).await? else { break };
            loads.push(self.load(decode_compact(&chunk)?));
            if loads.len() == CHUNKS_IN_FLIGHT {
                loaded_through = loaded_through.max(loads.next().await.expect("some are in flight")?);
            }
            tokio::task::yield_now().await;
        }
        while let Some(timestamp) = loads.next().await {
            loaded_through = loaded_through.max(timestamp?);
        }

        let free = FreeTables { author: self.author, group: group.clone(), loaded_through };
        self.db.scatter(&[(group, 1)], |_| free.clone()).await.map(drop)
    }

    /// Returns a time at or above the records that hold the writes.
    async fn load(&self, pieces: Vec<Piece>) -> Answer<Timestamp> {
        let (mut parts, mut latest) = (vec![pieces], Timestamp::ZERO);
        while let Some(pieces) = parts.pop() {
            let count = pieces.iter().map(|piece| piece.writes.len()).sum();
            let items: Vec<_> = pieces.iter().map(|piece| (piece.group.clone(), 1)).collect();
            let request = |batch: &[usize]| Load {
                author: self.author,
                origin: self.origin.clone(),
                committed_at: self.committed_at,
                pieces: batch.iter().map(|&item| pieces[item].clone()).collect(),
            };
            match self.db.scatter(&items, request).await {
                Ok(answers) => {
                    latest = answers.into_iter().map(|(_, timestamp)| timestamp).fold(latest, Timestamp::max);
                    self.tracker.add_done(count);
                }
                // The rows that it replaces are far wider than was thought, and it is too late to fail.
                Err(Refusal::Failed(error)) if error.code == SqlState::PROGRAM_LIMIT_EXCEEDED && count > 1 => {
                    parts.extend(halves(pieces));
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(latest)
    }
}

fn halves(mut pieces: Vec<Piece>) -> [Vec<Piece>; 2] {
    let second = match &mut pieces[..] {
        [Piece { group, part, writes }] => {
            vec![Piece { group: group.clone(), part: *part, writes: writes.split_off(writes.len() / 2) }]
        }
        _ => pieces.split_off(pieces.len() / 2),
    };
    [second, pieces]
}
