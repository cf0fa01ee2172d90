//! `pg_sequences`, and a sequence read as a table. Both need its counter, so the session that reads them fills them.

use super::pg_relations::sequences;
use super::relations::role_name;
use super::{Row, row};
use crate::context::SessionContext;
use henge_base::{Oid, Result, err};
use henge_catalog::Privilege;
use henge_catalog::sequence::{Counter, Sequences};

pub async fn sequence_rows(context: &SessionContext, counters: &Sequences) -> Result<Vec<Row>> {
    let all = Vec::from_iter(sequences(context).cloned());
    let states = counters.counters(&all).await?;
    let rows = all.iter().zip(states).map(|(it, state)| {
        let may = |privilege| context.catalog.has_privilege(context.role, it.id, privilege);
        let last_value =
            (state.is_called && (may(Privilege::Select) || may(Privilege::Usage))).then_some(state.last_value);
        let (schema, owner) = (context.catalog.schema_name(it.schema), role_name(context, it.owner));
        row![
            schema,
            &it.name,
            owner,
            it.data_type.oid(),
            it.start,
            it.min,
            it.max,
            it.increment,
            it.cycle,
            it.cache,
            last_value
        ]
    });
    Ok(rows.collect())
}

/// What `SELECT FROM` a sequence shows. It is no part of a transaction, so it is never older than the rows that one sees.
pub async fn sequence_state(id: Oid, context: &SessionContext, counters: &Sequences) -> Result<Counter> {
    let catalog = &context.catalog;
    let sequence = catalog.present().sequence(id).filter(|_| catalog.database_of(id) == Some(context.database));
    let sequence = sequence.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "{} is not a sequence", catalog.title(id)))?;
    catalog.check_privilege(context.role, id, Privilege::Select)?;
    Ok(counters.counters(std::slice::from_ref(sequence)).await?[0])
}
