//! SQL: statements are parsed, bound to the catalog, planned and executed, within a session.

mod bind;
mod client;
mod collation;
mod context;
mod copy;
mod ddl;
pub mod erasure;
pub mod execute;
pub mod functions;
pub mod history;
pub mod notify;
pub mod parse;
pub mod plan;
mod plpgsql;
mod routine;
pub mod session;
mod stack;
pub mod statistics;
mod system;
pub mod tenant;
mod tree;
mod trigger;
pub mod write;
pub mod yielding;

pub use client::{Client, Formats, Reply, Tag};
pub use session::{
    Canceller, Engine, EngineOptions, HostedTables, Placement, PreparedStatement, RequestId, Session, SessionInfo,
    Totals, TransactionStatus,
};
