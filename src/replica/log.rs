//! The replica's own records on disk: who it is, what it has promised, and its log.

use crate::retention::Discarded;
use crate::{Identity, Value};
use henge_base::{NodeId, Result, Timestamp};
use henge_coordinator::lease::Ceilings;
use henge_paxos::{Applied, Ballot, Frontier, Record, Saved, View};
use henge_storage::codec::{decode, decode_compact, encode, encode_tagged};
use henge_storage::{Batch, Column, Cursor, StorageEngine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const IDENTITY: &[u8] = b"identity";
pub const PROMISE: &[u8] = b"promise";
pub const VIEW: &[u8] = b"view";
pub const APPLIED: &[u8] = b"applied";
pub const PROGRESS: &[u8] = b"progress";
pub const CEILINGS: &[u8] = b"ceilings";
pub const RESERVED: &[u8] = b"reserved";
pub const LEASE_STRETCH: &[u8] = b"lease stretch";
pub const DISCARDED: &[u8] = b"discarded";
pub const UPTIME: &[u8] = b"uptime";
pub const DOUBTS: &[u8] = b"doubts";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub safe_time: Timestamp,
    /// The log holds nothing that this covers.
    pub trimmed: Applied,
    /// The last view in which a shard was emptied. An older view's list of shards is not to be believed.
    pub wiped_in: Ballot,
    /// The rows are a partial copy of a peer's, and worth nothing until it is complete.
    pub is_copying: bool,
}

pub fn put_meta(batch: &mut Batch, name: &[u8], value: &impl Serialize) {
    // What has been applied is written with every batch of records, so it is kept compact.
    let encoded = if name == APPLIED { encode(value) } else { encode_tagged(value) };
    batch.put(Column::Meta, &[name], &[&encoded]);
}

pub fn meta<T: DeserializeOwned>(engine: &dyn StorageEngine, name: &[u8]) -> Result<Option<T>> {
    engine.get(Column::Meta, name)?.map(|bytes| decode(&bytes)).transpose()
}

pub fn create(engine: &dyn StorageEngine, identity: &Identity, view: &View) -> Result<()> {
    let mut batch = Batch::default();
    put_meta(&mut batch, IDENTITY, identity);
    put_meta(&mut batch, VIEW, view);
    put_meta(&mut batch, DISCARDED, &Discarded::default());
    engine.write(batch)
}

pub fn identity(engine: &dyn StorageEngine) -> Result<Option<Identity>> {
    meta(engine, IDENTITY)
}

pub fn load(engine: &dyn StorageEngine) -> Result<(Saved<Value>, Progress, Ceilings)> {
    let applied: Applied = meta(engine, APPLIED)?.unwrap_or_default();
    let mut tail = Vec::new();
    let mut cursor = engine.cursor(Column::Log);
    cursor.seek(&[]);
    while let Some((_, bytes)) = cursor.pair()? {
        let record: Record<Value> = decode_compact(bytes)?;
        let applied = applied.frontier.of(record.proposer);
        if record.number <= applied {
            cursor.seek(&record_key(record.proposer, applied + 1));
        } else {
            tail.push(record);
            cursor.next();
        }
    }
    let promised = meta(engine, PROMISE)?.unwrap_or_default();
    let saved = Saved { promised, view: meta(engine, VIEW)?.unwrap_or_default(), applied, tail };
    Ok((saved, meta(engine, PROGRESS)?.unwrap_or_default(), meta(engine, CEILINGS)?.unwrap_or_default()))
}

/// A store from format 2 has no mark, and may have run with any retention. Whatever it lost was no later than the
/// newest timestamp that it knows of, so the mark begins there, and only current rows can be read.
pub fn load_discarded(engine: &dyn StorageEngine, saved: &Saved<Value>, progress: &Progress) -> Result<Discarded> {
    if let Some(discarded) = meta(engine, DISCARDED)? {
        return Ok(discarded);
    }
    let (mut discarded, mut batch) = (Discarded::default(), Batch::default());
    discarded.raise_everywhere(progress.safe_time.max(saved.applied.newest).max(saved.view.floor));
    put_meta(&mut batch, DISCARDED, &discarded);
    engine.write(batch)?;
    Ok(discarded)
}

pub fn record_key(proposer: NodeId, number: u64) -> [u8; 10] {
    let mut key = [0; 10];
    key[..2].copy_from_slice(&proposer.to_be_bytes());
    key[2..].copy_from_slice(&number.to_be_bytes());
    key
}

pub fn trim(batch: &mut Batch, progress: &mut Progress, through: &Applied) {
    for (proposer, count) in through.frontier.iter() {
        let trimmed = progress.trimmed.frontier.of(proposer);
        if count > trimmed {
            batch.delete_range(Column::Log, &record_key(proposer, trimmed + 1), &record_key(proposer, count + 1));
        }
    }
    progress.trimmed.merge(through);
    put_meta(batch, PROGRESS, progress);
}

/// Applied records after `after` and within `through`, in an order in which they can be applied, up to
/// about `bytes_max`. Returns `None` if the log has been trimmed past `after`.
pub fn read(
    engine: &dyn StorageEngine,
    after: &Frontier,
    through: &Frontier,
    bytes_max: usize,
) -> Result<Option<Vec<Record<Value>>>> {
    let expect = |cursor: &dyn Cursor, proposer, number| -> Result<Option<Record<Value>>> {
        let found = cursor.pair()?.filter(|(key, _)| *key == record_key(proposer, number));
        found.map(|(_, bytes)| decode_compact(bytes)).transpose()
    };
    let mut heads = Vec::new();
    for (proposer, _) in through.iter().filter(|(proposer, count)| *count > after.of(*proposer)) {
        let mut cursor = engine.cursor(Column::Log);
        let first = after.of(proposer) + 1;
        cursor.seek(&record_key(proposer, first));
        let Some(record) = expect(&*cursor, proposer, first)? else { return Ok(None) };
        heads.push((record, cursor));
    }
    let (mut records, mut bytes) = (Vec::new(), 0);
    while bytes < bytes_max
        && let Some(earliest) = (0..heads.len()).min_by_key(|&index| heads[index].0.timestamp)
    {
        let (record, mut cursor) = heads.swap_remove(earliest);
        if record.number < through.of(record.proposer) {
            cursor.next();
            let Some(next) = expect(&*cursor, record.proposer, record.number + 1)? else { return Ok(None) };
            heads.push((next, cursor));
        }
        bytes += record.weight();
        records.push(record);
    }
    Ok(Some(records))
}
