//! `to_number`. Each item of the format takes about one character of the text, whatever that character is.

use super::{Format, Item};
use crate::functions::call::Call;
use henge_base::{Error, Result, err};
use henge_value::{Numeric, Value};

pub fn to_number(call: &Call) -> Result<Value> {
    let format = Format::parse(call.text(1)?)?;
    if format.has_any(&[Item::Exponent, Item::Roman]) {
        return Err(Error::unsupported("reading a number by EEEE or RN"));
    }
    if format.items.is_empty() {
        return Ok(Value::Null);
    }
    let mut reader =
        Reader { format: &format, rest: call.text(0)?, is_negative: None, whole: String::new(), fraction: None };
    for (item, _) in &format.items {
        reader.item(*item);
    }
    reader.number().map(Value::from)
}

struct Reader<'a> {
    format: &'a Format,
    rest: &'a str,
    /// `None` until a sign has been read.
    is_negative: Option<bool>,
    whole: String,
    /// `None` until the point has been read.
    fraction: Option<String>,
}

impl Reader<'_> {
    fn take(&mut self, wanted: impl Fn(char) -> bool) -> Option<char> {
        let next = self.rest.chars().next().filter(|next| wanted(*next))?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Passes a character that can be no part of a number.
    fn skip_decoration(&mut self) {
        self.take(|next| !next.is_ascii_digit() && !".,+-".contains(next));
    }

    fn take_sign(&mut self, signs: &str) -> bool {
        let sign = self.take(|next| signs.contains(next));
        self.is_negative = sign.map(|sign| sign != '+').or(self.is_negative);
        sign.is_some()
    }

    fn has_digits(&self) -> bool {
        !self.whole.is_empty() || self.fraction.as_ref().is_some_and(|digits| !digits.is_empty())
    }

    fn item(&mut self, item: Item) {
        let format = self.format;
        match item {
            Item::Nine | Item::Zero | Item::Point => self.place(item),
            Item::Comma if format.has(Item::Compact) => {}
            Item::Comma => drop(self.take(|next| next == ',')),
            Item::Currency => self.skip_decoration(),
            Item::Ordinal if format.has(Item::Point) => {}
            Item::Ordinal => (0..2).for_each(|_| self.skip_decoration()),
            Item::Minus | Item::Plus | Item::PlusOrMinus => {
                let signs = match item {
                    Item::Minus => "-",
                    Item::Plus => "+",
                    _ => "+-",
                };
                if !self.take_sign(signs) {
                    self.skip_decoration();
                }
            }
            Item::Literal(_) => drop(self.take(|_| true)),
            Item::Sign
            | Item::Brackets
            | Item::Roman
            | Item::Shift
            | Item::Exponent
            | Item::Compact
            | Item::Reserved => {}
        }
    }

    /// A digit or the point, with any sign that clings to it.
    fn place(&mut self, item: Item) {
        let format = self.format;
        self.take(|next| next == ' ');
        if item != Item::Point && self.is_negative.is_none() && !self.has_digits() {
            self.take_sign(if format.has(Item::Brackets) { "+-<" } else { "+-" });
        }

        let Some(character) = self.take(|_| true) else { return };
        let is_read = match (character, &mut self.fraction) {
            ('0'..='9', Some(digits)) if digits.len() == format.fraction_places => return,
            ('0'..='9', digits) => {
                digits.as_mut().unwrap_or(&mut self.whole).push(character);
                true
            }
            ('.', fraction @ None) if format.has(Item::Point) => {
                *fraction = Some(String::new());
                true
            }
            _ => false,
        };

        if self.is_negative.is_some() || !self.has_digits() {
            return;
        }
        if is_read && format.has(Item::Sign) {
            self.take_sign("+-");
        } else if "+-".contains(character) && format.has_any(&[Item::Minus, Item::Plus, Item::PlusOrMinus]) {
            self.is_negative = Some(character == '-');
        }
    }

    fn number(&self) -> Result<Numeric> {
        let Format { whole_places, shifted_places, .. } = *self.format;
        let (sign, fraction) =
            (if self.is_negative == Some(true) { "-" } else { "" }, self.fraction.as_deref().unwrap_or(""));
        if !self.has_digits() {
            return Err(err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \" \""));
        }
        let number: Numeric = format!("{sign}{}.{fraction}", self.whole).parse()?;
        let number = number.fit((whole_places + shifted_places + fraction.len()) as i32, fraction.len() as i32)?;
        if shifted_places == 0 {
            return Ok(number);
        }
        number.multiply(&Numeric::from(10).power(&Numeric::from(-(shifted_places as i64)))?)
    }
}
