//! The one visitor of sqlparser's trees.
//!
//! Each type that implements its visitor traits compiles to a traversal of the whole grammar, close to
//! a megabyte of code and a minute of a release build. So there is one, and it calls a closure.

use sqlparser::ast::{Expr, ObjectName, Query, Statement, TableFactor, VisitMut, VisitorMut};
use std::ops::ControlFlow;

pub enum Part<'tree> {
    Expr(&'tree mut Expr),
    Query(&'tree mut Query),
    Statement(&'tree mut Statement),
    Table(&'tree mut TableFactor),
}

pub enum WalkEvent<'tree> {
    /// Before the parts within.
    Enter(Part<'tree>),
    Leave(Part<'tree>),
    /// At the name of a relation that is read or written.
    Relation(&'tree mut ObjectName),
}

/// Returns whether `visit` broke off the walk.
pub fn walk(tree: &mut impl VisitMut, mut visit: impl FnMut(WalkEvent) -> ControlFlow<()>) -> bool {
    tree.visit(&mut Walker(&mut visit)).is_break()
}

/// Whether `test` holds for any expression, tried from the inside out.
pub fn any_expression(tree: &mut impl VisitMut, mut test: impl FnMut(&mut Expr) -> bool) -> bool {
    walk(tree, |step| {
        let holds = if let WalkEvent::Leave(Part::Expr(expression)) = step { test(expression) } else { false };
        if holds { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
}

struct Walker<'visit>(&'visit mut dyn FnMut(WalkEvent) -> ControlFlow<()>);

impl VisitorMut for Walker<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        self.0(WalkEvent::Enter(Part::Expr(expression)))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        self.0(WalkEvent::Leave(Part::Expr(expression)))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.0(WalkEvent::Enter(Part::Query(query)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.0(WalkEvent::Leave(Part::Query(query)))
    }

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        self.0(WalkEvent::Enter(Part::Statement(statement)))
    }

    fn post_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        self.0(WalkEvent::Leave(Part::Statement(statement)))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        self.0(WalkEvent::Enter(Part::Table(table)))
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        self.0(WalkEvent::Leave(Part::Table(table)))
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        self.0(WalkEvent::Relation(name))
    }
}
