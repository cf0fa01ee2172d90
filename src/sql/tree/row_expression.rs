//! One expression over a table's row, outside any query: a default, a CHECK, or an index's key or predicate.
//!
//! The binder makes these, and the executor evaluates them.

use super::{ColumnRef, Expr, Op};
use crate::functions::Volatility;
use henge_value::DataType;

#[derive(Clone, Debug)]
pub struct RowExpression {
    pub data_type: DataType,
    pub volatility: Volatility,
    pub calls_routine: bool,
    /// The row positions that it reads, ascending.
    pub columns: Vec<usize>,
    /// Its columns are `Op::Field`s of the table's row.
    pub expr: Expr,
}

impl RowExpression {
    /// The columns of `expr` must be numbered by their positions in the row.
    pub fn new(mut expr: Expr) -> Self {
        let columns = expr.columns().into_iter().map(|column| column.0).collect();
        expr.replace(&mut |part| {
            part.as_column().map(|column| Expr { op: Op::Field(column.0, column), ..part.clone() })
        });
        Self {
            data_type: expr.data_type,
            volatility: expr.volatility(),
            calls_routine: expr.calls_routine(),
            columns,
            expr,
        }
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
