//! Named statements and portals, as the extended protocol and SQL's PREPARE and DECLARE share them.

use super::attempt::Work;
use super::prepared::{Columns, Parsed, PreparedStatement};
use super::results::Results;
use super::scroll::{Mover, Place};
use super::transaction::{Block, outside_block};
use super::{Call, Session};
use crate::client::{Client, Formats, Reply, Tag};
use crate::parse::ROW_SOURCES;
use crate::plan::ResultColumn;
use crate::routine::Movement;
use futures::future::BoxFuture;
use henge_base::{Error, Result, err};
use henge_value::{DataType, Value};
use std::collections::BTreeMap;
use std::sync::Arc;

const NAMED_STATEMENTS_MAX: usize = 10_000;
const PORTALS_MAX: usize = 1000;

pub struct Portal {
    state: State,
    columns: Columns,
    formats: Formats,
    /// It was the session's nth.
    serial: u64,
    lifetime: Lifetime,
    /// Only a cursor has one.
    place: Option<Box<Place>>,
}

enum State {
    Bound(Arc<PreparedStatement>, Vec<Value>),
    Started(Results),
    /// It has run, and has no rows.
    Spent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifetime {
    Transaction,
    /// WITH HOLD, until its transaction commits.
    HeldAtCommit,
    Session,
}

#[derive(Default)]
pub struct Portals {
    unnamed: Option<Portal>,
    named: BTreeMap<String, Portal>,
    pub made: u64,
}

impl Portals {
    fn get(&self, name: &str) -> Option<&Portal> {
        if name.is_empty() { self.unnamed.as_ref() } else { self.named.get(name) }
    }

    fn take(&mut self, name: &str) -> Option<Portal> {
        if name.is_empty() { self.unnamed.take() } else { self.named.remove(name) }
    }

    fn put(&mut self, name: &str, portal: Portal) {
        if name.is_empty() {
            self.unnamed = Some(portal);
        } else {
            self.named.insert(name.to_owned(), portal);
        }
    }

    fn add(&mut self, name: &str, state: State, columns: Columns, formats: Formats, lifetime: Lifetime) -> Result<()> {
        if self.named.contains_key(name) {
            return Err(err!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists"));
        } else if self.named.len() >= PORTALS_MAX && !name.is_empty() {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a session may have {PORTALS_MAX} open cursors"));
        }
        self.made += 1;
        self.put(name, Portal { state, columns, formats, serial: self.made, lifetime, place: None });
        Ok(())
    }

    pub fn close_all(&mut self) {
        self.named.clear();
    }

    pub fn close_made_after(&mut self, made: u64) {
        self.named.retain(|_, portal| portal.serial <= made);
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.unnamed = None;
        self.named.retain(|_, portal| {
            if committed && portal.lifetime == Lifetime::HeldAtCommit {
                portal.lifetime = Lifetime::Session;
            }
            portal.lifetime == Lifetime::Session
        });
    }
}

pub fn no_cursor(name: &str) -> Error {
    err!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist")
}

/// After an error from any of these, the caller must call [`Session::fail`].
impl Session {
    /// The empty name may be used again and again.
    pub fn prepare_named<'a>(
        &'a mut self,
        name: &'a str,
        text: &'a str,
        declared: &'a [Option<DataType>],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let statement = self.prepare_text(text, declared).await.inspect_err(|_| self.close_statement(""))?;
            self.name_statement(name, statement)
        })
    }

    pub(super) fn name_statement(&mut self, name: &str, statement: Arc<PreparedStatement>) -> Result<()> {
        let is_full = self.statements.len() >= NAMED_STATEMENTS_MAX;
        match self.statements.get_mut(name) {
            Some(unnamed) if name.is_empty() => *unnamed = statement,
            Some(_) => return Err(err!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists")),
            None if is_full => {
                return Err(err!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a session may have {NAMED_STATEMENTS_MAX} prepared statements"
                ));
            }
            None => {
                if !name.is_empty() {
                    self.handle.named_statements.lock().insert(name.to_owned(), Arc::downgrade(&statement));
                }
                self.statements.insert(name.to_owned(), statement);
            }
        }
        Ok(())
    }

    pub fn statement(&self, name: &str) -> Result<&Arc<PreparedStatement>> {
        let found = self.statements.get(name);
        found.ok_or_else(|| err!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"))
    }

    pub fn close_statement(&mut self, name: &str) {
        self.statements.remove(name);
        self.handle.named_statements.lock().remove(name);
    }

    pub fn bind(
        &mut self,
        name: &str,
        statement: Arc<PreparedStatement>,
        parameters: Vec<Value>,
        formats: Formats,
    ) -> Result<()> {
        let columns = match &statement.parsed {
            Some(parsed) => {
                self.check_runnable(parsed)?;
                self.command_columns(parsed)?.or_else(|| statement.columns.clone())
            }
            None => None,
        };
        if let Some(count) = columns.as_ref().map(|columns| columns.len()).filter(|count| !formats.fits(*count)) {
            let given = formats.0.len();
            return Err(err!(
                PROTOCOL_VIOLATION,
                "bind message has {given} result formats but query has {count} columns"
            ));
        }
        self.portals.add(name, State::Bound(statement, parameters), columns, formats, Lifetime::Transaction)
    }

    pub fn describe_portal(&self, name: &str) -> Result<(&Columns, &Formats)> {
        self.portals.get(name).map(|portal| (&portal.columns, &portal.formats)).ok_or_else(|| no_cursor(name))
    }

    /// Whether there was one.
    pub fn close_portal(&mut self, name: &str) -> bool {
        self.portals.take(name).is_some()
    }

    /// Runs a portal for up to `limit` rows. `last` says that [`Self::sync`] comes next.
    pub fn execute<'a>(
        &'a mut self,
        name: &'a str,
        limit: Option<u64>,
        last: bool,
        client: &'a mut dyn Client,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut portal = self.portals.take(name).ok_or_else(|| no_cursor(name))?;
            let call =
                Call { promised: None, parameters: &[], formats: &portal.formats, limit, last, describes: false };
            let remaining = match portal.state {
                State::Bound(statement, parameters) => {
                    let call = Call { promised: Some(&statement), parameters: &parameters, ..call };
                    self.run_parsed(statement.parsed.as_deref(), call, client).await?
                }
                State::Started(results) => Box::pin(self.resume(results, call, client)).await?,
                State::Spent => return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")),
            };
            if self.transaction.block != Block::None || portal.lifetime == Lifetime::Session {
                portal.state = remaining.map_or(State::Spent, State::Started);
                self.portals.put(name, portal);
            }
            Ok(())
        })
    }

    pub(super) async fn declare(
        &mut self,
        (name, hold, binary, scroll): (&str, bool, bool, Option<bool>),
        parsed: &Parsed,
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<()> {
        let alone = self.is_alone(call);
        if alone && !hold {
            return Err(outside_block("DECLARE CURSOR"));
        } else if !parsed.query().is_some_and(crate::parse::is_select) {
            return Err(err!(SYNTAX_ERROR, "a cursor needs a SELECT or VALUES"));
        }
        let work = Work::Query { parsed, promised: call.promised, parameters: call.parameters };
        let mut results = self.perform(work, alone, client).await?;
        results.columns = results.columns.map(|all| all.iter().filter(|it| it.name != ROW_SOURCES).cloned().collect());
        let (columns, formats) = (results.columns.clone(), Formats([binary][..].into()));
        let lifetime = if hold { Lifetime::HeldAtCommit } else { Lifetime::Transaction };
        self.portals.add(name, State::Started(results), columns, formats, lifetime)?;

        if let Some(portal) = self.portals.named.get_mut(name) {
            let place =
                portal.place.insert(Box::new(Place::new(scroll, self.handle.engine.0.options.query_memory_bytes)));
            self.handle.cursors.lock().watch(name, &place.current);
        }
        Ok(())
    }

    /// FETCH, or MOVE if `skip`.
    pub(super) async fn fetch(
        &mut self,
        (name, movement, skip): (&str, Movement, bool),
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<Tag> {
        let Some(mut portal) = self.portals.take(name) else {
            return self.fetch_from_routine((name, movement, skip), call, client).await;
        };
        if let State::Bound(statement, parameters) = &portal.state
            && let Some(parsed) = statement.parsed.as_deref().filter(|_| statement.columns.is_some())
        {
            let work = Work::Query { parsed, promised: Some(statement), parameters };
            portal.state = State::Started(self.perform(work, false, client).await?);
        }
        let State::Started(results) = &mut portal.state else {
            return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run"));
        };
        self.check_still_readable(results).await?;
        let formats = if call.describes { &portal.formats } else { call.formats };
        if call.describes && !skip {
            client.send(Reply::Columns { columns: portal.columns.as_deref().unwrap_or_default(), formats });
        }
        let mover =
            Mover { place: portal.place.get_or_insert_default(), results, client, formats: (!skip).then_some(formats) };
        let count = self.handle.interruptible(self.deadline, mover.run(movement, self.handle.engine.db())).await?;
        self.portals.put(name, portal);
        Ok(Tag::counted(if skip { "MOVE" } else { "FETCH" }, count))
    }

    /// The same for a cursor that a routine has opened.
    async fn fetch_from_routine(
        &mut self,
        (name, movement, skip): (&str, Movement, bool),
        call: Call<'_>,
        client: &mut dyn Client,
    ) -> Result<Tag> {
        self.handle.interruptible(self.deadline, self.refresh_privileges(&self.handle.values())).await?;
        let context = self.context();
        let fetched = self.handle.cursors.lock().fetch(name, movement, &context)?;
        let tag = Tag::counted(if skip { "MOVE" } else { "FETCH" }, fetched.rows.len() as u64);
        if !skip {
            let mut results = Results::done(tag.clone(), Arc::new(context));
            (results.columns, results.ready) = (self.routine_cursor_columns(name), fetched.rows.into());
            if call.describes {
                client.send(Reply::Columns {
                    columns: results.columns.as_deref().unwrap_or_default(),
                    formats: call.formats,
                });
            }
            self.handle.interruptible(self.deadline, results.send_rows(None, call.formats, client)).await?;
        }
        Ok(tag)
    }

    pub(super) fn routine_cursor_columns(&self, name: &str) -> Columns {
        let column = |(name, data_type): &(String, DataType)| ResultColumn {
            name: name.clone(),
            data_type: data_type.as_result(),
            origin: None,
        };
        Some(self.handle.cursors.lock().columns(name)?.iter().map(column).collect())
    }

    /// A cursor WITH HOLD cannot go on reading from a writer that has committed.
    pub(super) async fn hold_cursors(&mut self) -> Result<()> {
        let budget = self.handle.engine.0.options.query_memory_bytes;
        for portal in self.portals.named.values_mut().filter(|portal| portal.lifetime == Lifetime::HeldAtCommit) {
            if let State::Started(results) = &mut portal.state {
                self.handle.interruptible(self.deadline, results.hold(budget)).await?;
            }
        }
        Ok(())
    }
}
