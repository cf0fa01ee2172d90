//! Planning.
#![allow(unused_variables)]
use crate::entity::Reach;
use crate::sql::functions::Context;
use crate::types::{DataType, Oid, Result};
use sqlparser::ast;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Explain,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub data_type: DataType,
    /// The table and column number that it shows unchanged.
    pub origin: Option<(Oid, i16)>,
}

pub struct Prepared {
    pub parameter_types: Vec<DataType>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<ResultColumn>>,
    pub objects: Vec<Oid>,
    pub reach: Reach,
    pub writes: bool,
    pub command: Command,
}

pub fn prepare(statement: &ast::Statement, context: &Context, declared: &[Option<DataType>]) -> Result<Prepared> {
    unimplemented!()
}
