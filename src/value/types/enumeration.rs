//! Enums.
//!
//! A value is its label's rank: a number that never changes, and orders it among the others. There is room between any
//! two ranks, so labels are added and renamed without touching a row or an index. Only the text needs the catalog.

use crate::{DataType, Numeric, TextContext, Value};
use henge_base::{Oid, Result, err};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub id: Oid,
    pub name: String,
    pub rank: Numeric,
}

impl Label {
    pub fn value(&self) -> Value {
        Value::Enum(self.rank.clone())
    }

    /// The rank for a label that is to be inserted at `place` among these.
    pub fn rank_at(labels: &[Self], place: usize) -> Result<Numeric> {
        let one = Numeric::from(1_i64);
        match (labels[..place].last(), labels.get(place)) {
            (None, None) => Ok(one),
            (Some(last), None) => last.rank.add(&one),
            (None, Some(first)) => first.rank.subtract(&one),
            (Some(lower), Some(upper)) => {
                let middle = lower.rank.add(&upper.rank)?.multiply(&Numeric::scaled(5, 1))?.trim_scale();
                let is_between = lower.rank < middle && middle < upper.rank;
                is_between.then_some(middle).ok_or_else(|| err!(PROGRAM_LIMIT_EXCEEDED, "too many labels in one place"))
            }
        }
    }
}

fn labels_of(data_type: DataType, context: &dyn TextContext) -> &[Label] {
    context.types().zip(data_type.base.user_type()).map_or(&[], |(types, id)| types.labels(id))
}

pub(crate) fn parse(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Value> {
    let label = labels_of(data_type, context).iter().find(|label| label.name == text);
    let plain = data_type.without_typmod();
    label
        .map(Label::value)
        .ok_or_else(|| err!(INVALID_TEXT_REPRESENTATION, "invalid input value for enum {plain}: \"{text}\""))
}

/// With no catalog at hand, all that can be shown is the rank.
pub(crate) fn to_text(rank: &Numeric, data_type: DataType, context: &dyn TextContext) -> String {
    let labels = labels_of(data_type, context);
    match labels.binary_search_by(|label| label.rank.cmp(rank)) {
        Ok(place) => labels[place].name.clone(),
        Err(_) => format!("#{rank}"),
    }
}
