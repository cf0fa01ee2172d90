//! Scalar expressions: literals, operators, CASE, and the syntax that SQL has for some functions.

use super::coerce::types_of;
use super::scope::Clause;
use super::{Binder, Locate, position_of, with_stack};
use crate::functions::extensions::Available;
use crate::functions::{self, Coercion};
use crate::parse::{find_type, name_parts};
use crate::tree::{Comparison, Expr, Op, SubqueryKind};
use henge_base::{Error, Result, err};
use henge_value::{DataType, Value};
use sqlparser::ast::{self, BinaryOperator, Expr as Syntax, UnaryOperator};

/// The most that the protocol can carry.
const PARAMETERS_MAX: usize = u16::MAX as usize;

/// The functions that are written without parentheses, and which the parser may take for columns.
const BARE_FUNCTIONS: [&str; 3] = ["current_role", "current_schema", "current_catalog"];

pub fn is_keyword(syntax: &Syntax, keyword: &str) -> bool {
    matches!(syntax, Syntax::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case(keyword))
}

impl Binder<'_> {
    pub(super) fn expression(&mut self, syntax: &Syntax) -> Result<Expr> {
        with_stack(|| match syntax {
            Syntax::Nested(inner) => self.expression(inner),
            Syntax::Identifier(name) => self.identifier(name, syntax),
            Syntax::CompoundIdentifier(parts) => Ok(self.attribute(parts)?.expr),
            Syntax::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Syntax::QualifiedWildcard(name, _) => self.whole_row(&name_parts(name)),
            Syntax::Value(literal) => self.literal(literal, ""),
            // Before a literal, `bit` does not mean `bit(1)`.
            Syntax::TypedString(ast::TypedString { data_type: ast::DataType::Bit(None), value, .. }) => {
                let literal = self.literal(value, "")?;
                self.coerce(literal, DataType::BIT, Coercion::Explicit)
            }
            Syntax::TypedString(typed) => self.cast(&Syntax::Value(typed.value.clone()), &typed.data_type),
            Syntax::Interval(interval) => self.interval(interval),
            Syntax::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, format: None } => {
                self.cast(expr, data_type)
            }
            Syntax::Collate { expr, collation } => self.collate(expr, collation),
            Syntax::UnaryOp { op, expr } => self.unary(op, expr),
            Syntax::BinaryOp { left, op, right } => self.binary(left, op, right),
            Syntax::Function(call) => self.call(call),
            Syntax::Case { operand, conditions, else_result, case_token, .. } => {
                let case = self.case(operand.as_deref(), conditions, else_result.as_deref())?;
                Ok(case.at(position_of(case_token.0.span)))
            }
            Syntax::Tuple(items) => self.row(items.iter()),
            Syntax::Array(array) => self.array(&array.elem, None),
            Syntax::Subquery(query) => self.subquery(query, SubqueryKind::Scalar),
            Syntax::Exists { subquery, negated } => {
                Ok(self.subquery(subquery, SubqueryKind::Exists)?.negated_if(*negated))
            }
            other => self.predicate(other)?.map_or_else(|| self.special_function(other), Ok),
        })
    }

    pub(super) fn expressions<'s>(&mut self, list: impl IntoIterator<Item = &'s Syntax>) -> Result<Vec<Expr>> {
        list.into_iter().map(|syntax| self.expression(syntax)).collect()
    }

    pub(super) fn boolean(&mut self, syntax: &Syntax, construct: &str) -> Result<Expr> {
        let expr = self.expression(syntax)?;
        self.require(expr, DataType::BOOL, construct)
    }

    /// The terms of a WHERE or ON clause, all of which must hold.
    pub(super) fn conditions(&mut self, syntax: Option<&Syntax>, clause: Clause) -> Result<Vec<Expr>> {
        let Some(syntax) = syntax else { return Ok(Vec::new()) };
        let mut terms = self.in_clause(clause, |binder| binder.boolean(syntax, clause.name()))?.split(&Op::And);
        terms.retain(|term| !term.as_constant().is_some_and(Value::is_true));
        Ok(terms)
    }

    /// As in PostgreSQL, users' functions that may have effects are called only for the rows that pass the other terms.
    /// They keep their order among all that call users' functions, since one may guard the next.
    pub(super) fn where_conditions(&mut self, syntax: Option<&Syntax>) -> Result<Vec<Expr>> {
        let mut terms = self.conditions(syntax, Clause::Plain("WHERE"))?;
        if terms.iter().any(|term| term.calls_routine() && term.is_volatile()) {
            terms.sort_by_key(|term| term.calls_routine() || term.has_subquery());
        }
        Ok(terms)
    }

    fn identifier(&mut self, name: &ast::Ident, syntax: &Syntax) -> Result<Expr> {
        if is_keyword(syntax, "default") {
            return Err(err!(SYNTAX_ERROR, "DEFAULT is not allowed in this context").at(position_of(name.span)));
        }
        if let Some(function) = BARE_FUNCTIONS.iter().find(|function| is_keyword(syntax, function)) {
            return self.function(function, Vec::new());
        }
        Ok(self.attribute(std::slice::from_ref(name))?.expr)
    }

    fn literal(&mut self, literal: &ast::ValueWithSpan, sign: &str) -> Result<Expr> {
        let position = position_of(literal.span);
        let expr = match &literal.value {
            ast::Value::Null => Expr::null(DataType::UNKNOWN),
            ast::Value::Boolean(value) => Expr::constant(*value, DataType::BOOL),
            ast::Value::SingleQuotedString(text) | ast::Value::NationalStringLiteral(text) => {
                Expr::constant(text, DataType::UNKNOWN)
            }
            ast::Value::SingleQuotedByteStringLiteral(digits) => self.bits(&format!("b{digits}")).at(position)?,
            ast::Value::HexStringLiteral(digits) => self.bits(&format!("x{digits}")).at(position)?,
            ast::Value::Number(digits, _) => self.number(&format!("{sign}{digits}")).at(position)?,
            ast::Value::Placeholder(name) => self.parameter(name).at(position)?,
            other => return Err(Error::unsupported(format_args!("the literal {other}")).at(position)),
        };
        Ok(expr.at(position))
    }

    fn bits(&self, text: &str) -> Result<Expr> {
        Ok(Expr::constant(Value::parse_text(text, DataType::BIT, self.context)?, DataType::BIT))
    }

    fn number(&self, text: &str) -> Result<Expr> {
        Ok(match text.parse::<i64>() {
            Ok(integer) if i32::try_from(integer).is_ok() => Expr::constant(integer, DataType::INT4),
            Ok(integer) => Expr::constant(integer, DataType::INT8),
            Err(_) => Expr::constant(Value::parse_text(text, DataType::NUMERIC, self.context)?, DataType::NUMERIC),
        })
    }

    fn parameter(&mut self, name: &str) -> Result<Expr> {
        if let Some(variable) = self.numbered_variable(name) {
            return variable;
        }
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let number = number.ok_or_else(|| err!(SYNTAX_ERROR, "syntax error at or near \"{name}\""))?;
        if !(1..=PARAMETERS_MAX).contains(&number) {
            return Err(err!(UNDEFINED_PARAMETER, "there is no parameter {name}"));
        }
        self.parameters.resize(number.max(self.parameters.len()), None);
        Ok(Expr::new(Op::Parameter(number - 1), Vec::new(), self.parameters[number - 1].unwrap_or(DataType::UNKNOWN)))
    }

    fn cast(&mut self, operand: &Syntax, to: &ast::DataType) -> Result<Expr> {
        let to = self.named_type(to)?;
        let mut operand = match operand {
            Syntax::Array(array) if to.is_array => self.array(&array.elem, to.element())?,
            other => self.expression(other)?,
        };
        self.keep_padding(&mut operand, to)?;
        let converted = self.coerce(operand, to, Coercion::Explicit)?;
        self.relabel(converted, to)
    }

    pub(super) fn named_type(&mut self, name: &ast::DataType) -> Result<DataType> {
        let data_type = match find_type(name, &self.context.catalog, self.name_scope()) {
            // A cursor's name is text, and only signatures and declarations tell the two apart.
            Err(_) if name.to_string().to_lowercase().trim_start_matches("pg_catalog.") == "refcursor" => {
                DataType::TEXT
            }
            found => found?,
        };
        let found = data_type.user_type().and_then(|(id, _)| self.context.catalog.user_type(id));
        self.objects.extend(found.map(|found| found.id));
        self.collations.are_involved |= data_type.user_type().is_some();
        Ok(data_type)
    }

    /// `INTERVAL '1 day'`, `INTERVAL '3' DAY` or `INTERVAL '1:30' HOUR TO MINUTE`.
    fn interval(&mut self, interval: &ast::Interval) -> Result<Expr> {
        let ast::Interval { value, leading_field, leading_precision, last_field, fractional_seconds_precision } =
            interval;
        if leading_precision.is_some() && (last_field.is_some() || fractional_seconds_precision.is_some()) {
            return Err(err!(SYNTAX_ERROR, "only the last of INTERVAL's fields may have a precision"));
        }
        let name = match (leading_field, last_field) {
            (Some(first), Some(last)) => format!("interval {first} to {last}"),
            (Some(only), None) => format!("interval {only}"),
            (None, _) => "interval".to_owned(),
        };
        let precision = leading_precision.or(*fractional_seconds_precision).map(|digits| digits.min(6) as i64);
        let to = DataType::from_name(&name.to_lowercase(), precision.as_slice())?;
        let operand = self.expression(value)?;
        self.coerce(operand, to, Coercion::Explicit)
    }

    fn unary(&mut self, op: &UnaryOperator, operand: &Syntax) -> Result<Expr> {
        match (op, operand) {
            (UnaryOperator::Not, _) => Ok(self.boolean(operand, "NOT")?.negated_if(true)),
            // The least integer of each width has no positive counterpart.
            (UnaryOperator::Minus, Syntax::Value(literal)) if matches!(literal.value, ast::Value::Number(..)) => {
                self.literal(literal, "-")
            }
            _ => {
                let operand = self.expression(operand)?;
                self.operator(&op.to_string(), vec![operand])
            }
        }
    }

    fn binary(&mut self, left: &Syntax, op: &BinaryOperator, right: &Syntax) -> Result<Expr> {
        let symbol = operator_symbol(op)?;
        if let BinaryOperator::And | BinaryOperator::Or = op {
            let terms = vec![self.boolean(left, &symbol)?, self.boolean(right, &symbol)?];
            return Ok(Expr::connect(if *op == BinaryOperator::And { Op::And } else { Op::Or }, terms));
        }
        if let Some(comparison) = Comparison::from_symbol(&symbol) {
            let left = self.expression(left)?;
            let right = self.comparand(&left, right)?;
            return self.compare(comparison, left, right);
        }
        let operands = self.expressions([left, right])?;
        if *op == BinaryOperator::Overlaps {
            let ends = operands.into_iter().flat_map(|period| period.arguments).collect();
            return self.function("overlaps", ends);
        }
        self.operator(&symbol, operands)
    }

    pub(super) fn operator(&mut self, symbol: &str, mut operands: Vec<Expr>) -> Result<Expr> {
        if let ([left, right], Some(_)) = (&mut operands[..], Comparison::from_symbol(symbol)) {
            self.align_records(left, right)?;
        }
        let position = operands.first().map_or(0, |first| first.position);
        let function = functions::resolve_operator(symbol, &types_of(&operands)).at(position)?;
        self.require_extension(&function).at(position)?;
        let operands = self.coerce_arguments(operands, &function.arguments)?;
        let result = function.result;
        Ok(Expr::new(Comparison::from_symbol(symbol).map_or(Op::Function(function), Op::Compare), operands, result))
    }

    fn case(&mut self, operand: Option<&Syntax>, arms: &[ast::CaseWhen], default: Option<&Syntax>) -> Result<Expr> {
        let mut tests = self.expressions(operand)?;
        tests.iter_mut().for_each(|operand| self.default_type(operand));
        let mut results = Vec::new();
        for ast::CaseWhen { condition, result } in arms {
            tests.push(if operand.is_some() {
                self.expression(condition)?
            } else {
                self.boolean(condition, "CASE/WHEN")?
            });
            results.push(self.expression(result)?);
        }
        let mut default = default.map_or(Ok(Expr::null(DataType::UNKNOWN)), |default| self.expression(default))?;
        let data_type = self.unify("CASE", std::iter::once(&mut default).chain(&mut results))?;
        for parts in [&tests[..], &results, std::slice::from_ref(&default)] {
            self.refuse_sets(parts, "CASE")?;
        }
        default.data_type = data_type;
        if operand.is_some() {
            return self.switch(tests.remove(0), tests, results, default);
        }

        let arms = tests.into_iter().zip(results).flat_map(<[Expr; 2]>::from);
        Ok(Expr::new(Op::Case, arms.chain([default]).collect(), data_type))
    }

    /// The functions that SQL spells with keywords between their arguments.
    fn special_function(&mut self, syntax: &Syntax) -> Result<Expr> {
        let plain = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        let one = Syntax::value(ast::Value::Number("1".into(), false));
        let unit;
        let (name, arguments): (&str, Vec<&Syntax>) = match syntax {
            Syntax::AtTimeZone { timestamp, time_zone } => ("timezone", vec![time_zone, timestamp]),
            Syntax::Extract { field, expr, .. } => {
                let name = match field {
                    ast::DateTimeField::Custom(name) => name.value.clone(),
                    known => known.to_string(),
                };
                unit = Syntax::value(ast::Value::SingleQuotedString(name.to_lowercase()));
                ("extract", vec![&unit, expr])
            }
            Syntax::Ceil { expr, field } if *field == plain => ("ceil", vec![expr]),
            Syntax::Floor { expr, field } if *field == plain => ("floor", vec![expr]),
            Syntax::Position { expr, r#in } => ("position", vec![r#in, expr]),
            Syntax::Substring { expr, substring_from, substring_for, shorthand, .. } => {
                let from = substring_from.as_deref().or(substring_for.as_ref().map(|_| &one));
                let arguments = [Some(&**expr), from, substring_for.as_deref()];
                (if *shorthand { "substr" } else { "substring" }, arguments.into_iter().flatten().collect())
            }
            Syntax::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).map(Box::as_ref).collect(),
            ),
            Syntax::Trim { expr, trim_where, trim_what, trim_characters } => {
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (super::naming::trim_function(trim_where), std::iter::once(&**expr).chain(characters).collect())
            }
            other => return Err(Error::unsupported(format_args!("the expression {other}"))),
        };
        let arguments = self.expressions(arguments)?;
        self.function(name, arguments)
    }
}

/// Whether an extension has an operator with this symbol. A dump names it with the extension's schema.
fn is_of_extension(symbol: &str) -> bool {
    const OF_CITEXT: &str = "= <> != < <= > >= ~ ~* !~ !~* ~~ ~~* !~~ !~~*";
    OF_CITEXT.split(' ').any(|own| own == symbol) || Available::with_operator(symbol).is_some()
}

pub fn operator_symbol(op: &BinaryOperator) -> Result<String> {
    match op {
        BinaryOperator::PGCustomBinaryOperator(parts) => match &parts[..] {
            [symbol] => Ok(symbol.clone()),
            [schema, symbol] if schema == "pg_catalog" || is_of_extension(symbol) => Ok(symbol.clone()),
            _ => Err(err!(UNDEFINED_FUNCTION, "operator does not exist: {}", parts.join("."))),
        },
        other => Ok(other.to_string()),
    }
}
