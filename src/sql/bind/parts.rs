//! Assignments to a part of a column: a field, an element or a slice of an array, or a member of a document.

use super::coerce::types_of;
use super::{Binder, check_depth};
use crate::functions::Function;
use crate::tree::{Expr, Op};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast::{AccessExpr, Expr as Syntax, Subscript};

const DIMENSIONS_MAX: usize = 6;
const PATH_STEPS_MAX: usize = 100;

impl Binder<'_> {
    /// `whole` with `value` in the part that `path` leads to. `None` stands for DEFAULT, which no part has.
    pub(super) fn with_part(&mut self, whole: Expr, path: &[AccessExpr], value: Option<Expr>) -> Result<Expr> {
        let value = value.ok_or_else(|| Error::unsupported("setting a field or an element to DEFAULT"))?;
        if path.len() > PATH_STEPS_MAX {
            return Err(err!(
                STATEMENT_TOO_COMPLEX,
                "an assignment has at most {PATH_STEPS_MAX} fields and subscripts"
            ));
        }
        check_depth(self.replace_part(whole, path, value)?)
    }

    fn replace_part(&mut self, whole: Expr, path: &[AccessExpr], value: Expr) -> Result<Expr> {
        let (to, given) = (whole.data_type, value.data_type);
        let changed = match path {
            [] => value,
            [AccessExpr::Dot(Syntax::Identifier(name)), rest @ ..] => {
                self.replace_field(whole, &name.value, rest, value)?
            }
            [AccessExpr::Dot(other), ..] => return Err(err!(SYNTAX_ERROR, "syntax error at or near \"{other}\"")),
            [AccessExpr::Subscript(_), ..] => {
                let subscripts = Vec::from_iter(path.iter().map_while(super::access::as_subscript));
                self.replace_subscripted(whole, &subscripts, &path[subscripts.len()..], value)?
            }
        };
        self.assign_or(changed, to, || format!("subfield is of type {to} but expression is of type {given}"))
    }

    fn replace_field(&mut self, whole: Expr, name: &str, rest: &[AccessExpr], value: Expr) -> Result<Expr> {
        let to = whole.data_type;
        let fields = self.fields_of_type(to).ok_or_else(|| {
            err!(DATATYPE_MISMATCH, "cannot assign to field \"{name}\" because {to} is not a composite type")
        })?;
        let place = fields.iter().position(|(field, _)| field == name);
        let place = place.ok_or_else(|| err!(UNDEFINED_COLUMN, "there is no field \"{name}\" in data type {to}"))?;

        let mut parts = Vec::from_iter(self.expand_record(whole)?.into_iter().map(|field| field.expr));
        let old = Expr { data_type: fields[place].1, ..parts[place].clone() };
        parts[place] = self.replace_part(old, rest, value)?;
        // A domain's checks wait for the table's writer, as later assignments may change other fields.
        Ok(Expr::new(Op::Row(fields), parts, to))
    }

    fn replace_subscripted(
        &mut self,
        whole: Expr,
        subscripts: &[&Subscript],
        rest: &[AccessExpr],
        value: Expr,
    ) -> Result<Expr> {
        let (to, copy) =
            (whole.data_type, if rest.is_empty() { Expr::null(whole.data_type) } else { self.copy(&whole)? });
        let mut old = self.subscripts(copy, subscripts)?;
        if old.op == Op::Subscript {
            old.arguments[1..].iter_mut().for_each(|place| *place = place.clone().into_common());
        }
        let (function, places): (fn(_) -> _, Vec<Expr>) = match &old.op {
            Op::Subscript => (Function::set_element, old.arguments[1..].to_vec()),
            Op::Slice(present) => {
                let mut given = old.arguments[1..].iter().cloned();
                let mut bound = |is_given: bool| {
                    is_given.then(|| given.next()).flatten().unwrap_or(Expr::constant(false, DataType::BOOL))
                };
                (
                    Function::set_slice,
                    present.iter().flat_map(|(lower, upper)| [bound(*lower), bound(*upper)]).collect(),
                )
            }
            _ => (Function::set_member, self.member_steps(subscripts)?),
        };
        if to.is_array && subscripts.len() > DIMENSIONS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "an array has at most {DIMENSIONS_MAX} dimensions"));
        }

        let arguments = [vec![whole, self.replace_part(old, rest, value)?], places].concat();
        Ok(Expr::new(Op::Function(function(types_of(&arguments))), arguments, to))
    }

    /// Unlike a lookup, an assignment must know which steps are numbers.
    fn member_steps(&mut self, subscripts: &[&Subscript]) -> Result<Vec<Expr>> {
        let mut steps = Vec::new();
        for subscript in subscripts {
            if let Subscript::Index { index } = subscript {
                let mut step = self.expression(index)?;
                self.default_type(&mut step);
                steps.push(step);
            }
        }
        Ok(steps)
    }
}
