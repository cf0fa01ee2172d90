//! The successive matches of a pattern in one text.

use super::Regex;
use super::captures::{self, lost_match};
use super::locator::Locator;
use super::references::{self, Groups};
use super::scan::{Offsets, Scanner, Span};
use henge_base::Result;

/// The locator cannot say what a search cost, so each is charged its worst: every edge at every remaining byte.
const LOCATOR_STEPS_MAX: u64 = 1 << 32;

pub struct Search<'a> {
    scanner: Scanner<'a>,
    locator: Option<&'a Locator>,
    locator_steps_left: u64,
    /// Where every remaining match could begin. One backward scan finds these, once the locator cannot serve.
    starts: Option<Offsets>,
    /// Where the next match may begin at the earliest. `None` is past the end.
    from: Option<usize>,
    /// Those of the last match, if the pattern has back-references and so they were found with it.
    tested_groups: Option<Groups>,
}

impl<'a> Search<'a> {
    pub(super) fn new(regex: &'a Regex, text: &'a str) -> Self {
        Self {
            scanner: Scanner::new(&regex.program, text),
            locator: regex.locator.as_ref().filter(|locator| locator.can_search(text)),
            locator_steps_left: LOCATOR_STEPS_MAX,
            starts: None,
            from: Some(0),
            tested_groups: None,
        }
    }

    pub fn text(&self) -> &'a str {
        self.scanner.text
    }

    pub fn group_count(&self) -> usize {
        self.scanner.program.group_count
    }

    /// Leaves out the matches that begin within so many characters. Constraints still see those characters.
    pub fn skip_characters(&mut self, count: usize) {
        let text = self.text();
        self.from = text.char_indices().map(|(offset, _)| offset).chain([text.len()]).nth(count);
    }

    pub fn is_match(&mut self) -> Result<bool> {
        match self.affordable_locator(0) {
            Some(locator) => Ok(locator.is_match(self.text())),
            None if self.scanner.program.has_references => Ok(self.tested_match(0)?.is_some()),
            None => Ok(self.first_start(0)?.is_some()),
        }
    }

    /// An empty match may directly follow another match, but the next then begins a character later.
    pub fn next_match(&mut self) -> Result<Option<Span>> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let (text, program) = (self.text(), self.scanner.program);
        let found = if program.has_references { self.tested_match(from)? } else { self.scanned_match(from)? };
        let Some(Span { start, end }) = found else { return Ok(None) };
        self.from = if end > start { Some(end) } else { text[end..].chars().next().map(|next| end + next.len_utf8()) };
        Ok(Some(start..end))
    }

    fn scanned_match(&mut self, from: usize) -> Result<Option<Span>> {
        let Some(start) = self.first_start(from)? else { return Ok(None) };
        let (root, rest) = (&self.scanner.program.root, start..self.text().len());
        Ok(Some(start..self.scanner.preferred_end(root, rest, |_| true)?.ok_or_else(lost_match)?))
    }

    fn tested_match(&mut self, mut from: usize) -> Result<Option<Span>> {
        while let Some(start) = self.first_start(from)? {
            self.tested_groups = references::match_at(&mut self.scanner, start)?;
            if let Some(groups) = &self.tested_groups {
                return Ok(groups[0].clone());
            }
            from = start + 1;
        }
        Ok(None)
    }

    /// The whole of the last match, and then each of its groups.
    pub fn groups(&mut self, found: Span) -> Result<Vec<Option<Span>>> {
        self.tested_groups.clone().map_or_else(|| captures::groups(&mut self.scanner, found), Ok)
    }

    fn affordable_locator(&mut self, from: usize) -> Option<&'a Locator> {
        let worst_steps = (self.text().len() - from) as u64 * self.scanner.program.size();
        match self.locator_steps_left.checked_sub(worst_steps) {
            Some(left) => self.locator_steps_left = left,
            None => self.locator = None,
        }
        self.locator
    }

    fn first_start(&mut self, from: usize) -> Result<Option<usize>> {
        let (text, program) = (self.text(), self.scanner.program);
        if let Some(locator) = self.affordable_locator(from) {
            return Ok(locator.first_start(text, from));
        }
        self.scanner.look_around()?;
        let starts = match &mut self.starts {
            Some(starts) => starts,
            unknown => unknown.insert(self.scanner.starts(&program.root, from..text.len(), |_| true)?),
        };
        Ok((from..=text.len()).find(|offset| starts.contains(*offset)))
    }
}
