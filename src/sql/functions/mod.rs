//! Built-in functions, operators, casts, aggregates and set-returning functions.
//!
//! The binder resolves a name (lower case, without `pg_catalog.`) against the types of the arguments,
//! where string literals, NULL and undeclared parameters are `UNKNOWN`. It then casts each argument to the
//! resolved type with `Coercion::Implicit`. Special syntax maps to PostgreSQL's own names:
//!
//! - operators `~~` `!~~` `~~*` `!~~*` (LIKE, ILIKE), with `like_escape(pattern, escape)` for ESCAPE; SIMILAR TO is
//!   `~` on `similar_to_escape(pattern [, escape])`; `<>` and `!=` are both known
//! - `extract(field text, x)`, `timezone(zone, x)`, `position(string, substring)`, `substring(x, from [, for])`,
//!   `overlay(x, placing, from [, for])`, `btrim`/`ltrim`/`rtrim(x [, characters])`, `overlaps(a, b, c, d)`
//! - with no arguments: `current_date`, `current_timestamp`, `localtime`, `localtimestamp`, `current_user`, `user`,
//!   `session_user`, `current_role`, `current_catalog`, `current_schema`; `count` with none is `count(*)`
//!
//! COALESCE, NULLIF, GREATEST, LEAST and window-only functions are the binder's. Functions that wait or change the
//! session (nextval, pg_sleep, set_config, `henge.position`...) are only declared here, and marked `hosted`.

mod aggregate;
mod aliases;
mod array;
mod call;
mod cast;
mod catalog;
mod collation;
mod datetime;
mod degrees;
pub mod extensions;
mod introspection;
mod json;
pub mod listing;
mod math;
mod object_names;
mod parts;
mod portable;
mod properties;
mod registry;
mod resolve;
mod routines;
pub mod search;
mod session;
mod string;
#[cfg(test)]
mod tests;
mod types;
mod work;

pub use crate::context::{NoSettings, SessionContext, Settings};
pub use aggregate::Accumulator;
pub use aliases::operator_behind;
pub use call::{Aggregate, Function, Rows, SetFunction};
pub use cast::{Cast, Coercion, common_type, is_preferred, resolve_cast};
pub use json::{from_json, to_jsonb};
pub use object_names::parameter_names;
pub use parts::{set_element, with_member};
pub use registry::reads_catalog;
pub use resolve::{
    built_in_parameters, is_aggregate, is_set_function, resolve_aggregate, resolve_function, resolve_operator,
    resolve_set_function,
};
pub(crate) use {call::Call, registry::Registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Volatility {
    /// Depends on its arguments alone.
    Immutable,
    /// Depends on how the session writes values. An index or a generated column always uses the default styles.
    Styled,
    /// Fixed within a statement.
    Stable,
    Volatile,
}
