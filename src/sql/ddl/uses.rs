//! What each of an object's stored texts names, for the system tables that list dependencies.

use super::routine_uses::{Site, sites, study_site};
use crate::bind::stored::{respell_relations, respell_types, unrestricted_scope};
use crate::functions::SessionContext;
use crate::parse::{SyntaxTree, parse_expression, parse_query};
use henge_base::Oid;
use henge_catalog::{Catalog, Object};
use henge_value::DataType;
use std::collections::BTreeSet;

pub struct Uses {
    pub site: Site,
    /// Relations and routines.
    pub objects: BTreeSet<Oid>,
    /// By relation and number.
    pub columns: BTreeSet<(Oid, i16)>,
    pub types: Vec<DataType>,
    /// The tables whose primary keys a GROUP BY relies on.
    pub grouped_by_key: BTreeSet<Oid>,
}

fn named_in(mut tree: impl SyntaxTree, object: Oid, catalog: &Catalog) -> (Vec<DataType>, Vec<Oid>) {
    let scope = unrestricted_scope(catalog, object);
    (respell_types(&mut tree, catalog, scope, catalog), respell_relations(&mut tree, catalog, scope, catalog))
}

/// A text that no longer binds is taken to use nothing.
pub fn uses_of(object: &Object, context: &SessionContext) -> Vec<Uses> {
    let (id, catalog, mut found) = (object.id(), &*context.catalog, Vec::new());
    for (site, text) in sites(&mut object.clone()) {
        let is_query = site == Site::Whole && catalog.relation(id).is_some();
        // Stored SQL names every other object with its schema.
        if !is_query && !text.contains('.') {
            continue;
        }

        let findings = study_site(text, site, id, context).map(|(findings, _)| findings).unwrap_or_default();
        let named = match is_query {
            true => parse_query(text).map(|tree| named_in(tree, id, catalog)),
            false => parse_expression(text).map(|tree| named_in(tree, id, catalog)),
        };
        let (types, literals) = named.unwrap_or_default();
        let routines = findings.routines.values().map(|(routine, ..)| *routine);
        let objects = findings.relations.into_values().chain(routines).chain(literals).collect();
        found.push(Uses { site, objects, columns: findings.columns, types, grouped_by_key: findings.grouped_by_key });
    }
    found
}
