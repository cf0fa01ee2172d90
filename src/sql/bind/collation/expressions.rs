//! The collations of expressions.

use super::{AS_DERIVED, Derived, use_key};
use crate::bind::{Binder, Locate, with_stack};
use crate::collation::{self, CLAUSE_FUNCTION, DEFAULT, EXTREME_FUNCTION};
use crate::functions::resolve_function;
use crate::tree::{Comparison, Expr, Op, SubqueryKind, Test};
use henge_base::{Oid, Result};
use henge_catalog::quote_identifier;
use henge_value::{Base, DataType, Value};

/// What searches texts or arrays by their bytes.
#[rustfmt::skip]
const SEARCHES: [&str; 35] = [
    "~~", "!~~", "~~*", "!~~*", "~", "!~", "~*", "!~*", "^@", "@>", "<@", "&&", "position", "strpos", "replace",
    "split_part", "starts_with", "string_to_array", "string_to_table", "regexp_count", "regexp_instr", "regexp_like",
    "regexp_match", "regexp_matches", "regexp_replace", "regexp_substr", "regexp_split_to_array",
    "regexp_split_to_table", "array_position", "array_positions", "array_remove", "array_replace", "mode",
    "hashtext", "hashtextextended",
];

/// What hypothetical-set aggregates are bound as.
const STANDINGS: [&str; 4] = ["henge.rank", "henge.dense_rank", "henge.percent_rank", "henge.cume_dist"];

impl Binder<'_> {
    /// Gives the collation of `expr`, and rewrites the comparisons within it.
    pub(super) fn derive(&mut self, expr: &mut Expr) -> Result<Derived> {
        let inputs = with_stack(|| self.derive_all(&mut expr.arguments))?;
        let (position, data_type) = (expr.position, expr.data_type);
        let derived = self.apply_collations(expr, inputs).at(position)?;
        Ok(self.of_result(derived, data_type))
    }

    pub(super) fn derive_all(&mut self, all: &mut [Expr]) -> Result<Vec<Derived>> {
        all.iter_mut().map(|expr| self.derive(expr)).collect()
    }

    /// That of a result whose inputs together have `inputs`.
    pub(super) fn of_result(&self, inputs: Derived, result: DataType) -> Derived {
        let own = self.of_type(result);
        match inputs {
            _ if own == Derived::None => own,
            Derived::Fields(_) if result.base == Base::Record => inputs,
            Derived::None | Derived::Implicit(DEFAULT) | Derived::Fields(_) => own,
            _ if result.base.is_record() => own,
            _ => inputs,
        }
    }

    pub(super) fn merge_all(&self, all: impl IntoIterator<Item = Derived>) -> Result<Derived> {
        all.into_iter().try_fold(Derived::None, |merged, next| self.combine(merged, next))
    }

    pub(super) fn require_searchable(&self, function: &str, inputs: &Derived) -> Result<()> {
        match function {
            _ if !SEARCHES.contains(&function) => Ok(()),
            "~~" | "!~~" => self.require_deterministic(inputs, "LIKE"),
            "~~*" | "!~~*" => self.require_deterministic(inputs, "ILIKE"),
            _ => self.require_deterministic(inputs, function),
        }
    }

    /// Rewrites one operation, whose arguments have the collations `inputs`. Returns what it passes on to its result.
    fn apply_collations(&mut self, expr: &mut Expr, mut inputs: Vec<Derived>) -> Result<Derived> {
        match &expr.op {
            Op::Column(column) => Ok(self.collations.columns.get(column).cloned().unwrap_or_default()),
            Op::Row(_) => Ok(Derived::Fields(inputs)),
            Op::RecordField(number) => Ok(match inputs.pop() {
                Some(Derived::Fields(fields)) => fields.into_iter().nth(*number).unwrap_or_default().weakened(),
                _ => Derived::None,
            }),
            Op::Subquery { id, kind, .. } => {
                let outputs = self.collate_subquery(*id)?;
                let first = outputs.into_iter().next().unwrap_or_default();
                Ok(if *kind == SubqueryKind::Set { first } else { first.weakened() })
            }
            Op::Switch => self.collate_switch(expr, inputs),
            Op::Function(function) if function.name == CLAUSE_FUNCTION => {
                let id = expr.arguments[1].as_constant().and_then(|id| id.as_int().ok()).map(|id| id as Oid);
                *expr = Expr { data_type: expr.data_type, ..expr.arguments.swap_remove(0) };
                Ok(id.filter(|id| *id != AS_DERIVED).map_or(inputs.swap_remove(0), Derived::Explicit))
            }
            Op::Function(function) if function.name == "pg_collation_for" => {
                super::require_collatable(expr.arguments[0].data_type)?;
                *expr = Expr::constant(self.spelled(&inputs[0]), DataType::TEXT);
                Ok(Derived::None)
            }
            Op::Function(function) if STANDINGS.contains(&function.name) => {
                let rule = self.rule(&self.merge_all(inputs)?, "ordering")?;
                expr.arguments[..2].iter_mut().try_for_each(|rows| use_key(rows, &rule)).map(|()| Derived::None)
            }
            _ => {
                let merged = self.merge_all(inputs)?;
                if merged != Derived::None {
                    self.compare_keys(expr, &merged)?;
                }
                Ok(merged)
            }
        }
    }

    fn spelled(&self, derived: &Derived) -> Value {
        let (Derived::Implicit(id) | Derived::Explicit(id)) = derived else { return Value::Null };
        quote_identifier(self.collation_name(*id)).into_owned().into()
    }

    /// Has an operation that compares its arguments compare their keys.
    fn compare_keys(&self, expr: &mut Expr, inputs: &Derived) -> Result<()> {
        let rule = match &expr.op {
            Op::Compare(comparison)
            | Op::Quantified { test: Test::Values(comparison) | Test::Rows(comparison), .. } => match comparison {
                Comparison::Equal | Comparison::NotEqual => self.equality_rule(inputs)?,
                _ => self.rule(inputs, "string comparison")?,
            },
            Op::IsDistinct | Op::In { .. } | Op::NullIf => self.equality_rule(inputs)?,
            Op::Extreme(_) => self.rule(inputs, "string comparison")?,
            Op::Function(function) if function.name == "width_bucket" => self.rule(inputs, "string comparison")?,
            Op::Function(function) | Op::Quantified { test: Test::Function(function), .. } => {
                return self.require_searchable(function.name, inputs);
            }
            _ => return Ok(()),
        };
        if rule.is_empty() {
            return Ok(());
        }

        match expr.op {
            Op::Extreme(wanted) => {
                let settings = [Expr::constant(wanted.is_gt(), DataType::BOOL), Expr::constant(rule, DataType::TEXT)];
                expr.arguments.splice(..0, settings);
                let mut types = vec![DataType::TEXT; expr.arguments.len()];
                types[0] = DataType::BOOL;
                expr.op = Op::Function(resolve_function(EXTREME_FUNCTION, &types)?);
            }
            Op::NullIf if expr.arguments[0].is_volatile() => {
                return Err(collation::nondeterministic_refusal("NULLIF of a volatile value"));
            }
            Op::NullIf => {
                let value = expr.arguments[0].clone();
                expr.arguments.iter_mut().try_for_each(|argument| use_key(argument, &rule))?;
                let test = Expr::predicate(Op::Compare(Comparison::Equal), std::mem::take(&mut expr.arguments));
                (expr.op, expr.arguments) = (Op::Case, vec![test, Expr::null(expr.data_type), value]);
            }
            _ => expr.arguments.iter_mut().try_for_each(|argument| use_key(argument, &rule))?,
        }

        // The set was in the order of its texts, and is searched in that of their keys.
        if let (Op::In { .. }, [_, set]) = (&expr.op, &mut expr.arguments[..]) {
            *set = Expr::new(Op::Sorted, vec![set.clone()], set.data_type);
        }
        Ok(())
    }

    /// `CASE value WHEN ...` compares its value and candidates, and gives one of its other arguments.
    fn collate_switch(&self, expr: &mut Expr, inputs: Vec<Derived>) -> Result<Derived> {
        let last = inputs.len() - 1;
        let is_compared = |place: usize| place == 0 || (place % 2 == 1 && place < last);
        let (compared, results): (Vec<_>, Vec<_>) = inputs.into_iter().enumerate().partition(|it| is_compared(it.0));

        let rule = self.equality_rule(&self.merge_all(compared.into_iter().map(|(_, derived)| derived))?)?;
        for (_, argument) in expr.arguments.iter_mut().enumerate().filter(|(place, _)| is_compared(*place)) {
            use_key(argument, &rule)?;
        }
        self.merge_all(results.into_iter().map(|(_, derived)| derived))
    }
}
