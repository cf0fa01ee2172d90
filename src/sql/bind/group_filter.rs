//! The conditions that keep a confined session to the rows of its entity group.
//!
//! They compare the leading columns of a table's stored key, so the scan can be of the one group. They bind everyone:
//! the owner of a view, and superusers too.

use super::Binder;
use super::row_filter::TableRow;
use crate::functions::resolve_function;
use crate::tenant::{ENCODED_KEY, KEY_VALUE};
use crate::tree::{Comparison, Expr, Op};
use henge_base::{Result, err};
use henge_catalog::{HIDDEN_GROUP, Table};
use henge_value::{DataType, Value};

impl Binder<'_> {
    pub(super) fn group_conditions(&self, row: TableRow<'_>) -> Result<Vec<Expr>> {
        let (context, table) = (self.context, row.table);
        let Some(own) = context.entity_group.as_ref().filter(|_| !self.is_for_ddl) else { return Ok(Vec::new()) };

        // Without its root there is no telling which tables are the family's, so none is read.
        let (catalog, root) = (&context.catalog, context.own_root(own, context.catalog.present())?);
        if !context.is_confined_in(table.id) {
            return Ok(Vec::new());
        }
        if table.materialized.is_some() {
            let error = context.confined(&format!("cannot read materialized view \"{}\"", table.name));
            return Err(error.with_hint("It is made from the rows of all the entity groups."));
        }
        let has_same_key = |then: &Table| then.root.is_none() && then.key == root.key;
        if !catalog.is_in_family(table.id, root.id) || !catalog.table(root.id).is_some_and(|then| has_same_key(then)) {
            let (table, root) = (&table.name, &root.name);
            let message = format!("table \"{table}\" was not in the entity groups of \"{root}\" at that moment");
            return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}"));
        }

        let keyed = catalog.keyed_as(table);
        let mut conditions = Vec::new();
        for (number, part) in (1..).zip(&keyed.key[..keyed.group_key_len]) {
            let position = keyed.position(part.column);
            let data_type = table.columns[position].data_type;
            let value = match part.column {
                HIDDEN_GROUP => call(ENCODED_KEY, Vec::new())?,
                _ => call(KEY_VALUE, vec![Expr::null(data_type), Expr::constant(Value::Int(number), DataType::INT4)])?,
            };
            conditions.push(Expr::compare(Comparison::Equal, Expr::column(row.columns[position], data_type), value));
        }
        Ok(conditions)
    }
}

fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let function = resolve_function(name, &Vec::from_iter(arguments.iter().map(|argument| argument.data_type)))?;
    let result = function.result;
    Ok(Expr::new(Op::Function(function), arguments, result))
}
