//! What a session does for the routines that its statements call.

use super::attempt::lock_tables;
use super::handle::SessionHandle;
use super::settings::{Uncommitted, join_values};
use crate::execute::Context;
use crate::functions::SessionContext;
use crate::parse::Command;
use crate::routine::{Bodies, Caller, Cursors, Surroundings};
use crate::write::{self, PendingWork};
use futures::future::BoxFuture;
use henge_base::{Error, Oid, Result};
use henge_catalog::Catalog;
use henge_entity::TxnOptions;
use parking_lot::Mutex;
use std::sync::Arc;

/// What routines can change of a session, at one moment.
pub struct SessionMark {
    settings: Option<Uncommitted>,
    cursors_made: u64,
    notifications: usize,
    notices: usize,
}

impl SessionHandle {
    pub(super) fn session_mark(&self) -> SessionMark {
        let (settings, cursors_made) = (self.settings.lock().uncommitted.clone(), self.cursors.lock().made);
        SessionMark {
            settings,
            cursors_made,
            notifications: self.outgoing.lock().mark(),
            notices: self.notices.lock().len(),
        }
    }

    fn go_back_to(&self, mark: &SessionMark) {
        self.settings.lock().uncommitted.clone_from(&mark.settings);
        self.cursors.lock().close_made_after(mark.cursors_made);
        self.outgoing.lock().roll_back_to(mark.notifications);
    }

    /// Before a statement is run again. Unlike a handled error, that takes back its notices too.
    pub(super) fn forget_try(&self, mark: &SessionMark) {
        self.go_back_to(mark);
        self.notices.lock().truncate(mark.notices);
    }
}

impl Caller for SessionHandle {
    fn bodies(&self) -> &Bodies {
        &self.engine.0.bodies
    }

    fn cursors(&self) -> &Mutex<Cursors> {
        &self.cursors
    }

    fn tell(&self, severity: &'static str, notice: Error) {
        self.notice(severity, notice);
    }

    fn surroundings(&self) -> Surroundings {
        let (values, settings_made) = {
            let settings = self.settings.lock();
            (settings.current().clone(), settings.made_within_statements)
        };
        Surroundings {
            settings_made,
            role: values.role,
            search_path: self.search_path(&values),
            zone: values.zone.clone(),
            chosen_group: values.group_choice.group.clone(),
            styles: values.styles,
            lock_timeout: values.lock_timeout,
        }
    }

    fn temporary_schema(&self) -> String {
        henge_catalog::temporary_schema_name(self.lock_owner.0)
    }

    fn keep_temporary_schema(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.claim_temporary_schema())
    }

    fn set_local(&self, name: &str, text: &str, catalog: &Catalog) -> Result<String> {
        let mut settings = self.settings.lock();
        let replaced = settings.current().restoring_text(name, catalog);
        settings.set(name, Some(text), true, catalog).map(|()| replaced)
    }

    fn lasting_text(&self, name: &str, catalog: &Catalog) -> String {
        self.settings.lock().lasting().restoring_text(name, catalog)
    }

    fn mark(self: Arc<Self>) -> Box<dyn FnOnce() + Send + Sync> {
        let mark = self.session_mark();
        Box::new(move || self.go_back_to(&mark))
    }

    fn mark_settings(self: Arc<Self>) -> Box<dyn FnOnce() + Send + Sync> {
        let settings = self.settings.lock().uncommitted.clone();
        Box::new(move || self.settings.lock().uncommitted = settings)
    }

    fn command<'a>(&'a self, command: &'a Command, context: &'a Context) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let set = |name: &str, text: Option<&str>, local| {
                context.session.calls.require_settable(name)?;
                self.settings.lock().set_within_statement(name, text, local, &context.session.catalog)
            };
            match command {
                Command::Set { name, values, local } => {
                    set(name, (!values.is_empty()).then(|| join_values(name, values)).transpose()?.as_deref(), *local)
                }
                Command::Reset(Some(name)) => set(name, None, false),
                Command::SetConstraints { names, deferred } => write::set_constraints(context, names, *deferred).await,
                Command::Notify { channel, payload } => self.notify(channel, payload),
                Command::Listen(_) | Command::Unlisten(_) => {
                    Err(Error::unsupported("LISTEN or UNLISTEN within a routine"))
                }
                Command::Lock(lock) => lock_tables(lock, context).await,
                // Statistics are gathered in the background in any case.
                Command::Maintain { tag: "ANALYZE", .. } => Ok(()),
                Command::Close(Some(name)) => self.cursors.lock().close(name),
                Command::Begin { .. } | Command::Commit { .. } | Command::Rollback { .. } | Command::Savepoint(_) => {
                    Err(Error::unsupported("a transaction command within a routine"))
                }
                _ => Err(Error::unsupported("this command, within a routine,")),
            }
        })
    }

    fn context_of_owner(&self, table: Oid, catalog: &Arc<Catalog>) -> Result<SessionContext> {
        self.engine.context_of_owner(table, catalog)
    }

    fn detached_context(self: Arc<Self>, session: SessionContext) -> Context {
        Context {
            txn: self.engine.db().begin(TxnOptions { read_only: true, autocommit: true, ..TxnOptions::default() }),
            session: Arc::new(session),
            cancel: self.cancelled.clone(),
            memory_bytes_max: self.engine.0.options.query_memory_bytes,
            pending: PendingWork::default(),
            host: self,
        }
    }
}
