//! SELECT. Its clauses become steps in the order in which SQL applies them.

use super::naming::output_name;
use super::query::Tail;
use super::scope::{Attribute, Clause, placed_at};
use super::{Binder, Locate, Query, position_of, position_of_name, refuse};
use crate::parse::name_parts;
use crate::tree::{ColumnSet, Expr, Node, Op, SetCall, SortKey, Step};
use henge_base::{Error, Result, err};
use henge_value::KeyOrder;
use sqlparser::ast::{self, Expr as Syntax, SelectItem, SelectItemQualifiedWildcardKind};

/// PostgreSQL's limit.
const OUTPUTS_MAX: usize = 1664;

/// The expressions of a SELECT that are evaluated after grouping.
pub struct SelectList {
    pub outputs: Vec<Attribute>,
    pub having: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub distinct_on: Vec<Expr>,
}

impl SelectList {
    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let outputs = self.outputs.iter_mut().map(|output| &mut output.expr);
        outputs
            .chain(&mut self.having)
            .chain(self.order.iter_mut().map(|key| &mut key.expr))
            .chain(&mut self.distinct_on)
    }
}

fn refuse_other_dialects(select: &ast::Select) -> Result<()> {
    #[rustfmt::skip]
    let ast::Select {
        select_token: _, optimizer_hints: _, distinct: _, projection: _, from: _, selection: _, group_by: _, having: _,
        named_window: _, top_before_distinct: _, window_before_qualify: _, select_modifiers, top, exclude, into,
        lateral_views, prewhere, connect_by, cluster_by, distribute_by, sort_by, qualify, value_table_mode, flavor,
    } = select;
    refuse(&[
        (into.is_some(), "SELECT INTO within another statement"),
        (select_modifiers.is_some() || value_table_mode.is_some(), "this SELECT modifier"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty() || !distribute_by.is_empty() || !sort_by.is_empty(), "CLUSTER, DISTRIBUTE or SORT BY"),
        (qualify.is_some(), "QUALIFY"),
        (*flavor != ast::SelectFlavor::Standard, "FROM before SELECT"),
    ])
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, tail: Tail<'_>) -> Result<Query> {
        refuse_other_dialects(select)?;
        let node = self.sources(None, &select.from)?;
        let inputs = node.defined_columns();
        self.define_windows(&select.named_window)?;
        self.level().clause = Clause::Output;
        let (projection, wants_sources) = crate::parse::split_row_sources(&select.projection);
        let mut outputs = self.outputs(projection)?;
        self.level().has_outputs = true;
        let node = node.filter(self.where_conditions(select.selection.as_ref())?);
        let grouping = self.group_by(&select.group_by, &mut outputs)?;
        let having = self.conditions(select.having.as_ref(), Clause::Having)?;
        let order = self.order_by(tail.order, &mut outputs)?;
        let mut list = SelectList { outputs, having, order, distinct_on: Vec::new() };
        self.distinct_keys(select.distinct.as_ref(), &mut list)?;

        let is_grouped = !grouping.is_empty() || select.having.is_some() || !self.level().aggregates.is_empty();
        let is_plain = !is_grouped && list.distinct_on.is_empty() && self.level().windows.is_empty();
        refuse(&[(!is_plain && !tail.locks.is_empty(), "FOR UPDATE with grouping, DISTINCT or window functions")])?;
        if self.level().is_recursive_term && !self.level().aggregates.is_empty() {
            return Err(err!(
                INVALID_RECURSION,
                "aggregate functions are not allowed in a recursive query's recursive term"
            ));
        }
        let node = self.group(node, is_grouped.then_some(grouping), inputs, &mut list)?;
        let node = node.filter(std::mem::take(&mut list.having));
        let node = self.apply_windows(node, &mut list);

        // With an ORDER BY that needs none of them, set-returning functions expand the rows that DISTINCT ON has picked.
        let picks_first = matches!(select.distinct, Some(ast::Distinct::On(_)));
        let expands_last =
            picks_first && !tail.order.is_empty() && !list.order.iter().any(|key| self.returns_set(&key.expr));
        let calls = std::mem::take(&mut self.level().set_calls);
        let (early_calls, late_calls) = if expands_last { (Vec::new(), calls) } else { (calls, Vec::new()) };
        let mut node = expand(node, early_calls);
        node = self.share_keys(node, &mut list);

        let SelectList { mut outputs, mut order, distinct_on, .. } = list;
        outputs.extend(wants_sources.then(|| self.row_sources(is_plain)));
        if !distinct_on.is_empty() && !picks_first {
            node = node.then(Step::Distinct(distinct_on.clone()));
        }
        node = self.sort(node, &mut order);
        if picks_first {
            node = expand(node.then(Step::Distinct(distinct_on)), late_calls);
        }
        let node = self.lock(node, tail.locks)?;
        Ok(Query { node: self.limit(node, tail, &order)?, outputs })
    }

    /// A select list, or that of RETURNING.
    pub(super) fn outputs(&mut self, items: &[SelectItem]) -> Result<Vec<Attribute>> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(syntax) => match self.all_fields(syntax)? {
                    Some(fields) => outputs.extend(fields),
                    None => outputs.push(self.output(syntax, output_name(syntax))?),
                },
                SelectItem::ExprWithAlias { expr, alias } => outputs.push(self.output(expr, alias.value.clone())?),
                SelectItem::Wildcard(options) => outputs.extend(self.wildcard(None, options)?),
                SelectItem::QualifiedWildcard(of, options) => outputs.extend(self.wildcard(Some(of), options)?),
                SelectItem::ExprWithAliases { .. } => return Err(Error::unsupported("several aliases for one output")),
            }
            if outputs.len() > OUTPUTS_MAX {
                return Err(err!(TOO_MANY_COLUMNS, "target lists can have at most {OUTPUTS_MAX} entries"));
            }
        }
        Ok(outputs)
    }

    fn output(&mut self, syntax: &Syntax, name: String) -> Result<Attribute> {
        let expr = self.expression(syntax)?;
        let is_bare = matches!(syntax, Syntax::Identifier(_) | Syntax::CompoundIdentifier(_));
        let mut known = self.level().scope.relations.iter().flat_map(|relation| &relation.attributes);
        let origin = known.find(|attribute| is_bare && attribute.expr == expr).and_then(|attribute| attribute.origin);
        Ok(Attribute { name, expr, origin })
    }

    fn wildcard(
        &mut self,
        of: Option<&SelectItemQualifiedWildcardKind>,
        options: &ast::WildcardAdditionalOptions,
    ) -> Result<Vec<Attribute>> {
        refuse(&[(*options != ast::WildcardAdditionalOptions::default(), "a clause after *")])?;
        let position = position_of(options.wildcard_token.0.span);
        match of {
            None if self.level().scope.relations.is_empty() => {
                Err(err!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid").at(position))
            }
            None => {
                let attributes = placed_at(&self.level().scope.attributes, position);
                self.note_star(position, None, &attributes);
                Ok(attributes)
            }
            Some(SelectItemQualifiedWildcardKind::ObjectName(name)) => {
                if let Some(fields) = self.variable_fields(name, position)? {
                    return Ok(fields);
                }
                let relation = self.find_relation(&name_parts(name)).at(position_of_name(name))?.clone();
                Ok(self.all_columns(&relation, position))
            }
            Some(SelectItemQualifiedWildcardKind::Expr(record)) => {
                let record = self.expression(record)?;
                let fields = self.expand_record(record)?;
                self.note_fields(position, &fields);
                Ok(fields)
            }
        }
    }

    fn distinct_keys(&mut self, distinct: Option<&ast::Distinct>, list: &mut SelectList) -> Result<()> {
        let SelectList { outputs, order, distinct_on: keys, .. } = list;
        match distinct {
            None | Some(ast::Distinct::All) => {}
            Some(ast::Distinct::Distinct) => {
                for output in outputs {
                    self.require_comparable(&mut output.expr, "equality")?;
                    keys.push(output.expr.clone());
                }
                if let Some(stray) = order.iter().find(|key| !keys.contains(&key.expr)) {
                    let rule = "ORDER BY expressions must appear in select list";
                    return Err(err!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, {rule}").at(stray.expr.position));
                }
            }
            Some(ast::Distinct::On(items)) => {
                for item in items {
                    let mut key = self.output_or_expression(item, outputs, "DISTINCT ON")?;
                    self.require_comparable(&mut key, "equality")?;
                    keys.push(key);
                }
                let leading: Vec<Expr> =
                    order.iter().map(|key| key.expr.clone()).take_while(|key| keys.contains(key)).collect();
                let unsorted: Vec<&Expr> = keys.iter().filter(|key| !leading.contains(key)).collect();
                if let (Some(stray), true) = (unsorted.first(), leading.len() < order.len()) {
                    let rule = "must match initial ORDER BY expressions";
                    return Err(
                        err!(INVALID_COLUMN_REFERENCE, "SELECT DISTINCT ON expressions {rule}").at(stray.position)
                    );
                }
                order.extend(unsorted.into_iter().map(|key| SortKey { expr: key.clone(), order: KeyOrder::ASCENDING }));
            }
        }
        Ok(())
    }

    /// Computes once the outputs that are also keys of ORDER BY or DISTINCT. The others wait until after LIMIT.
    fn share_keys(&mut self, node: Node, list: &mut SelectList) -> Node {
        let mut items = Vec::new();
        for number in 0..list.outputs.len() {
            let Attribute { name, expr, .. } = &list.outputs[number];
            let is_key = list.distinct_on.contains(expr) || list.order.iter().any(|key| key.expr == *expr);
            if !is_key || matches!(expr.op, Op::Column(_)) {
                continue;
            }
            let (name, original, mut column) = (name.clone(), expr.clone(), expr.clone());
            self.materialize(&name, &mut column, &mut items);
            let keys = list.order.iter_mut().map(|key| &mut key.expr).chain(&mut list.distinct_on);
            keys.filter(|key| **key == original).for_each(|key| *key = column.clone());
            list.outputs[number].expr = column;
        }
        for place in 0..list.distinct_on.len() {
            if list.distinct_on[place].is_volatile() {
                let original = list.distinct_on[place].clone();
                self.materialize("key", &mut list.distinct_on[place], &mut items);
                let repeats = list.order.iter_mut().filter(|key| key.expr == original);
                repeats.for_each(|key| key.expr = list.distinct_on[place].clone());
            }
        }
        node.compute(items)
    }
}

/// Calls advance in step, except that one waits for those in its own arguments.
pub fn expand(mut node: Node, mut calls: Vec<SetCall>) -> Node {
    while !calls.is_empty() {
        let unmade: ColumnSet = calls.iter().flat_map(|call| call.columns.iter().copied()).collect();
        let is_waiting = |call: &SetCall| call.arguments.iter().any(|argument| argument.uses_any(&unmade));
        let (waiting, ready) = calls.into_iter().partition(is_waiting);
        node = node.then(Step::Expand { calls: ready, ordinality: None });
        calls = waiting;
    }
    node
}
