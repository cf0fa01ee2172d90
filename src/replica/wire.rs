//! The frames that nodes exchange.
//!
//! A frame is a [`Header`] and then an [`Envelope`]. The header, the envelope and every [`Body`] but a group's frame
//! have the same layout at every version, so that any two releases can tell each other why they cannot work together.
//! What a call or a group's frame carries is written at the version that the header names.

use crate::Value;
use crate::heartbeat::Heartbeat;
use crate::lineage::Mark;
use crate::transport::Call;
use bytes::Bytes;
use henge_base::cluster::{Directory, Member, ReplicaKind};
use henge_base::{ClusterVersion, Gid, NodeId, Timestamp, VersionRange};
use henge_coordinator::Announcement;
use henge_coordinator::lease::Grant;
use henge_paxos::{Ballot, Message};
use henge_storage::codec::tagged;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A node's place in its cluster, fixed when it is adopted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: u64,
    pub gid: Gid,
    pub id: NodeId,
    pub kind: ReplicaKind,
    /// Where the others reached it then. It may have moved since.
    pub address: String,
    /// The cluster as it was then. It stands in until the catalog holds a directory.
    pub first_directory: Directory,
}

impl Identity {
    pub fn new(cluster: u64, gid: Gid, member: &Member, first_directory: Directory) -> Self {
        Self { cluster, gid, id: member.id, kind: member.kind, address: member.address.clone(), first_directory }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Header {
    /// The cluster's active version, as far as the sender knows.
    pub written_at: ClusterVersion,
    pub sender_versions: VersionRange,
}

#[derive(Serialize, Deserialize)]
pub struct Envelope<'frame> {
    /// Zero from a node that belongs to no cluster.
    pub cluster: u64,
    pub gid: Gid,
    pub from: NodeId,
    pub address: &'frame str,
    /// The nodes that a group's frame is for. Its address may since have gone to another group of the same GID.
    pub to: Recipients,
    pub body: Body,
}

pub type Recipients = SmallVec<[NodeId; 8]>;

/// The layer that answers a call. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    /// The only one open to nodes of another cluster or none, and at any version.
    Membership = 0,
    Copy = 1,
    Entity = 2,
    Shard = 3,
}

impl Service {
    pub(crate) fn numbered(number: u8) -> Option<Self> {
        [Self::Membership, Self::Copy, Self::Entity, Self::Shard].into_iter().find(|service| *service as u8 == number)
    }
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it lives briefly on the stack, and the large variant is the common one")]
pub enum Body {
    Group(GroupFrame),
    Call {
        id: u64,
        /// A [`Service`], by number.
        service: u8,
        request: Bytes,
    },
    Reply {
        id: u64,
        response: Bytes,
    },
    /// Asks whether a call is still being served.
    Probe(u64),
    Working(u64),
    /// The call was not carried out.
    Unsupported {
        id: u64,
        reason: Unsupported,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unsupported {
    /// It was written at a version outside the callee's range, which is this.
    Version(VersionRange),
    /// The callee knows no such service or request.
    Request,
}

/// Within a replica group. Every frame carries the time, so safe time needs few messages of its own.
#[derive(Serialize, Deserialize)]
pub struct GroupFrame {
    pub(super) mark: Mark,
    pub(super) clock: Timestamp,
    pub(super) announced_in: Ballot,
    pub(super) announcements: SmallVec<[Announcement; 5]>,
    pub(super) message: GroupMessage,
}

#[derive(Serialize, Deserialize)]
pub(super) enum GroupMessage {
    /// Records, and the answers to them.
    Replication(Message<Value>),
    /// The messages of a view change.
    Election(#[serde(with = "tagged")] Message<Value>),
    Heartbeat(#[serde(with = "tagged")] Box<Heartbeat>),
    Grant(#[serde(with = "tagged")] Grant),
    /// Asks for an announcement at or above the sender's clock.
    RequestAnnouncement,
    Announce,
}

impl From<Message<Value>> for GroupMessage {
    fn from(message: Message<Value>) -> Self {
        match message {
            Message::Accept { .. } | Message::Accepted { .. } => Self::Replication(message),
            _ => Self::Election(message),
        }
    }
}

/// A frame that needs more than the transport to handle.
#[expect(clippy::large_enum_variant, reason = "it lives briefly on the stack, and the large variant is the common one")]
pub enum Incoming<'frame> {
    Group { from: NodeId, address: &'frame str, frame: GroupFrame },
    Call(Call),
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_paxos::{Frontier, Record};
    use henge_storage::codec::{decode, encode};
    use henge_storage::payload::Payload;

    /// The header and envelope, up to the body.
    const START: &[u8] = b"\x04\x03\x05\x06\x07\x08\x01a\x01\x09";

    fn frame(body: Body) -> Vec<u8> {
        let sender_versions = VersionRange { oldest: ClusterVersion(3), newest: ClusterVersion(5) };
        let header = Header { written_at: ClusterVersion(4), sender_versions };
        encode(&(header, Envelope { cluster: 6, gid: 7, from: 8, address: "a", to: [9][..].into(), body }))
    }

    #[test]
    fn what_every_release_must_understand_keeps_its_bytes() {
        let bodies: [(Body, &[u8]); 6] = [
            (Body::Call { id: 1, service: Service::Entity as u8, request: "q".into() }, b"\x01\x01\x02\x01q"),
            (Body::Reply { id: 1, response: "r".into() }, b"\x02\x01\x01r"),
            (Body::Probe(1), b"\x03\x01"),
            (Body::Working(1), b"\x04\x01"),
            (Body::Unsupported { id: 1, reason: Unsupported::Request }, b"\x05\x01\x01"),
            (
                Body::Unsupported { id: 1, reason: Unsupported::Version(VersionRange::OF_THIS_RELEASE) },
                &[5, 1, 0, VersionRange::OF_THIS_RELEASE.oldest.0, VersionRange::OF_THIS_RELEASE.newest.0],
            ),
        ];
        for (body, frozen) in bodies {
            assert_eq!(frame(body), [START, frozen].concat());
        }
    }

    /// A record is stored in the log as it travels here.
    #[test]
    fn replication_keeps_its_bytes() {
        let view = Ballot { round: 1, node: 2 };
        let mut after = Frontier::default();
        after.raise(2, 3);
        let stored = b"\x02\x04\x01\x02\0\0\0\0\0\0\0\x05\x01\x02\x03\x06\x02\x07";
        let record: Record<Value> = decode(stored).unwrap();
        assert_eq!((record.proposer, record.number, record.view, record.timestamp), (2, 4, view, Timestamp(5)));
        assert_eq!((&record.after, &*record.value), (&after, &Payload::Wipe(henge_base::ShardId(7))));

        let accept = GroupMessage::from(Message::Accept { view, records: vec![record], visible: after });
        assert_eq!(encode(&accept), [&b"\0\0\x01\x02\x01"[..], stored, b"\x01\x02\x03"].concat());
        let accepted = GroupMessage::from(Message::Accepted { view, received: 8, durable: 9 });
        assert_eq!(encode(&accepted), b"\0\x01\x01\x02\x08\x09");
    }
}
