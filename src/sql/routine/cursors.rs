//! The cursors that routines open. Each holds all its rows, and lasts until its transaction ends.

use crate::execute::Row;
use crate::functions::SessionContext;
use crate::parse::{Movement, ROW_SOURCES};
use crate::tree::Fields;
use henge_base::{Error, Result, err};
use henge_catalog::GroupName;
use henge_value::Value;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

const CURSORS_MAX: usize = 1000;

#[derive(Default)]
pub struct Cursors {
    open: BTreeMap<String, Cursor>,
    /// How many have ever been opened.
    pub made: u64,
    unnamed: u64,
    /// Those that DECLARE has opened, for as long as they last.
    declared: BTreeMap<String, Weak<Mutex<Option<Value>>>>,
}

struct Cursor {
    columns: Fields,
    rows: Vec<Row>,
    bytes: usize,
    /// The number of the row that it is on, from 1. It may be one outside the rows at either end.
    position: i64,
    scrolls: bool,
    serial: u64,
    /// That of the statement that read its rows.
    entity_group: Option<Arc<GroupName>>,
}

/// The [`ROW_SOURCES`] of the row that one of the session's own cursors is on, if it is on one.
#[derive(Default)]
pub struct CurrentRow(Arc<Mutex<Option<Value>>>);

impl CurrentRow {
    pub fn set(&self, sources: Option<Value>) {
        *self.0.lock() = sources;
    }
}

pub struct Fetched {
    pub columns: Fields,
    pub rows: Vec<Row>,
}

fn missing(name: &str) -> Error {
    err!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist")
}

impl Cursor {
    fn row(&self, number: i64) -> Option<&Row> {
        self.rows.get(usize::try_from(number - 1).ok()?)
    }
}

impl Cursors {
    pub fn watch(&mut self, name: &str, current: &CurrentRow) {
        self.declared.retain(|_, cursor| cursor.strong_count() > 0);
        self.declared.insert(name.to_owned(), Arc::downgrade(&current.0));
    }

    /// For WHERE CURRENT OF: a part of the key of the table's row that the cursor is on.
    pub fn current_key(&self, name: &str, table: &Value, place: usize) -> Result<Value> {
        let sources = match (self.declared.get(name).and_then(Weak::upgrade), self.open.get(name)) {
            (Some(declared), _) => declared.lock().clone(),
            (None, Some(own)) => {
                own.row(own.position).map(|row| row.get(own.columns.len()).cloned().unwrap_or_default())
            }
            (None, None) => return Err(missing(name)),
        };
        let sources =
            sources.ok_or_else(|| err!(INVALID_CURSOR_STATE, "cursor \"{name}\" is not positioned on a row"))?;

        let tables = sources.as_record().map_or(&[][..], |record| &record.values);
        let mut keys = tables.iter().filter_map(|it| it.as_record().ok()).filter(|it| it.values.first() == Some(table));
        match (keys.next().and_then(|key| key.values.get(place + 1)), keys.next()) {
            (Some(part), None) => Ok(part.clone()),
            _ => Err(err!(INVALID_CURSOR_STATE, "cursor \"{name}\" is not a simply updatable scan of that table")),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.open.values().map(|cursor| cursor.bytes).sum()
    }

    pub fn columns(&self, name: &str) -> Option<&Fields> {
        self.open.get(name).map(|cursor| &cursor.columns)
    }

    /// Makes up a name if none is given.
    pub(super) fn open(
        &mut self,
        name: Option<String>,
        columns: Fields,
        rows: Vec<Row>,
        bytes: usize,
        scrolls: bool,
        session: &SessionContext,
    ) -> Result<String> {
        self.unnamed += u64::from(name.is_none());
        let name = name.unwrap_or_else(|| format!("<unnamed portal {}>", self.unnamed));
        if self.open.contains_key(&name) {
            return Err(err!(DUPLICATE_CURSOR, "cursor \"{name}\" already in use"));
        } else if self.open.len() >= CURSORS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "routines may have {CURSORS_MAX} open cursors"));
        }
        self.made += 1;
        let columns = columns.iter().filter(|(name, _)| name != ROW_SOURCES).cloned().collect();
        self.open.insert(
            name.clone(),
            Cursor {
                columns,
                rows,
                bytes,
                position: 0,
                scrolls,
                serial: self.made,
                entity_group: session.entity_group.clone(),
            },
        );
        Ok(name)
    }

    pub fn close(&mut self, name: &str) -> Result<()> {
        self.open.remove(name).map(drop).ok_or_else(|| missing(name))
    }

    pub fn close_made_after(&mut self, made: u64) {
        self.open.retain(|_, cursor| cursor.serial <= made);
    }

    pub fn fetch(&mut self, name: &str, movement: Movement, session: &SessionContext) -> Result<Fetched> {
        let cursor = self.open.get_mut(name).ok_or_else(|| missing(name))?;
        session.check_cursor_of(&cursor.entity_group)?;
        let (from, last) = (cursor.position, cursor.rows.len() as i64);
        let (to, passes_rows) = match movement {
            Movement::Forward(count) => (from.saturating_add(count), count != 0),
            Movement::Backward(count) => (from.saturating_sub(count), count != 0),
            Movement::Relative(count) => (from.saturating_add(count), false),
            Movement::Absolute(number) => (if number < 0 { last + 1 + number } else { number }, false),
        };
        let to = to.clamp(0, last + 1);
        if to < from && !cursor.scrolls {
            return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward")
                .with_hint("Declare it with SCROLL option to enable backward scan."));
        }

        let numbers: Vec<i64> = match passes_rows {
            true if to >= from => (from + 1..=to).collect(),
            true => (to..from).rev().collect(),
            false => vec![to],
        };
        cursor.position = to;
        let rows = numbers.into_iter().filter_map(|number| Some(cursor.row(number)?[..cursor.columns.len()].to_vec()));
        Ok(Fetched { rows: rows.collect(), columns: cursor.columns.clone() })
    }
}
