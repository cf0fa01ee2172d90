//! What replicas and leaders answer for a large commit. `txn::large` has the protocol.

use super::leader::{Origin, RecordBuilder, visible};
use super::prefetch::Prefetch;
use super::{Answer, Halt, Operation, PATIENCE, Piece, Refusal, Resolve, ShardServer};
use bytes::Bytes;
use henge_base::{Oid, Rule, ShardId, Timestamp, TxnId};
use henge_replica::{Interest, Proposal, State};
use henge_storage::large::{self, TABLES_PART};
use henge_storage::payload::{Action, Author, Intent, Outcome, Write};
use henge_storage::{Column, GroupKey, StorageEngine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

impl ShardServer {
    /// Waits until every table intent that this node has heard of is applied here, or is known to be dropped.
    pub(super) fn require_table_intents_applied(&self, state: &mut State) -> Result<(), Halt> {
        let heard = self.replica.table_intents_heard();
        if heard <= state.safe_time() || !self.replica.obeys(Rule::TableIntentsAreAwaited) {
            return Ok(());
        }
        // Asking may apply records, so the caller's check starts again even if the time has now come.
        self.replica.has_reached(state, heard);
        Err(Halt::WaitFor(Interest::Time(heard, None), Refusal::Busy))
    }

    /// Waits until the shards are here, with all that was proposed up to `time`.
    fn require_shards_through(
        &self,
        state: &mut State,
        shards: &BTreeSet<ShardId>,
        time: Timestamp,
    ) -> Result<(), Halt> {
        shards.iter().try_for_each(|shard| self.require_shard(state, *shard))?;
        self.require_time(state, time, None)
    }
}

/// Each table that other attempts had prepared a write to by `at`, with one such intent. A table may come many times.
fn rivals<'a>(
    state: &'a State,
    own: Option<TxnId>,
    shards: &'a BTreeSet<ShardId>,
    at: Timestamp,
) -> impl Iterator<Item = (Oid, &'a Intent)> {
    let of_others = state.intents().all().filter(move |intent| Some(intent.author.attempt) != own);
    let in_the_way = of_others.filter(move |intent| intent.prepared_at <= at && shards.contains(&intent.group.shard()));
    in_the_way.flat_map(|intent| intent.writes.iter().map(move |write| (write.key.table(), &**intent)))
}

/// Waits until nothing that was prepared before the author's table intents is left on their tables.
#[derive(Serialize, Deserialize)]
pub struct AwaitRivals {
    pub author: Author,
    pub shards: BTreeSet<ShardId>,
    /// Whatever was proposed in ignorance of the table intents is no later than this.
    pub at: Timestamp,
}

impl Operation for AwaitRivals {
    /// A time at or above every version that those tables have.
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        let wait = |state: &mut State| {
            server.require_shards_through(state, &self.shards, self.at)?;
            let is_in_the_way = |(table, rival): &(Oid, &Intent)| {
                let own = state.intents().get(self.author.attempt, &large::group_in(rival.group.shard()), TABLES_PART);
                own.is_some_and(|own| own.holds_table(*table))
            };
            match rivals(state, Some(self.author.attempt), &self.shards, self.at).find(is_in_the_way) {
                Some((_, rival)) if rival.author.priority < self.author.priority => Err(Refusal::Yield.into()),
                Some((_, rival)) => Err(Halt::behind(&rival.group)),
                None => Ok(state.clock()),
            }
        };
        server.when_possible(wait).await
    }
}

/// Finds for each table a time at or above all its writes in some shards, up to `at`.
#[derive(Serialize, Deserialize)]
pub struct LastWrites {
    pub shards: BTreeSet<ShardId>,
    pub tables: Vec<Oid>,
    pub at: Timestamp,
    /// The attempt whose intents do not count.
    pub own: Option<TxnId>,
}

impl Operation for LastWrites {
    type Output = Vec<Timestamp>;

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let find = |state: &mut State| {
            server.require_lease(state)?;
            server.require_shards_through(state, &self.shards, self.at)?;
            let prepared: BTreeSet<_> =
                rivals(state, self.own, &self.shards, self.at).map(|(table, _)| table).collect();
            let time =
                |table: &Oid| if prepared.contains(table) { Timestamp::MAX } else { state.last_write_to(*table) };
            Ok(self.tables.iter().map(time).collect())
        };
        server.when_possible(find).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreChunk {
    pub author: Author,
    pub group: GroupKey,
    pub number: u32,
    /// The encoding of some [`Piece`]s, all of the group's shard.
    pub bytes: Bytes,
}

impl Operation for StoreChunk {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        let store = |state: &mut State| {
            server.require_leader(state, [&self.group])?;
            server.require_room(state)?;
            if state.intents().get(self.author.attempt, &self.group, TABLES_PART).is_none() {
                // The attempt's node was taken for dead.
                return Err(Refusal::Yield.into());
            }
            let mut record = RecordBuilder::new(server, state, self.author, None);
            record.add(state, &self.group, Action::Chunk { number: self.number, bytes: self.bytes.clone() }, None)?;
            Ok(record.propose(state))
        };
        visible(server.when_possible(store).await?).await
    }
}

/// A current read of one chunk. There is none past the last, nor any once the table intent is resolved.
#[derive(Serialize, Deserialize)]
pub struct FetchChunk {
    pub attempt: TxnId,
    pub group: GroupKey,
    pub number: u32,
}

impl Operation for FetchChunk {
    type Output = Option<Bytes>;

    async fn serve(&self, server: &ShardServer) -> Answer<Option<Bytes>> {
        let key = large::chunk_key(&self.group, self.attempt, self.number);
        let read = || {
            let gate = |state: &mut State| server.require_shard(state, self.group.shard());
            server.read_rows(gate, |engine: &dyn StorageEngine, ()| Ok(engine.get(Column::Chunks, &key)?))
        };

        // A chunk never changes, so only its absence needs a replica that is up to date.
        if let Some(chunk) = read().await? {
            return Ok(Some(chunk));
        }
        server.when_possible(|state| server.require_lease(state)).await?;
        server.replica.when_current(&self.group, PATIENCE, |_| Some(())).await.ok_or(Refusal::Busy)?;
        read().await
    }
}

/// Puts writes of a committed attempt into the rows. It may be repeated, by any node and at any time.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub author: Author,
    pub origin: Option<Origin>,
    pub committed_at: Timestamp,
    /// All of one shard.
    pub pieces: Vec<Piece>,
}

impl Operation for Load {
    /// A time at or above that of every record that holds these writes.
    type Output = Timestamp;

    async fn serve(&self, server: &ShardServer) -> Answer<Timestamp> {
        let keys = self.pieces.iter().flat_map(|piece| &piece.writes).map(|write| &write.key);
        let load = |state: &mut State, stored: &Prefetch| self.propose(server, state, stored);
        let (timestamp, proposal) = server.when_possible_with(Prefetch::default().with_writes(keys), load).await?;
        visible(proposal).await.map(|()| timestamp)
    }
}

impl Load {
    fn propose(
        &self,
        server: &ShardServer,
        state: &mut State,
        stored: &Prefetch,
    ) -> Result<(Timestamp, Proposal), Halt> {
        server.require_leader(state, self.pieces.iter().map(|piece| &piece.group))?;
        server.require_room(state)?;

        // The table intent goes only when all is loaded. One that is later than the commit came from a repeated message.
        let guard = large::group_in(self.pieces[0].group.shard());
        let intent = state.intents().get(self.author.attempt, &guard, TABLES_PART);
        if intent.is_none_or(|intent| intent.prepared_at > self.committed_at) {
            return Ok((state.clock(), server.replica.after_queue(state)));
        }
        if self.meets_read_lock(server, state) {
            return Err(Halt::Wait(Refusal::Busy));
        }

        state.observe(self.committed_at);
        let mut record = RecordBuilder::new(server, state, self.author, self.origin.as_ref());
        let mut places = 0..;
        for piece in &self.pieces {
            let mut writes = Vec::with_capacity(piece.writes.len());
            for (write, place) in piece.writes.iter().zip(&mut places) {
                // A later version is possible only if this node is the last to hear that the intent is resolved.
                let old = stored.replaced(state, place);
                if old.written_at < self.committed_at && (old.value.is_some() || write.new.is_some()) {
                    writes.push(Write { key: write.key.clone(), new: write.new.clone(), old });
                }
            }
            if !writes.is_empty() {
                record.add(state, &piece.group, Action::Load { committed_at: self.committed_at, writes }, None)?;
            }
        }
        Ok((record.timestamp, record.propose(state)))
    }

    /// Such a lock is from before the table intent. Its commit must end while that intent still turns its shares away.
    fn meets_read_lock(&self, server: &ShardServer, state: &State) -> bool {
        let mut all = server.read_locks.lock();
        let locks = all.in_view(state.view().ballot);
        let mut is_locked = |piece: &Piece| {
            piece.writes.iter().any(|write| locks.against_write(&piece.group, &write.key, true).is_some())
        };
        self.pieces.iter().any(&mut is_locked)
    }
}

/// Resolves a table intent whose writes are all loaded.
#[derive(Clone, Serialize, Deserialize)]
pub struct FreeTables {
    pub author: Author,
    pub group: GroupKey,
    /// At or above every record that loaded some.
    pub loaded_through: Timestamp,
}

impl Operation for FreeTables {
    type Output = ();

    async fn serve(&self, server: &ShardServer) -> Answer<()> {
        // Other leaders proposed some of those. Every replica applies a record after all that its leader had applied.
        if server.replica.obeys(Rule::TablesAreFreedLast) {
            let shards = BTreeSet::from([self.group.shard()]);
            server.when_possible(|state| server.require_shards_through(state, &shards, self.loaded_through)).await?;
        }
        // Its keys are never rows, so it is discarded whatever the outcome.
        let parts = vec![(self.group.clone(), TABLES_PART)];
        Resolve { author: self.author, origin: None, outcome: Outcome::Aborted, parts }.serve(server).await
    }
}

/// Asks a node how much room its disk has.
#[derive(Serialize, Deserialize)]
pub struct FreeSpace;

impl Operation for FreeSpace {
    type Output = u64;

    async fn serve(&self, server: &ShardServer) -> Answer<u64> {
        Ok(server.env().free_disk_bytes())
    }
}
