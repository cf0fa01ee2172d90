//! How foreign keys act on an undo.
//!
//! An undo puts back children as well as parents, and sees a change of a primary key as one row deleted and another
//! inserted. So the usual actions would do again what it has just taken back, or delete the children of a parent that is
//! still there. They apply only to the keys that are really gone, and to the children that the undo has left alone.

use super::TableWriter;
use super::foreign_keys::without_parent;
use super::link::Values;
use crate::execute::Context;
use crate::tree::Link;
use henge_base::Result;
use henge_catalog::Action;
use henge_entity::Txn;
use henge_storage::Key;
use std::collections::BTreeSet;

/// One table's part in an undo that has written all its rows.
pub struct Undoing {
    /// The transaction before and after those writes.
    pub before: Txn,
    pub after: Txn,
    /// Whether a row that it has deleted may be one that it has inserted under an earlier primary key.
    pub may_have_rekeyed: bool,
}

impl Undoing {
    pub(super) fn has_put_back(&self, key: &Key, txn: &Txn) -> Result<bool> {
        Ok(txn.has_written_since(&self.before, key)? && !txn.has_written_since(&self.after, key)?)
    }

    /// Of the keys that were deleted, those that no row has again, and what is to be done to their children. A later
    /// child whose parent may still be there under an earlier key makes the undo fail, since that key is not known.
    pub(super) async fn really_deleted(
        &self,
        link: &Link,
        deleted: BTreeSet<Values>,
        context: &Context,
    ) -> Result<(Action, BTreeSet<Values>)> {
        let action = if self.may_have_rekeyed { Action::NoAction } else { link.key.on_delete };
        Ok((action, without_parent(link, deleted, context).await?))
    }
}

impl TableWriter {
    pub async fn finish_undo(mut self, undoing: Undoing) -> Result<()> {
        self.pending_checks.undoing = Some(Box::new(undoing));
        self.finish().await
    }
}
