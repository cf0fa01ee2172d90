//! CREATE INDEX CONCURRENTLY, which holds off no writer of the table.
//!
//! One transaction publishes the index as `Building`. A commit planned on an older version of the table is refused,
//! so from then on every writer keeps the index up. Short serializable transactions then add the entries of the rows
//! that were there, and a last one makes the index public. No delete-only step is needed, since two versions of a
//! table are never in use at once.

use super::editor::{Editor, with_catalog};
use crate::execute::Context;
use crate::parse::CreateIndex;
use crate::write::{IndexRules, PendingWork, as_owner_of, pause};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::rows::{self, Layout, RowDecoder};
use henge_catalog::{IndexState, TxnCatalog};
use henge_entity::{Txn, TxnOptions};
use henge_storage::Key;

const ROWS_PER_STEP: usize = 512;
/// A step that meets writers is split. Once this small, it locks its rows and so cannot starve.
const LOCKING_ROWS_MAX: usize = 8;

/// The statement's context, within a transaction of its own.
fn within(context: &Context, txn: Txn) -> Context {
    let catalog = txn.catalog();
    with_catalog(&Context { txn, pending: PendingWork::default(), ..context.clone() }, catalog)
}

/// Runs an edit of the catalog as a whole transaction.
async fn commit_edit<T: Send>(
    context: &Context,
    edit: impl Fn(&mut Editor) -> Result<T> + Sync,
) -> Result<(T, Vec<Error>)> {
    let edit = &edit;
    let attempt = |txn| async move {
        let mut editor = Editor::open(&within(context, txn)).await?;
        let result = edit(&mut editor)?;
        Ok((result, editor.finish().await?))
    };
    context.txn.db().transact(attempt).await
}

pub async fn create_index(declared: &CreateIndex, context: &Context) -> Result<Vec<Error>> {
    let (created, notices) = commit_edit(context, |editor| editor.create_index(declared)).await?;
    let Some((table, index)) = created else { return Ok(notices) };
    let build = Build { context, table, index };
    let outcome = match build.backfill().await {
        Ok(storage) => commit_edit(context, |editor| build.make_public(editor, storage)).await.map(drop),
        failed => failed.map(drop),
    };
    if outcome.is_err() {
        let undo = |editor: &mut Editor| match editor.catalog.index(index) {
            Some(_) => editor.remove_index(table, index, false),
            None => Ok(()),
        };
        commit_edit(context, undo).await?;
    }
    outcome.map(|()| notices)
}

struct Build<'a> {
    context: &'a Context,
    table: Oid,
    index: Oid,
}

fn overtaken() -> Error {
    err!(OBJECT_IN_USE, "the table was changed while its index was being built")
}

impl Build<'_> {
    /// Returns the storage id that it filled.
    async fn backfill(&self) -> Result<Oid> {
        let reader = self.context.txn.db().begin(TxnOptions { read_only: true, ..TxnOptions::default() });
        reader.begin_statement().await?;
        let catalog = reader.catalog();
        let (table, index) = catalog.table(self.table).zip(catalog.index(self.index)).ok_or_else(overtaken)?;
        let mut cursor = rows::scan_unordered(&reader, Layout::of_table(table).everything());
        while let Some(page) = cursor.next_page().await? {
            let keys: Vec<Key> = page.into_iter().map(|(key, _)| key).collect();
            let mut steps: Vec<&[Key]> = keys.chunks(ROWS_PER_STEP).collect();
            while let Some(step) = steps.pop() {
                pause(self.context).await?;
                match self.fill_step(step).await {
                    Err(error) if error.is_conflict() && step.len() > LOCKING_ROWS_MAX => {
                        steps.extend(step.chunks(step.len().div_ceil(8)));
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(index.storage)
    }

    async fn fill_step(&self, keys: &[Key]) -> Result<()> {
        let db = self.context.txn.db();
        if keys.len() <= LOCKING_ROWS_MAX {
            return db.transact(|txn| self.fill(txn, keys)).await;
        }
        let txn = db.begin(TxnOptions::default());
        txn.begin_statement().await?;
        self.fill(txn.clone(), keys).await?;
        txn.end_statement().await?;
        txn.commit().await
    }

    async fn fill(&self, txn: Txn, keys: &[Key]) -> Result<()> {
        let context = within(self.context, txn);
        let (txn, catalog) = (&context.txn, &context.session.catalog);
        txn.depend_on(self.table);
        let (table, index) = catalog.table(self.table).zip(catalog.index(self.index)).ok_or_else(overtaken)?;
        let mut stored = Vec::new();
        if keys.len() <= LOCKING_ROWS_MAX {
            for key in keys {
                stored.push(txn.get_for_update(key).await?);
            }
        } else {
            stored = txn.get_many(keys).await?;
        }
        let decoder = RowDecoder::whole(table)?;
        let rows: Vec<_> = stored.iter().flatten().map(|row| decoder.decode(row)).collect::<Result<_>>()?;
        let rules = IndexRules::bind(table, index, &context.session)?;
        rules.fill(txn, &rows, &as_owner_of(table, &context).session).await
    }

    fn make_public(&self, editor: &mut Editor, storage: Oid) -> Result<()> {
        let mut table = editor.table(self.table)?;
        // After a rewrite or TRUNCATE, the entries that were filled are not the index's.
        let index = table.indexes.iter_mut().find(|index| index.storage == storage).ok_or_else(overtaken)?;
        index.state = IndexState::Public;
        editor.put_table(table);
        Ok(())
    }
}
