//! What can be done to any object: renaming it, moving it, giving it away and commenting on it.

use super::Editor;
use super::constraint::find_constraint;
use super::editor::{find_column, simple_name, wrong_kind};
use super::stored_sql::rename_in_expressions;
use crate::parse::{CommentSubject, Identifier, ObjectChange, ObjectKind, QualifiedName};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Object, Privilege, Relation, Table, TableKind};
use std::sync::Arc;

impl Editor {
    pub fn edit(&mut self, id: Oid, change: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.catalog.object(id).cloned() {
            change(&mut object);
            self.catalog.put(object);
        }
    }

    /// An object of that kind that the role owns. As in PostgreSQL, any relation passes for a table.
    pub fn owned_object(&mut self, kind: ObjectKind, name: &QualifiedName, if_exists: bool) -> Result<Option<Oid>> {
        let id = match kind {
            ObjectKind::Database => self.database_id(simple_name(name)?)?,
            ObjectKind::Schema => self.schema_id(simple_name(name)?)?,
            _ => {
                return match self.owned_relation(name, if_exists)? {
                    Some((_, found)) if found != kind && kind != ObjectKind::Table => {
                        Err(wrong_kind(&name.to_string(), kind))
                    }
                    found => Ok(found.map(|(id, _)| id)),
                };
            }
        };
        self.catalog.check_owner(self.role(), id).map(|()| Some(id))
    }

    pub fn change_object(&mut self, id: Oid, change: &ObjectChange) -> Result<()> {
        match change {
            ObjectChange::Rename(new) => self.rename(id, &new.value),
            ObjectChange::Owner(owner) => self.give_away(id, owner),
            ObjectChange::Schema(schema) => self.move_to_schema(id, schema),
        }
    }

    pub fn rename(&mut self, id: Oid, name: &str) -> Result<()> {
        self.has_renamed = true;
        let user_type = self.catalog.user_type(id).cloned();
        match self.catalog.relation(id) {
            Some(Relation::Index(table, _)) => return self.rename_index(table.id, id, name),
            Some(relation) => self.require_free(relation.schema(), name)?,
            None if user_type.is_some() => {
                user_type.into_iter().try_for_each(|it| self.require_free_type(it.schema, name))?
            }
            None if self.catalog.is_temporary(id) && self.catalog.schema(id).is_some() => {
                return Err(Error::unsupported("renaming a temporary schema"));
            }
            None if self.catalog.schema(id).is_some() => self.require_free_schema(name)?,
            None if id == self.scope().database => {
                return Err(err!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed"));
            }
            None => self.require_free_database(name)?,
        }
        // Where no column has the table's name, that stands for the whole row.
        if let Some(table) = self.catalog.table(id).filter(|table| table.position_of(&table.name).is_none()) {
            let (mut renamed, is_hidden) = (Table::clone(table), table.position_of(name).is_some());
            rename_in_expressions(&mut renamed, &table.name, name)?;
            if is_hidden && renamed != **table {
                return Err(Error::unsupported(
                    "naming a table after its column while a check or index uses its whole row",
                ));
            }
            self.catalog.put(renamed);
        }
        self.edit(id, |object| *object.name_mut() = name.to_owned());
        Ok(())
    }

    /// The object, and those that share its owner and schema.
    fn with_parts(&self, id: Oid) -> Vec<Oid> {
        let mut ids: Vec<Oid> = self.sequences_of(id, None).iter().map(|sequence| sequence.id).collect();
        if let Some(TableKind::Queue { undeliverable }) = self.catalog.table(id).map(|table| table.kind) {
            ids.push(undeliverable);
        }
        ids.push(id);
        ids
    }

    pub fn give_away(&mut self, id: Oid, owner: &Identifier) -> Result<()> {
        let owner = self.role_to_become(owner)?;
        let schema = self.catalog.relation(id).map(Relation::schema).or(self.catalog.user_type(id).map(|it| it.schema));
        let schema = schema.or(self.catalog.routine(id).map(|routine| routine.schema));
        if let Some(schema) =
            schema.filter(|id| !self.catalog.is_superuser(self.role()) && !self.catalog.is_temporary(*id))
        {
            self.catalog.check_privilege(owner, schema, Privilege::Create)?;
        }
        for part in self.with_parts(id) {
            self.edit(part, |object| object.access_mut().into_iter().for_each(|(current, _)| *current = owner));
        }
        Ok(())
    }

    pub fn move_to_schema(&mut self, id: Oid, schema: &Identifier) -> Result<()> {
        if schema.value.starts_with(henge_catalog::OWN_TEMPORARY_SCHEMA) || self.catalog.is_temporary(id) {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas"));
        }
        let schema = self.schema_id(&schema.value)?;
        self.catalog.check_privilege(self.role(), schema, Privilege::Create)?;
        self.has_renamed = true;
        let is_movable = !matches!(self.catalog.relation(id), None | Some(Relation::Index(..)))
            && self.catalog.sequence(id).is_none_or(|sequence| sequence.owned_by.is_none());
        if !is_movable && self.catalog.user_type(id).is_none() {
            return Err(err!(
                WRONG_OBJECT_TYPE,
                "only a table, queue, view or free-standing sequence can change schema"
            ));
        }
        for part in self.with_parts(id) {
            let Some(mut object) = self.catalog.object(part).filter(|it| it.parent() != schema).cloned() else {
                continue;
            };
            self.require_free(schema, object.name())?;
            match &mut object {
                Object::Table(table) => {
                    table.index_names().try_for_each(|(_, name)| self.require_free(schema, name))?;
                    Arc::make_mut(table).schema = schema;
                }
                Object::View(view) => Arc::make_mut(view).schema = schema,
                Object::Sequence(sequence) => Arc::make_mut(sequence).schema = schema,
                Object::UserType(found) => Arc::make_mut(found).schema = schema,
                Object::Routine(routine) => Arc::make_mut(routine).schema = schema,
                Object::Database(_) | Object::Schema(_) | Object::Role(_) => {}
            }
            self.catalog.put(object);
        }
        Ok(())
    }

    pub fn comment(&mut self, subject: &CommentSubject, text: Option<String>) -> Result<()> {
        let id = match subject {
            CommentSubject::Column { relation, name } => return self.comment_on_column(relation, name, text),
            CommentSubject::Constraint { table, name } => return self.comment_on_constraint(table, name, text),
            CommentSubject::Object(kind, name) => self.owned_object(*kind, name, false)?,
            CommentSubject::Role(name) => Some(self.managed_role(name)?.id),
        };
        let Some(id) = id else { return Ok(()) };
        if let Some(Relation::Index(table, _)) = self.catalog.relation(id) {
            let mut table = (**table).clone();
            let is_declared = table.index(id).is_some();
            let index = table.indexes.iter_mut().find(|index| is_declared && index.id == id);
            let index = index.map(|index| &mut index.comment);
            *index.unwrap_or(&mut table.key_comment) = text;
            self.put_table(table);
        } else {
            self.edit(id, |object| *object.comment_mut() = text);
        }
        Ok(())
    }

    fn comment_on_column(&mut self, relation: &QualifiedName, name: &Identifier, text: Option<String>) -> Result<()> {
        if self.comment_on_attribute(relation, &name.value, &text)? {
            return Ok(());
        }
        if let Some((view, ObjectKind::View)) = self.owned_relation(relation, false)? {
            return self.edit_view_column(view, name, |column| column.comment = text);
        }
        let mut table = self.owned_table(relation)?;
        let position = find_column(&table, name)?;
        table.columns[position].comment = text;
        self.put_table(table);
        Ok(())
    }

    fn comment_on_constraint(&mut self, table: &QualifiedName, name: &Identifier, text: Option<String>) -> Result<()> {
        let mut table = self.owned_table(table)?;
        find_constraint(&mut table, name)?.comment = text;
        self.put_table(table);
        Ok(())
    }
}
