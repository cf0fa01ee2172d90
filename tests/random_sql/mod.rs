//! Random concurrent SQL, for the simulator and for real processes alike.
//!
//! Clients draw transactions (`generator`) from a family of statements (`statement`), run them (`client`), and record
//! all that they see (`history`). The check (`order`) then looks for a serial order that respects real time, in which a
//! plain sequential model of the tables (`model`) gives every one of those results. That includes the errors, and what
//! was seen by transactions that never committed. Some run at READ COMMITTED, and are judged in parts
//! (`read_committed`).
//!
//! The model's constraints always hold, and the last transaction reads every row and verifies every index. An order
//! therefore also shows that the constraints hold afterwards, and that the indexes equal their tables.

mod client;
mod generator;
mod history;
mod model;
mod order;
mod read_committed;
pub mod statement;

pub use client::{Connection, run_transaction};
pub use generator::{Generator, Mix, Transaction};
pub use history::History;
