//! Running totals, for metrics and for tests of what an operation costs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Counter { $($variant),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    ReadsLocal "reads_local",
    ReadsRemote "reads_remote",
    RowsPushedDown "rows_pushed_down",
    CommitsOneRound "commits_one_round",
    CommitsTwoPhase "commits_two_phase",
    CommitsLarge "commits_large",
    BytesSpilled "bytes_spilled",
    Conflicts "conflicts",
    Deadlocks "deadlocks",
    TransactionsRecovered "transactions_recovered",
    MessagesSent "messages_sent",
    HeartbeatsSent "heartbeats_sent",
    Syncs "syncs",
    RecordsApplied "records_applied",
    RecordsFetched "records_fetched",
    StoresCopied "stores_copied",
    ShardsAcquired "shards_acquired",
    ViewsStarted "views_started",
    LockHolds "lock_holds",
    LockHeldMicroseconds "lock_held_microseconds",
    ReadsUnderLock "reads_under_lock",
}

#[derive(Default)]
pub struct Counters([AtomicU64; NAMES.len()]);

impl Counters {
    pub fn add(&self, counter: Counter, amount: usize) {
        self.0[counter as usize].fetch_add(amount as u64, Relaxed);
    }

    pub fn by_name(&self) -> BTreeMap<String, u64> {
        NAMES.iter().zip(&self.0).map(|(name, count)| (name.to_string(), count.load(Relaxed))).collect()
    }
}
