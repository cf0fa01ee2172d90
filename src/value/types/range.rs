//! Ranges and multiranges.
//!
//! A bound is held as a [`Cut`] between values: `[3` and `3)` both cut just below 3, and `(3` and `3]` just above it.
//! Cuts have one order whichever end they are, so every operator is a comparison of cuts. A range over integers or
//! dates has all its cuts below a value, which makes equal sets equal. A range is a multirange of at most one span.

use super::{Datum, range_text};
use crate::binary::{cut_short, malformed, read_with_length, write_with_length};
use crate::{Base, DataType, KeyOrder, TextContext, Utc, Value, datetime, key};
use bytes::{Buf, BufMut};
use henge_base::{Result, err};

const EMPTY: u8 = 1;
const LOWER_INCLUDED: u8 = 2;
const UPPER_INCLUDED: u8 = 4;
const LOWER_INFINITE: u8 = 8;
const UPPER_INFINITE: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeType {
    pub subtype: Base,
    pub range: Base,
    pub multirange: Base,
}

pub const RANGE_TYPES: [RangeType; 6] = [
    RangeType { subtype: Base::Int4, range: Base::Int4Range, multirange: Base::Int4Multirange },
    RangeType { subtype: Base::Int8, range: Base::Int8Range, multirange: Base::Int8Multirange },
    RangeType { subtype: Base::Numeric, range: Base::NumRange, multirange: Base::NumMultirange },
    RangeType { subtype: Base::Date, range: Base::DateRange, multirange: Base::DateMultirange },
    RangeType { subtype: Base::Timestamp, range: Base::TsRange, multirange: Base::TsMultirange },
    RangeType { subtype: Base::TimestampTz, range: Base::TstzRange, multirange: Base::TstzMultirange },
];

impl Base {
    /// The family of a range or multirange.
    pub fn range_type(self) -> Option<RangeType> {
        RANGE_TYPES.into_iter().find(|family| family.range == self || family.multirange == self)
    }

    pub fn is_multirange(self) -> bool {
        self.range_type().is_some_and(|family| family.multirange == self)
    }

    pub(super) fn subtype(self) -> Result<DataType> {
        let family = self.range_type().ok_or_else(|| err!(INTERNAL_ERROR, "{} is no range", self.info().name))?;
        Ok(DataType::of(family.subtype))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Below,
    Above,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    BelowAll,
    At(Value, Side),
    AboveAll,
}

impl Cut {
    /// NULL for an unbounded end.
    pub fn value(&self) -> &Value {
        if let Self::At(value, _) = self { value } else { &Value::Null }
    }

    pub fn side(&self) -> Option<Side> {
        if let Self::At(_, side) = self { Some(*side) } else { None }
    }

    /// Among integers and dates, just above one value is just below the next.
    fn canonical(self, subtype: Base) -> Result<Self> {
        let next = match self {
            Self::At(Value::Int(number), Side::Above) => {
                let next = number.checked_add(1).filter(|next| subtype.integer_range().contains(next));
                Value::Int(
                    next.ok_or_else(|| err!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", subtype.info().sql_name))?,
                )
            }
            Self::At(Value::Date(days), Side::Above) if datetime::is_finite_date(days) => {
                Value::Date(datetime::checked_date(i64::from(days) + 1)?)
            }
            other => return Ok(other),
        };
        Ok(Self::At(next, Side::Below))
    }
}

/// The values between two cuts, of which the lower is the lesser.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub lower: Cut,
    pub upper: Cut,
}

impl Span {
    /// `None` if nothing lies between them.
    pub fn between(lower: Cut, upper: Cut) -> Option<Self> {
        (lower < upper).then_some(Self { lower, upper })
    }

    /// From each bound, which is NULL if there is none, and whether it is included.
    pub fn new(subtype: Base, lower: (Value, bool), upper: (Value, bool)) -> Result<Option<Self>> {
        if !lower.0.is_null() && lower.0 > upper.0 {
            return Err(err!(DATA_EXCEPTION, "range lower bound must be less than or equal to range upper bound"));
        }
        let cut = |value: Value, is_below: bool, unbounded: Cut| match value {
            Value::Null => unbounded,
            value => Cut::At(value, if is_below { Side::Below } else { Side::Above }),
        };
        let written = Self::between(cut(lower.0, lower.1, Cut::BelowAll), cut(upper.0, !upper.1, Cut::AboveAll));
        let Some(Self { lower, upper }) = written else { return Ok(None) };
        Ok(Self::between(lower.canonical(subtype)?, upper.canonical(subtype)?))
    }

    pub fn includes_lower(&self) -> bool {
        self.lower.side() == Some(Side::Below)
    }

    pub fn includes_upper(&self) -> bool {
        self.upper.side() == Some(Side::Above)
    }
}

/// A range or a multirange: spans in order, with gaps between them.
#[derive(Clone, Debug)]
pub struct Ranges {
    base: Base,
    spans: Vec<Span>,
}

impl Ranges {
    /// The union of any spans. It fails if `base` is a range, and they leave a gap.
    pub fn new(base: Base, spans: impl IntoIterator<Item = Span>) -> Result<Self> {
        let mut given = Vec::from_iter(spans);
        given.sort();
        let mut spans: Vec<Span> = Vec::new();
        for span in given {
            match spans.last_mut() {
                Some(last) if span.upper <= last.upper => {}
                Some(last) if span.lower <= last.upper => last.upper = span.upper,
                _ => spans.push(span),
            }
        }
        if spans.len() > 1 && !base.is_multirange() {
            return Err(err!(DATA_EXCEPTION, "result of range operation would not be contiguous"));
        }
        Ok(Self { base, spans })
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The least span that holds them all.
    pub fn hull(&self) -> Option<Span> {
        Span::between(self.spans.first()?.lower.clone(), self.spans.last()?.upper.clone())
    }
}

fn read_span(mut input: &[u8], subtype: DataType) -> Result<Option<Span>> {
    let flags = input.try_get_u8().map_err(cut_short)?;
    let mut bound = |infinite: u8, included: u8| -> Result<_> {
        let is_given = flags & (EMPTY | infinite) == 0;
        let value = if is_given { read_with_length(&mut input, subtype, &Utc)? } else { Value::Null };
        if is_given && value.is_null() { Err(malformed()) } else { Ok((value, flags & included != 0)) }
    };
    let (lower, upper) = (bound(LOWER_INFINITE, LOWER_INCLUDED)?, bound(UPPER_INFINITE, UPPER_INCLUDED)?);
    if !input.is_empty() {
        return Err(malformed());
    }
    Ok(Span::new(subtype.base, lower, upper)?.filter(|_| flags & EMPTY == 0))
}

fn span_bytes(span: &Span, subtype: DataType) -> Vec<u8> {
    let flags = [
        (span.includes_lower(), LOWER_INCLUDED),
        (span.includes_upper(), UPPER_INCLUDED),
        (span.lower == Cut::BelowAll, LOWER_INFINITE),
        (span.upper == Cut::AboveAll, UPPER_INFINITE),
    ];
    let mut bytes = vec![flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum()];
    for bound in [span.lower.value(), span.upper.value()].into_iter().filter(|bound| !bound.is_null()) {
        write_with_length(bound, subtype, &Utc, &mut bytes);
    }
    bytes
}

impl Datum for Ranges {
    fn base(&self) -> Base {
        self.base
    }

    fn parse(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Self> {
        Self::new(data_type.base, range_text::parse(text, data_type.base, context)?)
    }

    fn to_text(&self, _: DataType, context: &dyn TextContext) -> String {
        range_text::format(&self.spans, self.base, context)
    }

    fn from_binary(mut input: &[u8], data_type: DataType) -> Result<Self> {
        let (base, subtype) = (data_type.base, data_type.base.subtype()?);
        if !base.is_multirange() {
            return Self::new(base, read_span(input, subtype)?);
        }
        let mut spans = Vec::new();
        for _ in 0..input.try_get_u32().map_err(cut_short)? {
            let length = input.try_get_u32().map_err(cut_short)? as usize;
            spans.extend(read_span(input.split_off(..length).ok_or_else(malformed)?, subtype)?);
        }
        if input.is_empty() { Self::new(base, spans) } else { Err(malformed()) }
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        let subtype = self.base.subtype().expect("ranges have a range type");
        let mut spans = self.spans.iter().map(|span| span_bytes(span, subtype));
        if !self.base.is_multirange() {
            return out.extend(spans.next().unwrap_or_else(|| vec![EMPTY]));
        }
        out.put_u32(self.spans.len() as u32);
        for bytes in spans {
            out.put_u32(bytes.len() as u32);
            out.extend(bytes);
        }
    }

    /// The cuts in order, so an empty range comes first.
    fn write_key(&self, out: &mut Vec<u8>) {
        for cut in self.spans.iter().flat_map(|span| [&span.lower, &span.upper]) {
            match cut {
                Cut::BelowAll => out.push(0x00),
                Cut::AboveAll => out.push(0xff),
                Cut::At(value, side) => {
                    key::encode(value, KeyOrder::ASCENDING, out);
                    out.push(u8::from(*side == Side::Above));
                }
            }
        }
    }
}
