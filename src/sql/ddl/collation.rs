//! CREATE, ALTER and DROP COLLATION, and what they do to the columns, indexes and stored SQL that use a collation.

use super::Editor;
use crate::bind::require_collatable;
use crate::bind::stored::respell_collations;
use crate::collation::{self, DEFAULT};
use crate::parse::{CollationDdl, CollationDefinition, ObjectChange, QualifiedName, parse_flag};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, Collation, NameScope, Object, Privilege};
use henge_catalog::{Table, TypeDefinition, UserType};
use henge_value::DataType;
use std::sync::Arc;

fn may_name_collations(text: &str) -> bool {
    text.contains(" COLLATE ")
}

/// The locale, and whether it is deterministic.
fn read_options(options: &[(String, String)]) -> Result<(Option<String>, bool)> {
    const KNOWN: [&str; 6] = ["locale", "lc_collate", "lc_ctype", "provider", "deterministic", "version"];
    for (place, (name, _)) in options.iter().enumerate() {
        if !KNOWN.contains(&name.as_str()) {
            return Err(err!(SYNTAX_ERROR, "collation attribute \"{name}\" not recognized"));
        } else if options[..place].iter().any(|(earlier, _)| earlier == name) {
            return Err(err!(SYNTAX_ERROR, "conflicting or redundant options"));
        }
    }
    let option = |wanted: &str| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let required =
        |name: Option<_>| name.ok_or_else(|| err!(INVALID_OBJECT_DEFINITION, "parameter \"locale\" must be specified"));
    let deterministic = option("deterministic").map_or(Some(true), parse_flag);
    let deterministic = deterministic.ok_or_else(|| err!(SYNTAX_ERROR, "deterministic requires a Boolean value"))?;

    let locale = match option("provider").unwrap_or("libc").to_lowercase().as_str() {
        "icu" => Some(collation::checked_locale(required(option("locale"))?)?),
        "libc" if deterministic => collation::locale_of_name(required(option("locale").or(option("lc_collate")))?)?,
        "libc" => {
            return Err(err!(FEATURE_NOT_SUPPORTED, "nondeterministic collations not supported with this provider"));
        }
        other => return Err(err!(INVALID_OBJECT_DEFINITION, "unrecognized collation provider: {other}")),
    };
    Ok((locale, deterministic))
}

impl Editor {
    /// Returns the command tag.
    pub fn collation_statement(&mut self, statement: &CollationDdl) -> Result<&'static str> {
        match statement {
            CollationDdl::Create { name, if_not_exists, definition } => {
                self.create_collation(name, *if_not_exists, definition).map(|()| "CREATE COLLATION")
            }
            CollationDdl::Alter(name, change) => self.alter_collation(name, change).map(|()| "ALTER COLLATION"),
            CollationDdl::RefreshVersion(name) => {
                collation::find(name, &self.catalog, self.scope())?;
                self.notice("version has not changed: each index records its own, and REINDEX renews that".into());
                Ok("ALTER COLLATION")
            }
            CollationDdl::Comment(name, text) => {
                self.put_collation(Collation { comment: text.clone(), ..self.owned_collation(name)? });
                Ok("COMMENT")
            }
            CollationDdl::Drop { names, if_exists, cascade } => {
                let earlier = self.catalog.clone();
                for name in names {
                    match self.owned_collation(name) {
                        Ok(dropped) => self.remove_collation(&dropped, &earlier, *cascade)?,
                        Err(error) => {
                            self.excuse(*if_exists && error.code != SqlState::INSUFFICIENT_PRIVILEGE, error)?
                        }
                    }
                }
                Ok("DROP COLLATION")
            }
            CollationDdl::Reindex(kind, name) => self.reindex(kind, name).map(|()| "REINDEX"),
        }
    }

    /// The id of the collation in a COLLATE clause on that type.
    pub fn usable_collation(&self, name: &QualifiedName, data_type: DataType) -> Result<Oid> {
        require_collatable(data_type)?;
        let found = collation::find(name, &self.catalog, self.scope())?;
        if self.catalog.schema(found.schema).is_some() {
            self.catalog.check_privilege(self.role(), found.schema, Privilege::Usage)?;
        }
        Ok(found.id)
    }

    fn owned_collation(&self, name: &QualifiedName) -> Result<Collation> {
        let found = collation::find(name, &self.catalog, self.scope())?;
        if self.catalog.schema(found.schema).is_none() {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: {name} is a built-in collation"));
        }
        if !self.catalog.is_superuser(self.role()) && !self.catalog.has_privileges_of(self.role(), found.owner) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "must be owner of collation {}", found.name));
        }
        Ok(found.clone())
    }

    fn edit_collations(&mut self, change: impl FnOnce(&mut Vec<Collation>)) {
        self.edit(self.scope().database, |object| {
            if let Object::Database(database) = object {
                change(&mut Arc::make_mut(database).collations);
            }
        });
    }

    fn put_collation(&mut self, collation: Collation) {
        self.edit_collations(|all| {
            all.retain(|other| other.id != collation.id);
            all.push(collation);
        });
    }

    fn require_free_collation(&self, schema: Oid, name: &str) -> Result<()> {
        match self.catalog.collations(self.scope().database).iter().any(|it| it.schema == schema && it.name == name) {
            true => Err(err!(DUPLICATE_OBJECT, "collation \"{name}\" already exists")),
            false => Ok(()),
        }
    }

    fn create_collation(
        &mut self,
        name: &QualifiedName,
        if_not_exists: bool,
        given: &CollationDefinition,
    ) -> Result<()> {
        let (schema, name) = self.place_for(name)?;
        let (locale, deterministic) = match given {
            CollationDefinition::Options(options) => read_options(options)?,
            CollationDefinition::From(model) => match collation::find(model, &self.catalog, self.scope())? {
                Collation { id: DEFAULT, .. } => {
                    return Err(err!(INVALID_OBJECT_DEFINITION, "collation \"default\" cannot be copied"));
                }
                model => (model.locale.clone(), model.deterministic),
            },
        };
        if let Err(taken) = self.require_free_collation(schema, name) {
            return self.excuse(if_not_exists, taken);
        }

        let (id, name, owner) = (self.catalog.allocate_id(), name.to_owned(), self.role());
        self.put_collation(Collation { id, schema, name, owner, locale, deterministic, comment: None });
        Ok(())
    }

    fn alter_collation(&mut self, name: &QualifiedName, change: &ObjectChange) -> Result<()> {
        let mut subject = self.owned_collation(name)?;
        match change {
            ObjectChange::Rename(new) => subject.name.clone_from(&new.value),
            ObjectChange::Schema(new) => subject.schema = self.schema_id(&new.value)?,
            ObjectChange::Owner(new) => subject.owner = self.role_to_become(new)?,
        }
        if !matches!(change, ObjectChange::Owner(_)) {
            self.catalog.check_privilege(self.role(), subject.schema, Privilege::Create)?;
            self.require_free_collation(subject.schema, &subject.name)?;
        }
        self.put_collation(subject);
        Ok(())
    }

    /// For the names in stored SQL, which have their schemas.
    fn stored_scope(&self) -> NameScope<'static> {
        NameScope { database: self.scope().database, role: BOOTSTRAP_ROLE, search_path: &[] }
    }

    fn objects_of_database(&self) -> Vec<Oid> {
        let is_near = |id: &Oid| self.catalog.database_of(*id) == Some(self.scope().database);
        self.catalog.objects().map(Object::id).filter(is_near).collect()
    }

    /// Brings stored SQL up to date with the names of collations, and of their schemas.
    pub fn follow_renamed_collations(&mut self) -> Result<()> {
        let (before, scope) = (self.before.clone(), self.stored_scope());
        let is_renamed = |old: &Collation| {
            collation::with_id(&self.catalog, scope.database, old.id).is_some_and(|new| {
                self.catalog.qualified_name(new.schema, &new.name) != before.qualified_name(old.schema, &old.name)
            })
        };
        if !before.collations(scope.database).iter().any(is_renamed) {
            return Ok(());
        }

        let now = self.catalog.clone();
        for id in self.objects_of_database() {
            self.respell_sites(
                id,
                |_, text| may_name_collations(text),
                |tree| drop(respell_collations(tree, &before, scope, &now)),
            )?;
        }
        Ok(())
    }

    pub fn reassign_collations(&mut self, owners: &[Oid], heir: Oid) {
        self.collations_of(owners).into_iter().for_each(|owned| self.put_collation(Collation { owner: heir, ..owned }));
    }

    pub fn remove_collations_of(&mut self, owners: &[Oid], cascade: bool) -> Result<()> {
        let earlier = self.catalog.clone();
        self.collations_of(owners).iter().try_for_each(|owned| self.remove_collation(owned, &earlier, cascade))
    }

    fn collations_of(&self, owners: &[Oid]) -> Vec<Collation> {
        let all = self.catalog.collations(self.scope().database).iter();
        all.filter(|collation| owners.contains(&collation.owner)).cloned().collect()
    }

    /// Drops those whose schemas were in `earlier`, and are gone.
    pub fn remove_stranded_collations(&mut self, earlier: &Catalog, cascade: bool) -> Result<()> {
        for stranded in self.catalog.collations(self.scope().database).to_vec() {
            if self.catalog.schema(stranded.schema).is_none() {
                let schema = format!("schema {}", earlier.schema_name(stranded.schema));
                self.require_cascade(cascade, &schema, &format!("collation {}", stranded.name))?;
                self.remove_collation(&stranded, earlier, cascade)?;
            }
        }
        Ok(())
    }

    /// Drops all that uses the collation, and then the collation.
    fn remove_collation(&mut self, dropped: &Collation, earlier: &Catalog, cascade: bool) -> Result<()> {
        let (subject, scope, catalog) =
            (format!("collation {}", dropped.name), self.stored_scope(), self.catalog.clone());
        self.drops_broken_views |= cascade;
        for id in self.objects_of_database() {
            match self.catalog.object(id).cloned() {
                Some(Object::Table(table)) => self.remove_from_table(&table, dropped.id, &subject, cascade)?,
                Some(Object::UserType(found)) => self.remove_from_type(&found, dropped.id, &subject, cascade)?,
                _ => {}
            }
            self.remove_sites(id, cascade, |site, text| {
                let mut tree = may_name_collations(text).then(|| site.parse(text))?.ok()?;
                respell_collations(&mut tree, earlier, scope, earlier).contains(&dropped.id).then(|| subject.clone())
            })?;
        }
        self.edit_collations(|all| all.retain(|other| other.id != dropped.id));
        self.remove_users_of_types(&catalog, cascade)
    }

    /// Drops the indexes and columns that have the collation.
    fn remove_from_table(&mut self, table: &Table, collation: Oid, subject: &str, cascade: bool) -> Result<()> {
        for index in table.indexes.iter().filter(|it| it.keys.iter().any(|part| part.collation == Some(collation))) {
            self.require_cascade(cascade, subject, &format!("index {}", index.name))?;
            self.remove_index(table.id, index.id, true)?;
        }
        for column in table.visible_columns().iter().filter(|column| column.collation == Some(collation)) {
            self.remove_needy_column(table.id, &column.name, subject, cascade)?;
        }
        Ok(())
    }

    fn remove_from_type(&mut self, original: &UserType, collation: Oid, subject: &str, cascade: bool) -> Result<()> {
        let mut kept = original.clone();
        if let TypeDefinition::Composite(composite) = &mut kept.definition {
            composite.attributes.retain(|attribute| attribute.collation != Some(collation));
        }
        let is_dropped = original.as_domain().is_some_and(|domain| domain.collation == Some(collation));
        if is_dropped || kept != *original {
            self.require_cascade(cascade, subject, &format!("type {}", original.name))?;
            if is_dropped { self.remove_object(original.id)? } else { self.catalog.put(kept) }
        }
        Ok(())
    }
}
