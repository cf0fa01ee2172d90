//! Advisory locks, which hold across the cluster: the SQL functions, and each session's account of its locks.
//!
//! Locks for the session are counted, and no rollback undoes them. A statement that the server runs again must still
//! count once, so the locks that its earlier try took are uncounted, and the unlocks that it made are not repeated.
//! An uncounted lock is kept until the statement ends. The statement may hold rows by then, and to wait for the lock a
//! second time could be a needless deadlock. At READ COMMITTED, so is one that a restarted statement unlocks: taking a
//! lock may restart it again, and it must then get further. It lets go of those before it waits or polls for another.

mod table;

pub use table::{AdvisoryLocks, Claim, Lock};

use super::handle::SessionHandle;
use henge_base::{Result, TxnId, err};
use henge_entity::Txn;
use henge_value::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use table::Holders;
use tokio::time::Instant;

const LOCKS_PER_SESSION_MAX: usize = 10_000;
const POLL_MIN: Duration = Duration::from_millis(2);
const POLL_MAX: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct HeldLocks {
    holds: BTreeMap<Lock, Hold>,
    /// What the running try of a statement has added to each `session_count`.
    changes: BTreeMap<Lock, i64>,
    /// The unlocks that its earlier tries made, and that this one has yet to reach.
    unlocks_made: BTreeMap<Lock, u64>,
    has_uncounted: bool,
    /// `None` if unlocks take effect at once.
    put_off: Option<PutOff>,
    /// The locks that the running try has been refused. To ask for one of them again is to poll.
    refused: BTreeSet<Lock>,
    pub claims_made: u64,
    /// The session's latest transaction that could lock rows. Those who wait for it wait for the session too.
    pub writer: Option<TxnId>,
}

/// The unlocks of a restarted statement that have yet to take effect.
#[derive(Default)]
struct PutOff {
    are_any_due: bool,
    /// Whether the running try has had to carry some out.
    has_let_go: bool,
}

struct Hold {
    claim: Claim,
    /// Each lock for the session needs an unlock of its own.
    session_count: u64,
    for_transaction: bool,
}

impl HeldLocks {
    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn begin_statement(&mut self) {
        self.put_off = None;
        self.refused.clear();
        self.changes.clear();
        self.unlocks_made.clear();
    }

    fn count_lock(&mut self, lock: Lock, for_transaction: bool) {
        let Some(hold) = self.holds.get_mut(&lock) else { return };
        if for_transaction {
            hold.for_transaction = true;
        } else {
            hold.session_count += 1;
            *self.changes.entry(lock).or_default() += 1;
        }
    }

    /// Whether there was a lock to undo.
    fn count_unlock(&mut self, lock: Lock) -> bool {
        let made_already = self.unlocks_made.get_mut(&lock).filter(|made| **made > 0);
        let held = self.holds.get_mut(&lock).map(|hold| &mut hold.session_count).filter(|count| **count > 0);
        let Some(count) = made_already.or(held) else { return false };
        *count -= 1;
        *self.changes.entry(lock).or_default() -= 1;
        true
    }

    fn count_unlock_of_all(&mut self) {
        self.holds.values_mut().for_each(|hold| hold.session_count = 0);
    }

    /// Whether to give up the locks that nothing holds, before the statement waits or polls for another.
    fn must_let_go(&mut self) -> bool {
        let Some(put_off) = self.put_off.as_mut().filter(|it| it.are_any_due) else { return false };
        *put_off = PutOff { are_any_due: false, has_let_go: true };
        true
    }

    /// Before a statement is run again. Returns whether the try gave up locks that had been kept for the next.
    pub fn forget_try(&mut self, puts_off_unlocks: bool) -> bool {
        let PutOff { are_any_due, has_let_go } = self.put_off.take().unwrap_or_default();
        self.put_off = puts_off_unlocks.then_some(PutOff { are_any_due, has_let_go: false });
        self.refused.clear();
        for (lock, change) in std::mem::take(&mut self.changes) {
            if change < 0 {
                *self.unlocks_made.entry(lock).or_default() += change.unsigned_abs();
            } else if let Some(hold) = self.holds.get_mut(&lock) {
                // The statement may have unlocked all since.
                hold.session_count = hold.session_count.saturating_sub(change.unsigned_abs());
                self.has_uncounted = true;
            }
        }
        has_let_go
    }
}

/// Runs any of `pg_[try_]advisory_[xact_][un]lock[_shared|_all]`.
pub async fn call(session: &SessionHandle, txn: &Txn, name: &str, arguments: &[Value]) -> Result<Value> {
    let (key, is_pair) = match arguments {
        [key] => (key.as_int()?, false),
        [high, low] => (high.as_int()? << 32 | low.as_int()? & 0xffff_ffff, true),
        _ => {
            session.advisory_locks.lock().count_unlock_of_all();
            release_unlocked(session, None).await;
            return Ok(Value::text(""));
        }
    };
    let lock = Lock { database: session.database.id, is_pair, key, shared: name.ends_with("_shared") };
    if name.contains("unlock") {
        return Ok(Value::Bool(unlock(session, lock).await));
    }
    let for_transaction = name.contains("xact");
    if name.contains("try") {
        return match try_lock(session, lock, for_transaction).await? {
            Ok(()) => Ok(Value::Bool(true)),
            Err(_) => txn.note_refusal(lock).map(|()| Value::Bool(false)),
        };
    }
    let deadline = session.values().lock_timeout.map(|timeout| Instant::now() + timeout);
    let (began, mut pause) = (Instant::now(), POLL_MIN);
    let writer = session.advisory_locks.lock().writer;
    let mut waiter = session.engine.db().waiter(writer, Some(session.lock_owner));
    while let Err(holders) = try_lock(session, lock, for_transaction).await? {
        txn.check_patience(began.elapsed())?;
        // A deadlock may run through any holder of a shared lock, so each has a second's attention in turn.
        if let Some(turn) = (began.elapsed().as_secs() as usize).checked_rem(holders.len()) {
            waiter.polls_for(holders[turn]).await?;
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        tokio::time::sleep(pause).await;
        pause = POLL_MAX.min(pause * 2);
    }
    Ok(Value::text(""))
}

async fn try_lock(session: &SessionHandle, lock: Lock, for_transaction: bool) -> Result<Result<(), Holders>> {
    if !session.advisory_locks.lock().holds.contains_key(&lock) {
        if session.advisory_locks.lock().holds.len() >= LOCKS_PER_SESSION_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a session may hold {LOCKS_PER_SESSION_MAX} advisory locks"));
        }
        let holder = session.engine.session(session.id).as_ref().map(std::sync::Arc::downgrade).unwrap_or_default();
        let claim = match session.engine.0.advisory_locks.acquire(lock, session, holder).await? {
            Ok(claim) => claim,
            Err(holders) => {
                // The program believes that it has let go of those, and so must not wait or poll while it has them.
                let is_polling = !session.advisory_locks.lock().refused.insert(lock);
                if is_polling && session.advisory_locks.lock().must_let_go() {
                    release(session, |_| true).await;
                }
                return Ok(Err(holders));
            }
        };
        let locks = &mut *session.advisory_locks.lock();
        locks.holds.insert(lock, Hold { claim, session_count: 0, for_transaction });
        locks.claims_made += 1;
    }
    session.advisory_locks.lock().count_lock(lock, for_transaction);
    Ok(Ok(()))
}

async fn unlock(session: &SessionHandle, lock: Lock) -> bool {
    let held = session.advisory_locks.lock().count_unlock(lock);
    if held {
        release_unlocked(session, Some(lock)).await;
    } else {
        let kind = if lock.shared { "ShareLock" } else { "ExclusiveLock" };
        session.notice("WARNING", err!(WARNING, "you don't own a lock of type {kind}"));
    }
    held
}

/// After an unlock of one lock, or of all.
async fn release_unlocked(session: &SessionHandle, only: Option<Lock>) {
    if session.advisory_locks.lock().put_off.is_none() {
        return release(session, |lock| only.is_none_or(|only| only == *lock)).await;
    }
    let locks = &mut *session.advisory_locks.lock();
    locks.has_uncounted = true;
    locks.put_off.get_or_insert_default().are_any_due = true;
}

pub async fn unlock_all(session: &SessionHandle) {
    session.advisory_locks.lock().count_unlock_of_all();
    release(session, |_| true).await;
}

/// Gives up the locks that an earlier try of the statement took, and its last did not.
pub async fn end_statement(session: &SessionHandle) {
    let has_uncounted = std::mem::take(&mut session.advisory_locks.lock().has_uncounted);
    if has_uncounted {
        Box::pin(release(session, |_| true)).await;
    }
}

pub async fn end_transaction(session: &SessionHandle) {
    session.advisory_locks.lock().holds.values_mut().for_each(|hold| hold.for_transaction = false);
    release(session, |_| true).await;
}

/// Gives up those of the chosen locks that nothing holds any longer.
async fn release(session: &SessionHandle, is_chosen: impl Fn(&Lock) -> bool) {
    let is_free = |lock: &Lock, hold: &mut Hold| hold.session_count == 0 && !hold.for_transaction && is_chosen(lock);
    let freed: Vec<_> =
        session.advisory_locks.lock().holds.extract_if(.., is_free).map(|(_, hold)| hold.claim).collect();
    if !freed.is_empty() {
        session.engine.0.advisory_locks.release(freed).await;
    }
}
