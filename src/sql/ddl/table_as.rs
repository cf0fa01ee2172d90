//! CREATE TABLE AS and SELECT INTO.
//!
//! The query runs once the schema change has ended, as an INSERT would. So a function that it calls may make others.

use super::Editor;
use super::column::append_column;
use super::editor::with_catalog;
use super::view::plan_query;
use crate::bind::{Variables, output_collations};
use crate::execute::{self, Context, Row};
use crate::parse::{CreateTable, TableSource};
use crate::plan::Prepared;
use crate::write::{TableRules, TableWriter};
use henge_base::{Oid, Result, err};
use henge_catalog::{Table, TxnCatalog, ViewColumn};
use henge_value::Value;
use std::sync::Arc;

/// A new table, and the query whose rows it is to hold.
pub struct Filling {
    table: Oid,
    query: Arc<Prepared>,
}

impl Editor {
    /// Returns what is left to do, if anything is.
    pub fn create_table_as(
        &mut self,
        declared: &CreateTable,
        TableSource { query, names, with_data }: &TableSource,
        variables: Variables,
    ) -> Result<Option<Filling>> {
        let mut session = self.session();
        session.calls.variables = Some(Arc::new(variables));
        let prepared = Arc::new(plan_query(query, &session)?);
        let mut results = Vec::new();
        for (column, collation) in prepared.columns.iter().flatten().zip(output_collations(query, &session)?) {
            let name = names.get(results.len()).map_or(&column.name, |given| &given.value).clone();
            results.push(ViewColumn { name, data_type: column.data_type, collation, comment: None });
        }
        if names.len() > results.len() {
            return Err(err!(SYNTAX_ERROR, "too many column names were specified"));
        }

        let created = self.create_table(declared, &results)?;
        Ok(created.filter(|_| *with_data).map(|table| Filling { table, query: prepared }))
    }

    /// Gives a table the columns of a query or a view.
    pub fn append_results(&self, table: &mut Table, results: &[ViewColumn]) -> Result<()> {
        for column in results {
            self.require_usable(column.data_type)?;
            let position = append_column(table, &column.name, column.data_type)?;
            table.columns[position].collation = column.collation;
        }
        Ok(())
    }
}

impl Filling {
    /// Returns the number of rows.
    pub async fn run(self, parameters: Vec<Value>, context: &Context) -> Result<usize> {
        let context = with_catalog(context, context.txn.catalog());
        let table = context.session.catalog.table(self.table);
        let table = table.ok_or_else(|| err!(INTERNAL_ERROR, "a new table is not in its catalog"))?;
        // Its query is like any other, and nothing rests on what it read.
        let reader = Context { txn: context.txn.with_plain_reads(), ..context.clone() };
        insert_all(execute::run(self.query, parameters, reader), table, &context).await
    }
}

/// Writes a query's rows into a table, and counts them.
pub async fn insert_all(mut results: execute::Rows, table: &Arc<Table>, context: &Context) -> Result<usize> {
    let (mut writer, mut count) = (TableWriter::new(&TableRules::bind(table, &context.session)?, context), 0);
    while let Some(mut rows) = results.next_batch().await? {
        rows.iter_mut().for_each(|row| widen(row, table));
        writer.insert(&mut rows).await?;
        count += rows.len();
    }
    writer.require_same_table()?;
    writer.finish().await.map(|()| count)
}

/// Gives a row of a query the table's hidden columns. A `*` in a stored query may have come to stand for more.
pub fn widen(row: &mut Row, table: &Table) {
    row.truncate(table.visible_columns().len());
    row.resize(table.columns.len(), Value::Null);
}
