//! Tells the transaction what a scan uses of the rows that it reads, so that other changes to them are no conflict.

use crate::execute::frame::Frame;
use crate::execute::pushdown;
use crate::plan::Scan;
use henge_entity::Txn;
use henge_entity::serve::Footprint;
use std::borrow::Cow;

/// The handle through which to read the scan's table and indexes. Other tables must not be read through it.
pub fn reader<'a>(scan: &Scan, frame: Frame<'a>) -> Cow<'a, Txn> {
    let mut txn = Cow::Borrowed(frame.run.reader);
    if !txn.heeds_footprints() || (scan.for_update && scan.is_single()) {
        return txn;
    }
    if scan.skips_locked {
        txn = Cow::Owned(txn.with_passing_reads());
    }
    match scan.decoder.footprint(&scan.table) {
        None => txn,
        columns => Cow::Owned(txn.with_footprint(Footprint { columns, filter: None })),
    }
}

/// Narrows the scan's `reader` to the rows that pass its filter, for spans that hold all the filter's columns.
pub async fn filtered_reader(reader: &Txn, scan: &Scan, frame: Frame<'_>) -> Txn {
    // Whether a hidden row passes a filter must not show, even as a conflict.
    let filter = if scan.table.row_security.enabled { None } else { pushdown::spec(scan, None, frame).await };
    reader.with_footprint(Footprint { columns: scan.decoder.footprint(&scan.table), filter })
}
