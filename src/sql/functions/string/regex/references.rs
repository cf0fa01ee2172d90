//! Matching a pattern that has back-references, which no automaton can do.
//!
//! The automaton has a copy of the group in the place of each reference, so it accepts every match and some other
//! spans too. Each span that it accepts is divided among the pattern's parts in every way, the preferred one first,
//! until a division has each reference repeat its group. All that is paid for from the call's steps.

use super::program::{Part, Shape};
use super::scan::{Scanner, Span, too_many_steps};
use super::syntax::Preference;
use crate::stack::with_stack;
use henge_base::Result;

/// Parts in a row, and repetitions of a group that has a reference within it.
const DEPTH_MAX: usize = 20_000;

pub type Groups = Vec<Option<Span>>;

/// The preferred match that begins at `start`, and then each of its groups.
pub fn match_at(scanner: &mut Scanner, start: usize) -> Result<Option<Groups>> {
    let (program, length) = (scanner.program, scanner.text.len());
    let mut trial = Trial { scanner, groups: vec![None; program.group_count + 1], depth: 0 };
    for end in trial.ends(&program.root, start..length)? {
        if trial.fits(&program.root, start..end)? {
            trial.groups[0] = Some(start..end);
            return Ok(Some(trial.groups));
        }
    }
    Ok(None)
}

struct Trial<'s, 'a> {
    scanner: &'s mut Scanner<'a>,
    groups: Groups,
    depth: usize,
}

impl Trial<'_, '_> {
    /// Where the part may end, in the order of its preference.
    fn ends(&mut self, part: &Part, span: Span) -> Result<Vec<usize>> {
        if let Shape::Reference(number) = part.shape {
            return Ok(Vec::from_iter(self.repetition_end(number, &span)?));
        }
        let mut ends = self.scanner.all_ends(part, span)?;
        if part.preference == Preference::Longest {
            ends.reverse();
        }
        Ok(ends)
    }

    /// Where the group's text ends, if the span begins with it.
    fn repetition_end(&mut self, number: usize, span: &Span) -> Result<Option<usize>> {
        let Some(group) = self.groups[number].clone() else { return Ok(None) };
        let (text, ignores_case) = (self.scanner.text, self.scanner.program.ignores_case);
        let (mut rest, mut steps) = (text[span.clone()].chars(), 1);
        let is_repeated = text[group].chars().all(|wanted| {
            steps += 1;
            rest.next()
                .is_some_and(|found| found == wanted || ignores_case && found.to_lowercase().eq(wanted.to_lowercase()))
        });
        self.scanner.spend(steps)?;
        Ok(is_repeated.then(|| span.end - rest.as_str().len()))
    }

    /// Runs `attempt`, and forgets what it captured unless it succeeds.
    fn tried(&mut self, attempt: impl FnOnce(&mut Self) -> Result<bool>) -> Result<bool> {
        // The copy is held while deeper attempts run, so its price also bounds their memory.
        self.scanner.spend(4 * self.groups.len() as u64)?;
        if self.depth == DEPTH_MAX {
            return Err(too_many_steps());
        }
        let earlier = self.groups.clone();
        self.depth += 1;
        let succeeds = with_stack(|| attempt(self))?;
        self.depth -= 1;
        if !succeeds {
            self.groups = earlier;
        }
        Ok(succeeds)
    }

    /// Whether the part matches exactly this span, which its automaton accepts.
    fn fits(&mut self, part: &Part, span: Span) -> Result<bool> {
        self.tried(|trial| match &part.shape {
            Shape::Plain => Ok(true),
            Shape::Reference(number) => Ok(trial.repetition_end(*number, &span)? == Some(span.end)),
            Shape::Capture(number, inner) => {
                trial.groups[*number] = Some(span.clone());
                trial.fits(inner, span)
            }
            Shape::Sequence(parts) => trial.sequence_fits(parts, span),
            Shape::Alternatives(parts) => {
                for part in parts {
                    if trial.ends(part, span.clone())?.contains(&span.end) && trial.fits(part, span.clone())? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Shape::Iteration { body, min, max } => trial.repetitions_fit(body, span, *min, *max),
        })
    }

    fn sequence_fits(&mut self, parts: &[Part], span: Span) -> Result<bool> {
        let Some((first, rest)) = parts.split_first() else { return Ok(span.is_empty()) };
        for end in self.ends(first, span.clone())?.into_iter().filter(|end| !rest.is_empty() || *end == span.end) {
            if self.tried(|it| Ok(it.fits(first, span.start..end)? && it.sequence_fits(rest, end..span.end)?))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A repetition is empty only where nothing is left for it. One such then stands for all that are still due.
    fn repetitions_fit(&mut self, body: &Part, span: Span, min: u32, max: Option<u32>) -> Result<bool> {
        if span.is_empty() {
            return Ok(min == 0 || !self.ends(body, span.clone())?.is_empty() && self.fits(body, span)?);
        }
        if max == Some(0) {
            return Ok(false);
        }

        let (fewest, most) = (min.saturating_sub(1), max.map(|max| max - 1));
        for end in self.ends(body, span.clone())?.into_iter().filter(|end| *end > span.start) {
            let rest = end..span.end;
            if self.tried(|it| Ok(it.fits(body, span.start..end)? && it.repetitions_fit(body, rest, fewest, most)?))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
