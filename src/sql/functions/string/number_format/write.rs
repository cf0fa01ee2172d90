//! `to_char` for numbers.

use super::{Format, Item};
use crate::functions::call::Call;
use crate::functions::cast::convert_numeric;
use crate::functions::datetime::{ordinal_suffix, roman};
use henge_base::{Result, err};
use henge_value::{Base, Digits, Numeric, Value};

pub fn to_char(call: &Call) -> Result<Value> {
    let format = Format::parse(call.text(1)?)?;
    let number = match (call.value(0), call.types[0].base) {
        (Value::Float(value), Base::Float4) => Number::Real(*value as f32),
        (Value::Float(value), _) => Number::Double(*value),
        (Value::Int(value), _) => Number::Exact((*value).into()),
        _ => Number::Exact(call.numeric(0)?.clone()),
    };
    if format.has(Item::Exponent) {
        return Ok(number.scientific(&format)?.into());
    }
    Ok(Writer::new(&format, &number)?.write()?.into())
}

enum Number {
    Exact(Numeric),
    Real(f32),
    Double(f64),
}

impl Number {
    /// Rounded, with the count of decimals that it was rounded to. A float is rounded from its exact binary value,
    /// and gets no more decimals than it has digits for.
    fn decimal(&self, format: &Format) -> Result<(String, usize)> {
        let (shift, places) = (format.shifted_places, format.fraction_places);
        let (value, digits) = match *self {
            Self::Exact(ref number) => {
                let shifted = number.multiply(&format!("1e{shift}").parse()?)?;
                return Ok((shifted.round(places as i64)?.to_string(), places));
            }
            Self::Real(value) => (f64::from(value * 10_f64.powi(shift as i32) as f32), f32::DIGITS),
            Self::Double(value) => (value * 10_f64.powi(shift as i32), f64::DIGITS),
        };
        let print = |places: usize| format!("{value:.places$}").replace("inf", "Infinity");
        let places = places.min((digits as usize).saturating_sub(print(0).trim_start_matches('-').len()));
        Ok((print(places), places))
    }

    fn roman(&self) -> Result<String> {
        Ok(roman(match self {
            Self::Exact(number) => convert_numeric(number, Base::Int4)?.as_int()?,
            Self::Real(value) => value.round_ties_even() as i64,
            Self::Double(value) => value.round_ties_even() as i64,
        }))
    }

    fn scientific(&self, format: &Format) -> Result<String> {
        let places = format.fraction_places;
        let (mantissa, exponent) = match self {
            Self::Real(value) => return Self::Double((*value).into()).scientific(format),
            Self::Double(value) if value.is_finite() => {
                let text = format!("{value:.places$e}");
                let (mantissa, exponent) = text.split_once('e').expect("a finite float has an exponent");
                (mantissa.to_owned(), exponent.parse().expect("an exponent is an integer"))
            }
            Self::Exact(number) if number.is_finite() => {
                let digits = number.digits();
                let exponent = if number.is_zero() { 0 } else { digits.exponent - 1 };
                let mantissa = Numeric::from_digits(&Digits { exponent: 1, ..digits })?;
                (mantissa.round(places as i64)?.to_string(), exponent)
            }
            _ => return Ok(format!(" {}.{}", "#".repeat(format.whole_places), "#".repeat(places + 4))),
        };
        Ok(format!("{}{mantissa}e{exponent:+03}", if mantissa.starts_with('-') { "" } else { " " }))
    }
}

/// What is shown at one digit or at the point.
#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// Before the number, and before its sign.
    Padding,
    /// A zero at the end that `FM` leaves out.
    Dropped,
    Point,
    Digit(char),
}

struct Writer<'a> {
    format: &'a Format,
    /// Without its sign. A number that does not fit is all `#`.
    magnitude: String,
    fraction_places: usize,
    is_negative: bool,
    is_compact: bool,
}

impl<'a> Writer<'a> {
    fn new(format: &'a Format, number: &Number) -> Result<Self> {
        let is_compact = format.has(Item::Compact);
        if format.has(Item::Roman) {
            return Ok(Self { format, magnitude: number.roman()?, fraction_places: 0, is_negative: false, is_compact });
        }
        let (decimal, fraction_places) = number.decimal(format)?;
        let magnitude = decimal.trim_start_matches('-');
        let places = format.whole_places + format.shifted_places;
        let magnitude = match magnitude.find('.').unwrap_or(magnitude.len()) {
            whole_digits if whole_digits > places => format!("{}.{}", "#".repeat(places), "#".repeat(fraction_places)),
            _ => magnitude.to_owned(),
        };
        Ok(Self { format, magnitude, fraction_places, is_negative: decimal.starts_with('-'), is_compact })
    }

    /// There are fewer of these than the format has places if the number has no decimals to show.
    fn cells(&self) -> Vec<Cell> {
        let (format, magnitude) = (self.format, &self.magnitude);
        let point = magnitude.find('.');
        let padding = format.whole_places + format.shifted_places - point.unwrap_or(magnitude.len());
        let has_zero_at = |place: usize| format.first_zero.is_some_and(|first| first <= place);
        let mut cells =
            Vec::from_iter((0..padding).map(|place| if has_zero_at(place) { Cell::Digit('0') } else { Cell::Padding }));

        let kept = match point {
            Some(_) if self.is_compact => {
                magnitude.trim_end_matches('0').len().max((format.places_to_last_zero + 1).saturating_sub(padding))
            }
            _ => magnitude.len(),
        };
        // The zero of 0.5 is left out, unless it would be the only digit.
        let hides_zero = magnitude.starts_with("0.") && format.first_zero.is_none() && kept > 2;
        cells.extend(magnitude.chars().enumerate().map(|(index, character)| match character {
            '.' => Cell::Point,
            _ if index == 0 && hides_zero => Cell::Padding,
            _ if index >= kept => Cell::Dropped,
            _ => Cell::Digit(character),
        }));
        cells
    }

    fn blank(&self) -> &'static str {
        if self.is_compact { "" } else { " " }
    }

    fn sign(&self) -> &'static str {
        if self.is_negative { "-" } else { "+" }
    }

    /// What clings to the first digit, and what to the last.
    fn anchored_signs(&self) -> (&'static str, &'static str) {
        let format = self.format;
        let has_fixed_minus = format.has_any(&[Item::Minus, Item::PlusOrMinus]);
        let brackets = if self.is_negative { ("<", ">") } else { (self.blank(), self.blank()) };
        match format.places_before_sign {
            Some(places) if places < format.whole_places + format.shifted_places => (self.sign(), ""),
            _ if format.has(Item::Sign) => ("", self.sign()),
            _ if format.has(Item::Brackets) => (if has_fixed_minus { "" } else { brackets.0 }, brackets.1),
            _ if has_fixed_minus => ("", ""),
            _ if format.has(Item::Plus) && !self.is_negative => (self.blank(), ""),
            _ => (if self.is_negative { "-" } else { self.blank() }, ""),
        }
    }

    fn write(&self) -> Result<String> {
        let format = self.format;
        let is_roman = format.has(Item::Roman);
        let cells = if is_roman { Vec::new() } else { self.cells() };
        let last_place =
            format.whole_places + format.shifted_places + self.fraction_places + usize::from(format.has(Item::Point));
        let (mut leading_sign, trailing_sign) = self.anchored_signs();
        let (mut out, mut place, mut follows_digit) = (String::new(), 0, false);

        for &(item, is_upper) in &format.items {
            let cased = |text: &str| if is_upper { text.to_uppercase() } else { text.to_lowercase() };
            match item {
                Item::Nine | Item::Zero | Item::Point if is_roman => {}
                Item::Nine | Item::Zero | Item::Point => {
                    let cell = cells.get(place).copied();
                    if cell != Some(Cell::Padding) {
                        out += std::mem::take(&mut leading_sign);
                    }
                    match cell {
                        None if item == Item::Nine && self.is_compact && cells.contains(&Cell::Point) => {}
                        // PostgreSQL's result ends where the number does.
                        None => break,
                        Some(Cell::Padding) => out += self.blank(),
                        Some(Cell::Dropped) => {}
                        Some(Cell::Point) => out.push('.'),
                        Some(Cell::Digit(digit)) => out.push(digit),
                    }
                    follows_digit = matches!(cell, Some(Cell::Digit(_)));
                    place += 1;
                    if place == last_place {
                        out += trailing_sign;
                    }
                }
                Item::Comma => out += if follows_digit { "," } else { self.blank() },
                Item::Currency => out.push(' '),
                Item::Minus => out += if self.is_negative { "-" } else { self.blank() },
                Item::Plus => out += if self.is_negative || is_roman { self.blank() } else { "+" },
                Item::PlusOrMinus => out += self.sign(),
                Item::Ordinal if is_roman || self.is_negative || format.has(Item::Point) => {}
                Item::Ordinal => out += &cased(self.ordinal()?),
                Item::Roman => out += &format!("{:>width$}", cased(&self.magnitude), width = self.blank().len() * 15),
                Item::Literal(character) => out.push(character),
                Item::Sign | Item::Brackets | Item::Shift | Item::Exponent | Item::Compact | Item::Reserved => {}
            }
        }
        Ok(out)
    }

    fn ordinal(&self) -> Result<&'static str> {
        let magnitude = &self.magnitude;
        if magnitude.starts_with('#') {
            return Ok("");
        }
        let last_digits = magnitude[magnitude.len().saturating_sub(2)..].parse();
        last_digits
            .map(ordinal_suffix)
            .map_err(|_| err!(INVALID_TEXT_REPRESENTATION, "\"{magnitude}\" is not a number"))
    }
}
