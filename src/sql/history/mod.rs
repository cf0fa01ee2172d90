//! What happened to an entity group, and undoing it.
//!
//! An undo is an ordinary transaction. It works out which rows must change and hands them to the row writer,
//! which keeps indexes and checks constraints, so it is logged like any other and can be undone in turn.
//! Queues are left alone: no message is sent again or taken back.

mod apply;
mod changes;
mod point;
mod privileges;
mod restore;
mod revert;
mod viewer;

pub use changes::{ChangeDecoder, LogReader, Operation, RowChange, StoredChange, describe_table, log};
pub use privileges::with_present_privileges;
pub use restore::replace_group;
pub use viewer::Viewer;

use crate::bind::RowExpression;
use crate::erasure::{copies_in_views, erase};
use crate::execute::Context;
use crate::functions;
use crate::parse::{Expression, RestorePoint, Undo, name_parts};
use henge_base::memory_pool::Share;
use henge_base::{Error, Oid, Result, Timestamp, TxnId, err};
use henge_catalog::rows::Layout;
use henge_catalog::{Privilege, Table};
use henge_entity::{Db, ReadMode, Txn, TxnOptions};
use henge_storage::GroupKey;
use henge_value::{DataType, Value, datetime};
use point::Point;
use std::sync::Arc;

/// Log entries fetched at a time.
const PAGE_ENTRIES: usize = 256;

pub struct Undone {
    pub verb: &'static str,
    pub rows: u64,
    pub notices: Vec<Error>,
}

/// Runs RESTORE ENTITY GROUP, REVERT TRANSACTION, or the transaction with which ERASE ENTITY GROUP begins.
pub async fn undo(statement: &Undo, context: &Context) -> Result<Undone> {
    let session = &context.session;
    match statement {
        Undo::Revert { transaction } => {
            let id = evaluate(transaction, DataType::INT8, context).await?.as_int()?;
            Ok(Undone { verb: "REVERT", rows: revert::revert(TxnId(id as u64), context).await?, notices: Vec::new() })
        }
        Undo::Erase { root, key } => {
            let root = session.catalog.resolve_table(session.scope(), &name_parts(root))?;
            session.catalog.check_privilege(session.role, root.id, Privilege::Erase)?;
            let rows = erase(root, &group_of_statement(root, key, context).await?, context).await?;
            Ok(Undone { verb: "ERASE", rows, notices: copies_in_views(root.id, &session.catalog) })
        }
        Undo::Restore { root, key, to } => {
            let root = session.catalog.resolve_table(session.scope(), &name_parts(root))?;
            session.catalog.check_reading(session.role, root.id)?;
            let group = group_of_statement(root, key, context).await?;
            let point = match to {
                RestorePoint::Position(position) => {
                    let position = evaluate(position, DataType::INT8, context).await?.as_int()?;
                    Point::at_position(&group, position, context).await?
                }
                RestorePoint::Timestamp(moment) => {
                    let micros = evaluate(moment, DataType::TIMESTAMPTZ, context).await?.as_micros()?;
                    let moment = Timestamp::from_unix_micros(datetime::to_unix_micros(micros));
                    context.txn.db().check_moment(moment).await?;
                    Point::at_moment(&group, moment, context).await?
                }
            };
            restore::restore(root, &group, &point, context).await
        }
    }
}

async fn evaluate(expression: &Expression, data_type: DataType, context: &Context) -> Result<Value> {
    let bound = RowExpression::bind(expression, None, Some(data_type), &context.session)?;
    match bound.evaluate_async(&[], context).await? {
        Value::Null => Err(err!(NULL_VALUE_NOT_ALLOWED, "{expression} must not be null")),
        value => Ok(value),
    }
}

async fn group_of_statement(root: &Table, key: &[Expression], context: &Context) -> Result<GroupKey> {
    context.session.catalog.check_group_key(root, key.len())?;
    let mut values = Vec::new();
    for (expression, data_type) in key.iter().zip(Vec::from_iter(root.group_key_types())) {
        values.push(evaluate(expression, data_type, context).await?);
    }
    let group = Layout::of_table(root).group(context.txn.db(), &values);
    context.session.check_group(&group).map(|()| group)
}

/// The group of `root` whose key has these text forms, if the role may follow the root's changes.
pub fn group_named(db: &Db, root: &Table, key: &[&str], session: &functions::SessionContext) -> Result<GroupKey> {
    Viewer::new(Arc::new(session.clone())).check_following(root.id)?;
    session.catalog.check_group_key(root, key.len())?;
    let typed = key.iter().zip(root.group_key_types());
    let values = typed.map(|(text, data_type)| Value::parse_text(text, data_type, session));
    let group = Layout::of_table(root).group(db, &values.collect::<Result<Vec<_>>>()?);
    session.check_group(&group).map(|()| group)
}

pub(crate) fn table_of_call<'a>(arguments: &[Value], context: &'a Context) -> Result<&'a Table> {
    let session = &*context.session;
    let id = arguments.first().unwrap_or(&Value::Null).as_int()? as Oid;
    let root = session.catalog.table(id).filter(|_| session.catalog.database_of(id) == Some(session.database));
    let root = root.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "the first argument must name a table"))?;
    context.txn.depend_on(root.id);
    Ok(root)
}

/// The group that the arguments of a function such as `henge.log` name.
pub(crate) fn group_of_call(arguments: &[Value], context: &Context) -> Result<GroupKey> {
    let (session, root) = (&*context.session, table_of_call(arguments, context)?);
    let key = Vec::from_iter(arguments[1..].iter().map(|value| value.to_text(DataType::TEXT, session)));
    group_named(context.txn.db(), root, &Vec::from_iter(key.iter().map(String::as_str)), session)
}

/// `henge.position(root, key...)`
pub async fn position(arguments: &[Value], context: &Context) -> Result<Value> {
    let (session, group) = (&context.session, group_of_call(arguments, context)?);
    // A position would tell of changes to a row that the role cannot see.
    session.catalog.check_reading(session.role, arguments[0].as_int()? as Oid)?;
    Ok(Value::Int(context.txn.position(&group).await? as i64))
}

/// A transaction that sees the rows and the catalog of a past moment.
async fn past(context: &Context, moment: Timestamp) -> Result<Txn> {
    let options = TxnOptions { read_mode: ReadMode::At(moment), read_only: true, ..TxnOptions::default() };
    let txn = context.txn.db().begin(options);
    txn.begin_statement().await?;
    Ok(txn)
}

/// Rows stored for a table as it was can be put back only while it has the same storage.
fn check_same_storage(then: &Table, now: &Arc<Table>) -> Result<()> {
    if (then.storage, then.group_root) == (now.storage, now.group_root) {
        return Ok(());
    }
    Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "table \"{}\" has been truncated or rewritten since then", now.name)
        .with_hint("Read its old rows with henge.read_at, and write them back."))
}

/// Counts what is held in memory against the statement's budget.
pub(crate) struct Budget<'a> {
    context: &'a Context,
    bytes: usize,
    share: Share,
}

impl<'a> Budget<'a> {
    pub fn of(context: &'a Context) -> Self {
        Self { context, bytes: 0, share: Share::default() }
    }

    pub fn spend(&mut self, row: &[Value]) -> Result<()> {
        self.bytes += row.iter().map(Value::memory_bytes).sum::<usize>();
        if self.bytes > self.context.memory_bytes_max {
            return Err(err!(OUT_OF_MEMORY, "this history does not fit in a query's memory"));
        }
        self.context.txn.db().hold_memory(&mut self.share, self.bytes)
    }
}
