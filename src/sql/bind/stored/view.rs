//! The text of a view, which must go on meaning what it meant while the relations that it reads change.
//!
//! When a view is defined, [`spell_out`] writes down all that later DDL could otherwise change: each relation gets its
//! schema, each `*` becomes a list of columns, and each NATURAL join gets a USING list. From then on only names matter.
//!
//! When a relation changes, [`respell`] rewrites the place in FROM that names it, and nothing else. An alias keeps the
//! names that the rest of the text uses. If `team.name` becomes `title`, `FROM team` turns into `FROM team AS team
//! (id, name)`. A new column gets another name there if the text could mistake it for something else. A whole row
//! ignores aliases, so it shows the relation as it is now, as in PostgreSQL.
//!
//! The statements of a routine's standard body are kept in the same way. The columns of a relation that one writes can
//! have no aliases, so a change that would need some is refused.

use super::calls::position_of;
use super::literals::respell_relations;
use super::printing::identifier;
use super::stars::{spell_out_arguments, spell_out_list, spell_out_outputs};
use crate::bind::{Findings, join_place};
use crate::parse::position;
use crate::parse::walk::{Part, WalkEvent, walk};
use henge_base::Oid;
use henge_catalog::{Catalog, NameScope, Relation};
use sqlparser::ast::{
    self, Expr, FunctionArguments, JoinConstraint, JoinOperator, ObjectName, SelectItem, SetExpr, TableAlias,
    TableAliasColumnDef, TableFactor, VisitMut,
};
use std::fmt::Display;
use std::ops::ControlFlow;

/// Views in catalogs of format 2 may read a relation through `(SELECT new AS old, ... FROM relation AS henge_adapted)`.
const ADAPTED: &str = "henge_adapted";

/// A relation's columns, each with the number that identifies it across a rename.
pub fn columns_of(relation: Relation<'_>) -> Vec<(i16, &str)> {
    match relation {
        Relation::Table(table) => table.visible_columns().iter().map(|it| (it.id as i16, it.name.as_str())).collect(),
        Relation::View(view) => (1..).zip(view.columns.iter().map(|column| column.name.as_str())).collect(),
        Relation::Sequence(_) | Relation::Index(..) => Vec::new(),
    }
}

fn full_name(relation: Relation, catalog: &Catalog) -> ObjectName {
    vec![identifier(catalog.schema_name(relation.schema())), identifier(relation.name())].into()
}

/// Makes explicit all that `findings`, which are of this very tree, found implied in it.
pub fn spell_out(query: &mut (impl VisitMut + Display), findings: &Findings, catalog: &Catalog) {
    let text = query.to_string();
    walk(query, |event| {
        match event {
            WalkEvent::Enter(Part::Query(query)) => spell_out_selects(&mut query.body, findings),
            WalkEvent::Enter(Part::Expr(expression)) => spell_out_expression(expression, findings),
            WalkEvent::Enter(Part::Table(TableFactor::NestedJoin { table_with_joins, .. })) => {
                spell_out_joins(table_with_joins, findings);
            }
            WalkEvent::Enter(Part::Table(factor)) => {
                replace_adapter(factor, findings, catalog, &text);
                if let TableFactor::Table { name, .. } = factor
                    && let Some(relation) =
                        findings.relations.get(&position_of(name)).and_then(|id| catalog.relation(*id))
                {
                    *name = full_name(relation, catalog);
                }
            }
            WalkEvent::Enter(Part::Statement(statement)) => spell_out_change(statement, findings),
            WalkEvent::Relation(name) => name_target(name, findings, catalog),
            WalkEvent::Leave(_) => {}
        }
        ControlFlow::Continue(())
    });
}

/// For the SELECTs that are directly in a query's body. The walk reaches the others.
fn spell_out_selects(body: &mut SetExpr, findings: &Findings) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            spell_out_selects(left, findings);
            spell_out_selects(right, findings);
        }
        SetExpr::Select(select) => {
            select.from.iter_mut().for_each(|item| spell_out_joins(item, findings));
            spell_out_outputs(&mut select.projection, findings);
        }
        SetExpr::Values(values) => values.rows.iter_mut().for_each(|row| spell_out_list(row, findings)),
        _ => {}
    }
}

/// For the clauses of INSERT, UPDATE and DELETE that are no part of a query.
fn spell_out_change(statement: &mut ast::Statement, findings: &Findings) {
    let (sources, returning) = match statement {
        ast::Statement::Insert(insert) => (None, &mut insert.returning),
        ast::Statement::Update(ast::Update {
            from: Some(ast::UpdateTableFromKind::AfterSet(from)), returning, ..
        }) => (Some(from), returning),
        ast::Statement::Update(update) => (None, &mut update.returning),
        ast::Statement::Delete(delete) => (delete.using.as_mut(), &mut delete.returning),
        _ => return,
    };
    sources.into_iter().flatten().for_each(|item| spell_out_joins(item, findings));
    returning.iter_mut().for_each(|items| spell_out_outputs(items, findings));
}

fn name_target(name: &mut ObjectName, findings: &Findings, catalog: &Catalog) {
    if let Some(relation) = findings.targets.get(&position_of(name)).and_then(|id| catalog.relation(*id)) {
        *name = full_name(relation, catalog);
    }
}

fn spell_out_expression(expression: &mut Expr, findings: &Findings) {
    match expression {
        // `schema.table.column` would stop working once the table had an alias.
        Expr::CompoundIdentifier(parts) if findings.needless_schemas.contains(&position(parts[0].span)) => {
            parts.drain(..parts.len() - 2);
        }
        Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
            spell_out_arguments(&mut list.args, findings)
        }
        Expr::Tuple(items) => spell_out_list(items, findings),
        _ => {}
    }
}

fn spell_out_joins(item: &mut ast::TableWithJoins, findings: &Findings) {
    use JoinOperator::*;
    for join in &mut item.joins {
        let Some(columns) = findings.natural_joins.get(&join_place(join)) else { continue };
        let (Join(constraint)
        | Inner(constraint)
        | Left(constraint)
        | LeftOuter(constraint)
        | Right(constraint)
        | RightOuter(constraint)
        | FullOuter(constraint)) = &mut join.join_operator
        else {
            continue;
        };

        *constraint = match &columns[..] {
            _ if *constraint != JoinConstraint::Natural => continue,
            [] => JoinConstraint::On(Expr::value(ast::Value::Boolean(true))),
            _ => JoinConstraint::Using(columns.iter().map(|column| identifier(column).into()).collect()),
        };
    }
}

/// Turns a subquery marked as [`ADAPTED`] into its relation, with an alias that gives the same names.
fn replace_adapter(factor: &mut TableFactor, findings: &Findings, catalog: &Catalog, text: &str) {
    let TableFactor::Derived { subquery, alias: Some(outer), .. } = factor else { return };
    let SetExpr::Select(select) = &*subquery.body else { return };
    let [ast::TableWithJoins { relation: inner @ TableFactor::Table { name, alias: Some(mark), .. }, .. }] =
        &select.from[..]
    else {
        return;
    };
    let relation = findings.relations.get(&position_of(name)).and_then(|id| catalog.relation(*id));
    let Some(relation) = relation.filter(|_| mark.name.value == ADAPTED) else { return };

    let shown_as = |column: &str| {
        select.projection.iter().enumerate().find_map(|(place, item)| match item {
            SelectItem::ExprWithAlias { expr: Expr::Identifier(own), alias } if own.value == column => {
                Some(outer.columns.get(place).map_or(alias, |given| &given.name).value.clone())
            }
            _ => None,
        })
    };
    let kept = columns_of(relation).into_iter().map(|(_, column)| (column, shown_as(column))).collect();
    let columns = column_aliases(kept, text);

    let mut replacement = inner.clone();
    if let TableFactor::Table { alias, .. } = &mut replacement {
        *alias = Some(TableAlias { columns, ..outer.clone() });
    }
    *factor = replacement;
}

/// Makes a query that was spelled out for the catalog `before` mean the same in `now`.
pub fn respell(
    query: &mut (impl VisitMut + Display),
    findings: &Findings,
    before: &Catalog,
    scope: NameScope,
    now: &Catalog,
) {
    let text = query.to_string();
    respell_relations(query, before, scope, now);
    walk(query, |event| {
        if let WalkEvent::Enter(Part::Statement(ast::Statement::Insert(insert))) = event {
            respell_insert(insert, findings, before, now);
        } else if let WalkEvent::Enter(Part::Table(TableFactor::Table { name, alias, .. })) = event
            && let (read, written) =
                (findings.relations.get(&position_of(name)), findings.targets.get(&position_of(name)))
            && let Some(id) = read.or(written)
            && let Some((old, new)) = before.relation(*id).zip(now.relation(*id))
        {
            *name = full_name(new, now);
            let given = alias.as_ref().map_or(&[][..], |alias| &alias.columns);
            let kept = read.map(|id| names_to_keep(*id, old, new, given, findings));
            let columns = column_aliases(kept.unwrap_or_default(), &text);
            if alias.is_some() || !columns.is_empty() || old.name() != new.name() {
                let name = alias.take().map_or_else(|| identifier(old.name()), |alias| alias.name);
                *alias = Some(TableAlias { explicit: true, name, columns, at: None });
            }
        }
        ControlFlow::Continue(())
    });
}

fn respell_insert(insert: &mut ast::Insert, findings: &Findings, before: &Catalog, now: &Catalog) {
    if let ast::TableObject::TableName(name) = &mut insert.table
        && let Some(id) = findings.targets.get(&position_of(name))
        && let Some((old, new)) = before.relation(*id).zip(now.relation(*id))
    {
        *name = full_name(new, now);
        if old.name() != new.name() {
            let alias = identifier(old.name());
            insert.table_alias.get_or_insert(ast::TableAliasWithoutColumns { explicit: true, alias });
        }
    }
    if let Some(ast::OnInsert::OnConflict(clause)) = &mut insert.on
        && let Some(ast::ConflictTarget::OnConstraint(name)) = &mut clause.conflict_target
        && let Some((table, id)) = findings.arbiters.get(&position_of(name))
        && let Some(constraint) = now.table(*table).and_then(|table| table.constraints.iter().find(|it| it.id == *id))
    {
        *name = identifier(&constraint.name).into();
    }
}

/// Each column that the relation has now, and the name by which the text knows it, if it must keep that.
fn names_to_keep<'a>(
    id: Oid,
    old: Relation,
    new: Relation<'a>,
    given: &[TableAliasColumnDef],
    findings: &Findings,
) -> Vec<(&'a str, Option<String>)> {
    let old_columns = columns_of(old);
    let kept = |number: i16, name: &str| {
        let place = old_columns.iter().position(|(other, _)| *other == number)?;
        let known_as = given.get(place).map_or(old_columns[place].1, |alias| &alias.name.value);
        (known_as == name || findings.columns.contains(&(id, number))).then(|| known_as.to_owned())
    };
    columns_of(new).into_iter().map(|(number, name)| (name, kept(number, name))).collect()
}

/// The shortest alias list that gives columns the names that they must keep, and the others names that `text` lacks.
fn column_aliases(columns: Vec<(&str, Option<String>)>, text: &str) -> Vec<TableAliasColumnDef> {
    let mut taken: Vec<String> = columns.iter().filter_map(|(_, kept)| kept.clone()).collect();
    let mut names = Vec::new();
    for (own, kept) in &columns {
        let name = kept.clone().unwrap_or_else(|| unused_name(own, text, &taken));
        taken.push(name.clone());
        names.push(name);
    }

    let needed = names.iter().zip(&columns).rposition(|(name, (own, _))| name != own).map_or(0, |last| last + 1);
    names[..needed].iter().map(|name| TableAliasColumnDef { name: identifier(name), data_type: None }).collect()
}

fn unused_name(own: &str, text: &str, taken: &[String]) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let is_in_text = |name: &str| match name.chars().all(is_in_word) {
        true => text.split(|character| !is_in_word(character)).any(|word| word == name),
        false => text.contains(&name.replace('"', "\"\"")),
    };

    // The stem leaves room for the number within the longest name.
    let stem = &own[..own.floor_char_boundary(crate::parse::NAME_BYTES_MAX - 10)];
    let (mut name, mut number) = (own.to_owned(), 0);
    while is_in_text(&name) || taken.contains(&name) {
        number += 1;
        name = format!("{stem}_{number}");
    }
    name
}
