//! WITH queries: plain, recursive and data-modifying.

use super::query::{Tail, is_all};
use super::relation::rename;
use super::scope::Attribute;
use super::{Binder, Query, refuse};
use crate::functions::Coercion;
use crate::parse::walk::{Part, WalkEvent, walk};
use crate::parse::{self, Traversal};
use crate::tree::{ColumnRef, Expr, JoinKind, Node, NodeKind, Step};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast::{self, SetExpr, SetOperator};
use std::collections::BTreeSet;

/// A name that WITH has defined.
pub struct Cte {
    name: String,
    outputs: Vec<Attribute>,
    source: Source,
    readers: usize,
    /// How many of its last columns SEARCH and CYCLE have added, and their values where its recursive term reads them.
    added: usize,
    carried: Vec<Expr>,
}

enum Source {
    /// Its definition is being bound, and may not name it here.
    Unfinished {
        is_recursive: bool,
    },
    /// Within its own recursive term, where the column holds the newest rows.
    Working(ColumnRef),
    Subquery {
        id: usize,
        arguments: Vec<Expr>,
        volatile: bool,
        inline: bool,
    },
    /// A statement without RETURNING.
    Silent,
}

impl Binder<'_> {
    pub(super) fn with(&mut self, with: &ast::With) -> Result<()> {
        let first = self.ctes.len();
        for ast::Cte { alias, query, from, materialized, closing_paren_token: _ } in in_order_of_use(with)? {
            let name = alias.name.value.clone();
            if self.ctes[first..].iter().any(|earlier| earlier.name == name) {
                return Err(err!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once"));
            }
            let (own, source) = (self.ctes.len(), Source::Unfinished { is_recursive: with.recursive });
            self.ctes.push(Cte { name, outputs: Vec::new(), source, readers: 0, added: 0, carried: Vec::new() });
            let traversal = parse::traversal(from.as_ref())?;
            let mut bound =
                if with.recursive { self.recursive(query, alias, own, &traversal)? } else { self.query(query)? };
            if from.is_some() && self.ctes[own].readers == 0 {
                return Err(err!(SYNTAX_ERROR, "WITH query is not recursive"));
            }
            self.default_output_types(&mut bound);
            rename(&mut bound.outputs, alias)?;
            let returning = match &bound.node.kind {
                NodeKind::Step(Step::Write(write)) => Some(write.returning),
                _ => None,
            };
            let (outputs, volatile) = (bound.outputs.clone(), bound.node.is_volatile());
            let volatile = volatile || outputs.iter().any(|output| output.expr.is_volatile());
            let (id, arguments) = self.register(bound);
            self.effects.extend(returning.map(|_| id));
            let inline = !volatile && *materialized != Some(ast::CteAsMaterialized::Materialized);
            let source = match returning {
                Some(false) => Source::Silent,
                _ => Source::Subquery { id, arguments, volatile, inline },
            };
            self.ctes[own] =
                Cte { name: alias.name.value.clone(), outputs, source, readers: 0, added: 0, carried: Vec::new() };
        }
        Ok(())
    }

    /// Whether the definition of a WITH query is being bound.
    pub(super) fn is_in_cte(&self) -> bool {
        self.ctes.iter().any(|cte| matches!(cte.source, Source::Unfinished { .. }))
    }

    /// Binds the definition of `self.ctes[own]`, which may name itself after a UNION.
    fn recursive(
        &mut self,
        query: &ast::Query,
        alias: &ast::TableAlias,
        own: usize,
        traversal: &Traversal,
    ) -> Result<Query> {
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &*query.body else {
            return self.query(query);
        };
        if !Tail::of(query)?.is_empty() {
            return self.query(query);
        }
        let all = is_all(*set_quantifier)?;
        self.in_query(query, |binder| {
            let mut initial = binder.body(left, Tail::default())?;
            let mut outputs = initial.outputs.clone();
            outputs.iter_mut().filter(|output| output.expr.data_type == DataType::UNKNOWN).for_each(|output| {
                output.expr.data_type = DataType::TEXT;
            });
            rename(&mut outputs, alias)?;
            let names = Vec::from_iter(outputs.iter().map(|output| output.name.clone()));
            binder.add_traversal(traversal, &names, &mut initial, &[])?;
            outputs.extend_from_slice(&initial.outputs[names.len()..]);
            binder.ctes[own].added = outputs.len() - names.len();

            let working = binder.new_column("", &alias.name.value);
            (binder.ctes[own].outputs, binder.ctes[own].source) = (outputs, Source::Working(working));
            let mut step = binder.body(right, Tail::default())?;
            let carried = std::mem::take(&mut binder.ctes[own].carried);
            if !carried.is_empty() {
                let keeps_columns = |node: &Node| !matches!(&node.kind, NodeKind::Step(step) if !step.keeps_input());
                refuse(&[(
                    !step.node.descendants().all(keeps_columns),
                    "SEARCH or CYCLE with grouping or a set operation in the recursive term",
                )])?;
                binder.add_traversal(traversal, &names, &mut step, &carried)?;
            }
            match binder.ctes[own].readers {
                0 => binder.set_operation(initial, SetOperator::Union, all, step),
                1 => match misplaced_recursion(&step, working) {
                    None => binder.iterate(initial, step, working, all),
                    Some(place) => Err(err!(
                        INVALID_RECURSION,
                        "recursive reference to query \"{}\" must not appear within {place}",
                        alias.name.value
                    )),
                },
                _ => Err(err!(
                    INVALID_RECURSION,
                    "recursive reference to query \"{}\" must not appear more than once",
                    alias.name.value
                )),
            }
        })
    }

    fn iterate(&mut self, mut initial: Query, mut step: Query, working: ColumnRef, all: bool) -> Result<Query> {
        if initial.outputs.len() != step.outputs.len() {
            return Err(err!(SYNTAX_ERROR, "each UNION query must have the same number of columns"));
        }
        self.default_output_types(&mut initial);
        for (number, (first, next)) in initial.outputs.iter_mut().zip(&mut step.outputs).enumerate() {
            let wanted = first.expr.data_type.without_typmod();
            let overall = crate::functions::common_type("UNION", &[wanted, next.expr.data_type])?;
            if !overall.same_as(wanted) {
                let types = format!("type {wanted} in non-recursive term but type {overall} overall");
                return Err(err!(DATATYPE_MISMATCH, "recursive query column {} has {types}", number + 1)
                    .with_hint("Cast the output of the non-recursive term to the correct type."));
            }
            first.expr.data_type = wanted;
            self.coerce_in_place(&mut next.expr, wanted, Coercion::Implicit)?;
        }
        let (columns, outputs) = self.fresh_columns("", &initial.outputs);
        let inputs = vec![self.project(initial), self.project(step)];
        Ok(Query { node: Node { kind: NodeKind::Step(Step::Recursive { working, all, columns }), inputs }, outputs })
    }

    /// Reads the WITH query of that name, if there is one.
    pub(super) fn read_cte(&mut self, name: &str) -> Result<Option<Query>> {
        let is_visible =
            |cte: &Cte| cte.name == name && !matches!(cte.source, Source::Unfinished { is_recursive: false });
        let Some(found) = self.ctes.iter().rposition(is_visible) else { return Ok(None) };
        let (columns, mut outputs) = self.fresh_columns(name, &self.ctes[found].outputs.clone());
        let cte = &mut self.ctes[found];
        cte.carried = outputs.split_off(outputs.len() - cte.added).into_iter().map(|output| output.expr).collect();
        cte.readers += 1;
        let step = match &cte.source {
            Source::Unfinished { .. } => {
                let form = "non-recursive-term UNION [ALL] recursive-term";
                return Err(err!(INVALID_RECURSION, "recursive query \"{name}\" does not have the form {form}"));
            }
            Source::Silent => {
                return Err(err!(FEATURE_NOT_SUPPORTED, "WITH query \"{name}\" does not have a RETURNING clause"));
            }
            Source::Working(column) => Step::Working { rows: Expr::column(*column, DataType::RECORD.array()), columns },
            Source::Subquery { id, arguments, volatile, inline } => {
                self.subqueries[*id].inline = *inline && cte.readers == 1;
                let (arguments, volatile) = (arguments.clone(), *volatile);
                Step::Shared { id: *id, name: name.to_owned(), arguments, columns, volatile }
            }
        };
        self.level().is_recursive_term |= matches!(step, Step::Working { .. });
        Ok(Some(Query { node: Node::leaf(step), outputs }))
    }
}

/// Under RECURSIVE, a query may name a later one, which must then be bound first.
fn in_order_of_use(with: &ast::With) -> Result<Vec<&ast::Cte>> {
    if !with.recursive || with.cte_tables.len() == 1 {
        return Ok(with.cte_tables.iter().collect());
    }
    let mut waiting = Vec::from_iter(with.cte_tables.iter().map(|cte| (cte, tables_named(&cte.query))));
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |(own, named): &(&ast::Cte, BTreeSet<String>)| {
            waiting.iter().all(|(other, _)| {
                other.alias.name.value == own.alias.name.value || !named.contains(&other.alias.name.value)
            })
        };
        let next = waiting
            .iter()
            .position(is_ready)
            .ok_or_else(|| Error::unsupported("mutual recursion between WITH queries"))?;
        ordered.push(waiting.remove(next).0);
    }
    Ok(ordered)
}

/// The bare names in its FROM clauses, apart from those that it defines itself.
fn tables_named(query: &ast::Query) -> BTreeSet<String> {
    let (mut named, mut defined) = (BTreeSet::new(), BTreeSet::new());
    walk(&mut query.clone(), |event| {
        match event {
            WalkEvent::Enter(Part::Table(ast::TableFactor::Table { name, args: None, .. })) if name.0.len() == 1 => {
                named.extend(parse::name_parts(name).into_iter().map(str::to_owned))
            }
            WalkEvent::Enter(Part::Query(inner)) => defined
                .extend(inner.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone())),
            _ => {}
        }
        std::ops::ControlFlow::Continue(())
    });
    &named - &defined
}

/// Each round of a recursive query sees only the newest rows. That gives the right result only where each of those
/// rows adds to the result on its own. If the recursive term reads them elsewhere, this names the place.
fn misplaced_recursion(term: &Query, working: ColumnRef) -> Option<&'static str> {
    let is_used_by = |expr: &Expr| expr.any(&|part| part.as_column() == Some(working));
    if term.outputs.iter().any(|output| is_used_by(&output.expr)) {
        return Some("a subquery");
    }

    term.node.descendants().find_map(|node| {
        let (inputs, place) = match &node.kind {
            NodeKind::Step(Step::Working { .. } | Step::Shared { .. }) => return None,
            _ if node.expressions().into_iter().any(is_used_by) => return Some("a subquery"),
            NodeKind::Join { kind: JoinKind::Left, .. } => (&node.inputs[1..], "an outer join"),
            NodeKind::Join { kind: JoinKind::Full, .. } => (&node.inputs[..], "an outer join"),
            NodeKind::Step(Step::Match { keep_matches: true, all: true, .. }) => (&node.inputs[..], "INTERSECT"),
            NodeKind::Step(Step::Match { keep_matches: false, all: true, .. }) => (&node.inputs[..], "EXCEPT"),
            NodeKind::Step(Step::Match { keep_matches: false, all: false, .. }) => (&node.inputs[1..], "EXCEPT"),
            _ => return None,
        };
        inputs.iter().any(|input| input.free_columns().contains(&working)).then_some(place)
    })
}
