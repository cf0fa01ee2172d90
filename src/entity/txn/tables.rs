//! A transaction's side of the locks on whole tables (`table_locks`).
//!
//! A READ COMMITTED writer uses each object that a statement depends on, and each table in which it locks a row. It takes
//! these before the statement's row locks, so that it holds no new row while it waits for a schema change.

use super::draft::Draft;
use super::{Txn, restartable};
use crate::serve::{Exclude, Refusal};
use crate::table_locks::TablePart;
use henge_base::Result;
use henge_storage::Key;
use std::collections::BTreeSet;
use std::sync::Arc;

impl Txn {
    /// Uses what the statement has depended on so far, and the tables of the keys that it is about to lock.
    pub(super) async fn use_tables(&self, keys: &[Key]) -> Result<()> {
        if !self.forgets_reads() {
            return Ok(());
        }
        let parts: BTreeSet<_> = {
            let state = self.state();
            let definitions = state.dependencies.iter().copied().map(TablePart::Definition);
            let rows = keys.iter().map(|key| TablePart::Rows(key.table()));
            definitions.chain(rows).filter(|part| !state.kept.tables.contains(part)).collect()
        };
        if parts.is_empty() { Ok(()) } else { Box::pin(self.start_using(Vec::from_iter(parts))).await }
    }

    async fn start_using(&self, parts: Vec<TablePart>) -> Result<()> {
        let (db, me) = (self.db(), self.db().server().origin.node);
        let (mut waiting, mut has_waited) = (self.waiting(), false);
        self.note_lock_node(me);
        let ask = || {
            db.server().locks.lock().tables_for(self.id(), db.env().monotonic()).start_using(
                self.id(),
                &parts,
                db.env().monotonic(),
            )
        };
        while let Err(holder) = ask() {
            has_waited = true;
            waiting.on_blocked(me, holder, true).await?;
        }
        drop(waiting);
        self.state().kept.tables.extend(parts);

        // No schema change can break the statement from here on, but one may have done so since it was planned.
        let catalog = db.current_catalog().await?;
        let has_read = {
            let state = self.state();
            if catalog.version > state.catalog.version && !self.uses_nothing_changed(&state, &catalog) {
                return Err(restartable(Refusal::StaleCatalog));
            }
            state.time.is_set()
        };
        if has_waited && has_read { self.advance(&[]).await } else { Ok(()) }
    }

    /// If the statement has changed the private metadata: waits for the READ COMMITTED writers whose work that would
    /// break, and holds off new ones.
    pub(super) async fn await_broken_writers(&self) -> Result<()> {
        // A reader only borrows its writer's draft. That looks new once it is rebased, and the writer uses its tables.
        if self.options().read_only {
            return Ok(());
        }
        let broken = {
            let state = self.state();
            let earlier = state.statement.work.metadata.as_ref();
            let is_new = |new: &&Draft| earlier.is_none_or(|old| !Arc::ptr_eq(&old.metadata, &new.metadata));
            let Some(draft) = state.work.metadata.as_ref().filter(is_new) else { return Ok(()) };
            draft.base.broken_in(&*draft.metadata)
        };
        let has_asked = Box::pin(self.exclude_users(broken.into_iter().map(TablePart::Definition).collect())).await?;

        // What the statement has read so far may lack the writes of those that it waited for.
        let has_read = self.state().time.is_set();
        if has_asked && has_read { Box::pin(self.advance(&[])).await } else { Ok(()) }
    }

    /// Returns whether any of the parts was new to it.
    pub(super) async fn exclude_users(&self, mut parts: BTreeSet<TablePart>) -> Result<bool> {
        parts.retain(|part| !self.state().kept.excluded.contains(part));
        if parts.is_empty() {
            return Ok(false);
        }

        // Any node may have sessions. All who exclude ask in one order, so that two of them cannot deadlock.
        let (db, mut waiting, request) = (self.db(), self.waiting(), Exclude { txn: self.id(), parts });
        let catalog = db.known_catalog();
        for (gid, members) in catalog.directory.active().map(|gid| (gid, catalog.directory.members(gid))) {
            for node in members.iter().map(|member| member.id).filter(|node| !db.is_silent(gid, *node)) {
                self.note_lock_node(node);
                while let Err(Refusal::Blocked { holder, .. }) = db.ask_node(node, &request).await {
                    waiting.on_blocked(node, holder, true).await?;
                }
            }
        }
        self.state().kept.excluded.extend(request.parts);
        Ok(true)
    }
}
