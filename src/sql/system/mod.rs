//! `pg_catalog`, `information_schema` and `henge`: tables computed from the catalog when they are read.
//!
//! A table is declared by a list of columns such as `"oid oid, relname name, relhasrules bool=f"`. Those with
//! `=` are constant (NULL if nothing follows it), and the table's function supplies the others, in order.

mod cluster;
pub(crate) mod definitions;
mod henge;
mod information_schema;
pub(crate) mod keys;
pub(crate) mod names;
mod pg_empty;
mod pg_extensions;
pub(crate) mod pg_objects;
mod pg_relations;
pub(crate) mod pg_routines;
mod pg_security;
mod pg_sequences;
mod pg_stats;
pub(crate) mod pg_types;
pub(crate) mod relations;
pub(crate) mod routine_text;

pub(super) use names::{object_id, object_name};

pub(super) use pg_sequences::sequence_rows;
pub(super) use pg_stats::statistics_rows;

use crate::context::SessionContext;
use henge_base::{Oid, Result};
use henge_value::{DataType, Utc, Value};
use std::fmt;
use std::sync::LazyLock;

pub type Row = Vec<Value>;

/// A row of values of any types that convert to `Value`.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(henge_value::Value::from($value)),*] };
}
use row;

pub type RowSource = dyn Fn(&SessionContext) -> Result<Vec<Row>> + Sync;

pub struct VirtualTable {
    pub oid: Oid,
    pub schema: &'static str,
    pub name: &'static str,
    pub columns: Vec<(&'static str, DataType)>,
    /// `None` if the executor's host has the rows, under the name `schema.name`.
    pub rows: Option<&'static RowSource>,
}

impl fmt::Debug for VirtualTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.schema, self.name)
    }
}

pub(crate) const PG_CATALOG: Oid = 11;
const INFORMATION_SCHEMA: Oid = 12_000;
/// Tables that have no well-known OID in PostgreSQL are numbered from here.
const FIRST_UNFIXED_OID: Oid = 12_001;

/// The system schemas that `pg_catalog` describes. Tools take any other for an application's, so `henge` is left out.
const DESCRIBED_SCHEMAS: [(Oid, &str); 2] = [(PG_CATALOG, "pg_catalog"), (INFORMATION_SCHEMA, "information_schema")];

/// The session that reads these fills them.
const ACTIVITY: &str = "datid oid, datname name, pid int4, usesysid oid, usename name, application_name text, \
    client_addr text, backend_start timestamptz, xact_start timestamptz, query_start timestamptz, \
    wait_event_type text, wait_event text, state text, query text, backend_type text";
const SESSIONS: &str = "pid int4, database name, role name, application_name text, state text, query text, \
    backend_start timestamptz, xact_start timestamptz, query_start timestamptz";
const ERASURES: &str = "erased_at timestamptz, root_table text, group_key text, role name, rows int8, finished bool";

struct Tables {
    schema: &'static str,
    declared: Vec<VirtualTable>,
}

impl Tables {
    /// Returns the table, and each of its columns' constant, if it has one.
    fn declare(&mut self, name: &'static str, columns: &'static str) -> (&mut VirtualTable, Vec<Option<Value>>) {
        let parse = |column: &'static str| {
            let (name, rest) = column.trim().split_once(' ').expect("a column has a name and a type");
            let (type_name, constant) = rest.split_once('=').map_or((rest, None), |(name, text)| (name, Some(text)));
            let data_type = match type_name {
                "char" => DataType::CHAR,
                _ => DataType::parse(type_name).expect("system columns have real types"),
            };
            let value = |text: &str| match text {
                "" => Value::Null,
                _ => Value::parse_text(text.trim_matches('\''), data_type, &Utc).expect("constants are valid"),
            };
            ((name, data_type), constant.map(value))
        };
        let (columns, constants) = columns.split(", ").map(parse).unzip();
        let index = self.declared.len();
        let oid = FIRST_UNFIXED_OID + index as Oid;
        self.declared.push(VirtualTable { oid, schema: self.schema, name, columns, rows: None });
        (&mut self.declared[index], constants)
    }

    fn add(
        &mut self,
        name: &'static str,
        columns: &'static str,
        compute: fn(&SessionContext) -> Vec<Row>,
    ) -> &mut VirtualTable {
        let (table, constants) = self.declare(name, columns);
        let computed_width = constants.iter().filter(|constant| constant.is_none()).count();
        let complete = move |computed: Row| -> Row {
            debug_assert_eq!(computed.len(), computed_width, "the width of a row of {name}");
            let mut computed = computed.into_iter();
            constants.iter().map(|constant| constant.clone().or_else(|| computed.next()).into()).collect()
        };
        table.rows = Some(Box::leak(Box::new(move |context: &SessionContext| {
            Ok(compute(context).into_iter().map(&complete).collect())
        })));
        table
    }

    /// A table that clients know by its OID.
    fn add_fixed(
        &mut self,
        oid: Oid,
        name: &'static str,
        columns: &'static str,
        compute: fn(&SessionContext) -> Vec<Row>,
    ) {
        self.add(name, columns, compute).oid = oid;
    }
}

static TABLES: LazyLock<Vec<VirtualTable>> = LazyLock::new(|| {
    let mut tables = Tables { schema: "pg_catalog", declared: Vec::new() };
    pg_relations::declare(&mut tables);
    pg_objects::declare(&mut tables);
    pg_types::declare(&mut tables);
    pg_extensions::declare(&mut tables);
    pg_security::declare(&mut tables);
    pg_routines::declare(&mut tables);
    pg_empty::declare(&mut tables);
    pg_stats::declare(&mut tables);
    tables.declare("pg_stat_activity", ACTIVITY);
    tables.schema = "information_schema";
    information_schema::declare(&mut tables);
    pg_routines::declare_standard(&mut tables);
    pg_types::declare_standard_views(&mut tables);
    tables.schema = "henge";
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
    TABLES.iter().find(|table| table.name == name && table.schema == schema)
}

/// The system tables that `pg_catalog` describes, each with its schema's OID.
fn described_tables() -> impl Iterator<Item = (Oid, &'static VirtualTable)> {
    TABLES.iter().filter_map(|table| Some((DESCRIBED_SCHEMAS.iter().find(|it| it.1 == table.schema)?.0, table)))
}
