//! An earlier catalog under the privileges of the present.
//!
//! A statement reads with an earlier catalog when it names a moment in the past, and when its transaction began before
//! the latest schema change. That catalog still says what the rows look like. But if it also said who may see them, a
//! REVOKE could be undone by time travel, or put off for as long as a transaction stays open. So it is *governed* by
//! the present one, which answers every question about roles, owners and grants.
//!
//! The present has no grants to offer for what no longer exists. Unless the reader is a superuser, these are
//! *withheld*, even from the owner of a view that the reader goes through:
//!
//! - a dropped object or column;
//! - the earlier definition of a view, which may have shown more than its present one does.

use crate::topics::Topic;
use crate::{BOOTSTRAP_ROLE, Catalog, Object, Privilege, Role, Table, View};
use henge_base::{Error, Oid, err};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(super) struct Governor {
    present: Arc<Catalog>,
    reader: Oid,
    can_catch_up: bool,
}

impl Catalog {
    /// `reader` is the statement's role. If its transaction `can_catch_up` with the present, meeting something
    /// withheld is a conflict, and not a denial. The result is for planning only, and must never be published.
    pub fn governed_by(&self, present: Arc<Self>, reader: Oid, can_catch_up: bool) -> Self {
        Self { governor: Some(Governor { present, reader, can_catch_up }), ..self.clone() }
    }

    /// The catalog that decides privileges: this one, unless it is governed.
    pub fn present(&self) -> &Self {
        self.governor.as_ref().map_or(self, |governor| &governor.present)
    }

    pub fn role(&self, id: Oid) -> Option<&Arc<Role>> {
        match self.present().object(id)? {
            Object::Role(role) => Some(role),
            _ => None,
        }
    }

    /// Oldest first.
    pub fn roles(&self) -> impl Iterator<Item = &Arc<Role>> {
        self.present().objects.about(Topic::kind("Role")).filter_map(|object| match object {
            Object::Role(role) => Some(role),
            _ => None,
        })
    }

    /// The role whose privileges a view's query runs with. A definition that is gone has no owner any more, and gets
    /// this far only for a reader who needs none.
    pub fn definer(&self, view: &View) -> Oid {
        self.present().view(view.id).filter(|now| shows_the_same(view, now)).map_or(BOOTSTRAP_ROLE, |now| now.owner)
    }

    /// What a governed catalog adds to the present's own answer, which must be yes as well.
    pub(super) fn lets_through(&self, role: Oid, object: Oid) -> bool {
        let Some(governor) = &self.governor else { return true };
        // The name was looked up in the schema of then, and the relation may have moved to a closed one.
        let new_schema = governor.present.relation(object).map(|relation| relation.schema());
        let new_schema = new_schema.filter(|now| self.relation(object).is_some_and(|then| then.schema() != *now));
        !self.is_withheld(object)
            && new_schema.is_none_or(|schema| governor.present.has_privilege(role, schema, Privilege::Usage))
    }

    fn is_withheld(&self, object: Oid) -> bool {
        let Some(Governor { present, reader, .. }) = &self.governor else { return false };
        if present.is_superuser(*reader) {
            return false;
        }
        match (self.object(object), present.object(object)) {
            (Some(_), None) => true,
            (Some(Object::View(then)), Some(Object::View(now))) if !shows_the_same(then, now) => {
                // It gives nothing away to a reader who could run its query.
                !then.depends_on.iter().all(|id| self.table(*id).is_some() && self.may_read(*reader, *id))
            }
            _ => false,
        }
    }

    /// Why a statement cannot use the object as this catalog has it, whatever its grants say.
    pub(super) fn outdated(&self, object: Oid, privilege: Privilege) -> Option<Error> {
        let governor = self.governor.as_ref()?;
        // A query does without the withheld columns, but a write takes whole rows.
        let is_whole = |table: &Arc<Table>| table.columns.iter().all(self.shown_columns(governor.reader, object));
        let lacks_columns = privilege != Privilege::Select && !self.table(object).is_none_or(is_whole);
        if !lacks_columns && !self.is_withheld(object) {
            return None;
        }

        Some(self.redefined(object))
    }

    /// For a statement that would use the object as it no longer is.
    pub fn redefined(&self, object: Oid) -> Error {
        let title = self.title(object);
        if self.governor.as_ref().is_some_and(|governor| governor.can_catch_up) {
            let mut conflict = err!(SERIALIZATION_FAILURE, "could not serialize access: {title} has just been changed");
            conflict.restarts_statement = true;
            return conflict;
        }
        let detail = match self.routine(object) {
            Some(_) => "It has been dropped or redefined since, or a function that it calls has.",
            None => "It has been dropped or redefined since, and only a superuser may read it as it was.",
        };
        err!(INSUFFICIENT_PRIVILEGE, "permission denied for {title}").with_detail(detail)
    }
}

fn shows_the_same(then: &View, now: &View) -> bool {
    (&then.query, &then.depends_on) == (&now.query, &now.depends_on)
}
