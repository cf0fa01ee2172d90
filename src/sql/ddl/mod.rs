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
mod sites;
mod stored_sql;
mod table;
mod table_as;
mod temporary;
mod trigger;
mod type_rules;
mod type_uses;
mod user_type;
mod uses;
mod view;
mod view_options;

pub use adoption::{declared_child, leads_primary_key, plan_entity_group};
pub use grouping::linked_columns;
pub use routine_object::find_routine;
pub use sites::Site;
pub use temporary::end_temporary_tables;
pub use uses::{Uses, uses_of};

use crate::bind::{Names, Variables};
use crate::execute::Context;
use crate::parse::{Ddl, ViewDdl};
use crate::routine::Locals;
use editor::Editor;
use henge_base::{Error, Result, err};

pub struct DdlResult {
    pub tag: String,
    pub notices: Vec<Error>,
}

/// The name of a statement that cannot be part of a larger transaction.
pub fn transaction_rule(ddl: &Ddl) -> Option<&'static str> {
    matches!(ddl, Ddl::CreateIndex(index) if index.concurrently).then_some("CREATE INDEX CONCURRENTLY")
}

/// Only the query of CREATE TABLE AS can use the parameters or variables, which are `locals` and have these `names`.
pub async fn execute(ddl: &Ddl, names: &Names, locals: &Locals, context: &Context) -> Result<DdlResult> {
    run(ddl, names, locals, context).await.map_err(|error| context.session.name_types(error))
}

async fn run(ddl: &Ddl, names: &Names, locals: &Locals, context: &Context) -> Result<DdlResult> {
    // A schema change reads and rewrites whole tables. TRUNCATE judges each of its own.
    if !matches!(ddl, Ddl::Truncate(_) | Ddl::DropTemporary(_)) {
        context.session.require_unconfined("change the schema")?;
    }
    if let Ddl::CreateIndex(index) = ddl
        && index.concurrently
    {
        let notices = Box::pin(concurrently::create_index(index, context)).await?;
        return Ok(DdlResult { tag: "CREATE INDEX".into(), notices });
    }
    let mut editor = match temporary::is_on_temporary_relations(ddl, context) {
        true => Editor::open_for_temporary(context).await?,
        false => Editor::open(context).await?,
    };
    let mut filling = None;
    let mut tag = match ddl {
        Ddl::CreateTable(table) => match &table.source {
            Some(source) => {
                let variables = Variables { names: names.clone(), shapes: locals.shapes.clone() };
                filling = editor.create_table_as(table, source, variables)?;
                "CREATE TABLE AS".to_owned()
            }
            None => edit(&mut editor, ddl)?,
        },
        Ddl::View(ViewDdl::CreateMaterialized { view, with_data }) => {
            Box::pin(editor.create_materialized(view, *with_data)).await?
        }
        Ddl::View(ViewDdl::Refresh { name, concurrently, with_data }) => {
            Box::pin(editor.refresh(name, *concurrently, *with_data)).await?;
            "REFRESH MATERIALIZED VIEW".to_owned()
        }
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
    if let Some(filling) = filling {
        tag = format!("SELECT {}", Box::pin(filling.run(locals.values.clone(), context)).await?);
    }
    Ok(DdlResult { tag, notices })
}

/// Makes a change that needs no query's rows. Returns the command tag.
fn edit(editor: &mut Editor, ddl: &Ddl) -> Result<String> {
    let (outcome, tag) = match ddl {
        Ddl::CreateTable(table) if table.source.is_none() => {
            (editor.create_table(table, &[]).map(drop), "CREATE TABLE")
        }
        Ddl::CreateQueue(queue) => (editor.create_queue(queue), "CREATE QUEUE"),
        Ddl::CreateIndex(index) if !index.concurrently => (editor.create_index(index).map(drop), "CREATE INDEX"),
        Ddl::CreateSchema(schema) => (editor.create_schema(schema), "CREATE SCHEMA"),
        Ddl::CreateDatabase { name, options } => (editor.create_database(name, options), "CREATE DATABASE"),
        Ddl::CreateSequence { name, if_not_exists, options } => {
            (editor.create_sequence(name, *if_not_exists, options), "CREATE SEQUENCE")
        }
        Ddl::View(ViewDdl::Create(view)) => (editor.create_view(view), "CREATE VIEW"),
        Ddl::View(ViewDdl::Alter { name, if_exists, change }) => {
            (editor.alter_view(name, *if_exists, change), "ALTER VIEW")
        }
        Ddl::AlterTable(statement) => (editor.alter_table(statement), "ALTER TABLE"),
        Ddl::AlterSequence { name, if_exists, options } => {
            (editor.alter_sequence(name, *if_exists, options), "ALTER SEQUENCE")
        }
        Ddl::Truncate(statement) => (editor.truncate(statement), "TRUNCATE TABLE"),
        Ddl::Comment(subject, text) => (editor.comment(subject, text.clone()), "COMMENT"),
        Ddl::DropTemporary(schemas) => (editor.drop_temporary(schemas), "DISCARD TEMP"),
        Ddl::Privileges(statement) => {
            (editor.change_privileges(statement), if statement.change.grant { "GRANT" } else { "REVOKE" })
        }

        Ddl::AlterObject { kind, name, if_exists, change } => {
            if let Some(id) = editor.owned_object(*kind, name, *if_exists)? {
                editor.change_object(id, change)?;
            }
            return Ok(format!("ALTER {}", kind.noun().to_uppercase()));
        }
        Ddl::Adjust { kind, name, if_exists, change } => {
            if let Some(id) = editor.owned_object(*kind, name, *if_exists)? {
                editor.adjust(id, change)?;
            }
            return Ok(format!("ALTER {}", kind.noun().to_uppercase()));
        }
        Ddl::Drop { kind, names, if_exists, cascade } => {
            editor.drop_named(*kind, names, *if_exists, *cascade)?;
            return Ok(format!("DROP {}", kind.noun().to_uppercase()));
        }
        Ddl::Role(statement) => return editor.role_statement(statement).map(String::from),
        Ddl::Collation(statement) => return editor.collation_statement(statement).map(String::from),
        Ddl::Extension(statement) => return editor.extension_statement(statement).map(String::from),
        Ddl::Type(statement) => return editor.type_statement(statement),
        Ddl::Security(statement) => return editor.change_security(statement).map(String::from),
        Ddl::Routine(statement) => return editor.edit_routines(statement),
        Ddl::Needless { tag, notice } => {
            editor.notice(notice.clone());
            return Ok(tag.clone());
        }

        // `run` has taken these, unless they are elements of a schema.
        Ddl::CreateTable(_) | Ddl::CreateIndex(_) | Ddl::View(_) => {
            return Err(err!(SYNTAX_ERROR, "this form of CREATE cannot be part of CREATE SCHEMA"));
        }
    };
    outcome.map(|()| tag.to_owned())
}
