//! How errors cross the gRPC wire. A status carries PostgreSQL's fields in its details.

use henge_base::{Error, Result, SqlState};
use henge_client::proto;
use prost::Message;
use tonic::{Code, Status};

/// A status travels in headers, which clients limit to a few kilobytes.
const STATUS_TEXT_CHARS_MAX: usize = 400;

/// Why a call failed: an error of ours, or one of the transport's.
pub(super) struct Failure(pub Status);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(status(error))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

/// Runs the body of a handler, in which `?` takes both kinds of error.
pub(super) async fn reply<T>(body: impl Future<Output = Result<T, Failure>>) -> tonic::Result<T> {
    body.await.map_err(|failure| failure.0)
}

pub fn message(error: &Error) -> proto::Error {
    proto::Error {
        sqlstate: error.code.to_string(),
        message: error.message.clone(),
        detail: error.detail.clone(),
        hint: error.hint.clone(),
        position: error.position,
        context: error.context.clone(),
        table: error.table.clone(),
        column: error.column.clone(),
        constraint: error.constraint.clone(),
    }
}

pub(super) fn status(error: Error) -> Status {
    let mut details = message(&error);
    for text in [Some(&mut details.message), details.detail.as_mut(), details.context.as_mut()].into_iter().flatten() {
        if let Some((cut, _)) = text.char_indices().nth(STATUS_TEXT_CHARS_MAX) {
            text.replace_range(cut.., "...");
        }
    }
    let mut status = Status::with_details(status_code(error.code), &details.message, details.encode_to_vec().into());
    if let Ok(code) = error.code.as_str().parse() {
        status.metadata_mut().insert("henge-sqlstate", code);
    }
    status
}

/// A stream of requests broke off, or held a message over the limit.
pub(crate) fn lost_request(status: Status) -> Error {
    let code = match status.code() {
        Code::OutOfRange => SqlState::PROGRAM_LIMIT_EXCEEDED,
        _ => SqlState::CONNECTION_FAILURE,
    };
    Error::new(code, status.message())
}

fn status_code(code: SqlState) -> Code {
    match &code.0 {
        b"40003" => Code::Unknown,
        b"42501" => Code::PermissionDenied,
        b"57014" => Code::Cancelled,
        b"23505" => Code::AlreadyExists,
        b"XX001" => Code::DataLoss,
        [b'4', b'0', ..] => Code::Aborted,
        [b'2', b'8', ..] => Code::Unauthenticated,
        [b'0', b'A', ..] => Code::Unimplemented,
        [b'0', b'8', b'P', ..] | [b'2', b'2', ..] | [b'4', b'2', ..] => Code::InvalidArgument,
        [b'0', b'8', ..] | [b'5', b'7', ..] => Code::Unavailable,
        [b'5', b'3' | b'4', ..] => Code::ResourceExhausted,
        [b'X', b'X', ..] | [b'5', b'8', ..] => Code::Internal,
        _ => Code::FailedPrecondition,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::err;

    #[test]
    fn an_error_reaches_the_client_whole_and_a_bare_status_is_a_lost_connection() {
        let sent = status(err!(UNIQUE_VIOLATION, "duplicate key").with_constraint("t_pkey").with_position(7));
        assert_eq!(sent.code(), Code::AlreadyExists);
        let error = henge_client::Error::from(sent);
        assert_eq!((error.code, error.message.as_str()), (SqlState::UNIQUE_VIOLATION, "duplicate key"));
        assert_eq!((error.constraint.as_deref(), error.position), (Some("t_pkey"), Some(7)));
        assert_eq!(henge_client::Error::from(Status::aborted("reset")).code, SqlState::CONNECTION_FAILURE);
    }
}
