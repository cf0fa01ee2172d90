//! Sessions that no client has opened, for work that runs SQL on a role's behalf.

use super::engine::Engine;
use super::handle::SessionHandle;
use super::settings::Values;
use crate::functions::SessionContext;
use crate::routine::Calls;
use henge_base::{Oid, Result, err};
use henge_catalog::Catalog;
use std::sync::Arc;

impl Engine {
    /// It has the settings of a new session of the table's owner, in the table's database.
    pub(super) fn session_of_owner(
        &self,
        table: Oid,
        catalog: &Arc<Catalog>,
    ) -> Result<(Arc<SessionHandle>, SessionContext)> {
        let env = self.db().env();
        let owner = catalog.table(table).and_then(|table| catalog.role(table.owner));
        let database = catalog.database_of(table).and_then(|id| catalog.database(id));
        let (owner, database) = owner.zip(database).ok_or_else(|| err!(UNDEFINED_OBJECT, "the table has no owner"))?;

        let mut values = Values::new(owner.id, self.0.options.sessions_max, catalog);
        values.apply_stored(owner, database, catalog);
        let id = -((env.random() % i32::MAX as u64) as i32) - 1;
        let handle = Arc::new(SessionHandle::new(self.clone(), id, owner.clone(), database.clone(), values.clone()));

        let context = SessionContext {
            entity_group: values.entity_group(catalog),
            zone: values.zone,
            styles: values.styles,
            transaction_micros: env.wall_micros(),
            statement_micros: env.wall_micros(),
            role: owner.id,
            session_role: owner.id,
            database: database.id,
            search_path: values.search_path,
            backend_pid: id,
            settings: handle.settings.clone(),
            catalog: catalog.clone(),
            statistics: self.0.statistics.clone(),
            env: env.clone(),
            calls: Calls { caller: Some(handle.clone()), may_write: true, ..Calls::default() },
        };
        Ok((handle, context))
    }

    /// For working out a table's index entries, whose expressions may call users' functions.
    pub(crate) fn context_of_owner(&self, table: Oid, catalog: &Arc<Catalog>) -> Result<SessionContext> {
        Ok(self.session_of_owner(table, catalog)?.1)
    }
}
