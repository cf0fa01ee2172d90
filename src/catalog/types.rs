//! The types that users make: enums, domains and composite types, and the row type of each table and view.
//!
//! A type is named in its schema like a relation, and its OID is its id. Columns refer to it by that id alone, so
//! renaming it changes no table.

use crate::{Catalog, ColumnId, Grant, NameScope, Object, PUBLIC, Privilege, quote_identifier};
use henge_base::{Error, Oid};
use henge_value::types::Label;
use henge_value::{Base, DataType, Domain, TextContext, UserTypes, Utc, Zone};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserType {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    pub definition: TypeDefinition,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TypeDefinition {
    /// In order.
    Enum(Vec<Label>),
    Domain(DomainDefinition),
    Composite(CompositeDefinition),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainDefinition {
    /// The type that it restricts, which may be another domain.
    pub base: DataType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Oid>,
    pub not_null: bool,
    pub default: Option<String>,
    /// By name, which is the order that they are tested in.
    pub checks: Vec<DomainCheck>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainCheck {
    pub id: Oid,
    pub name: String,
    /// Its one column is `value`.
    pub expression: String,
    /// False after NOT VALID: stored values may break it.
    pub validated: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompositeDefinition {
    pub attributes: Vec<TypeAttribute>,
    /// The greatest id that an attribute has had.
    pub last_attribute: ColumnId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeAttribute {
    pub id: ColumnId,
    pub name: String,
    pub data_type: DataType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<Oid>,
    pub comment: Option<String>,
}

impl UserType {
    /// Everyone may use a new type.
    pub fn default_grants() -> Vec<Grant> {
        vec![Grant::plain(PUBLIC, Privilege::Usage)]
    }

    pub fn data_type(&self) -> DataType {
        match &self.definition {
            TypeDefinition::Enum(_) => DataType::of(Base::Enum(self.id)),
            TypeDefinition::Composite(_) => DataType::of(Base::Composite(self.id)),
            TypeDefinition::Domain(DomainDefinition { base, .. }) => {
                DataType { domain: Some(Domain { id: self.id, is_array: base.is_array }), ..*base }
            }
        }
    }

    pub fn as_domain(&self) -> Option<&DomainDefinition> {
        if let TypeDefinition::Domain(domain) = &self.definition { Some(domain) } else { None }
    }

    pub fn is_composite(&self) -> bool {
        matches!(self.definition, TypeDefinition::Composite(_))
    }
}

impl Catalog {
    /// The type that an object is, or that its rows have.
    pub fn type_of(&self, id: Oid) -> Option<DataType> {
        match self.object(id)? {
            Object::UserType(found) => Some(found.data_type()),
            Object::Table(_) | Object::View(_) => Some(DataType::of(Base::Composite(id))),
            _ => None,
        }
    }

    /// A built-in type, or one of the database's.
    pub fn type_with_oid(&self, database: Oid, oid: Oid) -> Option<DataType> {
        DataType::from_oid(oid).or_else(|| {
            let (id, is_array) = DataType::split_user_oid(oid);
            let found = self.type_of(id).filter(|_| self.database_of(id) == Some(database))?;
            Some(if is_array { found.array() } else { found }).filter(|found| found.oid() == oid)
        })
    }

    pub fn user_type_named(&self, schema: Oid, name: &str) -> Option<&Arc<UserType>> {
        self.user_type(self.named(schema, name)?)
    }

    /// A user's type, in that schema or else along the search path. `_name` is its array, as in `pg_type`.
    pub fn find_type(&self, scope: NameScope<'_>, schema: Option<&str>, name: &str) -> Option<DataType> {
        let within = |schema: Oid| {
            let named = |name: &str| self.type_of(self.named(schema, name)?);
            named(name).or_else(|| named(name.strip_prefix('_')?).filter(|it| !it.is_array).map(DataType::array))
        };
        match schema {
            Some(schema) => within(self.schema_in(scope, schema)?.id),
            None => self.relation_schemas(scope).find_map(|schema| within(schema.id)),
        }
    }

    /// Whether the bare name of a user's type finds it.
    pub fn is_type_visible(&self, scope: NameScope<'_>, id: Oid) -> bool {
        self.object(id).map(Object::name).is_some_and(|name| {
            let is_built_in = !name.contains(char::is_uppercase) && DataType::from_name(name, &[]).is_ok();
            !is_built_in && self.find_type(scope, None, name).is_some_and(|found| found.oid() == id)
        })
    }

    /// As SQL spells it. A user's type has its schema, unless `scope` finds it without.
    pub fn type_name(&self, data_type: DataType, scope: Option<NameScope<'_>>) -> String {
        let found = data_type.user_type().and_then(|(id, is_array)| Some((self.object(id)?, is_array)));
        let Some((object, is_array)) = found else { return data_type.to_string() };
        let name = match scope.is_some_and(|scope| self.is_type_visible(scope, object.id())) {
            true => quote_identifier(object.name()).into_owned(),
            false => self.qualified_name(object.parent(), object.name()),
        };
        if is_array { name + "[]" } else { name }
    }

    /// Puts names in a text in which [`DataType`], which has no catalog, has shown users' types by their OIDs.
    pub fn name_types_in(&self, text: &str, scope: NameScope<'_>) -> String {
        let mut pieces = text.split("type#");
        let mut named = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|each: char| each.is_ascii_digit());
            let oid = piece[..piece.len() - rest.len()].parse().ok();
            match oid.and_then(|oid| self.type_with_oid(scope.database, oid)) {
                Some(data_type) => named.extend([&self.type_name(data_type, Some(scope)), rest]),
                None => named.extend(["type#", piece]),
            }
        }
        named
    }

    /// The same for an error.
    pub fn name_types(&self, mut error: Error, scope: NameScope<'_>) -> Error {
        let fields = &mut *error;
        for text in [Some(&mut fields.message), fields.detail.as_mut(), fields.hint.as_mut()].into_iter().flatten() {
            *text = self.name_types_in(text, scope);
        }
        error
    }

    pub fn domain(&self, id: Oid) -> Option<&DomainDefinition> {
        self.user_type(id)?.as_domain()
    }

    /// The fields of a composite type or of a relation's rows, each with the number that outlasts a rename.
    pub fn attributes_of(&self, id: Oid) -> Option<Vec<(ColumnId, &str, DataType)>> {
        Some(match self.object(id)? {
            Object::Table(table) => table.visible_columns().iter().map(|it| (it.id, &*it.name, it.data_type)).collect(),
            Object::View(view) => (1..).zip(&view.columns).map(|(id, it)| (id, &*it.name, it.data_type)).collect(),
            Object::UserType(found) => {
                let TypeDefinition::Composite(composite) = &found.definition else { return None };
                composite.attributes.iter().map(|it| (it.id, &*it.name, it.data_type)).collect()
            }
            _ => return None,
        })
    }

    /// The types that the values of a user's type are made of: a domain's base, or the fields' types.
    pub fn parts_of_type(&self, id: Oid) -> Vec<DataType> {
        let fields = self.attributes_of(id).into_iter().flatten().map(|(.., data_type)| data_type);
        fields.chain(self.domain(id).map(|domain| domain.base)).collect()
    }

    /// The ids of all the users' types that a value of this type involves, at any depth.
    pub fn types_within(&self, data_type: DataType) -> BTreeSet<Oid> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![data_type]);
        while let Some(next) = unvisited.pop() {
            for id in next.domain.map(|domain| domain.id).into_iter().chain(next.base.user_type()) {
                if found.insert(id) {
                    unvisited.extend(self.parts_of_type(id));
                }
            }
        }
        found
    }

    /// Whether the type has the same values in the other catalog, written the same way.
    pub fn same_type(&self, other: &Self, data_type: DataType) -> bool {
        self.types_within(data_type).into_iter().all(|id| match (self.user_type(id), other.user_type(id)) {
            (Some(own), Some(its)) => own.definition == its.definition,
            _ => self.attributes_of(id) == other.attributes_of(id),
        })
    }
}

impl UserTypes for Catalog {
    fn labels(&self, id: Oid) -> &[Label] {
        match self.user_type(id).map(|found| &found.definition) {
            Some(TypeDefinition::Enum(labels)) => labels,
            _ => &[],
        }
    }

    fn fields(&self, id: Oid) -> Option<Arc<[(String, DataType)]>> {
        Some(self.attributes_of(id)?.into_iter().map(|(_, name, data_type)| (name.to_owned(), data_type)).collect())
    }
}

/// The context of no session, in which users' types are known.
impl TextContext for Catalog {
    fn zone(&self) -> &Zone {
        Utc.zone()
    }

    fn types(&self) -> Option<&dyn UserTypes> {
        Some(self)
    }
}
