//! The order and method of joins.
//!
//! A tree of joins is first flattened into a [`region`]. The [`search`] then adds one member at a time, by the
//! [`method`] that costs least, and only its best sequence is built into operators here.

mod method;
mod region;
mod search;

use super::cost;
use super::facts::{Facts, Want};
use super::{Join, JoinMethod, Operator, Plan, Planner};
use crate::tree::{ColumnSet, Expr, JoinKind, Node, Step};
use henge_base::Result;
use henge_value::DataType;
use method::{Extension, Method};
use region::Region;
use std::rc::Rc;

impl Planner<'_> {
    pub(super) fn joins(&mut self, node: &Node, conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let region = Region::new(node, conditions);
        let best = search::best_sequence(self, &region, want)?;

        // A chain of single rows is the best plan whatever the data.
        self.has_weighed_plans |= !best.facts.is_single;
        let mut plan = Rc::unwrap_or_clone(best.first);
        for extension in &best.extensions {
            plan = self.extend(plan, extension, &region);
        }
        Ok(self.filter(plan, region.last))
    }

    fn extend(&self, left: Plan, extension: &Extension, region: &Region<'_>) -> Plan {
        let Extension { facts, joined, .. } = *extension;
        let (kind, mut right) = (region.members[extension.member].kind, Plan::clone(&extension.right));
        let mut on = region.conditions_of(&extension.on);
        let plan = match (extension.method, &mut right.operator) {
            (Method::Hash { holds_left }, _) => self.hash_join([left, right], kind, on, holds_left, facts, joined),
            (Method::Lookup, Operator::Scan(scan)) => {
                on.append(&mut scan.filter);
                Plan::join(
                    left,
                    Join { kind, method: JoinMethod::Lookup, on, holds_left: false, keeps_order: false },
                    right,
                    facts,
                    joined,
                )
            }
            _ => Plan::join(
                left,
                Join { kind, method: JoinMethod::Loop, on, holds_left: false, keeps_order: false },
                right,
                facts,
                joined,
            ),
        };
        Plan { estimate: extension.estimate, ..self.filter(plan, region.conditions_of(&extension.after)) }
    }

    pub(super) fn full_join(&mut self, node: &Node, on: &[Expr]) -> Result<Plan> {
        let left = self.plan(&node.inputs[0], Vec::new(), Want::ANY)?;
        let right = self.plan(&node.inputs[1], Vec::new(), Want::ANY)?;
        let (outer, inner) = (left.estimate, right.estimate);
        let shares = self.estimator.join_shares(&Vec::from_iter(on), &node.inputs[1].defined_columns(), inner.rows);

        self.has_weighed_plans = true;
        let (all_pairs, holds_left) = (outer.rows * inner.rows, method::is_clearly_smaller(outer, inner));
        let (probing, held) = if holds_left { (inner, outer) } else { (outer, inner) };
        let rows = (all_pairs * shares.by_all).max(probing.rows);
        let estimate = cost::hashed(probing, held, all_pairs * shares.by_keys, rows);
        Ok(self.hash_join([left, right], JoinKind::Full, on.to_vec(), holds_left, Facts::default(), estimate))
    }

    fn hash_join(
        &self,
        mut sides: [Plan; 2],
        kind: JoinKind,
        mut on: Vec<Expr>,
        mut holds_left: bool,
        facts: Facts,
        estimate: cost::Estimate,
    ) -> Plan {
        // The sides of these two kinds can simply change places.
        if holds_left && matches!(kind, JoinKind::Inner | JoinKind::Full) {
            sides.reverse();
            holds_left = false;
        }
        let [left_columns, right_columns] = sides.each_ref().map(|side| ColumnSet::from_iter(side.columns.clone()));
        let mut keys = Vec::new();
        on.retain(|condition| {
            let key = condition.as_join_key(&right_columns).filter(|(left, _)| left.uses_any(&left_columns));
            keys.extend(key.map(|(left, right)| (left.clone(), right.clone())));
            key.is_none()
        });

        let [left, right] = sides;
        let (left, right) = if holds_left { (self.narrowed(left), right) } else { (left, self.narrowed(right)) };
        Plan::join(
            left,
            Join { kind, method: JoinMethod::Hash(keys), on, holds_left, keeps_order: facts.is_ordered },
            right,
            facts,
            estimate,
        )
    }

    /// Drops the columns that nothing uses from rows that are to be held, if those are most of them.
    fn narrowed(&self, plan: Plan) -> Plan {
        let used = plan.columns.iter().filter(|column| self.used.contains(column));
        let items: Vec<_> = used.map(|column| (*column, Expr::column(*column, DataType::UNKNOWN))).collect();
        if 2 * items.len() < plan.columns.len() { self.then(plan, Step::Project(items)) } else { plan }
    }
}
