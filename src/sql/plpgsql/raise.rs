//! RAISE, ASSERT and GET DIAGNOSTICS.

use super::Interpreter;
use super::conditions::{codes_named, read_code};
use super::program::{Raise, Target};
use crate::routine::Fragment;
use henge_base::{Error, RAISED_BY_USER, Result, SqlState, err};
use henge_value::{DataType, VALUE_BYTES_MAX, Value};

impl Interpreter<'_> {
    /// The expression's value in its text form.
    async fn printed(&mut self, expression: &Fragment) -> Result<Option<String>> {
        let (value, data_type) = self.evaluate(expression).await?;
        Ok((!value.is_null()).then(|| value.to_text(data_type, self.runner.session())))
    }

    pub(super) async fn raise(&mut self, raise: &Raise) -> Result<()> {
        let Raise { severity, condition, format, arguments, options } = raise;
        if condition.is_none() && format.is_empty() && options.is_empty() {
            let error = self.handled_error("RAISE without parameters")?.clone();
            // Its context says already where it arose.
            self.place.0 = 0;
            return Err(error);
        }

        let mut message = format.first().cloned();
        for (argument, following) in arguments.iter().zip(format.iter().skip(1)) {
            let (text, message) = (self.printed(argument).await?, message.get_or_insert_default());
            message.extend([text.as_deref().unwrap_or("<NULL>"), following]);
            if message.len() > VALUE_BYTES_MAX {
                return Err(err!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a message may be at most {} MiB long",
                    VALUE_BYTES_MAX >> 20
                ));
            }
        }

        let mut error = Error::new(SqlState::RAISE_EXCEPTION, "").with_routine(RAISED_BY_USER);
        let mut condition_name = condition.as_ref().map(|(name, _)| name.clone());
        for (option, value) in options {
            let text = self.printed(value).await?;
            let text = text.ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "RAISE statement option cannot be null"))?;
            let field = match *option {
                "errcode" => &mut condition_name,
                "message" => &mut message,
                "detail" => &mut error.detail,
                "hint" => &mut error.hint,
                "column" => &mut error.column,
                "constraint" => &mut error.constraint,
                "datatype" => &mut error.data_type,
                "table" => &mut error.table,
                _ => &mut error.schema,
            };
            if field.replace(text).is_some() {
                return Err(err!(SYNTAX_ERROR, "RAISE option already specified: {}", option.to_uppercase()));
            }
        }

        error.code = match (&condition_name, *severity) {
            (Some(name), _) => read_code(name).map_or_else(|| codes_named(name).map(|codes| codes[0]), Ok)?,
            (None, None) => SqlState::RAISE_EXCEPTION,
            (None, Some("WARNING")) => SqlState::WARNING,
            (None, Some(_)) => SqlState::SUCCESSFUL_COMPLETION,
        };
        if severity.is_none() && error.code == SqlState::SUCCESSFUL_COMPLETION {
            error.code = SqlState::RAISE_EXCEPTION;
        }
        error.message = message.or(condition_name).unwrap_or_else(|| error.code.to_string());
        match severity {
            Some(severity) => self.runner.notice(severity, error),
            None => return Err(error),
        }
        Ok(())
    }

    pub(super) async fn assert(&mut self, condition: &Fragment, message: Option<&Fragment>) -> Result<()> {
        let is_off = self.runner.session().settings.get("plpgsql.check_asserts");
        if is_off.is_some_and(|text| crate::parse::parse_flag(&text) == Some(false)) || self.holds(condition).await? {
            return Ok(());
        }
        let message = if let Some(message) = message { self.printed(message).await? } else { None };
        Err(Error::new(SqlState::ASSERT_FAILURE, message.as_deref().unwrap_or("assertion failed")))
    }

    fn handled_error(&self, statement: &str) -> Result<&Error> {
        let outside =
            || err!(STACKED_DIAGNOSTICS_WITHOUT_HANDLER, "{statement} cannot be used outside an exception handler");
        self.handled.last().ok_or_else(outside)
    }

    pub(super) async fn diagnose(&mut self, is_stacked: bool, items: &[(Target, &'static str)]) -> Result<()> {
        for (target, item) in items {
            let (value, data_type) = match *item {
                _ if is_stacked && *item != "pg_context" => {
                    (stacked_item(self.handled_error("GET STACKED DIAGNOSTICS")?, item).into(), DataType::TEXT)
                }
                "row_count" => (Value::Int(self.row_count as i64), DataType::INT8),
                _ => (self.whereabouts().into(), DataType::TEXT),
            };
            self.assign(target, value, data_type).await?;
        }
        Ok(())
    }
}

fn stacked_item<'e>(error: &'e Error, item: &str) -> &'e str {
    let field = match item {
        "returned_sqlstate" => return error.code.as_str(),
        "message_text" => return &error.message,
        "pg_exception_detail" => &error.detail,
        "pg_exception_hint" => &error.hint,
        "pg_exception_context" => &error.context,
        "column_name" => &error.column,
        "constraint_name" => &error.constraint,
        "pg_datatype_name" => &error.data_type,
        "table_name" => &error.table,
        _ => &error.schema,
    };
    field.as_deref().unwrap_or_default()
}
