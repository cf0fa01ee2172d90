//! DROP, and what depends on what.

use super::Editor;
use super::editor::{kind_of, require_plain, simple_name, wrong_kind};
use crate::bind::stored::relations_named_in;
use crate::parse::{Identifier, ObjectKind, QualifiedName, name_parts};
use henge_base::{Oid, Result, SqlState, err};
use henge_catalog::{Catalog, Object, Reference, Relation, TableKind};
use std::collections::BTreeSet;

pub fn describe_reference(reference: Reference) -> String {
    match reference.table.is_queue() {
        true => format!("queue {}", reference.table.name),
        false => format!("constraint {} on table {}", reference.constraint.name, reference.table.name),
    }
}

pub fn describe(object: &Object) -> String {
    format!("{} {}", object.noun(), object.name())
}

/// Whether `object` cannot exist without `other`, and if so whether it goes with it unasked.
fn dependence(object: &Object, other: &Object) -> Option<bool> {
    match object {
        Object::Sequence(sequence) if sequence.owned_by.is_some_and(|(table, _)| table == other.id()) => Some(true),
        Object::Table(table) if table.kind == (TableKind::Undeliverable { queue: other.id() }) => Some(true),
        Object::Table(queue) if queue.is_queue() && queue.root == Some(other.id()) => Some(false),
        Object::Table(view) if view.materialized.as_ref().is_some_and(|it| it.depends_on.contains(&other.id())) => {
            Some(false)
        }
        Object::View(view) if view.depends_on.contains(&other.id()) => Some(false),
        Object::Routine(routine) if routine.depends_on.contains(&other.id()) => Some(false),
        Object::Routine(routine)
            if routine.types().filter_map(|it| it.fixed()?.user_type()).any(|(id, _)| id == other.id()) =>
        {
            Some(false)
        }
        _ => (object.parent() == other.id()).then_some(false),
    }
}

impl Editor {
    /// Refuses to drop `subject`, or says that `dependent` goes too.
    pub fn require_cascade(&mut self, cascade: bool, subject: &str, dependent: &str) -> Result<()> {
        if !cascade {
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {subject} because other objects depend on it"
            )
            .with_detail(format!("{dependent} depends on {subject}"))
            .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        self.notice(format!("drop cascades to {dependent}"));
        Ok(())
    }

    pub fn drop_named(
        &mut self,
        kind: ObjectKind,
        names: &[QualifiedName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        self.drops_broken_views = cascade;
        let mut doomed = Vec::new();
        for name in names {
            match self.find_to_drop(kind, name) {
                Ok(id) => doomed.push(id),
                Err(error) => {
                    use SqlState as State;
                    let missing = [
                        State::UNDEFINED_TABLE,
                        State::UNDEFINED_OBJECT,
                        State::INVALID_SCHEMA_NAME,
                        State::INVALID_CATALOG_NAME,
                    ];
                    self.excuse(if_exists && missing.contains(&error.code), error)?;
                }
            }
        }
        match kind {
            ObjectKind::Index => doomed.into_iter().try_for_each(|index| self.drop_index(index, cascade)),
            ObjectKind::Database => {
                self.remove_all(doomed, true)?;
                self.notices.retain(|notice| !notice.message.starts_with("drop cascades"));
                Ok(())
            }
            _ => self.remove_all(doomed, cascade),
        }
    }

    fn find_to_drop(&self, kind: ObjectKind, name: &QualifiedName) -> Result<Oid> {
        let id = match kind {
            ObjectKind::Database => self.database_id(simple_name(name)?)?,
            ObjectKind::Schema => self.schema_id(simple_name(name)?)?,
            _ => return self.find_relation_to_drop(kind, name),
        };
        self.catalog.check_owner(self.role(), id)?;
        if id == self.scope().database {
            return Err(err!(OBJECT_IN_USE, "cannot drop the currently open database"));
        }
        Ok(id)
    }

    fn find_relation_to_drop(&self, kind: ObjectKind, name: &QualifiedName) -> Result<Oid> {
        let parts = name_parts(name);
        let Some(relation) = self.catalog.find_relation(self.scope(), &parts)? else {
            let mut error = err!(UNDEFINED_TABLE, "{} \"{}\" does not exist", kind.noun(), parts.last().unwrap_or(&""));
            if kind == ObjectKind::Index {
                error.code = SqlState::UNDEFINED_OBJECT;
            }
            return Err(error);
        };
        let actual = kind_of(relation);
        if actual != kind {
            let hint = format!("Use DROP {} to remove it.", actual.noun().to_uppercase());
            return Err(wrong_kind(relation.name(), kind).with_hint(hint));
        }
        let holder = if let Relation::Index(table, _) = relation { table.id } else { relation.id() };
        if !self.catalog.owns(self.role(), relation.schema()) {
            self.catalog.check_owner(self.role(), holder)?;
        }
        match self.required_by(relation) {
            None => Ok(relation.id()),
            Some(other) => Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {} {} because {other} requires it",
                kind.noun(),
                relation.name()
            )
            .with_hint(format!("You can drop {other} instead."))),
        }
    }

    /// What the relation is an inseparable part of.
    fn required_by(&self, relation: Relation) -> Option<String> {
        match relation {
            Relation::Index(table, id) => {
                let constraint = table.constraints.iter().find(|constraint| constraint.index() == Some(id))?;
                Some(format!("constraint {} on table {}", constraint.name, table.name))
            }
            Relation::Sequence(sequence) => {
                let (table, column) = sequence.owned_by?;
                let table = self.catalog.table(table)?;
                let column = table.column(column);
                column.identity.map(|_| format!("column {} of table {}", column.name, table.name))
            }
            Relation::Table(table) => match table.kind {
                TableKind::Undeliverable { queue } => self.catalog.object(queue).map(describe),
                _ => None,
            },
            Relation::View(_) => None,
        }
    }

    fn drop_index(&mut self, index: Oid, cascade: bool) -> Result<()> {
        match self.catalog.relation(index) {
            Some(Relation::Index(table, _)) => {
                let (table, earlier) = (table.id, self.catalog.clone());
                self.remove_index(table, index, cascade)?;
                self.remove_stranded_expressions(&earlier, cascade)
            }
            _ => Ok(()),
        }
    }

    /// Drops an object that goes with another, and whatever needs it.
    pub fn remove_object(&mut self, id: Oid) -> Result<()> {
        self.remove_all(vec![id], true)
    }

    /// Drops a column that needs `subject`, unless it is gone already. A materialized view goes whole.
    pub fn remove_needy_column(&mut self, id: Oid, column: &str, subject: &str, cascade: bool) -> Result<()> {
        let Some(table) = self.catalog.table(id).filter(|it| it.position_of(column).is_some()).cloned() else {
            return Ok(());
        };
        if table.materialized.is_some() {
            self.require_cascade(cascade, subject, &self.catalog.title(id))?;
            return self.remove_object(id);
        }
        self.require_cascade(cascade, subject, &format!("column {column} of table {}", table.name))?;
        require_plain(&table)?;
        self.drop_column(id, &Identifier::new(column), false, true)
    }

    pub fn remove_all(&mut self, mut unvisited: Vec<Oid>, cascade: bool) -> Result<()> {
        let catalog = self.catalog.clone();
        let mut doomed: BTreeSet<Oid> = unvisited.iter().copied().collect();
        while let Some(id) = unvisited.pop() {
            let Some(subject) = catalog.object(id) else { continue };
            for object in catalog.mentioning(id) {
                if let Some(is_automatic) = dependence(object, subject)
                    && doomed.insert(object.id())
                {
                    if !is_automatic {
                        self.require_cascade(cascade, &describe(subject), &describe(object))?;
                    }
                    unvisited.push(object.id());
                }
            }
        }
        for subject in doomed.iter().filter_map(|id| catalog.object(*id)) {
            match subject {
                Object::Table(table) => {
                    for reference in catalog.references_to(table).filter(|it| !doomed.contains(&it.table.id)) {
                        self.require_cascade(cascade, &describe(subject), &describe_reference(reference))?;
                        self.remove_constraint(reference.table.id, reference.constraint.id, true)?;
                    }
                    let mut table = self.table(table.id)?;
                    table.constraints.clear();
                    self.put_table(table);
                }
                Object::Sequence(sequence) => self.forget_counter(sequence)?,
                _ => {}
            }
        }
        doomed.iter().for_each(|id| self.catalog.remove(*id));
        self.remove_stranded_extensions(&catalog, cascade)?;
        self.remove_stranded_collations(&catalog, cascade)?;
        self.remove_users_of_types(&catalog, cascade)?;
        self.remove_users_of_routines(&catalog, cascade)?;
        self.remove_stranded_expressions(&catalog, cascade)
    }

    /// Drops the parts of objects whose literals name a relation which was in `earlier`, and is gone.
    fn remove_stranded_expressions(&mut self, earlier: &Catalog, cascade: bool) -> Result<()> {
        let now = self.catalog.clone();
        for id in now.users_of(now.touched_since(earlier), earlier).into_iter().map(Object::id) {
            self.remove_sites(id, cascade, |site, text| {
                let named = (!site.has_queries()).then(|| relations_named_in(text, id, earlier))?.ok()?;
                let gone = earlier.relation(named.into_iter().find(|id| now.relation(*id).is_none())?)?;
                Some(format!("{} {}", kind_of(gone).noun(), gone.name()))
            })?;
        }
        Ok(())
    }
}
