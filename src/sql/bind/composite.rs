//! Rows as values of composite types.

use super::comparison::is_row;
use super::{Binder, Locate};
use crate::functions::{Cast, Coercion, Volatility};
use crate::tree::{Expr, Fields, Op};
use henge_base::{Result, SqlState, err};
use henge_value::{Base, DataType, UserTypes};

impl Binder<'_> {
    /// `None` unless it is a composite type, or a domain over one.
    pub(super) fn fields_of_type(&self, data_type: DataType) -> Option<Fields> {
        let Some(Base::Composite(id)) = data_type.scalar() else { return None };
        self.context.catalog.fields(id)
    }

    /// `ROW(..)` as a value of a composite type with these fields. Each field is cast on its own.
    pub(super) fn typed_row(&mut self, row: Expr, to: DataType, fields: Fields, coercion: Coercion) -> Result<Expr> {
        let position = row.position;
        let refusal =
            |why: String| err!(CANNOT_COERCE, "cannot cast type record to {to}").with_detail(why).at(position);
        if row.arguments.len() != fields.len() {
            let amount = if row.arguments.len() < fields.len() { "few" } else { "many" };
            return Err(refusal(format!("Input has too {amount} columns.")));
        }

        let mut values = Vec::new();
        for (number, (value, (_, wanted))) in (1..).zip(row.arguments.into_iter().zip(&*fields)) {
            let given = value.data_type;
            let field = self.coerce(value, *wanted, coercion.max(Coercion::Assignment));
            values.push(field.map_err(|error| match error.code {
                SqlState::CANNOT_COERCE => refusal(format!("Cannot cast type {given} to {wanted} in column {number}.")),
                _ => error,
            })?);
        }
        Ok(Expr::new(Op::Row(fields), values, to).at(position))
    }

    /// Prepares the operands of a comparison, if one is of a composite type. Two such types must have like fields.
    pub(super) fn align_records(&mut self, left: &mut Expr, right: &mut Expr) -> Result<()> {
        match (self.fields_of_type(left.data_type), self.fields_of_type(right.data_type)) {
            (Some(_), None) if is_row(right) => self.coerce_in_place(right, left.data_type, Coercion::Implicit),
            (None, Some(_)) if is_row(left) => self.coerce_in_place(left, right.data_type, Coercion::Implicit),
            (Some(own), Some(its)) if !left.data_type.same_as(right.data_type) => {
                if own.len() != its.len() || own.iter().zip(&*its).any(|(own, its)| !own.1.same_as(its.1)) {
                    let types = format!("{} and {}", left.data_type, right.data_type);
                    return Err(
                        err!(DATATYPE_MISMATCH, "cannot compare {types}, whose columns differ").at(left.position)
                    );
                }
                (left.data_type, right.data_type) = (DataType::RECORD, DataType::RECORD);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// The operand of IS NULL. A row of NULLs passes that test, so the planner must not take it for one of a plain column.
pub fn as_null_tested(operand: Expr) -> Expr {
    match (operand.data_type.scalar(), &operand.op) {
        (Some(Base::Composite(_)), Op::Row(_)) => Expr { data_type: DataType::RECORD, ..operand },
        (Some(Base::Composite(_)), _) => {
            let cast = Cast::custom(operand.data_type, DataType::RECORD, Volatility::Immutable, |value, _| Ok(value));
            Expr::new(Op::Cast(cast), vec![operand], DataType::RECORD)
        }
        _ => operand,
    }
}
