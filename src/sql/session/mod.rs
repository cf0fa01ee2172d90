//! Sessions: what a client's statements share, whether they arrive by PostgreSQL's protocol or by gRPC.
//!
//! A session runs one statement at a time, on its caller's task. A statement outside a transaction block is
//! a transaction of its own, or shares one with the rest of its script or pipeline. Transactions are
//! serializable unless they ask for READ COMMITTED.

mod advisory;
mod analyze;
mod attempt;
mod background;
mod caller;
mod command;
mod engine;
mod handle;
mod handlers;
mod host;
mod impatient;
mod introspection;
mod kept_rows;
mod listen;
mod metrics;
mod named;
mod portal;
mod prepared;
mod privileges;
mod procedure;
mod progress;
mod request;
mod results;
mod scroll;
mod settings;
mod shape;
mod sizes;
mod sources;
mod starvation;
mod statement;
mod statement_cache;
mod statement_log;
mod temporary;
mod transaction;

pub use crate::client::{Client, Formats, Reply, Tag};
pub use crate::parse::parse_flag;
pub use engine::{Engine, EngineOptions, HostedTables};
pub use handle::{Canceller, SessionInfo};
pub(crate) use kept_rows::purge_kept_rows;
pub use metrics::{LATENCY_BUCKETS, Totals};
pub use prepared::PreparedStatement;
pub use request::{Placement, REQUEST_AGE_MAX, RequestId};
pub use settings::Values as SettingValues;
pub(crate) use settings::describe_setting;
pub(crate) use settings::join_values;
pub(crate) use settings::join_values as join_setting_values;
pub use statement_log::{AskOtherNodes, StatementKey, StatementLog, StatementTotals};

use crate::parse::template;
use crate::write::PendingWork;
use futures::future::BoxFuture;
use handle::SessionHandle;
use henge_base::{Error, Result, err};
use henge_entity::ReadMode;
use henge_value::{DataType, Value};
use rustc_hash::FxHashMap;
use statement::Call;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use tokio::time::{Instant, Sleep};
use transaction::{Block, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransactionStatus {
    #[default]
    Idle,
    Open,
    Failed,
}

/// Dropping it rolls back its transaction and frees its locks.
pub struct Session {
    handle: Arc<SessionHandle>,
    transaction: Transaction,
    pending: PendingWork,
    /// Set while it listens to any channel.
    subscription: Option<crate::notify::Subscription>,
    statements: FxHashMap<String, Arc<PreparedStatement>>,
    portals: portal::Portals,
    request: Option<RequestId>,
    read_mode: Option<ReadMode>,
    /// The running or last statement's start, by both clocks, and its time limit.
    started: Instant,
    statement_micros: u64,
    deadline: Option<Instant>,
    finished: Instant,
    usage: statement_log::Usage,
    /// The last statement's, with the settings that it was made from.
    last_context: Option<(Arc<SettingValues>, Arc<crate::functions::SessionContext>)>,
    /// Kept between waits, as moving a timer later costs next to nothing.
    idle_timer: Option<Pin<Box<Sleep>>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.roll_back_writer();
        *self.handle.advisory_locks.lock() = Default::default();
        self.handle.abandon_temporary_schema();
        self.handle.engine.0.sessions.lock().remove(&self.handle.id);
    }
}

impl Session {
    /// Confines a new session to the entity group that `name` names, so that none of its statements can leave that.
    pub fn pin_entity_group(&mut self, name: &str, catalog: &henge_catalog::Catalog) -> Result<()> {
        self.handle.settings.lock().pin_group(name, catalog)
    }

    fn new(handle: Arc<SessionHandle>) -> Self {
        let now = Instant::now();
        Self {
            statement_micros: handle.engine.db().env().wall_micros(),
            handle,
            transaction: Transaction::default(),
            pending: PendingWork::default(),
            subscription: None,
            statements: FxHashMap::default(),
            portals: portal::Portals::default(),
            request: None,
            read_mode: None,
            started: now,
            deadline: None,
            finished: now,
            usage: statement_log::Usage::default(),
            last_context: None,
            idle_timer: None,
        }
    }

    /// Runs statements separated by semicolons, as one transaction unless they say otherwise.
    pub fn run_script<'a>(&'a mut self, text: &'a str, client: &'a mut dyn Client) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let outcome = async {
                if let Some(template) = template(text)
                    && let Some((statement, parameters)) = self.fill(template).await?
                {
                    self.handle.activity.lock().with_constants.push_str(text);
                    let outcome = self.run_whole(&statement, &parameters, client).await;
                    self.handle.activity.lock().with_constants.clear();
                    return outcome;
                }
                let script = self.parse(text, &[])?;
                if script.is_empty() {
                    client.send(Reply::Empty);
                }
                for (index, parsed) in script.iter().enumerate() {
                    let formats = &Formats::default();
                    let last = index + 1 == script.len();
                    let call = Call { promised: None, parameters: &[], formats, limit: None, last, describes: true };
                    self.run_parsed(Some(parsed), call, client).await?;
                }
                Ok(())
            }
            .await;
            self.end_call(outcome).await
        })
    }

    /// Parses and plans one statement. The types of undeclared parameters are inferred.
    pub fn prepare<'a>(
        &'a mut self,
        text: &'a str,
        declared: &'a [Option<DataType>],
    ) -> BoxFuture<'a, Result<Arc<PreparedStatement>>> {
        Box::pin(async move {
            let outcome = self.prepare_text(text, declared).await;
            if outcome.is_err() {
                self.fail().await;
            }
            outcome
        })
    }

    /// Runs a prepared statement to its end, and commits it unless a block is open.
    pub fn run<'a>(
        &'a mut self,
        statement: &'a PreparedStatement,
        parameters: Vec<Value>,
        client: &'a mut dyn Client,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (given, required) = (parameters.len(), statement.parameter_types.len());
            let outcome = if given == required {
                self.run_whole(statement, &parameters, client).await
            } else {
                Err(err!(PROTOCOL_VIOLATION, "{given} parameters were given, but the statement requires {required}"))
            };
            self.end_call(outcome).await
        })
    }

    async fn end_call(&mut self, outcome: Result<()>) -> Result<()> {
        self.request = None;
        if outcome.is_err() {
            self.fail().await;
        }
        outcome
    }

    /// Commits the transaction that the portals run since the last call share, unless a block is open.
    pub fn sync<'a>(&'a mut self, client: &'a mut dyn Client) -> BoxFuture<'a, Result<()>> {
        match self.transaction.block {
            Block::Implicit => {
                self.start_clock();
                return Box::pin(self.commit(client));
            }
            Block::None => self.portals.end_transaction(true),
            Block::Explicit | Block::Failed => {}
        }
        Box::pin(std::future::ready(Ok(())))
    }

    /// Waits, while the client says nothing, for a reason to end the session. It may be dropped at any time.
    pub async fn idle(&mut self) -> Error {
        loop {
            let values = self.handle.values();
            let is_outside = self.transaction.block == Block::None;
            let fatal = if is_outside { values.idle_timeout } else { values.idle_in_transaction_timeout };
            let abandonment = values.abandoned_timeout.filter(|_| self.transaction.wrote);
            let wait = fatal.into_iter().chain(abandonment).min();
            let timer = async {
                let Some(deadline) = wait.map(|wait| self.finished + wait) else { return std::future::pending().await };
                let timer = self.idle_timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
                timer.as_mut().reset(deadline);
                timer.await;
            };
            let shutdown = || {
                let is_drained = is_outside && self.handle.engine.0.draining.load(SeqCst);
                let drained = || err!(ADMIN_SHUTDOWN, "terminating connection because the node is shutting down");
                self.handle.termination().or_else(|| is_drained.then(drained))
            };
            tokio::select! {
                biased;
                reason = self.handle.woken_for(shutdown) => return reason,
                () = timer => {}
            }
            match wait == fatal {
                true if is_outside => {
                    return err!(IDLE_SESSION_TIMEOUT, "terminating connection due to idle-session timeout");
                }
                true => {
                    return err!(
                        IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
                        "terminating connection due to idle-in-transaction timeout"
                    );
                }
                false => self.abandon(),
            }
        }
    }

    /// Makes the next call, if it commits, take effect at most once. A repeat gets the first one's result.
    pub fn set_request(&mut self, request: RequestId) {
        self.request = Some(request);
    }

    /// Overrides `henge.read_mode` until it is called again.
    pub fn set_read_mode(&mut self, read_mode: Option<ReadMode>) {
        self.read_mode = read_mode;
    }

    pub fn status(&self) -> TransactionStatus {
        self.transaction.status()
    }

    /// A new value whenever a setting changes.
    pub fn settings(&self) -> Arc<SettingValues> {
        self.handle.values()
    }

    /// Why the session must end, if it must.
    pub fn termination(&self) -> Option<Error> {
        self.handle.termination()
    }

    /// For `inet_client_addr()` and its kin.
    pub fn set_endpoints(&self, client: std::net::SocketAddr, server: std::net::SocketAddr) {
        self.handle.endpoints.get_or_init(|| handle::Endpoints { client, server });
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.handle.clone())
    }

    /// The id and the secret that [`Engine::cancel`] takes.
    pub fn cancel_key(&self) -> (i32, i32) {
        (self.handle.id, self.handle.secret)
    }
}
