//! Turns a page of stored rows into the rows that pass a scan's filter.
//!
//! The columns that the filter tests are decoded first, into one row that is used again and again. Only a row that
//! passes has its other columns decoded, and is given memory of its own.

use crate::execute::Row;
use crate::execute::batches::Output;
use crate::execute::frame::Frame;
use crate::execute::pushdown_runner::split;
use crate::plan::Scan;
use bytes::Bytes;
use henge_base::Result;
use henge_value::Value;

/// For fewer rows, splitting the decoder costs more than it saves.
const SPLIT_ROWS_MIN: usize = 64;

/// `count` is about how many rows there are.
pub async fn emit_all(
    scan: &Scan,
    frame: Frame<'_>,
    page: impl Iterator<Item = Bytes> + Send,
    count: usize,
    output: &mut Output,
) -> Result<()> {
    let parts = (count >= SPLIT_ROWS_MIN && !scan.filter.is_empty()).then(|| split(&scan.decoder, &scan.filter));
    let (tested, others) = parts.as_ref().map_or((&scan.decoder, None), |(tested, others)| (tested, Some(others)));

    let mut row = Row::new();
    for stored in page {
        if row.is_empty() {
            row = (0..scan.decoder.width()).map(|_| Value::Null).collect();
        }
        tested.decode_into(&stored, &mut row)?;
        if scan.filter.is_empty() || frame.passes(&scan.filter, &row).await? {
            if let Some(others) = others {
                others.decode_into(&stored, &mut row)?;
            }
            output.push(std::mem::take(&mut row)).await;
        }
    }
    Ok(())
}
