//! The second step of DDL: making stored rows agree with the edited catalog.

use super::Editor;
use super::constraint::{have_same_keys, require_matching_types};
use super::type_uses::{has_stricter_domain, newly_validated_checks};
use crate::bind::{Checks, DomainRules, RowExpression};
use crate::execute::Context;
use crate::routine::Rebuilding;
use crate::write::{
    DeferredCheck, IndexRules, RowPages, TableRules, TableWriter, for_rewrite_of, validate_foreign_key,
};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::rows::RowDecoder;
use henge_catalog::{
    Catalog, ColumnId, Constraint, ConstraintKind, ForeignKey, Index, IndexState, Table, TrackedKey, TxnCatalog,
};
use henge_entity::Reach;
use henge_value::{DataType, Value, row};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

type Conversions = BTreeMap<ColumnId, RowExpression>;

impl Editor {
    /// Ends the statement, and returns its notices.
    pub async fn finish(mut self) -> Result<Vec<Error>> {
        self.find_unused_keys().await?;
        self.adapt_columns_to_types()?;
        self.reindex_for_routines();
        self.follow_renamed_collations()?;
        self.assign_storage()?;
        self.require_no_pending_checks()?;
        self.update_triggers()?;
        self.follow_renamed_relations()?;
        self.update_queries()?;
        self.update_policies()?;
        self.follow_routines()?;
        self.follow_changed_types()?;
        self.collate_indexes()?;
        self.check_collations_of_references()?;
        self.update_grants();
        let context = self.conclude().await?;
        let catalog = context.txn.catalog();
        let mut work = Vec::new();
        for new in self.changed_tables() {
            for reference in new.references().chain(catalog.references_to(&new)) {
                let parent = self.table(reference.key.parent)?;
                require_matching_types(reference.table, &reference.constraint.name, reference.key, &parent)?;
            }
            // Stored SQL is bound in the session's database, where its names could mean other things.
            let is_here = catalog.database_of(new.id) == Some(context.session.database);
            if !is_here && self.conversions.contains_key(&new.id) {
                return Err(err!(INTERNAL_ERROR, "a table of another database would be rewritten"));
            }
            // Whatever writers will bind must still bind.
            TableRules::bind(&new, &context.session)?;
            if let Some(old) = self.before.table(new.id).filter(|_| !self.truncated.contains(&new.id)) {
                work.push(Work::plan(old, new, self.conversions.get(&old.id), &self.before, &context)?);
            }
        }
        let foreign_keys = self.foreign_keys_to_validate();
        let scanned = work.iter().filter(|work| !work.is_empty()).map(|work| work.old.id);
        let read: BTreeSet<Oid> = scanned.chain(foreign_keys.values().flatten().copied()).collect();
        let held: Vec<Oid> = read.iter().filter_map(|id| self.before.table(*id)).map(|table| table.storage).collect();
        if !held.is_empty() {
            context.txn.hold_off_writers(&held).await?;
            context.txn.will_read(Reach::ManyGroups);
        }
        let rebuilt = Vec::from_iter(work.iter().filter(|work| !work.is_empty()).map(|work| work.new.id));
        let calling = |catalog: &Arc<Catalog>| {
            Rebuilding { catalog: catalog.clone(), tables: rebuilt.clone() }.apply_to(&context)
        };
        let late = Vec::from_iter(work.iter_mut().filter_map(|work| work.split_off_calls(&catalog)));
        work.retain(|work| !work.is_empty());
        let mut writers = Vec::new();
        while !work.is_empty() {
            // Parents go first where they can, so that few rows have to wait for theirs.
            let waits = |it: &Work| work.iter().any(|other| other.new.id != it.new.id && tracks(&it.new, other.new.id));
            let shallowest = || (0..work.len()).min_by_key(|place| depth(&catalog, &work[*place].new));
            let next = work.iter().position(|it| !waits(it)).or_else(shallowest).unwrap_or_default();
            writers.push(work.remove(next).run(&context, &calling(&self.before)).await?);
        }
        for writer in writers {
            writer.finish_rewrite().await?;
        }
        for work in late {
            work.run(&calling(&catalog), &context).await?;
        }
        Box::pin(self.validate_checked_indexes(&context)).await?;
        let children = BTreeSet::from_iter(foreign_keys.values().map(|[child, _]| *child));
        let references: Vec<_> =
            children.iter().filter_map(|id| catalog.table(*id)).flat_map(Table::references).collect();
        for reference in references {
            if foreign_keys.contains_key(&reference.constraint.id) {
                validate_foreign_key(reference, &context).await?;
            }
        }
        Ok(self.notices)
    }

    /// A deferred check must find its constraint, and the rows that it is about, as the transaction wrote them.
    fn require_no_pending_checks(&self) -> Result<()> {
        for DeferredCheck { child, constraint, is_of_child } in self.context.pending.deferred_checks() {
            let parent_in = |catalog: &Catalog| {
                let found = catalog.table(child)?.references().find(|it| it.constraint.id == constraint);
                found.map(|reference| reference.key.parent)
            };
            let Some(parent) = parent_in(&self.before) else { continue };
            let Some(written) = self.before.table(if is_of_child { child } else { parent }) else { continue };

            let keeps_rows = self.catalog.table(written.id).is_some_and(|now| now.storage == written.storage);
            let keeps_tables = self.catalog.table(child).and(self.catalog.table(parent)).is_some();
            if !keeps_rows || keeps_tables && parent_in(&self.catalog).is_none() {
                let error = err!(
                    OBJECT_IN_USE,
                    "cannot change table \"{}\" because it has pending trigger events",
                    written.name
                );
                return Err(error.with_hint("Run the deferred checks first, with SET CONSTRAINTS ALL IMMEDIATE."));
            }
        }
        Ok(())
    }

    pub fn changed_tables(&self) -> Vec<Arc<Table>> {
        let is_changed = |table: &&Arc<Table>| self.before.table(table.id).is_none_or(|old| !Arc::ptr_eq(old, table));
        let touched = self.catalog.touched_since(&self.before).into_iter().filter_map(|id| self.catalog.table(id));
        touched.filter(is_changed).cloned().collect()
    }

    /// Places changed tables in their entity groups, and gives fresh storage to those whose rows cannot stay.
    pub fn assign_storage(&mut self) -> Result<()> {
        for id in self.changed_tables().iter().map(|table| table.id) {
            let mut table = self.table(id)?;
            let has_new_keys = self.before.table(id).is_none_or(|old| old.constraints != table.constraints);
            if table.placement.link.is_none() && (has_new_keys || self.regrouped.contains(&id)) {
                self.regroup(&mut table)?;
                self.catalog.put(table);
            }
        }
        self.place_adopted_tables()?;

        // An adopted table may have to follow others, though its own definition is as it was.
        let mut tables = self.changed_tables();
        let is_untouched = |table: &&Arc<Table>| self.before.table(table.id).is_some_and(|old| Arc::ptr_eq(old, table));
        tables.extend(self.tables_to_place().iter().filter(|table| table.is_adopted()).filter(is_untouched).cloned());
        tables.sort_by_key(|table| table.root.is_some());
        for placed in tables {
            let mut table = Table::clone(&placed);
            let old = self.before.table(table.id).cloned();
            let is_truncated = self.truncated.contains(&table.id);
            match (table.root, &old) {
                (Some(root), _) => table.group_root = self.table(root)?.group_root,
                (None, Some(old)) if is_truncated || old.root.is_some() || !is_keyed_alike(old, &table) => {
                    table.group_root = self.catalog.allocate_id();
                }
                (None, _) => {}
            }
            let moves = |old: Arc<Table>| old.group_root != table.group_root || !is_keyed_alike(&old, &table);
            let is_refiled = old.as_ref().is_some_and(|old| self.must_refile(old, &table));
            if old.clone().is_some_and(moves) || is_refiled || is_truncated || self.conversions.contains_key(&table.id)
            {
                table.storage = self.catalog.allocate_id();
                table.conversions += u32::from(self.conversions.get(&table.id).is_some_and(|all| !all.is_empty()));
                table.indexes.iter_mut().for_each(|index| index.storage = self.catalog.allocate_id());
            } else if let Some(old) = &old {
                for place in 0..table.indexes.len() {
                    if is_rerouted(old, &table, &table.indexes[place]) {
                        table.indexes[place].storage = self.catalog.allocate_id();
                    }
                }
            }
            if table != *placed {
                self.catalog.put(table);
            }
        }
        Ok(())
    }

    /// Whether an adopted table's hidden columns must be worked out anew.
    fn must_refile(&self, old: &Table, new: &Table) -> bool {
        let is_stale = |key: &TrackedKey| {
            let is_new = old.tracked(key.constraint).is_none() && !self.unused.contains(&key.constraint);
            is_new || new.foreign_key(key.constraint).is_some_and(|key| self.changes_groups_behind(key))
        };
        // A concurrent build cannot be given other storage without starting again.
        let is_building = |index: &Index| index.state == IndexState::Building && is_rerouted(old, new, index);
        old.placement.link != new.placement.link
            || new.placement.tracked.iter().any(is_stale)
            || new.indexes.iter().any(is_building)
    }

    /// Whether a value of the foreign key may now lead to another entity group than it did.
    fn changes_groups_behind(&self, key: &ForeignKey) -> bool {
        let Some((old, new)) = self.before.table(key.parent).zip(self.catalog.table(key.parent)) else { return false };
        let converts = |columns: &[ColumnId]| {
            self.conversions.get(&new.id).is_some_and(|changed| columns.iter().any(|it| changed.contains_key(it)))
        };
        (old.root, old.placement.link) != (new.root, new.placement.link)
            || converts(&key.parent_columns)
            || converts(&new.key_columns()[..new.group_key_len])
            || new.link().is_some_and(|link| converts(&link.columns) || self.changes_groups_behind(link))
    }

    /// By constraint, its child and parent tables: for those that are new, or whose columns get new values.
    fn foreign_keys_to_validate(&self) -> BTreeMap<Oid, [Oid; 2]> {
        let converts = |table: Oid, columns: &[ColumnId]| {
            self.conversions.get(&table).is_some_and(|changed| columns.iter().any(|it| changed.contains_key(it)))
        };
        let changed = self.changed_tables();
        let references = changed.iter().flat_map(|table| table.references().chain(self.catalog.references_to(table)));
        let due = references.filter(|reference| {
            let (key, child) = (reference.key, reference.table.id);
            self.before.table(child).is_some_and(|old| {
                is_newly_valid(old, reference.constraint)
                    || reference.constraint.validated
                        && (converts(child, &key.columns) || converts(key.parent, &key.parent_columns))
            })
        });
        due.map(|reference| (reference.constraint.id, [reference.table.id, reference.key.parent])).collect()
    }
}

/// Whether an index that the table had already now keeps its entries in other groups.
fn is_rerouted(old: &Table, new: &Table, index: &Index) -> bool {
    old.index(index.id).is_some_and(|earlier| (earlier.local, old.route(earlier)) != (index.local, new.route(index)))
}

fn tracks(table: &Table, parent: Oid) -> bool {
    table.foreign_keys().any(|(constraint, key)| key.parent == parent && table.tracked(constraint.id).is_some())
}

/// How many links lie between the table and its root.
fn depth(catalog: &Catalog, table: &Table) -> usize {
    std::iter::successors(table.link(), |link| catalog.table(link.parent)?.link()).count()
}

fn is_keyed_alike(old: &Table, new: &Table) -> bool {
    let data_type = |table: &Table, column| table.column(column).data_type;
    (&old.key, old.group_key_len) == (&new.key, new.group_key_len)
        && old.key.iter().all(|part| have_same_keys(data_type(old, part.column), data_type(new, part.column)))
}

fn is_newly_valid(old: &Table, constraint: &Constraint) -> bool {
    constraint.validated && !old.constraints.iter().any(|earlier| earlier.id == constraint.id && earlier.validated)
}

/// What one pass over a table's old rows must do.
struct Work<'a> {
    old: &'a Table,
    new: Arc<Table>,
    conversions: Option<&'a Conversions>,
    not_null: Vec<usize>,
    checks: Vec<Check>,
    indexes: Vec<IndexRules>,
}

struct Check {
    name: String,
    condition: RowExpression,
    /// Whether the table had it already. It then runs in the owner's name, and a new one in the caller's.
    is_owners: bool,
}

impl<'a> Work<'a> {
    fn plan(
        old: &'a Table,
        new: Arc<Table>,
        conversions: Option<&'a Conversions>,
        before: &Catalog,
        context: &Context,
    ) -> Result<Self> {
        let is_rewrite = old.storage != new.storage;
        let (mut not_null, mut checks, mut indexes) = (Vec::new(), Vec::new(), Vec::new());
        let defaults = RowDecoder::whole(&new)?.decode(&row::encode([]))?;
        for (position, column) in new.visible_columns().iter().enumerate().filter(|(_, column)| column.not_null) {
            let earlier = old.columns.iter().find(|earlier| earlier.id == column.id);
            if is_rewrite || earlier.map_or(defaults[position].is_null(), |earlier| !earlier.not_null) {
                not_null.push(position);
            }
        }
        for constraint in new.constraints.iter().filter(|it| is_newly_valid(old, it) || is_rewrite && it.validated) {
            if let ConstraintKind::Check { expression } = &constraint.kind {
                let bound = RowExpression::parse(expression, Some(&new), Some(DataType::BOOL), &context.session)?;
                checks.push(Check {
                    name: constraint.name.clone(),
                    condition: bound,
                    is_owners: !is_newly_valid(old, constraint),
                });
            }
        }
        for (position, column) in new.columns.iter().enumerate() {
            let is_kept =
                old.columns.iter().any(|earlier| (earlier.id, earlier.data_type) == (column.id, column.data_type));
            if !is_kept || has_stricter_domain(column.data_type, before, &context.session.catalog) {
                let added = || Checks::Only(newly_validated_checks(column.data_type, before, &context.session.catalog));
                let wanted = if is_kept { added() } else { Checks::Validated };
                let rules = DomainRules::of_column(&new, position, wanted, &context.session)?;
                checks.extend(rules.map(|condition| Check { name: column.name.clone(), condition, is_owners: false }));
            }
        }
        // A rewrite fills every index as it stores the rows.
        for index in new.indexes.iter().filter(|index| !is_rewrite && index.state == IndexState::Public) {
            if old.indexes.iter().all(|earlier| earlier.storage != index.storage) {
                indexes.push(IndexRules::bind(&new, index, &context.session)?);
            }
        }
        Ok(Self { old, new, conversions, not_null, checks, indexes })
    }

    fn is_rewrite(&self) -> bool {
        self.old.storage != self.new.storage
    }

    fn is_empty(&self) -> bool {
        !self.is_rewrite() && self.not_null.is_empty() && self.checks.is_empty() && self.indexes.is_empty()
    }

    /// Takes out the checks that call routines, for a second pass. Those may read tables, which must be whole by then.
    fn split_off_calls(&mut self, catalog: &'a Catalog) -> Option<Self> {
        let (old, new) = (catalog.table(self.new.id)?, self.new.clone());
        let checks = Vec::from_iter(self.checks.extract_if(.., |check| check.condition.calls_routine));
        let (not_null, indexes) = (Vec::new(), Vec::new());
        (!checks.is_empty()).then_some(Self { old, new, conversions: None, not_null, checks, indexes })
    }

    /// New values are computed `converting`, in which routines see the tables as they were.
    async fn run(&self, context: &Context, converting: &Context) -> Result<TableWriter> {
        let as_owner = for_rewrite_of(&self.new, context);
        let mut rules = TableRules::for_rewrite(&self.new, &context.session)?;
        // A stored value stays, though a function in its expression may have been replaced. Rows may refer to it.
        rules.generated.retain(|(position, value)| value.columns.iter().chain([position]).any(|it| !self.copies(*it)));
        let rules = Arc::new(rules);
        let mut writer = TableWriter::new(&rules, &as_owner);
        let reader = context.txn.frozen();
        let mut pages = RowPages::of_table(&reader, if self.is_rewrite() { self.old } else { &self.new })?;
        let defaults = RowDecoder::whole(&self.new)?.decode(&row::encode([]))?;
        while let Some(mut rows) = pages.next(context).await? {
            for row in &mut rows {
                if self.is_rewrite() {
                    *row = self.convert(row, defaults.clone(), converting).await?;
                    rules.generate(row, &as_owner.session)?;
                }
                self.validate(row, context, &as_owner).await?;
            }
            for index in &self.indexes {
                index.fill(&context.txn, &rows, &as_owner.session).await?;
            }
            if self.is_rewrite() {
                writer.store(&mut rows).await.map_err(as_failed_build)?;
            }
        }
        Ok(writer)
    }

    /// Whether a rewrite takes over the column at this position of the new table as it is.
    fn copies(&self, position: usize) -> bool {
        let column = &self.new.columns[position];
        self.old.columns.iter().any(|old| (old.id, old.data_type) == (column.id, column.data_type))
            && self.conversions.is_none_or(|all| !all.contains_key(&column.id))
    }

    /// Fills `new`, which holds the defaults of added columns, from a row of the old table.
    async fn convert(&self, old: &[Value], mut new: Vec<Value>, context: &Context) -> Result<Vec<Value>> {
        for (column, value) in self.new.columns.iter().zip(&mut new) {
            if let Some(conversion) = self.conversions.and_then(|all| all.get(&column.id)) {
                *value = conversion.evaluate_async(old, context).await?;
            } else if let Ok(position) = self.old.columns.binary_search_by_key(&column.id, |column| column.id) {
                *value = old[position].clone();
            }
        }
        Ok(new)
    }

    async fn validate(&self, row: &[Value], context: &Context, as_owner: &Context) -> Result<()> {
        let table = &self.new.name;
        if let Some(position) = self.not_null.iter().find(|position| row[**position].is_null()) {
            let column = &self.new.columns[*position].name;
            let error = err!(NOT_NULL_VIOLATION, "column \"{column}\" of relation \"{table}\" contains null values");
            return Err(error.with_table(table).with_column(column));
        }
        for Check { name, condition, is_owners } in &self.checks {
            if condition.evaluate_async(row, if *is_owners { as_owner } else { context }).await? == Value::Bool(false) {
                let error = err!(
                    CHECK_VIOLATION,
                    "check constraint \"{name}\" of relation \"{table}\" is violated by some row"
                );
                return Err(error.with_table(table).with_constraint(name));
            }
        }
        Ok(())
    }
}

/// To the user, a duplicate found in a rewrite is one that was there all along.
fn as_failed_build(mut error: Error) -> Error {
    if let (SqlState::UNIQUE_VIOLATION, Some(name)) = (error.code, error.constraint.clone()) {
        error.message = format!("could not create unique index \"{name}\"");
        error.detail = error.detail.as_ref().map(|detail| detail.replace(") already exists.", ") is duplicated."));
    }
    error
}
