//! The private catalog that one statement edits, and the lookups that every statement needs.

use crate::bind::RowExpression;
use crate::execute::Context;
use crate::functions;
use crate::parse::{Identifier, ObjectKind, QualifiedName, name_parts};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{
    Catalog, ColumnId, ConstraintKind, NameScope, Privilege, Relation, SYSTEM_SCHEMAS, Table, TableKind, TxnCatalog,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Editor {
    pub context: Context,
    /// The catalog as the statement found it.
    pub before: Arc<Catalog>,
    pub catalog: Catalog,
    locked_part: Option<Oid>,
    pub notices: Vec<Error>,
    /// By table and column, how to compute a new value from a row of the table as it was. Any entry means a rewrite.
    pub conversions: BTreeMap<Oid, BTreeMap<ColumnId, RowExpression>>,
    /// Tables whose rows are given up.
    pub truncated: BTreeSet<Oid>,
    /// Tables of whose entity groups the statement speaks in so many words.
    pub regrouped: BTreeSet<Oid>,
    /// New foreign keys that no row uses, and their tables if those have no rows at all.
    pub unused: BTreeSet<Oid>,
    /// Whether a view or policy that the statement breaks is dropped too.
    pub drops_broken_views: bool,
    /// Whether a relation or schema has a new name, or a relation a new schema.
    pub has_renamed: bool,
}

/// A copy of a statement's context that sees another catalog.
pub fn with_catalog(context: &Context, catalog: Arc<Catalog>) -> Context {
    let session = Arc::new(functions::SessionContext { catalog, ..(*context.session).clone() });
    Context { session, ..context.clone() }
}

pub fn find_column(table: &Table, name: &Identifier) -> Result<usize> {
    table.position_of(&name.value).ok_or_else(|| {
        err!(UNDEFINED_COLUMN, "column \"{}\" of relation \"{}\" does not exist", name.value, table.name)
    })
}

/// The name of something that no schema holds.
pub fn simple_name(name: &QualifiedName) -> Result<&str> {
    match name_parts(name)[..] {
        [name] => Ok(name),
        _ => Err(err!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {name}")),
    }
}

pub fn kind_of(relation: Relation) -> ObjectKind {
    match relation {
        Relation::Table(table) if table.is_queue() => ObjectKind::Queue,
        Relation::Table(table) if table.materialized.is_some() => ObjectKind::MaterializedView,
        Relation::Table(_) => ObjectKind::Table,
        Relation::View(_) => ObjectKind::View,
        Relation::Sequence(_) => ObjectKind::Sequence,
        Relation::Index(..) => ObjectKind::Index,
    }
}

pub fn wrong_kind(name: &str, wanted: ObjectKind) -> Error {
    let article = if wanted == ObjectKind::Index { "an" } else { "a" };
    err!(WRONG_OBJECT_TYPE, "\"{name}\" is not {article} {}", wanted.noun())
}

impl Editor {
    /// Waits for other transactions' DDL in the session's database.
    pub async fn open(context: &Context) -> Result<Self> {
        context.txn.lock_metadata(context.session.database).await?;
        Self::begin(context, Some(context.session.database)).await
    }

    /// For a statement on temporary objects. It locks only the parts that it turns out to change.
    pub async fn open_for_temporary(context: &Context) -> Result<Self> {
        context.txn.edit_metadata_unlocked()?;
        Self::begin(context, None).await
    }

    async fn begin(context: &Context, locked_part: Option<Oid>) -> Result<Self> {
        let before = context.txn.catalog();
        if before.database(context.session.database).is_none() || before.role(context.session.role).is_none() {
            return Err(err!(UNDEFINED_OBJECT, "this session's database or role has been dropped"));
        }
        let mut catalog = (*before).clone();
        catalog.take_ids_from(context.txn.allot_ids(before.next_id()).await?);
        Ok(Self {
            context: with_catalog(context, before.clone()),
            catalog,
            before,
            locked_part,
            notices: Vec::new(),
            conversions: BTreeMap::new(),
            truncated: BTreeSet::new(),
            regrouped: BTreeSet::new(),
            unused: BTreeSet::new(),
            drops_broken_views: false,
            has_renamed: false,
        })
    }

    /// For binding against the catalog as edited so far.
    pub fn session(&self) -> functions::SessionContext {
        functions::SessionContext { catalog: Arc::new(self.catalog.clone()), ..(*self.context.session).clone() }
    }

    /// Hands the edited catalog to the transaction, and returns a context that sees it.
    pub fn publish(&self) -> Context {
        self.context.txn.set_catalog(self.catalog.clone());
        with_catalog(&self.context, self.context.txn.catalog())
    }

    /// Publishes the statement's last edit, once its ids are sure to be its own, and locks all that it has changed.
    pub async fn conclude(&mut self) -> Result<Context> {
        let txn = self.context.txn.clone();
        txn.keep_ids(self.catalog.next_id()).await?;
        self.catalog.finish_edit(&self.before);
        let context = self.publish();
        let parts = self.catalog.parts_changed_since(&self.before);
        for part in parts.into_iter().filter(|part| Some(*part) != self.locked_part) {
            txn.lock_part(part).await?;
        }
        txn.check_plan().map(|()| context)
    }

    /// The objects that may use what the statement has changed or renamed, with those themselves.
    pub fn users_of_changes(&self) -> Vec<Oid> {
        let users = self.catalog.users_of(self.catalog.affected_since(&self.before), &self.before);
        users.into_iter().map(|object| object.id()).collect()
    }

    pub fn role(&self) -> Oid {
        self.context.session.role
    }

    pub fn scope(&self) -> NameScope<'_> {
        let session = &self.context.session;
        NameScope { database: session.database, role: session.role, search_path: &session.search_path }
    }

    pub fn notice(&mut self, message: String) {
        self.notices.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    /// Under IF EXISTS or IF NOT EXISTS, turns an error into a notice.
    pub fn excuse(&mut self, is_excused: bool, mut error: Error) -> Result<()> {
        if !is_excused {
            return Err(error);
        }
        error.message.push_str(", skipping");
        if !error.code.as_str().starts_with("42P0") || error.code == SqlState::UNDEFINED_TABLE {
            error.code = SqlState::SUCCESSFUL_COMPLETION;
        }
        self.notices.push(error);
        Ok(())
    }

    /// A copy to edit and give to `put_table`.
    pub fn table(&self, id: Oid) -> Result<Table> {
        match self.catalog.relation(id) {
            Some(Relation::Table(table)) => Ok(Table::clone(table)),
            Some(other) => Err(wrong_kind(other.name(), ObjectKind::Table)),
            None => Err(err!(UNDEFINED_TABLE, "relation {id} does not exist")),
        }
    }

    /// Stores a table, and tells the tables that it refers to, or used to.
    pub fn put_table(&mut self, table: Table) {
        let parents = |table: &Table| -> BTreeSet<Oid> {
            let keys = table.constraints.iter().filter_map(|constraint| match &constraint.kind {
                ConstraintKind::ForeignKey(key) => Some(key.parent),
                _ => None,
            });
            keys.collect()
        };
        let (id, old, new) =
            (table.id, self.catalog.table(table.id).map(|old| parents(old)).unwrap_or_default(), parents(&table));
        self.catalog.put(table);
        for parent in old.symmetric_difference(&new) {
            if let Ok(mut parent) = self.table(*parent) {
                if new.contains(&parent.id) {
                    parent.referenced_by.insert(id);
                } else {
                    parent.referenced_by.remove(&id);
                }
                self.catalog.put(parent);
            }
        }
    }

    pub fn schema_id(&self, name: &str) -> Result<Oid> {
        if SYSTEM_SCHEMAS.contains(&name) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{name}\" is a system schema"));
        }
        let schema = self.catalog.schema_in(self.scope(), name);
        schema.map(|schema| schema.id).ok_or_else(|| err!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
    }

    pub fn database_id(&self, name: &str) -> Result<Oid> {
        let database = self.catalog.database_named(name).map(|database| database.id);
        database.ok_or_else(|| err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    /// The schema that a new relation goes in, and its own name.
    pub fn place_for<'n>(&mut self, name: &'n QualifiedName) -> Result<(Oid, &'n str)> {
        let (schema, name) = self.catalog.split_name(self.scope(), &name_parts(name))?;
        if self.means_temporary_schema(schema) {
            return Ok((self.temporary_schema()?, name));
        }
        let schema = match schema {
            Some(schema) => self.schema_id(schema)?,
            None => match self.catalog.search_schemas(self.scope()).next() {
                Some(first) => first.id,
                None => return Err(err!(INVALID_SCHEMA_NAME, "no schema has been selected to create in")),
            },
        };
        if self.catalog.is_temporary(schema) {
            return Err(err!(
                INVALID_TABLE_DEFINITION,
                "cannot create relations in temporary schemas of other sessions"
            ));
        }
        self.catalog.check_privilege(self.role(), schema, Privilege::Create)?;
        Ok((schema, name))
    }

    pub fn require_free(&self, schema: Oid, name: &str) -> Result<()> {
        match self.catalog.relation_named(schema, name) {
            Some(_) => Err(err!(DUPLICATE_TABLE, "relation \"{name}\" already exists")),
            None => match self.catalog.user_type_named(schema, name) {
                Some(found) if found.is_composite() => Err(err!(DUPLICATE_TABLE, "relation \"{name}\" already exists")),
                Some(_) => Err(err!(DUPLICATE_OBJECT, "type \"{name}\" already exists")),
                None => Ok(()),
            },
        }
    }

    /// Whether to go on and create the relation. If its name is taken, that is an error or a notice.
    pub fn is_wanted(&mut self, schema: Oid, name: &str, if_not_exists: bool) -> Result<bool> {
        match self.require_free(schema, name) {
            Ok(()) => Ok(true),
            Err(taken) => self.excuse(if_not_exists, taken).map(|()| false),
        }
    }

    /// The id and kind of a relation that the role owns. `None` if it is missing and that is excused.
    pub fn owned_relation(&mut self, name: &QualifiedName, if_exists: bool) -> Result<Option<(Oid, ObjectKind)>> {
        let relation = match self.catalog.resolve_relation(self.scope(), &name_parts(name)) {
            Ok(relation) => relation,
            Err(error) => {
                return self.excuse(if_exists && error.code == SqlState::UNDEFINED_TABLE, error).map(|()| None);
            }
        };
        let holder = if let Relation::Index(table, _) = relation { table.id } else { relation.id() };
        self.catalog.check_owner(self.role(), holder)?;
        Ok(Some((relation.id(), kind_of(relation))))
    }

    /// A table or queue that the role owns.
    pub fn owned_table(&self, name: &QualifiedName) -> Result<Table> {
        let table = self.catalog.resolve_table(self.scope(), &name_parts(name))?;
        self.catalog.check_owner(self.role(), table.id)?;
        Ok((**table).clone())
    }
}

/// Messages already on their way must fit a queue when they arrive, so its definition is fixed.
pub fn require_plain(table: &Table) -> Result<()> {
    match table.kind {
        TableKind::Plain => Ok(()),
        _ => Err(Error::unsupported(format_args!(
            "changing the definition of \"{}\", which holds messages,",
            table.name
        ))),
    }
}
