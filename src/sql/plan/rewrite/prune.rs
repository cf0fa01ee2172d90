//! Drops the columns and the joins that nothing needs.

use crate::plan::Planner;
use crate::stack::with_stack;
use crate::tree::{ColumnSet, Expr, JoinKind, Node, NodeKind, Step};
use henge_catalog::{ColumnId, Index, KeySource};

impl Planner<'_> {
    /// Drops what nothing above has `needed`, and notes the columns that scans must decode.
    pub(in crate::plan) fn prune(&mut self, node: &mut Node, needed: &mut ColumnSet) {
        loop {
            let is_idle = match &mut node.kind {
                NodeKind::Step(Step::Compute(items)) => {
                    items.retain(|(column, expr)| needed.contains(column) || expr.is_volatile());
                    items.is_empty()
                }
                NodeKind::Step(Step::Filter(conditions)) => conditions.is_empty(),
                NodeKind::Join { kind: JoinKind::Left, on } => adds_nothing(&node.inputs[1], on, needed),
                _ => false,
            };
            if !is_idle {
                break;
            }
            *node = node.inputs.remove(0);
        }

        // A scan decodes for its own conditions only the columns that its key does not settle. Those that are volatile
        // or have subqueries may be tested further up.
        let scanned: ColumnSet = match (&node.kind, &node.inputs[..]) {
            (NodeKind::Step(Step::Filter(_)), [Node { kind: NodeKind::Table(read), .. }]) => {
                read.columns.iter().copied().collect()
            }
            _ => ColumnSet::new(),
        };
        for expr in node.expressions() {
            let columns = expr.columns();
            if !columns.is_subset(&scanned) || expr.is_volatile() || expr.has_subquery() {
                self.used.extend(&columns);
            }
            needed.extend(columns);
        }

        // The right side of a join may use the left one's columns.
        with_stack(|| node.inputs.iter_mut().rev().for_each(|input| self.prune(input, needed)));
    }
}

/// Whether a left join gives each left row exactly once, with no column that is needed.
fn adds_nothing(right: &Node, on: &[Expr], needed: &ColumnSet) -> bool {
    let NodeKind::Table(read) = &right.kind else { return false };
    let (table, columns) = (&read.table, read.columns.iter().copied().collect::<ColumnSet>());
    if !columns.is_disjoint(needed) || on.iter().any(Expr::is_volatile) {
        return false;
    }

    let matched: ColumnSet = on.iter().filter_map(|each| each.as_join_key(&columns)?.1.as_column()).collect();
    let is_matched = |column: &ColumnId| matched.contains(&read.columns[table.position(*column)]);
    let is_matched_key = |index: &Index| {
        let mut sources = index.keys.iter().map(|part| &part.source);
        index.unique
            && index.predicate.is_none()
            && sources.all(|source| matches!(source, KeySource::Column(column) if is_matched(column)))
    };
    table.key_columns().iter().all(is_matched) || table.public_indexes().any(is_matched_key)
}
