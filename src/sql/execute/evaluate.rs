//! Evaluation of expressions, which is synchronous.
//!
//! At a subquery or a function that must wait, it stops with [`Interrupt::Waiting`]. The caller gets the answer,
//! notes it in the [`Memo`] and starts again, so CASE, AND and COALESCE still skip what they do not need. The memo
//! also keeps the results of volatile functions, so that each attempt takes the same path. Before a call that may change
//! the session's settings, it begins to keep every result.

use super::membership;
use super::narrow::narrow;
use crate::functions::{Function, SessionContext, Volatility};
use crate::stack::with_stack;
use crate::tree::{Expr, Op};
use henge_base::{Error, Result, err};
use henge_value::{Array, Value};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

pub enum Interrupt {
    Failed(Error),
    Waiting,
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Evaluated<T = Value> = Result<T, Interrupt>;

/// What one evaluation has learnt, by the address of each call.
#[derive(Default)]
pub struct Memo(Option<Box<Calls>>);

#[derive(Default)]
struct Calls {
    answers: BTreeMap<usize, Value>,
    /// By the number in `Op::Common`.
    common: BTreeMap<u64, Value>,
    waiting: usize,
    arguments: Vec<Value>,
    keeps_all: bool,
}

fn address(expr: &Expr) -> usize {
    std::ptr::from_ref(expr).addr()
}

impl Memo {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |calls| calls.answers.len())
    }

    fn recall(&self, call: &Expr) -> Option<Value> {
        self.0.as_ref()?.answers.get(&address(call)).cloned()
    }

    fn request(&mut self, call: &Expr, arguments: Vec<Value>) {
        let calls = self.0.get_or_insert_default();
        (calls.waiting, calls.arguments) = (address(call), arguments);
    }

    /// The call within `root` that is waiting, and its arguments.
    pub fn take_request<'e>(&mut self, root: &'e Expr) -> Option<(&'e Op, Vec<Value>)> {
        let (calls, mut found) = (self.0.as_mut()?, None);
        root.visit(&mut |part| found = found.or((address(part) == calls.waiting).then_some(&part.op)));
        Some((found?, std::mem::take(&mut calls.arguments)))
    }

    #[inline]
    pub fn keeps_all(&self) -> bool {
        self.0.as_ref().is_some_and(|calls| calls.keeps_all)
    }

    /// Has later attempts keep all that they compute. It notes the values in `once` of the parts of `root` before the
    /// waiting call, since that call may discard them.
    pub fn keep_all(&mut self, root: &Expr, once: &[OnceLock<Value>]) {
        let calls = self.0.get_or_insert_default();
        calls.keeps_all = true;
        let mut is_before = true;
        root.visit(&mut |part| match part.op {
            Op::Once(slot) if is_before => calls.answers.extend(once[slot].get().map(|it| (address(part), it.clone()))),
            _ => is_before &= address(part) != calls.waiting,
        });
    }

    pub fn answer(&mut self, value: Value) {
        let calls = self.0.get_or_insert_default();
        calls.answers.insert(calls.waiting, value);
    }
}

pub struct Evaluator<'a, 'm> {
    pub context: &'a SessionContext,
    pub parameters: &'a [Value],
    pub once: &'a [OnceLock<Value>],
    pub outer: &'a [Value],
    pub row: &'a [Value],
    pub memo: &'m mut Memo,
}

impl<'a> Evaluator<'a, '_> {
    #[inline]
    pub fn value(&mut self, expr: &'a Expr) -> Evaluated {
        self.operand(expr).map(Cow::into_owned)
    }

    /// Whether a condition is true. The commonest kind, a comparison of values that exist, computes no value at all.
    #[inline]
    pub fn holds(&mut self, condition: &'a Expr) -> Evaluated<bool> {
        if let (Op::Compare(comparison), [left, right]) = (&condition.op, &condition.arguments[..])
            && let (Some(left), Some(right)) = (self.existing(left), self.existing(right))
        {
            return Ok(!left.is_null() && !right.is_null() && comparison.holds(left.cmp(right)));
        }
        Ok(self.operand(condition)?.is_true())
    }

    #[inline]
    fn existing(&self, expr: &'a Expr) -> Option<&'a Value> {
        match &expr.op {
            Op::Field(place, _) => self.row.get(*place),
            Op::Constant(value) => Some(value),
            Op::Parameter(number) => self.parameters.get(*number),
            Op::Outer(place, _) => self.outer.get(*place),
            Op::Once(slot) => self.once[*slot].get(),
            _ => None,
        }
    }

    /// Lends a value that already exists.
    #[inline]
    fn operand(&mut self, expr: &'a Expr) -> Evaluated<Cow<'a, Value>> {
        match self.existing(expr) {
            Some(value) => Ok(Cow::Borrowed(value)),
            None if self.memo.keeps_all() => with_stack(|| self.compute_once(expr)).map(Cow::Owned),
            None => with_stack(|| self.compute(expr)).map(Cow::Owned),
        }
    }

    #[cold]
    fn compute_once(&mut self, expr: &'a Expr) -> Evaluated {
        if let Some(known) = self.memo.recall(expr) {
            return Ok(known);
        }
        let value = self.compute(expr)?;
        self.memo.0.get_or_insert_default().answers.insert(address(expr), value.clone());
        Ok(value)
    }

    fn values<C: FromIterator<Value>>(&mut self, all: &'a [Expr]) -> Evaluated<C> {
        all.iter().map(|expr| self.value(expr)).collect()
    }

    fn compute(&mut self, expr: &'a Expr) -> Evaluated {
        let arguments = &expr.arguments[..];
        Ok(match (&expr.op, arguments) {
            (Op::Compare(comparison), [left, right]) => {
                let (left, right) = (self.operand(left)?, self.operand(right)?);
                (!left.is_null() && !right.is_null()).then(|| comparison.holds(left.cmp(&right))).into()
            }
            (Op::Function(function), _) => self.call(function, expr)?,
            (Op::Cast(cast), [operand]) => cast.apply(self.value(operand)?, self.context)?,
            (Op::And, _) => self.connect(arguments, false)?,
            (Op::Or, _) => self.connect(arguments, true)?,
            (Op::Not, [operand]) => match *self.operand(operand)? {
                Value::Bool(truth) => Value::Bool(!truth),
                _ => Value::Null,
            },
            _ => self.compute_rare(expr)?,
        })
    }

    fn compute_rare(&mut self, expr: &'a Expr) -> Evaluated {
        let arguments = &expr.arguments[..];
        Ok(match (&expr.op, arguments) {
            (Op::Once(slot), [inner]) => {
                let value = self.value(inner)?;
                self.once[*slot].get_or_init(|| value).clone()
            }
            (Op::Common(number), [inner]) => match self.memo.0.as_ref().and_then(|calls| calls.common.get(&number.0)) {
                Some(known) => known.clone(),
                None => {
                    let value = self.value(inner)?;
                    self.memo.0.get_or_insert_default().common.insert(number.0, value.clone());
                    value
                }
            },
            (Op::IsNull, [operand]) => fields(&*self.operand(operand)?).iter().all(Value::is_null).into(),
            (Op::IsNotNull, [operand]) => (!fields(&*self.operand(operand)?).iter().any(Value::is_null)).into(),
            (Op::IsDistinct, [left, right]) => (self.operand(left)? != self.operand(right)?).into(),
            (Op::Case, _) => self.choose(&Value::Bool(true), arguments)?,
            (Op::Switch, [operand, arms @ ..]) => {
                let operand = self.operand(operand)?;
                self.choose(&operand, arms)?
            }
            (Op::Coalesce, _) => {
                let mut values = arguments.iter().map(|argument| self.value(argument));
                values.find(|value| !matches!(value, Ok(Value::Null))).transpose()?.unwrap_or_default()
            }
            (Op::NullIf, [left, right]) => {
                let (left, right) = (self.value(left)?, self.operand(right)?);
                if left == *right { Value::Null } else { left }
            }
            (Op::Extreme(wanted), _) => {
                let values = self.values::<Vec<_>>(arguments)?.into_iter().filter(|value| !value.is_null());
                values.reduce(|best, next| if next.cmp(&best) == *wanted { next } else { best }).unwrap_or_default()
            }
            (Op::Array, _) => Value::array(self.values::<Vec<_>>(arguments)?),
            (Op::Stack, _) => Array::stack(&self.values::<Vec<_>>(arguments)?)?.into(),
            (Op::Row(names), _) => Value::checked_record(names.clone(), self.values(arguments)?)?,
            (Op::RecordField(number), [record]) => {
                fields(&*self.operand(record)?).get(*number).cloned().unwrap_or_default()
            }
            (Op::Subscript | Op::Slice(_), [array, subscripts @ ..]) => self.subscript(&expr.op, array, subscripts)?,
            (Op::Quantified { test, all }, [value, array]) => {
                let (value, array) = (self.operand(value)?, self.operand(array)?);
                membership::quantify(&value, test, &array, *all, self.context)?
            }
            (Op::In { rows }, [value, set]) => match &*self.operand(set)? {
                set if membership::is_stored(set) => self.wait_for(expr, false)?,
                set => membership::contains(set, &*self.operand(value)?, *rows),
            },
            (Op::Sorted, [array]) => match &*self.operand(array)? {
                Value::Array(array) => membership::sorted(array.elements.clone()),
                _ => Value::Null,
            },
            (Op::Narrow { is_upper }, [value]) => {
                narrow(&*self.operand(value)?, expr.data_type, *is_upper, &self.context.zone)
            }
            (Op::Subquery { .. }, _) => self.wait_for(expr, false)?,
            (Op::Parameter(number), _) => Err(err!(UNDEFINED_PARAMETER, "there is no parameter ${}", number + 1))?,
            (op, _) => Err(err!(INTERNAL_ERROR, "cannot evaluate {op:?}"))?,
        })
    }

    fn call(&mut self, function: &Function, call: &'a Expr) -> Evaluated {
        if function.hosted {
            return self.wait_for(call, function.strict);
        }
        let is_volatile = function.volatility == Volatility::Volatile;
        if let ([left, right], false) = (&call.arguments[..], is_volatile) {
            let (left, right) = (self.operand(left)?, self.operand(right)?);
            return Ok(function.call2(&left, &right, self.context)?);
        }
        if let Some(answer) = self.memo.recall(call) {
            return Ok(answer);
        }
        let result = function.call(&self.values::<SmallVec<[Value; 3]>>(&call.arguments)?, self.context)?;
        if is_volatile {
            self.memo.request(call, Vec::new());
            self.memo.answer(result.clone());
        }
        Ok(result)
    }

    fn wait_for(&mut self, call: &'a Expr, is_strict: bool) -> Evaluated {
        if let Some(answer) = self.memo.recall(call) {
            return Ok(answer);
        }
        let arguments: Vec<Value> = self.values(&call.arguments)?;
        if is_strict && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        self.memo.request(call, arguments);
        Err(Interrupt::Waiting)
    }

    /// OR if `decisive` is true, and AND if it is false.
    fn connect(&mut self, terms: &'a [Expr], decisive: bool) -> Evaluated {
        let mut result = Value::Bool(!decisive);
        for term in terms {
            match *self.operand(term)? {
                Value::Bool(truth) if truth == decisive => return Ok(Value::Bool(decisive)),
                Value::Bool(_) => {}
                _ => result = Value::Null,
            }
        }
        Ok(result)
    }

    /// The result that follows the first test equal to `wanted`, or else the default that ends `arms`.
    fn choose(&mut self, wanted: &Value, mut arms: &'a [Expr]) -> Evaluated {
        while let [test, result, rest @ ..] = arms {
            if !wanted.is_null() && *self.operand(test)? == *wanted {
                return self.value(result);
            }
            arms = rest;
        }
        arms.first().map_or(Ok(Value::Null), |default| self.value(default))
    }

    fn subscript(&mut self, op: &Op, array: &'a Expr, subscripts: &'a [Expr]) -> Evaluated {
        let (array, subscripts) = (self.operand(array)?, self.values::<Vec<_>>(subscripts)?);
        let subscripts: Option<Vec<i64>> =
            subscripts.iter().map(|each| if let Value::Int(at) = each { Some(*at) } else { None }).collect();
        let (Value::Array(array), Some(subscripts)) = (&*array, subscripts) else { return Ok(Value::Null) };
        let Op::Slice(present) = op else { return Ok(array.get(&subscripts)) };
        let mut given = subscripts.into_iter();
        let mut bound = |is_present: bool| if is_present { given.next() } else { None };
        Ok(array.slice(&present.iter().map(|(lower, upper)| (bound(*lower), bound(*upper))).collect::<Vec<_>>()).into())
    }
}

/// A record's fields. Any other value is its own only field.
pub fn fields(value: &Value) -> &[Value] {
    match value {
        Value::Record(record) => &record.values,
        other => std::slice::from_ref(other),
    }
}
