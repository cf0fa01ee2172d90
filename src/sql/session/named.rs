//! The arguments of EXECUTE, and EXPLAIN EXECUTE.

use super::Session;
use super::attempt::Work;
use super::command::CommandResult;
use super::prepared::{Parsed, PreparedStatement};
use crate::bind::RowExpression;
use crate::client::Client;
use crate::parse::{Expression, Query, Statement};
use henge_base::{Result, err};
use henge_value::Value;
use std::sync::Arc;

impl Session {
    /// The query that was prepared under `name`, and the values of its parameters.
    pub(super) async fn bind_named(
        &mut self,
        name: &str,
        arguments: &[Expression],
    ) -> Result<(Arc<PreparedStatement>, Arc<Parsed>, Vec<Value>)> {
        let statement = self.statement(name)?.clone();
        let Some(parsed) = statement.parsed.clone().filter(|parsed| matches!(parsed.statement, Statement::Query(_)))
        else {
            return Err(err!(WRONG_OBJECT_TYPE, "prepared statement \"{name}\" is not a query"));
        };
        let (expected, given) = (statement.parameter_types.len(), arguments.len());
        if expected != given {
            return Err(err!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"")
                .with_detail(format!("Expected {expected} parameters but got {given}.")));
        }

        let context = self.current_context().await?;
        let mut parameters = Vec::with_capacity(given);
        for (argument, data_type) in arguments.iter().zip(&statement.parameter_types) {
            parameters.push(RowExpression::bind(argument, None, Some(*data_type), &context)?.evaluate(&[], &context)?);
        }
        Ok((statement, parsed, parameters))
    }

    pub(super) async fn explain_named(
        &mut self,
        explain: &Query,
        (name, arguments): (&str, &[Expression]),
        alone: bool,
        client: &mut dyn Client,
    ) -> Result<CommandResult> {
        let (statement, named, parameters) = self.bind_named(name, arguments).await?;
        let parameter_types = statement.parameter_types.clone();
        let declared: Vec<_> = parameter_types.iter().copied().map(Some).collect();
        let parsed = Parsed::new(named.text.clone(), named.statement.explained_like(explain), &declared);
        let promised = PreparedStatement { parsed: None, parameter_types, columns: None };
        let work = Work::Query { parsed: &parsed, promised: Some(&promised), parameters: &parameters };
        self.perform(work, alone, client).await.map(CommandResult::Results)
    }
}
