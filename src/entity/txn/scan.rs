//! Reads by range, a page at a time, with the transaction's own writes laid over them.
//!
//! A span is one range in each shard that it touches. A cursor asks for a page of some of its unread ranges, and keeps
//! the rest of each for later. Only what a page covered joins the read set, so a scan that stops early does not conflict
//! with writes beyond that point. The read time may move between pages. That is safe because every move checks the read
//! set, and so the earlier pages.
//!
//! Shards are hashed, so an ordered scan of a table is a *merge*: it holds a page from every shard, gives out the rows
//! up to the first key that some shard has yet to reach, and then reads on in the shards that are furthest behind.

use super::writes::spilled_row;
use super::{State, Txn, Writes, restartable};
use crate::Db;
use crate::serve::{Page, RangeRead, Reduced, Refusal, ScanRanges};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Result, Timestamp};
use henge_storage::{GroupKey, Key, KeyRange, Span};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;
use tokio::sync::oneshot;

const FIRST_PAGE_ROWS: usize = 128;
const PAGE_ROWS_MAX: usize = 2048;

/// An ordered scan holds a page from every shard at once.
const MERGED_PAGE_ROWS_MAX: usize = 256;

/// A page takes in about this much of the writes that were spilled, for each row that it was to have.
const SPILLED_BYTES_PER_PAGE_ROW: usize = 2048;

type Row = (Key, Bytes);
type Answered = (ScanRanges, Vec<Page>, Reduced);
/// What the pushdown of each request in a round kept back.
type Reductions = SmallVec<[Reduced; 1]>;
/// What one round of requests gives.
type Round = (Vec<Row>, Reductions);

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
    may_stop_early: bool,
    has_begun: bool,
    /// What is left to read of each shard.
    unread: Vec<KeyRange>,
    /// In a merged scan: shards whose last page has not all been given out, and where that page ended.
    paused: Vec<(Key, KeyRange)>,
    fetched: Vec<Row>,
    spec: Option<Bytes>,
    requests_max: usize,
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
            may_stop_early: scan.rows_expected.is_some(),
            has_begun: false,
            unread,
            paused: Vec::new(),
            fetched: Vec::new(),
            spec: None,
            requests_max: 1,
        }
    }
}

impl Cursor {
    /// Has the replicas pass the rows through a [`Pushdown`](crate::serve::Pushdown), where they can.
    pub fn push_down(&mut self, spec: Option<Bytes>) {
        self.spec = spec;
    }

    /// For a reader that will take every row, in any order: a long scan then makes so many requests at once.
    pub fn allow_parallel_reads(&mut self, requests_max: usize) {
        self.requests_max = if self.is_merged { 1 } else { requests_max.max(1) };
    }

    /// How many requests its next round could share its work among.
    pub fn parallelism(&self) -> usize {
        if self.is_merged || !self.has_begun { 1 } else { self.unread.len().max(1) }
    }

    /// The next rows, or `None` at the end. A page is never empty.
    pub fn next_page(&mut self) -> BoxFuture<'_, Result<Option<Vec<Row>>>> {
        Box::pin(async move {
            while let Some((rows, _)) = self.next_answer().await? {
                if !rows.is_empty() {
                    return Ok(Some(rows));
                }
            }
            Ok(None)
        })
    }

    /// The rows, perhaps none, that one more round of requests makes ready, and what their pushdowns kept back.
    pub fn next_answer(&mut self) -> BoxFuture<'_, Result<Option<Round>>> {
        Box::pin(async move {
            if self.unread.is_empty() {
                return Ok(None);
            }
            let requests_max = if self.has_begun { self.requests_max } else { 1 };
            // Local pages never wait, and a long scan must let other tasks run.
            if self.has_begun {
                tokio::task::yield_now().await;
            }
            self.has_begun = true;
            let reduced = self.fetch(requests_max).await?;

            // A merge can give out nothing until it has heard from every shard.
            if self.is_merged && !self.unread.is_empty() {
                return Ok(Some((Vec::new(), reduced)));
            }
            self.page_rows = (self.page_rows * 2).min(PAGE_ROWS_MAX);
            let rows = if self.is_merged { self.merge() } else { std::mem::take(&mut self.fetched) };
            Ok(Some((rows, reduced)))
        })
    }

    /// Shares the unread ranges among some requests, and takes in their answers.
    async fn fetch(&mut self, requests_max: usize) -> Result<Reductions> {
        let txn = self.txn.clone();
        let time = txn.time_for(self.group.as_ref(), self.unread.iter().map(KeyRange::shard)).await?;
        let as_of = if time.at == Timestamp::MAX { self.applied_through() } else { time.at };

        let parts = self.first_parts();
        let share = self.unread.len().div_ceil(requests_max);
        let request_for = |ranges: &[KeyRange]| ScanRanges {
            ranges: ranges.to_vec(),
            group: self.group.clone(),
            reverse: self.reverse,
            time,
            rows_max: if self.is_merged { self.page_rows.min(MERGED_PAGE_ROWS_MAX) } else { self.page_rows },
            per_range: self.is_merged,
            spec: self.spec.clone(),
        };
        let (first, others) = parts.as_ref().unwrap_or(&self.unread).split_at(share);
        let others: Vec<_> =
            others.chunks(share).map(|ranges| ask_in_background(txn.db(), request_for(ranges))).collect();
        let mut answers: SmallVec<[_; 1]> = smallvec![ask(txn.db(), request_for(first)).await?];
        for answer in others {
            answers.push(answer.await.map_err(|_| restartable(Refusal::NotReady))??);
        }

        let mut wholes = std::mem::take(&mut self.unread).into_iter();
        let state = &mut *txn.state();
        let mut reductions = Reductions::new();
        for (request, pages, reduced) in answers {
            assert!(pages.len() <= request.ranges.len(), "a replica sends at most one page of each range");
            let mut pages = pages.into_iter();
            for (asked, whole) in request.ranges.into_iter().zip(&mut wholes) {
                match pages.next() {
                    Some(page) => self.take_page(state, [asked, whole], page, reduced.rows, as_of)?,
                    None => self.unread.push(whole),
                }
            }
            reductions.push(reduced);
        }
        txn.check_size(state)?;
        Ok(reductions)
    }

    /// A range may hold any number of the transaction's own rows, so only a part of it is asked for. That keeps spilled
    /// rows within memory, and spares a reader of the first few rows the cost of all that are buffered.
    fn first_parts(&self) -> Option<Vec<KeyRange>> {
        let Self { writes, reverse, page_rows, unread, .. } = self;
        let cuts_buffered = self.may_stop_early && writes.count > *page_rows;
        if !cuts_buffered && writes.spilled.is_empty() {
            return None;
        }
        let bytes_max = (page_rows * SPILLED_BYTES_PER_PAGE_ROW / unread.len()).min(self.txn.spill_bytes());
        let rows_max = if self.is_merged { *page_rows } else { page_rows.div_ceil(unread.len()) };
        let first_part = |range: &KeyRange| {
            let part = writes.spilled.first_part(range, *reverse, bytes_max);
            if cuts_buffered { writes.first_part(part, *reverse, rows_max) } else { part }
        };
        Some(unread.iter().map(first_part).collect())
    }

    /// An inconsistent scan has no time of its own. It misses no write up to the one returned, so it holds for as long
    /// as no later write is in its range. Of another replica group that is not known, which `MAX` stands for.
    fn applied_through(&self) -> Timestamp {
        let db = self.txn.db();
        let is_local = self.unread.iter().all(|range| db.holds(range.shard()));
        if is_local { db.replica().inspect(|state| state.snapshot_time()) } else { Timestamp::MAX }
    }

    /// Adds a page to the read set and to `fetched`, and puts back what it left unread of the whole range.
    fn take_page(
        &mut self,
        state: &mut State,
        [mut range, whole]: [KeyRange; 2],
        Page { rows, rest }: Page,
        rows_pushed_down: usize,
        as_of: Timestamp,
    ) -> Result<()> {
        if let Some(rest) = &rest {
            range = range.without(rest, self.reverse);
        }
        let rest = (rest.is_some() || range != whole).then(|| whole.without(&range, !self.reverse));

        let (count, bytes) = (rows.len(), rows.iter().map(|(_, row)| row.len()).sum());
        let rows = overlay(rows, &self.writes, &range, self.reverse)?;
        if self.txn.tracks_reads(&state.time) {
            state.row_sizes.note(range.table, bytes, count);
            let (group, footprint) = (self.group.clone(), self.txn.footprint.as_deref().cloned().unwrap_or_default());
            self.txn.note_range(state, RangeRead { range, group, as_of, rows: count + rows_pushed_down, footprint });
        }

        match rest {
            Some(rest) if self.is_merged => {
                self.paused.push((Key::from_bytes(if self.reverse { &rest.end } else { &rest.start }), rest));
            }
            rest => self.unread.extend(rest),
        }
        if self.fetched.is_empty() {
            self.fetched = rows;
        } else {
            self.fetched.extend(rows);
        }
        Ok(())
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

/// The rows of `range` as the transaction's own writes leave them.
fn overlay(rows: Vec<Row>, writes: &Writes, range: &KeyRange, reverse: bool) -> Result<Vec<Row>> {
    if writes.is_empty() {
        return Ok(rows);
    }
    // A key's newest write comes last.
    let mut own = Vec::new();
    if !writes.spilled.is_empty() {
        writes.spilled.visit(range, |key, value| own.push((key, spilled_row(&value))))?;
    }
    own.extend(writes.in_range(range));
    if own.is_empty() {
        return Ok(rows);
    }

    if !writes.spilled.is_empty() {
        // Collecting keeps the last value of each key.
        own = Vec::from_iter(BTreeMap::from_iter(own));
    }
    if reverse {
        own.reverse();
    }

    let (mut merged, mut stored) = (Vec::with_capacity(rows.len()), rows.into_iter().peekable());
    for (key, value) in own {
        let is_reached = |(other, _): &Row| if reverse { *other >= key } else { *other <= key };
        merged.extend(std::iter::from_fn(|| stored.next_if(is_reached)).filter(|(other, _)| *other != key));
        merged.extend(value.map(|value| (key, value)));
    }
    merged.extend(stored);
    Ok(merged)
}
