//! The tables of `pg_catalog` that describe relations, their columns, indexes and constraints.

use super::definitions::{self, access_list, action_names, constraint_names};
use super::pg_objects::{BTREE, GIN, HEAP, collation_of, gin_class_id, operator_class_of};
use super::pg_types::domain_checks;
use super::relations::{self, Attribute, Class, IndexView, classes, constrained_columns, referenced_index, role_name};
use super::{PG_CATALOG, Row, Tables, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{ColumnId, Constraint, ConstraintKind, Identity, IndexState, KeySource, Relation, Table};
use henge_value::{Array, Value};
use std::sync::Arc;

pub const PG_CLASS: Oid = 1259;
pub const PG_CONSTRAINT: Oid = 2606;

const CLASS: &str = "oid oid, relname name, relnamespace oid, reltype oid, reloftype oid=0, relowner oid, relam oid, \
    relfilenode oid=0, reltablespace oid=0, relpages int4, reltuples float4, relallvisible int4=0, \
    reltoastrelid oid=0, relhasindex bool, relisshared bool=f, relpersistence char, relkind char, relnatts int2, \
    relchecks int2, relhasrules bool=f, relhastriggers bool, relhassubclass bool=f, relrowsecurity bool, \
    relforcerowsecurity bool, relispopulated bool, relreplident char=d, relispartition bool=f, relacl text[], \
    reloptions text[], relpartbound text=";
const ATTRIBUTE: &str = "attrelid oid, attname name, atttypid oid, attstattarget int4=-1, attlen int2, attnum int2, \
    attndims int4, atttypmod int4, attstorage char, attcompression char='', attnotnull bool, atthasdef bool, \
    atthasmissing bool, attidentity char, attgenerated char, attisdropped bool=f, attislocal bool=t, \
    attinhcount int4=0, attcollation oid, attacl text[], attoptions text[]=, attfdwoptions text[]=";
const INDEX: &str = "indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool, \
    indnullsnotdistinct bool, indisprimary bool, indisexclusion bool=f, indimmediate bool=t, indisclustered bool=f, \
    indisvalid bool, indisready bool=t, indislive bool=t, indisreplident bool=f, indkey int2vector, \
    indcollation oidvector, indclass oidvector, indoption int2vector, indexprs text, indpred text";
const CONSTRAINT: &str = "oid oid, conname name, connamespace oid, contype char, condeferrable bool, condeferred bool, \
    convalidated bool, conrelid oid, contypid oid, conindid oid, conparentid oid=0, confrelid oid, confupdtype char, \
    confdeltype char, confmatchtype char, conislocal bool=t, coninhcount int4=0, connoinherit bool=f, conkey int2[], \
    confkey int2[], confdelsetcols int2[]=, conexclop oid[]=, conbin text";
const SEQUENCE: &str = "seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8, seqcache int8, seqcycle bool";
const DEPEND: &str = "classid oid=1259, objid oid, objsubid int4=0, refclassid oid=1259, refobjid oid, refobjsubid int4, \
    deptype char";

pub fn declare(tables: &mut Tables) {
    tables.add_fixed(PG_CLASS, "pg_class", CLASS, |context| classes(context).map(|it| class(context, &it)).collect());
    tables.add_fixed(1249, "pg_attribute", ATTRIBUTE, |context| {
        classes(context)
            .flat_map(|class| class.attributes.into_iter().map(move |it| attribute(context, class.oid, &it)))
            .collect()
    });
    tables.add_fixed(2604, "pg_attrdef", "oid oid, adrelid oid, adnum int2, adbin text", defaults);
    tables.add_fixed(2610, "pg_index", INDEX, |context| relations::indexes(context).map(index).collect());
    tables.add_fixed(PG_CONSTRAINT, "pg_constraint", CONSTRAINT, |context| {
        let of_tables = relations::constraints(context).map(|(table, found)| constraint(context, table, found));
        of_tables.chain(domain_checks(context).map(|(domain, check)| domain_constraint(domain, check))).collect()
    });
    tables.add_fixed(2224, "pg_sequence", SEQUENCE, |context| {
        Vec::from_iter(
            sequences(context)
                .map(|it| row![it.id, it.data_type.oid(), it.start, it.increment, it.max, it.min, it.cache, it.cycle]),
        )
    });
    tables.add_fixed(2608, "pg_depend", DEPEND, owned_sequences);
    declare_views(tables);
}

fn declare_views(tables: &mut Tables) {
    let columns = "schemaname name, tablename name, tableowner name, tablespace name=, hasindexes bool, \
        hasrules bool=f, hastriggers bool, rowsecurity bool";
    tables.add("pg_tables", columns, |context| {
        Vec::from_iter(relations::tables(context).filter(|table| table.materialized.is_none()).map(|table| {
            let (schema, owner) = (context.catalog.schema_name(table.schema), role_name(context, table.owner));
            row![schema, &table.name, owner, has_index(table), has_foreign_keys(table), table.row_security.enabled]
        }))
    });
    tables.add("pg_views", "schemaname name, viewname name, viewowner name, definition text", |context| {
        let views = relations::relations(context).filter_map(|relation| context.catalog.view(relation.id()));
        Vec::from_iter(views.map(|view| {
            let schema = context.catalog.schema_name(view.schema);
            row![schema, &view.name, role_name(context, view.owner), format!(" {};", view.query)]
        }))
    });
    let columns = "schemaname name, tablename name, indexname name, tablespace name=, indexdef text";
    tables.add("pg_indexes", columns, |context| {
        Vec::from_iter(relations::indexes(context).map(|index| {
            let definition = definitions::index_definition(context, &index, false);
            row![context.catalog.schema_name(index.table.schema), &index.table.name, index.name, definition]
        }))
    });
    tables.declare("pg_sequences", super::pg_sequences::COLUMNS);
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

fn class(context: &SessionContext, class: &Class) -> Row {
    let (kind, method, table, index) = match class.relation {
        Some(Relation::Table(table)) => (if table.materialized.is_some() { "m" } else { "r" }, HEAP, Some(table), None),
        Some(Relation::Index(table, id)) => {
            ("i", if IndexView::of(table, id).is_repeated() { GIN } else { BTREE }, None, table.index(id))
        }
        Some(Relation::Sequence(_)) => ("S", 0, None, None),
        None if context.catalog.user_type(class.oid).is_some() => ("c", 0, None, None),
        None if class.schema == PG_CATALOG => ("r", HEAP, None, None),
        Some(Relation::View(_)) | None => ("v", 0, None, None),
    };
    let mut options = context.catalog.view(class.oid).map(|view| view.options.settings()).unwrap_or_default();
    options.extend(index.filter(|index| index.eventual).map(|_| "consistency=eventual".to_owned()));
    let constraints = table.into_iter().flat_map(|table| &table.constraints);
    let (pages, rows) = super::pg_stats::size(context, table);
    row![
        class.oid,
        class.name,
        class.schema,
        context.catalog.type_of(class.oid).map_or(0, |_| class.oid),
        class.owner,
        method,
        pages,
        rows,
        table.is_some_and(|table| has_index(table)),
        if is_unlogged(context, class) { "u" } else { "p" },
        kind,
        class.attributes.len() as i64,
        constraints.filter(|constraint| matches!(constraint.kind, ConstraintKind::Check { .. })).count() as i64,
        table.is_some_and(has_foreign_keys),
        table.is_some_and(|table| table.row_security.enabled),
        table.is_some_and(|table| table.row_security.forced),
        table.and_then(|table| table.materialized.as_ref()).is_none_or(|view| view.populated),
        class.relation.map(|_| access_list(context, class.oid)),
        (!options.is_empty()).then(|| Value::array(options.into_iter().map(Value::from))),
    ]
}

fn attribute(context: &SessionContext, relation: Oid, attribute: &Attribute) -> Row {
    let Attribute { number, name, data_type, column } = *attribute;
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
        if data_type.length() < 0 { "x" } else { "p" },
        attribute.not_null(),
        is_generated || (identity.is_none() && column.is_some_and(|column| column.default.is_some())),
        column.is_some_and(|column| column.missing.is_some()),
        identity.map_or("", |identity| if identity == Identity::Always { "a" } else { "d" }),
        if is_generated { "s" } else { "" },
        collation_of(data_type),
        (!grants.is_empty()).then(|| definitions::access_text(context, &grants)),
    ]
}

fn defaults(context: &SessionContext) -> Vec<Row> {
    let columns = relations::tables(context).flat_map(|table| table.columns.iter().map(move |column| (table, column)));
    Vec::from_iter(columns.filter_map(|(table, column)| {
        let text = column.generated.as_ref().map(|expression| format!("({expression})"));
        let text = text.or_else(|| definitions::default_text(context, column))?;
        Some(row![table.id << 11 ^ Oid::from(column.id), table.id, i64::from(column.id), text])
    }))
}

fn vector<T: Into<i64>>(numbers: impl IntoIterator<Item = T>) -> Array {
    Array::counted_from(0, numbers.into_iter().map(|number| Value::Int(number.into())).collect())
}

fn index(view: IndexView) -> Row {
    let expressions = view.keys.iter().filter(|part| matches!(part.source, KeySource::Expression(_)));
    let expressions = Vec::from_iter(expressions.map(|part| definitions::key_source(view.table, part)));
    row![
        view.id,
        view.table.id,
        view.all_columns().len() as i64,
        view.keys.len() as i64,
        view.is_unique(),
        view.index.is_some_and(|index| index.nulls_not_distinct),
        view.index.is_none(),
        view.index.is_none_or(|index| index.state == IndexState::Public),
        vector(view.all_columns()),
        vector(view.keys.iter().map(|part| collation_of(part.data_type))),
        vector(view.keys.iter().map(|part| part.terms.map_or(operator_class_of(part.data_type.base), gin_class_id))),
        vector(view.keys.iter().map(|part| u8::from(part.descending) | u8::from(part.nulls_first) << 1)),
        (!expressions.is_empty()).then(|| expressions.join(", ")),
        view.index.and_then(|index| index.predicate.as_ref()).map(|text| format!("({text})")),
    ]
}

fn domain_constraint(domain: &henge_catalog::UserType, check: &henge_catalog::DomainCheck) -> Row {
    let text = format!("({})", definitions::with_domain_keyword(&check.expression));
    let own = row![check.id, &check.name, domain.schema, "c", false, false, check.validated, 0, domain.id];
    [own, row![0, 0, " ", " ", " ", Value::Null, Value::Null, text]].concat()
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
        constraint_names(constraint).0,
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
        numbers(&constrained_columns(table, constraint)),
        key.map(|key| numbers(&key.parent_columns)),
        check,
    ]
}

/// The only dependencies listed, and the ones that clients ask for.
fn owned_sequences(context: &SessionContext) -> Vec<Row> {
    Vec::from_iter(sequences(context).filter_map(|sequence| {
        let (table, column) = sequence.owned_by?;
        let is_identity = context.catalog.is_identity_sequence(sequence);
        Some(row![sequence.id, table, i64::from(column), if is_identity { "i" } else { "a" }])
    }))
}
