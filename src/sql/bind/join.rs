//! JOIN, with the merged columns of USING and NATURAL.

use super::from::{Source, check_width};
use super::scope::{Attribute, Clause, Relation, Scope, find_attribute};
use super::{Binder, join_place, refuse};
use crate::parse::name_parts;
use crate::tree::{Comparison, Expr, JoinKind, Op};
use henge_base::{Error, Result, err};
use sqlparser::ast::{self, JoinConstraint, JoinOperator};
use std::rc::Rc;

/// The sides of a join whose rows are kept when they have no match.
#[derive(Clone, Copy)]
struct Kept {
    left: bool,
    right: bool,
}

impl Binder<'_> {
    pub(super) fn joined(&mut self, item: &ast::TableWithJoins, earlier: &Scope) -> Result<Source> {
        let mut left = self.source(&item.relation, earlier)?;
        for join @ ast::Join { relation, global, join_operator } in &item.joins {
            refuse(&[(*global, "GLOBAL JOIN")])?;
            let (kept, constraint) = read_operator(join_operator)?;
            let mut visible = earlier.clone();
            if !kept.right {
                visible.extend(left.scope.clone())?;
            }
            let right = self.source(relation, &visible)?;
            if *constraint == JoinConstraint::Natural {
                self.note(|findings| {
                    drop(findings.natural_joins.insert(join_place(join), shared_names(&left, &right)))
                });
            }
            left = self.join(left, right, kept, constraint)?;
        }
        Ok(left)
    }

    fn join(&mut self, mut left: Source, mut right: Source, kept: Kept, constraint: &JoinConstraint) -> Result<Source> {
        let shared: Vec<String> = match constraint {
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
            JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                names.iter().map(|name| name_parts(name).join(".")).collect()
            }
            JoinConstraint::Natural => shared_names(&left, &right),
        };
        let (mut on, mut scope) = (Vec::new(), Scope::default());
        for name in &shared {
            let pair =
                [take_attribute(&mut left.scope, name, "left")?, take_attribute(&mut right.scope, name, "right")?];
            pair.iter().for_each(|side| self.note_read(side));
            on.push(self.compare(Comparison::Equal, pair[0].expr.clone(), pair[1].expr.clone())?);
            scope.attributes.push(Rc::new(self.merge(pair, kept)?));
        }
        left.scope.relations.iter_mut().for_each(|relation| relation.is_nullable |= kept.right);
        right.scope.relations.iter_mut().for_each(|relation| relation.is_nullable |= kept.left);
        let merged = scope.attributes.clone();
        scope.extend(left.scope)?;
        scope.extend(right.scope)?;
        if let (JoinConstraint::UsingAlias(_, alias), Some(first)) = (constraint, scope.relations.first()) {
            let relations = vec![Relation::plain(&alias.value, None, merged, first.witness)];
            scope.extend(Scope { relations, attributes: Vec::new() })?;
        }
        check_width(&scope)?;
        if let JoinConstraint::On(condition) = constraint {
            on = self.in_scope(scope.clone(), |binder| binder.conditions(Some(condition), Clause::Plain("JOIN/ON")))?;
        }
        let node = match (kept.left, kept.right) {
            (false, false) => left.node.join(JoinKind::Inner, right.node, on),
            (true, false) => left.node.join(JoinKind::Left, right.node, on),
            (false, true) => right.node.join(JoinKind::Left, left.node, on),
            (true, true) => left.node.join(JoinKind::Full, right.node, on),
        };
        Ok(Source { node, scope })
    }

    /// The one column that stands for a pair named in USING.
    fn merge(&mut self, [mut left, mut right]: [Attribute; 2], kept: Kept) -> Result<Attribute> {
        let (left_type, right_type) = (left.expr.data_type, right.expr.data_type);
        let data_type = self.unify("JOIN/USING", [&mut left.expr, &mut right.expr])?;
        Ok(match (kept.left, kept.right) {
            (true, true) => Attribute::new(&left.name, Expr::new(Op::Coalesce, vec![left.expr, right.expr], data_type)),
            (false, true) => right,
            // An inner join may take either side, and prefers one that needs no cast.
            (false, false) if left_type != data_type && right_type == data_type => right,
            (_, false) => left,
        })
    }
}

fn shared_names(left: &Source, right: &Source) -> Vec<String> {
    let is_shared = |name: &&String| right.scope.attributes.iter().any(|other| other.name == **name);
    left.scope.attributes.iter().map(|attribute| &attribute.name).filter(is_shared).cloned().collect()
}

fn read_operator(operator: &JoinOperator) -> Result<(Kept, &JoinConstraint)> {
    let (left, right, constraint) = match operator {
        JoinOperator::CrossJoin(constraint @ JoinConstraint::None) => {
            return Ok((Kept { left: false, right: false }, constraint));
        }
        JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (false, false, constraint),
        JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (true, false, constraint),
        JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (false, true, constraint),
        JoinOperator::FullOuter(constraint) => (true, true, constraint),
        _ => return Err(Error::unsupported("this kind of join")),
    };
    if *constraint == JoinConstraint::None {
        return Err(err!(SYNTAX_ERROR, "syntax error: JOIN needs ON or USING"));
    }
    Ok((Kept { left, right }, constraint))
}

/// Removes a column from those of `*`. It can still be named through its relation.
fn take_attribute(scope: &mut Scope, name: &str, side: &str) -> Result<Attribute> {
    let missing =
        || err!(UNDEFINED_COLUMN, "column \"{name}\" specified in USING clause does not exist in {side} table");
    let found = Attribute::clone(find_attribute(&scope.attributes, name)?.ok_or_else(missing)?);
    scope.attributes.retain(|attribute| attribute.name != name);
    Ok(found)
}
