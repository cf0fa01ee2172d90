//! Entity groups: transactions over keys, and the tables, indexes and queues built on them.

mod api;
pub mod catalog;
pub mod queue;
pub mod rows;
pub mod sequence;

pub use api::*;
