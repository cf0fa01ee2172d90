//! Makes a `tsquery` of what a user has typed, with its words in the form that documents have them.

use super::language::words;
use henge_base::Result;
use henge_value::types::search::{Configuration, Operator, Query, Term};

/// A query from which stop words have been taken. Their places still count in a phrase.
#[derive(Default)]
struct Reduced {
    query: Option<Query>,
    /// The places that are gone from before it, and from after it. With no query left, both are its width.
    before: usize,
    after: usize,
}

fn term(word: &str) -> Term {
    Term { word: word.to_owned(), weights: 0, is_prefix: false }
}

/// Each word of the text, joined by AND or as a phrase, with the marks of `model`.
fn of_words(configuration: Configuration, text: &str, is_phrase: bool, model: &Term) -> Result<Option<Query>> {
    let (mut query, mut previous) = (None, 0);
    for (place, word) in words(configuration, text).enumerate() {
        let Some(word) = word else { continue };
        let operator =
            if is_phrase && query.is_some() { Operator::followed_by(place - previous)? } else { Operator::And };
        let term = Query::term(Term { word, weights: model.weights, is_prefix: model.is_prefix })?;
        query = Query::join_any(query, operator, Some(term))?;
        previous = place;
    }
    Ok(query)
}

pub fn plain(configuration: Configuration, text: &str, is_phrase: bool) -> Result<Option<Query>> {
    of_words(configuration, text, is_phrase, &term(""))
}

/// For a query whose terms are still as they were typed.
pub fn normalized(configuration: Configuration, typed: Option<&Query>) -> Result<Option<Query>> {
    typed.map_or(Ok(None), |typed| Ok(reduce(configuration, typed)?.query))
}

fn reduce(configuration: Configuration, typed: &Query) -> Result<Reduced> {
    crate::stack::with_stack(|| match typed {
        Query::Term(term) => {
            Ok(Reduced { query: of_words(configuration, &term.word, true, term)?, before: 0, after: 0 })
        }
        Query::Not { operand, .. } => {
            let operand = reduce(configuration, operand)?;
            Ok(Reduced { query: operand.query.map(Query::negate).transpose()?, ..operand })
        }
        Query::Join { operator, left, right, .. } => {
            join(reduce(configuration, left)?, *operator, reduce(configuration, right)?)
        }
    })
}

fn join(left: Reduced, operator: Operator, right: Reduced) -> Result<Reduced> {
    let Operator::FollowedBy(distance) = operator else {
        return Ok(match (left.query.is_some(), right.query.is_some()) {
            (true, false) => left,
            (false, true) => right,
            _ => Reduced { query: Query::join_any(left.query, operator, right.query)?, ..Reduced::default() },
        });
    };
    let gap = left.after + usize::from(distance) + right.before;
    Ok(match (left.query, right.query) {
        (None, None) => Reduced { query: None, before: gap, after: gap },
        (None, query) => Reduced { query, before: gap, after: right.after },
        (query, None) => Reduced { query, before: left.before, after: gap },
        (Some(first), Some(second)) => Reduced {
            query: Some(first.join(Operator::followed_by(gap)?, second)?),
            before: left.before,
            after: right.after,
        },
    })
}

/// The syntax of a search box: `"a phrase"`, `-excluded`, and `or` between alternatives. No text is malformed.
pub fn web_search(configuration: Configuration, text: &str) -> Result<Option<Query>> {
    let is_ignored = |next: char| next.is_whitespace() || "!&|()<".contains(next);
    let (mut alternatives, mut required) = (None, None);
    let (mut rest, mut follows_operand) = (text.trim_start_matches(is_ignored), false);
    while !rest.is_empty() {
        if let Some(after) = after_or(rest).filter(|_| follows_operand) {
            alternatives = Query::join_any(alternatives, Operator::Or, required.take())?;
            (rest, follows_operand) = (after.trim_start_matches(is_ignored), false);
            continue;
        }

        let start = rest.trim_start_matches(|next| next == '-' || is_ignored(next));
        let negations = rest[..rest.len() - start.len()].matches('-').count();
        let (typed, after) = match start.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => {
                let end = start.char_indices().skip(1).find(|(_, next)| is_ignored(*next) || "\":".contains(*next));
                start.split_at(end.map_or(start.len(), |(offset, _)| offset))
            }
        };
        let operand = plain(configuration, typed, true)?;
        let operand = operand.map(|operand| (0..negations).try_fold(operand, |it, _| it.negate())).transpose()?;
        required = Query::join_any(required, Operator::And, operand)?;
        (rest, follows_operand) = (after.trim_start_matches(is_ignored), true);
    }
    Query::join_any(alternatives, Operator::Or, required)
}

/// What follows the word `or`, if the text begins with it and goes on.
fn after_or(text: &str) -> Option<&str> {
    let (word, after) = text.split_at_checked(2)?;
    let next = after.chars().next().filter(|next| !next.is_alphanumeric() && !"-_".contains(*next))?;
    (word.eq_ignore_ascii_case("or") && !after[next.len_utf8()..].trim().is_empty()).then_some(after)
}
