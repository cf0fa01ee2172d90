//! Making and dropping a session's temporary schema, ON COMMIT, and keeping what lasts from resting on what does not.

use super::editor::Editor;
use crate::bind::stored::definition_of;
use crate::execute::Context;
use crate::parse::{Ddl, ObjectKind, OnCommit, QualifiedName, name_parts};
use crate::write::{RowPages, TableRules, TableWriter};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{
    BOOTSTRAP_ROLE, Catalog, Grant, NameScope, OWN_TEMPORARY_SCHEMA, Object, PUBLIC, Privilege, Schema, Table,
    TableKind, TxnCatalog, path_with_temporary_schema,
};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Just before a commit: empties those of the tables that are ON COMMIT DELETE ROWS, and drops the others.
pub async fn end_temporary_tables(tables: Vec<Oid>, context: &Context) -> Result<()> {
    let context = &Context { txn: context.txn.with_lasting_reads(), ..context.clone() };
    let catalog = context.txn.catalog();
    let (emptied, dropped): (Vec<_>, Vec<_>) =
        tables.into_iter().filter_map(|id| catalog.table(id)).partition(|table| table.empties_at_commit);

    for table in emptied {
        let mut writer = TableWriter::new(&Arc::new(TableRules::for_rewrite(table, &context.session)?), context);
        let mut pages = RowPages::of_table(&context.txn.frozen(), table)?;
        while let Some(rows) = pages.next(context).await? {
            writer.delete(&rows).await?;
        }
    }
    if !dropped.is_empty() {
        let mut editor = Editor::open_for_temporary(context).await?;
        editor.drops_broken_views = true;
        editor.remove_all(dropped.iter().map(|table| table.id).collect(), true)?;
        editor.finish().await?;
    }
    Ok(())
}

/// Whether the statement seems to change temporary relations only. A wrong guess costs a wait, or at worst a conflict.
pub fn is_on_temporary_relations(ddl: &Ddl, context: &Context) -> bool {
    let (catalog, scope) = (&context.session.catalog, context.session.scope());
    let is_temporary = |name: &QualifiedName| match catalog.find_relation(scope, &name_parts(name)) {
        Ok(Some(relation)) => catalog.is_temporary(relation.schema()),
        // DROP TABLE IF EXISTS usually comes just before the table is made.
        _ => matches!(ddl, Ddl::Drop { .. }) && scope.temporary_schema().is_some(),
    };
    match ddl {
        Ddl::CreateTable(table) => matches!(name_parts(&table.name)[..], [OWN_TEMPORARY_SCHEMA, _]),
        Ddl::CreateSequence { name, .. } => matches!(name_parts(name)[..], [OWN_TEMPORARY_SCHEMA, _]),
        Ddl::CreateIndex(index) => is_temporary(&index.table),
        Ddl::AlterTable(statement) => is_temporary(&statement.name),
        Ddl::Truncate(statement) => statement.tables.iter().all(is_temporary),
        Ddl::Drop { kind: ObjectKind::Table, names, .. } => names.iter().all(is_temporary),
        Ddl::DropTemporary(_) => true,
        _ => false,
    }
}

impl Editor {
    /// Whether a new object goes to the temporary schema, given the schema in its name, if there is one.
    pub fn means_temporary_schema(&self, schema: Option<&str>) -> bool {
        let scope = self.scope();
        let Some(schema) = schema else {
            let place = scope.search_path.iter().position(|entry| entry == OWN_TEMPORARY_SCHEMA);
            let before = place.map(|place| NameScope { search_path: &scope.search_path[..place], ..scope });
            return before.is_some_and(|before| self.catalog.search_schemas(before).next().is_none());
        };
        schema == OWN_TEMPORARY_SCHEMA || Some(schema) == scope.temporary_schema()
    }

    /// The session's temporary schema, which is made when it is first needed.
    pub fn temporary_schema(&mut self) -> Result<Oid> {
        let (database, caller) = (self.scope().database, self.context.session.calls.caller.as_ref());
        self.catalog.check_privilege(self.role(), database, Privilege::Temporary)?;
        let name = caller.ok_or_else(|| Error::unsupported("a temporary object outside a session"))?.temporary_schema();
        if self.scope().temporary_schema().is_none() {
            let session = Arc::make_mut(&mut self.context.session);
            session.search_path = path_with_temporary_schema(&session.search_path, &name);
        }
        if let Some(schema) = self.catalog.schema_named(database, &name) {
            return Ok(schema.id);
        }

        // The session may use it under any role. It is the name that keeps other sessions out.
        let (id, grants) = (self.catalog.allocate_id(), vec![Grant::plain(PUBLIC, Privilege::Usage)]);
        self.catalog.put(Schema { id, database, name, owner: BOOTSTRAP_ROLE, grants, comment: None });
        Ok(id)
    }

    pub fn drop_temporary(&mut self, schemas: &[String]) -> Result<()> {
        self.drops_broken_views = true;
        let found = schemas.iter().filter_map(|name| self.catalog.schema_named(self.scope().database, name));
        self.remove_all(found.map(|schema| schema.id).collect(), true)?;
        self.notices.clear();
        Ok(())
    }

    pub fn set_on_commit(&self, table: &mut Table, action: Option<OnCommit>) -> Result<()> {
        if action.is_some() && !self.catalog.is_temporary(table.schema) {
            return Err(err!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables"));
        }
        table.empties_at_commit = action == Some(OnCommit::DeleteRows);
        if action == Some(OnCommit::Drop) {
            self.context.pending.end_at_commit(table.id);
        }
        Ok(())
    }

    /// The objects that go when the session ends.
    fn ending(&self) -> BTreeSet<Oid> {
        let schema = self.catalog.schema_in(self.scope(), OWN_TEMPORARY_SCHEMA);
        schema.map(|schema| self.catalog.ending_with(schema.id)).unwrap_or_default()
    }

    /// The schema of a new view. One that reads a temporary relation is temporary too, unless its name says otherwise.
    pub fn place_view(&mut self, name: &QualifiedName, depends_on: &[Oid]) -> Result<(Oid, String)> {
        let (parts, ending) = (name_parts(name), self.ending());
        if let ([name], true) = (&parts[..], depends_on.iter().any(|id| ending.contains(id))) {
            self.notice(format!("view \"{name}\" will be a temporary view"));
            return Ok((self.temporary_schema()?, (*name).to_owned()));
        }
        self.place_for(name).map(|(schema, name)| (schema, name.to_owned()))
    }

    /// A backup holds no temporary object, and must be whole without them.
    pub fn check_lifetimes(&self) -> Result<()> {
        let Some(schema) = self.catalog.schema_in(self.scope(), OWN_TEMPORARY_SCHEMA) else { return Ok(()) };
        let ending = self.ending();
        for object in self.catalog.touched_since(&self.before).into_iter().filter_map(|id| self.catalog.object(id)) {
            let was_temporary = self.before.object(object.id()).map(|_| self.before.is_temporary(object.id()));
            if was_temporary.is_some_and(|was| was != self.catalog.is_temporary(object.id())) {
                return Err(err!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas"));
            }
            match object {
                Object::Table(table) if table.schema == schema.id => self.check_temporary_table(table)?,
                Object::Routine(_) => {}
                _ if ending.contains(&object.id()) => {}
                _ if Catalog::names_schema(object, schema)
                    || self.parts_of(object).iter().any(|id| ending.contains(id)) =>
                {
                    let mut error = err!(
                        INVALID_TABLE_DEFINITION,
                        "permanent {} cannot use temporary objects",
                        self.catalog.title(object.id())
                    );
                    if matches!(object, Object::Table(table) if table.materialized.is_some()) {
                        error.code = henge_base::SqlState::FEATURE_NOT_SUPPORTED;
                    }
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_temporary_table(&self, table: &Table) -> Result<()> {
        if table.kind != TableKind::Plain || table.materialized.is_some() {
            return Err(Error::unsupported("a temporary queue or materialized view"));
        }
        for parent in table.foreign_keys().filter_map(|(_, key)| self.catalog.table(key.parent)) {
            if parent.schema != table.schema {
                return Err(err!(
                    INVALID_TABLE_DEFINITION,
                    "constraints on temporary tables may reference only temporary tables"
                ));
            } else if parent.empties_at_commit && !table.empties_at_commit {
                return Err(err!(FEATURE_NOT_SUPPORTED, "unsupported ON COMMIT and foreign key combination"));
            }
        }
        Ok(())
    }

    /// What the object refers to by id.
    fn parts_of(&self, object: &Object) -> Vec<Oid> {
        let own_type = self.catalog.type_of(object.id());
        let mut parts = Vec::from_iter(own_type.into_iter().flat_map(|it| self.catalog.types_within(it)));
        parts.extend(object.triggers().iter().map(|trigger| trigger.function));
        parts.extend(definition_of(object).into_iter().flat_map(|(_, depends_on)| depends_on));
        if let Object::Table(table) = object {
            parts.extend(table.foreign_keys().map(|(_, key)| key.parent));
            parts.extend(table.row_security.policies.iter().flat_map(|policy| &policy.depends_on));
        }
        parts
    }
}
