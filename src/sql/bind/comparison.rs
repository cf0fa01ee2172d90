//! Predicates: comparisons of values and rows, IS, BETWEEN, LIKE, IN, ANY and ALL.

use super::composite::as_null_tested;
use super::scalar::operator_symbol;
use super::{Binder, Locate, check_depth};
use crate::functions::{self, Coercion};
use crate::tree::{Comparison, Expr, Op, Test};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast::{self, Expr as Syntax};

/// Each pair of fields in an ordering comparison nests the rest one level deeper.
const ORDERED_FIELDS_MAX: usize = 64;

impl Binder<'_> {
    /// `None` if `syntax` is not one of the predicates.
    pub(super) fn predicate(&mut self, syntax: &Syntax) -> Result<Option<Expr>> {
        Ok(Some(match syntax {
            Syntax::IsNull(operand) => Expr::predicate(Op::IsNull, vec![as_null_tested(self.expression(operand)?)]),
            Syntax::IsNotNull(operand) => {
                Expr::predicate(Op::IsNotNull, vec![as_null_tested(self.expression(operand)?)])
            }
            Syntax::IsUnknown(operand) => Expr::predicate(Op::IsNull, vec![self.boolean(operand, "IS UNKNOWN")?]),
            Syntax::IsNotUnknown(operand) => {
                Expr::predicate(Op::IsNotNull, vec![self.boolean(operand, "IS NOT UNKNOWN")?])
            }
            Syntax::IsTrue(operand) => self.is_not(operand, true, "IS TRUE")?.negated_if(true),
            Syntax::IsNotTrue(operand) => self.is_not(operand, true, "IS NOT TRUE")?,
            Syntax::IsFalse(operand) => self.is_not(operand, false, "IS FALSE")?.negated_if(true),
            Syntax::IsNotFalse(operand) => self.is_not(operand, false, "IS NOT FALSE")?,
            Syntax::IsDistinctFrom(left, right) | Syntax::IsNotDistinctFrom(left, right) => {
                let (left, right) = (self.expression(left)?, self.expression(right)?);
                self.is_distinct(left, right)?.negated_if(matches!(syntax, Syntax::IsNotDistinctFrom(..)))
            }
            Syntax::IsNormalized { expr, form, negated } => {
                let form = Expr::constant(form.as_ref().map_or("NFC".to_owned(), ToString::to_string), DataType::TEXT);
                let text = self.expression(expr)?;
                self.function("is_normalized", vec![text, form])?.negated_if(*negated)
            }
            Syntax::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expression(expr)?, self.expression(low)?, self.expression(high)?);
                let again = self.copy(&value)?;
                let above = self.compare(Comparison::GreaterOrEqual, value, low)?;
                let below = self.compare(Comparison::LessOrEqual, again, high)?;
                Expr::connect(Op::And, vec![above, below]).negated_if(*negated)
            }
            Syntax::Like { negated, any, expr, pattern, escape_char } => {
                self.like(if *negated { "!~~" } else { "~~" }, *any, expr, pattern, escape_char.as_deref())?
            }
            Syntax::ILike { negated, any, expr, pattern, escape_char } => {
                self.like(if *negated { "!~~*" } else { "~~*" }, *any, expr, pattern, escape_char.as_deref())?
            }
            Syntax::SimilarTo { negated, expr, pattern, escape_char } => {
                let value = self.expression(expr)?;
                let arguments = self.expressions(std::iter::once(&**pattern).chain(escape_char.as_deref()))?;
                let regex = self.function("similar_to_escape", arguments)?;
                self.operator("~", vec![value, regex])?.negated_if(*negated)
            }
            Syntax::In { expr, target, negated, global: false } => self.membership(expr, target)?.negated_if(*negated),
            Syntax::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, &operator_symbol(compare_op)?, right, false)?
            }
            Syntax::AllOp { left, compare_op, right } => {
                self.quantified(left, &operator_symbol(compare_op)?, right, true)?
            }
            _ => return Ok(None),
        }))
    }

    fn is_not(&mut self, operand: &Syntax, truth: bool, construct: &str) -> Result<Expr> {
        let operands = vec![self.boolean(operand, construct)?, Expr::constant(truth, DataType::BOOL)];
        Ok(Expr::predicate(Op::IsDistinct, operands))
    }

    fn is_distinct(&mut self, left: Expr, right: Expr) -> Result<Expr> {
        if is_row(&left) && is_row(&right) {
            let fields = pair_fields(left, right)?.into_iter().map(|(left, right)| self.is_distinct(left, right));
            return Ok(Expr::connect(Op::Or, fields.collect::<Result<_>>()?));
        }
        Ok(Expr { op: Op::IsDistinct, ..self.operator("=", vec![left, right])? })
    }

    /// The right side of a comparison. Beside a row, a subquery may have many columns.
    pub(super) fn comparand(&mut self, left: &Expr, right: &Syntax) -> Result<Expr> {
        match right {
            Syntax::Subquery(query) if is_row(left) => self.row_subquery(query),
            other => self.expression(other),
        }
    }

    pub(super) fn compare(&mut self, comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
        if !is_row(&left) || !is_row(&right) {
            return self.operator(comparison.symbol(), vec![left, right]);
        }
        let mut pairs = pair_fields(left, right)?;
        let (strict, loose) = match comparison {
            Comparison::Equal | Comparison::NotEqual => {
                let terms = pairs.into_iter().map(|(left, right)| self.compare(comparison, left, right));
                let op = if comparison == Comparison::Equal { Op::And } else { Op::Or };
                return Ok(Expr::connect(op, terms.collect::<Result<_>>()?).kept_whole());
            }
            Comparison::Less | Comparison::LessOrEqual => (Comparison::Less, Comparison::LessOrEqual),
            Comparison::Greater | Comparison::GreaterOrEqual => (Comparison::Greater, Comparison::GreaterOrEqual),
        };
        let (Some((left, right)), 0..ORDERED_FIELDS_MAX) = (pairs.pop(), pairs.len()) else {
            return Err(err!(STATEMENT_TOO_COMPLEX, "rows compare in order by 1 to {ORDERED_FIELDS_MAX} fields"));
        };
        // `a <= x AND (a < x OR rest)`, whose first term can bound a scan.
        let mut rest = self.compare(comparison, left, right)?;
        for (left, right) in pairs.into_iter().rev() {
            let (left, right) = (left.into_common(), right.into_common());
            let copies = (self.copy(&left)?, self.copy(&right)?);
            let decided = Expr::connect(Op::Or, vec![self.compare(strict, copies.0, copies.1)?, rest]);
            rest = Expr::connect(Op::And, vec![self.compare(loose, left, right)?, decided]);
        }
        check_depth(rest.kept_whole())
    }

    /// `CASE value WHEN candidate THEN result ...`, in which each candidate is compared with the value on its own terms.
    pub(super) fn switch(
        &mut self,
        value: Expr,
        candidates: Vec<Expr>,
        results: Vec<Expr>,
        default: Expr,
    ) -> Result<Expr> {
        let mut operand_types = Vec::new();
        for candidate in &candidates {
            let pair = [value.data_type, candidate.data_type];
            operand_types.push(functions::resolve_operator("=", &pair).at(candidate.position)?.arguments);
        }
        let is_uniform = operand_types.windows(2).all(|pair| pair[0][0] == pair[1][0]);
        let data_type = default.data_type;

        // The value needs several casts, and may be evaluated for each of them.
        if !is_uniform && !value.is_volatile() {
            let mut arguments = Vec::new();
            for (candidate, result) in candidates.into_iter().zip(results) {
                let value = self.copy(&value)?;
                arguments.extend([self.operator("=", vec![value, candidate])?, result]);
            }
            arguments.push(default);
            return Ok(Expr::new(Op::Case, arguments, data_type));
        }

        // The value is evaluated once. If it would need several casts, the widest of them serves for all.
        let value_types: Vec<DataType> = operand_types.iter().map(|types| types[0]).collect();
        let common = functions::common_type("CASE", &value_types)?;
        let mut arguments = vec![self.coerce(value, common, Coercion::Implicit)?];
        for ((candidate, types), result) in candidates.into_iter().zip(operand_types).zip(results) {
            let mut candidate = self.coerce(candidate, types[1], Coercion::Implicit)?;
            if types[0] != common {
                self.coerce_in_place(&mut candidate, common, Coercion::Implicit)?;
            }
            arguments.extend([candidate, result]);
        }
        arguments.push(default);
        Ok(Expr::new(Op::Switch, arguments, data_type))
    }

    fn membership(&mut self, value: &Syntax, target: &ast::InTarget) -> Result<Expr> {
        let value = self.expression(value)?;
        let list = match target {
            ast::InTarget::List(list) if list.is_empty() => {
                return Err(err!(SYNTAX_ERROR, "syntax error at or near \")\""));
            }
            ast::InTarget::List(list) => self.expressions(list)?,
            ast::InTarget::Subquery(query) => return self.quantified_subquery(value, "=", query, false),
            _ => return Err(Error::unsupported("IN without parentheses")),
        };

        // As in PostgreSQL, two or more items that are the same for every row become an array of the type that they
        // have in common with the value. So `4.7` in a list beside a `real` is a `real`, which on its own it is not.
        let first_column = self.level().first_column;
        let varies = |item: &Expr| item.any(&|part| part.as_column().is_some_and(|column| column >= first_column));
        let fixed_types = list.iter().filter(|item| !varies(item)).map(|item| item.data_type);
        let types: Vec<DataType> = std::iter::once(value.data_type).chain(fixed_types).collect();
        let common = functions::common_type("IN", &types).ok();
        let common = common.filter(|common| types.len() > 2 && !common.is_array && !common.base.is_record());

        let (fixed, others): (Vec<_>, Vec<_>) = list.into_iter().partition(|item| common.is_some() && !varies(item));
        let mut terms = Vec::new();
        if let Some(common) = common {
            let value = self.copy(&value)?;
            terms.push(self.among(value, fixed, common.without_typmod())?);
        }
        for item in others {
            let value = self.copy(&value)?;
            terms.push(self.compare(Comparison::Equal, value, item)?);
        }
        Ok(Expr::connect(Op::Or, terms))
    }

    /// `value = ANY (ARRAY[items]::element[])`.
    fn among(&mut self, value: Expr, mut items: Vec<Expr>, element: DataType) -> Result<Expr> {
        let (value, test, compared_as) = self.element_test(value, "=", element)?;
        for item in &mut items {
            self.coerce_in_place(item, element, Coercion::Implicit)?;
            self.coerce_in_place(item, compared_as, Coercion::Implicit)?;
        }
        let array = Expr::new(Op::Array, items, compared_as.array());
        Ok(Expr::predicate(Op::Quantified { test, all: false }, vec![value, array]))
    }

    fn like(
        &mut self,
        symbol: &str,
        any: bool,
        value: &Syntax,
        pattern: &Syntax,
        escape: Option<&Syntax>,
    ) -> Result<Expr> {
        if any && escape.is_none() {
            return self.quantified(value, symbol, pattern, false);
        }
        if let (Some(patterns), None) = (super::call::argument_of_all(pattern), escape) {
            return self.quantified(value, symbol, &patterns, true);
        }
        let (value, mut pattern) = (self.expression(value)?, self.expression(pattern)?);
        if let Some(escape) = escape {
            let escape = self.expression(escape)?;
            pattern = self.function("like_escape", vec![pattern, escape])?;
        }
        self.operator(symbol, vec![value, pattern])
    }

    /// `value op ANY (array or subquery)`, or ALL.
    fn quantified(&mut self, value: &Syntax, symbol: &str, set: &Syntax, all: bool) -> Result<Expr> {
        let value = self.expression(value)?;
        if let Syntax::Subquery(query) = set {
            return self.quantified_subquery(value, symbol, query, all);
        }
        let mut array = self.expression(set)?;
        let element = match array.data_type {
            DataType::UNKNOWN => DataType::UNKNOWN,
            other => other.element().ok_or_else(|| {
                err!(WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side").at(array.position)
            })?,
        };
        let (value, test, wanted) = self.element_test(value, symbol, element)?;
        if element != DataType::UNKNOWN {
            array.data_type = element.array();
        }
        let array = self.coerce(array, wanted.array(), Coercion::Implicit)?;
        Ok(match (test, all) {
            (Test::Values(Comparison::NotEqual), true) => {
                let any = Op::Quantified { test: Test::Values(Comparison::Equal), all: false };
                Expr::predicate(any, vec![value, array]).negated_if(true)
            }
            (test, all) => Expr::predicate(Op::Quantified { test, all }, vec![value, array]),
        })
    }

    /// Resolves the operator between a value and each element of a set. Also returns the type the elements need.
    pub(super) fn element_test(
        &mut self,
        value: Expr,
        symbol: &str,
        element: DataType,
    ) -> Result<(Expr, Test, DataType)> {
        let operator = functions::resolve_operator(symbol, &[value.data_type, element]).at(value.position)?;
        self.require_extension(&operator).at(value.position)?;
        let (DataType::BOOL, &[left, right]) = (operator.result, &operator.arguments[..]) else {
            return Err(err!(WRONG_OBJECT_TYPE, "op ANY/ALL requires operator to yield boolean").at(value.position));
        };
        let test = Comparison::from_symbol(symbol).map_or(Test::Function(operator), Test::Values);
        Ok((self.coerce(value, left, Coercion::Implicit)?, test, right))
    }
}

/// Whether it is a row constructor. A value of a composite type compares as a whole, with NULL fields equal.
pub fn is_row(expr: &Expr) -> bool {
    matches!(expr.op, Op::Row(_)) && expr.data_type == DataType::RECORD
}

fn pair_fields(left: Expr, right: Expr) -> Result<Vec<(Expr, Expr)>> {
    if left.arguments.is_empty() && right.arguments.is_empty() {
        return Err(err!(FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length").at(left.position));
    }
    if left.arguments.len() != right.arguments.len() {
        return Err(err!(SYNTAX_ERROR, "unequal number of entries in row expressions").at(left.position));
    }
    Ok(left.arguments.into_iter().zip(right.arguments).collect())
}
