//! What a statement's rows were drawn from, for rows that are handed over later: a cursor's, or a repeated request's.

use crate::functions::SessionContext;
use crate::plan::{Operator, Plan, Prepared};
use crate::system::relations::attributes;
use crate::tree::Step;
use henge_base::Oid;
use henge_catalog::{Catalog, ColumnId, GroupName, Privilege, View};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// It may name more than the rows needed, and never less. Request records store it.
#[derive(Default, Serialize, Deserialize)]
pub struct Sources {
    role: Oid,
    was_superuser: bool,
    /// Pairs of a role and a relation that it could read. The roles are the statement's, and its views' owners.
    rights: Vec<(Oid, Oid)>,
    /// Those of which it could read only some rows or columns, each with a digest of what decided which.
    partial_rights: Vec<(Oid, Oid, u128)>,
    /// Each table, with its columns.
    tables: Vec<(Oid, Vec<ColumnId>)>,
    /// Each view, with its owner and a digest of its query.
    views: Vec<(Oid, (Oid, u128))>,
    pub entity_group: Option<Arc<GroupName>>,
    /// If so, it may have read any table.
    calls_routines: bool,
}

impl Sources {
    pub fn of(plan: &Prepared, context: &SessionContext) -> Self {
        let (then, role) = (&*context.catalog, context.role);
        let mut relations = BTreeSet::from_iter(plan.objects.iter().copied());
        if !then.is_superuser(role) && reads_logs(plan) {
            // Which logs is known only as it runs, and a log may have rows of any table that was once in its group.
            let objects = then.children(context.database).flat_map(|schema| then.children(schema.id()));
            let tables = objects.filter_map(|object| then.table(object.id())).map(|table| table.id);
            relations.extend(tables.filter(|table| then.has_any_column_privilege(role, *table, Privilege::Select)));
        }

        // What was dropped or redefined before the statement ran has been judged already.
        let standing = then.present();
        let views = Vec::from_iter(relations.iter().filter_map(|id| standing.view(*id)));
        let tables = relations.iter().filter_map(|id| standing.table(*id));
        let roles = BTreeSet::from_iter(views.iter().map(|view| view.owner).chain([role]));
        let pairs = roles.iter().flat_map(|role| relations.iter().map(move |relation| (*role, *relation)));
        Self {
            role,
            entity_group: context.entity_group.clone(),
            calls_routines: relations.iter().any(|id| then.routine(*id).is_some()),
            was_superuser: then.is_superuser(role),
            rights: pairs.clone().filter(|(role, relation)| then.may_read(*role, *relation)).collect(),
            partial_rights: pairs
                .filter_map(|(role, relation)| Some((role, relation, partial_right(standing, role, relation)?)))
                .collect(),
            tables: tables.map(|table| (table.id, table.visible_columns().iter().map(|it| it.id).collect())).collect(),
            views: views.iter().map(|view| (view.id, outline(view))).collect(),
        }
    }

    pub fn may_include(&self, tables: &BTreeSet<Oid>) -> bool {
        self.calls_routines || self.tables.iter().any(|(table, _)| tables.contains(table))
    }

    pub fn are_readable(&self, now: &Catalog) -> bool {
        if self.was_superuser || now.is_superuser(self.role) {
            return now.is_superuser(self.role);
        }
        let keeps_columns = |(table, columns): &(Oid, Vec<ColumnId>)| {
            now.table(*table).is_some_and(|table| columns.iter().all(|id| table.columns.iter().any(|it| it.id == *id)))
        };
        self.rights.iter().all(|(role, relation)| now.may_read(*role, *relation))
            && self.partial_rights.iter().all(|(role, relation, then)| {
                now.may_read(*role, *relation) || partial_right(now, *role, *relation) == Some(*then)
            })
            && self.tables.iter().all(keeps_columns)
            && self.views.iter().all(|(id, then)| now.view(*id).is_some_and(|view| outline(view) == *then))
    }
}

/// `None` if the role may read all of the relation, or none of it.
fn partial_right(catalog: &Catalog, role: Oid, id: Oid) -> Option<u128> {
    if catalog.may_read(role, id) || !catalog.has_any_column_privilege(role, id, Privilege::Select) {
        return None;
    }
    let relation = catalog.relation(id)?;
    let numbers = attributes(relation).into_iter().map(|attribute| attribute.number);
    let columns = Vec::from_iter(numbers.filter(|it| catalog.has_column_privilege(role, id, *it, Privilege::Select)));
    let policies = catalog.is_bound_by_policies(role, id).then(|| catalog.policies_for(role, id, Privilege::Select));
    let uses_schema = catalog.has_privilege(role, relation.schema(), Privilege::Usage);
    Some(xxhash_rust::xxh3::xxh3_128(format!("{:?}", (columns, policies, uses_schema)).as_bytes()))
}

fn outline(view: &View) -> (Oid, u128) {
    let seed = u64::from(view.options.invoker == Some(true));
    (view.owner, xxhash_rust::xxh3::xxh3_128_with_seed(view.query.as_bytes(), seed))
}

fn reads_logs(plan: &Prepared) -> bool {
    let mut unvisited: Vec<&Plan> = plan.program.subplans.values().chain([&plan.program.root]).collect();
    while let Some(plan) = unvisited.pop() {
        if let Operator::Step(Step::Expand { calls, .. }) = &plan.operator
            && calls.iter().any(|call| call.function.name == "henge.log")
        {
            return true;
        }
        unvisited.extend(&plan.inputs);
    }
    false
}
