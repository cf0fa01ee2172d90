//! Constraint violations, worded as PostgreSQL words them.
//!
//! A role may write rows that it cannot read, directly or by a cascade. So an error quotes a table's values only to a
//! role that may read the table.

use crate::functions::SessionContext;
use crate::tree::Link;
use henge_base::{Error, SqlState, err};
use henge_catalog::{KeyPart, KeySource, Table, quote_identifier};
use henge_value::{DataType, Value};

/// A failing row's values are cut at this many characters.
const SHOWN_CHARACTERS_MAX: usize = 64;

fn show(value: &Value, data_type: DataType, context: &SessionContext) -> String {
    if value.is_null() { "null".to_owned() } else { value.to_text(data_type, context) }
}

fn may_quote(table: &Table, context: &SessionContext) -> bool {
    let catalog = &context.catalog;
    let reads =
        |role| catalog.may_read(role, table.id) && table.columns.iter().all(catalog.shown_columns(role, table.id));
    reads(context.role) && context.calls.told_of_errors.is_none_or(reads)
}

/// For an error from one of the table's own expressions, such as a cast in a CHECK, which may quote any of the row.
pub fn from_expression(error: Error, table: &Table, context: &SessionContext) -> Error {
    if may_quote(table, context) {
        return error;
    }
    let message = format!("a check, index or generated column of \"{}\" cannot be computed for a row", table.name);
    about_table(Error::new(error.code, message), table, context)
        .with_hint("A role that may read the table is told the cause.")
}

pub fn about_table(error: Error, table: &Table, context: &SessionContext) -> Error {
    error.with_schema(context.catalog.schema_name(table.schema)).with_table(&table.name)
}

fn about_row(error: Error, table: &Table, row: &[Value], context: &SessionContext) -> Error {
    if !may_quote(table, context) {
        return about_table(error, table, context);
    }
    let shorten = |text: String| match text.char_indices().nth(SHOWN_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    };
    let columns = table.visible_columns().iter().zip(row);
    let values: Vec<_> = columns.map(|(column, value)| shorten(show(value, column.data_type, context))).collect();
    about_table(error, table, context).with_detail(format!("Failing row contains ({}).", values.join(", ")))
}

pub fn null_value(table: &Table, position: usize, row: &[Value], context: &SessionContext) -> Error {
    let (column, relation) = (&table.columns[position].name, &table.name);
    let error = err!(
        NOT_NULL_VIOLATION,
        "null value in column \"{column}\" of relation \"{relation}\" violates not-null constraint"
    );
    about_row(error, table, row, context).with_column(column)
}

pub fn failed_check(table: &Table, name: &str, row: &[Value], context: &SessionContext) -> Error {
    let error = err!(CHECK_VIOLATION, "new row for relation \"{}\" violates check constraint \"{name}\"", table.name);
    about_row(error, table, row, context).with_constraint(name)
}

/// `(a, b)=(1, 2)`
fn show_key(fields: impl Iterator<Item = (String, DataType)>, values: &[Value], context: &SessionContext) -> String {
    let (names, values): (Vec<_>, Vec<_>) =
        fields.zip(values).map(|((name, data_type), value)| (name, show(value, data_type, context))).unzip();
    format!("({})=({})", names.join(", "), values.join(", "))
}

/// A key that is taken: of the index or primary key `name`, with a value for each of `parts`.
pub struct Duplicate<'a> {
    pub table: &'a Table,
    pub name: &'a str,
    pub parts: &'a [KeyPart],
    pub values: &'a [Value],
}

impl Duplicate<'_> {
    fn describe(&self, error: Error, predicate: &str, context: &SessionContext) -> Error {
        let error = about_table(error, self.table, context).with_constraint(self.name);
        if !may_quote(self.table, context) {
            return error;
        }
        error.with_detail(format!("Key {} {predicate}.", self.show(self.values, context)))
    }

    fn show(&self, values: &[Value], context: &SessionContext) -> String {
        let fields = self.parts.iter().map(|part| match &part.source {
            KeySource::Column(column) | KeySource::Elements(column) => {
                (quote_identifier(&self.table.column(*column).name).into_owned(), part.data_type)
            }
            KeySource::Expression(text) => (text.clone(), part.data_type),
        });
        show_key(fields, values, context)
    }

    pub fn excluded_by(&self, other: &[Value], is_new_index: bool, context: &SessionContext) -> Error {
        const EXCLUSION_VIOLATION: SqlState = SqlState(*b"23P01");
        let problem = if is_new_index { "could not create" } else { "conflicting key value violates" };
        let error = Error::new(EXCLUSION_VIOLATION, format!("{problem} exclusion constraint \"{}\"", self.name));
        self.describe(error, &format!("conflicts with existing key {}", self.show(other, context)), context)
    }

    pub fn on_write(&self, context: &SessionContext) -> Error {
        let error = err!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{}\"", self.name);
        self.describe(error, "already exists", context)
    }

    pub fn on_build(&self, context: &SessionContext) -> Error {
        let error = err!(UNIQUE_VIOLATION, "could not create unique index \"{}\"", self.name);
        self.describe(error, "is duplicated", context)
    }
}

/// `Key (a, b)=(1, 2)`, or the first word alone.
fn name_key(table: &Table, positions: &[usize], values: &[Value], context: &SessionContext) -> String {
    if !may_quote(table, context) {
        return "Key".to_owned();
    }
    let columns = positions.iter().map(|position| &table.columns[*position]);
    format!("Key {}", show_key(columns.map(|column| (column.name.clone(), column.data_type)), values, context))
}

fn bad_child(link: &Link, context: &SessionContext) -> Error {
    let (child, name) = (&link.child.name, &link.constraint.name);
    let error =
        err!(FOREIGN_KEY_VIOLATION, "insert or update on table \"{child}\" violates foreign key constraint \"{name}\"");
    about_table(error, &link.child, context).with_constraint(name)
}

pub fn missing_parent(link: &Link, values: &[Value], context: &SessionContext) -> Error {
    let key = name_key(&link.child, &link.child_positions, values, context);
    bad_child(link, context).with_detail(format!("{key} is not present in table \"{}\".", link.parent.name))
}

pub fn partly_null(link: &Link, context: &SessionContext) -> Error {
    bad_child(link, context).with_detail("MATCH FULL does not allow mixing of null and nonnull key values.")
}

pub fn still_referenced(link: &Link, values: &[Value], context: &SessionContext) -> Error {
    let (parent, child, name) = (&link.parent.name, &link.child.name, &link.constraint.name);
    let key = name_key(&link.parent, &link.parent_positions, values, context);
    let error = err!(
        FOREIGN_KEY_VIOLATION,
        "update or delete on table \"{parent}\" violates foreign key constraint \"{name}\" on table \"{child}\""
    );
    about_table(error, &link.child, context)
        .with_constraint(name)
        .with_detail(format!("{key} is still referenced from table \"{child}\"."))
}
