//! What a change to a type's attributes or labels does to the indexes, generated columns and checks that compute
//! values of that type. Those need not be in a table that stores it.

use super::Editor;
use super::drop::describe;
use super::type_uses::{involved, with_containers};
use crate::functions::SessionContext;
use crate::tree::{IndexRules, RowExpression, TableRules};
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Object};
use henge_value::UserTypes;
use std::collections::BTreeSet;

impl Editor {
    /// Has the tables rewritten whose index entries might now come out otherwise. If an attribute has another type, so
    /// might an index's key, and stored rows might no longer pass. That is refused.
    pub fn reindex_for_types(&mut self, reshaped: &[Oid]) -> Result<()> {
        let before = self.before.clone();
        // Only a user's function can make an index depend on the text of a label.
        let has_renamed_label = |id: &Oid| before.labels(*id).iter().any(|it| !self.catalog.labels(*id).contains(it));
        let relabelled = Vec::from_iter(self.edited_objects().filter(has_renamed_label));
        let Some(database) = reshaped.iter().chain(&relabelled).next().map(|id| before.database_of(*id)) else {
            return Ok(());
        };
        let users = before.users_of(with_containers([reshaped, &relabelled].concat(), &before), &before);
        let routines = users.iter().map(|user| user.id()).filter(|id| before.routine(*id).is_some());
        let callers = before.users_of(routines, &before);
        let ids = BTreeSet::from_iter(users.into_iter().chain(callers).map(Object::id));

        let context = SessionContext { role: BOOTSTRAP_ROLE, catalog: before.clone(), ..self.session() };
        for old in ids.into_iter().filter(|id| before.database_of(*id) == database).filter_map(|id| before.table(id)) {
            let (Some(table), Ok(rules)) = (self.catalog.table(old.id).cloned(), TableRules::bind(old, &context))
            else {
                continue;
            };
            let kept = rules.indexes.iter().filter(|rules| table.indexes.iter().any(|it| it.id == rules.index.id));
            let of_indexes = Vec::from_iter(kept.flat_map(IndexRules::expressions));
            let computes = |expression: &RowExpression, id: Oid| {
                expression.expr.any(&|part| involved(part.data_type, &[id], &before).is_some())
            };

            // A change to a table's own column is checked and applied to its rows in any case.
            for &id in reshaped.iter().filter(|id| **id != table.id && self.has_retyped_attribute(**id)) {
                let others = rules.generated.iter().map(|(_, it)| it).chain(rules.checks.iter().map(|(_, it)| it));
                if others.chain(of_indexes.iter().copied()).any(|expression| computes(expression, id)) {
                    let (subject, user) = (before.object(id).map(describe).unwrap_or_default(), &table.name);
                    return Err(err!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot alter {subject} because an index, check or generated column of \"{user}\" uses it"
                    ));
                }
            }
            let is_indexed = |id: &Oid| of_indexes.iter().any(|expression| computes(expression, *id));
            if reshaped.iter().any(is_indexed)
                || (relabelled.iter().any(is_indexed) && !self.called_by_indexes(old).is_empty())
            {
                self.rewrite_for_indexes(&table);
            }
        }
        Ok(())
    }

    /// An attribute that is dropped and added again under its name counts as the same one.
    fn has_retyped_attribute(&self, id: Oid) -> bool {
        let [old, new] = [&*self.before, &self.catalog].map(|catalog| catalog.attributes_of(id).unwrap_or_default());
        old.iter().any(|(number, name, data_type)| {
            let by_number = new.iter().find(|new| new.0 == *number);
            by_number.or_else(|| new.iter().find(|new| new.1 == *name)).is_some_and(|new| new.2 != *data_type)
        })
    }
}
