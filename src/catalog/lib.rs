//! The catalog: every database, schema, table, view, sequence and role, as one immutable value.
//!
//! A clone shares all its structure, so DDL edits a private copy and publishes it at commit. Each object is
//! stored on its own, as versioned JSON. A table holds its indexes and constraints and knows the tables that
//! refer to it, so work planned on a table stays right for as long as that object, and their foreign keys to it, are
//! unchanged.
//!
//! Beside it are the layouts that turn its objects into keys and values: [`rows`], [`queue`] and [`sequence`].

mod collations;
mod extensions;
mod governed;
mod group_name;
mod id_map;
mod merge;
mod names;
mod object_set;
mod objects;
mod password;
mod placement;
mod privileges;
pub mod queue;
mod routine;
mod row_security;
pub mod rows;
mod search;
pub mod sequence;
mod stored;
mod table;
mod temporary;
mod topics;
mod trigger;
mod types;
mod versioned;
mod views;

pub use collations::Collation;
pub use extensions::Extension;
pub use group_name::GroupName;
pub use merge::SHARED_PART;
pub use names::{NameScope, RESERVED_WORDS, Relation, SYSTEM_SCHEMAS, quote_identifier};
pub use object_set::Lookups;
pub use objects::{Database, Object, Role, Schema, Sequence, View, ViewColumn};
pub use password::ScramVerifier;
pub use placement::{Awaited, HIDDEN_GROUP, Placement, TrackedKey, is_group_column};
pub use privileges::{DefaultPrivileges, DefaultsFor, Grant, PUBLIC, Privilege};
pub use routine::*;
pub use row_security::{Policy, RowSecurity};
pub use table::*;
pub use temporary::{OWN_TEMPORARY_SCHEMA, path_with_temporary_schema, temporary_schema_name};
pub use trigger::{Trigger, TriggerEvent, TriggerState, TriggerTiming};
pub use types::{CompositeDefinition, DomainCheck, DomainDefinition, TypeAttribute, TypeDefinition, UserType};
pub use versioned::TxnCatalog;
pub use views::{CheckOption, Materialized, ViewOptions};

use henge_base::Oid;
pub use henge_storage::reserved::FIRST_USER_OID;
use object_set::{Entry, ObjectSet};
use std::collections::BTreeSet;
use std::sync::Arc;
use topics::Topic;

/// The role, database and schema that a new cluster has.
pub const BOOTSTRAP_ROLE: Oid = 10;
pub const BOOTSTRAP_DATABASE: Oid = 5;
pub const BOOTSTRAP_SCHEMA: Oid = 2200;

/// The database `postgres`, to which tools connect in order to create or list the others, and its schema.
const TOOLS_DATABASE: Oid = 6;
const TOOLS_SCHEMA: Oid = 2201;

/// The parents under which databases and roles are named.
const DATABASE_NAMES: Oid = 0;
const ROLE_NAMES: Oid = 1;

/// An immutable version of every database, schema, table, role and so on.
#[derive(Clone, Debug)]
pub struct Catalog {
    objects: ObjectSet,
    header: Arc<stored::Header>,
    draft: merge::Draft,
    /// Set on a copy from which a system table is to give only some of its rows.
    listed: Option<Arc<BTreeSet<Oid>>>,
    /// Set on the copy of an earlier catalog that a statement plans with.
    governor: Option<governed::Governor>,
    /// A cache, which the copies of a catalog share.
    hints: Arc<rows::locate::GroupHints>,
}

/// The catalog of a new cluster.
impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self::empty();
        let plain = Role::new(BOOTSTRAP_ROLE, "henge");
        catalog.put(Role { superuser: true, login: true, create_database: true, create_role: true, ..plain });
        catalog.put(Database::new(BOOTSTRAP_DATABASE, "henge", BOOTSTRAP_ROLE));
        catalog.put(Schema::public(BOOTSTRAP_SCHEMA, BOOTSTRAP_DATABASE, BOOTSTRAP_ROLE));
        catalog.put(Database::new(TOOLS_DATABASE, "postgres", BOOTSTRAP_ROLE));
        catalog.put(Schema::public(TOOLS_SCHEMA, TOOLS_DATABASE, BOOTSTRAP_ROLE));
        catalog
    }
}

macro_rules! accessors {
    ($($one:ident, $all:ident: $kind:ident;)*) => {$(
        pub fn $one(&self, id: Oid) -> Option<&Arc<$kind>> {
            match self.objects.get(id)? {
                Object::$kind(found) => Some(found),
                _ => None,
            }
        }

        /// Those of the whole cluster, oldest first.
        pub fn $all(&self) -> impl Iterator<Item = &Arc<$kind>> {
            self.objects.about(Topic::kind(stringify!($kind))).filter_map(|object| match object {
                Object::$kind(found) => Some(found),
                _ => None,
            })
        }
    )*};
}

impl Catalog {
    fn empty() -> Self {
        Self {
            objects: ObjectSet::default(),
            draft: Default::default(),
            listed: None,
            header: Default::default(),
            governor: None,
            hints: Arc::default(),
        }
    }

    accessors! {
        database, databases: Database;
        schema, schemas: Schema;
        table, tables: Table;
        view, views: View;
        sequence, sequences: Sequence;
        routine, routines: Routine;
        user_type, user_types: UserType;
    }

    pub fn object(&self, id: Oid) -> Option<&Object> {
        self.objects.get(id)
    }

    /// Those of the whole cluster. A statement about a few finds them through the methods of `search` instead.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// Any index but a primary key's.
    pub fn index(&self, id: Oid) -> Option<&Index> {
        self.table(self.objects.table_of_index(id)?)?.index(id)
    }

    /// The database that an object lies in, or is.
    pub fn database_of(&self, id: Oid) -> Option<Oid> {
        match self.object(self.objects.table_of_index(id).unwrap_or(id))? {
            Object::Database(database) => Some(database.id),
            Object::Role(_) => None,
            other => self.database_of(other.parent()),
        }
    }

    /// The root of the entity groups that hold the table's rows: the table itself, unless it is a child.
    pub fn root_of<'a>(&'a self, table: &'a Table) -> &'a Table {
        table.root.and_then(|root| self.table(root)).map_or(table, |root| root)
    }

    /// Every foreign key that points at the table, with the table that has it.
    pub fn references_to<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = Reference<'a>> {
        let referrers = table.referenced_by.iter().filter_map(|id| self.table(*id));
        referrers.flat_map(|referrer| referrer.references()).filter(|reference| reference.key.parent == table.id)
    }

    /// Whether the object, or for an index its table, is the same in the other catalog, as are the types that it uses.
    pub fn same_object(&self, other: &Self, object: Oid) -> bool {
        let holder = |catalog: &Self| catalog.objects.table_of_index(object).unwrap_or(object);
        self.object(holder(self)) == other.object(holder(other))
            && self.type_of(holder(self)).is_none_or(|data_type| self.same_type(other, data_type))
    }

    /// Whether the same foreign keys point at the object in the other catalog. They are stored with their own tables.
    pub fn same_references_to(&self, other: &Self, object: Oid) -> bool {
        fn keys_to(catalog: &Catalog, object: Oid) -> impl Iterator<Item = &Constraint> {
            let references = catalog.table(object).into_iter().flat_map(|table| catalog.references_to(table));
            references.map(|reference| reference.constraint)
        }
        keys_to(self, object).eq(keys_to(other, object))
    }

    /// Whether any table sends messages: a queue, or one with an eventual index.
    pub fn has_senders(&self) -> bool {
        self.has_any(Topic::Queue) || self.has_any(Topic::EventualIndex)
    }

    /// Every `root` of a group that may hold unsent messages, even if its tables are gone.
    pub fn outbox_roots(&self) -> BTreeSet<Oid> {
        self.tables().map(|table| table.group_root).chain(self.header.retired_roots.iter().copied()).collect()
    }

    /// Adds an object, or replaces the one with its id. The caller has checked that its names are free.
    pub fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        let stored = stored::encode(&object);
        self.replace(object.id(), Some(Entry::new(object, &stored)));
    }

    pub fn remove(&mut self, id: Oid) {
        self.replace(id, None);
    }

    fn replace(&mut self, id: Oid, new: Option<Entry>) {
        if !self.header.has_had_senders && self.has_senders() {
            Arc::make_mut(&mut self.header).has_had_senders = true;
        }
        let old_root = self.table(id).map(|table| table.group_root);
        self.objects.replace(vec![(id, new)]);

        // Any group may have sent messages.
        let is_unused = |root: &Oid| self.tables_using(*root).all(|table| table.group_root != *root);
        if let Some(root) = old_root.filter(|_| self.header.has_had_senders).filter(is_unused) {
            Arc::make_mut(&mut self.header).retired_roots.insert(root);
        }
    }
}
