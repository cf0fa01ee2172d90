//! The state that a statement's operators share, and the view of it that each one has.

use super::batches::row_bytes;
use super::evaluate::{Evaluator, Interrupt, Memo};
use super::resetting::{self, Reset};
use super::spill::Spilling;
use super::subquery::Results;
use super::system::Regions;
use super::{Context, Row};
use crate::bind::RowExpression;
use crate::functions;
use crate::plan::explain::{self, Counts, Profile};
use crate::plan::{KeyedSubquery, Plan};
use crate::tree::{Expr, Op};
use crate::write::TableWriter;
use crate::yielding::Turn;
use henge_base::memory_pool::{Share, units};
use henge_base::{Result, err};
use henge_entity::Txn;
use henge_storage::Key;
use henge_value::Value;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The rows handled between pauses for other tasks: a millisecond or so.
const WORK_PER_TURN: usize = 4096;

/// One execution of a statement.
pub struct Run<'a> {
    pub context: &'a Context,
    /// The transaction as it was before the statement.
    pub reader: &'a Txn,
    pub parameters: &'a [Value],
    pub subplans: &'a BTreeMap<usize, Plan>,
    pub keyed_plans: &'a BTreeMap<usize, KeyedSubquery>,
    pub streamed: &'a BTreeSet<usize>,
    pub once: Box<[OnceLock<Value>]>,
    pub results: Mutex<Results>,
    /// Those that have written, and have yet to check foreign keys.
    pub writers: Mutex<Vec<TableWriter>>,
    pub rows_written: AtomicU64,
    /// In a statement that writes in several places, the rows that one of them has changed.
    pub changed: Option<Mutex<FxHashSet<Key>>>,
    pub profile: Option<Mutex<Profile>>,
    /// Whether each row goes all the way through before the next is computed, since a function could tell otherwise.
    pub is_stepwise: bool,
    /// Set in a statement that may read system tables.
    pub regions: Option<Regions>,
    pub spilling: Spilling,
    /// Whether there is a `latest_reset`, which is then worth its lock.
    pub(super) is_reset: AtomicBool,
    pub(super) latest_reset: Mutex<Option<Arc<Reset>>>,
    memory_bytes: AtomicUsize,
    share: Mutex<Share>,
    work: AtomicUsize,
    turn: Turn,
}

impl<'a> Run<'a> {
    pub fn new(context: &'a Context) -> Self {
        static NO_SUBPLANS: BTreeMap<usize, Plan> = BTreeMap::new();
        static NO_KEYED_PLANS: BTreeMap<usize, KeyedSubquery> = BTreeMap::new();
        static NONE_STREAMED: BTreeSet<usize> = BTreeSet::new();
        Self {
            context,
            reader: &context.txn,
            parameters: &[],
            subplans: &NO_SUBPLANS,
            keyed_plans: &NO_KEYED_PLANS,
            streamed: &NONE_STREAMED,
            once: Box::default(),
            results: Mutex::default(),
            writers: Mutex::default(),
            rows_written: AtomicU64::new(0),
            changed: None,
            profile: None,
            is_stepwise: false,
            regions: None,
            spilling: Spilling::default(),
            is_reset: AtomicBool::new(false),
            latest_reset: Mutex::default(),
            memory_bytes: AtomicUsize::new(0),
            share: Mutex::default(),
            work: AtomicUsize::new(0),
            turn: Turn::begin(),
        }
    }

    pub fn frame(&'a self) -> Frame<'a> {
        Frame { run: self, outer: &[] }
    }

    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.context.cancel.load(Relaxed) {
            return Err(err!(QUERY_CANCELED, "canceling statement due to user request"));
        }
        Ok(())
    }

    /// Call it in every loop whose length the data decides.
    #[inline]
    pub async fn pace(&self, rows: usize) -> Result<()> {
        self.check_cancelled()?;
        let work = self.work.load(Relaxed) + rows;
        self.work.store(if work < WORK_PER_TURN { work } else { 0 }, Relaxed);
        if work >= WORK_PER_TURN {
            self.turn.pass().await;
        }
        Ok(())
    }

    /// Charges memory that cannot be spilled, until the statement ends or `refund` is called.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let (granted, limit) = (self.hold(bytes), self.context.memory_bytes_max);
        if self.memory_bytes() - self.spilling.held_bytes() > limit {
            return Err(err!(OUT_OF_MEMORY, "query exceeds its memory budget of {} kB", limit >> 10)
                .with_hint("A single value or row, and the keys by which a scan reads, have to fit in memory."));
        }
        granted
    }

    /// Counts memory, whether or not the node has that much left.
    pub fn hold(&self, bytes: usize) -> Result<()> {
        let before = self.memory_bytes.fetch_add(bytes, Relaxed);
        if units(before + bytes) > units(before) {
            self.context.txn.db().hold_memory(&mut self.share.lock(), before + bytes)?;
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes.load(Relaxed)
    }

    /// Adds `value` to the `width` of a row that is being computed, which must fit in what is left of the budget.
    #[inline]
    pub fn widen(&'a self, width: &mut usize, value: &Value) -> Result<()> {
        const WIDE_BYTES: usize = 1 << 20;
        *width += value.memory_bytes();
        if *width < WIDE_BYTES { Ok(()) } else { self.reserve().add(*width) }
    }

    pub fn refund(&self, bytes: usize) {
        let before = self.memory_bytes.fetch_sub(bytes, Relaxed);
        if units(before - bytes) < units(before) {
            self.share.lock().shrink_to(before - bytes);
        }
    }

    pub fn reserve(&'a self) -> Reservation<'a> {
        Reservation { run: self, bytes: 0 }
    }

    pub fn count(&self, plan: &Plan, update: impl FnOnce(&mut Counts)) {
        if let Some(profile) = &self.profile {
            update(profile.lock().entry(explain::address(plan)).or_default());
        }
    }
}

/// Memory that is charged until this is dropped.
pub struct Reservation<'a> {
    run: &'a Run<'a>,
    bytes: usize,
}

impl Reservation<'_> {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        self.run.charge(bytes)
    }

    /// Allows for the spare room of the vector or table that holds the row.
    pub fn add_row(&mut self, row: &[Value]) -> Result<()> {
        self.add(row_bytes(row) + size_of::<Row>())
    }

    /// Leaves the memory charged, for the caller to refund.
    pub fn detach(mut self) -> usize {
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.run.refund(self.bytes);
    }
}

/// The run, and the values that an enclosing plan has passed in.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub run: &'a Run<'a>,
    pub outer: &'a [Value],
}

impl Frame<'_> {
    pub fn session(&self) -> &functions::SessionContext {
        &self.run.context.session
    }

    #[inline]
    fn attempt(&self, expr: &Expr, row: &[Value], memo: &mut Memo) -> Result<Value, Interrupt> {
        let (parameters, reset) = (self.run.parameters, self.run.reset());
        let (context, once) = self.latest(reset.as_deref());
        Evaluator { context, parameters, once, outer: self.outer, row, memo }.value(expr)
    }

    #[inline]
    fn latest<'r>(&'r self, reset: Option<&'r Reset>) -> (&'r functions::SessionContext, &'r [OnceLock<Value>]) {
        reset.map_or((self.session(), &self.run.once), |reset| (&reset.context.session, &reset.once))
    }

    /// The value of a column, a parameter or a constant. Loops try this first, since it spares them a future.
    #[inline]
    pub fn at_hand(&self, expr: &Expr, row: &[Value]) -> Option<Value> {
        match &expr.op {
            Op::Field(place, _) => row.get(*place),
            Op::Parameter(number) => self.run.parameters.get(*number),
            Op::Constant(value) => Some(value),
            _ => None,
        }
        .cloned()
    }

    /// It waits, and allocates, only if the expression reaches a subquery or a hosted function.
    #[inline]
    pub async fn evaluate(&self, expr: &Expr, row: &[Value]) -> Result<Value> {
        match self.at_hand(expr, row) {
            Some(value) => Ok(value),
            None => self.evaluate_with(expr, row, &mut Memo::default()).await,
        }
    }

    /// Expressions that are evaluated with one memo, for one row, share their `Op::Common` parts.
    #[inline]
    pub async fn evaluate_with(&self, expr: &Expr, row: &[Value], memo: &mut Memo) -> Result<Value> {
        if self.run.turn.is_over() {
            self.run.pace(WORK_PER_TURN).await?;
        }
        match self.attempt(expr, row, memo) {
            Ok(value) => Ok(value),
            Err(Interrupt::Failed(error)) => Err(error),
            Err(Interrupt::Waiting) => Box::pin(self.resume(expr, row, memo)).await,
        }
    }

    /// Answers the call that stopped the evaluation, and tries again, until there are no more.
    async fn resume(&self, expr: &Expr, row: &[Value], memo: &mut Memo) -> Result<Value> {
        while let Some((op, arguments)) = memo.take_request(expr) {
            let may_be_reset = resetting::may_reset(op) && !std::ptr::eq(op, &expr.op);
            // What led to such a call is first computed once more, to be kept, while the settings are as they were.
            let must_repeat = may_be_reset && !memo.keeps_all();
            if may_be_reset {
                memo.keep_all(expr, self.latest(self.run.reset().as_deref()).1);
            }
            if !must_repeat {
                memo.answer(self.answer(op, arguments).await?);
            }
            self.run.pace(memo.len()).await?;
            match self.attempt(expr, row, memo) {
                Ok(value) => return Ok(value),
                Err(Interrupt::Failed(error)) => return Err(error),
                Err(Interrupt::Waiting) => {}
            }
        }
        Err(err!(INTERNAL_ERROR, "an expression waits for nothing"))
    }

    async fn answer(&self, op: &Op, arguments: Vec<Value>) -> Result<Value> {
        match op {
            Op::Subquery { id, kind, volatile } => self.run.subquery(*id, *kind, *volatile, arguments).await,
            Op::In { rows } => self.run.stored_set(&arguments[1])?.contains(&arguments[0], *rows, self.run).await,
            Op::Function(function) => Ok(self
                .run
                .call(function.name, function.routine.as_deref(), arguments)
                .await?
                .pop()
                .unwrap_or_default()),
            _ => Err(err!(INTERNAL_ERROR, "an expression waits for what cannot answer")),
        }
    }

    pub async fn evaluate_all<'e>(&self, all: impl Iterator<Item = &'e Expr>, row: &[Value]) -> Result<Row> {
        let mut values = Vec::with_capacity(all.size_hint().0);
        self.evaluate_into(all, row, &mut values).await?;
        Ok(values)
    }

    /// Replaces the contents of `values`, which spares an allocation for each row.
    #[inline]
    pub async fn evaluate_into<'e>(
        &self,
        all: impl Iterator<Item = &'e Expr>,
        row: &[Value],
        values: &mut Row,
    ) -> Result<()> {
        values.clear();
        let mut width = 0;
        for expr in all {
            let value = match self.at_hand(expr, row) {
                Some(value) => value,
                None => self.evaluate(expr, row).await?,
            };
            self.run.widen(&mut width, &value)?;
            values.push(value);
        }
        Ok(())
    }

    #[inline]
    pub async fn passes(&self, conditions: &[Expr], row: &[Value]) -> Result<bool> {
        let Run { parameters, turn, .. } = self.run;
        for condition in conditions {
            if turn.is_over() {
                self.run.pace(WORK_PER_TURN).await?;
            }
            let (reset, outer, mut memo) = (self.run.reset(), self.outer, Memo::default());
            let (context, once) = self.latest(reset.as_deref());
            let outcome = Evaluator { context, parameters, once, outer, row, memo: &mut memo }.holds(condition);
            let holds = match outcome {
                Ok(holds) => holds,
                Err(Interrupt::Failed(error)) => return Err(error),
                Err(Interrupt::Waiting) => Box::pin(self.resume(condition, row, &mut memo)).await?.is_true(),
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl RowExpression {
    /// For expressions that need no transaction, as immutable ones should not.
    pub fn evaluate(&self, row: &[Value], context: &functions::SessionContext) -> Result<Value> {
        super::alone::evaluate_over(&self.expr, &[], row, context)
    }

    /// Gives the same result in every session.
    pub fn evaluate_for_storage(&self, row: &[Value], context: &functions::SessionContext) -> Result<Value> {
        self.evaluate(row, &context.with_default_styles())
    }

    pub async fn evaluate_async(&self, row: &[Value], context: &Context) -> Result<Value> {
        Run::new(context).frame().evaluate(&self.expr, row).await
    }
}
