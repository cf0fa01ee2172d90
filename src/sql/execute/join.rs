//! Joins: by hash table, by running the right side for each left row, and by batches of key lookups.

use super::Row;
use super::batches::{Batches, Output};
use super::frame::Frame;
use super::operators::{Demand, open, open_for};
use super::pushdown::Purpose;
use super::pushdown_runner::join_key_hash;
use super::scan::{BatchSize, footprint, get_rows, point_key};
use super::spill::{self, Allowance};
use crate::plan::{Join, JoinMethod, Operator, Plan};
use crate::tree::{Expr, JoinKind};
use henge_base::{Result, err};
use henge_storage::bloom::Filter;
use henge_value::Value;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A filter of so many keys is 160 KB, in each request of a scan.
const FILTERED_KEYS_MAX: usize = 1 << 16;

pub async fn join(join: &Join, inputs: &[Plan], frame: Frame<'_>, demand: Demand, output: &mut Output) -> Result<()> {
    let joiner = Joiner { join, frame, left_width: inputs[0].columns.len(), right: &inputs[1] };
    if let (JoinMethod::Hash(keys), true) = (&join.method, join.holds_left) {
        return Box::pin(joiner.hash_left(keys, &inputs[0], output)).await;
    }
    let left = || open(&inputs[0], frame, demand.loosened());
    match &join.method {
        JoinMethod::Hash(keys) => Box::pin(joiner.hash(keys, &inputs[0], demand, output)).await,
        JoinMethod::Loop => joiner.nested_loop(left(), demand, output).await,
        JoinMethod::Lookup => Box::pin(joiner.lookup(left(), output)).await,
    }
}

/// The numbers of the rows with each key.
type HashTable = FxHashMap<Row, SmallVec<[usize; 2]>>;

/// The side of a hash join that is to be held.
enum Held<'a> {
    InMemory(Vec<Row>, HashTable, Allowance<'a>),
    TooLarge(Batches<'a>),
}

struct Joiner<'a> {
    join: &'a Join,
    frame: Frame<'a>,
    left_width: usize,
    right: &'a Plan,
}

impl<'a> Joiner<'a> {
    /// Emits the pair if it matches and pairs are wanted. Returns whether it matches.
    async fn try_pair(&self, left: &[Value], right: &[Value], output: &mut Output) -> Result<bool> {
        self.try_joined([left, right].concat(), output).await
    }

    async fn try_joined(&self, pair: Row, output: &mut Output) -> Result<bool> {
        self.frame.run.pace(1).await?;
        let is_match = self.join.on.is_empty() || self.frame.passes(&self.join.on, &pair).await?;
        if is_match && self.join.kind.keeps_right_columns() {
            output.push(pair).await;
        }
        Ok(is_match)
    }

    /// Whether further matches of a left row would change nothing.
    fn is_decided(&self, is_matched: bool) -> bool {
        is_matched && !self.join.kind.keeps_right_columns()
    }

    /// Emits what is due for a left row once all its pairs have been tried.
    async fn finish_row(&self, mut left: Row, is_matched: bool, output: &mut Output) {
        match (self.join.kind, is_matched) {
            (JoinKind::Left | JoinKind::Full, false) => {
                left.resize(self.left_width + self.right.columns.len(), Value::Null)
            }
            (JoinKind::Semi, true) | (JoinKind::Anti, false) => {}
            _ => return,
        }
        output.push(left).await;
    }

    async fn hold(&self, side: &'a Plan, keys: &[&Expr]) -> Result<Held<'a>> {
        let (mut input, mut memory) = (open(side, self.frame, Demand::All), self.frame.run.allowance());
        let (mut rows, mut table) = (Vec::new(), HashTable::default());
        while let Some(batch) = input.next().await? {
            for row in batch {
                self.frame.run.pace(1).await?;
                // A key with a NULL in it matches nothing, and is left out.
                let key = self.frame.evaluate_all(keys.iter().copied(), &row).await?;
                if !key.iter().any(Value::is_null) {
                    memory.add_row(&key);
                    table.entry(key).or_default().push(rows.len());
                }
                memory.add_row(&row);
                rows.push(row);
            }
            if memory.is_exceeded() {
                return Ok(Held::TooLarge(spill::put_back(rows.into_iter(), input)));
            }
        }
        Ok(Held::InMemory(rows, table, memory))
    }

    /// Whether `side` is worth a filter of the held keys, which has the replicas keep back rows that match nothing.
    fn is_worth_filtering(&self, side: &Plan) -> bool {
        let run = self.frame.run;
        !side.is_small() && run.regions.is_none() && !run.is_stepwise
    }

    /// Opens the side that streams past `table`, for a join that has no use for its unmatched rows.
    fn open_filtered(&self, side: &'a Plan, keys: &[&'a Expr], table: &HashTable) -> Batches<'a> {
        if table.len() > FILTERED_KEYS_MAX {
            return open(side, self.frame, Demand::All);
        }
        let (mut held, mut buffer) = (Filter::for_keys(table.len()), Vec::new());
        table.keys().for_each(|key| held.insert(join_key_hash(key, &mut buffer)));
        open_for(Purpose::Join(keys.to_vec(), held), side, self.frame)
    }

    async fn on_disk(
        &self,
        (left, left_keys): (Batches<'_>, &[&Expr]),
        (right, right_keys): (Batches<'_>, &[&Expr]),
        output: &mut Output,
    ) -> Result<()> {
        let (left, right) = ((left, self.left_width, left_keys), (right, self.right.columns.len(), right_keys));
        Box::pin(spill::join(self.join, left, right, self.frame, output)).await
    }

    /// Holds the left rows, and marks those that are matched as the right ones stream past.
    async fn hash_left(&self, keys: &'a [(Expr, Expr)], left: &'a Plan, output: &mut Output) -> Result<()> {
        let frame = self.frame;
        let (left_keys, right_keys): (Vec<&Expr>, Vec<&Expr>) = keys.iter().map(|(left, right)| (left, right)).unzip();
        let (rows, mut table, _memory) = match self.hold(left, &left_keys).await? {
            Held::InMemory(rows, table, memory) => (rows, table, memory),
            Held::TooLarge(left) => {
                let right = open(self.right, frame, Demand::All);
                return self.on_disk((left, &left_keys), (right, &right_keys), output).await;
            }
        };

        // A row that is decided leaves the table. Once all have, the other right rows can change nothing.
        let (mut was_matched, mut key) = (vec![false; rows.len()], Row::new());
        let mut right = match self.is_worth_filtering(self.right) {
            true => self.open_filtered(self.right, &right_keys, &table),
            false => open(self.right, frame, Demand::All),
        };
        while !table.is_empty()
            && let Some(batch) = right.next().await?
        {
            for row in batch {
                frame.evaluate_into(right_keys.iter().copied(), &row, &mut key).await?;
                let Some(numbers) = table.get_mut(&key) else { continue };
                for number in numbers.iter() {
                    was_matched[*number] |= self.try_pair(&rows[*number], &row, output).await?;
                }
                numbers.retain(|number| !self.is_decided(was_matched[*number]));
                if numbers.is_empty() {
                    table.remove(&key);
                }
            }
        }

        for (row, is_matched) in rows.into_iter().zip(was_matched) {
            frame.run.pace(1).await?;
            self.finish_row(row, is_matched, output).await;
        }
        Ok(())
    }

    /// Holds the right rows, and looks up the left ones as they stream past.
    async fn hash(&self, keys: &'a [(Expr, Expr)], plan: &'a Plan, demand: Demand, output: &mut Output) -> Result<()> {
        let (frame, is_full) = (self.frame, self.join.kind == JoinKind::Full);
        let is_filtered = matches!((self.join.kind, demand), (JoinKind::Inner | JoinKind::Semi, Demand::All))
            && matches!(plan.operator, Operator::Scan(_))
            && self.is_worth_filtering(plan);
        // Unless it waits for the filter, the left side goes first: if it is empty, nothing need be held.
        let mut left = open(plan, frame, demand.loosened());
        let mut batch = if is_filtered { Some(Vec::new()) } else { left.next().await? };
        if batch.is_none() && !is_full {
            return Ok(());
        }
        let (left_keys, right_keys): (Vec<&Expr>, Vec<&Expr>) = keys.iter().map(|(left, right)| (left, right)).unzip();
        let (rows, table, _memory) = match self.hold(self.right, &right_keys).await? {
            Held::InMemory(rows, table, memory) => (rows, table, memory),
            Held::TooLarge(right) => {
                let left = spill::put_back(batch.unwrap_or_default().into_iter(), left);
                return self.on_disk((left, &left_keys), (right, &right_keys), output).await;
            }
        };
        if is_filtered {
            if table.is_empty() {
                return Ok(());
            }
            left = self.open_filtered(plan, &left_keys, &table);
        }

        let (mut was_matched, mut key) = (vec![false; rows.len()], Row::new());
        while let Some(left_rows) = batch {
            for row in left_rows {
                frame.evaluate_into(left_keys.iter().copied(), &row, &mut key).await?;
                let mut is_matched = false;
                for number in table.get(&key).map_or(&[][..], |numbers| numbers) {
                    if self.try_pair(&row, &rows[*number], output).await? {
                        (is_matched, was_matched[*number]) = (true, true);
                    }
                    if self.is_decided(is_matched) {
                        break;
                    }
                }
                self.finish_row(row, is_matched, output).await;
            }
            batch = left.next().await?;
        }
        for (row, was_matched) in rows.into_iter().zip(was_matched) {
            if is_full && !was_matched {
                output.push([vec![Value::Null; self.left_width], row].concat()).await;
            }
        }
        Ok(())
    }

    async fn nested_loop(&self, mut left: Batches<'_>, demand: Demand, output: &mut Output) -> Result<()> {
        let demand = if self.join.kind.keeps_right_columns() { demand.loosened() } else { Demand::About(1) };
        while let Some(batch) = left.next().await? {
            for row in batch {
                let outer = [self.frame.outer, &row].concat();
                let mut right = open(self.right, Frame { outer: &outer, ..self.frame }, demand);
                let mut is_matched = false;
                while !self.is_decided(is_matched)
                    && let Some(candidates) = right.next().await?
                {
                    for candidate in candidates {
                        let mut pair = Row::with_capacity(row.len() + candidate.len());
                        pair.extend_from_slice(&row);
                        pair.extend(candidate);
                        is_matched |= !self.is_decided(is_matched) && self.try_joined(pair, output).await?;
                    }
                }
                self.finish_row(row, is_matched, output).await;
            }
        }
        Ok(())
    }

    async fn lookup(&self, mut left: Batches<'_>, output: &mut Output) -> Result<()> {
        let Operator::Scan(scan) = &self.right.operator else {
            return Err(err!(INTERNAL_ERROR, "a lookup needs a scan"));
        };
        let reader = footprint::reader(scan, self.frame);
        let (run, mut batch_size, mut waiting) = (self.frame.run, BatchSize::FIRST, Vec::new().into_iter());
        loop {
            if waiting.len() == 0 {
                let Some(rows) = left.next().await? else { return Ok(()) };
                waiting = rows.into_iter();
            }
            let batch: Vec<Row> = waiting.by_ref().take(batch_size.rows()).collect();
            // Many left rows often name one right row, which is read once.
            let (mut keys, mut numbers, mut wanted) =
                (Vec::new(), FxHashMap::default(), Vec::with_capacity(batch.len()));
            for row in &batch {
                wanted.push(point_key(scan, self.frame, row).await?.map(|key| {
                    *numbers.entry(key).or_insert_with_key(|key| {
                        keys.push(key.clone());
                        keys.len() - 1
                    })
                }));
            }
            let stored = get_rows(scan, &reader, &keys).await?;
            batch_size.note(&stored);
            let decode =
                |stored: &Option<bytes::Bytes>| stored.as_ref().map(|row| scan.decoder.decode(row)).transpose();
            let found: Vec<Option<Row>> = stored.iter().map(decode).collect::<Result<_>>()?;
            let hits = found.iter().flatten().count() as u64;
            run.count(self.right, |counts| {
                (counts.loops, counts.rows, counts.read) = (counts.loops + 1, counts.rows + hits, counts.read + hits)
            });
            for (row, number) in batch.into_iter().zip(wanted) {
                let is_matched = match number.and_then(|number| found[number].as_ref()) {
                    Some(right) => self.try_pair(&row, right, output).await?,
                    None => false,
                };
                self.finish_row(row, is_matched, output).await;
            }
        }
    }
}
