//! The relational steps that keep their form from binding through to execution.

use super::{ColumnRef, Expr, KeyPath, TableRules};
use crate::functions::{Aggregate, SetFunction};
use crate::system::VirtualTable;

use henge_base::{Error, Oid};
use henge_catalog::Table;
use henge_value::KeyOrder;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A column, and the expression that gives its value.
pub type Definition = (ColumnRef, Expr);

#[derive(Clone)]
pub enum Step {
    Values {
        rows: Vec<Vec<Expr>>,
        columns: Vec<ColumnRef>,
    },
    Virtual {
        table: &'static VirtualTable,
        columns: Vec<ColumnRef>,
    },
    /// The rows of a WITH query, which is run once for all its readers.
    Shared {
        id: usize,
        name: String,
        arguments: Vec<Expr>,
        columns: Vec<ColumnRef>,
        volatile: bool,
    },
    /// The rows that the last round of a recursive query added, which `rows` gives as an array of arrays.
    Working {
        rows: Expr,
        columns: Vec<ColumnRef>,
    },
    Filter(Vec<Expr>),
    /// Adds columns to each row.
    Compute(Vec<Definition>),
    /// Makes rows of exactly these columns.
    Project(Vec<Definition>),
    /// Repeats each row for the results of set-returning functions, which advance in step.
    Expand {
        calls: Vec<SetCall>,
        ordinality: Option<ColumnRef>,
    },
    Aggregate(Aggregation),
    /// Its input is sorted by partition, then by order.
    Window(Window),
    Sort(Vec<SortKey>),
    /// Keeps the first row for each value of the keys.
    Distinct(Vec<Expr>),
    /// With `ties`, rows that equal the last one in those keys come too.
    Limit {
        count: Option<Expr>,
        offset: Option<Expr>,
        ties: Vec<Expr>,
    },
    Lock(RowLock),
    /// Its inputs are `Project`s, here and in the next two.
    Append(Vec<ColumnRef>),
    /// INTERSECT if `keep_matches`, or else EXCEPT.
    Match {
        keep_matches: bool,
        all: bool,
        columns: Vec<ColumnRef>,
    },
    /// Runs its second input again and again, with the newest rows in `working`.
    Recursive {
        working: ColumnRef,
        all: bool,
        columns: Vec<ColumnRef>,
    },
    Write(Box<Write>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub order: KeyOrder,
}

#[derive(Clone)]
pub struct SetCall {
    pub function: SetFunction,
    pub arguments: Vec<Expr>,
    pub columns: Vec<ColumnRef>,
}

#[derive(Clone, Default)]
pub struct Aggregation {
    pub keys: Vec<Definition>,
    pub calls: Vec<(ColumnRef, AggregateCall)>,
    pub sets: Option<GroupingSets>,
}

#[derive(Clone)]
pub struct GroupingSets {
    /// For each set, whether it groups by each key. The others are NULL.
    pub members: Vec<Vec<bool>>,
    /// Holds the number of a row's set.
    pub column: ColumnRef,
}

#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub function: Aggregate,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
}

impl AggregateCall {
    /// What it computes from each row: its sort keys, and then its arguments.
    pub fn inputs(&self) -> impl Iterator<Item = &Expr> {
        self.order.iter().map(|key| &key.expr).chain(&self.arguments)
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.arguments.iter().chain(&self.filter).chain(self.order.iter().map(|key| &key.expr))
    }
}

#[derive(Clone)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

#[derive(Clone)]
pub struct WindowCall {
    pub column: ColumnRef,
    pub function: WindowFunction,
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: crate::parse::Exclusion,
}

#[derive(Clone)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Aggregate(Aggregate),
}

#[derive(Clone)]
pub enum FrameBound {
    Unbounded,
    /// So many rows or peer groups away from the current one.
    Count {
        offset: Expr,
        following: bool,
        groups: bool,
    },
    /// Where the sort key reaches `limit`, which is computed from the current row's.
    Range {
        key: Expr,
        limit: Expr,
        following: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Wait,
    NoWait,
    SkipLocked,
}

#[derive(Clone)]
pub struct RowLock {
    pub table: Arc<Table>,
    pub key: Vec<Expr>,
    pub mode: LockMode,
    /// The keys by which children refer to the row, each with its values. New children must wait for the lock.
    pub referred: Vec<(Arc<KeyPath>, Vec<Expr>)>,
}

/// INSERT, UPDATE, DELETE or MERGE. It adds the row written to each input row.
#[derive(Clone)]
pub struct Write {
    pub table: Arc<Table>,
    pub rules: Arc<TableRules>,
    pub action: Action,
    /// Those of the table. With ON CONFLICT DO UPDATE, one more says whether the row was updated.
    pub columns: Vec<ColumnRef>,
    pub returning: bool,
    pub checks: Vec<RowCheck>,
}

/// A condition that a policy or a view sets on a row, which it sees as `Write::columns`.
#[derive(Clone)]
pub struct RowCheck {
    pub stage: CheckedRow,
    pub condition: Expr,
    /// The statement's error, unless the condition is true.
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckedRow {
    /// Before it is inserted, and before any conflict is looked for.
    Proposed,
    /// The row in the way, before the WHERE of ON CONFLICT sees it.
    Conflicting,
    /// The same row, once it has passed that WHERE.
    Overwritten,
    /// The row that MERGE has matched, before it is updated or deleted.
    Matched(henge_catalog::Privilege),
    /// Before it replaces another.
    Updated,
    /// Once it has been inserted or updated, and has passed the table's constraints.
    Written,
}

#[derive(Clone)]
pub enum Action {
    /// The input has the table's columns.
    Insert(Option<OnConflict>),
    Update {
        old: Vec<Expr>,
        assignments: Vec<Assignment>,
    },
    Delete {
        old: Vec<Expr>,
    },
    Merge(Merge),
}

#[derive(Clone)]
pub struct Merge {
    /// The target's row, which is all NULL where the source's has no match.
    pub old: Vec<Expr>,
    pub clauses: Vec<MergeClause>,
}

#[derive(Clone)]
pub struct MergeClause {
    pub when_matched: bool,
    pub conditions: Vec<Expr>,
    pub action: MergeAction,
}

#[derive(Clone)]
pub enum MergeAction {
    Insert(Vec<Expr>),
    Update(Vec<Assignment>),
    Delete,
    Nothing,
}

/// A position in the table's row, and its new value.
pub type Assignment = (usize, Expr);

/// Its expressions see the proposed row as the input, and the row in the way as `Write::columns`.
#[derive(Clone)]
pub struct OnConflict {
    /// The unique indexes to check. With none, all are.
    pub arbiters: Vec<Oid>,
    /// With none, the proposed row is dropped.
    pub assignments: Vec<Assignment>,
    pub filter: Option<Expr>,
}

/// Defines a walk over a step's expressions, once for `&` and once for `&mut`.
macro_rules! expressions {
    ($name:ident, $iter:ident $(, $mutable:tt)?) => {
        pub fn $name(&$($mutable)? self) -> Vec<&$($mutable)? Expr> {
            let mut all: Vec<&$($mutable)? Expr> = Vec::new();
            match self {
                Self::Virtual { .. } | Self::Append(_) | Self::Match { .. } | Self::Recursive { .. } => {}
                Self::Values { rows, .. } => all.extend(rows.$iter().flatten()),
                Self::Working { rows, .. } => all.push(rows),
                Self::Shared { arguments: list, .. }
                | Self::Filter(list)
                | Self::Distinct(list) => all.extend(list),
                Self::Lock(RowLock { key, referred, .. }) => {
                    all.extend(key.$iter().chain(referred.$iter().flat_map(|(_, values)| values)));
                }
                Self::Compute(items) | Self::Project(items) => all.extend(items.$iter().map(|(_, expr)| expr)),
                Self::Expand { calls, .. } => all.extend(calls.$iter().flat_map(|SetCall { arguments, .. }| arguments)),
                Self::Sort(keys) => all.extend(keys.$iter().map(|SortKey { expr, .. }| expr)),
                Self::Limit { count, offset, ties } => all.extend(count.$iter().chain(offset).chain(ties)),
                Self::Aggregate(Aggregation { keys, calls, .. }) => {
                    all.extend(keys.$iter().map(|(_, expr)| expr));
                    for (_, AggregateCall { arguments, filter, order, .. }) in calls {
                        all.extend(arguments.$iter().chain(filter));
                        all.extend(order.$iter().map(|SortKey { expr, .. }| expr));
                    }
                }
                Self::Window(Window { partition, order, calls }) => {
                    all.extend(partition.$iter().chain(order.$iter().map(|SortKey { expr, .. }| expr)));
                    for WindowCall { arguments, filter, start, end, .. } in calls {
                        all.extend(arguments.$iter().chain(filter));
                        for bound in [start, end] {
                            match bound {
                                FrameBound::Unbounded => {}
                                FrameBound::Count { offset, .. } => all.push(offset),
                                FrameBound::Range { key, limit, .. } => all.extend([key, limit]),
                            }
                        }
                    }
                }
                Self::Write(write) => {
                    let Write { action, checks, .. } = &$($mutable)? **write;
                    all.extend(checks.$iter().map(|RowCheck { condition, .. }| condition));
                    match action {
                        Action::Insert(None) => {}
                        Action::Insert(Some(OnConflict { assignments, filter, .. })) => {
                            all.extend(assignments.$iter().map(|(_, expr)| expr).chain(filter));
                        }
                        Action::Update { old, assignments } => {
                            all.extend(assignments.$iter().map(|(_, expr)| expr).chain(old));
                        }
                        Action::Delete { old } => all.extend(old),
                        Action::Merge(Merge { old, clauses }) => {
                            all.extend(old);
                            for MergeClause { conditions, action, .. } in clauses {
                                all.extend(conditions);
                                match action {
                                    MergeAction::Insert(row) => all.extend(row),
                                    MergeAction::Update(list) => all.extend(list.$iter().map(|(_, expr)| expr)),
                                    MergeAction::Delete | MergeAction::Nothing => {}
                                }
                            }
                        }
                    }
                }
            }
            all
        }
    };
}

impl Step {
    expressions!(expressions, iter);
    expressions!(expressions_mut, iter_mut, mut);

    /// The columns that it makes.
    pub fn own_columns(&self) -> Vec<ColumnRef> {
        match self {
            Self::Values { columns, .. }
            | Self::Virtual { columns, .. }
            | Self::Shared { columns, .. }
            | Self::Working { columns, .. }
            | Self::Append(columns)
            | Self::Match { columns, .. }
            | Self::Recursive { columns, .. } => columns.clone(),
            Self::Write(write) => write.columns.clone(),
            Self::Compute(items) | Self::Project(items) => items.iter().map(|(column, _)| *column).collect(),
            Self::Expand { calls, ordinality } => {
                calls.iter().flat_map(|call| &call.columns).chain(ordinality).copied().collect()
            }
            Self::Aggregate(Aggregation { keys, calls, sets }) => {
                let keys = keys.iter().map(|(column, _)| *column).chain(sets.as_ref().map(|sets| sets.column));
                keys.chain(calls.iter().map(|(column, _)| *column)).collect()
            }
            Self::Window(window) => window.calls.iter().map(|call| call.column).collect(),
            Self::Filter(_) | Self::Sort(_) | Self::Distinct(_) | Self::Limit { .. } | Self::Lock(_) => Vec::new(),
        }
    }

    /// Whether its rows begin with the columns of its input.
    pub fn keeps_input(&self) -> bool {
        !matches!(
            self,
            Self::Project(_) | Self::Aggregate(_) | Self::Append(_) | Self::Match { .. } | Self::Recursive { .. }
        )
    }
}
