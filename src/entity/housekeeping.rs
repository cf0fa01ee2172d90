//! Background work: finishing what dead nodes left, and letting go of what no one needs.

use crate::Db;
use crate::loading::Loading;
use crate::progress::Stage;
use crate::router::BATCH_WEIGHT_MAX;
use crate::serve::{
    Abandon, Answer, Decide, FindIntents, Forget, HasEnded, Resolve, STAGING_PART, Status, TxnStatus, Verdict,
};
use futures::future::join_all;
use henge_base::{Rule, TxnId};
use henge_replica::Counter;
use henge_storage::GroupKey;
use henge_storage::payload::{Author, Intent, Outcome, decisions_in};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const RECOVER_EVERY: Duration = Duration::from_millis(300);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);
const ROUNDS_PER_SWEEP: u32 = 10;

/// Locks that no one waits for are checked only after this long.
const LOCK_SUSPICIOUS_AFTER: Duration = Duration::from_secs(30);

impl Db {
    /// A node that does not answer is taken for dead. If it is not, its transaction merely fails.
    pub(super) async fn status_of(&self, txn: TxnId) -> TxnStatus {
        self.ask_node(txn.node(), &Status(txn)).await.unwrap_or(TxnStatus::Gone)
    }

    /// Looks into every attempt whose intents are still here after a whole round.
    pub(super) async fn keep_recovering(self) {
        let mut seen_before = BTreeSet::new();
        let recovering = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
        loop {
            tokio::time::sleep(RECOVER_EVERY).await;
            // Here, since this loop never waits for a node that it may have wrongly given up on.
            self.check_on_suspects();
            self.check_on_read_locks();
            let seen = if self.is_housekeeper() {
                self.replica().inspect(|state| state.intents().attempts().collect())
            } else {
                BTreeSet::new()
            };
            self.note_successors();
            for &attempt in seen.intersection(&seen_before).filter(|attempt| recovering.lock().insert(**attempt)) {
                let (db, recovering) = (self.clone(), recovering.clone());
                self.env().spawn(Box::pin(async move {
                    if let Err(refusal) = db.recover(attempt).await {
                        tracing::debug!(%attempt, ?refusal, "cannot finish an abandoned commit yet");
                    }
                    recovering.lock().remove(&attempt);
                }));
            }
            seen_before = seen;
        }
    }

    fn note_successors(&self) {
        let mut groups = self.prepared_directory().map(|directory| directory.config.groups).unwrap_or_default();
        // A join may yet be aborted, and its GID go to other nodes.
        groups.retain(|gid, _| self.known_catalog().is_kept_by(*gid));
        self.routes().successors = groups;
    }

    async fn recover(&self, attempt: TxnId) -> Answer<()> {
        if self.status_of(attempt).await != TxnStatus::Gone {
            return Ok(());
        }
        let intents: Vec<Arc<Intent>> = self.replica().inspect(|state| {
            let of_rows =
                state.intents().all().filter(|intent| intent.author.attempt == attempt && intent.part != STAGING_PART);
            of_rows.filter(|intent| state.serves(intent.group.shard())).cloned().collect()
        });
        let Some(first) = intents.first() else { return Ok(()) };
        let (author, primary) = (&first.author, &first.primary);
        // The primary may be in a group that only the last change names, and a prepared one stops the usual refresh.
        let version = self.replica().inspect(|state| state.catalog_version());
        tokio::time::timeout(RECOVER_EVERY, self.catalog_from(self.replica().identity.gid, version)).await.ok();
        let outcome = self.outcome_of_abandoned(*author, primary).await?;

        // An intent later than its commit came from a repeated message, and has no chunks.
        let must_load = |intent: &&Arc<Intent>| {
            let is_committed = matches!(outcome, Outcome::Committed(at) if intent.prepared_at <= at);
            is_committed && intent.is_table_intent() && self.replica().obeys(Rule::RecoveryLoadsChunks)
        };
        let (to_load, intents): (Vec<_>, Vec<_>) = intents.iter().partition(must_load);
        let items: Vec<_> = intents.iter().map(|intent| (intent.group.clone(), intent.writes.len())).collect();
        let resolve = |batch: &[usize]| {
            let parts = batch.iter().map(|&item| (intents[item].group.clone(), intents[item].part)).collect();
            Resolve { author: *author, origin: None, outcome, parts }
        };
        self.scatter(&items, resolve).await?;

        if let Outcome::Committed(committed_at) = outcome
            && !to_load.is_empty()
        {
            let tracker = self.track(author.txn, None, author.role);
            tracker.enter(Stage::Applying);
            let loading = Loading { db: self, author: *author, origin: None, committed_at, tracker };
            for intent in to_load {
                loading.finish_shard(intent.group.shard()).await?;
            }
        }
        self.replica().transport.counters.add(Counter::TransactionsRecovered, 1);
        Ok(())
    }

    async fn outcome_of_abandoned(&self, author: Author, primary: &GroupKey) -> Answer<Outcome> {
        let abandon = Abandon { author, primary: primary.clone() };
        let staging = match self.scatter(&[(primary.clone(), 1)], |_| abandon.clone()).await?.remove(0).1 {
            Verdict::Decided(outcome) => return Ok(outcome),
            Verdict::Staged(staging) => staging,
        };

        // An intent may also be missing because it has been resolved. There is a decision then, and it stands.
        let items: Vec<_> = staging.witnesses.iter().map(|group| (group.clone(), 1)).collect();
        let find = |batch: &[usize]| {
            let groups = batch.iter().map(|&item| items[item].0.clone()).collect();
            FindIntents { attempt: author.attempt, view: staging.view, groups }
        };
        let found = self.scatter(&items, find).await?.into_iter().flat_map(|(_, times)| times);
        let latest = found.collect::<Option<Vec<_>>>().and_then(|times| times.into_iter().max());
        let wanted = latest.map_or(Outcome::Aborted, Outcome::Committed);
        self.decide(Decide { author, origin: None, primary: primary.clone(), wanted }).await
    }

    /// Frees the read locks whose release was lost on the way.
    fn check_on_read_locks(&self) {
        let (view, now) = (self.replica().view().ballot, self.env().monotonic());
        let old = self.server().read_locks.lock().older_than(view, now.saturating_sub(RECOVER_EVERY));
        for attempt in old {
            let db = self.clone();
            self.env().spawn(Box::pin(async move {
                if matches!(db.ask_node(attempt.node(), &HasEnded { attempt, view }).await, Ok(true)) {
                    db.server().read_locks.lock().release(attempt);
                }
            }));
        }
    }

    pub(super) async fn decide(&self, decide: Decide) -> Answer<Outcome> {
        let answers = self.scatter(&[(decide.primary.clone(), 1)], |_| decide.clone()).await?;
        Ok(answers[0].1)
    }

    pub(super) async fn keep_house(self) {
        for round in (0..ROUNDS_PER_SWEEP).cycle() {
            tokio::time::sleep(HOUSEKEEPING_EVERY).await;
            // An idle node must still learn of new groups before the ones that it knows are gone.
            self.current_catalog().await.ok();
            self.forget_decisions().await;
            if u64::from(round) % self.replica().options.retention.as_secs().max(1) == 0 {
                self.expire().await;
            }
            if round == 0 {
                // One node speaks for its group. A node that has left its group has no other way to learn the time.
                let is_in_cluster = self.known_catalog().is_kept_by(self.replica().identity.gid);
                if (self.is_housekeeper() && is_in_cluster) || !self.replica().knows_the_time() {
                    self.share_time().await;
                }
                self.server().hot_groups.lock().decay();
                self.release_orphaned_locks().await;
            }
        }
    }

    fn check_on_suspects(&self) {
        let suspects = self.routes().suspected.clone();
        for node in suspects {
            let db = self.clone();
            self.env().spawn(Box::pin(async move { drop(db.ask_node(node, &Status(TxnId::default())).await) }));
        }
    }

    async fn forget_decisions(&self) {
        let finished = std::mem::take(&mut *self.0.finished.lock());
        let stored_as = |(primary, attempt): &(GroupKey, TxnId)| (decisions_in(primary.shard()), *attempt);
        let forget = |batch: &[usize]| Forget(batch.iter().map(|&item| stored_as(&finished[item])).collect());
        if self.gather(finished.len(), |item| finished[item].0.shard(), forget).await.is_err() {
            self.0.finished.lock().extend(finished.into_iter().take(BATCH_WEIGHT_MAX));
        }
    }

    async fn release_orphaned_locks(&self) {
        let old = self.server().locks.lock().older_than(self.env().monotonic().saturating_sub(LOCK_SUSPICIOUS_AFTER));
        let release_if_gone = |txn| async move {
            if self.status_of(txn).await == TxnStatus::Gone {
                self.server().release_locks(txn);
            }
        };
        join_all(old.into_iter().map(release_if_gone)).await;
    }
}
