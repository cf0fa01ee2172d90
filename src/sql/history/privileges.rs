//! Who may read the past. It is decided by the roles and grants of now, or a REVOKE could be undone by time travel.

use henge_base::Oid;
use henge_catalog::{Catalog, TxnCatalog};
use henge_entity::{ReadMode, Txn};
use std::sync::Arc;

/// The transaction's catalog for a statement of `role`, under the privileges of the newest that this node has seen.
pub fn with_present_privileges(txn: &Txn, role: Oid) -> Arc<Catalog> {
    if txn.db().known_catalog_version() <= txn.catalog_version() {
        return txn.catalog();
    }
    let options = txn.options();
    let can_catch_up = options.read_mode == ReadMode::Current && (options.autocommit || !options.read_only);
    Arc::new(txn.catalog().governed_by(Catalog::of(txn.newest_metadata()), role, can_catch_up))
}
