//! `CREATE TABLE (LIKE model)`. Foreign keys are never copied, and so neither is the model's entity group.

use super::Editor;
use super::column::append_column;
use super::editor::wrong_kind;
use super::exclusion::require_no_primary_key;
use super::index::leads_with_group_key;
use crate::parse::{LikeOption, ObjectKind, TableLike, key_label, name_parts, parse_expression};
use henge_base::{Oid, Result};
use henge_catalog::{
    Column, ColumnId, Constraint, ConstraintKind, Index, KeyCheck, KeyColumn, KeySource, Privilege, Relation, Sequence,
    Table,
};
use std::sync::Arc;

/// A model whose columns a new table has been given. Its sequences, constraints and indexes are still to be copied.
pub struct TableCopy<'a> {
    model: Arc<Table>,
    included: &'a [LikeOption],
}

impl TableCopy<'_> {
    fn includes(&self, option: LikeOption) -> bool {
        self.included.contains(&option)
    }

    fn comment(&self, comment: &Option<String>) -> Option<String> {
        comment.clone().filter(|_| self.includes(LikeOption::Comments))
    }

    /// The column of `table` that was copied from one of the model's.
    fn counterpart(&self, table: &Table, column: ColumnId) -> ColumnId {
        let position = table.position_of(&self.model.column(column).name);
        table.columns[position.expect("every visible column is copied under its own name")].id
    }
}

pub fn copy_columns(model: &Table, table: &mut Table, included: &[LikeOption]) -> Result<()> {
    let copy = |text: &Option<String>, option| text.clone().filter(|_| included.contains(&option));
    for Column { name, data_type, collation, not_null, default, identity, generated, comment, .. } in
        model.visible_columns()
    {
        let position = append_column(table, name, *data_type)?;
        let column = &mut table.columns[position];
        column.collation = *collation;
        column.not_null = *not_null;
        column.default = copy(default, LikeOption::Defaults).filter(|_| identity.is_none());
        column.generated = copy(generated, LikeOption::Generated);
        column.comment = copy(comment, LikeOption::Comments);
    }
    Ok(())
}

impl Editor {
    /// Returns what is left to copy, unless the model is a view, which has only columns.
    pub fn copy_columns_of<'a>(&self, like: &'a TableLike, table: &mut Table) -> Result<Option<TableCopy<'a>>> {
        let relation = self.catalog.resolve_relation(self.scope(), &name_parts(&like.model))?;
        self.catalog.check_privilege(self.role(), relation.id(), Privilege::Select)?;
        match relation {
            Relation::Table(model) => {
                model.visible_columns().iter().try_for_each(|column| self.require_usable(column.data_type))?;
                copy_columns(model, table, &like.included)?;
                Ok(Some(TableCopy { model: Table::clone(model).without_placement().into(), included: &like.included }))
            }
            Relation::View(view) => self.append_results(table, &view.columns).map(|()| None),
            Relation::Sequence(_) | Relation::Index(..) => Err(wrong_kind(relation.name(), ObjectKind::Table)),
        }
    }

    pub fn finish_copy(&mut self, id: Oid, copy: &TableCopy) -> Result<()> {
        if copy.includes(LikeOption::Identity) {
            self.copy_identities(id, copy)?;
        }
        for constraint in &copy.model.constraints {
            match constraint.kind {
                ConstraintKind::Check { .. } if copy.includes(LikeOption::Constraints) => {
                    let table = self.table(id)?;
                    self.copy_constraint(
                        table,
                        constraint.name.clone(),
                        constraint.kind.clone(),
                        copy.comment(&constraint.comment),
                    )?;
                }
                ConstraintKind::PrimaryKey { .. } if copy.includes(LikeOption::Indexes) => {
                    self.copy_primary_key(id, copy)?
                }
                _ => {}
            }
        }
        if copy.includes(LikeOption::Indexes) {
            copy.model.public_indexes().try_for_each(|index| self.copy_index(id, copy, index))?;
        }
        Ok(())
    }

    /// Each identity column gets a sequence of its own, with the settings of the model's.
    fn copy_identities(&mut self, id: Oid, copy: &TableCopy) -> Result<()> {
        let mut table = self.table(id)?;
        for original in copy.model.columns.iter().filter(|column| column.identity.is_some()) {
            let position = table.position(copy.counterpart(&table, original.id));
            let mut column = Column { identity: original.identity, ..table.columns[position].clone() };
            self.number_column(&table, &mut column, None, &[])?;

            let models = self.sequences_of(copy.model.id, Some(original.id));
            for (own, model) in self.sequences_of(id, Some(column.id)).into_iter().zip(models) {
                let Sequence { start, increment, min, max, cache, cycle, .. } = model;
                self.catalog.put(Sequence { start, first: start, increment, min, max, cache, cycle, ..own });
            }
            table.columns[position] = column;
        }
        self.put_table(table);
        Ok(())
    }

    fn copy_primary_key(&mut self, id: Oid, copy: &TableCopy) -> Result<()> {
        let mut table = self.table(id)?;
        let key =
            copy.model.key.iter().map(|part| KeyColumn { column: copy.counterpart(&table, part.column), ..*part });
        let key = key.collect();
        let kind = self.set_primary_key(&mut table, key)?;
        table.key_comment = copy.comment(&copy.model.key_comment);

        let name = self.choose_name(&table, &[], "pkey");
        self.copy_constraint(table, name, kind, None)
    }

    fn copy_index(&mut self, id: Oid, copy: &TableCopy, original: &Index) -> Result<()> {
        let mut table = self.table(id)?;
        let mut index = Index { comment: copy.comment(&original.comment), ..original.clone() };
        let mut names = Vec::new();
        for part in &mut index.keys {
            names.push(match &mut part.source {
                KeySource::Column(column) | KeySource::Elements(column) => {
                    *column = copy.counterpart(&table, *column);
                    table.column(*column).name.clone()
                }
                KeySource::Expression(text) => key_label(&parse_expression(text)?).to_owned(),
            });
        }
        for column in &mut index.storing {
            *column = copy.counterpart(&table, *column);
            names.push(table.column(*column).name.clone());
        }

        let constraint = copy.model.constraints.iter().find(|constraint| constraint.index() == Some(original.id));
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        index.name = match index.check {
            Some(KeyCheck::PrimaryKey) => {
                require_no_primary_key(&table).map(|()| self.choose_name(&table, &[], "pkey"))?
            }
            Some(KeyCheck::Exclusion { .. }) => self.choose_name(&table, &names, "excl"),
            _ => self.choose_name(&table, &names, if constraint.is_some() { "key" } else { "idx" }),
        };
        index.id = self.catalog.allocate_id();
        index.storage = index.id;
        // The new table has entity groups of its own, so the index is placed afresh. An eventual one stays global.
        index.scope_declared = index.eventual;
        index.local = !index.eventual && leads_with_group_key(&table, &index);

        let (name, kind) = (index.name.clone(), ConstraintKind::Unique { index: index.id });
        table.indexes.push(index);
        if let Some(original) = constraint {
            table.constraints.push(Constraint {
                id: self.catalog.allocate_id(),
                name,
                kind,
                comment: None,
                ..original.clone()
            });
        }
        self.put_table(table);
        Ok(())
    }

    /// The table is empty, so the constraint is valid even if the model's is not.
    fn copy_constraint(
        &mut self,
        mut table: Table,
        name: String,
        kind: ConstraintKind,
        comment: Option<String>,
    ) -> Result<()> {
        super::constraint::require_new_name(&table, &name)?;
        let id = self.catalog.allocate_id();
        table.constraints.push(Constraint {
            id,
            name,
            kind,
            deferrable: false,
            initially_deferred: false,
            validated: true,
            comment,
        });
        self.put_table(table);
        Ok(())
    }
}
