//! Collations in `pg_catalog`.

use super::pg_objects::{Comment, UTF8};
use super::relations::{Attribute, IndexView};
use super::{PG_CATALOG, Tables, row};
use crate::collation::{self, BYTES, DEFAULT, VERSION};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{Catalog, Collation, KeyPart, KeySource, Table, TypeDefinition, quote_identifier};
use henge_value::{Base, DataType};

const PG_COLLATION: Oid = 3456;

pub(super) fn declare(tables: &mut Tables) {
    let columns = "oid collname collnamespace collowner collprovider collisdeterministic collencoding collcollate \
        collctype colliculocale collversion";
    tables.fill("pg_collation", columns, |context| {
        let all = collation::built_in().iter().chain(context.catalog.collations(context.database));
        Vec::from_iter(all.map(|Collation { id, name, schema, owner, locale, deterministic, .. }| {
            let (provider, c_locale) = match locale {
                Some(_) => ("i", None),
                None if *id == DEFAULT => ("d", None),
                None => ("c", Some("C")),
            };
            let encoding = if locale.is_some() || *schema == PG_CATALOG { -1 } else { UTF8 };
            let (locale, version) = (locale.as_ref(), locale.as_ref().map(|_| VERSION));
            row![*id, name, *schema, *owner, provider, *deterministic, encoding, c_locale, c_locale, locale, version]
        }))
    });
}

pub fn comments(context: &SessionContext) -> impl Iterator<Item = Comment<'_>> {
    let own = context.catalog.collations(context.database).iter();
    own.filter_map(|it| Some(Comment { object: it.id, class: PG_COLLATION, column: 0, text: it.comment.as_deref()? }))
}

/// 0 for a type that has none.
pub fn of_type(catalog: &Catalog, data_type: DataType) -> Oid {
    if let Some(domain) = data_type.domain.and_then(|domain| catalog.domain(domain.id)) {
        return domain.collation.unwrap_or_else(|| of_type(catalog, domain.base));
    }
    match data_type.base {
        Base::Name => BYTES,
        base if base.info().category == 'S' => DEFAULT,
        _ => 0,
    }
}

/// The one that a table's column or a composite type's attribute was declared with.
fn declared(catalog: &Catalog, relation: Oid, attribute: &Attribute) -> Option<Oid> {
    match catalog.user_type(relation).map(|found| &found.definition) {
        Some(TypeDefinition::Composite(it)) => it.attributes.iter().find(|it| it.id == attribute.number)?.collation,
        _ => attribute.column?.collation,
    }
}

pub fn of_attribute(catalog: &Catalog, relation: Oid, attribute: &Attribute) -> Oid {
    declared(catalog, relation, attribute).unwrap_or_else(|| of_type(catalog, attribute.data_type))
}

/// That of an attribute, unless it is the default.
pub fn to_show<'c>(context: &'c SessionContext, relation: Oid, attribute: &Attribute) -> Option<&'c Collation> {
    let id = Some(of_attribute(&context.catalog, relation, attribute)).filter(|id| *id != DEFAULT)?;
    collation::with_id(&context.catalog, context.database, id)
}

pub fn of_index(catalog: &Catalog, index: &IndexView) -> Vec<Oid> {
    let of_source = |part: &KeyPart| match part.source {
        KeySource::Column(id) | KeySource::Elements(id) if part.terms.is_none() => index.table.column(id).collation,
        _ => None,
    };
    let of_part = |part: &KeyPart| part.collation.or(of_source(part)).unwrap_or(of_type(catalog, part.data_type));
    index.keys.iter().map(of_part).collect()
}

/// The COLLATE clause of an index's part, after a space, if it has one.
pub fn clause(catalog: &Catalog, table: &Table, part: &KeyPart) -> String {
    let named = part.collation.and_then(|id| collation::with_id(catalog, catalog.database_of(table.id)?, id));
    match named {
        None => String::new(),
        Some(Collation { schema: PG_CATALOG, name, .. }) => format!(" COLLATE {}", quote_identifier(name)),
        Some(own) => format!(" COLLATE {}", catalog.qualified_name(own.schema, &own.name)),
    }
}
