//! Finds where the earliest match begins, with regex-automata's DFAs and searches for literals.

use super::syntax::{Constraint, Node, Pattern};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Class, Hir, Look, Repetition};

const AUTOMATON_BYTES_MAX: usize = 2 << 20;

pub struct Locator {
    regex: meta::Regex,
    /// Beyond ASCII, regex-automata has another idea than PostgreSQL of what belongs to a word.
    needs_ascii: bool,
}

impl Locator {
    pub fn new(pattern: &Pattern) -> Option<Self> {
        if pattern.has_references || !pattern.look_arounds.is_empty() {
            return None;
        }
        let hir = translate(&pattern.root, pattern);
        let config =
            meta::Config::new().which_captures(WhichCaptures::Implicit).nfa_size_limit(Some(AUTOMATON_BYTES_MAX));
        let regex = meta::Builder::new().configure(config).build_from_hir(&hir).ok()?;
        Some(Self { regex, needs_ascii: hir.properties().look_set().contains_word() })
    }

    pub fn can_search(&self, text: &str) -> bool {
        !self.needs_ascii || text.is_ascii()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    /// Constraints still see the text before `from`.
    pub fn first_start(&self, text: &str, from: usize) -> Option<usize> {
        self.regex.find(Input::new(text).range(from..)).map(|found| found.start())
    }
}

fn translate(node: &Node, pattern: &Pattern) -> Hir {
    match node {
        Node::Character(character) => Hir::literal(character.to_string().into_bytes()),
        Node::Class(index) => Hir::class(Class::Unicode(pattern.classes[*index].clone())),
        Node::Reference(..) => unreachable!("a pattern with a back-reference has no locator"),
        Node::Constraint(constraint) => Hir::look(match constraint {
            Constraint::Around(_) => unreachable!("a pattern with a look-around has no locator"),
            Constraint::TextStart => Look::Start,
            Constraint::TextEnd => Look::End,
            Constraint::LineStart => Look::StartLF,
            Constraint::LineEnd => Look::EndLF,
            Constraint::WordStart => Look::WordStartAscii,
            Constraint::WordEnd => Look::WordEndAscii,
            Constraint::WordBoundary => Look::WordAscii,
            Constraint::NoWordBoundary => Look::WordAsciiNegate,
        }),
        Node::Group { branches, .. } => {
            let sequence = |branch: &Vec<Node>| Hir::concat(branch.iter().map(|it| translate(it, pattern)).collect());
            Hir::alternation(branches.iter().map(sequence).collect())
        }
        // Only the start is wanted, and a match that is not greedy is found sooner.
        Node::Repeat(body, quantifier) => Hir::repetition(Repetition {
            min: quantifier.min,
            max: quantifier.max,
            greedy: false,
            sub: Box::new(translate(body, pattern)),
        }),
    }
}
