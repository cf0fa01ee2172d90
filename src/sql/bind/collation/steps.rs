//! The collations of the columns that steps make, and the keys by which steps sort and group.

use super::{Derived, use_key};
use crate::bind::{Binder, with_stack};
use crate::collation::{self, BYTES};
use crate::functions::Aggregate;
use crate::tree::{AggregateCall, Aggregation, ColumnRef, Expr, Node, NodeKind, SortKey, Step, Window, WindowFunction};
use henge_base::Result;
use henge_value::KeyOrder;

impl Binder<'_> {
    /// The pass, for a whole statement.
    pub(in crate::bind) fn collate_statement(&mut self, root: &mut Node) -> Result<()> {
        if self.needs_collating() {
            self.collate_node(root)?;
            (0..self.subqueries.len()).try_for_each(|id| self.collate_subquery(id).map(drop))?;
        }
        Ok(())
    }

    /// A subquery is visited where it is first used, since by then the outer columns that it names have been.
    pub(super) fn collate_subquery(&mut self, id: usize) -> Result<Vec<Derived>> {
        if let Some(known) = self.collations.subqueries.get(&id) {
            return Ok(known.clone());
        }
        let mut root = std::mem::replace(&mut self.subqueries[id].root, Node::unit());
        let outputs = self.collate_node(&mut root)?;
        self.subqueries[id].root = root;
        self.collations.subqueries.insert(id, outputs.clone());
        Ok(outputs)
    }

    /// Returns the collations of a `Project`'s columns, as strong as they are within its query.
    pub(super) fn collate_node(&mut self, node: &mut Node) -> Result<Vec<Derived>> {
        let mut branches = Vec::new();
        for input in &mut node.inputs {
            branches.push(with_stack(|| self.collate_node(input))?);
            if let NodeKind::Step(Step::Recursive { working, .. }) = node.kind {
                self.collations.working.entry(working).or_insert_with(|| branches[0].clone());
            }
        }

        match &mut node.kind {
            NodeKind::Step(step) => self.collate_step(step, branches),
            NodeKind::Join { on, .. } => self.derive_all(on).map(|_| Vec::new()),
            NodeKind::Table(_) | NodeKind::Barrier => Ok(Vec::new()),
        }
    }

    fn collate_step(&mut self, step: &mut Step, branches: Vec<Vec<Derived>>) -> Result<Vec<Derived>> {
        let made = match step {
            Step::Compute(items) | Step::Project(items) => {
                items.iter_mut().map(|(_, expr)| self.derive(expr)).collect::<Result<_>>()?
            }
            Step::Values { rows, .. } => {
                let rows = rows.iter_mut().map(|row| self.derive_all(row)).collect::<Result<_>>()?;
                self.merge_rows(rows)?
            }
            Step::Append(_) => self.merge_rows(branches)?,
            Step::Recursive { all: true, .. } => self.merge_rows(branches)?,
            Step::Match { .. } | Step::Recursive { .. } => {
                let merged = self.merge_rows(branches)?;
                for derived in &merged {
                    self.require_no_conflict(derived)?;
                    self.require_deterministic(derived, "INTERSECT, EXCEPT or a recursive UNION")?;
                }
                merged
            }
            Step::Virtual { columns, .. } => vec![Derived::Implicit(BYTES); columns.len()],
            Step::Shared { id, .. } => self.collate_subquery(*id)?,
            Step::Working { rows, .. } => {
                rows.as_column().and_then(|working| self.collations.working.get(&working).cloned()).unwrap_or_default()
            }
            Step::Expand { calls, .. } => {
                let mut made = Vec::new();
                for call in calls {
                    let inputs = self.derive_all(&mut call.arguments)?;
                    if call.function.name == "unnest" {
                        made.extend(inputs);
                        continue;
                    }
                    let merged = self.merge_all(inputs)?;
                    self.require_searchable(call.function.name, &merged)?;
                    made.extend(vec![merged; call.columns.len()]);
                }
                made
            }
            Step::Aggregate(aggregation) => return self.collate_aggregation(aggregation).map(|()| Vec::new()),
            Step::Window(window) => return self.collate_window(window).map(|()| Vec::new()),
            Step::Sort(keys) => return self.order_by_keys(keys).map(|()| Vec::new()),
            Step::Distinct(keys) => {
                keys.iter_mut().try_for_each(|key| self.group_by_key(key).map(drop))?;
                Vec::new()
            }
            Step::Limit { count, offset, ties } => {
                count.iter_mut().chain(offset).try_for_each(|bound| self.derive(bound).map(drop))?;
                ties.iter_mut().try_for_each(|key| self.order_by_key(key))?;
                Vec::new()
            }
            _ => {
                step.expressions_mut().into_iter().try_for_each(|expr| self.derive(expr).map(drop))?;
                Vec::new()
            }
        };

        for (column, derived) in step.own_columns().into_iter().zip(&made) {
            self.note_collation(column, derived.clone().weakened());
        }
        Ok(made)
    }

    fn note_collation(&mut self, column: ColumnRef, derived: Derived) {
        if derived != Derived::None && !self.collations.of_target.contains(&column) {
            self.collations.columns.insert(column, derived);
        }
    }

    fn merge_rows(&self, rows: Vec<Vec<Derived>>) -> Result<Vec<Derived>> {
        match self.merge_all(rows.into_iter().map(Derived::Fields))? {
            Derived::Fields(columns) => Ok(columns),
            _ => Ok(Vec::new()),
        }
    }

    fn require_no_conflict(&self, derived: &Derived) -> Result<()> {
        if let Derived::Conflict(left, right) = derived {
            Err(self.mismatch("implicit", *left, *right))
        } else {
            Ok(())
        }
    }

    fn order_by_key(&mut self, expr: &mut Expr) -> Result<()> {
        let derived = self.derive(expr)?;
        self.require_no_conflict(&derived)?;
        use_key(expr, &self.rule(&derived, "ordering")?)
    }

    fn order_by_keys(&mut self, keys: &mut [SortKey]) -> Result<()> {
        keys.iter_mut().try_for_each(|key| self.order_by_key(&mut key.expr))
    }

    fn group_by_key(&mut self, expr: &mut Expr) -> Result<Derived> {
        let derived = self.derive(expr)?;
        self.require_no_conflict(&derived)?;
        use_key(expr, &self.equality_rule(&derived)?).map(|()| derived)
    }

    fn collate_aggregation(&mut self, aggregation: &mut Aggregation) -> Result<()> {
        for (column, call) in &mut aggregation.calls {
            let derived = self.collate_aggregate_call(call)?;
            self.note_collation(*column, derived);
        }

        for (column, expr) in &mut aggregation.keys {
            let derived = self.derive(expr)?;
            self.require_no_conflict(&derived)?;
            let rule = self.equality_rule(&derived)?;
            self.note_collation(*column, derived);
            if rule.is_empty() {
                continue;
            }
            if aggregation.sets.is_some() {
                return Err(collation::nondeterministic_refusal("grouping sets"));
            }

            // The rows are grouped by key, and the least of a group's texts stands for them all.
            let function = collation::extreme_by_key(false, expr.data_type)?;
            let arguments = vec![expr.clone(), expr.clone()];
            let call = AggregateCall { function, arguments, distinct: false, filter: None, order: Vec::new() };
            aggregation.calls.push((std::mem::replace(column, self.new_column("", "key")), call));
            use_key(expr, &rule)?;
        }
        Ok(())
    }

    fn collate_aggregate_call(&mut self, call: &mut AggregateCall) -> Result<Derived> {
        let inputs = self.derive_all(&mut call.arguments)?;
        self.derive_all(call.filter.as_mut_slice())?;
        self.order_by_keys(&mut call.order)?;

        // DISTINCT also sorts.
        let is_unordered = call.order.is_empty();
        for (argument, derived) in call.arguments.iter_mut().zip(&inputs).filter(|_| call.distinct) {
            if call.function.name == "count" {
                use_key(argument, &self.equality_rule(derived)?)?;
                continue;
            }
            self.require_deterministic(derived, "DISTINCT in an aggregate other than count")?;
            if is_unordered {
                let expr = argument.clone().keyed(&self.rule(derived, "ordering")?)?;
                call.order.push(SortKey { expr, order: KeyOrder::ASCENDING });
            }
        }
        if is_unordered && call.order.iter().all(|key| key.expr.as_key().is_none()) {
            call.order.clear();
        }
        self.collate_aggregate(&mut call.function, &mut call.arguments, inputs)
    }

    /// `min` and `max` go by keys.
    fn collate_aggregate(
        &self,
        function: &mut Aggregate,
        arguments: &mut Vec<Expr>,
        inputs: Vec<Derived>,
    ) -> Result<Derived> {
        let merged = self.merge_all(inputs)?;
        self.require_searchable(function.name, &merged)?;
        if let ("min" | "max", [value]) = (function.name, &arguments[..]) {
            let rule = self.rule(&merged, "string comparison")?;
            if !rule.is_empty() {
                *function = collation::extreme_by_key(function.name == "max", value.data_type)?;
                arguments.push(value.clone().keyed(&rule)?);
            }
        }
        Ok(merged)
    }

    /// Its keys change as those of the sort beneath it do.
    fn collate_window(&mut self, window: &mut Window) -> Result<()> {
        window.partition.iter_mut().try_for_each(|key| self.order_by_key(key))?;
        self.order_by_keys(&mut window.order)?;

        for call in &mut window.calls {
            let inputs = self.derive_all(&mut call.arguments)?;
            self.derive_all(call.filter.as_mut_slice())?;
            let derived = match &mut call.function {
                WindowFunction::Aggregate(function) => self.collate_aggregate(function, &mut call.arguments, inputs)?,
                _ => self.merge_all(inputs)?,
            };
            self.note_collation(call.column, derived);
        }
        Ok(())
    }
}
