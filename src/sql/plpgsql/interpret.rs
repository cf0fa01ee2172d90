//! One call of a PL/pgSQL routine: its blocks, branches and results.

use super::conditions::catches;
use super::program::{Action, Block, Declaration, Declared, Program, Slot, Statement, Variable};
use crate::bind::Shape;
use crate::functions::SessionContext;
use crate::parse::find_type;
use crate::routine::{Callee, Fragment, Locals, ResultSet, Runner, column_type};
use crate::stack::Deep;
use henge_base::{Error, Result, err};
use henge_value::{DataType, Value};

pub struct Interpreter<'a> {
    pub(super) program: &'a Program,
    pub(super) callee: &'a Callee,
    pub(super) runner: &'a mut Runner,
    pub(super) locals: Locals,
    /// The line and title of the statement that is running.
    pub(super) place: (usize, &'static str),
    pub(super) row_count: u64,
    /// The errors whose handlers are running, the innermost last.
    pub(super) handled: Vec<Error>,
    pub(super) results: ResultSet,
    result: Value,
}

/// Where control goes after a statement.
pub(super) enum Flow<'a> {
    Next,
    Exit(Option<&'a str>),
    Continue(Option<&'a str>),
    Return,
}

impl<'a> Interpreter<'a> {
    /// `locals` has the variables that the caller supplies.
    pub fn new(program: &'a Program, callee: &'a Callee, runner: &'a mut Runner, mut locals: Locals) -> Self {
        for variable in &program.variables[locals.values.len()..] {
            let data_type = if let Declared::BuiltIn(known) = variable.declared { known } else { DataType::TEXT };
            locals.push(Value::Null, Shape::plain(data_type));
        }
        let (place, results) = ((0, "statement block"), ResultSet::default());
        Self { program, callee, runner, locals, place, row_count: 0, handled: Vec::new(), results, result: Value::Null }
    }

    /// A routine that returns no set has exactly one result.
    pub async fn run(mut self) -> Result<Vec<Value>> {
        let flow = self.block(&self.program.body).await.map_err(|error| self.locate(error))?;
        if self.callee.routine.returns_set {
            return Ok(self.results.values);
        } else if !self.callee.outputs.is_empty() {
            return Ok(vec![self.out_values()]);
        } else if self.callee.result.data_type == DataType::VOID {
            return Ok(vec![Value::text("")]);
        } else if !matches!(flow, Flow::Return) {
            let error = err!(FUNCTION_EXECUTED_NO_RETURN_STATEMENT, "control reached end of function without RETURN");
            return Err(error.with_context(format!("PL/pgSQL function {}", self.callee.title(self.runner.session()))));
        }
        Ok(vec![self.result])
    }

    pub(super) fn whereabouts(&self) -> String {
        let (title, (line, statement)) = (self.callee.title(self.runner.session()), self.place);
        format!("PL/pgSQL function {title} line {line} at {statement}")
    }

    /// Adds this call to the error's context, unless a handler here has already seen it.
    fn locate(&self, error: Error) -> Error {
        if self.place.0 == 0 { error } else { crate::routine::add_context(error, &self.whereabouts()) }
    }

    pub(super) fn set_found(&mut self, found: bool) {
        self.locals.values[self.program.found] = found.into();
    }

    pub(super) fn declare(&mut self, slot: Slot) -> Result<()> {
        let variable = &self.program.variables[slot];
        self.locals.shapes[slot] = shape_of(variable, &self.locals.shapes, self.runner.refreshed()?)?;
        self.locals.values[slot] = variable.cursor.as_ref().map(|_| &variable.name).into();
        Ok(())
    }

    async fn block(&mut self, block: &'a Block) -> Result<Flow<'a>> {
        for Declaration { slot, line, default } in &block.declarations {
            self.place = (*line, "statement block local variable initialization");
            self.declare(*slot)?;
            if let Some(default) = default {
                let (value, data_type) = self.evaluate(default).await?;
                self.set_variable(*slot, value, data_type)?;
            } else if self.locals.shapes[*slot].data_type.own_domain().is_some() {
                self.set_variable(*slot, Value::Null, DataType::UNKNOWN)?;
            }
        }

        let flow = match block.handlers.is_empty() {
            true => self.statements(&block.body).await?,
            false => Box::pin(self.guarded(block)).await?,
        };
        Ok(match flow {
            Flow::Exit(Some(label)) if Some(label) == block.label.as_deref() => Flow::Next,
            other => other,
        })
    }

    /// Runs a block that has handlers. Before one of them runs, all that the block did is undone, except to variables.
    async fn guarded(&mut self, block: &'a Block) -> Result<Flow<'a>> {
        let mark = self.runner.mark();
        self.runner.open_marks += 1;
        let outcome = self.statements(&block.body).await;
        self.runner.open_marks -= 1;
        let error = match outcome {
            Ok(flow) => return Ok(flow),
            Err(error) => error,
        };
        let mut handlers = block.handlers.iter();
        let Some(handler) = handlers.find(|it| it.conditions.iter().any(|condition| catches(*condition, &error)))
        else {
            return Err(error);
        };
        self.runner.recover(mark, &error)?;

        let error = self.runner.session().name_types(self.locate(error));
        self.locals.values[block.error_slot] = error.code.as_str().into();
        self.locals.values[block.error_slot + 1] = Value::from(&error.message);
        self.handled.push(error);
        let flow = self.statements(&handler.body).await;
        self.handled.pop();
        flow
    }

    pub(super) fn statements<'s>(&'s mut self, statements: &'a [Statement]) -> Deep<'s, Result<Flow<'a>>> {
        Deep::new(async move {
            self.runner.pace().await?;
            for statement in statements {
                self.place = (statement.line, statement.title);
                self.runner.follow_types(&mut self.locals)?;
                match self.statement(&statement.action).await? {
                    Flow::Next => {}
                    other => return Ok(other),
                }
            }
            Ok(Flow::Next)
        })
    }

    async fn statement(&mut self, action: &'a Action) -> Result<Flow<'a>> {
        match action {
            Action::Block(block) => return Box::pin(self.block(block)).await,
            Action::Assign(target, value) if self.append_in_place(target, value)? => {}
            Action::Assign(target, value) => {
                let (value, data_type) = self.evaluate(value).await?;
                self.assign(target, value, data_type).await?;
            }
            Action::Choose { operand, arms, otherwise } => {
                if let Some((slot, operand)) = operand {
                    let (value, data_type) = self.evaluate(operand).await?;
                    (self.locals.values[*slot], self.locals.shapes[*slot]) = (value, Shape::plain(data_type));
                }
                for (condition, body) in arms {
                    if self.holds(condition).await? {
                        return self.statements(body).await;
                    }
                }
                let unmatched =
                    || err!(CASE_NOT_FOUND, "case not found").with_hint("CASE statement is missing ELSE part.");
                return self.statements(otherwise.as_ref().ok_or_else(unmatched)?).await;
            }
            Action::Loop { label, kind, body } => return Box::pin(self.repeat(label.as_deref(), kind, body)).await,
            Action::Leave { continues, label, condition } => {
                if let Some(condition) = condition
                    && !self.holds(condition).await?
                {
                    return Ok(Flow::Next);
                }
                return Ok(if *continues { Flow::Continue(label.as_deref()) } else { Flow::Exit(label.as_deref()) });
            }
            Action::Return(value) => {
                if value.is_some() {
                    self.result = self.returned(value.as_ref()).await?;
                }
                return Ok(Flow::Return);
            }
            Action::ReturnNext(value) => {
                let value = match (self.returned(value.as_ref()).await?, &self.callee.result.fields) {
                    (Value::Null, Some(fields)) => Value::record(fields.clone(), vec![Value::Null; fields.len()]),
                    (value, _) => value,
                };
                self.results.push(value, self.runner)?;
            }
            Action::Raise(raise) => Box::pin(self.raise(raise)).await?,
            Action::Assert { condition, message } => Box::pin(self.assert(condition, message.as_ref())).await?,
            Action::Diagnose { is_stacked, items } => Box::pin(self.diagnose(*is_stacked, items)).await?,
            Action::Nothing => {}
            other => Box::pin(self.query_statement(other)).await?,
        }
        Ok(Flow::Next)
    }

    /// What RETURN or RETURN NEXT gives: the expression's value, or else those of the OUT parameters.
    async fn returned(&mut self, expression: Option<&Fragment>) -> Result<Value> {
        let Some(expression) = expression else { return Ok(self.out_values()) };
        let (value, data_type) = self.evaluate(expression).await?;
        let wanted = &self.callee.result;
        if wanted.is_row() && !value.is_null() && !matches!(value, Value::Record(_)) {
            return Err(err!(
                DATATYPE_MISMATCH,
                "cannot return non-composite value from function returning composite type"
            ));
        }
        if let (Value::Record(record), Some(fields)) = (&value, &wanted.fields)
            && record.values.len() != fields.len()
        {
            let (given, expected) = (record.values.len(), fields.len());
            let detail =
                format!("Number of returned columns ({given}) does not match expected column count ({expected}).");
            return Err(
                err!(DATATYPE_MISMATCH, "returned record type does not match expected record type").with_detail(detail)
            );
        }
        self.runner.convert(value, data_type, wanted)
    }

    fn out_values(&self) -> Value {
        let mut values = self.callee.outputs.iter().map(|slot| self.locals.values[*slot].clone());
        match &self.callee.result.fields {
            Some(fields) if self.callee.returns_outputs_as_row() => Value::record(fields.clone(), values.collect()),
            _ => values.next().unwrap_or_default(),
        }
    }

    pub(super) async fn evaluate(&mut self, expression: &Fragment) -> Result<(Value, DataType)> {
        self.runner.evaluate(expression, &self.locals).await
    }

    pub(super) async fn evaluate_as(&mut self, expression: &Fragment, wanted: DataType) -> Result<Value> {
        let (value, data_type) = self.evaluate(expression).await?;
        self.runner.convert(value, data_type, &Shape::plain(wanted))
    }

    pub(super) async fn holds(&mut self, condition: &Fragment) -> Result<bool> {
        Ok(self.evaluate_as(condition, DataType::BOOL).await?.is_true())
    }
}

/// `earlier` has the shapes of the variables that were declared before it.
fn shape_of(variable: &Variable, earlier: &[Shape], session: &SessionContext) -> Result<Shape> {
    let data_type = match &variable.declared {
        Declared::BuiltIn(data_type) => *data_type,
        Declared::ByCaller | Declared::Cursor => DataType::TEXT,
        Declared::Named(name) => find_type(name, &session.catalog, session.scope())?,
        Declared::RowOf(parts) => {
            let parts = Vec::from_iter(parts.iter().map(String::as_str));
            match crate::routine::relation_shape(&parts, session)? {
                Shape { data_type: DataType::RECORD, fields } => {
                    return Ok(Shape { data_type: DataType::RECORD, fields });
                }
                shape => shape.data_type,
            }
        }
        Declared::TypeOf(parts, names) => match names.find(parts, |slot| earlier[slot].fields.is_some()) {
            Some((slot, length)) if length == parts.len() => earlier[slot].data_type,
            Some((slot, length)) => earlier[slot].field(&parts[length], &parts[0])?.1,
            None => column_type(parts, session)?,
        },
    };
    Ok(Shape::of(data_type, session))
}

/// Fails if a variable has a type that does not exist, as far as that can be known before a call.
pub fn check_types(program: &Program, session: &SessionContext) -> Result<()> {
    let is_independent = |variable: &&Variable| match &variable.declared {
        Declared::TypeOf(parts, names) => names.find(parts, |_| true).is_none(),
        _ => true,
    };
    program.variables.iter().filter(is_independent).try_for_each(|variable| shape_of(variable, &[], session).map(drop))
}
