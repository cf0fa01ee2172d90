//! Between stored values and rows.

use crate::{ColumnId, Index, KeySource, Table};
use bytes::Bytes;
use henge_base::Result;
use henge_value::{Value, row};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

pub fn encode_row(table: &Table, values: &[Value]) -> Bytes {
    // A copy has no spare room, of which a large transaction would hold much.
    Bytes::copy_from_slice(&row::encode(table.columns.iter().map(|column| column.id).zip(values)))
}

/// For one row. Keep a [`RowDecoder`] for many.
pub fn decode_row(table: &Table, stored: &[u8]) -> Result<Vec<Value>> {
    RowDecoder::whole(table)?.decode(stored)
}

/// The row positions that an index's entries hold, ascending. It covers a query that needs no others.
pub fn entry_columns(table: &Table, index: &Index) -> Vec<usize> {
    let indexed = index.keys.iter().filter_map(|part| match part.source {
        KeySource::Column(column) => Some(column),
        KeySource::Elements(_) | KeySource::Expression(_) => None,
    });
    let columns = indexed.chain(index.storing.iter().copied()).chain(table.key_columns());
    let mut positions: Vec<usize> = columns.map(|column| table.position(column)).collect();
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// Decodes chosen columns of a table's rows, or of the entries of any of its indexes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowDecoder {
    width: usize,
    columns: Vec<Wanted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Wanted {
    position: usize,
    id: ColumnId,
    if_absent: Value,
}

impl RowDecoder {
    pub fn whole(table: &Table) -> Result<Self> {
        Self::new(table, 0..table.columns.len())
    }

    pub fn new(table: &Table, positions: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut columns = Vec::new();
        for position in positions {
            let column = &table.columns[position];
            let if_absent = match &column.missing {
                Some(stored) => row::Reader::new(stored)?.column(column.id)?.unwrap_or_default(),
                None => Value::Null,
            };
            columns.push(Wanted { position, id: column.id, if_absent });
        }
        columns.sort_by_key(|wanted| wanted.position);
        columns.dedup_by_key(|wanted| wanted.position);
        Ok(Self { width: table.columns.len(), columns })
    }

    pub fn only(&self, positions: &BTreeSet<usize>) -> Self {
        let columns = self.columns.iter().filter(|wanted| positions.contains(&wanted.position));
        Self { width: self.width, columns: columns.cloned().collect() }
    }

    /// The columns of a read's footprint, or `None` for all. They include the key, by which an entry leads to its row.
    pub fn footprint(&self, table: &Table) -> Option<Bytes> {
        if self.columns.len() == table.columns.len() {
            return None;
        }
        let mut wanted = self.columns.iter().peekable();
        let used = table.columns.iter().filter_map(|column| match wanted.next_if(|wanted| wanted.id == column.id) {
            Some(wanted) => Some((column.id, &wanted.if_absent)),
            None => table.key.iter().any(|part| part.column == column.id).then_some((column.id, &Value::Null)),
        });
        Some(Bytes::copy_from_slice(&row::encode(used)))
    }

    /// Where it puts the chosen columns, ascending.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|wanted| wanted.position)
    }

    /// Has it make rows of only the `kept` positions, which ascend and include those of the chosen columns.
    pub fn pack(&mut self, kept: &[usize]) {
        for wanted in &mut self.columns {
            wanted.position = kept.binary_search(&wanted.position).expect("the chosen columns are kept");
        }
        self.width = kept.len();
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// A row of the table's full width unless it is packed, with NULL in the columns that were not chosen.
    pub fn decode(&self, stored: &[u8]) -> Result<Vec<Value>> {
        let mut values: Vec<_> = (0..self.width).map(|_| Value::Null).collect();
        self.decode_into(stored, &mut values)?;
        Ok(values)
    }

    /// Overwrites the chosen columns of `values`, which is at least as wide as its rows.
    pub fn decode_into(&self, stored: &[u8], values: &mut [Value]) -> Result<()> {
        let mut reader = row::Reader::new(stored)?;
        for wanted in &self.columns {
            let slot = &mut values[wanted.position];
            if !reader.column_into(wanted.id, slot)? {
                slot.clone_from(&wanted.if_absent);
            }
        }
        Ok(())
    }
}
