//! Runs one part of a program over a span of the text, following all of its paths at once.

use super::classes::is_word_character;
use super::program::{Label, Part, Program, State};
use super::syntax::{Constraint, Preference};
use henge_base::{Error, Result, err};
use std::ops::Range;

/// A call may take this many steps, and so many passes over its text besides, but never more than `STEPS_MAX`.
const FREE_STEPS: u64 = 1 << 25;
const PASSES_MAX: u64 = 16;
const STEPS_MAX: u64 = 1 << 31;

/// Byte offsets in the text, both at characters' boundaries.
pub type Span = Range<usize>;

/// A set of the offsets in a span, its end included.
#[derive(Clone, PartialEq)]
pub struct Offsets {
    first: usize,
    words: Vec<u64>,
}

impl Offsets {
    pub fn within(span: &Span) -> Self {
        Self { first: span.start, words: vec![0; span.len() / 64 + 1] }
    }

    pub fn only_end(span: &Span) -> Self {
        let mut offsets = Self::within(span);
        offsets.insert(span.end);
        offsets
    }

    pub fn insert(&mut self, offset: usize) {
        self.words[(offset - self.first) / 64] |= 1 << ((offset - self.first) % 64);
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.words[(offset - self.first) / 64] >> ((offset - self.first) % 64) & 1 == 1
    }
}

pub struct Scanner<'a> {
    pub program: &'a Program,
    pub text: &'a str,
    steps_left: u64,
    /// For each state, the last round in which it was reached. A round is one offset of one scan.
    reached_in: Vec<u32>,
    round: u32,
    /// States to be followed at this offset, and those that its character leads to.
    pending: Vec<State>,
    following: Vec<State>,
    /// For each look-around, the offsets at which its body matches.
    around: Vec<Offsets>,
}

impl<'a> Scanner<'a> {
    pub fn new(program: &'a Program, text: &'a str) -> Self {
        let steps_left = (FREE_STEPS + PASSES_MAX * program.size() * text.len() as u64).min(STEPS_MAX);
        Self {
            program,
            text,
            steps_left,
            reached_in: Vec::new(),
            round: 0,
            pending: Vec::new(),
            following: Vec::new(),
            around: Vec::new(),
        }
    }

    pub fn spend(&mut self, steps: u64) -> Result<()> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or_else(too_many_steps)?;
        Ok(())
    }

    /// Where the part's preferred match from the start of the span ends, of the ends that are allowed.
    pub fn preferred_end(
        &mut self,
        part: &Part,
        span: Span,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let (mut at, mut end) = (span.start, None);
        self.begin();
        self.pending.push(part.entry);
        while !self.pending.is_empty() {
            let next = self.text[at..span.end].chars().next();
            if self.advance::<true>(at, next, part.exit)? && is_allowed(at) {
                end = Some(at);
                if part.preference == Preference::Shortest {
                    break;
                }
            }
            at += next.map_or(0, char::len_utf8);
        }
        Ok(end)
    }

    /// Every offset in the span from which the part matches up to an allowed end.
    pub fn starts(&mut self, part: &Part, span: Span, is_allowed: impl Fn(usize) -> bool) -> Result<Offsets> {
        // Callers keep these sets. Each byte of one costs 32 steps, so a call holds at most 64 MiB of them.
        self.spend(4 * span.len() as u64)?;
        let (mut at, mut starts) = (span.end, Offsets::within(&span));
        self.begin();
        loop {
            if is_allowed(at) {
                self.pending.push(part.exit);
            }
            let previous = self.text[span.start..at].chars().next_back();
            if !self.pending.is_empty() && self.advance::<false>(at, previous, part.entry)? {
                starts.insert(at);
            }
            let Some(previous) = previous else { return Ok(starts) };
            at -= previous.len_utf8();
        }
    }

    /// Everywhere that a match of the part from the start of the span ends, in order.
    pub fn all_ends(&mut self, part: &Part, span: Span) -> Result<Vec<usize>> {
        let (mut at, mut ends) = (span.start, Vec::new());
        self.begin();
        self.pending.push(part.entry);
        while !self.pending.is_empty() {
            let next = self.text[at..span.end].chars().next();
            if self.advance::<true>(at, next, part.exit)? {
                // Callers keep these lists, so they are paid for as sets of starts are.
                self.spend(8)?;
                ends.push(at);
            }
            at += next.map_or(0, char::len_utf8);
        }
        Ok(ends)
    }

    /// Scans the text for each look-around, unless that has been done. It must precede any other scan.
    pub fn look_around(&mut self) -> Result<()> {
        let (program, whole) = (self.program, 0..self.text.len());
        for look in &program.look_arounds[self.around.len()..] {
            let found = if look.is_behind {
                self.ends_anywhere(&look.body)?
            } else {
                self.starts(&look.body, whole.clone(), |_| true)?
            };
            self.around.push(found);
        }
        Ok(())
    }

    /// Every offset at which a match of the part ends, wherever it begins.
    fn ends_anywhere(&mut self, part: &Part) -> Result<Offsets> {
        let text = self.text;
        self.spend(4 * text.len() as u64)?;
        let mut ends = Offsets::within(&(0..text.len()));
        self.begin();
        for (at, next) in text.char_indices().map(|(at, next)| (at, Some(next))).chain([(text.len(), None)]) {
            self.pending.push(part.entry);
            if self.advance::<true>(at, next, part.exit)? {
                ends.insert(at);
            }
        }
        Ok(ends)
    }

    fn begin(&mut self) {
        self.reached_in.resize(self.program.state_count, 0);
        self.pending.clear();
    }

    /// Follows the pending states at one offset, and leaves pending those that lie beyond `character`. Returns
    /// whether `goal` was among them. Every round costs a step, so the count of rounds cannot overflow.
    fn advance<const IS_FORWARD: bool>(&mut self, at: usize, character: Option<char>, goal: State) -> Result<bool> {
        let program = self.program;
        let graph = if IS_FORWARD { &program.forward } else { &program.backward };
        self.round += 1;
        let mut steps = 1;
        while let Some(state) = self.pending.pop() {
            let is_new = std::mem::replace(&mut self.reached_in[state as usize], self.round) != self.round;
            if !is_new || state == goal {
                continue;
            }
            for edge in graph.leaving(state) {
                steps += 1;
                match (edge.label, character) {
                    (Label::Empty, _) => self.pending.push(edge.to),
                    (Label::Constraint(constraint), _) if self.holds(constraint, at) => self.pending.push(edge.to),
                    (Label::Character(wanted), Some(found)) if wanted == found => self.following.push(edge.to),
                    (Label::Class(index), Some(found)) if program.sets[index as usize].contains(found) => {
                        self.following.push(edge.to)
                    }
                    _ => {}
                }
            }
        }
        std::mem::swap(&mut self.pending, &mut self.following);
        self.spend(steps)?;
        Ok(self.reached_in[goal as usize] == self.round)
    }

    fn holds(&self, constraint: Constraint, at: usize) -> bool {
        let (before, after) = self.text.split_at(at);
        let in_words = || (before.ends_with(is_word_character), after.starts_with(is_word_character));
        match constraint {
            Constraint::TextStart => before.is_empty(),
            Constraint::TextEnd => after.is_empty(),
            Constraint::LineStart => before.is_empty() || before.ends_with('\n'),
            Constraint::LineEnd => after.is_empty() || after.starts_with('\n'),
            Constraint::WordStart => in_words() == (false, true),
            Constraint::WordEnd => in_words() == (true, false),
            Constraint::WordBoundary => matches!(in_words(), (false, true) | (true, false)),
            Constraint::NoWordBoundary => matches!(in_words(), (false, false) | (true, true)),
            Constraint::Around(index) => {
                self.around[index as usize].contains(at) != self.program.look_arounds[index as usize].is_negated
            }
        }
    }
}

pub fn too_many_steps() -> Error {
    err!(PROGRAM_LIMIT_EXCEEDED, "the regular expression takes too many steps on this text")
        .with_hint("Simplify the pattern, or apply it to shorter pieces of the text.")
}
