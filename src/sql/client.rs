//! What a session says to its client, whichever protocol carries it.

use crate::execute::Row;
use crate::functions;
use crate::plan::ResultColumn;
use async_trait::async_trait;
use bytes::Bytes;
use henge_base::{Error, Result};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::fmt;

#[async_trait]
pub trait Client: Send {
    /// Queues a reply.
    fn send(&mut self, reply: Reply<'_>);

    /// Waits until the queued replies are on their way. It is called only within long results and before
    /// COPY input, and may be dropped if the statement is cancelled.
    async fn flush(&mut self) -> Result<()>;

    /// The next piece of COPY input, cut anywhere, or `None` at its end.
    async fn copy_data(&mut self) -> Result<Option<Bytes>>;
}

pub enum Reply<'a> {
    /// Comes before a statement's rows, unless it runs in a portal.
    Columns {
        columns: &'a [ResultColumn],
        formats: &'a Formats,
    },
    /// `context` is for the values' text forms.
    Rows {
        columns: &'a [ResultColumn],
        rows: &'a [Row],
        formats: &'a Formats,
        context: &'a functions::SessionContext,
    },
    Complete(Tag),
    /// There was no statement.
    Empty,
    /// A portal reached its row limit.
    Suspended,
    Notice {
        severity: &'static str,
        notice: &'a Error,
    },
    Notification(&'a crate::notify::Notification),
    CopyIn {
        binary: bool,
        columns: usize,
    },
    CopyOut {
        binary: bool,
        columns: usize,
    },
    /// One row.
    CopyData(&'a [u8]),
    CopyDone,
}

/// PostgreSQL's summary of a statement, such as `INSERT 0 2`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tag {
    pub verb: Cow<'static, str>,
    pub rows: Option<u64>,
}

impl Tag {
    pub fn plain(verb: impl Into<Cow<'static, str>>) -> Self {
        Self { verb: verb.into(), rows: None }
    }

    pub fn counted(verb: &'static str, rows: u64) -> Self {
        Self { verb: verb.into(), rows: Some(rows) }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.verb)?;
        self.rows.map_or(Ok(()), |rows| write!(formatter, " {rows}"))
    }
}

/// Which values travel in binary: none, all alike, or a flag for each.
#[derive(Clone, Debug, Default)]
pub struct Formats(pub SmallVec<[bool; 16]>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()).is_some_and(|binary| *binary)
    }

    pub fn fits(&self, count: usize) -> bool {
        self.0.len() <= 1 || self.0.len() == count
    }
}
