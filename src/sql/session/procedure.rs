//! The session's side of a CALL or DO that commits: it ends each of the call's transactions, and begins the next.

use super::Session;
use super::attempt::Work;
use super::request::{self, RequestId};
use super::results::Results;
use super::transaction::{Access, Block};
use crate::client::{Client, Tag};
use crate::execute::Context;
use crate::history::with_present_privileges;
use crate::routine::{self, Control, Ending, Part, Tries};
use futures::future::BoxFuture;
use henge_base::Result;
use std::sync::Arc;

impl Session {
    /// Boxed, since its commits perform work in turn.
    pub(super) fn call_in_parts<'a>(
        &'a mut self,
        work: &'a Work<'_>,
        client: &'a mut dyn Client,
    ) -> BoxFuture<'a, Result<Results>> {
        Box::pin(async move {
            let (request, mut has_committed) = (self.request.take(), false);
            match self.run_parts(work, request, &mut has_committed, client).await {
                // A conflict would tell the client that nothing had happened, and that it may try again.
                Err(error) if error.is_conflict() && has_committed => {
                    Err(request::unknown("the call failed after it had committed").with_detail(error.message.clone()))
                }
                outcome => outcome,
            }
        })
    }

    async fn run_parts(
        &mut self,
        work: &Work<'_>,
        request: Option<RequestId>,
        has_committed: &mut bool,
        client: &mut dyn Client,
    ) -> Result<Results> {
        self.forget_lookups();
        let first = self.begin_part(request).await?;
        let (values, handle) = (self.handle.values(), self.handle.clone());
        let mut session = self.context_with(with_present_privileges(&first.txn, values.role), &values);
        let (control, mut requests) = Control::new(first);
        session.calls.control = Some(control.clone());

        let call = call(work, &control, self.execution(&control.txn(), Arc::new(session)));
        let mut call = std::pin::pin!(handle.interruptible(self.deadline, call));
        let results = loop {
            let (ending, reply) = tokio::select! {
                biased;
                outcome = &mut call => break outcome?,
                Some(request) = requests.recv() => request,
            };
            let ended = self.end_part(ending, client).await;
            *has_committed |= ending.commits && ended.is_ok();
            let next = match ended {
                Ok(()) => self.begin_part(request.filter(|_| !*has_committed)).await,
                Err(error) => Err(error),
            };
            reply.send(next).ok();
        };
        self.commit(client).await.map(|()| results)
    }

    async fn begin_part(&mut self, request: Option<RequestId>) -> Result<Part> {
        let values = self.handle.values();
        self.transaction.block = Block::Implicit;
        self.transaction.started_micros = self.handle.engine.db().env().wall_micros();
        self.handle.settings.lock().has_queried = true;
        self.refresh_privileges(&values).await?;

        let writing = self.transaction.may_write(&values).then_some("CALL");
        let txn = self.txn_for(Access { writing, alone: false, is_query: false }, &values)?;
        txn.begin_statement().await?;
        if let Some(request) = request.filter(|_| writing.is_some()) {
            request.record_first_part(&txn, values.session_role).await?;
        }
        txn.end_statement().await?;
        Ok(Part { txn, pending: self.pending.clone(), started_micros: self.transaction.started_micros })
    }

    async fn end_part(&mut self, ending: Ending, client: &mut dyn Client) -> Result<()> {
        // The routines' cursors hold their rows, so a loop over one can go on.
        let (values, cursors) = (self.handle.values(), std::mem::take(&mut *self.handle.cursors.lock()));
        self.send_notices(client);
        let outcome = match ending.commits {
            true => self.commit(client).await,
            false => {
                self.finish(false).await;
                Ok(())
            }
        };
        *self.handle.cursors.lock() = cursors;
        outcome?;

        let modes = ["transaction_isolation", "transaction_read_only", "transaction_deferrable"];
        modes.into_iter().filter(|_| ending.chains).try_for_each(|name| self.set(name, Some(values.text(name)), true))
    }
}

async fn call(work: &Work<'_>, control: &Arc<Control>, mut context: Context) -> Result<Results> {
    let mut tries = Tries::begin(control, &context).await?;
    loop {
        let catalog = with_present_privileges(&context.txn, context.session.role);
        Arc::make_mut(&mut context.session).catalog = catalog;
        if let Some(results) = tries.end(call_once(work, &context).await, &context).await? {
            return Ok(results);
        }
    }
}

async fn call_once(work: &Work<'_>, context: &Context) -> Result<Results> {
    match work {
        Work::Do(code) => {
            routine::run_block(code, context).await.map(|()| Results::done(Tag::plain("DO"), context.session.clone()))
        }
        Work::Query { parsed, promised, parameters } => {
            let plan = parsed.plan_as(&context.session, *promised)?;
            let mut results =
                Results::start(plan.prepared.clone(), plan.columns.clone(), parameters, context.clone()).await?;
            results.hold(context.memory_bytes_max).await?;
            results.tag = Tag::plain("CALL");
            Ok(results)
        }
        _ => Err(routine::invalid_termination()),
    }
}
