//! What lets a replica answer reads alone. No I/O.
//!
//! No write is visible until every roster coordinator has heard of it. A coordinator that holds its
//! [lease](lease) therefore knows every group that is [not up to date](UpToDate), and reads the others
//! locally. Leases come from a majority of the replica group, where Megastore uses Chubby. Reads of many
//! groups rely on [safe time](SafeTime) instead, which costs nothing per group. None of this reads a wall clock. The
//! group's [clock](clock) only ties timestamps to the time of day.

pub mod clock;
mod doubts;
pub mod lease;
mod safe_time;
mod up_to_date;

pub use doubts::{Doubts, Period};
pub use safe_time::{Announcement, SafeTime};
pub use up_to_date::UpToDate;
