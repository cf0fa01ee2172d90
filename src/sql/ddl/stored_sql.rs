//! The SQL text that the catalog keeps for defaults, checks and index expressions, and keeping it true when the
//! things that it names are renamed.

use super::Editor;
use crate::bind::stored::{
    is_null, may_name_relations, mentions, pin_literals, print, rename_column, respell_relations, unqualified,
    unrestricted_scope,
};
use crate::bind::{Findings, RowExpression};
use crate::functions::Volatility;
use crate::parse::{Expression, locate_expression, parse_expression};
use henge_base::{Result, err};
use henge_catalog::{ConstraintKind, Index, KeySource, Object, Table, TypeDefinition};
use henge_value::DataType;
use std::sync::Arc;

/// The expressions of a table that may name its columns.
fn row_expressions(table: &mut Table) -> impl Iterator<Item = &mut String> {
    let generated = table.columns.iter_mut().filter_map(|column| column.generated.as_mut());
    let checks = table.constraints.iter_mut().filter_map(|constraint| match &mut constraint.kind {
        ConstraintKind::Check { expression } => Some(expression),
        _ => None,
    });
    generated.chain(checks).chain(index_expressions(&mut table.indexes))
}

pub fn index_expressions(indexes: &mut [Index]) -> impl Iterator<Item = &mut String> {
    indexes.iter_mut().flat_map(|index| {
        let keys = index.keys.iter_mut().filter_map(|part| match &mut part.source {
            KeySource::Expression(text) => Some(text),
            _ => None,
        });
        keys.chain(index.predicate.as_mut())
    })
}

pub fn rename_in_expressions(table: &mut Table, old: &str, new: &str) -> Result<()> {
    for text in row_expressions(table) {
        *text = rename_column(text, old, new)?;
    }
    Ok(())
}

/// Indexes and generated columns must be immutable, so only defaults and checks can name a relation.
fn defaults_and_checks(table: &mut Table) -> impl Iterator<Item = &mut String> {
    let checks = table.constraints.iter_mut().filter_map(|constraint| match &mut constraint.kind {
        ConstraintKind::Check { expression } => Some(expression),
        _ => None,
    });
    table.columns.iter_mut().filter_map(|column| column.default.as_mut()).chain(checks)
}

/// All the expressions that a table stores.
fn relation_expressions(table: &mut Table) -> Vec<&mut String> {
    let checks = table.constraints.iter_mut().filter_map(|constraint| match &mut constraint.kind {
        ConstraintKind::Check { expression } => Some(expression),
        _ => None,
    });
    let columns = table.columns.iter_mut().flat_map(|column| column.default.iter_mut().chain(&mut column.generated));
    let policies = table.row_security.policies.iter_mut().flat_map(|it| it.using.iter_mut().chain(&mut it.check));
    columns.chain(checks).chain(index_expressions(&mut table.indexes)).chain(policies).collect()
}

/// Every stored expression of a table or a domain. A view's query is not one.
pub fn expressions_of(object: &mut Object) -> Vec<&mut String> {
    match object {
        Object::Table(table) => relation_expressions(Arc::make_mut(table)),
        Object::UserType(found) => match &mut Arc::make_mut(found).definition {
            TypeDefinition::Domain(domain) => {
                domain.checks.iter_mut().map(|check| &mut check.expression).chain(domain.default.as_mut()).collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

impl Editor {
    /// Checks an expression over a table's row, and returns its text to store.
    pub fn row_expression(
        &self,
        expression: &Expression,
        table: &Table,
        data_type: Option<DataType>,
    ) -> Result<(String, RowExpression)> {
        RowExpression::bind(expression, Some(table), data_type, &self.session())?;
        let given = RowExpression::bind(expression, Some(table), None, &self.session())?.data_type;
        if data_type == Some(DataType::BOOL) && !given.same_as(DataType::BOOL) && given.category() != 'S' {
            return Err(err!(DATATYPE_MISMATCH, "argument must be type boolean, not type {given}"));
        }

        let text = self.pinned(&print(unqualified(expression)), Some(table), data_type)?;
        let bound = RowExpression::parse(&text, Some(table), data_type, &self.session())?;
        Ok((text, bound))
    }

    /// The same for an expression whose results are stored, and so must never change. `place` names it in errors.
    pub fn immutable_expression(
        &self,
        expression: &Expression,
        table: &Table,
        data_type: Option<DataType>,
        place: &str,
    ) -> Result<(String, RowExpression)> {
        let (text, bound) = self.row_expression(expression, table, data_type)?;
        if bound.volatility > Volatility::Styled {
            return Err(err!(INVALID_OBJECT_DEFINITION, "functions in {place} must be marked IMMUTABLE"));
        }
        Ok((text, bound))
    }

    /// Checks a default, and returns its text to store. A plain NULL is the same as none, unless it overrides a domain's.
    pub fn default_expression(&self, expression: &Expression, data_type: DataType) -> Result<Option<String>> {
        if is_null(expression) && data_type.own_domain().is_none() {
            return Ok(None);
        }
        RowExpression::bind(expression, None, Some(data_type), &self.session())?;
        self.pinned(&print(expression.clone()), None, Some(data_type)).map(Some)
    }

    /// Checks again the expressions that read a column whose type has changed, as if they were defined now.
    pub fn redefine_expressions(&self, table: &mut Table, column: &str) -> Result<()> {
        let retyped = table.clone();
        for text in row_expressions(table).filter(|text| mentions(text, column)) {
            *text = self.pinned(text, Some(&retyped), None)?;
        }
        for text in index_expressions(&mut table.indexes).filter(|text| mentions(text, column)) {
            self.immutable_expression(&parse_expression(text)?, &retyped, None, "index expression")?;
        }
        Ok(())
    }

    /// The text of an expression, with its literals as this session reads them now.
    pub fn pinned(&self, text: &str, table: Option<&Table>, data_type: Option<DataType>) -> Result<String> {
        let mut expression = locate_expression(text)?;
        let findings = Findings::of_expression(&expression, table, data_type, &self.session())?;
        pin_literals(&mut expression, &findings);
        respell_relations(&mut expression, &self.catalog, self.scope(), &self.catalog);
        Ok(print(expression))
    }

    /// Brings the literals of defaults and checks up to date with the names that the statement changed.
    pub fn follow_renamed_relations(&mut self) -> Result<()> {
        if !self.has_renamed {
            return Ok(());
        }
        let (before, now) = (self.before.clone(), self.catalog.clone());
        for original in self.users_of_changes().into_iter().filter_map(|id| now.table(id)) {
            let mut table = (**original).clone();
            for text in defaults_and_checks(&mut table).filter(|text| may_name_relations(text)) {
                let mut expression = parse_expression(text)?;
                respell_relations(&mut expression, &before, unrestricted_scope(&now, original.id), &now);
                *text = print(expression);
            }
            if table != **original {
                self.catalog.put(table);
            }
        }
        Ok(())
    }
}
