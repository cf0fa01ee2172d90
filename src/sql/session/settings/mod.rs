//! A session's settings. They are immutable values, so that a rollback only puts an older one back.

mod definitions;
mod entity_group;

pub use definitions::describe_setting;

use crate::context::SpillLimits;
use crate::parse::parse_name;
use crate::tenant;
use definitions::{DEFINITIONS, Definition, find, parse_size, parse_timeout};
use entity_group::GroupChoice;
use henge_base::{Oid, Result, Timestamp, err};
use henge_catalog::{Catalog, Database, PUBLIC, Role, quote_identifier};
use henge_entity::ReadMode;
use henge_value::{DataType, IntervalStyle, Styles, TextContext, Value, Zone, datetime};
use imbl::OrdMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// Begins what `pg_export_snapshot` gives. The rest is a timestamp, which is finer than a microsecond.
pub const SNAPSHOT_PREFIX: &str = "snapshot-";
const SETTINGS_MAX: usize = 1000;
const SETTING_BYTES_MAX: usize = 64 << 10;

/// Every setting at one moment. Those that each statement needs are kept parsed as well.
#[derive(Clone)]
pub struct Values {
    texts: OrdMap<String, String>,
    /// The names of the application's own settings. All of a session's values share them, since such a setting stays,
    /// as an empty string, when its value is rolled back or reset.
    custom_names: Arc<parking_lot::Mutex<BTreeSet<String>>>,
    /// The role that logged in, which bounds what the session may become.
    login_role: Oid,
    pub session_role: Oid,
    pub role: Oid,
    pub zone: Zone,
    pub styles: Styles,
    pub search_path: Arc<[String]>,
    pub read_mode: ReadMode,
    pub read_at: Option<Timestamp>,
    pub group_choice: GroupChoice,
    /// The session's, in which the root of an entity group is looked up.
    database: Oid,
    pub read_only: bool,
    /// Whether the transaction's level is READ COMMITTED, or READ UNCOMMITTED, which is the same.
    pub read_committed: bool,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub abandoned_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    spill_limits: SpillLimits,
    /// The lowest `temp_file_limit` that is stored for the role or the database. Only a superuser may go above it.
    disk_bytes_max: Option<u64>,
}

impl TextContext for Values {
    fn zone(&self) -> &Zone {
        &self.zone
    }
}

impl Values {
    pub fn new(role: Oid, sessions_max: usize, catalog: &Catalog) -> Self {
        let mut values = Self {
            texts: OrdMap::unit("max_connections".to_owned(), sessions_max.to_string()),
            custom_names: Arc::default(),
            login_role: role,
            session_role: role,
            role,
            zone: Zone::default(),
            styles: Styles::default(),
            search_path: ["$user".to_owned(), "public".to_owned()].into(),
            read_mode: ReadMode::Current,
            read_at: None,
            group_choice: GroupChoice::default(),
            database: 0,
            read_only: false,
            read_committed: false,
            statement_timeout: None,
            lock_timeout: None,
            abandoned_timeout: find("henge.abandoned_transaction_timeout").and_then(|it| parse_timeout(it.default)),
            idle_in_transaction_timeout: None,
            idle_timeout: None,
            spill_limits: SpillLimits::default(),
            disk_bytes_max: None,
        };
        values.authorize(role, catalog);
        values
    }

    /// Takes on what ALTER DATABASE and ALTER ROLE have set, with the most specific last.
    pub fn apply_stored(&mut self, role: &Role, database: &Database, catalog: &Catalog) {
        self.database = database.id;
        let lists = [database.settings.get(&PUBLIC), Some(&role.settings), database.settings.get(&role.id)];
        for (name, text) in lists.into_iter().flatten().flatten() {
            // A value may name a role that has gone since. That must not lock anyone out.
            if let Err(error) = self.set(name, text, catalog) {
                tracing::warn!(role = role.name, name, error = error.message, "a stored setting was not applied");
            }
            self.disk_bytes_max = self.spill_limits.disk_bytes;
        }
    }

    /// The setting's own spelling of its name, and its value.
    pub fn get<'a: 'n, 'n>(&'a self, name: &'n str) -> Option<(&'n str, &'a str)> {
        let Some(definition) = find(name) else {
            let key = name.to_lowercase();
            let given = self.texts.get_key_value(&key).map(|(name, text)| (name.as_str(), text.as_str()));
            return given.or_else(|| self.custom_names.lock().contains(&key).then_some((name, "")));
        };
        let inherited = || self.texts.get(&format!("default_{}", definition.name));
        let text = self.texts.get(definition.name).or_else(|| name.starts_with("transaction_").then(inherited)?);
        Some((definition.name, text.map_or(definition.default, String::as_str)))
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).map_or("", |(_, text)| text)
    }

    pub fn all(&self) -> Vec<(String, String)> {
        let mut all: Vec<_> =
            DEFINITIONS.iter().map(|it| (it.name.to_owned(), self.text(it.name).to_owned())).collect();
        all.sort_by_key(|(name, _)| name.to_lowercase());
        all
    }

    pub fn set(&mut self, name: &str, text: &str, catalog: &Catalog) -> Result<()> {
        if text.len() > SETTING_BYTES_MAX || name.len() > SETTING_BYTES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a setting's name or value may take {SETTING_BYTES_MAX} bytes"));
        }
        let Some(definition) = find(name) else {
            let name = name.to_lowercase();
            if !name.contains('.') || name.starts_with("henge.") {
                return Err(unknown(&name));
            }
            let is_honoured = match name.as_str() {
                "plpgsql.extra_errors" => ["", "none"].contains(&text),
                "plpgsql.variable_conflict" => ["", "error"].contains(&text),
                _ => true,
            };
            if !is_honoured {
                return Err(err!(FEATURE_NOT_SUPPORTED, "{name} = '{text}' is not supported"));
            }
            let mut custom_names = self.custom_names.lock();
            if custom_names.len() >= SETTINGS_MAX && !custom_names.contains(&name) {
                return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a session may name {SETTINGS_MAX} settings of its own"));
            }
            custom_names.insert(name.clone());
            self.texts.insert(name, text.to_owned());
            return Ok(());
        };
        let text = self.interpret(definition, definition.normalize(text)?, catalog)?;
        self.texts.insert(definition.name.to_owned(), text);
        if definition.name.ends_with("read_only") {
            self.read_only = self.text("transaction_read_only") == "on";
        } else if definition.name.ends_with("isolation") {
            self.read_committed = self.text("transaction_isolation").starts_with("read ");
        }
        Ok(())
    }

    /// Updates the parsed form, and returns the text to show.
    fn interpret(&mut self, definition: &Definition, text: String, catalog: &Catalog) -> Result<String> {
        let timeout = parse_timeout(&text).filter(|timeout| !timeout.is_zero());
        match definition.name {
            "statement_timeout" => self.statement_timeout = timeout,
            "lock_timeout" => self.lock_timeout = timeout,
            "henge.abandoned_transaction_timeout" => self.abandoned_timeout = timeout,
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout = timeout,
            "idle_session_timeout" => self.idle_timeout = timeout,
            "henge.spill_after" => self.spill_limits.operator_bytes = parse_size(&text).flatten(),
            "temp_file_limit" => {
                let limit = parse_size(&text).flatten();
                let is_raised = limit.unwrap_or(u64::MAX) > self.disk_bytes_max.unwrap_or(u64::MAX);
                if is_raised && !catalog.is_superuser(self.role) {
                    return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to raise \"temp_file_limit\""));
                }
                self.spill_limits.disk_bytes = limit;
            }
            "search_path" => self.search_path = parse_search_path(&text).ok_or_else(|| definition.invalid(&text))?,
            "TimeZone" => {
                self.zone = Zone::parse(&text)?;
                return Ok(self.zone.name().to_owned());
            }
            "DateStyle" => return self.styles.set_date_style(&text).ok_or_else(|| definition.invalid(&text)),
            "IntervalStyle" => {
                let name = text.to_lowercase();
                self.styles.interval = IntervalStyle::named(&name).ok_or_else(|| definition.invalid(&text))?;
                return Ok(name);
            }
            "bytea_output" => self.styles.escapes_bytes = text == "escape",
            "extra_float_digits" => {
                let extra = text.trim().parse::<i8>().ok().filter(|extra| (-15..=3).contains(extra));
                let extra = extra.ok_or_else(|| definition.invalid(&text).with_hint("Give a number from -15 to 3."))?;
                self.styles.extra_float_digits = (extra <= 0).then_some(extra);
                return Ok(extra.to_string());
            }
            "henge.read_mode" => {
                self.read_mode = match text.as_str() {
                    "snapshot" => ReadMode::Snapshot,
                    "inconsistent" => ReadMode::Inconsistent,
                    _ => ReadMode::Current,
                }
            }
            tenant::SETTING => return self.choose_group(text, catalog),
            "henge.read_at" if text.is_empty() => self.read_at = None,
            "henge.read_at" if text.starts_with(SNAPSHOT_PREFIX) => {
                let exact = text[SNAPSHOT_PREFIX.len()..].parse().map_err(|_| definition.invalid(&text))?;
                self.read_at = Some(Timestamp(exact));
            }
            "henge.read_at" => {
                let moment = Value::parse_text(&text, DataType::TIMESTAMPTZ, self)?;
                self.read_at = Some(Timestamp::from_unix_micros(datetime::to_unix_micros(moment.as_micros()?)));
                return Ok(moment.to_text(DataType::TIMESTAMPTZ, self));
            }
            "role" => {
                let role = if text == "none" { self.session_role } else { role_named(catalog, &text)? };
                if !catalog.may_become(self.session_role, role) {
                    return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{text}\""));
                }
                self.become_role(role, catalog);
            }
            "session_authorization" => {
                let role = role_named(catalog, &text)?;
                if role != self.login_role && !catalog.is_superuser(self.login_role) {
                    return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization"));
                }
                self.authorize(role, catalog);
            }
            _ => {}
        }
        Ok(text)
    }

    fn authorize(&mut self, role: Oid, catalog: &Catalog) {
        self.session_role = role;
        self.texts.remove("role");
        let name = catalog.role(role).map_or("", |role| &role.name);
        self.texts.insert("session_authorization".to_owned(), name.to_owned());
        self.become_role(role, catalog);
    }

    fn become_role(&mut self, role: Oid, catalog: &Catalog) {
        self.role = role;
        self.show_group(catalog);
        self.texts.insert("is_superuser".to_owned(), if catalog.is_superuser(role) { "on" } else { "off" }.to_owned());
    }
}

pub fn unknown(name: &str) -> henge_base::Error {
    err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

fn role_named(catalog: &Catalog, name: &str) -> Result<Oid> {
    let role = catalog.role_named(name).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "role \"{name}\" does not exist"));
    Ok(role?.id)
}

fn parse_search_path(text: &str) -> Option<Arc<[String]>> {
    let mut quoted = false;
    let entries = text.split(|character| {
        quoted ^= character == '"';
        character == ',' && !quoted
    });
    let names = entries.map(str::trim).filter(|entry| !matches!(*entry, "" | "\"\""));
    names
        .map(|name| if name.starts_with('"') { parse_name(name).ok()?.pop() } else { Some(name.to_lowercase()) })
        .collect()
}

/// The text that SET's list of values stands for.
pub fn join_values(name: &str, values: &[String]) -> Result<String> {
    match (name, values) {
        ("search_path", _) => Ok(values.iter().map(|value| quote_identifier(value)).collect::<Vec<_>>().join(", ")),
        ("datestyle", _) | (_, [_]) => Ok(values.join(", ")),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument")),
    }
}

/// The settings within a transaction. A savepoint keeps a copy.
#[derive(Clone)]
pub struct Uncommitted {
    /// What the session keeps if the transaction commits: `current` without SET LOCAL.
    lasting: Arc<Values>,
    current: Arc<Values>,
}

pub struct Settings {
    /// What RESET returns to.
    initial: Arc<Values>,
    committed: Arc<Values>,
    pub uncommitted: Option<Uncommitted>,
    /// Whether the transaction has run a statement on data, after which its isolation level cannot change.
    pub has_queried: bool,
    /// Counts the calls of `set_config`, and the SET commands of routines.
    pub made_within_statements: u64,
    /// The state of `random()`, once `setseed` has been called. No rollback takes it back.
    seed: Option<u64>,
}

impl Settings {
    pub fn new(initial: Values) -> Self {
        let initial = Arc::new(initial);
        Self {
            committed: initial.clone(),
            initial,
            uncommitted: None,
            has_queried: false,
            made_within_statements: 0,
            seed: None,
        }
    }

    pub fn current(&self) -> &Arc<Values> {
        self.uncommitted.as_ref().map_or(&self.committed, |uncommitted| &uncommitted.current)
    }

    pub fn lasting(&self) -> &Values {
        self.uncommitted.as_ref().map_or(&self.committed, |uncommitted| &uncommitted.lasting)
    }

    /// With no text, resets the setting.
    pub fn set(&mut self, name: &str, text: Option<&str>, local: bool, catalog: &Catalog) -> Result<()> {
        if text.is_none() && name.eq_ignore_ascii_case(tenant::SETTING) {
            return self.reset_group(local, catalog);
        }
        let initial = self.initial.clone();
        let text = text.unwrap_or_else(|| initial.text(name));
        let local = local || find(name).is_some_and(|definition| definition.name.starts_with("transaction_"));
        if self.has_queried
            && name.eq_ignore_ascii_case("transaction_isolation")
            && !text.eq_ignore_ascii_case(self.current().text("transaction_isolation"))
        {
            return Err(err!(
                ACTIVE_SQL_TRANSACTION,
                "SET TRANSACTION ISOLATION LEVEL must be called before any query"
            ));
        }
        if name.eq_ignore_ascii_case("default_transaction_isolation") {
            self.keep_level(catalog)?;
        }
        self.change(local, |values| values.set(name, text, catalog))
    }

    /// The same for `set_config` or a routine's SET, of which the running statement must learn.
    pub fn set_within_statement(
        &mut self,
        name: &str,
        text: Option<&str>,
        local: bool,
        catalog: &Catalog,
    ) -> Result<()> {
        self.made_within_statements += 1;
        self.set(name, text, local, catalog)
    }

    /// Before the default level changes: a transaction that has run at the old one stays there.
    fn keep_level(&mut self, catalog: &Catalog) -> Result<()> {
        if !self.has_queried {
            return Ok(());
        }
        let level = self.current().text("transaction_isolation").to_owned();
        self.change(true, |values| values.set("transaction_isolation", &level, catalog))
    }

    /// Keeps the role and the transaction's modes, as PostgreSQL does.
    pub fn reset_all(&mut self, catalog: &Catalog) -> Result<()> {
        let initial = self.initial.clone();
        if Arc::ptr_eq(self.current(), &initial) {
            return Ok(());
        }
        self.keep_level(catalog)?;
        self.change(false, |values| {
            let old = std::mem::replace(values, Values::clone(&initial));
            let kept = ["session_authorization", "role", "transaction_isolation", "transaction_read_only"];
            kept.iter().try_for_each(|name| old.texts.get(*name).map_or(Ok(()), |text| values.set(name, text, catalog)))
        })
    }

    pub fn discard(&mut self) {
        (self.committed, self.uncommitted) = (self.initial.clone(), None);
    }

    fn change(&mut self, local: bool, edit: impl Fn(&mut Values) -> Result<()>) -> Result<()> {
        let unchanged = || Uncommitted { lasting: self.committed.clone(), current: self.committed.clone() };
        let mut changed = self.uncommitted.clone().unwrap_or_else(unchanged);
        edit(Arc::make_mut(&mut changed.current))?;
        if !local {
            edit(Arc::make_mut(&mut changed.lasting))?;
        }
        self.uncommitted = Some(changed);
        Ok(())
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.has_queried = false;
        if let Some(uncommitted) = self.uncommitted.take().filter(|_| committed) {
            self.committed = uncommitted.lasting;
        }
    }
}

impl crate::functions::Settings for parking_lot::Mutex<Settings> {
    fn get(&self, name: &str) -> Option<String> {
        self.lock().current().get(name).map(|(_, text)| text.to_owned())
    }

    fn all(&self) -> Vec<(String, String)> {
        self.lock().current().all()
    }

    fn set_seed(&self, seed: u64) {
        self.lock().seed = Some(seed);
    }

    fn seeded_random(&self) -> Option<u64> {
        let mut settings = self.lock();
        let state = settings.seed.as_mut()?;
        *state = state.wrapping_add(1);
        Some(xxhash_rust::xxh3::xxh3_64(&state.to_le_bytes()))
    }

    fn spill_limits(&self) -> SpillLimits {
        self.lock().current().spill_limits
    }
}
