//! Casts, written and implied, and the typing of literals and parameters by their use.

use super::comparison::is_row;
use super::{Binder, Locate};
use crate::functions::{self, Coercion, SessionContext, Volatility};
use crate::tree::{Expr, Op};
use henge_base::{Result, SqlState, err};
use henge_catalog::{BOOTSTRAP_ROLE, Column};
use henge_value::{Base, DataType, Value};

impl Binder<'_> {
    pub(super) fn coerce(&mut self, mut expr: Expr, to: DataType, coercion: Coercion) -> Result<Expr> {
        // A value that is only compared with a column, or passed along, need not fit that column's length or scale.
        let to = if coercion == Coercion::Implicit { to.without_typmod() } else { to };
        if coercion != Coercion::Implicit {
            self.keep_padding(&mut expr, to.without_domain())?;
        }
        if to.user_type().is_none() {
            return self.convert(expr, to, coercion);
        }
        if expr.data_type == to || (coercion == Coercion::Implicit && expr.data_type.same_as(to)) {
            return Ok(expr);
        }

        let base = to.without_domain();
        let converted = match self.fields_of_type(base) {
            Some(fields) if is_row(&expr) => self.typed_row(expr, base, fields, coercion)?,
            _ => self.convert(expr, base, coercion)?,
        };
        self.conform(converted, to)
    }

    /// Gives a value that is stored, passed or returned without its length the padding that its own type would have given it.
    pub(super) fn keep_padding(&mut self, expr: &mut Expr, to: DataType) -> Result<()> {
        if to.keeps_padding() && expr.data_type.same_as(to) && !expr.data_type.keeps_padding() {
            let cast = functions::resolve_cast(expr.data_type, to, Coercion::Implicit)?;
            *expr = Expr::new(Op::Cast(cast), vec![std::mem::replace(expr, Expr::null(to))], to);
        }
        Ok(())
    }

    /// The part of `coerce` that knows nothing of domains.
    fn convert(&mut self, mut expr: Expr, to: DataType, coercion: Coercion) -> Result<Expr> {
        let position = expr.position;
        if let (Op::Parameter(number), DataType::UNKNOWN) = (&expr.op, expr.data_type)
            && to != DataType::UNKNOWN
        {
            expr.data_type = *self.parameters[*number].get_or_insert(to.without_typmod());
        }
        if expr.data_type == to || to == DataType::UNKNOWN || expr.data_type.same_as(to) && to.typmod < 0 {
            return Ok(expr);
        }
        let is_literal = expr.data_type == DataType::UNKNOWN;
        if is_literal && expr.as_constant().is_some_and(|value| value.is_null()) {
            return Ok(Expr { data_type: to, ..expr });
        }
        let cast = functions::resolve_cast(expr.data_type, to, coercion).at(position)?;
        if cast.is_identity() {
            return self.relabel(expr, to);
        }
        // A literal of a user's type is read now, since a plan serves only one catalog.
        if let Some(value) = expr.as_constant() {
            // Stored text, which has no positions, is in the default styles.
            let context = if position == 0 && is_literal {
                self.context.with_default_styles()
            } else {
                std::borrow::Cow::Borrowed(self.context)
            };
            match cast.apply(value.clone(), &context) {
                Ok(result) => {
                    if is_literal {
                        self.note_literal(position, &result, to);
                    }
                    if cast.volatility_for(value) == Volatility::Immutable
                        || is_literal && (to.user_type().is_some() || self.needs_only_zone(value, to))
                    {
                        return Ok(Expr::constant(result, to).at(position));
                    }
                }
                // The right to use the schema of a relation that stored text names was checked when it was defined.
                Err(error) if is_literal && position == 0 && error.code == SqlState::INSUFFICIENT_PRIVILEGE => {
                    let unrestricted = SessionContext { role: BOOTSTRAP_ROLE, ..context.into_owned() };
                    return Ok(Expr::constant(cast.apply(value.clone(), &unrestricted)?, to));
                }
                Err(error) if is_literal => return Err(error.at(position)),
                // It fails only if it is ever evaluated.
                Err(_) => {}
            }
        }
        Ok(Expr::new(Op::Cast(cast), vec![expr], to))
    }

    /// Whether a literal is a time that the session's zone settles, as `'now'` is not. A plan serves only one zone.
    fn needs_only_zone(&self, literal: &Value, to: DataType) -> bool {
        to.base.innermost() == Base::TimestampTz
            && literal.as_str().is_ok_and(|text| Value::parse_text(text, to, &self.context.zone).is_ok())
    }

    pub(super) fn coerce_in_place(&mut self, expr: &mut Expr, to: DataType, coercion: Coercion) -> Result<()> {
        let old = std::mem::replace(expr, Expr::null(to));
        *expr = self.coerce(old, to, coercion)?;
        Ok(())
    }

    /// Makes text of a literal or parameter that nothing has given a type.
    pub(super) fn default_type(&mut self, expr: &mut Expr) {
        match expr.op {
            _ if expr.data_type != DataType::UNKNOWN => {}
            Op::Parameter(number) => expr.data_type = *self.parameters[number].get_or_insert(DataType::TEXT),
            _ => expr.data_type = DataType::TEXT,
        }
    }

    /// Casts arguments to the types that a function was resolved with.
    pub(super) fn coerce_arguments(&mut self, arguments: Vec<Expr>, types: &[DataType]) -> Result<Vec<Expr>> {
        arguments.into_iter().zip(types).map(|(argument, to)| self.coerce(argument, *to, Coercion::Implicit)).collect()
    }

    /// Casts the alternatives of a CASE, UNION or the like to one type, and returns it.
    pub(super) fn unify<'e>(
        &mut self,
        construct: &str,
        all: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<DataType> {
        let all: Vec<&mut Expr> = all.into_iter().collect();
        let types: Vec<DataType> = all.iter().map(|expr| expr.data_type).collect();
        let common = functions::common_type(construct, &types).at(all.last().map_or(0, |last| last.position))?;
        for expr in all {
            self.keep_padding(expr, common)?;
            self.coerce_in_place(expr, common, Coercion::Implicit)?;
        }
        Ok(if types.iter().all(|each| *each == common) { common } else { common.without_typmod() })
    }

    /// Casts the argument of a clause that takes only one type, such as WHERE or LIMIT.
    pub(super) fn require(&mut self, expr: Expr, to: DataType, clause: &str) -> Result<Expr> {
        if self.returns_set(&expr) {
            return Err(err!(DATATYPE_MISMATCH, "argument of {clause} must not return a set").at(expr.position));
        }
        let from = expr.data_type;
        self.assign_or(expr, to, || format!("argument of {clause} must be type {to}, not type {from}"))
    }

    pub(super) fn assign(&mut self, expr: Expr, column: &Column) -> Result<Expr> {
        let (name, to, from) = (&column.name, column.data_type, expr.data_type.named());
        self.assign_or(expr, to, || {
            format!("column \"{name}\" is of type {} but expression is of type {from}", to.named())
        })
    }

    pub(super) fn assign_or(&mut self, expr: Expr, to: DataType, mismatch: impl FnOnce() -> String) -> Result<Expr> {
        let position = expr.position;
        self.coerce(expr, to, Coercion::Assignment).map_err(|error| match error.code {
            SqlState::CANNOT_COERCE => err!(DATATYPE_MISMATCH, "{}", mismatch()).at(position),
            _ => error,
        })
    }

    /// Prepares a key of GROUP BY, DISTINCT or ORDER BY. `operator` says which kind of comparison that needs.
    pub(super) fn require_comparable(&mut self, expr: &mut Expr, operator: &str) -> Result<()> {
        self.default_type(expr);
        if expr.data_type.is_comparable() {
            return Ok(());
        }
        let error = err!(UNDEFINED_FUNCTION, "could not identify an {operator} operator for type {}", expr.data_type);
        Err(error.at(expr.position))
    }
}

pub fn types_of(arguments: &[Expr]) -> Vec<DataType> {
    arguments.iter().map(|argument| argument.data_type).collect()
}
