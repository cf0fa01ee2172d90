//! `to_char` and `to_number` for numbers, in the C locale.

use crate::functions::call::Call;
use crate::functions::datetime::{ordinal_suffix, roman};
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::{Numeric, Value};

pub(super) fn register(registry: &mut Registry) {
    let signatures = [
        "to_char(int4, text) text",
        "to_char(int8, text) text",
        "to_char(numeric, text) text",
        "to_char(float8, text) text",
    ];
    registry.scalars(&signatures, |call| Ok(Picture::parse(call.text(1)?)?.format(&call.printed(0).parse()?)?.into()));
    registry.scalar("to_number(text, text) numeric", to_number);
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Nine,
    Zero,
    Point,
    Comma,
    /// `S`, which clings to the digits.
    Sign,
    /// `MI`, `PL` and `SG`: what to show for positive and for negative numbers.
    FixedSign(char, char),
    Brackets,
    Ordinal {
        upper: bool,
    },
    Roman {
        upper: bool,
    },
    Literal(char),
}

struct Picture {
    items: Vec<Item>,
    /// `FM`: leaves out padding.
    is_compact: bool,
}

impl Picture {
    fn parse(text: &str) -> Result<Self> {
        const LENGTH_MAX: usize = 4096;
        if text.len() > LENGTH_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a number format may be at most {LENGTH_MAX} bytes long"));
        }
        let (mut characters, mut picture) = (text.chars().peekable(), Self { items: Vec::new(), is_compact: false });
        while let Some(character) = characters.next() {
            let mut then = |wanted: char| characters.next_if(|next| next.eq_ignore_ascii_case(&wanted)).is_some();
            let item = match character.to_ascii_uppercase() {
                '9' => Item::Nine,
                '0' => Item::Zero,
                '.' | 'D' => Item::Point,
                ',' | 'G' => Item::Comma,
                'L' => Item::Literal(' '),
                'S' if then('G') => Item::FixedSign('+', '-'),
                'S' => Item::Sign,
                'M' if then('I') => Item::FixedSign(' ', '-'),
                'P' if then('L') => Item::FixedSign('+', ' '),
                'P' if then('R') => Item::Brackets,
                'T' if then('H') => Item::Ordinal { upper: character == 'T' },
                'R' if then('N') => Item::Roman { upper: character == 'R' },
                'V' => return Err(Error::unsupported("V in a number format")),
                'E' if then('E') => return Err(Error::unsupported("EEEE in a number format")),
                'F' if then('M') => {
                    picture.is_compact = true;
                    continue;
                }
                '"' => {
                    picture.items.extend(characters.by_ref().take_while(|each| *each != '"').map(Item::Literal));
                    continue;
                }
                _ => Item::Literal(character),
            };
            picture.items.push(item);
        }
        Ok(picture)
    }

    /// The digit positions before and after the point.
    fn positions(&self) -> [Vec<Item>; 2] {
        let point = self.items.iter().position(|item| *item == Item::Point).unwrap_or(self.items.len());
        let (whole, fraction) = self.items.split_at(point);
        [whole, fraction]
            .map(|items| items.iter().copied().filter(|it| matches!(it, Item::Nine | Item::Zero)).collect())
    }

    /// A character for each digit position, with blanks for the zeros that are left out.
    fn digits(&self, rounded: &Numeric) -> String {
        let [whole_places, fraction_places] = self.positions();
        let text = rounded.abs().to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let whole = if whole == "0" && !fraction_places.is_empty() { "" } else { whole };
        if whole.len() > whole_places.len() || !rounded.is_finite() {
            return "#".repeat(whole_places.len() + fraction_places.len());
        }
        let zeros = whole_places.iter().skip_while(|item| **item != Item::Zero).count();
        let kept = fraction_places.iter().rposition(|item| *item == Item::Zero).map_or(0, |last| last + 1);
        let kept = if self.is_compact { kept.max(fraction.trim_end_matches('0').len()) } else { fraction.len() };
        let whole = if whole.is_empty() && kept == 0 && !whole_places.is_empty() { "0" } else { whole };
        format!("{:>width$}{}", format!("{whole:0>zeros$}"), &fraction[..kept], width = whole_places.len())
    }

    fn format(&self, number: &Numeric) -> Result<String> {
        let rounded = number.round(self.positions()[1].len() as i64)?;
        let (is_negative, blank) = (rounded.is_negative(), if self.is_compact { "" } else { " " });
        let is_digit = |item: &Item| matches!(item, Item::Nine | Item::Zero);
        let first_digit = self.items.iter().position(is_digit).unwrap_or(0);
        let sign_at =
            self.items.iter().position(|it| matches!(it, Item::Sign | Item::FixedSign(_, '-') | Item::Brackets));
        let plus_or_minus = if is_negative { "-" } else { "+" };
        let mut leading_sign = Some(match sign_at.map(|at| (self.items[at], at < first_digit)) {
            Some((Item::Sign, true)) => plus_or_minus,
            Some((Item::Brackets, _)) if is_negative => "<",
            None if is_negative => "-",
            None | Some((Item::Brackets, _)) => blank,
            _ => "",
        });
        let (digits, mut out) = (self.digits(&rounded), String::new());
        let mut digits = digits.chars();
        let cased = |text: &str, upper: bool| if upper { text.to_uppercase() } else { text.to_lowercase() };
        for (index, item) in self.items.iter().enumerate() {
            match *item {
                Item::Nine | Item::Zero | Item::Point => match if is_digit(item) { digits.next() } else { Some('.') } {
                    None | Some(' ') => out += blank,
                    Some(shown) => out.extend(leading_sign.take().unwrap_or_default().chars().chain([shown])),
                },
                Item::Comma => out += if leading_sign.is_none() { "," } else { blank },
                Item::Sign => out += if index < first_digit { "" } else { plus_or_minus },
                Item::FixedSign(positive, negative) => match if is_negative { negative } else { positive } {
                    ' ' => out += blank,
                    sign => out.push(sign),
                },
                Item::Brackets => out += if is_negative { ">" } else { blank },
                Item::Ordinal { .. } if is_negative || rounded.scale() > 0 => {}
                Item::Ordinal { upper } => out += &cased(ordinal_suffix(rounded.to_i64().unwrap_or(0)), upper),
                Item::Roman { upper } => {
                    let numeral = cased(&roman(rounded.to_i64().unwrap_or(0)), upper);
                    out += &format!("{numeral:>width$}", width = blank.len() * 15);
                }
                Item::Literal(character) => out.push(character),
            }
        }
        Ok(out)
    }
}

/// Takes the digits, the point and the sign, and passes over decoration such as separators and currency.
fn to_number(call: &Call) -> Result<Value> {
    let (text, [whole_places, fraction_places]) = (call.text(0)?, Picture::parse(call.text(1)?)?.positions());
    let digits = |text: &str, count: usize| text.chars().filter(char::is_ascii_digit).take(count).collect::<String>();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let sign = if text.contains(['-', '<']) { "-" } else { "" };
    let number = format!("{sign}{}.{}", digits(whole, whole_places.len()), digits(fraction, fraction_places.len()));
    Ok(Value::Numeric(number.parse()?))
}
