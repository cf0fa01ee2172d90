//! What binding produces: a tree of relational steps over typed expressions, with every name resolved.

pub mod barrier;
mod expr;
mod implication;
mod node;
mod step;

pub use expr::*;
pub use implication::implies;
pub use node::*;
pub use step::*;
