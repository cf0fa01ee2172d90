//! The system tables and functions that show what lies outside the catalog: locks, counters and waiting messages.

use super::handle::SessionHandle;
use crate::execute::{Context, Row};
use crate::system;
use henge_base::{Oid, Result, err};
use henge_catalog::queue;
use henge_value::{Base, DataType, UserTypes, Value};

impl SessionHandle {
    /// The advisory locks of the whole cluster. As in PostgreSQL, those on rows are not listed.
    pub(super) async fn lock_rows(&self) -> Result<Vec<Row>> {
        // Those of no database stand for temporary schemas.
        let holds = self.engine.0.advisory_locks.holds().await?.into_iter().filter(|(lock, _)| lock.database != 0);
        Ok(Vec::from_iter(holds.map(|(lock, session)| {
            let (high, low) = ((lock.key >> 32) as Oid, lock.key as Oid);
            let (parts, mode) = (1 + i64::from(lock.is_pair), if lock.shared { "ShareLock" } else { "ExclusiveLock" });
            let names = ["advisory".into(), lock.database.into(), high.into(), low.into(), parts.into()];
            names.into_iter().chain([session.into(), mode.into(), true.into()]).collect()
        })))
    }

    pub(super) fn prepared_rows(&self) -> Vec<Row> {
        let named = self.named_statements.lock();
        Vec::from_iter(named.iter().filter_map(|(name, statement)| {
            let statement = statement.upgrade()?;
            let types = Value::array(statement.parameter_types.iter().map(|it| Value::from(it.oid())));
            Some(vec![name.into(), statement.parsed.as_ref().map_or("", |parsed| &parsed.text).into(), types])
        }))
    }

    /// Each database, and how many sessions this node has in it.
    pub(super) fn database_rows(&self, context: &Context) -> Vec<Row> {
        let sessions = self.engine.sessions();
        Vec::from_iter(context.session.catalog.databases().map(|database| {
            let count = sessions.iter().filter(|session| session.database_id == database.id).count();
            vec![database.id.into(), (&database.name).into(), (count as i64).into()]
        }))
    }

    pub(super) async fn sequence_row(&self, arguments: &[Value], context: &Context) -> Result<Vec<Row>> {
        let [Value::Int(id)] = arguments else { return Ok(Vec::new()) };
        let state = system::sequence_state(*id as Oid, &context.session, &self.engine.0.sequences).await?;
        Ok(vec![vec![state.last_value.into(), Value::Int(0), state.is_called.into()]])
    }
}

/// Each as the text of a row of the table.
pub async fn waiting_messages(arguments: &[Value], context: &Context) -> Result<Vec<Row>> {
    let [Value::Int(id)] = arguments else { return Ok(Vec::new()) };
    let (id, session) = (*id as Oid, &*context.session);
    let table = session.catalog.table(id).filter(|_| session.catalog.database_of(id) == Some(session.database));
    let table =
        table.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "the argument must name a queue or its undeliverable table"))?;
    session.catalog.check_reading(session.role, id)?;

    let (fields, row_type) = (session.catalog.fields(id).unwrap_or_default(), DataType::of(Base::Composite(id)));
    let messages = queue::messages_on_their_way(&context.txn, table).await?;
    Ok(messages
        .into_iter()
        .map(|row| vec![Value::record(fields.clone(), row).to_text(row_type, session).into()])
        .collect())
}
