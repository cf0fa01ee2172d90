//! Whether a change matters to a read.
//!
//! A read must give the same answer at the commit's time as it gave at first. It does if every row that passes its filter,
//! then or now, is there both times with the same values in the columns that it used. The filter's columns are among
//! those. This layer knows neither columns nor filters, and has the layer above interpret both.
//!
//! A filter is a user's expression, and may be slow, so none is run under the replica's lock. A leader that would need to
//! is [`Finding::Unsure`], and the commit takes two phases, between which the reads are checked with no lock held.

use super::{Answer, PointRead, Pushdown, RangeRead, Refusal, ShardServer};
use crate::Metadata;
use bytes::Bytes;
use henge_base::{Result, Timestamp};
use henge_storage::payload::Write;
use henge_storage::purge;
use henge_storage::versions::{self, Scanner, Version};
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;
use std::sync::Arc;

/// What a read used of its rows. The default is all of every row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Footprint {
    /// As [`Metadata::rows_agree`] takes them.
    pub columns: Option<Bytes>,
    /// The spec of a [`Pushdown`] that lets through at least the rows that the reader used.
    pub filter: Option<Bytes>,
}

impl Footprint {
    /// A filter travels with each range that is checked.
    pub const FILTER_BYTES_MAX: usize = 4096;

    /// Such a read conflicts even with a write that changes no value, since it may be of a group's log.
    pub(super) fn is_whole(&self) -> bool {
        self.columns.is_none() && self.filter.is_none()
    }

    pub fn filter_bytes(&self) -> usize {
        self.filter.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    Same,
    /// Only the filter could tell.
    Unsure,
    Changed,
}

impl Finding {
    pub fn require_same(self) -> Answer<()> {
        match self {
            Self::Same => Ok(()),
            Self::Unsure => Err(Refusal::Unsure),
            Self::Changed => Err(Refusal::Conflict),
        }
    }
}

/// Compares what reads found with what is there later. Make it before taking the replica's lock.
pub(super) struct Comparer<'a> {
    server: &'a ShardServer,
    metadata: Arc<dyn Metadata>,
}

impl<'a> Comparer<'a> {
    pub fn new(server: &'a ShardServer) -> Self {
        Self { server, metadata: server.cached_metadata() }
    }

    fn agree(&self, columns: Option<&Bytes>, old: Option<&[u8]>, new: Option<&[u8]>) -> bool {
        match (columns, old, new) {
            (Some(columns), Some(old), Some(new)) => self.metadata.rows_agree(columns, old, new),
            _ => old == new,
        }
    }

    /// Whether the read holds for a stored version. It may read the disk.
    pub fn point_holds(&self, read: &PointRead, later: &Version) -> Result<bool> {
        if read.holds_for(later) {
            return Ok(true);
        }
        let (Some(columns), Some(stamp)) = (&read.columns, read.stamp) else { return Ok(false) };
        // The version that was read may have expired.
        let seen = versions::get(&*self.server.replica.engine, read.key.as_bytes(), stamp)?;
        Ok(seen.stamp() == stamp && self.agree(Some(columns), seen.value.as_deref(), later.value.as_deref()))
    }

    /// Whether a write leaves the columns as they were.
    pub fn spares(&self, columns: Option<&Bytes>, write: &Write) -> bool {
        self.agree(columns, write.old.value.as_deref(), write.new.as_deref())
    }

    /// Compares a range in the store at `at` with what was read. The caller must find the history kept back to the read.
    pub fn range_at(&self, read: &RangeRead, at: Timestamp, may_filter: bool) -> Result<Finding> {
        let (engine, finding) = (&*self.server.replica.engine, self.compare_range(read, at, may_filter)?);
        let may_be_hidden = purge::may_hide_change(engine, read.range.shard(), read.group.as_ref(), read.as_of)?;
        Ok(if may_be_hidden { Finding::Changed } else { finding })
    }

    fn compare_range(&self, read: &RangeRead, at: Timestamp, may_filter: bool) -> Result<Finding> {
        let (engine, Footprint { columns, filter }) = (&*self.server.replica.engine, &read.footprint);
        let mut scanner = Scanner::within(engine, read.group.as_ref(), at);
        if read.footprint.is_whole() {
            return Ok(if scanner.changed(&read.range, read.as_of)? { Finding::Changed } else { Finding::Same });
        }

        let mut pushdown: Option<Box<dyn Pushdown>> = None;
        let mut judge = |key: &[u8], new: Option<&[u8]>| -> Result<Finding> {
            let old = versions::get(engine, key, read.as_of)?.value;
            if self.agree(columns.as_ref(), old.as_deref(), new) {
                return Ok(Finding::Same);
            }
            let Some(spec) = filter else { return Ok(Finding::Changed) };
            if !may_filter {
                return Ok(Finding::Unsure);
            }
            if pushdown.is_none() {
                pushdown = self.server.pushdown_factory.get().and_then(|make| make(self.server, spec));
            }
            let mut passes = |row| pushdown.as_mut().is_none_or(|pushdown| pushdown.lets_through(row));
            Ok(if old.as_deref().into_iter().chain(new).any(&mut passes) { Finding::Changed } else { Finding::Same })
        };

        let mut finding = Ok(Finding::Same);
        scanner.skipping_deleted(read.as_of).scan(&read.range, false, |key, written_at, new| {
            if written_at > read.as_of {
                finding = judge(key, new);
            }
            if matches!(finding, Ok(Finding::Same)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;

        // A pushdown that has broken down lets nothing through, and says so only here.
        pushdown.map(|pushdown| pushdown.summary()).transpose()?;
        finding
    }
}
