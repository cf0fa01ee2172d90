//! `pg_catalog`, `information_schema` and `henge`: tables computed from the catalog when they are read.

mod cluster;

use crate::sql::functions::Context;
use crate::types::{DataType, Oid, Result, Value};

pub type Row = Vec<Value>;

#[derive(Debug)]
pub struct VirtualTable {
    pub oid: Oid,
    pub schema: &'static str,
    pub name: &'static str,
    pub columns: Vec<(&'static str, DataType)>,
    /// `None` if the executor's host has the rows, under the name `schema.name`.
    pub rows: Option<fn(&Context) -> Result<Vec<Row>>>,
}

pub fn find_table(schema: &str, name: &str) -> Option<&'static VirtualTable> {
    let _ = (schema, name, cluster::TABLES);
    None
}
