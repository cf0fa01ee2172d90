//! The tables of `pg_catalog` that describe types, schemas, databases, roles, comments and settings.

use super::definitions::access_list;
use super::names::all_schemas;
use super::pg_relations::{PG_CLASS, PG_CONSTRAINT};
use super::pg_types::{PG_TYPE, domain_checks, user_types};
use super::{Row, Tables, relations, row};
use crate::context::SessionContext;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, ColumnId, Object, OperatorClass, Role, TypeDefinition};
use henge_value::datetime::{SECOND, UNIX_EPOCH, from_unix_micros};
use henge_value::{Base, DataType, Interval, Value, Zone};

pub const HEAP: Oid = 2;
pub const BTREE: Oid = 403;
pub const GIN: Oid = 2742;
/// PostgreSQL's number for the encoding.
pub const UTF8: i64 = 6;

const PG_AUTHID: Oid = 1260;
const PG_DATABASE: Oid = 1262;
const PG_NAMESPACE: Oid = 2615;
const DEFAULT_COLLATION: Oid = 100;
const C_COLLATION: Oid = 950;
const FIRST_OPERATOR_CLASS: Oid = 10_000;
const FIRST_GIN_CLASS: Oid = 10_900;

const DATABASE: &str = "oid oid, datname name, datdba oid, encoding int4=6, datlocprovider char=c, \
    datistemplate bool=f, datallowconn bool=t, datconnlimit int4=-1, dattablespace oid=1663, datcollate text=C, \
    datctype text=C.UTF-8, daticulocale text=, datcollversion text=, datacl text[]";
const ROLE: &str = "rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool, rolcreatedb bool, \
    rolcanlogin bool, rolreplication bool=f, rolconnlimit int4=-1, rolpassword text=********, \
    rolvaliduntil timestamptz, rolbypassrls bool, rolconfig text[], oid oid";
const USER: &str = "usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool=f, usebypassrls bool, \
    passwd text=********, valuntil timestamptz, useconfig text[]";

pub(super) fn declare(tables: &mut Tables) {
    declare_built_in(tables);
    tables.add_fixed(PG_NAMESPACE, "pg_namespace", "oid oid, nspname name, nspowner oid, nspacl text[]", |context| {
        let owner = |id| context.catalog.schema(id).map_or(BOOTSTRAP_ROLE, |schema| schema.owner);
        all_schemas(context).map(|(id, name)| row![id, name, owner(id), access_list(context, id)]).collect()
    });
    tables.add_fixed(PG_DATABASE, "pg_database", DATABASE, |context| {
        context.catalog.databases().map(|it| row![it.id, &it.name, it.owner, access_list(context, it.id)]).collect()
    });
    tables.add("pg_roles", ROLE, |context| {
        Vec::from_iter(context.catalog.roles().map(|it| {
            row![
                &it.name,
                it.superuser,
                it.inherit,
                it.create_role,
                it.create_database,
                it.login,
                expiry(it),
                it.superuser || it.bypass_row_security,
                setting_list(&it.settings),
                it.id
            ]
        }))
    });
    tables.add("pg_user", USER, |context| {
        let users = context.catalog.roles().filter(|role| role.login);
        users
            .map(|user| {
                row![
                    &user.name,
                    user.id,
                    user.create_database,
                    user.superuser,
                    user.superuser || user.bypass_row_security,
                    expiry(user),
                    setting_list(&user.settings)
                ]
            })
            .collect()
    });
    tables.add_fixed(2964, "pg_db_role_setting", "setdatabase oid, setrole oid, setconfig text[]", |context| {
        let everywhere: Oid = 0;
        let roles = context.catalog.roles().filter(|role| !role.settings.is_empty());
        let mut rows: Vec<Row> = roles.map(|role| row![everywhere, role.id, setting_list(&role.settings)]).collect();
        for database in context.catalog.databases() {
            rows.extend(database.settings.iter().map(|(role, list)| row![database.id, *role, setting_list(list)]));
        }
        rows
    });
    tables.add_fixed(1261, "pg_auth_members", "roleid oid, member oid, grantor oid=10, admin_option bool", |context| {
        let roles = context.catalog.roles();
        roles.flat_map(|role| role.member_of.iter().map(|(group, admin)| row![*group, role.id, *admin])).collect()
    });
    tables.add_fixed(2609, "pg_description", "objoid oid, classoid oid, objsubid int4, description text", |context| {
        let own = comments(context).filter(|comment| !comment.is_shared());
        own.map(|comment| row![comment.object, comment.class, i64::from(comment.column), comment.text]).collect()
    });
    tables.add_fixed(2396, "pg_shdescription", "objoid oid, classoid oid, description text", |context| {
        comments(context).filter(Comment::is_shared).map(|it| row![it.object, it.class, it.text]).collect()
    });
    tables.add("pg_settings", "name text, setting text", |context| {
        context.settings.all().into_iter().map(|(name, setting)| row![name, setting]).collect()
    });
    tables.add("pg_timezone_names", "name text, abbrev text, utc_offset interval, is_dst bool", zones);
}

fn declare_built_in(tables: &mut Tables) {
    tables.add_fixed(2601, "pg_am", "oid oid, amname name, amtype char", |_| {
        vec![row![HEAP, "heap", "t"], row![BTREE, "btree", "i"], row![GIN, "gin", "i"]]
    });
    let columns = "oid oid, collname name, collnamespace oid=11, collowner oid=10, collprovider char=c, \
        collisdeterministic bool=t, collencoding int4=-1, collcollate text=C, collctype text=C, colliculocale text=";
    tables.add_fixed(3456, "pg_collation", columns, |_| {
        vec![row![DEFAULT_COLLATION, "default"], row![C_COLLATION, "C"], row![951, "POSIX"]]
    });
    let columns = "oid oid, opcmethod oid, opcname name, opcnamespace oid=11, opcintype oid, opcdefault bool";
    tables.add_fixed(2616, "pg_opclass", columns, |_| {
        let plain = |base: &Base| {
            row![operator_class_of(*base), BTREE, format!("{}_ops", base.info().name), base.info().oid, true]
        };
        let inputs = [DataType::TEXT.array(), DataType::JSONB, DataType::JSONB, DataType::TSVECTOR, DataType::TEXT];
        let gin = OperatorClass::ALL.into_iter().zip(inputs);
        let gin =
            gin.map(|(class, input)| row![gin_class_id(class), GIN, class.name(), input.oid(), class.is_default()]);
        Base::ALL.iter().map(plain).chain(gin).collect()
    });
    let columns = "oid oid=1663, spcname name=pg_default, spcowner oid=10, spcacl text[]=, spcoptions text[]=";
    tables.add_fixed(1213, "pg_tablespace", columns, |_| vec![Vec::new()]);
}

pub fn collation_of(data_type: DataType) -> Oid {
    match data_type.base {
        Base::Name => C_COLLATION,
        base if base.info().category == 'S' => DEFAULT_COLLATION,
        _ => 0,
    }
}

pub fn gin_class_id(class: OperatorClass) -> Oid {
    FIRST_GIN_CLASS + class as Oid
}

pub fn operator_class_of(base: Base) -> Oid {
    let listed = match base {
        Base::Enum(_) => Base::Int4,
        Base::Composite(_) => Base::Record,
        built_in => built_in,
    };
    FIRST_OPERATOR_CLASS + Base::ALL.iter().take_while(|other| **other != listed).count() as Oid
}

fn setting_list(settings: &[(String, String)]) -> Option<Value> {
    (!settings.is_empty()).then(|| Value::array(settings.iter().map(|(name, text)| format!("{name}={text}").into())))
}

fn expiry(role: &Role) -> Option<Value> {
    role.valid_until
        .map(|micros| Value::TimestampTz(if micros == i64::MAX { micros } else { micros.saturating_add(UNIX_EPOCH) }))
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
        let class = match object {
            Object::Database(_) => PG_DATABASE,
            Object::Role(_) => PG_AUTHID,
            _ if context.catalog.database_of(object.id()) != Some(context.database) => return None,
            Object::Schema(_) => PG_NAMESPACE,
            Object::UserType(_) => PG_TYPE,
            Object::Routine(_) => super::pg_routines::PG_PROC,
            _ => PG_CLASS,
        };
        Some((object.id(), class, 0, object.comment()))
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
        .chain(triggers)
        .chain(checks)
        .chain(attributes)
        .filter_map(|(object, class, column, text)| Some(Comment { object, class, column, text: text? }))
        .chain(super::pg_extensions::comments(context))
}
