//! ANALYZE, and a session's part in keeping statistics fresh.
//!
//! A sample is read in a transaction of its own. It therefore makes no one conflict, and shows no one rows that may
//! never commit. So that `INSERT ...; ANALYZE` in one block still does what it says, a table that the block has written
//! is sampled when the block ends.

use super::Session;
use crate::parse::{QualifiedName, name_parts};
use crate::statistics::collector::Changes;
use henge_base::{Oid, Result, err};
use henge_catalog::Relation;
use smallvec::SmallVec;

/// What the open transaction has done to each table.
#[derive(Default)]
pub struct Written(SmallVec<[WrittenTable; 2]>);

struct WrittenTable {
    id: Oid,
    changes: Changes,
    awaits_analysis: bool,
}

impl Written {
    pub fn note(&mut self, table: Oid, changes: Changes) {
        match self.0.iter_mut().find(|written| written.id == table) {
            Some(written) => written.changes += changes,
            None => self.0.push(WrittenTable { id: table, changes, awaits_analysis: false }),
        }
    }

    /// Puts off the table's analysis until the transaction ends, if the transaction has written it.
    fn defers(&mut self, table: Oid) -> bool {
        let written = self.0.iter_mut().find(|written| written.id == table);
        written.map(|written| written.awaits_analysis = true).is_some()
    }
}

impl Session {
    /// With no names, it takes every table of the database that the role owns.
    pub(super) async fn analyze(&mut self, names: &[QualifiedName]) -> Result<()> {
        let context = self.current_context().await?;
        let catalog = &context.catalog;
        let may_analyze =
            |table: Oid| catalog.owns(context.role, table) || catalog.owns(context.role, context.database);

        let mut tables = Vec::new();
        for name in names {
            match catalog.resolve_relation(context.scope(), &name_parts(name))? {
                Relation::Table(table) if may_analyze(table.id) => tables.push(table.id),
                Relation::Table(table) => {
                    let reason = "only table or database owner can analyze it";
                    self.handle.notice("WARNING", err!(WARNING, "skipping \"{}\" --- {reason}", table.name));
                }
                other => {
                    let reason = "cannot analyze non-tables";
                    self.handle.notice("WARNING", err!(WARNING, "skipping \"{}\" --- {reason}", other.name()));
                }
            }
        }
        if names.is_empty() {
            let is_here = |table: &Oid| catalog.database_of(*table) == Some(context.database);
            tables.extend(catalog.tables().map(|table| table.id).filter(|id| is_here(id) && may_analyze(*id)));
        }

        tables.retain(|table| !self.handle.written.lock().defers(*table));
        for table in tables {
            self.analyze_table(table).await?;
        }
        Ok(())
    }

    async fn analyze_table(&self, table: Oid) -> Result<()> {
        let engine = &self.handle.engine.0;
        self.handle.interruptible(self.deadline, engine.statistics.analyze(&engine.db, table, true)).await
    }

    /// Call it between transactions. Writes that were rolled back count too, which at worst brings a sample forward.
    pub(super) async fn report_writes(&self) {
        let written = std::mem::take(&mut *self.handle.written.lock());
        for table in written.0 {
            self.handle.engine.0.statistics.note_changes(table.id, table.changes);

            // The transaction's outcome is settled, so this failure must not be taken for it.
            if table.awaits_analysis
                && let Err(error) = Box::pin(self.analyze_table(table.id)).await
            {
                self.handle.notice("WARNING", err!(WARNING, "ANALYZE did not finish: {}", error.message));
            }
        }
    }
}
