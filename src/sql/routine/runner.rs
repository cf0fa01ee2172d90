//! Runs statements within a statement.
//!
//! To the transaction they are all one statement: it takes their locks at the outermost one's end, and restarts that
//! one if any of them meets a newer row. Within it, a [`Mark`] lets an exception block undo what it has done.

use super::fragment::Form;
use super::reshaping::Reshaping;
use super::{Caller, Cursors, Fragment, Locals, Surroundings, run_block};
use crate::bind::Names;
use crate::execute::{self, Context, Row, Rows};
use crate::functions::SessionContext;
use crate::history::with_present_privileges;
use crate::parse::{self, Command, Statement};
use crate::plan::{self, Prepared};
use crate::tree::{Fields, Op};
use crate::write::PendingSavepoint;
use crate::yielding::Turn;
use crate::{ddl, write};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Catalog, Routine, RoutineKind, TxnCatalog};
use henge_value::{DataType, Value};
use parking_lot::MutexGuard;
use std::collections::VecDeque;
use std::sync::Arc;

/// The steps between pauses for other tasks.
const STEPS_PER_TURN: usize = 1024;

/// One call's means of running statements.
pub struct Runner {
    pub(super) context: Context,
    caller: Arc<dyn Caller>,
    /// Whether its statements may write.
    is_volatile: bool,
    /// The transaction's catalog and the session's settings, when `context` was last brought up to date with them.
    catalog: Arc<Catalog>,
    surroundings: Surroundings,
    pub(super) reshaping: Reshaping,
    /// Whether something has run since then that could have changed them.
    pub(super) may_be_stale: bool,
    /// Set if the routine may end its transaction, which it cannot while an exception block has a mark.
    pub(super) control: Option<Arc<super::Control>>,
    pub open_marks: usize,
    /// Whether the calling statement has an entity group. The call then stays in it, whatever it sets.
    is_confined: bool,
    /// Whether it has set another all the same.
    wants_other_group: bool,
    steps: usize,
    turn: Turn,
}

/// The transaction's work at one moment within a statement.
pub struct Mark {
    writes: henge_entity::Savepoint,
    pending: PendingSavepoint,
    restore_session: Box<dyn FnOnce() + Send + Sync>,
}

/// A statement that has begun. All that it writes itself has been written.
#[derive(Default)]
pub struct Running {
    /// `None` if it returns no rows.
    pub columns: Option<Fields>,
    pub changes_rows: bool,
    /// The one that it calls, if it is a CALL.
    pub procedure: Option<Arc<Routine>>,
    /// Whether it is a query, INSERT, UPDATE or DELETE.
    pub is_planned: bool,
    rows: Option<Rows>,
    ready: VecDeque<Row>,
    count: u64,
}

impl Running {
    pub fn done(count: u64) -> Self {
        Self { count, ..Self::default() }
    }

    pub fn fields(&self) -> Fields {
        self.columns.clone().unwrap_or_default()
    }

    async fn read_on(&mut self) -> Result<()> {
        if let Some(rows) = self.rows.as_mut().filter(|_| self.ready.is_empty()) {
            self.ready = rows.next_batch().await?.unwrap_or_default().into();
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Row>> {
        self.read_on().await?;
        Ok(self.ready.pop_front())
    }

    /// Reads all its rows into memory.
    pub(super) async fn hold(mut self, bytes_max: usize) -> Result<Self> {
        let mut bytes = 0;
        while let Some(rows) = self.rows.as_mut()
            && let Some(batch) = rows.next_batch().await?
        {
            bytes += batch.len() * size_of::<Row>() + batch.iter().flatten().map(Value::memory_bytes).sum::<usize>();
            if bytes > bytes_max {
                return Err(err!(
                    OUT_OF_MEMORY,
                    "the rows of a query in a procedure that commits exceed the memory for one query"
                ));
            }
            self.ready.extend(batch);
        }
        Ok(self)
    }

    /// Runs it to its end, and returns how many rows it wrote or returned.
    pub async fn finish(&mut self) -> Result<u64> {
        while self.next().await?.is_some() {
            self.ready.clear();
        }
        Ok(self.rows.as_ref().map_or(self.count, Rows::count))
    }
}

impl Runner {
    pub(super) fn new(context: Context, caller: Arc<dyn Caller>, is_volatile: bool) -> Self {
        // A catalog that has other privileges than its own is a copy, and was made from the transaction's.
        let own = &context.session.catalog;
        let catalog = if std::ptr::eq(own.present(), &**own) { own.clone() } else { context.txn.catalog() };
        let surroundings = caller.surroundings();
        let is_confined = context.session.entity_group.is_some();
        Self {
            context,
            caller,
            is_volatile,
            catalog,
            surroundings,
            reshaping: Reshaping::default(),
            may_be_stale: true,
            control: None,
            open_marks: 0,
            is_confined,
            wants_other_group: false,
            steps: 0,
            turn: Turn::begin(),
        }
    }

    pub fn session(&self) -> &SessionContext {
        &self.context.session
    }

    /// The context for the next statement, which sees the schema changes and settings of those before it.
    pub fn refreshed(&mut self) -> Result<&SessionContext> {
        if !std::mem::take(&mut self.may_be_stale) {
            return Ok(self.session());
        }
        let (now, then, session) = (self.caller.surroundings(), &self.surroundings, &mut self.context.session);
        if now.role != then.role && session.calls.is_definer {
            return Err(super::role_is_fixed());
        }
        if self.is_confined && now.chosen_group != then.chosen_group {
            self.wants_other_group = now.chosen_group != session.entity_group;
        }
        then.follow(&now, session, self.is_confined);
        self.context.txn.set_lock_timeout(now.lock_timeout);
        self.surroundings = now;

        let catalog = self.context.txn.catalog();
        if !session.calls.is_detached && session.calls.rebuilding.is_none() && !Arc::ptr_eq(&catalog, &self.catalog) {
            self.reshaping.earlier.get_or_insert_with(|| session.catalog.clone());
            Arc::make_mut(session).catalog = with_present_privileges(&self.context.txn, session.role);
            self.catalog = catalog;
        }
        Ok(self.session())
    }

    /// Call it at each step of a loop. It lets other tasks run, and honours a cancel request.
    pub async fn pace(&mut self) -> Result<()> {
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_PER_TURN) || self.turn.is_over() {
            self.turn.pass().await;
        }
        write::pause(&self.context).await
    }

    pub fn notice(&self, severity: &'static str, notice: Error) {
        self.caller.tell(severity, notice);
    }

    pub fn cursors(&self) -> MutexGuard<'_, Cursors> {
        self.caller.cursors().lock()
    }

    /// Reads all the rows of a query into a cursor, and returns its name.
    pub async fn open_cursor(&mut self, name: Option<String>, mut running: Running, scrolls: bool) -> Result<String> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let room = self.context.memory_bytes_max.saturating_sub(self.cursors().memory_bytes());
        while let Some(row) = running.next().await? {
            bytes += size_of::<Row>() + row.iter().map(Value::memory_bytes).sum::<usize>();
            if bytes > room {
                return Err(err!(
                    OUT_OF_MEMORY,
                    "the cursors that routines have opened exceed the memory for one query"
                )
                .with_hint("A FOR loop over the query itself holds few rows."));
            }
            rows.push(row);
        }
        self.cursors().open(name, running.fields(), rows, bytes, scrolls, self.session())
    }

    pub fn mark(&self) -> Mark {
        let Context { txn, pending, .. } = &self.context;
        Mark { writes: txn.savepoint(), pending: pending.savepoint(), restore_session: self.caller.clone().mark() }
    }

    /// Undoes all since the mark, so that the routine can go on after `error`.
    pub fn recover(&mut self, mark: Mark, error: &Error) -> Result<()> {
        // What has been read stays among the transaction's reads, and so does what the error told of the catalog.
        let txn = &self.context.txn;
        txn.check_plan()?;
        if ["42", "3F", "2B"].iter().any(|class| error.code.as_str().starts_with(class)) {
            txn.depend_on_whole_part(self.context.session.database);
        }
        txn.rollback_to(&mark.writes);
        self.context.pending.rollback_to(&mark.pending);
        (mark.restore_session)();
        self.may_be_stale = true;
        Ok(())
    }

    /// The value of an expression, and its type.
    pub async fn evaluate(&mut self, expression: &Fragment, locals: &Locals) -> Result<(Value, DataType)> {
        match self.control.clone() {
            Some(control) => Box::pin(self.evaluate_alone(control, expression, locals)).await,
            None => self.evaluate_within(expression, locals).await,
        }
    }

    pub(super) async fn evaluate_within(
        &mut self,
        expression: &Fragment,
        locals: &Locals,
    ) -> Result<(Value, DataType)> {
        let Statement::Query(query) = expression.statement.as_ref().map_err(Error::clone)? else {
            return Err(err!(INTERNAL_ERROR, "an expression is no query"));
        };
        let plan = expression.plan(query, locals, self.refreshed()?, true)?;
        let Form::Scalar { scalar, may_wait } = &plan.form else {
            return Box::pin(self.evaluate_query(expression, locals)).await;
        };

        scalar.objects.iter().for_each(|object| self.context.txn.depend_on(*object));
        let value = if *may_wait {
            self.may_be_stale = true;
            Box::pin(execute::evaluate_alone(&scalar.expr, &locals.values, &self.context)).await?
        } else {
            execute::evaluate_detached(&scalar.expr, &locals.values, self.session())?
        };
        Ok((value, scalar.expr.data_type))
    }

    /// The element, if the expression appends one to the array in `slot`, and needs no transaction to compute it.
    pub fn appended(&mut self, expression: &Fragment, slot: usize, locals: &Locals) -> Result<Option<Value>> {
        let (Ok(Statement::Query(query)), None) = (&expression.statement, &self.control) else { return Ok(None) };
        let plan = expression.plan(query, locals, self.refreshed()?, true)?;
        let Form::Scalar { scalar, may_wait: false } = &plan.form else { return Ok(None) };
        let own = locals.shapes[slot].data_type;
        match (&scalar.expr.op, &scalar.expr.arguments[..]) {
            (Op::Function(function), [list, element])
                if ["||", "array_append"].contains(&function.name)
                    && list.op == Op::Parameter(slot)
                    && scalar.expr.data_type == own
                    && own.element() == Some(element.data_type) =>
            {
                scalar.objects.iter().for_each(|object| self.context.txn.depend_on(*object));
                execute::evaluate_detached(element, &locals.values, self.session()).map(Some)
            }
            _ => Ok(None),
        }
    }

    async fn evaluate_query(&mut self, expression: &Fragment, locals: &Locals) -> Result<(Value, DataType)> {
        let mut running = self.start_within(expression, locals).await?;
        let [(_, data_type)] = running.fields()[..] else {
            return Err(err!(SYNTAX_ERROR, "query returned {} columns", running.fields().len()));
        };
        let value = running.next().await?.and_then(|mut row| row.pop()).unwrap_or_default();
        match running.next().await? {
            Some(_) => Err(err!(CARDINALITY_VIOLATION, "query returned more than one row")),
            None => Ok((value, data_type)),
        }
    }

    pub async fn start(&mut self, statement: &Fragment, locals: &Locals) -> Result<Running> {
        match self.control.clone() {
            Some(control) => Box::pin(self.start_alone(control, statement, locals)).await,
            None => self.start_within(statement, locals).await,
        }
    }

    pub(super) async fn start_within(&mut self, statement: &Fragment, locals: &Locals) -> Result<Running> {
        self.pace().await?;
        self.refreshed()?;
        self.may_be_stale = true;
        let query = match statement.statement.as_ref().map_err(Error::clone)? {
            Statement::Query(query) => query,
            other => return Box::pin(self.run_other(other, &statement.names, locals)).await,
        };

        let plan = statement.plan(query, locals, self.session(), false)?;
        let Form::Query(prepared) = &plan.form else { return Err(err!(INTERNAL_ERROR, "a statement has no plan")) };
        if prepared.writes {
            self.require_writer(parse::writing_verb(query).unwrap_or("a query that writes or locks rows"))?;
        }
        if self.wants_other_group && prepared.objects.iter().any(|id| self.session().is_confined_in(*id)) {
            return Err(self.session().confined("a routine cannot leave its caller's entity group"));
        }
        let catalog = &self.session().catalog;
        if self.session().calls.is_detached && prepared.objects.iter().any(|id| catalog.table(*id).is_some()) {
            return Err(Error::unsupported(
                "reading a table in a function that an index, generated column, domain, aggregate or EXECUTE calls",
            ));
        }

        let mut running = Running {
            columns: plan.columns.clone(),
            changes_rows: !matches!(prepared.command, plan::Command::Select | plan::Command::Explain),
            is_planned: true,
            ..Running::default()
        };
        if prepared.is_single_row {
            let (row, count) = execute::run_single(prepared, &locals.values, &self.context).await?;
            running.ready.extend(row);
            return Ok(Running { count, ..running });
        }

        let mut routines = prepared.objects.iter().filter_map(|id: &Oid| catalog.routine(*id));
        running.procedure = routines.find(|routine| routine.kind == RoutineKind::Procedure).cloned();
        running.rows = Some(execute::run(prepared.clone(), locals.values.clone(), self.context.clone()));
        running.read_on().await?;
        self.check_catalog_read(prepared)?;
        Ok(running)
    }

    /// A routine acts on what it reads of the catalog, as one that creates a table only if it is missing does.
    fn check_catalog_read(&self, prepared: &Prepared) -> Result<()> {
        let (txn, calls) = (&self.context.txn, &self.session().calls);
        if prepared.reads_catalog && !calls.is_detached {
            if calls.may_write && calls.trigger_depth == 0 {
                txn.depend_on_whole_part(self.context.session.database);
            }
            if !Arc::ptr_eq(&txn.catalog(), &self.catalog) && !txn.has_private_metadata() {
                let mut conflict =
                    err!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent schema change");
                conflict.restarts_statement = true;
                return Err(conflict);
            }
        }
        Ok(())
    }

    fn require_writer(&self, statement: &str) -> Result<()> {
        let calls = &self.session().calls;
        if !self.is_volatile {
            Err(err!(FEATURE_NOT_SUPPORTED, "{statement} is not allowed in a non-volatile function"))
        } else if calls.is_detached {
            Err(Error::unsupported(format_args!("{statement} in a function that a domain or aggregate calls")))
        } else if !calls.may_write {
            Err(err!(READ_ONLY_SQL_TRANSACTION, "cannot execute {statement} in a read-only transaction"))
        } else {
            self.context.pending.note_nested_write();
            Ok(())
        }
    }

    async fn run_other(&mut self, statement: &Statement, names: &Names, locals: &Locals) -> Result<Running> {
        match statement {
            Statement::Ddl(definition) => {
                if let Some(name) = ddl::transaction_rule(definition) {
                    return Err(err!(ACTIVE_SQL_TRANSACTION, "{name} cannot be executed from a function"));
                }
                self.require_writer("a schema change")?;
                if self.session().calls.rebuilding.is_some() {
                    return Err(Error::unsupported(
                        "a schema change in a function that ALTER or a materialized view calls",
                    ));
                }
                // What a schema change builds is right only if all that it read still holds at the commit.
                let context = Context { txn: self.context.txn.with_lasting_reads(), ..self.context.clone() };
                let outcome = ddl::execute(definition, names, locals, &context).await?;
                outcome.notices.into_iter().for_each(|notice| self.notice("NOTICE", notice));
                return Ok(Running::done(
                    outcome.tag.rsplit(' ').next().and_then(|rows| rows.parse().ok()).unwrap_or(0),
                ));
            }
            Statement::Command(Command::Do(code)) => run_block(code, &self.context).await?,
            Statement::Command(Command::Show(Some(name))) => {
                let missing = || err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"");
                let row = vec![self.session().settings.get(name).ok_or_else(missing)?.into()];
                let columns = Some([(name.clone(), DataType::TEXT)].into());
                return Ok(Running { columns, ready: [row].into(), ..Running::done(1) });
            }
            Statement::Command(command) => {
                if matches!(command, Command::Lock(lock) if lock.excludes_writers) {
                    self.require_writer("LOCK TABLE")?;
                }
                self.caller.command(command, &self.context).await?;
                self.refreshed()?;
            }
            Statement::Copy(_) => return Err(Error::unsupported("COPY within a routine")),
            _ => return Err(Error::unsupported("an undo or ERASE within a routine")),
        }
        Ok(Running::done(0))
    }
}
