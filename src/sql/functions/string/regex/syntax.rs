//! The grammar of what PostgreSQL's manual calls advanced regular expressions.

use super::classes;
use super::escapes::{self, Escape};
use super::{Flags, invalid, too_complex};
use henge_base::{Error, Result};
use regex_syntax::hir::ClassUnicode;
use std::collections::BTreeMap;
use std::rc::Rc;

const PATTERN_BYTES_MAX: usize = 256 << 10;
const DEPTH_MAX: usize = 100;
const BOUND_MAX: u32 = 255;

pub struct Pattern {
    pub root: Node,
    pub classes: Vec<ClassUnicode>,
    pub group_count: usize,
    /// One that is within another comes before it.
    pub look_arounds: Vec<LookAround<Node>>,
    pub has_references: bool,
    pub ignores_case: bool,
}

/// `(?=body)`, `(?!body)`, `(?<=body)` or `(?<!body)`.
pub struct LookAround<Body> {
    pub body: Body,
    pub is_behind: bool,
    pub is_negated: bool,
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
    /// A back-reference to a group, and a node that matches whatever that group can have captured.
    Reference(usize, Rc<Node>),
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
    /// An index into the pattern's look-arounds.
    Around(u32),
}

pub fn parse(pattern: &str, flags: Flags) -> Result<Pattern> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(too_complex());
    }
    let may_refer = pattern.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9']));
    let mut parser = Parser {
        rest: pattern,
        flags,
        classes: Vec::new(),
        class_ranges: 0,
        group_count: 0,
        look_arounds: Vec::new(),
        is_looking_around: false,
        closed_groups: BTreeMap::new(),
        has_references: false,
        may_refer,
    };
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
        look_arounds: parser.look_arounds,
        has_references: parser.has_references,
        ignores_case: parser.flags.ignores_case,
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
    look_arounds: Vec<LookAround<Node>>,
    /// Within a look-around, parentheses capture nothing.
    is_looking_around: bool,
    /// What a reference to each group that has ended may match. It is kept only if the pattern may have a reference.
    closed_groups: BTreeMap<usize, Rc<Node>>,
    may_refer: bool,
    has_references: bool,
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
                Escape::BackReference(number) => {
                    let group = self.closed_groups.get(&number).filter(|_| !self.is_looking_around);
                    self.has_references = true;
                    Ok(Node::Reference(number, group.ok_or_else(|| invalid("invalid backreference number"))?.clone()))
                }
            },
            character => self.character(character),
        }
    }

    fn group(&mut self, depth: usize) -> Result<Node> {
        if depth > DEPTH_MAX {
            return Err(too_complex());
        }
        if let Some(start) = ["?=", "?!", "?<=", "?<!"].into_iter().find(|start| self.eat(start)) {
            let was_looking_around = std::mem::replace(&mut self.is_looking_around, true);
            let body = self.group_body(None, depth)?;
            self.is_looking_around = was_looking_around;
            self.look_arounds.push(LookAround {
                body,
                is_behind: start.contains('<'),
                is_negated: start.contains('!'),
            });
            return Ok(Node::Constraint(Constraint::Around(self.look_arounds.len() as u32 - 1)));
        }

        let captures = !self.eat("?:") && !self.is_looking_around;
        self.group_count += usize::from(captures);
        let number = captures.then_some(self.group_count);
        let group = self.group_body(number, depth)?;
        if let (Some(number), true) = (number, self.may_refer) {
            let loosened = self.loosened(&group)?;
            self.closed_groups.insert(number, Rc::new(loosened));
        }
        Ok(group)
    }

    fn group_body(&mut self, number: Option<usize>, depth: usize) -> Result<Node> {
        let branches = self.branches(depth)?;
        if self.eat(")") { Ok(Node::Group { number, branches }) } else { Err(unbalanced()) }
    }

    /// A node that matches the same texts and perhaps others, wherever they stand, and captures nothing.
    fn loosened(&mut self, node: &Node) -> Result<Node> {
        // Nested groups are copied once for each level, which this bounds.
        self.class_ranges += 1;
        if self.class_ranges > classes::RANGES_MAX {
            return Err(too_complex());
        }
        Ok(match node {
            Node::Character(character) => Node::Character(*character),
            Node::Class(index) => Node::Class(*index),
            Node::Constraint(_) => Node::Group { number: None, branches: vec![Vec::new()] },
            Node::Repeat(body, quantifier) => Node::Repeat(Box::new(self.loosened(body)?), *quantifier),
            Node::Group { branches, .. } => {
                let branches = branches.iter().map(|branch| branch.iter().map(|it| self.loosened(it)).collect());
                Node::Group { number: None, branches: branches.collect::<Result<_>>()? }
            }
            Node::Reference(..) => {
                let anything = self.class(classes::complement(ClassUnicode::empty(), Flags::default()))?;
                Node::Repeat(Box::new(anything), Quantifier { min: 0, max: None, preference: None })
            }
        })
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
