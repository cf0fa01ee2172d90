//! Henge, a Megastore-style SQL database.
//!
//! Programs use [`client`]. The other modules are the server's layers, each importing only those
//! declared before it; they are visible for the binary and the tests, and may change in any release.

#[doc(hidden)]
pub mod types;

#[doc(hidden)]
pub mod storage;

#[doc(hidden)]
pub mod paxos;

#[doc(hidden)]
pub mod coordinator;

#[doc(hidden)]
pub mod replica;

#[doc(hidden)]
pub mod entity;

#[doc(hidden)]
pub mod sql;

#[doc(hidden)]
pub mod shard;

#[doc(hidden)]
pub mod server;

pub mod client;

#[doc(hidden)]
pub mod cli;
