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
#![allow(unused_variables)]

mod context;
mod type_name;

pub use context::{Context, Settings};
pub use type_name::resolve_type;

use crate::types::{DataType, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Depends on its arguments alone.
    Immutable,
    /// Fixed within a statement.
    Stable,
    Volatile,
}

/// Where a cast is wanted. Each allows the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// A resolved function or operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    pub volatility: Volatility,
    /// Gives NULL if any argument is NULL. `call` sees to that.
    pub strict: bool,
    /// Run by the executor's host, by name, and not by `call`.
    pub hosted: bool,
}

impl Function {
    pub fn call(&self, arguments: &[Value], context: &Context) -> Result<Value> { unimplemented!() }
    /// The same for two arguments, without copying them.
    pub fn call2(&self, left: &Value, right: &Value, context: &Context) -> Result<Value> { unimplemented!() }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    pub from: DataType,
    pub to: DataType,
    pub volatility: Volatility,
}

impl Cast {
    pub fn apply(&self, value: Value, context: &Context) -> Result<Value> { unimplemented!() }
    /// Whether `apply` returns every value unchanged (int4 to int8, varchar to text), so that an index still serves.
    pub fn is_identity(&self) -> bool { unimplemented!() }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    pub result: DataType,
}

impl Aggregate {
    pub fn start(&self) -> Box<dyn Accumulator> { unimplemented!() }
}

/// One group's state. DISTINCT, FILTER and ORDER BY are the caller's; skipping NULLs is not.
pub trait Accumulator: Send + Sync {
    fn add(&mut self, arguments: &[Value], context: &Context) -> Result<()>;
    /// The result so far. More rows may follow, as in a window.
    fn finish(&self, context: &Context) -> Result<Value>;
    fn memory_bytes(&self) -> usize;
}

pub type Rows = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send + Sync>;

#[derive(Clone, Debug, PartialEq)]
pub struct SetFunction {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    /// A lone column that bears the function's name takes the table's alias instead, if it has one.
    pub columns: Vec<(String, DataType)>,
    /// Run by the executor's host, by name, and not by `call`.
    pub hosted: bool,
}

impl SetFunction {
    pub fn call(&self, arguments: &[Value], context: &Context) -> Result<Rows> { unimplemented!() }
}

pub fn resolve_function(name: &str, arguments: &[DataType]) -> Result<Function> { unimplemented!() }
/// One operand for a prefix operator, or two. After the casts, `=` `<>` `<` `<=` `>` `>=` on values that are
/// not NULL are exactly `Value`'s `Ord`.
pub fn resolve_operator(symbol: &str, operands: &[DataType]) -> Result<Function> { unimplemented!() }
/// Fails with 42846. A cast also applies the target's modifier.
pub fn resolve_cast(from: DataType, to: DataType, coercion: Coercion) -> Result<Cast> { unimplemented!() }
/// The type of a CASE, UNION, VALUES and so on, which `construct` names for errors. All unknown gives text.
pub fn common_type(construct: &str, types: &[DataType]) -> Result<DataType> { unimplemented!() }
pub fn is_aggregate(name: &str) -> bool { unimplemented!() }
/// For `f(x) WITHIN GROUP (ORDER BY y)` (`percentile_cont`, `percentile_disc`, `mode`) pass `[x, y]`, and add rows in order.
pub fn resolve_aggregate(name: &str, arguments: &[DataType]) -> Result<Aggregate> { unimplemented!() }
pub fn is_set_function(name: &str) -> bool { unimplemented!() }
/// `unnest` takes several arrays too.
pub fn resolve_set_function(name: &str, arguments: &[DataType]) -> Result<SetFunction> { unimplemented!() }
