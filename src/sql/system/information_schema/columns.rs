//! The standard's views of columns and types.

use super::{about, is_accessible, qualified, tables_and_views, writable_columns, yes_or_no};
use crate::context::SessionContext;
use crate::system::pg_types::{domain_default, full_name, user_types};
use crate::system::relations::{self, Attribute};
use crate::system::{Row, Tables, described_tables, row};
use henge_base::Oid;
use henge_catalog::{Identity, Relation, UserType};
use henge_value::{Base, DataType, Value};
use std::sync::Arc;

/// The columns whose values [`shape`] gives.
pub const SHAPE: &str = "data_type character_maximum_length character_octet_length numeric_precision \
    numeric_precision_radix numeric_scale datetime_precision interval_type";
const COLUMN: &str = "table_* column_name ordinal_position dtd_identifier column_default is_nullable domain_* udt_* \
    is_identity identity_generation identity_start identity_increment identity_maximum identity_minimum \
    identity_cycle is_generated generation_expression";

pub fn declare(tables: &mut Tables) {
    tables.fill("columns", &format!("{COLUMN} {SHAPE} is_updatable collation_name"), |context| {
        let of = |relation| {
            let columns = relations::attributes(relation).into_iter().zip(writable_columns(context, relation));
            columns.map(move |(it, is_writable)| {
                about(context, relation, column(context, relation.id(), &it, is_writable))
            })
        };
        tables_and_views(context).flat_map(of).collect()
    });
    tables.fill_built_in("columns", &format!("{COLUMN} {SHAPE} is_updatable collation_name"), |context| {
        let mut rows = Vec::new();
        for (schema, table) in described_tables() {
            let columns = relations::system_attributes(table).into_iter();
            rows.extend(columns.map(|it| qualified(context, schema, table.name, column(context, 0, &it, false))));
        }
        rows
    });
    tables.fill("column_udt_usage", "table_* column_name udt_*", |context| {
        per_column(context, |data_type| Some(full_name(context, base_of(context, data_type))))
    });
    tables.fill("column_domain_usage", "table_* column_name domain_*", |context| {
        per_column(context, |data_type| data_type.own_domain().map(|_| full_name(context, data_type)))
    });
    declare_types(tables);
}

fn declare_types(tables: &mut Tables) {
    tables.fill("domains", &format!("domain_* udt_* {SHAPE} domain_default dtd_identifier"), |context| {
        Vec::from_iter(usable_types(context).filter_map(|found| {
            let (own, base) = (full_name(context, found.data_type()), found.as_domain()?.base);
            Some([own, full_name(context, base), shape(base), row![domain_default(context, found), "1"]].concat())
        }))
    });
    tables.fill("domain_udt_usage", "domain_* udt_*", |context| {
        let names = |it: &Arc<UserType>| Some([it.data_type(), it.as_domain()?.base].map(|it| full_name(context, it)));
        usable_types(context).filter_map(names).map(|both| both.concat()).collect()
    });
    tables.fill("user_defined_types", "user_defined_type_* user_defined_type_category is_instantiable", |context| {
        let composites = usable_types(context).filter(|found| found.is_composite());
        composites.map(|found| qualified(context, found.schema, &found.name, row!["STRUCTURED", "YES"])).collect()
    });
    let columns = format!("udt_* attribute_name ordinal_position dtd_identifier is_nullable attribute_udt_* {SHAPE}");
    tables.fill("attributes", &columns, |context| {
        let mut rows = Vec::new();
        for found in usable_types(context) {
            for (number, name, data_type) in context.catalog.attributes_of(found.id).unwrap_or_default() {
                let own = row![name, i64::from(number), number.to_string(), "YES"];
                let facts = [own, full_name(context, data_type), shape(data_type)].concat();
                rows.push(qualified(context, found.schema, &found.name, facts));
            }
        }
        rows
    });

    tables.fill("data_type_privileges", "object_* object_type dtd_identifier", |context| {
        typed_parts(context).into_iter().map(|(part, _)| part).collect()
    });
    let columns = "object_* object_type collection_type_identifier dtd_identifier data_type udt_*";
    tables.fill("element_types", columns, |context| {
        Vec::from_iter(typed_parts(context).into_iter().filter(|(_, it)| it.is_array).filter_map(|(part, array)| {
            let (element, identifier) = (array.element()?, format!("a{}", part[4].as_str().ok()?));
            Some([part, row![identifier, standard_name(element)], full_name(context, element)].concat())
        }))
    });
}

fn usable_types(context: &SessionContext) -> impl Iterator<Item = &Arc<UserType>> {
    user_types(context).filter(|found| is_accessible(context, found.id))
}

/// Each column, attribute, domain, parameter and result: its object's name and kind and its own number, and its type.
fn typed_parts(context: &SessionContext) -> Vec<(Row, DataType)> {
    let mut parts = Vec::new();
    let mut add = |schema: Oid, name: &str, kind: &str, number: usize, data_type: DataType| {
        parts.push((qualified(context, schema, name, row![kind, number.to_string()]), data_type));
    };
    for relation in tables_and_views(context) {
        for column in relations::attributes(relation) {
            add(relation.schema(), relation.name(), "TABLE", column.number.into(), column.data_type);
        }
    }
    for found in usable_types(context) {
        found.as_domain().into_iter().for_each(|domain| add(found.schema, &found.name, "DOMAIN", 1, domain.base));
        for (number, _, data_type) in context.catalog.attributes_of(found.id).unwrap_or_default() {
            add(found.schema, &found.name, "USER-DEFINED TYPE", number.into(), data_type);
        }
    }
    for routine in super::routines::usable_routines(context) {
        let types = std::iter::once(routine.result).chain(routine.parameters.iter().map(|it| it.data_type));
        for (number, data_type) in types.enumerate().filter_map(|(number, it)| Some((number, it.fixed()?))) {
            add(routine.schema, &format!("{}_{}", routine.name, routine.id), "ROUTINE", number, data_type);
        }
    }
    parts
}

fn per_column(context: &SessionContext, facts: impl Fn(DataType) -> Option<Row>) -> Vec<Row> {
    let row = |relation: Relation, it: Attribute| {
        Some(about(context, relation, [row![it.name], facts(it.data_type)?].concat()))
    };
    let of = |relation| relations::attributes(relation).into_iter().filter_map(move |it| row(relation, it));
    tables_and_views(context).flat_map(of).collect()
}

fn base_of(context: &SessionContext, data_type: DataType) -> DataType {
    data_type.own_domain().and_then(|id| context.catalog.domain(id)).map_or(data_type, |domain| domain.base)
}

pub fn standard_name(data_type: DataType) -> &'static str {
    match data_type.base {
        _ if data_type.element().is_some() => "ARRAY",
        Base::Enum(_) | Base::Composite(_) | Base::Citext => "USER-DEFINED",
        base => base.info().sql_name,
    }
}

fn shape(data_type: DataType) -> Row {
    let declared = data_type.precision_and_scale();
    let (precision, radix, scale) = match data_type.scalar() {
        Some(base) if base.is_integer() => (Some(i32::from(data_type.length()) * 8), Some(2), Some(0)),
        Some(Base::Float4) => (Some(24), Some(2), None),
        Some(Base::Float8) => (Some(53), Some(2), None),
        Some(Base::Numeric) => (declared.map(|it| it.0), Some(10), declared.map(|it| it.1)),
        _ => (None, None, None),
    };
    let limit = match data_type.scalar() {
        Some(Base::Bit | Base::Varbit) => Some(i64::from(data_type.typmod)).filter(|bits| *bits >= 0),
        Some(_) => data_type.character_limit().map(|limit| limit as i64),
        None => None,
    };
    let is_text = matches!(data_type.scalar(), Some(Base::Text | Base::Varchar | Base::Bpchar));
    let time_digits = matches!(data_type.category(), 'D' | 'T')
        .then(|| data_type.fractional_digits().unwrap_or(if data_type.base == Base::Date { 0 } else { 6 }));
    let fields = (data_type.scalar() == Some(Base::Interval))
        .then(|| data_type.without_domain().to_string().strip_prefix("interval ").map(str::to_uppercase));

    let octets = is_text.then(|| limit.map_or(1 << 30, |limit| limit * 4));
    row![standard_name(data_type), limit, octets, precision, radix, scale, time_digits, fields.flatten()]
}

/// What follows the table's name.
fn column(context: &SessionContext, relation: Oid, attribute: &Attribute, is_writable: bool) -> Row {
    let Attribute { number, name, data_type, .. } = *attribute;
    let domain = data_type.own_domain().and_then(|id| context.catalog.domain(id));
    let is_nullable = !attribute.not_null && !domain.is_some_and(|it| it.not_null);
    let own = row![name, i64::from(number), number.to_string(), attribute.default(context), yes_or_no(is_nullable)];
    let domain_name = domain.map_or(vec![Value::Null; 3], |_| full_name(context, data_type));

    let identity = attribute.column.and_then(|column| column.identity);
    let owned = identity
        .and_then(|_| context.catalog.sequences_of(relation).find(|it| it.owned_by == Some((relation, number))));
    let [start, step, max, min] =
        owned.map(|it| [it.start, it.increment, it.max, it.min].map(|it| Some(it.to_string()))).unwrap_or_default();
    let generated = attribute.column.and_then(|column| column.generated.as_ref());
    let computed = row![
        yes_or_no(identity.is_some()),
        identity.map(|identity| if identity == Identity::Always { "ALWAYS" } else { "BY DEFAULT" }),
        start,
        step,
        max,
        min,
        yes_or_no(owned.is_some_and(|sequence| sequence.cycle)),
        if generated.is_some() { "ALWAYS" } else { "NEVER" },
        generated,
    ];
    let collation = crate::system::pg_collations::to_show(context, relation, attribute).map(|it| &it.name);
    let own_type = full_name(context, base_of(context, data_type));
    [own, domain_name, own_type, computed, shape(data_type), row![yes_or_no(is_writable), collation]].concat()
}
