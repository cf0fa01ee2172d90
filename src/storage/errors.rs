//! The two ways in which a disk lets a node down. They call for different cures, so they must not be confused.

use henge_base::{Error, err};
use std::fmt::Display;

/// An operation failed, as on a full disk. What is stored may be sound, and a restart may find it so.
pub fn failed(cause: impl Display) -> Error {
    err!(IO_ERROR, "the disk failed: {cause}")
}

/// Something that was durable is gone or changed. The node has forgotten what it promised, and must not vote again.
pub fn damaged(cause: impl Display) -> Error {
    err!(
        DATA_CORRUPTED,
        "the data directory is damaged ({cause}); start the node on an empty one and use `henge admin replace`"
    )
}
