//! The cluster's version, which says what its nodes may send and store.
//!
//! Each release can work at a range of versions. A cluster has one *active* version, which lies in the range of every
//! node. A node sends and stores only what the active version allows, so during a rolling upgrade the new nodes
//! behave like the old ones. Once every node can follow, the active version rises, and it never falls.
//!
//! A change to a compact encoding, or a new kind of request or log record, therefore takes three steps:
//! add a version here, make the release read both forms, and write the new form only when that version is active.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterVersion(pub u8);

impl ClusterVersion {
    /// The first one. It is numbered like the stored format that brought it, and a cluster that was made in
    /// format 2 is at this version.
    pub const FIRST: Self = Self(3);
}

/// The versions at which a node can work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRange {
    pub oldest: ClusterVersion,
    pub newest: ClusterVersion,
}

impl VersionRange {
    pub const OF_THIS_RELEASE: Self = Self { oldest: ClusterVersion::FIRST, newest: ClusterVersion::FIRST };

    pub fn contains(self, version: ClusterVersion) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    /// Why a node with this range cannot work at `active`, and what to do about it.
    pub fn explain_mismatch(self, active: ClusterVersion) -> String {
        let remedy = match active > self.newest {
            true => "upgrade that node",
            false => "first upgrade the whole cluster to a release in between",
        };
        format!("the cluster is at version {active}, and the node's release works at {self}; {remedy}")
    }
}

impl fmt::Display for ClusterVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(formatter, "version {}", self.oldest),
            false => write!(formatter, "versions {} to {}", self.oldest, self.newest),
        }
    }
}
