//! What functions know of the session and the statement that call them.

use crate::system;
use henge_base::{Env, Oid, Result};
use henge_catalog::{Catalog, NameScope};
use henge_value::{Base, TextContext, Zone, datetime};
use std::sync::Arc;

/// A session's settings, for `current_setting` and `pg_settings`.
pub trait Settings: Send + Sync {
    fn get(&self, name: &str) -> Option<String>;
    /// Names and values.
    fn all(&self) -> Vec<(String, String)>;
}

pub struct NoSettings;

impl Settings for NoSettings {
    fn get(&self, _: &str) -> Option<String> {
        None
    }

    fn all(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

#[derive(Clone)]
pub struct SessionContext {
    pub zone: Zone,
    /// Microseconds since 1970, as from `Env::wall_micros`.
    pub transaction_micros: u64,
    pub statement_micros: u64,
    /// `current_user`, and the role that logged in.
    pub role: Oid,
    pub session_role: Oid,
    pub database: Oid,
    /// The schema names of the `search_path` setting, unquoted; `$user` may be among them.
    pub search_path: Arc<[String]>,
    pub backend_pid: i32,
    pub settings: Arc<dyn Settings>,
    pub catalog: Arc<Catalog>,
    pub env: Arc<dyn Env>,
}

impl SessionContext {
    pub fn scope(&self) -> NameScope<'_> {
        NameScope { database: self.database, role: self.role, search_path: &self.search_path }
    }
}

impl TextContext for SessionContext {
    fn zone(&self) -> &Zone {
        &self.zone
    }

    fn has_iso_intervals(&self) -> bool {
        self.settings.get("IntervalStyle").is_some_and(|style| style == "iso_8601")
    }

    fn now(&self) -> Option<i64> {
        Some(datetime::from_unix_micros(self.transaction_micros))
    }

    fn object_name(&self, kind: Base, oid: Oid) -> Option<String> {
        system::object_name(self, kind, oid)
    }

    fn object_id(&self, kind: Base, name: &str) -> Result<Oid> {
        system::object_id(self, kind, name)
    }
}
