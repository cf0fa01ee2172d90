//! What one role sees of the changes in a log.
//!
//! It sees a change as the difference between what a query would show it of the row before and after. Closed columns
//! are left out, and so is an update of nothing else. Today's policies judge both versions of the row, so an update
//! that brings a row into sight is an insert, and one that takes it out of sight is a delete.
//!
//! A table is withheld whole if its key is closed, since a change says which row and entity group it is in. So is one
//! whose policies consult other rows: what they let through can change while no row of the table does.

use super::changes::{Operation, RowChange, StoredChange, document, key_document};
use crate::bind::{RowExpression, reading_conditions};
use crate::execute::Row;
use crate::functions::SessionContext;
use henge_base::{Oid, Result, err};
use henge_catalog::rows::decode_row;
use henge_catalog::{Catalog, Column, ColumnId, Privilege, Table};
use henge_value::{TextContext, row};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// It keeps what it has worked out of each table, so it holds for one catalog and one set of settings.
pub struct Viewer {
    session: Arc<SessionContext>,
    /// `None` for a table that is withheld.
    filters: FxHashMap<Oid, Option<Arc<RowFilter>>>,
}

/// Conditions over a row of the table as it is now.
#[derive(Default)]
struct RowFilter {
    conditions: Vec<RowExpression>,
    /// What a row holds in the columns that were added after it was written.
    initial: Row,
}

/// Whether the role may read the columns that name the table's rows and place them in their entity groups.
fn may_read_keys(table: &Table, catalog: &Catalog, role: Oid) -> bool {
    let is_open = |id: ColumnId| {
        table.column(id).is_hidden() || catalog.has_column_privilege(role, table.id, id, Privilege::Select)
    };
    let link = table.link().into_iter().flat_map(|link| link.columns.iter().copied());
    catalog.has_privilege(role, table.schema, Privilege::Usage)
        && catalog.has_any_column_privilege(role, table.id, Privilege::Select)
        && table.key.iter().map(|part| part.column).chain(link).all(is_open)
}

impl Viewer {
    pub fn new(session: Arc<SessionContext>) -> Self {
        Self { session, filters: FxHashMap::default() }
    }

    pub fn session(&self) -> &SessionContext {
        &self.session
    }

    /// Whether the role sees changes to the table at all.
    pub fn may_follow(&mut self, table: Oid) -> Result<bool> {
        Ok(self.filter(table)?.is_some())
    }

    pub fn check_following(&mut self, table: Oid) -> Result<()> {
        if self.may_follow(table)? {
            return Ok(());
        }
        let (catalog, role) = (&self.session.catalog, self.session.role);
        if catalog.present().table(table).is_some_and(|table| may_read_keys(table, catalog, role)) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied for the changes to {}", catalog.title(table))
                .with_detail("One of its policies has a subquery or a volatile function."));
        }
        catalog.check_reading(role, table).and(Err(catalog.denial(table)))
    }

    /// Tells which columns of any version of the table the role sees.
    pub fn shown_columns(&self, table: Oid) -> impl Fn(&Column) -> bool {
        let (catalog, role) = (&self.session.catalog, self.session.role);
        let (is_kept, reads_all) =
            (catalog.shown_columns(role, table), catalog.has_privilege(role, table, Privilege::Select));
        move |column| {
            let is_granted = || catalog.has_column_privilege(role, table, column.id, Privilege::Select);
            is_kept(column) && (reads_all || column.is_hidden() || is_granted())
        }
    }

    /// The change as the role sees it, with its values written as `text` says.
    pub fn see(&mut self, change: StoredChange, text: &dyn TextContext) -> Result<Option<RowChange>> {
        let StoredChange { table, old, new } = change;
        let Some(filter) = self.filter(table.id)? else { return Ok(None) };
        let (old, new) = (self.if_visible(old, &table, &filter)?, self.if_visible(new, &table, &filter)?);
        let (operation, row) = match (&old, &new) {
            (None, Some(row)) => (Operation::Insert, row),
            (Some(_), Some(row)) => (Operation::Update, row),
            (Some(row), None) => (Operation::Delete, row),
            (None, None) => return Ok(None),
        };

        let (catalog, is_shown) = (&self.session.catalog, self.shown_columns(table.id));
        if let Some((old, new)) = old.as_ref().zip(new.as_ref())
            && !catalog.has_privilege(self.session.role, table.id, Privilege::Select)
        {
            let image = |row: &Row| {
                let shown = table.visible_columns().iter().zip(row).filter(|(column, _)| is_shown(column));
                row::encode(shown.map(|(column, value)| (column.id, value)))
            };
            if image(old) == image(new) {
                return Ok(None);
            }
        }

        let whole = |row: &Row| document(&table, row, 0..table.visible_columns().len(), &is_shown, text);
        Ok(Some(RowChange {
            table: table.clone(),
            operation,
            key: key_document(&table, row, &is_shown, text)?,
            old: old.as_ref().map(whole).transpose()?,
            new: new.as_ref().map(whole).transpose()?,
        }))
    }

    fn filter(&mut self, id: Oid) -> Result<Option<Arc<RowFilter>>> {
        if let Some(known) = self.filters.get(&id) {
            return Ok(known.clone());
        }
        let (catalog, role) = (&self.session.catalog, self.session.role);
        let filter = match catalog.present().table(id) {
            Some(table) if may_read_keys(table, catalog, role) => {
                let initial = decode_row(table, &row::encode([]))?;
                reading_conditions(table, &self.session)?.map(|conditions| Arc::new(RowFilter { conditions, initial }))
            }
            Some(_) => None,
            None => (catalog.may_read(role, id) && self.session.entity_group.is_none()).then(Arc::default),
        };
        self.filters.insert(id, filter.clone());
        Ok(filter)
    }

    /// `then` is the version of the table that the row is laid out for.
    fn if_visible(&self, row: Option<Row>, then: &Table, filter: &RowFilter) -> Result<Option<Row>> {
        let Some((values, now)) = row.as_ref().zip(self.session.catalog.present().table(then.id)) else {
            return Ok(row);
        };
        for condition in &filter.conditions {
            let mut as_now = filter.initial.clone();
            for position in &condition.columns {
                let column = &now.columns[*position];
                match then.columns.iter().zip(values).find(|(earlier, _)| earlier.id == column.id) {
                    // The condition says nothing of a value of another type.
                    Some((earlier, _)) if earlier.data_type.oid() != column.data_type.oid() => return Ok(None),
                    Some((_, value)) => as_now[*position] = value.clone(),
                    None => {}
                }
            }
            if !condition.evaluate(&as_now, &self.session)?.is_true() {
                return Ok(None);
            }
        }
        Ok(row)
    }
}
