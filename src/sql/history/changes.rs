//! Log entries as changes to rows, for `henge.log` and the change feed.

use super::{Budget, PAGE_ENTRIES, Viewer, group_of_call, past};
use crate::execute::{Context, Row};
use crate::functions::to_jsonb;
use crate::write::pause;
use henge_base::{Oid, Result, Timestamp};
use henge_catalog::rows::decode_row;
use henge_catalog::{Catalog, Column, FIRST_USER_OID, Table, TxnCatalog};
use henge_entity::LogEntry;
use henge_storage::GroupKey;
use henge_value::{Json, TextContext, UserTypes, Value, row};
use std::ops::RangeInclusive;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// The documents are objects with a member for each column that the reader may see.
#[derive(Clone, Debug)]
pub struct RowChange {
    pub table: Arc<Table>,
    pub operation: Operation,
    pub key: Json,
    pub old: Option<Json>,
    pub new: Option<Json>,
}

/// A change with whole rows, which reaches a role only through a [`Viewer`].
pub struct StoredChange {
    pub table: Arc<Table>,
    pub(super) old: Option<Row>,
    pub(super) new: Option<Row>,
}

impl StoredChange {
    pub fn is_deletion(&self) -> bool {
        self.new.is_none()
    }
}

/// Decodes entries by one version of the catalog.
pub struct ChangeDecoder {
    catalog: Catalog,
}

impl ChangeDecoder {
    pub fn new(catalog: &Catalog) -> Self {
        Self { catalog: catalog.clone() }
    }

    /// The table whose rows or index entries have this storage id.
    fn holder(&self, storage: Oid) -> Option<&Arc<Table>> {
        // Most often it is the table's own id.
        let mut near = self.catalog.table(storage).into_iter().chain(self.catalog.tables_using(storage));
        near.find(|table| table.storage_ids().any(|id| id == storage))
    }

    /// False if the entry wrote to a table or index that this catalog lacks. The catalog as of the entry has it.
    pub fn knows(&self, entry: &LogEntry) -> bool {
        let mut storages = entry.changes.iter().map(|change| change.key.table());
        storages.all(|storage| storage < FIRST_USER_OID || self.holder(storage).is_some())
    }

    pub(super) fn table(&self, storage: Oid) -> Option<&Arc<Table>> {
        self.holder(storage).filter(|table| table.storage == storage && !self.catalog.is_temporary(table.id))
    }

    /// Leaves out index entries and Henge's own records. The list is the same whoever asks.
    pub fn decode(&self, entry: &LogEntry) -> Result<Vec<StoredChange>> {
        let mut decoded = Vec::new();
        for change in entry.changes.iter().filter(|change| change.old.is_some() || change.new.is_some()) {
            let Some(table) = self.table(change.key.table()) else { continue };
            let read = |stored: &Option<bytes::Bytes>| stored.as_ref().map(|it| decode_row(table, it)).transpose();
            decoded.push(StoredChange { table: table.clone(), old: read(&change.old)?, new: read(&change.new)? });
        }
        Ok(decoded)
    }
}

pub(super) fn document(
    table: &Table,
    row: &Row,
    positions: impl Iterator<Item = usize>,
    is_shown: &dyn Fn(&Column) -> bool,
    context: &dyn TextContext,
) -> Result<Json> {
    let member = |position: usize| {
        let column = &table.columns[position];
        Ok((column.name.as_str().into(), to_jsonb(&row[position], column.data_type, context)?))
    };
    let shown = positions.filter(|position| is_shown(&table.columns[*position]));
    Ok(Json::object(shown.map(member).collect::<Result<_>>()?))
}

/// A hidden key is shown too, since nothing else tells its rows apart.
pub(super) fn key_document(
    table: &Table,
    row: &Row,
    is_shown: &dyn Fn(&Column) -> bool,
    context: &dyn TextContext,
) -> Result<Json> {
    document(table, row, table.declared_key().iter().map(|part| table.position(part.column)), is_shown, context)
}

/// All that gives the documents of its rows their shape. A column's initial value is one that rows hold, so it is
/// null unless the column `is_shown`.
pub fn describe_table(table: &Table, catalog: &Catalog, is_shown: &dyn Fn(&Column) -> bool) -> Result<Json> {
    let object = |members: [(&str, Json); 4]| Json::object(members.map(|(key, value)| (key.into(), value)).into());
    let (text, number) = (|text: &str| Json::String(text.into()), |id: i64| Json::Number(id.into()));
    let oldest_row = decode_row(table, &row::encode([]))?;
    let mut columns = Vec::new();
    for (column, initial) in table.visible_columns().iter().zip(&oldest_row) {
        let mut described = object([
            ("id", number(column.id.into())),
            ("name", text(&column.name)),
            ("type", text(&catalog.type_name(column.data_type, None))),
            ("initial", if is_shown(column) { to_jsonb(initial, column.data_type, catalog)? } else { Json::Null }),
        ]);
        // A renamed label changes the rows' documents, though no row changes.
        let labels = catalog.types_within(column.data_type).into_iter().flat_map(|id| catalog.labels(id));
        let labels = Vec::from_iter(labels.map(|label| object_of_label(label.id, &label.name)));
        if let (Json::Object(members), false) = (&described, labels.is_empty()) {
            described = Json::object([&members[..], &[("labels".into(), Json::Array(labels))]].concat());
        }
        columns.push(described);
    }
    Ok(object([
        ("id", number(table.id.into())),
        ("name", text(&catalog.qualified_name(table.schema, &table.name))),
        ("key", Json::Array(table.declared_key().iter().map(|part| text(&table.column(part.column).name)).collect())),
        ("columns", Json::Array(columns)),
    ]))
}

fn object_of_label(id: Oid, name: &str) -> Json {
    Json::object(vec![("id".into(), Json::Number(i64::from(id).into())), ("name".into(), Json::String(name.into()))])
}

/// `henge.log(root, key...)`: the retained changes that the role may see, oldest first.
pub struct LogReader<'a> {
    context: &'a Context,
    /// `None` if there is nothing to read, as when an argument is NULL.
    group: Option<GroupKey>,
    /// The positions that are left.
    positions: RangeInclusive<u64>,
    page_entries: usize,
    current: ChangeDecoder,
    earlier: Option<ChangeDecoder>,
    viewer: Viewer,
}

impl<'a> LogReader<'a> {
    /// Pages double from this size, so that a query with a LIMIT reads little more than it needs.
    const FIRST_PAGE_ENTRIES: usize = 8;

    pub fn open(arguments: &[Value], positions: RangeInclusive<u64>, context: &'a Context) -> Result<Self> {
        let group = (!arguments.iter().any(Value::is_null)).then(|| group_of_call(arguments, context)).transpose()?;
        let current = ChangeDecoder::new(&context.session.catalog);
        let viewer = Viewer::new(context.session.clone());
        Ok(Self { context, group, positions, page_entries: Self::FIRST_PAGE_ENTRIES, current, earlier: None, viewer })
    }

    /// Begins with a smaller page, if its reader may want fewer rows than that holds.
    pub fn expecting(self, rows: usize) -> Self {
        Self { page_entries: rows.clamp(1, self.page_entries), ..self }
    }

    /// Leaves out the positions before the first, and after the last, that committed within these times.
    pub async fn confine_to(&mut self, times: RangeInclusive<Timestamp>) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        match self.context.txn.positions_within(group, times).await? {
            Some(it) => self.positions = *it.start().max(self.positions.start())..=*it.end().min(self.positions.end()),
            None => self.group = None,
        }
        Ok(())
    }

    /// A page may be empty, if the role may read none of its changes.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(group) = self.group.as_ref().filter(|_| !self.positions.is_empty()) else { return Ok(None) };
        let (context, session, last) = (self.context, &*self.context.session, *self.positions.end());
        pause(context).await?;
        let page = context.txn.log(group, self.positions.start().saturating_sub(1), self.page_entries).await?;
        let Some(reached) = page.last().map(|entry| entry.position) else { return Ok(None) };
        self.positions = reached + 1..=last;
        self.page_entries = PAGE_ENTRIES.min(2 * self.page_entries);

        let (catalog, mut rows, mut budget) = (&session.catalog, Vec::new(), Budget::of(context));
        for entry in page.iter().take_while(|entry| entry.position <= last) {
            let decoder = match &self.earlier {
                _ if self.current.knows(entry) => &self.current,
                Some(known) if ChangeDecoder::knows(known, entry) => known,
                _ => self.earlier.insert(ChangeDecoder::new(&past(context, entry.committed_at).await?.catalog())),
            };
            for change in decoder.decode(entry)? {
                let Some(change) = self.viewer.see(change, session)? else { continue };
                let row = log_row(entry, change, catalog);
                budget.spend(&row)?;
                rows.push(row);
            }
        }
        Ok(Some(rows))
    }
}

/// The whole log at once, for a query that reads it in step with other functions.
pub async fn log(arguments: &[Value], context: &Context) -> Result<Vec<Row>> {
    let mut reader = LogReader::open(arguments, 0..=u64::MAX, context)?;
    let (mut rows, mut budget) = (Vec::new(), Budget::of(context));
    while let Some(page) = reader.next_page().await? {
        page.iter().try_for_each(|row| budget.spend(row))?;
        rows.extend(page);
    }
    Ok(rows)
}

fn log_row(entry: &LogEntry, change: RowChange, catalog: &Catalog) -> Row {
    vec![
        Value::Int(entry.position as i64),
        Value::from_unix_micros(entry.committed_at.unix_micros()),
        Value::Int(entry.txn.0 as i64),
        catalog.role(entry.role).map(|role| &role.name).into(),
        Value::from(&change.table.name),
        change.operation.name().into(),
        change.key.into(),
        change.old.into(),
        change.new.into(),
    ]
}
