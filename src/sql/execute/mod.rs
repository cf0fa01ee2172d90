//! Execution: runs a plan, and streams its rows in batches.
//!
//! Each operator is an async function that pulls [`Batches`] from its inputs and pushes rows to an `Output`. Nothing
//! runs until rows are asked for, and dropping [`Rows`] stops it all. Operators that hold rows charge them to the
//! statement's memory budget, and [`spill`] what exceeds it. Long loops pause now and then for other tasks and for cancellation.
//!
//! A plan that handles one row at most can do without all that, and is run by [`single`].
//!
//! Scans read the transaction as it was when the statement began, so a statement never sees its own writes.

mod aggregate;
mod alone;
mod batches;
mod evaluate;
mod expand;
mod frame;
mod join;
mod keyed;
mod membership;
mod narrow;
mod operators;
mod pushdown;
mod pushdown_runner;
mod resetting;
mod revision;
mod scan;
mod set;
mod single;
mod sort;
mod spill;
mod statement;
mod subquery;
mod system;
mod terms;
mod window;
mod write;

use crate::functions;
use crate::plan::{Command, Prepared};
use crate::statistics::collector::Changes;
use crate::write::PendingWork;
use batches::Batches;
use futures::future::BoxFuture;
use henge_base::{Oid, Result};
use henge_entity::{Reach, Txn};
use henge_value::Value;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use alone::{evaluate_alone, evaluate_detached};
pub use batches::row_bytes;
pub use pushdown_runner::make_pushdown;
pub use revision::revision;
pub use single::run_single;
pub use spill::{RowReader, RowWriter, Scratch};

pub type Row = Vec<Value>;

/// What a statement runs in.
#[derive(Clone)]
pub struct Context {
    pub txn: Txn,
    pub session: Arc<functions::SessionContext>,
    /// Once set, the statement soon fails with 57014.
    pub cancel: Arc<AtomicBool>,
    /// The most that its sorts, hash tables and buffers may hold, past which they spill to disk.
    pub memory_bytes_max: usize,
    pub host: Arc<dyn Host>,
    pub pending: PendingWork,
}

/// Runs the functions and fills the system tables that wait or need the session.
///
/// Its futures are boxed by hand. `async_trait` would add lifetime bounds, under which the compiler checks `Send` without
/// its cache, and for a future that holds a session that takes longer than all the rest of this crate's type checking.
pub trait Host: Send + Sync {
    /// Counts writes towards the next sample of the table, where there is a session to do so.
    fn note_changes(&self, _table: Oid, _changes: Changes) {}

    fn call<'a>(&'a self, name: &'a str, arguments: &'a [Value], context: &'a Context) -> BoxFuture<'a, Result<Value>>;
    fn rows<'a>(
        &'a self,
        name: &'a str,
        arguments: &'a [Value],
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Vec<Row>>>;
}

/// A running statement. All its writes are done before its first batch.
pub struct Rows {
    /// The lock is never taken. It lets a session that holds these be shared.
    batches: Mutex<Batches<'static>>,
    returned: u64,
    /// For INSERT, UPDATE and DELETE.
    written: Option<Arc<AtomicU64>>,
}

impl Rows {
    /// A batch is never empty. If this future is dropped, the next call carries on from the same place.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Row>>> {
        let batch = self.batches.get_mut().next().await?;
        self.returned += batch.as_ref().map_or(0, Vec::len) as u64;
        Ok(batch)
    }

    /// The rows written, or those returned so far, as the command tag wants.
    pub fn count(&self) -> u64 {
        self.written.as_ref().map_or(self.returned, |written| written.load(Ordering::Relaxed))
    }
}

fn begin(prepared: &Prepared, context: &Context) {
    prepared.objects.iter().for_each(|object| context.txn.depend_on(*object));
    if prepared.program.scan_reach == Reach::ManyGroups {
        context.txn.will_read(Reach::ManyGroups);
    }
}

/// Starts a statement, between the transaction's `begin_statement` and `end_statement`.
pub fn run(prepared: Arc<Prepared>, parameters: Vec<Value>, context: Context) -> Rows {
    begin(&prepared, &context);
    let written = (!matches!(prepared.command, Command::Select | Command::Explain)).then(Arc::<AtomicU64>::default);
    let (reader, count) = (context.txn.frozen(), written.clone());
    let batches = Batches::new(None, |mut output| async move {
        let changed = statement::execute(&prepared, &parameters, &context, &reader, &mut output).await?;
        if let Some(count) = count {
            count.store(changed.count, Ordering::Relaxed);
        }
        for row in changed.rows.into_rows() {
            output.push(row?).await;
        }
        Ok(output)
    });
    Rows { batches: Mutex::new(batches), returned: 0, written }
}
