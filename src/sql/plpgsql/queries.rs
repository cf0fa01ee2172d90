//! Running a routine's SQL statements, and its cursors.

use super::Interpreter;
use super::program::{Action, Destination, Opening, Slot, Source, Target};
use crate::routine::{Fragment, Locals, Movement, Running, TRIGGER_VARIABLES};
use henge_base::{Result, err};
use henge_value::{DataType, Value};

impl Interpreter<'_> {
    pub(super) async fn query_statement(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Run { source, into } => self.run_statement(source, into.as_ref()).await?,
            Action::Perform(query) => {
                self.row_count = self.runner.start(query, &self.locals).await?.finish().await?;
                self.set_found(self.row_count > 0);
            }
            Action::ReturnQuery(source) => self.return_query(source).await?,
            Action::Call { statement, arguments } => self.call(statement, arguments).await?,
            Action::Open { cursor, opening } => drop(self.open(*cursor, opening).await?),
            Action::Fetch { cursor, movement, count, targets } => {
                self.fetch(*cursor, *movement, count.as_ref(), targets).await?
            }
            Action::Close(cursor) => self.runner.cursors().close(&self.cursor_name(*cursor)?)?,
            Action::EndTransaction(ending) => self.runner.end_transaction(*ending).await?,
            _ => return Err(err!(INTERNAL_ERROR, "{} took the wrong path", self.place.1)),
        }
        Ok(())
    }

    /// Of several statements in a computed text, all but the last have run to their ends.
    async fn start(&mut self, source: &Source) -> Result<Running> {
        let (text, arguments) = match source {
            Source::Written(statement) => return self.runner.start(statement, &self.locals).await,
            Source::Computed { text, arguments } => (self.evaluate_as(text, DataType::TEXT).await?, arguments),
        };
        if text.is_null() {
            return Err(err!(NULL_VALUE_NOT_ALLOWED, "query string argument of EXECUTE is null"));
        }
        let mut parameters = Locals::default();
        for argument in arguments {
            let (value, data_type) = self.evaluate(argument).await?;
            parameters.push_typed(value, data_type, self.runner.session());
        }

        // Of the routine's own names, it sees only a trigger's transition tables.
        let (mut names, first_table) = (parameters.numbered_names(), self.program.found + 1 + TRIGGER_VARIABLES.len());
        for (slot, name) in (first_table..).zip(self.callee.trigger.iter().flat_map(|(_, names)| names)) {
            names.add_relation(name, parameters.values.len());
            parameters.push(self.locals.values[slot].clone(), self.locals.shapes[slot].clone());
        }

        let mut last = Running::done(0);
        for statement in Fragment::script(text.as_str()?, &names)? {
            last.finish().await?;
            last = self.runner.start(&statement, &parameters).await?;
        }
        Ok(last)
    }

    pub(super) async fn start_query(&mut self, source: &Source) -> Result<Running> {
        let running = self.start(source).await?;
        match running.columns {
            Some(_) => Ok(running),
            None => Err(err!(INVALID_CURSOR_DEFINITION, "cannot open a statement that returns no rows as a cursor")),
        }
    }

    async fn run_statement(&mut self, source: &Source, into: Option<&Destination>) -> Result<()> {
        let mut running = self.start(source).await?;
        let is_written = matches!(source, Source::Written(_));
        match (into, running.columns.clone()) {
            (Some(_), None) => return Err(err!(SYNTAX_ERROR, "INTO used with a command that cannot return data")),
            (None, Some(_)) if is_written => {
                let error = err!(SYNTAX_ERROR, "query has no destination for result data");
                return Err(error.with_hint("If you want to discard the results of a SELECT, use PERFORM instead."));
            }
            (None, _) => self.row_count = running.finish().await?,
            (Some(Destination { targets, is_strict }), Some(columns)) => {
                let row = running.next().await?;
                let is_single = *is_strict || is_written && running.changes_rows;
                if row.is_none() && *is_strict {
                    return Err(err!(NO_DATA_FOUND, "query returned no rows"));
                } else if is_single && running.next().await?.is_some() {
                    let error = err!(TOO_MANY_ROWS, "query returned more than one row");
                    return Err(error.with_hint("Make sure the query returns a single row, or use LIMIT 1."));
                }
                self.row_count = if is_written { row.is_some().into() } else { running.finish().await? };
                self.assign_row(targets, &columns, row).await?;
            }
        }

        if is_written && running.is_planned {
            self.set_found(self.row_count > 0);
        }
        Ok(())
    }

    async fn return_query(&mut self, source: &Source) -> Result<()> {
        let mut running = self.start_query(source).await?;
        let (columns, wanted) = (running.fields(), &self.callee.result);
        let expected = match &wanted.fields {
            Some(fields) => Vec::from_iter(fields.iter().map(|(_, data_type)| *data_type)),
            None if wanted.is_row() => columns.iter().map(|(_, data_type)| *data_type).collect(),
            None => vec![wanted.data_type],
        };
        let mismatch = |detail| {
            err!(DATATYPE_MISMATCH, "structure of query does not match function result type").with_detail(detail)
        };
        if columns.len() != expected.len() {
            let (given, expected) = (columns.len(), expected.len());
            return Err(mismatch(format!(
                "Number of returned columns ({given}) does not match expected column count ({expected})."
            )));
        }
        for (number, ((_, given), expected)) in (1..).zip(columns.iter().zip(expected)) {
            if !given.same_as(expected) {
                return Err(mismatch(format!(
                    "Returned type {given} does not match expected type {expected} in column {number}."
                )));
            }
        }

        self.row_count = 0;
        while let Some(mut row) = running.next().await? {
            let value = match wanted.is_row() {
                true => self.runner.convert(Value::checked_record(columns.clone(), row)?, DataType::RECORD, wanted)?,
                false => self.runner.convert(row.pop().unwrap_or_default(), columns[0].1, wanted)?,
            };
            self.results.push(value, self.runner)?;
            self.row_count += 1;
        }
        self.set_found(self.row_count > 0);
        Ok(())
    }

    /// The procedure's results go to the variables that stand for its OUT and INOUT parameters.
    async fn call(&mut self, statement: &Fragment, arguments: &[(Option<String>, Option<Target>)]) -> Result<()> {
        let mut running = self.runner.start(statement, &self.locals).await?;
        let (row, columns) = (running.next().await?.unwrap_or_default(), running.fields());
        let Some(procedure) = running.procedure.clone() else { return Ok(()) };

        let outputs = procedure.parameters.iter().enumerate().filter(|(_, parameter)| parameter.is_output());
        for ((place, parameter), (value, (_, data_type))) in outputs.zip(row.into_iter().zip(&*columns)) {
            let positional = arguments.get(place).filter(|(name, _)| name.is_none());
            let argument =
                positional.or_else(|| arguments.iter().find(|(name, _)| name.as_ref() == Some(&parameter.name)));
            let Some((_, Some(target))) = argument else {
                let rule = "is an output parameter but corresponding argument is not writable";
                return Err(err!(SYNTAX_ERROR, "procedure parameter \"{}\" {rule}", parameter.name));
            };
            self.assign(target, value, *data_type).await?;
        }
        Ok(())
    }

    /// Returns the cursor's name, which its variable now holds.
    pub(super) async fn open(&mut self, cursor: Slot, opening: &Opening) -> Result<String> {
        let variable = &self.program.variables[cursor];
        if variable.is_constant && self.locals.values[cursor].is_null() {
            return Err(err!(ERROR_IN_ASSIGNMENT, "variable \"{}\" is declared CONSTANT", variable.name));
        }
        let (running, scrolls) = match (opening, &self.program.variables[cursor].cursor) {
            (Opening::For { source, scrolls }, _) => (self.start_query(source).await?, *scrolls),
            (Opening::Bound(arguments), Some(bound)) => {
                for (slot, argument) in bound.parameters.iter().zip(arguments) {
                    let (value, data_type) = self.evaluate(argument).await?;
                    self.declare(*slot)?;
                    self.set_variable(*slot, value, data_type)?;
                }
                (self.runner.start(&bound.query, &self.locals).await?, bound.scrolls)
            }
            (Opening::Bound(_), None) => return Err(err!(INTERNAL_ERROR, "a bound cursor has no query")),
        };
        let name = self.runner.open_cursor(self.cursor_name(cursor).ok(), running, scrolls).await?;
        self.locals.values[cursor] = Value::from(&name);
        Ok(name)
    }

    fn cursor_name(&self, cursor: Slot) -> Result<String> {
        let name = &self.program.variables[cursor].name;
        match &self.locals.values[cursor] {
            Value::Text(text) => Ok(text.to_string()),
            Value::Null => Err(err!(NULL_VALUE_NOT_ALLOWED, "cursor variable \"{name}\" is null")),
            _ => Err(err!(DATATYPE_MISMATCH, "variable \"{name}\" must be of type cursor or refcursor")),
        }
    }

    async fn fetch(
        &mut self,
        cursor: Slot,
        movement: fn(i64) -> Movement,
        count: Option<&Fragment>,
        targets: &[Target],
    ) -> Result<()> {
        let count =
            if let Some(count) = count { self.evaluate_as(count, DataType::INT8).await? } else { Value::Int(1) };
        let Value::Int(count) = count else {
            return Err(err!(NULL_VALUE_NOT_ALLOWED, "relative or absolute cursor position is null"));
        };
        self.runner.refreshed()?;
        let mut fetched =
            self.runner.cursors().fetch(&self.cursor_name(cursor)?, movement(count), self.runner.session())?;
        self.row_count = fetched.rows.len() as u64;
        self.set_found(self.row_count > 0);
        self.assign_row(targets, &fetched.columns, fetched.rows.pop()).await
    }
}
