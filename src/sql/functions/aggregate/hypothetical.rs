//! `rank(x) WITHIN GROUP (ORDER BY y)` and its kin: where a further row would stand among a group's.

use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::Result;
use henge_value::{KeyOrder, Value};
use std::cmp::Ordering;
use std::collections::BTreeSet;

/// Their arguments are the group's rows, the further row, and two flags for each field: descending, and nulls first.
pub(super) fn register(registry: &mut Registry) {
    for signature in [
        "henge.rank henge.dense_rank(any, any, bool[]) int8",
        "henge.percent_rank henge.cume_dist(any, any, bool[]) float8",
    ] {
        registry.scalar(signature, standing).takes_nulls();
    }
}

fn fields(row: &Value) -> &[Value] {
    if let Value::Record(record) = row { &record.values } else { &[] }
}

fn elements(array: &Value) -> &[Value] {
    if let Value::Array(array) = array { &array.elements } else { &[] }
}

fn standing(call: &Call) -> Result<Value> {
    let (rows, further) = (elements(call.value(0)), fields(call.value(1)));
    let orders = elements(call.value(2)).chunks_exact(2);
    let orders = orders.map(|flags| KeyOrder { descending: flags[0].is_true(), nulls_first: flags[1].is_true() });
    let side_of = |row: &Value| {
        let sides =
            orders.clone().zip(fields(row).iter().zip(further)).map(|(order, (own, its))| order.compare(own, its));
        sides.fold(Ordering::Equal, Ordering::then)
    };

    let before = rows.iter().filter(|row| side_of(row).is_lt());
    Ok(match call.name {
        "henge.rank" => (before.count() as i64 + 1).into(),
        "henge.dense_rank" => (BTreeSet::from_iter(before).len() as i64 + 1).into(),
        "henge.percent_rank" => (before.count() as f64 / rows.len().max(1) as f64).into(),
        _ => ((rows.iter().filter(|row| side_of(row).is_le()).count() + 1) as f64 / (rows.len() + 1) as f64).into(),
    })
}
