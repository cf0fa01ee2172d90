//! The row writer: the one way that rows change, for DML, COPY, undo and table rewrites alike.
//!
//! A statement hands batches of whole rows to a [`TableWriter`]. Each batch is checked (NOT NULL, CHECK), turned
//! into the keys that it removes and adds, probed for duplicates with one request, and buffered in the transaction.
//! An update touches only the index entries that it changes. Foreign keys are checked when the statement ends, or
//! at commit if they are deferred.
//!
//! At SERIALIZABLE every probe is a read of the transaction, so a rival that would break what it found cannot commit
//! too. At READ COMMITTED a unique key is safe because it is written, and so locked. A foreign key is safe because a
//! child pins its parent, and the search for a deleted parent's children is a guard, which the commit checks.

mod batch;
mod child_filter;
mod children;
mod errors;
mod foreign_keys;
mod index;
mod key_checks;
mod link;
mod orphans;
mod owner;
mod pending;
mod rules;
pub mod stash;
mod tracking;
mod triggers;
mod undoing;
mod verify;
mod writer;

pub use crate::tree::{IndexRules, TableRules};
pub use child_filter::ChildFilter;
pub use foreign_keys::validate_foreign_key;
pub use key_checks::validate_index;
pub use link::path_to_parent;
pub use orphans::Orphans;
pub use owner::{as_owner_of, for_rewrite_of};
pub use pending::{DeferredCheck, PendingSavepoint, PendingWork, before_commit, recheck, set_constraints};
pub use tracking::routed_group;
pub use undoing::Undoing;
pub use verify::verify_indexes;
pub use writer::TableWriter;

use crate::execute::{Context, Row};
use henge_base::{Result, err};
use henge_catalog::Table;
use henge_catalog::rows::{self, Layout, RowDecoder};
use henge_entity::{Cursor, Txn};
use henge_storage::Span;
use std::sync::atomic::Ordering;

/// The size of the largest stored row.
pub const ROW_BYTES_MAX: usize = 16 << 20;

/// Reads whole rows a page at a time, and lets a long read be cancelled.
pub struct RowPages {
    cursor: Cursor,
    decoder: RowDecoder,
}

impl RowPages {
    pub fn of_table(txn: &Txn, table: &Table) -> Result<Self> {
        Self::of_span(txn, table, Layout::of_table(table).everything())
    }

    pub fn of_span(txn: &Txn, table: &Table, span: Span) -> Result<Self> {
        Ok(Self { cursor: rows::scan_unordered(txn, span), decoder: RowDecoder::whole(table)? })
    }

    pub async fn next(&mut self, context: &Context) -> Result<Option<Vec<Row>>> {
        pause(context).await?;
        let Some(page) = self.cursor.next_page().await? else { return Ok(None) };
        page.iter().map(|(_, stored)| self.decoder.decode(stored)).collect::<Result<_>>().map(Some)
    }
}

/// Between the steps of long work: lets other tasks run, and honours a cancel request.
pub async fn pause(context: &Context) -> Result<()> {
    tokio::task::consume_budget().await;
    if context.cancel.load(Ordering::Relaxed) {
        return Err(err!(QUERY_CANCELED, "canceling statement due to user request"));
    }
    Ok(())
}
