//! A session's transaction: its block, savepoints and end, and the `Txn`s that stand behind it.
//!
//! Those begin only when a statement needs one, and are of three kinds:
//!
//! - A *reader* remembers nothing, and never conflicts. It serves a transaction that cannot write (a lone query, or a
//!   READ ONLY block), and any query of a named moment in the past.
//! - A *stale reader* serves the snapshot or the inconsistent mode in a block that may yet write. It remembers its reads,
//!   and the writer takes them on before each write and before it commits.
//! - The *writer* serves everything else, and every read after a write.
//!
//! At READ COMMITTED each query has a reader of its own, which sees the writer's writes. A lone statement is first
//! tried as if it were serializable, which is the quicker way, and runs at its own level only after a conflict.

use super::advisory;
use super::attempt::Work;
use super::settings::{Uncommitted, Values};
use super::{Session, TransactionStatus};
use crate::client::{Client, Tag};
use crate::parse::TransactionModes;
use crate::write::{PendingSavepoint, PendingWork};
use futures::future::BoxFuture;
use henge_base::{Error, Result, TxnId, err};
use henge_entity::{ReadMode, Txn, TxnOptions};
use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

const SAVEPOINTS_MAX: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Block {
    #[default]
    None,
    /// Ends with the script, or at the next Sync.
    Implicit,
    Explicit,
    /// Takes nothing but a rollback.
    Failed,
}

#[derive(Default)]
pub struct Transaction {
    pub block: Block,
    pub started_micros: u64,
    /// At most one for each mode, so that a block that comes back to a mode finds the state that it left.
    pub readers: SmallVec<[Txn; 1]>,
    /// At most one for each mode.
    pub stale_readers: Vec<Txn>,
    pub writer: Option<Txn>,
    /// Whether it has read on the promise that it would not write, which no change of a setting can then take back.
    has_unchecked_reads: bool,
    /// Whether a statement has written or locked rows.
    pub wrote: bool,
    pub first_attempt: Option<TxnId>,
    /// The tables whose writers a lone statement holds off, once they have aborted it often enough.
    pub to_fence: Vec<henge_base::Oid>,
    pub fencing_since: Option<tokio::time::Instant>,
    pub listen_changes: Vec<super::listen::ListenChange>,
    /// Whether notifications of its own have been committed.
    pub has_notified: bool,
    savepoints: Vec<Savepoint>,
    /// Why the server rolled the block back between statements.
    pub abandoned: Option<Error>,
    slot: Option<OwnedSemaphorePermit>,
}

struct Savepoint {
    name: String,
    /// Filled in when the writer begins, if that is later.
    writes: Option<(henge_entity::Savepoint, PendingSavepoint)>,
    settings: Option<Uncommitted>,
    was_read_only: bool,
    portals_made: u64,
    cursors_made: u64,
    listen_changes: usize,
    notifications: usize,
}

/// What a statement asks of its transaction.
#[derive(Clone, Copy)]
pub struct Access {
    /// The statement's name, if it writes.
    pub writing: Option<&'static str>,
    /// It is the whole transaction.
    pub alone: bool,
    /// It is a query, whose results wait for the commit.
    pub is_query: bool,
}

pub fn read_only_error(statement: &str) -> Error {
    err!(READ_ONLY_SQL_TRANSACTION, "cannot execute {statement} in a read-only transaction")
}

impl Transaction {
    pub fn status(&self) -> TransactionStatus {
        match self.block {
            Block::None | Block::Implicit => TransactionStatus::Idle,
            Block::Explicit => TransactionStatus::Open,
            Block::Failed => TransactionStatus::Failed,
        }
    }

    /// Whether a statement that wrote would be allowed to.
    pub fn may_write(&self, values: &Values) -> bool {
        values.read_at.is_none() && !values.read_only && !self.has_unchecked_reads
    }

    pub fn has_begun(&self) -> bool {
        !self.readers.is_empty() || !self.stale_readers.is_empty() || self.writer.is_some()
    }
}

impl Session {
    /// Whether no write can follow from what this statement reads.
    pub(super) fn cannot_write(&self, access: Access, values: &Values) -> bool {
        let transaction = &self.transaction;
        // A rollback to a savepoint undoes a later SET TRANSACTION READ ONLY.
        let stays_read_only =
            values.read_only && transaction.savepoints.first().is_none_or(|first| first.was_read_only);
        !transaction.wrote
            && transaction.writer.is_none()
            && transaction.stale_readers.is_empty()
            && (access.alone || stays_read_only)
    }

    pub(super) fn txn_for(&mut self, access: Access, values: &Values) -> Result<Txn> {
        if let Some(statement) = access.writing {
            if values.read_at.is_some() {
                return Err(read_only_error(statement).with_hint("RESET henge.read_at to return to the present."));
            } else if values.read_only || self.transaction.has_unchecked_reads {
                return Err(read_only_error(statement));
            }
        }
        self.transaction.wrote |= access.writing.is_some();

        let cannot_write = self.cannot_write(access, values);
        let (db, transaction) = (self.handle.engine.db(), &mut self.transaction);
        let read_mode = match values.read_at {
            Some(moment) => ReadMode::At(moment),
            None if transaction.wrote => ReadMode::Current,
            None => self.read_mode.unwrap_or(values.read_mode),
        };
        let is_block_of_snapshots = values.read_committed && !access.alone;
        transaction.has_unchecked_reads |= cannot_write && !access.alone;
        if (cannot_write && !is_block_of_snapshots) || values.read_at.is_some() {
            if let Some(reader) = transaction.readers.iter().find(|it| it.options().read_mode == read_mode) {
                return Ok(reader.clone());
            }
            // A named moment is the same whenever it is read, so its reader need not be kept.
            transaction.readers.retain(|it| !matches!(it.options().read_mode, ReadMode::At(_)));
            let options = TxnOptions { read_mode, read_only: true, autocommit: access.alone, ..TxnOptions::default() };
            let reader = db.begin(options);
            transaction.readers.push(reader.clone());
            return Ok(reader);
        }

        if values.read_committed && access.is_query && access.writing.is_none() && !access.alone {
            return Ok(self.reader_for_one_query(read_mode));
        }

        let memory_bytes_max = Some(self.handle.engine.options().transaction_memory_bytes);
        if read_mode != ReadMode::Current && !values.read_committed {
            if let Some(reader) = transaction.stale_readers.iter().find(|it| it.options().read_mode == read_mode) {
                return Ok(reader.clone());
            }
            let reader = db.begin(TxnOptions { read_mode, memory_bytes_max, ..TxnOptions::default() });
            transaction.stale_readers.push(reader.clone());
            return Ok(reader);
        }

        let writer = transaction.writer.get_or_insert_with(|| {
            let is_retry = transaction.first_attempt.is_some();
            let autocommit = access.alone && access.is_query && !(values.read_committed && is_retry);
            let writer = db.begin(TxnOptions {
                autocommit,
                read_committed: values.read_committed && (!access.alone || access.is_query || is_retry),
                session: Some(self.handle.lock_owner),
                first_attempt: transaction.first_attempt,
                role: values.role,
                memory_bytes_max,
                cancel: Some(self.handle.cancelled.clone()),
                ..TxnOptions::default()
            });
            self.handle.advisory_locks.lock().writer = Some(writer.id());
            for savepoint in &mut transaction.savepoints {
                savepoint.writes = Some((writer.savepoint(), self.pending.savepoint()));
            }
            writer
        });
        writer.set_lock_timeout(values.lock_timeout);
        Ok(writer.clone())
    }

    fn reader_for_one_query(&mut self, read_mode: ReadMode) -> Txn {
        match &self.transaction.writer {
            Some(writer) if read_mode == ReadMode::Current => writer.reader(),
            _ => {
                let options = TxnOptions { read_mode, read_only: true, autocommit: true, ..TxnOptions::default() };
                self.handle.engine.db().begin(options)
            }
        }
    }

    /// When the transaction's modes change before its first query. Its `Txn`s have only served to look up names.
    pub(super) fn forget_lookups(&mut self) {
        self.roll_back_writer();
        self.transaction.readers.clear();
        self.transaction.stale_readers.clear();
        self.transaction.has_unchecked_reads = false;
    }

    pub(super) fn begin(&mut self, modes: &TransactionModes) -> Result<()> {
        if self.transaction.block == Block::Explicit {
            self.handle.notice("WARNING", err!(ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress"));
            return self.set_modes("transaction", modes);
        }
        let engine = &self.handle.engine.0;
        let slot = engine.transaction_slots.clone().try_acquire_owned().map_err(|_| {
            let limit = engine.options.transactions_max;
            err!(INSUFFICIENT_RESOURCES, "this node already has its limit of {limit} open transactions")
        })?;
        self.set_modes("transaction", modes)?;
        self.transaction.block = Block::Explicit;
        self.transaction.slot = Some(slot);
        Ok(())
    }

    /// COMMIT or ROLLBACK.
    pub(super) async fn end_block(&mut self, commit: bool, chain: bool, client: &mut dyn Client) -> Result<Tag> {
        if self.transaction.status() == TransactionStatus::Idle {
            if chain {
                return Err(outside_block("AND CHAIN"));
            }
            self.handle.notice("WARNING", err!(NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress"));
        }
        let commit = commit && self.transaction.block != Block::Failed;
        let chained = chain.then(|| self.handle.values());
        if commit {
            self.commit(client).await?;
        } else {
            self.finish(false).await;
        }
        if let Some(values) = chained {
            self.start_clock();
            self.begin(&TransactionModes::default())?;
            for name in ["transaction_isolation", "transaction_read_only", "transaction_deferrable"] {
                self.set(name, Some(values.text(name)), true)?;
            }
        }
        Ok(Tag::plain(if commit { "COMMIT" } else { "ROLLBACK" }))
    }

    /// Ends the transaction, whether or not it manages to commit.
    pub(super) async fn commit(&mut self, client: &mut dyn Client) -> Result<()> {
        let outcome = match self.transaction.abandoned.take() {
            Some(reason) => Err(reason),
            None if self.transaction.listen_changes.is_empty() => self.commit_work(client).await,
            None => Box::pin(self.commit_listening(client)).await,
        };
        let has_notified = self.transaction.has_notified;
        self.finish(outcome.is_ok()).await;
        if self.subscription.is_some() {
            Box::pin(self.hear_notifications(has_notified, client)).await;
        }
        outcome
    }

    /// Commits the transaction's writes and notifications.
    pub(super) async fn commit_work(&mut self, client: &mut dyn Client) -> Result<()> {
        if self.transaction.writer.is_some() {
            Box::pin(self.commit_block(client)).await
        } else if self.will_notify() {
            Box::pin(self.send_notifications()).await
        } else {
            Ok(())
        }
    }

    fn will_notify(&self) -> bool {
        !self.handle.outgoing.lock().is_empty()
    }

    async fn commit_block(&mut self, client: &mut dyn Client) -> Result<()> {
        // A cursor may have read on in a stale mode since the last write.
        if self.transaction.wrote && !self.transaction.stale_readers.is_empty() {
            self.handle.interruptible(self.deadline, self.inherit_stale_reads()).await?;
        }
        self.hold_cursors().await?;
        if !self.pending.is_empty() || self.request.is_some() || self.will_notify() {
            self.perform(Work::Finish, false, client).await?;
        }
        loop {
            match self.commit_writer().await {
                Err(error) if error.restarts_statement => self.perform(Work::Recheck, false, client).await?,
                outcome => return outcome,
            };
        }
    }

    /// Whatever a block has read in a stale mode may have decided its writes, so the writer must answer for it.
    pub(super) async fn inherit_stale_reads(&self) -> Result<()> {
        let Some(writer) = &self.transaction.writer else { return Ok(()) };
        for reader in &self.transaction.stale_readers {
            Box::pin(writer.inherit_reads(reader)).await?;
        }
        Ok(())
    }

    /// This is not interrupted, which would only make the outcome unknown. A large commit looks for a cancel request itself.
    pub(super) async fn commit_writer(&mut self) -> Result<()> {
        let Some(writer) = &self.transaction.writer else { return Ok(()) };
        if let Some(reason) = self.handle.termination() {
            return Err(reason);
        }
        if self.handle.has_temporary_schema() {
            super::temporary::spare_temporary_writer(writer);
        }
        writer.commit().await?;
        self.transaction.has_notified = !std::mem::take(&mut *self.handle.outgoing.lock()).is_empty();
        self.transaction.writer = None;
        std::mem::take(&mut self.pending).after_commit(&self.handle.engine.0.deliverer);
        Ok(())
    }

    pub(super) fn roll_back_writer(&mut self) {
        if let Some(writer) = self.transaction.writer.take() {
            writer.rollback();
            self.pending = PendingWork::default();
        }
        self.transaction.wrote = false;
    }

    pub(super) async fn finish(&mut self, committed: bool) {
        self.roll_back_writer();
        self.transaction = Transaction { started_micros: self.statement_micros, ..Transaction::default() };
        *self.handle.outgoing.lock() = Default::default();
        self.handle.settings.lock().end_transaction(committed);
        self.portals.end_transaction(committed);
        self.handle.cursors.lock().close_made_after(0);
        self.release_transaction_locks().await;
    }

    async fn release_transaction_locks(&self) {
        if !self.handle.advisory_locks.lock().is_empty() {
            Box::pin(advisory::end_transaction(&self.handle)).await;
        }
    }

    /// After any error. A block that has no savepoint to return to lets go of its locks at once.
    pub fn fail(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.handle.engine.0.counters.count_error();
            self.request = None;
            if self.transaction.status() == TransactionStatus::Idle {
                self.finish(false).await;
            } else {
                self.transaction.block = Block::Failed;
                if self.transaction.savepoints.is_empty() {
                    self.roll_back_writer();
                    self.release_transaction_locks().await;
                }
            }
            self.handle.activity.lock().status = self.transaction.status();
        })
    }

    /// Rolls back a block whose client has gone quiet, and keeps the reason for its next statement.
    pub(super) fn abandon(&mut self) {
        self.roll_back_writer();
        self.transaction.savepoints.clear();
        self.transaction.abandoned = Some(abandoned());
    }

    pub(super) fn savepoint(&mut self, name: &str) -> Result<()> {
        if self.transaction.block != Block::Explicit {
            return Err(outside_block("SAVEPOINT"));
        } else if self.transaction.savepoints.len() >= SAVEPOINTS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a transaction may have {SAVEPOINTS_MAX} savepoints at once"));
        }
        let was_read_only = self.handle.values().read_only;
        self.transaction.savepoints.push(Savepoint {
            name: name.to_owned(),
            writes: self.transaction.writer.as_ref().map(|writer| (writer.savepoint(), self.pending.savepoint())),
            settings: self.handle.settings.lock().uncommitted.clone(),
            was_read_only,
            portals_made: self.portals.made,
            cursors_made: self.handle.cursors.lock().made,
            listen_changes: self.transaction.listen_changes.len(),
            notifications: self.handle.outgoing.lock().mark(),
        });
        Ok(())
    }

    fn find_savepoint(&self, statement: &str, name: &str) -> Result<usize> {
        if self.transaction.status() == TransactionStatus::Idle {
            return Err(outside_block(statement));
        }
        let found = self.transaction.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| err!(INVALID_SAVEPOINT_SPECIFICATION, "savepoint \"{name}\" does not exist"))
    }

    pub(super) fn release(&mut self, name: &str) -> Result<()> {
        let index = self.find_savepoint("RELEASE SAVEPOINT", name)?;
        // As in PostgreSQL, READ ONLY ends with the savepoint that it was set within.
        if self.handle.values().read_only && !self.transaction.savepoints[index].was_read_only {
            let catalog = self.context().catalog;
            self.handle.settings.lock().set("transaction_read_only", Some("off"), true, &catalog)?;
        }
        self.transaction.savepoints.truncate(index);
        Ok(())
    }

    pub(super) async fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let index = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
        self.transaction.savepoints.truncate(index + 1);
        let savepoint = &self.transaction.savepoints[index];
        if let (Some(writer), Some((writes, pending))) = (&self.transaction.writer, &savepoint.writes) {
            writer.rollback_to(writes);
            self.pending.rollback_to(pending);
        }
        self.handle.settings.lock().uncommitted = savepoint.settings.clone();
        self.portals.close_made_after(savepoint.portals_made);
        self.handle.cursors.lock().close_made_after(savepoint.cursors_made);
        self.transaction.listen_changes.truncate(savepoint.listen_changes);
        self.handle.outgoing.lock().roll_back_to(savepoint.notifications);
        self.transaction.block = Block::Explicit;
        if let (Some(writer), Some((writes, _))) = (&self.transaction.writer, &savepoint.writes) {
            writer.unlock_since(writes).await;
        }
        Ok(())
    }
}

pub fn abandoned() -> Error {
    err!(IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "the transaction was rolled back after being left idle")
        .with_hint("See the setting henge.abandoned_transaction_timeout.")
}

pub fn outside_block(statement: &str) -> Error {
    err!(NO_ACTIVE_SQL_TRANSACTION, "{statement} can only be used in transaction blocks")
}

pub fn inside_block(statement: &str) -> Error {
    err!(ACTIVE_SQL_TRANSACTION, "{statement} cannot run inside a transaction block")
}
