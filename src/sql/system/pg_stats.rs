//! The planner's statistics in PostgreSQL's form, for the roles that may read the tables.

use super::{Row, Tables, row};
use crate::context::SessionContext;
use crate::statistics::{self, ColumnStatistics, TableStatistics};
use henge_catalog::{Column, Table};
use henge_value::Value;
use std::sync::Arc;

/// Values of all types share these columns, so they are shown as text.
const STATS: &str = "schemaname tablename attname inherited null_frac avg_width n_distinct most_common_vals \
    most_common_freqs histogram_bounds";
const STATEMENTS: &str = "userid oid, dbid oid, toplevel bool, queryid int8, query text, calls int8, \
    total_exec_time float8, min_exec_time float8, max_exec_time float8, mean_exec_time float8, \
    stddev_exec_time float8, rows int8, retries int8, cross_group_share float8, plan text";
const PAGE_BYTES: f64 = 8192.0;

/// The session that reads one of these fetches its newest figures.
pub fn declare(tables: &mut Tables) {
    tables.host("pg_stats", STATS);
    tables.declare("pg_stat_statements", STATEMENTS);
}

pub fn visible(context: &SessionContext, table: &Table) -> Option<Arc<TableStatistics>> {
    context.statistics.of(table.storage).filter(|_| statistics::are_visible(context, table))
}

fn float4(number: f64) -> Value {
    Value::Float((number as f32).into())
}

/// `relpages` and `reltuples`. As in PostgreSQL, -1 rows means that the number is not known.
pub fn size(context: &SessionContext, table: Option<&Arc<Table>>) -> (i64, Value) {
    match table.and_then(|table| visible(context, table)) {
        Some(known) => (i64::from((known.rows * known.row_bytes / PAGE_BYTES).ceil() as i32), float4(known.rows)),
        None => (0, float4(-1.0)),
    }
}

pub fn statistics_rows(context: &SessionContext) -> Vec<Row> {
    let catalog = &context.catalog;
    let mut rows = Vec::new();
    for table in super::relations::tables(context) {
        let Some(known) = visible(context, table) else { continue };
        for column in
            table.visible_columns().iter().filter(|column| catalog.shown_columns(context.role, table.id)(column))
        {
            rows.extend(known.column(column).map(|values| column_row(context, table, column, values, known.rows)));
        }
    }
    rows
}

fn column_row(context: &SessionContext, table: &Table, column: &Column, known: &ColumnStatistics, rows: f64) -> Row {
    let text = |value: &Value| Value::from(value.to_text(column.data_type, context));
    let list = |values: Vec<Value>| (!values.is_empty()).then(|| Value::array(values));
    let mut common: Vec<&(Value, f64)> = known.common.iter().collect();
    common.sort_by(|(_, left), (_, right)| right.total_cmp(left));

    // A count that is likely to grow with the table is shown as a negative share of the rows.
    let distinct = if known.distinct > rows / 10.0 { -known.distinct / rows } else { known.distinct };
    row![
        context.catalog.schema_name(table.schema),
        table.name.as_str(),
        column.name.as_str(),
        false,
        float4(known.null_share),
        known.bytes.round() as i64,
        float4(distinct),
        list(common.iter().map(|(value, _)| text(value)).collect()),
        list(common.iter().map(|(_, share)| float4(*share)).collect()),
        list(known.histogram.iter().map(text).collect()),
    ]
}
