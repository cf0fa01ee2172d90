//! REINDEX, and keeping each index's record of its collations true.

use super::Editor;
use super::editor::{simple_name, wrong_kind};
use crate::bind::{RowExpression, column_rule, key_rule};
use crate::collation::{self, VERSION, nondeterministic_refusal};
use crate::functions::SessionContext;
use crate::parse::{ObjectKind, QualifiedName, name_parts};
use crate::write::path_to_parent;
use henge_base::{Oid, Result, err};
use henge_catalog::{ColumnId, Index, IndexState, KeySource, Reference, Relation, Table};

/// Whether where a row's entry lies, or whether it has one, depends on ICU's sort keys.
fn uses_sort_keys(table: &Table, index: &Index, session: &SessionContext) -> Result<bool> {
    let expressions = index.keys.iter().filter_map(|part| match &part.source {
        KeySource::Expression(text) => Some(text),
        _ => None,
    });
    for text in expressions.chain(&index.predicate) {
        if RowExpression::parse(text, Some(table), None, session)?.expr.uses_sort_keys() {
            return Ok(true);
        }
    }
    Ok(index.keys.iter().any(|part| part.collation_rule.is_some()))
}

/// Rows are found by the bytes of these columns.
fn require_deterministic(table: &Table, columns: &[ColumnId], place: &str, session: &SessionContext) -> Result<()> {
    for column in columns {
        if !collation::is_deterministic(&column_rule(table.column(*column), session)?) {
            return Err(nondeterministic_refusal(place).with_hint("A UNIQUE constraint may have one."));
        }
    }
    Ok(())
}

impl Editor {
    /// Gives indexes fresh storage, which the end of the statement fills.
    pub fn reindex(&mut self, kind: &str, name: &QualifiedName) -> Result<()> {
        let database = self.scope().database;
        let (tables, only): (Vec<Oid>, Option<Oid>) = match kind {
            "index" => match self.catalog.resolve_relation(self.scope(), &name_parts(name))? {
                Relation::Index(table, index) => {
                    self.catalog.check_owner(self.role(), table.id)?;
                    (vec![table.id], Some(index))
                }
                other => return Err(wrong_kind(other.name(), ObjectKind::Index)),
            },
            "table" => (vec![self.owned_table(name)?.id], None),
            _ => {
                let name = simple_name(name)?;
                let whole = if kind == "schema" { self.schema_id(name)? } else { self.database_id(name)? };
                if kind != "schema" && whole != database {
                    return Err(err!(FEATURE_NOT_SUPPORTED, "can only reindex the currently open database"));
                }
                self.catalog.check_owner(self.role(), whole)?;
                // The system's tables are computed, and have no indexes.
                let is_within = |table: &&std::sync::Arc<Table>| {
                    kind != "system" && (table.schema == whole || self.catalog.database_of(table.id) == Some(whole))
                };
                (self.catalog.tables().filter(is_within).map(|table| table.id).collect(), None)
            }
        };

        for id in tables {
            let mut table = self.table(id)?;
            let is_wanted = |index: &&Index| index.state == IndexState::Public && only.is_none_or(|id| id == index.id);
            let wanted = Vec::from_iter(table.declared_indexes().iter().filter(is_wanted).map(|index| index.id));
            for index in table.indexes.iter_mut().filter(|index| wanted.contains(&index.id)) {
                index.storage = self.catalog.allocate_id();
            }
            if !wanted.is_empty() {
                self.put_table(table);
            }
        }
        Ok(())
    }

    /// Works out the rules of the indexes that have fresh storage, and records the version that will fill them.
    pub fn collate_indexes(&mut self) -> Result<()> {
        let changed = self.changed_tables();
        if changed.is_empty() {
            return Ok(());
        }
        let session = self.session();
        for original in changed {
            if self.catalog.database_of(original.id) != Some(session.database) {
                continue;
            }
            require_deterministic(&original, &original.key_columns(), "a primary key", &session)?;

            let mut table = Table::clone(&original);
            let first_declared = table.indexes.len() - table.declared_indexes().len();
            let filled = self.before.table(table.id).map_or(&[][..], |old| &old.indexes);
            for index in &mut table.indexes[first_declared..] {
                if filled.iter().any(|old| old.storage == index.storage) {
                    continue;
                }
                for part in &mut index.keys {
                    part.collation_rule = Some(key_rule(&original, part, &session)?).filter(|rule| !rule.is_empty());
                    // The search that keeps such a constraint goes by the values themselves.
                    if index.check.is_some()
                        && part.collation_rule.take().is_some_and(|it| !collation::is_deterministic(&it))
                    {
                        return Err(nondeterministic_refusal("a deferrable key or an exclusion constraint"));
                    }
                }
                index.collation_version = uses_sort_keys(&original, index, &session)?.then(|| VERSION.to_owned());

                // Texts that are equal under such a collation may name different entity groups.
                let is_loose = |rule: &Option<String>| rule.as_ref().is_some_and(|it| !collation::is_deterministic(it));
                let names_group = |source: &KeySource| {
                    original.key[..original.group_key_len].iter().any(|it| *source == KeySource::Column(it.column))
                };
                let leads = |place: usize| place == 0 && original.route(index).is_some();
                let mut parts = index.keys.iter().enumerate();
                if index.local
                    && parts
                        .any(|(place, it)| is_loose(&it.collation_rule) && (names_group(&it.source) || leads(place)))
                {
                    return Err(nondeterministic_refusal("the entity group key of a local index")
                        .with_hint("Use CREATE GLOBAL INDEX."));
                }
            }
            if table != *original {
                self.catalog.put(table);
            }
        }
        Ok(())
    }

    /// Refuses foreign keys that could not match texts as their parents' columns do.
    pub fn check_collations_of_references(&self) -> Result<()> {
        let changed = self.changed_tables();
        if changed.is_empty() {
            return Ok(());
        }
        let session = self.session();
        for table in changed.iter().filter(|table| self.catalog.database_of(table.id) == Some(session.database)) {
            for Reference { table: child, constraint, key } in
                table.references().chain(self.catalog.references_to(table))
            {
                let parent = self.table(key.parent)?;
                if child.tracked(constraint.id).is_some() {
                    let place = "a foreign key within an entity group";
                    require_deterministic(child, &key.columns, place, &session)?;
                    require_deterministic(&parent, &key.parent_columns, place, &session)?;
                }
                let place = "a foreign key to an index with a COLLATE clause";
                let Some(path) = path_to_parent(&parent, key) else {
                    parent.indexes.iter().try_for_each(collation::require_current)?;
                    return Err(nondeterministic_refusal(place));
                };
                for (column, rule) in key.parent_columns.iter().zip(path.loose_rules()) {
                    if rule.is_none() {
                        require_deterministic(&parent, &[*column], place, &session)?;
                    }
                }
            }
        }
        Ok(())
    }
}
