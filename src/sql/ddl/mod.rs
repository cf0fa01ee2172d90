//! Statements that change the catalog.
//!
//! Each runs in two steps. First it edits a private copy of the catalog, as if no table held any rows. Then
//! `rebuild` compares the copy with the original and does what the difference calls for: it moves tables between
//! entity groups, rewrites rows, fills indexes and validates constraints. Whatever is built goes under fresh storage
//! ids within the statement's transaction, so a commit publishes it whole and a rollback leaves nothing behind.

mod adjustment;
mod adoption;
mod alter;
mod awaited;
mod collation;
mod column;
mod concurrently;
mod constraint;
mod drop;
mod editor;
mod exclusion;
mod extension;
mod gin;
mod grant;
mod grouping;
mod index;
mod like;
mod literals;
mod materialized;
mod namespace;
mod naming;
mod object;
mod options;
mod placement;
mod policy;
mod rebuild;
mod reindex;
mod role;
mod routine;
mod routine_object;
mod routine_uses;
mod security;
mod sequence;
mod settings;
mod shown_sql;
mod stored_sql;
mod table;
mod temporary;
mod trigger;
mod type_text;
mod type_uses;
mod user_type;
mod uses;
mod view;
mod view_options;
mod view_text;

pub use adoption::{declared_child, leads_primary_key, plan_entity_group};
pub use grouping::linked_columns;
pub use routine_object::find_routine;
pub use routine_uses::Site;
pub use shown_sql::{body_statement, view_query, with_extension_schemas};
pub use temporary::end_temporary_tables;
pub use uses::{Uses, uses_of};

use crate::execute::Context;
use crate::parse::{Ddl, ObjectKind, ViewDdl};
use editor::Editor;
use henge_base::{Error, Result};
use sqlparser::ast::{AlterRoleOperation, ObjectType, Statement};

pub struct DdlResult {
    pub tag: String,
    pub notices: Vec<Error>,
}

/// The name of a statement that cannot be part of a larger transaction.
pub fn transaction_rule(ddl: &Ddl) -> Option<&'static str> {
    matches!(ddl, Ddl::CreateIndex { index, .. } if index.concurrently).then_some("CREATE INDEX CONCURRENTLY")
}

pub async fn execute(ddl: &Ddl, context: &Context) -> Result<DdlResult> {
    run(ddl, context).await.map_err(|error| context.session.name_types(error))
}

async fn run(ddl: &Ddl, context: &Context) -> Result<DdlResult> {
    // A schema change reads and rewrites whole tables. TRUNCATE judges each of its own.
    let truncates = matches!(ddl, Ddl::Standard(statement) if matches!(**statement, Statement::Truncate(_)));
    if !truncates && !matches!(ddl, Ddl::DropTemporary(_)) {
        context.session.require_unconfined("change the schema")?;
    }
    if let Ddl::CreateIndex { index, scope } = ddl
        && index.concurrently
    {
        let notices = Box::pin(concurrently::create_index(index, *scope, context)).await?;
        return Ok(DdlResult { tag: "CREATE INDEX".into(), notices });
    }
    let mut editor = Editor::open(context).await?;
    let tag = match ddl {
        Ddl::CreateTable { table, grouping, borrowed } if table.query.is_some() => {
            Box::pin(editor.create_table_as(table, grouping, &borrowed.names)).await?
        }
        Ddl::View(statement) => Box::pin(edit_view(&mut editor, statement)).await?,
        _ => edit(&mut editor, ddl)?,
    };
    editor.check_lifetimes()?;
    if let (Some(caller), Some(_)) = (&context.session.calls.caller, editor.scope().temporary_schema()) {
        caller.keep_temporary_schema().await?;
    }
    let firings = Box::pin(editor.begin_truncating()).await?;
    let new_queues = editor.settle_awaited()?;
    let notices = Box::pin(editor.finish()).await?;
    Box::pin(awaited::refill_queues(&new_queues, context)).await?;
    for firing in firings {
        Box::pin(firing.finish()).await?;
    }
    Ok(DdlResult { tag, notices })
}

/// Returns the command tag.
async fn edit_view(editor: &mut Editor, statement: &ViewDdl) -> Result<String> {
    match statement {
        ViewDdl::CreateMaterialized { view, with_data } => editor.create_materialized(view, *with_data).await,
        ViewDdl::Refresh { name, concurrently, with_data } => {
            editor.refresh(name, *concurrently, *with_data).await.map(|()| "REFRESH MATERIALIZED VIEW".into())
        }
        ViewDdl::Alter { name, if_exists, change } => {
            editor.alter_view(name, *if_exists, change).map(|()| "ALTER VIEW".into())
        }
    }
}

/// Returns the command tag.
fn edit(editor: &mut Editor, ddl: &Ddl) -> Result<String> {
    let (outcome, tag) = match ddl {
        Ddl::CreateTable { table, grouping, borrowed } => {
            (editor.create_table(table, grouping, &borrowed.likes, &[]).map(drop), "CREATE TABLE")
        }
        Ddl::CreateIndex { index, scope } => (editor.create_index(index, *scope).map(drop), "CREATE INDEX"),
        Ddl::CreateQueue { name, if_not_exists, columns, key } => {
            (editor.create_queue(name, *if_not_exists, columns, key), "CREATE QUEUE")
        }
        Ddl::AddKey { table, key, options } => (editor.add_key_with(table, (**key).clone(), options), "ALTER TABLE"),
        Ddl::CreateDatabase { name, options } => (editor.create_database(name, options), "CREATE DATABASE"),
        Ddl::AlterSequence { name, if_exists, options, restart } => {
            (editor.alter_sequence(name, *if_exists, options, restart), "ALTER SEQUENCE")
        }
        Ddl::AlterIdentity { table, if_exists, column, change } => {
            (editor.alter_identity(table, *if_exists, column, change), "ALTER TABLE")
        }
        Ddl::AlterObject { kind, name, if_exists, change } => {
            editor.alter_object(*kind, name, *if_exists, change)?;
            return Ok(format!("ALTER {}", kind.noun().to_uppercase()));
        }
        Ddl::Drop { kind, names, if_exists, cascade } => {
            editor.drop_named(*kind, names, *if_exists, *cascade)?;
            return Ok(format!("DROP {}", kind.noun().to_uppercase()));
        }
        Ddl::CommentOnConstraint { table, name, comment } => {
            (editor.comment_on_constraint(table, name, comment), "COMMENT")
        }
        Ddl::CreateRole { name, options, memberships } => {
            (editor.create_role(name, options, memberships), "CREATE ROLE")
        }
        Ddl::DropTemporary(schemas) => (editor.drop_temporary(schemas), "DISCARD TEMP"),
        Ddl::Membership(change) if change.grant => (editor.change_membership(change), "GRANT ROLE"),
        Ddl::Membership(change) => (editor.change_membership(change), "REVOKE ROLE"),
        Ddl::Collation(statement) => return editor.collation_statement(statement).map(String::from),
        Ddl::Extension(statement) => return editor.extension_statement(statement).map(String::from),
        Ddl::Type(statement) => return editor.type_statement(statement),
        Ddl::Security(statement) => return editor.change_security(statement).map(str::to_owned),
        Ddl::View(_) => return Err(henge_base::err!(INTERNAL_ERROR, "a statement on a view took the wrong path")),
        Ddl::Routine(statement) => return editor.edit_routines(statement),
        Ddl::Adjust { kind, name, if_exists, change } => {
            editor.adjust(*kind, name, *if_exists, change)?;
            return Ok(format!("ALTER {}", kind.noun().to_uppercase()));
        }
        Ddl::Several(parts) => return editor.edit_several(parts),
        Ddl::Needless { tag, notice } => {
            editor.notice(notice.clone());
            return Ok(tag.clone());
        }
        Ddl::Standard(statement) => return edit_standard(editor, statement),
    };
    outcome.map(|()| tag.to_owned())
}

fn edit_standard(editor: &mut Editor, statement: &Statement) -> Result<String> {
    let (outcome, tag) = match statement {
        Statement::AlterTable(alter) => (editor.alter_table(alter), "ALTER TABLE"),
        Statement::Truncate(truncate) => (editor.truncate(truncate), "TRUNCATE TABLE"),
        Statement::CreateView(view) => (editor.create_view(view), "CREATE VIEW"),

        Statement::CreateSequence { temporary: false, if_not_exists, name, sequence_options } => {
            (editor.create_sequence(name, *if_not_exists, sequence_options), "CREATE SEQUENCE")
        }
        Statement::CreateSchema {
            schema_name,
            if_not_exists,
            or_replace: false,
            with: None,
            options: None,
            default_collate_spec: None,
            clone: None,
        } => (editor.create_schema(schema_name, *if_not_exists), "CREATE SCHEMA"),
        Statement::Comment { object_type, object_name, comment, if_exists: false } => {
            (editor.comment(*object_type, object_name, comment), "COMMENT")
        }
        Statement::AlterRole {
            name,
            operation: change @ (AlterRoleOperation::Set { .. } | AlterRoleOperation::Reset { .. }),
        } => (editor.change_setting(name, change), if name.value.is_empty() { "ALTER DATABASE" } else { "ALTER ROLE" }),
        Statement::AlterRole { name, operation } => (editor.alter_role(name, operation), "ALTER ROLE"),
        Statement::Grant(grant) => (editor.grant(grant), "GRANT"),
        Statement::Revoke(revoke) => (editor.revoke(revoke), "REVOKE"),
        Statement::Drop {
            object_type: ObjectType::Role | ObjectType::User | ObjectType::Group,
            names,
            if_exists,
            ..
        } => (editor.drop_roles(names, *if_exists), "DROP ROLE"),
        other => return Err(Error::unsupported(leading_keywords(other))),
    };
    outcome.map(|()| tag.to_owned())
}

/// Names a statement or clause for a refusal. Keywords print in upper case, and unquoted names in lower.
fn leading_keywords(tree: &impl std::fmt::Display) -> String {
    let text = tree.to_string();
    let keywords: Vec<_> =
        text.split_whitespace().take_while(|word| word.bytes().all(|byte| byte.is_ascii_uppercase())).take(5).collect();
    if keywords.is_empty() { text } else { keywords.join(" ") }
}

impl ObjectKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::Queue => "queue",
            Self::Sequence => "sequence",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Index => "index",
        }
    }
}
