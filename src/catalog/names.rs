//! Finding objects by name, along a search path.

use crate::{Catalog, DATABASE_NAMES, Database, Object, Privilege, ROLE_NAMES, Role, Schema, Sequence, Table, View};
use henge_base::{Oid, Result, err};
use std::borrow::Cow;
use std::sync::Arc;

/// Schemas that every database has. They hold virtual tables, and are not in the catalog.
pub const SYSTEM_SCHEMAS: [&str; 3] = ["pg_catalog", "information_schema", "henge"];

/// Where, and for whom, names are looked up.
#[derive(Clone, Copy, Debug)]
pub struct NameScope<'a> {
    pub database: Oid,
    pub role: Oid,
    /// Schema names, `$user` or `pg_temp`, and then perhaps what [`crate::path_with_temporary_schema`] adds.
    pub search_path: &'a [String],
}

/// Anything named in a schema.
#[derive(Clone, Copy, Debug)]
pub enum Relation<'a> {
    /// A table or a queue.
    Table(&'a Arc<Table>),
    View(&'a Arc<View>),
    Sequence(&'a Arc<Sequence>),
    /// One of the table's indexes, or that of its primary key.
    Index(&'a Arc<Table>, Oid),
}

impl<'a> Relation<'a> {
    pub fn id(self) -> Oid {
        match self {
            Self::Table(table) => table.id,
            Self::View(view) => view.id,
            Self::Sequence(sequence) => sequence.id,
            Self::Index(_, id) => id,
        }
    }

    pub fn schema(self) -> Oid {
        match self {
            Self::Table(table) | Self::Index(table, _) => table.schema,
            Self::View(view) => view.schema,
            Self::Sequence(sequence) => sequence.schema,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Table(table) => &table.name,
            Self::View(view) => &view.name,
            Self::Sequence(sequence) => &sequence.name,
            Self::Index(table, id) => table.index_names().find(|(index, _)| *index == id).map_or("", |(_, name)| name),
        }
    }
}

impl Catalog {
    pub(crate) fn named(&self, parent: Oid, name: &str) -> Option<Oid> {
        self.objects.named(parent, name)
    }

    pub fn database_named(&self, name: &str) -> Option<&Arc<Database>> {
        self.database(self.named(DATABASE_NAMES, name)?)
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Role>> {
        self.role(self.present().named(ROLE_NAMES, name)?)
    }

    /// The role that a client logs in as, once its password has been checked.
    pub fn login_role(&self, name: &str) -> Result<&Arc<Role>> {
        match self.role_named(name) {
            Some(role) if role.login => Ok(role),
            Some(_) => Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{name}\" is not permitted to log in")),
            None => Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{name}\" does not exist")),
        }
    }

    pub fn schema_named(&self, database: Oid, name: &str) -> Option<&Arc<Schema>> {
        self.schema(self.named(database, name)?)
    }

    pub fn relation_named(&self, schema: Oid, name: &str) -> Option<Relation<'_>> {
        self.relation(self.named(schema, name)?)
    }

    pub fn relation(&self, id: Oid) -> Option<Relation<'_>> {
        match self.object(id) {
            Some(Object::Table(table)) => Some(Relation::Table(table)),
            Some(Object::View(view)) => Some(Relation::View(view)),
            Some(Object::Sequence(sequence)) => Some(Relation::Sequence(sequence)),
            Some(_) => None,
            None => Some(Relation::Index(self.table(self.objects.table_of_index(id)?)?, id)),
        }
    }

    /// A schema's relations, indexes included, by name.
    pub fn relations_in(&self, schema: Oid) -> impl Iterator<Item = Relation<'_>> {
        self.objects.children(schema).filter_map(|id| self.relation(id))
    }

    /// The schemas of the search path that exist and that the role may use. No temporary one is among them.
    pub fn search_schemas<'a>(&'a self, scope: NameScope<'_>) -> impl Iterator<Item = &'a Arc<Schema>> {
        scope.search_path.iter().filter_map(move |entry| {
            let name = if entry == "$user" { &self.role(scope.role)?.name } else { entry };
            let schema = self.schema_named(scope.database, name).filter(|schema| schema.session().is_none())?;
            self.has_privilege(scope.role, schema.id, Privilege::Usage).then_some(schema)
        })
    }

    /// Splits a name of up to three parts into its schema, if given, and its last part.
    pub fn split_name<'n>(&self, scope: NameScope<'_>, parts: &[&'n str]) -> Result<(Option<&'n str>, &'n str)> {
        match *parts {
            [name] => Ok((None, name)),
            [schema, name] => Ok((Some(schema), name)),
            [database, schema, name] if self.named(DATABASE_NAMES, database) == Some(scope.database) => {
                Ok((Some(schema), name))
            }
            [_, _, _] => {
                Err(err!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: {}", parts.join(".")))
            }
            _ => Err(err!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", parts.join("."))),
        }
    }

    /// Fails only for a malformed name, or a schema that the role may not use.
    pub fn find_relation(&self, scope: NameScope<'_>, parts: &[&str]) -> Result<Option<Relation<'_>>> {
        match self.split_name(scope, parts)? {
            (None, name) => Ok(self.relation_schemas(scope).find_map(|schema| self.relation_named(schema.id, name))),
            (Some(schema), name) => {
                let Some(schema) = self.schema_in(scope, schema) else { return Ok(None) };
                self.check_usage(scope, schema)?;
                Ok(self.relation_named(schema.id, name))
            }
        }
    }

    pub fn resolve_relation(&self, scope: NameScope<'_>, parts: &[&str]) -> Result<Relation<'_>> {
        self.find_relation(scope, parts)?
            .ok_or_else(|| err!(UNDEFINED_TABLE, "relation \"{}\" does not exist", parts.join(".")))
    }

    /// A table or a queue.
    pub fn resolve_table(&self, scope: NameScope<'_>, parts: &[&str]) -> Result<&Arc<Table>> {
        match self.resolve_relation(scope, parts)? {
            Relation::Table(table) => Ok(table),
            other => Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is not a table", other.name())),
        }
    }

    pub fn resolve_sequence(&self, scope: NameScope<'_>, parts: &[&str]) -> Result<&Arc<Sequence>> {
        match self.resolve_relation(scope, parts)? {
            Relation::Sequence(sequence) => Ok(sequence),
            other => Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", other.name())),
        }
    }

    pub fn schema_name(&self, schema: Oid) -> &str {
        self.schema(schema).map_or("", |schema| &schema.name)
    }

    /// `schema.name`, quoted where SQL needs it.
    pub fn qualified_name(&self, schema: Oid, name: &str) -> String {
        format!("{}.{}", quote_identifier(self.schema_name(schema)), quote_identifier(name))
    }
}

/// The words that PostgreSQL never takes for a column's name unless they are quoted.
pub const RESERVED_WORDS: &str = "all analyse analyze and any array as asc asymmetric authorization binary both case cast \
    check collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except \
    false fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull \
    join lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order \
    outer overlaps placing primary references returning right select session_user similar some symmetric table \
    tablesample then to trailing true union unique user using variadic verbose when where window with";

/// The name as SQL must spell it.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && !RESERVED_WORDS.split(' ').any(|word| word == name);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}
