//! The life of one statement: its checks and clocks, the choice of who runs it, and its replies.

use super::Session;
use super::attempt::Work;
use super::command::CommandResult;
use super::impatient::Impatient;
use super::prepared::{Parsed, PreparedStatement};
use super::results::Results;
use super::statement_log::Usage;
use super::transaction::{Block, inside_block};
use crate::bind::Shape;
use crate::client::{Client, Formats, Reply, Tag};
use crate::copy::{Input, Output};
use crate::parse::{Command, Copy, CopyTarget, Statement, Template, Undo, redact, unwrap_explain};
use crate::plan;
use crate::plan::explain;
use crate::routine::Locals;
use crate::{ddl, erasure};
use henge_base::{Result, err};
use henge_entity::Reach;
use henge_value::{DataType, Value};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use tokio::time::Instant;

/// How a statement was asked for.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub promised: Option<&'a PreparedStatement>,
    pub parameters: &'a [Value],
    pub formats: &'a Formats,
    pub limit: Option<u64>,
    /// An implicit transaction ends with it.
    pub last: bool,
    /// Its columns go before its rows.
    pub describes: bool,
}

impl Session {
    pub(super) fn parse(&self, text: &str, declared: &[Option<DataType>]) -> Result<SmallVec<[Arc<Parsed>; 1]>> {
        // Names mean other things to a session with temporary objects, so it shares no plans.
        let handle = &self.handle;
        let user = if handle.has_temporary_schema() { !(handle.id as u32) } else { handle.user.id };
        handle.engine.0.statements.parse(text, declared, handle.database.id, user)
    }

    pub(super) async fn prepare_text(
        &mut self,
        text: &str,
        declared: &[Option<DataType>],
    ) -> Result<Arc<PreparedStatement>> {
        let mut script = self.parse(text, declared)?;
        if script.len() > 1 {
            return Err(err!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement"));
        }
        self.start_clock();
        self.describe(script.pop()).await
    }

    pub(super) async fn describe(&mut self, parsed: Option<Arc<Parsed>>) -> Result<Arc<PreparedStatement>> {
        let mut prepared = PreparedStatement { parsed: None, parameter_types: Vec::new(), columns: None };
        if let Some(parsed) = &parsed {
            self.check_runnable(parsed)?;
            if let (Some(explain), Some(_)) = (parsed.query(), parsed.statement.explained_call()) {
                prepared.columns = unwrap_explain(explain)?.1.map(|options| [explain::column(options)].into());
            } else if parsed.query().is_some() {
                let plan = self.plan_ahead(parsed).await?;
                prepared.parameter_types.clone_from(&plan.prepared.parameter_types);
                prepared.columns = plan.columns.clone().filter(|_| matches!(parsed.statement, Statement::Query(_)));
            } else if let Some(source) = parsed.table_source().filter(|_| parsed.text.contains('$')) {
                let context = self.current_context().await?;
                prepared.parameter_types = plan::prepare(&source, &context, &parsed.declared)?.parameter_types;
            } else {
                prepared.parameter_types = parsed.declared.iter().map(|it| it.unwrap_or(DataType::TEXT)).collect();
                prepared.columns = self.command_columns(parsed)?;
            }
        }
        Ok(Arc::new(PreparedStatement { parsed, ..prepared }))
    }

    /// The template as a statement with parameters, if that is as good as the text that it came from: it
    /// plans, its constants are valid, and it stays in one entity group, where they hardly sway the plan.
    pub(super) async fn fill(&mut self, template: Template<'_>) -> Result<Option<(PreparedStatement, Vec<Value>)>> {
        let Some(parsed) = self.parse(&template.text, &template.types).ok().and_then(|mut script| script.pop()) else {
            return Ok(None);
        };
        self.check_not_failed()?;
        self.start_clock();
        let context = self.current_context().await?;
        let Some(plan) = parsed.plan(&context).ok().filter(|plan| plan.prepared.reach == Reach::OneGroup) else {
            return Ok(None);
        };
        let parameter_types = plan.prepared.parameter_types.clone();
        let constants = template.constants.iter().zip(&parameter_types);
        let parameters = constants.map(|(text, data_type)| Value::parse_text(text, *data_type, &context).ok());
        let parameters = parameters.collect::<Option<Vec<_>>>();
        Ok(parameters
            .map(|parameters| (PreparedStatement { parsed: Some(parsed), parameter_types, columns: None }, parameters)))
    }

    pub(super) async fn run_whole(
        &mut self,
        statement: &PreparedStatement,
        parameters: &[Value],
        client: &mut dyn Client,
    ) -> Result<()> {
        let (promised, formats) = (Some(statement), &Formats::default());
        let call = Call { promised, parameters, formats, limit: None, last: true, describes: true };
        self.run_parsed(statement.parsed.as_deref(), call, client).await.map(drop)
    }

    pub(super) fn check_runnable(&mut self, parsed: &Parsed) -> Result<()> {
        match &parsed.statement {
            Statement::Command(Command::Rollback { .. } | Command::RollbackTo(_) | Command::Commit { .. }) => Ok(()),
            _ => self.check_not_failed(),
        }
    }

    fn check_not_failed(&mut self) -> Result<()> {
        if let Some(reason) = self.transaction.abandoned.take().or_else(|| self.handle.termination()) {
            return Err(reason);
        } else if self.transaction.block == Block::Failed {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(err!(IN_FAILED_SQL_TRANSACTION, "{message}"));
        }
        Ok(())
    }

    /// Whether the running statement is the whole of its transaction.
    pub(super) fn is_alone(&self, call: Call<'_>) -> bool {
        call.last && self.transaction.block == Block::None
    }

    pub(super) fn start_clock(&mut self) {
        // A store costs far more than a load, and the flag is seldom set.
        if self.handle.cancelled.load(SeqCst) {
            self.handle.cancelled.store(false, SeqCst);
        }
        self.started = Instant::now();
        self.finished = self.started;
        self.deadline = self.handle.settings.lock().current().statement_timeout.map(|timeout| self.started + timeout);
        self.statement_micros = self.handle.engine.db().env().wall_micros();
        if self.transaction.block == Block::None {
            self.transaction.started_micros = self.statement_micros;
        }
    }

    /// Returns the results if they have rows, of which a limit may have left some.
    pub(super) async fn run_parsed(
        &mut self,
        parsed: Option<&Parsed>,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<Option<Results>> {
        let Some(parsed) = parsed else {
            client.send(Reply::Empty);
            return Ok(None);
        };
        self.check_runnable(parsed)?;
        self.start_clock();
        self.usage = Usage::default();
        {
            let mut activity = self.handle.activity.lock();
            activity.running = true;
            if activity.text.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &parsed.text)) {
                activity.text = Some(parsed.text.clone());
            }
            (activity.statement_micros, activity.transaction_micros) =
                (self.statement_micros, self.transaction.started_micros);
        }
        if !call.last && self.transaction.block == Block::None {
            self.transaction.block = Block::Implicit;
        }
        let patience = self.transaction.wrote.then(|| self.handle.values().abandoned_timeout).flatten();
        let mut impatient;
        let client: &mut dyn Client = match patience {
            Some(patience) => {
                impatient = Impatient { client, patience };
                &mut impatient
            }
            None => client,
        };
        let outcome = match self.dispatch(parsed, call, client).await {
            Ok(outcome) => self.reply(outcome, call, client).await,
            Err(error) => Err(error),
        };
        self.stop_clock(parsed, client);
        let usage = std::mem::take(&mut self.usage);
        if outcome.is_ok() {
            self.count_usage(parsed, &usage);
        }
        outcome
    }

    /// Goes on with a portal that a row limit stopped.
    pub(super) async fn resume(
        &mut self,
        results: Results,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<Option<Results>> {
        self.check_not_failed()?;
        self.start_clock();
        self.check_still_readable(&results).await?;
        let outcome = self.reply(CommandResult::Results(results), call, client).await;
        self.finished = Instant::now();
        outcome
    }

    async fn dispatch(&mut self, parsed: &Parsed, call: Call<'_>, client: &mut dyn Client) -> Result<CommandResult> {
        let alone = self.is_alone(call);
        if let (Some(explain), Some(named)) = (parsed.query(), parsed.statement.explained_call()) {
            return Box::pin(self.explain_named(explain, named, alone, client)).await;
        }
        let work = match &parsed.statement {
            Statement::Query(_) => Work::Query { parsed, promised: call.promised, parameters: call.parameters },
            Statement::Command(command) => return self.command(command, parsed, call, client).await,
            Statement::Ddl(definition) => match ddl::transaction_rule(definition) {
                Some(name) if !alone => return Err(inside_block(name)),
                _ => {
                    let types = call.promised.iter().flat_map(|promised| &promised.parameter_types);
                    let shapes = types.copied().map(Shape::plain).collect();
                    Work::Ddl(definition, Locals { values: call.parameters.to_vec(), shapes })
                }
            },
            Statement::Undo(undo) if matches!(**undo, Undo::Erase { .. }) => {
                return Box::pin(self.erase(undo, alone, client)).await.map(CommandResult::Results);
            }
            Statement::Undo(undo) => Work::Undo(undo),
            Statement::Copy(copy) => match &copy.target {
                CopyTarget::Into { table, columns, filter } => {
                    Work::CopyIn(Box::new(Input::new(table, columns, filter.as_deref(), &copy.options)?))
                }
                CopyTarget::OutOf(_) | CopyTarget::OutOfRelation { .. } => {
                    return Box::pin(self.copy_out(copy, parsed, call, client)).await;
                }
            },
        };
        self.perform(work, alone, client).await.map(CommandResult::Results)
    }

    /// The rows' history can be purged only once their deletion has committed.
    async fn erase(&mut self, statement: &Undo, alone: bool, client: &mut dyn Client) -> Result<Results> {
        if !alone {
            return Err(inside_block("ERASE ENTITY GROUP"));
        }
        let results = self.perform(Work::Undo(statement), alone, client).await?;
        let purged =
            self.handle.interruptible(self.deadline, Box::pin(erasure::purge_deleted(&self.handle.engine))).await;
        purged.map(|()| results).map_err(|cause| {
            err!(STATEMENT_COMPLETION_UNKNOWN, "the rows have been deleted, but their history is not yet erased")
                .with_detail(&cause.message)
                .with_hint("The cluster goes on with it. henge.erasures shows when it has finished.")
        })
    }

    async fn copy_out(
        &mut self,
        copy: &Copy,
        parsed: &Parsed,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<CommandResult> {
        let mut output = Output::new(&copy.options, self.plan_ahead(parsed).await?.columns.as_deref())?;
        let work = Work::Query { parsed, promised: call.promised, parameters: call.parameters };
        let mut results = self.perform(work, self.is_alone(call), client).await?;
        output.begin(results.columns.as_deref().unwrap_or_default(), client);
        let send =
            results.send(None, client, |client, columns, rows, context| output.rows(columns, rows, context, client));
        let sent = self.handle.interruptible(self.deadline, send).await?;
        output.end(client);
        Ok(CommandResult::Tag(Tag::counted("COPY", sent.rows)))
    }

    /// Sends any rows, ends an implicit transaction, and only then reports success.
    async fn reply(
        &mut self,
        outcome: CommandResult,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<Option<Results>> {
        self.send_notices(client);
        if let CommandResult::Results(results) = &outcome {
            self.usage.plan.clone_from(&results.plan);
        }
        let (reply, results) = match outcome {
            CommandResult::Tag(tag) | CommandResult::Results(Results { columns: None, tag, .. }) => {
                self.usage.rows = tag.rows.unwrap_or(0);
                (Reply::Complete(tag), None)
            }
            CommandResult::Results(mut results) => {
                if call.describes {
                    let columns = results.columns.as_deref().unwrap_or_default();
                    client.send(Reply::Columns { columns, formats: call.formats });
                }
                let send = results.send_rows(call.limit, call.formats, client);
                let sent = self.handle.interruptible(self.deadline, send).await?;
                self.usage.rows = sent.rows;
                (
                    if sent.reached_limit { Reply::Suspended } else { Reply::Complete(results.tag_after(&sent)) },
                    Some(results),
                )
            }
        };
        if call.last && matches!(self.transaction.block, Block::None | Block::Implicit) {
            self.commit(client).await?;
        }
        if self.transaction.block == Block::None {
            self.report_writes().await;
        }
        client.send(reply);
        Ok(results)
    }

    pub(super) fn send_notices(&self, client: &mut dyn Client) {
        for (severity, notice) in self.handle.notices.lock().drain(..) {
            client.send(Reply::Notice { severity, notice: &notice });
        }
    }

    fn stop_clock(&mut self, parsed: &Parsed, client: &mut dyn Client) {
        const KEPT_TEXT_BYTES_MAX: usize = 4096;
        self.send_notices(client);
        self.finished = Instant::now();
        let (engine, elapsed) = (&self.handle.engine.0, self.finished - self.started);
        engine.counters.count_statement(elapsed);
        if elapsed >= engine.options.slow_query {
            let (user, database) = (&self.handle.user.name, &self.handle.database.name);
            let elapsed_ms = elapsed.as_millis() as u64;
            tracing::warn!(elapsed_ms, user, database, query = redact(&parsed.text), "slow statement");
        }
        let mut activity = self.handle.activity.lock();
        (activity.running, activity.status) = (false, self.transaction.status());
        if parsed.text.len() > KEPT_TEXT_BYTES_MAX {
            activity.text = Some(parsed.text[..parsed.text.floor_char_boundary(KEPT_TEXT_BYTES_MAX)].into());
        }
    }
}
