//! What operators cost, given how many rows they handle. The unit is reading one narrow row in a scan.
//!
//! Costs need only rank plans. A scan that is not confined to one entity group opens every shard, so a key beats it
//! even on the smallest table. That also keeps small the read sets on which transactions conflict.

use super::facts::{Facts, Want};

/// Reading one key, among others in a batch.
const GET_COST: f64 = 6.0;
/// The same, where the keys are of one entity group, and so lie together.
const LOCAL_GET_COST: f64 = 3.5;
const OPEN_GROUP_COST: f64 = 12.0;
const OPEN_TABLE_COST: f64 = 250.0;
/// A round trip to another replica group.
const REQUEST_COST: f64 = 400.0;
const KEYS_PER_REQUEST: f64 = 256.0;
/// A row of this size costs twice as much to read as a narrow one.
const WIDE_ROW_BYTES: f64 = 1000.0;
/// Starting the inner side of a loop again.
const RESTART_COST: f64 = 3.0;
/// For each row that is kept in a sort or a hash table.
pub const HOLD_COST: f64 = 2.0;
/// For each row that is looked up in a hash table, or among the first of a sort.
pub const PROBE_COST: f64 = 0.6;
/// For each row that is merely handled.
pub const ROW_COST: f64 = 0.2;
/// The rows that a LIMIT waits for are seldom spread evenly, so it is expected to read this many times its share.
const LIMIT_MARGIN: f64 = 2.0;
/// Products of estimates stay far from infinity.
pub const ROWS_MAX: f64 = 1e30;

/// For one run of a plan.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub rows: f64,
    pub cost: f64,
    /// The part of the cost that comes before the first row.
    pub startup: f64,
}

impl Estimate {
    /// The cost of only the first `rows`, or of all.
    pub fn cost_of_first(self, rows: Option<f64>) -> f64 {
        let share = rows.map_or(1.0, |rows| (LIMIT_MARGIN * rows / self.rows.max(1.0)).min(1.0));
        self.startup + (self.cost - self.startup) * share
    }

    /// The cost of getting what is wanted, with a sort if need be.
    pub fn score(self, facts: Facts, want: Want<'_>) -> f64 {
        if facts.satisfy(want) { self.cost_of_first(want.rows) } else { self.cost + sort(self.rows, want.rows) }
    }

    /// After a step that passes rows on as they come.
    pub fn streamed(self, rows: f64, cost: f64) -> Self {
        Self { rows: rows.clamp(1.0, ROWS_MAX), cost: self.cost + cost, startup: self.startup }
    }

    /// After a step that gives nothing until it has all its input.
    pub fn blocked(self, rows: f64, cost: f64) -> Self {
        Self { startup: self.cost + cost, ..self.streamed(rows, cost) }
    }
}

/// Sorting `rows`, of which perhaps only the `first` are kept.
pub fn sort(rows: f64, first: Option<f64>) -> f64 {
    let kept = first.map_or(rows, |first| first.min(rows));
    rows * (PROBE_COST + 0.1 * kept.max(2.0).log2()) + kept * HOLD_COST
}

/// How a scan reaches its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Key,
    Group,
    Table,
}

pub struct ScanWork {
    pub opening: Opening,
    /// How many keys or spans it opens.
    pub spans: f64,
    /// The rows or index entries that it reads.
    pub read: f64,
    /// Whether each entry's row is then read from the table.
    pub fetches: bool,
    /// Whether those rows are in their entries' entity group.
    pub is_local: bool,
    /// The size of a row, or 0 if it reads only entries.
    pub row_bytes: f64,
}

impl ScanWork {
    /// Its cost before the first row, and in all. `remote_share` of its requests go to other replica groups.
    pub fn costs(&self, remote_share: f64) -> (f64, f64) {
        let request = remote_share * REQUEST_COST * if self.fetches { 2.0 } else { 1.0 };
        let (first, further) = match self.opening {
            Opening::Key => (GET_COST + request, GET_COST + request / KEYS_PER_REQUEST),
            Opening::Group => (OPEN_GROUP_COST + request, OPEN_GROUP_COST + request),
            Opening::Table => (OPEN_TABLE_COST + request, OPEN_TABLE_COST + request),
        };
        let get = if self.is_local { LOCAL_GET_COST } else { GET_COST };
        let fetch = if self.fetches { get + request / KEYS_PER_REQUEST } else { 0.0 };
        let each_row = 1.0 + self.row_bytes / WIDE_ROW_BYTES + fetch;
        (first, first + (self.spans - 1.0).max(0.0) * further + self.read * each_row)
    }
}

/// A join that runs `inner` for each row of `outer`, and takes all its rows or only the `first`.
pub fn looped(outer: Estimate, inner: Estimate, first: Option<f64>, rows: f64) -> Estimate {
    let each = RESTART_COST + inner.cost_of_first(first);
    Estimate { startup: outer.startup + inner.startup, ..outer.streamed(rows, outer.rows * each + rows * ROW_COST) }
}

/// A join that reads one key for each row of `outer`, many in a request. It `fetches` if the key is an index's.
pub fn looked_up(outer: Estimate, fetches: bool, remote_share: f64, rows: f64) -> Estimate {
    let (reads, request) = (if fetches { 2.0 } else { 1.0 }, remote_share * REQUEST_COST);
    let each = 1.0 + reads * (GET_COST + request / KEYS_PER_REQUEST);
    let cost = reads * request + outer.rows * each + rows * ROW_COST;
    Estimate { startup: outer.startup + reads * request, ..outer.streamed(rows, cost) }
}

/// A join that puts `held` in a hash table, and tries so many `pairs` as `probing` streams past.
pub fn hashed(probing: Estimate, held: Estimate, pairs: f64, rows: f64) -> Estimate {
    let build = held.cost + held.rows * HOLD_COST;
    let cost = build + probing.rows * PROBE_COST + (pairs + rows) * ROW_COST;
    Estimate { startup: probing.startup + build, ..probing.streamed(rows, cost) }
}
