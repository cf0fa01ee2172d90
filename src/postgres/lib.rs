//! PostgreSQL's wire protocol, version 3.0, on a connection that the server has accepted.
//!
//! pgwire supplies the messages. The loop is ours, so that a statement runs on its connection's task, with one read
//! and one write of the socket for each round trip.

mod body;
mod connection;
mod wire;

pub use connection::run;
pub use wire::{MESSAGE_BYTES_MAX, Wire, malformed};
