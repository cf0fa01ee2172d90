//! Restates a correlated subquery as one query that answers it for all keys.
//!
//! `SELECT avg(price) FROM item WHERE item.kind = outer.kind` becomes `SELECT kind, avg(price) FROM item GROUP BY kind`.
//! For each key that some row has, the new query gives the rows that the subquery would. For any other key, the
//! subquery's result is that of no rows, whatever the key, so the executor learns it from one ordinary call.

use super::subqueries::{take_correlated, without_needless_steps};
use crate::plan::Planner;
use crate::stack::with_stack;
use crate::tree::{ColumnRef, ColumnSet, Expr, Node, NodeKind, Step, SubqueryKind};
use henge_value::Value;

/// An expression of the subquery's rows, and the parameter that it must equal.
type Key = (Expr, ColumnRef);

impl Planner<'_> {
    /// A query whose rows hold the keys and then the subquery's output, and the number of the argument for each key.
    pub(in crate::plan) fn for_all_keys(&mut self, id: usize, kind: SubqueryKind) -> Option<(Node, Vec<usize>)> {
        let subquery = &self.subqueries[id];
        let NodeKind::Step(Step::Project(outputs)) = &subquery.root.kind else { return None };
        // A system table gives the rows of one key cheaply, and may have very many keys.
        let is_system = |node: &Node| matches!(node.kind, NodeKind::Step(Step::Virtual { .. }));
        if subquery.root.is_volatile() || subquery.root.descendants().any(is_system) {
            return None;
        }
        let (outputs, parameters, mut node) = (outputs.clone(), subquery.parameters.clone(), &subquery.root.inputs[0]);
        if kind == SubqueryKind::Exists {
            node = without_needless_steps(node, None);
        }

        let mut node = node.clone();
        let keys = self.regroup(&mut node, &parameters.iter().copied().collect())?;
        let arguments = keys.iter().map(|(_, parameter)| parameters.iter().position(|each| each == parameter));
        let arguments = arguments.collect::<Option<_>>()?;
        if kind == SubqueryKind::Exists {
            node = node.then(Step::Distinct(keys.iter().map(|(key, _)| key.clone()).collect()));
        }

        let items = keys.into_iter().map(|(key, _)| (self.new_column("key"), key)).chain(outputs).collect();
        let root = node.then(Step::Project(items));
        root.free_columns().is_empty().then_some((root, arguments))
    }

    /// Removes the equalities with `parameters`, and has each step above them do for each key what it did for one.
    fn regroup(&mut self, node: &mut Node, parameters: &ColumnSet) -> Option<Vec<Key>> {
        let step = match &mut node.kind {
            NodeKind::Step(Step::Filter(_)) | NodeKind::Join { .. } => {
                let as_key = |condition: &Expr| {
                    let (own, parameter) = condition.as_join_key(parameters)?;
                    Some((own.clone(), parameter.as_column()?))
                };
                return take_correlated(node, parameters).iter().map(as_key).collect();
            }
            NodeKind::Step(step) if node.inputs.len() == 1 => step,
            _ => return None,
        };
        let mut keys = with_stack(|| self.regroup(&mut node.inputs[0], parameters))?;
        let exprs = keys.iter().map(|(key, _)| key.clone());
        match step {
            Step::Compute(_) | Step::Sort(_) => {}
            Step::Distinct(own) => own.extend(exprs),
            Step::Limit { count: Some(count), offset: None, ties }
                if ties.is_empty() && count.as_constant() == Some(&Value::Int(1)) =>
            {
                *step = Step::Distinct(exprs.collect());
            }
            Step::Aggregate(aggregation) if aggregation.sets.is_none() => {
                for (key, _) in &mut keys {
                    let column = self.new_column("key");
                    let grouped = Expr::column(column, key.data_type);
                    aggregation.keys.push((column, std::mem::replace(key, grouped)));
                }
            }
            _ => return None,
        }
        Some(keys)
    }

    fn new_column(&mut self, name: &str) -> ColumnRef {
        self.labels.push((String::new(), name.to_owned()));
        ColumnRef(self.labels.len() - 1)
    }
}
