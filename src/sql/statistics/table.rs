//! One table's statistics, and the shares of its rows that they predict.
//!
//! A column's rows fall into three parts: the NULLs, those with one of the common values, and the rest. The histogram
//! describes only the rest. Every share is of all the table's rows.

use henge_base::Oid;
use henge_catalog::{Column, ColumnId};
use henge_value::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct TableStatistics {
    pub rows: f64,
    /// The mean size of a stored row.
    pub row_bytes: f64,
    pub columns: BTreeMap<ColumnId, Arc<ColumnStatistics>>,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnStatistics {
    /// The column's type when it was sampled.
    pub type_oid: Oid,
    pub null_share: f64,
    /// The mean size of a value.
    pub bytes: f64,
    /// How many different values there are, NULL aside.
    pub distinct: f64,
    /// In the order of the values, each with its share.
    pub common: Vec<(Value, f64)>,
    /// Ascending bounds, with equally many rows between each two.
    pub histogram: Vec<Value>,
}

impl TableStatistics {
    /// `None` for a column that was added since, or has changed its type.
    pub fn column(&self, column: &Column) -> Option<&Arc<ColumnStatistics>> {
        self.columns.get(&column.id).filter(|known| known.type_oid == column.data_type.oid())
    }
}

impl ColumnStatistics {
    fn rest_share(&self) -> f64 {
        (1.0 - self.null_share - self.common.iter().map(|(_, share)| share).sum::<f64>()).max(0.0)
    }

    pub fn share_equal(&self, value: &Value) -> f64 {
        match self.common.binary_search_by(|(common, _)| common.cmp(value)) {
            Ok(place) => self.common[place].1,
            Err(_) if value.is_null() => 0.0,
            Err(_) => self.rest_share() / (self.distinct - self.common.len() as f64).max(1.0),
        }
    }

    /// The share of rows that are less than `value`, or if `is_inclusive`, no greater.
    pub fn share_below(&self, value: &Value, is_inclusive: bool) -> f64 {
        let is_below = |other: &Value| if is_inclusive { other <= value } else { other < value };
        let common: f64 = self.common.iter().filter(|(common, _)| is_below(common)).map(|(_, share)| share).sum();

        let bounds = &self.histogram;
        let part_of_rest = match bounds.partition_point(is_below) {
            _ if bounds.is_empty() => 0.5,
            0 => 0.0,
            passed if passed == bounds.len() => 1.0,
            passed => {
                let buckets = (passed - 1) as f64 + place_between(&bounds[passed - 1], value, &bounds[passed]);
                buckets / (bounds.len() - 1) as f64
            }
        };
        common + part_of_rest * self.rest_share()
    }

    /// The share of rows that pass any `test`. The histogram's bounds stand for the rest, as an even sample of it.
    /// `None` if too few of the values are known.
    pub fn share_passing(&self, test: impl Fn(&Value) -> bool) -> Option<f64> {
        let rest = self.rest_share();
        if self.histogram.is_empty() && rest > 0.5 {
            return None;
        }
        let nulls = if test(&Value::Null) { self.null_share } else { 0.0 };
        let common: f64 = self.common.iter().filter(|(value, _)| test(value)).map(|(_, share)| share).sum();

        // That no bound passes does not show that no row does.
        let passed = (self.histogram.iter().filter(|bound| test(bound)).count() as f64).max(0.2);
        Some(nulls + common + rest * passed / self.histogram.len().max(1) as f64)
    }
}

/// How far `value` lies on the way from `low` to `high`.
fn place_between(low: &Value, value: &Value, high: &Value) -> f64 {
    let places = match (low, value, high) {
        (Value::Text(low), Value::Text(value), Value::Text(high)) => {
            let (low, value, high) = (low.as_str().as_bytes(), value.as_str().as_bytes(), high.as_str().as_bytes());
            let shared = low.iter().zip(high).take_while(|(low, high)| low == high).count();
            [low, value, high].map(|text| text_magnitude(text.get(shared..).unwrap_or_default()))
        }
        _ => [low, value, high].map(magnitude),
    };
    let place = (places[1] - places[0]) / (places[2] - places[0]);
    if place.is_finite() { place.clamp(0.0, 1.0) } else { 0.5 }
}

/// NaN for values that have no distances between them.
fn magnitude(value: &Value) -> f64 {
    match value {
        Value::Int(number) | Value::Time(number) | Value::Timestamp(number) | Value::TimestampTz(number) => {
            *number as f64
        }
        Value::Date(days) => f64::from(*days),
        Value::Float(number) => *number,
        Value::Numeric(number) => number.to_f64(),
        _ => f64::NAN,
    }
}

/// Reads the first bytes as the digits of a fraction.
fn text_magnitude(text: &[u8]) -> f64 {
    text.iter().take(6).rev().fold(0.0, |fraction, byte| (fraction + f64::from(*byte)) / 256.0)
}
