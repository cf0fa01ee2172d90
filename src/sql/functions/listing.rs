//! The built-in functions and operators as the system tables list them, with one entry for each list of argument types.
//!
//! They have no stored ids. The first of a name has an id made from that name, and the others from their types too, so
//! each is the same in every release.

use super::Volatility;
use super::extensions::Available;
use super::registry::{Body, Overload, Parameter, function_names, overloads};
use crate::system::DERIVED_OID_BIT;
use henge_base::Oid;
use henge_value::{Base, DataType};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::LazyLock;

/// The first five are in the order of a B-tree's strategies.
pub const COMPARISONS: [&str; 6] = ["<", "<=", "=", ">=", ">", "<>"];

pub const CSTRING: Oid = 2275;
pub const ANY: Oid = 2276;
pub const INTERNAL: Oid = 2281;
const ANY_ARRAY: Oid = 2277;
const ANY_ELEMENT: Oid = 2283;
const ANY_ENUM: Oid = 3500;
const ANY_RANGE: Oid = 3831;
const ANY_MULTIRANGE: Oid = 4537;

/// A function that takes this many arguments takes any number.
const ARGUMENTS_TRIED: usize = 16;

#[derive(Clone)]
pub struct BuiltIn {
    pub id: Oid,
    /// With its schema, unless that is `pg_catalog`.
    pub name: &'static str,
    pub parameters: Vec<Oid>,
    pub is_variadic: bool,
    /// Its columns, or else one result.
    pub results: Vec<(&'static str, Oid)>,
    pub returns_set: bool,
    pub volatility: Volatility,
    pub strict: bool,
    /// As in `pg_proc.prokind`.
    pub kind: &'static str,
    pub extension: Option<&'static str>,
}

impl BuiltIn {
    fn new(name: &'static str, parameters: &[Oid], result: Oid) -> Self {
        let has_citext = parameters.contains(&DataType::CITEXT.oid()) || result == DataType::CITEXT.oid();
        let is_on_text = parameters.first() == Some(&DataType::TEXT.oid());
        let provider = Available::with_function(name).or(Available::with_operator(name).filter(|_| is_on_text));
        Self {
            id: 0,
            name,
            parameters: parameters.to_vec(),
            is_variadic: false,
            results: vec![(name, result)],
            returns_set: false,
            volatility: Volatility::Immutable,
            strict: true,
            kind: "f",
            extension: provider.map(|it| it.name).or(has_citext.then_some("citext")),
        }
    }

    pub fn result(&self) -> Oid {
        if let [(_, only)] = self.results[..] { only } else { DataType::RECORD.oid() }
    }

    pub fn bare_name(&self) -> &'static str {
        self.name.strip_prefix("information_schema.").unwrap_or(self.name)
    }
}

struct Listing {
    /// The functions, and then the operators.
    all: Vec<BuiltIn>,
    function_count: usize,
    by_id: FxHashMap<Oid, usize>,
}

static LISTING: LazyLock<Listing> = LazyLock::new(|| {
    // The schema `henge` is not described.
    let names = function_names().into_iter().filter(|name| !name.starts_with("henge."));
    let mut all = Vec::from_iter(names.flat_map(overloads).flat_map(of_overload));
    all.extend(window_functions().into_iter().chain(type_functions()).chain(comparisons()));
    let mut seen = FxHashSet::default();
    all.retain(|it| seen.insert((it.name, it.parameters.clone())));
    let is_function = |it: &BuiltIn| it.name.starts_with(char::is_alphabetic);
    all.sort_by_key(|it| !is_function(it));

    let mut by_id = FxHashMap::default();
    for (place, it) in all.iter_mut().enumerate() {
        it.id = id_of(it.name);
        if by_id.contains_key(&it.id) {
            it.id = id_of(&format!("{}{:?}", it.name, it.parameters));
        }
        by_id.insert(it.id, place);
    }
    Listing { function_count: all.partition_point(is_function), all, by_id }
});

pub fn functions() -> &'static [BuiltIn] {
    &LISTING.all[..LISTING.function_count]
}

pub fn operators() -> &'static [BuiltIn] {
    &LISTING.all[LISTING.function_count..]
}

pub fn with_id(id: Oid) -> Option<&'static BuiltIn> {
    LISTING.by_id.get(&id).map(|place| &LISTING.all[*place])
}

/// That of the first function with the name.
pub fn id_of(name: &str) -> Oid {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as Oid | DERIVED_OID_BIT
}

fn oid_of(parameter: Parameter) -> Oid {
    match parameter {
        Parameter::Exact(data_type) => data_type.oid(),
        Parameter::Any => ANY,
        Parameter::Scalar => 2776,
        Parameter::Element => ANY_ELEMENT,
        Parameter::Array => ANY_ARRAY,
        Parameter::Enum => ANY_ENUM,
        Parameter::Range => ANY_RANGE,
        Parameter::Multirange => ANY_MULTIRANGE,
    }
}

fn of_overload(overload: &'static Overload) -> Vec<BuiltIn> {
    let mut lists = Vec::from_iter((0..=ARGUMENTS_TRIED).filter_map(|count| overload.parameters_for(count)));
    let repeats = lists.last().is_some_and(|longest| longest.len() == ARGUMENTS_TRIED);
    if repeats {
        lists.truncate(1 + usize::from(lists[0].is_empty()));
    }
    Vec::from_iter(lists.into_iter().map(|list| {
        let (parameters, result) = (Vec::from_iter(list.into_iter().map(oid_of)), oid_of(overload.results[0].1));
        BuiltIn {
            is_variadic: repeats && !parameters.is_empty(),
            results: overload.results.iter().map(|(name, result)| (*name, oid_of(*result))).collect(),
            returns_set: overload.returns_set,
            volatility: overload.volatility,
            strict: overload.strict,
            kind: if matches!(overload.body, Body::Aggregate(_)) { "a" } else { "f" },
            ..BuiltIn::new(overload.name, &parameters, result)
        }
    }))
}

/// The binder knows these, and the registry does not.
fn window_functions() -> Vec<BuiltIn> {
    let [int4, int8, float8] = [DataType::INT4, DataType::INT8, DataType::FLOAT8].map(DataType::oid);
    let signatures: [(&str, &[Oid], Oid); 6] = [
        ("row_number rank dense_rank", &[], int8),
        ("percent_rank cume_dist", &[], float8),
        ("ntile", &[int4], int4),
        ("lag lead first_value last_value", &[ANY_ELEMENT], ANY_ELEMENT),
        ("lag lead nth_value", &[ANY_ELEMENT, int4], ANY_ELEMENT),
        ("lag lead", &[ANY_ELEMENT, int4, ANY_ELEMENT], ANY_ELEMENT),
    ];
    let mut all = Vec::new();
    for (names, parameters, result) in signatures {
        all.extend(names.split(' ').map(|name| BuiltIn { kind: "w", ..BuiltIn::new(name, parameters, result) }));
    }
    all
}

/// All types that can be ordered share one implementation of these, which is not in the registry.
fn comparisons() -> impl Iterator<Item = BuiltIn> {
    let types = Base::ALL.iter().map(|base| DataType::of(*base));
    let types = types.filter(|it| it.is_comparable() && *it != DataType::UNKNOWN).map(DataType::oid);
    let types = types.chain([ANY_ARRAY, ANY_ENUM]);
    types.flat_map(|oid| COMPARISONS.map(|symbol| BuiltIn::new(symbol, &[oid, oid], DataType::BOOL.oid())))
}

/// How the names of a type's input and output functions begin in PostgreSQL. Drivers tell kinds of types by them.
pub fn function_stem(data_type: DataType) -> String {
    let name = data_type.base.info().name;
    let is_joined =
        ["bool", "bpchar", "bytea", "char", "citext", "name", "text", "unknown", "varchar", "aclitem", "xid"]
            .contains(&name)
            || ["int", "float", "oid", "reg", "ts"].iter().any(|start| name.starts_with(start)) && name != "interval";
    match data_type.base {
        _ if data_type.own_domain().is_some() => "domain_".into(),
        _ if data_type.is_array => "array_".into(),
        Base::Enum(_) => "enum_".into(),
        Base::Composite(_) => "record_".into(),
        base if base.is_multirange() => "multirange_".into(),
        base if base.range_type().is_some() => "range_".into(),
        Base::Money => "cash_".into(),
        _ if is_joined => name.into(),
        _ => format!("{name}_"),
    }
}

/// Those that `pg_type` names. SQL cannot call them.
fn type_functions() -> Vec<BuiltIn> {
    let [oid, int4, bytea] = [DataType::OID, DataType::INT4, DataType::BYTEA].map(DataType::oid);
    let generic = [("array_", ANY_ARRAY), ("domain_", ANY), ("range_", ANY_RANGE), ("multirange_", ANY_MULTIRANGE)];
    let mut stems = Vec::from(generic.map(|(stem, result)| (stem.to_owned(), result, vec![oid, int4])));
    stems.push(("enum_".to_owned(), ANY_ENUM, vec![oid]));
    for base in Base::ALL.iter().filter(|base| base.range_type().is_none()) {
        let has_modifier = *base == Base::Record || DataType::from_name(base.info().name, &[1]).is_ok();
        let more = if has_modifier { vec![oid, int4] } else { Vec::new() };
        stems.push((function_stem(DataType::of(*base)), base.info().oid, more));
    }

    let mut all = Vec::new();
    for (stem, own, more) in stems {
        // The listing is made once, and lasts as long as the process.
        let name = |suffix: &str| &*format!("{stem}{suffix}").leak();
        all.push(BuiltIn::new(name("in"), &[&[CSTRING], &more[..]].concat(), own));
        all.push(BuiltIn::new(name("recv"), &[&[INTERNAL], &more[..]].concat(), own));
        all.push(BuiltIn::new(name("out"), &[own], CSTRING));
        all.push(BuiltIn::new(name("send"), &[own], bytea));
    }
    all
}
