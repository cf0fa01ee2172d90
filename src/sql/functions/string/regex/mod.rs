//! PostgreSQL's regular expressions.
//!
//! They choose among the ways to match otherwise than Perl's do. Of the matches that begin earliest, the longest is
//! taken, or the shortest if the pattern's first quantifier is not greedy. Only then is that span divided among the
//! pattern's parts, from left to right, each part taking the most or the least that leaves the rest a match.
//!
//! `syntax` parses a pattern, and `program` makes of it one automaton in which every part has its own entry and
//! exit. `scan` runs a part forward or backward over the text, and `search` and `captures` build on that. Whether
//! and where a match begins does not depend on any preference, so `locator` leaves that to regex-automata, which is
//! much faster. One scan of the text finds all the places where a look-around holds. Only `references` backtracks, for
//! patterns with back-references. A call that takes too many steps is refused.

mod captures;
mod classes;
mod escapes;
mod functions;
mod locator;
mod program;
mod references;
mod scan;
mod search;
mod syntax;

pub(super) use functions::register;

use henge_base::{Error, Result, err};
use locator::Locator;
use program::Program;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

const CACHED_PATTERNS: usize = 32;

thread_local! {
    /// Patterns, flags and what they compile to, newest first.
    static CACHE: RefCell<VecDeque<(String, Flags, Rc<Regex>)>> = RefCell::default();
}

fn invalid(reason: &str) -> Error {
    err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}")
}

fn too_complex() -> Error {
    invalid("regular expression is too complex")
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Flags {
    ignores_case: bool,
    /// White space and `#` comments in the pattern mean nothing.
    is_expanded: bool,
    is_literal: bool,
    /// `.` and `[^a]` do not match a newline.
    stops_at_newline: bool,
    /// `^` and `$` match at the ends of every line.
    anchors_at_newline: bool,
}

impl Flags {
    /// Whether the letter is that of a flag.
    fn set(&mut self, letter: char) -> Result<bool> {
        match letter {
            'i' | 'c' => self.ignores_case = letter == 'i',
            'x' | 't' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'n' | 'm' | 'p' | 'w' | 's' => {
                self.stops_at_newline = "nmp".contains(letter);
                self.anchors_at_newline = "nmw".contains(letter);
            }
            'b' | 'e' => return Err(Error::unsupported(format_args!("the regular expression option \"{letter}\""))),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

struct Regex {
    program: Program,
    /// `None` if the pattern is too large for it, or has what it lacks.
    locator: Option<Locator>,
}

impl Regex {
    fn cached(pattern: &str, flags: Flags) -> Result<Rc<Self>> {
        CACHE.with_borrow_mut(|cache| {
            if let Some((.., regex)) = cache.iter().find(|cached| cached.0 == pattern && cached.1 == flags) {
                return Ok(regex.clone());
            }
            let parsed = syntax::parse(pattern, flags)?;
            let regex = Rc::new(Self { program: Program::new(&parsed)?, locator: Locator::new(&parsed) });
            cache.truncate(CACHED_PATTERNS - 1);
            cache.push_front((pattern.to_owned(), flags, regex.clone()));
            Ok(regex)
        })
    }
}
