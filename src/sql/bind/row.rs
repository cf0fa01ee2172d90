//! One expression over a table's row, outside any query: a default, a CHECK, or an index's key or predicate.

use super::Binder;
use super::scope::{Clause, Scope};
use crate::functions::{SessionContext, Volatility};
use crate::parse;
use crate::tree::{ColumnRef, Expr, Op};
use henge_base::{Error, Result, err};
use henge_catalog::Table;
use henge_value::DataType;
use sqlparser::ast;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct RowExpression {
    pub data_type: DataType,
    pub volatility: Volatility,
    /// The row positions that it reads, ascending.
    pub columns: Vec<usize>,
    /// Its columns are `Op::Field`s of the table's row.
    pub expr: Expr,
}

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
        Ok(Self::new(Binder::new(context, &[]).default_of(&table.columns[position])?))
    }

    fn new(mut expr: Expr) -> Self {
        let columns = expr.columns().into_iter().map(|column| column.0).collect();
        expr.replace(&mut |part| {
            part.as_column().map(|column| Expr { op: Op::Field(column.0, column), ..part.clone() })
        });
        Self { data_type: expr.data_type, volatility: expr.volatility(), columns, expr }
    }

    /// The same expression over a query's `columns` for the table.
    pub fn over(mut self, columns: &[ColumnRef]) -> Expr {
        self.expr.replace(&mut |part| match part.op {
            Op::Field(position, _) => Some(Expr::column(columns[position], part.data_type)),
            _ => None,
        });
        self.expr
    }
}

impl Binder<'_> {
    pub(super) fn row_expression(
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
