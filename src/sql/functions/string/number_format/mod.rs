//! Formats such as `FM9,999.00`, for `to_char` and `to_number`, in the C locale.

mod read;
mod write;

use crate::functions::datetime::{take_literal, take_word};
use crate::functions::registry::Registry;
use henge_base::{Result, err};

pub(super) fn register(registry: &mut Registry) {
    let signatures = [
        "to_char(int4, text) text",
        "to_char(int8, text) text",
        "to_char(numeric, text) text",
        "to_char(float4, text) text",
        "to_char(float8, text) text",
    ];
    registry.scalars(&signatures, write::to_char);
    registry.scalar("to_number(text, text) numeric", read::to_number);
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Nine,
    Zero,
    Point,
    Comma,
    Currency,
    /// `S`, which clings to the digits.
    Sign,
    Minus,
    Plus,
    PlusOrMinus,
    Brackets,
    Ordinal,
    Roman,
    /// `V`, which moves the point right by as many places as follow it.
    Shift,
    Exponent,
    /// `FM`, which leaves out padding.
    Compact,
    /// One that PostgreSQL reserves, and gives no effect.
    Reserved,
    Literal(char),
}

/// Each comes before those that it begins with.
const PATTERNS: [(&str, Item); 20] = [
    ("9", Item::Nine),
    ("0", Item::Zero),
    (".", Item::Point),
    ("D", Item::Point),
    (",", Item::Comma),
    ("G", Item::Comma),
    ("L", Item::Currency),
    ("SG", Item::PlusOrMinus),
    ("SP", Item::Reserved),
    ("S", Item::Sign),
    ("MI", Item::Minus),
    ("PL", Item::Plus),
    ("PR", Item::Brackets),
    ("TH", Item::Ordinal),
    ("RN", Item::Roman),
    ("V", Item::Shift),
    ("EEEE", Item::Exponent),
    ("FM", Item::Compact),
    ("B", Item::Reserved),
    ("C", Item::Reserved),
];

#[derive(Default)]
struct Format {
    /// Each with whether it was written in capitals.
    items: Vec<(Item, bool)>,
    /// The kinds of item that occur, literals aside.
    kinds: Vec<Item>,
    /// The digits before the point, after it, and after `V`.
    whole_places: usize,
    fraction_places: usize,
    shifted_places: usize,
    /// The place of the first `0` before the point, from which leading zeros are shown.
    first_zero: Option<usize>,
    /// How many places there are up to the last `0`, which `FM` keeps.
    places_to_last_zero: usize,
    /// How many places precede `S`, if it stands before the point.
    places_before_sign: Option<usize>,
}

impl Format {
    fn parse(mut rest: &str) -> Result<Self> {
        const LENGTH_MAX: usize = 4096;
        if rest.len() > LENGTH_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a number format may be at most {LENGTH_MAX} bytes long"));
        }
        let mut format = Self::default();
        while !rest.is_empty() {
            let found =
                PATTERNS.iter().find_map(|(pattern, item)| Some((*item, take_word(&mut rest, pattern)? == *pattern)));
            match found {
                Some((item, is_upper)) => format.add(item, is_upper)?,
                None => format.items.extend(take_literal(&mut rest).chars().map(|each| (Item::Literal(each), false))),
            }
        }
        Ok(format)
    }

    fn has(&self, item: Item) -> bool {
        self.kinds.contains(&item)
    }

    fn has_any(&self, items: &[Item]) -> bool {
        items.iter().any(|item| self.has(*item))
    }

    /// Why the item may not follow those before it.
    fn conflict(&self, item: Item) -> Option<&'static str> {
        use Item::*;
        let has_sign = self.has_any(&[Sign, Minus, Plus, PlusOrMinus]);
        let (conflicts, reason) = match item {
            _ if self.has(Exponent) => (true, "\"EEEE\" must be the last pattern used"),
            Nine | Zero => (self.has(Brackets), "digits must be ahead of \"PR\""),
            Point if self.has(Point) => (true, "multiple decimal points"),
            Point | Shift => {
                (self.has(if item == Point { Shift } else { Point }), "cannot use \"V\" and decimal point together")
            }
            Sign => (has_sign || self.has(Brackets), "cannot use \"S\" and another sign together"),
            Minus | Plus | PlusOrMinus => (self.has(Sign), "cannot use \"S\" and another sign together"),
            Brackets => (has_sign, "cannot use \"PR\" and another sign together"),
            Exponent => (
                has_sign || self.has_any(&[Compact, Brackets, Roman, Shift]),
                "\"EEEE\" is incompatible with other formats",
            ),
            _ => return None,
        };
        conflicts.then_some(reason)
    }

    fn add(&mut self, item: Item, is_upper: bool) -> Result<()> {
        if let Some(reason) = self.conflict(item) {
            return Err(err!(SYNTAX_ERROR, "{reason}"));
        }
        let is_past_point = self.has(Item::Point);
        match item {
            Item::Nine if self.has(Item::Shift) => self.shifted_places += 1,
            Item::Nine | Item::Zero if is_past_point => self.fraction_places += 1,
            Item::Nine | Item::Zero => self.whole_places += 1,
            Item::Sign if !is_past_point => self.places_before_sign = Some(self.whole_places),
            _ => {}
        }
        if item == Item::Zero {
            self.first_zero = self.first_zero.or((!is_past_point).then(|| self.whole_places - 1));
            self.places_to_last_zero = self.whole_places + self.fraction_places;
        }

        if !self.has(item) {
            self.kinds.push(item);
        }
        self.items.push((item, is_upper));
        Ok(())
    }
}
