//! Roots, logarithms and powers, computed in fixed point with guard digits and then rounded.

use super::arithmetic::{divide_rounding, inexact_scale};
use super::{Numeric, WHOLE_DIGITS_MAX, overflow, power_of_ten};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{Signed, Zero};
use henge_base::{Result, err};
use std::f64::consts::{LN_10, LOG10_E};

const GUARD_DIGITS: i64 = 24;
/// `exp` of anything larger overflows.
const EXPONENT_MAX: f64 = 6000.0;
/// Bounds the time that one call can take.
const WORKING_DIGITS_MAX: i64 = 6000;

/// The place of the first digit of `e^exponent`.
fn weight_of_exp(exponent: f64) -> i64 {
    (exponent.clamp(-EXPONENT_MAX, EXPONENT_MAX) * LOG10_E) as i64
}

/// Arithmetic on integers that stand for multiples of `1 / one`.
struct FixedPoint {
    one: BigInt,
}

impl FixedPoint {
    fn new(digits: i64) -> Result<Self> {
        if digits > WORKING_DIGITS_MAX {
            return Err(overflow());
        }
        Ok(Self { one: power_of_ten(digits.max(0) + GUARD_DIGITS) })
    }

    fn times(&self, fixed: &BigInt, number: &Numeric) -> BigInt {
        fixed * number.coefficient() / power_of_ten(number.scale())
    }

    fn finish(&self, fixed: &BigInt, scale: i64) -> Result<Numeric> {
        Numeric::from_big(divide_rounding(&(fixed * power_of_ten(scale)), &self.one), scale)
    }

    /// `ln(above / below)` for a ratio between 1/2 and 2, by the series of `2 atanh`.
    fn ln_of_ratio(&self, above: &BigInt, below: &BigInt) -> BigInt {
        let mut power = (above - below) * &self.one / (above + below);
        let square = &power * &power / &self.one;
        let (mut sum, mut index) = (BigInt::zero(), 1_u32);
        while !power.is_zero() {
            sum += &power / index;
            (power, index) = (power * &square / &self.one, index + 2);
        }
        sum * 2
    }

    fn ln(&self, number: &Numeric) -> BigInt {
        let (above, below) = (number.coefficient().abs(), power_of_ten(number.scale()));
        let doublings = above.bits() as i64 - below.bits() as i64;
        let reduced = self.ln_of_ratio(&(above << (-doublings).max(0)), &(below << doublings.max(0)));
        reduced + self.ln_of_ratio(&2.into(), &1.into()) * doublings
    }

    /// Sums Taylor's series for a small fraction of the exponent, and squares the result back up.
    fn exp(&self, exponent: &BigInt) -> BigInt {
        let halvings = (exponent.bits() + 8).saturating_sub(self.one.bits());
        let small = exponent / (BigInt::from(1) << halvings);
        let (mut sum, mut term, mut index) = (BigInt::zero(), self.one.clone(), 1_u32);
        while !term.is_zero() {
            sum += &term;
            (term, index) = (term * &small / &self.one / index, index + 1);
        }
        (0..halvings).fold(sum, |value, _| &value * &value / &self.one)
    }
}

impl Numeric {
    pub fn square_root(&self) -> Result<Self> {
        let scale = inexact_scale(self.leading_group().0 * 2 + 1, self.scale());
        self.square_root_to_scale(scale)
    }

    pub fn square_root_to_scale(&self, scale: i64) -> Result<Self> {
        if self.is_negative() {
            return Err(err!(INVALID_ARGUMENT_FOR_POWER, "cannot take square root of a negative number"));
        }
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let root = (self.coefficient() * power_of_ten(2 * scale + 2) / power_of_ten(self.scale())).sqrt();
        Self::from_big(divide_rounding(&root, &10.into()), scale)
    }

    pub fn exp(&self) -> Result<Self> {
        if let Some(special) = self.special_case(self, |value, _| value.exp()) {
            return Ok(special);
        }
        let scale = inexact_scale(weight_of_exp(self.to_f64()), self.scale());
        Self::exponential(self.to_f64(), scale, 0, |fixed| fixed.times(&fixed.one, self))
    }

    /// `e^exponent`, given an estimate of the exponent and the digits that computing it loses.
    fn exponential(
        estimate: f64,
        scale: i64,
        digits_lost: i64,
        exponent: impl Fn(&FixedPoint) -> BigInt,
    ) -> Result<Self> {
        if estimate >= EXPONENT_MAX {
            return Err(overflow());
        }
        if estimate <= -EXPONENT_MAX {
            return Self::ZERO.round(scale);
        }
        let fixed = FixedPoint::new(scale + weight_of_exp(estimate).max(0) + digits_lost)?;
        fixed.finish(&fixed.exp(&exponent(&fixed)), scale)
    }

    /// The natural logarithm of the magnitude, even if that is beyond a float or very near 1.
    fn estimate_ln(&self) -> Result<f64> {
        let excess = self.abs().subtract(&Self::ONE)?.to_f64();
        let digits = self.digits();
        let mantissa: f64 = format!("0.{:.17}", digits.digits).parse().unwrap_or(1.0);
        Ok(if excess.abs() < 0.5 { excess.ln_1p() } else { mantissa.ln() + digits.exponent as f64 * LN_10 })
    }

    /// The place of the logarithm's first digit, as PostgreSQL estimates it.
    fn ln_weight(&self) -> Result<i64> {
        if self.is_zero() || self.is_negative() {
            let what = if self.is_zero() { "zero" } else { "a negative number" };
            return Err(err!(INVALID_ARGUMENT_FOR_LOGARITHM, "cannot take logarithm of {what}"));
        }
        let excess = self.subtract(&Self::ONE)?;
        if excess.is_zero() || !excess.is_finite() {
            return Ok(0);
        }
        let is_near_one = excess.abs() <= Self::scaled(1, 1);
        Ok(if is_near_one { excess.digits().exponent - 1 } else { self.estimate_ln()?.abs().log10() as i64 })
    }

    pub fn ln(&self) -> Result<Self> {
        let scale = inexact_scale(self.ln_weight()?, self.scale());
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let fixed = FixedPoint::new(scale)?;
        fixed.finish(&fixed.ln(self), scale)
    }

    pub fn logarithm(&self, base: &Self) -> Result<Self> {
        let base_weight = base.ln_weight()?;
        let scale = inexact_scale(self.ln_weight()? - base_weight, self.scale().max(base.scale()));
        if let Some(special) = self.special_case(base, f64::log) {
            return Ok(special);
        }
        let fixed = FixedPoint::new(scale + 2 * base_weight.abs())?;
        Self::from_big(fixed.ln(self), 0)?.divide_to_scale(&Self::from_big(fixed.ln(base), 0)?, scale)
    }

    pub fn power(&self, exponent: &Self) -> Result<Self> {
        let is_whole = exponent.truncate(0)? == *exponent;
        if self.is_zero() && exponent.is_negative() {
            return Err(err!(INVALID_ARGUMENT_FOR_POWER, "zero raised to a negative power is undefined"));
        }
        if self.is_negative() && !is_whole {
            return Err(err!(
                INVALID_ARGUMENT_FOR_POWER,
                "a negative number raised to a non-integer power yields a complex result"
            ));
        }
        if let Some(special) = self.special_case(exponent, f64::powf) {
            return Ok(special);
        }
        let whole_scale = inexact_scale(0, self.scale());
        if self.is_zero() {
            return Self::from(i64::from(exponent.is_zero())).round(whole_scale);
        }
        let (base, count) = (self.trim_scale(), exponent.to_i64().filter(|_| is_whole));
        let digits_each = base.magnitude_text().len().max(base.scale() as usize) as u64;
        if let Some(count) = count.filter(|n| n.unsigned_abs().saturating_mul(digits_each) < WHOLE_DIGITS_MAX as u64) {
            let above = base.coefficient().pow(count.unsigned_abs() as u32);
            let below = power_of_ten(base.scale() * count.abs());
            let (above, below) = if count < 0 { (below, above) } else { (above, below) };
            return Self::from_big(divide_rounding(&(above * power_of_ten(whole_scale)), &below), whole_scale);
        }
        let scale = self.scale().max(exponent.scale());
        let lost = exponent.digits().exponent.max(0);
        if lost > i64::from(f64::MAX_10_EXP) {
            return Err(overflow());
        }
        let estimate = self.estimate_ln()? * exponent.to_f64();

        // PostgreSQL chooses the scale by the size of the result only if the exponent is not a 32-bit integer.
        let is_small_count = count.is_some_and(|count| i32::try_from(count).is_ok());
        let scale = if is_small_count { whole_scale } else { inexact_scale(weight_of_exp(estimate), scale) };
        let magnitude = Self::exponential(estimate, scale, lost, |fixed| fixed.times(&fixed.ln(self), exponent))?;
        let is_negative = self.is_negative() && !exponent.remainder(&2.into())?.is_zero();
        Ok(if is_negative { magnitude.negate() } else { magnitude })
    }
}
