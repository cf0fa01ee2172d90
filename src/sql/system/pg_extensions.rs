//! The tables of `pg_catalog` that describe extensions and text search.

use super::pg_objects::Comment;
use super::{INFORMATION_SCHEMA, PG_CATALOG, Tables, row};
use crate::context::SessionContext;
use crate::functions::extensions::{AVAILABLE, Available, PREINSTALLED, preinstalled};
use crate::functions::listing::BuiltIn;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, Extension};
use henge_value::types::search::Configuration;
use std::sync::LazyLock;

pub const PG_EXTENSION: Oid = 3079;
const DEFAULT_PARSER: Oid = 3722;
const SIMPLE_TEMPLATE: Oid = 3727;
const SNOWBALL_TEMPLATE: Oid = 13_099;

pub(super) fn declare(tables: &mut Tables) {
    tables.fill("pg_extension", "oid extname extowner extnamespace extrelocatable extversion", |context| {
        Vec::from_iter(installed(context).map(|it| {
            let owner = context.catalog.role(it.owner).map_or(BOOTSTRAP_ROLE, |role| role.id);
            let version = Available::named(&it.name).map(|it| it.version);
            row![it.id, &it.name, owner, it.schema, it.name != PREINSTALLED, version]
        }))
    });
    tables.fill("pg_available_extensions", "*", |context| {
        let version = |it: &Available| is_installed(context, it).then_some(it.version);
        AVAILABLE.iter().map(|it| row![it.name, it.version, version(it), it.comment]).collect()
    });
    tables.fill("pg_available_extension_versions", "name version installed relocatable comment", |context| {
        let all = AVAILABLE.iter();
        all.map(|it| row![it.name, it.version, is_installed(context, it), it.name != PREINSTALLED, it.comment])
            .collect()
    });

    tables.fill("pg_ts_parser", "oid prsname", |_| vec![row![DEFAULT_PARSER, "default"]]);
    tables.fill("pg_ts_template", "oid tmplname", |_| {
        vec![row![SIMPLE_TEMPLATE, "simple"], row![SNOWBALL_TEMPLATE, "snowball"]]
    });
    tables.fill("pg_ts_config", "oid cfgname", |_| Configuration::all().map(|it| row![it.oid(), it.name()]).collect());
    // Each configuration has one dictionary, with the same OID.
    tables.fill("pg_ts_dict", "oid dictname dicttemplate", |_| {
        Vec::from_iter(Configuration::all().map(|it| match it.name() {
            "simple" => row![it.oid(), "simple", SIMPLE_TEMPLATE],
            language => row![it.oid(), format!("{language}_stem"), SNOWBALL_TEMPLATE],
        }))
    });
}

/// The schema of a built-in function or operator. `None` if its extension is not installed.
pub fn home_of(context: &SessionContext, built_in: &BuiltIn) -> Option<Oid> {
    match built_in.extension {
        Some(name) => context.catalog.extension(context.database, name).map(|extension| extension.schema),
        None if built_in.name == built_in.bare_name() => Some(PG_CATALOG),
        None => Some(INFORMATION_SCHEMA),
    }
}

/// The one that every database has is stored only once it has been commented on.
pub fn installed(context: &SessionContext) -> impl Iterator<Item = &Extension> {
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
