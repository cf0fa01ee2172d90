//! Committing a transaction that is too large for memory. `docs/design/large.md` argues why it is safe.
//!
//! It is a two-phase commit in which a *table intent* in each shard stands for all the writes that were spilled.
//!
//! 1. The table intents are prepared, and then the other writes as usual. From now on no one else reads or writes those
//!    tables. Older intents on them are waited out.
//! 2. The commit takes a timestamp, and checks its catalog and all its reads at that time.
//! 3. The spilled writes are merged, and stored in their shards' logs as *chunks*.
//! 4. An entry in the first shard decides it. From then on any node can finish the work.
//! 5. Shard by shard, the chunks are put into the rows, and the table intent is resolved (`loading`).
//!
//! Every statement waits while a change to the catalog is prepared. So a schema change prepares that only after step 3,
//! takes a later timestamp, and checks again, which is quick if its tables have not been written since step 2.

use super::Txn;
use super::commit::outcome_unknown;
use super::plan::{CommitPlan, RowSizes, weight_of};
use super::spill::Merge;
use super::writes::spilled_row;
use crate::catalog_snapshot::head_key;
use crate::loading::{CHUNKS_IN_FLIGHT, Loading};
use crate::progress::Stage;
use crate::serve::{
    Answer, AwaitRivals, Check, Decide, FreeSpace, Phase, Piece, PieceWrite, PointRead, Reads, Refusal, Resolve,
    StoreChunk,
};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use henge_base::scratch::{DISK_RESERVE_BYTES, disk_full};
use henge_base::{Oid, Result, Rule, ShardId, Timestamp, TxnId, err};
use henge_replica::Counter;
use henge_storage::codec::encode;
use henge_storage::key::group_of;
use henge_storage::large::{self, ANCHOR_PART, TABLES_PART};
use henge_storage::payload::{Author, Outcome};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A leader applies a chunk in one step, during which other writers wait.
const CHUNK_WEIGHT_MAX: usize = 2048;
const SPILLED_BYTES_PER_CHUNK_WEIGHT: usize = 256;

/// It makes a large commit some years older than any small one. Those then withdraw their intents when they meet its
/// own, and never hold a third writer up for as long as it takes.
const SENIORITY: u64 = 1 << 60;

/// A write is in the log twice, in a chunk and in the rows, and the log and the chunks are not all kept until the end.
const COPIES_OF_A_WRITE: u64 = 3;
/// What it replaces is in the log and in the history.
const COPIES_OF_A_REPLACED_ROW: u64 = 2;
/// For its group's state, the journal and the timeline.
const RECORD_BYTES_PER_WRITE: u64 = 64;

struct Attempt<'a> {
    txn: &'a Txn,
    plan: &'a CommitPlan,
    author: Author,
    /// The tables that it holds in each shard, with their roots.
    places: BTreeMap<ShardId, BTreeSet<(Oid, Oid)>>,
}

impl Txn {
    /// Once a commit is decided it must be finished, and a node whose disk is full stops. So it fails now if it would
    /// not fit. One that cannot be asked is passed over.
    pub(super) async fn require_disk_space(&self, plan: &CommitPlan) -> Result<()> {
        let (db, mut needed) = (self.db(), 0);
        for (table, layer) in plan.spilled.all() {
            let replaced = COPIES_OF_A_REPLACED_ROW * self.state().row_sizes.mean(table) as u64;
            needed += COPIES_OF_A_WRITE * layer.file_bytes as u64;
            needed += (replaced + RECORD_BYTES_PER_WRITE) * layer.count as u64;
        }

        // Nearly all of it may lie in one shard, so each replica group must have room for the whole.
        for gid in BTreeSet::from_iter(plan.spilled.places().keys().copied().map(db.owners())) {
            for member in db.members(gid).into_iter().filter(|member| !db.is_silent(gid, member.id)) {
                let free = db.ask_node(member.id, &FreeSpace).await.unwrap_or(u64::MAX);
                if free < needed + DISK_RESERVE_BYTES {
                    let (needed, free) = ((needed + DISK_RESERVE_BYTES) >> 20, free >> 20);
                    let error = disk_full(format_args!("at {} to commit this transaction", member.address));
                    return Err(
                        error.with_detail(format!("It needs about {needed} MiB there, and {free} MiB are free."))
                    );
                }
            }
        }
        Ok(())
    }

    /// A refusal means that the attempt had no effect.
    pub(super) async fn run_large_phases(&self, plan: &CommitPlan, author: Author) -> Answer<()> {
        let author = Author { priority: TxnId(author.priority.0.saturating_sub(SENIORITY)), ..author };
        let (db, attempt) = (self.db(), Attempt { txn: self, plan, author, places: plan.spilled.places() });
        let refusal = match attempt.prepare().await {
            Ok(commit_at) => {
                let (origin, wanted) = (Some(db.server().origin.clone()), Outcome::Committed(commit_at));
                let decide = Decide { author, origin, primary: plan.primary(), wanted };
                match db.decide(decide).await.map_err(|_| outcome_unknown())? {
                    Outcome::Committed(at) => return attempt.finish(at).await.map_err(|_| outcome_unknown().into()),
                    Outcome::Aborted => Refusal::Yield,
                }
            }
            Err(refusal @ (Refusal::NotReady | Refusal::NotOwner | Refusal::NotLeader | Refusal::Unknown)) => {
                // No one will decide to commit, so recovery aborts whatever was prepared.
                return Err(Refusal::Failed(refusal.into()));
            }
            Err(refusal) => refusal,
        };
        attempt.withdraw().await.ok();
        // No one can ask a removed node whether it is still at work, so recovery would abort every further attempt.
        if matches!(refusal, Refusal::Yield) && self.is_at_removed_node().await {
            return Err(err!(CANNOT_CONNECT_NOW, "this node has been removed from the cluster").into());
        }
        Err(refusal)
    }

    async fn is_at_removed_node(&self) -> bool {
        self.db().current_catalog().await.is_ok_and(|catalog| !catalog.lists(&self.db().replica().identity))
    }
}

impl Attempt<'_> {
    /// Steps 1 to 3. Returns the timestamp at which the attempt may commit.
    async fn prepare(&self) -> Answer<Timestamp> {
        let Self { txn, plan, author, .. } = *self;
        let (replica, (rows, catalog)) = (txn.db().replica(), plan.rows_and_catalog());
        txn.enter(Stage::Checking);
        txn.pause().await?;

        let held_from = self.hold_tables().await?;
        txn.prepare(plan, author, rows).await?;
        if replica.obeys(Rule::LargeCommitOutwaitsRivals) {
            self.await_rivals(held_from).await?;
        }

        // Each of those has moved this node's clock past what it found.
        replica.observe(txn.catalog_version());
        let (reads, checked_at) = ((&*plan.reads, &plan.spilled_reads), replica.next_timestamp());
        if catalog.is_empty() && replica.obeys(Rule::LargeCommitChecksCatalog) {
            self.check_catalog(checked_at).await?;
        }
        txn.check_many_reads(reads, Timestamp::ZERO, checked_at, Some(author)).await?;
        self.store_chunks().await?;
        if catalog.is_empty() {
            return Ok(checked_at);
        }

        txn.require_catalog_leaders(plan).await?;
        txn.prepare(plan, author, catalog).await?;
        let commit_at = replica.next_timestamp();
        txn.check_many_reads(reads, checked_at, commit_at, Some(author)).await?;
        Ok(commit_at)
    }

    /// The anchor, and then each shard's table intent.
    fn intents(&self) -> Vec<Piece> {
        let mut pieces = vec![Piece { group: self.plan.primary(), part: ANCHOR_PART, writes: Vec::new() }];
        for (shard, tables) in &self.places {
            let write = |(table, root): &(Oid, Oid)| PieceWrite {
                key: large::table_key(*shard, *table, *root),
                new: Some(Bytes::new()),
                expected: None,
            };
            let writes = tables.iter().map(write).collect();
            pieces.push(Piece { group: large::group_in(*shard), part: TABLES_PART, writes });
        }
        pieces
    }

    /// Returns a time at or above all that was proposed in ignorance of the table intents.
    async fn hold_tables(&self) -> Answer<Timestamp> {
        let (pieces, no_reads) = (self.intents(), Arc::new(Reads::default()));
        let items: Vec<_> = pieces.iter().map(|piece| (piece.group.clone(), 1 + piece.writes.len())).collect();
        let request = |batch: &[usize]| {
            let (phase, batch) = (Phase::Prepare { primary: self.plan.primary() }, batch.iter());
            let batch = batch.map(|&item| pieces[item].clone()).collect();
            self.txn.commit_request(self.author, phase, None, batch, no_reads.clone())
        };

        let replica = self.txn.db().replica();
        let clocks = self.txn.db().scatter(&items, request).await.map_err(|refusal| match refusal {
            Refusal::Outdated(clock) => {
                replica.observe(clock);
                Refusal::Yield
            }
            other => other,
        })?;
        let latest = clocks.iter().map(|(_, clock)| *clock).max().unwrap_or_default();
        replica.observe(latest);
        Ok(latest)
    }

    /// An intent that came first may commit at any later time, and its versions must lie below this commit's.
    async fn await_rivals(&self, at: Timestamp) -> Answer<()> {
        let (db, shards) = (self.txn.db(), Vec::from_iter(self.places.keys().copied()));
        let request = |batch: &[usize]| AwaitRivals {
            author: self.author,
            shards: batch.iter().map(|&item| shards[item]).collect(),
            at,
        };
        for (_, clock) in db.gather(shards.len(), |item| shards[item], request).await? {
            db.replica().observe(clock);
        }
        Ok(())
    }

    /// Checks the catalog like any other read. A change that commits later is simply after this transaction: if it reads
    /// these tables, it waits for their intents. So no schema change can abort the long work that follows.
    async fn check_catalog(&self, at: Timestamp) -> Answer<()> {
        let (catalog, owner) = (self.txn.state().catalog.clone(), self.txn.db().owners()(self.plan.primary().shard()));
        let keeper = catalog.directory.active().min_by_key(|gid| *gid != owner).expect("a cluster has a replica group");
        let reads =
            Reads { points: vec![PointRead::of_version(&head_key(keeper), catalog.version)], ranges: Vec::new() };
        let check = |reads| Check { reads, at, group: None, prepared: Some(self.author) };
        match self.txn.check_reads(&reads, check).await {
            Err(Refusal::Conflict) => Err(Refusal::StaleCatalog),
            answer => answer,
        }
    }

    async fn store_chunks(&self) -> Answer<()> {
        let (db, tracker) = (self.txn.db(), self.txn.enter(Stage::Storing));
        let (mut writes, sizes) = (self.plan.spilled.merge_all()?, self.txn.state().row_sizes.clone());
        let weight_max = (self.txn.spill_bytes() / SPILLED_BYTES_PER_CHUNK_WEIGHT).min(CHUNK_WEIGHT_MAX);
        let store = |request: StoreChunk| async move {
            db.scatter(&[(request.group.clone(), 1)], |_| request.clone()).await.map(drop)
        };

        let (mut storing, mut counts) = (FuturesUnordered::new(), BTreeMap::<ShardId, u32>::new());
        while let Some(shard) = writes.peek().map(|key| key.shard()) {
            let (pieces, count) =
                (next_chunk(&mut writes, shard, weight_max, &sizes)?, counts.entry(shard).or_default());
            let (group, bytes) = (large::group_in(shard), encode(&pieces).into());
            storing.push(store(StoreChunk { author: self.author, group, number: *count, bytes }));
            *count += 1;

            tracker.add_done(pieces.iter().map(|piece| piece.writes.len()).sum());
            if storing.len() == CHUNKS_IN_FLIGHT {
                storing.next().await.expect("some are in flight")?;
            }
            self.txn.pause().await?;
        }
        while let Some(stored) = storing.next().await {
            stored?;
        }
        assert!(counts.keys().eq(self.places.keys()), "a shard has chunks if and only if it has a table intent");
        Ok(())
    }

    /// Step 5. The catalog is resolved first, since every statement is waiting for it.
    async fn finish(&self, committed_at: Timestamp) -> Answer<()> {
        let Self { txn, plan, author, .. } = *self;
        let (db, (rows, catalog), tracker) = (txn.db(), plan.rows_and_catalog(), txn.enter(Stage::Applying));
        for pieces in [catalog, rows] {
            txn.resolve(plan, author, &Vec::from_iter(pieces), Outcome::Committed(committed_at)).await?;
        }

        let loading = Loading { db, author, origin: Some(db.server().origin.clone()), committed_at, tracker };
        for shard in self.places.keys() {
            loading.finish_shard(*shard).await?;
        }
        db.0.finished.lock().push((plan.primary(), author.attempt));
        db.replica().transport.counters.add(Counter::CommitsLarge, 1);
        Ok(())
    }

    async fn withdraw(&self) -> Answer<()> {
        let Self { txn, plan, author, .. } = *self;
        txn.resolve(plan, author, &Vec::from_iter(0..plan.pieces.len()), Outcome::Aborted).await?;

        let parts: Vec<_> = self.intents().into_iter().map(|piece| (piece.group, piece.part)).collect();
        let items: Vec<_> = parts.iter().map(|(group, _)| (group.clone(), 1)).collect();
        let request = |batch: &[usize]| {
            let parts = batch.iter().map(|&item| parts[item].clone()).collect();
            Resolve { author, origin: None, outcome: Outcome::Aborted, parts }
        };
        txn.db().scatter(&items, request).await.map(drop)
    }
}

/// Takes at least one write, which must be of `shard`.
fn next_chunk(writes: &mut Merge, shard: ShardId, weight_max: usize, sizes: &RowSizes) -> Result<Vec<Piece>> {
    let (mut pieces, mut weight) = (Vec::<Piece>::new(), 0);
    while weight <= weight_max && writes.peek().is_some_and(|key| key.shard() == shard) {
        let (key, value) = writes.take()?.expect("it has just been seen");
        if pieces.last().is_none_or(|last| last.group.as_bytes() != group_of(key.as_bytes())) {
            pieces.push(Piece { group: key.group(), part: 0, writes: Vec::with_capacity(1) });
            weight += 1;
        }
        weight += weight_of(key.as_bytes().len() + value.len() + sizes.mean(key.table()));
        let new = spilled_row(&value);
        pieces.last_mut().expect("one has been begun").writes.push(PieceWrite { key, new, expected: None });
    }
    Ok(pieces)
}
