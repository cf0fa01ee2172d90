//! Locks on whole tables, by which schema changes wait for READ COMMITTED writers.
//!
//! A writer *uses* a table by saying so on its own node, which costs no message. One who would break its work *excludes*
//! the table's users, and must ask every node. Like row locks, these may be lost, and safety never rests on them.

use henge_base::{Oid, TxnId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// One who has not asked again for this long has given up waiting.
const WISH_LAPSES_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TablePart {
    /// By the object's id. A schema change excludes its users.
    Definition(Oid),
    /// By the `table` id in the keys. A fence excludes its users, since it overrides their row locks.
    Rows(Oid),
}

#[derive(Default)]
pub struct TableLocks {
    users: BTreeMap<TxnId, SmallVec<[TablePart; 8]>>,
    excluders: BTreeMap<TxnId, Exclusion>,
}

#[derive(Default)]
struct Exclusion {
    granted: BTreeSet<TablePart>,
    /// What it waits for. New users wait behind it, or a steady stream of them would starve it.
    wished: BTreeSet<TablePart>,
    asked_at: Duration,
}

impl TableLocks {
    /// Takes all the parts, or returns who is in the way.
    pub fn start_using(&mut self, txn: TxnId, parts: &[TablePart], now: Duration) -> Result<(), TxnId> {
        for (holder, exclusion) in self.excluders.iter().filter(|(holder, _)| **holder != txn) {
            // One who is waiting for this transaction must not be waited for.
            let is_ahead = now < exclusion.asked_at + WISH_LAPSES_AFTER && !self.holds_any(txn, &exclusion.wished);
            let is_excluded = |part| exclusion.granted.contains(part) || (is_ahead && exclusion.wished.contains(part));
            if parts.iter().any(is_excluded) {
                return Err(*holder);
            }
        }
        self.users.entry(txn).or_default().extend_from_slice(parts);
        Ok(())
    }

    /// Takes all the parts for `txn` alone, or returns who is in the way.
    pub fn exclude(&mut self, txn: TxnId, parts: &BTreeSet<TablePart>, now: Duration) -> Result<(), TxnId> {
        let mut others = self.users.keys().chain(self.excluders.keys()).copied().filter(|other| *other != txn);
        let holder = others.find(|other| self.holds_any(*other, parts));

        let exclusion = self.excluders.entry(txn).or_default();
        exclusion.asked_at = now;
        exclusion.wished.clone_from(parts);
        if let Some(holder) = holder {
            return Err(holder);
        }
        exclusion.granted.append(&mut exclusion.wished);
        Ok(())
    }

    pub fn release(&mut self, txn: TxnId) {
        self.users.remove(&txn);
        self.excluders.remove(&txn);
    }

    fn holds_any(&self, txn: TxnId, parts: &BTreeSet<TablePart>) -> bool {
        self.users.get(&txn).is_some_and(|used| used.iter().any(|part| parts.contains(part)))
            || self.excluders.get(&txn).is_some_and(|exclusion| !exclusion.granted.is_disjoint(parts))
    }
}
