//! Runs a statement that touches data, again and again if need be.
//!
//! Within a transaction, a statement that met a newer row is *restarted*, keeping its locks. A statement
//! that is a transaction of its own is committed here, and *retried* from scratch after a conflict. The
//! client sees neither, since nothing is sent to it before this returns.

use super::prepared::{CachedPlan, Parsed, PreparedStatement};
use super::request::{self, Earlier};
use super::results::Results;
use super::settings::Values;
use super::transaction::{Access, Block};
use super::{Session, advisory};
use crate::client::{Client, Tag};
use crate::copy::{self, Input};
use crate::history::with_present_privileges;
use crate::parse::{Ddl, QualifiedName, TableLock, Undo, name_parts};
use crate::routine::{Calls, Locals};
use crate::{ddl, execute, functions, history, write};
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::Catalog;
use henge_entity::{ReadMode, Txn};
use henge_value::Value;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

const RESTARTS_MAX: u32 = 100;
/// A conflict reaches the client only after both this many attempts and this long.
const ATTEMPTS_MIN: u32 = 10;
const RETRY_FOR: Duration = Duration::from_secs(60);
const BACKOFF_MAX: Duration = Duration::from_millis(100);

pub enum Work<'a> {
    Query {
        parsed: &'a Parsed,
        promised: Option<&'a PreparedStatement>,
        parameters: &'a [Value],
    },
    /// With its parameters.
    Ddl(&'a Ddl, Locals),
    Undo(&'a Undo),
    CopyIn(Box<Input<'a>>),
    SetConstraints {
        names: &'a [QualifiedName],
        deferred: bool,
    },
    Lock(&'a TableLock),
    Do(&'a str),
    /// What a block does just before it commits.
    Finish,
    /// What it does if a rival has given a child to a parent that it deleted, before it tries to commit again.
    Recheck,
}

impl Work<'_> {
    fn writing(&self) -> Option<&'static str> {
        match self {
            Self::Query { parsed, .. } => parsed.writing_verb(),
            Self::Ddl(..) => Some("a schema change"),
            Self::Undo(Undo::Erase { .. }) => Some("ERASE ENTITY GROUP"),
            Self::Undo(_) => Some("an undo"),
            Self::CopyIn(_) => Some("COPY FROM"),
            Self::Lock(lock) => lock.excludes_writers.then_some("LOCK TABLE"),
            Self::Do(_) | Self::SetConstraints { .. } | Self::Finish | Self::Recheck => None,
        }
    }

    fn is_part_of_commit(&self) -> bool {
        matches!(self, Self::Finish | Self::Recheck)
    }

    fn can_repeat(&self) -> bool {
        !matches!(self, Self::CopyIn(input) if !input.can_repeat())
    }
}

enum Attempt {
    Done(Results),
    /// The plan showed that the statement writes.
    NeedsWriter,
    /// The request's record shows that it must not run. That is final, even if the error is a conflict.
    Decided(Result<Results>),
}

impl Session {
    pub(super) async fn perform(
        &mut self,
        mut work: Work<'_>,
        alone: bool,
        client: &mut dyn Client,
    ) -> Result<Results> {
        self.handle.advisory_locks.lock().begin_statement();
        self.handle.settings.lock().has_queried = true;
        let outcome = self.attempt_until_settled(&mut work, alone, client).await;
        let outcome = match outcome {
            // That is how a lone CALL or DO that may commit declines to run as one statement.
            Err(error)
                if alone
                    && error.code == crate::routine::INVALID_TRANSACTION_TERMINATION
                    && error.context.is_none() =>
            {
                Box::pin(self.call_in_parts(&work, client)).await
            }
            outcome => outcome,
        };
        advisory::end_statement(&self.handle).await;
        outcome
    }

    async fn attempt_until_settled(
        &mut self,
        work: &mut Work<'_>,
        alone: bool,
        client: &mut dyn Client,
    ) -> Result<Results> {
        let handle = self.handle.clone();
        let (mut attempts, mark) = (0, alone.then(|| handle.session_mark()));
        let failure = loop {
            // Pinned here, this large future is not copied into the one that waits for it.
            let step = handle.interruptible(self.deadline, pin!(self.attempt(work, alone, client))).await;
            let step = if alone { self.conclude(step).await } else { step };
            let error = match step {
                Ok(Attempt::Done(results)) => return Ok(results),
                Ok(Attempt::Decided(outcome)) => {
                    self.roll_back_writer();
                    return outcome;
                }
                Ok(Attempt::NeedsWriter) => err!(INTERNAL_ERROR, "a write reached a read-only transaction"),
                Err(error) => error,
            };
            attempts += 1;
            let is_hopeless = attempts >= ATTEMPTS_MIN && self.started.elapsed() > RETRY_FOR;
            // A retry keeps the session's advisory locks, and so would meet a deadlock over them again.
            let would_recur = error.code == SqlState::DEADLOCK_DETECTED && !handle.advisory_locks.lock().is_empty();
            if !(alone && error.is_conflict() && work.can_repeat()) || is_hopeless || would_recur {
                break error;
            }
            mark.iter().for_each(|mark| handle.forget_try(mark));
            if let Err(interruption) = Box::pin(self.back_off(attempts)).await {
                break interruption;
            }
        };
        Box::pin(self.confirm_failure(failure, alone)).await
    }

    /// Commits a lone statement's writes, or checks that its error rests on committed data.
    async fn conclude(&mut self, step: Result<Attempt>) -> Result<Attempt> {
        let Some(writer) = &self.transaction.writer else { return step };
        match &step {
            Ok(Attempt::Done(_)) => self.commit_writer().await?,
            Err(error) if error.is_conflict() || error.code == SqlState::QUERY_CANCELED => {}
            _ => Box::pin(writer.abandon()).await?,
        }
        step
    }

    async fn back_off(&mut self, attempts: u32) -> Result<()> {
        let engine = self.handle.engine.clone();
        engine.0.counters.count_retry();
        self.usage.retries += 1;
        self.transaction.first_attempt =
            self.transaction.first_attempt.or(self.transaction.writer.as_ref().map(Txn::id));
        self.choose_fences(attempts);
        self.roll_back_writer();
        self.transaction.readers.clear();
        self.handle.notices.lock().clear();
        self.handle.outgoing.lock().roll_back_to(0);
        self.handle.advisory_locks.lock().forget_try(false);
        if attempts == 1 {
            return Ok(());
        }
        let ceiling = BACKOFF_MAX.min(Duration::from_micros(250 << attempts.min(10)));
        let pause = Duration::from_micros(engine.db().env().random() % ceiling.as_micros() as u64);
        self.handle.interruptible(self.deadline, tokio::time::sleep(pause).map(Ok)).await
    }

    /// A repeated request has failed only once its earlier attempts can no longer commit.
    async fn confirm_failure(&mut self, error: Error, alone: bool) -> Result<Results> {
        let is_repeat = |request: &request::RequestId| alone && self.transaction.wrote && !request.age.is_zero();
        let Some(request) = self.request.filter(is_repeat) else { return Err(error) };
        self.roll_back_writer();
        match request::fence(self.handle.engine.db(), request).await {
            Ok(Some(committed)) => committed.replay(Arc::new(self.context())),
            Ok(None) if error.code == SqlState::STATEMENT_COMPLETION_UNKNOWN => Err(aborted()),
            Ok(None) => Err(error),
            Err(_) => Err(request::unknown(&error.message)),
        }
    }

    async fn attempt(&mut self, work: &mut Work<'_>, alone: bool, client: &mut dyn Client) -> Result<Attempt> {
        let values = self.handle.values();
        if !work.is_part_of_commit() {
            self.refresh_privileges(&values).await?;
        }
        let mut access = Access { writing: work.writing(), alone, is_query: matches!(work, Work::Query { .. }) };
        let mut txn = match (&work, &self.transaction.writer) {
            (Work::Finish | Work::Recheck | Work::SetConstraints { .. }, Some(writer)) => writer.clone(),
            _ => self.txn_for(access, &values)?,
        };
        if let ReadMode::At(moment) = txn.options().read_mode {
            Box::pin(txn.db().check_moment(moment)).await?;
        }
        self.begin_statement(&txn, access).await?;
        let mut pending = self.transaction.writer.is_some().then(|| self.pending.savepoint());
        let (mut restarts, mark) = (0, self.handle.session_mark());
        loop {
            let session = self.shared_context(with_present_privileges(&txn, values.role), &values);
            let step = self.run_once(work, access, (&txn, session), &values, client).await;
            match step.map_err(|error| account_for(error, &txn, self.handle.database.id)) {
                Ok(Attempt::NeedsWriter) => {
                    txn.end_statement().await?;
                    access.writing = Some("a query that writes or locks rows");
                    txn = self.txn_for(access, &values)?;
                    self.begin_statement(&txn, access).await?;
                    pending = Some(self.pending.savepoint());
                }
                Err(error) if error.restarts_statement && restarts < RESTARTS_MAX && work.can_repeat() => {
                    // At READ COMMITTED a restart starts afresh, with more locks than before unless it gave some up.
                    let has_let_go = self.handle.advisory_locks.lock().forget_try(txn.options().read_committed);
                    restarts += u32::from(!txn.forgets_reads() || has_let_go);
                    tokio::task::consume_budget().await;
                    pending.iter().for_each(|savepoint| self.pending.rollback_to(savepoint));
                    self.handle.forget_try(&mark);
                    Box::pin(txn.restart_statement()).await?;
                }
                step => return step,
            }
        }
    }

    async fn begin_statement(&self, txn: &Txn, access: Access) -> Result<()> {
        if access.writing.is_some() {
            self.inherit_stale_reads().await?;
        }
        txn.begin_statement().await?;
        if access.writing.is_some() && !self.transaction.to_fence.is_empty() {
            Box::pin(self.raise_fences(txn)).await?;
        }
        Ok(())
    }

    async fn run_once(
        &self,
        work: &mut Work<'_>,
        access: Access,
        (txn, session): (&Txn, Arc<functions::SessionContext>),
        values: &Values,
        client: &mut dyn Client,
    ) -> Result<Attempt> {
        if !work.is_part_of_commit() {
            self.check_roles(&session, &session.catalog)?;
        }
        let commits_next = access.alone && access.writing.is_some() || matches!(work, Work::Finish);
        let request = self.request.filter(|_| commits_next);
        if let Some(request) = request {
            match Box::pin(request.earlier(&txn.with_lasting_reads())).await? {
                Earlier::Committed(committed) => return Ok(Attempt::Decided(committed.replay(session))),
                Earlier::Aborted => return Ok(Attempt::Decided(Err(aborted()))),
                Earlier::Nothing => {}
            }
        }
        // A routine that only might write is still run where nothing may be written.
        let may_become_writer = access.writing.is_none() && self.transaction.may_write(values);
        if access.alone && matches!(work, Work::Do(code) if crate::routine::may_commit(&[], code, &session.catalog)) {
            return Err(crate::routine::invalid_termination());
        }
        if may_become_writer && matches!(work, Work::Do(_)) {
            return Ok(Attempt::NeedsWriter);
        }
        let results = if let Work::Query { parsed, promised, parameters } = work {
            let plan = parsed.plan_as(&session, *promised)?;
            if plan.prepared.may_commit && access.alone {
                return Err(crate::routine::invalid_termination());
            }
            if plan.prepared.writes && access.writing.is_none() || plan.prepared.may_write && may_become_writer {
                return Ok(Attempt::NeedsWriter);
            }
            let prepared = parsed.variant(&plan, &session, parameters, self.cannot_write(access, values))?;
            let planned_on = prepared.reads_catalog.then(|| txn.catalog_version());
            let context = self.execution(txn, session);
            let results = Results::start(prepared, plan.columns.clone(), parameters, context).await;
            if planned_on.is_some_and(|version| version != txn.catalog_version()) {
                return Err(catalog_outrun());
            }
            let mut results = results?;
            if parsed.query().is_some_and(crate::parse::is_call) {
                results.tag = Tag::plain("CALL");
            }
            results
        } else {
            // What a schema change or an undo builds is right only if all that it read still holds at the commit.
            let is_exact = matches!(work, Work::Ddl(..) | Work::Undo(_));
            let context = self.execution(&if is_exact { txn.with_lasting_reads() } else { txn.clone() }, session);
            let tag = Box::pin(self.run_other(work, &context, client)).await?;
            Results::done(tag, context.session)
        };
        if commits_next && !self.pending.is_empty() {
            let session = Arc::new(self.context_with(with_present_privileges(txn, values.role), values));
            write::before_commit(&self.execution(txn, session)).await?;
        }
        if commits_next {
            self.handle.outgoing.lock().write(txn, self.handle.database.id)?;
        }
        if let Some(request) = request {
            request.record(txn, &results)?;
        }
        txn.end_statement().await?;
        Ok(Attempt::Done(results))
    }

    async fn run_other(&self, work: &mut Work<'_>, context: &execute::Context, client: &mut dyn Client) -> Result<Tag> {
        let outcome = match work {
            Work::Ddl(definition, parameters) => {
                ddl::execute(definition, &parameters.numbered_names(), parameters, context).await?
            }
            Work::Undo(undo) => {
                let mut context = context.clone();
                Arc::make_mut(&mut context.session).calls.is_undo = true;
                let undone = history::undo(undo, &context).await?;
                undone.notices.into_iter().for_each(|notice| self.handle.notice("WARNING", notice));
                return Ok(Tag::counted(undone.verb, undone.rows));
            }
            Work::CopyIn(input) => return Ok(Tag::counted("COPY", copy::load(input, context, client).await?)),
            Work::SetConstraints { names, deferred } => {
                write::set_constraints(context, names, *deferred).await?;
                return Ok(Tag::plain("SET CONSTRAINTS"));
            }
            Work::Do(code) => return crate::routine::run_block(code, context).await.map(|()| Tag::plain("DO")),
            Work::Lock(lock) => return lock_tables(lock, context).await.map(|()| Tag::plain("LOCK TABLE")),
            Work::Recheck => return write::recheck(context).await.map(|()| Tag::plain("COMMIT")),
            Work::Query { .. } | Work::Finish => return Ok(Tag::plain("COMMIT")),
        };
        outcome.notices.into_iter().for_each(|notice| self.handle.notice("NOTICE", notice));
        Ok(match outcome.tag.rsplit_once(' ').and_then(|(verb, rows)| Some((verb, rows.parse().ok()?))) {
            Some((verb, rows)) => Tag { verb: verb.to_owned().into(), rows: Some(rows) },
            None => Tag::plain(outcome.tag),
        })
    }

    pub(super) fn execution(&self, txn: &Txn, session: Arc<functions::SessionContext>) -> execute::Context {
        execute::Context {
            txn: txn.clone(),
            session,
            cancel: self.handle.cancelled.clone(),
            memory_bytes_max: self.handle.engine.0.options.query_memory_bytes,
            host: self.handle.clone(),
            pending: self.pending.clone(),
        }
    }

    /// The last statement's context is used again if only the time has moved on. A new one would count references to
    /// several things that all the node's sessions share.
    fn shared_context(&mut self, catalog: Arc<Catalog>, values: &Arc<Values>) -> Arc<functions::SessionContext> {
        if let Some((earlier_values, earlier)) = &mut self.last_context
            && Arc::ptr_eq(earlier_values, values)
            && Arc::ptr_eq(&earlier.catalog, &catalog)
            && Arc::ptr_eq(&earlier.search_path, &values.search_path)
            && !self.handle.has_temporary_schema()
            && let Some(context) = Arc::get_mut(earlier)
        {
            context.transaction_micros = self.transaction.started_micros;
            context.statement_micros = self.statement_micros;
            context.calls.may_write = self.transaction.wrote && self.transaction.may_write(values);
            return earlier.clone();
        }
        let context = Arc::new(self.context_with(catalog, values));
        self.last_context = Some((values.clone(), context.clone()));
        context
    }

    pub(super) fn context_with(&self, catalog: Arc<Catalog>, values: &Values) -> functions::SessionContext {
        functions::SessionContext {
            zone: values.zone.clone(),
            styles: values.styles,
            transaction_micros: self.transaction.started_micros,
            statement_micros: self.statement_micros,
            role: values.role,
            session_role: values.session_role,
            database: self.handle.database.id,
            search_path: self.handle.search_path(values),
            backend_pid: self.handle.id,
            entity_group: values.entity_group(&catalog),
            settings: self.handle.settings.clone(),
            catalog,
            statistics: self.handle.engine.0.statistics.clone(),
            env: self.handle.engine.db().env().clone(),
            calls: Calls {
                caller: Some(self.handle.clone()),
                may_write: self.transaction.wrote && self.transaction.may_write(values),
                ..Calls::default()
            },
        }
    }

    /// What text forms depend on, without waiting for the current catalog.
    pub fn context(&self) -> functions::SessionContext {
        let values = self.handle.values();
        let catalog = self.transaction.writer.as_ref().map(|writer| with_present_privileges(writer, values.role));
        self.context_with(catalog.unwrap_or_else(|| Catalog::cached(self.handle.engine.db())), &values)
    }

    /// The context that a query would be planned in now.
    pub fn current_context(&mut self) -> BoxFuture<'_, Result<functions::SessionContext>> {
        Box::pin(async { self.current_txn_and_context().await.map(|(_, context)| context) })
    }

    /// Plans a statement without running it. An error counts as it would if the statement had been run.
    pub(super) async fn plan_ahead(&mut self, parsed: &Parsed) -> Result<Arc<CachedPlan>> {
        let (txn, context) = self.current_txn_and_context().await?;
        parsed.plan(&context).map_err(|error| account_for(error, &txn, context.database))
    }

    async fn current_txn_and_context(&mut self) -> Result<(Txn, functions::SessionContext)> {
        let values = self.handle.values();
        let alone = self.transaction.block == Block::None;
        self.handle.interruptible(self.deadline, self.refresh_privileges(&values)).await?;
        let txn = self.txn_for(Access { writing: None, alone, is_query: true }, &values)?;
        let refresh = async {
            txn.begin_statement().await?;
            txn.end_statement().await
        };
        self.handle.interruptible(self.deadline, refresh).await?;
        if alone {
            // The statement that follows must not read as of now.
            self.transaction.readers.clear();
        }
        let context = self.context_with(with_present_privileges(&txn, values.role), &values);
        Ok((txn, context))
    }
}

/// A statement's error is a result like any other, and its block may go on from a savepoint. Returns the error that
/// stands, and has the transaction depend on what it revealed.
fn account_for(error: Error, txn: &Txn, database: Oid) -> Error {
    if let Err(misplanned) = txn.check_plan() {
        return misplanned;
    }
    // These classes are for names and privileges, which are looked up before any object is depended on.
    if ["42", "3F"].iter().any(|class| error.code.as_str().starts_with(class)) {
        txn.depend_on_whole_part(database);
    }
    error
}

/// Readers are never held up. The weak modes only make the transaction fail if a table's definition changes.
pub(super) async fn lock_tables(lock: &TableLock, context: &execute::Context) -> Result<()> {
    let (functions::SessionContext { catalog, role, .. }, scope) = (&*context.session, context.session.scope());
    let mut storages = Vec::new();
    let mut unvisited = Vec::new();
    for name in &lock.tables {
        let relation = catalog.resolve_relation(scope, &name_parts(name))?;
        if catalog.view(relation.id()).is_none() {
            catalog.resolve_table(scope, &name_parts(name))?;
        }
        unvisited.push((*role, relation.id()));
    }

    // To lock a view is to lock what it reads, in the name of whoever does the reading.
    let mut seen = std::collections::BTreeSet::new();
    while let Some((user, id)) = unvisited.pop() {
        if !lock.privileges.iter().any(|privilege| catalog.has_privilege(user, id, *privilege)) {
            catalog.check_privilege(user, id, lock.privileges[0])?;
        }
        context.txn.depend_on(id);
        storages.extend(catalog.table(id).filter(|_| lock.excludes_writers).map(|table| table.storage));
        if let Some(view) = catalog.view(id) {
            let reader = if view.options.invoker == Some(true) { *role } else { catalog.definer(view) };
            let read =
                view.depends_on.iter().filter(|id| catalog.table(**id).is_some() || catalog.view(**id).is_some());
            unvisited.extend(read.map(|id| (reader, *id)).filter(|visit| seen.insert(*visit)));
        }
    }
    if lock.nowait {
        context.txn.set_lock_timeout(Some(Duration::ZERO));
    }
    context.txn.hold_off_writers(&storages).await
}

/// For a statement that would show the catalog that it was planned on beside rows that are newer.
fn catalog_outrun() -> Error {
    let mut conflict = err!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent schema change");
    conflict.restarts_statement = true;
    conflict
}

pub fn aborted() -> Error {
    err!(SERIALIZATION_FAILURE, "the request was settled as failed, and did not take effect")
}
