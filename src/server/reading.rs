//! What the feed, backups and verification need in order to work below SQL statements.

use futures::future::BoxFuture;
use henge_base::{Error, Oid, Result, Timestamp};
use henge_catalog::{Table, TxnCatalog};
use henge_entity::{Db, ReadMode, Txn, TxnOptions};
use henge_sql::execute::{self, Host, Row};
use henge_sql::{Engine, Session, functions, history};
use henge_storage::GroupKey;
use henge_value::{DataType, Value};
use std::sync::Arc;

/// A read-only transaction that sees every write acknowledged so far.
pub async fn reader(db: &Db) -> Result<Txn> {
    begin(db, ReadMode::Current).await
}

pub async fn reader_at(db: &Db, moment: Timestamp) -> Result<Txn> {
    begin(db, ReadMode::At(moment)).await
}

async fn begin(db: &Db, read_mode: ReadMode) -> Result<Txn> {
    let txn = db.begin(TxnOptions { read_mode, read_only: true, ..TxnOptions::default() });
    txn.begin_statement().await?;
    Ok(txn)
}

/// The times at which the catalog changed, from `first` through `last`, oldest first. `now` reads no earlier than `last`.
pub async fn catalog_change_times(now: &Txn, first: Timestamp, last: Timestamp) -> Result<Vec<Timestamp>> {
    let (mut times, mut version) = (Vec::new(), now.catalog_version());
    if version > last {
        version = reader_at(now.db(), last).await?.catalog_version();
    }
    while version >= first && version > Timestamp::ZERO {
        times.push(version);
        version = reader_at(now.db(), version.just_before()).await?.catalog_version();
    }
    times.reverse();
    Ok(times)
}

/// The table that SQL would know by this name.
pub fn find_table(name: &str, context: &functions::SessionContext) -> Result<Arc<Table>> {
    let id = Value::parse_text(name, DataType::REGCLASS, context)?.as_int()? as Oid;
    let table = context.catalog.table(id).filter(|_| context.catalog.database_of(id) == Some(context.database));
    table.cloned().ok_or_else(|| henge_base::err!(WRONG_OBJECT_TYPE, "\"{name}\" is not a table"))
}

pub fn find_group(
    db: &Db,
    root: &str,
    key: &[String],
    context: &functions::SessionContext,
) -> Result<(Arc<Table>, GroupKey)> {
    let root = find_table(root, context)?;
    let group = history::group_named(db, &root, &Vec::from_iter(key.iter().map(String::as_str)), context)?;
    Ok((root, group))
}

/// Works in `txn`, with the session's role, database and settings.
pub fn execution_context(engine: &Engine, session: &Session, txn: &Txn) -> execute::Context {
    execute::Context {
        txn: txn.clone(),
        session: Arc::new(functions::SessionContext { catalog: txn.catalog(), ..session.context() }),
        cancel: Arc::default(),
        memory_bytes_max: engine.options().query_memory_bytes,
        host: Arc::new(NoHost),
        pending: Default::default(),
    }
}

/// Indexes and checks may not call session that need a session.
struct NoHost;

impl Host for NoHost {
    fn call<'a>(&'a self, name: &'a str, _: &'a [Value], _: &'a execute::Context) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move { Err(Error::unsupported(format_args!("{name} outside a statement"))) })
    }

    fn rows<'a>(&'a self, name: &'a str, _: &'a [Value], _: &'a execute::Context) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move { Err(Error::unsupported(format_args!("{name} outside a statement"))) })
    }
}
