//! The generated gRPC messages and stubs, and how errors cross the wire.

use crate::err;
use crate::types::{self, SqlState};
use prost::Message;
use tonic::{Code, Status};

tonic::include_proto!("henge.v1");

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest message, which bounds a statement with its parameters, and a row.
pub const MESSAGE_BYTES_MAX: usize = 128 << 20;

impl From<&types::Error> for Error {
    fn from(error: &types::Error) -> Self {
        Self {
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
}

impl From<Error> for types::Error {
    fn from(sent: Error) -> Self {
        let code = sent.sqlstate.as_bytes().try_into().map_or(SqlState::INTERNAL_ERROR, SqlState);
        let mut error = Self::new(code, sent.message);
        error.detail = sent.detail;
        error.hint = sent.hint;
        error.position = sent.position;
        error.context = sent.context;
        error.table = sent.table;
        error.column = sent.column;
        error.constraint = sent.constraint;
        error
    }
}

impl From<types::Error> for Status {
    fn from(mut error: types::Error) -> Self {
        // A status travels in headers, which clients limit to a few kilobytes.
        let fields = &mut *error;
        for text in [Some(&mut fields.message), fields.detail.as_mut(), fields.context.as_mut()].into_iter().flatten() {
            if let Some((cut, _)) = text.char_indices().nth(400) {
                text.replace_range(cut.., "...");
            }
        }
        let details = Error::from(&error).encode_to_vec();
        let mut status = Self::with_details(status_code(error.code), &error.message, details.into());
        if let Ok(code) = error.code.as_str().parse() {
            status.metadata_mut().insert("henge-sqlstate", code);
        }
        status
    }
}

/// A status without our details comes from the transport, and says nothing of the outcome.
impl From<Status> for types::Error {
    fn from(status: Status) -> Self {
        match Error::decode(status.details()) {
            Ok(error) if !error.sqlstate.is_empty() => error.into(),
            _ if status.code() == Code::OutOfRange => err!(PROGRAM_LIMIT_EXCEEDED, "{}", status.message()),
            _ if status.code() == Code::Unimplemented => {
                err!(FEATURE_NOT_SUPPORTED, "the server does not offer this call; is it an older Henge?")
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

impl From<response::Kind> for Response {
    fn from(kind: response::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_a_status_and_a_bare_status_is_a_lost_connection() {
        let error = err!(UNIQUE_VIOLATION, "duplicate key").with_constraint("t_pkey").with_position(7);
        let status = Status::from(error.clone());
        assert_eq!(status.code(), Code::AlreadyExists);
        assert_eq!(types::Error::from(status), error);
        assert_eq!(types::Error::from(Status::aborted("reset")).code, SqlState::CONNECTION_FAILURE);
    }
}
