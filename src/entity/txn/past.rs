//! The timestamp and catalog of a transaction that reads the past.

use super::{ReadMode, Txn};
use crate::serve::GetHorizon;
use henge_base::{Result, ShardId, Timestamp};

impl Txn {
    pub(super) async fn choose_past_time(&self, mode: ReadMode) -> Result<()> {
        let (db, gid) = (self.db(), self.db().replica().identity.gid);
        let here = db.replica().inspect(|state| {
            let holds_catalog = db.known_catalog().is_kept_by(gid) && !db.server().is_superseded(state);
            let is_usable = holds_catalog && db.replica().has_rows_of(state, ShardId::catalog_of(gid));
            is_usable.then(|| (state.snapshot_time(), state.catalog_version()))
        });
        let (at, catalog) = match (mode, here) {
            (ReadMode::Inconsistent, Some((_, version))) => (Timestamp::MAX, db.catalog_from(gid, version).await?),
            (ReadMode::Inconsistent, None) => (Timestamp::MAX, db.current_catalog().await?),
            (ReadMode::At(at), _) => {
                db.await_time(at).await?;
                (at, db.catalog_at(at).await?)
            }
            (_, Some((at, _))) => (at, db.catalog_at(at).await?),
            (_, None) => {
                let (_, (horizon, _)) = db.ask_catalog_holder(&GetHorizon).await?;
                (horizon.newest, db.catalog_at(horizon.newest).await?)
            }
        };
        let state = &mut *self.state();
        state.time.fix_for_cluster(at);
        state.catalog = catalog;
        Ok(())
    }
}
