//! The tables of `pg_catalog` that describe extensions and text search.

use super::pg_objects::Comment;
use super::{Tables, row};
use crate::context::SessionContext;
use crate::functions::extensions::{AVAILABLE, Available, PREINSTALLED, preinstalled};
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, Extension};
use henge_value::types::search::Configuration;
use std::sync::LazyLock;

const PG_EXTENSION: Oid = 3079;

pub(super) fn declare(tables: &mut Tables) {
    let columns = "oid oid, extname name, extowner oid, extnamespace oid, extrelocatable bool, extversion text, \
        extconfig oid[]=, extcondition text[]=";
    tables.add_fixed(PG_EXTENSION, "pg_extension", columns, |context| {
        Vec::from_iter(installed(context).map(|it| {
            let owner = context.catalog.role(it.owner).map_or(BOOTSTRAP_ROLE, |role| role.id);
            row![
                it.id,
                &it.name,
                owner,
                it.schema,
                it.name != PREINSTALLED,
                Available::named(&it.name).map(|it| it.version)
            ]
        }))
    });
    let columns = "name name, default_version text, installed_version text, comment text";
    tables.add("pg_available_extensions", columns, |context| {
        let version = |it: &Available| is_installed(context, it).then_some(it.version);
        AVAILABLE.iter().map(|it| row![it.name, it.version, version(it), it.comment]).collect()
    });
    let columns = "name name, version text, installed bool, superuser bool=t, trusted bool=t, relocatable bool, \
        schema name=, requires name[]=, comment text";
    tables.add("pg_available_extension_versions", columns, |context| {
        AVAILABLE
            .iter()
            .map(|it| row![it.name, it.version, is_installed(context, it), it.name != PREINSTALLED, it.comment])
            .collect()
    });
    let columns = "oid oid, cfgname name, cfgnamespace oid=11, cfgowner oid=10, cfgparser oid=3722";
    tables.add_fixed(3602, "pg_ts_config", columns, |_| {
        Configuration::all().map(|it| row![it.oid(), it.name()]).collect()
    });
}

/// The one that every database has is stored only once it has been commented on.
fn installed(context: &SessionContext) -> impl Iterator<Item = &Extension> {
    static UNCHANGED: LazyLock<Extension> = LazyLock::new(preinstalled);
    let is_stored = context.catalog.extension(context.database, PREINSTALLED).is_some();
    (!is_stored).then_some(&*UNCHANGED).into_iter().chain(context.catalog.extensions(context.database))
}

fn is_installed(context: &SessionContext, available: &Available) -> bool {
    installed(context).any(|extension| extension.name == available.name)
}

pub fn comments(context: &SessionContext) -> impl Iterator<Item = Comment<'_>> {
    installed(context)
        .filter_map(|it| Some(Comment { object: it.id, class: PG_EXTENSION, column: 0, text: it.comment.as_deref()? }))
}
