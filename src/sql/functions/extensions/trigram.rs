//! pg_trgm: the likeness of two texts, by the runs of three characters that they share.
//!
//! A word is letters and digits. It is put in lower case, with two blanks before it and one after.

use crate::functions::SessionContext;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use crate::functions::work::Work;
use henge_base::{Result, err};
use henge_value::Value;
use henge_value::types::Citext;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

type Trigram = [char; 3];

pub fn register(registry: &mut Registry) {
    registry.scalar("similarity word_similarity strict_word_similarity(text, text) float4", |call| {
        Ok(f64::from(likeness(call)?).into())
    });
    registry.scalar("<-> <<-> <->> <<<-> <->>>(text, text) float4", |call| Ok(f64::from(1.0 - likeness(call)?).into()));
    let is_similar = |call: &Call| Ok((f64::from(likeness(call)?) >= threshold(call.name, call.context)?).into());
    registry.scalar("% <% %> <<% %>>(text, text) bool", is_similar).stable();
    registry
        .scalar("show_trgm(text) text[]", |call| Ok(Value::array(distinct(call.text(0)?).into_iter().map(as_value))));
    registry.scalar("show_limit() float4", |call| Ok(f64::from(threshold("%", call.context)? as f32).into())).stable();
}

/// How alike two texts must be for an operator to hold.
pub fn threshold(operator: &str, context: &SessionContext) -> Result<f64> {
    let (name, default) = match operator {
        "%" => ("pg_trgm.similarity_threshold", 0.3),
        "<%" | "%>" => ("pg_trgm.word_similarity_threshold", 0.6),
        _ => ("pg_trgm.strict_word_similarity_threshold", 0.5),
    };
    let Some(text) = context.settings.get(name).filter(|text| !text.is_empty()) else { return Ok(default) };
    let threshold = text.trim().parse().ok().filter(|threshold| (0.0..=1.0).contains(threshold));
    threshold.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{name} must be a number from 0 to 1, and is \"{text}\""))
}

fn is_in_word(character: char) -> bool {
    character.is_alphabetic() || character.is_ascii_digit()
}

/// In order, with repeats. A `None` is a character that may be anything, which no trigram includes.
fn trigrams(characters: impl Iterator<Item = Option<char>>) -> Vec<Trigram> {
    let (mut found, mut recent) = (Vec::new(), [Some(' '); 2]);
    for next in
        characters.map(|it| it.map(Citext::fold).map(|it| if is_in_word(it) { it } else { ' ' })).chain([Some(' ')])
    {
        if let ([Some(first), Some(second)], Some(third)) = (recent, next)
            && (second, third) != (' ', ' ')
        {
            found.push([first, second, third]);
        }
        recent = if next == Some(' ') { [next; 2] } else { [recent[1], next] };
    }
    found
}

pub fn distinct(text: &str) -> BTreeSet<Trigram> {
    trigrams(text.chars().map(Some)).into_iter().collect()
}

pub fn as_value(trigram: Trigram) -> Value {
    String::from_iter(trigram).into()
}

/// Those that every text has which matches a LIKE pattern, with the commoner ones, which have blanks, last.
pub fn of_pattern(pattern: &str) -> Vec<Value> {
    let mut characters = pattern.chars();
    let literal = std::iter::from_fn(|| match characters.next()? {
        '%' | '_' => Some(None),
        '\\' => Some(characters.next()),
        other => Some(Some(other)),
    });
    rarest_first(trigrams(literal).into_iter().collect())
}

fn rarest_first(all: BTreeSet<Trigram>) -> Vec<Value> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|trigram| trigram.iter().filter(|character| **character == ' ').count());
    all.into_iter().map(as_value).collect()
}

/// Some of the text's trigrams, at least one of which is in whatever is that similar to it, or has a part that is.
/// `None` if even a text that shares none would be.
pub fn shared_with_similar(text: &str, threshold: f64) -> Option<Vec<Value>> {
    let mut all = rarest_first(distinct(text));
    let shared_min = (0..=all.len()).find(|shared| f64::from(ratio(*shared, all.len(), *shared)) >= threshold);
    all.truncate(shared_min.map_or(0, |shared| all.len() + 1 - shared));
    (shared_min != Some(0)).then_some(all)
}

fn ratio(shared: usize, left: usize, right: usize) -> f32 {
    if shared == 0 { 0.0 } else { shared as f32 / (left + right - shared) as f32 }
}

fn likeness(call: &Call) -> Result<f32> {
    let (left, right) = (call.text(0)?, call.text(1)?);
    match call.name {
        "word_similarity" | "<%" | "<<->" => best_part(left, right, false),
        "%>" | "<->>" => best_part(right, left, false),
        "strict_word_similarity" | "<<%" | "<<<->" => best_part(left, right, true),
        "%>>" | "<->>>" => best_part(right, left, true),
        _ => {
            let (left, right) = (distinct(left), distinct(right));
            Ok(ratio(left.intersection(&right).count(), left.len(), right.len()))
        }
    }
}

/// The likeness of `wanted` to a run of the text's trigrams, which if it `keeps_words` is one of whole words.
///
/// As in PostgreSQL, the run's end moves through the text, and its start follows only when that is an improvement.
fn best_part(wanted: &str, text: &str, keeps_words: bool) -> Result<f32> {
    let (wanted, all, work) = (distinct(wanted), trigrams(text.chars().map(Some)), Work::default());
    let is_wanted = Vec::from_iter(all.iter().map(|trigram| wanted.contains(trigram)));
    let Some(earliest) = (0..all.len()).find(|index| keeps_words || is_wanted[*index]) else { return Ok(0.0) };

    // Within a run, only the last copy of a trigram counts.
    let (mut best, mut latest, mut counts) = (0.0, FxHashMap::default(), vec![true; all.len()]);
    let mut start = earliest;
    for end in earliest..all.len() {
        if let Some(earlier) = latest.insert(all[end], end) {
            counts[earlier] = false;
        }
        if if keeps_words { all[end][2] != ' ' } else { !is_wanted[end] } {
            continue;
        }

        work.add(end - start)?;
        let (mut shared, mut length, mut best_here) = (0, 0, 0.0);
        let candidates = start..=end;
        for first in candidates.rev() {
            length += usize::from(counts[first]);
            shared += usize::from(counts[first] && is_wanted[first]);
            let likeness = ratio(shared, wanted.len(), length);
            if likeness >= best_here && (!keeps_words || all[first][1] == ' ') {
                (best_here, start) = (likeness, first);
            }
        }
        best = f32::max(best, best_here);
    }
    Ok(best)
}
