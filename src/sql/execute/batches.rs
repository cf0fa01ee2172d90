//! The link between operators: a generator of batches, written as an ordinary async function.

use super::Row;
use crate::stack::with_stack;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_value::Value;
use parking_lot::Mutex;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

pub const BATCH_ROWS_MAX: usize = 1024;
const BATCH_BYTES_MAX: usize = 1 << 20;

/// Holds a batch from when the producer pauses until the consumer takes it.
type Handoff = Arc<Mutex<Vec<Row>>>;

pub struct Batches<'a> {
    /// It ends by giving back its `Output`, with the last rows in it.
    producer: Option<BoxFuture<'a, Result<Output>>>,
    handoff: Handoff,
}

pub struct Output {
    handoff: Handoff,
    rows: Vec<Row>,
    bytes: usize,
    /// It begins at the number of rows expected, so that a LIMIT is met without extra work, and then doubles.
    capacity: usize,
}

impl<'a> Batches<'a> {
    pub fn new<F>(rows_expected: Option<usize>, produce: impl FnOnce(Output) -> F) -> Self
    where
        F: Future<Output = Result<Output>> + Send + 'a,
    {
        let handoff = Handoff::default();
        let capacity = rows_expected.unwrap_or(BATCH_ROWS_MAX).clamp(1, BATCH_ROWS_MAX);
        let output = Output { handoff: handoff.clone(), rows: Vec::new(), bytes: 0, capacity };
        Self { producer: Some(Box::pin(produce(output))), handoff }
    }

    /// Whether it is known that no batch is left.
    pub fn has_ended(&self) -> bool {
        self.producer.is_none()
    }

    /// The next rows, of which there is at least one, or `None` at the end.
    pub fn next(&mut self) -> impl Future<Output = Result<Option<Vec<Row>>>> {
        poll_fn(|waker| {
            let Some(producer) = &mut self.producer else { return Poll::Ready(Ok(None)) };
            match with_stack(|| producer.as_mut().poll(waker)) {
                Poll::Ready(end) => {
                    self.producer = None;
                    Poll::Ready(end.map(|output| Some(output.rows).filter(|rows| !rows.is_empty())))
                }
                Poll::Pending => match std::mem::take(&mut *self.handoff.lock()) {
                    rows if rows.is_empty() => Poll::Pending,
                    rows => Poll::Ready(Ok(Some(rows))),
                },
            }
        })
    }
}

impl Drop for Batches<'_> {
    /// An unfinished producer owns the whole chain of operators below it.
    fn drop(&mut self) {
        if let Some(producer) = self.producer.take() {
            with_stack(|| drop(producer));
        }
    }
}

impl Output {
    #[inline]
    pub async fn push(&mut self, row: Row) {
        self.bytes += row_bytes(&row);
        if self.rows.capacity() == 0 {
            self.rows.reserve_exact(self.capacity.min(16));
        }
        self.rows.push(row);
        if self.rows.len() >= self.capacity || self.bytes >= BATCH_BYTES_MAX {
            self.flush().await;
        }
    }

    pub async fn push_all(&mut self, rows: impl IntoIterator<Item = Row>) {
        for row in rows {
            self.push(row).await;
        }
    }

    /// Hands on the rows so far.
    pub async fn step(&mut self) {
        if !self.rows.is_empty() {
            self.flush().await;
        }
    }

    /// About how many rows its consumer wants next.
    pub fn rows_wanted(&self) -> usize {
        self.capacity
    }

    /// Hands on a batch as it is. It must not be empty. If it `is_last`, it goes with the end, which saves a pause.
    pub async fn pass(&mut self, mut batch: Vec<Row>, is_last: bool) {
        if self.rows.is_empty() {
            self.rows = batch;
        } else {
            self.rows.append(&mut batch);
        }
        if !is_last {
            self.flush().await;
        }
    }

    /// Pauses until the consumer wants more. The consumer is the one polling, so there is no one to wake.
    async fn flush(&mut self) {
        (self.bytes, self.capacity) = (0, (self.capacity * 2).min(BATCH_ROWS_MAX));
        *self.handoff.lock() = std::mem::take(&mut self.rows);
        futures::pending!();
    }
}

pub fn row_bytes(row: &[Value]) -> usize {
    size_of::<Row>() + row.iter().map(Value::memory_bytes).sum::<usize>()
}
