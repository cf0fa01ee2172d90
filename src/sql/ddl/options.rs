//! The `WITH (name = value)` lists of tables and indexes, and other small clauses.

use crate::parse::name_parts;
use henge_base::{Error, Result, err};
use sqlparser::ast::{self, BinaryOperator, Expr, SqlOption};

pub struct Parameter {
    pub name: String,
    pub value: String,
}

/// A word, number or string, as its bare text.
pub fn constant_text(expression: &Expr) -> String {
    match expression {
        Expr::Value(constant) => constant.value.clone().into_string().unwrap_or_else(|| constant.to_string()),
        Expr::Identifier(word) => word.value.clone(),
        other => other.to_string(),
    }
}

impl Parameter {
    pub fn of_table(option: &SqlOption) -> Result<Self> {
        match option {
            SqlOption::KeyValue { key, value } => {
                Ok(Self { name: name_parts(key).join("."), value: constant_text(value) })
            }
            SqlOption::Ident(key) => Ok(Self { name: name_parts(key).join("."), value: "true".into() }),
            other => Err(Error::unsupported(super::leading_keywords(other))),
        }
    }

    pub fn of_index(option: &Expr) -> Self {
        match option {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                Self { name: constant_text(left), value: constant_text(right) }
            }
            other => Self { name: constant_text(other), value: "true".into() },
        }
    }

    /// The place of the value among `choices`.
    pub fn choose(&self, choices: &[&str]) -> Result<usize> {
        choices.iter().position(|choice| choice.eq_ignore_ascii_case(&self.value)).ok_or_else(|| {
            err!(INVALID_PARAMETER_VALUE, "invalid value for option \"{}\": {}", self.name, self.value)
                .with_detail(format!("Valid values are {}.", choices.join(", ")))
        })
    }

    pub fn as_bool(&self) -> Result<bool> {
        self.choose(&["false", "true", "off", "on", "0", "1"]).map(|place| place % 2 == 1)
    }

    /// Accepts the parameters that tune PostgreSQL's pages and vacuum, which change no result.
    pub fn require_tuning(&self) -> Result<()> {
        let name = self.name.strip_prefix("toast.").unwrap_or(&self.name);
        let known = [
            "fillfactor",
            "parallel_workers",
            "toast_tuple_target",
            "deduplicate_items",
            "fastupdate",
            "gin_pending_list_limit",
            "buffering",
            "pages_per_range",
            "autosummarize",
            "log_autovacuum_min_duration",
            "user_catalog_table",
        ];
        if name == "oids" && self.as_bool()? {
            return Err(Error::unsupported("a table WITH OIDS"));
        }
        if name == "oids" || known.contains(&name) || name.starts_with("autovacuum_") || name.starts_with("vacuum_") {
            return Ok(());
        }
        Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", self.name))
    }
}

pub fn table_parameters(options: &ast::CreateTableOptions) -> Result<Vec<Parameter>> {
    match options {
        ast::CreateTableOptions::None => Ok(Vec::new()),
        ast::CreateTableOptions::With(list) => list.iter().map(Parameter::of_table).collect(),
        other => Err(Error::unsupported(super::leading_keywords(other))),
    }
}
