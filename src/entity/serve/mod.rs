//! What a transaction can ask of a node, its own or another, and how that node answers.

mod catalog;
mod commit;
mod footprint;
mod forwarded;
mod large;
mod leader;
mod locking;
mod measure;
mod prefetch;
mod purge;
mod read_locks;
mod reads;
mod records;
mod revise;
mod scan;
mod second_phase;
mod server;
mod staged;
mod usage;
mod waiting;

pub use catalog::{Allot, Allotment, CatalogRows, LoadCatalog, ResizeAllotment};
pub use commit::{Commit, Phase, Piece, PieceWrite};
pub use footprint::Footprint;
pub use forwarded::Inquire;
pub use large::{AwaitRivals, FetchChunk, FreeSpace, FreeTables, LastWrites, Load, StoreChunk};
pub use leader::{Leaders, Origin};
pub use locking::{
    Exclude, Fence, HasDeleted, InheritLocks, ListLocks, Lock, Locked, Release, ReleaseSome, Status, TxnStatus,
};
pub use measure::Measure;
pub use purge::{FindEmptyGroups, Purge, ReadVersions, Removal};
pub use reads::{Check, Get, GetHorizon, Open, PointRead, RangeRead, ReadAt, Reads};
pub use records::{Changes, Checksum, GetView, Journal, Position, PositionsWithin, ShareTime};
pub use revise::Revise;
pub use scan::{Page, Pushdown, PushdownFactory, Reduced, ScanRanges};
pub(crate) use second_phase::OUTCOME_KEPT_FOR;
pub use second_phase::{Abandon, Decide, Forget, Resolve, Verdict};
pub use server::ShardServer;
pub use staged::{FindIntents, HasEnded, STAGING_PART, Staging, UnlockReads};
pub use usage::{CountTraffic, MeasureGroups, Size};

use futures::future::BoxFuture;
use henge_base::env::FRAME_BYTES_MAX;
use henge_base::{Error, NodeId, ShardId, SqlState, Timestamp, TxnId, err};
use henge_replica::{Snapshot, State};
use henge_storage::Key;
use henge_storage::codec::{decode, decode_compact, encode, encode_tagged, tagged};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use waiting::Halt;

/// How long a node holds a request for something to change before it hands the choice back.
const PATIENCE: Duration = Duration::from_millis(300);
/// Leaves room for the envelope.
const REPLY_BYTES_MAX: usize = FRAME_BYTES_MAX - (1 << 20);

/// Why a node did not do as asked. Only `Unknown` leaves it open whether a write took effect.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// This node cannot answer now; another of its replica group may.
    NotReady,
    NotOwner,
    NotLeader,
    /// It is waiting for other transactions. Ask again.
    Busy,
    /// Another transaction holds this key's lock, or (with no key) holds off the table's writers.
    Blocked {
        node: NodeId,
        holder: TxnId,
        key: Option<Key>,
    },
    /// An older transaction has prepared a write in the way. Withdraw all intents, then try again.
    Yield,
    /// The attempt's timestamp is too far behind the leader's clock, which this is. Make another that is above it.
    Outdated(Timestamp),
    /// Something that was read has changed.
    Conflict,
    /// Whether something that was read has changed can be told only between two phases.
    Unsure,
    StaleCatalog,
    Unknown,
    Failed(#[serde(with = "tagged")] Error),
}

pub type Answer<T> = Result<T, Refusal>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(error) => error,
            Refusal::NotReady | Refusal::NotOwner | Refusal::NotLeader | Refusal::Unknown => {
                err!(CANNOT_CONNECT_NOW, "this node cannot reach a majority of the replicas that hold the data")
                    .with_hint(
                        "Use another node, or see which are down with `henge admin status`. \
                         A query can SET henge.read_mode = 'snapshot' to read what this one has.",
                    )
            }
            Refusal::Busy => err!(LOCK_NOT_AVAILABLE, "gave up waiting for another transaction to finish its commit"),
            Refusal::StaleCatalog => {
                err!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent schema change")
            }
            Refusal::Blocked { .. } | Refusal::Yield | Refusal::Outdated(_) | Refusal::Conflict | Refusal::Unsure => {
                err!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
                    .with_hint("The transaction might succeed if retried.")
            }
        }
    }
}

pub trait Operation: Serialize + Numbered + Send + Sync {
    type Output: Serialize + DeserializeOwned + Send;

    const READS_ROWS: bool = false;
    /// Whether its answer is a control message, which travels in the tagged encoding.
    const IS_CONTROL: bool = false;

    fn serve(&self, server: &ShardServer) -> impl Future<Output = Answer<Self::Output>> + Send;
}

/// An operation travels as `(NUMBER, operation)`.
pub trait Numbered {
    const NUMBER: u8;
}

macro_rules! operations {
    ($($number:literal => $operation:ident,)*) => {
        pub enum Request { $($operation($operation)),* }

        $(impl Numbered for $operation { const NUMBER: u8 = $number; })*

        impl Request {
            pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
                match bytes.split_first() {
                    $(Some(($number, operation)) => decode_compact(operation).map(Self::$operation),)*
                    _ => Err(err!(FEATURE_NOT_SUPPORTED, "there is no operation {:?}", bytes.first())),
                }
            }

            pub fn serve(self, server: Arc<ShardServer>) -> BoxFuture<'static, Vec<u8>> {
                match self {
                    $(Self::$operation(operation) => Box::pin(async move {
                        encode_answer::<$operation>(&operation.serve(&server).await, REPLY_BYTES_MAX)
                    }),)*
                }
            }
        }
    };
}

// The numbers are part of the format. A new operation takes a new one, and is sent only once the cluster's version
// says that every node knows it.
operations! {
    0 => Open,
    1 => GetHorizon,
    2 => Get,
    3 => ScanRanges,
    4 => Check,
    5 => Leaders,
    6 => Lock,
    7 => Release,
    8 => Fence,
    9 => Status,
    10 => Commit,
    11 => Decide,
    12 => Resolve,
    13 => Forget,
    14 => LoadCatalog,
    15 => GetView,
    16 => Position,
    17 => Journal,
    18 => Changes,
    19 => Checksum,
    20 => Inquire,
    21 => ShareTime,
    30 => Abandon,
    31 => FindIntents,
    32 => UnlockReads,
    33 => HasEnded,
    34 => Revise,
    40 => Exclude,
    41 => ListLocks,
    42 => InheritLocks,
    43 => Allot,
    44 => ResizeAllotment,
    45 => PositionsWithin,
    46 => Measure,
    47 => ReleaseSome,
    48 => HasDeleted,
    60 => ReadVersions,
    61 => FindEmptyGroups,
    62 => Purge,
    63 => MeasureGroups,
    64 => CountTraffic,
    70 => AwaitRivals,
    71 => LastWrites,
    72 => StoreChunk,
    73 => FetchChunk,
    74 => Load,
    75 => FreeTables,
    76 => FreeSpace,
}

/// A reply too large for a frame would be dropped, and asked for again for ever. Only reads grow so large.
fn encode_answer<Op: Operation>(answer: &Answer<Op::Output>, bytes_max: usize) -> Vec<u8> {
    let reply = if Op::IS_CONTROL { encode_tagged(answer) } else { encode(answer) };
    if reply.len() <= bytes_max {
        return reply;
    }
    let error = err!(PROGRAM_LIMIT_EXCEEDED, "one read from another node may return at most {} MiB", bytes_max >> 20);
    encode(&Answer::<Op::Output>::Err(error.with_hint("Read fewer of these rows in one statement.").into()))
}

pub(crate) fn decode_answer<Op: Operation>(reply: &[u8]) -> Result<Answer<Op::Output>, Error> {
    if Op::IS_CONTROL { decode(reply) } else { decode_compact(reply) }
}

impl ShardServer {
    /// The replica's published state, unless it may be that of a node whose GID has gone to others.
    fn snapshot(&self) -> Option<Snapshot<'_>> {
        let snapshot = self.replica.snapshot();
        (self.disowned_at.load(Relaxed) <= snapshot.catalog_version().0).then_some(snapshot)
    }

    fn note_if_damaged(&self, error: &Error) {
        if [SqlState::DATA_CORRUPTED, SqlState::IO_ERROR].contains(&error.code) {
            self.replica.report_damage(error);
        }
    }

    /// A roster member without a lease is worth waiting for: it is probably in a view change.
    fn require_lease(&self, state: &State) -> Result<(), Halt> {
        if self.is_superseded(state) {
            return Err(Refusal::NotReady.into());
        }
        if state.is_leased(self.env().monotonic()) {
            return Ok(());
        }
        let is_expected = state.view().roster.contains(&self.replica.identity.id);
        Err(if is_expected { Halt::Wait(Refusal::NotReady) } else { Halt::Refuse(Refusal::NotReady) })
    }

    fn require_shard(&self, state: &State, shard: ShardId) -> Result<(), Halt> {
        if self.is_superseded(state) {
            return Err(Refusal::NotReady.into());
        }
        if self.replica.has_rows_of(state, shard) {
            return Ok(());
        }
        Err(if state.is_leased(self.env().monotonic()) { Refusal::NotOwner } else { Refusal::NotReady }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_too_large_to_send_becomes_an_error() {
        let received = |bytes_max| {
            let reply = encode_answer::<Leaders>(&Ok(vec![7; 100]), bytes_max);
            decode_answer::<Leaders>(&reply).unwrap().map_err(|refusal| Error::from(refusal).code)
        };
        assert_eq!([received(102), received(101)], [Ok(vec![7; 100]), Err(SqlState::PROGRAM_LIMIT_EXCEEDED)]);
    }
}
