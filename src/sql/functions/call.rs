//! Resolved functions, and what their bodies are given.

use super::registry::{AggregateBody, Body};
use super::{Accumulator, SessionContext, Volatility};
use crate::routine::{Callee, UserAggregate};
use crate::yielding::{LONG_TEXT_BYTES, MANY_ITEMS, run_blocking};
use henge_base::Oid;
use henge_base::{Error, Result, err};
use henge_value::{Array, DataType, Interval, Json, Numeric, VALUE_BYTES_MAX, Value};
use std::borrow::Cow;
use std::sync::Arc;

/// A resolved function or operator.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    pub volatility: Volatility,
    /// Gives NULL if any argument is NULL. `call` sees to that.
    pub strict: bool,
    /// Run by the executor's host, by name, and not by `call`.
    pub hosted: bool,
    pub(super) body: Body,
    /// The user's function that it is. That is hosted, and has no name here.
    pub routine: Option<Arc<Callee>>,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    pub(super) body: Accumulation,
}

#[derive(Clone, Debug)]
pub(super) enum Accumulation {
    BuiltIn(AggregateBody),
    Routine(Arc<UserAggregate>),
}

/// What stands for the name of every user's routine, so that none is taken for a built-in function.
const ROUTINE: &str = "routine";

pub type Rows = Box<dyn Iterator<Item = Result<Vec<Value>>> + Send + Sync>;

#[derive(Clone, Debug)]
pub struct SetFunction {
    pub name: &'static str,
    pub arguments: Vec<DataType>,
    /// A lone column that bears the function's name takes the table's alias instead, if it has one.
    pub columns: Vec<(String, DataType)>,
    /// Run by the executor's host, by name, and not by `call`.
    pub hosted: bool,
    pub(super) strict: bool,
    pub(super) body: Body,
    pub routine: Option<Arc<Callee>>,
}

macro_rules! equal_by_signature {
    ($($resolved:ty),*) => {$(
        impl PartialEq for $resolved {
            fn eq(&self, other: &Self) -> bool {
                self.name == other.name && self.arguments == other.arguments && self.routine_id() == other.routine_id()
            }
        }
    )*};
}

equal_by_signature!(Function, Aggregate, SetFunction);

fn needs_host(name: &str) -> Error {
    Error::unsupported(format_args!("calling {name} here"))
}

impl Function {
    pub fn of_routine(callee: Callee) -> Self {
        let (arguments, result) = (callee.inputs().map(|input| input.data_type).collect(), callee.result.data_type);
        let (volatility, strict) = (callee.volatility(), callee.routine.options.strict);
        Self {
            name: ROUTINE,
            arguments,
            result,
            volatility,
            strict,
            hosted: true,
            body: Body::Hosted,
            routine: Some(Arc::new(callee)),
        }
    }

    fn routine_id(&self) -> Option<Oid> {
        self.routine.as_ref().map(|callee| callee.routine.id)
    }

    /// The name to show.
    pub fn label(&self) -> &str {
        self.routine.as_ref().map_or(self.name, |callee| &callee.routine.name)
    }

    pub fn call(&self, arguments: &[Value], context: &SessionContext) -> Result<Value> {
        if self.strict && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        match (self.body, arguments) {
            (Body::Binary(body), [left, right]) => body(left, right),
            (Body::Scalar(body), _) => {
                let call = Call { name: self.name, arguments, types: &self.arguments, result: self.result, context };
                run_blocking(arguments.iter().any(is_large), || body(&call).and_then(bounded))
            }
            _ => Err(needs_host(self.name)),
        }
    }

    /// The same for two arguments, without copying them.
    #[inline]
    pub fn call2(&self, left: &Value, right: &Value, context: &SessionContext) -> Result<Value> {
        match self.body {
            Body::Binary(body) if !left.is_null() && !right.is_null() => body(left, right),
            _ => self.call(&[left.clone(), right.clone()], context),
        }
    }
}

impl Aggregate {
    pub fn of_routine(aggregate: UserAggregate, arguments: Vec<DataType>, result: DataType) -> Self {
        Self { name: ROUTINE, arguments, result, body: Accumulation::Routine(Arc::new(aggregate)) }
    }

    fn routine_id(&self) -> Option<Oid> {
        if let Accumulation::Routine(aggregate) = &self.body {
            aggregate.routine.as_ref().map(|it| it.id)
        } else {
            None
        }
    }

    pub fn start(&self) -> Box<dyn Accumulator> {
        match &self.body {
            Accumulation::BuiltIn(start) => start(&self.arguments),
            Accumulation::Routine(aggregate) => aggregate.start(),
        }
    }
}

impl SetFunction {
    /// It has one column, whatever the routine returns.
    pub fn of_routine(callee: Callee) -> Self {
        let arguments = callee.inputs().map(|input| input.data_type).collect();
        let columns = vec![(callee.routine.name.clone(), callee.result.data_type)];
        Self {
            name: ROUTINE,
            arguments,
            columns,
            hosted: true,
            strict: false,
            body: Body::Hosted,
            routine: Some(Arc::new(callee)),
        }
    }

    fn routine_id(&self) -> Option<Oid> {
        self.routine.as_ref().map(|callee| callee.routine.id)
    }

    /// The name to show.
    pub fn label(&self) -> &str {
        self.routine.as_ref().map_or(self.name, |callee| &callee.routine.name)
    }

    pub fn is_volatile(&self) -> bool {
        self.routine.as_ref().is_some_and(|callee| callee.volatility() == Volatility::Volatile)
    }

    pub fn call(&self, arguments: &[Value], context: &SessionContext) -> Result<Rows> {
        let Body::Set(body) = self.body else { return Err(needs_host(self.name)) };
        if self.strict && arguments.iter().any(Value::is_null) {
            return Ok(Box::new(std::iter::empty()));
        }
        let result = self.columns.first().map_or(DataType::VOID, |column| column.1);
        let call = Call { name: self.name, arguments, types: &self.arguments, result, context };
        run_blocking(arguments.iter().any(is_large), || body(&call))
    }
}

/// Whether one pass over it may take long. It looks only at the outermost level, which costs nothing.
#[inline]
pub(super) fn is_large(value: &Value) -> bool {
    match value {
        Value::Text(text) => text.len() > LONG_TEXT_BYTES,
        Value::Bytes(bytes) => bytes.len() > LONG_TEXT_BYTES,
        Value::Boxed(_) => value.memory_bytes() > LONG_TEXT_BYTES,
        Value::Array(array) => array.elements.len() > MANY_ITEMS,
        Value::Jsonb(json) => matches!(&**json, Json::Array(items) if items.len() > MANY_ITEMS),
        _ => false,
    }
}

/// Refuses a value that is too large. Functions that can multiply a size check it before they allocate.
pub(super) fn check_length(bytes: usize) -> Result<()> {
    if bytes > VALUE_BYTES_MAX {
        return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a value may be at most {} MiB long", VALUE_BYTES_MAX >> 20));
    }
    Ok(())
}

pub(super) fn bounded(value: Value) -> Result<Value> {
    match &value {
        Value::Text(text) => check_length(text.len())?,
        Value::Bytes(bytes) => check_length(bytes.len())?,
        Value::Boxed(_) => check_length(value.memory_bytes())?,
        // Their elements take several times the room in memory that they do when stored.
        Value::Array(_) | Value::Jsonb(_) => check_length(value.memory_bytes() / 4)?,
        _ => {}
    }
    Ok(value)
}

/// The rows of a set function with one column.
pub(super) fn column_of(values: impl IntoIterator<Item = Value, IntoIter: Send + Sync + 'static>) -> Result<Rows> {
    Ok(Box::new(values.into_iter().map(|value| Ok(vec![value]))))
}

/// One call's arguments, which are of the types that its signature declares.
pub struct Call<'a> {
    pub name: &'static str,
    pub arguments: &'a [Value],
    pub types: &'a [DataType],
    pub result: DataType,
    pub context: &'a SessionContext,
}

macro_rules! typed_arguments {
    ($($name:ident: $accessor:ident -> $result:ty;)*) => {$(
        pub fn $name(&self, index: usize) -> Result<$result> {
            self.value(index).$accessor()
        }
    )*};
}

impl<'a> Call<'a> {
    /// NULL for an optional argument that was left out.
    pub fn value(&self, index: usize) -> &'a Value {
        self.arguments.get(index).unwrap_or(&Value::Null)
    }

    typed_arguments! {
        bool: as_bool -> bool;
        int: as_int -> i64;
        float: as_float -> f64;
        numeric: as_numeric -> &'a Numeric;
        text: as_str -> &'a str;
        bytes: as_bytes -> &'a [u8];
        date: as_date -> i32;
        micros: as_micros -> i64;
        interval: as_interval -> Interval;
        jsonb: as_jsonb -> &'a Json;
        array: as_array -> &'a Array;
    }

    pub fn optional_int(&self, index: usize) -> Option<i64> {
        if let Value::Int(value) = self.value(index) { Some(*value) } else { None }
    }

    pub fn optional_text(&self, index: usize) -> Option<&'a str> {
        if let Value::Text(text) = self.value(index) { Some(text) } else { None }
    }

    /// The text form of an argument of any type.
    pub fn printed(&self, index: usize) -> Cow<'a, str> {
        let data_type = self.types.get(index).copied().unwrap_or(DataType::TEXT);
        match self.value(index) {
            Value::Text(text) if data_type.padding_for(text) == 0 => text.as_str().into(),
            other => other.to_text(data_type, self.context).into(),
        }
    }
}
