//! What tools ask of a relation: whether it can be written, how its keys sort, and how many rows it has.

use super::call::Call;
use super::registry::Registry;
use crate::system::pg_stats;
use crate::system::relations::{self, IndexView, writable_columns};
use henge_base::{Oid, Result};
use henge_catalog::{Privilege, Relation};
use henge_value::Value;

/// PostgreSQL's bit for each kind of statement.
const WRITES: [(Privilege, i64); 3] = [(Privilege::Update, 4), (Privilege::Insert, 8), (Privilege::Delete, 16)];

pub(super) fn register(registry: &mut Registry) {
    let mut stable = |signature, body| {
        registry.scalar(signature, body).stable().reads_catalog();
    };
    stable("pg_relation_is_updatable(regclass, bool) int4", |call| Ok(Value::Int(writes(call, None, 1)?)));
    stable("pg_column_is_updatable(regclass, int2, bool) bool", |call| {
        let needed = WRITES[0].1 | WRITES[2].1;
        Ok((writes(call, Some(call.int(1)?), 2)? & needed == needed).into())
    });
    stable("pg_index_column_has_property(regclass, int4, text) bool", key_property);
    stable("pg_stat_get_live_tuples(oid) int8", |call| {
        let table = call.context.catalog.table(call.int(0)? as Oid);
        Ok(Value::Int(table.and_then(|it| pg_stats::visible(call.context, it)).map_or(0, |known| known.rows as i64)))
    });
    // A table holds no dead rows. Its history is kept apart.
    stable("pg_stat_get_dead_tuples(oid) int8", |_| Ok(Value::Int(0)));
}

/// The statements that can write the relation, or one of its columns. The argument at `triggers` says if those count.
fn writes(call: &Call, column: Option<i64>, triggers: usize) -> Result<i64> {
    let (is_writable, view) = match relations::relation(call.context, call.int(0)? as Oid) {
        Some(Relation::Table(table)) => (table.materialized.is_none(), None),
        Some(relation @ Relation::View(view)) => {
            let mut columns = (1..).zip(writable_columns(call.context, relation));
            (columns.any(|(number, is_writable)| is_writable && column.is_none_or(|own| own == number)), Some(view))
        }
        _ => (false, None),
    };
    let view = view.filter(|_| call.value(triggers).is_true());
    let is_possible = |write: Privilege| is_writable || view.is_some_and(|view| view.has_trigger_instead_of(write));
    Ok(WRITES.iter().filter(|(write, _)| is_possible(*write)).map(|(_, bit)| bit).sum())
}

fn key_property(call: &Call) -> Result<Value> {
    let Some(Relation::Index(table, id)) = relations::relation(call.context, call.int(0)? as Oid) else {
        return Ok(Value::Null);
    };
    let index = IndexView::of(table, id);
    let Some(part) = usize::try_from(call.int(1)? - 1).ok().and_then(|place| index.keys.get(place)) else {
        return Ok(Value::Null);
    };
    let holds = match call.text(2)?.to_lowercase().as_str() {
        "asc" => !part.descending,
        "desc" => part.descending,
        "nulls_first" => part.nulls_first,
        "nulls_last" => !part.nulls_first,
        "orderable" | "returnable" | "search_array" | "search_nulls" => true,
        "distance_orderable" => false,
        _ => return Ok(Value::Null),
    };
    Ok((holds && part.terms.is_none()).into())
}
