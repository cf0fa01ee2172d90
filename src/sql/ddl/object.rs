//! What can be done to any object: renaming it, moving it, giving it away and commenting on it.

use super::Editor;
use super::constraint::find_constraint;
use super::editor::{find_column, simple_name, wrong_kind};
use crate::parse::{ObjectChange, ObjectKind};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Object, Privilege, Relation, TableKind};
use sqlparser::ast::{CommentObject, Ident, ObjectName, Owner};
use std::sync::Arc;

impl Editor {
    pub fn edit(&mut self, id: Oid, change: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.catalog.object(id).cloned() {
            change(&mut object);
            self.catalog.put(object);
        }
    }

    /// An object of that kind that the role owns. As in PostgreSQL, any relation passes for a table.
    fn owned_object(&mut self, kind: ObjectKind, name: &ObjectName, if_exists: bool) -> Result<Option<Oid>> {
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

    pub fn alter_object(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
        if_exists: bool,
        change: &ObjectChange,
    ) -> Result<()> {
        let Some(id) = self.owned_object(kind, name, if_exists)? else { return Ok(()) };
        match change {
            ObjectChange::Rename(new) => self.rename(id, &new.value),
            ObjectChange::Owner(owner) => self.give_away(id, owner),
            ObjectChange::Schema(schema) => self.move_to_schema(id, schema),
            ObjectChange::ResetOptions(_) if self.catalog.table(id).is_none() => {
                Err(wrong_kind(&name.to_string(), kind))
            }
            ObjectChange::ResetOptions(names) => self.reset_options(id, names),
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

    pub fn give_away(&mut self, id: Oid, owner: &Owner) -> Result<()> {
        let owner = match owner {
            Owner::Ident(name) => self.role_to_become(name)?,
            Owner::CurrentRole | Owner::CurrentUser => self.role(),
            Owner::SessionUser => self.role_to_become(&Ident::new("session_user"))?,
        };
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

    pub fn move_to_schema(&mut self, id: Oid, schema: &Ident) -> Result<()> {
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

    pub fn comment(&mut self, kind: CommentObject, name: &ObjectName, text: &Option<String>) -> Result<()> {
        let text = text.clone().filter(|text| !text.is_empty());
        let id = match kind {
            CommentObject::Column => return self.comment_on_column(name, text),
            CommentObject::Database => self.owned_object(ObjectKind::Database, name, false)?,
            CommentObject::Schema => self.owned_object(ObjectKind::Schema, name, false)?,
            CommentObject::Table => self.owned_object(ObjectKind::Table, name, false)?,
            CommentObject::View => self.owned_object(ObjectKind::View, name, false)?,
            CommentObject::MaterializedView => self.owned_object(ObjectKind::MaterializedView, name, false)?,
            CommentObject::Sequence => self.owned_object(ObjectKind::Sequence, name, false)?,
            CommentObject::Index => self.owned_object(ObjectKind::Index, name, false)?,
            CommentObject::Role | CommentObject::User => Some(self.managed_role(&Ident::new(simple_name(name)?))?.id),
            other => return Err(Error::unsupported(format_args!("COMMENT ON {other}"))),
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

    fn comment_on_column(&mut self, name: &ObjectName, text: Option<String>) -> Result<()> {
        let mut table_name = name.clone();
        let column = table_name.0.pop().and_then(|part| part.as_ident().cloned()).filter(|_| !table_name.0.is_empty());
        let column = column.ok_or_else(|| err!(SYNTAX_ERROR, "column name must be qualified"))?;
        if self.comment_on_attribute(&table_name, &column.value, &text)? {
            return Ok(());
        }
        let mut table = self.owned_table(&table_name)?;
        let position = find_column(&table, &column)?;
        table.columns[position].comment = text;
        self.put_table(table);
        Ok(())
    }

    pub fn comment_on_constraint(&mut self, table: &ObjectName, name: &Ident, text: &Option<String>) -> Result<()> {
        let mut table = self.owned_table(table)?;
        find_constraint(&mut table, name)?.comment = text.clone().filter(|text| !text.is_empty());
        self.put_table(table);
        Ok(())
    }
}
