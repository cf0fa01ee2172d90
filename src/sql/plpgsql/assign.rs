//! Assignment to variables, to the fields of rows and to the parts of arrays and documents.

use super::Interpreter;
use super::program::{Declared, Part, Slot, Target};
use crate::bind::{Shape, require_jsonb_subscript};
use crate::execute::Row;
use crate::functions::{set_element, with_member};
use crate::routine::Fragment;
use crate::tree::Fields;
use henge_base::{Result, err};
use henge_value::{Base, DataType, Value};
use std::sync::Arc;

/// A [`Part`] whose subscripts have been evaluated.
enum Step<'a> {
    Field(&'a str),
    Element(Vec<(Value, DataType)>),
}

impl Interpreter<'_> {
    /// Whether the variable takes the shape of whatever row it is given.
    fn is_record(&self, slot: Slot) -> bool {
        match self.program.variables[slot].declared {
            Declared::BuiltIn(data_type) => data_type == DataType::RECORD,
            Declared::ByCaller | Declared::TypeOf(..) => self.locals.shapes[slot].data_type == DataType::RECORD,
            _ => false,
        }
    }

    pub(super) fn set_variable(&mut self, slot: Slot, value: Value, from: DataType) -> Result<()> {
        self.runner.forget_value(slot, &mut self.locals.shapes[slot]);
        let variable = &self.program.variables[slot];
        if variable.not_null && value.is_null() {
            let name = &variable.name;
            return Err(err!(
                NULL_VALUE_NOT_ALLOWED,
                "null value cannot be assigned to variable \"{name}\" declared NOT NULL"
            ));
        }
        if !self.is_record(slot) {
            self.locals.values[slot] = self.runner.convert(value, from, &self.locals.shapes[slot])?;
            return Ok(());
        }

        self.locals.shapes[slot] = match &value {
            Value::Record(record) => {
                let data_type = if from.base.is_record() { from } else { DataType::RECORD };
                Shape { data_type, fields: Some(record.fields.clone()) }
            }
            Value::Null if from.base.is_record() => Shape::of(from, self.runner.session()),
            Value::Null => Shape::plain(DataType::RECORD),
            _ => return Err(err!(DATATYPE_MISMATCH, "cannot assign non-composite value to a record variable")),
        };
        self.locals.values[slot] = value;
        Ok(())
    }

    /// Runs `list := list || element` without copying the list, so that a loop of those takes linear time. Returns false,
    /// and does nothing, for any other assignment.
    pub(super) fn append_in_place(&mut self, target: &Target, value: &Fragment) -> Result<bool> {
        let (slot, data_type) = (target.slot, self.locals.shapes[target.slot].data_type);
        let Value::Array(list) = &self.locals.values[slot] else { return Ok(false) };
        // A domain or a length would have to be applied to the result, and mere records can differ in shape.
        let is_plain =
            data_type.is_array && data_type.domain.is_none() && data_type.typmod < 0 && data_type.base != Base::Record;
        let ([dimension], [], true) = (&list.dimensions[..], &target.path[..], is_plain) else { return Ok(false) };
        let end = dimension.upper() + 1;
        let Some(element) = self.runner.appended(value, slot, &self.locals)? else { return Ok(false) };
        set_element(&mut self.locals.values[slot], &[end], element).map(|()| true)
    }

    pub(super) async fn assign(&mut self, target: &Target, value: Value, from: DataType) -> Result<()> {
        if target.path.is_empty() {
            return self.set_variable(target.slot, value, from);
        }
        let mut steps = Vec::new();
        for part in &target.path {
            steps.push(match part {
                Part::Field(name) => Step::Field(name),
                Part::Element(subscripts) => {
                    let mut values = Vec::new();
                    for subscript in subscripts {
                        values.push(Box::pin(self.evaluate(subscript)).await?);
                    }
                    Step::Element(values)
                }
            });
        }

        // The variable is changed in place, so that filling an array takes linear time. No failure leaves it half
        // changed, except that of a domain's check, for which the old value is kept.
        let (slot, shape) = (target.slot, self.locals.shapes[target.slot].clone());
        let has_domain = shape.data_type.own_domain().is_some();
        let mut whole =
            if has_domain { self.locals.values[slot].clone() } else { std::mem::take(&mut self.locals.values[slot]) };
        let outcome = self.set_part(&mut whole, &shape, &steps, (value, from), &self.program.variables[slot].name);
        if has_domain {
            outcome?;
            return self.set_variable(slot, whole, shape.data_type.without_domain());
        }
        self.locals.values[slot] = whole;
        outcome
    }

    fn set_part(
        &self,
        whole: &mut Value,
        shape: &Shape,
        steps: &[Step],
        new: (Value, DataType),
        name: &str,
    ) -> Result<()> {
        let session = self.runner.session();
        match steps {
            [] => *whole = self.runner.convert(new.0, new.1, shape)?,
            [Step::Field(field), rest @ ..] => {
                let (place, data_type) = shape.field(field, name)?;
                let old = if let Value::Record(record) = whole { record.values.get(place).cloned() } else { None };
                let mut part = old.unwrap_or_default();
                self.set_part(&mut part, &Shape::of(data_type, session), rest, new, name)?;

                if let (Value::Null, Some(fields)) = (&*whole, &shape.fields) {
                    *whole = Value::record(fields.clone(), vec![Value::Null; fields.len()]);
                }
                if let Value::Record(record) = whole
                    && let Some(value) = Arc::make_mut(record).values.get_mut(place)
                {
                    *value = part;
                }
            }
            [Step::Element(subscripts)] if shape.data_type.same_as(DataType::JSONB) => {
                subscripts.iter().try_for_each(|(_, data_type)| require_jsonb_subscript(*data_type))?;
                let path = Vec::from_iter(subscripts.iter().map(|(step, _)| step.clone()));
                let member = self.runner.convert(new.0, new.1, &Shape::plain(DataType::JSONB))?;
                *whole = self.runner.convert(with_member(whole, &path, &member)?, DataType::JSONB, shape)?;
            }
            [Step::Element(subscripts), rest @ ..] => {
                let element = shape.data_type.element().ok_or_else(|| {
                    err!(
                        DATATYPE_MISMATCH,
                        "cannot subscript type {} because it does not support subscripting",
                        shape.data_type
                    )
                })?;
                let number = |(value, from): &(Value, DataType)| {
                    let number = self.runner.convert(value.clone(), *from, &Shape::plain(DataType::INT4))?.as_int();
                    number.map_err(|_| err!(NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null"))
                };
                let subscripts = &subscripts.iter().map(number).collect::<Result<Vec<_>>>()?;
                let mut part = if let Value::Array(array) = whole { array.get(subscripts) } else { Value::Null };
                self.set_part(&mut part, &Shape::of(element, session), rest, new, name)?;
                set_element(whole, subscripts, part)?;
            }
        }
        Ok(())
    }

    /// Gives a query's row, or NULLs if there is none, to one row variable or to a list of others.
    pub(super) async fn assign_row(&mut self, targets: &[Target], columns: &Fields, row: Option<Row>) -> Result<()> {
        let row = row.unwrap_or_else(|| vec![Value::Null; columns.len()]);
        if let [Target { slot, path }] = targets
            && path.is_empty()
            && self.locals.shapes[*slot].is_row()
        {
            return self.set_variable(*slot, Value::checked_record(columns.clone(), row)?, DataType::RECORD);
        }

        let given = row.into_iter().zip(columns.iter().map(|(_, data_type)| *data_type));
        for (target, (value, data_type)) in
            targets.iter().zip(given.chain(std::iter::repeat((Value::Null, DataType::UNKNOWN))))
        {
            self.assign(target, value, data_type).await?;
        }
        Ok(())
    }
}
