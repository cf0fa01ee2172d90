//! The tables of `pg_catalog` that describe relations, their columns, indexes and constraints.

use super::access_lists::{access_list, access_text};
use super::definitions::{self, action_names, constraint_names};
use super::options::{index_options, table_options};
use super::pg_operators::{BTREE, GIN, HEAP, class_of_part};
use super::pg_types::{alignment, domain_checks, is_by_value, storage};
use super::relations::{
    self, Attribute, Class, IndexView, classes, constrained_columns, referenced_index, role_name, system_classes,
};
use super::{DERIVED_OID_BIT, Row, Tables, described_tables, row};
use crate::bind::stored::view_query;
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{
    BOOTSTRAP_ROLE, Column, ColumnId, Constraint, ConstraintKind, Identity, IndexState, KeySource, Relation, Table,
};
use henge_value::{Array, DataType, Value};
use std::sync::Arc;

pub const PG_CLASS: Oid = 1259;
pub const PG_CONSTRAINT: Oid = 2606;

const CLASS: &str = "oid relname relnamespace relowner relnatts";
const OWN_CLASS: &str = "reltype relam relfilenode relpages reltuples relhasindex relpersistence relkind relchecks \
    relhasrules relhastriggers relrowsecurity relforcerowsecurity relispopulated relreplident relacl reloptions";
const ATTRIBUTE: &str = "attrelid attname atttypid attlen attnum attndims atttypmod attbyval attalign attstorage \
    attnotnull atthasdef atthasmissing attidentity attgenerated attcollation attacl attisdropped";
const INDEX: &str = "indexrelid indrelid indnatts indnkeyatts indisunique indnullsnotdistinct indisprimary \
    indisexclusion indimmediate indisvalid indkey indcollation indclass indoption indexprs indpred";
const CONSTRAINT: &str = "oid conname connamespace contype condeferrable condeferred convalidated conrelid contypid \
    conindid confrelid confupdtype confdeltype confmatchtype connoinherit conkey confkey confdelsetcols conbin";

pub fn declare(tables: &mut Tables) {
    tables.fill("pg_class", &format!("{CLASS} {OWN_CLASS}"), |context| {
        classes(context).map(|it| [any_class(context, &it), class(context, &it)].concat()).collect()
    });
    let columns = format!("{CLASS} relkind relam relisshared relpersistence relispopulated relreplident reltuples");
    tables.fill_built_in("pg_class", &columns, |context| {
        Vec::from_iter(system_classes().map(|(class, table)| {
            let (kind, method) = if table.is_view { ("v", 0) } else { ("r", HEAP) };
            [any_class(context, &class), row![kind, method, table.is_shared, "p", true, "n", -1.0]].concat()
        }))
    });
    tables
        .fill("pg_attribute", ATTRIBUTE, |context| classes(context).flat_map(|it| attributes(context, &it)).collect());
    tables.fill_built_in("pg_attribute", ATTRIBUTE, |context| {
        system_classes().flat_map(|(class, _)| attributes(context, &class)).collect()
    });
    tables.fill("pg_attrdef", "oid adrelid adnum adbin", defaults);
    tables.fill("pg_index", INDEX, |context| relations::indexes(context).map(|view| index(context, view)).collect());
    tables.fill("pg_constraint", CONSTRAINT, |context| {
        let of_tables = relations::constraints(context).map(|(table, found)| constraint(context, table, found));
        of_tables.chain(domain_checks(context).map(|(domain, check)| domain_constraint(domain, check))).collect()
    });
    tables.fill("pg_sequence", "*", |context| {
        Vec::from_iter(
            sequences(context)
                .map(|it| row![it.id, it.data_type.oid(), it.start, it.increment, it.max, it.min, it.cache, it.cycle]),
        )
    });
    // PostgreSQL keeps a view's query as a rule. Here that has the view's OID.
    tables.fill("pg_rewrite", "oid rulename ev_class", |context| {
        let views = relations::objects(context).filter(|object| has_query(context, object.id()));
        views.map(|view| row![view.id(), "_RETURN", view.id()]).collect()
    });
    declare_views(tables);
}

fn declare_views(tables: &mut Tables) {
    let columns = "schemaname tablename tableowner hasindexes hastriggers rowsecurity";
    tables.fill("pg_tables", columns, |context| {
        Vec::from_iter(relations::tables(context).filter(|table| table.materialized.is_none()).map(|table| {
            let (schema, owner) = (context.catalog.schema_name(table.schema), role_name(context, table.owner));
            row![schema, &table.name, owner, has_index(table), has_foreign_keys(table), table.row_security.enabled]
        }))
    });
    tables.fill_built_in("pg_tables", columns, |context| {
        let listed = described_tables().filter(|(_, table)| !table.is_view);
        listed
            .map(|(_, it)| row![it.schema, it.name, role_name(context, BOOTSTRAP_ROLE), false, false, false])
            .collect()
    });
    tables.fill("pg_views", "schemaname viewname viewowner definition", |context| {
        Vec::from_iter(relations::objects(context).filter_map(|object| {
            let view = context.catalog.view(object.id())?;
            let (schema, query) = (context.catalog.schema_name(view.schema), view_query(object, context)?);
            Some(row![schema, &view.name, role_name(context, view.owner), format!(" {query};")])
        }))
    });
    tables.fill_built_in("pg_views", "schemaname viewname viewowner", |context| {
        let listed = described_tables().filter(|(_, table)| table.is_view);
        listed.map(|(_, view)| row![view.schema, view.name, role_name(context, BOOTSTRAP_ROLE)]).collect()
    });
    tables.fill("pg_indexes", "schemaname tablename indexname indexdef", |context| {
        Vec::from_iter(relations::indexes(context).map(|index| {
            let definition = definitions::index_definition(context, &index, false);
            row![context.catalog.schema_name(index.table.schema), &index.table.name, index.name, definition]
        }))
    });
    tables.host("pg_sequences", "*");
}

pub fn sequences(context: &SessionContext) -> impl Iterator<Item = &Arc<henge_catalog::Sequence>> {
    relations::relations(context).filter_map(|relation| context.catalog.sequence(relation.id()))
}

fn has_index(table: &Table) -> bool {
    table.index_names().next().is_some()
}

/// PostgreSQL keeps foreign keys with triggers, and psql looks for them only where there are some.
fn has_foreign_keys(table: &Arc<Table>) -> bool {
    !table.triggers.is_empty() || table.references().next().is_some() || !table.referenced_by.is_empty()
}

/// A table's indexes and sequences are described as it is.
fn is_unlogged(context: &SessionContext, class: &Class) -> bool {
    let table = match class.relation {
        Some(Relation::Table(table) | Relation::Index(table, _)) => Some(table),
        Some(Relation::Sequence(sequence)) => sequence.owned_by.and_then(|(table, _)| context.catalog.table(table)),
        Some(Relation::View(_)) | None => None,
    };
    table.is_some_and(|table| table.unlogged)
}

fn has_query(context: &SessionContext, id: Oid) -> bool {
    context.catalog.view(id).is_some() || context.catalog.table(id).is_some_and(|table| table.materialized.is_some())
}

/// The greatest number that a column has had.
fn last_column(context: &SessionContext, class: &Class) -> ColumnId {
    let of_table = context.catalog.table(class.oid).map(|table| table.next_column - 1);
    of_table.or(class.attributes.last().map(|last| last.number)).unwrap_or(0)
}

fn any_class(context: &SessionContext, class: &Class) -> Row {
    row![class.oid, class.name, class.schema, class.owner, i64::from(last_column(context, class))]
}

fn class(context: &SessionContext, class: &Class) -> Row {
    let (kind, method, table, options) = match class.relation {
        Some(Relation::Table(table)) if table.materialized.is_some() => ("m", HEAP, Some(table), Vec::new()),
        Some(Relation::Table(table)) => ("r", HEAP, Some(table), table_options(context, table)),
        Some(Relation::Index(table, id)) => {
            let index = IndexView::of(table, id);
            ("i", if index.is_repeated() { GIN } else { BTREE }, None, index_options(context, &index))
        }
        Some(Relation::Sequence(_)) => ("S", 0, None, Vec::new()),
        Some(Relation::View(view)) => ("v", 0, None, view.options.settings()),
        None => ("c", 0, None, Vec::new()),
    };
    let constraints = table.into_iter().flat_map(|table| &table.constraints);
    let (pages, rows) = super::pg_stats::size(context, table);
    row![
        context.catalog.type_of(class.oid).map_or(0, |_| class.oid),
        method,
        table.map_or(0, |table| table.storage),
        pages,
        rows,
        table.is_some_and(|table| has_index(table)),
        match context.catalog.is_temporary(class.schema) {
            true => "t",
            false if is_unlogged(context, class) => "u",
            false => "p",
        },
        kind,
        constraints.filter(|constraint| matches!(constraint.kind, ConstraintKind::Check { .. })).count() as i64,
        has_query(context, class.oid),
        table.is_some_and(has_foreign_keys)
            || context.catalog.view(class.oid).is_some_and(|it| !it.triggers.is_empty()),
        table.is_some_and(|table| table.row_security.enabled),
        table.is_some_and(|table| table.row_security.forced),
        table.and_then(|table| table.materialized.as_ref()).is_none_or(|view| view.populated),
        if table.is_some() { "d" } else { "n" },
        class.relation.map(|_| access_list(context, class.oid)),
        (!options.is_empty()).then(|| Value::array(options.into_iter().map(Value::from))),
    ]
}

/// As in PostgreSQL, a dropped column leaves a row, so that the numbers have no gaps.
fn attributes(context: &SessionContext, class: &Class) -> Vec<Row> {
    Vec::from_iter((1..=last_column(context, class)).map(|number| {
        if let Ok(place) = class.attributes.binary_search_by_key(&number, |it| it.number) {
            return [attribute(context, class.oid, &class.attributes[place]), row![false]].concat();
        }
        let name = &format!("........pg.dropped.{number}........");
        let gone = Attribute { number, name, data_type: DataType::INT4, not_null: false, column: None };
        let mut row = [attribute(context, class.oid, &gone), row![true]].concat();
        row[2] = Value::Int(0);
        row
    }))
}

pub fn has_default(column: &Column) -> bool {
    column.generated.is_some() || (column.identity.is_none() && column.default.is_some())
}

/// Its OID in `pg_attrdef`.
pub fn default_id(table: Oid, column: ColumnId) -> Oid {
    DERIVED_OID_BIT | table << 11 | Oid::from(column)
}

fn attribute(context: &SessionContext, relation: Oid, attribute: &Attribute) -> Row {
    let Attribute { number, name, data_type, not_null, column } = *attribute;
    let identity = column.and_then(|column| column.identity);
    let grants = super::pg_security::column_grants(context, relation, number);
    let is_generated = column.is_some_and(|column| column.generated.is_some());
    row![
        relation,
        name,
        data_type.oid(),
        data_type.length(),
        i64::from(number),
        i64::from(data_type.is_array),
        if data_type.domain.is_some() { -1 } else { data_type.typmod },
        is_by_value(data_type),
        alignment(data_type),
        storage(data_type),
        not_null,
        column.is_some_and(has_default),
        column.is_some_and(|column| column.missing.is_some()),
        identity.map_or("", |identity| if identity == Identity::Always { "a" } else { "d" }),
        if is_generated { "s" } else { "" },
        super::pg_collations::of_attribute(&context.catalog, relation, attribute),
        (!grants.is_empty()).then(|| access_text(context, &grants)),
    ]
}

fn defaults(context: &SessionContext) -> Vec<Row> {
    let columns = relations::tables(context).flat_map(|table| table.columns.iter().map(move |column| (table, column)));
    Vec::from_iter(columns.filter_map(|(table, column)| {
        let text = column.generated.as_ref().map(|expression| format!("({expression})"));
        let text = text.or_else(|| definitions::default_text(context, column))?;
        Some(row![default_id(table.id, column.id), table.id, i64::from(column.id), text])
    }))
}

fn vector<T: Into<i64>>(numbers: impl IntoIterator<Item = T>) -> Array {
    Array::counted_from(0, numbers.into_iter().map(|number| Value::Int(number.into())).collect())
}

fn index(context: &SessionContext, view: IndexView) -> Row {
    let expressions = view.keys.iter().filter(|part| matches!(part.source, KeySource::Expression(_)));
    let expressions = Vec::from_iter(expressions.map(|part| definitions::key_source(view.table, part)));
    row![
        view.id,
        view.table.id,
        view.all_columns().len() as i64,
        view.keys.len() as i64,
        view.is_unique(),
        view.index.is_some_and(|index| index.nulls_not_distinct),
        view.is_primary(),
        view.exclusion().is_some(),
        view.table.constraints.iter().all(|it| it.index() != Some(view.id) || !it.deferrable),
        view.index.is_none_or(|index| index.state == IndexState::Public),
        vector(view.all_columns()),
        vector(super::pg_collations::of_index(&context.catalog, &view)),
        vector(view.keys.iter().map(class_of_part)),
        vector(view.keys.iter().map(|part| u8::from(part.descending) | u8::from(part.nulls_first) << 1)),
        (!expressions.is_empty()).then(|| expressions.join(", ")),
        view.index.and_then(|index| index.predicate.as_ref()).map(|text| format!("({text})")),
    ]
}

fn domain_constraint(domain: &henge_catalog::UserType, check: &henge_catalog::DomainCheck) -> Row {
    let text = format!("({})", definitions::with_domain_keyword(&check.expression));
    let own = row![check.id, &check.name, domain.schema, "c", false, false, check.validated, 0, domain.id];
    [own, row![0, 0, " ", " ", " ", false, Value::Null, Value::Null, Value::Null, text]].concat()
}

fn constraint(context: &SessionContext, table: &Arc<Table>, constraint: &Constraint) -> Row {
    let (index, key, check) = match &constraint.kind {
        ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } => (Some(*index), None, None),
        ConstraintKind::Check { expression } => (None, None, Some(format!("({expression})"))),
        ConstraintKind::ForeignKey(key) => {
            let index = context.catalog.table(key.parent).and_then(|it| referenced_index(it, &key.parent_columns));
            (index.map(|index| index.id), Some(key), None)
        }
    };
    let numbers = |columns: &[ColumnId]| Value::array(columns.iter().map(|column| i64::from(*column).into()));
    row![
        constraint.id,
        &constraint.name,
        table.schema,
        constraint_names(table, constraint).0,
        constraint.deferrable,
        constraint.initially_deferred,
        constraint.validated,
        table.id,
        0,
        index.unwrap_or(0),
        key.map_or(0, |key| key.parent),
        key.map_or(" ", |key| action_names(key.on_update).0),
        key.map_or(" ", |key| action_names(key.on_delete).0),
        key.map_or(" ", |key| if key.match_full { "f" } else { "s" }),
        check.is_none(),
        numbers(&constrained_columns(table, constraint)),
        key.map(|key| numbers(&key.parent_columns)),
        key.filter(|key| !key.set_on_delete.is_empty()).map(|key| numbers(&key.set_on_delete)),
        check,
    ]
}
