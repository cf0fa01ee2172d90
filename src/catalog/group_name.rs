//! Entity groups by name, as sessions, roles and the records of erasures keep them.

use crate::rows::Layout;
use crate::{Catalog, Table, TableKind};
use henge_base::{Oid, Result, err};
use henge_entity::Db;
use henge_storage::GroupKey;
use henge_value::{DataType, TextContext, Value, key, quote_literal};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Unlike a [`GroupKey`], it outlives a rewrite of its root, and means the same in a restored cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupName {
    pub root: Oid,
    /// The text forms of the key's values.
    pub key: Vec<String>,
}

impl Table {
    /// The types of the values that name one of a root's groups. They have no modifiers, so that a key is never rounded
    /// into another.
    pub fn group_key_types(&self) -> impl Iterator<Item = DataType> {
        self.key[..self.group_key_len].iter().map(|part| self.column(part.column).data_type.without_typmod())
    }
}

impl Catalog {
    /// Fails unless the table is a root whose groups are named by so many values.
    pub fn check_group_key(&self, root: &Table, given: usize) -> Result<()> {
        let (name, wanted) = (&root.name, root.group_key_len);
        if root.root.is_some() {
            let hint = format!("Its rows are in the entity groups of \"{}\".", self.root_of(root).name);
            return Err(err!(WRONG_OBJECT_TYPE, "\"{name}\" is not the root of its entity groups").with_hint(hint));
        }
        if root.primary_key().is_none() {
            return Err(err!(WRONG_OBJECT_TYPE, "\"{name}\" has no primary key, so its entity groups have no names"));
        }
        if given != wanted {
            let message = format!("an entity group of \"{name}\" is named by {wanted} values, not {given}");
            return Err(err!(INVALID_PARAMETER_VALUE, "{message}"));
        }
        Ok(())
    }

    /// The table whose group key says which tenant a row is of: its own, or for undeliverable messages their queue.
    /// The two have those columns in the same places.
    pub fn keyed_as<'a>(&'a self, table: &'a Table) -> &'a Table {
        match table.kind {
            TableKind::Undeliverable { queue } => self.table(queue).map_or(table, |queue| queue),
            TableKind::Plain | TableKind::Queue { .. } => table,
        }
    }

    /// The root, the tables and queues in its groups, and those queues' undeliverable messages. Parents come first.
    pub fn family_of<'a>(&'a self, root: &'a Arc<Table>) -> Vec<&'a Arc<Table>> {
        let children = self.children_of(root);
        let undeliverable = children.iter().filter_map(|table| match table.kind {
            TableKind::Queue { undeliverable } => self.table(undeliverable),
            TableKind::Plain | TableKind::Undeliverable { .. } => None,
        });
        std::iter::once(root).chain(children.iter().copied()).chain(undeliverable).collect()
    }

    /// The group to which every session that logs in or acts as the role is confined.
    pub fn binding_of(&self, role: Oid) -> Option<&Arc<GroupName>> {
        self.role(role)?.entity_group.as_ref()
    }

    /// Whether each of the table's rows belongs to one of the root's groups.
    pub fn is_in_family(&self, table: Oid, root: Oid) -> bool {
        self.table(table).is_some_and(|table| self.root_of(self.keyed_as(table)).id == root)
    }
}

impl GroupName {
    pub fn new(root: &Table, values: &[Value], context: &dyn TextContext) -> Self {
        let texts = values.iter().zip(root.group_key_types()).map(|(value, its)| value.to_text(its, context));
        Self { root: root.id, key: texts.collect() }
    }

    pub fn of_group(root: &Table, group: &GroupKey, context: &dyn TextContext) -> Result<Self> {
        let (layout, mut encoded) = (Layout::of_table(root), group.values());
        let parts = layout.parts[..layout.group_len].iter();
        let values = parts.map(|part| key::decode(&mut encoded, part.data_type, part.order()));
        Ok(Self::new(root, &values.collect::<Result<Vec<_>>>()?, context))
    }

    /// The root as the catalog has it, if its groups can still be named so.
    pub fn root_in<'a>(&self, catalog: &'a Catalog) -> Result<&'a Table> {
        let gone = || err!(UNDEFINED_TABLE, "the root table of the entity group does not exist");
        let root = catalog.table(self.root).ok_or_else(gone)?;
        catalog.check_group_key(root, self.key.len()).map(|()| &**root)
    }

    pub fn values(&self, root: &Table, context: &dyn TextContext) -> Result<Vec<Value>> {
        self.key.iter().zip(root.group_key_types()).map(|(text, its)| Value::parse_text(text, its, context)).collect()
    }

    /// What [`GroupKey::values`] gives for the group.
    pub fn encoded(&self, root: &Table, context: &dyn TextContext) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        for (value, part) in self.values(root, context)?.iter().zip(&root.key) {
            key::encode(value, crate::KeyPart::of_key_column(root, part).order(), &mut encoded);
        }
        Ok(encoded)
    }

    pub fn group(&self, db: &Db, root: &Table, context: &dyn TextContext) -> Result<GroupKey> {
        Ok(Layout::of_table(root).group(db, &self.values(root, context)?))
    }

    /// As SQL writes it, such as `public.org (5)`.
    pub fn describe(&self, catalog: &Catalog) -> String {
        let root = catalog.table(self.root).map(|root| catalog.qualified_name(root.schema, &root.name));
        let is_plain = |text: &str| text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
        let key = self.key.iter().map(|text| if is_plain(text) { text.clone() } else { quote_literal(text) });
        format!("{} ({})", root.unwrap_or_else(|| self.root.to_string()), Vec::from_iter(key).join(", "))
    }
}
