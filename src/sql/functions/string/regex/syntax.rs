//! The grammar of what PostgreSQL's manual calls advanced regular expressions.

use super::classes;
use super::escapes::{self, Escape};
use super::{Flags, invalid, too_complex};
use henge_base::{Error, Result};
use regex_syntax::hir::ClassUnicode;

const PATTERN_BYTES_MAX: usize = 256 << 10;
const DEPTH_MAX: usize = 100;
const BOUND_MAX: u32 = 255;

pub struct Pattern {
    pub root: Node,
    pub classes: Vec<ClassUnicode>,
    pub group_count: usize,
}

pub enum Node {
    Character(char),
    /// An index into the pattern's classes.
    Class(usize),
    Constraint(Constraint),
    /// Alternatives, each a sequence. A capturing group has a number, counted from 1.
    Group {
        number: Option<usize>,
        branches: Vec<Vec<Node>>,
    },
    Repeat(Box<Node>, Quantifier),
}

#[derive(Clone, Copy)]
pub struct Quantifier {
    pub min: u32,
    pub max: Option<u32>,
    /// `{m}` has none of its own.
    pub preference: Option<Preference>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    Longest,
    Shortest,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Constraint {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordStart,
    WordEnd,
    WordBoundary,
    NoWordBoundary,
}

pub fn parse(pattern: &str, flags: Flags) -> Result<Pattern> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(too_complex());
    }
    let mut parser = Parser { rest: pattern, flags, classes: Vec::new(), class_ranges: 0, group_count: 0 };
    parser.prefixes()?;
    let branches = if parser.flags.is_literal {
        let literal = std::mem::take(&mut parser.rest);
        vec![literal.chars().map(|character| parser.character(character)).collect::<Result<_>>()?]
    } else {
        parser.branches(0)?
    };
    if !parser.rest.is_empty() {
        return Err(unbalanced());
    }
    Ok(Pattern {
        root: Node::Group { number: None, branches },
        classes: parser.classes,
        group_count: parser.group_count,
    })
}

fn unbalanced() -> Error {
    invalid("parentheses () not balanced")
}

/// Moves past `prefix`, if the text begins with it.
pub fn eat(rest: &mut &str, prefix: &str) -> bool {
    let after = rest.strip_prefix(prefix);
    *rest = after.unwrap_or(rest);
    after.is_some()
}

pub fn next_character(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    classes: Vec<ClassUnicode>,
    class_ranges: usize,
    group_count: usize,
}

impl Parser<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        eat(&mut self.rest, prefix)
    }

    /// `***=` before a literal, and flags such as `(?i)`, which only the start of a pattern may have.
    fn prefixes(&mut self) -> Result<()> {
        if self.flags.is_literal || self.eat("***=") {
            self.flags.is_literal = true;
            return Ok(());
        }
        self.eat("***:");
        let Some(options) = self.rest.strip_prefix("(?").filter(|it| it.starts_with(char::is_alphabetic)) else {
            return Ok(());
        };
        let (letters, rest) = options.split_once(')').ok_or_else(|| invalid("invalid embedded option"))?;
        for letter in letters.chars() {
            if !self.flags.set(letter)? {
                return Err(invalid("invalid embedded option"));
            }
        }
        self.rest = rest;
        Ok(())
    }

    /// Passes over what the expanded syntax ignores.
    fn skip_blanks(&mut self) {
        while self.flags.is_expanded {
            self.rest = self.rest.trim_start();
            if !self.rest.starts_with('#') {
                break;
            }
            self.rest = self.rest.split_once('\n').unwrap_or_default().1;
        }
    }

    fn skip_comments(&mut self) {
        self.skip_blanks();
        while self.eat("(?#") {
            self.rest = self.rest.split_once(')').unwrap_or_default().1;
            self.skip_blanks();
        }
    }

    /// Up to a closing parenthesis or the end.
    fn branches(&mut self, depth: usize) -> Result<Vec<Vec<Node>>> {
        let (mut branches, mut branch) = (Vec::new(), Vec::new());
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                branches.push(branch);
                return Ok(branches);
            }
            if self.eat("|") {
                branches.push(std::mem::take(&mut branch));
                continue;
            }
            if self.quantifier()?.is_some() {
                return Err(invalid("quantifier operand invalid"));
            }

            let atom = self.atom(depth)?;
            self.skip_comments();
            let quantifier = if matches!(atom, Node::Constraint(_)) { None } else { self.quantifier()? };
            branch.push(match quantifier {
                Some(quantifier) => Node::Repeat(Box::new(atom), quantifier),
                None => atom,
            });
        }
    }

    fn atom(&mut self, depth: usize) -> Result<Node> {
        for (spelling, constraint) in [("[[:<:]]", Constraint::WordStart), ("[[:>:]]", Constraint::WordEnd)] {
            if self.eat(spelling) {
                return Ok(Node::Constraint(constraint));
            }
        }
        let by_line = self.flags.anchors_at_newline;
        match next_character(&mut self.rest).expect("an atom is not at the end") {
            '^' => Ok(Node::Constraint(if by_line { Constraint::LineStart } else { Constraint::TextStart })),
            '$' => Ok(Node::Constraint(if by_line { Constraint::LineEnd } else { Constraint::TextEnd })),
            '(' => self.group(depth + 1),
            '.' => self.class(classes::complement(ClassUnicode::empty(), self.flags)),
            '[' => {
                classes::bracket_expression(&mut self.rest, self.flags, self.group_count).and_then(|it| self.class(it))
            }
            '\\' => match escapes::read(&mut self.rest, self.group_count)? {
                Escape::Character(character) => self.character(character),
                Escape::Class(class) => self.class(class),
                Escape::Constraint(constraint) => Ok(Node::Constraint(constraint)),
                Escape::BackReference(number) if number > self.group_count => {
                    Err(invalid("invalid backreference number"))
                }
                Escape::BackReference(_) => Err(Error::unsupported("a back-reference in a regular expression")),
            },
            character => self.character(character),
        }
    }

    fn group(&mut self, depth: usize) -> Result<Node> {
        if depth > DEPTH_MAX {
            return Err(too_complex());
        }
        if ["?=", "?!", "?<=", "?<!"].iter().any(|start| self.rest.starts_with(start)) {
            return Err(Error::unsupported("look-around in a regular expression"));
        }
        let captures = !self.eat("?:");
        self.group_count += usize::from(captures);
        let number = captures.then_some(self.group_count);
        let branches = self.branches(depth)?;
        if self.eat(")") { Ok(Node::Group { number, branches }) } else { Err(unbalanced()) }
    }

    fn character(&mut self, character: char) -> Result<Node> {
        if self.flags.ignores_case {
            self.class(classes::range(character, character, self.flags))
        } else {
            Ok(Node::Character(character))
        }
    }

    fn class(&mut self, class: ClassUnicode) -> Result<Node> {
        self.class_ranges += class.ranges().len();
        if self.class_ranges > classes::RANGES_MAX {
            return Err(too_complex());
        }
        self.classes.push(class);
        Ok(Node::Class(self.classes.len() - 1))
    }

    fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        let before = self.rest;
        let (min, max, is_exact) = match next_character(&mut self.rest) {
            Some('*') => (0, None, false),
            Some('+') => (1, None, false),
            Some('?') => (0, Some(1), false),
            Some('{') if self.is_at_digit() => self.bounds()?,
            _ => {
                self.rest = before;
                return Ok(None);
            }
        };
        let preference = if self.eat("?") { Preference::Shortest } else { Preference::Longest };
        Ok(Some(Quantifier { min, max, preference: (!is_exact).then_some(preference) }))
    }

    fn is_at_digit(&mut self) -> bool {
        self.skip_blanks();
        self.rest.starts_with(|next: char| next.is_ascii_digit())
    }

    /// What follows `{`: the least and the most repetitions, and whether one number gave both.
    fn bounds(&mut self) -> Result<(u32, Option<u32>, bool)> {
        let min = self.count();
        let is_exact = !self.eat(",");
        let max = if is_exact { Some(min) } else { self.is_at_digit().then(|| self.count()) };
        if self.rest.is_empty() {
            return Err(invalid("braces {} not balanced"));
        }
        if !self.eat("}") || !(min..=BOUND_MAX).contains(&max.unwrap_or(min)) {
            return Err(invalid("invalid repetition count(s)"));
        }
        Ok((min, max, is_exact))
    }

    fn count(&mut self) -> u32 {
        let mut count = 0_u32;
        while self.is_at_digit() {
            let digit = next_character(&mut self.rest).and_then(|digit| digit.to_digit(10));
            count = count.saturating_mul(10).saturating_add(digit.unwrap_or(0));
        }
        count
    }
}
