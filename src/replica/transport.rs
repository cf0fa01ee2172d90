//! Frames in and out, and calls between nodes.
//!
//! A call has no fixed time limit, since it may wait for a lock or carry a large write. Instead the
//! caller probes, and gives up when the callee stops saying that it is still at work.
//!
//! Every frame names the [version](ClusterVersion) at which it was written. A node takes any version in its own range,
//! and answers a call that it cannot understand with [`Unsupported`], so that the caller neither waits nor suspects it.

use crate::addresses::Moved;
use crate::patience::LateAnswers;
use crate::wire::{Body, Envelope, GroupFrame, Header, Identity, Incoming, Recipients, Service, Unsupported};
use crate::{Counter, Counters};
use bytes::Bytes;
use futures::FutureExt;
use henge_base::env::Lane;
use henge_base::{ClusterVersion, Env, NodeId, Result, VersionRange};
use henge_storage::codec::{decode, decode_compact, encode, encode_tagged};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::oneshot;

const PROBE_EVERY: Duration = Duration::from_millis(200);
const PROBES_UNANSWERED_MAX: u32 = 5;
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(10);
const CALLS_REMEMBERED: usize = 50_000;

/// Larger calls and replies keep out of the log's way.
const BULK_FROM_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub enum CallError {
    /// No answer came. The call may or may not have taken effect.
    Unreachable,
    /// It did not take effect.
    Unsupported(Unsupported),
}

pub struct Call {
    pub service: Service,
    id: u64,
    request: Bytes,
    reply_to: String,
}

struct Pending {
    reply: oneshot::Sender<Result<Bytes, Unsupported>>,
    probes_unanswered: u32,
}

/// Recent calls are remembered so that a repeated frame cannot succeed after the first was refused.
#[derive(Default)]
struct Served {
    running: FxHashSet<u64>,
    recent: FxHashSet<u64>,
    older: FxHashSet<u64>,
}

impl Served {
    fn begin(&mut self, id: u64) -> bool {
        if self.recent.len() == CALLS_REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        !self.older.contains(&id) && self.recent.insert(id) && self.running.insert(id)
    }
}

pub struct Transport {
    pub env: Arc<dyn Env>,
    pub counters: Counters,
    versions: VersionRange,
    /// The highest version that the cluster is known to have reached, within `versions`.
    active_version: AtomicU8,
    warned_at: Mutex<Option<Duration>>,
    identity: OnceLock<Arc<Identity>>,
    /// Where replies go before this node has an identity.
    provisional_address: Mutex<String>,
    next_call: AtomicU64,
    pending: Mutex<FxHashMap<u64, Pending>>,
    served: Mutex<Served>,
    pub(super) moved: RwLock<Moved>,
    stretch: AtomicU32,
    late_answers: Mutex<LateAnswers>,
    is_quarantined: AtomicBool,
}

fn lane_for(bytes: &[u8]) -> Lane {
    if bytes.len() < BULK_FROM_BYTES { Lane::Log } else { Lane::Bulk }
}

/// How many more probes may pass while this crosses a slow link, among a few others like it.
fn probes_to_carry(bytes: &[u8]) -> u32 {
    (bytes.len() / BULK_FROM_BYTES) as u32
}

impl Transport {
    pub fn new(env: Arc<dyn Env>) -> Self {
        Self {
            // A random start keeps the calls of different processes apart.
            next_call: AtomicU64::new(env.random()),
            versions: env.versions(),
            active_version: AtomicU8::new(env.versions().oldest.0),
            warned_at: Mutex::default(),
            env,
            counters: Counters::default(),
            identity: OnceLock::new(),
            provisional_address: Mutex::default(),
            pending: Mutex::default(),
            served: Mutex::default(),
            moved: RwLock::default(),
            stretch: AtomicU32::new(1),
            late_answers: Mutex::default(),
            is_quarantined: AtomicBool::new(false),
        }
    }

    pub(super) fn identify(&self, identity: Arc<Identity>) {
        self.identity.get_or_init(|| identity);
    }

    pub fn assume_address(&self, address: &str) {
        *self.provisional_address.lock() = address.to_owned();
    }

    /// The node's address, if that has changed since it joined.
    pub fn moved_to(&self, node: NodeId) -> Option<String> {
        self.moved.read().get(&node).map(|(_, address)| address.clone())
    }

    /// How many times their usual length this node's time-outs are now.
    pub fn stretch(&self) -> u32 {
        self.stretch.load(Relaxed)
    }

    /// The same, or more if some node has been answering late. It is for work that may need any node.
    pub fn greatest_stretch(&self) -> u32 {
        self.stretch().max(self.late_answers.lock().greatest_stretch(self.env.monotonic()))
    }

    pub(super) fn set_stretch(&self, stretch: u32) {
        self.stretch.store(stretch, Relaxed);
    }

    /// A node in quarantine may share its id with another, so it must not even forward its clients' work.
    pub(super) fn set_quarantined(&self, is_quarantined: bool) {
        self.is_quarantined.store(is_quarantined, Relaxed);
    }

    /// What this node may send and store. It may lag behind the cluster's, which is safe: nodes read older forms.
    pub fn active_version(&self) -> ClusterVersion {
        ClusterVersion(self.active_version.load(Relaxed))
    }

    /// Notes that the cluster has reached `version`.
    pub fn note_version(&self, version: ClusterVersion) {
        if version > self.active_version() && self.versions.contains(version) {
            self.active_version.fetch_max(version.0, Relaxed);
        }
    }

    fn seal(&self, body: Body) -> Bytes {
        self.seal_for(Recipients::new(), body)
    }

    fn seal_for(&self, to: Recipients, body: Body) -> Bytes {
        let header = Header { written_at: self.active_version(), sender_versions: self.versions };
        let seal =
            |cluster, gid, from, address: &str| encode(&(header, Envelope { cluster, gid, from, address, to, body }));
        match self.identity.get() {
            Some(me) => {
                let moved = self.moved.read();
                seal(me.cluster, me.gid, me.id, moved.get(&me.id).map_or(&me.address, |(_, address)| address)).into()
            }
            None => seal(0, 0, 0, &self.provisional_address.lock()).into(),
        }
    }

    fn send(&self, address: &str, lane: Lane, frame: Bytes) {
        self.counters.add(if lane == Lane::Heartbeat { Counter::HeartbeatsSent } else { Counter::MessagesSent }, 1);
        self.env.send(address, lane, frame);
    }

    pub(super) fn send_to_group<'a>(
        &self,
        nodes: &[NodeId],
        addresses: impl Iterator<Item = &'a str>,
        lane: Lane,
        frame: GroupFrame,
    ) {
        let frame = self.seal_for(nodes.into(), Body::Group(frame));
        addresses.for_each(|address| self.send(address, lane, frame.clone()));
    }

    /// Handles replies and probes, and returns whatever else is meant for this node.
    pub fn receive<'frame>(&self, frame: &'frame [u8]) -> Option<Incoming<'frame>> {
        let (header, envelope): (Header, Envelope) = match decode_compact(frame) {
            Ok(decoded) => decoded,
            Err(error) => {
                match decode_compact::<Header>(frame) {
                    Ok(header) if !self.versions.contains(header.written_at) => self.warn_of_version("a peer", header),
                    _ => self.warn(format_args!("ignored a peer's frame: {error}")),
                }
                return None;
            }
        };
        let Envelope { cluster, gid, from, address, to, body } = envelope;
        let me = self.identity.get().filter(|me| me.cluster == cluster);
        let is_readable = self.versions.contains(header.written_at);
        match me {
            // A member writes at a version only once it is active, so even a witness, which has no catalog, learns it.
            Some(_) if is_readable => self.note_version(header.written_at),
            Some(_) => self.warn_of_version(address, header),
            None => {}
        }

        match body {
            Body::Group(frame) if is_readable && me.is_some_and(|me| me.gid == gid && to.contains(&me.id)) => {
                return Some(Incoming::Group { from, address, frame });
            }
            Body::Group(_) => {}
            Body::Call { id, service, request } => {
                let call = |service| Incoming::Call(Call { service, id, request, reply_to: address.to_owned() });
                match Service::numbered(service) {
                    Some(Service::Membership) => return Some(call(Service::Membership)),
                    _ if me.is_none() => {}
                    _ if !is_readable => self.refuse(address, id, Unsupported::Version(self.versions)),
                    Some(service) => return Some(call(service)),
                    None => self.refuse(address, id, Unsupported::Request),
                }
            }
            Body::Probe(id) => {
                if self.served.lock().running.contains(&id) {
                    self.send(address, Lane::Log, self.seal(Body::Working(id)));
                }
            }
            Body::Working(id) => match self.pending.lock().get_mut(&id) {
                Some(call) => call.probes_unanswered = 0,
                None => self.late_answers.lock().note_answer(id, self.env.monotonic()),
            },
            Body::Reply { id, response } => self.finish_call(id, Ok(response)),
            Body::Unsupported { id, reason } => self.finish_call(id, Err(reason)),
        }
        None
    }

    fn finish_call(&self, id: u64, response: Result<Bytes, Unsupported>) {
        match self.pending.lock().remove(&id) {
            // The caller may have gone.
            Some(call) => drop(call.reply.send(response)),
            None => self.late_answers.lock().note_answer(id, self.env.monotonic()),
        }
    }

    fn refuse(&self, address: &str, id: u64, reason: Unsupported) {
        self.send(address, Lane::Log, self.seal(Body::Unsupported { id, reason }));
    }

    fn warn_of_version(&self, peer: &str, Header { written_at, sender_versions }: Header) {
        let behind = if written_at > self.versions.newest { "this node" } else { "that peer" };
        self.warn(format_args!(
            "cannot work with {peer}, which writes at version {written_at} and works at {sender_versions}, \
             since this node works at {}; upgrade {behind}",
            self.versions
        ));
    }

    /// A peer repeats itself many times a second, and the log need not.
    fn warn(&self, message: std::fmt::Arguments) {
        let (now, mut warned_at) = (self.env.monotonic(), self.warned_at.lock());
        if warned_at.is_none_or(|warned_at| now >= warned_at + WARN_AGAIN_AFTER) {
            *warned_at = Some(now);
            tracing::warn!("{message}");
        }
    }

    /// Serves a call, once, on a task of its own. `serve` gives the encoded response.
    pub fn answer<Request, F>(
        self: &Arc<Self>,
        call: Call,
        decode: impl FnOnce(&[u8]) -> Result<Request>,
        serve: impl FnOnce(Request) -> F,
    ) where
        F: Future<Output = Vec<u8>> + Send + 'static,
    {
        let Call { id, request, reply_to, service } = call;
        let request = match decode(&request) {
            Ok(request) => request,
            Err(error) => {
                self.warn(format_args!(
                    "refused an unknown request to the {service:?} service from {reply_to}: {error}"
                ));
                return self.refuse(&reply_to, id, Unsupported::Request);
            }
        };
        if !self.served.lock().begin(id) {
            return;
        }
        let transport = self.clone();
        let response = serve(request);
        let served = async move {
            let response = Bytes::from(response.await);
            let probes_in_transit = probes_to_carry(&response);
            transport.send(&reply_to, lane_for(&response), transport.seal(Body::Reply { id, response }));
            if probes_in_transit > 0 {
                tokio::time::sleep(PROBE_EVERY * probes_in_transit).await;
            }
            transport.served.lock().running.remove(&id);
        };
        self.env.spawn(served.boxed());
    }

    /// Sends an encoded call whose answer, and arrival, do not matter.
    pub fn tell(&self, address: &str, service: Service, request: Vec<u8>) {
        self.send_call(self.next_call.fetch_add(1, Relaxed), address, service, request.into());
    }

    fn send_call(&self, id: u64, address: &str, service: Service, request: Bytes) {
        self.send(address, lane_for(&request), self.seal(Body::Call { id, service: service as u8, request }));
    }

    /// Calls with a control message, which is tagged. An answer that cannot be read leaves the outcome as open as none.
    pub async fn call<Response: DeserializeOwned>(
        &self,
        address: &str,
        service: Service,
        request: &(impl Serialize + Sync),
    ) -> Result<Response, CallError> {
        decode(&self.exchange(address, service, encode_tagged(request)).await?).map_err(|_| CallError::Unreachable)
    }

    /// Sends an encoded call, and returns the bytes of its answer.
    pub async fn exchange(&self, address: &str, service: Service, request: Vec<u8>) -> Result<Bytes, CallError> {
        if service == Service::Entity && self.is_quarantined.load(Relaxed) {
            return Err(CallError::Unreachable);
        }
        let id = self.next_call.fetch_add(1, Relaxed);
        let (reply, mut replied) = oneshot::channel();
        self.pending.lock().insert(id, Pending { reply, probes_unanswered: 0 });
        let _forget = ForgetCall(self, id);
        let probes_max = PROBES_UNANSWERED_MAX + probes_to_carry(&request);
        self.send_call(id, address, service, request.into());
        loop {
            if let Ok(response) = tokio::time::timeout(PROBE_EVERY, &mut replied).await {
                return response.map_err(|_| CallError::Unreachable)?.map_err(CallError::Unsupported);
            }
            // Counting probes rather than time forgives a pause of this process.
            if let Some(call) = self.pending.lock().get_mut(&id) {
                call.probes_unanswered += 1;
                let late_answers = &mut *self.late_answers.lock();
                let stretch = self.stretch().max(late_answers.stretch_for(address, self.env.monotonic()));
                if call.probes_unanswered > probes_max * stretch {
                    late_answers.give_up(id, address, stretch);
                    return Err(CallError::Unreachable);
                }
            }
            self.send(address, Lane::Log, self.seal(Body::Probe(id)));
        }
    }
}

struct ForgetCall<'transport>(&'transport Transport, u64);

impl Drop for ForgetCall<'_> {
    fn drop(&mut self) {
        self.0.pending.lock().remove(&self.1);
    }
}
