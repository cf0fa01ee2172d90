//! Adding, renaming and dropping constraints.

use super::Editor;
use super::gin::Method;
use super::grouping::hide_key;
use super::index::{is_descending, plain_column, require_comparable};
use crate::parse::{SET_ON_DELETE, name_parts};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{
    Action, ColumnId, Constraint, ConstraintKind, ForeignKey, Index, KeyCheck, KeyColumn, KeySource, Privilege,
    Reference, Table,
};
use henge_value::{Base, DataType};
use sqlparser::ast::{
    self, ConstraintCharacteristics, ConstraintReferenceMatchKind, DeferrableInitial, Ident, NullsDistinctOption,
    ReferentialAction, TableConstraint,
};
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

fn action(declared: Option<ReferentialAction>) -> Action {
    match declared {
        None | Some(ReferentialAction::NoAction) => Action::NoAction,
        Some(ReferentialAction::Restrict) => Action::Restrict,
        Some(ReferentialAction::Cascade) => Action::Cascade,
        Some(ReferentialAction::SetNull) => Action::SetNull,
        Some(ReferentialAction::SetDefault) => Action::SetDefault,
    }
}

/// Whether a constraint is deferrable, and whether it begins deferred.
pub fn timing(characteristics: &Option<ConstraintCharacteristics>) -> Result<(bool, bool)> {
    let ConstraintCharacteristics { deferrable, initially, enforced } = characteristics.unwrap_or_default();
    let is_deferred = initially == Some(DeferrableInitial::Deferred);
    match (deferrable, enforced) {
        (_, Some(false)) => Err(Error::unsupported("NOT ENFORCED")),
        (Some(false), _) if is_deferred => {
            Err(err!(SYNTAX_ERROR, "constraint declared INITIALLY DEFERRED must be DEFERRABLE"))
        }
        _ => Ok((deferrable.unwrap_or(is_deferred), is_deferred)),
    }
}

/// What a key or an exclusion constraint says of when it is checked.
fn characteristics_of(constraint: &TableConstraint) -> Option<ConstraintCharacteristics> {
    match constraint {
        TableConstraint::PrimaryKey(key) => key.characteristics,
        TableConstraint::Unique(key) => key.characteristics,
        TableConstraint::Exclude(key) => key.characteristics,
        TableConstraint::UniqueUsingIndex(key) | TableConstraint::PrimaryKeyUsingIndex(key) => key.characteristics,
        _ => None,
    }
}

pub fn column_ids(table: &Table, names: &[Ident], place: &str) -> Result<Vec<ColumnId>> {
    let id = |name: &Ident| match table.position_of(&name.value) {
        Some(position) => Ok(table.columns[position].id),
        None => Err(err!(UNDEFINED_COLUMN, "column \"{}\" {place} does not exist", name.value)),
    };
    names.iter().map(id).collect()
}

fn key_columns(table: &Table, columns: &[ast::IndexColumn], noun: &str) -> Result<Vec<KeyColumn>> {
    let mut key: Vec<KeyColumn> = Vec::new();
    for declared in columns {
        let name = plain_column(&declared.column.expr)
            .ok_or_else(|| err!(SYNTAX_ERROR, "a {noun} constraint takes columns, not expressions"))?;
        let column = column_ids(table, std::slice::from_ref(name), "named in key")?[0];
        if key.iter().any(|earlier| earlier.column == column) {
            return Err(err!(DUPLICATE_COLUMN, "column \"{}\" appears twice in {noun} constraint", name.value));
        }
        require_comparable(table.column(column).data_type)?;
        key.push(KeyColumn { column, descending: is_descending(declared)? });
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

fn missing_constraint(table: &Table, name: &Ident) -> Error {
    err!(UNDEFINED_OBJECT, "constraint \"{}\" of relation \"{}\" does not exist", name.value, table.name)
}

pub fn find_constraint<'a>(table: &'a mut Table, name: &Ident) -> Result<&'a mut Constraint> {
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
    /// Keys come first, since a table's foreign keys may refer to them.
    pub fn add_constraints(&mut self, table: Oid, mut constraints: Vec<TableConstraint>) -> Result<()> {
        constraints.sort_by_key(|constraint| match constraint {
            TableConstraint::PrimaryKey(_) => 0,
            TableConstraint::ForeignKey(_) => 2,
            _ => 1,
        });
        constraints.iter().try_for_each(|constraint| self.add_constraint(table, constraint, true))
    }

    pub fn add_constraint(&mut self, id: Oid, constraint: &TableConstraint, validated: bool) -> Result<()> {
        let mut table = self.table(id)?;
        let (name, kind, characteristics) = match constraint {
            TableConstraint::Check(ast::CheckConstraint { name, expr, no_inherit: _, enforced: None | Some(true) }) => {
                let (expression, bound) = self.row_expression(expr, &table, Some(DataType::BOOL))?;
                let only_column = if let [position] = bound.columns[..] { &table.columns[position].name } else { "" };
                (
                    self.constraint_name(&table, name, &[only_column], "check"),
                    ConstraintKind::Check { expression },
                    None,
                )
            }
            TableConstraint::ForeignKey(declared) => {
                let columns: Vec<&str> = declared.columns.iter().map(|column| column.value.as_str()).collect();
                let name = self.constraint_name(&table, &declared.name, &columns, "fkey");
                let key = self.foreign_key(&table, &name, declared)?;
                (name, ConstraintKind::ForeignKey(key), declared.characteristics)
            }
            _ if !validated => return Err(Error::unsupported("NOT VALID on a primary key or unique constraint")),
            _ => {
                let characteristics = characteristics_of(constraint);
                let (name, kind) = if timing(&characteristics)?.0 {
                    self.add_deferrable_key(&mut table, constraint)?
                } else {
                    self.add_key(&mut table, constraint)?
                };
                (name, kind, characteristics)
            }
        };
        require_new_name(&table, &name)?;
        let (deferrable, initially_deferred) = timing(&characteristics)?;
        let id = self.catalog.allocate_id();
        table.constraints.push(Constraint { id, name, kind, deferrable, initially_deferred, validated, comment: None });
        self.put_table(table);
        Ok(())
    }

    pub fn constraint_name(&self, table: &Table, given: &Option<Ident>, columns: &[&str], label: &str) -> String {
        given.as_ref().map_or_else(|| self.choose_name(table, columns, label), |name| name.value.clone())
    }

    fn add_key(&mut self, table: &mut Table, constraint: &TableConstraint) -> Result<(String, ConstraintKind)> {
        match constraint {
            TableConstraint::PrimaryKey(declared) if declared.index_name.is_none() => {
                // The table is its own primary index, so that includes every column.
                column_ids(table, &declared.include, "named in key")?;
                let name = self.constraint_name(table, &declared.name, &[], "pkey");
                self.require_free(table.schema, &name)?;
                Ok((name, self.set_primary_key(table, key_columns(table, &declared.columns, "primary key")?)?))
            }
            TableConstraint::Unique(declared) if declared.index_name.is_none() => {
                let key = key_columns(table, &declared.columns, "unique")?;
                let columns: Vec<&str> = key.iter().map(|part| table.column(part.column).name.as_str()).collect();
                let name = self.constraint_name(table, &declared.name, &columns, "key");
                self.require_free(table.schema, &name)?;
                let mut index = self.new_index(table, &name, &declared.columns, &declared.include, Method::Whole)?;
                index.unique = true;
                index.nulls_not_distinct = declared.nulls_distinct == NullsDistinctOption::NotDistinct;
                let kind = ConstraintKind::Unique { index: index.id };
                table.indexes.push(index);
                Ok((name, kind))
            }
            TableConstraint::UniqueUsingIndex(using) => self.adopt_index(table, using),
            TableConstraint::PrimaryKeyUsingIndex(using) => {
                let (name, _) = self.adopt_index(table, using)?;
                let adopted = table.indexes.iter().find(|index| index.name == name).and_then(unique_columns);
                let key = adopted.into_iter().flatten().map(|column| KeyColumn { column, descending: false });
                table.indexes.retain(|index| index.name != name);
                Ok((name, self.set_primary_key(table, key.collect())?))
            }
            TableConstraint::Exclude(declared) => self.add_exclusion(table, declared),
            other => Err(Error::unsupported(format_args!("the constraint {other}"))),
        }
    }

    /// A table's own key can hold no duplicates even for a moment, so a deferrable primary key is one more index.
    fn add_deferrable_key(
        &mut self,
        table: &mut Table,
        constraint: &TableConstraint,
    ) -> Result<(String, ConstraintKind)> {
        let ((name, kind), check) = match constraint {
            TableConstraint::Exclude(declared) => return self.add_exclusion(table, declared),
            TableConstraint::PrimaryKeyUsingIndex(using) => (self.adopt_index(table, using)?, KeyCheck::PrimaryKey),
            TableConstraint::PrimaryKey(declared) => {
                key_columns(table, &declared.columns, "primary key")?;
                let name = self.constraint_name(table, &declared.name, &[], "pkey");
                self.require_free(table.schema, &name)?;
                let index = self.new_index(table, &name, &declared.columns, &declared.include, Method::Whole)?;
                let kind = ConstraintKind::Unique { index: index.id };
                table.indexes.push(index);
                ((name, kind), KeyCheck::PrimaryKey)
            }
            unique => (self.add_key(table, unique)?, KeyCheck::Unique),
        };
        self.make_deferrable(table, &name, check)?;

        // The index may have been all that a foreign key had to refer to.
        let mut keys = self.catalog.references_to(table);
        if keys.any(|reference| !is_unique_key(table, &reference.key.parent_columns)) {
            return Err(deferrable_parent(table));
        }
        Ok((name, kind))
    }

    fn adopt_index(&self, table: &mut Table, using: &ast::ConstraintUsingIndex) -> Result<(String, ConstraintKind)> {
        let old = &using.index_name.value;
        let name = &using.name.as_ref().unwrap_or(&using.index_name).value;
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

    fn foreign_key(&self, table: &Table, name: &str, declared: &ast::ForeignKeyConstraint) -> Result<ForeignKey> {
        const PLACE: &str = "referenced in foreign key constraint";
        let parent = self.catalog.resolve_table(self.scope(), &name_parts(&declared.foreign_table))?;
        parent.require_writable()?;
        self.catalog.check_any_column(self.role(), parent.id, Privilege::References)?;
        let mut lists =
            declared.referred_columns.split(|name| name.quote_style.is_none() && name.value == SET_ON_DELETE);
        let parent_columns = match lists.next().unwrap_or_default() {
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
            on_delete: action(declared.on_delete),
            on_update: action(declared.on_update),
            match_full: declared.match_kind == Some(ConstraintReferenceMatchKind::Full),
            set_on_delete: column_ids(table, lists.next().unwrap_or_default(), PLACE)?,
        };
        if let Some(stray) = key.set_on_delete.iter().find(|column| !key.columns.contains(column)) {
            let name = &table.column(*stray).name;
            return Err(err!(
                INVALID_COLUMN_REFERENCE,
                "column \"{name}\" referenced in ON DELETE SET action must be part of foreign key"
            ));
        }
        if declared.match_kind == Some(ConstraintReferenceMatchKind::Partial) {
            return Err(Error::unsupported("MATCH PARTIAL"));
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

    pub fn rename_constraint(&mut self, id: Oid, old: &Ident, new: &Ident) -> Result<()> {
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

    pub fn drop_constraint(&mut self, id: Oid, name: &Ident, if_exists: bool, cascade: bool) -> Result<()> {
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
