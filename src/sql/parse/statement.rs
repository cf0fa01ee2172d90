//! The statements that Henge knows. Queries and most DDL keep sqlparser's tree.

use sqlparser::ast::{self, ColumnDef, Expr, Ident, ObjectName, SequenceOptions};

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
pub enum Ddl {
    /// The paper's spelling arrives as the standard one: `required` is NOT NULL, `repeated` is an array,
    /// and a trailing PRIMARY KEY is among the constraints.
    CreateTable {
        table: Box<ast::CreateTable>,
        grouping: Grouping,
        borrowed: BorrowedColumns,
    },
    /// STORING arrives in `index.include`.
    CreateIndex {
        index: Box<ast::CreateIndex>,
        scope: Option<IndexScope>,
    },
    CreateQueue {
        name: ObjectName,
        if_not_exists: bool,
        columns: Vec<ColumnDef>,
        key: GroupKeyClause,
    },
    /// Options are in lower case, each with its value.
    /// `ALTER TABLE ... ADD` a primary key or unique constraint that has a WITH list.
    AddKey {
        table: ObjectName,
        key: Box<ast::TableConstraint>,
        options: Vec<Expr>,
    },
    CreateDatabase {
        name: Ident,
        options: Vec<(String, String)>,
    },
    Drop {
        kind: ObjectKind,
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    AlterIdentity {
        table: ObjectName,
        if_exists: bool,
        column: Ident,
        change: IdentityChange,
    },
    CommentOnConstraint {
        table: ObjectName,
        name: Ident,
        comment: Option<String>,
    },
    /// Of two options of a kind, the later one counts.
    CreateRole {
        name: Ident,
        options: Vec<ast::RoleOption>,
        memberships: Vec<Membership>,
    },
    Membership(Membership),
    /// Drops the temporary schemas with these names, if they exist. SQL has no words for it but DISCARD TEMP.
    DropTemporary(Vec<String>),
    Collation(super::CollationDdl),
    Extension(super::ExtensionStatement),
    Type(Box<super::TypeStatement>),
    Security(super::SecurityDdl),
    View(super::ViewDdl),
    /// `restart` is `Some(None)` for a bare RESTART.
    AlterSequence {
        name: ObjectName,
        if_exists: bool,
        options: Vec<SequenceOptions>,
        restart: Option<Option<Expr>>,
    },
    /// ALTER of a sequence, view, index, database or schema that only names, moves or gives it away.
    AlterObject {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        change: ObjectChange,
    },
    Routine(Box<super::RoutineDdl>),
    Adjust {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        change: super::Adjustment,
    },
    /// The actions of one ALTER TABLE, or a CREATE SCHEMA and then what it holds.
    Several(Vec<Ddl>),
    /// A statement that has nothing to do.
    Needless {
        tag: String,
        notice: String,
    },
    /// Anything else that sqlparser reads, whether or not Henge implements it.
    Standard(Box<ast::Statement>),
}

/// What CREATE TABLE says of the columns that it does not define itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BorrowedColumns {
    pub likes: Vec<TableLike>,
    /// The names that the leading columns of AS SELECT are to have.
    pub names: Vec<Ident>,
}

/// `LIKE model [INCLUDING ...]`
#[derive(Clone, Debug, PartialEq)]
pub struct TableLike {
    pub model: ObjectName,
    /// How many column definitions come before it.
    pub place: usize,
    pub included: Vec<LikeOption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LikeOption {
    Comments,
    Constraints,
    Defaults,
    Generated,
    Identity,
    Indexes,
}

/// The entity-group clauses of CREATE TABLE.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grouping {
    pub root: bool,
    pub in_table: Option<ObjectName>,
    pub key: Option<GroupKeyClause>,
    /// ON DELETE CASCADE as a clause of its own.
    pub cascade: bool,
}

/// `ENTITY GROUP KEY (columns) REFERENCES root [ON DELETE CASCADE]`
#[derive(Clone, Debug, PartialEq)]
pub struct GroupKeyClause {
    pub columns: Vec<Ident>,
    pub root: ObjectName,
    pub cascade: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexScope {
    Local,
    Global,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
    Queue,
    Sequence,
    View,
    MaterializedView,
    Index,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ObjectChange {
    Rename(Ident),
    Owner(ast::Owner),
    Schema(Ident),
    ResetOptions(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a statement has a few at most")]
pub enum IdentityChange {
    Add { always: bool, sequence: Option<ObjectName>, options: Vec<SequenceOptions> },
    Set { always: Option<bool>, options: Vec<SequenceOptions>, restart: Option<Option<Expr>> },
    Drop { if_exists: bool },
}

/// `GRANT groups TO members`, or its REVOKE. With `admin`, a REVOKE takes only the admin option.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub grant: bool,
    pub groups: Vec<Ident>,
    pub members: Vec<Ident>,
    pub admin: bool,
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
