//! The columns of the system tables, and how rows that have some of them become whole.
//!
//! The files in `layout/` list every relation that PostgreSQL has, so that clients can name any. Each begins with a
//! line such as `table pg_database 1262 shared`: its kind, its name, its OID if that is fixed, and perhaps `shared` (by
//! all databases), `closed` (to all but superusers) or `like` an earlier one. Indented lines hold its columns, as in
//! `datconnlimit int4!=-1`, where `!` stands for NOT NULL, and `=` gives the value for rows that do not state one.
//! Without `=` that is NULL, or zero if the column is NOT NULL.
//!
//! A relation is empty until a module *fills* it, by naming some of its columns and giving a function for their values.

use super::Row;
use crate::context::SessionContext;
use henge_base::{Oid, Result, err};
use henge_value::{Array, Base, DataType, Utc, Value};
use std::fmt;

/// Relations that have no fixed OID in PostgreSQL are numbered from here.
const FIRST_UNFIXED_OID: Oid = 12_001;

type Compute = fn(&SessionContext) -> Vec<Row>;

pub struct VirtualTable {
    pub oid: Oid,
    pub schema: &'static str,
    pub name: &'static str,
    pub columns: Vec<(&'static str, DataType)>,
    pub not_null: Vec<bool>,
    pub is_view: bool,
    pub is_shared: bool,
    pub is_closed: bool,
    defaults: Row,
    sources: Vec<Source>,
    /// The places of the values in the rows that the executor's host gives, if it is the one that has them.
    hosted: Option<Vec<usize>>,
}

struct Source {
    positions: Vec<usize>,
    compute: Compute,
    /// Whether its rows describe only the system's own objects.
    is_built_in: bool,
}

impl fmt::Debug for VirtualTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.schema, self.name)
    }
}

impl VirtualTable {
    /// If so, the host has the rows under the name `schema.name`, and [`Self::complete`] makes them whole.
    pub fn is_hosted(&self) -> bool {
        self.hosted.is_some()
    }

    pub fn rows(&self, context: &SessionContext, with_built_ins: bool) -> Result<Vec<Row>> {
        if self.is_closed && !context.catalog.is_superuser(context.role) {
            let noun = if self.is_view { "view" } else { "table" };
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied for {noun} {}", self.name));
        }
        let sources = self.sources.iter().filter(|source| with_built_ins || !source.is_built_in);
        Ok(sources.flat_map(|source| self.widen((source.compute)(context), &source.positions)).collect())
    }

    pub fn complete(&self, hosted_rows: Vec<Row>) -> Vec<Row> {
        self.widen(hosted_rows, self.hosted.as_deref().unwrap_or_default())
    }

    fn widen(&self, mut rows: Vec<Row>, positions: &[usize]) -> Vec<Row> {
        for row in &mut rows {
            assert_eq!(row.len(), positions.len(), "the width of a row of {}", self.name);
            let given = std::mem::replace(row, self.defaults.clone());
            positions.iter().zip(given).for_each(|(position, value)| row[*position] = value);
        }
        rows
    }

    /// `table_*` stands for `table_catalog table_schema table_name`, and `*` for every column.
    fn positions(&self, names: &str) -> Vec<usize> {
        let position = |name: &str| {
            let found = self.columns.iter().position(|(own, _)| *own == name);
            found.unwrap_or_else(|| panic!("{} has no column {name}", self.name))
        };
        let of_word = |word: &str| match word.strip_suffix('*') {
            Some("") => (0..self.columns.len()).collect(),
            Some(stem) => Vec::from(["catalog", "schema", "name"].map(|part| position(&format!("{stem}{part}")))),
            None => vec![position(word)],
        };
        names.split_whitespace().flat_map(of_word).collect()
    }

    fn add_columns(&mut self, list: &'static str) {
        for column in list.split(',').map(str::trim).filter(|column| !column.is_empty()) {
            let (name, rest) = column.split_once(' ').expect("a column has a name and a type");
            let (declared, default) = rest.split_once('=').map_or((rest, None), |(left, right)| (left, Some(right)));
            let data_type = match declared.trim_end_matches('!') {
                "char" => DataType::CHAR,
                "char[]" => DataType::CHAR.array(),
                name => DataType::parse(name).expect("system columns have real types"),
            };

            self.columns.push((name, data_type));
            self.not_null.push(declared.ends_with('!'));
            self.defaults.push(match default {
                Some(text) => Value::parse_text(text, data_type, &Utc).expect("defaults are valid"),
                None if declared.ends_with('!') => zero(data_type),
                None => Value::Null,
            });
        }
    }
}

fn zero(data_type: DataType) -> Value {
    match data_type.base {
        _ if data_type.element().is_some() => Array::counted_from(0, Vec::new()).into(),
        Base::Bool => false.into(),
        Base::Float4 => Value::Float(0.0),
        Base::Bytea => Vec::<u8>::new().into(),
        base if base.is_integer() || base.is_oid() => Value::Int(0),
        _ => Value::text(""),
    }
}

/// The system tables while they are being declared. New ones go in `schema`, and names are looked up there.
#[derive(Default)]
pub struct Tables {
    schema: &'static str,
    pub declared: Vec<VirtualTable>,
}

impl Tables {
    /// Begins a schema with the relations of a layout file.
    pub fn open(&mut self, schema: &'static str, layout: &'static str) {
        self.schema = schema;
        for line in layout.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if line.starts_with(' ') {
                self.declared.last_mut().expect("columns follow their relation").add_columns(line);
                continue;
            }

            let words = Vec::from_iter(line.split(' '));
            let model = words.iter().position(|word| *word == "like").map(|place| {
                let model = self.find(words[place + 1]);
                (model.columns.clone(), model.not_null.clone(), model.defaults.clone())
            });
            let table = self.create(words[1]);
            table.oid = words.iter().find_map(|word| word.parse().ok()).unwrap_or(table.oid);
            table.is_view = words[0] == "view";
            table.is_shared = words.contains(&"shared");
            table.is_closed = words.contains(&"closed");
            (table.columns, table.not_null, table.defaults) = model.unwrap_or_default();
        }
    }

    fn create(&mut self, name: &'static str) -> &mut VirtualTable {
        let index = self.declared.len();
        self.declared.push(VirtualTable {
            oid: FIRST_UNFIXED_OID + index as Oid,
            schema: self.schema,
            name,
            columns: Vec::new(),
            not_null: Vec::new(),
            is_view: true,
            is_shared: false,
            is_closed: false,
            defaults: Vec::new(),
            sources: Vec::new(),
            hosted: None,
        });
        &mut self.declared[index]
    }

    fn find(&mut self, name: &str) -> &mut VirtualTable {
        let found = self.declared.iter_mut().find(|table| table.name == name && table.schema == self.schema);
        found.unwrap_or_else(|| panic!("no layout has {name}"))
    }

    /// Gives more rows to each of the relations in `names`. Those rows have the values of `columns`, in that order.
    pub fn fill(&mut self, names: &str, columns: &str, compute: Compute) {
        self.add_source(names, columns, compute, false);
    }

    /// The same for rows about the system's own objects, which a query that asks about users' can do without.
    pub fn fill_built_in(&mut self, names: &str, columns: &str, compute: Compute) {
        self.add_source(names, columns, compute, true);
    }

    fn add_source(&mut self, names: &str, columns: &str, compute: Compute, is_built_in: bool) {
        for name in names.split(' ') {
            let table = self.find(name);
            let positions = table.positions(columns);
            table.sources.push(Source { positions, compute, is_built_in });
        }
    }

    /// Leaves the rows to the executor's host, which gives the values of `columns`.
    pub fn host(&mut self, name: &str, columns: &str) {
        let table = self.find(name);
        table.hosted = Some(table.positions(columns));
    }

    /// A relation that no layout has, with a list of columns such as `"oid oid, name text"`.
    pub fn add(&mut self, name: &'static str, columns: &'static str, compute: Compute) {
        self.create(name).add_columns(columns);
        self.fill(name, "*", compute);
    }

    /// The same for one whose rows the host has.
    pub fn declare(&mut self, name: &'static str, columns: &'static str) {
        self.create(name).add_columns(columns);
        self.host(name, "*");
    }
}
