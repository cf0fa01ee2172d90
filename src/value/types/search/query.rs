//! `tsquery`: words, joined by Boolean operators and by their distances from each other.

use super::{Position, check_word, query_text, take_bytes, take_terminated};
use crate::binary::malformed;
use crate::types::Datum;
use crate::{Base, DataType, TextContext};
use henge_base::{Result, err};

/// Bounds the recursion of everything that walks a query.
const DEPTH_MAX: usize = 1000;
const NODES_MAX: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub word: String,
    /// Bit `n` admits the positions of weight `n`. With none set, all are admitted.
    pub weights: u8,
    pub is_prefix: bool,
}

impl Term {
    pub fn admits(&self, position: Position) -> bool {
        self.weights == 0 || self.weights & (1 << position.weight) != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    /// The right operand begins so many places after the left one ends.
    FollowedBy(u16),
}

impl Operator {
    const DISTANCE_MAX: usize = 1 << 14;

    pub fn followed_by(distance: usize) -> Result<Self> {
        let most = Self::DISTANCE_MAX;
        if distance > most {
            return Err(err!(INVALID_PARAMETER_VALUE, "distance in phrase operator must be between zero and {most}"));
        }
        Ok(Self::FollowedBy(distance as u16))
    }

    /// Its number in the binary form.
    fn code(self) -> u8 {
        match self {
            Self::And => 2,
            Self::Or => 3,
            Self::FollowedBy(_) => 4,
        }
    }
}

/// Make the last two with `negate` and `join`, which keep the counts that they carry.
#[derive(Clone, Debug)]
pub enum Query {
    Term(Term),
    Not { operand: Box<Query>, size: Size },
    Join { operator: Operator, left: Box<Query>, right: Box<Query>, size: Size },
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    depth: usize,
    nodes: usize,
}

impl Size {
    fn above(operands: &[&Query]) -> Result<Self> {
        let depth = 1 + operands.iter().map(|operand| operand.size().depth).max().unwrap_or(0);
        let nodes = 1 + operands.iter().map(|operand| operand.nodes()).sum::<usize>();
        if depth > DEPTH_MAX || nodes > NODES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a tsquery may have {NODES_MAX} parts, nested {DEPTH_MAX} deep"));
        }
        Ok(Self { depth, nodes })
    }
}

impl Query {
    pub fn term(term: Term) -> Result<Self> {
        check_word(&term.word).map(|()| Self::Term(term))
    }

    pub fn negate(self) -> Result<Self> {
        Ok(Self::Not { size: Size::above(&[&self])?, operand: Box::new(self) })
    }

    pub fn join(self, operator: Operator, right: Self) -> Result<Self> {
        Ok(Self::Join { size: Size::above(&[&self, &right])?, operator, left: Box::new(self), right: Box::new(right) })
    }

    /// A missing operand leaves the other as it is.
    pub fn join_any(left: Option<Self>, operator: Operator, right: Option<Self>) -> Result<Option<Self>> {
        match (left, right) {
            (Some(left), Some(right)) => left.join(operator, right).map(Some),
            (left, right) => Ok(left.or(right)),
        }
    }

    fn size(&self) -> Size {
        match self {
            Self::Term(_) => Size { depth: 1, nodes: 1 },
            Self::Not { size, .. } | Self::Join { size, .. } => *size,
        }
    }

    pub fn nodes(&self) -> usize {
        self.size().nodes
    }

    /// Each operator before its operands, and the right one of those first, as the binary form has them.
    fn parts(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            unvisited.pop().inspect(|part| match *part {
                Self::Term(_) => {}
                Self::Not { operand, .. } => unvisited.push(operand),
                Self::Join { left, right, .. } => unvisited.extend([&**left, &**right]),
            })
        })
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.parts().filter_map(|part| if let Self::Term(term) = part { Some(term) } else { None })
    }
}

/// One that has no words matches nothing.
#[derive(Clone, Debug, Default)]
pub struct TsQuery(pub Option<Query>);

/// One part of the binary form.
enum Item {
    Term(Term),
    Not,
    Join(Operator),
}

fn take_item(rest: &mut &[u8]) -> Result<Item> {
    Ok(match take_bytes(rest)? {
        [1, weights @ 0..16] => {
            let is_prefix = take_bytes(rest)? != [0];
            Item::Term(Term { weights, is_prefix, word: take_terminated(rest)? })
        }
        [2, 1] => Item::Not,
        [2, 2] => Item::Join(Operator::And),
        [2, 3] => Item::Join(Operator::Or),
        [2, 4] => Item::Join(Operator::followed_by(u16::from_be_bytes(take_bytes(rest)?).into())?),
        _ => return Err(malformed()),
    })
}

impl Datum for TsQuery {
    fn base(&self) -> Base {
        Base::TsQuery
    }

    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        query_text::parse(text).map(Self)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        let mut text = String::new();
        self.0.iter().for_each(|query| query_text::print(query, 0, &mut text));
        text
    }

    fn from_binary(mut bytes: &[u8], _: DataType) -> Result<Self> {
        let count = u32::from_be_bytes(take_bytes(&mut bytes)?);
        let items: Vec<Item> = (0..count).map(|_| take_item(&mut bytes)).collect::<Result<_>>()?;

        let mut operands: Vec<Query> = Vec::new();
        for item in items.into_iter().rev() {
            let mut operand = || operands.pop().ok_or_else(malformed);
            let query = match item {
                Item::Term(term) => Query::Term(term),
                Item::Not => operand()?.negate()?,
                Item::Join(operator) => {
                    let right = operand()?;
                    operand()?.join(operator, right)?
                }
            };
            operands.push(query);
        }
        if bytes.is_empty() && operands.len() <= 1 { Ok(Self(operands.pop())) } else { Err(malformed()) }
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend((self.0.as_ref().map_or(0, Query::nodes) as u32).to_be_bytes());
        for part in self.0.iter().flat_map(Query::parts) {
            match part {
                Query::Term(Term { word, weights, is_prefix }) => {
                    out.extend([1, *weights, u8::from(*is_prefix)].into_iter().chain(word.bytes()).chain([0]));
                }
                Query::Not { .. } => out.extend([2, 1]),
                Query::Join { operator, .. } => out.extend([2, operator.code()]),
            }
            if let Query::Join { operator: Operator::FollowedBy(distance), .. } = part {
                out.extend(distance.to_be_bytes());
            }
        }
    }

    /// Smaller queries come first. The binary form, inverted, orders the operators as PostgreSQL does.
    fn write_key(&self, out: &mut Vec<u8>) {
        let word_bytes: usize = self.0.iter().flat_map(Query::terms).map(|term| term.word.len() + 1).sum();
        out.extend((self.0.as_ref().map_or(0, Query::nodes) as u32).to_be_bytes());
        out.extend((word_bytes as u32).to_be_bytes());
        let start = out.len();
        self.write_binary(DataType::TSQUERY, out);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
