//! The one error type: a SQLSTATE, a message and PostgreSQL's optional fields.

use crate::SqlState;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::{Deref, DerefMut};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The `routine` of an error that RAISE has made, whatever code that gave it.
pub const RAISED_BY_USER: &str = "exec_stmt_raise";

/// Boxed, so that a `Result` costs little on the paths that succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorFields {
    pub code: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The offending character of the query text, counted from 1.
    pub position: Option<u32>,
    /// Where it happened, such as the line of a COPY.
    pub context: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub data_type: Option<String>,
    pub routine: Option<String>,
    /// The statement may succeed in the same transaction after `Txn::restart_statement`.
    pub restarts_statement: bool,
}

/// Builds an [`Error`]: `err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")`.
#[macro_export]
#[doc(hidden)]
macro_rules! err {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::SqlState::$code, format!($($message)+))
    };
}

macro_rules! setters {
    ($($setter:ident => $field:ident),*) => {$(
        pub fn $setter(mut self, text: impl Into<String>) -> Self {
            self.0.$field = Some(text.into());
            self
        }
    )*};
}

impl Error {
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorFields {
            code,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            context: None,
            schema: None,
            table: None,
            column: None,
            constraint: None,
            data_type: None,
            routine: None,
            restarts_statement: false,
        }))
    }

    /// Refuses a feature by name.
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        err!(FEATURE_NOT_SUPPORTED, "{feature} is not supported")
    }

    setters!(with_detail => detail, with_hint => hint, with_context => context, with_schema => schema,
        with_table => table, with_column => column, with_constraint => constraint, with_routine => routine);

    /// Keeps an earlier position, which is the more exact one.
    pub fn with_position(mut self, position: u32) -> Self {
        self.0.position.get_or_insert(position);
        self
    }

    /// The transaction did not happen, and running it again may succeed.
    pub fn is_conflict(&self) -> bool {
        [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED].contains(&self.code) && !self.is_raised_by_user()
    }

    /// Whether it tells of the transaction or the cluster, and not of the data. No routine may catch such an error.
    pub fn ends_statement(&self) -> bool {
        let classes = ["08", "40", "57", "58", "72", "XX"];
        classes.iter().any(|class| self.code.as_str().starts_with(class)) && !self.is_raised_by_user()
    }

    fn is_raised_by_user(&self) -> bool {
        self.routine.as_deref() == Some(RAISED_BY_USER)
    }
}

impl Deref for Error {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorFields {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        err!(IO_ERROR, "{error}")
    }
}
