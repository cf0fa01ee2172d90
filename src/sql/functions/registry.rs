//! The table of every overload, declared by signatures such as `"substr substring(text, int4, int4?) text"`.
//!
//! A signature has one or more names, the parameters and the result. `?` marks a parameter as optional and `...`
//! lets the last repeat. Besides real types there are `any`, `scalar` (any but an array), and `element` and
//! `array`, which agree with each other within a call. So do `enum`, which is an `element` too, and `range` and
//! `multirange`, whose bounds are the `element`. A set function may have columns: `(key text, value json)`.

use super::call::{Call, Rows};
use super::{
    Accumulator, Coercion, SessionContext, Volatility, aggregate, array, catalog, datetime, extensions, json, math,
    search, session, string, types,
};
use henge_base::Result;
use henge_value::{Base, DataType, Value};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

pub type ScalarBody = fn(&Call) -> Result<Value>;
pub type BinaryBody = fn(&Value, &Value) -> Result<Value>;
pub type SetBody = fn(&Call) -> Result<Rows>;
pub type CastBody = fn(&Value, DataType, &SessionContext) -> Result<Value>;
pub type AggregateBody = fn(&[DataType]) -> Box<dyn Accumulator>;

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Scalar(ScalarBody),
    /// The quickest to call: for comparisons and arithmetic.
    Binary(BinaryBody),
    Set(SetBody),
    Aggregate(AggregateBody),
    Hosted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Exact(DataType),
    Any,
    Scalar,
    Element,
    Array,
    Enum,
    Range,
    Multirange,
}

#[derive(Debug)]
pub struct Overload {
    pub name: &'static str,
    parameters: Vec<Parameter>,
    required: usize,
    variadic: bool,
    /// A set function's columns, or else one result under the function's name.
    pub results: Vec<(&'static str, Parameter)>,
    pub returns_set: bool,
    pub volatility: Volatility,
    pub strict: bool,
    pub reads_catalog: bool,
    pub body: Body,
}

impl Overload {
    /// The parameters of a call with that many arguments, if there can be one.
    pub fn parameters_for(&self, count: usize) -> Option<Vec<Parameter>> {
        let repeated = self.parameters.last().filter(|_| self.variadic).into_iter().cycle();
        let parameters: Vec<_> = self.parameters.iter().chain(repeated).take(count).copied().collect();
        (count >= self.required && parameters.len() == count).then_some(parameters)
    }
}

#[derive(Default)]
pub struct Registry {
    overloads: FxHashMap<&'static str, Vec<Overload>>,
    casts: FxHashMap<(Base, Base), (Coercion, CastBody)>,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    math::register(&mut registry);
    string::register(&mut registry);
    datetime::register(&mut registry);
    array::register(&mut registry);
    json::register(&mut registry);
    aggregate::register(&mut registry);
    session::register(&mut registry);
    crate::tenant::register(&mut registry);
    catalog::register(&mut registry);
    super::introspection::register(&mut registry);
    super::properties::register(&mut registry);
    super::routines::register(&mut registry);
    super::collation::register(&mut registry);
    types::register(&mut registry);
    search::register(&mut registry);
    extensions::register(&mut registry);
    registry
});

pub fn overloads(name: &str) -> &'static [Overload] {
    REGISTRY.overloads.get(name).map_or(&[], Vec::as_slice)
}

/// The cast that a type's module has declared, and where it applies.
pub fn declared_cast(from: DataType, to: DataType) -> Option<(Coercion, CastBody)> {
    let pair = from.scalar().zip(to.scalar()).filter(|(from, to)| from.is_boxed() || to.is_boxed())?;
    REGISTRY.casts.get(&pair).copied()
}

/// Whether a function of this name answers from the catalog.
pub fn reads_catalog(name: &str) -> bool {
    overloads(name).iter().any(|overload| overload.reads_catalog)
}

/// The names of all functions and operators, sorted.
pub fn function_names() -> Vec<&'static str> {
    let mut names: Vec<_> = REGISTRY.overloads.keys().copied().collect();
    names.sort_unstable();
    names
}

fn parameter(word: &str) -> Parameter {
    match word.trim().trim_end_matches(['?', '.']) {
        "any" => Parameter::Any,
        "scalar" => Parameter::Scalar,
        "element" => Parameter::Element,
        "array" => Parameter::Array,
        "enum" => Parameter::Enum,
        "range" => Parameter::Range,
        "multirange" => Parameter::Multirange,
        "bit" => Parameter::Exact(DataType::BIT),
        name => Parameter::Exact(DataType::parse(name).expect("signatures name real types")),
    }
}

/// The overloads just declared, which are immutable and strict until told otherwise.
pub struct Declared<'a> {
    registry: &'a mut Registry,
    names: &'static str,
}

impl Declared<'_> {
    fn change(self, change: impl Fn(&mut Overload)) -> Self {
        for name in self.names.split(' ') {
            if let Some(overload) = self.registry.overloads.get_mut(name).and_then(|all| all.last_mut()) {
                change(overload);
            }
        }
        self
    }

    pub fn stable(self) -> Self {
        self.change(|overload| overload.volatility = Volatility::Stable)
    }

    pub fn volatile(self) -> Self {
        self.change(|overload| overload.volatility = Volatility::Volatile)
    }

    pub fn reads_catalog(self) -> Self {
        self.change(|overload| overload.reads_catalog = true)
    }

    pub fn takes_nulls(self) -> Self {
        self.change(|overload| overload.strict = false)
    }
}

impl Registry {
    fn declare(&mut self, signature: &'static str, body: Body, returns_set: bool) -> Declared<'_> {
        let (names, rest) = signature.split_once('(').expect("a signature has parameters");
        let (parameters, result) = rest.split_once(") ").expect("a signature has a result");
        for name in names.split(' ') {
            let columns = result.trim_matches(['(', ')']).split(", ");
            let columns = columns.map(|column| column.split_once(' ').unwrap_or((name, column)));
            self.overloads.entry(name).or_default().push(Overload {
                name,
                parameters: parameters.split_terminator(',').map(parameter).collect(),
                required: parameters.split_terminator(',').filter(|word| !word.contains('?')).count(),
                variadic: parameters.ends_with("..."),
                results: columns.map(|(column, type_name)| (column, parameter(type_name))).collect(),
                returns_set,
                volatility: Volatility::Immutable,
                strict: true,
                reads_catalog: false,
                body,
            });
        }
        Declared { registry: self, names }
    }

    pub fn scalar(&mut self, signature: &'static str, body: ScalarBody) -> Declared<'_> {
        self.declare(signature, Body::Scalar(body), false)
    }

    /// Several signatures with one body.
    pub fn scalars(&mut self, signatures: &[&'static str], body: ScalarBody) {
        for signature in signatures {
            self.scalar(signature, body);
        }
    }

    /// A cast to or from a type of `henge_value::types`. Those to and from strings exist already, through its text.
    pub fn cast(&mut self, from: Base, to: Base, coercion: Coercion, body: CastBody) {
        self.casts.insert((from, to), (coercion, body));
    }

    pub fn binary(&mut self, signature: &'static str, body: BinaryBody) {
        self.declare(signature, Body::Binary(body), false);
    }

    pub fn set(&mut self, signature: &'static str, body: SetBody) -> Declared<'_> {
        self.declare(signature, Body::Set(body), true)
    }

    pub fn aggregate(&mut self, signature: &'static str, body: AggregateBody) {
        self.declare(signature, Body::Aggregate(body), false);
    }

    /// A function that the executor's host runs. With columns, it returns a set.
    pub fn hosted(&mut self, signature: &'static str) -> Declared<'_> {
        self.declare(signature, Body::Hosted, signature.ends_with(')')).volatile()
    }
}
