//! Calls of functions and procedures, and the statements within them.
//!
//! A call is part of the statement that makes it. It runs in that statement's transaction, on its task, and under its
//! time limit. If the statement is restarted or retried, the call's writes are forgotten with the rest and it is made
//! again, so each takes effect once. That is why no handler may catch a conflict.
//!
//! The binder resolves a call to a [`Callee`]. At the first call, the node parses the body into [`Fragment`]s, which
//! keep their plans. A [`Runner`] runs those. It needs a transaction and no session, and the statements that it runs may
//! make calls in turn. What a call does need of a session, such as notices and settings, it gets from a [`Caller`].
//!
//! A statement in a VOLATILE routine sees all that the transaction has written so far. One in a STABLE or IMMUTABLE
//! routine sees what its calling statement sees, and cannot write.

mod aggregate;
mod call;
mod callee;
mod cursors;
mod detached;
mod effects;
mod fragment;
mod reshaping;
mod runner;
mod sql_body;
mod transactions;
mod values;

pub use crate::parse::Movement;
pub use aggregate::UserAggregate;
pub use call::{Bodies, add_context, call, call_with, check_body, run_block};
pub use callee::{BodyQuery, Callee, INLINING_DEPTH_MAX, TRIGGER_VARIABLES};
pub use cursors::{CurrentRow, Cursors};
pub use detached::call_detached;
pub use effects::{
    called_by, is_as_now, likely_callees, may_ask_who_reads, may_commit, may_set, may_write, sees_writes, uses_tables,
};
pub use fragment::Fragment;
pub use runner::{Runner, Running};
pub use transactions::{Control, Ending, INVALID_TRANSACTION_TERMINATION, Part, Tries, invalid_termination};
pub use values::{Locals, ResultSet, column_type, relation_shape};

use crate::bind::Variables;
use crate::execute::{Context, Host};
use crate::functions::SessionContext;
use crate::parse::Command;
use futures::future::BoxFuture;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Catalog, GroupName};
use henge_value::Zone;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// What a statement knows of the calls that it is within, and what it needs to make more.
#[derive(Clone, Default)]
pub struct Calls {
    /// Without one, no routine can be called.
    pub caller: Option<Arc<dyn Caller>>,
    /// Those that the statement can name, while it is being bound.
    pub variables: Option<Arc<Variables>>,
    /// Set for a CALL or DO whose routine may end the transaction.
    pub control: Option<Arc<Control>>,
    /// How many bodies of functions are being bound in the places of their calls.
    pub inlining: u16,
    pub depth: u16,
    pub trigger_depth: u16,
    /// Whether the transaction has been opened for writing.
    pub may_write: bool,
    /// Whether it runs in an owner's name, as within a SECURITY DEFINER routine.
    pub is_definer: bool,
    /// Where a table's expressions run in another's name, the role whose statement caused that.
    pub told_of_errors: Option<Oid>,
    /// Whether the session's settings are put back when a call ends, and cannot be changed outside one.
    pub keeps_settings: bool,
    /// Whether one of the calls is made by [`call_detached`].
    pub is_detached: bool,
    /// Whether the statement puts back rows of the past, and so fires no trigger.
    pub is_undo: bool,
    pub rebuilding: Option<Arc<Rebuilding>>,
}

impl Calls {
    /// A routine that runs as its caller may also change the role.
    pub fn require_settable(&self, name: &str) -> Result<()> {
        match name {
            _ if self.keeps_settings => {
                Err(err!(INSUFFICIENT_PRIVILEGE, "cannot set parameter \"{name}\" in a table's expression"))
            }
            "role" if self.is_definer => Err(role_is_fixed()),
            "role" => Ok(()),
            _ => require_settable(name),
        }
    }
}

/// A schema change that is part of the way through its rows. The routines that it calls cannot make another.
pub struct Rebuilding {
    /// What they see, in which every table is whole.
    pub catalog: Arc<Catalog>,
    /// Those that they cannot write, as the change would miss the rows.
    pub tables: Vec<Oid>,
}

impl Rebuilding {
    /// The context in which to make those calls.
    pub fn apply_to(self, context: &Context) -> Context {
        let mut context = context.clone();
        Arc::make_mut(&mut context.session).calls.rebuilding = Some(Arc::new(self));
        context
    }
}

/// The settings that a statement's context holds in parsed form.
#[derive(Clone)]
pub struct Surroundings {
    pub role: Oid,
    pub search_path: Arc<[String]>,
    pub zone: Zone,
    /// What `henge.entity_group` has been set to.
    pub chosen_group: Option<Arc<GroupName>>,
    pub styles: henge_value::Styles,
    pub lock_timeout: Option<Duration>,
    /// How often `set_config`, or SET within a routine, has been run.
    pub settings_made: u64,
}

impl Surroundings {
    /// Brings a context from these to `now`. It keeps a role that is not the session's, and its group if it `is_confined`.
    pub fn follow(&self, now: &Self, session: &mut Arc<SessionContext>, is_confined: bool) {
        let takes_role = now.role != self.role && session.role == self.role && !session.calls.is_definer;
        if takes_role {
            Arc::make_mut(session).role = now.role;
        }
        if !is_confined && (takes_role || now.chosen_group != self.chosen_group) {
            let group = session.catalog.binding_of(session.role).or(now.chosen_group.as_ref()).cloned();
            Arc::make_mut(session).entity_group = group;
        }
        if !session.has_search_path(&now.search_path) {
            Arc::make_mut(session).search_path = now.search_path.clone();
        }
        if now.zone.name() != session.zone.name() {
            Arc::make_mut(session).zone = now.zone.clone();
        }
        if now.styles != session.styles {
            Arc::make_mut(session).styles = now.styles;
        }
    }
}

/// The session that calls are made for.
pub trait Caller: Host {
    fn bodies(&self) -> &Bodies;
    fn cursors(&self) -> &Mutex<Cursors>;
    fn tell(&self, severity: &'static str, notice: Error);
    fn surroundings(&self) -> Surroundings;

    /// The name that the session's temporary schema has, or will have.
    fn temporary_schema(&self) -> String;

    /// Has that schema searched from now on, and kept for as long as the session lasts.
    fn keep_temporary_schema(&self) -> BoxFuture<'_, Result<()>>;
    /// Changes a setting until the transaction ends, and returns the text that it had.
    fn set_local(&self, name: &str, text: &str, catalog: &Catalog) -> Result<String>;
    /// The text that a setting will have once the transaction has committed.
    fn lasting_text(&self, name: &str, catalog: &Catalog) -> String;
    /// Returns what puts the session's settings and cursors back as they are now.
    fn mark(self: Arc<Self>) -> Box<dyn FnOnce() + Send + Sync>;
    /// The same for its settings alone.
    fn mark_settings(self: Arc<Self>) -> Box<dyn FnOnce() + Send + Sync>;
    /// Runs a statement that acts on the session, such as SET.
    fn command<'a>(&'a self, command: &'a Command, context: &'a Context) -> BoxFuture<'a, Result<()>>;
    /// What a new session of the table's owner would have, in the table's database.
    fn context_of_owner(&self, table: Oid, catalog: &Arc<Catalog>) -> Result<SessionContext>;
    /// A context whose transaction has not begun, and must not be read.
    fn detached_context(self: Arc<Self>, session: SessionContext) -> Context;
}

/// Puts the session's settings back when it is dropped, so that what one role has defined cannot change another's.
pub struct KeptSettings(Option<Box<dyn FnOnce() + Send + Sync>>);

impl KeptSettings {
    pub fn of(session: &SessionContext) -> Self {
        Self(session.calls.caller.clone().map(Caller::mark_settings))
    }
}

impl Drop for KeptSettings {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|restore| restore());
    }
}

/// Refuses the settings that say who runs the calling statement, and how its transaction reads.
pub fn require_settable(name: &str) -> Result<()> {
    if ["role", "session_authorization", "henge.read_at", "henge.read_mode"].contains(&name)
        || name.starts_with("transaction_")
    {
        return Err(Error::unsupported(format_args!("setting {name} for or within this routine")));
    }
    Ok(())
}

fn role_is_fixed() -> Error {
    err!(INSUFFICIENT_PRIVILEGE, "cannot set parameter \"role\" within security-definer function")
}

pub fn caller_of(session: &SessionContext) -> Result<&Arc<dyn Caller>> {
    session.calls.caller.as_ref().ok_or_else(|| Error::unsupported("calling a user's function outside a session"))
}
