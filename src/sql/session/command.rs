//! The statements that act on the session itself.

use super::attempt::Work;
use super::listen::ListenChange;
use super::portal::no_cursor;
use super::prepared::{Columns, Parsed};
use super::results::{Results, text_columns};
use super::transaction::{inside_block, outside_block};
use super::{Call, Session, advisory, settings};
use crate::bind::RowExpression;
use crate::client::{Client, Tag};
use crate::parse::{
    Command, Discard, Expression, QualifiedName, Query, Statement, TransactionModes, TypeName, find_type, name_parts,
};
use henge_base::{Result, err};
use henge_catalog::Relation;
use henge_value::Value;
use std::sync::Arc;

/// What a statement leaves to send.
pub enum CommandResult {
    Tag(Tag),
    Results(Results),
}

impl Session {
    pub(super) async fn command(
        &mut self,
        command: &Command,
        parsed: &Parsed,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<CommandResult> {
        let verb = match command {
            Command::Begin { modes, tag } => self.begin(modes).map(|()| *tag),
            Command::Commit { chain } => return self.end_block(true, *chain, client).await.map(CommandResult::Tag),
            Command::Rollback { chain } => return self.end_block(false, *chain, client).await.map(CommandResult::Tag),
            Command::Savepoint(name) => self.savepoint(name).map(|()| "SAVEPOINT"),
            Command::Release(name) => self.release(name).map(|()| "RELEASE"),
            Command::RollbackTo(name) => self.roll_back_to(name).await.map(|()| "ROLLBACK"),
            _ => return Box::pin(self.rarer_command(command, parsed, call, client)).await,
        };
        Ok(CommandResult::Tag(Tag::plain(verb?)))
    }

    async fn rarer_command(
        &mut self,
        command: &Command,
        parsed: &Parsed,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<CommandResult> {
        let alone = self.is_alone(call);
        let verb = match command {
            Command::SetTransaction(modes) => {
                self.warn_if(alone, "SET TRANSACTION");
                self.set_modes("transaction", modes).map(|()| "SET")
            }
            Command::SetSessionCharacteristics(modes) => self.set_modes("default_transaction", modes).map(|()| "SET"),
            Command::SetConstraints { names, deferred } => {
                self.warn_if(alone, "SET CONSTRAINTS");
                let work = Work::SetConstraints { names, deferred: *deferred };
                self.perform(work, false, client).await.map(|_| "SET CONSTRAINTS")
            }
            Command::Set { name, values, local } => {
                self.warn_if(alone && *local, "SET LOCAL");
                if matches!(name.as_str(), "role" | "session_authorization" | crate::tenant::SETTING) {
                    self.current_context().await?;
                }
                let text = (!values.is_empty()).then(|| settings::join_values(name, values)).transpose()?;
                self.set(name, text.as_deref(), *local).map(|()| "SET")
            }
            Command::Reset(Some(name)) => self.set(name, None, false).map(|()| "RESET"),
            Command::Reset(None) => {
                let catalog = self.context().catalog;
                self.handle.settings.lock().reset_all(&catalog).map(|()| "RESET")
            }
            Command::Show(name) => return self.show(name.as_deref(), parsed).map(CommandResult::Results),
            Command::Prepare { name, types, query } => self.prepare_as(name, types, query, parsed).await,
            Command::Execute { name, arguments } => return self.execute_named(name, arguments, alone, client).await,
            Command::Deallocate(name) => self.deallocate(name.as_deref()),
            Command::Declare { name, hold, binary, scroll, query: _ } => {
                self.declare((name, *hold, *binary, *scroll), parsed, call, client).await.map(|()| "DECLARE CURSOR")
            }
            Command::Fetch { cursor, movement, skip } => {
                return self.fetch((cursor, *movement, *skip), call, client).await.map(CommandResult::Tag);
            }
            Command::Close(Some(name)) => (self.close_portal(name) || self.handle.cursors.lock().close(name).is_ok())
                .then_some("CLOSE CURSOR")
                .ok_or_else(|| no_cursor(name)),
            Command::Close(None) => {
                self.handle.cursors.lock().close_made_after(0);
                self.portals.close_all();
                Ok("CLOSE CURSOR ALL")
            }
            Command::Discard(what) => self.discard(*what, alone, client).await,
            Command::Maintain { tag: "VACUUM", .. } if !alone => Err(inside_block("VACUUM")),
            Command::Maintain { tag, analyzes, tables, index } => {
                self.check_tables(tables, index.as_deref()).await?;
                if *analyzes {
                    self.analyze(&Vec::from_iter(tables.iter().map(|(name, _)| name.clone()))).await?;
                }
                if *tag == "VACUUM" {
                    self.handle.engine.db().vacuum().await;
                }
                Ok(*tag)
            }
            Command::Lock(_) if alone => Err(outside_block("LOCK TABLE")),
            Command::Lock(lock) => self.perform(Work::Lock(lock), false, client).await.map(|_| "LOCK TABLE"),
            Command::Do(code) => self.perform(Work::Do(code), alone, client).await.map(|_| "DO"),
            Command::Listen(channel) => self.change_listening(ListenChange::Listen(channel.clone())).map(|()| "LISTEN"),
            Command::Unlisten(which) => {
                self.change_listening(ListenChange::Unlisten(which.clone())).map(|()| "UNLISTEN")
            }
            Command::Notify { channel, payload } => self.handle.notify(channel, payload).map(|()| "NOTIFY"),
            _ => Err(err!(INTERNAL_ERROR, "a transaction command took the wrong path")),
        };
        Ok(CommandResult::Tag(Tag::plain(verb?)))
    }

    /// The columns of a command that returns rows, as things stand.
    pub(super) fn command_columns(&self, parsed: &Parsed) -> Result<Columns> {
        let Statement::Command(command) = &parsed.statement else { return Ok(None) };
        Ok(match command {
            Command::Show(None) => text_columns(&["name", "setting", "description"]),
            Command::Show(Some(name)) => {
                text_columns(&[self.handle.values().get(name).ok_or_else(|| settings::unknown(name))?.0])
            }
            Command::Execute { name, .. } => self.statement(name)?.columns.clone(),
            Command::Fetch { cursor, skip: false, .. } => {
                self.describe_portal(cursor).map_or_else(|_| self.routine_cursor_columns(cursor), |it| it.0.clone())
            }
            _ => None,
        })
    }

    fn warn_if(&self, alone: bool, statement: &str) {
        if alone {
            self.handle.notice("WARNING", outside_block(statement));
        }
    }

    pub(super) fn set(&mut self, name: &str, text: Option<&str>, local: bool) -> Result<()> {
        let context = self.context();
        let before = self.handle.values();
        self.handle.settings.lock().set(name, text, local, &context.catalog)?;
        let after = self.handle.values();
        let becomes_writable = before.read_only && !after.read_only;
        if !self.handle.settings.lock().has_queried {
            if becomes_writable || before.read_committed != after.read_committed {
                self.forget_lookups();
            }
        } else if name == "transaction_read_only" && becomes_writable {
            return Err(err!(ACTIVE_SQL_TRANSACTION, "transaction read-write mode must be set before any query"));
        }
        Ok(())
    }

    pub(super) fn set_modes(&mut self, prefix: &str, modes: &TransactionModes) -> Result<()> {
        let flag = |mode: Option<bool>| mode.map(|on| if on { "on" } else { "off" });
        let modes = [
            ("isolation", modes.isolation),
            ("read_only", flag(modes.read_only)),
            ("deferrable", flag(modes.deferrable)),
        ];
        let mut given = modes.into_iter().filter(|(_, text)| text.is_some());
        given.try_for_each(|(mode, text)| self.set(&format!("{prefix}_{mode}"), text, false))
    }

    fn show(&self, name: Option<&str>, parsed: &Parsed) -> Result<Results> {
        let values = self.handle.values();
        let mut results = Results::done(Tag::plain("SHOW"), Arc::new(self.context()));
        results.columns = self.command_columns(parsed)?;
        results.ready = match name {
            Some(name) => [vec![Value::text(values.text(name))]].into(),
            None => values
                .all()
                .iter()
                .map(|(name, text)| vec![Value::text(name), Value::text(text), Value::Null])
                .collect(),
        };
        Ok(results)
    }

    async fn prepare_as(
        &mut self,
        name: &str,
        types: &[TypeName],
        query: &Query,
        parsed: &Parsed,
    ) -> Result<&'static str> {
        let context = self.current_context().await?;
        let declared = types.iter().map(|name| find_type(name, &context.catalog, context.scope()).map(Some));
        let declared = declared.collect::<Result<Vec<_>>>()?;
        let query = Parsed::new(parsed.text.clone(), Statement::Query(Box::new(query.clone())), &declared);
        let statement = self.describe(Some(query)).await?;
        self.name_statement(name, statement).map(|()| "PREPARE")
    }

    async fn execute_named(
        &mut self,
        name: &str,
        arguments: &[Expression],
        alone: bool,
        client: &mut dyn Client,
    ) -> Result<CommandResult> {
        let statement = self.statement(name)?.clone();
        let Some(parsed) = statement.parsed.as_deref().filter(|parsed| matches!(parsed.statement, Statement::Query(_)))
        else {
            return Err(err!(WRONG_OBJECT_TYPE, "prepared statement \"{name}\" is not a query"));
        };
        let (expected, given) = (statement.parameter_types.len(), arguments.len());
        if expected != given {
            return Err(err!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"")
                .with_detail(format!("Expected {expected} parameters but got {given}.")));
        }
        let context = self.current_context().await?;
        let evaluate = |(argument, data_type)| {
            RowExpression::bind(argument, None, Some(data_type), &context)?.evaluate(&[], &context)
        };
        let parameters = arguments
            .iter()
            .zip(statement.parameter_types.iter().copied())
            .map(evaluate)
            .collect::<Result<Vec<_>>>()?;
        let work = Work::Query { parsed, promised: Some(&statement), parameters: &parameters };
        self.perform(work, alone, client).await.map(CommandResult::Results)
    }

    fn deallocate(&mut self, name: Option<&str>) -> Result<&'static str> {
        let Some(name) = name else {
            self.statements.retain(|name, _| name.is_empty());
            self.handle.named_statements.lock().clear();
            return Ok("DEALLOCATE ALL");
        };
        self.statement(name)?;
        self.close_statement(name);
        Ok("DEALLOCATE")
    }

    async fn discard(&mut self, what: Discard, alone: bool, client: &mut dyn Client) -> Result<&'static str> {
        match what {
            Discard::All if !alone => return Err(inside_block("DISCARD ALL")),
            Discard::Plans => return Ok("DISCARD PLANS"),
            Discard::Temporary => return self.discard_temporary(alone, client).await.map(|()| "DISCARD TEMP"),
            Discard::All | Discard::Sequences => *self.handle.sequence_values.lock() = Default::default(),
        }
        if what == Discard::Sequences {
            return Ok("DISCARD SEQUENCES");
        }
        self.portals.close_all();
        self.handle.settings.lock().discard();
        self.discard_temporary(alone, client).await?;
        advisory::unlock_all(&self.handle).await;
        self.change_listening(ListenChange::Unlisten(None))?;
        self.deallocate(None).map(|_| "DISCARD ALL")
    }

    async fn check_tables(&mut self, tables: &[(QualifiedName, Vec<String>)], index: Option<&str>) -> Result<()> {
        let context = self.current_context().await?;
        for (name, columns) in tables {
            let Relation::Table(table) = context.catalog.resolve_relation(context.scope(), &name_parts(name))? else {
                continue;
            };
            if let Some(index) = index.filter(|index| table.index_names().all(|(_, own)| own != *index)) {
                return Err(err!(UNDEFINED_OBJECT, "index \"{index}\" for table \"{}\" does not exist", table.name));
            }
            if let Some(column) = columns.iter().find(|column| table.position_of(column).is_none()) {
                return Err(err!(
                    UNDEFINED_COLUMN,
                    "column \"{column}\" of relation \"{}\" does not exist",
                    table.name
                ));
            }
        }
        Ok(())
    }
}
