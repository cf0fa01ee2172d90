//! SQL: statements are parsed, bound to the catalog, planned and executed, within a session.

pub mod parse;
pub mod functions;
pub mod system;
pub mod bind;
pub mod execute;
pub mod plan;
pub mod write;
