//! `money`: a count of cents, written as in PostgreSQL's `C` locale.

use super::Datum;
use crate::binary::malformed;
use crate::text::invalid;
use crate::{Base, DataType, TextContext};
use henge_base::{Result, err};

#[derive(Clone, Copy, Debug)]
pub struct Money(pub i64);

impl Datum for Money {
    fn base(&self) -> Base {
        Base::Money
    }

    /// A minus sign on either side of the number makes it negative, and so do parentheses.
    fn parse(text: &str, _: DataType, _: &dyn TextContext) -> Result<Self> {
        let is_decoration = |character: char| character.is_ascii_whitespace() || "$+-()".contains(character);
        let number = text.trim_matches(is_decoration).replace(',', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let has_one_sign = text.matches(['+', '-', '(']).count() <= 1;
        if !has_one_sign || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err(invalid(text, Base::Money));
        }

        // The third decimal rounds the second.
        let tenths_of_cents = format!("0{whole}{fraction:0<3.3}").parse::<i128>().ok();
        let cents = tenths_of_cents.map(|tenths| tenths.saturating_add(5) / 10);
        let cents = cents.and_then(|it| i64::try_from(if text.contains(['-', '(']) { -it } else { it }).ok());
        cents
            .map(Self)
            .ok_or_else(|| err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type money"))
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        let (dollars, cents) = ((self.0.unsigned_abs() / 100).to_string(), self.0.unsigned_abs() % 100);
        let mut text = String::from(if self.0 < 0 { "-$" } else { "$" });
        for (place, digit) in dollars.chars().enumerate() {
            text.extend((place > 0 && (dollars.len() - place).is_multiple_of(3)).then_some(','));
            text.push(digit);
        }
        format!("{text}.{cents:02}")
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        bytes.try_into().map(|bytes| Self(i64::from_be_bytes(bytes))).map_err(|_| malformed())
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend(self.0.to_be_bytes());
    }

    fn write_key(&self, out: &mut Vec<u8>) {
        out.extend((self.0 ^ i64::MIN).to_be_bytes());
    }
}
