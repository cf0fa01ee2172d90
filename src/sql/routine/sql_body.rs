//! Routines in SQL: statements that run in order, of which the last gives the result.

use super::{Callee, Fragment, Locals, ResultSet, Runner, add_context};
use crate::functions::{Coercion, SessionContext, resolve_cast};
use crate::parse::Statement;
use crate::tree::Fields;
use henge_base::{Error, Result, SqlState, err};
use henge_value::{DataType, Value};

pub(super) async fn run(
    statements: &[Fragment],
    callee: &Callee,
    runner: &mut Runner,
    mut locals: Locals,
) -> Result<Vec<Value>> {
    let is_void = callee.result.data_type == DataType::VOID;
    let mut results = Vec::new();
    for (number, statement) in (1..).zip(statements) {
        runner.follow_types(&mut locals)?;
        let outcome = match number == statements.len() && !is_void {
            true => read_results(statement, callee, runner, &locals).await.map(|all| results = all),
            false => async { runner.start(statement, &locals).await?.finish().await.map(drop) }.await,
        };
        outcome.map_err(|error| {
            add_context(error, &format!("SQL function \"{}\" statement {number}", callee.routine.name))
        })?;
    }
    if !callee.routine.returns_set {
        results.resize(1, Value::Null);
    }
    Ok(results)
}

async fn read_results(
    statement: &Fragment,
    callee: &Callee,
    runner: &mut Runner,
    locals: &Locals,
) -> Result<Vec<Value>> {
    let mut running = runner.start(statement, locals).await?;
    let (columns, is_whole) = (running.fields(), is_whole_result(running.columns.as_ref(), callee)?);
    let mut results = ResultSet::default();
    while let Some(mut row) = running.next().await? {
        let value = match is_whole {
            true => runner.convert(row.pop().unwrap_or_default(), columns[0].1, &callee.result)?,
            false => runner.convert(Value::checked_record(columns.clone(), row)?, DataType::RECORD, &callee.result)?,
        };
        results.push(value, runner)?;
        if !callee.routine.returns_set {
            break;
        }
    }
    Ok(results.values)
}

/// Whether the last statement's one column is the result. If not, its columns are the result's fields.
pub(super) fn is_whole_result(columns: Option<&Fields>, callee: &Callee) -> Result<bool> {
    let result = &callee.result;
    let mismatch = |detail: String| -> Error {
        err!(INVALID_FUNCTION_DEFINITION, "return type mismatch in function declared to return {}", result.data_type)
            .with_detail(detail)
    };
    let fits = |given: DataType, wanted: DataType| resolve_cast(given, wanted, Coercion::Assignment).is_ok();
    let columns = columns.ok_or_else(|| {
        mismatch("Function's final statement must be SELECT or INSERT/UPDATE/DELETE RETURNING.".into())
    })?;

    let has_row_field = result.fields.as_ref().is_some_and(|fields| fields.len() == 1 && fields[0].1.base.is_record());
    match (&columns[..], &result.fields) {
        ([(_, only)], _)
            if fits(*only, result.data_type) && !(has_row_field && result.data_type == DataType::RECORD) =>
        {
            Ok(true)
        }
        ([(_, only)], _) if !result.is_row() => Err(mismatch(format!("Actual return type is {}.", only.named()))),
        _ if !result.is_row() => Err(mismatch("Final statement must return exactly one column.".into())),
        (_, None) => Ok(false),
        (_, Some(fields)) if fields.len() != columns.len() => Err(mismatch(format!(
            "Final statement returns too {} columns.",
            if columns.len() < fields.len() { "few" } else { "many" }
        ))),
        (_, Some(fields)) => {
            match (1..).zip(columns.iter().zip(&**fields)).find(|(_, (given, wanted))| !fits(given.1, wanted.1)) {
                Some((number, ((_, given), (_, wanted)))) => {
                    Err(mismatch(format!("Final statement returns {given} instead of {wanted} at column {number}.")))
                }
                None => Ok(false),
            }
        }
    }
}

/// Plans each query.
pub(super) fn check(statements: &[Fragment], callee: &Callee, session: &SessionContext) -> Result<()> {
    let mut locals = Locals::default();
    callee.inputs().for_each(|shape| locals.push(Value::Null, shape.clone()));
    let mut columns = None;
    for statement in statements {
        columns = None;
        let Ok(Statement::Query(query)) = &statement.statement else { continue };
        let plan = match statement.plan(query, &locals, session, false) {
            // Privileges are those of whoever calls it.
            Err(error) if error.code == SqlState::INSUFFICIENT_PRIVILEGE => return Ok(()),
            plan => plan.map_err(|error| add_context(error, &format!("SQL function \"{}\"", callee.routine.name)))?,
        };
        columns.clone_from(&plan.columns);
    }
    if callee.result.data_type != DataType::VOID {
        is_whole_result(columns.as_ref(), callee)?;
    }
    Ok(())
}
