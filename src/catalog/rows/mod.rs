//! Rows and index entries as keys and values.
//!
//! A table and each of its indexes has a [`Layout`]: the columns of its key, of which the first few name an entity
//! group. A local index's layout begins with its table's group key, so an entry lies in its row's group. A global
//! index's entries form groups of their own, one for each value of its leading column.
//!
//! A row and an index entry are stored alike, as values by column id, so one [`RowDecoder`] reads both. An entry
//! holds the primary key, the indexed columns and the STORING columns.

mod decode;
mod layout;
pub mod locate;
mod routed;

pub use decode::{RowDecoder, decode_row, encode_row, entry_columns};
pub use layout::{KEY_BYTES_MAX, Layout};
pub use routed::WAITING_GROUP;

use crate::Table;
use henge_entity::{Cursor, Db, Scan, Txn};
use henge_storage::Span;
use henge_value::Value;

/// Every row of a span, in no particular order.
pub fn scan_unordered(txn: &Txn, span: Span) -> Cursor {
    txn.scan(Scan { span, reverse: false, ordered: false, rows_expected: None })
}

/// Gives a hidden key to each row that has none yet. It fills the rows' last two columns.
pub fn assign_hidden_keys(db: &Db, rows: &mut [Vec<Value>]) {
    // It rises with time, so an ordered scan gives rows in the order of their inserts.
    let batch = db.unique_timestamp() as i64;
    for (number, row) in (0_i64..).zip(rows) {
        if let [.., row_batch, row_number @ Value::Null] = row.as_mut_slice() {
            (*row_batch, *row_number) = (batch.into(), number.into());
        }
    }
}

/// The spans of all that a table stores: its rows, then each index's entries.
pub fn spans_of(table: &Table) -> Vec<Span> {
    let indexes = table.indexes.iter().map(|index| Layout::of_index(table, index).everything());
    std::iter::once(Layout::of_table(table).everything()).chain(indexes).collect()
}
