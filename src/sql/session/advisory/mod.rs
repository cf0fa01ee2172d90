//! Advisory locks, which hold across the cluster: the SQL functions, and each session's account of its locks.

mod table;

pub use table::AdvisoryLocks;

use super::handle::SessionHandle;
use henge_base::{Result, err};
use henge_value::Value;
use std::collections::BTreeMap;
use std::time::Duration;
use table::{Claim, Lock};
use tokio::time::Instant;

const LOCKS_PER_SESSION_MAX: usize = 10_000;
const POLL_MIN: Duration = Duration::from_millis(2);
const POLL_MAX: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct HeldLocks(BTreeMap<Lock, Hold>);

struct Hold {
    claim: Claim,
    /// Each lock for the session needs an unlock of its own.
    session_count: u64,
    for_transaction: bool,
}

impl HeldLocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Runs any of `pg_[try_]advisory_[xact_][un]lock[_shared|_all]`.
pub async fn call(session: &SessionHandle, name: &str, arguments: &[Value]) -> Result<Value> {
    let (key, is_pair) = match arguments {
        [key] => (key.as_int()?, false),
        [high, low] => (high.as_int()? << 32 | low.as_int()? & 0xffff_ffff, true),
        _ => {
            unlock_all(session).await;
            return Ok(Value::text(""));
        }
    };
    let lock = Lock { database: session.database.id, is_pair, key, shared: name.ends_with("_shared") };
    if name.contains("unlock") {
        return Ok(Value::Bool(unlock(session, lock).await));
    }
    let for_transaction = name.contains("xact");
    if name.contains("try") {
        return try_lock(session, lock, for_transaction).await.map(Value::Bool);
    }
    let deadline = session.values().lock_timeout.map(|timeout| Instant::now() + timeout);
    let mut pause = POLL_MIN;
    while !try_lock(session, lock, for_transaction).await? {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(err!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"));
        }
        tokio::time::sleep(pause).await;
        pause = POLL_MAX.min(pause * 2);
    }
    Ok(Value::text(""))
}

async fn try_lock(session: &SessionHandle, lock: Lock, for_transaction: bool) -> Result<bool> {
    if !session.advisory_locks.lock().0.contains_key(&lock) {
        if session.advisory_locks.lock().0.len() >= LOCKS_PER_SESSION_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a session may hold {LOCKS_PER_SESSION_MAX} advisory locks"));
        }
        let holder = session.engine.session(session.id).as_ref().map(std::sync::Arc::downgrade).unwrap_or_default();
        let Some(claim) = session.engine.0.advisory_locks.acquire(lock, session.id, holder).await? else {
            return Ok(false);
        };
        session.advisory_locks.lock().0.insert(lock, Hold { claim, session_count: 0, for_transaction });
    }
    if let Some(hold) = session.advisory_locks.lock().0.get_mut(&lock) {
        hold.for_transaction |= for_transaction;
        hold.session_count += u64::from(!for_transaction);
    }
    Ok(true)
}

async fn unlock(session: &SessionHandle, lock: Lock) -> bool {
    let held = session.advisory_locks.lock().0.get_mut(&lock).is_some_and(|hold| {
        let held = hold.session_count > 0;
        hold.session_count -= u64::from(held);
        held
    });
    if held {
        release(session, |_| {}).await;
    } else {
        let kind = if lock.shared { "ShareLock" } else { "ExclusiveLock" };
        session.notice("WARNING", err!(WARNING, "you don't own a lock of type {kind}"));
    }
    held
}

pub async fn unlock_all(session: &SessionHandle) {
    release(session, |hold| hold.session_count = 0).await;
}

pub async fn end_transaction(session: &SessionHandle) {
    release(session, |hold| hold.for_transaction = false).await;
}

/// Applies `loosen` to every hold, and gives up the locks that nothing holds any longer.
async fn release(session: &SessionHandle, loosen: impl Fn(&mut Hold)) {
    let is_free = |_: &Lock, hold: &mut Hold| {
        loosen(hold);
        hold.session_count == 0 && !hold.for_transaction
    };
    let freed: Vec<_> = session.advisory_locks.lock().0.extract_if(.., is_free).map(|(_, hold)| hold.claim).collect();
    if !freed.is_empty() {
        session.engine.0.advisory_locks.release(freed).await;
    }
}
