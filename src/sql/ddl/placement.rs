//! The options that adopt tables, and giving each adopted table the key, hidden columns and locator that its link
//! calls for. `adoption` chooses the links, and `rebuild` moves the rows.

use super::Editor;
use super::adoption::{
    Links, ancestors, choose_links, column_names, declared_child, flaw, leads_primary_key, require_fit_to_adopt,
};
use super::constraint::column_ids;
use super::grouping::{column_list, hide_key, linked_columns, place_indexes};
use crate::parse::Parameter;
use crate::write::RowPages;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::rows::Layout;
use henge_catalog::{
    Column, ColumnId, ForeignKey, HIDDEN_GROUP, Index, IndexState, KeyColumn, Object, Placement, Table, TrackedKey,
};
use henge_value::{Base, DataType, Value};
use std::collections::BTreeSet;
use std::sync::Arc;

fn unfit_link(table: &Table, key: &ForeignKey, flaw: &str) -> Error {
    let columns = column_names(table, key);
    err!(INVALID_TABLE_DEFINITION, "the entity group key ({columns}) of \"{}\" {flaw}", table.name)
        .with_hint("An entity group key is a validated foreign key to another table, on NOT NULL columns.")
}

impl Editor {
    /// `ALTER TABLE ... SET (name = value)`
    pub fn set_table_option(&mut self, id: Oid, parameter: &Parameter) -> Result<()> {
        let mut table = self.table(id)?;
        if table.awaited.is_some()
            && parameter.name.starts_with("entity_group")
            && parameter.name != "entity_group_link"
        {
            return Err(err!(INVALID_TABLE_DEFINITION, "\"{}\" is waiting for its entity_group_link", table.name)
                .with_hint("Add its keys, or RESET that option."));
        }
        match parameter.name.as_str() {
            "entity_group_adopt" => {
                table.placement.adopts = parameter.as_bool()?;
                if table.placement.adopts {
                    require_fit_to_adopt(&self.catalog, &table)?;
                }
            }
            "entity_group_key" => {
                let columns = column_ids(&table, &column_list(&parameter.value)?, "named in key")?;
                return self.declare_link(id, &columns, None);
            }
            "entity_group_link" if parameter.value == "false" => table.awaited = None,
            "entity_group_root" if parameter.as_bool()? => {
                (table.root, table.placement.link, table.grouping_declared) = (None, None, true);
                make_root(&mut table);
            }
            "entity_group_root" if table.root.is_some() || table.placement.link.is_some() => return Ok(()),
            "entity_group_root" => table.grouping_declared = false,
            _ => return parameter.require_tuning(),
        }
        self.regrouped.insert(id);
        self.put_table(table);
        Ok(())
    }

    /// `ALTER TABLE ... RESET (name, ...)`
    pub fn reset_options(&mut self, id: Oid, names: &[String]) -> Result<()> {
        for name in names {
            let mut table = self.table(id)?;
            if name != "entity_group_key" {
                self.set_table_option(id, &Parameter { name: name.clone(), value: "false".into() })?;
            } else if table.grouping_declared && (table.root.is_some() || table.placement.link.is_some()) {
                (table.root, table.placement.link, table.grouping_declared) = (None, None, false);
                make_root(&mut table);
                self.regrouped.insert(id);
                self.put_table(table);
            }
        }
        Ok(())
    }

    /// Makes the foreign key on those columns, to that parent if one is named, the table's link.
    pub fn declare_link(&mut self, id: Oid, columns: &[ColumnId], parent: Option<Oid>) -> Result<()> {
        let mut table = self.table(id)?;
        let name = table.name.clone();
        let wanted: BTreeSet<&ColumnId> = columns.iter().collect();
        let found = table.foreign_keys().find(|(_, key)| {
            BTreeSet::from_iter(&key.columns) == wanted && parent.is_none_or(|parent| parent == key.parent)
        });
        let Some((constraint, _)) = found else {
            return Err(err!(INVALID_TABLE_DEFINITION, "the entity group key of \"{name}\" must be a foreign key")
                .with_hint("Add a foreign key on exactly those columns first."));
        };
        if table.placement.adopts {
            return Err(err!(INVALID_TABLE_DEFINITION, "\"{name}\" adopts tables, so it must stay a root")
                .with_hint("RESET its entity_group_adopt first."));
        }
        if let Some(child) = declared_child(&self.catalog, &table) {
            let child = &child.name;
            return Err(err!(INVALID_TABLE_DEFINITION, "\"{name}\" is the declared root of \"{child}\""));
        }
        (table.placement.link, table.root, table.grouping_declared) = (Some(constraint.id), None, true);
        make_root(&mut table);
        self.regrouped.insert(id);
        self.put_table(table);
        Ok(())
    }

    /// The tables whose links the statement may bear on. There are none while nothing is adopted.
    pub fn tables_to_place(&self) -> Vec<Arc<Table>> {
        let touched = self.catalog.has_adoption().then(|| self.catalog.touched_since(&self.before));
        self.catalog.connected_tables(touched.unwrap_or_default()).into_iter().cloned().collect()
    }

    /// Finds the newly valid foreign keys of adopted tables that no row uses yet. Tracking those takes no rewrite.
    pub async fn find_unused_keys(&mut self) -> Result<()> {
        for table in self.changed_tables().iter().filter(|table| table.placement.link.is_some()) {
            let Some(old) = self.before.table(table.id).cloned() else { continue };
            let is_new = |id: Oid| !old.constraints.iter().any(|earlier| earlier.id == id && earlier.validated);
            let keys = table.foreign_keys().filter(|(constraint, _)| constraint.validated && is_new(constraint.id));
            let mut unused: Vec<_> = keys.collect();
            if unused.is_empty() {
                continue;
            }

            // The old rows are read as the new columns, so that an added column shows its default.
            let span = Layout::of_table(&old).everything();
            let mut pages = RowPages::of_span(&self.context.txn, table, span)?;
            let mut is_empty = true;
            while !unused.is_empty()
                && let Some(rows) = pages.next(&self.context).await?
            {
                is_empty &= rows.is_empty();
                let is_null = |row: &Vec<Value>, column: &ColumnId| row[table.position(*column)].is_null();
                unused.retain(|(_, key)| rows.iter().all(|row| key.columns.iter().any(|column| is_null(row, column))));
            }
            self.unused.extend(unused.iter().map(|(constraint, _)| constraint.id));
            self.unused.extend(is_empty.then_some(table.id));
        }
        Ok(())
    }

    /// Brings every table's link, and all that follows from it, up to date with the edited catalog.
    pub fn place_adopted_tables(&mut self) -> Result<()> {
        if !self.catalog.has_adoption() {
            return Ok(());
        }
        self.check_declarations()?;
        let tables = self.tables_to_place();
        let links = choose_links(&self.catalog, &tables, &self.unused);
        let mut paths: Vec<Vec<Oid>> = links.keys().map(|id| ancestors(&self.catalog, &links, *id)).collect();
        paths.iter().try_for_each(|path| self.require_root_at_end(path))?;

        // Tables that lose their links become what their keys alone make of them.
        let is_released = |table: &&Arc<Table>| !links.contains_key(&table.id) && table.placement.link.is_some();
        let released: Vec<Oid> = tables.iter().filter(is_released).map(|table| table.id).collect();
        for id in &released {
            self.catalog.put(Table { placement: Placement::default(), ..self.table(*id)?.without_placement() });
        }

        // Roots are settled before anything is placed, since a key's tracking depends on the root of its parent.
        paths.sort_by_key(Vec::len);
        let mut placed = Vec::new();
        for path in &paths {
            let root = self.table(path[path.len() - 1])?;
            let table = self.with_link(self.table(path[0])?, &links, &root)?;
            placed.push(self.catalog.table(table.id).cloned());
            self.catalog.put(table);
        }
        let strays = tables.iter().filter_map(|table| self.catalog.table(table.id)).filter(|table| {
            table.placement.link.is_none() && table.root.is_some() && self.catalog.root_of(table).root.is_some()
        });
        for id in released.into_iter().chain(Vec::from_iter(strays.map(|table| table.id))) {
            let mut table = self.table(id)?;
            self.regroup(&mut table)?;
            self.catalog.put(table);
        }

        for earlier in placed.into_iter().flatten() {
            let mut table = self.table(earlier.id)?;
            if table.is_adopted() {
                self.track_keys(&mut table)?;
                place_indexes(&mut table);
            }
            // A table that comes out as it was must not count as changed.
            if table == *earlier {
                self.catalog.put(Object::Table(earlier));
            } else {
                self.catalog.put(table);
            }
        }
        self.require_owner_of_moved_tables()
    }

    /// A declared link lapses with its foreign key, and cannot be made unfit.
    fn check_declarations(&mut self) -> Result<()> {
        for table in self.changed_tables() {
            if table.placement.adopts {
                require_fit_to_adopt(&self.catalog, &table)?;
            }
            let Some(link) = table.placement.link.filter(|_| table.grouping_declared) else { continue };
            match table.foreign_keys().find(|(constraint, _)| constraint.id == link) {
                None => self.catalog.put(Table { grouping_declared: false, ..Table::clone(&table) }),
                Some((constraint, key)) => {
                    flaw(&table, constraint, key).map_or(Ok(()), |flaw| Err(unfit_link(&table, key, flaw)))?;
                }
            }
        }
        Ok(())
    }

    fn require_root_at_end(&self, path: &[Oid]) -> Result<()> {
        let Some((root, below)) = path.split_last() else { return Ok(()) };
        if below.contains(root) {
            let names = path.iter().filter_map(|id| self.catalog.table(*id)).map(|table| table.name.as_str());
            let cycle = Vec::from_iter(names).join(" -> ");
            return Err(err!(INVALID_TABLE_DEFINITION, "entity group keys would form a cycle: {cycle}"));
        }
        let root = self.table(*root)?;
        if root.primary_key().is_none() {
            let name = &root.name;
            return Err(err!(INVALID_TABLE_DEFINITION, "\"{name}\" needs a primary key to name its entity groups"));
        }
        Ok(())
    }

    /// A statement about entity groups may move only tables that its role owns.
    fn require_owner_of_moved_tables(&self) -> Result<()> {
        for table in self.changed_tables().iter().filter(|_| !self.regrouped.is_empty()) {
            if self.before.table(table.id).is_some_and(|old| old.root != table.root) {
                self.catalog.check_owner(self.role(), table.id)?;
            }
        }
        Ok(())
    }

    /// The table with the root, stored key and locator that its link gives it.
    fn with_link(&mut self, table: Table, links: &Links, root: &Table) -> Result<Table> {
        let mut table = table.without_placement();
        table.placement.link = links.get(&table.id).copied();
        let link = table.link().ok_or_else(|| err!(INTERNAL_ERROR, "a chosen link is no foreign key"))?.clone();
        table.root = None;
        let direct = linked_columns(&link, root).filter(|_| !pads_blanks(&table, &link, root));
        if direct.is_some() && leads_primary_key(&table, &link, root) {
            (table.placement.link, table.root) = (None, Some(root.id));
            self.regroup(&mut table)?;
            return Ok(table);
        }

        if let Some(constraint) = table.primary_key() {
            let (id, name) = (constraint.index().unwrap_or_default(), constraint.name.clone());
            let earlier = self.before.table(table.id).and_then(|old| old.locator()).filter(|old| old.id == id);
            let locator = Index {
                id,
                name,
                storage: earlier.map_or(id, |old| old.storage),
                local: false,
                scope_declared: true,
                keys: Layout::of_table(&table).parts,
                storing: Vec::new(),
                unique: true,
                nulls_not_distinct: false,
                predicate: None,
                collation_version: None,
                eventual: false,
                state: IndexState::Public,
                comment: None,
                check: None,
            };
            table.indexes.insert(0, locator);
        }
        let group_key: Vec<KeyColumn> = match direct {
            Some(columns) => {
                columns.into_iter().zip(&root.key).map(|(column, its)| KeyColumn { column, ..*its }).collect()
            }
            None => vec![KeyColumn { column: HIDDEN_GROUP, descending: false }],
        };
        table.key.retain(|part| group_key.iter().all(|other| other.column != part.column));
        (table.root, table.group_key_len) = (Some(root.id), group_key.len());
        table.key.splice(..0, group_key);
        Ok(table)
    }

    /// Gives a hidden column to each foreign key that stays within the table's entity groups.
    fn track_keys(&self, table: &mut Table) -> Result<()> {
        let old = self.before.table(table.id).filter(|old| {
            (old.root, old.placement.link) == (table.root, table.placement.link)
                && !self.truncated.contains(&old.id)
                && !self.conversions.contains_key(&old.id)
        });
        let is_asked = self.regrouped.contains(&table.id) || table.root.is_some_and(|it| self.regrouped.contains(&it));
        let mut taken: BTreeSet<ColumnId> =
            old.iter().flat_map(|old| &old.placement.tracked).map(|key| key.group_column).collect();

        let mut tracked = Vec::new();
        for (constraint, key) in table.foreign_keys().filter(|(constraint, _)| constraint.validated) {
            let parent = self.table(key.parent)?;
            let is_link = table.placement.link == Some(constraint.id);
            let earlier = old.and_then(|old| old.tracked(constraint.id));
            // Tracking a key that rows already use takes a rewrite, which adding a constraint should not bring about.
            let is_cheap = old.is_none() || earlier.is_some() || self.unused.contains(&constraint.id);
            let group_column = match earlier {
                _ if is_link && table.key[0].column != HIDDEN_GROUP => continue,
                _ if is_link => HIDDEN_GROUP,
                _ if parent.root.or(Some(parent.id)) != table.root || !(is_cheap || is_asked) => continue,
                Some(earlier) => earlier.group_column,
                None => (HIDDEN_GROUP + 1..).find(|id| !taken.contains(id)).expect("ids outnumber foreign keys"),
            };
            taken.insert(group_column);
            let leading = match key.columns[..] {
                [only] if only != table.key[0].column && !pads_blanks(table, key, &parent) => Some(only),
                _ => None,
            };
            tracked.push(TrackedKey { constraint: constraint.id, group_column, leading });
        }

        tracked.sort_by_key(|key| key.group_column);
        table.columns.extend(tracked.iter().map(|key| Column::new(key.group_column, "henge_group", DataType::BYTEA)));
        table.columns.sort_by_key(|column| column.id);
        table.placement.tracked = tracked;
        Ok(())
    }
}

/// Whether the child may spell a parent's key with blanks at its end, and so with other bytes.
fn pads_blanks(table: &Table, key: &ForeignKey, parent: &Table) -> bool {
    key.columns.iter().zip(&key.parent_columns).any(|(own, its)| {
        parent.column(*its).data_type.base == Base::Bpchar && table.column(*own).data_type.base != Base::Bpchar
    })
}

/// Takes out of the table's key what it had only as a child.
fn make_root(table: &mut Table) {
    match table.primary_key() {
        Some(_) => table.group_key_len = table.key.len(),
        None => hide_key(table, 0),
    }
}
