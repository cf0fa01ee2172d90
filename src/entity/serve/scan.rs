//! Reading ranges of rows, a page at a time, through a pushdown if the query has one.

use super::{Answer, Operation, ReadAt, Refusal, ShardServer};
use bytes::Bytes;
use henge_base::Result;
use henge_replica::{Counter, Snapshot, State};
use henge_storage::versions::Scanner;
use henge_storage::{GroupKey, Key, KeyRange, StorageEngine};
use serde::{Deserialize, Serialize};
use std::ops::ControlFlow;

const PAGE_BYTES_MAX: usize = 1 << 20;

/// Bounds the time spent on one answer when most keys are tombstones, or are filtered out.
const PAGE_KEYS_MAX: usize = 20_000;

/// The part of a query that runs beside the rows. It only spares the reader work: whatever it lets through, the
/// reader treats as if there had been no pushdown.
pub trait Pushdown {
    /// Whether the reader needs the row itself. If not, it is of no use, or has gone into the summary.
    fn lets_through(&mut self, row: &[u8]) -> bool;

    /// Whether the answer should leave now, for its size or for the time that it has taken.
    fn is_full(&self) -> bool;

    fn summary(self: Box<Self>) -> Result<Bytes>;
}

/// Follows a spec, unless it comes from a release whose specs differ.
pub type PushdownFactory = fn(&ShardServer, &[u8]) -> Option<Box<dyn Pushdown>>;

/// Reads as many of the ranges, from the first, as are here and fit in one answer.
#[derive(Serialize, Deserialize)]
pub struct ScanRanges {
    pub ranges: Vec<KeyRange>,
    pub group: Option<GroupKey>,
    pub reverse: bool,
    pub time: ReadAt,
    pub rows_max: usize,
    /// Whether `rows_max` bounds the rows read from each range, or those sent from all together.
    pub per_range: bool,
    pub spec: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<(Key, Bytes)>,
    pub rest: Option<KeyRange>,
}

/// What a pushdown kept back.
#[derive(Default, Serialize, Deserialize)]
pub struct Reduced {
    pub rows: usize,
    pub summary: Bytes,
}

impl Operation for ScanRanges {
    type Output = (Vec<Page>, Reduced);
    const READS_ROWS: bool = true;

    async fn serve(&self, server: &ShardServer) -> Answer<Self::Output> {
        let gate = |state: &mut State| {
            let here = self.ranges.iter().take_while(|range| state.serves(range.shard())).count().max(1);
            let ranges = self.ranges.get(..here).unwrap_or_default();
            server.require_ranges(state, ranges, self.time.through(), self.group.as_ref()).map(|()| ranges)
        };
        let shortcut = |snapshot: &Snapshot| {
            let time = self.time.through();
            let is_readable = snapshot.is_final(time, self.group.as_ref().map(GroupKey::as_bytes))
                && self.ranges.iter().all(|range| snapshot.has_history(range.shard(), time));
            is_readable.then_some(&self.ranges[..])
        };
        server.read_rows_quickly(shortcut, gate, |engine, ranges| self.scan(server, engine, ranges)).await
    }
}

impl ScanRanges {
    fn scan(
        &self,
        server: &ShardServer,
        engine: &dyn StorageEngine,
        ranges: &[KeyRange],
    ) -> Answer<<Self as Operation>::Output> {
        self.group.iter().for_each(|group| server.traffic.reads.note(group));
        let mut pushdown = self.spec.as_ref().and_then(|spec| server.pushdown_factory.get()?(server, spec));
        let mut scanner =
            Scanner::within(engine, self.group.as_ref(), self.time.through()).skipping_deleted(self.time.at);
        let (mut pages, mut keys_seen, mut bytes_sent, mut rows_left) = (Vec::new(), 0, 0, self.rows_max.max(1));
        let (mut reduced, mut is_full) = (Reduced::default(), false);
        for range in ranges {
            // One buffer for the page saves an allocation a row.
            let (mut buffer, mut ends) = (Vec::with_capacity(1024), Vec::with_capacity(rows_left.min(16)));
            let (mut is_uncertain, mut rows_read) = (false, 0);
            let rest = scanner.scan(range, self.reverse, |key, written_at, value| {
                keys_seen += 1;
                is_uncertain |= written_at > self.time.at;
                rows_read += usize::from(value.is_some());
                if let Some(value) =
                    value.filter(|row| pushdown.as_mut().is_none_or(|pushdown| pushdown.lets_through(row)))
                {
                    buffer.extend_from_slice(value);
                    bytes_sent += key.len() + value.len();
                    ends.push((Key::from_bytes(key), buffer.len()));
                }
                is_full = bytes_sent >= PAGE_BYTES_MAX
                    || keys_seen >= PAGE_KEYS_MAX
                    || pushdown.as_ref().is_some_and(|pushdown| pushdown.is_full());
                let counted = if self.per_range { rows_read } else { ends.len() };
                if is_full || counted >= rows_left { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if is_uncertain {
                return Err(Refusal::Conflict);
            }
            reduced.rows += rows_read - ends.len();
            rows_left -= if self.per_range { 0 } else { ends.len() };
            let (buffer, mut start) = (Bytes::from(buffer), 0);
            let row = |(key, end)| (key, buffer.slice(std::mem::replace(&mut start, end)..end));
            let is_last = is_full || (rest.is_some() && !self.per_range);
            pages.push(Page { rows: ends.into_iter().map(row).collect(), rest });
            if is_last {
                break;
            }
        }
        if let Some(pushdown) = pushdown {
            reduced.summary = pushdown.summary()?;
            server.replica.transport.counters.add(Counter::RowsPushedDown, reduced.rows);
        }
        Ok((pages, reduced))
    }
}
