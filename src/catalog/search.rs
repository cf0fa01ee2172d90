//! Finding the few objects that bear on a statement, at a cost that does not follow the number of the others.

use crate::object_set::Lookups;
use crate::topics::{Topic, hash};
use crate::{Catalog, FIRST_USER_OID, Object, Routine, Sequence, Table, View};
use henge_base::Oid;
use henge_storage::GroupKey;
use henge_storage::reserved::SEQUENCES;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Catalog {
    /// In order, every object that was added, put or removed between `base` and this catalog. One may be as it was.
    pub fn touched_since(&self, base: &Self) -> Vec<Oid> {
        self.objects.unshared_ids(&base.objects)
    }

    /// Those, and the contents of schemas that have new names: all that is not as it was, or not called as it was.
    pub fn affected_since(&self, base: &Self) -> BTreeSet<Oid> {
        let touched = self.touched_since(base);
        let is_renamed =
            |id: &Oid| base.schema(*id).zip(self.schema(*id)).is_some_and(|(old, new)| old.name != new.name);
        let contents = touched.iter().copied().filter(is_renamed).flat_map(|schema| self.children(schema));
        contents.map(Object::id).chain(touched.iter().copied()).collect()
    }

    /// The objects of a schema, or the schemas of a database, by name. Routines come last.
    pub fn children(&self, parent: Oid) -> impl Iterator<Item = &Object> {
        let routines = self.objects.about(Topic::RoutineIn(parent));
        self.objects.children(parent).filter_map(|id| self.object(id)).chain(routines)
    }

    /// Oldest first.
    pub fn routines_named<'a>(&'a self, schema: Oid, name: &str) -> impl Iterator<Item = &'a Arc<Routine>> + use<'a> {
        self.routines_between(name, schema, schema).into_iter()
    }

    /// Those of every schema and database.
    pub fn all_routines_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<Routine>> + use<'a> {
        self.routines_between(name, Oid::MIN, Oid::MAX).into_iter()
    }

    /// False only if no schema has a routine of this name.
    pub fn may_have_routine(&self, name: &str) -> bool {
        let name = hash(&[name.as_bytes()]);
        !self.objects.search(Topic::Routine(name, Oid::MIN)..=Topic::Routine(name, Oid::MAX), 1).is_empty()
    }

    fn routines_between(&self, name: &str, first_schema: Oid, last_schema: Oid) -> Vec<&Arc<Routine>> {
        let topic = |schema| Topic::Routine(hash(&[name.as_bytes()]), schema);
        let ids = self.objects.search(topic(first_schema)..=topic(last_schema), usize::MAX);
        ids.into_iter().filter_map(|id| self.routine(id)).filter(|routine| routine.name == name).collect()
    }

    /// Those of every schema and database.
    pub fn all_views_named(&self, name: &str) -> impl Iterator<Item = &Arc<View>> {
        let topic = Topic::View(hash(&[name.as_bytes()]));
        let ids = self.objects.search(topic..=topic, usize::MAX);
        ids.into_iter().filter_map(|id| self.view(id)).filter(move |view| view.name == name)
    }

    /// The tables with an index that may call a user's function.
    pub fn tables_indexed_by_calls(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.objects.about(Topic::IndexWithCall).filter_map(|object| self.table(object.id()))
    }

    /// Oldest first, the object with this id, and all that may refer to it or have a part with it. Some may do neither.
    pub fn mentioning(&self, id: Oid) -> Vec<&Object> {
        // Small numbers are not indexed. Only its contents and a database's settings refer to the first schema.
        let mut found = match self.object(id) {
            itself if id >= FIRST_USER_OID => Vec::from_iter(self.objects.about(Topic::MentionsId(id)).chain(itself)),
            Some(itself @ (Object::Schema(_) | Object::Database(_))) => {
                self.children(id).chain(self.objects.about(Topic::kind("Database"))).chain([itself]).collect()
            }
            _ => self.objects().collect(),
        };
        found.sort_by_key(|object| object.id());
        found.dedup_by_key(|object| object.id());
        found
    }

    /// Oldest first, those of `ids` that exist here, and all that may use one of them or of their indexes: by its id, or
    /// in stored SQL by the name that it has in `named_in`. Databases, schemas and roles are passed over.
    pub fn users_of(&self, ids: impl IntoIterator<Item = Oid>, named_in: &Self) -> Vec<&Object> {
        let mut found = BTreeSet::new();
        for object in ids.into_iter().filter_map(|id| named_in.object(id)) {
            let Some(schema) = named_in.schema(object.parent()) else { continue };
            let indexes = named_in.table(object.id()).into_iter().flat_map(|table| table.index_names());
            for (id, name) in indexes.chain([(object.id(), object.name())]) {
                let Some(by_name) = Topic::mentions_of(&schema.name, name) else { return self.objects().collect() };
                let topics = by_name.into_iter().chain([Topic::MentionsId(id)]);
                // Another database may use the same names for objects of its own.
                let is_near = |user: &Oid| self.database_of(*user).is_none_or(|own| own == schema.database);
                let users = topics.flat_map(|topic| self.objects.about(topic)).map(Object::id);
                found.extend(users.filter(is_near).chain([id]));
            }
        }
        found.into_iter().filter_map(|id| self.object(id)).collect()
    }

    /// All that may have this name, or an index or constraint with it, under one parent or any.
    pub fn bearing_name(&self, name: &str, parent: Option<Oid>) -> impl Iterator<Item = &Object> {
        let name = hash(&[name.as_bytes()]);
        self.objects
            .under(Topic::Name(name, parent.unwrap_or(Oid::MIN))..=Topic::Name(name, parent.unwrap_or(Oid::MAX)))
    }

    /// The sequences that are dropped with the table.
    pub fn sequences_of(&self, table: Oid) -> impl Iterator<Item = &Arc<Sequence>> {
        let near = self.objects.about(Topic::MentionsId(table)).filter_map(|object| self.sequence(object.id()));
        near.filter(move |sequence| sequence.owned_by.is_some_and(|(owner, _)| owner == table))
    }

    /// The sequence whose counter this entity group holds, if it is such a group.
    pub fn sequence_counted_in(&self, group: &GroupKey) -> Option<&Arc<Sequence>> {
        let counter = group.values().try_into().ok().filter(|_| group.root() == SEQUENCES).map(u64::from_be_bytes)?;
        self.objects.about(Topic::Counter(counter)).find_map(|object| self.sequence(object.id()))
    }

    /// The tables whose keys carry this id, as the root of their groups or as their rows' or an index's storage.
    pub fn tables_using(&self, storage: Oid) -> impl Iterator<Item = &Arc<Table>> {
        self.objects.about(Topic::Storage(storage)).filter_map(|object| self.table(object.id()))
    }

    pub(crate) fn has_any(&self, topic: Topic) -> bool {
        self.objects.about(topic).next().is_some()
    }

    /// Whether any table adopts others, or is adopted.
    pub fn has_adoption(&self) -> bool {
        self.has_any(Topic::Adoption)
    }

    /// Oldest first, those of `ids` that are tables, and all that foreign keys connect them with in either direction.
    pub fn connected_tables(&self, ids: impl IntoIterator<Item = Oid>) -> Vec<&Arc<Table>> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(ids));
        while let Some(id) = unvisited.pop() {
            if let Some(table) = self.table(id).filter(|_| found.insert(id)) {
                unvisited.extend(table.references().map(|reference| reference.key.parent));
                unvisited.extend(table.referenced_by.iter().chain(&table.root));
            }
        }
        found.into_iter().filter_map(|id| self.table(id)).collect()
    }

    /// A copy in which only these objects and their parents are [`listed`](Self::listed). It is the same otherwise.
    pub fn narrowed_to(&self, ids: impl IntoIterator<Item = Oid>) -> Self {
        let objects = ids.into_iter().filter_map(|id| self.object(id));
        let listed = objects.flat_map(|object| [object.id(), object.parent()]).collect();
        Self { listed: Some(Arc::new(listed)), ..self.clone() }
    }

    pub fn is_narrowed(&self) -> bool {
        self.listed.is_some()
    }

    /// The objects that a system table should describe, oldest first.
    pub fn listed(&self) -> Box<dyn Iterator<Item = &Object> + '_> {
        match &self.listed {
            Some(ids) => Box::new(ids.iter().filter_map(|id| self.object(*id))),
            None => Box::new(self.objects()),
        }
    }

    /// Runs `work` on a copy of this catalog, and returns its result with what it looked up.
    pub fn recording<T>(&self, work: impl FnOnce(Arc<Self>) -> T) -> (T, Lookups) {
        let (recorder, mut copy) = (Arc::default(), self.clone());
        copy.objects.recorder = Some(Arc::clone(&recorder));
        let result = work(Arc::new(copy));

        // A result that keeps the copy may look up anything later, and a governor's answers were not recorded.
        let mut lookups = std::mem::take(&mut *recorder.lock());
        lookups.is_unbounded |= Arc::strong_count(&recorder) > 1 || self.governor.is_some();
        (result, lookups)
    }

    /// Whether each recorded lookup has the same answer here.
    pub fn agrees_with(&self, lookups: &Lookups) -> bool {
        self.governor.is_none() && self.objects.gives(lookups)
    }

    /// A measure of work: how many objects this node has loaded, edited, compared or listed, in all the versions that
    /// came from one loading of the whole catalog.
    pub fn objects_handled(&self) -> u64 {
        self.objects.handled.load(Relaxed)
    }
}
