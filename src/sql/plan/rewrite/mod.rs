//! Rewrites of the logical tree that always help, and so need no estimates.
//!
//! None of them moves anything across a [`NodeKind::Barrier`]. Conditions pass one only in the walk that follows, which
//! asks [`barrier`](crate::tree::barrier) which of them may.

mod conditions;
mod keyed;
mod prune;
pub mod skip_locked;
mod subqueries;
pub mod unused_columns;

pub use conditions::{implied_bounds, implied_by_branches};

use super::Planner;
use crate::stack::with_stack;
use crate::tree::{Node, NodeKind, Step};
use std::collections::BTreeSet;

/// Below this depth a subquery stays apart, so that a long chain of them does not make one deep tree.
const MERGE_DEPTH_MAX: usize = 64;

/// The subqueries that have become part of one tree. Each may do so once, or the tree would define its columns twice.
pub type Merged = BTreeSet<usize>;

impl Planner<'_> {
    /// `is_repeated` says that the tree may run many times.
    pub(super) fn rewrite(&mut self, node: &mut Node, is_repeated: bool, merged: &mut Merged, depth: usize) {
        if depth < MERGE_DEPTH_MAX {
            self.inline(node, is_repeated, merged);
        }
        if let NodeKind::Step(Step::Filter(conditions)) | NodeKind::Join { on: conditions, .. } = &mut node.kind {
            *conditions = conditions::factored(std::mem::take(conditions));
        }
        if depth < MERGE_DEPTH_MAX {
            self.join_subqueries(node, is_repeated, merged);
        }

        let is_repeated = is_repeated || is_recursion(node);
        with_stack(|| node.inputs.iter_mut().for_each(|input| self.rewrite(input, is_repeated, merged, depth + 1)));
    }

    /// Puts a WITH query in the place of its only reader, where conditions and LIMIT can reach it.
    fn inline(&self, node: &mut Node, is_repeated: bool, merged: &mut Merged) {
        let NodeKind::Step(Step::Shared { id, columns, .. }) = &node.kind else { return };
        let subquery = &self.subqueries[*id];
        if !subquery.inline || is_repeated && subquery.root.descendants().any(is_recursion) || !merged.insert(*id) {
            return;
        }
        let mut root = subquery.root.clone();
        if let NodeKind::Step(Step::Project(items)) = root.kind {
            let renamed = columns.iter().copied().zip(items.into_iter().map(|(_, expr)| expr));
            root.kind = NodeKind::Step(Step::Compute(renamed.collect()));
        }
        *node = root;
    }
}

fn is_recursion(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Step(Step::Recursive { .. }))
}
