//! The tables of `pg_catalog` that describe schemas, databases, comments, settings and time zones.

use super::access_lists::access_list;
use super::names::all_schemas;
use super::pg_relations::{PG_CLASS, PG_CONSTRAINT};
use super::pg_types::{domain_checks, user_types};
use super::{Row, Tables, relations, row};
use crate::context::SessionContext;
use crate::session::describe_setting;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, ColumnId, TypeDefinition};
use henge_value::datetime::{SECOND, from_unix_micros};
use henge_value::{Interval, Value, Zone};
use std::collections::BTreeMap;

/// PostgreSQL's number for the encoding.
pub const UTF8: i64 = 6;

pub const PG_AUTHID: Oid = 1260;
pub const PG_DATABASE: Oid = 1262;
pub const PG_NAMESPACE: Oid = 2615;

pub(super) fn declare(tables: &mut Tables) {
    tables.fill("pg_namespace", "oid nspname nspowner nspacl", |context| {
        let owner = |id| context.catalog.schema(id).map_or(BOOTSTRAP_ROLE, |schema| schema.owner);
        all_schemas(context).map(|(id, name)| row![id, name, owner(id), access_list(context, id)]).collect()
    });
    tables.fill(
        "pg_database",
        "oid datname datdba datacl datlocprovider datcollate datctype daticulocale",
        |context| {
            let all = context.catalog.databases();
            Vec::from_iter(all.map(|it| {
                let provider = if it.locale.is_some() { "i" } else { "c" };
                row![
                    it.id,
                    &it.name,
                    it.owner,
                    access_list(context, it.id),
                    provider,
                    "C",
                    "C.UTF-8",
                    it.locale.as_ref()
                ]
            }))
        },
    );
    tables.fill("pg_tablespace", "oid spcname spcowner", |_| vec![row![1663, "pg_default", BOOTSTRAP_ROLE]]);

    tables.fill("pg_description", "*", |context| {
        let own = comments(context).filter(|comment| !comment.is_shared());
        own.map(|comment| row![comment.object, comment.class, i64::from(comment.column), comment.text]).collect()
    });
    tables.fill("pg_shdescription", "*", |context| {
        comments(context).filter(Comment::is_shared).map(|it| row![it.object, it.class, it.text]).collect()
    });
    tables.fill("pg_settings", "name setting context vartype enumvals boot_val source", |context| {
        Vec::from_iter(context.settings.all().into_iter().filter_map(|(name, setting)| {
            let (is_fixed, kind, choices, default) = describe_setting(&name)?;
            let choices = (!choices.is_empty()).then(|| Value::array(choices.iter().copied().map(Value::from)));
            let source = if is_fixed || setting == default { "default" } else { "session" };
            Some(row![name, setting, if is_fixed { "internal" } else { "user" }, kind, choices, default, source])
        }))
    });
    tables.fill("pg_timezone_names", "*", zones);
    tables.fill("pg_timezone_abbrevs", "*", |context| {
        let named = zones(context)
            .into_iter()
            .filter(|zone| zone[1].as_str().is_ok_and(|it| it.starts_with(char::is_alphabetic)));
        BTreeMap::from_iter(named.map(|zone| (zone[1].clone(), zone[1..].to_vec()))).into_values().collect()
    });
}

fn zones(context: &SessionContext) -> Vec<Row> {
    let now = from_unix_micros(context.transaction_micros);
    Vec::from_iter(Zone::names().iter().filter_map(|name| Zone::parse(name).ok()).map(|zone| {
        let (abbreviation, is_summer) = zone.abbreviation(now);
        row![zone.name(), abbreviation, Interval::from_micros(zone.offset_seconds(now) * SECOND), is_summer]
    }))
}

pub struct Comment<'a> {
    pub object: Oid,
    /// The system table that lists the object.
    pub class: Oid,
    /// 0 for the whole object.
    pub column: ColumnId,
    pub text: &'a str,
}

impl Comment<'_> {
    fn is_shared(&self) -> bool {
        matches!(self.class, PG_DATABASE | PG_AUTHID)
    }
}

/// Those of the current database, and of what all databases share.
pub fn comments(context: &SessionContext) -> impl Iterator<Item = Comment<'_>> {
    let whole = context.catalog.listed().filter(|object| object.comment().is_some()).filter_map(|object| {
        let (class, database) = (super::pg_depend::class_of(object), context.catalog.database_of(object.id()));
        let is_listed = matches!(class, PG_DATABASE | PG_AUTHID) || database == Some(context.database);
        is_listed.then(|| (object.id(), class, 0, object.comment()))
    });
    let parts = relations::tables(context).flat_map(|table| {
        let columns = table.columns.iter().map(|it| (table.id, PG_CLASS, it.id, it.comment.as_deref()));
        let indexes = table.indexes.iter().map(|it| (it.id, PG_CLASS, 0, it.comment.as_deref()));
        let key = table.primary_key().and_then(|key| Some((key.index()?, PG_CLASS, 0, table.key_comment.as_deref())));
        columns
            .chain(key)
            .chain(indexes)
            .chain(table.constraints.iter().map(|it| (it.id, PG_CONSTRAINT, 0, it.comment.as_deref())))
    });
    let views = relations::objects(context).filter_map(|object| context.catalog.view(object.id()));
    let of_views =
        views.flat_map(|view| (1..).zip(&view.columns).map(|(id, it)| (view.id, PG_CLASS, id, it.comment.as_deref())));
    let checks = domain_checks(context).map(|(_, check)| (check.id, PG_CONSTRAINT, 0, check.comment.as_deref()));
    let attributes = user_types(context).flat_map(|found| {
        let all =
            if let TypeDefinition::Composite(composite) = &found.definition { &composite.attributes[..] } else { &[] };
        all.iter().map(|it| (found.id, PG_CLASS, it.id, it.comment.as_deref()))
    });
    let triggers = super::pg_routines::triggers(context)
        .map(|(_, it)| (it.id, super::pg_routines::PG_TRIGGER, 0, it.comment.as_deref()));
    whole
        .chain(parts)
        .chain(of_views)
        .chain(triggers)
        .chain(checks)
        .chain(attributes)
        .filter_map(|(object, class, column, text)| Some(Comment { object, class, column, text: text? }))
        .chain(super::pg_extensions::comments(context))
        .chain(super::pg_collations::comments(context))
}
