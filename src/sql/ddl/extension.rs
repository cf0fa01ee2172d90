//! CREATE, ALTER and DROP EXTENSION.

use super::Editor;
use crate::functions::extensions::{AVAILABLE, Available, PREINSTALLED, preinstalled};
use crate::parse::ExtensionStatement;
use crate::system::PG_CATALOG;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Catalog, Extension, Object, Privilege};
use std::sync::Arc;

fn available(name: &str, version: Option<&str>) -> Result<&'static Available> {
    let Some(found) = Available::named(name) else {
        let names = Vec::from_iter(AVAILABLE.iter().map(|extension| extension.name)).join(", ");
        return Err(
            Error::unsupported(format_args!("extension \"{name}\"")).with_hint(format!("These are built in: {names}."))
        );
    };
    match version.filter(|version| *version != found.version) {
        Some(other) => Err(err!(INVALID_PARAMETER_VALUE, "extension \"{name}\" has no version \"{other}\"")
            .with_hint(format!("Its version is {}.", found.version))),
        None => Ok(found),
    }
}

impl Editor {
    /// Returns the command tag.
    pub fn extension_statement(&mut self, statement: &ExtensionStatement) -> Result<&'static str> {
        match statement {
            ExtensionStatement::Create { name, if_not_exists, schema, version } => {
                self.create_extension(available(name, version.as_deref())?, *if_not_exists, schema.as_deref())?;
                Ok("CREATE EXTENSION")
            }
            ExtensionStatement::Drop { names, if_exists, cascade } => {
                self.drop_extensions(names, *if_exists, *cascade).map(|()| "DROP EXTENSION")
            }
            ExtensionStatement::Update { name, version } => {
                self.owned_extension(name)?;
                let version = available(name, version.as_deref())?.version;
                self.notice(format!("version \"{version}\" of extension \"{name}\" is already installed"));
                Ok("ALTER EXTENSION")
            }
            ExtensionStatement::SetSchema { name, .. } if name == PREINSTALLED => {
                Err(err!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" does not support SET SCHEMA"))
            }
            ExtensionStatement::SetSchema { name, schema } => {
                let extension = self.owned_extension(name)?;
                self.put_extension(Extension { schema: self.schema_for_extension(Some(schema))?, ..extension });
                Ok("ALTER EXTENSION")
            }
            ExtensionStatement::Comment { name, text } => {
                self.put_extension(Extension { comment: text.clone(), ..self.owned_extension(name)? });
                Ok("COMMENT")
            }
        }
    }

    fn installed(&self, name: &str) -> Option<Extension> {
        let stored = self.catalog.extension(self.scope().database, name).cloned();
        stored.or_else(|| (name == PREINSTALLED).then(preinstalled))
    }

    fn owned_extension(&self, name: &str) -> Result<Extension> {
        let found =
            self.installed(name).ok_or_else(|| err!(UNDEFINED_OBJECT, "extension \"{name}\" does not exist"))?;
        let has_its_role =
            self.catalog.is_superuser(self.role()) || self.catalog.has_privileges_of(self.role(), found.owner);
        if !has_its_role && !self.catalog.owns(self.role(), self.scope().database) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "must be owner of extension {name}"));
        }
        Ok(found)
    }

    fn edit_extensions(&mut self, change: impl FnOnce(&mut Vec<Extension>)) {
        self.edit(self.scope().database, |object| {
            if let Object::Database(database) = object {
                change(&mut Arc::make_mut(database).extensions);
            }
        });
    }

    fn put_extension(&mut self, extension: Extension) {
        self.edit_extensions(|all| {
            all.retain(|other| other.id != extension.id);
            all.push(extension);
        });
    }

    fn schema_for_extension(&self, name: Option<&str>) -> Result<Oid> {
        match name {
            Some("pg_catalog") => Ok(PG_CATALOG),
            Some(name) => self.schema_id(name),
            None => {
                let first = self.catalog.search_schemas(self.scope()).next().map(|schema| schema.id);
                first.ok_or_else(|| err!(INVALID_SCHEMA_NAME, "no schema has been selected to create in"))
            }
        }
    }

    /// All are trusted, in PostgreSQL's sense: whoever may create schemas may install them.
    fn create_extension(&mut self, available: &Available, if_not_exists: bool, schema: Option<&str>) -> Result<()> {
        let name = available.name;
        if self.installed(name).is_some() {
            return self.excuse(if_not_exists, err!(DUPLICATE_OBJECT, "extension \"{name}\" already exists"));
        }
        self.catalog.check_privilege(self.role(), self.scope().database, Privilege::Create)?;

        let (schema, id, owner) = (self.schema_for_extension(schema)?, self.catalog.allocate_id(), self.role());
        self.put_extension(Extension {
            id,
            name: name.to_owned(),
            schema,
            owner,
            comment: Some(available.comment.to_owned()),
        });
        Ok(())
    }

    fn drop_extensions(&mut self, names: &[String], if_exists: bool, cascade: bool) -> Result<()> {
        let earlier = self.catalog.clone();
        for name in names {
            match self.owned_extension(name) {
                Ok(_) if name == PREINSTALLED => return Err(Error::unsupported(format_args!("dropping {name}"))),
                Ok(extension) => self.edit_extensions(|all| all.retain(|other| other.id != extension.id)),
                Err(error) => self.excuse(if_exists && self.installed(name).is_none(), error)?,
            }
        }
        self.remove_users_of_types(&earlier, cascade)
    }

    /// Drops those whose schemas were in `earlier`, and are gone.
    pub fn remove_stranded_extensions(&mut self, earlier: &Catalog, cascade: bool) -> Result<()> {
        for extension in self.catalog.extensions(self.scope().database).to_vec() {
            if let Some(schema) = earlier.schema(extension.schema).filter(|it| self.catalog.schema(it.id).is_none()) {
                self.require_cascade(
                    cascade,
                    &format!("schema {}", schema.name),
                    &format!("extension {}", extension.name),
                )?;
                self.edit_extensions(|all| all.retain(|other| other.id != extension.id));
            }
        }
        Ok(())
    }
}
