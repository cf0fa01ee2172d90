//! The cluster's table of advisory locks: one entity group in the system shard.
//!
//! A node whose sessions hold locks keeps a *lease* row there, and rewrites it every second. Each hold is a
//! row that names the lock, the lease and the session, and whose value is the session's name among waiters.
//! When a lease has not changed for a while, a housekeeper
//! deletes it with its holds. The node stops trusting its lease some seconds earlier, and ends the sessions
//! that relied on it. Both count on their own monotonic clocks, so wall clocks do not matter.

use crate::session::handle::SessionHandle;
use bytes::Bytes;
use henge_base::{Oid, Result, ShardId, TxnId, err};
use henge_entity::{Db, Scan, Txn, TxnOptions};
use henge_storage::key::Bounds;
use henge_storage::reserved::{ADVISORY_HOLDS, ADVISORY_LEASES};
use henge_storage::{GroupKey, Key, Span};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

const RENEW_EVERY: Duration = Duration::from_secs(1);
const DISTRUST_AFTER: Duration = Duration::from_secs(6);
const EXPIRE_AFTER: Duration = Duration::from_secs(8);
/// The longest that one attempt at upkeep, or an unlock, waits for the cluster.
const ATTEMPT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub database: Oid,
    pub is_pair: bool,
    pub key: i64,
    pub shared: bool,
}

/// The `rest` of a hold's key is `database(4) is_pair(1) key(8) lease(8) session(4) shared(1)`.
const NAME_BYTES: usize = 13;
const LEASE_BYTES: usize = 8;

impl Lock {
    fn name(self) -> Vec<u8> {
        [&self.database.to_be_bytes()[..], &[self.is_pair.into()], &self.key.to_be_bytes()].concat()
    }
}

/// The sessions that are in the way, as far as they are known.
pub type Holders = Vec<TxnId>;

pub struct AdvisoryLocks {
    db: Db,
    group: GroupKey,
    state: Mutex<State>,
    /// Held while a lease is being made.
    leasing: tokio::sync::Mutex<()>,
    released: Notify,
}

#[derive(Default)]
struct State {
    /// The lease, and when its last successful renewal began.
    lease: Option<(Key, Duration)>,
    /// Holds that are, or may be about to be, in the table.
    claims: BTreeMap<Key, Weak<SessionHandle>>,
    /// Holds that may still be in the table, though no one wants them, each with the number of its release.
    stale: BTreeMap<Key, u64>,
    releases: u64,
}

/// A session's row in the table. Dropping it has the row deleted soon.
pub struct Claim {
    locks: Arc<AdvisoryLocks>,
    key: Key,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.locks.state.lock();
        state.claims.remove(&self.key);
        state.releases += 1;
        let release = state.releases;
        state.stale.insert(self.key.clone(), release);
        self.locks.released.notify_one();
    }
}

impl AdvisoryLocks {
    pub fn start(db: Db) -> Arc<Self> {
        let env = db.env().clone();
        let group = GroupKey::in_shard(ShardId::SYSTEM, ADVISORY_LEASES, &[]);
        let locks =
            Arc::new(Self { db, group, state: Mutex::default(), leasing: Default::default(), released: Notify::new() });
        env.spawn(Box::pin(locks.clone().keep_lease()));
        env.spawn(Box::pin(locks.clone().expire_leases()));
        locks
    }

    /// Takes the lock unless another session's hold conflicts.
    pub async fn acquire(
        self: &Arc<Self>,
        lock: Lock,
        owner: &SessionHandle,
        session: Weak<SessionHandle>,
    ) -> Result<Result<Claim, Holders>> {
        let name = lock.name();
        let lease = self.lease().await?;
        let holder = [lease.rest(), &owner.id.to_be_bytes()].concat();
        let key = self.group.key(ADVISORY_HOLDS, &[&name[..], &holder, &[lock.shared.into()]].concat());
        let rivals = self.rivals(&self.reader().await?, &key).await?;
        if !rivals.is_empty() {
            let name_in = |value: &Bytes| Some(TxnId(u64::from_be_bytes(*value.first_chunk()?)));
            return Ok(Err(rivals.iter().filter_map(name_in).collect()));
        }
        self.state.lock().claims.insert(key.clone(), session);
        let claim = Claim { locks: self.clone(), key: key.clone() };
        let (key, lease) = (&key, &lease);
        let take = |txn: Txn| async move {
            txn.get_for_update(key).await?;
            let is_free =
                self.rivals(&txn, key).await?.is_empty() && txn.exist(std::slice::from_ref(lease)).await? == [true];
            if is_free {
                txn.put(key.clone(), Bytes::copy_from_slice(&owner.lock_owner.0.to_be_bytes()))?;
            }
            Ok(is_free)
        };
        let is_held = self.db.transact(take).await?;
        let is_leased = self.state.lock().lease.as_ref().is_some_and(|(current, _)| current == lease);
        Ok((is_held && is_leased).then_some(claim).ok_or_else(Holders::new))
    }

    /// Whether any session of the cluster holds it.
    pub async fn is_held(&self, lock: Lock) -> Result<bool> {
        Ok(!self.rows(&self.reader().await?, ADVISORY_HOLDS, &lock.name()).await?.is_empty())
    }

    /// Every hold in the cluster, with the id that its session has at its own node.
    pub async fn holds(&self) -> Result<Vec<(Lock, i32)>> {
        let read = |(key, _): (Key, Bytes)| {
            let (database, rest) = key.rest().split_first_chunk()?;
            let ((is_pair, rest), (shared, _)) = (rest.split_first()?, rest.split_last()?);
            let (database, key) = (Oid::from_be_bytes(*database), i64::from_be_bytes(*rest.first_chunk()?));
            let session = i32::from_be_bytes(*rest[..rest.len() - 1].last_chunk()?);
            Some((Lock { database, is_pair: *is_pair != 0, key, shared: *shared != 0 }, session))
        };
        Ok(self.rows(&self.reader().await?, ADVISORY_HOLDS, &[]).await?.into_iter().filter_map(read).collect())
    }

    /// The values of other sessions' holds that conflict with this one.
    async fn rivals(&self, txn: &Txn, hold: &Key) -> Result<Vec<Bytes>> {
        let (name, holder) = (&hold.rest()[..NAME_BYTES], &hold.rest()[..hold.rest().len() - 1]);
        let is_exclusive = |hold: &Key| hold.rest().ends_with(&[0]);
        let holds = self.rows(txn, ADVISORY_HOLDS, name).await?;
        let others = holds.into_iter().filter(|(other, _)| !other.rest().starts_with(holder));
        Ok(others.filter(|(other, _)| is_exclusive(hold) || is_exclusive(other)).map(|(_, value)| value).collect())
    }

    /// Waits for the rows to go, if the cluster is well. If not, they go when it recovers.
    pub async fn release(&self, claims: Vec<Claim>) {
        drop(claims);
        let _ = timeout(ATTEMPT_WAIT, self.delete_stale()).await;
    }

    async fn reader(&self) -> Result<Txn> {
        let txn = self.db.begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
        txn.begin_statement().await?;
        Ok(txn)
    }

    async fn rows(&self, txn: &Txn, table: Oid, prefix: &[u8]) -> Result<Vec<(Key, Bytes)>> {
        let span = Span::Group { group: self.group.clone(), table, rest: Bounds::prefix(prefix) };
        let mut cursor = txn.scan(Scan { span, reverse: false, ordered: false, rows_expected: None });
        let mut rows = Vec::new();
        while let Some(page) = cursor.next_page().await? {
            rows.extend(page);
        }
        Ok(rows)
    }

    async fn lease(&self) -> Result<Key> {
        let _leasing = self.leasing.lock().await;
        if let Some((lease, _)) = &self.state.lock().lease {
            return Ok(lease.clone());
        }
        let lease = self.group.key(ADVISORY_LEASES, &self.db.env().random().to_be_bytes());
        let began = self.db.env().monotonic();
        self.db.transact(|txn| std::future::ready(txn.put(lease.clone(), Bytes::new()))).await?;
        self.state.lock().lease = Some((lease.clone(), began));
        Ok(lease)
    }

    async fn delete_stale(&self) -> Result<()> {
        let stale = self.state.lock().stale.clone();
        let stale = &stale;
        let delete = |txn: Txn| async move {
            for key in stale.keys() {
                // The row lock orders this after an acquisition in flight, or before one that claims it anew.
                if txn.get_for_update(key).await?.is_some() && !self.state.lock().claims.contains_key(key) {
                    txn.delete(key.clone())?;
                }
            }
            Ok(())
        };
        if !stale.is_empty() {
            self.db.transact(delete).await?;
            self.state.lock().stale.retain(|key, release| stale.get(key) != Some(release));
        }
        Ok(())
    }

    async fn keep_lease(self: Arc<Self>) {
        loop {
            let _ = timeout(RENEW_EVERY, self.released.notified()).await;
            let Some((lease, renewed)) = self.state.lock().lease.clone() else {
                self.state.lock().stale.clear();
                continue;
            };
            let began = self.db.env().monotonic();
            let trusted_for = (renewed + DISTRUST_AFTER).saturating_sub(began);
            let upkeep = async {
                if began >= renewed + RENEW_EVERY {
                    self.renew(&lease, began).await?;
                }
                self.delete_stale().await
            };
            if trusted_for.is_zero() {
                self.drop_lease();
            } else if !matches!(timeout(trusted_for.min(ATTEMPT_WAIT), upkeep).await, Ok(Ok(()))) {
                sleep(RENEW_EVERY / 10).await;
                self.released.notify_one();
            }
        }
    }

    /// An unused lease is left to expire, so that an idle node sends nothing.
    async fn renew(&self, lease: &Key, began: Duration) -> Result<()> {
        {
            let mut state = self.state.lock();
            if state.claims.is_empty() && state.stale.is_empty() {
                state.lease = None;
                return Ok(());
            }
        }
        let renew = |txn: Txn| async move {
            let exists = txn.get_for_update(lease).await?.is_some();
            if exists {
                txn.put(lease.clone(), Bytes::copy_from_slice(&txn.id().0.to_be_bytes()))?;
            }
            Ok(exists)
        };
        if self.db.transact(renew).await? {
            self.state.lock().lease = Some((lease.clone(), began));
        } else {
            self.drop_lease();
        }
        Ok(())
    }

    fn drop_lease(&self) {
        let holders: Vec<_> = {
            let mut state = self.state.lock();
            state.lease = None;
            std::mem::take(&mut state.claims).into_values().collect()
        };
        for session in holders.iter().filter_map(Weak::upgrade) {
            session.terminate(err!(
                ADMIN_SHUTDOWN,
                "terminating connection because its advisory locks lapsed, or its hold on temporary tables"
            ));
        }
    }

    async fn expire_leases(self: Arc<Self>) {
        let mut first_seen = BTreeMap::new();
        loop {
            sleep(RENEW_EVERY).await;
            if self.db.is_housekeeper() {
                let _ = timeout(EXPIRE_AFTER, self.expire_unchanged(&mut first_seen)).await;
            }
        }
    }

    async fn expire_unchanged(&self, first_seen: &mut BTreeMap<(Key, Bytes), Duration>) -> Result<()> {
        let leases = self.rows(&self.reader().await?, ADVISORY_LEASES, &[]).await?;
        let now = self.db.env().monotonic();
        *first_seen =
            leases.into_iter().map(|lease| (lease.clone(), *first_seen.get(&lease).unwrap_or(&now))).collect();
        for ((lease, renewal), _) in first_seen.iter().filter(|(_, seen)| now >= **seen + EXPIRE_AFTER) {
            let expire = |txn: Txn| async move {
                if txn.get_for_update(lease).await?.as_ref() != Some(renewal) {
                    return Ok(());
                }
                let holds = self.rows(&txn, ADVISORY_HOLDS, &[]).await?.into_iter().map(|(key, _)| key);
                let mut leased = holds.filter(|key| key.rest()[NAME_BYTES..][..LEASE_BYTES] == *lease.rest());
                leased.try_for_each(|key| txn.delete(key))?;
                txn.delete(lease.clone())
            };
            self.db.transact(expire).await?;
        }
        Ok(())
    }
}
