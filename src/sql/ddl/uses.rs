//! What each of an object's stored texts names, for the system tables that list dependencies.

use super::sites::{Site, sites, study_site};
use crate::bind::stored::{respell_relations, respell_types, unrestricted_scope};
use crate::functions::SessionContext;
use henge_base::Oid;
use henge_catalog::Object;
use henge_value::DataType;
use std::collections::BTreeSet;

pub struct Uses {
    pub site: Site,
    /// Relations and routines.
    pub objects: BTreeSet<Oid>,
    /// By relation and number.
    pub columns: BTreeSet<(Oid, i16)>,
    pub types: Vec<DataType>,
    /// Those that a GROUP BY or an ON CONFLICT relies on, each after its table.
    pub constraints: Vec<(Oid, Oid)>,
}

/// A text that no longer binds is taken to use nothing.
pub fn uses_of(object: &Object, context: &SessionContext) -> Vec<Uses> {
    let (id, catalog, mut found) = (object.id(), &*context.catalog, Vec::new());
    for (site, text) in sites(&mut object.clone()) {
        // Stored SQL names every other object with its schema.
        if site != Site::Query && !text.contains('.') {
            continue;
        }

        let findings = study_site(text, site, id, context).map(|(findings, _)| findings).unwrap_or_default();
        let Ok(mut tree) = site.parse(text) else { continue };
        let scope = unrestricted_scope(catalog, id);
        let types = respell_types(&mut tree, catalog, scope, catalog);
        let objects = findings.objects().chain(respell_relations(&mut tree, catalog, scope, catalog)).collect();
        found.push(Uses {
            site,
            objects,
            constraints: findings.constraints(catalog),
            columns: findings.columns,
            types,
        });
    }
    found
}
