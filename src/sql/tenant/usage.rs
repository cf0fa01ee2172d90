//! `henge.entity_groups(root [, key...])`: the size, recent traffic and leading site of each of a root's groups.

use crate::execute::{Context, Row};
use crate::history::{Budget, group_of_call, table_of_call};
use crate::write::pause;
use henge_base::{Oid, Result};
use henge_catalog::{GroupName, Table};
use henge_storage::{GroupKey, KeyRange};
use henge_value::Value;
use rustc_hash::FxHashMap;

struct Measured {
    group: GroupKey,
    rows: u64,
    bytes: u64,
}

/// It counts only the tables that the role may read whole, and gives a confined session its own group alone.
pub async fn entity_groups(arguments: &[Value], context: &Context) -> Result<Vec<Row>> {
    if arguments.iter().any(Value::is_null) {
        return Ok(Vec::new());
    }
    let (session, db, root) = (&*context.session, context.txn.db(), table_of_call(arguments, context)?);
    session.catalog.check_reading(session.role, root.id)?;
    session.catalog.check_group_key(root, root.group_key_len)?;
    session.entity_group.iter().try_for_each(|own| session.own_root(own, &session.catalog).map(drop))?;
    let ranges = match session.entity_group.as_ref().filter(|own| own.root == root.id) {
        _ if arguments.len() > 1 => vec![group_of_call(arguments, context)?.range()],
        Some(own) => vec![own.group(db, root, session)?.range()],
        None => context.txn.ranges_under(root.group_root),
    };

    let mut measured = measure(root, ranges, context).await?;
    measured.sort_by(|left, right| left.group.values().cmp(right.group.values()));
    let groups = Vec::from_iter(measured.iter().map(|each| each.group.clone()));
    let (mut rows, mut budget) = (Vec::with_capacity(groups.len()), Budget::of(context));
    for (size, activity) in measured.iter().zip(db.activity_of(&groups).await?) {
        let key = GroupName::of_group(root, &size.group, session)?.key;
        let mut row = vec![key.join(", ").into()];
        row.extend([size.rows, size.bytes, activity.reads, activity.writes].map(|count| Value::Int(count as i64)));
        row.extend([activity.leading_site.into(), Value::array(key.into_iter().map(Value::from))]);
        budget.spend(&row)?;
        rows.push(row);
    }
    Ok(rows)
}

async fn measure(root: &Table, ranges: Vec<KeyRange>, context: &Context) -> Result<Vec<Measured>> {
    // By storage id, whether it holds rows. An index adds to the bytes alone.
    let (catalog, role) = (&context.session.catalog, context.session.role);
    let tables = catalog.children_of(root).into_iter().map(|child| &**child).chain([root]);
    let readable = tables.filter(|table| catalog.may_read(role, table.id));
    let counted: FxHashMap<Oid, bool> =
        readable.flat_map(|table| table.storage_ids().map(|id| (id, id == table.storage))).collect();

    let (mut measured, mut budget) = (Vec::<Measured>::new(), Budget::of(context));
    for range in ranges {
        let mut left = Some(range);
        while let Some(range) = left {
            pause(context).await?;
            let sizes;
            (sizes, left) = context.txn.measure_groups(range).await?;
            for size in sizes {
                let Some(holds_rows) = counted.get(&size.table) else { continue };
                let rows = if *holds_rows { size.rows } else { 0 };
                match measured.last_mut().filter(|last| last.group == size.group) {
                    Some(last) => (last.rows, last.bytes) = (last.rows + rows, last.bytes + size.bytes),
                    None => {
                        budget.spend(&[size.group.as_bytes().into()])?;
                        measured.push(Measured { group: size.group, rows, bytes: size.bytes });
                    }
                }
            }
        }
    }
    Ok(measured)
}
