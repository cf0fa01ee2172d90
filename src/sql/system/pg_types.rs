//! The tables that describe types: the built-in ones, users' own, and the rows of relations.

use super::access_lists::access_list;
use super::definitions::{expression_default, with_domain_keyword};
use super::pg_operators::operator_class_of;
use super::relations::{self, database_name};
use super::{PG_CATALOG, Row, Tables, row};
use crate::context::SessionContext;
use crate::functions::is_preferred;
use crate::functions::listing::{ANY, CSTRING, INTERNAL, function_stem, id_of};
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, DomainCheck, Object, PSEUDO_TYPES, UserType};
use henge_value::types::RANGE_TYPES;
use henge_value::{Base, DataType, UserTypes, Value};
use std::sync::Arc;

pub const PG_TYPE: Oid = 1247;

const TYPE: &str = "oid typname typnamespace typowner typlen typbyval typtype typcategory typispreferred typdelim \
    typrelid typelem typarray typinput typoutput typreceive typsend typalign typstorage typnotnull typbasetype \
    typtypmod typndims typcollation typdefaultbin typdefault typacl";

/// The types that only the signatures of built-in functions have.
const INTERNAL_TYPES: [(&str, Oid); 3] = [("cstring", CSTRING), ("any", ANY), ("internal", INTERNAL)];

pub(super) fn declare(tables: &mut Tables) {
    tables.fill_built_in("pg_type", TYPE, |context| {
        with_arrays(context, Base::ALL.iter().filter(|base| **base != Base::Citext).map(|base| DataType::of(*base)))
    });
    let columns = "oid typname typtype typcategory typnamespace typowner typlen typdelim typalign typstorage typtypmod";
    tables.fill_built_in("pg_type", columns, |_| {
        Vec::from_iter(pseudo_types().map(|(name, oid)| {
            let (kind, category) = if name == "refcursor" { ("b", "U") } else { ("p", "P") };
            row![oid, name, kind, category, PG_CATALOG, BOOTSTRAP_ROLE, -1, ",", "i", "p", -1]
        }))
    });
    tables.fill("pg_type", TYPE, |context| {
        let own = relations::objects(context).filter_map(|object| context.catalog.type_of(object.id()));
        with_arrays(context, schema_of(context, DataType::CITEXT).map(|_| DataType::CITEXT).into_iter().chain(own))
    });
    tables
        .fill("pg_enum", "*", |context| user_types(context).flat_map(|found| label_rows(context, found.id)).collect());
    tables.fill("pg_range", "rngtypid rngsubtype rngmultitypid rngsubopc", |_| {
        let oid = |base: Base| base.info().oid;
        RANGE_TYPES
            .map(|it| row![oid(it.range), oid(it.subtype), oid(it.multirange), operator_class_of(it.subtype)])
            .into()
    });
}

/// The name and OID of each type that has no values.
pub fn pseudo_types() -> impl Iterator<Item = (&'static str, Oid)> {
    PSEUDO_TYPES.into_iter().map(|(_, name, oid)| (name, oid)).chain(INTERNAL_TYPES)
}

fn with_arrays(context: &SessionContext, types: impl Iterator<Item = DataType>) -> Vec<Row> {
    types.flat_map(|each| [Some(each), array_of(each)]).flatten().map(|each| type_row(context, each)).collect()
}

// These three tell how PostgreSQL would store a value of this length.

pub fn is_by_value(data_type: DataType) -> bool {
    matches!(data_type.length(), 1 | 2 | 4 | 8)
}

pub fn alignment(data_type: DataType) -> &'static str {
    match data_type.length() {
        1 | 64 => "c",
        2 => "s",
        8 => "d",
        _ => "i",
    }
}

pub fn storage(data_type: DataType) -> &'static str {
    if data_type.length() < 0 { "x" } else { "p" }
}

pub fn user_types(context: &SessionContext) -> impl Iterator<Item = &Arc<UserType>> {
    relations::objects(context).filter_map(|object| context.catalog.user_type(object.id()))
}

pub fn domain_checks(context: &SessionContext) -> impl Iterator<Item = (&Arc<UserType>, &DomainCheck)> {
    user_types(context)
        .flat_map(|found| found.as_domain().into_iter().flat_map(|it| &it.checks).map(move |it| (found, it)))
}

pub fn check_definition(check: &DomainCheck, pretty: bool) -> String {
    let (text, validity) = (with_domain_keyword(&check.expression), if check.validated { "" } else { " NOT VALID" });
    if pretty { format!("CHECK ({text}){validity}") } else { format!("CHECK (({text})){validity}") }
}

/// Some built-in types have none, and neither has a domain over an array.
fn array_of(element: DataType) -> Option<DataType> {
    Some(element.array()).filter(|array| !element.is_array && array.oid() != 0)
}

fn object_of(context: &SessionContext, data_type: DataType) -> Option<&Object> {
    context.catalog.object(data_type.user_type()?.0)
}

/// `None` for the type of an extension that is not installed.
fn schema_of(context: &SessionContext, data_type: DataType) -> Option<Oid> {
    match (object_of(context, data_type), data_type.base) {
        (Some(object), _) => Some(object.parent()),
        (None, Base::Citext) => context.catalog.extension(context.database, "citext").map(|it| it.schema),
        (None, _) => Some(PG_CATALOG),
    }
}

/// The name in `pg_type`, such as `_int4`.
fn internal_name(context: &SessionContext, data_type: DataType) -> String {
    let name = object_of(context, data_type).map_or(data_type.base.info().name, Object::name);
    if data_type.is_array && data_type.own_domain().is_none() { format!("_{name}") } else { name.to_owned() }
}

/// Its database, schema and name, as the standard's views give them.
pub fn full_name(context: &SessionContext, data_type: DataType) -> Row {
    let schema =
        schema_of(context, data_type).and_then(|id| context.catalog.schema(id)).map_or("pg_catalog", |it| &it.name);
    row![database_name(context), schema, internal_name(context, data_type)]
}

pub fn domain_default(context: &SessionContext, found: &UserType) -> Option<String> {
    let domain = found.as_domain()?;
    Some(expression_default(context, domain.default.as_ref()?, domain.base))
}

/// Its `typtype`.
fn kind_of(data_type: DataType) -> &'static str {
    match data_type.base {
        _ if data_type.own_domain().is_some() => "d",
        _ if !data_type.is_storable() => "p",
        _ if data_type.is_array => "b",
        Base::Enum(_) => "e",
        Base::Composite(_) => "c",
        base if base.is_multirange() => "m",
        base if base.range_type().is_some() => "r",
        _ => "b",
    }
}

fn type_row(context: &SessionContext, data_type: DataType) -> Row {
    let (object, own) = (object_of(context, data_type), context.catalog.user_type(data_type.oid()));
    let (domain, default) = (own.and_then(|it| it.as_domain()), own.and_then(|it| domain_default(context, it)));
    let (kind, stem) = (kind_of(data_type), function_stem(data_type));
    // A domain's values are written by its base's functions.
    let base_stem = function_stem(data_type.without_domain());
    let function = |stem: &str, suffix: &str| id_of(&format!("{stem}{suffix}"));
    row![
        data_type.oid(),
        internal_name(context, data_type),
        schema_of(context, data_type),
        object.and_then(Object::access).map_or(BOOTSTRAP_ROLE, |(owner, _)| owner),
        data_type.length(),
        is_by_value(data_type),
        kind,
        data_type.category().to_string(),
        domain.is_none() && is_preferred(data_type),
        ",",
        if kind == "c" { data_type.oid() } else { 0 },
        data_type.element().filter(|_| domain.is_none()).map_or(0, DataType::oid),
        array_of(data_type).map_or(0, DataType::oid),
        function(&stem, "in"),
        function(&base_stem, "out"),
        function(&stem, "recv"),
        function(&base_stem, "send"),
        alignment(data_type),
        storage(data_type),
        domain.is_some_and(|it| it.not_null),
        domain.map_or(0, |it| it.base.oid()),
        domain.filter(|it| it.base.own_domain().is_none()).map_or(-1, |it| it.base.typmod),
        i64::from(domain.is_some_and(|it| it.base.is_array)),
        super::pg_collations::of_type(&context.catalog, data_type),
        default.as_ref(),
        default.as_ref(),
        own.map(|_| access_list(context, data_type.oid())),
    ]
}

/// A label's order is its rank, unless two ranks are too close for a `real` to tell them apart.
fn label_rows(context: &SessionContext, id: Oid) -> Vec<Row> {
    let labels = context.catalog.labels(id);
    let mut orders = Vec::from_iter(labels.iter().map(|label| label.rank.to_f64() as f32));
    if !orders.is_sorted_by(|earlier, later| earlier < later) {
        orders = (1..=labels.len()).map(|place| place as f32).collect();
    }
    labels
        .iter()
        .zip(orders)
        .map(|(label, order)| row![label.id, id, Value::Float(order.into()), &label.name])
        .collect()
}
