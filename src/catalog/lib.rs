//! The catalog: every database, schema, table, view, sequence and role, as one immutable value.
//!
//! A clone shares all its structure, so DDL edits a private copy and publishes it at commit. Each object is
//! stored on its own, as versioned JSON. A table holds its indexes and constraints and knows the tables that
//! refer to it, so work planned on a table stays right for as long as that object, and their foreign keys to it, are
//! unchanged.
//!
//! Beside it are the layouts that turn its objects into keys and values: [`rows`], [`queue`] and [`sequence`].

mod extensions;
mod governed;
mod names;
mod objects;
mod password;
mod placement;
mod privileges;
pub mod queue;
mod routine;
mod row_security;
pub mod rows;
pub mod sequence;
mod stored;
mod table;
mod trigger;
mod types;
mod versioned;
mod views;

pub use extensions::Extension;
pub use names::{NameScope, Relation, SYSTEM_SCHEMAS, quote_identifier};
pub use objects::{Database, Object, Role, Schema, Sequence, View, ViewColumn};
pub use password::ScramVerifier;
pub use placement::{HIDDEN_GROUP, Placement, TrackedKey, is_group_column};
pub use privileges::{DefaultPrivileges, DefaultsFor, Grant, PUBLIC, Privilege};
pub use routine::*;
pub use row_security::{Policy, RowSecurity};
pub use table::*;
pub use trigger::{Trigger, TriggerEvent, TriggerState, TriggerTiming};
pub use types::{CompositeDefinition, DomainCheck, DomainDefinition, TypeAttribute, TypeDefinition, UserType};
pub use versioned::TxnCatalog;
pub use views::{CheckOption, Materialized, ViewOptions};

use henge_base::Oid;
pub use henge_storage::reserved::FIRST_USER_OID;
use imbl::OrdMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The role, database and schema that a new cluster has.
pub const BOOTSTRAP_ROLE: Oid = 10;
pub const BOOTSTRAP_DATABASE: Oid = 5;
pub const BOOTSTRAP_SCHEMA: Oid = 2200;

/// The parents under which databases and roles are named.
const DATABASE_NAMES: Oid = 0;
const ROLE_NAMES: Oid = 1;

/// An immutable version of every database, schema, table, role and so on.
#[derive(Clone, Debug)]
pub struct Catalog {
    objects: OrdMap<Oid, Object>,
    /// Parent, then name. Indexes are named in their schema, like tables.
    names: OrdMap<Oid, OrdMap<String, Oid>>,
    /// By name alone, since several may share one.
    routine_names: OrdMap<String, imbl::OrdSet<Oid>>,
    index_tables: OrdMap<Oid, Oid>,
    header: stored::Header,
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
        catalog
    }
}

macro_rules! accessors {
    ($($one:ident, $all:ident: $kind:ident;)*) => {$(
        pub fn $one(&self, id: Oid) -> Option<&Arc<$kind>> {
            match self.objects.get(&id)? {
                Object::$kind(found) => Some(found),
                _ => None,
            }
        }

        /// Those of the whole cluster, oldest first.
        pub fn $all(&self) -> impl Iterator<Item = &Arc<$kind>> {
            self.objects.values().filter_map(|object| match object {
                Object::$kind(found) => Some(found),
                _ => None,
            })
        }
    )*};
}

impl Catalog {
    fn empty() -> Self {
        Self {
            objects: OrdMap::new(),
            names: OrdMap::new(),
            routine_names: OrdMap::new(),
            index_tables: OrdMap::new(),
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
        self.objects.get(&id)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// Any index but a primary key's.
    pub fn index(&self, id: Oid) -> Option<&Index> {
        self.table(*self.index_tables.get(&id)?)?.index(id)
    }

    /// The database that an object lies in, or is.
    pub fn database_of(&self, id: Oid) -> Option<Oid> {
        match self.object(*self.index_tables.get(&id).unwrap_or(&id))? {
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
        let holder = |catalog: &Self| *catalog.index_tables.get(&object).unwrap_or(&object);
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

    /// The `table` ids that keys may carry. Rows of an id that leaves this set are reclaimed.
    pub fn storage_ids(&self) -> BTreeSet<Oid> {
        self.tables().flat_map(|table| table.storage_ids().chain([table.group_root])).collect()
    }

    /// The least id that nothing has had yet.
    pub fn next_id(&self) -> Oid {
        self.header.next_id
    }

    pub fn allocate_id(&mut self) -> Oid {
        self.header.next_id += 1;
        self.header.next_id - 1
    }

    /// Whether any table sends messages: a queue, or one with an eventual index.
    pub fn has_senders(&self) -> bool {
        self.tables().any(|table| table.is_queue() || table.indexes.iter().any(|index| index.eventual))
    }

    /// Every `root` of a group that may hold unsent messages, even if its tables are gone.
    pub fn outbox_roots(&self) -> BTreeSet<Oid> {
        self.tables().map(|table| table.group_root).chain(self.header.retired_roots.iter().copied()).collect()
    }

    /// Adds an object, or replaces the one with its id. The caller has checked that its names are free.
    pub fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        let replaced = self.unlink(object.id());
        self.retire_root(replaced.as_ref(), Some(&object));
        self.link(object);
    }

    pub fn remove(&mut self, id: Oid) {
        let removed = self.unlink(id);
        self.retire_root(removed.as_ref(), None);
    }

    fn retire_root(&mut self, old: Option<&Object>, new: Option<&Object>) {
        let Some(Object::Table(old)) = old else { return };
        if matches!(new, Some(Object::Table(new)) if new.group_root == old.group_root) {
            return;
        }
        if self.tables().any(|table| table.is_queue()) || old.is_queue() && new.is_some() {
            self.header.retired_roots.insert(old.group_root);
        } else {
            self.header.retired_roots.clear();
        }
    }

    fn link(&mut self, object: Object) {
        if let Object::Routine(routine) = &object {
            self.routine_names.entry(routine.name.clone()).or_default().insert(routine.id);
            self.objects.insert(routine.id, object);
            return;
        }

        let names = self.names.entry(object.parent()).or_default();
        names.insert(object.name().to_owned(), object.id());
        if let Object::Table(table) = &object {
            for (index, name) in table.index_names() {
                names.insert(name.to_owned(), index);
                self.index_tables.insert(index, table.id);
            }
        }
        self.objects.insert(object.id(), object);
    }

    fn unlink(&mut self, id: Oid) -> Option<Object> {
        let object = self.objects.remove(&id)?;
        if let Object::Routine(routine) = &object {
            let namesakes = self.routine_names.remove(&routine.name).unwrap_or_default().without(&id);
            self.routine_names.extend((!namesakes.is_empty()).then(|| (routine.name.clone(), namesakes)));
            return Some(object);
        }

        let names = self.names.entry(object.parent()).or_default();
        names.remove(object.name());
        if let Object::Table(table) = &object {
            for (index, name) in table.index_names() {
                names.remove(name);
                self.index_tables.remove(&index);
            }
        }
        Some(object)
    }
}
