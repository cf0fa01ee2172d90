//! Loops. Each kind is a source of turns, which one driver takes.

use super::Interpreter;
use super::interpret::Flow;
use super::program::{Loop, Slot, Statement, Target};
use crate::execute::Row;
use crate::routine::{Fragment, Movement, Running};
use crate::tree::Fields;
use henge_base::{Result, err};
use henge_value::{Array, DataType, Value};

/// The state of a loop between its turns.
enum Turns<'a> {
    Forever,
    While(&'a Fragment),
    Integers { slot: Slot, next: i64, last: i64, step: i64 },
    Rows(&'a [Target], Box<Running>),
    Cursor(&'a Target, String),
    Elements(&'a [Target], DataType, std::vec::IntoIter<Value>),
}

impl<'a> Interpreter<'a> {
    pub(super) async fn repeat(
        &mut self,
        label: Option<&str>,
        kind: &'a Loop,
        body: &'a [Statement],
    ) -> Result<Flow<'a>> {
        let (place, is_own) = (self.place, |named: Option<&str>| named.is_none() || named == label);
        let cursor_name =
            if let Loop::Cursor { cursor, .. } = kind { self.locals.values[*cursor].clone() } else { Value::Null };
        let mut turns = Box::pin(self.begin_loop(kind)).await?;

        let mut has_turned = false;
        let flow = loop {
            self.place = place;
            if !self.turn(&mut turns, has_turned).await? {
                break Flow::Next;
            }
            has_turned = true;
            match self.statements(body).await? {
                Flow::Next => {}
                Flow::Continue(named) if is_own(named) => {}
                Flow::Exit(named) if is_own(named) => break Flow::Next,
                other => break other,
            }
        };

        if let (Turns::Cursor(_, name), Loop::Cursor { cursor, .. }) = (&turns, kind) {
            self.runner.cursors().close(name)?;
            self.locals.values[*cursor] = cursor_name;
        }
        if !matches!(turns, Turns::Forever | Turns::While(_)) {
            self.set_found(has_turned);
        }
        Ok(flow)
    }

    async fn begin_loop(&mut self, kind: &'a Loop) -> Result<Turns<'a>> {
        Ok(match kind {
            Loop::Forever => Turns::Forever,
            Loop::While(condition) => Turns::While(condition),
            Loop::Integers { slot, from, to, step, reverse } => {
                let (next, last) = (self.bound(from, "lower bound").await?, self.bound(to, "upper bound").await?);
                let step = if let Some(step) = step { self.bound(step, "BY value").await? } else { 1 };
                if step <= 0 {
                    return Err(err!(INVALID_PARAMETER_VALUE, "BY value of FOR loop must be greater than zero"));
                }
                Turns::Integers { slot: *slot, next, last, step: if *reverse { -step } else { step } }
            }
            Loop::Rows { targets, source } => Turns::Rows(targets, Box::new(self.start_query(source).await?)),
            Loop::Cursor { record, cursor, opening } => Turns::Cursor(record, self.open(*cursor, opening).await?),
            Loop::Elements { targets, slice, array } => {
                let (array, data_type) = self.evaluate(array).await?;
                let takes_arrays = self.locals.shapes[targets[0].slot].data_type.is_array && targets[0].path.is_empty();
                let (each, values) = pieces(&array, data_type, *slice, takes_arrays)?;
                Turns::Elements(targets, each, values.into_iter())
            }
        })
    }

    async fn bound(&mut self, expression: &Fragment, what: &str) -> Result<i64> {
        match self.evaluate_as(expression, DataType::INT4).await? {
            Value::Int(bound) => Ok(bound),
            _ => Err(err!(NULL_VALUE_NOT_ALLOWED, "{what} of FOR loop cannot be null")),
        }
    }

    /// Sets the loop's variables for another turn, if there is one.
    async fn turn(&mut self, turns: &mut Turns<'a>, has_turned: bool) -> Result<bool> {
        let (targets, columns, row): (&[Target], Fields, Option<Row>) = match turns {
            Turns::Forever => return Ok(true),
            Turns::While(condition) => return self.holds(condition).await,
            Turns::Integers { slot, next, last, step } => {
                let is_within = if *step > 0 { *next <= *last } else { *next >= *last };
                self.locals.values[*slot] = Value::Int(*next);
                *next += *step;
                return Ok(is_within);
            }
            Turns::Rows(targets, running) => (*targets, running.fields(), running.next().await?),
            Turns::Cursor(record, name) => {
                let mut fetched = self.runner.cursors().fetch(name, Movement::Forward(1), self.runner.session())?;
                (std::slice::from_ref(*record), fetched.columns, fetched.rows.pop())
            }
            Turns::Elements(targets, data_type, values) => match (values.next(), *targets) {
                (None, _) => return Ok(false),
                (Some(value), [target]) => return self.assign(target, value, *data_type).await.map(|()| true),
                (Some(Value::Record(record)), _) => (*targets, record.fields.clone(), Some(record.values.clone())),
                (Some(Value::Null), _) => (*targets, Fields::default(), Some(Row::new())),
                (Some(_), _) => {
                    return Err(err!(DATATYPE_MISMATCH, "cannot assign non-composite value to a row variable"));
                }
            },
        };

        // A query that has no rows leaves NULLs in the variables. Otherwise they keep its last row.
        let has_row = row.is_some();
        if has_row || !has_turned {
            self.assign_row(targets, &columns, row).await?;
        }
        Ok(has_row)
    }
}

/// What FOREACH visits, and its type: the array's elements, or its parts of `slice` dimensions.
fn pieces(array: &Value, data_type: DataType, slice: usize, takes_arrays: bool) -> Result<(DataType, Vec<Value>)> {
    let (array, element) = match (array, data_type.element()) {
        (Value::Null, _) => return Err(err!(NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null")),
        (Value::Array(array), Some(element)) => (array, element),
        _ => return Err(err!(DATATYPE_MISMATCH, "FOREACH expression must yield an array, not type {data_type}")),
    };
    let count = array.dimensions.len();
    let Some(outer) = count.checked_sub(slice) else {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "slice dimension ({slice}) is out of the valid range 0..{count}"));
    };
    match (slice, takes_arrays) {
        (0, false) => return Ok((element, array.elements.clone())),
        (0, true) => return Err(err!(DATATYPE_MISMATCH, "FOREACH loop variable must not be of an array type")),
        (_, false) => return Err(err!(DATATYPE_MISMATCH, "FOREACH ... SLICE loop variable must be of an array type")),
        (_, true) => {}
    }

    let inner = &array.dimensions[outer..];
    let size = inner.iter().map(|dimension| dimension.length as usize).product();
    let piece = |elements: &[Value]| Array::new(inner, elements.to_vec()).map(Value::from);
    Ok((data_type, array.elements.chunks(size).map(piece).collect::<Result<_>>()?))
}
