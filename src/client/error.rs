//! What a call can fail with: a SQLSTATE, a message and PostgreSQL's optional fields.

use crate::proto;
use henge_sqlstate::SqlState;
use prost::Message;
use std::fmt;
use std::ops::{Deref, DerefMut};
use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// It dereferences to its [`ErrorFields`], as in `error.code`.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ErrorFields {
    pub code: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The offending character of the query text, counted from 1.
    pub position: Option<u32>,
    /// Where it happened, such as the line of a COPY.
    pub context: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

macro_rules! err {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::SqlState::$code, format!($($message)+))
    };
}
pub(crate) use err;

impl Error {
    /// An error of the program's own, as for ending [`Client::transaction`](crate::Client::transaction).
    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        proto::Error { sqlstate: code.to_string(), message: message.into(), ..proto::Error::default() }.into()
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The transaction did not happen, and running it again may succeed.
    pub fn is_conflict(&self) -> bool {
        self.code == SqlState::SERIALIZATION_FAILURE || self.code == SqlState::DEADLOCK_DETECTED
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

impl From<proto::Error> for Error {
    fn from(sent: proto::Error) -> Self {
        Self(Box::new(ErrorFields {
            code: sent.sqlstate.as_bytes().try_into().map_or(SqlState::INTERNAL_ERROR, SqlState),
            message: sent.message,
            detail: sent.detail,
            hint: sent.hint,
            position: sent.position,
            context: sent.context,
            table: sent.table,
            column: sent.column,
            constraint: sent.constraint,
        }))
    }
}

/// A status without our details comes from the transport, and says nothing of the outcome.
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match proto::Error::decode(status.details()) {
            Ok(error) if !error.sqlstate.is_empty() => error.into(),
            _ if status.code() == Code::OutOfRange => err!(PROGRAM_LIMIT_EXCEEDED, "{}", status.message()),
            _ if status.code() == Code::Unimplemented => {
                err!(
                    FEATURE_NOT_SUPPORTED,
                    "the server does not offer this call; is it an older Henge, or not its --listen address?"
                )
            }
            _ => err!(CONNECTION_FAILURE, "lost the connection to the node: {}", root_cause(&status)),
        }
    }
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<Status>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}
