//! What functions and system tables know of the session and the statement that use them.

use crate::statistics::Statistics;
use henge_base::{Env, Error, Oid, err};
use henge_catalog::{Catalog, GroupName, NameScope, quote_identifier};
use henge_value::{Base, DataType, Styles, Zone};
use std::sync::Arc;

/// A session's settings, for `current_setting` and `pg_settings`.
pub trait Settings: Send + Sync {
    fn get(&self, name: &str) -> Option<String>;
    /// Names and values.
    fn all(&self) -> Vec<(String, String)>;

    /// Makes the numbers of `random()` those that follow from the seed. Without a session, nothing draws any.
    fn set_seed(&self, _seed: u64) {}

    /// The next of those, if there is a seed.
    fn seeded_random(&self) -> Option<u64> {
        None
    }

    fn spill_limits(&self) -> SpillLimits {
        SpillLimits::default()
    }
}

#[derive(Clone, Copy, Default)]
pub struct SpillLimits {
    /// What one operator may hold in memory, if that is less than the query's budget allows.
    pub operator_bytes: Option<u64>,
    /// What one statement's scratch files may take together.
    pub disk_bytes: Option<u64>,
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
    pub styles: Styles,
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
    /// The only group of its family that the statement may read and write.
    pub entity_group: Option<Arc<GroupName>>,
    pub settings: Arc<dyn Settings>,
    pub catalog: Arc<Catalog>,
    pub statistics: Arc<Statistics>,
    pub env: Arc<dyn Env>,
    pub calls: crate::routine::Calls,
}

impl SessionContext {
    /// For text that is stored, which every session must write and read alike.
    pub fn with_default_styles(&self) -> std::borrow::Cow<'_, Self> {
        match self.styles == Styles::default() {
            true => std::borrow::Cow::Borrowed(self),
            false => std::borrow::Cow::Owned(Self { styles: Styles::default(), ..self.clone() }),
        }
    }

    /// For running what an owner has defined in that owner's name. Nothing that it runs can change the role.
    pub fn act_as(&mut self, owner: Oid) {
        (self.role, self.calls.is_definer) = (owner, true);
    }

    /// With its schema only if the search path would not find it.
    pub fn type_name(&self, data_type: DataType) -> String {
        let name = self.catalog.type_name(data_type, Some(self.scope()));
        let is_citext = data_type.base == Base::Citext && data_type.user_type().is_none();
        if is_citext { self.extension_prefix("citext") + &name } else { name }
    }

    /// The same for a cast. There a bare `character` or `bit` would mean a length of one.
    pub fn cast_name(&self, data_type: DataType) -> String {
        match self.type_name(data_type).as_str() {
            name @ ("character" | "character[]") => name.replace("character", "bpchar"),
            name @ ("bit" | "bit[]") => name.replace("bit", "\"bit\""),
            name => name.to_owned(),
        }
    }

    /// The schema of an installed extension and a dot, or nothing if the search path finds its objects.
    pub fn extension_prefix(&self, name: &str) -> String {
        let home = self.catalog.extension(self.database, name).and_then(|it| self.catalog.schema(it.schema));
        let hidden = home.filter(|home| self.catalog.search_schemas(self.scope()).all(|schema| schema.id != home.id));
        hidden.map(|home| format!("{}.", quote_identifier(&home.name))).unwrap_or_default()
    }

    pub fn type_with_oid(&self, oid: Oid) -> Option<DataType> {
        self.catalog.type_with_oid(self.database, oid)
    }

    /// Gives their names to the users' types that an error mentions.
    pub fn name_types(&self, error: Error) -> Error {
        self.catalog.name_types(error, self.scope())
    }

    pub fn reads_past(&self) -> bool {
        self.settings.get("henge.read_at").is_some_and(|moment| !moment.is_empty())
    }

    pub fn past_denied(&self, object: Oid, reason: &str) -> Error {
        let title = self.catalog.title(object);
        err!(INSUFFICIENT_PRIVILEGE, "permission denied for the past of {title}").with_detail(reason)
    }

    pub fn has_search_path(&self, path: &Arc<[String]>) -> bool {
        Arc::ptr_eq(&self.search_path, path) || self.search_path == *path
    }

    pub fn scope(&self) -> NameScope<'_> {
        NameScope { database: self.database, role: self.role, search_path: &self.search_path }
    }
}
