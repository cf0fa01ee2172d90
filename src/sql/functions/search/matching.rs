//! Whether a document matches a query.
//!
//! Outside a phrase, each operand is simply true or false. Within one, an operand gives the places where its matches
//! end, and NOT gives every place but those.

use crate::stack::with_stack;
use henge_value::types::search::{Operator, Query, Term, TsVector};
use std::collections::BTreeSet;

/// Where a term occurs in a document. `None` if it does occur, but the document does not say where.
pub type Locate<'a> = &'a dyn Fn(&Term) -> Option<BTreeSet<usize>>;

pub fn vector_matches(vector: &TsVector, query: &Query) -> bool {
    matches(query, &|term| {
        let found = vector.find(&term.word, term.is_prefix);
        let admitted = found.iter().flat_map(|lexeme| &lexeme.positions).filter(|position| term.admits(**position));
        let is_stripped = found.iter().any(|lexeme| lexeme.positions.is_empty());
        (!is_stripped).then(|| admitted.map(|position| position.place.into()).collect())
    })
}

pub fn matches(query: &Query, locate: Locate) -> bool {
    with_stack(|| match query {
        Query::Term(term) => locate(term).is_none_or(|places| !places.is_empty()),
        Query::Not { operand, .. } => !matches(operand, locate),
        Query::Join { operator: Operator::And, left, right, .. } => matches(left, locate) && matches(right, locate),
        Query::Join { operator: Operator::Or, left, right, .. } => matches(left, locate) || matches(right, locate),
        Query::Join { .. } => places(query, locate).is_some_and(|found| !found.is_nowhere()),
    })
}

#[derive(Default)]
struct Places {
    ends: BTreeSet<usize>,
    /// Whether the matches are everywhere except at `ends`.
    is_inverted: bool,
    /// How far a match's end lies from its start.
    width: usize,
}

impl Places {
    fn is_nowhere(&self) -> bool {
        self.ends.is_empty() && !self.is_inverted
    }

    fn shifted(self, distance: usize) -> Self {
        Self { ends: self.ends.into_iter().map(|end| end + distance).collect(), ..self }
    }

    /// Applies AND or OR at each place.
    fn combine(self, other: Self, width: usize, rule: fn(bool, bool) -> bool) -> Self {
        let is_inverted = rule(self.is_inverted, other.is_inverted);
        let holds = |side: &Self, end: &usize| side.ends.contains(end) != side.is_inverted;
        let ends =
            self.ends.union(&other.ends).filter(|end| rule(holds(&self, end), holds(&other, end)) != is_inverted);
        Self { ends: ends.copied().collect(), is_inverted, width }
    }
}

/// `None` if that depends on positions which the document lacks.
fn places(query: &Query, locate: Locate) -> Option<Places> {
    let (operator, left, right) = match query {
        Query::Term(term) => return locate(term).map(|ends| Places { ends, ..Places::default() }),
        Query::Not { operand, .. } => {
            return with_stack(|| places(operand, locate))
                .map(|found| Places { is_inverted: !found.is_inverted, ..found });
        }
        Query::Join { operator, left, right, .. } => (*operator, left, right),
    };
    let (left, right) = with_stack(|| (places(left, locate), places(right, locate)));
    if operator != Operator::Or && [&left, &right].into_iter().flatten().any(Places::is_nowhere) {
        return Some(Places::default());
    }

    let (left, right) = (left?, right?);
    if let Operator::FollowedBy(distance) = operator {
        let (reach, left_width) = (usize::from(distance) + right.width, left.width);
        return Some(left.shifted(reach).combine(right, left_width + reach, |left, right| left && right));
    }
    // Operands of unequal widths are lined up by their starts.
    let [left_width, right_width] = [&left, &right].map(|side| if side.is_nowhere() { 0 } else { side.width });
    let width = left_width.max(right_width);
    let rule: fn(bool, bool) -> bool = if operator == Operator::And { |a, b| a && b } else { |a, b| a || b };
    Some(left.shifted(width - left_width).combine(right.shifted(width - right_width), width, rule))
}
