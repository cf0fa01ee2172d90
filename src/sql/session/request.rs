//! At-most-once requests.
//!
//! A transaction that carries a request id also reads and writes the id's *record*, a row in an entity group
//! of its own. A repeat finds the record and returns its result. Settling a request that has no record writes
//! one that says "aborted", which a straggling attempt then finds. A record is a version byte and a postcard.
//!
//! A new group is led by the home of whichever replica group its key hashes to, and writing there would cost a round trip.
//! So an id may carry a [`Placement`], which a node has given its client, and the record's group is then led by that node.
//!
//! A record is kept for at least fifteen minutes from its commit, as measured by a monotonic clock. A request that is
//! held up for longer still takes effect at most once: a leader lets no id have a second record, and says 40003.

use super::results::Results;
use super::sources::Sources;
use crate::client::Tag;
use crate::execute::Row;
use crate::functions;
use crate::plan::ResultColumn;
use bytes::Bytes;
use henge_base::{Error, NodeId, Oid, Result, ShardId, Timestamp, TxnId, err};
use henge_entity::{Db, Scan, Txn, TxnOptions};
use henge_storage::key::Bounds;
use henge_storage::reserved::REQUEST_RECORDS;
use henge_storage::{GroupKey, Key, Span};
use henge_value::{DataType, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

const RECORD_VERSION: u8 = 1;
/// An older request that has no record may have lost it.
pub const REQUEST_AGE_MAX: Duration = Duration::from_secs(10 * 60);
/// A record outlives one whole interval between sweeps.
const SWEEP_EVERY: Duration = Duration::from_secs(15 * 60);
const FIRST_SWEEP_AFTER: Duration = Duration::from_secs(5 * 60);
const SWEEP_DUE_CHECKED_EVERY: Duration = Duration::from_secs(10);
const RECORDED_ROW_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct RequestId {
    pub id: [u8; 16],
    /// Part of the id: every attempt must have the same.
    pub placement: Option<Placement>,
    /// The time since the first attempt.
    pub age: Duration,
}

/// Where a request's record lies. Any placement is safe, and a node's own is the quickest for it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    shard: ShardId,
    leader: NodeId,
}

impl Placement {
    /// One that `db`'s node leads, if it holds any shard. The shard is chosen at random, to spread the records.
    pub fn near(db: &Db) -> Option<Self> {
        let view = db.replica().view();
        let shards = || view.configuration.served().filter(|shard| db.is_data_shard(*shard));
        let chosen = db.env().random().checked_rem(shards().count() as u64)?;
        shards().nth(chosen as usize).map(|shard| Self { shard, leader: db.replica().identity.id })
    }

    pub fn to_bytes(self) -> [u8; 4] {
        (u32::from(self.shard.0) << 16 | u32::from(self.leader)).to_be_bytes()
    }

    pub fn from_bytes([first, second, third, fourth]: [u8; 4]) -> Self {
        Self { shard: ShardId(u16::from_be_bytes([first, second])), leader: NodeId::from_be_bytes([third, fourth]) }
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    written_by: TxnId,
    /// `None` if the request was aborted.
    committed: Option<Committed>,
}

#[derive(Serialize, Deserialize)]
pub struct Committed {
    role: Oid,
    tag: Tag,
    /// Names and type ids.
    columns: Option<Vec<(String, Oid)>>,
    /// In PostgreSQL's binary form, which no release changes. `None` if they were too large to keep.
    rows: Option<Vec<Vec<Option<Vec<u8>>>>>,
    /// Stored as a second postcard after the record, which those of older releases lack.
    #[serde(skip)]
    sources: Option<Sources>,
}

pub enum Earlier {
    Nothing,
    Committed(Box<Committed>),
    Aborted,
}

impl RequestId {
    fn key(self, db: &Db) -> Key {
        let group = match self.placement.filter(|placement| db.is_data_shard(placement.shard)) {
            Some(Placement { shard, leader }) => GroupKey::of_placed_request(shard, leader, &self.id),
            None => db.group(REQUEST_RECORDS, &self.id),
        };
        group.key(REQUEST_RECORDS, &[])
    }

    /// Locks the record, and says what became of earlier attempts.
    pub(super) async fn earlier(self, txn: &Txn) -> Result<Earlier> {
        match txn.get_for_update(&self.key(txn.db())).await? {
            Some(record) => Ok(decode(&record)?.committed.map(Box::new).map_or(Earlier::Aborted, Earlier::Committed)),
            None if self.age > REQUEST_AGE_MAX => Err(unknown("the request is too old to have a record")),
            None => Ok(Earlier::Nothing),
        }
    }

    /// For a call that commits more than once. The first commit records it, and a repeat then has an unknown outcome.
    pub(super) async fn record_first_part(self, txn: &Txn, role: Oid) -> Result<()> {
        match self.earlier(&txn.with_lasting_reads()).await? {
            Earlier::Committed(_) => Err(unknown("it has committed some or all of its transactions")),
            Earlier::Aborted => Err(super::attempt::aborted()),
            Earlier::Nothing => self.write(
                txn,
                Some(Committed { role, tag: Tag::plain("CALL"), columns: None, rows: None, sources: None }),
            ),
        }
    }

    pub(super) fn record(self, txn: &Txn, results: &Results) -> Result<()> {
        let columns = results.columns.as_deref();
        let encode_row = |row: &Row| {
            let values = row.iter().zip(columns.unwrap_or_default());
            values
                .map(|(value, column)| (!value.is_null()).then(|| to_binary(value, column.data_type, &results.context)))
                .collect()
        };
        let bytes: usize = results.ready.iter().flatten().map(Value::memory_bytes).sum();
        let committed = Committed {
            role: results.context.session_role,
            tag: results.tag.clone(),
            columns: columns.map(|all| all.iter().map(|it| (it.name.clone(), it.data_type.oid())).collect()),
            rows: (results.is_all_ready() && bytes <= RECORDED_ROW_BYTES_MAX)
                .then(|| results.ready.iter().map(encode_row).collect()),
            sources: columns.and(results.plan.as_ref()).map(|plan| Sources::of(plan, &results.context)),
        };
        self.write(txn, Some(committed))
    }

    fn write(self, txn: &Txn, committed: Option<Committed>) -> Result<()> {
        txn.put(self.key(txn.db()), encode(Record { written_by: txn.id(), committed })?)
    }
}

fn encode(mut record: Record) -> Result<Bytes> {
    let sources = record.committed.as_mut().and_then(|committed| committed.sources.take());
    let stored = postcard::to_extend(&(record, sources), vec![RECORD_VERSION]);
    stored.map(Bytes::from).map_err(|error| err!(INTERNAL_ERROR, "{error}"))
}

fn to_binary(value: &Value, data_type: DataType, context: &functions::SessionContext) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.to_binary(data_type, context, &mut bytes);
    bytes
}

fn decode(bytes: &[u8]) -> Result<Record> {
    let read = |body: &[u8]| {
        let (mut record, rest) = postcard::take_from_bytes::<Record>(body).ok()?;
        if let Some(committed) = record.committed.as_mut().filter(|_| !rest.is_empty()) {
            committed.sources = postcard::from_bytes(rest).ok()?;
        }
        Some(record)
    };
    let record = bytes.strip_prefix(&[RECORD_VERSION]).and_then(read);
    record.ok_or_else(|| unknown("its record is damaged, or from a newer release"))
}

/// The record without its rows, if it has any and they were drawn from one of the tables.
pub(super) fn without_rows_of(stored: &[u8], tables: &BTreeSet<Oid>) -> Option<Bytes> {
    let mut record = decode(stored).ok()?;
    let committed = record.committed.as_mut()?;
    let rows = committed.rows.take()?;
    let is_from_them = committed.sources.take().is_none_or(|sources| sources.may_include(tables));
    (is_from_them && !rows.is_empty()).then(|| encode(record).ok())?
}

pub fn unknown(reason: &str) -> Error {
    err!(STATEMENT_COMPLETION_UNKNOWN, "the outcome of the request is unknown: {reason}")
}

impl Committed {
    pub fn replay(self, context: Arc<functions::SessionContext>) -> Result<Results> {
        let lost = || unknown("its rows were not kept").with_detail("The request did commit.");
        if self.sources.is_some_and(|sources| {
            !(sources.are_readable(context.catalog.present()) && context.may_take_rows_of(&sources.entity_group))
        }) {
            return Err(unknown("the role may no longer read its rows").with_detail("The request did commit."));
        }
        let rows = self.rows.filter(|_| self.role == context.session_role).ok_or_else(lost)?;
        let mut results = Results::done(self.tag, context.clone());
        let Some(columns) = self.columns else { return Ok(results) };
        let column = |(name, oid)| Some(ResultColumn { name, data_type: context.type_with_oid(oid)?, origin: None });
        let columns: Arc<[_]> = columns.into_iter().map(column).collect::<Option<_>>().ok_or_else(lost)?;
        for row in rows {
            let values = row.iter().zip(columns.iter()).map(|(bytes, column)| match bytes {
                Some(bytes) => Value::from_binary(bytes, column.data_type, &*context).map_err(|_| lost()),
                None => Ok(Value::Null),
            });
            results.ready.push_back(values.collect::<Result<_>>()?);
        }
        results.columns = Some(columns);
        Ok(results)
    }
}

/// The request's result if it committed. Otherwise makes sure that it never will.
pub async fn fence(db: &Db, request: RequestId) -> Result<Option<Committed>> {
    db.transact(|txn| async move {
        match request.earlier(&txn).await? {
            Earlier::Committed(committed) => Ok(Some(*committed)),
            Earlier::Aborted => Ok(None),
            Earlier::Nothing => request.write(&txn, None).map(|()| None),
        }
    })
    .await
}

/// Deletes the records that the previous sweep saw.
///
/// That sweep read every record with a timestamp up to its own, and no other can get one later. So those records had
/// all committed by the time that it ended, whenever their transactions began and whatever any wall clock says.
pub async fn expire_records(db: Db) {
    let (mut seen_through, mut due_at) = (Timestamp::ZERO, db.env().monotonic() + FIRST_SWEEP_AFTER);
    loop {
        tokio::time::sleep(SWEEP_DUE_CHECKED_EVERY).await;
        if db.env().monotonic() < due_at || !db.is_housekeeper() {
            continue;
        }
        match sweep(&db, seen_through).await {
            Ok(read_at) => {
                seen_through = read_at;
                due_at = db.env().monotonic() + SWEEP_EVERY;
            }
            Err(error) => tracing::debug!(%error, "cannot expire request records yet"),
        }
    }
}

/// Deletes the records that committed by `expired_through`, and returns the timestamp at which it read the rest.
async fn sweep(db: &Db, expired_through: Timestamp) -> Result<Timestamp> {
    let reader = db.begin(TxnOptions { read_only: true, ..TxnOptions::default() });
    reader.begin_statement().await?;
    let read_at = reader.read_timestamp().await?;
    let span = Span::Table { root: REQUEST_RECORDS, table: REQUEST_RECORDS, groups: Bounds::default() };
    let mut cursor = reader.scan(Scan { span, reverse: false, ordered: false, rows_expected: None });
    while let Some(page) = cursor.next_page().await? {
        let keys = Vec::from_iter(page.into_iter().map(|(key, _)| key));
        let expired = reader.unchanged_since(&keys, expired_through).await?;
        if !expired.is_empty() {
            db.transact(|txn| std::future::ready(expired.iter().try_for_each(|key| txn.delete(key.clone())))).await?;
        }
    }
    Ok(read_at)
}
