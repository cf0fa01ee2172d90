//! Finding deadlocks.
//!
//! No node knows the whole graph of who waits for whom. Each knows whom its own waiters wait for, and a waiter follows
//! its chain by asking one node after another. If the chain leads back to itself and it is the youngest on it, it gives
//! up. Every member of a cycle finds the same cycle, so exactly one does.
//!
//! A waiter has up to two names, since rows are held by its transaction and other locks by its session. It publishes
//! its wait under both, so one chain can run through locks of either kind.

use crate::Db;
use crate::serve::TxnStatus;
use henge_base::{Result, TxnId, err};
use henge_replica::Counter;
use std::time::Duration;

/// One who polls may have been free to go on since its last poll. A cycle through it counts once it is this old.
const POLLED_CYCLE_AGE: Duration = Duration::from_millis(300);

/// One wait. It leaves the graph when it is dropped.
pub struct Waiter<'db> {
    db: &'db Db,
    txn: Option<TxnId>,
    session: Option<TxnId>,
    is_published: bool,
    /// The cycle that the last look found, and since when it has been found.
    suspected: Option<(Vec<TxnId>, Duration)>,
}

impl Db {
    pub fn waiter(&self, txn: Option<TxnId>, session: Option<TxnId>) -> Waiter<'_> {
        Waiter { db: self, txn, session, is_published: false, suspected: None }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.is_published {
            self.publish(TxnStatus::Running);
        }
    }
}

impl Waiter<'_> {
    /// For a wait outside this crate, after each failed poll for what `holder` has. Fails with 40P01 to end a deadlock.
    pub async fn polls_for(&mut self, holder: TxnId) -> Result<()> {
        self.look_for_cycle(holder, true).await.map(drop)
    }

    fn publish(&self, status: TxnStatus) {
        let mut running = self.db.server().running.lock();
        // A transaction that is not listed holds nothing.
        if let Some(txn) = self.txn {
            running.entry(txn).and_modify(|listed| *listed = status);
        }
        match (self.session, status) {
            (Some(session), TxnStatus::Running) => drop(running.remove(&session)),
            (Some(session), _) => drop(running.insert(session, status)),
            (None, _) => {}
        }
    }

    /// Returns the holder's status, unless this waiter must give up.
    pub(super) async fn look_for_cycle(&mut self, holder: TxnId, mut is_polled: bool) -> Result<TxnStatus> {
        self.is_published = true;
        self.publish(if is_polled { TxnStatus::PollingFor(holder) } else { TxnStatus::WaitingFor(holder) });
        let suspected = self.suspected.take();

        // The chain ends at one who is running, at this waiter, or in a cycle that others must break.
        let (mut chain, mut last) = (vec![holder], holder);
        while ![self.txn, self.session].contains(&Some(last)) {
            let status = self.db.status_of(last).await;
            match status {
                TxnStatus::WaitingFor(next) | TxnStatus::PollingFor(next) if !chain.contains(&next) => {
                    is_polled |= status == TxnStatus::PollingFor(next);
                    chain.push(next);
                    last = next;
                }
                _ if last == holder => return Ok(status),
                _ => return Ok(TxnStatus::Running),
            }
        }
        if chain.len() == 1 || chain.iter().any(|other| *other > last) {
            return Ok(TxnStatus::Running);
        }

        let now = self.db.env().monotonic();
        let since = suspected.filter(|(earlier, _)| *earlier == chain).map_or(now, |(_, since)| since);
        if is_polled && now < since + POLLED_CYCLE_AGE {
            self.suspected = Some((chain, since));
            return Ok(TxnStatus::Running);
        }
        self.db.replica().transport.counters.add(Counter::Deadlocks, 1);
        Err(err!(DEADLOCK_DETECTED, "deadlock detected").with_hint("The transaction might succeed if retried."))
    }
}
