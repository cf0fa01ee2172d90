//! A statement's outcome, and the rows of it that the client has yet to get.

use super::prepared::Columns;
use crate::client::{Client, Formats, Reply, Tag};
use crate::execute::{self, Row, RowReader, RowWriter, Rows, Scratch};
use crate::functions;
use crate::plan::{Command, Prepared, ResultColumn};
use futures::future::OptionFuture;
use henge_base::Result;
use henge_base::memory_pool::Share;
use henge_entity::{Db, Txn};
use henge_value::{DataType, Value};
use std::collections::VecDeque;
use std::sync::Arc;

/// Results up to this size are complete before any of them is sent, so the statement can still be retried.
const HELD_BYTES: usize = 256 << 10;

pub struct Results {
    pub tag: Tag,
    pub columns: Columns,
    pub context: Arc<functions::SessionContext>,
    /// What made the rows, unless the session did so itself.
    pub plan: Option<Arc<Prepared>>,
    pub ready: VecDeque<Row>,
    /// The query that is still running.
    source: Option<Box<(Rows, Txn)>>,
    /// The rows after those that are ready, of a query that has run to its end.
    stored: Option<Box<RowReader>>,
    /// For the rows that are ready.
    share: Share,
}

/// How far [`Results::send`] got.
pub struct Sent {
    pub rows: u64,
    pub reached_limit: bool,
}

impl Results {
    pub fn done(tag: Tag, context: Arc<functions::SessionContext>) -> Self {
        Self {
            tag,
            columns: None,
            context,
            plan: None,
            ready: VecDeque::new(),
            source: None,
            stored: None,
            share: Share::default(),
        }
    }

    /// Runs a plan to its end if it writes, and otherwise until there is enough to send.
    pub async fn start(
        prepared: Arc<Prepared>,
        columns: Columns,
        parameters: &[Value],
        context: execute::Context,
    ) -> Result<Self> {
        let mut results = Self { columns, ..Self::done(Tag::plain(""), context.session.clone()) };
        let count = if prepared.is_single_row {
            let (row, count) = execute::run_single(&prepared, parameters, &context).await?;
            context.txn.db().hold_memory(&mut results.share, bytes_of(&row))?;
            results.ready.extend(row);
            count
        } else {
            results.read_first(&prepared, parameters, &context).await?
        };

        let txn = &context.txn;
        if prepared.command == Command::Update && txn.options().autocommit {
            let revision = txn.could_be_revised().then(|| Box::pin(execute::revision(&prepared, parameters, &context)));
            txn.allow_revision(OptionFuture::from(revision).await.flatten());
        }
        results.tag = match prepared.command {
            Command::Select => Tag::counted("SELECT", count),
            Command::Insert => Tag::counted("INSERT 0", count),
            Command::Update => Tag::counted("UPDATE", count),
            Command::Delete => Tag::counted("DELETE", count),
            Command::Merge => Tag::counted("MERGE", count),
            Command::Explain => Tag::plain("EXPLAIN"),
        };
        results.plan = Some(prepared);
        Ok(results)
    }

    /// Returns the count for the command tag.
    async fn read_first(
        &mut self,
        prepared: &Arc<Prepared>,
        values: &[Value],
        context: &execute::Context,
    ) -> Result<u64> {
        let execute::Context { txn, session, memory_bytes_max, .. } = context;
        let Self { ready, share, .. } = self;
        let mut rows = execute::run(prepared.clone(), values.to_vec(), context.clone());
        let mut finished = read(&mut rows, ready, txn.db(), share).await?;
        if !finished && (prepared.writes || prepared.may_write && session.calls.may_write) {
            self.stored = Box::pin(read_rest(&mut rows, ready, *memory_bytes_max, (txn.db(), session), share)).await?;
            finished = true;
        }
        let count = rows.count();
        self.source = (!finished).then(|| Box::new((rows, txn.clone())));
        Ok(count)
    }

    pub fn is_all_ready(&self) -> bool {
        self.source.is_none() && self.stored.is_none()
    }

    /// Reads the remaining rows, so that they outlast the transaction. Those beyond the `budget` wait on disk.
    pub async fn hold(&mut self, budget: usize) -> Result<()> {
        if let Some((rows, txn)) = self.source.as_deref_mut() {
            txn.begin_statement().await?;
            self.stored = read_rest(rows, &mut self.ready, budget, (txn.db(), &self.context), &mut self.share).await?;
            txn.end_statement().await?;
            self.source = None;
        }
        Ok(())
    }

    async fn read_on(&mut self) -> Result<()> {
        if let Some((rows, txn)) = self.source.as_deref_mut() {
            txn.begin_statement().await?;
            let finished = read(rows, &mut self.ready, txn.db(), &mut self.share).await?;
            txn.end_statement().await?;
            self.source.take_if(|_| finished);
        }

        let mut bytes = 0;
        while let Some(stored) = self.stored.as_mut().filter(|_| bytes < HELD_BYTES) {
            match stored.next_row()? {
                Some(row) => {
                    bytes += bytes_of([&row]);
                    self.ready.push_back(row);
                }
                None => self.stored = None,
            }
        }
        Ok(())
    }

    /// Gives up to `limit` rows to `deliver`, letting the client catch up between batches.
    pub async fn send(
        &mut self,
        limit: Option<u64>,
        client: &mut dyn Client,
        mut deliver: impl FnMut(&mut dyn Client, &[ResultColumn], &[Row], &functions::SessionContext) + Send,
    ) -> Result<Sent> {
        const BATCH_ROWS: u64 = 1024;
        let mut rows = 0;
        while limit != Some(rows) && (!self.ready.is_empty() || !self.is_all_ready()) {
            if rows > 0 {
                client.flush().await?;
                tokio::task::coop::consume_budget().await;
            }
            if self.ready.is_empty() {
                Box::pin(self.read_on()).await?;
            }
            let count = limit.map_or(BATCH_ROWS, |limit| BATCH_ROWS.min(limit - rows)).min(self.ready.len() as u64);
            let columns = self.columns.as_deref().unwrap_or_default();
            deliver(client, columns, &self.ready.make_contiguous()[..count as usize], &self.context);
            self.ready.drain(..count as usize);
            rows += count;
        }
        if self.ready.is_empty() {
            self.share = Share::default();
        }
        Ok(Sent { rows, reached_limit: limit == Some(rows) })
    }

    pub fn send_rows(
        &mut self,
        limit: Option<u64>,
        formats: &Formats,
        client: &mut dyn Client,
    ) -> impl Future<Output = Result<Sent>> {
        self.send(limit, client, move |client, columns, rows, context| {
            send_visible(client, columns, rows, formats, context);
        })
    }

    /// A query's tag counts the rows just sent; a write's, the rows written.
    pub fn tag_after(&self, sent: &Sent) -> Tag {
        if self.tag.verb == "SELECT" && self.columns.is_some() {
            Tag::counted("SELECT", sent.rows)
        } else {
            self.tag.clone()
        }
    }
}

/// A cursor's rows may have a value beyond their columns, which stays here.
pub fn send_visible(
    client: &mut dyn Client,
    columns: &[ResultColumn],
    rows: &[Row],
    formats: &Formats,
    context: &functions::SessionContext,
) {
    let is_wider = rows.first().is_some_and(|row| row.len() > columns.len());
    let cut = is_wider.then(|| Vec::from_iter(rows.iter().map(|row| row[..columns.len()].to_vec())));
    client.send(Reply::Rows { columns, rows: cut.as_deref().unwrap_or(rows), formats, context });
}

pub fn text_columns(names: &[&str]) -> Columns {
    let column = |name: &&str| ResultColumn { name: (*name).to_owned(), data_type: DataType::TEXT, origin: None };
    Some(names.iter().map(column).collect())
}

fn bytes_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> usize {
    rows.into_iter().map(|row| execute::row_bytes(row)).sum()
}

/// Reads about [`HELD_BYTES`] of rows, and says whether they were the last.
async fn read(rows: &mut Rows, ready: &mut VecDeque<Row>, db: &Db, share: &mut Share) -> Result<bool> {
    let mut held = 0;
    while held < HELD_BYTES {
        let Some(batch) = rows.next_batch().await? else { return Ok(true) };
        held += bytes_of(&batch);
        db.hold_memory(share, held)?;
        if ready.is_empty() {
            *ready = batch.into();
        } else {
            ready.extend(batch);
        }
    }
    Ok(false)
}

/// Reads all the remaining rows, and returns those that did not fit in memory.
async fn read_rest(
    rows: &mut Rows,
    ready: &mut VecDeque<Row>,
    budget: usize,
    (db, session): (&Db, &functions::SessionContext),
    share: &mut Share,
) -> Result<Option<Box<RowReader>>> {
    let (mut held, mut writer) = (bytes_of(&*ready), None::<RowWriter>);
    while let Some(batch) = rows.next_batch().await? {
        held += bytes_of(&batch);
        if writer.is_none() && (held > budget || db.hold_memory(share, held).is_err()) {
            writer = Some(Scratch::new(session).writer()?);
        }
        match &mut writer {
            Some(writer) => batch.iter().try_for_each(|row| writer.push(0, row))?,
            None => ready.extend(batch),
        }
    }
    writer.map(|writer| Ok(Box::new(RowReader::new(writer.finish()?)))).transpose()
}
