//! Henge, a Megastore-style SQL database.
//!
//! This package holds the `henge` command and [`client`]. A program that needs only the client should depend on
//! `henge-client`, which builds without the server.

pub use henge_client as client;
