//! What a node's sessions share: the data, the limits, the statement cache and the list of sessions.

use super::Session;
use super::advisory::AdvisoryLocks;
use super::handle::{SessionHandle, SessionInfo};
use super::metrics::{Counters, Totals};
use super::request::{self, RequestId};
use super::settings::Values;
use super::statement_cache::StatementCache;
use super::statement_log::{AskOtherNodes, StatementLog};
use crate::erasure;
use crate::execute::{self, Row};
use crate::statistics::{Statistics, collector};
use futures::future::BoxFuture;
use henge_base::{Result, err};
use henge_catalog::queue::Deliverer;
use henge_catalog::sequence::Sequences;
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, Privilege, TxnCatalog};
use henge_entity::{Db, TxnOptions};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::Semaphore;

/// How long a login waits for the current catalog before it makes do with the last one seen.
const LOGIN_CATALOG_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct EngineOptions {
    pub sessions_max: usize,
    /// Transaction blocks open at once.
    pub transactions_max: usize,
    pub query_memory_bytes: usize,
    pub transaction_memory_bytes: usize,
    /// For all queries and transactions together.
    pub total_memory_bytes: usize,
    /// Slower statements are logged, without their constants.
    pub slow_query: Duration,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            sessions_max: 2000,
            transactions_max: 2000,
            query_memory_bytes: 256 << 20,
            transaction_memory_bytes: 3 << 30,
            total_memory_bytes: usize::MAX,
            slow_query: Duration::from_secs(1),
        }
    }
}

/// Supplies the system tables whose rows only the server knows, such as `henge.nodes`.
pub trait HostedTables: Send + Sync {
    fn rows<'a>(&'a self, name: &'a str, context: &'a execute::Context) -> BoxFuture<'a, Result<Vec<Row>>>;
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub db: Db,
    pub options: EngineOptions,
    pub sequences: Sequences,
    pub deliverer: Deliverer,
    pub listeners: crate::notify::Listeners,
    pub advisory_locks: Arc<AdvisoryLocks>,
    pub leftovers: Arc<super::temporary::Leftovers>,
    pub statements: StatementCache,
    pub bodies: crate::routine::Bodies,
    pub handlers: super::handlers::Handlers,
    pub statistics: Arc<Statistics>,
    pub counters: Counters,
    pub statement_log: Arc<StatementLog>,
    pub ask_other_nodes: OnceLock<AskOtherNodes>,
    pub hosted_tables: OnceLock<Arc<dyn HostedTables>>,
    pub transaction_slots: Arc<Semaphore>,
    pub sessions: Mutex<BTreeMap<i32, Arc<SessionHandle>>>,
    pub draining: AtomicBool,
}

impl Engine {
    pub fn start(db: Db, mut options: EngineOptions) -> Self {
        options.transactions_max = options.transactions_max.min(Semaphore::MAX_PERMITS);
        db.server().run_pushdowns_with(execute::make_pushdown);
        db.limit_memory(options.total_memory_bytes);
        db.env().spawn(Box::pin(request::expire_records(db.clone())));
        let statistics = Arc::<Statistics>::default();
        db.env().spawn(Box::pin(collector::run(db.clone(), statistics.clone())));
        db.env().spawn(Box::pin(erasure::keep_scrubbing(db.clone())));
        let engine = Self(Arc::new_cyclic(|shared| Shared {
            statistics,
            sequences: Sequences::new(db.clone()),
            deliverer: Deliverer::start(db.clone(), super::handlers::hand_over(shared.clone())),
            bodies: Default::default(),
            handlers: Default::default(),
            listeners: Default::default(),
            advisory_locks: AdvisoryLocks::start(db.clone()),
            leftovers: Arc::default(),
            statements: StatementCache::default(),
            counters: Counters::default(),
            statement_log: Arc::default(),
            ask_other_nodes: OnceLock::new(),
            hosted_tables: OnceLock::new(),
            transaction_slots: Arc::new(Semaphore::new(options.transactions_max)),
            sessions: Mutex::default(),
            draining: AtomicBool::new(false),
            options,
            db,
        }));
        engine
            .db()
            .env()
            .spawn(Box::pin(super::temporary::sweep(Arc::downgrade(&engine.0), engine.0.leftovers.clone())));
        engine.db().env().spawn(Box::pin(erasure::keep_finishing(engine.clone())));
        engine
    }

    pub fn db(&self) -> &Db {
        &self.0.db
    }

    pub fn statistics(&self) -> &Statistics {
        &self.0.statistics
    }

    pub fn options(&self) -> &EngineOptions {
        &self.0.options
    }

    pub fn provide_tables(&self, tables: Arc<dyn HostedTables>) {
        self.0.hosted_tables.get_or_init(|| tables);
    }

    /// The catalog to check a login against. A node that is cut off still lets clients in, for stale reads.
    pub fn catalog(&self) -> BoxFuture<'_, Arc<Catalog>> {
        Box::pin(async move {
            let txn = self.db().begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() });
            match tokio::time::timeout(LOGIN_CATALOG_WAIT, txn.begin_statement()).await {
                Ok(Ok(())) => txn.catalog(),
                _ => Catalog::cached(self.db()),
            }
        })
    }

    /// Opens a session for a user whose password, if any, the caller has checked.
    pub async fn connect(&self, user: &str, database: &str, settings: &[(String, String)]) -> Result<Session> {
        self.connect_with(&*self.catalog().await, user, database, settings)
    }

    /// Opens a session of the first superuser in the oldest database, whatever those are called now.
    pub async fn connect_as_founder(&self) -> Result<Session> {
        let catalog = self.catalog().await;
        let database = catalog.databases().min_by_key(|database| database.id).map_or("", |database| &database.name);
        self.connect_with(&catalog, catalog.role(BOOTSTRAP_ROLE).map_or("", |role| &role.name), database, &[])
    }

    /// The same as [`Self::connect`], for a caller that already has the result of [`Self::catalog`].
    pub fn connect_with(
        &self,
        catalog: &Catalog,
        user: &str,
        database: &str,
        settings: &[(String, String)],
    ) -> Result<Session> {
        let role = catalog.login_role(user)?;
        let Some(database) = catalog.database_named(database) else {
            return Err(err!(INVALID_CATALOG_NAME, "database \"{database}\" does not exist"));
        };
        catalog.check_privilege(role.id, database.id, Privilege::Connect)?;
        let sessions_max = self.0.options.sessions_max;
        let mut values = Values::new(role.id, sessions_max, catalog);
        values.apply_stored(role, database, catalog);
        settings.iter().try_for_each(|(name, text)| values.set(name, text, catalog))?;

        let mut sessions = self.0.sessions.lock();
        if self.0.draining.load(SeqCst) {
            return Err(err!(CANNOT_CONNECT_NOW, "the node is shutting down"));
        }
        if sessions.len() >= sessions_max {
            return Err(err!(TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .with_detail(format!("This node takes {sessions_max} sessions at once.")));
        }
        let mut ids = std::iter::repeat_with(|| (self.db().env().random() % i32::MAX as u64) as i32 + 1);
        let id = ids.find(|id| !sessions.contains_key(id)).unwrap_or_default();
        let handle = Arc::new(SessionHandle::new(self.clone(), id, role.clone(), database.clone(), values));
        sessions.insert(id, handle.clone());
        Ok(Session::new(handle))
    }

    pub(super) fn session(&self, id: i32) -> Option<Arc<SessionHandle>> {
        self.0.sessions.lock().get(&id).cloned()
    }

    /// Cancels a session's running statement, for a client that knows the session's secret.
    pub fn cancel(&self, id: i32, secret: i32) {
        if let Some(session) = self.session(id).filter(|session| session.secret == secret) {
            session.cancel();
        }
    }

    pub fn sessions(&self) -> Vec<SessionInfo> {
        let sessions: Vec<_> = self.0.sessions.lock().values().cloned().collect();
        sessions.iter().map(|session| session.info()).collect()
    }

    pub fn totals(&self) -> Totals {
        let transactions = self.0.options.transactions_max - self.0.transaction_slots.available_permits();
        self.0.counters.totals(self.0.sessions.lock().len(), transactions)
    }

    /// Refuses new sessions, and ends each open one once it is outside a transaction.
    pub fn drain(&self) {
        self.0.draining.store(true, SeqCst);
        self.0.sessions.lock().values().for_each(|session| session.wake());
    }

    /// Whether the request committed. If it has not, it now never will.
    pub fn resolve(&self, request: RequestId) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move { Ok(request::fence(self.db(), request).await?.is_some()) })
    }
}
