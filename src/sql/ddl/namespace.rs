//! CREATE DATABASE and CREATE SCHEMA.

use super::Editor;
use super::editor::simple_name;
use henge_base::{Error, Result, SqlState, err};
use henge_catalog::{Database, Privilege, SYSTEM_SCHEMAS, Schema};
use sqlparser::ast::{Ident, SchemaName};

/// The locale that the options of CREATE DATABASE ask for.
fn default_locale(options: &[(String, String)]) -> Result<Option<String>> {
    let option = |wanted: &str| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    if !option("locale_provider").is_some_and(|provider| provider.eq_ignore_ascii_case("icu")) {
        if option("icu_locale").is_some() {
            return Err(err!(
                INVALID_OBJECT_DEFINITION,
                "ICU locale cannot be specified unless locale provider is ICU"
            ));
        }
        return option("lc_collate").or(option("locale")).map_or(Ok(None), crate::collation::locale_of_name);
    }
    let name = option("icu_locale").or(option("locale"));
    crate::collation::checked_locale(name.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "ICU locale must be specified"))?)
        .map(Some)
}

impl Editor {
    pub fn require_free_database(&self, name: &str) -> Result<()> {
        match self.catalog.database_named(name) {
            Some(_) => Err(err!(DUPLICATE_DATABASE, "database \"{name}\" already exists")),
            None => Ok(()),
        }
    }

    pub fn require_free_schema(&self, name: &str) -> Result<()> {
        if name.starts_with("pg_") {
            return Err(err!(RESERVED_NAME, "unacceptable schema name \"{name}\"")
                .with_detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        if SYSTEM_SCHEMAS.contains(&name) || self.catalog.schema_named(self.scope().database, name).is_some() {
            return Err(err!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists"));
        }
        Ok(())
    }

    pub fn create_database(&mut self, name: &Ident, options: &[(String, String)]) -> Result<()> {
        if !self.catalog.role(self.role()).is_some_and(|role| role.superuser || role.create_database) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to create database"));
        }
        self.require_free_database(&name.value)?;
        let mut owner = self.role();
        for (option, value) in options {
            match (option.as_str(), value.to_lowercase().replace('-', "").as_str()) {
                ("owner", _) => owner = self.role_to_become(&Ident::new(value))?,
                // A new database is always empty.
                ("template", "template0" | "template1" | "default") | ("encoding", "utf8" | "unicode" | "default") => {}
                // Letters have the same cases in every locale.
                ("locale_provider", "libc" | "icu") | ("lc_ctype", _) => {}
                ("locale" | "lc_collate" | "icu_locale", _) => {}
                _ => return Err(Error::unsupported(format_args!("CREATE DATABASE with {option} = {value}"))),
            }
        }
        let locale = match default_locale(options) {
            // A dump names the locale of the server that it came from, and should load all the same.
            Err(unknown) if unknown.code == SqlState::INVALID_PARAMETER_VALUE => {
                self.notice(format!("text sorts by its bytes: {}", unknown.message));
                None
            }
            found => found?,
        };
        let (database, schema) = (self.catalog.allocate_id(), self.catalog.allocate_id());
        self.catalog.put(Database { locale, ..Database::new(database, &name.value, owner) });
        self.catalog.put(Schema::public(schema, database, owner));
        Ok(())
    }

    pub fn create_schema(&mut self, declared: &SchemaName, if_not_exists: bool) -> Result<()> {
        let database = self.scope().database;
        self.catalog.check_privilege(self.role(), database, Privilege::Create)?;
        let (name, owner) = match declared {
            SchemaName::Simple(name) => (simple_name(name)?.to_owned(), self.role()),
            SchemaName::NamedAuthorization(name, owner) => (simple_name(name)?.to_owned(), self.role_to_become(owner)?),
            SchemaName::UnnamedAuthorization(owner) => (self.find_role(owner)?.name, self.role_to_become(owner)?),
        };
        if let Err(taken) = self.require_free_schema(&name) {
            return self.excuse(if_not_exists && !name.starts_with("pg_"), taken);
        }
        let id = self.catalog.allocate_id();
        self.catalog.put(Schema { id, database, name, owner, grants: Vec::new(), comment: None });
        Ok(())
    }
}
