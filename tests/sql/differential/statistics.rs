//! Statistics that have nothing to do with the data, to drive the planner into plans that it would not otherwise pick.

use crate::harness::Connection;
use henge_sql::statistics::{ColumnStatistics, TableStatistics};
use rand::Rng;
use rand::rngs::StdRng;
use std::sync::Arc;

pub fn mislead(connection: &Connection, random: &mut StdRng) {
    let context = connection.0.context();
    for table in context.catalog.tables() {
        let rows = 10_f64.powi(random.random_range(0..7));
        let mut statistics = TableStatistics { rows, ..TableStatistics::default() };
        for column in table.visible_columns() {
            let made_up = ColumnStatistics {
                type_oid: column.data_type.oid(),
                distinct: rows.powf(random.random()),
                null_share: random.random::<f64>().powi(4),
                ..ColumnStatistics::default()
            };
            statistics.columns.insert(column.id, Arc::new(made_up));
        }
        context.statistics.assume(table.storage, statistics);
    }
    context.statistics.set_remote_share(if random.random_ratio(1, 4) { 0.5 } else { 0.0 });
}
