//! Hybrid logical time.

use crate::NodeId;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const NODE_BITS: u32 = 12;
const NODE_MASK: u64 = (1 << NODE_BITS) - 1;

/// Microseconds since 1970 above the number of the issuing node, which makes it unique.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(#[serde(with = "postcard::fixint::be")] pub u64);

impl Timestamp {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    /// The start of 2100. Timestamps run out in 2112, and follow no clock that shows a later time than this.
    pub const WALL_MICROS_MAX: u64 = 4_102_444_800_000_000;

    /// The last timestamp of that microsecond.
    pub fn from_unix_micros(micros: u64) -> Self {
        Self(micros.min(u64::MAX >> NODE_BITS) << NODE_BITS | NODE_MASK)
    }

    pub fn unix_micros(self) -> u64 {
        self.0 >> NODE_BITS
    }

    /// The first timestamp of `node` that is after this one and not before the wall clock.
    pub fn next(self, wall_micros: u64, node: NodeId) -> Self {
        let micros = wall_micros.min(Self::WALL_MICROS_MAX).max(self.unix_micros() + 1);
        assert!(micros < Self::MAX.unix_micros(), "the timestamps have run out");
        Self(micros << NODE_BITS | u64::from(node))
    }

    pub fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self::from_unix_micros(self.unix_micros().saturating_add(whole_micros(span)))
    }

    pub fn minus(self, span: Duration) -> Self {
        Self::from_unix_micros(self.unix_micros().saturating_sub(whole_micros(span)))
    }
}

fn whole_micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}
