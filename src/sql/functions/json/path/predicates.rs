//! A path's predicates, which are true, false or unknown. One on sequences holds if it does for any of their items.

use super::evaluate::{Evaluator, Scope, VISIT_STEPS};
use super::times::Time;
use super::{Halt, Item, Outcome};
use crate::functions::call::check_length;
use crate::functions::{Function, resolve_function};
use crate::stack::with_stack;
use crate::tree::Comparison;
use henge_base::Result;
use henge_value::types::json_path::{Path, Predicate};
use henge_value::{DataType, Json, Numeric};
use std::sync::LazyLock;

static REGEXP_MATCH: LazyLock<Function> =
    LazyLock::new(|| resolve_function("regexp_match", &[DataType::TEXT; 3]).expect("it is built in"));

/// An item, kept for an operator. None of those looks inside an array or an object.
pub enum Operand {
    Scalar(Json),
    Time(Box<Time>),
    Container,
}

impl Operand {
    fn of(item: Item) -> Self {
        match item {
            Item::Json(Json::Array(_) | Json::Object(_)) => Self::Container,
            Item::Json(scalar) => Self::Scalar(scalar.clone()),
            Item::Time(time) => Self::Time(Box::new(time.clone())),
        }
    }

    pub fn number(&self) -> Option<&Numeric> {
        if let Self::Scalar(Json::Number(number)) = self { Some(number) } else { None }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Scalar(Json::String(text)) = self { Some(text) } else { None }
    }
}

type Truth = Option<bool>;

/// A mismatch becomes `None`.
fn or_unknown<T>(outcome: Outcome<T>) -> Outcome<Option<T>> {
    if let Err(Halt::Mismatch(_)) = outcome { Ok(None) } else { outcome.map(Some) }
}

impl Evaluator<'_> {
    /// If it `unwraps`, lax mode puts an array's elements in its place.
    pub fn operands(&self, path: &Path, scope: Scope, unwraps: bool) -> Outcome<Vec<Operand>> {
        let mut operands = Vec::new();
        self.path(path, scope, &mut |item| {
            match item.elements().filter(|_| unwraps && self.is_lax) {
                Some(elements) => operands.extend(elements.iter().map(|element| Operand::of(Item::Json(element)))),
                None => operands.push(Operand::of(item)),
            }
            Ok(check_length(size_of_val(&operands[..]) / 4)?)
        })?;
        self.work.add(operands.len())?;
        Ok(operands)
    }

    pub fn test(&self, predicate: &Predicate, scope: Scope) -> Outcome<Truth> {
        let test = |inner: &Predicate| with_stack(|| self.test(inner, scope));
        Ok(match predicate {
            Predicate::And(left, right) | Predicate::Or(left, right) => {
                let decisive = Some(matches!(predicate, Predicate::Or(..)));
                let left = test(left)?;
                let right = if left == decisive { left } else { test(right)? };
                if right == decisive { right } else { left.and(right) }
            }
            Predicate::Not(inner) => test(inner)?.map(|truth| !truth),
            Predicate::IsUnknown(inner) => Some(test(inner)?.is_none()),
            Predicate::Exists(path) => or_unknown(self.exists(path, scope))?,
            Predicate::Compare(symbol, left, right) => {
                let comparison = Comparison::from_symbol(symbol).unwrap_or(Comparison::Equal);
                self.any_pair(left, (right, true), scope, |left, right| self.compare(comparison, left, right))?
            }
            Predicate::StartsWith(text, start) => self.any_pair(text, (start, false), scope, |text, start| {
                Ok(text.text().zip(start.text()).map(|(text, start)| text.starts_with(start)))
            })?,
            Predicate::LikeRegex { text, pattern, flags } => {
                let once = (&Path::Literal(Json::Null), false);
                self.any_pair(text, once, scope, |text, _| {
                    text.text().map(|it| self.is_like(it, pattern, flags)).transpose()
                })?
            }
        })
    }

    /// Strict mode looks at every item, since a mismatch in any makes the answer unknown.
    pub fn exists(&self, path: &Path, scope: Scope) -> Outcome<bool> {
        if !self.is_lax {
            return Ok(!self.operands(path, scope, false)?.is_empty());
        }
        match self.first(path, scope) {
            Err(Halt::Enough) => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }

    /// Between a true pair and an unknown one, lax mode takes the first and strict mode the second.
    fn any_pair(
        &self,
        left: &Path,
        (right, unwraps_right): (&Path, bool),
        scope: Scope,
        test: impl Fn(&Operand, &Operand) -> Result<Truth>,
    ) -> Outcome<Truth> {
        let Some(lefts) = or_unknown(self.operands(left, scope, true))? else { return Ok(None) };
        let Some(rights) = or_unknown(self.operands(right, scope, unwraps_right))? else { return Ok(None) };
        let (decisive, mut truth) = (self.is_lax.then_some(true), Some(false));
        for (left, right) in lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right))) {
            self.work.add(VISIT_STEPS + left.text().map_or(0, str::len) / 16)?;
            match test(left, right)? {
                Some(false) => {}
                found if found == decisive => return Ok(found),
                found => truth = found,
            }
        }
        Ok(truth)
    }

    fn compare(&self, comparison: Comparison, left: &Operand, right: &Operand) -> Result<Truth> {
        let ordering = match (left, right) {
            (Operand::Scalar(left), Operand::Scalar(right)) if left.kind() == right.kind() => Some(left.cmp(right)),
            (Operand::Scalar(Json::Null), _) | (_, Operand::Scalar(Json::Null)) => {
                return Ok(Some(comparison == Comparison::NotEqual));
            }
            (Operand::Time(left), Operand::Time(right)) => left.compare(right, self.uses_zone, self.context)?,
            _ => None,
        };
        Ok(ordering.map(|ordering| comparison.holds(ordering)))
    }

    /// XQuery's flags: with `s` a dot matches a newline, and with `m` the anchors match at one.
    fn is_like(&self, text: &str, pattern: &str, flags: &str) -> Result<bool> {
        let newlines = match (flags.contains('s'), flags.contains('m')) {
            _ if flags.contains('q') => "q",
            (false, false) => "p",
            (false, true) => "n",
            (true, false) => "s",
            (true, true) => "w",
        };
        let flags = format!("{newlines}{}", if flags.contains('i') { "i" } else { "" });
        Ok(!REGEXP_MATCH.call(&[text.into(), pattern.into(), flags.into()], self.context)?.is_null())
    }
}
