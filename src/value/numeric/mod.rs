//! Exact decimals with PostgreSQL's rules for scale and rounding.
//!
//! A finite number is `coefficient / 10^scale`. Coefficients that fit in 64 bits, which is nearly all money,
//! are held inline and computed in 128 bits; the rest use big integers.

mod arithmetic;
mod transcendental;

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{Signed, ToPrimitive, Zero};
use henge_base::{Error, Result, err};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

const SCALE_MAX: i64 = 16_383;
const WHOLE_DIGITS_MAX: i64 = 131_072;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Numeric {
    Small {
        coefficient: i64,
        scale: u16,
    },
    /// Only for coefficients that `Small` cannot hold.
    Big {
        coefficient: Arc<BigInt>,
        scale: u16,
    },
    NegativeInfinity,
    Infinity,
    NaN,
}

/// A finite number as `0.DIGITS * 10^exponent`, with no zero at either end of the digits. Zero has none.
#[derive(Debug, Hash)]
pub struct Digits {
    pub negative: bool,
    pub digits: String,
    pub exponent: i64,
}

fn overflow() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent.max(0) as u32)
}

impl Numeric {
    pub const ZERO: Self = Self::Small { coefficient: 0, scale: 0 };
    pub const ONE: Self = Self::Small { coefficient: 1, scale: 0 };

    /// `coefficient / 10^scale`, where the scale may be negative.
    fn from_big(coefficient: BigInt, scale: i64) -> Result<Self> {
        let digits = (coefficient.bits() as f64 * std::f64::consts::LOG10_2) as i64;
        if scale > SCALE_MAX || digits - scale > WHOLE_DIGITS_MAX {
            return Err(overflow());
        }
        let coefficient = if scale < 0 { coefficient * power_of_ten(-scale) } else { coefficient };
        Ok(Self::narrowed(coefficient, scale.max(0) as u16))
    }

    fn narrowed(coefficient: BigInt, scale: u16) -> Self {
        match coefficient.to_i64() {
            Some(coefficient) => Self::Small { coefficient, scale },
            None => Self::Big { coefficient: Arc::new(coefficient), scale },
        }
    }

    #[inline]
    pub fn scaled(coefficient: i128, scale: u16) -> Self {
        match i64::try_from(coefficient) {
            Ok(coefficient) => Self::Small { coefficient, scale },
            Err(_) => Self::Big { coefficient: Arc::new(coefficient.into()), scale },
        }
    }

    /// Keeps as many significant digits as a float of that width is sure to hold: 6 or 15.
    pub fn from_float(value: f64, digits: usize) -> Result<Self> {
        Ok(format!("{value:.*e}", digits - 1).parse::<Self>()?.trim_scale())
    }

    pub fn is_finite(&self) -> bool {
        matches!(self, Self::Small { .. } | Self::Big { .. })
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::NaN)
    }

    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Small { coefficient: 0, .. })
    }

    pub fn is_negative(&self) -> bool {
        match self {
            Self::Small { coefficient, .. } => *coefficient < 0,
            Self::Big { coefficient, .. } => coefficient.is_negative(),
            other => matches!(other, Self::NegativeInfinity),
        }
    }

    /// The number of digits shown after the point.
    pub fn scale(&self) -> i64 {
        match self {
            Self::Small { scale, .. } | Self::Big { scale, .. } => i64::from(*scale),
            _ => 0,
        }
    }

    fn coefficient(&self) -> BigInt {
        match self {
            Self::Small { coefficient, .. } => BigInt::from(*coefficient),
            Self::Big { coefficient, .. } => BigInt::clone(coefficient),
            _ => BigInt::zero(),
        }
    }

    /// The coefficient for a scale that is no less than the present one.
    fn coefficient_at(&self, scale: i64) -> BigInt {
        self.coefficient() * power_of_ten(scale - self.scale())
    }

    /// Both coefficients at their common scale, if 128 bits hold them with room for a sum.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i128, i128, u16)> {
        let (&Self::Small { coefficient: left, scale: left_scale }, &Self::Small { coefficient: right, scale }) =
            (self, other)
        else {
            return None;
        };
        let factor = i128::from(10_i64.checked_pow(left_scale.abs_diff(scale).into())?);
        let (left, right) = (i128::from(left), i128::from(right));
        Some(if left_scale < scale { (left * factor, right, scale) } else { (left, right * factor, left_scale) })
    }

    fn magnitude_text(&self) -> String {
        match self {
            Self::Small { coefficient, .. } => coefficient.unsigned_abs().to_string(),
            _ => self.coefficient().magnitude().to_string(),
        }
    }

    pub fn digits(&self) -> Digits {
        let mut digits = self.magnitude_text();
        let exponent = if self.is_zero() { 0 } else { digits.len() as i64 - self.scale() };
        digits.truncate(digits.trim_end_matches('0').len());
        Digits { negative: self.is_negative(), digits, exponent }
    }

    pub fn from_digits(Digits { negative, digits, exponent }: &Digits) -> Result<Self> {
        let sign = if *negative { "-" } else { "" };
        format!("{sign}0.{digits}e{exponent}").parse()
    }

    /// Rounds half away from zero. `None` if the result does not fit.
    pub fn to_i64(&self) -> Option<i64> {
        match self.round(0).ok()? {
            Self::Small { coefficient, .. } => Some(coefficient),
            _ => None,
        }
    }

    /// The nearest float, which is infinite if the number is too large.
    pub fn to_f64(&self) -> f64 {
        match *self {
            // Both operands are exact, so the quotient is correctly rounded.
            Self::Small { coefficient, scale: scale @ 0..=18 } if coefficient.unsigned_abs() < 1 << 53 => {
                coefficient as f64 / 10_i64.pow(scale.into()) as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        if let Self::Big { coefficient, .. } = self { coefficient.bits() as usize / 8 } else { 0 }
    }

    fn class(&self) -> u8 {
        match self {
            Self::NegativeInfinity => 0,
            Self::Small { .. } | Self::Big { .. } => 1,
            Self::Infinity => 2,
            Self::NaN => 3,
        }
    }
}

impl From<i64> for Numeric {
    fn from(coefficient: i64) -> Self {
        Self::Small { coefficient, scale: 0 }
    }
}

impl FromStr for Numeric {
    type Err = Error;

    fn from_str(input: &str) -> Result<Self> {
        let invalid = || err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \"{input}\"");
        let text = input.trim_ascii();
        let (negative, unsigned) = (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text));
        if text.eq_ignore_ascii_case("nan") {
            return Ok(Self::NaN);
        }
        if unsigned.eq_ignore_ascii_case("inf") || unsigned.eq_ignore_ascii_case("infinity") {
            return Ok(if negative { Self::NegativeInfinity } else { Self::Infinity });
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (digits, count) = (whole.bytes().chain(fraction.bytes()), (whole.len() + fraction.len()) as i64);
        if count == 0 || !digits.clone().all(|digit| digit.is_ascii_digit()) {
            return Err(invalid());
        }
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        if count <= 18 && (0..=SCALE_MAX).contains(&scale) {
            let magnitude = digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
            return Ok(Self::Small { coefficient: if negative { -magnitude } else { magnitude }, scale: scale as u16 });
        }
        if count > WHOLE_DIGITS_MAX + SCALE_MAX {
            return Err(overflow());
        }
        let digits: Vec<u8> = digits.map(|digit| digit - b'0').collect();
        let sign = if negative { Sign::Minus } else { Sign::Plus };
        Self::from_big(BigInt::from_radix_be(sign, &digits, 10).ok_or_else(invalid)?, scale)
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        match self {
            Self::NaN => formatter.write_str("NaN"),
            Self::Infinity | Self::NegativeInfinity => write!(formatter, "{sign}Infinity"),
            Self::Small { coefficient, scale: 0 } => write!(formatter, "{coefficient}"),
            Self::Big { coefficient, scale: 0 } => write!(formatter, "{coefficient}"),
            _ => {
                let (digits, scale) = (self.magnitude_text(), self.scale() as usize);
                let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
                write!(formatter, "{sign}{whole:0>1}.{fraction:0>scale$}")
            }
        }
    }
}

impl From<Numeric> for String {
    fn from(number: Numeric) -> Self {
        number.to_string()
    }
}

impl TryFrom<String> for Numeric {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Ord for Numeric {
    fn cmp(&self, other: &Self) -> Ordering {
        if let Some((left, right, _)) = self.aligned(other) {
            return left.cmp(&right);
        }
        let scale = self.scale().max(other.scale());
        self.class().cmp(&other.class()).then_with(|| self.coefficient_at(scale).cmp(&other.coefficient_at(scale)))
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

impl Hash for Numeric {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.trim_scale() {
            Self::Small { coefficient, scale } => (coefficient, scale).hash(state),
            Self::Big { coefficient, scale } => (coefficient, scale).hash(state),
            special => special.class().hash(state),
        }
    }
}
