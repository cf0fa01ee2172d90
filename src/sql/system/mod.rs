//! `pg_catalog`, `information_schema` and `henge`: tables computed from the catalog when they are read.
//!
//! [`layout`] says which relations and columns there are, and the other modules fill them. What Henge lacks, such as
//! foreign tables or replication slots, no module fills.

pub(crate) mod access_lists;
mod cluster;
pub(crate) mod definitions;
mod henge;
mod information_schema;
pub(crate) mod keys;
mod layout;
pub(crate) mod names;
pub(crate) mod options;
mod pg_activity;
mod pg_collations;
mod pg_depend;
pub(crate) mod pg_extensions;
pub(crate) mod pg_objects;
pub(crate) mod pg_operators;
mod pg_relations;
mod pg_roles;
pub(crate) mod pg_routines;
mod pg_security;
mod pg_sequences;
pub(crate) mod pg_stats;
pub(crate) mod pg_types;
pub(crate) mod relations;
pub(crate) mod routine_text;

pub use layout::VirtualTable;
pub(super) use names::{object_id, object_name};
pub(super) use pg_sequences::{sequence_rows, sequence_state};
pub(super) use pg_stats::statistics_rows;

use henge_base::Oid;
use henge_value::Value;
use layout::Tables;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

pub type Row = Vec<Value>;

/// A row of values of any types that convert to `Value`.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(henge_value::Value::from($value)),*] };
}
use row;

pub(crate) const PG_CATALOG: Oid = 11;
pub(crate) const INFORMATION_SCHEMA: Oid = 12_000;
/// Set in the OIDs that are worked out, and not stored: those of built-in functions and operators, and of defaults.
pub(crate) const DERIVED_OID_BIT: Oid = 1 << 31;

/// The system schemas that `pg_catalog` describes. Tools take any other for an application's, so `henge` is left out.
const DESCRIBED_SCHEMAS: [(Oid, &str); 2] = [(PG_CATALOG, "pg_catalog"), (INFORMATION_SCHEMA, "information_schema")];

const SESSIONS: &str = "pid int4, database name, role name, application_name text, state text, query text, \
    backend_start timestamptz, xact_start timestamptz, query_start timestamptz";
const ERASURES: &str = "erased_at timestamptz, root_table text, group_key text, role name, rows int8, finished bool";

static TABLES: LazyLock<Vec<VirtualTable>> = LazyLock::new(|| {
    let mut tables = Tables::default();
    tables.open("pg_catalog", include_str!("layout/pg_catalog.txt"));
    pg_relations::declare(&mut tables);
    pg_objects::declare(&mut tables);
    pg_collations::declare(&mut tables);
    pg_roles::declare(&mut tables);
    pg_types::declare(&mut tables);
    pg_operators::declare(&mut tables);
    pg_extensions::declare(&mut tables);
    pg_security::declare(&mut tables);
    pg_routines::declare(&mut tables);
    pg_depend::declare(&mut tables);
    pg_stats::declare(&mut tables);
    pg_activity::declare(&mut tables);

    tables.open("information_schema", include_str!("layout/information_schema.txt"));
    information_schema::declare(&mut tables);

    tables.open("henge", "");
    henge::declare(&mut tables);
    tables.declare("sessions", SESSIONS);
    tables.declare("erasures", ERASURES);
    for (name, columns) in cluster::TABLES {
        tables.declare(name, columns);
    }
    tables.declared
});

pub fn all_tables() -> &'static [VirtualTable] {
    &TABLES
}

pub fn find_table(schema: &str, name: &str) -> Option<&'static VirtualTable> {
    static BY_NAME: LazyLock<FxHashMap<&str, Vec<&VirtualTable>>> = LazyLock::new(|| {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        all_tables().iter().for_each(|table| by_name.entry(table.name).or_default().push(table));
        by_name
    });
    BY_NAME.get(name)?.iter().copied().find(|table| table.schema == schema)
}

/// The system tables that `pg_catalog` describes, each with its schema's OID.
fn described_tables() -> impl Iterator<Item = (Oid, &'static VirtualTable)> {
    TABLES.iter().filter_map(|table| Some((DESCRIBED_SCHEMAS.iter().find(|it| it.1 == table.schema)?.0, table)))
}
