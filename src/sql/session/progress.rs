//! The rows of `henge.progress`.

use super::Engine;
use crate::execute::Row;
use crate::functions::SessionContext;
use henge_value::Value;

impl Engine {
    /// This node's large transactions, of the sessions that the asker would see in `pg_stat_activity`. Only a superuser
    /// sees those that have no session.
    pub(super) fn progress_rows(&self, asker: &SessionContext) -> Vec<Row> {
        let (catalog, now, sessions) = (&asker.catalog, self.db().env().monotonic(), self.sessions());
        let rows = self.db().large_transactions().into_iter().filter_map(|progress| {
            let session = sessions.iter().find(|session| Some(session.lock_owner) == progress.session);
            let is_shown = session.map_or(catalog.is_superuser(asker.role), |session| {
                catalog.has_privileges_of(asker.role, session.user_id)
            });
            let if_known = |count: u64| if progress.writes > 0 { Value::Int(count as i64) } else { Value::Null };
            is_shown.then(|| {
                vec![
                    session.map_or(Value::Null, |session| Value::Int(session.id.into())),
                    Value::Int(progress.txn.0 as i64),
                    Value::text(progress.stage.name()),
                    Value::Int(now.saturating_sub(progress.since).as_secs() as i64),
                    if_known(progress.writes),
                    Value::Int(progress.writes_done as i64),
                    if_known(progress.bytes),
                    session.map_or(Value::Null, |session| Value::text(&session.query)),
                ]
            })
        });
        rows.collect()
    }
}
