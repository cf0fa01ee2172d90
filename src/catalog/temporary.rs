//! Temporary objects. A session keeps its own in a schema whose name has the session's number, and calls that `pg_temp`.
//!
//! They are stored like any others. What sets them apart is that no other session finds them, that backups and feeds
//! leave them out, and that their schema is dropped when their session ends.

use crate::topics::Topic;
use crate::{Catalog, NameScope, Object, Privilege, Schema};
use henge_base::{Oid, Result, err};
use std::collections::BTreeSet;
use std::sync::Arc;

/// What each session calls its own temporary schema.
pub const OWN_TEMPORARY_SCHEMA: &str = "pg_temp";
const NAME_PREFIX: &str = "pg_temp_";
/// No name or setting can hold this character, so no client can pass another session's schema off as its own.
const OWNERSHIP_MARK: char = '\0';

pub fn temporary_schema_name(session: u64) -> String {
    format!("{NAME_PREFIX}{session}")
}

/// A session's search path, with a last entry that tells which temporary schema is the session's.
pub fn path_with_temporary_schema(search_path: &[String], schema: &str) -> Arc<[String]> {
    search_path.iter().cloned().chain([format!("{OWNERSHIP_MARK}{schema}")]).collect()
}

impl Schema {
    /// The number of the session that it belongs to, if it is temporary.
    pub fn session(&self) -> Option<u64> {
        self.name.strip_prefix(NAME_PREFIX)?.parse().ok()
    }
}

impl<'a> NameScope<'a> {
    /// The name of the session's temporary schema, once it has used one.
    pub fn temporary_schema(&self) -> Option<&'a str> {
        self.search_path.last()?.strip_prefix(OWNERSHIP_MARK)
    }
}

impl Catalog {
    /// The schema that a qualified name means.
    pub fn schema_in(&self, scope: NameScope<'_>, name: &str) -> Option<&Arc<Schema>> {
        self.schema_named(scope.database, if name == OWN_TEMPORARY_SCHEMA { scope.temporary_schema()? } else { name })
    }

    /// Where relations and types are looked for. The temporary schema comes first, unless the path gives it a place.
    pub fn relation_schemas<'a>(&'a self, scope: NameScope<'_>) -> impl Iterator<Item = &'a Arc<Schema>> {
        let place = scope.search_path.iter().position(|entry| entry == OWN_TEMPORARY_SCHEMA).unwrap_or(0);
        let (before, after) = scope.search_path.split_at(place);
        let along = move |search_path| self.search_schemas(NameScope { search_path, ..scope });
        along(before).chain(self.schema_in(scope, OWN_TEMPORARY_SCHEMA)).chain(along(after))
    }

    /// The right to look into a schema. A superuser has it for other sessions' too, so as to follow and drop their objects.
    pub fn check_usage(&self, scope: NameScope<'_>, schema: &Schema) -> Result<()> {
        if schema.session().is_some()
            && scope.temporary_schema() != Some(&schema.name)
            && !self.is_superuser(scope.role)
        {
            return Err(self.denial(schema.id));
        }
        self.check_privilege(scope.role, schema.id, Privilege::Usage)
    }

    /// The schema that the object is, or lies in, if that is temporary.
    pub fn temporary_schema_of(&self, id: Oid) -> Option<&Arc<Schema>> {
        let schema = match self.object(id)? {
            Object::Schema(schema) => schema,
            other => self.schema(other.parent())?,
        };
        schema.session().map(|_| schema)
    }

    pub fn is_temporary(&self, id: Oid) -> bool {
        self.temporary_schema_of(id).is_some()
    }

    /// Refuses the use of another session's object, whatever the role.
    pub fn check_session(&self, scope: NameScope<'_>, id: Oid) -> Result<()> {
        match self.temporary_schema_of(id) {
            Some(schema) if scope.temporary_schema() != Some(&schema.name) => {
                Err(err!(FEATURE_NOT_SUPPORTED, "cannot access temporary objects of other sessions"))
            }
            _ => Ok(()),
        }
    }

    /// Those of every session of the cluster.
    pub fn temporary_schemas(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.objects.about(Topic::TemporarySchema).filter_map(|object| self.schema(object.id()))
    }

    /// All that goes when a temporary schema does: itself, what it holds, and the routines that rest on any of that.
    pub fn ending_with(&self, schema: Oid) -> BTreeSet<Oid> {
        let (mut found, mut unvisited) = (BTreeSet::from([schema]), vec![schema]);
        while let Some(id) = unvisited.pop() {
            let rests_on_it = |object: &&Object| match object {
                Object::Routine(routine) if routine.schema != id => {
                    let mut types = routine.types().filter_map(|it| it.fixed()?.user_type());
                    routine.depends_on.contains(&id) || types.any(|(used, _)| used == id)
                }
                other => other.parent() == id,
            };
            unvisited.extend(
                self.mentioning(id).into_iter().filter(rests_on_it).map(Object::id).filter(|it| found.insert(*it)),
            );
        }
        found
    }

    /// The catalog as a backup holds it.
    pub fn without_temporary_objects(self: Arc<Self>) -> Arc<Self> {
        let ending = Vec::from_iter(self.temporary_schemas().flat_map(|schema| self.ending_with(schema.id)));
        if ending.is_empty() {
            return self;
        }
        let mut lasting = Self::clone(&self);
        ending.into_iter().for_each(|id| lasting.remove(id));
        Arc::new(lasting)
    }

    /// For an object of that temporary schema. Stored SQL names any other object with its schema, and so with a dot.
    pub(crate) fn may_use_permanent_objects(&self, object: &Object, schema: &Schema) -> bool {
        let stored = crate::stored::encode(object);
        let is_permanent = |id: Oid| match self.object(id) {
            Some(Object::Database(_) | Object::Role(_)) => false,
            Some(_) => !self.is_temporary(id),
            None => self.collations(schema.database).iter().any(|collation| collation.id == id),
        };
        let text = String::from_utf8_lossy(&stored).replace(&format!("{}.", schema.name), "");
        text.split('.').skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
            || Topic::all_of(object, &stored).iter().any(|it| matches!(*it, Topic::MentionsId(id) if is_permanent(id)))
    }

    /// Whether this catalog has dropped an extension that a temporary table of `other` may have come to use, both since
    /// `base`. The use of an extension leaves no mark in what is stored.
    pub(crate) fn has_dropped_extension_beside(&self, other: &Self, base: &Self) -> bool {
        let tables = other.changed_since(base).into_iter().filter(|id| other.table(*id).is_some());
        tables.filter_map(|id| other.temporary_schema_of(id)).any(|schema| {
            base.extensions(schema.database).iter().any(|it| self.extension(schema.database, &it.name).is_none())
        })
    }

    /// Whether any SQL that the object stores names something in the schema.
    pub fn names_schema(object: &Object, schema: &Schema) -> bool {
        String::from_utf8_lossy(&crate::stored::encode(object)).contains(&format!("{}.", schema.name))
    }
}
