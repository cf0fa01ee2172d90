//! Adding, renaming and dropping constraints.

use super::Editor;
use super::gin::Method;
use super::grouping::{column_list, hide_key};
use super::index::{place, require_comparable};
use crate::parse::{
    ConstraintDefinition, ConstraintRule, ForeignKeyDefinition, Identifier, IndexKey, KeyDefinition, Parameter, Timing,
    name_parts,
};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{
    Action, ColumnId, Constraint, ConstraintKind, ForeignKey, Index, KeyCheck, KeyColumn, KeySource, Privilege,
    Reference, Table,
};
use henge_value::{Base, DataType};
use std::collections::BTreeSet;

/// Whether equal values of the two types have equal keys.
pub fn have_same_keys(left: DataType, right: DataType) -> bool {
    let family = |base: Base| match base {
        _ if base.is_integer() || base.is_oid() => Base::Int8,
        _ if base.is_string() => Base::Text,
        Base::Float4 => Base::Float8,
        Base::Cidr => Base::Inet,
        Base::Bit => Base::Varbit,
        _ => base,
    };
    left.is_array == right.is_array && family(left.base) == family(right.base)
}

pub fn require_matching_types(child: &Table, name: &str, key: &ForeignKey, parent: &Table) -> Result<()> {
    let mut pairs =
        key.columns.iter().zip(&key.parent_columns).map(|(own, its)| (child.column(*own), parent.column(*its)));
    match pairs.find(|(own, its)| !have_same_keys(own.data_type, its.data_type)) {
        None => Ok(()),
        Some((own, its)) => Err(err!(DATATYPE_MISMATCH, "foreign key constraint \"{name}\" cannot be implemented")
            .with_detail(format!(
                "Key columns \"{}\" and \"{}\" are of incompatible types: {} and {}.",
                own.name, its.name, own.data_type, its.data_type
            ))),
    }
}

/// An action that sets the foreign key's columns cannot set a generated one.
fn require_writable_columns(table: &Table, key: &ForeignKey) -> Result<()> {
    let event = match (key.on_update, key.on_delete) {
        _ if key.columns.iter().all(|column| table.column(*column).generated.is_none()) => return Ok(()),
        (Action::Cascade | Action::SetNull | Action::SetDefault, _) => "UPDATE",
        (_, Action::SetNull | Action::SetDefault) => "DELETE",
        _ => return Ok(()),
    };
    Err(err!(SYNTAX_ERROR, "invalid ON {event} action for foreign key constraint containing generated column"))
}

/// The columns of an index that is unique over whole columns and all rows.
fn unique_columns(index: &Index) -> Option<Vec<ColumnId>> {
    let column = |source: &KeySource| if let KeySource::Column(id) = source { Some(*id) } else { None };
    let columns: Option<Vec<_>> = index.keys.iter().map(|part| column(&part.source)).collect();
    columns.filter(|_| index.unique && index.predicate.is_none())
}

/// Whether a foreign key may refer to these columns.
fn is_unique_key(table: &Table, columns: &[ColumnId]) -> bool {
    let wanted: BTreeSet<&ColumnId> = columns.iter().collect();
    let mut keys = table
        .public_indexes()
        .filter_map(unique_columns)
        .chain(table.primary_key().map(|_| table.declared_key_columns()));
    wanted.len() == columns.len() && keys.any(|key| key.iter().collect::<BTreeSet<_>>() == wanted)
}

pub fn column_ids(table: &Table, names: &[Identifier], place: &str) -> Result<Vec<ColumnId>> {
    let id = |name: &Identifier| match table.position_of(&name.value) {
        Some(position) => Ok(table.columns[position].id),
        None => Err(err!(UNDEFINED_COLUMN, "column \"{}\" {place} does not exist", name.value)),
    };
    names.iter().map(id).collect()
}

fn key_columns(table: &Table, columns: &[IndexKey], noun: &str) -> Result<Vec<KeyColumn>> {
    let mut key: Vec<KeyColumn> = Vec::new();
    for declared in columns {
        let name = declared
            .plain_column()
            .ok_or_else(|| err!(SYNTAX_ERROR, "a {noun} constraint takes columns, not expressions"))?;
        let column = column_ids(table, std::slice::from_ref(name), "named in key")?[0];
        if key.iter().any(|earlier| earlier.column == column) {
            return Err(err!(DUPLICATE_COLUMN, "column \"{}\" appears twice in {noun} constraint", name.value));
        }
        require_comparable(table.column(column).data_type)?;
        key.push(KeyColumn { column, descending: declared.descending });
    }
    Ok(key)
}

fn deferrable_parent(parent: &Table) -> Error {
    err!(
        OBJECT_NOT_IN_PREREQUISITE_STATE,
        "cannot use a deferrable unique constraint for referenced table \"{}\"",
        parent.name
    )
}

fn missing_constraint(table: &Table, name: &Identifier) -> Error {
    err!(UNDEFINED_OBJECT, "constraint \"{}\" of relation \"{}\" does not exist", name.value, table.name)
}

pub fn find_constraint<'a>(table: &'a mut Table, name: &Identifier) -> Result<&'a mut Constraint> {
    let missing = missing_constraint(table, name);
    table.constraints.iter_mut().find(|constraint| constraint.name == name.value).ok_or(missing)
}

pub fn require_new_name(table: &Table, name: &str) -> Result<()> {
    match table.constraint_named(name) {
        Some(_) => Err(err!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{}\" already exists", table.name)),
        None => Ok(()),
    }
}

impl Editor {
    /// `ALTER TABLE ... ADD`, where the WITH list of a key may have Henge's own options, as in a dump.
    pub fn add_constraint_with_options(&mut self, id: Oid, declared: &ConstraintDefinition) -> Result<()> {
        let mut declared = declared.clone();
        let ConstraintRule::Key(key) = &mut declared.rule else { return self.add_constraint(id, &declared) };
        let mut options = Vec::from_iter(key.parameters.extract_if(.., |option| option.require_tuning().is_err()));
        for direction in options.extract_if(.., |option| option.name == "descending") {
            for name in column_list(&direction.value)? {
                let column =
                    key.columns.iter_mut().find(|it| it.plain_column().is_some_and(|it| it.value == name.value));
                let missing = || err!(UNDEFINED_COLUMN, "column \"{}\" is not in the key", name.value);
                column.ok_or_else(missing)?.descending = true;
            }
        }
        self.add_constraint(id, &declared)?;

        // A deferrable primary key has an index, as a unique constraint does.
        if options.is_empty() || declared.is_primary_key() && !declared.timing.deferrable {
            return options.iter().try_for_each(|option| match option.name.as_str() {
                "entity_group_adopt" => self.set_table_option(id, option),
                _ => option.require_tuning(),
            });
        }
        let mut table = self.table(id)?;
        let mut index = table.indexes.pop().expect("the constraint has just added its index");
        place(&mut table, &mut index, None, &options)?;
        table.indexes.push(index);
        self.put_table(table);
        Ok(())
    }

    /// Keys come first, since a table's foreign keys may refer to them.
    pub fn add_constraints<'a>(
        &mut self,
        table: Oid,
        constraints: impl IntoIterator<Item = &'a ConstraintDefinition>,
    ) -> Result<()> {
        let mut constraints = Vec::from_iter(constraints);
        constraints.sort_by_key(|it| (!it.is_primary_key(), matches!(it.rule, ConstraintRule::ForeignKey(_))));
        constraints.into_iter().try_for_each(|constraint| self.add_constraint(table, constraint))
    }

    pub fn add_constraint(&mut self, id: Oid, declared: &ConstraintDefinition) -> Result<()> {
        let ConstraintDefinition { name, rule, timing: Timing { deferrable, initially_deferred }, validated } =
            declared;
        let mut table = self.table(id)?;
        let (name, kind) = match rule {
            ConstraintRule::Check(condition) => {
                let (expression, bound) = self.row_expression(condition, &table, Some(DataType::BOOL))?;
                let only_column = if let [position] = bound.columns[..] { &table.columns[position].name } else { "" };
                (self.constraint_name(&table, name, &[only_column], "check"), ConstraintKind::Check { expression })
            }
            ConstraintRule::ForeignKey(key) => {
                let columns: Vec<&str> = key.columns.iter().map(|column| column.value.as_str()).collect();
                let name = self.constraint_name(&table, name, &columns, "fkey");
                let key = self.foreign_key(&table, &name, key)?;
                (name, ConstraintKind::ForeignKey(key))
            }
            ConstraintRule::Exclusion(exclusion) => self.add_exclusion(&mut table, name, exclusion)?,
            ConstraintRule::Key(key) => self.add_key(&mut table, name, key, *deferrable)?,
            ConstraintRule::KeyOnIndex { is_primary: true, index } if !deferrable => {
                let (name, _) = self.adopt_index(&mut table, name, index)?;
                let adopted = table.indexes.iter().find(|index| index.name == name).and_then(unique_columns);
                let key = adopted.into_iter().flatten().map(|column| KeyColumn { column, descending: false });
                table.indexes.retain(|index| index.name != name);
                (name, self.set_primary_key(&mut table, key.collect())?)
            }
            ConstraintRule::KeyOnIndex { index, .. } => self.adopt_index(&mut table, name, index)?,
        };
        if *deferrable && matches!(rule, ConstraintRule::Key(_) | ConstraintRule::KeyOnIndex { .. }) {
            self.defer_key(&mut table, &name, declared.is_primary_key())?;
        }

        require_new_name(&table, &name)?;
        table.constraints.push(Constraint {
            id: self.catalog.allocate_id(),
            name,
            kind,
            deferrable: *deferrable,
            initially_deferred: *initially_deferred,
            validated: *validated,
            comment: None,
        });
        self.put_table(table);
        Ok(())
    }

    pub fn constraint_name(&self, table: &Table, given: &Option<Identifier>, columns: &[&str], label: &str) -> String {
        given.as_ref().map_or_else(|| self.choose_name(table, columns, label), |name| name.value.clone())
    }

    /// A table's own key can hold no duplicates even for a moment, so a deferrable primary key is one more index.
    fn add_key(
        &mut self,
        table: &mut Table,
        name: &Option<Identifier>,
        declared: &KeyDefinition,
        deferrable: bool,
    ) -> Result<(String, ConstraintKind)> {
        declared.parameters.iter().try_for_each(Parameter::require_tuning)?;
        let key = key_columns(table, &declared.columns, if declared.is_primary { "primary key" } else { "unique" })?;
        let columns: Vec<&str> = key.iter().map(|part| table.column(part.column).name.as_str()).collect();
        let name = match declared.is_primary {
            true => self.constraint_name(table, name, &[], "pkey"),
            false => self.constraint_name(table, name, &columns, "key"),
        };
        self.require_free(table.schema, &name)?;
        if declared.is_primary && !deferrable {
            // The table is its own primary index, so that includes every column.
            column_ids(table, &declared.include, "named in key")?;
            return Ok((name, self.set_primary_key(table, key)?));
        }

        let index = self.new_index(table, &name, &declared.columns, &declared.include, Method::Whole)?;
        let kind = ConstraintKind::Unique { index: index.id };
        table.indexes.push(Index { unique: true, nulls_not_distinct: declared.nulls_not_distinct, ..index });
        Ok((name, kind))
    }

    fn defer_key(&mut self, table: &mut Table, name: &str, is_primary: bool) -> Result<()> {
        self.make_deferrable(table, name, if is_primary { KeyCheck::PrimaryKey } else { KeyCheck::Unique })?;

        // The index may have been all that a foreign key had to refer to.
        let mut keys = self.catalog.references_to(table);
        match keys.any(|reference| !is_unique_key(table, &reference.key.parent_columns)) {
            true => Err(deferrable_parent(table)),
            false => Ok(()),
        }
    }

    fn adopt_index(
        &self,
        table: &mut Table,
        name: &Option<Identifier>,
        index: &Identifier,
    ) -> Result<(String, ConstraintKind)> {
        let (old, name) = (&index.value, &name.as_ref().unwrap_or(index).value);
        if name != old {
            self.require_free(table.schema, name)?;
        }
        let id = match table.public_indexes().find(|index| index.name == *old) {
            None => return Err(err!(UNDEFINED_OBJECT, "index \"{old}\" does not exist")),
            Some(index) if unique_columns(index).is_none() || table.constraint_named(old).is_some() => {
                return Err(err!(WRONG_OBJECT_TYPE, "\"{old}\" is not a plain unique index"));
            }
            Some(index) => index.id,
        };
        table.indexes.iter_mut().filter(|index| index.id == id).for_each(|index| index.name.clone_from(name));
        Ok((name.clone(), ConstraintKind::Unique { index: id }))
    }

    pub fn set_primary_key(&mut self, table: &mut Table, key: Vec<KeyColumn>) -> Result<ConstraintKind> {
        super::exclusion::require_no_primary_key(table)?;
        table.columns.retain(|column| !column.is_hidden());
        for column in table.columns.iter_mut().filter(|column| key.iter().any(|part| part.column == column.id)) {
            column.not_null = true;
        }
        if table.root.is_none() {
            table.group_key_len = key.len();
        }
        table.key = key;
        Ok(ConstraintKind::PrimaryKey { index: self.catalog.allocate_id() })
    }

    fn foreign_key(&self, table: &Table, name: &str, declared: &ForeignKeyDefinition) -> Result<ForeignKey> {
        const PLACE: &str = "referenced in foreign key constraint";
        let parent = self.catalog.resolve_table(self.scope(), &name_parts(&declared.parent))?;
        parent.require_writable()?;
        self.catalog.check_any_column(self.role(), parent.id, Privilege::References)?;
        let parent_columns = match &declared.parent_columns[..] {
            [] if parent.deferrable_key().is_some() => return Err(deferrable_parent(parent)),
            [] if parent.primary_key().is_some() => parent.declared_key_columns(),
            [] => {
                return Err(err!(
                    INVALID_FOREIGN_KEY,
                    "there is no primary key for referenced table \"{}\"",
                    parent.name
                ));
            }
            named => column_ids(parent, named, PLACE)?,
        };
        for column in &parent_columns {
            self.catalog.check_column(self.role(), parent.id, *column, Privilege::References)?;
        }
        let key = ForeignKey {
            columns: column_ids(table, &declared.columns, PLACE)?,
            parent: parent.id,
            parent_columns,
            on_delete: declared.on_delete,
            on_update: declared.on_update,
            match_full: declared.match_full,
            set_on_delete: column_ids(table, &declared.set_on_delete, PLACE)?,
        };
        if let Some(stray) = key.set_on_delete.iter().find(|column| !key.columns.contains(column)) {
            let name = &table.column(*stray).name;
            return Err(err!(
                INVALID_COLUMN_REFERENCE,
                "column \"{name}\" referenced in ON DELETE SET action must be part of foreign key"
            ));
        }
        if !is_unique_key(parent, &key.parent_columns) {
            let is_on_them = |index: &Index| {
                index.keys.len() == key.parent_columns.len()
                    && key
                        .parent_columns
                        .iter()
                        .all(|id| index.keys.iter().any(|part| part.source == KeySource::Column(*id)))
            };
            if parent
                .indexes
                .iter()
                .any(|index| matches!(index.check, Some(KeyCheck::Unique | KeyCheck::PrimaryKey)) && is_on_them(index))
            {
                return Err(deferrable_parent(parent));
            }
            return Err(err!(
                INVALID_FOREIGN_KEY,
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                parent.name
            ));
        }
        if key.columns.len() != key.parent_columns.len() {
            return Err(err!(
                INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree"
            ));
        }
        require_matching_types(table, name, &key, parent)?;
        require_writable_columns(table, &key)?;
        Ok(key)
    }

    pub fn rename_constraint(&mut self, id: Oid, old: &Identifier, new: &Identifier) -> Result<()> {
        let mut table = self.table(id)?;
        require_new_name(&table, &new.value)?;
        let constraint = find_constraint(&mut table, old)?;
        if let ConstraintKind::PrimaryKey { index } | ConstraintKind::Unique { index } = constraint.kind {
            return self.rename_index(id, index, &new.value);
        }
        constraint.name.clone_from(&new.value);
        self.put_table(table);
        Ok(())
    }

    pub fn drop_constraint(&mut self, id: Oid, name: &Identifier, if_exists: bool, cascade: bool) -> Result<()> {
        let table = self.table(id)?;
        match table.constraint_named(&name.value) {
            Some(constraint) => {
                self.drops_broken_views |= cascade;
                self.remove_constraint(id, constraint.id, cascade)
            }
            None => self.excuse(if_exists, missing_constraint(&table, name)),
        }
    }

    /// Does nothing if the constraint has gone already.
    pub fn remove_constraint(&mut self, id: Oid, constraint: Oid, cascade: bool) -> Result<()> {
        let Ok(mut table) = self.table(id) else { return Ok(()) };
        let Some(place) = table.constraints.iter().position(|found| found.id == constraint) else { return Ok(()) };
        let Constraint { name, kind, .. } = table.constraints.remove(place);
        match kind {
            ConstraintKind::Unique { index } => table.indexes.retain(|other| other.id != index),
            ConstraintKind::PrimaryKey { .. } => {
                let kept = if table.grouping_declared && table.root.is_some() { table.group_key_len } else { 0 };
                hide_key(&mut table, kept);
                table.key_comment = None;
            }
            ConstraintKind::ForeignKey(_) if table.is_queue() => return self.remove_object(id),
            ConstraintKind::ForeignKey(_) | ConstraintKind::Check { .. } => {}
        }
        let subject = format!("constraint {name} on table {}", table.name);
        self.put_table(table);
        self.remove_stranded_references(id, &subject, cascade)
    }

    /// Drops the foreign keys whose unique key, the `subject`, has just gone.
    pub fn remove_stranded_references(&mut self, parent: Oid, subject: &str, cascade: bool) -> Result<()> {
        let (catalog, parent) = (self.catalog.clone(), self.table(parent)?);
        // A child's rows are filed under its root's primary key, so no other unique key can stand in for that.
        let is_stranded = |reference: &Reference| {
            !is_unique_key(&parent, &reference.key.parent_columns)
                || reference.table.root == Some(parent.id)
                    && !reference.table.is_adopted()
                    && parent.primary_key().is_none()
                    && reference.key.columns.iter().all(|column| reference.table.key_columns().contains(column))
        };
        for reference in catalog.references_to(&parent).filter(is_stranded) {
            self.require_cascade(cascade, subject, &super::drop::describe_reference(reference))?;
            self.remove_constraint(reference.table.id, reference.constraint.id, true)?;
        }
        Ok(())
    }
}
