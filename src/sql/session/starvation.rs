//! The last resort of a lone statement that other transactions keep aborting.
//!
//! No lock keeps new rows out of a range, so a steady stream of them could abort a statement that scans it for ever.
//! Such a statement ends up fencing the tables that it scans, as far as its role could with LOCK TABLE. While it does, it
//! waits for no one for long. It can be run again unseen, and those who wait for its fences perhaps cannot.

use super::Session;
use henge_base::{Oid, Result};
use henge_catalog::{Catalog, Privilege, Table};
use henge_entity::Txn;
use std::time::Duration;
use tokio::time::Instant;

const ATTEMPTS_BEFORE_FENCING: u32 = 5;
const FENCING_AFTER: Duration = Duration::from_secs(1);
/// For the transactions that are using the tables. It grows from the first fence on, and so outlasts them in the end.
const FENCE_WAIT_MIN: Duration = Duration::from_millis(400);

impl Session {
    /// After a failed attempt. One that had fences is followed by one that has none, and so waits as its session says.
    pub(super) fn choose_fences(&mut self, attempts: u32) {
        let had_fences = !std::mem::take(&mut self.transaction.to_fence).is_empty();
        if had_fences || attempts < ATTEMPTS_BEFORE_FENCING || self.started.elapsed() < FENCING_AFTER {
            return;
        }
        let (catalog, role) = (Catalog::cached(self.handle.engine.db()), self.handle.values().role);
        let may_lock = |table: &Table| {
            let writes = [Privilege::Update, Privilege::Delete, Privilege::Truncate];
            writes.into_iter().any(|write| catalog.has_privilege(role, table.id, write))
                || catalog.has_privilege(role, catalog.root_of(table).id, Privilege::Erase)
        };
        let may_fence = |storage: &Oid| {
            catalog
                .tables_using(*storage)
                .any(|table| table.storage_ids().any(|own| own == *storage) && may_lock(table))
        };
        self.transaction.to_fence =
            self.transaction.writer.iter().flat_map(Txn::scanned_tables).filter(may_fence).collect();
        self.transaction.fencing_since.get_or_insert_with(Instant::now);
    }

    pub(super) async fn raise_fences(&self, txn: &Txn) -> Result<()> {
        let fencing_for = self.transaction.fencing_since.map_or(Duration::ZERO, |since| since.elapsed());
        txn.set_patience(FENCE_WAIT_MIN.max(fencing_for / 4));
        txn.hold_off_writers(&self.transaction.to_fence).await?;
        txn.set_patience(Duration::ZERO);
        Ok(())
    }
}
