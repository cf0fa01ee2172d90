//! Calls that change the session's settings in the middle of a statement.
//!
//! A statement's context holds its role, search path and time zone, and it computes a stable expression only once. After
//! `set_config`, or a routine that runs SET, the rest of the statement must see the new settings. So its expressions and
//! calls go on in a new context, in which nothing has been computed yet. Its own tables keep the privileges, policies
//! and entity group with which it began.

use super::Context;
use super::frame::Run;
use crate::functions::Volatility;
use crate::routine::{self, Callee};
use crate::tree::Op;
use henge_base::Result;
use henge_value::Value;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// What takes the place of a run's `context` and `once`.
pub struct Reset {
    pub context: Context,
    pub once: Box<[OnceLock<Value>]>,
}

/// A routine that is not VOLATILE has promised not to.
pub fn may_reset(op: &Op) -> bool {
    let is_volatile = |callee: &Callee| callee.volatility() == Volatility::Volatile;
    matches!(op, Op::Function(function) if function.routine.as_deref().map_or(function.name == "set_config", is_volatile))
}

impl Run<'_> {
    /// `None` until a setting has changed.
    #[inline]
    pub(super) fn reset(&self) -> Option<Arc<Reset>> {
        if self.is_reset.load(Relaxed) { self.latest_reset.lock().clone() } else { None }
    }

    /// Calls the user's `routine`, or else the hosted function with this name, which returns one value.
    pub(super) async fn call(&self, name: &str, routine: Option<&Callee>, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let reset = self.reset();
        let context = reset.as_ref().map_or(self.context, |reset| &reset.context);
        let may_set = routine.is_some() || name == "set_config";
        let watched = context.session.calls.caller.as_ref().filter(|_| may_set).map(|it| (it, it.surroundings()));
        let results = match routine {
            Some(callee) => routine::call(callee, arguments, context, self.reader).await?,
            None => vec![context.host.call(name, &arguments, context).await?],
        };

        if let Some((caller, before)) = watched
            && let now = caller.surroundings()
            && now.settings_made != before.settings_made
        {
            let mut context = context.clone();
            context.txn.set_lock_timeout(now.lock_timeout);
            before.follow(&now, &mut context.session, self.context.session.entity_group.is_some());
            let once = self.once.iter().map(|_| OnceLock::new()).collect();
            *self.latest_reset.lock() = Some(Arc::new(Reset { context, once }));
            self.is_reset.store(true, Relaxed);
            self.forget_correlated();
        }
        Ok(results)
    }
}
