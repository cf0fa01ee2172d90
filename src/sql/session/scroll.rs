//! Moving a cursor. Its query runs once and only forward, so to go back the cursor keeps the rows that it has passed.

use super::results::{Results, send_visible};
use crate::client::{Client, Formats};
use crate::execute::Row;
use crate::parse::Movement;
use crate::routine::CurrentRow;
use henge_base::memory_pool::Share;
use henge_base::{Result, err};
use henge_entity::Db;
use henge_value::Value;
use std::collections::VecDeque;

/// What a cursor keeps that was declared with neither SCROLL nor NO SCROLL.
const UNASKED_BYTES_MAX: usize = 1 << 20;

/// Where a cursor is. The default is for one that cannot go back.
#[derive(Default)]
pub struct Place {
    /// The number of the row that it is on, from 1. It may be one outside the rows at either end.
    position: u64,
    /// The rows that the query has given are the forgotten ones and then the kept ones. The last is always kept.
    forgotten: u64,
    kept: VecDeque<Row>,
    kept_bytes: usize,
    kept_bytes_max: usize,
    share: Share,
    pub current: CurrentRow,
}

fn bytes_of(row: &Row) -> usize {
    size_of::<Row>() + row.iter().map(Value::memory_bytes).sum::<usize>()
}

/// One FETCH or MOVE.
pub struct Mover<'a> {
    pub place: &'a mut Place,
    pub results: &'a mut Results,
    pub client: &'a mut dyn Client,
    /// `None` if the rows are not sent.
    pub formats: Option<&'a Formats>,
}

impl Place {
    pub fn new(scroll: Option<bool>, query_memory_bytes: usize) -> Self {
        let kept_bytes_max = scroll.map_or(UNASKED_BYTES_MAX, |scrolls| if scrolls { query_memory_bytes } else { 0 });
        Self { kept_bytes_max, ..Self::default() }
    }

    fn given(&self) -> u64 {
        self.forgotten + self.kept.len() as u64
    }

    fn row(&self, number: u64) -> Option<&Row> {
        self.kept.get(number.checked_sub(self.forgotten + 1)? as usize)
    }

    fn keep(&mut self, rows: &[Row]) {
        let passed_over = if self.kept_bytes_max == 0 { rows.len().saturating_sub(1) } else { 0 };
        self.forgotten += passed_over as u64;
        for row in &rows[passed_over..] {
            self.kept_bytes += bytes_of(row);
            self.kept.push_back(row.clone());
        }
        while self.kept_bytes > self.kept_bytes_max && self.kept.len() > 1 {
            self.kept_bytes -= self.kept.pop_front().as_ref().map_or(0, bytes_of);
            self.forgotten += 1;
        }
    }
}

impl Mover<'_> {
    /// Returns how many rows it gave, or would have.
    pub async fn run(mut self, movement: Movement, db: &Db) -> Result<u64> {
        let position = self.place.position;
        let is_on_row = (1..=self.place.given()).contains(&position);
        let count = match movement {
            Movement::Forward(0) | Movement::Backward(0) | Movement::Relative(0)
                if !is_on_row || self.formats.is_none() =>
            {
                is_on_row.into()
            }
            Movement::Forward(0) | Movement::Backward(0) | Movement::Relative(0) => self.go_to(position).await?,
            Movement::Forward(count @ 1..) | Movement::Backward(count @ ..0) => {
                self.forward(count.unsigned_abs(), true).await?
            }
            Movement::Forward(count) | Movement::Backward(count) => self.backward(count.unsigned_abs(), true).await?,
            Movement::Relative(count) => self.go_to(position.saturating_add_signed(count)).await?,
            Movement::Absolute(number @ 0..) => self.go_to(number as u64).await?,
            Movement::Absolute(number) => {
                self.forward(u64::MAX, false).await?;
                self.go_to(self.place.position.saturating_add_signed(number)).await?
            }
        };

        let place = self.place;
        let width = self.results.columns.as_ref().map_or(0, |columns| columns.len());
        place.current.set(place.row(place.position).map(|row| row.get(width).cloned().unwrap_or_default()));
        db.hold_memory(&mut place.share, place.kept_bytes).map(|()| count)
    }

    /// Gives the one row with this number, if there is one.
    async fn go_to(&mut self, number: u64) -> Result<u64> {
        let position = self.place.position;
        if number == 0 {
            return if position == 0 { Ok(0) } else { self.backward(position, false).await.map(|_| 0) };
        }
        match number.checked_sub(position + 1) {
            Some(between) => self.forward(between, false).await?,
            None => self.backward(position + 1 - number, false).await?,
        };
        self.forward(1, true).await
    }

    async fn forward(&mut self, count: u64, gives_rows: bool) -> Result<u64> {
        let (from, given) = (self.place.position, self.place.given());
        if from > given {
            return Ok(0);
        }
        let repeated = count.min(given - from);
        if gives_rows {
            self.send_kept(from + 1..=from + repeated).await?;
        }

        let (place, formats, wanted) = (&mut *self.place, self.formats.filter(|_| gives_rows), count - repeated);
        let send = self.results.send(Some(wanted), self.client, |client, columns, rows, context| {
            place.keep(rows);
            formats.into_iter().for_each(|formats| send_visible(client, columns, rows, formats, context));
        });
        let passed = repeated + send.await?.rows;
        self.place.position = from + passed + u64::from(passed < count);
        Ok(passed)
    }

    async fn backward(&mut self, count: u64, gives_rows: bool) -> Result<u64> {
        let (from, forgotten) = (self.place.position, self.place.forgotten);
        let to = from.saturating_sub(count);
        if self.place.kept_bytes_max == 0 || to < forgotten + u64::from(gives_rows && forgotten > 0) {
            return Err(match self.place.kept_bytes_max > UNASKED_BYTES_MAX {
                true => err!(OUT_OF_MEMORY, "the rows that the cursor has passed exceed the memory for one query"),
                false => err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
                    .with_hint("Declare it with SCROLL option to enable backward scan."),
            });
        }
        if gives_rows {
            self.send_kept((to.max(1)..from).rev()).await?;
        }
        self.place.position = to;
        Ok(from.saturating_sub(to.max(1)))
    }

    async fn send_kept(&mut self, mut numbers: impl Iterator<Item = u64> + Send) -> Result<()> {
        const BATCH_ROWS: usize = 1024;
        let Some(formats) = self.formats else { return Ok(()) };
        loop {
            let rows = Vec::from_iter(numbers.by_ref().take(BATCH_ROWS).filter_map(|it| self.place.row(it).cloned()));
            let columns = self.results.columns.as_deref().unwrap_or_default();
            send_visible(self.client, columns, &rows, formats, &self.results.context);
            if rows.len() < BATCH_ROWS {
                return Ok(());
            }
            self.client.flush().await?;
        }
    }
}
