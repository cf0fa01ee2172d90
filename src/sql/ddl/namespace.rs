//! CREATE DATABASE and CREATE SCHEMA.

use super::Editor;
use crate::parse::{CreateSchema, Ddl, Identifier};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{Database, Privilege, SYSTEM_SCHEMAS, Schema};
use std::sync::Arc;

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

    pub fn create_database(&mut self, name: &Identifier, options: &[(String, String)]) -> Result<()> {
        if !self.catalog.role(self.role()).is_some_and(|role| role.superuser || role.create_database) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to create database"));
        }
        self.require_free_database(&name.value)?;
        let mut owner = self.role();
        for (option, value) in options {
            match (option.as_str(), value.to_lowercase().replace('-', "").as_str()) {
                ("owner", _) => owner = self.role_to_become(&Identifier::new(value))?,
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

    pub fn create_schema(&mut self, declared: &CreateSchema) -> Result<()> {
        let database = self.scope().database;
        self.catalog.check_privilege(self.role(), database, Privilege::Create)?;
        let owner = declared.owner.as_ref().map_or(Ok(self.role()), |owner| self.role_to_become(owner))?;
        let name = declared.name.as_ref().map(|name| &name.value).or(self.catalog.role(owner).map(|role| &role.name));
        let name = name.cloned().unwrap_or_default();
        if let Err(taken) = self.require_free_schema(&name) {
            return self.excuse(declared.if_not_exists && !name.starts_with("pg_"), taken);
        }

        let id = self.catalog.allocate_id();
        self.catalog.put(Schema { id, database, name: name.clone(), owner, grants: Vec::new(), comment: None });
        self.create_elements(name, owner, &declared.elements)
    }

    /// They are made within the schema, and as its owner.
    fn create_elements(&mut self, schema: String, owner: Oid, elements: &[Ddl]) -> Result<()> {
        let outer = self.context.session.clone();
        let session = Arc::make_mut(&mut self.context.session);
        session.search_path = [schema].into_iter().chain(outer.search_path.iter().cloned()).collect();
        session.role = owner;
        elements.iter().try_for_each(|element| super::edit(self, element).map(drop))?;
        self.context.session = outer;

        let mut made =
            self.catalog.touched_since(&self.before).into_iter().filter(|id| self.before.object(*id).is_none());
        match made.any(|id| self.catalog.is_temporary(id)) {
            true => Err(err!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema")),
            false => Ok(()),
        }
    }
}
