//! PL/pgSQL: a body is parsed once into a [`Program`], and interpreted at each call.
//!
//! The language has no expressions of its own. Each expression and each SQL statement in a body is a
//! [`Fragment`](crate::routine::Fragment), which the [`Runner`](crate::routine::Runner) plans and runs with the
//! routine's variables as its parameters. Every variable has a numbered *slot* for the whole of a call: first the
//! routine's parameters, then FOUND, then what a trigger is told, then all that the body declares.

mod assign;
mod conditions;
mod interpret;
mod loops;
mod parse;
mod program;
mod queries;
mod raise;

pub use interpret::{Interpreter, check_types};
pub use parse::{Header, Returns, parse};
pub use program::Program;
