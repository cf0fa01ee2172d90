//! Follows a path through a document, depth first, handing each item that it reaches to a reader.

use super::{ARRAY_NOT_FOUND, INVALID_SUBSCRIPT, MEMBER_NOT_FOUND, NOT_SINGLE, NUMBER_NOT_FOUND, OBJECT_NOT_FOUND};
use super::{Halt, Item, Outcome, Reader, mismatch};
use crate::functions::SessionContext;
use crate::functions::work::Work;
use crate::stack::with_stack;
use henge_base::{SqlState, err};
use henge_value::types::json_path::{Path, Step};
use henge_value::{Json, Numeric};
use std::cell::Cell;

/// What visiting an item costs, in the steps of `Work`.
pub const VISIT_STEPS: usize = 4;

pub struct Evaluator<'a> {
    pub root: &'a Json,
    /// With none, every variable is null.
    pub variables: Option<&'a Json>,
    pub is_lax: bool,
    pub uses_zone: bool,
    pub context: &'a SessionContext,
    /// How many objects `.keyvalue()` has numbered.
    pub objects: Cell<i64>,
    pub work: Work,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// What `@` and `last` stand for.
    pub current: Item<'a>,
    pub last: i64,
    /// Whether a step that does not fit its item gives nothing, and no error. So it is in lax mode, and after `.**`.
    pub forgives: bool,
}

impl Scope<'_> {
    pub fn misfit(self, code: SqlState, message: impl FnOnce() -> String) -> Outcome {
        if self.forgives { Ok(()) } else { Err(mismatch(code, message())) }
    }
}

/// Whether lax mode applies the step to each element of an array, instead of to the array.
fn unwraps(step: &Step) -> bool {
    !matches!(step, Step::AllElements | Step::Elements(_) | Step::Descendants(..) | Step::Method("size" | "type"))
}

impl Evaluator<'_> {
    pub fn path(&self, path: &Path, scope: Scope, reader: Reader) -> Outcome {
        self.work.add(VISIT_STEPS)?;
        with_stack(|| match path {
            Path::Root => reader(Item::Json(self.root)),
            Path::Current => reader(scope.current),
            Path::Last => reader(Item::Json(&Json::Number(scope.last.into()))),
            Path::Literal(json) => reader(Item::Json(json)),
            Path::Variable(name) => match self.variables.map_or(Some(&Json::Null), |all| all.member(name)) {
                Some(value) => reader(Item::Json(value)),
                None => Err(err!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\"").into()),
            },
            Path::Test(predicate) => reader(Item::Json(&self.test(predicate, scope)?.map_or(Json::Null, Json::Bool))),
            Path::Steps(start, steps) => self.path(start, scope, &mut |item| self.steps(steps, item, scope, reader)),
            Path::Sign(sign, operand) => {
                self.operands(operand, scope, true)?.into_iter().try_for_each(|it| match it.number() {
                    Some(number) => {
                        reader(Item::Json(&Json::Number(if *sign == '-' { number.negate() } else { number.clone() })))
                    }
                    None => Err(mismatch(
                        NUMBER_NOT_FOUND,
                        format!("operand of unary jsonpath operator {sign} is not a numeric value"),
                    )),
                })
            }
            Path::Arithmetic(symbol, left, right) => {
                reader(Item::Json(&Json::Number(self.arithmetic(*symbol, left, right, scope)?)))
            }
        })
    }

    /// `None` unless the path gives one item, and that a number.
    fn number(&self, path: &Path, scope: Scope, unwraps: bool) -> Outcome<Option<Numeric>> {
        Ok(if let [only] = &self.operands(path, scope, unwraps)?[..] { only.number().cloned() } else { None })
    }

    fn arithmetic(&self, symbol: char, left: &Path, right: &Path, scope: Scope) -> Outcome<Numeric> {
        let (Some(left), Some(right)) = (self.number(left, scope, true)?, self.number(right, scope, true)?) else {
            return Err(mismatch(
                NOT_SINGLE,
                format!("an operand of jsonpath operator {symbol} is not a single numeric value"),
            ));
        };
        self.work.add((1 + left.to_string().len()) * (1 + right.to_string().len()) / 100)?;
        let result = match symbol {
            '+' => left.add(&right),
            '-' => left.subtract(&right),
            '*' => left.multiply(&right),
            '/' => left.divide(&right),
            _ => left.remainder(&right),
        };
        result.map_err(Halt::Mismatch)
    }

    /// A lax test of whether a path gives anything. As in PostgreSQL, an outermost sign passes over other items than numbers.
    pub fn first(&self, path: &Path, scope: Scope) -> Outcome {
        match path {
            Path::Sign(_, operand) if self.operands(operand, scope, true)?.iter().any(|it| it.number().is_some()) => {
                Err(Halt::Enough)
            }
            Path::Sign(..) => Ok(()),
            _ => self.path(path, scope, &mut |_| Err(Halt::Enough)),
        }
    }

    fn steps(&self, steps: &[Step], item: Item, scope: Scope, reader: Reader) -> Outcome {
        let Some((step, rest)) = steps.split_first() else { return reader(item) };
        let later = Scope { forgives: scope.forgives || matches!(step, Step::Descendants(..)), ..scope };
        let next: Reader = &mut |found| with_stack(|| self.steps(rest, found, later, reader));
        match item.elements().filter(|_| self.is_lax && unwraps(step)) {
            Some(elements) => elements.iter().try_for_each(|element| self.step(step, Item::Json(element), scope, next)),
            None => self.step(step, item, scope, next),
        }
    }

    fn step(&self, step: &Step, item: Item, scope: Scope, next: Reader) -> Outcome {
        self.work.add(VISIT_STEPS)?;
        let only_for =
            |accessor: &str, kind: &str| format!("jsonpath {accessor} accessor can only be applied to {kind}");
        match (step, item) {
            (Step::Member(name), Item::Json(object @ Json::Object(_))) => match object.member(name) {
                Some(member) => next(Item::Json(member)),
                None => scope.misfit(MEMBER_NOT_FOUND, || format!("JSON object does not contain key \"{name}\"")),
            },
            (Step::Member(_), _) => scope.misfit(MEMBER_NOT_FOUND, || only_for("member", "an object")),
            (Step::AllMembers, Item::Json(Json::Object(members))) => {
                members.iter().try_for_each(|(_, member)| next(Item::Json(member)))
            }
            (Step::AllMembers, _) => scope.misfit(OBJECT_NOT_FOUND, || only_for("wildcard member", "an object")),
            (Step::AllElements | Step::Elements(_), _) if !self.is_lax && item.elements().is_none() => {
                scope.misfit(ARRAY_NOT_FOUND, || only_for("array", "an array"))
            }
            (Step::AllElements, Item::Json(Json::Array(all))) => all.iter().try_for_each(|it| next(Item::Json(it))),
            (Step::AllElements, _) => next(item),
            (Step::Elements(subscripts), _) => self.elements(subscripts, item, scope, next),
            (Step::Descendants(first, last), _) => self.descendants(item, 0, (*first, *last), next),
            (Step::Filter(predicate), _) => match self.test(predicate, Scope { current: item, ..scope })? {
                Some(true) => next(item),
                _ => Ok(()),
            },
            (Step::Method(name), _) => self.method(name, item, scope, next),
            (Step::DateTime(template), _) => self.date_time(item, Some(template), next),
        }
    }

    /// Anything but an array is taken for an array of itself.
    fn elements(&self, subscripts: &[(Path, Option<Path>)], item: Item, scope: Scope, next: Reader) -> Outcome {
        let last = item.elements().map_or(1, <[Json]>::len) as i64 - 1;
        let subscript = |path: &Path| {
            let number = self.number(path, Scope { last, ..scope }, false)?;
            let whole = number.and_then(|number| i32::try_from(number.truncate(0).ok()?.to_i64()?).ok());
            whole
                .map(i64::from)
                .ok_or_else(|| mismatch(INVALID_SUBSCRIPT, "jsonpath array subscript is not a single integer"))
        };
        for (from, to) in subscripts {
            let from = subscript(from)?;
            let to = to.as_ref().map_or(Ok(from), subscript)?;
            if from < 0 || from > to || to > last {
                scope.misfit(INVALID_SUBSCRIPT, || "jsonpath array subscript is out of bounds".into())?;
            }
            for index in from.max(0)..=to.min(last) {
                self.work.add(VISIT_STEPS)?;
                next(item.elements().map_or(item, |elements| Item::Json(&elements[index as usize])))?;
            }
        }
        Ok(())
    }

    fn descendants(&self, item: Item, level: u32, (first, last): (u32, u32), next: Reader) -> Outcome {
        self.work.add(VISIT_STEPS)?;
        let is_leaf = level > 0 && !matches!(item, Item::Json(Json::Array(_) | Json::Object(_)));
        if level >= first && level <= last || first == u32::MAX && last == u32::MAX && is_leaf {
            next(item)?;
        }
        let mut below = |child| with_stack(|| self.descendants(Item::Json(child), level + 1, (first, last), next));
        match item {
            Item::Json(Json::Array(elements)) if level < last => elements.iter().try_for_each(below),
            Item::Json(Json::Object(members)) if level < last => {
                members.iter().try_for_each(|(_, member)| below(member))
            }
            _ => Ok(()),
        }
    }
}
