//! The life of a session's temporary schema.
//!
//! Before the schema is committed, the session takes an advisory lock that SQL cannot name, and holds it to its end. Its
//! node then drops the schema. If the node cannot, because it has died or is cut off, the lock lapses with the node's
//! lease, which also ends the session. A housekeeper drops every temporary schema whose lock no one holds.

use super::Session;
use super::advisory::{Claim, Lock};
use super::attempt::Work;
use super::engine::{Engine, Shared};
use super::handle::SessionHandle;
use super::settings::Values;
use crate::client::{Client, Reply};
use crate::parse::Ddl;
use crate::routine::Caller;
use crate::routine::Locals;
use async_trait::async_trait;
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, FIRST_USER_OID, TxnCatalog, path_with_temporary_schema};
use henge_entity::Txn;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// The temporary schemas of a node's sessions that have ended, by database.
#[derive(Default)]
pub struct Leftovers {
    schemas: Mutex<BTreeMap<Oid, Vec<String>>>,
    added: Notify,
}

/// A session's hold on its temporary schema.
pub type SchemaClaim = Mutex<Option<Claim>>;

/// No database has the id 0.
fn lock_of(session: u64) -> Lock {
    Lock { database: 0, is_pair: false, key: session as i64, shared: false }
}

impl SessionHandle {
    pub(super) fn has_temporary_schema(&self) -> bool {
        self.schema_claim.lock().is_some()
    }

    /// The path along which its statements find names.
    pub(super) fn search_path(&self, values: &Values) -> Arc<[String]> {
        match self.has_temporary_schema() {
            true => path_with_temporary_schema(&values.search_path, &self.temporary_schema()),
            false => values.search_path.clone(),
        }
    }

    pub(super) async fn claim_temporary_schema(&self) -> Result<()> {
        if !self.has_temporary_schema() {
            let holder = self.engine.session(self.id).as_ref().map(Arc::downgrade).unwrap_or_default();
            let claim = self.engine.0.advisory_locks.acquire(lock_of(self.lock_owner.0), self, holder).await?;
            let lapsed =
                |_| err!(SERIALIZATION_FAILURE, "could not create the temporary schema: the node's lease lapsed");
            *self.schema_claim.lock() = Some(claim.map_err(lapsed)?);
        }
        Ok(())
    }

    pub(super) fn abandon_temporary_schema(&self) {
        if self.schema_claim.lock().take().is_some() {
            let leftovers = &self.engine.0.leftovers;
            leftovers.schemas.lock().entry(self.database.id).or_default().push(self.temporary_schema());
            leftovers.added.notify_one();
        }
    }
}

impl Session {
    /// DISCARD TEMP. It costs nothing if there is nothing to drop, as pools send it all the time.
    pub(super) async fn discard_temporary(&mut self, alone: bool, client: &mut dyn Client) -> Result<()> {
        let (name, database) = (self.handle.temporary_schema(), self.handle.database.id);
        if self.handle.has_temporary_schema()
            && self.current_context().await?.catalog.schema_named(database, &name).is_some()
        {
            self.perform(Work::Ddl(&Ddl::DropTemporary(vec![name]), Locals::default()), alone, client).await?;
        }
        Ok(())
    }
}

/// A report that has written only temporary tables need not fail because its sources have changed since.
pub(super) fn spare_temporary_writer(writer: &Txn) {
    let catalog = writer.catalog();
    if writer.parts_changed().into_iter().all(|part| catalog.is_temporary(part)) {
        // Storage that no table uses is of one that this transaction dropped, and so of a temporary one.
        writer.skip_read_checks_if_writes_are(|storage| {
            storage >= FIRST_USER_OID && catalog.tables_using(storage).all(|table| catalog.is_temporary(table.id))
        });
    }
}

pub(super) async fn sweep(shared: Weak<Shared>, leftovers: Arc<Leftovers>) {
    let mut due = tokio::time::Instant::now() + SWEEP_EVERY;
    loop {
        let is_due = tokio::time::timeout_at(due, leftovers.added.notified()).await.is_err();
        let Some(engine) = shared.upgrade().map(Engine) else { return };
        let mut schemas = std::mem::take(&mut *leftovers.schemas.lock());
        if is_due {
            due = tokio::time::Instant::now() + SWEEP_EVERY;
            add_orphans(&engine, &mut schemas).await;
        }

        // What cannot be dropped now is an orphan to a later sweep.
        for (database, names) in schemas {
            if let Err(error) = drop_schemas(&engine, database, names).await {
                tracing::debug!(%error, "cannot drop temporary schemas yet");
            }
        }
    }
}

/// A schema's lock was taken before the schema was committed. So if a later read finds no lock, the session has ended.
async fn add_orphans(engine: &Engine, schemas: &mut BTreeMap<Oid, Vec<String>>) {
    let catalog = Catalog::cached(engine.db());
    for schema in Vec::from_iter(catalog.temporary_schemas().filter(|_| engine.db().is_housekeeper())) {
        let Some(session) = schema.session() else { continue };
        if engine.0.advisory_locks.is_held(lock_of(session)).await == Ok(false) {
            schemas.entry(schema.database).or_default().push(schema.name.clone());
        }
    }
}

async fn drop_schemas(engine: &Engine, database: Oid, mut names: Vec<String>) -> Result<()> {
    let catalog = engine.catalog().await;
    names.retain(|name| catalog.schema_named(database, name).is_some());
    let (Some(role), Some(database), false) =
        (catalog.role(BOOTSTRAP_ROLE), catalog.database(database), names.is_empty())
    else {
        return Ok(());
    };

    // It is no client's session, so it is not listed, and no limit or stored setting applies to it.
    let mut values = Values::new(role.id, 0, &catalog);
    values.lock_timeout = Some(SWEEP_EVERY);
    let mut session =
        Session::new(Arc::new(SessionHandle::new(engine.clone(), 0, role.clone(), database.clone(), values)));
    session.perform(Work::Ddl(&Ddl::DropTemporary(names), Locals::default()), true, &mut Nobody).await.map(drop)
}

struct Nobody;

#[async_trait]
impl Client for Nobody {
    fn send(&mut self, _: Reply<'_>) {}

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<bytes::Bytes>> {
        Ok(None)
    }
}
