//! Divides a match among the parts of its pattern, to find what each group captured.
//!
//! A backward scan first finds the offsets from which the rest of the pattern can reach the end of the span. A part
//! then takes its preferred end among those, so no choice ever has to be undone.

use super::program::{Part, Shape};
use super::scan::{Offsets, Scanner, Span};
use super::syntax::Preference;
use henge_base::{Error, Result, err};

/// The whole match and then each group, which is `None` if it took no part.
pub fn groups(scanner: &mut Scanner, whole: Span) -> Result<Vec<Option<Span>>> {
    let program = scanner.program;
    let mut divider = Divider { scanner, groups: vec![None; program.group_count + 1] };
    divider.groups[0] = Some(whole.clone());
    divider.divide(&program.root, whole)?;
    Ok(divider.groups)
}

pub fn lost_match() -> Error {
    err!(INTERNAL_ERROR, "two scans disagree on whether a regular expression matches")
}

struct Divider<'s, 'a> {
    scanner: &'s mut Scanner<'a>,
    groups: Vec<Option<Span>>,
}

impl Divider<'_, '_> {
    /// The part is known to match exactly this span.
    fn divide(&mut self, part: &Part, span: Span) -> Result<()> {
        match &part.shape {
            Shape::Plain | Shape::Reference(_) => Ok(()),
            Shape::Capture(number, inner) => {
                self.groups[*number] = Some(span.clone());
                self.divide(inner, span)
            }
            Shape::Sequence(parts) => self.divide_sequence(parts, span),
            Shape::Alternatives(parts) => {
                let (last, others) = parts.split_last().expect("a group has a branch");
                for part in others {
                    if self.matches_exactly(part, &span)? {
                        return self.divide(part, span);
                    }
                }
                self.divide(last, span)
            }
            // A greedy body matches the empty span once if it can, and so sets its groups.
            Shape::Iteration { body, .. } if span.is_empty() => {
                let is_taken = body.preference == Preference::Longest && self.matches_exactly(body, &span)?;
                if is_taken { self.divide(body, span) } else { Ok(()) }
            }
            Shape::Iteration { body, max, .. } => {
                let start = self.last_repetition(part, body, *max, &span)?;
                self.divide(body, start..span.end)
            }
        }
    }

    fn matches_exactly(&mut self, part: &Part, span: &Span) -> Result<bool> {
        Ok(self.scanner.preferred_end(part, span.clone(), |end| end == span.end)?.is_some())
    }

    fn divide_sequence(&mut self, parts: &[Part], span: Span) -> Result<()> {
        // The last of these is where the first part may end, and the first is where the last part must.
        let mut allowed_ends = vec![Offsets::only_end(&span)];
        for part in parts[1..].iter().rev() {
            let ends = &allowed_ends[allowed_ends.len() - 1];
            let starts = self.scanner.starts(part, span.clone(), |end| ends.contains(end))?;
            allowed_ends.push(starts);
        }

        let (last, others) = parts.split_last().expect("a sequence has a part");
        let mut start = span.start;
        for (part, ends) in others.iter().zip(allowed_ends.into_iter().rev()) {
            let end = self.scanner.preferred_end(part, start..span.end, |end| ends.contains(end))?;
            let end = end.ok_or_else(lost_match)?;
            self.divide(part, start..end)?;
            start = end;
        }
        self.divide(last, start..span.end)
    }

    /// Where the last repetition begins, when each in turn follows the body's preference and none is empty.
    fn last_repetition(&mut self, whole: &Part, body: &Part, max: Option<u32>, span: &Span) -> Result<usize> {
        // Entry `n` holds the offsets from which at most `n` repetitions reach the end. The last serves for any more.
        let mut allowed_ends = Vec::new();
        match max {
            Some(1) => return Ok(span.start),
            None => allowed_ends.push(self.scanner.starts(whole, span.clone(), |end| end == span.end)?),
            Some(max) => {
                allowed_ends.push(Offsets::only_end(span));
                for fewer in 0..max as usize - 1 {
                    let mut starts =
                        self.scanner.starts(body, span.clone(), |end| allowed_ends[fewer].contains(end))?;
                    starts.insert(span.end);
                    if starts == allowed_ends[fewer] {
                        break;
                    }
                    allowed_ends.push(starts);
                }
            }
        }

        let (mut start, mut repetitions_left) = (span.start, max.map_or(usize::MAX, |max| max as usize));
        loop {
            repetitions_left -= 1;
            let ends = &allowed_ends[repetitions_left.min(allowed_ends.len() - 1)];
            let end = self.scanner.preferred_end(body, start..span.end, |end| end > start && ends.contains(end))?;
            match end.ok_or_else(lost_match)? {
                end if end == span.end => return Ok(start),
                end => start = end,
            }
        }
    }
}
