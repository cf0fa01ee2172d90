//! How far this node's large transactions have got.

use crate::Db;
use henge_base::{Oid, TxnId};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its statements are running, and writing to scratch files.
    Running,
    /// Its commit is taking its tables, and checking its reads.
    Checking,
    /// Its writes are being replicated. It can be cancelled until they all are.
    Storing,
    /// It is committed, and its writes are being put into the rows.
    Applying,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Checking => "checking",
            Self::Storing => "storing",
            Self::Applying => "applying",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub txn: TxnId,
    /// `None` for work that no session began, or that this node has taken over from one that died.
    pub session: Option<TxnId>,
    pub role: Oid,
    /// When it became large, by this node's monotonic clock.
    pub since: Duration,
    pub stage: Stage,
    /// The rows and index entries that it has spilled, and their size. They are zero if that is not known.
    pub writes: u64,
    pub bytes: u64,
    /// How many of them this stage has dealt with.
    pub writes_done: u64,
}

/// The transaction is listed for as long as one of these lasts.
#[derive(Clone)]
pub(crate) struct Tracker(Arc<Mutex<Progress>>);

#[derive(Default)]
pub(crate) struct Trackers(Mutex<Vec<Weak<Mutex<Progress>>>>);

impl Tracker {
    pub fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.0.lock());
    }

    pub fn enter(&self, stage: Stage) {
        self.update(|progress| {
            progress.stage = stage;
            progress.writes_done = 0;
        });
    }

    pub fn add_done(&self, writes: usize) {
        self.update(|progress| progress.writes_done += writes as u64);
    }
}

impl Db {
    pub(crate) fn track(&self, txn: TxnId, session: Option<TxnId>, role: Oid) -> Tracker {
        let (since, stage) = (self.env().monotonic(), Stage::Running);
        let progress =
            Arc::new(Mutex::new(Progress { txn, session, role, since, stage, writes: 0, bytes: 0, writes_done: 0 }));
        let mut all = self.0.trackers.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&progress));
        Tracker(progress)
    }

    /// Those that this node is running or finishing, oldest first.
    pub fn large_transactions(&self) -> Vec<Progress> {
        self.0.trackers.0.lock().iter().filter_map(|progress| Some(progress.upgrade()?.lock().clone())).collect()
    }
}
