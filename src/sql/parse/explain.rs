//! The options of EXPLAIN.

use super::{Query, Statement, name_parts};
use henge_base::{Error, Result, err};
use sqlparser::ast;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExplainFormat {
    #[default]
    Text,
    Json,
    Xml,
    Yaml,
}

/// An option that is `None` was not given, and its default depends on the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExplainOptions {
    /// Whether to run the statement too.
    pub analyze: bool,
    pub verbose: bool,
    pub costs: Option<bool>,
    pub timing: Option<bool>,
    pub summary: Option<bool>,
    pub format: ExplainFormat,
}

/// The statement inside an EXPLAIN, and the options. Any other statement comes back with `None`.
pub fn unwrap_explain(statement: &Query) -> Result<(&Query, Option<ExplainOptions>)> {
    let ast::Statement::Explain {
        describe_alias: _,
        analyze,
        verbose,
        query_plan,
        estimate,
        statement,
        format,
        options,
    } = statement
    else {
        return Ok((statement, None));
    };
    if *query_plan || *estimate || format.is_some() {
        return Err(Error::unsupported("this form of EXPLAIN"));
    }

    let mut chosen = ExplainOptions { analyze: *analyze, verbose: *verbose, ..ExplainOptions::default() };
    let mut wal = false;
    for option in options.iter().flatten() {
        let name = option.name.value.to_lowercase();
        let argument =
            option.arg.as_ref().map(|argument| argument.to_string().trim_matches(['\'', '"']).to_lowercase());
        let flag = || match argument.as_deref() {
            None | Some("true" | "on" | "1") => Ok(true),
            Some("false" | "off" | "0") => Ok(false),
            Some(_) => Err(err!(SYNTAX_ERROR, "{name} requires a Boolean value")),
        };
        match name.as_str() {
            "analyze" | "analyse" => chosen.analyze = flag()?,
            "verbose" => chosen.verbose = flag()?,
            "costs" => chosen.costs = Some(flag()?),
            "timing" => chosen.timing = Some(flag()?),
            "summary" => chosen.summary = Some(flag()?),
            "format" => chosen.format = format_named(argument.as_deref())?,
            // These list the planner's settings, shared buffers and WAL records. Henge has none to list.
            "settings" | "buffers" => _ = flag()?,
            "wal" => wal = flag()?,
            _ => return Err(err!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{name}\"")),
        }
    }

    for (is_on, name) in [(wal, "WAL"), (chosen.timing == Some(true), "TIMING")] {
        if is_on && !chosen.analyze {
            return Err(err!(INVALID_PARAMETER_VALUE, "EXPLAIN option {name} requires ANALYZE"));
        }
    }
    Ok((statement, Some(chosen)))
}

impl Statement {
    /// The name and the arguments, if it is an EXPLAIN EXECUTE. Only the session knows what that name stands for.
    pub fn explained_call(&self) -> Option<(&str, &[ast::Expr])> {
        let Self::Query(query) = self else { return None };
        let ast::Statement::Explain { statement, .. } = &**query else { return None };
        let ast::Statement::Execute { name: Some(name), parameters, immediate: false, into, using, .. } = &**statement
        else {
            return None;
        };
        let [name] = name_parts(name)[..] else { return None };
        (into.is_empty() && using.is_empty()).then_some((name, &parameters[..]))
    }

    /// An EXPLAIN of this query, with the options of `explain`.
    pub fn explained_like(&self, explain: &Query) -> Self {
        let mut explain = explain.clone();
        if let (ast::Statement::Explain { statement, .. }, Self::Query(query)) = (&mut explain, self) {
            statement.clone_from(query);
        }
        Self::Query(Box::new(explain))
    }
}

fn format_named(name: Option<&str>) -> Result<ExplainFormat> {
    match name {
        Some("text") => Ok(ExplainFormat::Text),
        Some("json") => Ok(ExplainFormat::Json),
        Some("xml") => Ok(ExplainFormat::Xml),
        Some("yaml") => Ok(ExplainFormat::Yaml),
        Some(other) => {
            Err(err!(INVALID_PARAMETER_VALUE, "unrecognized value for EXPLAIN option \"format\": \"{other}\""))
        }
        None => Err(err!(SYNTAX_ERROR, "format requires a parameter")),
    }
}
