//! Reads by range, a page at a time, with the transaction's own writes laid over them.

use super::{State, Txn, Writes, restartable};
use crate::Db;
use crate::serve::{Page, RangeRead, Reduced, Refusal, ScanRanges};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_storage::{GroupKey, Key, KeyRange, Span};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;
use tokio::sync::oneshot;

const FIRST_PAGE_ROWS: usize = 128;
const PAGE_ROWS_MAX: usize = 2048;

/// An ordered scan holds a page from every shard at once.
const MERGED_PAGE_ROWS_MAX: usize = 256;

const PARALLEL_REQUESTS_MAX: usize = 4;

type Row = (Key, Bytes);
type Answered = (ScanRanges, Vec<Page>, Reduced);
type Sieves = SmallVec<[Reduced; 1]>;

#[derive(Clone, Debug)]
pub struct Scan {
    pub span: Span,
    pub reverse: bool,
    /// Whether a `Span::Table` must come in key order. If not, shards are opened one after another.
    pub ordered: bool,
    /// The size of the first page; later ones grow. Only the pages fetched join the read set.
    pub rows_expected: Option<usize>,
}

pub struct Cursor {
    txn: Txn,
    writes: Writes,
    group: Option<GroupKey>,
    reverse: bool,
    is_merged: bool,
    page_rows: usize,
    has_begun: bool,
    /// What is left to read of each shard.
    unread: Vec<KeyRange>,
    /// In a merged scan: shards whose last page has not all been given out, and where that page ended.
    paused: Vec<(Key, KeyRange)>,
    fetched: Vec<Row>,
    spec: Option<Bytes>,
    is_parallel: bool,
}

impl Txn {
    pub fn scan(&self, scan: Scan) -> Cursor {
        let (mut unread, group): (Vec<_>, _) = match &scan.span {
            Span::Group { group, .. } => ([scan.span.range_in(group.shard())].into(), Some(group.clone())),
            Span::Table { .. } => (self.db().data_shards().map(|shard| scan.span.range_in(shard)).collect(), None),
        };
        unread.retain(|range| !range.is_empty());
        if group.is_none() {
            // One request can then take in all of a replica group's shards.
            let owner = self.db().owners();
            unread.sort_by_cached_key(|range| owner(range.shard()));
        }
        Cursor {
            txn: self.clone(),
            writes: self.visible_writes(),
            is_merged: scan.ordered && group.is_none(),
            group,
            reverse: scan.reverse,
            page_rows: scan.rows_expected.unwrap_or(FIRST_PAGE_ROWS).clamp(1, PAGE_ROWS_MAX),
            has_begun: false,
            unread,
            paused: Vec::new(),
            fetched: Vec::new(),
            spec: None,
            is_parallel: false,
        }
    }
}

impl Cursor {
    /// Has the replicas pass the rows through a [`Pushdown`](crate::serve::Pushdown), where they can.
    pub fn push_down(&mut self, spec: Option<Bytes>) {
        self.spec = spec;
    }

    /// For a reader that will take every row, in any order: a long scan then reads several shards at once.
    pub fn allow_parallel_reads(&mut self) {
        self.is_parallel = !self.is_merged;
    }

    /// The next rows, or `None` at the end. A page is never empty.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some((rows, _)) = self.next_answer().await? {
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    /// The rows, perhaps none, that one more round of requests makes ready, and what their pushdowns kept back.
    pub async fn next_answer(&mut self) -> Result<Option<(Vec<Row>, Sieves)>> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let requests_max = if self.is_parallel && self.has_begun { PARALLEL_REQUESTS_MAX } else { 1 };
        if std::mem::replace(&mut self.has_begun, true) {
            tokio::task::yield_now().await;
        }
        let reduced = self.fetch(requests_max).await?;
        if self.is_merged && !self.unread.is_empty() {
            return Ok(Some((Vec::new(), reduced)));
        }
        self.page_rows = (self.page_rows * 2).min(PAGE_ROWS_MAX);
        let rows = if self.is_merged { self.merge() } else { std::mem::take(&mut self.fetched) };
        Ok(Some((rows, reduced)))
    }

    async fn fetch(&mut self, requests_max: usize) -> Result<Sieves> {
        let (txn, share) = (self.txn.clone(), self.unread.len().div_ceil(requests_max));
        let time = txn.time_for(self.group.as_ref(), self.unread.iter().map(KeyRange::shard)).await?;
        let request_for = |ranges: &[KeyRange]| ScanRanges {
            ranges: ranges.to_vec(),
            group: self.group.clone(),
            reverse: self.reverse,
            time,
            rows_max: if self.is_merged { self.page_rows.min(MERGED_PAGE_ROWS_MAX) } else { self.page_rows },
            per_range: self.is_merged,
            spec: self.spec.clone(),
        };
        let (first, others) = self.unread.split_at(share);
        let others: Vec<_> =
            others.chunks(share).map(|ranges| ask_in_background(txn.db(), request_for(ranges))).collect();
        let mut answers: SmallVec<[_; 1]> = smallvec![ask(txn.db(), request_for(first)).await?];
        for answer in others {
            answers.push(answer.await.map_err(|_| restartable(Refusal::NotReady))??);
        }

        self.unread.clear();
        let state = &mut *txn.state();
        let pushdowns = answers.into_iter().map(|(request, pages, reduced)| {
            self.take_pages(state, request, pages, reduced.rows);
            reduced
        });
        let pushdowns = pushdowns.collect();
        txn.check_size(state).map(|()| pushdowns)
    }

    fn take_pages(&mut self, state: &mut State, request: ScanRanges, pages: Vec<Page>, rows_pushed_down: usize) {
        let mut ranges = request.ranges.into_iter();
        for (Page { rows, rest }, mut range) in pages.into_iter().zip(&mut ranges) {
            if let Some(rest) = &rest {
                range = range.without(rest, self.reverse);
            }
            let (count, bytes) = (rows.len(), rows.iter().map(|(_, row)| row.len()).sum());
            let rows = overlay(rows, &self.writes, &range, self.reverse);
            if self.txn.tracks_reads(&state.time) {
                state.row_sizes.note(range.table, bytes, count);
                let (group, as_of) = (self.group.clone(), request.time.at);
                state.reads.ranges.push(RangeRead { range, group, as_of, rows: count + rows_pushed_down });
            }
            match rest {
                Some(rest) if self.is_merged => {
                    self.paused.push((Key::from_bytes(if self.reverse { &rest.end } else { &rest.start }), rest));
                }
                rest => self.unread.extend(rest),
            }
            if self.fetched.is_empty() { self.fetched = rows } else { self.fetched.extend(rows) }
        }
        self.unread.extend(ranges);
    }

    /// Gives out the rows that no unread row can precede.
    fn merge(&mut self) -> Vec<Row> {
        let reverse = self.reverse;
        let order = |left: &Key, right: &Key| {
            let order = left.without_shard().cmp(right.without_shard());
            if reverse { order.reverse() } else { order }
        };
        self.fetched.sort_by(|(left, _), (right, _)| order(left, right));
        self.paused.sort_by(|(left, _), (right, _)| order(left, right));
        let Some((bound, _)) = self.paused.first() else { return std::mem::take(&mut self.fetched) };
        let certain = self.fetched.partition_point(|(key, _)| order(key, bound).is_le());
        // Resuming the half that is furthest behind keeps both the requests and the buffer small.
        let resumed = if self.fetched.len() > 2 * MERGED_PAGE_ROWS_MAX * self.paused.len() {
            1
        } else {
            self.paused.len().div_ceil(2)
        };
        self.unread.extend(self.paused.drain(..resumed).map(|(_, rest)| rest));
        self.fetched.drain(..certain).collect()
    }
}

fn ask(db: &Db, request: ScanRanges) -> BoxFuture<'_, Result<Answered>> {
    Box::pin(async move {
        let (pages, reduced) = db.ask(request.ranges[0].shard(), &request).await.map_err(restartable)?;
        Ok((request, pages, reduced))
    })
}

/// On a task of its own, so that ranges on this node are read by another thread.
fn ask_in_background(db: &Db, request: ScanRanges) -> oneshot::Receiver<Result<Answered>> {
    let (shared, (reply, answer)) = (db.clone(), oneshot::channel());
    db.env().spawn(Box::pin(async move { drop(reply.send(ask(&shared, request).await)) }));
    answer
}

fn overlay(rows: Vec<Row>, writes: &Writes, range: &KeyRange, reverse: bool) -> Vec<Row> {
    if writes.count == 0 {
        return rows;
    }
    let mut own = writes.in_range(range).peekable();
    if own.peek().is_none() {
        return rows;
    }
    let mut merged: BTreeMap<_, _> = rows.into_iter().collect();
    for (key, value) in own {
        match value {
            Some(value) => merged.insert(key, value),
            None => merged.remove(&key),
        };
    }
    if reverse { merged.into_iter().rev().collect() } else { merged.into_iter().collect() }
}
