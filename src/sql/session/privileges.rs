//! Keeps what a session holds from outliving its privileges.
//!
//! A transaction's catalog, a role taken by SET ROLE and a cursor all date from before the running statement, and a
//! REVOKE may have come between. So each statement first brings this node's catalog up to date, and is judged by that.

use super::Session;
use super::results::Results;
use super::settings::Values;
use super::sources::Sources;
use crate::functions::SessionContext;
use henge_base::{Result, err};
use henge_catalog::Catalog;
use henge_entity::{ReadMode, TxnOptions};
use std::sync::Arc;
use std::time::Duration;

/// How long a read of the past waits for the current catalog before it makes do with the last one seen.
const CATALOG_WAIT: Duration = Duration::from_secs(1);

impl Session {
    fn reads_stale(&self, values: &Values) -> bool {
        self.read_mode.unwrap_or(values.read_mode) != ReadMode::Current
    }

    /// Before a statement. The first of a transaction that reads the present fetches the current catalog itself.
    pub(super) async fn refresh_privileges(&self, values: &Values) -> Result<()> {
        if self.transaction.has_begun() || values.read_at.is_some() || self.reads_stale(values) {
            self.refresh_catalog(values).await?;
        }
        Ok(())
    }

    /// It sends no message on a replica that holds a lease.
    async fn refresh_catalog(&self, values: &Values) -> Result<()> {
        let db = self.handle.engine.db();
        if self.transaction.writer.is_some() {
            return db.current_catalog().await.map(drop);
        }

        // Any other read must work on a node that is cut off, and a stale mode asks no other node. Falling back is
        // safe, because such a node has no row that is newer than its catalog.
        let refresh = async {
            if self.reads_stale(values) && !db.replica().inspect(|state| state.is_leased(db.env().monotonic())) {
                let options =
                    TxnOptions { read_mode: ReadMode::Inconsistent, read_only: true, ..TxnOptions::default() };
                Box::pin(db.begin(options).begin_statement()).await
            } else {
                db.current_catalog().await.map(drop)
            }
        };
        let _ = tokio::time::timeout(CATALOG_WAIT, refresh).await;
        Ok(())
    }

    /// Fails unless the session could still take the roles that it has in `context`.
    pub(super) fn check_roles(&self, context: &SessionContext, now: &Catalog) -> Result<()> {
        let (login_role, session_role, role) = (self.handle.user.id, context.session_role, context.role);
        if (login_role == session_role || now.is_superuser(login_role))
            && (session_role == role || now.may_become(session_role, role))
        {
            return Ok(());
        }
        Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: the session may no longer act as the role that it set")
            .with_hint("Use RESET ROLE, or RESET SESSION AUTHORIZATION."))
    }

    /// Before a cursor, or a portal that a row limit stopped, gives more rows.
    pub(super) async fn check_still_readable(&self, results: &Results) -> Result<()> {
        let Some(plan) = &results.plan else { return Ok(()) };
        self.handle.interruptible(self.deadline, self.refresh_catalog(&self.handle.values())).await?;
        let context = self.context();
        context.check_cursor_of(&results.context.entity_group)?;
        let now = context.catalog;
        if Arc::ptr_eq(&now, &results.context.catalog) {
            return Ok(());
        }

        self.check_roles(&results.context, &now)?;
        if Sources::of(plan, &results.context).are_readable(now.present()) {
            return Ok(());
        }
        Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: the role may no longer read all that the cursor reads"))
    }
}
