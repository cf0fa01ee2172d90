//! The SQL standard's views. Unlike `pg_catalog`, they show only what the current role has some privilege on.

use super::definitions::{PRIVILEGES, action_names, all_grants, constraint_names};
use super::names::all_schemas;
use super::pg_relations::sequences;
use super::pg_types::{full_name, standard_name};
use super::relations::{self, Attribute, constrained_columns, database_name, referenced_index, role_name};
use super::{Row, Tables, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{
    BOOTSTRAP_ROLE, CheckOption, Constraint, ConstraintKind, Grant, Identity, PUBLIC, Privilege, Relation, Table,
};
use henge_value::{Base, DataType};
use std::sync::Arc;

/// A list of columns that begins with an object's database, schema and name.
macro_rules! named {
    ($($object:literal),+; $rest:literal) => {
        concat!($($object, "_catalog name, ", $object, "_schema name, ", $object, "_name name, ",)+ $rest)
    };
}

const COLUMNS: &str = named!("table"; "column_name name, ordinal_position int4, column_default varchar, \
    is_nullable varchar, data_type varchar, character_maximum_length int4, character_octet_length int4, \
    numeric_precision int4, numeric_precision_radix int4, numeric_scale int4, datetime_precision int4, \
    interval_type varchar=, character_set_name name=, collation_name name=, domain_catalog name, domain_schema name, \
    domain_name name, udt_catalog name, udt_schema name, udt_name name, is_identity varchar, \
    identity_generation varchar, is_generated varchar, generation_expression varchar, is_updatable varchar");

pub fn declare(tables: &mut Tables) {
    tables.add("schemata", "catalog_name name, schema_name name, schema_owner name", |context| {
        let owner = |id| role_name(context, context.catalog.schema(id).map_or(BOOTSTRAP_ROLE, |schema| schema.owner));
        let is_system = |id| context.catalog.schema(id).is_none();
        let usable = all_schemas(context)
            .filter(|(id, _)| is_system(*id) || context.catalog.has_privilege(context.role, *id, Privilege::Usage));
        usable.map(|(id, name)| row![database_name(context), name, owner(id)]).collect()
    });
    tables.add(
        "tables",
        named!("table"; "table_type varchar, is_insertable_into varchar, is_typed varchar=NO"),
        |context| {
            Vec::from_iter(tables_and_views(context).map(|relation| {
                let is_table = matches!(relation, Relation::Table(_));
                about(
                    context,
                    relation,
                    row![
                        if is_table { "BASE TABLE" } else { "VIEW" },
                        yes_or_no(writable_columns(context, relation).contains(&true))
                    ],
                )
            }))
        },
    );
    tables.add("columns", COLUMNS, |context| {
        let of = |relation| {
            let columns = relations::attributes(relation).into_iter().zip(writable_columns(context, relation));
            columns.map(move |(it, is_writable)| {
                about(context, relation, [column(context, &it), row![yes_or_no(is_writable)]].concat())
            })
        };
        tables_and_views(context).flat_map(of).collect()
    });
    let columns = named!("table"; "view_definition varchar, check_option varchar, is_updatable varchar, \
        is_insertable_into varchar");
    tables.add("views", columns, |context| {
        Vec::from_iter(tables_and_views(context).filter_map(|relation| {
            let view = context.catalog.view(relation.id())?;
            let check = view.options.check.map_or("none", CheckOption::name).to_uppercase();
            let is_writable = yes_or_no(writable_columns(context, relation).contains(&true));
            Some(about(context, relation, row![format!(" {};", view.query), check, is_writable, is_writable]))
        }))
    });
    let columns = named!("sequence"; "data_type varchar, start_value varchar, minimum_value varchar, \
        maximum_value varchar, increment varchar, cycle_option varchar");
    tables.add("sequences", columns, |context| {
        let listed = sequences(context).filter(|sequence| !context.catalog.is_identity_sequence(sequence));
        Vec::from_iter(listed.filter(|sequence| is_accessible(context, sequence.id)).map(|it| {
            let [start, min, max, step] = [it.start, it.min, it.max, it.increment].map(|number| number.to_string());
            about(
                context,
                Relation::Sequence(it),
                row![it.data_type.to_string(), start, min, max, step, yes_or_no(it.cycle)],
            )
        }))
    });
    let columns = named!("table"; "grantor name, grantee name, privilege_type varchar, is_grantable varchar");
    tables.add("table_privileges", columns, privileges);
    tables.add("role_table_grants", columns, privileges);
    let columns =
        named!("table"; "grantor name, grantee name, privilege_type varchar, is_grantable varchar, column_name name");
    tables.add("column_privileges", columns, column_privileges);
    tables.add("role_column_grants", columns, column_privileges);

    declare_constraints(tables);
}

fn declare_constraints(tables: &mut Tables) {
    let columns = named!("constraint", "table"; "constraint_type varchar, is_deferrable varchar, \
        initially_deferred varchar, enforced varchar=YES");
    tables.add("table_constraints", columns, |context| {
        per_constraint(context, |table, it| {
            let rest = row![constraint_names(it).1, yes_or_no(it.deferrable), yes_or_no(it.initially_deferred)];
            Some(vec![about(context, Relation::Table(table), rest)])
        })
    });
    let columns =
        named!("constraint", "table"; "column_name name, ordinal_position int4, position_in_unique_constraint int4");
    tables
        .add("key_column_usage", columns, |context| per_constraint(context, |table, it| key_usage(context, table, it)));
    tables.add("constraint_column_usage", named!("constraint", "table"; "column_name name"), |context| {
        per_constraint(context, |table, constraint| {
            let (used, columns) = match &constraint.kind {
                ConstraintKind::ForeignKey(key) => (context.catalog.table(key.parent)?, key.parent_columns.clone()),
                _ => (table, constrained_columns(table, constraint)),
            };
            Some(columns.iter().map(|it| about(context, Relation::Table(used), row![&used.column(*it).name])).collect())
        })
    });
    let columns =
        named!("constraint", "unique_constraint"; "match_option varchar, update_rule varchar, delete_rule varchar");
    tables.add("referential_constraints", columns, |context| {
        per_constraint(context, |_, constraint| {
            let ConstraintKind::ForeignKey(key) = &constraint.kind else { return None };
            let parent = context.catalog.table(key.parent)?;
            let index = Relation::Index(parent, referenced_index(parent, &key.parent_columns)?.id);
            let (on_update, on_delete) = (action_names(key.on_update).1, action_names(key.on_delete).1);
            Some(vec![about(context, index, row![if key.match_full { "FULL" } else { "NONE" }, on_update, on_delete])])
        })
    });
    tables.add("check_constraints", named!("constraint"; "check_clause varchar"), |context| {
        per_constraint(context, |_, constraint| match &constraint.kind {
            ConstraintKind::Check { expression } => Some(vec![row![format!("(({expression}))")]]),
            _ => None,
        })
    });
}

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

fn is_accessible(context: &SessionContext, id: Oid) -> bool {
    let privileges = context.catalog.object(id).map(Privilege::all_for).unwrap_or_default();
    context.catalog.owns(context.role, id)
        || privileges.iter().any(|privilege| context.catalog.has_any_column_privilege(context.role, id, *privilege))
}

fn tables_and_views(context: &SessionContext) -> impl Iterator<Item = Relation<'_>> {
    // The standard has no materialized views.
    let relations = relations::relations(context).filter(|relation| match relation {
        Relation::Table(table) => table.materialized.is_none(),
        other => matches!(other, Relation::View(_)),
    });
    relations.filter(|relation| is_accessible(context, relation.id()))
}

/// For each of the relation's columns, whether it can be written.
fn writable_columns(context: &SessionContext, relation: Relation) -> Vec<bool> {
    match relation {
        Relation::View(view) => {
            crate::bind::writable_columns(view, context).unwrap_or_else(|_| vec![false; view.columns.len()])
        }
        _ => vec![true; relations::attributes(relation).len()],
    }
}

fn qualified(context: &SessionContext, schema: Oid, name: &str, rest: Row) -> Row {
    [row![database_name(context), context.catalog.schema_name(schema), name], rest].concat()
}

fn about(context: &SessionContext, relation: Relation, rest: Row) -> Row {
    qualified(context, relation.schema(), relation.name(), rest)
}

/// Puts each constraint's name before the rows that `rows` gives for it.
fn per_constraint(context: &SessionContext, rows: impl Fn(&Arc<Table>, &Constraint) -> Option<Vec<Row>>) -> Vec<Row> {
    let constraints = relations::constraints(context).filter(|(table, _)| is_accessible(context, table.id));
    Vec::from_iter(constraints.flat_map(|(table, constraint)| {
        rows(table, constraint)
            .into_iter()
            .flatten()
            .map(|rest| qualified(context, table.schema, &constraint.name, rest))
    }))
}

fn key_usage(context: &SessionContext, table: &Arc<Table>, constraint: &Constraint) -> Option<Vec<Row>> {
    let referenced: Vec<Option<i64>> = match &constraint.kind {
        ConstraintKind::Check { .. } => return None,
        ConstraintKind::ForeignKey(key) => {
            let unique = referenced_index(context.catalog.table(key.parent)?, &key.parent_columns)?.key_columns();
            key.parent_columns
                .iter()
                .map(|column| Some(unique.iter().position(|it| it == column)? as i64 + 1))
                .collect()
        }
        _ => Vec::new(),
    };
    Some(Vec::from_iter(constrained_columns(table, constraint).iter().enumerate().map(|(index, column)| {
        let rest = row![&table.column(*column).name, index as i64 + 1, referenced.get(index).copied().flatten()];
        about(context, Relation::Table(table), rest)
    })))
}

/// Precision, its radix, and scale.
fn number_format(data_type: DataType) -> [Option<i32>; 3] {
    let declared = data_type.precision_and_scale();
    match data_type.scalar() {
        Some(base) if base.is_integer() => [Some(i32::from(data_type.length()) * 8), Some(2), Some(0)],
        Some(Base::Float4) => [Some(24), Some(2), None],
        Some(Base::Float8) => [Some(53), Some(2), None],
        Some(Base::Numeric) => [declared.map(|it| it.0), Some(10), declared.map(|it| it.1)],
        _ => [None; 3],
    }
}

fn column(context: &SessionContext, attribute: &Attribute) -> Row {
    let data_type = attribute.data_type;
    let limit = data_type.character_limit().filter(|_| !data_type.is_array).map(|limit| limit as i64);
    let [precision, radix, scale] = number_format(data_type);
    let identity = attribute.column.and_then(|column| column.identity);
    let generated = attribute.column.and_then(|column| column.generated.as_ref());
    let time_digits = match data_type.category() {
        'D' | 'T' => Some(data_type.fractional_digits().unwrap_or(if data_type.base == Base::Date { 0 } else { 6 })),
        _ => None,
    };
    let domain = data_type.own_domain().and_then(|id| context.catalog.domain(id));
    let domain_name = domain.map_or(vec![henge_value::Value::Null; 3], |_| full_name(context, data_type));
    let shape = row![
        attribute.name,
        i64::from(attribute.number),
        attribute.default(context),
        yes_or_no(!attribute.not_null() && !domain.is_some_and(|it| it.not_null)),
        standard_name(data_type),
        limit,
        data_type.scalar().is_some_and(Base::is_string).then(|| limit.map_or(1 << 30, |limit| limit * 4)),
        precision,
        radix,
        scale,
        time_digits,
    ];
    let rest = row![
        yes_or_no(identity.is_some()),
        identity.map(|identity| if identity == Identity::Always { "ALWAYS" } else { "BY DEFAULT" }),
        if generated.is_some() { "ALWAYS" } else { "NEVER" },
        generated,
    ];
    [shape, domain_name, full_name(context, domain.map_or(data_type, |it| it.base)), rest].concat()
}

/// `None` unless the role is a party to the grant.
fn grant_row(context: &SessionContext, relation: Relation, grant: Grant) -> Option<Row> {
    let (grantor, is_public) = (grant.grantor.unwrap_or(PUBLIC), grant.grantee == PUBLIC);
    let is_party = [grantor, grant.grantee].iter().any(|role| context.catalog.has_privileges_of(context.role, *role));

    let grantee = if is_public { "PUBLIC" } else { role_name(context, grant.grantee) };
    let keyword = PRIVILEGES.iter().find(|known| known.0 == grant.privilege).map(|known| known.2);
    let may_grant = yes_or_no(grant.grantable || grant.grantee == relations::owner(relation));
    (is_public || is_party)
        .then(|| about(context, relation, row![role_name(context, grantor), grantee, keyword, may_grant]))
}

fn whole_grants(context: &SessionContext, relation: Relation) -> Vec<Grant> {
    context.catalog.object(relation.id()).map(all_grants).unwrap_or_default()
}

fn privileges(context: &SessionContext) -> Vec<Row> {
    let of =
        |relation| whole_grants(context, relation).into_iter().filter_map(move |it| grant_row(context, relation, it));
    tables_and_views(context).flat_map(of).collect()
}

/// A grant on a whole relation is listed for each of its columns.
fn column_privileges(context: &SessionContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for relation in tables_and_views(context) {
        let mut whole = whole_grants(context, relation);
        whole.retain(|grant| Privilege::OF_COLUMNS.contains(&grant.privilege));
        for column in relations::attributes(relation) {
            let mut own = super::pg_security::column_grants(context, relation.id(), column.number);
            own.retain(|grant| !whole.contains(&Grant { column: None, ..*grant }));
            let listed = whole.iter().chain(&own).filter_map(|grant| grant_row(context, relation, *grant));
            rows.extend(listed.map(|row| [row, row![column.name]].concat()));
        }
    }
    rows
}
