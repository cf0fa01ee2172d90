//! Triggers. Each is part of its table or view, so a statement that was planned without it cannot commit after it.

use crate::{Column, ColumnId, KeyColumn, Object, Privilege, Table, TableKind, View};
use henge_base::Oid;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    pub id: Oid,
    pub name: String,
    pub function: Oid,
    pub arguments: Vec<String>,
    pub timing: TriggerTiming,
    pub events: Vec<TriggerEvent>,
    /// Those of UPDATE OF.
    pub columns: Vec<ColumnId>,
    pub for_each_row: bool,
    /// WHEN, over `old` and `new`.
    pub condition: Option<String>,
    /// The names of its transition tables.
    pub old_table: Option<String>,
    pub new_table: Option<String>,
    pub is_constraint: bool,
    pub deferrable: bool,
    pub initially_deferred: bool,
    pub state: TriggerState,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerTiming {
    Before,
    After,
    InsteadOf,
}

/// In the order in which a definition shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TriggerEvent {
    Insert,
    Delete,
    Update,
    Truncate,
}

/// Whether it fires, by the setting `session_replication_role`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerState {
    /// Unless that is `replica`.
    Enabled,
    Disabled,
    Replica,
    Always,
}

impl TriggerTiming {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Before => "BEFORE",
            Self::After => "AFTER",
            Self::InsteadOf => "INSTEAD OF",
        }
    }
}

impl TriggerEvent {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Truncate => "TRUNCATE",
        }
    }
}

impl Object {
    /// In the order of their names, which is the one that they fire in.
    pub fn triggers(&self) -> &[Trigger] {
        match self {
            Self::Table(table) => &table.triggers,
            Self::View(view) => &view.triggers,
            _ => &[],
        }
    }

    pub fn triggers_mut(&mut self) -> Option<&mut Vec<Trigger>> {
        match self {
            Self::Table(table) => Some(&mut Arc::make_mut(table).triggers),
            Self::View(view) => Some(&mut Arc::make_mut(view).triggers),
            _ => None,
        }
    }
}

impl View {
    /// Whether a trigger does the writing that needs this privilege.
    pub fn has_trigger_instead_of(&self, privilege: Privilege) -> bool {
        let event = match privilege {
            Privilege::Insert => TriggerEvent::Insert,
            Privilege::Update => TriggerEvent::Update,
            _ => TriggerEvent::Delete,
        };
        self.triggers
            .iter()
            .any(|trigger| trigger.timing == TriggerTiming::InsteadOf && trigger.events.contains(&event))
    }

    /// A table of its id and columns, for a statement that writes through its triggers. Nothing is ever stored in it.
    pub fn as_table(&self) -> Table {
        Table {
            id: self.id,
            schema: self.schema,
            name: self.name.clone(),
            owner: self.owner,
            kind: TableKind::Plain,
            columns: (1..)
                .zip(&self.columns)
                .map(|(id, column)| Column {
                    collation: column.collation,
                    ..Column::new(id, &column.name, column.data_type)
                })
                .collect(),
            next_column: self.columns.len() as ColumnId + 1,
            key: vec![KeyColumn { column: 1, descending: false }],
            group_key_len: 1,
            root: None,
            grouping_declared: false,
            group_root: self.id,
            storage: self.id,
            indexes: Vec::new(),
            constraints: Vec::new(),
            conversions: 0,
            referenced_by: Default::default(),
            grants: Vec::new(),
            comment: None,
            key_comment: None,
            unlogged: false,
            empties_at_commit: false,
            placement: Default::default(),
            awaited: None,
            triggers: Vec::new(),
            row_security: Default::default(),
            materialized: None,
        }
    }
}
