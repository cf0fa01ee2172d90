//! The catalog's objects, with the indexes by which they are found.
//!
//! Every lookup passes through here, so the [`Lookups`] that are recorded here are all that some work has learned of the
//! catalog, whatever kinds of object it asked about. That includes the names that it did not find.

use crate::Object;
use crate::id_map::IdMap;
use crate::topics::Topic;
use henge_base::Oid;
use imbl::{OrdMap, OrdSet};
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub object: Object,
    topics: Arc<[Topic]>,
}

impl Entry {
    pub fn new(object: Object, stored: &[u8]) -> Self {
        Self { topics: Topic::all_of(&object, stored).into(), object }
    }

    fn indexes(&self) -> impl Iterator<Item = (Oid, &str)> {
        let table = if let Object::Table(table) = &self.object { Some(table) } else { None };
        table.into_iter().flat_map(|table| table.index_names())
    }

    /// Those that are unique under its parent, which a routine's is not.
    fn names(&self) -> impl Iterator<Item = (Oid, &str)> {
        let is_unique = !matches!(self.object, Object::Routine(_));
        self.indexes().chain(is_unique.then(|| (self.object.id(), self.object.name())))
    }
}

/// The answers that some work got from a catalog. It would do the same with any other catalog that gives them.
#[derive(Debug, Default)]
pub struct Lookups {
    objects: BTreeMap<Oid, Option<Object>>,
    names: BTreeSet<(Oid, String, Option<Oid>)>,
    index_tables: BTreeMap<Oid, Option<Oid>>,
    /// By the first topic, the last, and how many objects were wanted.
    searches: BTreeMap<(Topic, Topic, usize), Vec<Oid>>,
    /// Whether it listed objects, or in some other way may have seen any of them.
    pub(crate) is_unbounded: bool,
}

impl Lookups {
    /// Both must be of catalogs that agree on the answers that they share.
    pub fn add(&mut self, mut other: Self) {
        self.objects.append(&mut other.objects);
        self.names.append(&mut other.names);
        self.index_tables.append(&mut other.index_tables);
        self.searches.append(&mut other.searches);
        self.is_unbounded |= other.is_unbounded;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ObjectSet {
    by_id: IdMap<Entry>,
    /// Parent, then name. Indexes are named in their schema, like tables.
    names: OrdMap<Oid, OrdMap<String, Oid>>,
    index_tables: OrdMap<Oid, Oid>,
    by_topic: OrdSet<(Topic, Oid)>,
    pub recorder: Option<Arc<Mutex<Lookups>>>,
    /// How many objects have been listed, compared or stored in this set and all its copies.
    pub handled: Arc<AtomicU64>,
}

impl ObjectSet {
    fn record(&self, note: impl FnOnce(&mut Lookups)) {
        if let Some(recorder) = &self.recorder {
            note(&mut recorder.lock());
        }
    }

    fn listing<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        self.record(|lookups| lookups.is_unbounded = true);
        items.inspect(|_| _ = self.handled.fetch_add(1, Relaxed))
    }

    pub fn gives(&self, lookups: &Lookups) -> bool {
        !lookups.is_unbounded
            && lookups.objects.iter().all(|(id, object)| self.get(*id) == object.as_ref())
            && lookups.names.iter().all(|(parent, name, id)| self.named(*parent, name) == *id)
            && lookups.index_tables.iter().all(|(index, table)| self.table_of_index(*index) == *table)
            && lookups.searches.iter().all(|((first, last, limit), ids)| self.search(*first..=*last, *limit) == *ids)
    }

    pub fn entry(&self, id: Oid) -> Option<&Entry> {
        let entry = self.by_id.get(id);
        self.record(|lookups| _ = lookups.objects.entry(id).or_insert_with(|| Some(entry?.object.clone())));
        entry
    }

    pub fn get(&self, id: Oid) -> Option<&Object> {
        self.entry(id).map(|entry| &entry.object)
    }

    pub fn named(&self, parent: Oid, name: &str) -> Option<Oid> {
        let id = self.names.get(&parent).and_then(|names| names.get(name)).copied();
        self.record(|lookups| _ = lookups.names.insert((parent, name.to_owned(), id)));
        id
    }

    pub fn table_of_index(&self, index: Oid) -> Option<Oid> {
        let table = self.index_tables.get(&index).copied();
        self.record(|lookups| _ = lookups.index_tables.insert(index, table));
        table
    }

    pub fn values(&self) -> impl Iterator<Item = &Object> {
        self.listing(self.by_id.values().map(|entry| &entry.object))
    }

    /// By name, indexes included.
    pub fn children(&self, parent: Oid) -> impl Iterator<Item = Oid> {
        self.listing(self.names.get(&parent).into_iter().flat_map(|names| names.values().copied()))
    }

    pub fn under(&self, topics: RangeInclusive<Topic>) -> impl Iterator<Item = &Object> {
        let ids = self.by_topic.range((*topics.start(), Oid::MIN)..=(*topics.end(), Oid::MAX));
        self.listing(ids.filter_map(|(_, id)| Some(&self.by_id.get(*id)?.object)))
    }

    /// The ids of the first `limit` objects under some topics that few have. Unlike a listing, the answer is recorded.
    pub fn search(&self, topics: RangeInclusive<Topic>, limit: usize) -> Vec<Oid> {
        let (first, last) = topics.into_inner();
        let ids = Vec::from_iter(self.by_topic.range((first, Oid::MIN)..=(last, Oid::MAX)).take(limit).map(|it| it.1));
        self.record(|lookups| _ = lookups.searches.insert((first, last, limit), ids.clone()));
        ids
    }

    /// In the order of their ids.
    pub fn about(&self, topic: Topic) -> impl Iterator<Item = &Object> {
        self.under(topic..=topic)
    }

    pub fn unshared_ids(&self, other: &Self) -> Vec<Oid> {
        self.listing(self.by_id.unshared_ids(&other.by_id).into_iter()).collect()
    }

    /// Replaces, adds or removes some objects at once, so one may take the name that another gives up.
    pub fn replace(&mut self, changes: Vec<(Oid, Option<Entry>)>) {
        self.handled.fetch_add(changes.len() as u64, Relaxed);
        for (id, new) in &changes {
            if let Some(old) = self.by_id.get(*id).cloned() {
                self.unlink(&old, new.as_ref());
            }
        }
        for (id, new) in changes {
            if let Some(new) = &new {
                self.link(new);
            }
            self.by_id.set(id, new);
        }
    }

    fn unlink(&mut self, old: &Entry, successor: Option<&Entry>) {
        let names = self.names.entry(old.object.parent()).or_default();
        old.names().for_each(|(_, name)| _ = names.remove(name));
        if names.is_empty() {
            self.names.remove(&old.object.parent());
        }
        old.indexes().for_each(|(index, _)| _ = self.index_tables.remove(&index));
        for topic in
            old.topics.iter().filter(|topic| successor.is_none_or(|new| new.topics.binary_search(topic).is_err()))
        {
            self.by_topic.remove(&(*topic, old.object.id()));
        }
    }

    fn link(&mut self, new: &Entry) {
        let id = new.object.id();
        self.names.entry(new.object.parent()).or_default().extend(new.names().map(|(id, name)| (name.to_owned(), id)));
        self.index_tables.extend(new.indexes().map(|(index, _)| (index, id)));
        let known = self.by_id.get(id).map_or(&[][..], |old| &old.topics);
        self.by_topic.extend(new.topics.iter().filter(|it| known.binary_search(it).is_err()).map(|topic| (*topic, id)));
    }
}
