//! The catalog's objects, apart from tables.

use crate::{
    Catalog, DATABASE_NAMES, Extension, Grant, PUBLIC, Privilege, ROLE_NAMES, Routine, Table, Trigger, UserType,
};
use henge_base::Oid;
use henge_value::DataType;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    pub id: Oid,
    pub name: String,
    pub owner: Oid,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub default_privileges: Vec<crate::DefaultPrivileges>,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
    /// For the sessions of one role in this database, or under `PUBLIC`, for those of every role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<Oid, Vec<(String, String)>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<Extension>,
    /// The locale of its default collation. Without one, text sorts by its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locale: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collations: Vec<crate::Collation>,
}

impl Database {
    pub fn new(id: Oid, name: &str, owner: Oid) -> Self {
        let grants = vec![Grant::plain(PUBLIC, Privilege::Connect), Grant::plain(PUBLIC, Privilege::Temporary)];
        Self {
            id,
            name: name.to_owned(),
            owner,
            default_privileges: Vec::new(),
            grants,
            comment: None,
            settings: BTreeMap::new(),
            extensions: Vec::new(),
            locale: None,
            collations: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub id: Oid,
    pub database: Oid,
    pub name: String,
    pub owner: Oid,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
}

impl Schema {
    /// As in PostgreSQL 15, everyone may use `public`, and only the database's owner may create in it.
    pub fn public(id: Oid, database: Oid, owner: Oid) -> Self {
        let grants = vec![Grant::plain(PUBLIC, Privilege::Usage)];
        Self { id, database, name: "public".into(), owner, grants, comment: Some("standard public schema".into()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    /// The query reads its tables with this role's privileges.
    pub owner: Oid,
    /// Its relations are all named with their schemas, so it binds alike under any search path.
    pub query: String,
    pub columns: Vec<ViewColumn>,
    /// The relations and routines that the query names.
    pub depends_on: Vec<Oid>,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "crate::ViewOptions::is_unused")]
    pub options: crate::ViewOptions,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewColumn {
    pub name: String,
    pub data_type: DataType,
    /// Unless it is that of its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    pub data_type: DataType,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// Names the stored counter. RESTART takes a new one, and so is undone by a rollback.
    pub counter: u64,
    /// The first value of that counter.
    pub first: i64,
    /// The table and column that it is dropped with.
    pub owned_by: Option<(Oid, super::ColumnId)>,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
}

impl Catalog {
    /// Whether the sequence is part of an identity column.
    pub fn is_identity_sequence(&self, sequence: &Sequence) -> bool {
        let column = sequence.owned_by.and_then(|(table, id)| self.table(table)?.columns.iter().find(|it| it.id == id));
        column.is_some_and(|column| column.identity.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub id: Oid,
    pub name: String,
    pub superuser: bool,
    pub login: bool,
    pub create_database: bool,
    pub create_role: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bypass_row_security: bool,
    /// Whether it has the privileges of the roles that it is a member of.
    pub inherit: bool,
    pub password: Option<super::ScramVerifier>,
    /// Microseconds since 1970, after which the password is refused.
    pub valid_until: Option<i64>,
    /// The roles granted to this one, and whether it may grant each to others.
    pub member_of: BTreeMap<Oid, bool>,
    pub comment: Option<String>,
    /// The names and values of the settings with which its sessions begin, in any database.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<(String, String)>,
    /// The entity group to which every session that logs in or acts as this role is confined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entity_group: Option<Arc<crate::GroupName>>,
}

impl Role {
    pub fn new(id: Oid, name: &str) -> Self {
        Self {
            id,
            name: name.to_owned(),
            superuser: false,
            login: false,
            create_database: false,
            create_role: false,
            bypass_row_security: false,
            inherit: true,
            password: None,
            valid_until: None,
            member_of: BTreeMap::new(),
            settings: Vec::new(),
            entity_group: None,
            comment: None,
        }
    }
}

macro_rules! object_kinds {
    ($($kind:ident),*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Object {
            $($kind(Arc<$kind>)),*
        }

        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$kind(Arc::new(object))
            }
        })*

        impl Object {
            pub fn id(&self) -> Oid {
                match self {
                    $(Self::$kind(object) => object.id),*
                }
            }

            pub(crate) fn kind(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => stringify!($kind)),*
                }
            }

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$kind(object) => &object.name),*
                }
            }

            pub fn name_mut(&mut self) -> &mut String {
                match self {
                    $(Self::$kind(object) => &mut Arc::make_mut(object).name),*
                }
            }

            pub fn comment(&self) -> Option<&str> {
                match self {
                    $(Self::$kind(object) => object.comment.as_deref()),*
                }
            }

            pub fn comment_mut(&mut self) -> &mut Option<String> {
                match self {
                    $(Self::$kind(object) => &mut Arc::make_mut(object).comment),*
                }
            }
        }
    };
}

object_kinds!(Database, Schema, Table, View, Sequence, Role, UserType, Routine);

impl Object {
    /// What its name is unique within: a relation's schema, or a schema's database.
    pub fn parent(&self) -> Oid {
        match self {
            Self::Database(_) => DATABASE_NAMES,
            Self::Role(_) => ROLE_NAMES,
            Self::Schema(schema) => schema.database,
            Self::Table(table) => table.schema,
            Self::View(view) => view.schema,
            Self::Sequence(sequence) => sequence.schema,
            Self::UserType(found) => found.schema,
            Self::Routine(routine) => routine.schema,
        }
    }

    /// The word for it in messages.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Database(_) => "database",
            Self::Schema(_) => "schema",
            Self::Table(table) if table.is_queue() => "queue",
            Self::Table(table) if table.materialized.is_some() => "materialized view",
            Self::Table(_) => "table",
            Self::View(_) => "view",
            Self::Sequence(_) => "sequence",
            Self::Role(_) => "role",
            Self::UserType(_) => "type",
            Self::Routine(routine) => routine.kind.noun(),
        }
    }

    /// Its owner and grants. A role has neither.
    pub fn access(&self) -> Option<(Oid, &[Grant])> {
        match self {
            Self::Database(object) => Some((object.owner, &object.grants)),
            Self::Schema(object) => Some((object.owner, &object.grants)),
            Self::Table(object) => Some((object.owner, &object.grants)),
            Self::View(object) => Some((object.owner, &object.grants)),
            Self::Sequence(object) => Some((object.owner, &object.grants)),
            Self::UserType(object) => Some((object.owner, &object.grants)),
            Self::Routine(object) => Some((object.owner, &object.grants)),
            Self::Role(_) => None,
        }
    }

    pub fn access_mut(&mut self) -> Option<(&mut Oid, &mut Vec<Grant>)> {
        macro_rules! fields {
            ($object:ident) => {{
                let object = Arc::make_mut($object);
                Some((&mut object.owner, &mut object.grants))
            }};
        }
        match self {
            Self::Database(object) => fields!(object),
            Self::Schema(object) => fields!(object),
            Self::Table(object) => fields!(object),
            Self::View(object) => fields!(object),
            Self::Sequence(object) => fields!(object),
            Self::UserType(object) => fields!(object),
            Self::Routine(object) => fields!(object),
            Self::Role(_) => None,
        }
    }
}
