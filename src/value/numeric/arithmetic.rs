//! The four operations and rounding.

use super::{Numeric, SCALE_MAX, WHOLE_DIGITS_MAX, power_of_ten};
use bigdecimal::num_bigint::BigInt;
use henge_base::{Result, err};

/// Inexact results keep at least this many significant digits, and at most `INEXACT_SCALE_MAX` decimals.
const SIGNIFICANT_DIGITS: i64 = 16;
const INEXACT_SCALE_MAX: i64 = 1000;

/// The scale of an inexact result whose first digit is about `10^weight`.
pub(super) fn inexact_scale(weight: i64, operand_scale: i64) -> i64 {
    (SIGNIFICANT_DIGITS - weight).max(operand_scale).clamp(0, INEXACT_SCALE_MAX)
}

/// Rounds half away from zero.
pub(super) fn divide_rounding(dividend: &BigInt, divisor: &BigInt) -> BigInt {
    let magnitude = (dividend.magnitude() * 2_u8 + divisor.magnitude()) / (divisor.magnitude() * 2_u8);
    BigInt::from_biguint(dividend.sign() * divisor.sign(), magnitude)
}

impl Numeric {
    /// With an infinity or NaN among the operands, the result is the one that floats give.
    pub(super) fn special_case(&self, other: &Self, operation: fn(f64, f64) -> f64) -> Option<Self> {
        if self.is_finite() && other.is_finite() {
            return None;
        }
        let stand_in = |number: &Self| match number.to_f64() {
            float if number.is_finite() && !number.is_zero() => float.abs().clamp(1e-300, 1e300).copysign(float),
            float => float,
        };
        Self::from_float(operation(stand_in(self), stand_in(other)), 1).ok()
    }

    #[inline]
    pub fn add(&self, other: &Self) -> Result<Self> {
        match self.aligned(other) {
            Some((left, right, scale)) => Ok(Self::scaled(left + right, scale)),
            None => self.add_slowly(other),
        }
    }

    fn add_slowly(&self, other: &Self) -> Result<Self> {
        let scale = self.scale().max(other.scale());
        match self.special_case(other, |left, right| left + right) {
            Some(special) => Ok(special),
            None => Self::from_big(self.coefficient_at(scale) + other.coefficient_at(scale), scale),
        }
    }

    pub fn subtract(&self, other: &Self) -> Result<Self> {
        self.add(&other.negate())
    }

    pub fn negate(&self) -> Self {
        match self {
            Self::Small { coefficient, scale } => Self::scaled(-i128::from(*coefficient), *scale),
            Self::Big { scale, .. } => Self::narrowed(-self.coefficient(), *scale),
            Self::NegativeInfinity => Self::Infinity,
            Self::Infinity => Self::NegativeInfinity,
            Self::NaN => Self::NaN,
        }
    }

    pub fn abs(&self) -> Self {
        if self.is_negative() { self.negate() } else { self.clone() }
    }

    pub fn multiply(&self, other: &Self) -> Result<Self> {
        let scale = self.scale() + other.scale();
        if let (Self::Small { coefficient: left, .. }, Self::Small { coefficient: right, .. }, ..=SCALE_MAX) =
            (self, other, scale)
        {
            return Ok(Self::scaled(i128::from(*left) * i128::from(*right), scale as u16));
        }
        if let Some(special) = self.special_case(other, |left, right| left * right) {
            return Ok(special);
        }
        let product = divide_rounding(&(self.coefficient() * other.coefficient()), &power_of_ten(scale - SCALE_MAX));
        Self::from_big(product, scale.min(SCALE_MAX))
    }

    /// The place and value of the first digit in base 10,000, on which PostgreSQL's choices of scale rest.
    pub(super) fn leading_group(&self) -> (i64, u32) {
        let digits = self.digits();
        if digits.digits.is_empty() {
            return (0, 0);
        }
        let width = (digits.exponent - 1).rem_euclid(4) as usize + 1;
        let group = digits.digits.bytes().chain([b'0'; 3]).take(width);
        ((digits.exponent - 1).div_euclid(4), group.fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    pub fn divide(&self, divisor: &Self) -> Result<Self> {
        let ((weight, first), (divisor_weight, divisor_first)) = (self.leading_group(), divisor.leading_group());
        let weight = weight - divisor_weight - i64::from(first <= divisor_first);
        self.divide_to_scale(divisor, inexact_scale(weight * 4, self.scale().max(divisor.scale())))
    }

    fn check_divisor(&self, divisor: &Self) -> Result<()> {
        if divisor.is_zero() && !self.is_nan() { Err(err!(DIVISION_BY_ZERO, "division by zero")) } else { Ok(()) }
    }

    pub(crate) fn divide_to_scale(&self, divisor: &Self, scale: i64) -> Result<Self> {
        self.check_divisor(divisor)?;
        if let Some(special) = self.special_case(divisor, |left, right| left / right) {
            return Ok(special);
        }
        let dividend = self.coefficient() * power_of_ten(scale + divisor.scale());
        Self::from_big(divide_rounding(&dividend, &(divisor.coefficient() * power_of_ten(self.scale()))), scale)
    }

    /// The quotient, cut toward zero.
    pub fn divide_whole(&self, divisor: &Self) -> Result<Self> {
        self.check_divisor(divisor)?;
        let scale = self.scale().max(divisor.scale());
        match self.special_case(divisor, |left, right| left / right) {
            Some(special) => Ok(special),
            None => Self::from_big(self.coefficient_at(scale) / divisor.coefficient_at(scale), 0),
        }
    }

    pub fn remainder(&self, divisor: &Self) -> Result<Self> {
        self.check_divisor(divisor)?;
        let scale = self.scale().max(divisor.scale());
        match divisor {
            _ if !self.is_finite() || divisor.is_nan() => Ok(Self::NaN),
            Self::Infinity | Self::NegativeInfinity => Ok(self.clone()),
            _ => Self::from_big(self.coefficient_at(scale) % divisor.coefficient_at(scale), scale),
        }
    }

    /// Rounds half away from zero. A negative scale rounds to tens, hundreds and so on.
    pub fn round(&self, scale: i64) -> Result<Self> {
        self.rescale(scale, true)
    }

    pub fn truncate(&self, scale: i64) -> Result<Self> {
        self.rescale(scale, false)
    }

    fn rescale(&self, scale: i64, rounds: bool) -> Result<Self> {
        let scale = scale.clamp(-WHOLE_DIGITS_MAX - 1, SCALE_MAX);
        let dropped = self.scale() - scale;
        if dropped == 0 || !self.is_finite() {
            return Ok(self.clone());
        }
        if let (Self::Small { coefficient, .. }, 0.., -18..=18) = (self, scale, dropped) {
            let (coefficient, unit) = (i128::from(*coefficient), 10_i128.pow(dropped.unsigned_abs() as u32));
            let half = if rounds { unit / 2 * coefficient.signum() } else { 0 };
            let rescaled = if dropped < 0 { coefficient * unit } else { (coefficient + half) / unit };
            return Ok(Self::scaled(rescaled, scale as u16));
        }
        let (widened, unit) = (self.coefficient_at(scale), power_of_ten(dropped));
        Self::from_big(if rounds { divide_rounding(&widened, &unit) } else { widened / unit }, scale)
    }

    pub fn floor(&self) -> Result<Self> {
        let whole = self.truncate(0)?;
        if whole > *self { whole.subtract(&Self::ONE) } else { Ok(whole) }
    }

    pub fn ceiling(&self) -> Result<Self> {
        Ok(self.negate().floor()?.negate())
    }

    /// Drops the zeros at the end of the fraction.
    pub fn trim_scale(&self) -> Self {
        match *self {
            Self::Small { mut coefficient, mut scale } => {
                while scale > 0 && coefficient % 10 == 0 {
                    (coefficient, scale) = (coefficient / 10, scale - 1);
                }
                Self::Small { coefficient, scale }
            }
            Self::Big { .. } => {
                let digits = self.digits();
                let scale = (digits.digits.len() as i64 - digits.exponent).max(0);
                Self::narrowed(self.coefficient() / power_of_ten(self.scale() - scale), scale as u16)
            }
            _ => self.clone(),
        }
    }

    /// The value as a `numeric(precision, scale)` column holds it.
    pub fn fit(&self, precision: i32, scale: i32) -> Result<Self> {
        let rounded = self.round(scale.into())?;
        let whole_digits = i64::from(precision - scale);
        let fits = match rounded {
            Self::NaN | Self::Small { coefficient: 0, .. } => true,
            Self::Small { coefficient, scale } => {
                i64::from(coefficient.unsigned_abs().ilog10()) + 1 - i64::from(scale) <= whole_digits
            }
            Self::Big { .. } => rounded.digits().exponent <= whole_digits,
            Self::Infinity | Self::NegativeInfinity => false,
        };
        if fits {
            return Ok(rounded);
        }
        Err(err!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow").with_detail(format!(
            "A field with precision {precision}, scale {scale} must round to an absolute value less than 10^{whole_digits}."
        )))
    }
}
