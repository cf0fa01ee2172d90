//! A call's variables and results, and the conversions that assigning to them makes.

use super::Runner;
use crate::bind::{Conflict, Names, Scalar, Shape};
use crate::execute::evaluate_detached;
use crate::functions::{Coercion, SessionContext, resolve_cast};
use crate::system;
use henge_base::memory_pool::Share;
use henge_base::{Result, err};
use henge_value::{DataType, Value};

/// By slot.
#[derive(Default)]
pub struct Locals {
    pub values: Vec<Value>,
    pub shapes: Vec<Shape>,
}

impl Locals {
    pub fn push(&mut self, value: Value, shape: Shape) {
        self.values.push(value);
        self.shapes.push(shape);
    }

    /// A record has the shape of its value.
    pub fn push_typed(&mut self, value: Value, data_type: DataType, session: &SessionContext) {
        let shape = match &value {
            Value::Record(record) => Shape { data_type, fields: Some(record.fields.clone()) },
            _ => Shape::of(data_type, session),
        };
        self.push(value, shape);
    }

    /// `$1`, `$2` and so on.
    pub fn numbered_names(&self) -> Names {
        let mut names = Names::new(Conflict::UseColumn);
        (0..self.values.len()).for_each(|slot| names.add(None, &format!("${}", slot + 1), slot));
        names
    }
}

/// The rows that a set-returning routine has made so far.
#[derive(Default)]
pub struct ResultSet {
    pub values: Vec<Value>,
    bytes: usize,
    share: Share,
}

impl ResultSet {
    pub fn push(&mut self, value: Value, runner: &Runner) -> Result<()> {
        self.bytes += value.memory_bytes();
        let limit = runner.context.memory_bytes_max;
        if self.bytes > limit {
            return Err(err!(OUT_OF_MEMORY, "a function's rows exceed the memory budget of {} kB", limit >> 10));
        }
        self.values.push(value);
        runner.context.txn.db().hold_memory(&mut self.share, self.bytes)
    }
}

impl Runner {
    /// Casts as an assignment does or, where there is no such cast, through the value's text. A row is converted
    /// field by field, with NULLs for those that it lacks.
    pub fn convert(&self, value: Value, from: DataType, to: &Shape) -> Result<Value> {
        let (session, wanted) = (self.session(), to.data_type);
        match (&value, &to.fields) {
            (Value::Record(record), Some(fields)) => {
                let mut row = value.clone();
                if record.fields != *fields {
                    let given = record.values.iter().cloned().zip(record.fields.iter().map(|(_, own)| *own));
                    let given = given.chain(std::iter::repeat((Value::Null, DataType::UNKNOWN)));
                    let field = |((value, own), (_, wanted)): (_, &(String, DataType))| {
                        self.convert(value, own, &Shape::of(*wanted, session))
                    };
                    row =
                        Value::checked_record(fields.clone(), given.zip(&**fields).map(field).collect::<Result<_>>()?)?;
                }
                let base = wanted.without_domain();
                return if base == wanted || from == wanted { Ok(row) } else { self.cast(row, base, wanted) };
            }
            (Value::Record(_), None) if to.is_row() => return Ok(value),
            (Value::Null, _) if wanted.domain.is_none() => return Ok(value),
            _ if from == wanted => return Ok(value),
            _ => {}
        }
        self.cast(value, from, wanted)
    }

    fn cast(&self, value: Value, from: DataType, to: DataType) -> Result<Value> {
        let session = self.session();
        if to.user_type().is_none() {
            if let Ok(cast) = resolve_cast(from, to, Coercion::Assignment) {
                return cast.apply(value, session);
            }
        } else if let Some(conversion) = Scalar::conversion(from, to, session)? {
            return evaluate_detached(&conversion, &[value], session);
        }

        let base = to.without_domain();
        let read =
            if value.is_null() { value } else { Value::parse_text(&value.to_text(from, session), base, session)? };
        if to.user_type().is_some() { self.cast(read, base, to) } else { Ok(read) }
    }
}

/// That of a table's or view's rows, as `name%ROWTYPE` means.
pub fn relation_shape(parts: &[&str], session: &SessionContext) -> Result<Shape> {
    let (schema, name) = session.catalog.split_name(session.scope(), parts)?;
    if let Some(table) = system::find_table(schema.unwrap_or("pg_catalog"), name) {
        let fields = table.columns.iter().map(|(name, data_type)| ((*name).to_owned(), *data_type));
        return Ok(Shape { data_type: DataType::RECORD, fields: Some(fields.collect()) });
    }
    let shape = session.catalog.find_type(session.scope(), schema, name).map(|found| Shape::of(found, session));
    let shape = shape.filter(|shape| shape.fields.is_some());
    shape.ok_or_else(|| err!(UNDEFINED_TABLE, "relation \"{}\" does not exist", parts.join(".")))
}

/// What `table.column%TYPE` means.
pub fn column_type(parts: &[String], session: &SessionContext) -> Result<DataType> {
    let parts = Vec::from_iter(parts.iter().map(String::as_str));
    let Some((column, relation @ [.., table])) = parts.split_last() else {
        return Err(err!(SYNTAX_ERROR, "invalid type name \"{}%TYPE\"", parts.join(".")));
    };
    let found = relation_shape(relation, session)?.field(column, table).map(|(_, data_type)| data_type);
    found.map_err(|_| err!(UNDEFINED_COLUMN, "column \"{column}\" of relation \"{table}\" does not exist"))
}
