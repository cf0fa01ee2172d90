//! A tree of joins, flattened into members and the conditions between them.
//!
//! A left, semi or anti join extends or tests each row on its own, so its right side may come at any point after the
//! members that it names.

use crate::plan::facts::Want;
use crate::plan::matching::rejects_null;
use crate::plan::rewrite::implied_by_branches;
use crate::stack::with_stack;
use crate::tree::{ColumnRef, ColumnSet, Comparison, Expr, JoinKind, Node, NodeKind, Op, Step};
use std::collections::{BTreeMap, BTreeSet};

/// A class of equal columns gets an edge for each pair of them, unless it is larger than this.
const CLASS_COLUMNS_MAX: usize = 8;

/// Members, by number.
pub type Members = BTreeSet<usize>;

pub struct Member<'n> {
    pub node: &'n Node,
    pub kind: JoinKind,
    /// The conditions on it alone.
    pub local: Vec<Expr>,
    pub columns: ColumnSet,
    /// The members whose columns it uses inside.
    pub lateral: Members,
    /// The numbers of the edges that involve it.
    pub edges: Vec<usize>,
    /// Its ON clause, until that is shared out between `local` and the edges.
    on: Vec<Expr>,
}

/// A condition that no member can test alone.
pub struct Edge {
    pub condition: Expr,
    pub members: Members,
    /// The member whose ON clause it is part of, unless it holds for every resulting row.
    pub owner: Option<usize>,
    /// Edges of one class equate columns that are all equal. Any one of them ties a member to those before it.
    pub class: Option<usize>,
    /// The conditions that were drawn from it for single members, whose effect must not be counted twice.
    pub implied: Vec<Expr>,
}

#[derive(Default)]
pub struct Region<'n> {
    pub members: Vec<Member<'n>>,
    pub edges: Vec<Edge>,
    /// The conditions to test after all joins.
    pub last: Vec<Expr>,
    /// Those that hold for every resulting row, until they are shared out.
    conditions: Vec<Expr>,
    columns: ColumnSet,
    member_of: BTreeMap<ColumnRef, usize>,
}

impl<'n> Region<'n> {
    pub fn new(node: &'n Node, conditions: Vec<Expr>) -> Self {
        let mut region = Self::default();
        region.flatten(node);
        region.conditions.extend(conditions);
        region.tighten_left_joins();
        region.spread_constants();
        region.distribute();
        region.close_equalities();
        for (number, edge) in region.edges.iter().enumerate() {
            edge.members.iter().for_each(|member| region.members[*member].edges.push(number));
        }
        region
    }

    fn flatten(&mut self, node: &'n Node) {
        match &node.kind {
            NodeKind::Join { kind: JoinKind::Inner, on } => {
                node.inputs.iter().for_each(|input| with_stack(|| self.flatten(input)));
                self.conditions.extend_from_slice(on);
            }
            NodeKind::Join { kind, on } if *kind != JoinKind::Full => {
                with_stack(|| self.flatten(&node.inputs[0]));
                self.add(&node.inputs[1], *kind, on.clone());
            }
            NodeKind::Step(Step::Filter(conditions)) if !conditions.iter().any(Expr::is_volatile) => {
                self.flatten(&node.inputs[0]);
                self.conditions.extend_from_slice(conditions);
            }
            _ => self.add(node, JoinKind::Inner, Vec::new()),
        }
    }

    fn add(&mut self, node: &'n Node, kind: JoinKind, on: Vec<Expr>) {
        let (columns, lateral) = (node.defined_columns(), self.members_with(&node.free_columns()));
        self.columns.extend(&columns);
        self.member_of.extend(columns.iter().map(|column| (*column, self.members.len())));
        self.members.push(Member { node, kind, local: Vec::new(), columns, lateral, edges: Vec::new(), on });
    }

    fn members_with(&self, columns: &ColumnSet) -> Members {
        columns.iter().filter_map(|column| self.member_of.get(column)).copied().collect()
    }

    /// A left join whose unmatched rows would all be dropped is an inner one.
    fn tighten_left_joins(&mut self) {
        for member in self.members.iter_mut().rev().filter(|member| member.kind == JoinKind::Left) {
            let is_own = |expr: &Expr| expr.as_column().is_some_and(|column| member.columns.contains(&column));
            if self.conditions.iter().any(|condition| rejects_null(condition, &is_own)) {
                member.kind = JoinKind::Inner;
                self.conditions.append(&mut member.on);
            }
        }
    }

    /// Given `a = $1`, turns `a = b` into `b = $1`, so that one entity group key prunes every table.
    fn spread_constants(&mut self) {
        let mut known: BTreeMap<ColumnRef, Expr> = BTreeMap::new();
        loop {
            for (side, comparison, value) in self.conditions.iter().flat_map(Expr::comparisons) {
                let is_constant = !value.uses_any(&self.columns) && !value.is_volatile() && !value.has_subquery();
                if let (Some(column), Comparison::Equal, true) = (side.as_column(), comparison, is_constant) {
                    known.entry(column).or_insert_with(|| value.clone());
                }
            }
            let mut rewrites = self.conditions.iter_mut().map(|condition| spread(condition, &known, &self.columns));
            if !rewrites.any(|is_changed| is_changed) {
                break;
            }
        }
        for member in &mut self.members {
            member.on.iter_mut().for_each(|condition| _ = spread(condition, &known, &member.columns));
        }
    }

    /// Makes each condition one of a member's own, or an edge, or one of the last.
    fn distribute(&mut self) {
        for number in 0..self.members.len() {
            for condition in std::mem::take(&mut self.members[number].on) {
                let mut members = self.members_with(&condition.columns());
                members.insert(number);
                if members.len() == 1 && !condition.is_volatile() {
                    self.members[number].local.push(condition);
                } else {
                    self.edges.push(Edge { condition, members, owner: Some(number), class: None, implied: Vec::new() });
                }
            }
        }

        for condition in std::mem::take(&mut self.conditions) {
            // The first member is an inner one, and takes the conditions that name none.
            let members = self.members_with(&condition.columns());
            let first = members.first().copied().unwrap_or(0);

            // A subquery for each row costs more than a join does, so the joins get to drop rows first.
            let is_dear = condition.any(&|part| matches!(part.op, Op::Subquery { .. }) && part.uses_any(&self.columns));
            if condition.is_volatile() || is_dear && members.len() == 1 {
                self.last.push(condition);
            } else if members.len() <= 1 && self.members[first].kind == JoinKind::Inner {
                self.members[first].local.push(condition);
            } else {
                let implied = self.share_branches(&condition, &members);
                self.edges.push(Edge { condition, members, owner: None, class: None, implied });
            }
        }
    }

    /// Gives each inner member what an OR says of it alone.
    fn share_branches(&mut self, condition: &Expr, members: &Members) -> Vec<Expr> {
        let mut all = Vec::new();
        for number in members.iter().filter(|_| condition.op == Op::Or) {
            let member = &mut self.members[*number];
            if member.kind == JoinKind::Inner
                && let Some(implied) =
                    implied_by_branches(condition, &member.columns, &(&self.columns - &member.columns))
            {
                member.local.push(implied.clone());
                all.push(implied);
            }
        }
        all
    }

    /// Given `a = b` and `b = c`, adds `a = c`, so that those two members may be joined first.
    fn close_equalities(&mut self) {
        // Each class has its columns, and the numbers of its edges.
        let mut classes: Vec<(Vec<Expr>, Vec<usize>)> = Vec::new();
        for (number, edge) in self.edges.iter().enumerate().filter(|(_, edge)| edge.owner.is_none()) {
            let sides = &edge.condition.arguments;
            let is_inner_column = |side: &Expr| {
                let member = side.as_column().and_then(|column| self.member_of.get(&column));
                member.is_some_and(|member| self.members[*member].kind == JoinKind::Inner)
            };
            if edge.condition.op != Op::Compare(Comparison::Equal) || !sides.iter().all(is_inner_column) {
                continue;
            }
            let (mut columns, mut edges) = (sides.clone(), vec![number]);
            for (theirs, their_edges) in
                classes.extract_if(.., |(theirs, _)| sides.iter().any(|it| theirs.contains(it)))
            {
                columns.extend(theirs.into_iter().filter(|column| !sides.contains(column)));
                edges.extend(their_edges);
            }
            classes.push((columns, edges));
        }

        for (class, (columns, edges)) in classes.into_iter().enumerate() {
            // With two columns of one member in a class, one edge would not be enough to tie that member.
            let members = self.members_with(&columns.iter().filter_map(Expr::as_column).collect());
            if members.len() < columns.len() || columns.len() > CLASS_COLUMNS_MAX {
                continue;
            }
            edges.iter().for_each(|edge| self.edges[*edge].class = Some(class));
            for (place, left) in columns.iter().enumerate() {
                for right in &columns[place + 1..] {
                    let condition = Expr::compare(Comparison::Equal, left.clone(), right.clone());
                    let members = self.members_with(&condition.columns());
                    if edges.iter().all(|edge| self.edges[*edge].members != members) {
                        self.edges.push(Edge {
                            condition,
                            members,
                            owner: None,
                            class: Some(class),
                            implied: Vec::new(),
                        });
                    }
                }
            }
        }
    }

    /// The edges to test when `number` joins the members that are `present`: those of the join itself, and those that
    /// must wait until after it. `None` if it needs a member that is not there yet.
    pub fn edges_for(&self, number: usize, present: &Members) -> Option<(Vec<usize>, Vec<usize>)> {
        let member = &self.members[number];
        let (mut on, mut after, mut classes) = (Vec::new(), Vec::new(), Vec::new());
        for place in &member.edges {
            let edge = &self.edges[*place];
            let is_own = edge.owner == Some(number);
            if !edge.members.iter().all(|other| *other == number || present.contains(other)) {
                if is_own {
                    return None;
                }
            } else if edge.class.is_none_or(|class| !classes.contains(&class)) {
                classes.extend(edge.class);
                if is_own || member.kind == JoinKind::Inner { on.push(*place) } else { after.push(*place) }
            }
        }
        member.lateral.is_subset(present).then_some((on, after))
    }

    pub fn conditions_of(&self, edges: &[usize]) -> Vec<Expr> {
        edges.iter().map(|edge| self.edges[*edge].condition.clone()).collect()
    }

    /// The expressions by which a semi join's right side is matched, if it is matched by equalities alone. Once it is
    /// rid of duplicates in those, no row matches two of its rows, so it can be joined like an inner member.
    pub fn semi_join_keys(&self, number: usize) -> Option<Vec<Expr>> {
        let member = &self.members[number];
        let edges = member.edges.iter().map(|edge| &self.edges[*edge]);
        let keys = edges.map(|edge| Some(edge.condition.as_join_key(&member.columns)?.1.clone()));
        (member.kind == JoinKind::Semi && member.lateral.is_empty()).then(|| keys.collect())?
    }
}

/// Rewrites `unknown = known` where `unknown` is among `targets`. Returns whether it did.
fn spread(condition: &mut Expr, known: &BTreeMap<ColumnRef, Expr>, targets: &ColumnSet) -> bool {
    let replacement = condition.comparisons().into_iter().find_map(|(side, comparison, other)| {
        let (column, value) = (side.as_column()?, known.get(&other.as_column()?)?);
        let is_new = targets.contains(&column) && known.get(&column).is_none_or(|own| own == value);
        (comparison == Comparison::Equal && is_new && *value != *other)
            .then(|| Expr::compare(comparison, side.clone(), value.clone()))
    });
    replacement.map(|replacement| *condition = replacement).is_some()
}

impl Member<'_> {
    /// What of `want` it can be asked for, if it comes first or after a single row.
    pub fn share<'w>(&self, want: Want<'w>) -> Option<Want<'w>> {
        let is_own = want.order.iter().all(|key| key.expr.columns().is_subset(&self.columns));
        (is_own && matches!(self.kind, JoinKind::Inner | JoinKind::Left)).then_some(want)
    }
}
