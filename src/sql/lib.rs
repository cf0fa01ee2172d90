//! SQL: statements are parsed, bound to the catalog, planned and executed, within a session.

pub mod bind;
pub mod copy;
pub mod ddl;
pub mod execute;
pub mod functions;
pub mod history;
pub mod parse;
pub mod plan;
pub mod session;
mod stack;
pub mod system;
pub mod tree;
pub mod write;
pub mod yielding;

pub use session::{
    Canceller, Client, Engine, EngineOptions, Formats, HostedTables, PreparedStatement, Reply, RequestId, Session,
    SessionInfo, Tag, Totals, TransactionStatus,
};
