//! `tsvector`: the distinct words of a document, each with the places where it occurs.

use super::{check_word, eat, quoted, take_bytes, take_number, take_terminated, take_word};
use crate::binary::malformed;
use crate::types::Datum;
use crate::{Base, DataType, TextContext};
use henge_base::{Result, err};
use std::cmp::Reverse;

const POSITIONS_MAX: usize = 256;
const VECTOR_BYTES_MAX: usize = (1 << 20) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Counted from 1.
    pub place: u16,
    /// From 0, which is written `D`, to 3, which is `A`.
    pub weight: u8,
}

impl Position {
    pub const PLACE_MAX: u16 = (1 << 14) - 1;

    /// Places beyond the last are all the last.
    pub fn at(place: usize) -> Self {
        Self { place: place.min(Self::PLACE_MAX.into()) as u16, weight: 0 }
    }

    pub fn weight_named(letter: char) -> Option<u8> {
        "DCBA".find(letter.to_ascii_uppercase()).map(|weight| weight as u8)
    }

    pub fn weight_name(weight: u8) -> char {
        char::from(b'D' - weight)
    }
}

#[derive(Clone, Debug)]
pub struct Lexeme {
    pub word: String,
    /// Ascending. A stripped lexeme has none.
    pub positions: Vec<Position>,
}

/// Its lexemes are sorted by their bytes.
#[derive(Clone, Debug, Default)]
pub struct TsVector(Vec<Lexeme>);

impl TsVector {
    /// Merges repeated words. Of two positions in one place, the weightier stays.
    pub fn new(mut lexemes: Vec<Lexeme>) -> Result<Self> {
        lexemes.sort_by(|left, right| left.word.cmp(&right.word));
        lexemes.dedup_by(|later, earlier| {
            let is_same = later.word == earlier.word;
            if is_same {
                earlier.positions.append(&mut later.positions);
            }
            is_same
        });
        for Lexeme { word, positions } in &mut lexemes {
            check_word(word)?;
            positions.sort_by_key(|position| (position.place, Reverse(position.weight)));
            positions.dedup_by_key(|position| position.place);
            positions.truncate(POSITIONS_MAX);
        }

        let vector = Self(lexemes);
        match vector.packed_bytes() {
            bytes if bytes > VECTOR_BYTES_MAX => Err(err!(
                PROGRAM_LIMIT_EXCEEDED,
                "string is too long for tsvector ({bytes} bytes, max {VECTOR_BYTES_MAX} bytes)"
            )),
            _ => Ok(vector),
        }
    }

    pub fn lexemes(&self) -> &[Lexeme] {
        &self.0
    }

    /// The lexeme that is `word`, or all those that begin with it.
    pub fn find(&self, word: &str, is_prefix: bool) -> &[Lexeme] {
        let later = &self.0[self.0.partition_point(|lexeme| lexeme.word.as_str() < word)..];
        &later[..later.partition_point(|it| if is_prefix { it.word.starts_with(word) } else { it.word == word })]
    }

    /// The room that PostgreSQL gives the words and positions, by which it both limits and orders vectors.
    fn packed_bytes(&self) -> usize {
        self.0.iter().fold(0, |bytes, lexeme| match lexeme.positions.len() {
            0 => bytes + lexeme.word.len(),
            count => (bytes + lexeme.word.len()).next_multiple_of(2) + 2 + 2 * count,
        })
    }
}

/// Reads `word` or `word:1,2A`.
fn take_lexeme(rest: &mut &str) -> Option<Lexeme> {
    let mut lexeme = Lexeme { word: take_word(rest, |_| false)?, positions: Vec::new() };
    while eat(rest, if lexeme.positions.is_empty() { ":" } else { "," }) {
        let mut position = Position::at(take_number(rest).filter(|place| *place > 0)?);
        let (marks, after) = rest.split_at(rest.find(|it: char| it == ',' || it.is_whitespace()).unwrap_or(rest.len()));
        *rest = after;
        for mark in marks.chars().filter(|mark| !mark.is_ascii_digit()) {
            let weight = if mark == '*' { Some(3) } else { Position::weight_named(mark) };
            position.weight = weight.filter(|_| position.weight == 0)?;
        }
        lexeme.positions.push(position);
    }
    Some(lexeme)
}

impl Datum for TsVector {
    fn base(&self) -> Base {
        Base::TsVector
    }

    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        let (mut rest, mut lexemes) = (text.trim_start(), Vec::new());
        while !rest.is_empty() {
            lexemes.push(
                take_lexeme(&mut rest).ok_or_else(|| err!(SYNTAX_ERROR, "syntax error in tsvector: \"{text}\""))?,
            );
            rest = rest.trim_start();
        }
        Self::new(lexemes)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        let position = |it: &Position| match it.weight {
            0 => it.place.to_string(),
            weight => format!("{}{}", it.place, Position::weight_name(weight)),
        };
        let lexemes = self.0.iter().map(|Lexeme { word, positions }| match positions.is_empty() {
            true => quoted(word),
            false => format!("{}:{}", quoted(word), Vec::from_iter(positions.iter().map(position)).join(",")),
        });
        Vec::from_iter(lexemes).join(" ")
    }

    fn from_binary(mut bytes: &[u8], _: DataType) -> Result<Self> {
        let (rest, mut lexemes) = (&mut bytes, Vec::new());
        for _ in 0..u32::from_be_bytes(take_bytes(rest)?) {
            let mut lexeme = Lexeme { word: take_terminated(rest)?, positions: Vec::new() };
            for _ in 0..u16::from_be_bytes(take_bytes(rest)?) {
                let packed = u16::from_be_bytes(take_bytes(rest)?);
                let place = Some(packed & Position::PLACE_MAX).filter(|place| *place > 0).ok_or_else(malformed)?;
                lexeme.positions.push(Position { place, weight: (packed >> 14) as u8 });
            }
            lexemes.push(lexeme);
        }
        if rest.is_empty() { Self::new(lexemes) } else { Err(malformed()) }
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend((self.0.len() as u32).to_be_bytes());
        for Lexeme { word, positions } in &self.0 {
            out.extend(word.bytes().chain([0]).chain((positions.len() as u16).to_be_bytes()));
            out.extend(positions.iter().flat_map(|it| (u16::from(it.weight) << 14 | it.place).to_be_bytes()));
        }
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend(((4 * self.0.len() + self.packed_bytes()) as u32).to_be_bytes());
        out.extend((self.0.len() as u32).to_be_bytes());
        for Lexeme { word, positions } in &self.0 {
            out.push(positions.is_empty().into());
            out.extend(word.bytes().chain([0]).chain((!(positions.len() as u16)).to_be_bytes()));
            out.extend(positions.iter().flat_map(|it| (!(it.place << 2 | u16::from(it.weight))).to_be_bytes()));
        }
    }
}
