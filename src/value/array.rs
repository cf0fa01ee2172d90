//! Arrays of any number of dimensions, held flat with the last subscript varying fastest.

use crate::Value;
use henge_base::{Result, err};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub const DIMENSIONS_MAX: usize = 6;
pub const ELEMENTS_MAX: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dimension {
    pub length: u32,
    pub lower: i32,
}

impl Dimension {
    pub fn upper(self) -> i64 {
        i64::from(self.lower) + i64::from(self.length) - 1
    }
}

/// An empty array has no dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Array {
    pub elements: Vec<Value>,
    pub dimensions: SmallVec<[Dimension; 1]>,
}

impl Array {
    pub(crate) fn from_elements(elements: Vec<Value>) -> Self {
        Self::counted_from(1, elements)
    }

    /// One dimension. The catalog's vectors count from 0.
    pub fn counted_from(lower: i32, elements: Vec<Value>) -> Self {
        let dimensions = (!elements.is_empty()).then_some(Dimension { length: elements.len() as u32, lower });
        Self { elements, dimensions: dimensions.into_iter().collect() }
    }

    /// Checks that the dimensions describe the elements.
    pub fn new(dimensions: &[Dimension], elements: Vec<Value>) -> Result<Self> {
        Self::check_size(elements.len())?;
        if dimensions.len() > DIMENSIONS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "an array has at most {DIMENSIONS_MAX} dimensions"));
        }
        if dimensions.iter().any(|dimension| dimension.upper() >= i64::from(i32::MAX)) {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "array upper bound is too large"));
        }
        if Self::element_count(dimensions) != elements.len() {
            return Err(err!(ARRAY_SUBSCRIPT_ERROR, "array dimensions do not match its contents"));
        }
        Ok(if elements.is_empty() { Self::default() } else { Self { elements, dimensions: dimensions.into() } })
    }

    pub fn element_count(dimensions: &[Dimension]) -> usize {
        dimensions.iter().map(|dimension| dimension.length as usize).reduce(usize::saturating_mul).unwrap_or(0)
    }

    pub fn check_size(elements: usize) -> Result<()> {
        if elements > ELEMENTS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({ELEMENTS_MAX})"));
        }
        Ok(())
    }

    /// `ARRAY[a, b]` where `a` and `b` are arrays: an array of one more dimension.
    pub fn stack(arrays: &[Value]) -> Result<Self> {
        let empty = Self::default();
        let arrays: Vec<&Self> = arrays.iter().map(|array| array.as_array().unwrap_or(&empty)).collect();
        let inner = &arrays.first().unwrap_or(&&empty).dimensions;
        if arrays.iter().any(|array| array.dimensions != *inner) {
            return Err(err!(
                ARRAY_SUBSCRIPT_ERROR,
                "multidimensional arrays must have array expressions with matching dimensions"
            ));
        }
        if inner.is_empty() {
            return Ok(Self::default());
        }
        let dimensions = [&[Dimension { length: arrays.len() as u32, lower: 1 }], &inner[..]].concat();
        Self::check_size(Self::element_count(&dimensions))?;
        Self::new(&dimensions, arrays.iter().flat_map(|array| array.elements.iter().cloned()).collect())
    }

    /// The same for arrays that come one to a row, of which none may be NULL or empty.
    pub fn accumulate(arrays: &[Value]) -> Result<Self> {
        if matches!(arrays.first(), Some(Value::Array(first)) if first.elements.is_empty()) {
            return Err(err!(ARRAY_SUBSCRIPT_ERROR, "cannot accumulate empty arrays"));
        }
        if arrays.iter().any(Value::is_null) {
            return Err(err!(NULL_VALUE_NOT_ALLOWED, "cannot accumulate null arrays"));
        }
        Self::stack(arrays)
    }

    /// Applies `convert` to every element that is not NULL.
    pub fn try_map(&self, mut convert: impl FnMut(&Value) -> Result<Value>) -> Result<Self> {
        let elements = self.elements.iter().map(|each| if each.is_null() { Ok(Value::Null) } else { convert(each) });
        Ok(Self { elements: elements.collect::<Result<_>>()?, dimensions: self.dimensions.clone() })
    }

    fn offset(&self, subscripts: &[i64]) -> Option<usize> {
        if subscripts.len() != self.dimensions.len() {
            return None;
        }
        self.dimensions.iter().zip(subscripts).try_fold(0, |offset, (dimension, subscript)| {
            let index = u32::try_from(subscript.checked_sub(dimension.lower.into())?).ok()?;
            (index < dimension.length).then(|| offset * dimension.length as usize + index as usize)
        })
    }

    /// `array[i][j]`: NULL when out of bounds.
    pub fn get(&self, subscripts: &[i64]) -> Value {
        self.offset(subscripts).and_then(|offset| self.elements.get(offset)).cloned().unwrap_or_default()
    }

    /// `array[a:b][c:d]`, where a missing bound is the array's own.
    pub fn slice(&self, bounds: &[(Option<i64>, Option<i64>)]) -> Self {
        if bounds.len() > self.dimensions.len() || self.elements.is_empty() {
            return Self::default();
        }
        let (mut offsets, mut dimensions) = (vec![0], SmallVec::new());
        for (index, dimension) in self.dimensions.iter().enumerate() {
            let (from, to) = bounds.get(index).copied().unwrap_or_default();
            let (lower, stride) = (i64::from(dimension.lower), i64::from(dimension.length));
            let (from, to) = (from.unwrap_or(lower).max(lower), to.unwrap_or(i64::MAX).min(dimension.upper()));
            if from > to {
                return Self::default();
            }
            dimensions.push(Dimension { length: (to - from + 1) as u32, lower: 1 });
            offsets = offsets.iter().flat_map(|outer| (from..=to).map(move |at| outer * stride + at - lower)).collect();
        }
        let elements = offsets.iter().filter_map(|offset| self.elements.get(*offset as usize).cloned()).collect();
        Self { elements, dimensions }
    }
}
