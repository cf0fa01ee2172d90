//! The past schemas that a replica group leaves behind.
//!
//! A group's copy of the catalog has a history only for the time that it was a member. Reads of the past, feeds and
//! incremental backups need that history after the group is switched off, so it writes it to the system shard, in the
//! transaction that retires it.

use crate::catalog_versions::{member_since, object_versions};
use crate::serve::{LoadCatalog, Operation};
use crate::{Db, Scan, Txn, TxnOptions};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Gid, Oid, Result, ShardId, Timestamp};
use henge_storage::codec::{decode, encode, encode_tagged};
use henge_storage::reserved::{ARCHIVED_OBJECTS, SCHEMA_ARCHIVES};
use henge_storage::versions::Version;
use henge_storage::{Bounds, GroupKey, Key, Span};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Beyond this the oldest schemas are given up, so that retiring never outgrows a transaction.
const ARCHIVE_BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct SchemaArchive {
    gid: Gid,
    since: Timestamp,
    /// The last catalog version before it retired, which the remaining groups have too.
    until: Timestamp,
}

/// What the groups that have retired say of one moment.
pub(super) struct ArchivedSchema {
    /// The catalog's version and objects, if one of them was a member then.
    pub schema: Option<(Timestamp, BTreeMap<Oid, Bytes>)>,
    /// If so, today's group 1 may be made of other nodes than the cluster began with.
    pub has_first_group_retired: bool,
}

fn group() -> GroupKey {
    GroupKey::in_shard(ShardId::SYSTEM, SCHEMA_ARCHIVES, &[])
}

impl SchemaArchive {
    fn name(&self) -> [u8; 8] {
        self.until.0.to_be_bytes()
    }

    fn store(&self, txn: &Txn) -> Result<()> {
        txn.write_unlocked(group().key(SCHEMA_ARCHIVES, &self.name()), Some(encode_tagged(self).into()))
    }

    async fn all(txn: &Txn) -> Result<Vec<Self>> {
        rows_under(txn, SCHEMA_ARCHIVES, &[]).await?.iter().map(|(_, value)| decode(value)).collect()
    }
}

async fn rows_under(txn: &Txn, table: Oid, prefix: &[u8]) -> Result<Vec<(Key, Bytes)>> {
    let span = Span::Group { group: group(), table, rest: Bounds::prefix(prefix) };
    let mut cursor = txn.scan(Scan { span, reverse: false, ordered: false, rows_expected: None });
    let mut rows = Vec::new();
    while let Some(page) = cursor.next_page().await? {
        rows.extend(page);
    }
    Ok(rows)
}

impl Txn {
    /// Hands on what this node's group knows of past schemas. Needs `lock_catalog`.
    pub fn archive_schemas(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (replica, until) = (self.db().replica(), self.catalog_version());
            let gid = replica.identity.gid;
            // Waits until this replica has applied every change.
            LoadCatalog { at: None, version_min: until, base: Some(until) }.serve(self.db().server()).await?;
            // The oldest time is taken last, so that it covers whatever was discarded while these were being read.
            let (mut versions, joined_at) = (object_versions(replica)?, member_since(replica)?);
            let oldest = replica.inspect(|state| replica.oldest_time(state, ShardId::catalog_of(gid)));

            let earlier = SchemaArchive::all(self).await?;
            let is_founder = gid == 1 && earlier.iter().all(|archive| archive.gid != gid);
            for expired in earlier.into_iter().filter(|archive| archive.until < oldest) {
                for (key, _) in rows_under(self, ARCHIVED_OBJECTS, &expired.name()).await? {
                    self.write_unlocked(key, None)?;
                }
                SchemaArchive { since: expired.until, ..expired }.store(self)?;
            }

            let since = if is_founder { oldest } else { oldest.max(joined_at) };
            let (mut archive, mut bytes) = (SchemaArchive { gid, since, until }, 0);
            versions.sort_by_key(|(_, _, replaced_at)| Reverse(*replaced_at));
            for (object, version, replaced_at) in versions {
                let value = encode(&(object, &version));
                bytes += value.len();
                if replaced_at <= since || bytes > ARCHIVE_BYTES_MAX {
                    archive.since = since.max(replaced_at);
                    break;
                }
                let rest = [&archive.name()[..], &version.written_at.0.to_be_bytes(), &object.to_be_bytes()].concat();
                self.write_unlocked(group().key(ARCHIVED_OBJECTS, &rest), Some(value.into()))?;
            }
            archive.store(self)
        })
    }
}

impl ArchivedSchema {
    /// Boxed, since beginning a transaction may come back here.
    pub fn at(db: &Db, time: Timestamp) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let txn = db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
            txn.begin_statement().await?;
            let archives = SchemaArchive::all(&txn).await?;
            let has_first_group_retired = archives.iter().any(|archive| archive.gid == 1);
            let Some(archive) = archives.iter().find(|archive| (archive.since..archive.until).contains(&time)) else {
                return Ok(Self { schema: None, has_first_group_retired });
            };
            let mut versions = Vec::<(Oid, Version)>::new();
            for (_, value) in rows_under(&txn, ARCHIVED_OBJECTS, &archive.name()).await? {
                versions.push(decode(&value)?);
            }
            // They are in the order of their times, so each object's last one stays.
            versions.retain(|(_, version)| version.written_at <= time);
            let newest = versions.last().map_or(Timestamp::ZERO, |(_, version)| version.written_at);
            let mut objects = BTreeMap::new();
            for (object, version) in versions {
                match version.value {
                    Some(value) => objects.insert(object, value),
                    None => objects.remove(&object),
                };
            }
            Ok(Self { schema: Some((newest, objects)), has_first_group_retired })
        })
    }
}
