//! The SQL standard's views. Unlike `pg_catalog`, they show only what the current role has some privilege on.
//!
//! Most rows begin with an object's database, schema and name, which a list of columns writes as `table_*` or the like.

mod columns;
mod constraints;
mod privileges;
mod routines;
mod usage;

use super::names::all_schemas;
use super::pg_relations::sequences;
use super::relations::{self, database_name, role_name, writable_columns};
use super::{PG_CATALOG, Row, Tables, described_tables, row};
use crate::bind::stored::view_query;
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, CheckOption, Privilege, Relation};

pub fn declare(tables: &mut Tables) {
    tables.fill("information_schema_catalog_name", "catalog_name", |context| vec![row![database_name(context)]]);
    tables.fill("schemata", "catalog_name schema_name schema_owner", |context| {
        let owner = |id| role_name(context, context.catalog.schema(id).map_or(BOOTSTRAP_ROLE, |schema| schema.owner));
        let is_system = |id| context.catalog.schema(id).is_none();
        let usable = all_schemas(context)
            .filter(|(id, _)| is_system(*id) || context.catalog.has_privilege(context.role, *id, Privilege::Usage));
        usable.map(|(id, name)| row![database_name(context), name, owner(id)]).collect()
    });
    declare_relations(tables);
    declare_text(tables);
    columns::declare(tables);
    constraints::declare(tables);
    privileges::declare(tables);
    routines::declare(tables);
    usage::declare(tables);
}

fn declare_relations(tables: &mut Tables) {
    tables.fill("tables", "table_* table_type is_insertable_into", |context| {
        Vec::from_iter(tables_and_views(context).map(|relation| {
            let kind = match relation {
                _ if context.catalog.is_temporary(relation.id()) => "LOCAL TEMPORARY",
                Relation::Table(_) => "BASE TABLE",
                _ => "VIEW",
            };
            about(context, relation, row![kind, yes_or_no(writable_columns(context, relation).contains(&true))])
        }))
    });
    tables.fill_built_in("tables", "table_* table_type is_insertable_into", |context| {
        Vec::from_iter(described_tables().map(|(_, it)| {
            row![database_name(context), it.schema, it.name, if it.is_view { "VIEW" } else { "BASE TABLE" }, "NO"]
        }))
    });

    let columns = "table_* view_definition check_option is_updatable is_insertable_into is_trigger_updatable \
        is_trigger_deletable is_trigger_insertable_into";
    tables.fill("views", columns, |context| {
        Vec::from_iter(tables_and_views(context).filter_map(|relation| {
            let view = context.catalog.view(relation.id())?;
            let query = view_query(context.catalog.object(view.id)?, context)?;
            let check = view.options.check.map_or("none", CheckOption::name).to_uppercase();
            let is_writable = yes_or_no(writable_columns(context, relation).contains(&true));
            let [update, delete, insert] = [Privilege::Update, Privilege::Delete, Privilege::Insert]
                .map(|write| yes_or_no(view.has_trigger_instead_of(write)));
            let facts = row![format!(" {query};"), check, is_writable, is_writable, update, delete, insert];
            Some(about(context, relation, facts))
        }))
    });

    let columns = "sequence_* data_type numeric_precision numeric_precision_radix numeric_scale start_value \
        minimum_value maximum_value increment cycle_option";
    tables.fill("sequences", columns, |context| {
        let listed = sequences(context).filter(|sequence| !context.catalog.is_identity_sequence(sequence));
        Vec::from_iter(listed.filter(|sequence| is_accessible(context, sequence.id)).map(|it| {
            let [start, min, max, step] = [it.start, it.min, it.max, it.increment].map(|number| number.to_string());
            let bits = i64::from(it.data_type.length()) * 8;
            let facts = row![it.data_type.to_string(), bits, 2, 0, start, min, max, step, yes_or_no(it.cycle)];
            about(context, Relation::Sequence(it), facts)
        }))
    });
}

fn declare_text(tables: &mut Tables) {
    tables.fill("character_sets", "character_set_name character_repertoire form_of_use", |_| {
        vec![row!["UTF8", "UCS", "UTF8"]]
    });
    tables.fill("collations", "collation_* pad_attribute", |context| collations(context, "NO PAD"));
    tables.fill("collation_character_set_applicability", "collation_* character_set_name", |context| {
        collations(context, "UTF8")
    });
}

/// Those of `pg_collation`, each with one more value.
fn collations(context: &SessionContext, last: &str) -> Vec<Row> {
    let listed = super::find_table("pg_catalog", "pg_collation").and_then(|table| table.rows(context, true).ok());
    Vec::from_iter(listed.into_iter().flatten().map(|collation| {
        let schema = collation[2].as_int().map_or(PG_CATALOG, |id| id as Oid);
        qualified(context, schema, collation[1].as_str().unwrap_or_default(), row![last])
    }))
}

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

fn is_accessible(context: &SessionContext, id: Oid) -> bool {
    let privileges = context.catalog.object(id).map(Privilege::all_for).unwrap_or_default();
    let is_held = |privilege: &Privilege| context.catalog.has_any_column_privilege(context.role, id, *privilege);
    context.catalog.check_session(context.scope(), id).is_ok()
        && (context.catalog.owns(context.role, id) || privileges.iter().any(is_held))
}

fn tables_and_views(context: &SessionContext) -> impl Iterator<Item = Relation<'_>> {
    // The standard has no materialized views.
    let relations = relations::relations(context).filter(|relation| match relation {
        Relation::Table(table) => table.materialized.is_none(),
        other => matches!(other, Relation::View(_)),
    });
    relations.filter(|relation| is_accessible(context, relation.id()))
}

fn qualified(context: &SessionContext, schema: Oid, name: &str, rest: Row) -> Row {
    [row![database_name(context), super::names::schema_name(context, schema), name], rest].concat()
}

fn about(context: &SessionContext, relation: Relation, rest: Row) -> Row {
    qualified(context, relation.schema(), relation.name(), rest)
}
