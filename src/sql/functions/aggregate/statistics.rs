//! Variance, correlation and linear regression.

use super::{Accumulator, malformed_partial};
use crate::functions::SessionContext;
use crate::functions::registry::Registry;
use henge_base::Result;
use henge_value::{Numeric, Value};

pub(super) fn register(registry: &mut Registry) {
    macro_rules! spreads {
        ($($names:literal: $lost:literal, $is_root:literal;)*) => {$(
            for signature in [
                concat!($names, "(int2) numeric"),
                concat!($names, "(int4) numeric"),
                concat!($names, "(int8) numeric"),
                concat!($names, "(numeric) numeric"),
            ] {
                registry.aggregate(signature, |_| Box::new(ExactSpread::new($lost, $is_root)));
            }
            registry.aggregate(concat!($names, "(float8) float8"), |_| {
                moments(|sums| sums.per_freedom(sums.xx, $lost).map(|it| if $is_root { it.sqrt() } else { it }).into())
            });
        )*};
    }
    spreads! {
        "var_pop": 0, false;
        "var_samp variance": 1, false;
        "stddev_pop": 0, true;
        "stddev_samp stddev": 1, true;
    }
    macro_rules! pairs {
        ($($name:literal |$sums:ident| $result:expr;)*) => {$(
            registry.aggregate(concat!($name, "(float8, float8) float8"), |_| {
                moments(|$sums| $result.filter(|_| $sums.count > 0.0).into())
            });
        )*};
    }
    pairs! {
        "covar_pop" |sums| sums.per_freedom(sums.xy, 0);
        "covar_samp" |sums| sums.per_freedom(sums.xy, 1);
        "corr" |sums| ratio(sums.xy, (sums.xx * sums.yy).sqrt());
        "regr_avgx" |sums| Some(sums.x / sums.count);
        "regr_avgy" |sums| Some(sums.y / sums.count);
        "regr_sxx" |sums| Some(sums.xx);
        "regr_syy" |sums| Some(sums.yy);
        "regr_sxy" |sums| Some(sums.xy);
        "regr_slope" |sums| ratio(sums.xy, sums.xx);
        "regr_intercept" |sums| ratio(sums.x * sums.xy, sums.xx).map(|rise| (sums.y - rise) / sums.count);
        "regr_r2" |sums| (sums.xx != 0.0).then(|| ratio(sums.xy * sums.xy, sums.xx * sums.yy).unwrap_or(1.0));
    }
    registry.aggregate("regr_count(float8, float8) int8", |_| moments(|sums| (sums.count as i64).into()));
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (below != 0.0).then(|| above / below)
}

/// Plain sums, and sums of products of deviations kept by Youngs and Cramer's method, which avoids cancellation.
#[derive(Default)]
struct Sums {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Sums {
    fn per_freedom(&self, sum: f64, degrees_lost: u8) -> Option<f64> {
        ratio(sum, (self.count - f64::from(degrees_lost)).max(0.0))
    }
}

struct Moments {
    sums: Sums,
    finish: fn(&Sums) -> Value,
}

fn moments(finish: fn(&Sums) -> Value) -> Box<dyn Accumulator> {
    Box::new(Moments { sums: Sums::default(), finish })
}

impl Accumulator for Moments {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        let (Some(Value::Float(y)), Some(Value::Float(x))) = (arguments.first(), arguments.last()) else {
            return Ok(());
        };
        let sums = &mut self.sums;
        (sums.count, sums.x, sums.y) = (sums.count + 1.0, sums.x + x, sums.y + y);
        let (x_deviation, y_deviation) = (x * sums.count - sums.x, y * sums.count - sums.y);
        let weight = ratio(1.0, sums.count * (sums.count - 1.0)).unwrap_or(0.0);
        sums.xx += x_deviation * x_deviation * weight;
        sums.yy += y_deviation * y_deviation * weight;
        sums.xy += x_deviation * y_deviation * weight;
        Ok(())
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        Ok((self.finish)(&self.sums))
    }
}

struct ExactSpread {
    count: i64,
    sum: Numeric,
    sum_of_squares: Numeric,
    degrees_lost: i64,
    is_root: bool,
}

impl ExactSpread {
    fn new(degrees_lost: i64, is_root: bool) -> Self {
        Self { count: 0, sum: Numeric::ZERO, sum_of_squares: Numeric::ZERO, degrees_lost, is_root }
    }
}

impl Accumulator for ExactSpread {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        let number = match arguments {
            [Value::Int(value)] => Numeric::from(*value),
            [Value::Numeric(number)] => number.clone(),
            _ => return Ok(()),
        };
        self.count += 1;
        self.sum = self.sum.add(&number)?;
        self.sum_of_squares = self.sum_of_squares.add(&number.multiply(&number)?)?;
        Ok(())
    }

    fn partial(&self) -> Option<Vec<Value>> {
        Some(vec![self.count.into(), self.sum.clone().into(), self.sum_of_squares.clone().into()])
    }

    fn merge(&mut self, partial: &[Value]) -> Result<()> {
        let [Value::Int(count), Value::Numeric(sum), Value::Numeric(squares)] = partial else {
            return Err(malformed_partial());
        };
        (self.count, self.sum, self.sum_of_squares) =
            (self.count + count, self.sum.add(sum)?, self.sum_of_squares.add(squares)?);
        Ok(())
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        if self.count <= self.degrees_lost {
            return Ok(Value::Null);
        }
        let count = Numeric::from(self.count);
        let above = count.multiply(&self.sum_of_squares)?.subtract(&self.sum.multiply(&self.sum)?)?;
        if above.is_zero() {
            return Ok(Numeric::ZERO.into());
        }
        let variance = above.divide(&count.multiply(&(self.count - self.degrees_lost).into())?)?;
        Ok(if self.is_root { variance.square_root_to_scale(variance.scale())? } else { variance }.into())
    }
}
