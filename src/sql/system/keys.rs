//! The columns by which a system table can give some of its rows without working out the rest.
//!
//! A table's function describes the objects that the catalog *lists*. Values for these columns narrow the listing to a
//! few objects, whose rows include all that have those values. A column that is not named here narrows nothing.

use super::{DERIVED_OID_BIT, DESCRIBED_SCHEMAS, VirtualTable};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{FIRST_USER_OID, Object};
use henge_value::{DataType, Value};
use std::collections::BTreeSet;
use std::sync::Arc;

/// How a column's value leads to the object that the row describes. The most selective come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// The row is of a schema, and this is its name.
    Namespace,
    /// The id of the object, of a part of it, or of its array type.
    Id,
    /// The same, or 0 in rows that have none.
    OptionalId,
    /// An id that the object refers to, or 0.
    Reference,
    /// An id that the object refers to in any way, even by a name in its SQL.
    Dependency,
    Schema,
    SchemaName,
    /// The name of the object, or of a part of it.
    Name,
}

use Key::{Dependency, Id, Name, Namespace, OptionalId, Reference, Schema, SchemaName};

type Keys = &'static [(&'static str, Key)];

const OF_TABLE: Keys = &[("table_schema", SchemaName), ("table_name", Name)];
const OF_CONSTRAINT: Keys = &[("constraint_schema", SchemaName), ("constraint_name", Name)];
const OF_BOTH: Keys = &[OF_TABLE[0], OF_TABLE[1], OF_CONSTRAINT[0], OF_CONSTRAINT[1]];

impl VirtualTable {
    fn keys(&self) -> Keys {
        match (self.schema, self.name) {
            (_, "pg_namespace") => &[("oid", Id), ("nspname", Namespace)],
            (_, "pg_class") => &[("oid", Id), ("reltype", OptionalId), ("relnamespace", Schema), ("relname", Name)],
            (_, "pg_attribute") => &[("attrelid", Id)],
            (_, "pg_attrdef") => &[("adrelid", Id)],
            (_, "pg_index") => &[("indexrelid", Id), ("indrelid", Id)],
            (_, "pg_constraint") => &[
                ("oid", Id),
                ("conrelid", OptionalId),
                ("contypid", OptionalId),
                ("confrelid", Reference),
                ("connamespace", Schema),
                ("conname", Name),
            ],
            (_, "pg_type") => &[("oid", Id), ("typrelid", OptionalId), ("typnamespace", Schema), ("typname", Name)],
            (_, "pg_aggregate") => &[("aggfnoid", Id)],
            (_, "pg_rewrite") => &[("oid", Id), ("ev_class", Id)],
            (_, "pg_enum") => &[("enumtypid", Id)],
            (_, "pg_sequence") => &[("seqrelid", Id)],
            (_, "pg_depend") => &[("objid", Id), ("refobjid", Dependency)],
            (_, "pg_description" | "pg_shdescription") => &[("objoid", Id)],
            (_, "pg_policy") => &[("oid", Id), ("polrelid", Id)],
            (_, "pg_trigger") => &[("oid", Id), ("tgrelid", Id)],
            (_, "pg_proc") => &[("oid", Id), ("pronamespace", Schema), ("proname", Name)],
            (_, "pg_matviews") => &[("schemaname", SchemaName), ("matviewname", Name)],
            (_, "pg_tables" | "pg_stats" | "pg_policies") => &[("schemaname", SchemaName), ("tablename", Name)],
            (_, "pg_indexes") => &[("schemaname", SchemaName), ("tablename", Name), ("indexname", Name)],
            (_, "pg_views") => &[("schemaname", SchemaName), ("viewname", Name)],
            (_, "pg_sequences") => &[("schemaname", SchemaName), ("sequencename", Name)],
            ("henge", "tables") => &[("oid", Id), ("schema_name", SchemaName), ("table_name", Name)],
            ("henge", "columns" | "indexes") => &[("table_oid", Id), ("schema_name", SchemaName), ("table_name", Name)],
            ("information_schema", name) => match name {
                "schemata" => &[("schema_name", Namespace)],
                "sequences" => &[("sequence_schema", SchemaName), ("sequence_name", Name)],
                "tables" | "columns" | "views" | "table_privileges" | "role_table_grants" => OF_TABLE,
                "table_constraints" | "key_column_usage" => OF_BOTH,
                "constraint_column_usage" | "referential_constraints" | "check_constraints" => OF_CONSTRAINT,
                _ => &[],
            },
            _ => &[],
        }
    }

    pub fn has_keys(&self) -> bool {
        !self.keys().is_empty()
    }

    pub fn key(&self, position: usize) -> Option<Key> {
        self.keys().iter().find(|(column, _)| *column == self.columns[position].0).map(|(_, key)| *key)
    }
}

/// A value that may be an id or a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyValue {
    Id(Oid),
    Name(String),
}

impl KeyValue {
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Int(id) => Some(Self::Id(*id as Oid)),
            other => Some(Self::Name(other.as_str().ok()?.to_owned())),
        }
    }
}

/// The values that some key columns are known to have, in the rows that are wanted.
#[derive(Default)]
pub struct Narrowing(Vec<(Key, BTreeSet<KeyValue>)>);

fn ids(values: &BTreeSet<KeyValue>) -> impl Iterator<Item = Oid> {
    values.iter().filter_map(|value| if let KeyValue::Id(id) = value { Some(*id) } else { None })
}

fn names(values: &BTreeSet<KeyValue>) -> impl Iterator<Item = &str> {
    values.iter().filter_map(|value| if let KeyValue::Name(name) = value { Some(name.as_str()) } else { None })
}

impl Narrowing {
    pub fn add(&mut self, key: Key, values: BTreeSet<KeyValue>) {
        if !(matches!(key, OptionalId | Reference) && values.contains(&KeyValue::Id(0))) {
            self.0.push((key, values));
        }
    }

    fn fewest(&self, keys: &[Key]) -> Option<&(Key, BTreeSet<KeyValue>)> {
        self.0.iter().filter(|(key, _)| keys.contains(key)).min_by_key(|(_, values)| values.len())
    }

    /// Lower for one that is likely to leave fewer objects, and `None` if it narrows nothing. A name alone comes last,
    /// since each tenant's schema may have it.
    pub fn rank(&self) -> Option<(Key, bool)> {
        Some((self.0.iter().map(|(key, _)| *key).min()?, self.fewest(&[Name]).is_none()))
    }

    /// `None` for all.
    fn objects(&self, context: &SessionContext) -> Option<Vec<Oid>> {
        let catalog = &*context.catalog;
        let schemas_named = |values| {
            Vec::from_iter(names(values).filter_map(|name| Some(catalog.schema_named(context.database, name)?.id)))
        };
        if let Some((key, values)) = self.fewest(&[Namespace, Id, OptionalId, Reference, Dependency]) {
            let holders = |id: Oid| match catalog.object(id).or(catalog.object(DataType::split_user_oid(id).0)) {
                Some(object) if !matches!(key, Reference | Dependency) => vec![object.id()],
                None if id < FIRST_USER_OID => Vec::new(),
                _ if *key != Dependency => catalog.mentioning(id).into_iter().map(Object::id).collect(),
                // Stored SQL refers to things by name, and a schema's objects may not mention it at all.
                _ => {
                    let element = DataType::split_user_oid(id).0;
                    let by_name = catalog.users_of([element], catalog).into_iter().chain(catalog.children(id));
                    catalog.mentioning(element).into_iter().chain(by_name).map(Object::id).collect()
                }
            };
            if ids(values).any(|id| id & DERIVED_OID_BIT != 0 || *key == Dependency && id < FIRST_USER_OID) {
                return None;
            }
            return Some(ids(values).flat_map(holders).chain(schemas_named(values)).collect());
        }

        let schemas = self.fewest(&[Schema, SchemaName]).map(|(_, values)| {
            Vec::from_iter(ids(values).chain(schemas_named(values)).filter(|id| catalog.schema(*id).is_some()))
        });
        // An array type is named for its element.
        let names = self.fewest(&[Name]).map(|(_, values)| {
            Vec::from_iter(names(values).flat_map(|name| [Some(name), name.strip_prefix('_')]).flatten())
        });
        let mut found = Vec::new();
        match (schemas, names) {
            (Some(schemas), Some(names)) if schemas.len() == 1 || names.len() <= 2 => {
                for schema in schemas {
                    found.extend(names.iter().flat_map(|name| catalog.bearing_name(name, Some(schema))));
                }
            }
            (Some(schemas), _) => found.extend(schemas.into_iter().flat_map(|schema| catalog.children(schema))),
            (None, names) => found.extend(names?.into_iter().flat_map(|name| catalog.bearing_name(name, None))),
        }
        Some(found.into_iter().map(Object::id).collect())
    }

    /// False if no row about one of the system's own objects can be wanted.
    pub fn allows_built_ins(&self) -> bool {
        self.0.iter().all(|(key, values)| match key {
            Id | OptionalId | Reference | Dependency => {
                ids(values).any(|id| !(FIRST_USER_OID..DERIVED_OID_BIT).contains(&id))
            }
            Schema => ids(values).any(|id| DESCRIBED_SCHEMAS.iter().any(|schema| schema.0 == id)),
            SchemaName => names(values).any(|name| DESCRIBED_SCHEMAS.iter().any(|schema| schema.1 == name)),
            Namespace | Name => true,
        })
    }

    /// The context in which a system table's function gives all the wanted rows, and few others.
    pub fn apply(&self, context: &SessionContext) -> SessionContext {
        let narrowed = self.objects(context).map(|ids| Arc::new(context.catalog.narrowed_to(ids)));
        SessionContext { catalog: narrowed.unwrap_or_else(|| context.catalog.clone()), ..context.clone() }
    }
}

/// The context that lists only the object that is, or has, this id.
pub fn around(id: Oid, context: &SessionContext) -> SessionContext {
    Narrowing(vec![(Id, [KeyValue::Id(id)].into())]).apply(context)
}
