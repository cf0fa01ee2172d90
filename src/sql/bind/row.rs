//! Binding an expression over a table's row, outside any query.

use super::Binder;
use super::scope::{Clause, Scope};
use crate::functions::SessionContext;
use crate::parse;
use crate::tree::{Expr, RowExpression};
use henge_base::{Error, Result, err};
use henge_catalog::Table;
use henge_value::DataType;
use sqlparser::ast;
use std::sync::Arc;

impl RowExpression {
    pub fn bind(
        syntax: &ast::Expr,
        table: Option<&Table>,
        assign_to: Option<DataType>,
        context: &SessionContext,
    ) -> Result<Self> {
        Binder::new(context, &[]).row_expression(syntax, table, assign_to).map(Self::new)
    }

    pub fn parse(
        text: &str,
        table: Option<&Table>,
        assign_to: Option<DataType>,
        context: &SessionContext,
    ) -> Result<Self> {
        Self::bind(&parse::parse_expression(text)?, table, assign_to, context)
    }

    /// What a column holds when no value is given.
    pub fn default_of(table: &Table, position: usize, context: &SessionContext) -> Result<Self> {
        let mut binder = Binder::new(context, &[]);
        let default = binder.default_of(&table.columns[position])?;
        binder.collated(default).map(Self::new)
    }
}

impl Binder<'_> {
    pub(super) fn row_expression(
        &mut self,
        syntax: &ast::Expr,
        table: Option<&Table>,
        assign_to: Option<DataType>,
    ) -> Result<Expr> {
        let expr = self.uncollated_row_expression(syntax, table, assign_to)?;
        self.collated(expr)
    }

    pub(super) fn uncollated_row_expression(
        &mut self,
        syntax: &ast::Expr,
        table: Option<&Table>,
        assign_to: Option<DataType>,
    ) -> Result<Expr> {
        if let Some(table) = table {
            // These are the first columns to be made, so their numbers are their positions.
            let (_, relation) = self.table_relation(&Arc::new(table.clone()), &table.name);
            self.level().scope = Scope::of(relation);
        }
        self.level().clause = Clause::Plain("this expression");

        let mut expr = self.expression(syntax)?;
        if !self.subqueries.is_empty() {
            return Err(Error::unsupported("a subquery in this expression"));
        }
        if !self.parameters.is_empty() {
            return Err(err!(UNDEFINED_PARAMETER, "there is no parameter ${}", self.parameters.len()));
        }

        if let Some(to) = assign_to {
            let from = expr.data_type;
            expr = self.assign_or(expr, to, || format!("expression is of type {from}, but type {to} is needed"))?;
        }
        self.default_type(&mut expr);
        Ok(expr)
    }
}
