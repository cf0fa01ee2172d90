//! `ts_headline`: an excerpt of a document, with the query's words marked.
//!
//! An excerpt is built around a cover, which is a stretch that matches the query. It is then lengthened or shortened to
//! the size wanted, and does not end in a short word, a number or a blank if that can be helped.

use super::language::{Meaning, meaning};
use super::matching::matches;
use super::rank::{first_passing, is_term};
use super::tokens::{Kind, tokens};
use crate::functions::call::check_length;
use crate::functions::work::Work;
use henge_base::{Result, err};
use henge_value::types::search::{Configuration, Query};
use henge_value::{DataType, Utc, Value};
use std::cmp::Reverse;

/// The first and the last of some pieces.
type Stretch = (usize, usize);

struct Options {
    start: String,
    stop: String,
    delimiter: String,
    words_min: usize,
    words_max: usize,
    short_word: usize,
    fragments_max: usize,
    shows_all: bool,
}

impl Options {
    /// Reads a list such as `MaxWords=10, StartSel="<em>"`.
    fn parse(text: &str) -> Result<Self> {
        let (start, stop, delimiter) = ("<b>".into(), "</b>".into(), " ... ".into());
        let mut options = Self {
            start,
            stop,
            delimiter,
            words_min: 15,
            words_max: 35,
            short_word: 3,
            fragments_max: 0,
            shows_all: false,
        };
        let is_separator = |next: char| next == ',' || next.is_whitespace();
        let mut rest = text.trim_start_matches(is_separator);
        while !rest.is_empty() {
            let invalid = || err!(SYNTAX_ERROR, "invalid parameter list format: \"{text}\"");
            let (name, after) = rest.split_once('=').ok_or_else(invalid)?;
            let (value, after) = split_value(after.trim_start()).ok_or_else(invalid)?;
            options.set(name.trim().trim_matches('"'), value)?;
            rest = after.trim_start_matches(is_separator);
        }
        if !options.shows_all && !(1..options.words_max).contains(&options.words_min) {
            return Err(err!(INVALID_PARAMETER_VALUE, "MinWords should be positive, and less than MaxWords"));
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: String) -> Result<()> {
        let count = || {
            let number = Value::parse_text(&value, DataType::INT4, &Utc)?.as_int()?;
            usize::try_from(number).map_err(|_| err!(INVALID_PARAMETER_VALUE, "{name} should be >= 0"))
        };
        match name.to_ascii_lowercase().as_str() {
            "startsel" => self.start = value,
            "stopsel" => self.stop = value,
            "fragmentdelimiter" => self.delimiter = value,
            "minwords" => self.words_min = count()?,
            "maxwords" => self.words_max = count()?,
            "shortword" => self.short_word = count()?,
            "maxfragments" => self.fragments_max = count()?,
            "highlightall" => {
                self.shows_all = Value::parse_text(&value, DataType::BOOL, &Utc).is_ok_and(|it| it.is_true())
            }
            _ => return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized headline parameter: \"{name}\"")),
        }
        Ok(())
    }
}

/// A bare or quoted value, and what follows it.
fn split_value(text: &str) -> Option<(String, &str)> {
    let text = text.strip_prefix('E').filter(|rest| rest.starts_with('\'')).unwrap_or(text);
    let quote = text.chars().next()?;
    if !"'\"".contains(quote) {
        let (value, rest) = text.split_at(text.find(|it: char| it == ',' || it.is_whitespace()).unwrap_or(text.len()));
        return Some((value.to_owned(), rest));
    }
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some(quoted) = rest.strip_prefix(quote) {
        let (part, after) = quoted.split_once(quote)?;
        parts.push(part);
        rest = after;
    }
    Some((parts.join(&text[..1]), rest))
}

struct Piece<'a> {
    kind: Kind,
    text: &'a str,
    /// Its place and lexeme, if it is one of the query's words.
    hit: Option<(usize, String)>,
}

struct Document<'a> {
    pieces: Vec<Piece<'a>>,
    options: Options,
}

pub fn headline(configuration: Configuration, text: &str, query: Option<&Query>, options: &str) -> Result<String> {
    let (options, work) = (Options::parse(options)?, Work::default());
    let (mut pieces, mut place) = (Vec::new(), 0);
    for (kind, text) in tokens(text) {
        work.add(query.map_or(0, Query::nodes))?;
        let meaning = meaning(configuration, (kind, text));
        place += usize::from(!matches!(meaning, Meaning::Nothing));
        let hit = match (meaning, query) {
            (Meaning::Lexeme(word), Some(query)) if query.terms().any(|term| is_term(term, &word)) => {
                Some((place, word))
            }
            _ => None,
        };
        pieces.push(Piece { kind, text, hit });
    }
    if pieces.is_empty() {
        return Ok(String::new());
    }

    let document = Document { pieces, options };
    let covers = query.map_or(Ok(Vec::new()), |query| document.covers(query, &work))?;
    let mut stretches = match document.options {
        Options { shows_all: true, fragments_max: 0, .. } => vec![(0, document.pieces.len() - 1)],
        Options { fragments_max: 0, .. } => Vec::from_iter(document.best_excerpt(&covers)),
        _ => document.fragments(&covers, &work)?,
    };
    if stretches.is_empty() {
        stretches.push((0, document.reach(0, document.pieces.len() - 1, document.options.words_min)));
    }
    document.show(&stretches)
}

impl Document<'_> {
    fn is_word(&self, index: usize) -> bool {
        matches!(self.pieces[index].kind, Kind::Word | Kind::Name | Kind::Number | Kind::Markup)
    }

    fn is_hit(&self, index: usize) -> bool {
        self.pieces[index].hit.is_some()
    }

    fn is_good_end(&self, index: usize) -> bool {
        let Piece { kind, text, hit } = &self.pieces[index];
        hit.is_some() || matches!(kind, Kind::Word | Kind::Name) && text.len() > self.options.short_word
    }

    fn words(&self, (first, last): Stretch) -> usize {
        (first..=last).filter(|index| self.is_word(*index)).count()
    }

    fn hits(&self, (first, last): Stretch) -> usize {
        (first..=last).filter(|index| self.is_hit(*index)).count()
    }

    /// Where so many words from `first` end, or else `last`.
    fn reach(&self, first: usize, last: usize, words: usize) -> usize {
        (first..=last).filter(|index| self.is_word(*index)).nth(words.max(1) - 1).unwrap_or(last)
    }

    /// The shortest one that begins at each of the query's words.
    fn covers(&self, query: &Query, work: &Work) -> Result<Vec<Stretch>> {
        let length_max = (10 * self.options.words_max).max(100).saturating_mul(self.options.fragments_max.max(1));
        let hits = Vec::from_iter((0..self.pieces.len()).filter(|index| self.is_hit(*index)));
        let mut covers = Vec::new();
        for (start, first) in hits.iter().enumerate() {
            let ends = (start..hits.len()).take_while(|end| hits[*end] - first < length_max);
            let end = first_passing(ends, |end| {
                work.add((end - start + 1) * query.nodes() + self.options.words_max.min(self.pieces.len()))?;
                Ok(matches(query, &|term| {
                    let found = hits[start..=end].iter().filter_map(|index| self.pieces[*index].hit.as_ref());
                    Some(found.filter(|(_, word)| is_term(term, word)).map(|(place, _)| *place).collect())
                }))
            })?;
            covers.extend(end.map(|end| (*first, hits[end])));
        }
        Ok(covers)
    }

    /// The best holds a whole cover, then the most of the query's words, and then ends well. Of equals it is the first.
    fn best_excerpt(&self, covers: &[Stretch]) -> Option<Stretch> {
        let excerpts = covers.iter().map(|cover| (*cover, self.excerpt(*cover)));
        let best =
            excerpts.min_by_key(|(cover, it)| Reverse((it.1 >= cover.1, self.hits(*it), self.is_good_end(it.1))));
        best.map(|(_, excerpt)| excerpt)
    }

    fn excerpt(&self, cover: Stretch) -> Stretch {
        let Options { words_min, words_max, .. } = self.options;
        let (mut first, mut last) = (cover.0, self.reach(cover.0, cover.1, words_max));
        let mut words = self.words((first, last));
        if words >= words_max {
            while words > words_min && !self.is_good_end(last) {
                words -= usize::from(self.is_word(last));
                last -= 1;
            }
            return (first, last);
        }

        let is_enough = |words: usize, end: usize| words >= words_max || words >= words_min && self.is_good_end(end);
        while !is_enough(words, last) && last + 1 < self.pieces.len() {
            last += 1;
            words += usize::from(self.is_word(last));
        }
        let is_short = words < words_min;
        while is_short && !is_enough(words, first) && first > 0 {
            first -= 1;
            words += usize::from(self.is_word(first));
        }
        (first, last)
    }

    /// Those with the most of the query's words, and then the shortest. They are returned in the document's order.
    fn fragments(&self, covers: &[Stretch], work: &Work) -> Result<Vec<Stretch>> {
        let mut candidates = Vec::new();
        for &(mut start, end) in covers {
            work.add(end - start)?;
            while let Some(first) = (start..=end).find(|index| self.is_hit(*index)) {
                let limit = end.min(self.reach(first, end, self.options.words_max) + 1);
                let last = (first..=limit).rfind(|index| self.is_hit(*index)).unwrap_or(first);
                candidates.push((first, last));
                start = last + 1;
            }
        }
        candidates.sort_by_cached_key(|candidate| (Reverse(self.hits(*candidate)), self.words(*candidate)));

        let mut chosen: Vec<Stretch> = Vec::new();
        for (first, last) in candidates {
            work.add(chosen.len())?;
            let place = chosen.partition_point(|other| other.1 < first);
            if chosen.len() < self.options.fragments_max && chosen.get(place).is_none_or(|next| last < next.0) {
                let lowest = place.checked_sub(1).map_or(0, |before| chosen[before].1 + 1);
                let highest = chosen.get(place).map_or(self.pieces.len(), |next| next.0) - 1;
                chosen.insert(place, self.widened((first, last), (lowest, highest)));
            }
        }
        Ok(chosen)
    }

    /// Half of the spare words go before a fragment, and the rest after it.
    fn widened(&self, (first, last): Stretch, (lowest, highest): Stretch) -> Stretch {
        let spare = |first: usize| self.options.words_max.saturating_sub(self.words((first, last)));
        let mut earlier = (lowest..first).rev().filter(|index| self.is_word(*index));
        let start = (spare(first) / 2).checked_sub(1).map_or(first, |nth| earlier.nth(nth).unwrap_or(lowest));
        let start = (start..first).find(|index| self.is_good_end(*index)).unwrap_or(first);
        let end = if spare(start) == 0 { last } else { self.reach(last + 1, highest, spare(start)) };
        (start, (last..=end).rfind(|index| self.is_good_end(*index)).unwrap_or(last))
    }

    fn show(&self, stretches: &[Stretch]) -> Result<String> {
        let Options { start, stop, delimiter, shows_all, .. } = &self.options;
        let mut shown = String::new();
        for (number, (first, last)) in stretches.iter().enumerate() {
            if number > 0 && stretches[number - 1].1 + 1 < *first {
                shown.push_str(delimiter);
            }
            for Piece { kind, text, hit } in &self.pieces[*first..=*last] {
                match kind {
                    Kind::CompoundWord | Kind::CompoundName => {}
                    Kind::Tag if !shows_all => shown.push(' '),
                    _ if hit.is_some() => shown.extend([start.as_str(), text, stop]),
                    _ => shown.push_str(text),
                }
                check_length(shown.len())?;
            }
        }
        Ok(shown)
    }
}
