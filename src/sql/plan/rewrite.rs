//! Rewrites of the logical tree that always help, and so need no estimates.

use super::Planner;
use crate::stack::with_stack;
use crate::tree::{ColumnSet, Expr, JoinKind, Node, NodeKind, Op, Step, SubqueryKind};
use henge_value::Value;

/// Below this depth a WITH query stays apart, so that a long chain of them does not make one deep tree.
const INLINE_DEPTH_MAX: usize = 64;

impl Planner<'_> {
    pub(super) fn rewrite(&mut self, node: &mut Node, is_correlated: bool, depth: usize) {
        if depth < INLINE_DEPTH_MAX {
            self.inline(node, is_correlated);
            self.join_exists(node);
        }
        with_stack(|| node.inputs.iter_mut().for_each(|input| self.rewrite(input, is_correlated, depth + 1)));
    }

    /// Puts a WITH query in the place of its only reader, where conditions and LIMIT can reach it.
    fn inline(&mut self, node: &mut Node, is_correlated: bool) {
        let NodeKind::Step(Step::Shared { id, columns, .. }) = &node.kind else { return };
        let subquery = &mut self.subqueries[*id];
        let is_recursion = |node: &Node| matches!(node.kind, NodeKind::Step(Step::Recursive { .. }));
        if !subquery.inline || is_correlated && subquery.root.descendants().any(is_recursion) {
            return;
        }
        let mut root = std::mem::replace(&mut subquery.root, Node::unit());
        if let NodeKind::Step(Step::Project(items)) = root.kind {
            let renamed = columns.iter().copied().zip(items.into_iter().map(|(_, expr)| expr));
            root.kind = NodeKind::Step(Step::Compute(renamed.collect()));
        }
        *node = root;
    }

    /// Turns `WHERE [NOT] EXISTS (SELECT .. WHERE correlated)` into a join, which can hash if there is no index.
    fn join_exists(&mut self, node: &mut Node) {
        let (NodeKind::Step(Step::Filter(conditions)), [input]) = (&mut node.kind, &mut node.inputs[..]) else {
            return;
        };
        conditions.retain(|condition| {
            let (kind, test) = match (&condition.op, &condition.arguments[..]) {
                (Op::Not, [test]) => (JoinKind::Anti, test),
                _ => (JoinKind::Semi, condition),
            };
            let Op::Subquery { id, kind: SubqueryKind::Exists, volatile: false } = test.op else { return true };
            let filter = below_outputs(&mut self.subqueries[id].root);
            let (NodeKind::Step(Step::Filter(on)), false) = (&mut filter.kind, test.arguments.is_empty()) else {
                return true;
            };
            let left = std::mem::replace(input, Node::unit());
            *input = left.join(kind, filter.inputs.remove(0), std::mem::take(on));
            false
        });
    }

    /// Drops computed columns that nothing above has `needed`, and notes those that scans must decode.
    pub(super) fn prune(&mut self, node: &mut Node, needed: &mut ColumnSet) {
        while let NodeKind::Step(Step::Compute(items)) = &mut node.kind {
            items.retain(|(column, expr)| needed.contains(column) || expr.is_volatile());
            if !items.is_empty() {
                break;
            }
            *node = node.inputs.remove(0);
        }
        // A scan decodes for its own conditions only the columns that its key does not settle.
        let scanned: ColumnSet = match (&node.kind, &node.inputs[..]) {
            (NodeKind::Step(Step::Filter(_)), [Node { kind: NodeKind::Table(read), .. }]) => {
                read.columns.iter().copied().collect()
            }
            _ => ColumnSet::new(),
        };
        for expr in node.expressions() {
            let columns = expr.columns();
            if !columns.is_subset(&scanned) || expr.is_volatile() {
                self.used.extend(&columns);
            }
            needed.extend(columns);
        }
        // The right side of a join may use the left one's columns.
        with_stack(|| node.inputs.iter_mut().rev().for_each(|input| self.prune(input, needed)));
    }
}

/// Skips the steps that do not change whether there is a row.
fn below_outputs(mut node: &mut Node) -> &mut Node {
    let is_positive = |count: &Expr| matches!(count.as_constant(), Some(Value::Int(1..)));
    loop {
        match &node.kind {
            NodeKind::Step(Step::Project(_) | Step::Compute(_) | Step::Sort(_) | Step::Distinct(_)) => {}
            NodeKind::Step(Step::Limit { count: Some(count), offset: None, .. }) if is_positive(count) => {}
            _ => return node,
        }
        node = &mut node.inputs[0];
    }
}
