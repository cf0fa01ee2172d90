//! The options of views, and what makes a table a materialized view.

use crate::Table;
use henge_base::{Oid, Result, err};
use serde::{Deserialize, Serialize};

/// Each is `None` unless DDL has set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewOptions {
    /// Whether the view keeps hidden rows from the conditions even of a reader who may read its tables.
    pub barrier: Option<bool>,
    /// Whether its query runs with the privileges and policies of its reader, and not of its owner.
    pub invoker: Option<bool>,
    pub check: Option<CheckOption>,
}

/// Which conditions a row that is written through the view must satisfy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckOption {
    /// The view's own.
    Local,
    /// Those of the views beneath it too.
    Cascaded,
}

impl CheckOption {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Cascaded => "cascaded",
        }
    }
}

impl ViewOptions {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// Each as `name=value`.
    pub fn settings(&self) -> Vec<String> {
        let barrier = self.barrier.map(|value| format!("security_barrier={value}"));
        let invoker = self.invoker.map(|value| format!("security_invoker={value}"));
        let check = self.check.map(|value| format!("check_option={}", value.name()));
        [barrier, invoker, check].into_iter().flatten().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Materialized {
    /// As in a [`crate::View`].
    pub query: String,
    pub depends_on: Vec<Oid>,
    /// It cannot be read after WITH NO DATA, until it is refreshed.
    pub populated: bool,
}

impl Table {
    /// Only REFRESH changes the rows of a materialized view, and its query fixes its columns.
    pub fn require_writable(&self) -> Result<()> {
        match self.materialized {
            Some(_) => Err(err!(WRONG_OBJECT_TYPE, "cannot change materialized view \"{}\"", self.name)),
            None => Ok(()),
        }
    }
}
