//! Procedures and DO blocks that end their transactions.
//!
//! Such a call cannot be one statement, since what it has committed cannot be done again. It runs as a client's script
//! would: each statement of its body is a statement of the transaction, and is restarted alone. For COMMIT and ROLLBACK
//! it asks its session, which waits for just that while the call runs, and answers with the next transaction.

use super::runner::{Runner, Running};
use super::{Fragment, Locals};
use crate::execute::Context;
use crate::parse::{self, Command, Statement};
use crate::write::{PendingSavepoint, PendingWork};
use henge_base::{Error, Result, SqlState};
use henge_entity::Txn;
use henge_value::{DataType, Value};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::{mpsc, oneshot};

pub const INVALID_TRANSACTION_TERMINATION: SqlState = SqlState(*b"2D000");
const RESTARTS_MAX: u32 = 100;

pub fn invalid_termination() -> Error {
    Error::new(INVALID_TRANSACTION_TERMINATION, "invalid transaction termination")
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub commits: bool,
    pub chains: bool,
}

/// One of the call's transactions.
#[derive(Clone)]
pub struct Part {
    pub txn: Txn,
    pub pending: PendingWork,
    pub started_micros: u64,
}

pub type EndRequest = (Ending, oneshot::Sender<Result<Part>>);

/// What the routines of one call share.
pub struct Control {
    current: Mutex<Part>,
    requests: mpsc::Sender<EndRequest>,
    /// How many bodies have begun. A statement that has begun one cannot be restarted.
    bodies: AtomicU64,
}

impl Control {
    pub fn new(first: Part) -> (Arc<Self>, mpsc::Receiver<EndRequest>) {
        let (requests, receiver) = mpsc::channel(1);
        (Arc::new(Self { current: Mutex::new(first), requests, bodies: AtomicU64::new(0) }), receiver)
    }

    pub fn txn(&self) -> Txn {
        self.current.lock().txn.clone()
    }

    /// The calling statement ends as the body begins, and a new one takes its place afterwards.
    pub(super) async fn enter_body(&self) -> Result<()> {
        self.txn().end_statement().await?;
        self.bodies.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(super) async fn leave_body(&self) -> Result<()> {
        self.txn().begin_statement().await
    }
}

/// A statement of such a body, and what it takes to run it again.
pub struct Tries {
    control: Arc<Control>,
    pending: PendingSavepoint,
    restore_session: Option<Box<dyn FnOnce() + Send + Sync>>,
    bodies: u64,
    restarts: u32,
}

impl Tries {
    pub async fn begin(control: &Arc<Control>, context: &Context) -> Result<Self> {
        let Part { txn, pending, .. } = control.current.lock().clone();
        txn.begin_statement().await?;
        let (restore_session, bodies) = (mark_session(context), control.bodies.load(Relaxed));
        Ok(Self { control: control.clone(), pending: pending.savepoint(), restore_session, bodies, restarts: 0 })
    }

    /// Ends the statement. `None` says that it has been restarted, and is to be run again.
    pub async fn end<T>(&mut self, outcome: Result<T>, context: &Context) -> Result<Option<T>> {
        let Part { txn, pending, .. } = self.control.current.lock().clone();
        let mut error = match outcome {
            Ok(result) => match txn.end_statement().await {
                Ok(()) => return Ok(Some(result)),
                Err(error) => error,
            },
            Err(error) => txn.check_plan().err().unwrap_or(error),
        };
        if !error.restarts_statement
            || self.restarts == RESTARTS_MAX
            || self.control.bodies.load(Relaxed) != self.bodies
        {
            error.restarts_statement = false;
            return Err(error);
        }

        self.restarts += u32::from(!txn.forgets_reads());
        pending.rollback_to(&self.pending);
        self.restore_session.take().into_iter().for_each(|restore| restore());
        self.restore_session = mark_session(context);
        txn.restart_statement().await.map(|()| None)
    }
}

fn mark_session(context: &Context) -> Option<Box<dyn FnOnce() + Send + Sync>> {
    context.session.calls.caller.clone().map(|caller| caller.mark())
}

impl Runner {
    /// COMMIT or ROLLBACK.
    pub async fn end_transaction(&mut self, ending: Ending) -> Result<()> {
        let control = self.control.clone().filter(|_| self.open_marks == 0).ok_or_else(invalid_termination)?;
        let (reply, answer) = oneshot::channel();
        control.requests.send((ending, reply)).await.map_err(|_| invalid_termination())?;
        let next = answer.await.map_err(|_| invalid_termination())??;
        *control.current.lock() = next;
        self.follow(&control);
        Ok(())
    }

    /// Moves to the call's current transaction.
    fn follow(&mut self, control: &Control) {
        let Part { txn, pending, started_micros } = control.current.lock().clone();
        if txn.id() != self.context.txn.id() {
            (self.context.txn, self.context.pending) = (txn, pending);
            Arc::make_mut(&mut self.context.session).transaction_micros = started_micros;
        }
        self.may_be_stale = true;
    }

    /// Runs a statement to its end, so that its rows outlast it. A CALL or DO outside exception blocks may commit too.
    pub(super) async fn start_alone(
        &mut self,
        control: Arc<Control>,
        statement: &Fragment,
        locals: &Locals,
    ) -> Result<Running> {
        let passes_control = self.open_marks == 0
            && match &statement.statement {
                Ok(Statement::Query(query)) => parse::is_call(query),
                other => matches!(other, Ok(Statement::Command(Command::Do(_)))),
            };
        let mut tries = Tries::begin(&control, &self.context).await?;
        loop {
            self.follow(&control);
            Arc::make_mut(&mut self.context.session).calls.control = passes_control.then(|| control.clone());
            let outcome = match self.start_within(statement, locals).await {
                Ok(running) => running.hold(self.context.memory_bytes_max).await,
                failure => failure,
            };
            Arc::make_mut(&mut self.context.session).calls.control = None;
            self.follow(&control);
            if let Some(running) = tries.end(outcome, &self.context).await? {
                return Ok(running);
            }
        }
    }

    pub(super) async fn evaluate_alone(
        &mut self,
        control: Arc<Control>,
        expression: &Fragment,
        locals: &Locals,
    ) -> Result<(Value, DataType)> {
        let mut tries = Tries::begin(&control, &self.context).await?;
        loop {
            self.follow(&control);
            let outcome = self.evaluate_within(expression, locals).await;
            if let Some(value) = tries.end(outcome, &self.context).await? {
                return Ok(value);
            }
        }
    }
}
