//! Compiles a pattern into an automaton over characters, and a tree of the parts among which a match is divided.
//!
//! No edge within a part leads to its entry or leaves its exit, and no other edge leaves its entry or leads to its
//! exit. So any part can be run by itself, in either direction.

use super::classes;
use super::syntax::{Constraint, LookAround, Node, Pattern, Preference, Quantifier};
use super::too_complex;
use henge_base::Result;
use regex_syntax::hir::ClassUnicode;

const EDGES_MAX: usize = 1 << 18;

pub type State = u32;

#[derive(Clone, Copy)]
pub enum Label {
    Empty,
    Constraint(Constraint),
    Character(char),
    Class(u32),
}

#[derive(Clone, Copy)]
pub struct Edge {
    from: State,
    pub label: Label,
    pub to: State,
}

/// Edges, found by the state that they leave.
pub struct Graph {
    edges: Vec<Edge>,
    /// Where each state's edges begin.
    offsets: Vec<u32>,
}

impl Graph {
    fn new(mut edges: Vec<Edge>, state_count: State) -> Self {
        edges.sort_by_key(|edge| edge.from);
        let offsets = (0..=state_count).map(|state| edges.partition_point(|edge| edge.from < state) as u32).collect();
        Self { edges, offsets }
    }

    #[inline]
    pub fn leaving(&self, state: State) -> &[Edge] {
        &self.edges[self.offsets[state as usize] as usize..self.offsets[state as usize + 1] as usize]
    }
}

pub struct CharacterSet {
    ascii: u128,
    all: ClassUnicode,
}

impl CharacterSet {
    fn new(class: &ClassUnicode) -> Self {
        let ascii = class.iter().take_while(|range| range.start().is_ascii());
        let codes = ascii.flat_map(|range| u32::from(range.start())..=u32::from(range.end()).min(0x7f));
        Self { ascii: codes.fold(0, |bits, code| bits | 1 << code), all: class.clone() }
    }

    #[inline]
    pub fn contains(&self, character: char) -> bool {
        if character.is_ascii() {
            self.ascii >> u32::from(character) & 1 == 1
        } else {
            classes::contains(&self.all, character)
        }
    }
}

pub struct Part {
    pub entry: State,
    pub exit: State,
    pub preference: Preference,
    pub shape: Shape,
}

pub enum Shape {
    /// It holds no group, so it need not be divided.
    Plain,
    Capture(usize, Box<Part>),
    Sequence(Vec<Part>),
    Alternatives(Vec<Part>),
    /// A back-reference to this group.
    Reference(usize),
    /// Only a pattern with back-references has one whose `min` is not 0.
    Iteration {
        body: Box<Part>,
        min: u32,
        max: Option<u32>,
    },
}

pub struct Program {
    pub root: Part,
    pub forward: Graph,
    pub backward: Graph,
    pub sets: Vec<CharacterSet>,
    pub state_count: usize,
    pub group_count: usize,
    pub look_arounds: Vec<LookAround<Part>>,
    pub has_references: bool,
    pub ignores_case: bool,
}

impl Program {
    pub fn new(pattern: &Pattern) -> Result<Self> {
        let mut builder = Builder { edges: Vec::new(), state_count: 2, has_references: pattern.has_references };
        let root = builder.part(&pattern.root, 0, 1)?;
        let mut look_arounds = Vec::new();
        for LookAround { body, is_behind, is_negated } in &pattern.look_arounds {
            look_arounds.push(LookAround {
                body: builder.apart(body)?,
                is_behind: *is_behind,
                is_negated: *is_negated,
            });
        }

        let Builder { edges, state_count, .. } = builder;
        let reversed = edges.iter().map(|edge| Edge { from: edge.to, to: edge.from, ..*edge }).collect();
        Ok(Self {
            root,
            forward: Graph::new(edges, state_count),
            backward: Graph::new(reversed, state_count),
            sets: pattern.classes.iter().map(CharacterSet::new).collect(),
            state_count: state_count as usize,
            group_count: pattern.group_count,
            look_arounds,
            has_references: pattern.has_references,
            ignores_case: pattern.ignores_case,
        })
    }

    /// The most steps that one character of text can cost a scan.
    pub fn size(&self) -> u64 {
        self.forward.edges.len() as u64
    }
}

/// What decides how a node is divided into parts.
#[derive(Clone, Copy, Default)]
struct Traits {
    /// That of its first quantifier. Alternatives prefer the longest.
    preference: Option<Preference>,
    /// It holds both preferences.
    is_mixed: bool,
    /// It holds a capturing group, or a reference to one.
    has_captures: bool,
}

impl Traits {
    fn of(node: &Node) -> Self {
        match node {
            Node::Character(_) | Node::Class(_) | Node::Constraint(_) => Self::default(),
            Node::Reference(..) => Self { has_captures: true, ..Self::default() },
            Node::Repeat(_, Quantifier { max: Some(0), .. }) => Self::default(),
            Node::Repeat(body, quantifier) => {
                Self { preference: quantifier.preference, ..Self::default() }.then(Self::of(body))
            }
            Node::Group { number, branches } => {
                let preference = (branches.len() > 1).then_some(Preference::Longest);
                let own = Self { preference, is_mixed: false, has_captures: number.is_some() };
                branches.iter().map(|branch| Self::of_all(branch)).fold(own, Self::then)
            }
        }
    }

    fn of_all(nodes: &[Node]) -> Self {
        nodes.iter().map(Self::of).fold(Self::default(), Self::then)
    }

    fn then(self, next: Self) -> Self {
        let conflicts = self.preference.zip(next.preference).is_some_and(|(first, second)| first != second);
        Self {
            preference: self.preference.or(next.preference),
            is_mixed: self.is_mixed || next.is_mixed || conflicts,
            has_captures: self.has_captures || next.has_captures,
        }
    }

    fn part(self, entry: State, exit: State, shape: Shape) -> Part {
        Part { entry, exit, preference: self.preference.unwrap_or(Preference::Longest), shape }
    }
}

/// Each method joins `from` to `to`.
struct Builder {
    edges: Vec<Edge>,
    state_count: State,
    has_references: bool,
}

impl Builder {
    fn state(&mut self) -> State {
        self.state_count += 1;
        self.state_count - 1
    }

    fn edge(&mut self, from: State, label: Label, to: State) -> Result<()> {
        self.edges.push(Edge { from, label, to });
        if self.edges.len() > EDGES_MAX { Err(too_complex()) } else { Ok(()) }
    }

    /// A new entry and exit, which nothing else shares.
    fn enclose(&mut self, from: State, to: State) -> Result<(State, State)> {
        let (entry, exit) = (self.state(), self.state());
        self.edge(from, Label::Empty, entry)?;
        self.edge(exit, Label::Empty, to)?;
        Ok((entry, exit))
    }

    /// A part that no edge leads to, which is only ever run by itself.
    fn apart(&mut self, node: &Node) -> Result<Part> {
        let (entry, exit) = (self.state(), self.state());
        self.part(node, entry, exit)
    }

    /// Adds a node's edges, and keeps no record of its parts.
    fn node(&mut self, node: &Node, from: State, to: State) -> Result<()> {
        match node {
            Node::Character(character) => self.edge(from, Label::Character(*character), to),
            Node::Class(index) => self.edge(from, Label::Class(*index as u32), to),
            Node::Constraint(constraint) => self.edge(from, Label::Constraint(*constraint), to),
            Node::Reference(_, like_group) => self.node(like_group, from, to),
            Node::Group { branches, .. } => branches.iter().try_for_each(|branch| self.nodes(branch, from, to)),
            Node::Repeat(body, quantifier) => self.repeat(body, quantifier.min, quantifier.max, from, to),
        }
    }

    fn nodes(&mut self, nodes: &[Node], mut from: State, to: State) -> Result<()> {
        let Some((last, others)) = nodes.split_last() else { return self.edge(from, Label::Empty, to) };
        for node in others {
            let next = self.state();
            self.node(node, from, next)?;
            from = next;
        }
        self.node(last, from, to)
    }

    fn repeat(&mut self, body: &Node, min: u32, max: Option<u32>, mut from: State, to: State) -> Result<()> {
        // Without a most, the last copy loops.
        for copy in 0..max.unwrap_or(min.saturating_sub(1)) {
            if copy >= min {
                self.edge(from, Label::Empty, to)?;
            }
            let next = self.state();
            self.node(body, from, next)?;
            from = next;
        }
        if max.is_some() || min == 0 {
            self.edge(from, Label::Empty, to)?;
        }
        if max.is_none() {
            let (entry, exit) = self.enclose(from, to)?;
            self.node(body, entry, exit)?;
            self.edge(exit, Label::Empty, entry)?;
        }
        Ok(())
    }

    /// Adds a node's edges, and says how to find its groups.
    fn part(&mut self, node: &Node, from: State, to: State) -> Result<Part> {
        let traits = Traits::of(node);
        let shape = match node {
            Node::Group { number, branches } if traits.has_captures => {
                let mut alternatives = Vec::new();
                for branch in branches {
                    let (entry, exit) = self.enclose(from, to)?;
                    alternatives.push(self.sequence(branch, entry, exit)?);
                }
                match (number, Shape::Alternatives(alternatives)) {
                    (Some(number), shape) => Shape::Capture(*number, Box::new(traits.part(from, to, shape))),
                    (None, shape) => shape,
                }
            }
            Node::Reference(number, _) => self.node(node, from, to).map(|()| Shape::Reference(*number))?,
            // Every repetition has to be tested, and not only the last.
            Node::Repeat(body, Quantifier { min, max, .. }) if traits.has_captures && self.has_references => {
                self.node(node, from, to)?;
                Shape::Iteration { body: Box::new(self.apart(body)?), min: *min, max: *max }
            }
            // The groups are those of the last repetition, which gets what the earlier ones together leave.
            Node::Repeat(body, Quantifier { min: min @ 1.., max, .. }) if traits.has_captures => {
                let middle = self.state();
                self.repeat(body, min - 1, max.map(|max| max - 1), from, middle)?;
                Shape::Sequence(vec![traits.part(from, middle, Shape::Plain), self.part(body, middle, to)?])
            }
            Node::Repeat(body, Quantifier { max, .. }) if traits.has_captures => {
                let (entry, exit, after) = (self.state(), self.state(), self.state());
                self.edge(from, Label::Empty, to)?;
                self.edge(from, Label::Empty, entry)?;
                self.edge(exit, Label::Empty, after)?;
                match max {
                    Some(max) => self.repeat(body, 0, Some(max - 1), after, to)?,
                    None => [entry, to].into_iter().try_for_each(|next| self.edge(after, Label::Empty, next))?,
                }
                Shape::Iteration { body: Box::new(self.part(body, entry, exit)?), min: 0, max: *max }
            }
            _ => {
                self.node(node, from, to)?;
                Shape::Plain
            }
        };
        Ok(traits.part(from, to, shape))
    }

    fn sequence(&mut self, nodes: &[Node], from: State, to: State) -> Result<Part> {
        let (runs, mut parts, mut entry) = (runs(nodes), Vec::new(), from);
        for (index, run) in runs.iter().enumerate() {
            let exit = if index + 1 == runs.len() { to } else { self.state() };
            parts.push(match run {
                [only] => self.part(only, entry, exit)?,
                _ => {
                    self.nodes(run, entry, exit)?;
                    Traits::of_all(run).part(entry, exit, Shape::Plain)
                }
            });
            entry = exit;
        }
        Ok(Traits::of_all(nodes).part(from, to, Shape::Sequence(parts)))
    }
}

/// Neighbours that capture nothing and agree in their preference are one part, as they are in PostgreSQL. A node
/// that cannot join the run before it is a part by itself.
fn runs(nodes: &[Node]) -> Vec<&[Node]> {
    let (mut runs, mut start, mut traits) = (Vec::new(), 0, Traits::default());
    for (index, node) in nodes.iter().enumerate() {
        traits = traits.then(Traits::of(node));
        if traits.is_mixed || traits.has_captures {
            runs.extend((start < index).then(|| &nodes[start..index]));
            runs.push(&nodes[index..=index]);
            (start, traits) = (index + 1, Traits::default());
        }
    }
    if start < nodes.len() || nodes.is_empty() {
        runs.push(&nodes[start..]);
    }
    runs
}
