//! Keeping a call's row variables in step with the schema changes that it makes.
//!
//! A statement takes the fields of a row from its type, as the catalog has that now. So when a type's attributes change,
//! the values must too. The change may yet be rolled back, and so the value that a variable was given is kept as well.

use super::{Locals, Runner};
use crate::bind::Shape;
use crate::bind::stored::reshape;
use crate::tree::is_identical;
use henge_base::Result;
use henge_catalog::Catalog;
use henge_value::{Base, DataType, UserTypes, Value};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Reshaping {
    /// The catalog that the variables were last fitted to, if that is no longer the runner's.
    pub earlier: Option<Arc<Catalog>>,
    /// By slot, what a variable was last made into, and what it was given.
    originals: BTreeMap<usize, (Value, Original)>,
}

struct Original {
    value: Value,
    shape: Shape,
    catalog: Arc<Catalog>,
}

impl Original {
    fn fitted_to(&self, now: &Catalog) -> (Value, Shape) {
        let Self { value, shape, catalog } = self;
        let Ok(value) = reshape(value, shape.data_type, catalog, now) else {
            // It does not fit a column's new type. As a mere record it is still of use, and the call may never read it.
            let data_type = if shape.data_type.is_array { DataType::RECORD.array() } else { DataType::RECORD };
            return (value.clone(), Shape { data_type, ..shape.clone() });
        };
        let fields = if let Base::Composite(id) = shape.data_type.base { now.fields(id) } else { None };
        (value, Shape { fields: shape.fields.clone().map(|own| fields.unwrap_or(own)), ..shape.clone() })
    }
}

/// Whether the shape is one of `earlier`, and not of `now`. A variable may have been declared since the change.
fn is_outdated(shape: &Shape, earlier: &Catalog, now: &Catalog) -> bool {
    let has_changed = |data_type: DataType| data_type.base.is_record() && !earlier.same_type(now, data_type);
    match (shape.data_type.base, &shape.fields) {
        (Base::Composite(id), fields) => {
            has_changed(shape.data_type) && (fields.is_none() || *fields == earlier.fields(id))
        }
        (_, fields) => fields.iter().flat_map(|all| all.iter()).any(|(_, data_type)| has_changed(*data_type)),
    }
}

impl Runner {
    /// Before a variable is given a new value: returns it to its type, if its old value did not fit that.
    pub fn forget_value(&mut self, slot: usize, shape: &mut Shape) {
        if let Some((_, original)) = self.reshaping.originals.remove(&slot)
            && original.shape.data_type != shape.data_type
        {
            *shape = Shape::of(original.shape.data_type, &self.context.session);
        }
    }

    /// Call it before each statement.
    pub fn follow_types(&mut self, locals: &mut Locals) -> Result<()> {
        self.refreshed()?;
        let Some(earlier) = self.reshaping.earlier.take() else { return Ok(()) };
        let (now, originals) = (&*self.context.session.catalog, &mut self.reshaping.originals);
        for (slot, (value, shape)) in locals.values.iter_mut().zip(&mut locals.shapes).enumerate() {
            let original = match originals.remove(&slot) {
                Some((made, original)) if is_identical(&made, value) => original,
                _ if is_outdated(shape, &earlier, now) => {
                    Original { value: value.clone(), shape: shape.clone(), catalog: earlier.clone() }
                }
                _ => continue,
            };
            (*value, *shape) = original.fitted_to(now);
            originals.insert(slot, (value.clone(), original));
        }
        Ok(())
    }
}
