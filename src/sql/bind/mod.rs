//! Binding.
#![allow(unused_variables)]
use crate::entity::catalog::Table;
use crate::sql::execute;
use crate::sql::functions::{Context, Volatility};
use crate::types::{DataType, Result, Value};
use sqlparser::ast;

#[derive(Clone, Debug)]
pub struct RowExpression {
    pub data_type: DataType,
    pub volatility: Volatility,
    /// The row positions that it reads, ascending.
    pub columns: Vec<usize>,
}

impl RowExpression {
    pub fn bind(
        expression: &ast::Expr,
        table: Option<&Table>,
        assign_to: Option<DataType>,
        context: &Context,
    ) -> Result<Self> {
        unimplemented!()
    }
    pub fn parse(text: &str, table: Option<&Table>, assign_to: Option<DataType>, context: &Context) -> Result<Self> {
        unimplemented!()
    }
    pub fn default_of(table: &Table, position: usize, context: &Context) -> Result<Self> {
        unimplemented!()
    }
    pub fn evaluate(&self, row: &[Value], context: &Context) -> Result<Value> {
        unimplemented!()
    }
    pub async fn evaluate_async(&self, row: &[Value], context: &execute::Context) -> Result<Value> {
        unimplemented!()
    }
}
