//! Makes a table's statistics from a random sample of its rows.
//!
//! Rows cannot be reached by number, so the table is read through, and a reservoir keeps each row with equal chance.
//! Only the rows that it takes are decoded. Of a very large table only some shards are read. Entity groups are hashed
//! into shards, so those shards are a random sample of the groups.

use super::{ColumnStatistics, TableStatistics};
use henge_base::Result;
use henge_catalog::Table;
use henge_catalog::rows::{Layout, RowDecoder, scan_unordered};
use henge_entity::Txn;
use henge_value::Value;
use std::sync::Arc;

const SAMPLE_ROWS_MAX: usize = 10_000;
/// Wide tables get fewer rows, so that the sample's memory is bounded.
const SAMPLE_VALUES_MAX: usize = 300_000;
/// A larger value is only counted, and taken to be unlike all others.
const VALUE_BYTES_MAX: usize = 512;
/// For a column's common values, and again for its histogram.
const ENTRIES_MAX: usize = 100;
/// The same for all of a table's columns together.
const TABLE_ENTRIES_MAX: usize = 2000;
/// Reading stops at the end of a shard, once it has both so many rows and so many shards.
const ROWS_READ_ENOUGH: u64 = 1_000_000;
const SHARDS_READ_ENOUGH: usize = 8;

#[derive(Clone)]
enum Cell {
    Kept(Value),
    TooLarge { bytes: usize },
}

/// `txn` must be read-only, or the whole table would join its read set.
pub async fn sample(txn: &Txn, table: &Table) -> Result<TableStatistics> {
    let (decoder, width) = (RowDecoder::whole(table)?, table.columns.len());
    let capacity = SAMPLE_ROWS_MAX.min(SAMPLE_VALUES_MAX / width);
    let mut cells: Vec<Vec<Cell>> = vec![Vec::new(); width];
    let (mut rows_read, mut bytes_read, mut shards_read, mut last_shard) = (0_u64, 0, 0, None);
    let (seed, mut scale) = (txn.db().env().random(), 1.0);

    let mut cursor = scan_unordered(txn, Layout::of_table(table).everything());
    'reading: while let Some(page) = cursor.next_page().await? {
        for (key, stored) in page {
            if last_shard.replace(key.shard()) != Some(key.shard()) {
                if rows_read >= ROWS_READ_ENOUGH && shards_read >= SHARDS_READ_ENOUGH {
                    scale = f64::from(super::shard_count(txn.db())) / shards_read as f64;
                    break 'reading;
                }
                shards_read += 1;
            }

            rows_read += 1;
            bytes_read += stored.len();
            let slot = match rows_read as usize {
                count if count <= capacity => count - 1,
                _ => (xxhash_rust::xxh3::xxh3_64_with_seed(&rows_read.to_le_bytes(), seed) % rows_read) as usize,
            };
            if slot < capacity {
                cells.iter_mut().zip(decoder.decode(&stored)?).for_each(|(column, value)| keep(column, slot, value));
            }
        }
    }

    let (rows, row_bytes) = ((rows_read as f64 * scale).round(), bytes_read as f64 / rows_read.max(1) as f64);
    let mut statistics = TableStatistics { rows, row_bytes, ..TableStatistics::default() };
    let entries_max = (TABLE_ENTRIES_MAX / width).clamp(2, ENTRIES_MAX);
    for (column, cells) in table.visible_columns().iter().zip(cells).filter(|(_, cells)| !cells.is_empty()) {
        let mut summary = summarize(cells, rows_read as f64, entries_max);
        summary.type_oid = column.data_type.oid();

        // The shards that were not read hold other groups, and other values of whatever seldom repeats.
        let is_group_key =
            table.group_key_len == 1 && Layout::of_table(table).positions()[0] == Some(table.position(column.id));
        if is_group_key || summary.distinct > rows_read as f64 / 10.0 {
            summary.distinct = (summary.distinct * scale).round();
        }
        statistics.columns.insert(column.id, Arc::new(summary));
        tokio::task::yield_now().await;
    }
    Ok(statistics)
}

fn keep(column: &mut Vec<Cell>, slot: usize, value: Value) {
    let bytes = value.memory_bytes();
    let cell = if bytes <= VALUE_BYTES_MAX { Cell::Kept(value) } else { Cell::TooLarge { bytes } };
    match column.get_mut(slot) {
        Some(earlier) => *earlier = cell,
        None => column.push(cell),
    }
}

/// Describes a column of `rows` rows, of which `cells` are a sample.
fn summarize(cells: Vec<Cell>, rows: f64, entries_max: usize) -> ColumnStatistics {
    let sampled = cells.len() as f64;
    let (mut values, mut too_large, mut bytes) = (Vec::new(), 0, 0);
    for cell in cells {
        match cell {
            Cell::Kept(Value::Null) => {}
            Cell::Kept(value) => {
                bytes += match &value {
                    Value::Text(text) => text.as_str().len() + 1,
                    other => other.memory_bytes() - size_of::<Value>() + size_of::<u64>(),
                };
                values.push(value);
            }
            Cell::TooLarge { bytes: size } => {
                too_large += 1;
                bytes += size;
            }
        }
    }
    values.sort_unstable();
    let present = (values.len() + too_large) as f64;
    let mut runs: Vec<&[Value]> = values.chunk_by(|left, right| left == right).collect();

    // Haas and Stokes's estimator: the more values are seen only once, the more have not been seen at all.
    let (seen, seen_once) = (runs.len() + too_large, runs.iter().filter(|run| run.len() == 1).count() + too_large);
    let unseen_weight = seen_once as f64 * (1.0 - sampled / rows);
    let distinct = if seen == 0 { 0.0 } else { (present * seen as f64 / (present - unseen_weight)).round() };

    // If the values do not all fit, those are kept that stand out by more than chance would explain.
    let are_all_kept = runs.len() <= entries_max && distinct <= runs.len() as f64;
    let mean = present / distinct.max(1.0);
    let stands_out = |run: &&[Value]| are_all_kept || run.len() as f64 >= mean + 3.0 * mean.sqrt() + 1.0;
    runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
    let (common, rest) = runs.split_at(runs.iter().take(entries_max).take_while(|run| stands_out(run)).count());
    let mut common: Vec<_> = common.iter().map(|run| (run[0].clone(), run.len() as f64 / sampled)).collect();
    common.sort_by(|(left, _), (right, _)| left.cmp(right));

    let mut rest: Vec<&Value> = rest.iter().copied().flatten().collect();
    rest.sort_unstable();
    let buckets = entries_max.min(rest.len().saturating_sub(1));
    let bound = |number: usize| rest[number * (rest.len() - 1) / buckets].clone();
    ColumnStatistics {
        null_share: 1.0 - present / sampled,
        bytes: bytes as f64 / present.max(1.0),
        distinct,
        common,
        histogram: if buckets == 0 { Vec::new() } else { (0..=buckets).map(bound).collect() },
        ..ColumnStatistics::default()
    }
}
