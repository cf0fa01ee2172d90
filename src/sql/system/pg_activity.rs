//! The views of `pg_catalog` that show sessions, locks and usage. A figure that Henge does not count is NULL.

use super::relations::{self, indexes};
use super::{Row, Tables, row};
use crate::context::SessionContext;
use henge_value::Value;

const RELATION: &str = "relid schemaname relname";

pub fn declare(tables: &mut Tables) {
    tables.host("pg_stat_activity", "*");
    tables.host("pg_locks", "locktype database classid objid objsubid pid mode granted");
    tables.host("pg_prepared_statements", "name statement parameter_types");
    tables.host("pg_stat_database", "datid datname numbackends");
    tables.fill("pg_stat_database_conflicts", "datid datname", |context| {
        context.catalog.databases().map(|database| row![database.id, &database.name]).collect()
    });

    tables.fill("pg_stat_all_tables pg_stat_user_tables", &format!("{RELATION} n_live_tup"), |context| {
        Vec::from_iter(relations::tables(context).map(|table| {
            let rows = super::pg_stats::visible(context, table).map(|known| known.rows as i64);
            row![table.id, context.catalog.schema_name(table.schema), &table.name, rows]
        }))
    });
    let others = "pg_statio_all_tables pg_statio_user_tables pg_stat_xact_all_tables pg_stat_xact_user_tables";
    tables.fill(others, RELATION, |context| {
        Vec::from_iter(
            relations::tables(context).map(|it| row![it.id, context.catalog.schema_name(it.schema), &it.name]),
        )
    });
    let of_indexes = "pg_stat_all_indexes pg_stat_user_indexes pg_statio_all_indexes pg_statio_user_indexes";
    tables.fill(of_indexes, &format!("{RELATION} indexrelid indexrelname"), index_rows);
    tables.fill("pg_statio_all_sequences pg_statio_user_sequences", RELATION, |context| {
        let all = super::pg_relations::sequences(context);
        all.map(|it| row![it.id, context.catalog.schema_name(it.schema), &it.name]).collect()
    });

    // In PostgreSQL these always have one row.
    tables.fill("pg_stat_archiver pg_stat_bgwriter pg_stat_wal", "stats_reset", |_| vec![vec![Value::Null]]);
}

fn index_rows(context: &SessionContext) -> Vec<Row> {
    Vec::from_iter(indexes(context).map(|index| {
        row![index.table.id, context.catalog.schema_name(index.table.schema), &index.table.name, index.id, index.name]
    }))
}
