//! The standard's views of what views, routines, checks and generated columns use. They show what the role owns.

use super::routines::specific_name;
use super::{about, qualified};
use crate::context::SessionContext;
use crate::ddl::{Site, Uses, uses_of};
use crate::system::definitions::names_in;
use crate::system::relations::{self, attributes};
use crate::system::{Row, Tables, row};
use henge_base::Oid;
use henge_catalog::{Object, Relation};

pub fn declare(tables: &mut Tables) {
    tables.fill("view_table_usage", "view_* table_*", |context| {
        of_views(context, |uses| uses.objects.iter().filter_map(|id| owned_table(context, *id)).collect())
    });
    tables.fill("view_routine_usage", "table_* specific_*", |context| {
        of_views(context, |uses| uses.objects.iter().filter_map(|id| owned_routine(context, *id)).collect())
    });
    tables.fill("view_column_usage", "view_* table_* column_name", |context| {
        let column = |(id, number): &(Oid, i16)| {
            let all = attributes(context.catalog.relation(*id)?);
            let name = all.iter().find(|column| column.number as i16 == *number)?.name;
            Some([owned_table(context, *id)?, row![name]].concat())
        };
        of_views(context, |uses| uses.columns.iter().filter_map(column).collect())
    });

    tables.fill("routine_table_usage", "specific_* routine_* table_*", |context| of_routines(context, owned_table));
    tables.fill("routine_sequence_usage", "specific_* routine_* sequence_*", |context| {
        of_routines(context, |context, id| {
            let sequence = context.catalog.sequence(id).filter(|_| context.catalog.owns(context.role, id))?;
            Some(about(context, Relation::Sequence(sequence), Vec::new()))
        })
    });
    tables.fill("routine_routine_usage", "specific_* routine_*", |context| {
        of_routines(context, owned_routine).into_iter().map(|row| [&row[..3], &row[6..]].concat()).collect()
    });

    tables.fill("check_constraint_routine_usage", "constraint_* specific_*", routines_of_checks);
    tables.fill("column_column_usage", "table_* column_name dependent_column", |context| {
        let mut rows = Vec::new();
        for table in relations::tables(context).filter(|table| context.catalog.owns(context.role, table.id)) {
            for (dependent, text) in table.columns.iter().filter_map(|it| Some((it, it.generated.as_ref()?))) {
                let names = names_in(text);
                let read = table.visible_columns().iter().filter(|column| names.contains(&column.name));
                rows.extend(read.map(|it| about(context, Relation::Table(table), row![&it.name, &dependent.name])));
            }
        }
        rows
    });
}

fn owned_table(context: &SessionContext, id: Oid) -> Option<Row> {
    let relation = context.catalog.relation(id).filter(|it| matches!(it, Relation::Table(_) | Relation::View(_)))?;
    context.catalog.owns(context.role, id).then(|| about(context, relation, Vec::new()))
}

fn owned_routine(context: &SessionContext, id: Oid) -> Option<Row> {
    context.catalog.routine(id).filter(|_| context.catalog.owns(context.role, id)).map(|it| specific_name(it, context))
}

/// Puts each view's name before the rows that `rows` gives for its query.
fn of_views(context: &SessionContext, rows: impl Fn(&Uses) -> Vec<Row>) -> Vec<Row> {
    let mut all = Vec::new();
    for view in relations::objects(context).filter(|object| matches!(object, Object::View(_))) {
        let own = uses_of(view, context).into_iter().filter(|uses| uses.site == Site::Query).flat_map(|it| rows(&it));
        all.extend(own.map(|rest| qualified(context, view.parent(), view.name(), rest)));
    }
    all
}

/// Puts each routine's two names before what `rest` gives for an object that its body uses.
fn of_routines(context: &SessionContext, rest: fn(&SessionContext, Oid) -> Option<Row>) -> Vec<Row> {
    let mut all = Vec::new();
    for routine in super::routines::usable_routines(context) {
        let own = routine.depends_on.iter().filter_map(|id| rest(context, *id));
        let names = |rest| [specific_name(routine, context), qualified(context, routine.schema, &routine.name, rest)];
        all.extend(own.map(|rest| names(rest).concat()));
    }
    all
}

fn routines_of_checks(context: &SessionContext) -> Vec<Row> {
    let mut all = Vec::new();
    for object in relations::objects(context) {
        let of_table = context.catalog.table(object.id()).into_iter().flat_map(|table| &table.constraints);
        let of_domain = context.catalog.domain(object.id()).into_iter().flat_map(|domain| &domain.checks);
        let names = Vec::from_iter(of_table.map(|it| (it.id, &it.name)).chain(of_domain.map(|it| (it.id, &it.name))));
        for uses in if names.is_empty() { Vec::new() } else { uses_of(object, context) } {
            let Some((_, name)) = names.iter().find(|(id, _)| uses.site == Site::Check(*id)) else { continue };
            let called = uses.objects.iter().filter_map(|id| owned_routine(context, *id));
            all.extend(called.map(|routine| qualified(context, object.parent(), name, routine)));
        }
    }
    all
}
