//! The tables that describe types: the built-in ones, users' own, and the rows of relations.

use super::definitions::{access_list, expression_default, with_domain_keyword};
use super::pg_objects::{collation_of, operator_class_of};
use super::relations::{self, database_name};
use super::{PG_CATALOG, Row, Tables, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, DomainCheck, Object, UserType};
use henge_value::types::RANGE_TYPES;
use henge_value::{Base, DataType, UserTypes, Value};
use std::sync::Arc;

pub const PG_TYPE: Oid = 1247;

const TYPE: &str = "oid oid, typname name, typnamespace oid, typowner oid, typlen int2, typbyval bool, \
    typtype char, typcategory char, typisdefined bool=t, typdelim char=',', typrelid oid, typelem oid, typarray oid, \
    typinput text, typstorage char, typnotnull bool, typbasetype oid, typtypmod int4, typndims int4, \
    typcollation oid, typdefaultbin text, typdefault text, typacl text[]";

pub(super) fn declare(tables: &mut Tables) {
    tables.add_fixed(PG_TYPE, "pg_type", TYPE, |context| {
        let own = relations::objects(context).filter_map(|object| context.catalog.type_of(object.id()));
        let all =
            Base::ALL.iter().map(|base| DataType::of(*base)).filter(|it| schema_of(context, *it).is_some()).chain(own);
        let with_arrays = all.flat_map(|each| [Some(each), array_of(each)]).flatten();
        with_arrays.map(|each| type_row(context, each)).collect()
    });
    tables.add_fixed(3501, "pg_enum", "oid oid, enumtypid oid, enumsortorder float4, enumlabel name", |context| {
        user_types(context).flat_map(|found| label_rows(context, found.id)).collect()
    });
    let columns = "rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid=0, rngsubopc oid";
    tables.add_fixed(3541, "pg_range", columns, |_| {
        let oid = |base: Base| base.info().oid;
        RANGE_TYPES
            .map(|it| row![oid(it.range), oid(it.subtype), oid(it.multirange), operator_class_of(it.subtype)])
            .into()
    });
}

pub(super) fn declare_standard_views(tables: &mut Tables) {
    let columns = "domain_catalog name, domain_schema name, domain_name name, data_type varchar, \
        character_maximum_length int4, domain_default varchar, udt_catalog name, udt_schema name, udt_name name";
    tables.add("domains", columns, |context| {
        Vec::from_iter(user_types(context).filter_map(|found| {
            let (base, limit) = found.as_domain().map(|it| (it.base, it.base.character_limit().map(|it| it as i64)))?;
            let rest = row![standard_name(base), limit, domain_default(context, found)];
            Some([full_name(context, found.data_type()), rest, full_name(context, base)].concat())
        }))
    });
    let columns = "constraint_catalog name, constraint_schema name, constraint_name name, domain_catalog name, \
        domain_schema name, domain_name name, is_deferrable varchar=NO, initially_deferred varchar=NO";
    tables.add("domain_constraints", columns, |context| {
        Vec::from_iter(domain_checks(context).map(|(domain, check)| {
            let own = row![database_name(context), context.catalog.schema_name(domain.schema), &check.name];
            [own, full_name(context, domain.data_type())].concat()
        }))
    });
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

pub fn standard_name(data_type: DataType) -> &'static str {
    match data_type.base {
        _ if data_type.is_array => "ARRAY",
        Base::Enum(_) | Base::Composite(_) | Base::Citext => "USER-DEFINED",
        base => base.info().sql_name,
    }
}

fn domain_default(context: &SessionContext, found: &UserType) -> Option<String> {
    let domain = found.as_domain()?;
    Some(expression_default(context, domain.default.as_ref()?, domain.base))
}

/// Its `typtype`, and the function that reads its text.
fn kind_of(data_type: DataType) -> (&'static str, String) {
    let (kind, input) = match data_type.base {
        _ if data_type.own_domain().is_some() => ("d", "domain_in"),
        Base::Record if data_type.is_array => ("p", "array_in"),
        _ if data_type.is_array => ("b", "array_in"),
        Base::Enum(_) => ("e", "enum_in"),
        Base::Composite(_) => ("c", "record_in"),
        base if base.is_multirange() => ("m", "multirange_in"),
        base if base.range_type().is_some() => ("r", "range_in"),
        base => return (if data_type.is_storable() { "b" } else { "p" }, format!("{}in", base.info().name)),
    };
    (kind, input.to_owned())
}

fn type_row(context: &SessionContext, data_type: DataType) -> Row {
    let (object, own) = (object_of(context, data_type), context.catalog.user_type(data_type.oid()));
    let (domain, default) = (own.and_then(|it| it.as_domain()), own.and_then(|it| domain_default(context, it)));
    let (kind, input) = kind_of(data_type);
    let has_grants = own.is_some_and(|it| it.grants != UserType::default_grants());
    row![
        data_type.oid(),
        internal_name(context, data_type),
        schema_of(context, data_type),
        object.and_then(Object::access).map_or(BOOTSTRAP_ROLE, |(owner, _)| owner),
        data_type.length(),
        matches!(data_type.length(), 1 | 2 | 4 | 8),
        kind,
        data_type.category().to_string(),
        if kind == "c" { data_type.oid() } else { 0 },
        data_type.element().filter(|_| domain.is_none()).map_or(0, DataType::oid),
        array_of(data_type).map_or(0, DataType::oid),
        input,
        if data_type.length() < 0 { "x" } else { "p" },
        domain.is_some_and(|it| it.not_null),
        domain.map_or(0, |it| it.base.oid()),
        domain.filter(|it| it.base.own_domain().is_none()).map_or(-1, |it| it.base.typmod),
        i64::from(domain.is_some_and(|it| it.base.is_array)),
        collation_of(data_type),
        default.as_ref(),
        default.as_ref(),
        has_grants.then(|| access_list(context, data_type.oid())),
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
