//! Removing versions of rows for good, ahead of the retention. `docs/design/erasure.md` has the whole protocol.
//!
//! The caller first deletes the rows in a transaction, so that nothing which it purges can be read as current. It then
//! finds their versions with [`StoredVersions`], and hands those that are to go to [`Db::purge`].

use crate::Db;
use crate::serve::{FindEmptyGroups, Purge, ReadVersions, Refusal, Removal};
use futures::future::{BoxFuture, join_all};
use henge_base::cluster::ReplicaKind;
use henge_base::{Oid, Result, SqlState, Timestamp};
use henge_storage::key::ANY_TABLE;
use henge_storage::purge::Doomed;
use henge_storage::reserved::FIRST_USER_OID;
use henge_storage::versions::{TIMESTAMP_BYTES, Version};
use henge_storage::{Column, GroupKey, Key, KeyRange, Span};
use std::collections::BTreeMap;
use std::time::Duration;

const VERSIONS_PER_PURGE: usize = 2048;
const RANGES_PER_REQUEST: usize = 256;
/// However many purges there are, rewriting files takes a fifth of the time at most.
const REST_PER_SCRUB: u32 = 4;
/// A replica that is further behind than this is not waited for.
const REPLICAS_AWAITED_FOR: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Every version that is still stored of some keys, with the superseded ones first.
pub struct StoredVersions {
    db: Db,
    /// The last is made first.
    requests: Vec<ReadVersions>,
}

impl StoredVersions {
    /// They include all that committed by `at`.
    pub fn in_ranges(db: &Db, mut ranges: Vec<KeyRange>, at: Timestamp) -> Self {
        ranges.sort_by(|left, right| left.start.cmp(&right.start));
        ranges.dedup();
        let by_shard = || ranges.chunk_by(|left, right| left.shard() == right.shard());
        let pass = |superseded| {
            let batches = by_shard().flat_map(|ranges| ranges.chunks(RANGES_PER_REQUEST));
            batches.map(move |ranges| ReadVersions { ranges: ranges.to_vec(), superseded, at })
        };
        Self { db: db.clone(), requests: pass(false).chain(pass(true)).collect() }
    }

    pub fn in_span(db: &Db, span: &Span, at: Timestamp) -> Self {
        let ranges = match span {
            Span::Group { group, .. } => vec![span.range_in(group.shard())],
            Span::Table { .. } => db.data_shards().map(|shard| span.range_in(shard)).collect(),
        };
        Self::in_ranges(db, ranges, at)
    }

    pub fn of_keys<'a>(db: &Db, keys: impl Iterator<Item = &'a Key>, at: Timestamp) -> Self {
        let range = |key: &Key| KeyRange {
            start: key.as_bytes().to_vec(),
            end: [key.as_bytes(), &[0xff; TIMESTAMP_BYTES + 1]].concat(),
            table: ANY_TABLE,
        };
        Self::in_ranges(db, keys.map(range).collect(), at)
    }

    /// Leaves out each key's newest version.
    pub fn superseded(mut self) -> Self {
        self.requests.retain(|request| request.superseded);
        self
    }

    /// Leaves out all the others.
    pub fn newest(mut self) -> Self {
        self.requests.retain(|request| !request.superseded);
        self
    }

    /// A page may be empty.
    pub fn next_page(&mut self) -> BoxFuture<'_, Result<Option<VersionPage>>> {
        Box::pin(async move {
            let Some(request) = self.requests.pop() else { return Ok(None) };
            let (versions, ranges) = self.db.ask(request.ranges[0].shard(), &request).await?;
            let are_newest = !request.superseded;
            if !ranges.is_empty() {
                self.requests.push(ReadVersions { ranges, ..request });
            }
            Ok(Some(VersionPage { versions, are_newest }))
        })
    }
}

pub struct VersionPage {
    pub versions: Vec<(Key, Version)>,
    pub are_newest: bool,
}

impl Db {
    /// Removes the versions at every replica. A group that is left with nothing is forgotten, since its key may be
    /// made of what was purged. The exception is `own`, a group whose log goes whole up to a time.
    pub fn purge(&self, versions: Vec<Doomed>, own: Option<(GroupKey, Timestamp)>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (mut left, mut at_once) = (&versions[..], VERSIONS_PER_PURGE);
            while !left.is_empty() {
                let (some, rest) = left.split_at(at_once.min(left.len()));
                let mut by_group = BTreeMap::<GroupKey, Vec<Doomed>>::new();
                some.iter().for_each(|doomed| by_group.entry(doomed.key.group()).or_default().push(doomed.clone()));
                let removals = by_group.into_iter().map(|(group, versions)| {
                    let log_through = own.as_ref().filter(|(own, _)| *own == group).map(|(_, through)| *through);
                    let may_forget = log_through.is_none() && group.root() >= FIRST_USER_OID;
                    Removal { group, versions, log_through: log_through.unwrap_or_default(), may_forget }
                });
                match self.remove(removals.collect()).await {
                    // A leader reads the keys' newest versions, and takes only so many bytes of those at a time.
                    Err(error) if error.code == SqlState::PROGRAM_LIMIT_EXCEEDED && at_once > 1 => at_once /= 2,
                    outcome => left = outcome.map(|_| rest)?,
                }
            }
            Ok(())
        })
    }

    /// Removes the entries of a group's log up to a time. Its position stays.
    pub fn purge_log(&self, group: GroupKey, log_through: Timestamp) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let removal = Removal { group, versions: Vec::new(), log_through, may_forget: false };
            while self.remove(vec![removal.clone()]).await? {}
            Ok(())
        })
    }

    /// Forgets the groups under a root of which nothing is left but their keys. Their positions begin again.
    pub fn forget_empty_groups(&self, root: Oid) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            for shard in self.data_shards() {
                let mut left = Some(GroupKey::in_shard(shard, root, &[]).range());
                while let Some(range) = left {
                    let empty;
                    (empty, left) = self.ask(shard, &FindEmptyGroups(range)).await?;
                    let removal =
                        |group| Removal { group, versions: Vec::new(), log_through: Timestamp::ZERO, may_forget: true };
                    self.remove(empty.into_iter().map(removal).collect()).await?;
                    tokio::task::yield_now().await;
                }
            }
            Ok(())
        })
    }

    async fn remove(&self, removals: Vec<Removal>) -> Result<bool> {
        let items = Vec::from_iter(removals.iter().map(|removal| (removal.group.clone(), 1 + removal.versions.len())));
        let purge = |batch: &[usize]| Purge(batch.iter().map(|&item| removals[item].clone()).collect());
        Ok(self.scatter(&items, purge).await?.iter().any(|(_, has_cut_log)| *has_cut_log))
    }

    /// Returns once every replica that answers has applied all records up to `at`. A read of the past takes no notice
    /// of later records, so until then a replica may still show what they have purged.
    pub fn await_replicas(&self, at: Timestamp) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let nothing = &ReadVersions { ranges: Vec::new(), superseded: false, at };
            let has_applied = |node| async move {
                while let Err(Refusal::Busy | Refusal::NotReady) = self.ask_node(node, nothing).await {
                    tokio::time::sleep(ASK_AGAIN_AFTER).await;
                }
            };
            let directory = &self.known_catalog().directory;
            let members = directory.active().flat_map(|gid| directory.members(gid));
            let with_rows = Vec::from_iter(members.filter(|it| it.kind != ReplicaKind::Witness).map(|it| it.id));
            tokio::time::timeout(REPLICAS_AWAITED_FOR, join_all(with_rows.into_iter().map(has_applied))).await.ok();
        })
    }

    /// Sees to it that what was purged by `through` leaves this node's files, if that is still to do and can be done
    /// yet. It takes as long as the log is kept, and more.
    pub fn scrub(&self, through: Timestamp) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if self.replica().scrubbed_through()? >= through || self.has_moving_shards()? {
                return Ok(());
            }
            let took = self.replica().scrub(through).await?;
            tracing::info!(seconds = took.as_secs(), "this node's files have been cleared of erased rows");
            tokio::time::sleep(took * REST_PER_SCRUB).await;
            Ok(())
        })
    }

    /// A shard that is arriving may be a copy from before a purge, and one that has left has missed the purges since.
    fn has_moving_shards(&self) -> Result<bool> {
        let (replica, catalog) = (self.replica(), self.known_catalog());
        let view = replica.view();
        for (shard, owner) in catalog.directory.config.assignments() {
            let is_served = view.configuration.serves(shard);
            if is_served != (owner == replica.identity.gid) {
                return Ok(true);
            }
            for column in [Column::Rows, Column::Groups].into_iter().filter(|_| !is_served) {
                let (range, mut cursor) = (KeyRange::whole_shard(shard), replica.engine.cursor(column));
                cursor.seek(&range.start);
                if cursor.pair()?.is_some_and(|(key, _)| range.spans(key)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
