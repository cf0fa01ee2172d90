//! The frames that nodes exchange.

use crate::Value;
use crate::heartbeat::Heartbeat;
use crate::transport::Call;
use bytes::Bytes;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{Gid, NodeId, Timestamp};
use henge_coordinator::Announcement;
use henge_coordinator::lease::Grant;
use henge_paxos::{Ballot, Message};
use henge_storage::codec::Appended;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The first byte of every frame.
pub const WIRE_VERSION: u8 = 1;

/// A node's place in its cluster, fixed when it is adopted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: u64,
    pub gid: Gid,
    pub id: NodeId,
    pub kind: ReplicaKind,
    /// Where the others reach it.
    pub address: String,
    /// The cluster as it was then. It stands in until the catalog holds a directory.
    pub first_directory: Directory,
}

impl Identity {
    pub fn new(cluster: u64, gid: Gid, member: &Member, first_directory: Directory) -> Self {
        Self { cluster, gid, id: member.id, kind: member.kind, address: member.address.clone(), first_directory }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Envelope<'frame> {
    /// Zero from a node that belongs to no cluster.
    pub cluster: u64,
    pub gid: Gid,
    pub from: NodeId,
    pub address: &'frame str,
    pub body: Body,
    /// The nodes that a group's frame is for. Its address may since have gone to another group of the same GID.
    pub to: Appended<Recipients>,
}

/// Empty for anyone.
pub type Recipients = SmallVec<[NodeId; 8]>;

/// The layer that answers a call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    /// The only one open to nodes of another cluster, or none.
    Membership,
    Copy,
    Entity,
    Shard,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it lives briefly on the stack, and the large variant is the common one")]
pub enum Body {
    Group(GroupFrame),
    Call {
        id: u64,
        service: Service,
        request: Bytes,
    },
    Reply {
        id: u64,
        response: Bytes,
    },
    /// Asks whether a call is still being served.
    Probe(u64),
    Working(u64),
}

/// Within a replica group. Every frame carries the time, so safe time needs few messages of its own.
#[derive(Serialize, Deserialize)]
pub struct GroupFrame {
    pub(super) clock: Timestamp,
    pub(super) announced_in: Ballot,
    pub(super) announcements: SmallVec<[Announcement; 5]>,
    pub(super) message: GroupMessage,
}

#[derive(Serialize, Deserialize)]
pub(super) enum GroupMessage {
    Paxos(Message<Value>),
    Heartbeat(Box<Heartbeat>),
    Grant(Grant),
    /// Asks for an announcement at or above the sender's clock.
    RequestAnnouncement,
    Announce,
}

/// A frame that needs more than the transport to handle.
#[expect(clippy::large_enum_variant, reason = "it lives briefly on the stack, and the large variant is the common one")]
pub enum Incoming<'frame> {
    Group { from: NodeId, address: &'frame str, frame: GroupFrame },
    Call(Call),
}
