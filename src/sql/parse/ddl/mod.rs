//! The tree and the grammar of statements that change the catalog.
//!
//! Both are Henge's own, and follow PostgreSQL's. sqlparser reads only the names, types, expressions and queries within
//! a statement. Clauses that say how PostgreSQL should store something change no result, and are read and dropped.

mod adjustment;
mod alter_table;
mod collation;
mod column;
mod constraint;
mod extensions;
mod grant;
mod index;
mod object;
mod role;
mod routine;
mod schema;
mod security;
mod sequence;
mod storage;
mod table;
mod trigger;
mod types;
mod view;

pub use adjustment::Adjustment;
pub use alter_table::{AlterTable, ColumnChange, TableAction};
pub use collation::{CollationDdl, CollationDefinition};
pub use column::{ColumnClause, ColumnDefinition};
pub use constraint::{
    ConstraintDefinition, ConstraintRule, ExclusionDefinition, ForeignKeyDefinition, KeyDefinition, Timing,
};
pub use extensions::ExtensionStatement;
pub use grant::{GrantedObjects, PrivilegeChange, PrivilegeStatement};
pub use index::{CreateIndex, IndexKey, IndexScope, IndexedValue, key_label};
pub use object::{CommentSubject, ObjectChange, ObjectKind, Truncate};
pub use role::{Membership, RoleDdl, RoleOption, SettingChange, StoredSetting};
pub use routine::{
    AggregateOption, CreateRoutine, ParameterSyntax, RoutineDdl, RoutineName, RoutineOption, TypeSyntax,
};
pub(super) use routine::{code_block, routine_name};
pub use schema::CreateSchema;
pub(super) use schema::schema_with_elements;
pub use security::{PolicyClauses, PolicyName, SecurityDdl};
pub use sequence::{IdentityChange, IdentityDefinition, SequenceOption};
pub use storage::Parameter;
pub use table::{CreateQueue, CreateTable, GroupKeyClause, Grouping, LikeOption, OnCommit, TableLike, TableSource};
pub use trigger::{CreateTrigger, TriggerAction, TriggerDdl};
pub use types::{AttributeDefinition, AttributeType, TypeAction, TypeChange, TypeStatement};
pub use view::{CreateView, ViewChange, ViewDdl};

use super::lacking;
use super::words::{Parsed, Words};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub enum Ddl {
    CreateTable(Box<CreateTable>),
    CreateQueue(Box<CreateQueue>),
    CreateIndex(Box<CreateIndex>),
    CreateSchema(CreateSchema),
    /// Options are in lower case, each with its value.
    CreateDatabase {
        name: Ident,
        options: Vec<(String, String)>,
    },
    CreateSequence {
        name: ObjectName,
        if_not_exists: bool,
        options: Vec<SequenceOption>,
    },
    AlterTable(AlterTable),
    AlterSequence {
        name: ObjectName,
        if_exists: bool,
        options: Vec<SequenceOption>,
    },
    /// ALTER of a sequence, view, index, queue, database or schema that only names, moves or gives it away.
    AlterObject {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        change: ObjectChange,
    },
    /// Of an index, a sequence or a materialized view.
    Adjust {
        kind: ObjectKind,
        name: ObjectName,
        if_exists: bool,
        change: Adjustment,
    },
    Drop {
        kind: ObjectKind,
        names: Vec<ObjectName>,
        if_exists: bool,
        cascade: bool,
    },
    /// Drops the temporary schemas with these names, if they exist. SQL has no words for it but DISCARD TEMP.
    DropTemporary(Vec<String>),
    Truncate(Truncate),
    Comment(CommentSubject, Option<String>),
    Role(RoleDdl),
    Privileges(PrivilegeStatement),
    Collation(CollationDdl),
    Extension(ExtensionStatement),
    Type(Box<TypeStatement>),
    Security(SecurityDdl),
    View(ViewDdl),
    Routine(Box<RoutineDdl>),
    /// A statement that has nothing to do.
    Needless {
        tag: String,
        notice: String,
    },
}

/// Reads one of its own statements, or gives `None`.
type Grammar = fn(&mut Parser) -> Parsed<Option<Ddl>>;

/// Where two statements begin alike, the grammar of the more particular one comes first.
const GRAMMARS: &[Grammar] = &[
    adjustment::needless_statement,
    |parser| lacking::refuse_statement(parser).map(|()| None),
    table::create_table,
    table::create_queue,
    index::create_index,
    alter_table::alter_table,
    adjustment::adjustment,
    sequence::create_sequence,
    schema::create_schema,
    schema::create_database,
    |parser| Ok(view::view_statement(parser)?.map(Ddl::View)),
    |parser| Ok(routine::routine_statement(parser)?.map(|statement| Ddl::Routine(Box::new(statement)))),
    |parser| Ok(collation::collation_statement(parser)?.map(Ddl::Collation)),
    |parser| Ok(extensions::extension_statement(parser)?.map(Ddl::Extension)),
    |parser| Ok(types::type_statement(parser)?.map(|statement| Ddl::Type(Box::new(statement)))),
    |parser| Ok(security::security(parser)?.map(Ddl::Security)),
    |parser| Ok(role::role_statement(parser)?.map(Ddl::Role)),
    grant::privilege_statement,
    object::object_statement,
];

pub(super) fn definition(parser: &mut Parser) -> Parsed<Ddl> {
    let start = parser.index();
    for grammar in GRAMMARS {
        match grammar(parser)? {
            Some(statement) => return Ok(statement),
            None => parser.rewind_to(start),
        }
    }

    // The verb is one that Henge knows, so the mistake lies after it.
    if parser.eat_any(&["create or replace", "comment on"]).is_none() {
        parser.advance_token();
    }
    parser.unexpected("a kind of object")
}
