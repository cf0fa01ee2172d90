//! `ts_rank` and `ts_rank_cd`, with PostgreSQL's formulas and its mixture of single and double precision.

use super::matching::matches;
use crate::functions::call::Call;
use crate::functions::work::Work;
use henge_base::{Result, err};
use henge_value::Value;
use henge_value::types::search::{Lexeme, Operator, Position, Query, Term, TsQuery, TsVector};

/// For D, C, B and A.
type Weights = [f32; 4];
const DEFAULT_WEIGHTS: Weights = [0.1, 0.2, 0.4, 1.0];

/// The bits of the last argument, each of which divides the rank by something.
const BY_LOG_LENGTH: i64 = 1;
const BY_LENGTH: i64 = 2;
const BY_COVER_DISTANCE: i64 = 4;
const BY_DISTINCT_WORDS: i64 = 8;
const BY_LOG_DISTINCT_WORDS: i64 = 16;
const BY_ITSELF_PLUS_ONE: i64 = 32;

/// The sum of 1/n², to which the worth of a word's occurrences would add up if there were no end to them.
const OCCURRENCES_SUM: f64 = 1.644_934_066_85;

pub fn rank(call: &Call) -> Result<Value> {
    let first = usize::from(call.types[0].is_array);
    let weights = if first == 1 { weights(call)? } else { DEFAULT_WEIGHTS };
    let (vector, method) = (call.value(first).as_datum::<TsVector>()?, call.optional_int(first + 2).unwrap_or(0));
    let query = call.value(first + 1).as_datum::<TsQuery>()?.0.as_ref().filter(|_| !vector.lexemes().is_empty());
    let Some(query) = query else { return Ok(0.0.into()) };

    let is_by_covers = call.name == "ts_rank_cd";
    let (mut rank, cover_distance) = match is_by_covers {
        true => by_covers(vector, query, weights)?,
        false => (by_frequency(vector, query, weights)?.into(), None),
    };
    let round = |rank: f64| if is_by_covers { rank } else { f64::from(rank as f32) };
    let length = vector.lexemes().iter().map(|lexeme| lexeme.positions.len().max(1)).sum::<usize>() as f64;
    let distinct = vector.lexemes().len() as f64;
    for (bit, divisor) in [
        (BY_LOG_LENGTH, if is_by_covers { (length + 1.0).ln() } else { (length + 1.0).log2() }),
        (BY_LENGTH, length),
        (BY_COVER_DISTANCE, cover_distance.unwrap_or(1.0)),
        (BY_DISTINCT_WORDS, distinct),
        (BY_LOG_DISTINCT_WORDS, (distinct + 1.0).log2()),
    ] {
        rank = if method & bit == 0 { rank } else { round(rank / divisor) };
    }
    let rank = if method & BY_ITSELF_PLUS_ONE == 0 { rank } else { rank / round(rank + 1.0) };
    Ok(f64::from(rank as f32).into())
}

fn weights(call: &Call) -> Result<Weights> {
    let (array, mut weights) = (call.array(0)?, DEFAULT_WEIGHTS);
    if array.dimensions.len() != 1 || array.elements.len() < weights.len() {
        return Err(err!(ARRAY_SUBSCRIPT_ERROR, "array of weight must have one dimension and four elements"));
    }
    for (weight, given) in weights.iter_mut().zip(&array.elements) {
        match given {
            Value::Float(given) if *given > 1.0 => return Err(err!(INVALID_PARAMETER_VALUE, "weight out of range")),
            Value::Float(given) => *weight = if *given >= 0.0 { *given as f32 } else { *weight },
            _ => return Err(err!(NULL_VALUE_NOT_ALLOWED, "array of weight must not contain nulls")),
        }
    }
    Ok(weights)
}

/// A lexeme that has no positions counts as one occurrence, far from any other.
fn positions(lexeme: &Lexeme) -> &[Position] {
    const FAR: Position = Position { place: Position::PLACE_MAX, weight: 0 };
    if lexeme.positions.is_empty() { &[FAR] } else { &lexeme.positions }
}

fn by_frequency(vector: &TsVector, query: &Query, weights: Weights) -> Result<f32> {
    let mut terms = Vec::from_iter(query.terms());
    terms.sort_by_key(|term| &term.word);
    terms.dedup_by_key(|term| &term.word);
    let found = Vec::from_iter(terms.iter().map(|term| vector.find(&term.word, term.is_prefix)));
    if terms.len() > 1 && matches!(query, Query::Join { operator: Operator::And | Operator::FollowedBy(_), .. }) {
        return by_nearness(&found, weights);
    }

    // The nth occurrence is worth 1/n² of its weight, but the weightiest counts in full.
    let mut rank = 0.0_f32;
    for lexeme in found.into_iter().flatten() {
        let (mut sum, mut greatest, mut its_worth) = (0.0_f32, -1.0_f32, 0.0_f32);
        for (number, position) in (1_u32..).zip(positions(lexeme)) {
            let weight = weights[usize::from(position.weight)];
            let worth = weight / (number * number) as f32;
            sum += worth;
            if weight > greatest {
                (greatest, its_worth) = (weight, worth);
            }
        }
        rank = (f64::from(rank) + f64::from(greatest + sum - its_worth) / OCCURRENCES_SUM) as f32;
    }
    Ok(rank / terms.len() as f32)
}

/// Every pair of occurrences of different terms is evidence, and the nearer the stronger.
fn by_nearness(found: &[&[Lexeme]], weights: Weights) -> Result<f32> {
    let (mut rank, work) = (None::<f32>, Work::default());
    let lexemes = found.iter().enumerate().flat_map(|(number, all)| all.iter().map(move |lexeme| (number, lexeme)));
    for (number, lexeme) in lexemes {
        work.add(number)?;
        for other in found[..number].iter().filter_map(|earlier| earlier.last()) {
            work.add(positions(lexeme).len() * positions(other).len())?;
            let is_stripped = lexeme.positions.is_empty() || other.positions.is_empty();
            for (own, its) in
                positions(lexeme).iter().flat_map(|own| positions(other).iter().map(move |its| (own, its)))
            {
                let nearness = match own.place.abs_diff(its.place) {
                    0 if !is_stripped => continue,
                    distance @ 1..=100 => (1.0 / (1.005 + 0.05 * (f64::from(distance) / 1.5 - 2.0).exp())) as f32,
                    _ => 1e-30,
                };
                let evidence = (weights[usize::from(own.weight)] * weights[usize::from(its.weight)] * nearness).sqrt();
                let both = |rank: f32| (1.0 - (1.0 - f64::from(rank)) * (1.0 - f64::from(evidence))) as f32;
                rank = Some(rank.map_or(evidence, both));
            }
        }
    }
    Ok(rank.unwrap_or(1e-20))
}

pub fn is_term(term: &Term, word: &str) -> bool {
    if term.is_prefix { word.starts_with(&term.word) } else { word == term.word }
}

/// A cover is a stretch of the document that matches, and would not if it were shorter. Returns their worth, and the
/// harmonic mean of the distances between them.
fn by_covers(vector: &TsVector, query: &Query, weights: Weights) -> Result<(f64, Option<f64>)> {
    let (mut hits, work): (Vec<(Position, &str)>, _) = (Vec::new(), Work::default());
    for term in query.terms() {
        for lexeme in vector.find(&term.word, term.is_prefix) {
            work.add(16 * lexeme.positions.len())?;
            hits.extend(lexeme.positions.iter().filter(|it| term.admits(**it)).map(|it| (*it, lexeme.word.as_str())));
        }
    }
    hits.sort_by_key(|(position, word)| (position.place, position.weight, *word));
    hits.dedup();
    let is_match = |stretch: &[(Position, &str)]| -> Result<bool> {
        work.add(stretch.len() * query.nodes())?;
        Ok(matches(query, &|term| {
            let own = stretch.iter().filter(|(position, word)| is_term(term, word) && term.admits(*position));
            Some(own.map(|(position, _)| position.place.into()).collect())
        }))
    };

    let (mut worth, mut middles, mut start) = (0.0, Vec::new(), 0);
    while let Some(last) = first_passing(start..hits.len(), |last| is_match(&hits[start..=last]))? {
        let first = first_passing((start..=last).rev(), |first| is_match(&hits[first..=last]))?.unwrap_or(start);
        let (cover, gaps) = (&hits[first..=last], last - first);
        let (from, to) = (cover[0].0.place, cover[gaps].0.place);
        let lightness: f64 = cover.iter().map(|(it, _)| 1.0 / f64::from(weights[usize::from(it.weight)])).sum();
        let other_words = usize::from(to - from).checked_sub(gaps).unwrap_or(gaps / 2);
        worth += cover.len() as f64 / lightness / (1 + other_words) as f64;
        middles.push(f64::from(from + to) / 2.0);
        start = first + 1;
    }
    let density: f64 = middles.windows(2).filter(|pair| pair[1] > pair[0]).map(|pair| 1.0 / (pair[1] - pair[0])).sum();
    Ok((worth, (density > 0.0).then(|| middles.len() as f64 / density)))
}

pub fn first_passing(all: impl Iterator<Item = usize>, test: impl Fn(usize) -> Result<bool>) -> Result<Option<usize>> {
    all.map(|each| Ok(test(each)?.then_some(each))).find_map(Result::transpose).transpose()
}
