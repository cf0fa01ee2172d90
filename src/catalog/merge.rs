//! Schema changes that run side by side.
//!
//! The catalog is divided into *parts*: one for each database, and [`SHARED_PART`] for the roles and the list of
//! databases. Each temporary schema is a part too, and what it holds is in its database's part as well only if it uses
//! a permanent object. A transaction's changes can be laid over a newer catalog if the two have changed different parts.
//!
//! They must also have given out different ids. Those come from an *allotter*, which never repeats itself but lives in
//! one node's memory, so its successor may hand out ids that an open transaction still has. The header therefore names
//! the last allotter whose ids were committed, and the id from which on there are no others'.

use crate::stored::Header;
use crate::topics::Topic;
use crate::{Catalog, Object};
use henge_base::Oid;
use henge_entity::Allotment;
use imbl::OrdSet;
use std::collections::BTreeSet;
use std::sync::Arc;

pub const SHARED_PART: Oid = 0;
/// No database has this id, so editing the header under it keeps no DDL waiting.
pub(crate) const HEADER_PART: Oid = 1;
/// Stands for the allotter of ids that were taken without one, under the lock of the whole catalog.
const NO_ALLOTTER: u64 = 0;

/// What a private catalog knows of its own making. None of it is stored.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    /// The running statement's.
    allotment: Option<Allotment>,
    lowest_id: Option<Oid>,
    /// Storage that some statement gave up, though no published catalog may ever have had it.
    released: OrdSet<Oid>,
}

impl Catalog {
    /// Has `allocate_id` count from the allotment's start. The caller must see to it that the allotment is long enough.
    pub fn take_ids_from(&mut self, allotment: Allotment) {
        assert!(allotment.ids.start >= self.next_id(), "ids are never used again");
        self.draft.allotment = Some(allotment);
    }

    /// The least id above all that have been given out.
    pub fn next_id(&self) -> Oid {
        self.header.next_id
    }

    pub fn allocate_id(&mut self) -> Oid {
        let (allotter, start) =
            self.draft.allotment.as_ref().map_or((NO_ALLOTTER, 0), |it| (it.allotter, it.ids.start));
        let header = Arc::make_mut(&mut self.header);
        if header.allotter != allotter {
            (header.allotter, header.allotted_from) = (allotter, header.next_id);
        }
        let id = header.next_id.max(start);
        header.next_id = id + 1;
        self.draft.lowest_id.get_or_insert(id);
        id
    }

    /// Ends a statement that began with `before`.
    pub fn finish_edit(&mut self, before: &Self) {
        self.draft.allotment = None;
        let released = self.storage_released_since(before);
        self.draft.released.extend(released);
    }

    /// The ids that keys carried in `base`, or after one of this catalog's own statements, and carry no more.
    pub fn storage_dropped_since(&self, base: &Self) -> BTreeSet<Oid> {
        let released = self.draft.released.iter().copied().filter(|storage| !self.has_any(Topic::Storage(*storage)));
        released.chain(self.storage_released_since(base)).collect()
    }

    fn storage_released_since(&self, base: &Self) -> Vec<Oid> {
        let tables = self.touched_since(base).into_iter().filter_map(|id| base.table(id));
        let earlier = tables.flat_map(|table| table.storage_ids().chain([table.group_root]));
        earlier.filter(|storage| !self.has_any(Topic::Storage(*storage))).collect()
    }

    pub(crate) fn changed_since(&self, base: &Self) -> Vec<Oid> {
        self.touched_since(base).into_iter().filter(|id| self.object(*id) != base.object(*id)).collect()
    }

    pub fn parts_changed_since(&self, base: &Self) -> BTreeSet<Oid> {
        let mut parts = BTreeSet::new();
        for id in self.changed_since(base) {
            for (holder, object) in [self, base].into_iter().filter_map(|it| Some((it, it.object(id)?))) {
                let temporary = holder.temporary_schema_of(id);
                parts.extend(temporary.map(|schema| schema.id));
                if temporary.is_none_or(|schema| holder.may_use_permanent_objects(object, schema)) {
                    parts.extend(holder.database_of(id));
                }
                parts.extend(matches!(object, Object::Database(_) | Object::Role(_)).then_some(SHARED_PART));
            }
        }
        parts
    }

    /// `newer` with the changes that made this catalog out of `base`, unless they conflict with its own.
    pub fn rebased(&self, base: &Self, newer: &Self) -> Option<Self> {
        if !self.parts_changed_since(base).is_disjoint(&newer.parts_changed_since(base)) {
            return None;
        }
        if self.has_dropped_extension_beside(newer, base) || newer.has_dropped_extension_beside(self, base) {
            return None;
        }
        let own = self.changed_since(base);
        let header = Arc::new(self.merged_header(base, newer)?);
        let mut merged = Self { header, draft: self.draft.clone(), ..newer.clone() };
        merged.objects.replace(own.iter().map(|id| (*id, self.objects.entry(*id).cloned())).collect());

        // Only roles and databases are referred to from other parts. Whoever dropped one checked all that it saw.
        let was_dropped =
            |id: &Oid| (base.role(*id).is_some() || base.database(*id).is_some()) && merged.object(*id).is_none();
        let mut dropped = own.into_iter().chain(newer.changed_since(base)).filter(was_dropped);
        let is_new = |object: &&Object| base.object(object.id()) != Some(*object);
        let dangles = dropped.any(|id| merged.mentioning(id).iter().any(is_new));
        (!dangles).then_some(merged)
    }

    fn merged_header(&self, base: &Self, newer: &Self) -> Option<Header> {
        let (own, mut merged) = (&*self.header, Header::clone(&newer.header));
        merged.has_had_senders |= own.has_had_senders;
        merged.setvals += own.setvals - base.header.setvals;
        merged.retired_roots.extend(own.retired_roots.difference(&base.header.retired_roots));
        base.header.retired_roots.difference(&own.retired_roots).for_each(|root| _ = merged.retired_roots.remove(root));
        let Some(lowest) = self.draft.lowest_id else { return Some(merged) };

        // Its ids are its own if they lie above all others, or among none but those of the same allotter.
        let is_same_allotter = own.allotter == merged.allotter && own.allotter != NO_ALLOTTER;
        let others_end = if is_same_allotter { merged.allotted_from } else { merged.next_id };
        merged.allotted_from = own.allotted_from.max(others_end);
        if lowest < merged.next_id.min(merged.allotted_from) {
            return None;
        }
        (merged.allotter, merged.next_id) = (own.allotter, own.next_id.max(merged.next_id));
        Some(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BOOTSTRAP_DATABASE, BOOTSTRAP_ROLE, Database, FIRST_USER_OID, Schema};

    fn with_schema(base: &Catalog, database: Oid, allotter: u64, start: Oid) -> Catalog {
        let mut catalog = base.clone();
        catalog.take_ids_from(Allotment { allotter, number: 0, ids: start..start + 1 });
        let id = catalog.allocate_id();
        catalog.put(Schema { name: format!("s{id}"), ..Schema::public(id, database, BOOTSTRAP_ROLE) });
        catalog
    }

    #[test]
    fn changes_merge_only_if_their_databases_and_ids_are_apart() {
        let (mut base, other, first) = (Catalog::default(), 6, FIRST_USER_OID);
        base.put(Database::new(other, "other", BOOTSTRAP_ROLE));
        let own = with_schema(&base, BOOTSTRAP_DATABASE, 1, first + 1);
        let merges = |database, allotter, start| own.rebased(&base, &with_schema(&base, database, allotter, start));

        let merged = merges(other, 1, first + 2).unwrap();
        assert!(merged.schema(first + 1).and(merged.schema(first + 2)).is_some() && merged.next_id() == first + 3);
        assert!(merges(other, 2, first).is_some());
        assert!(merges(other, 2, first + 1).is_none() && merges(other, 2, first + 2).is_none());
        assert!(merges(BOOTSTRAP_DATABASE, 1, first + 2).is_none());
    }
}
