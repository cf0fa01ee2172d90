//! The part of a session that others reach: running statements, cancellers and the list of sessions.

use super::TransactionStatus;
use super::advisory::HeldLocks;
use super::engine::Engine;
use super::settings::{Settings, Values};
use crate::parse::redact;
use futures::task::AtomicWaker;
use henge_base::{Error, Oid, Result, TxnId, err};
use henge_catalog::{Database, Role};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use tokio::time::Instant;

pub struct SessionHandle {
    pub engine: Engine,
    pub id: i32,
    pub secret: i32,
    /// Its name in the cluster's graph of who waits for whom.
    pub lock_owner: TxnId,
    pub user: Arc<Role>,
    pub database: Arc<Database>,
    connected_micros: u64,
    /// Set for a connection to the PostgreSQL port.
    pub endpoints: OnceLock<Endpoints>,
    pub settings: Arc<Mutex<Settings>>,
    pub activity: Mutex<Activity>,
    pub sequence_values: Mutex<SequenceValues>,
    pub advisory_locks: Mutex<HeldLocks>,
    /// For `pg_prepared_statements`. The session itself decides how long each lasts.
    pub named_statements: Mutex<BTreeMap<String, std::sync::Weak<super::prepared::PreparedStatement>>>,
    pub schema_claim: super::temporary::SchemaClaim,
    /// Those that routines have opened.
    pub cursors: Mutex<crate::routine::Cursors>,
    pub written: Mutex<super::analyze::Written>,
    /// The notifications that its transaction will send.
    pub outgoing: Mutex<crate::notify::Outgoing>,
    pub inbox: Mutex<std::sync::Weak<crate::notify::Inbox>>,
    /// Waiting to be sent, each with its severity.
    pub notices: Mutex<Vec<(&'static str, Error)>>,
    pub cancelled: Arc<AtomicBool>,
    /// Why the session must end.
    termination: OnceLock<Error>,
    waker: AtomicWaker,
}

pub struct Endpoints {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

#[derive(Default)]
pub struct Activity {
    pub running: bool,
    pub status: TransactionStatus,
    pub text: Option<Arc<str>>,
    /// What the client sent, while `text` is a template that was made from that. Otherwise it is empty.
    pub with_constants: String,
    pub statement_micros: u64,
    pub transaction_micros: u64,
}

impl Activity {
    pub fn text_as_sent(&self) -> Option<&str> {
        if self.with_constants.is_empty() { self.text.as_deref() } else { Some(&self.with_constants) }
    }
}

/// For `currval` and `lastval`.
#[derive(Default)]
pub struct SequenceValues {
    pub current: BTreeMap<Oid, i64>,
    pub last_advanced: Option<Oid>,
}

#[derive(Clone, Debug)]
pub struct SessionInfo {
    pub id: i32,
    /// The name by which its transactions know it.
    pub lock_owner: TxnId,
    pub user_id: Oid,
    pub user: String,
    pub database_id: Oid,
    pub database: String,
    pub application: String,
    /// As in PostgreSQL's `pg_stat_activity`.
    pub state: &'static str,
    /// The running or last statement, without its constants.
    pub query: String,
    /// Microseconds since 1970.
    pub connected_micros: u64,
    pub statement_micros: Option<u64>,
    pub transaction_micros: Option<u64>,
}

/// Cancels a session's running statement from another task.
#[derive(Clone)]
pub struct Canceller(pub(super) Arc<SessionHandle>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl SessionHandle {
    pub fn new(engine: Engine, id: i32, user: Arc<Role>, database: Arc<Database>, values: Values) -> Self {
        let env = engine.db().env().clone();
        Self {
            lock_owner: TxnId(engine.db().unique_timestamp()),
            engine,
            id,
            secret: env.random() as i32,
            user,
            database,
            connected_micros: env.wall_micros(),
            settings: Arc::new(Mutex::new(Settings::new(values))),
            endpoints: OnceLock::new(),
            activity: Mutex::default(),
            sequence_values: Mutex::default(),
            advisory_locks: Mutex::default(),
            named_statements: Mutex::default(),
            schema_claim: Mutex::default(),
            cursors: Mutex::default(),
            written: Mutex::default(),
            outgoing: Mutex::default(),
            inbox: Mutex::default(),
            notices: Mutex::default(),
            cancelled: Arc::default(),
            termination: OnceLock::new(),
            waker: AtomicWaker::new(),
        }
    }

    pub fn values(&self) -> Arc<Values> {
        self.settings.lock().current().clone()
    }

    pub fn info(&self) -> SessionInfo {
        let application = self.values().text("application_name").to_owned();
        let activity = self.activity.lock();
        let in_transaction = activity.running || activity.status != TransactionStatus::Idle;
        SessionInfo {
            lock_owner: self.lock_owner,
            id: self.id,
            user_id: self.user.id,
            user: self.user.name.clone(),
            database_id: self.database.id,
            database: self.database.name.clone(),
            application,
            state: match activity.status {
                _ if activity.running => "active",
                TransactionStatus::Idle => "idle",
                TransactionStatus::Open => "idle in transaction",
                TransactionStatus::Failed => "idle in transaction (aborted)",
            },
            query: redact(activity.text.as_deref().unwrap_or_default()),
            connected_micros: self.connected_micros,
            statement_micros: activity.text.is_some().then_some(activity.statement_micros),
            transaction_micros: in_transaction.then_some(activity.transaction_micros),
        }
    }

    pub fn notice(&self, severity: &'static str, notice: Error) {
        const NOTICES_MAX: usize = 1000;
        let rank = |level: &str| {
            ["debug", "log", "notice", "warning", "error"]
                .iter()
                .position(|known| level.to_lowercase().starts_with(known))
        };
        let is_wanted = severity == "INFO" || rank(severity) >= rank(self.values().text("client_min_messages"));
        let mut notices = self.notices.lock();
        if is_wanted && notices.len() < NOTICES_MAX {
            notices.push((severity, notice));
        }
    }

    pub fn wake(&self) {
        self.waker.wake();
    }

    /// The flag is cleared as each statement starts, so a late request does no harm.
    pub fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
        self.wake();
    }

    pub fn terminate(&self, reason: Error) {
        self.termination.get_or_init(|| reason);
        self.cancel();
    }

    pub fn termination(&self) -> Option<Error> {
        self.termination.get().cloned()
    }

    /// Waits until `reason`, which is asked again at every `wake`, gives one.
    pub async fn woken_for(&self, reason: impl Fn() -> Option<Error>) -> Error {
        std::future::poll_fn(|task| {
            self.waker.register(task.waker());
            reason().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Drops `work` if the statement is cancelled or passes its deadline. Work that never waits sets no timer.
    pub async fn interruptible<T>(
        &self,
        deadline: Option<Instant>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let cancellation = || {
            let by_user = || err!(QUERY_CANCELED, "canceling statement due to user request");
            self.termination().or_else(|| self.cancelled.load(SeqCst).then(by_user))
        };
        let timeout = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        // A loop may use up the task's budget in every poll, and these two must be heard all the same.
        tokio::select! {
            biased;
            outcome = work => outcome,
            reason = tokio::task::unconstrained(self.woken_for(cancellation)) => Err(reason),
            () = tokio::task::unconstrained(timeout) => Err(err!(QUERY_CANCELED, "canceling statement due to statement timeout")),
        }
    }
}
