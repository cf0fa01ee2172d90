//! Calls of functions: plain, aggregate and set-returning, and the constructs that look like them.

use super::arguments::arrange;
use super::coerce::types_of;
use super::scope::{Attribute, Clause, record};
use super::{Binder, Locate, position_of_name, refuse};
use crate::functions::{self, Coercion, Volatility};
use crate::parse::name_parts;
use crate::tree::{AggregateCall, Expr, Op, SetCall, SortKey, SubqueryKind};
use henge_base::{Error, Result, err};
use henge_catalog::{Routine, RoutineKind};
use henge_value::DataType;
use sqlparser::ast::{self, Expr as Syntax, FunctionArg, FunctionArgExpr, FunctionArguments};
use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

/// A call, taken apart.
pub struct Call<'s> {
    pub name: String,
    /// The name as it was written, and the users' routines that have it.
    pub written: &'s ast::ObjectName,
    pub routines: Vec<Arc<Routine>>,
    pub arguments: Vec<Cow<'s, Syntax>>,
    pub is_star: bool,
    pub distinct: bool,
    pub order: &'s [ast::OrderByExpr],
    pub within_group: &'s [ast::OrderByExpr],
    pub filter: Option<&'s Syntax>,
}

/// The name under which a function is resolved.
pub fn function_name(name: &ast::ObjectName) -> String {
    match &name_parts(name)[..] {
        ["pg_catalog", name] => (*name).to_owned(),
        parts => parts.join("."),
    }
}

pub fn plain_arguments<'s>(list: &'s [FunctionArg]) -> Result<Vec<Cow<'s, Syntax>>> {
    let plain = |argument: &'s FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(Cow::Borrowed(expr)),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => Ok(Cow::Owned(Syntax::QualifiedWildcard(
            name.clone(),
            ast::helpers::attached_token::AttachedToken::empty(),
        ))),
        FunctionArg::Unnamed(_) => Err(err!(SYNTAX_ERROR, "syntax error at or near \"*\"")),
        _ => Err(err!(UNDEFINED_FUNCTION, "no function of this name has named parameters")),
    };
    list.iter().map(plain).collect()
}

/// The keyword that is the second argument of `normalize`.
fn normal_form(syntax: &Syntax) -> Option<&'static str> {
    ["nfc", "nfd", "nfkc", "nfkd"].into_iter().find(|form| super::scalar::is_keyword(syntax, form))
}

/// The parser reads the `ALL (patterns)` after LIKE as a call.
pub fn argument_of_all(pattern: &Syntax) -> Option<Syntax> {
    let Syntax::Function(function) = pattern else { return None };
    let call = Call::read(function).ok().filter(|call| call.name == "all" && call.arguments.len() == 1)?;
    call.arguments.into_iter().next().map(Cow::into_owned)
}

impl<'s> Call<'s> {
    fn read(function: &'s ast::Function) -> Result<Self> {
        let ast::Function { name, uses_odbc_syntax, parameters, args, within_group, filter, null_treatment, over: _ } =
            function;
        refuse(&[
            (*uses_odbc_syntax, "ODBC call syntax"),
            (*parameters != FunctionArguments::None, "a second list of arguments"),
            (null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        ])?;
        let (name, filter) = (function_name(name), filter.as_deref());
        let mut call = Self {
            name,
            written: &function.name,
            routines: Vec::new(),
            arguments: Vec::new(),
            is_star: false,
            distinct: false,
            order: &[],
            within_group,
            filter,
        };
        match args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => call.arguments.push(Cow::Owned(Syntax::Subquery(query.clone()))),
            FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) => {
                call.distinct = *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
                call.is_star = matches!(args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
                call.arguments = if call.is_star { Vec::new() } else { arrange(&call.name, args)? };
                for clause in clauses {
                    let ast::FunctionArgumentClause::OrderBy(order) = clause else {
                        return Err(Error::unsupported(format_args!("{clause} among arguments")));
                    };
                    call.order = order;
                }
            }
        }
        Ok(call)
    }

    pub fn is_aggregate(&self) -> bool {
        functions::is_aggregate(&self.name) || self.routines.iter().any(|it| it.kind == RoutineKind::Aggregate)
    }

    /// The first thing about it that only an aggregate may have.
    fn aggregate_syntax(&self) -> Option<&'static str> {
        let marks = [
            (self.is_star, "*"),
            (self.distinct, "DISTINCT"),
            (!self.order.is_empty(), "ORDER BY"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (self.filter.is_some(), "FILTER"),
        ];
        marks.into_iter().find_map(|(present, name)| present.then_some(name))
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &ast::Function) -> Result<Expr> {
        let position = position_of_name(&function.name);
        Ok(self.any_call(function).at(position)?.at(position))
    }

    fn any_call(&mut self, function: &ast::Function) -> Result<Expr> {
        if let (FunctionArguments::Subquery(query), "array") = (&function.args, function_name(&function.name).as_str())
        {
            return self.subquery(query, SubqueryKind::Array);
        }
        let routines = self.routines_named(&function.name)?;
        if let Some(call) = self.routine_call(function, &routines)? {
            return Ok(call);
        }
        let call = Call { routines, ..Call::read(function)? };
        let name = call.name.as_str();
        if let Some(over) = &function.over {
            return self.window_call(&call, over);
        }
        if super::hypothetical::is_hypothetical(&call) {
            return self.hypothetical(&call);
        }
        if call.is_aggregate() {
            return self.aggregate(&call);
        }
        if super::window::is_window_function(name) {
            return Err(err!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause"));
        }
        if let Some(mark) = call.aggregate_syntax() {
            return Err(err!(WRONG_OBJECT_TYPE, "{mark} specified, but {name} is not an aggregate function"));
        }
        if name == "row" {
            return self.row(call.arguments.iter().map(Cow::as_ref));
        }
        let arguments = match (name, &call.arguments[..]) {
            ("normalize", [text, form]) if normal_form(form).is_some() => {
                vec![self.expression(text)?, Expr::constant(normal_form(form), DataType::TEXT)]
            }
            _ => self.arguments(&call.arguments)?,
        };
        if functions::is_set_function(name) {
            return self.set_call_in_list(name, arguments);
        }
        self.function(self.extension_function(name, position_of_name(&function.name) == 0), arguments)
    }

    pub(super) fn arguments(&mut self, list: &[Cow<'_, Syntax>]) -> Result<Vec<Expr>> {
        self.expressions(list.iter().map(Cow::as_ref))
    }

    /// Calls a function that gives one value for one row.
    pub(super) fn function(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        let op = match (name, arguments.len()) {
            ("coalesce", 1..) => self.refuse_sets(&arguments, "COALESCE").map(|()| Op::Coalesce)?,
            ("greatest", 1..) => Op::Extreme(Ordering::Greater),
            ("least", 1..) => Op::Extreme(Ordering::Less),
            ("nullif", 2) => {
                let equal = self.operator("=", arguments)?;
                return Ok(Expr { op: Op::NullIf, data_type: equal.arguments[0].data_type, ..equal });
            }
            ("grouping", 1..=31) => {
                let owner = self.owning_level(arguments.iter());
                if let Clause::Plain(clause) = self.levels[owner].clause {
                    return Err(err!(GROUPING_ERROR, "grouping operations are not allowed in {clause}"));
                }
                let column = self.new_column("", name);
                self.levels[owner].groupings.push((column, arguments));
                return Ok(Expr::column(column, DataType::INT4));
            }
            (_, 2) if functions::operator_behind(name).is_some() => return self.operator_by_name(name, arguments),
            _ => return self.resolved_function(name, arguments),
        };
        let data_type = self.unify(&name.to_uppercase(), &mut arguments)?;
        Ok(Expr::new(op, arguments, data_type))
    }

    /// A call such as `int4pl(a, b)`.
    fn operator_by_name(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let takes_them = |(_, types): &(&str, [DataType; 2])| {
            let mut pairs = arguments.iter().zip(types);
            pairs.all(|(given, wanted)| functions::resolve_cast(given.data_type, *wanted, Coercion::Implicit).is_ok())
        };
        let Some((symbol, types)) = functions::operator_behind(name).filter(takes_them) else {
            return self.resolved_function(name, arguments);
        };
        let operands = self.coerce_arguments(arguments, &types)?;
        if symbol.starts_with(char::is_alphabetic) {
            self.function(symbol, operands)
        } else {
            self.operator(symbol, operands)
        }
    }

    fn resolved_function(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = functions::resolve_function(name, &types_of(&arguments))?;
        self.require_extension(&function)?;
        self.collations.are_involved |= name == "pg_collation_for";
        // A type's name before a literal, as in `date('2025-01-01')`, is that literal cast to the type.
        if let [literal] = &arguments[..]
            && literal.data_type == DataType::UNKNOWN
            && function.result.base.info().name == name
        {
            return self.coerce(literal.clone(), function.result, Coercion::Explicit);
        }

        let (arguments, result) = (self.coerce_arguments(arguments, &function.arguments)?, function.result);
        Ok(Expr::new(Op::Function(function), arguments, result))
    }

    /// The innermost query whose columns are among those used. The inputs of an inlined body belong to none.
    fn owning_level<'e>(&self, arguments: impl Iterator<Item = &'e Expr>) -> usize {
        let newest = arguments.flat_map(Expr::columns).max();
        self.levels
            .iter()
            .rposition(|level| newest.is_none_or(|column| level.first_column <= column))
            .unwrap_or(self.levels.len() - 1)
    }

    /// An aggregate belongs to the innermost query whose columns it uses, and is a column there.
    fn aggregate(&mut self, call: &Call<'_>) -> Result<Expr> {
        let name = &call.name;
        let is_ordered_set = matches!(name.as_str(), "percentile_cont" | "percentile_disc" | "mode");
        if is_ordered_set == call.within_group.is_empty() {
            let verdict = if is_ordered_set { "is required for" } else { "is not allowed for" };
            return Err(err!(WRONG_OBJECT_TYPE, "WITHIN GROUP {verdict} aggregate {name}"));
        }
        let bound = self.in_clause(Clause::Plain("aggregate function calls"), |binder| binder.aggregate_call(call))?;
        self.add_aggregate(name, bound)
    }

    pub(super) fn add_aggregate(&mut self, name: &str, bound: AggregateCall) -> Result<Expr> {
        let owner = self.owning_level(bound.expressions());
        if let Clause::Plain(clause) = self.levels[owner].clause {
            return Err(err!(GROUPING_ERROR, "aggregate functions are not allowed in {clause}"));
        }
        let result = bound.function.result;
        let level = &self.levels[owner];
        let may_share = level.has_outputs || !bound.expressions().any(Expr::is_volatile);
        if let Some((column, _)) = level.aggregates.iter().find(|(_, earlier)| may_share && *earlier == bound) {
            return Ok(Expr::column(*column, result));
        }
        let column = self.new_column("", name);
        self.levels[owner].aggregates.push((column, bound));
        Ok(Expr::column(column, result))
    }

    pub(super) fn aggregate_call(&mut self, call: &Call<'_>) -> Result<AggregateCall> {
        if call.arguments.is_empty() && call.within_group.is_empty() && !call.is_star {
            let name = &call.name;
            return Err(err!(WRONG_OBJECT_TYPE, "{name}(*) must be used to call a parameterless aggregate function"));
        }
        let mut arguments = self.arguments(&call.arguments)?;
        let mut order: Vec<SortKey> = self.sort_keys(call.within_group)?;
        arguments.extend(order.iter().map(|key| key.expr.clone()));
        order.extend(self.sort_keys(call.order)?);
        for key in &mut order {
            if let Some(argument) = arguments.iter_mut().rfind(|argument| **argument == key.expr) {
                *argument = argument.clone().into_common();
                key.expr = argument.clone();
            }
        }
        if call.distinct {
            arguments.iter_mut().try_for_each(|argument| self.require_comparable(argument, "equality"))?;
            if order.iter().any(|key| !arguments.contains(&key.expr)) {
                let rule = "ORDER BY expressions must appear in argument list";
                return Err(err!(INVALID_COLUMN_REFERENCE, "in an aggregate with DISTINCT, {rule}"));
            }
        }
        let (function, arguments) = match self.user_aggregate(call.written, &call.routines, arguments)? {
            Ok(resolved) => resolved,
            Err(arguments) => {
                let function = functions::resolve_aggregate(&call.name, &types_of(&arguments))?;
                let arguments = self.coerce_arguments(arguments, &function.arguments)?;
                (function, arguments)
            }
        };
        let filter = call.filter.map(|filter| self.boolean(filter, "FILTER")).transpose()?;
        Ok(AggregateCall { function, arguments, distinct: call.distinct, filter, order })
    }

    /// Resolves a set-returning function, and makes its columns.
    pub(super) fn set_call(&mut self, name: &str, arguments: Vec<Expr>) -> Result<(SetCall, Vec<Attribute>)> {
        let function = functions::resolve_set_function(name, &types_of(&arguments))?;
        let arguments = self.coerce_arguments(arguments, &function.arguments)?;
        let columns: Vec<_> = function.columns.iter().map(|(column, _)| self.new_column("", column)).collect();
        let attribute = |((name, data_type), column): (&(String, DataType), &_)| {
            Attribute::new(name, Expr::column(*column, *data_type))
        };
        let attributes = function.columns.iter().zip(&columns).map(attribute).collect();
        Ok((SetCall { function, arguments, columns }, attributes))
    }

    /// Whether `expr` uses a set-returning function of this level's select list.
    pub(super) fn returns_set(&mut self, expr: &Expr) -> bool {
        let calls = &self.level().set_calls;
        !calls.is_empty() && expr.uses_any(&calls.iter().flat_map(|call| call.columns.iter().copied()).collect())
    }

    /// Such a function runs for every row, so it cannot be in a construct that promises to skip some of its parts.
    pub(super) fn refuse_sets(&mut self, parts: &[Expr], construct: &str) -> Result<()> {
        let Some(set) = parts.iter().find(|part| self.returns_set(part)) else { return Ok(()) };
        let error = err!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}");
        Err(error
            .with_hint("You might be able to move the set-returning function into a LATERAL FROM item.")
            .at(set.position))
    }

    pub(super) fn require_set_allowed(&mut self) -> Result<()> {
        let clause = self.level().clause;
        if clause != Clause::Output {
            return Err(err!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {}", clause.name()));
        }
        Ok(())
    }

    pub(super) fn set_call_in_list(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        self.require_set_allowed()?;
        let (call, attributes) = self.set_call(name, arguments)?;
        Ok(self.join_set_calls(call, attributes))
    }

    /// Adds a call to those of the select list, and returns its value.
    pub(super) fn join_set_calls(&mut self, call: SetCall, mut attributes: Vec<Attribute>) -> Expr {
        // Equal calls advance in step, so one stands for all. That lets GROUP BY and ORDER BY repeat a call.
        let is_volatile = call.function.routine.as_ref().is_some_and(|it| it.volatility() == Volatility::Volatile)
            || call.arguments.iter().any(Expr::is_volatile);
        let may_share = self.level().has_outputs || !is_volatile;
        let is_same =
            |earlier: &&SetCall| may_share && earlier.function == call.function && earlier.arguments == call.arguments;
        match self.level().set_calls.iter().find(is_same) {
            Some(earlier) => {
                attributes
                    .iter_mut()
                    .zip(&earlier.columns)
                    .for_each(|(each, column)| each.expr.op = Op::Column(*column));
            }
            None => self.level().set_calls.push(call),
        }
        if let [only] = &attributes[..] { only.expr.clone() } else { record(attributes.iter()) }
    }
}
