//! What binding produces: a tree of relational steps over typed expressions, with every name resolved.
//!
//! The binder, the planner, the executor and the table writer all share it, so it depends on none of them.

pub mod barrier;
mod expr;
mod implication;
mod node;
mod row_expression;
mod rules;
mod step;

pub use expr::*;
pub use implication::implies;
pub use node::*;
pub use row_expression::RowExpression;
pub use rules::*;
pub use step::*;
