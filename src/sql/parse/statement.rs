//! The statements that Henge knows. Queries keep sqlparser's tree.

use super::Ddl;
use sqlparser::ast::{self, Expr, Ident, ObjectName};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// SELECT, VALUES, INSERT, UPDATE, DELETE, MERGE or EXPLAIN.
    Query(Box<ast::Statement>),
    Ddl(Box<Ddl>),
    Copy(Box<Copy>),
    Undo(Box<Undo>),
    Command(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Undo {
    /// `ERASE ENTITY GROUP root (key)`
    Erase { root: ObjectName, key: Vec<Expr> },
    /// `RESTORE ENTITY GROUP root (key) TO ...`
    Restore { root: ObjectName, key: Vec<Expr>, to: RestorePoint },
    /// `REVERT TRANSACTION id`
    Revert { transaction: Expr },
}

#[derive(Clone, Debug, PartialEq)]
pub enum RestorePoint {
    Position(Expr),
    Timestamp(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    pub target: CopyTarget,
    /// Both syntaxes arrive in the parenthesized form.
    pub options: Vec<(String, OptionValue)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CopyTarget {
    /// FROM STDIN.
    Into { table: ObjectName, columns: Vec<Ident>, filter: Option<Box<Expr>> },
    /// A query TO STDOUT.
    OutOf(Box<ast::Statement>),
    /// A table or view TO STDOUT. Which columns that means depends on the catalog.
    OutOfRelation { relation: ObjectName, columns: Vec<Ident> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    Absent,
    Text(String),
    Columns(Vec<String>),
    AllColumns,
}

/// A statement that acts on the session.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Begin {
        modes: TransactionModes,
        tag: &'static str,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetTransaction(TransactionModes),
    SetSessionCharacteristics(TransactionModes),
    /// No names means ALL.
    SetConstraints {
        names: Vec<ObjectName>,
        deferred: bool,
    },
    /// No values means DEFAULT.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    /// `None` means ALL, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    Deallocate(Option<String>),
    Close(Option<String>),
    Prepare {
        name: String,
        types: Vec<ast::DataType>,
        query: Box<ast::Statement>,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    Declare {
        name: String,
        hold: bool,
        binary: bool,
        /// `None` unless it says SCROLL or NO SCROLL.
        scroll: Option<bool>,
        query: Box<ast::Statement>,
    },
    /// FETCH, or MOVE if the rows are skipped.
    Fetch {
        cursor: String,
        movement: Movement,
        skip: bool,
    },
    Discard(Discard),
    /// VACUUM, ANALYZE, CLUSTER or CHECKPOINT. The last two are no work for Henge.
    Maintain {
        analyzes: bool,
        tag: &'static str,
        /// Each with the columns named, though all are analyzed.
        tables: Vec<(ObjectName, Vec<String>)>,
        /// The one that CLUSTER names.
        index: Option<String>,
    },
    Lock(TableLock),
    /// With its code.
    Do(String),
    Listen(String),
    Unlisten(Option<String>),
    Notify {
        channel: String,
        payload: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableLock {
    pub tables: Vec<ObjectName>,
    /// The mode is SHARE or stronger.
    pub excludes_writers: bool,
    /// A role needs one of these on each table.
    pub privileges: &'static [henge_catalog::Privilege],
    pub nowait: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransactionModes {
    pub isolation: Option<&'static str>,
    pub read_only: Option<bool>,
    pub deferrable: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temporary,
}

/// Where FETCH or MOVE takes a cursor. The first two pass rows, and the others give only the one that they reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Movement {
    Forward(i64),
    Backward(i64),
    /// A negative number counts from the end.
    Absolute(i64),
    Relative(i64),
}
