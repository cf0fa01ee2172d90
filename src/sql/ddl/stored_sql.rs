//! The SQL text that the catalog keeps for defaults, checks and index expressions, and keeping it true when the
//! things that it names are renamed.

use super::Editor;
use crate::bind::stored::{
    is_null, may_name_relations, mentions, pin_literals, print, rename_column, respell_relations, spell_out,
    unqualified, unrestricted_scope,
};
use crate::bind::{Findings, RowExpression};
use crate::functions::Volatility;
use crate::parse::{Expression, SyntaxTree, locate_expression, parse_expression};
use henge_base::{Oid, Result, err};
use henge_catalog::{ConstraintKind, Index, KeySource, Table};
use henge_value::DataType;
use std::collections::BTreeSet;
use std::fmt::Display;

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

    /// Writes into a query all that `findings`, which are of this very tree, found it to mean. Returns what it names.
    pub fn pin_query(&self, query: &mut (impl SyntaxTree + Display), findings: &Findings) -> BTreeSet<Oid> {
        pin_literals(query, findings);
        spell_out(query, findings, &self.catalog);
        findings.objects().chain(respell_relations(query, &self.catalog, self.scope(), &self.catalog)).collect()
    }

    /// Brings the literals of expressions up to date with the names that the statement changed.
    pub fn follow_renamed_relations(&mut self) -> Result<()> {
        if !self.has_renamed {
            return Ok(());
        }
        let (before, now) = (self.before.clone(), self.catalog.clone());
        for id in self.users_of_changes() {
            self.respell_sites(
                id,
                |site, text| !site.has_queries() && may_name_relations(text),
                |tree| drop(respell_relations(tree, &before, unrestricted_scope(&now, id), &now)),
            )?;
        }
        Ok(())
    }
}
