//! `pg_sequences`. Its last column comes from the sequences' counters, so the session that reads it fills it.

use super::pg_relations::sequences;
use super::relations::role_name;
use super::{Row, row};
use crate::context::SessionContext;
use henge_base::Result;
use henge_catalog::Privilege;
use henge_catalog::sequence::Sequences;

pub(super) const COLUMNS: &str = "schemaname name, sequencename name, sequenceowner name, data_type regtype, \
    start_value int8, min_value int8, max_value int8, increment_by int8, cycle bool, cache_size int8, last_value int8";

pub async fn sequence_rows(context: &SessionContext, counters: &Sequences) -> Result<Vec<Row>> {
    let all = Vec::from_iter(sequences(context).cloned());
    let last_values = counters.last_values(&all).await?;
    let rows = all.iter().zip(last_values).map(|(it, last_value)| {
        let may = |privilege| context.catalog.has_privilege(context.role, it.id, privilege);
        let last_value = last_value.filter(|_| may(Privilege::Select) || may(Privilege::Usage));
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
