//! Frames in and out, and calls between nodes.
//!
//! A call has no fixed time limit, since it may wait for a lock or carry a large write. Instead the
//! caller probes, and gives up when the callee stops saying that it is still at work.

use crate::wire::{Body, Envelope, GroupFrame, Identity, Incoming, Recipients, Service, WIRE_VERSION};
use crate::{Counter, Counters};
use bytes::Bytes;
use futures::FutureExt;
use henge_base::env::Lane;
use henge_base::{Env, NodeId};
use henge_storage::codec::{Appended, decode, encode};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::oneshot;

const PROBE_EVERY: Duration = Duration::from_millis(200);
const PROBES_UNANSWERED_MAX: u32 = 5;
const CALLS_REMEMBERED: usize = 50_000;

/// Larger calls and replies keep out of the log's way.
const BULK_FROM_BYTES: usize = 64 << 10;

/// No answer came. The call may or may not have taken effect.
#[derive(Debug)]
pub struct Unreachable;

pub struct Call {
    pub service: Service,
    id: u64,
    request: Bytes,
    reply_to: String,
}

struct Pending {
    reply: oneshot::Sender<Bytes>,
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
    identity: OnceLock<Arc<Identity>>,
    /// Where replies go before this node has an identity.
    provisional_address: Mutex<String>,
    next_call: AtomicU64,
    pending: Mutex<FxHashMap<u64, Pending>>,
    served: Mutex<Served>,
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
            env,
            counters: Counters::default(),
            identity: OnceLock::new(),
            provisional_address: Mutex::default(),
            pending: Mutex::default(),
            served: Mutex::default(),
        }
    }

    pub(super) fn identify(&self, identity: Arc<Identity>) {
        self.identity.get_or_init(|| identity);
    }

    pub fn assume_address(&self, address: &str) {
        *self.provisional_address.lock() = address.to_owned();
    }

    fn seal(&self, body: Body) -> Bytes {
        self.seal_for(Recipients::new(), body)
    }

    fn seal_for(&self, to: Recipients, body: Body) -> Bytes {
        let seal = |cluster, gid, from, address: &str| {
            encode(&(WIRE_VERSION, Envelope { cluster, gid, from, address, body, to: Appended(to) }))
        };
        match self.identity.get() {
            Some(me) => seal(me.cluster, me.gid, me.id, &me.address).into(),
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
        let Some(envelope) = frame.strip_prefix(&[WIRE_VERSION]) else {
            tracing::warn!(
                version = frame.first(),
                "ignored a peer that speaks another version; upgrade the older node"
            );
            return None;
        };
        let Envelope { cluster, gid, from, address, body, to: Appended(to) } =
            decode(envelope).inspect_err(|error| tracing::warn!(%error, "ignored a peer's frame")).ok()?;
        let me = self.identity.get().filter(|me| me.cluster == cluster);
        match body {
            Body::Group(frame) => {
                let is_for = |me: &&Arc<Identity>| me.gid == gid && (to.is_empty() || to.contains(&me.id));
                return me.filter(is_for).map(|_| Incoming::Group { from, address, frame });
            }
            Body::Call { id, service, request } if me.is_some() || service == Service::Membership => {
                return Some(Incoming::Call(Call { service, id, request, reply_to: address.to_owned() }));
            }
            Body::Probe(id) if self.served.lock().running.contains(&id) => {
                self.send(address, Lane::Log, self.seal(Body::Working(id)))
            }
            Body::Working(id) => {
                self.pending.lock().get_mut(&id).into_iter().for_each(|call| call.probes_unanswered = 0)
            }
            Body::Reply { id, response } => drop(self.pending.lock().remove(&id)?.reply.send(response)),
            Body::Call { .. } | Body::Probe(_) => {}
        }
        None
    }

    /// Serves a call, once, on a task of its own. `serve` gives the encoded response.
    pub fn answer<Request, F>(self: &Arc<Self>, call: Call, serve: impl FnOnce(Request) -> F)
    where
        Request: DeserializeOwned,
        F: Future<Output = Vec<u8>> + Send + 'static,
    {
        let Call { id, request, reply_to, .. } = call;
        let Ok(request) = decode(&request) else { return };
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

    /// Sends a call whose answer, and arrival, do not matter.
    pub fn tell(&self, address: &str, service: Service, request: &impl Serialize) {
        self.send_call(self.next_call.fetch_add(1, Relaxed), address, service, encode(request).into());
    }

    fn send_call(&self, id: u64, address: &str, service: Service, request: Bytes) {
        self.send(address, lane_for(&request), self.seal(Body::Call { id, service, request }));
    }

    pub async fn call<Response: DeserializeOwned>(
        &self,
        address: &str,
        service: Service,
        request: &(impl Serialize + Sync),
    ) -> Result<Response, Unreachable> {
        let id = self.next_call.fetch_add(1, Relaxed);
        let (reply, mut replied) = oneshot::channel();
        self.pending.lock().insert(id, Pending { reply, probes_unanswered: 0 });
        let _forget = ForgetCall(self, id);
        let request = Bytes::from(encode(request));
        let probes_max = PROBES_UNANSWERED_MAX + probes_to_carry(&request);
        self.send_call(id, address, service, request);
        loop {
            if let Ok(response) = tokio::time::timeout(PROBE_EVERY, &mut replied).await {
                return decode(&response.map_err(|_| Unreachable)?).map_err(|_| Unreachable);
            }
            // Counting probes rather than time forgives a pause of this process.
            if let Some(call) = self.pending.lock().get_mut(&id) {
                call.probes_unanswered += 1;
                if call.probes_unanswered > probes_max {
                    return Err(Unreachable);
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
