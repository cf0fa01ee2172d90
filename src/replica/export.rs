//! Serving the log and the rows to those who copy them: a peer that is behind, or a shard's next owner.

use crate::retention::Discarded;
use crate::{Replica, Service, Transport, Value, log};
use futures::StreamExt;
use henge_base::{ShardId, Timestamp};
use henge_coordinator::Doubts;
use henge_paxos::{Applied, Frontier, Record, View};
use henge_storage::codec::tagged;
use henge_storage::payload::{Entries, Payload};
use henge_storage::{Export, KeyRange, Pair};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const FETCH_BYTES_MAX: usize = 1 << 20;
const EXPORT_IDLE_MAX: Duration = Duration::from_secs(20);
const CHUNK_TRIES: usize = 4;

#[derive(Serialize, Deserialize)]
pub enum CopyRequest {
    Fetch {
        after: Frontier,
    },
    /// The entries for some shards, which this group must hold at the given epochs.
    Follow {
        after: Frontier,
        shards: Vec<(ShardId, u64)>,
    },
    /// With no shards, the whole store.
    OpenExport {
        shards: Vec<(ShardId, u64)>,
    },
    /// Asking for the same chunk again gives it again.
    Chunk {
        export: u64,
        index: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum CopyResponse {
    /// With the sender's view, if that has started.
    Records(Vec<Record<Value>>, #[serde(with = "tagged")] Option<Arc<View>>),
    Trimmed(Applied),
    Followed(Followed),
    Opened {
        export: u64,
        applied: Applied,
        safe_time: Timestamp,
        discarded: Discarded,
        doubts: Doubts,
    },
    /// `None` at the end.
    Chunk(Option<Vec<Pair>>),
    Refused,
}

#[derive(Serialize, Deserialize)]
pub struct Followed {
    pub entries: Vec<Entries>,
    pub reached: Frontier,
    /// A view that has started, if `reached` covers everything applied in it so far.
    #[serde(with = "tagged")]
    pub complete_in: Option<Arc<View>>,
}

struct OpenExport {
    chunks: Export,
    last: Option<(u64, Option<Vec<Pair>>)>,
}

impl OpenExport {
    fn has_ended(&self) -> bool {
        matches!(self.last, Some((_, None)))
    }
}

type SharedExport = Arc<tokio::sync::Mutex<OpenExport>>;

/// With the time of last use.
#[derive(Default)]
pub struct Exports(Mutex<BTreeMap<u64, (Duration, SharedExport)>>);

impl Exports {
    /// A copier goes on to read the log from where its export was taken, so trimming waits for it.
    pub(super) fn any_open(&self, now: Duration) -> bool {
        let mut exports = self.0.lock();
        exports.retain(|_, (used_at, _)| now < *used_at + EXPORT_IDLE_MAX);
        !exports.is_empty()
    }

    /// Whether any has rows yet to send.
    pub(super) fn any_unfinished(&self, now: Duration) -> bool {
        let has_ended = |export: &SharedExport| export.try_lock().is_ok_and(|export| export.has_ended());
        self.any_open(now) && !self.0.lock().values().all(|(_, export)| has_ended(export))
    }

    /// Someone is still far behind in the log, and may be a copier.
    fn renew(&self, now: Duration) {
        self.0
            .lock()
            .values_mut()
            .filter(|(_, export)| export.try_lock().is_ok_and(|export| export.has_ended()))
            .for_each(|(used_at, _)| *used_at = now);
    }
}

impl Replica {
    pub async fn serve_copy(self: Arc<Self>, request: CopyRequest) -> CopyResponse {
        if self.lock().quarantine().is_some() {
            return CopyResponse::Refused;
        }
        let response = match request {
            CopyRequest::Fetch { after } => self.serve_fetch(&after),
            CopyRequest::Follow { after, shards } => self.serve_follow(after, &shards),
            CopyRequest::OpenExport { shards } => self.open_export(&shards),
            CopyRequest::Chunk { export, index } => self.serve_chunk(export, index).await,
        };
        response.unwrap_or(CopyResponse::Refused)
    }

    fn serve_fetch(&self, after: &Frontier) -> Option<CopyResponse> {
        let (applied, view) = {
            let state = self.lock();
            (state.paxos.applied().frontier.clone(), state.paxos.has_started().then(|| state.paxos.view().clone()))
        };
        let records = log::read(&*self.engine, after, &applied, FETCH_BYTES_MAX);
        Some(match records.inspect_err(|error| self.report_damage(error)).ok()? {
            Some(records) => {
                if records.iter().map(Record::weight).sum::<usize>() >= FETCH_BYTES_MAX {
                    self.exports.renew(self.env.monotonic());
                }
                CopyResponse::Records(records, view)
            }
            None => CopyResponse::Trimmed(self.lock().progress.trimmed.clone()),
        })
    }

    fn serve_follow(&self, mut reached: Frontier, shards: &[(ShardId, u64)]) -> Option<CopyResponse> {
        let (applied, view) = {
            let state = self.lock();
            let view = Some(state.paxos.view().clone()).filter(|_| state.holds_in_started_view(shards))?;
            (state.paxos.applied().frontier.clone(), view)
        };
        let records = log::read(&*self.engine, &reached, &applied, FETCH_BYTES_MAX);
        self.exports.renew(self.env.monotonic());
        let mut wanted = Vec::new();
        for record in records.inspect_err(|error| self.report_damage(error)).ok()?? {
            reached.raise(record.proposer, record.number);
            if let Payload::Entries(mut entries) = Arc::unwrap_or_clone(record.value) {
                entries.entries.retain(|entry| shards.iter().any(|(shard, _)| *shard == entry.group.shard()));
                wanted.extend((!entries.entries.is_empty()).then_some(entries));
            }
        }
        let complete_in = reached.covers(&applied).then_some(view);
        Some(CopyResponse::Followed(Followed { entries: wanted, reached, complete_in }))
    }

    fn open_export(&self, shards: &[(ShardId, u64)]) -> Option<CopyResponse> {
        let state = self.lock();
        let is_usable =
            if shards.is_empty() { !state.progress.is_copying } else { state.holds_in_started_view(shards) };
        if !self.holds_rows() || !is_usable || state.has_failed {
            return None;
        }
        let range = |(shard, _): &(ShardId, u64)| KeyRange::whole_shard(*shard);
        let mut ranges: Vec<_> = shards.iter().map(range).map(|range| (range.start, range.end)).collect();
        ranges.extend(shards.is_empty().then(everything));
        let (export, opened) = (self.env.random(), OpenExport { chunks: self.engine.export(ranges), last: None });
        self.exports.0.lock().insert(export, (self.env.monotonic(), Arc::new(opened.into())));
        Some(CopyResponse::Opened {
            export,
            applied: state.paxos.applied().clone(),
            safe_time: state.safe_time(),
            discarded: state.retention.discarded.clone(),
            doubts: state.time.doubts.clone(),
        })
    }

    async fn serve_chunk(&self, export: u64, index: u64) -> Option<CopyResponse> {
        let export = self.exports.0.lock().get_mut(&export).map(|(used_at, export)| {
            *used_at = self.env.monotonic();
            export.clone()
        })?;
        let mut export = export.lock().await;
        if index == export.last.as_ref().map_or(0, |(last, _)| last + 1) {
            let chunk = export.chunks.next().await.transpose().inspect_err(|error| self.report_damage(error)).ok()?;
            export.last = Some((index, chunk));
        }
        export.last.clone().filter(|(last, _)| *last == index).map(|(_, chunk)| CopyResponse::Chunk(chunk))
    }
}

/// The bounds of every shard's keys.
pub(super) fn everything() -> (Vec<u8>, Vec<u8>) {
    (Vec::new(), vec![0xff, 0xff])
}

/// The copier's end of an export.
pub struct RemoteExport<'a> {
    transport: &'a Transport,
    address: &'a str,
    export: u64,
    next_index: u64,
    /// The export holds the effects of exactly these records.
    pub applied: Applied,
    pub safe_time: Timestamp,
    /// How much of their history the rows may lack.
    pub discarded: Discarded,
}

impl<'a> RemoteExport<'a> {
    pub async fn open(copier: &'a Replica, address: &'a str, shards: Vec<(ShardId, u64)>) -> Option<Self> {
        let transport = &*copier.transport;
        match transport.call(address, Service::Copy, &CopyRequest::OpenExport { shards }).await.ok()? {
            CopyResponse::Opened { export, applied, safe_time, discarded, doubts } => {
                // The source has let decisions expire by its safe time. A leader tells whether one may be missing by
                // its own clock, which must therefore be no earlier.
                copier.observe(safe_time);
                copier.lock().time.doubt(doubts.periods());
                Some(Self { transport, address, export, next_index: 0, applied, safe_time, discarded })
            }
            _ => None,
        }
    }

    /// `None` if the export is lost, and `Some(None)` at its end.
    pub async fn next_chunk(&mut self) -> Option<Option<Vec<Pair>>> {
        let request = CopyRequest::Chunk { export: self.export, index: self.next_index };
        self.next_index += 1;
        for _ in 0..CHUNK_TRIES {
            if let Ok(response) = self.transport.call(self.address, Service::Copy, &request).await {
                return if let CopyResponse::Chunk(chunk) = response { Some(chunk) } else { None };
            }
        }
        None
    }
}

impl Followed {
    pub async fn fetch(
        transport: &Transport,
        address: &str,
        after: &Frontier,
        shards: &[(ShardId, u64)],
    ) -> Option<Self> {
        let request = CopyRequest::Follow { after: after.clone(), shards: shards.to_vec() };
        match transport.call(address, Service::Copy, &request).await.ok()? {
            CopyResponse::Followed(followed) => Some(followed),
            _ => None,
        }
    }
}
