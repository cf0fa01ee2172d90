//! Reading this replica group's copy of the catalog, and handing out the ids of new objects.
//!
//! Each version of the head lists the ids whose rows that version wrote. So a node that has one version gets another,
//! earlier or later, by reading the heads between them and then those rows alone.

use super::{Answer, Halt, Operation, Refusal, ShardServer};
use crate::catalog_snapshot::{Head, drop_key, head_key, object_key};
use bytes::Bytes;
use henge_base::{Oid, Result, Timestamp, err};
use henge_replica::{Replica, State, catalog_group};
use henge_storage::Key;
use henge_storage::versions::{self, Scanner};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

/// The layer above marks an array's type with the next bit.
const IDS_END: Oid = 1 << 30;

/// Reads the catalog at a time, or as it is here now.
#[derive(Serialize, Deserialize)]
pub struct LoadCatalog {
    pub at: Option<Timestamp>,
    /// A replica that has not got this far refuses.
    pub version_min: Timestamp,
    /// A version that the sender has.
    pub base: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct CatalogRows {
    pub version: Timestamp,
    /// If not, the rows that are left out are as in the `base`.
    pub is_whole: bool,
    pub rows: Vec<(Key, Option<Bytes>)>,
}

impl Operation for LoadCatalog {
    type Output = CatalogRows;

    async fn serve(&self, server: &ShardServer) -> Answer<CatalogRows> {
        let (replica, range) = (&*server.replica, catalog_group(server.replica.identity.gid).range());
        let gate = |state: &mut State| {
            server.require_shard(state, range.shard())?;
            if let Some(at) = self.at {
                return server.require_ranges(state, std::slice::from_ref(&range), at, None).map(|()| at);
            }
            let version = state.catalog_version();
            let is_whole = state.intents().in_range(&range).all(|claim| claim.intent.prepared_at > version);
            if is_whole && version >= self.version_min { Ok(version) } else { Err(Halt::Wait(Refusal::NotReady)) }
        };
        let read = |at| match self.base.map(|base| CatalogRows::relative_to(base, replica, at)).transpose()? {
            Some(Some(changes)) => Ok(changes),
            _ => CatalogRows::whole(replica, at),
        };
        server.read_rows(gate, |_, at| Ok(read(at)?)).await
    }
}

impl CatalogRows {
    pub(crate) fn whole(replica: &Replica, at: Timestamp) -> Result<Self> {
        let (mut version, mut rows) = (Timestamp::ZERO, Vec::new());
        let range = catalog_group(replica.identity.gid).range();
        Scanner::new(&*replica.engine, at).scan(&range, false, |key, written_at, value| {
            version = version.max(written_at);
            rows.extend(value.map(|value| (Key::from_bytes(key), Some(Bytes::copy_from_slice(value)))));
            ControlFlow::Continue(())
        })?;
        Ok(Self { version, is_whole: true, rows })
    }

    /// `None` unless this copy has both versions, and the list of every change between them.
    fn relative_to(base: Timestamp, replica: &Replica, at: Timestamp) -> Result<Option<Self>> {
        let gid = replica.identity.gid;
        let read = |key: &Key, at| versions::get(&*replica.engine, key.as_bytes(), at);
        let wanted = read(&head_key(gid), at)?;
        let (older, newer) = (base.min(wanted.written_at), base.max(wanted.written_at));

        let (mut ids, mut head, mut last_passed) = (BTreeSet::new(), read(&head_key(gid), newer)?, Timestamp::MAX);
        if head.written_at != newer || older == Timestamp::ZERO {
            return Ok(None);
        }
        while head.written_at > older {
            let listed = head.value.map(|head| Head::decode(&head)).transpose()?.and_then(|head| head.changed);
            let Some(changed) = listed else { return Ok(None) };
            ids.extend(changed);
            last_passed = head.written_at;
            head = read(&head_key(gid), last_passed.just_before())?;
        }

        // A version that was replaced before the mark may be gone, and then the walk may have stepped over it.
        let mark = replica.inspect(|state| replica.discarded_through(state, head_key(gid).shard()));
        if head.written_at != older || last_passed <= mark {
            return Ok(None);
        }
        let mut rows = vec![(head_key(gid), wanted.value)];
        for key in ids.into_iter().flat_map(|id| [object_key(gid, id), drop_key(gid, id)]) {
            let value = read(&key, at)?.value;
            rows.push((key, value));
        }
        Ok(Some(Self { version: wanted.written_at, is_whole: false, rows }))
    }
}

/// Ids that no other transaction has been given by the same allotter.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allotment {
    /// Names one run of one node. It is never 0.
    pub allotter: u64,
    /// Counts the allotter's allotments, so that a late or repeated request cannot resize another's.
    pub number: u64,
    pub ids: Range<Oid>,
}

/// Any node will serve it. Those who ask the same one, the leader of the catalog, get different ids.
#[derive(Serialize, Deserialize)]
pub struct Allot {
    pub start_min: Oid,
    pub count: Oid,
}

impl Operation for Allot {
    type Output = Allotment;

    async fn serve(&self, server: &ShardServer) -> Answer<Allotment> {
        let mut latest = server.latest_allotment.lock();
        let (allotter, number, start) = match &*latest {
            Some(latest) => (latest.allotter, latest.number + 1, latest.ids.end.max(self.start_min)),
            // Not a timestamp, which an earlier run may have issued too.
            None => (server.env().random().max(1), 0, self.start_min),
        };
        let end = start.checked_add(self.count).filter(|end| *end <= IDS_END);
        let end =
            end.ok_or_else(|| err!(PROGRAM_LIMIT_EXCEEDED, "the cluster has used all its {IDS_END} object ids"))?;
        Ok(latest.insert(Allotment { allotter, number, ids: start..end }).clone())
    }
}

/// Moves the end of an allotment either way, if no other has followed it. It answers whether it did.
#[derive(Serialize, Deserialize)]
pub struct ResizeAllotment {
    pub allotment: Allotment,
    pub end: Oid,
}

impl Operation for ResizeAllotment {
    type Output = bool;

    async fn serve(&self, server: &ShardServer) -> Answer<bool> {
        let (mut latest, Allotment { allotter, number, .. }) = (server.latest_allotment.lock(), &self.allotment);
        let is_latest = |latest: &&mut Allotment| (latest.allotter, latest.number) == (*allotter, *number);
        let resized = latest.as_mut().filter(is_latest).filter(|_| self.end <= IDS_END);
        Ok(resized.map(|latest| latest.ids.end = self.end).is_some())
    }
}
