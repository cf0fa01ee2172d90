//! COPY FROM: records to rows, written in batches.

use super::columns::copied_columns;
use super::options::{Format, Header, Options, chosen};
use super::records::{Field, Record, Records};
use crate::bind::{Checks, DomainRules, RowExpression};
use crate::execute::{Context, Row};
use crate::parse::{Expression, Identifier, OptionValue, QualifiedName, name_parts};
use crate::write::{self, TableRules, TableWriter};
use crate::{Client, Reply, functions};
use bytes::Bytes;
use henge_base::{Error, Result, err};
use henge_catalog::{NameScope, Privilege, Relation, Table};
use henge_value::{DataType, Value, checked_utf8};
use std::sync::Arc;

const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;
/// Input up to this size is kept, so that the statement can run again after a conflict.
const KEPT_BYTES_MAX: usize = 64 << 20;

/// A COPY FROM statement, and what its client has sent so far.
pub struct Input<'a> {
    table: &'a QualifiedName,
    columns: &'a [Identifier],
    filter: Option<&'a Expression>,
    options: Options,
    kept: Vec<Bytes>,
    received_bytes: usize,
    has_begun: bool,
    has_ended: bool,
}

impl<'a> Input<'a> {
    pub fn new(
        table: &'a QualifiedName,
        columns: &'a [Identifier],
        filter: Option<&'a Expression>,
        options: &[(String, OptionValue)],
    ) -> Result<Self> {
        let options = Options::new(options, true)?;
        Ok(Self {
            table,
            columns,
            filter,
            options,
            kept: Vec::new(),
            received_bytes: 0,
            has_begun: false,
            has_ended: false,
        })
    }

    pub fn can_repeat(&self) -> bool {
        self.received_bytes <= KEPT_BYTES_MAX
    }

    async fn piece(&mut self, index: usize, client: &mut dyn Client) -> Result<Option<Bytes>> {
        if index < self.kept.len() || self.has_ended {
            return Ok(self.kept.get(index).cloned());
        }
        let piece = client.copy_data().await?;
        self.has_ended = piece.is_none();
        self.received_bytes += piece.as_ref().map_or(0, |piece| piece.len() + size_of::<Bytes>());
        self.kept.extend(piece.clone());
        if !self.can_repeat() {
            self.kept = Vec::new();
        }
        Ok(piece)
    }
}

/// Returns the number of rows loaded.
pub async fn load(input: &mut Input<'_>, context: &Context, client: &mut dyn Client) -> Result<u64> {
    let shape = Shape::new(input, &context.session)?;
    let mut writer = TableWriter::new(&TableRules::bind(&shape.table, &context.session)?, context);
    writer.begin_firing(&[henge_catalog::TriggerEvent::Insert], Vec::new(), Vec::new()).await?;
    let calls_routine = shape.defaults.iter().map(|(_, it)| it).chain(&shape.filter).any(|it| it.calls_routine);
    let rows_max = if writer.is_row_by_row() || calls_routine { 1 } else { BATCH_ROWS };
    if !std::mem::replace(&mut input.has_begun, true) {
        client.send(Reply::CopyIn { binary: input.options.format == Format::Binary, columns: shape.columns.len() });
        client.flush().await?;
    }
    let mut batch = Batch { writer, shape: &shape, context, rows: Vec::new(), lines: Vec::new(), bytes: 0, written: 0 };
    let (mut records, mut record) = (Records::default(), Record::default());
    let mut header = input.options.header;
    for index in 0.. {
        let piece = input.piece(index, client).await?;
        records.feed(piece.as_deref());
        while records.next(&input.options, &mut record).map_err(|error| shape.locate(error, records.line()))? {
            let added = match std::mem::replace(&mut header, Header::None) {
                Header::None => batch.add(&record, records.line(), &input.options).await,
                Header::Present => Ok(()),
                Header::Match => shape.match_header(&record),
            };
            added.map_err(|error| shape.locate(error, records.line()))?;
            if batch.rows.len() >= rows_max || batch.bytes >= BATCH_BYTES {
                batch.write().await?;
            }
        }
        if piece.is_none() {
            break;
        }
    }
    batch.write().await?;
    batch.writer.require_same_table()?;
    batch.writer.finish().await?;
    Ok(batch.written)
}

/// How records map to the table's rows.
struct Shape {
    table: Arc<Table>,
    is_view: bool,
    /// Row positions, in the records' order.
    columns: Vec<usize>,
    force_null: Vec<bool>,
    force_not_null: Vec<bool>,
    defaults: Vec<(usize, RowExpression)>,
    filter: Option<RowExpression>,
    /// For each of `columns`.
    domains: Vec<Option<Arc<DomainRules>>>,
}

impl Shape {
    fn new(input: &Input<'_>, context: &functions::SessionContext) -> Result<Self> {
        let scope = NameScope { database: context.database, role: context.role, search_path: &context.search_path };
        let table = match context.catalog.find_relation(scope, &name_parts(input.table))? {
            Some(Relation::View(view)) if view.has_trigger_instead_of(Privilege::Insert) => Arc::new(view.as_table()),
            Some(Relation::View(view)) => {
                return Err(err!(WRONG_OBJECT_TYPE, "cannot copy to view \"{}\"", view.name)
                    .with_hint("Give it an INSTEAD OF INSERT trigger, or copy to its table."));
            }
            _ => context.catalog.resolve_table(scope, &name_parts(input.table))?.clone(),
        };
        table.require_writable()?;
        context.catalog.check_session(scope, table.id)?;
        context.catalog.check_any_column(context.role, table.id, Privilege::Insert)?;
        let columns = copied_columns(&table, input.columns)?;
        for position in &columns {
            context.catalog.check_column(context.role, table.id, table.columns[*position].id, Privilege::Insert)?;
        }
        if context.catalog.is_bound_by_policies(context.role, table.id) {
            return Err(err!(FEATURE_NOT_SUPPORTED, "COPY FROM not supported with row-level security")
                .with_hint("Use INSERT statements instead."));
        }
        let omitted = copied_columns(&table, &[])?.into_iter().filter(|position| !columns.contains(position));
        let names: Vec<_> = columns.iter().map(|position| table.columns[*position].name.as_str()).collect();
        let default = |position| Ok((position, RowExpression::default_of(&table, position, context)?));
        let filter = input.filter.map(|it| RowExpression::bind(it, Some(&table), Some(DataType::BOOL), context));
        Ok(Self {
            is_view: context.catalog.view(table.id).is_some(),
            filter: filter.transpose()?,
            force_null: chosen(&input.options.force_null, &names)?,
            force_not_null: chosen(&input.options.force_not_null, &names)?,
            domains: columns
                .iter()
                .map(|it| DomainRules::of(table.columns[*it].data_type, context))
                .collect::<Result<_>>()?,
            defaults: omitted.map(default).collect::<Result<_>>()?,
            columns,
            table,
        })
    }

    fn locate(&self, mut error: Error, line: u64) -> Error {
        // A trigger's own context comes first.
        let (column, inner) = match error.context.take().unwrap_or_default() {
            own if own.is_empty() || own.starts_with(", column") => (own, String::new()),
            inner => (String::new(), inner + "\n"),
        };
        error.with_context(format!("{inner}COPY {}, line {line}{column}", self.table.name))
    }

    fn check_width(&self, record: &Record) -> Result<()> {
        match self.columns.get(record.fields().len()) {
            Some(absent) => {
                Err(err!(BAD_COPY_FILE_FORMAT, "missing data for column \"{}\"", self.table.columns[*absent].name))
            }
            None if record.fields().len() > self.columns.len().max(1) => {
                Err(err!(BAD_COPY_FILE_FORMAT, "extra data after last expected column"))
            }
            None => Ok(()),
        }
    }

    fn match_header(&self, record: &Record) -> Result<()> {
        self.check_width(record)?;
        for (field, position) in record.fields().zip(&self.columns) {
            let (found, expected) = (checked_utf8(field.bytes)?, &self.table.columns[*position].name);
            if found != expected {
                return Err(err!(
                    BAD_COPY_FILE_FORMAT,
                    "column name mismatch in header line: got \"{found}\", expected \"{expected}\""
                ));
            }
        }
        Ok(())
    }

    fn row(&self, record: &Record, options: &Options, context: &functions::SessionContext) -> Result<Row> {
        self.check_width(record)?;
        let mut row = vec![Value::Null; self.table.columns.len()];
        for (index, (Field { bytes, is_null }, position)) in record.fields().zip(&self.columns).enumerate() {
            if is_null && !self.force_not_null[index]
                || !is_null && self.force_null[index] && bytes == options.null.as_bytes()
            {
                continue;
            }
            let column = &self.table.columns[*position];
            let value = match options.format {
                Format::Binary => Value::from_binary(bytes, column.data_type, context),
                _ => checked_utf8(bytes).and_then(|text| Value::parse_text(text, column.data_type, context)),
            };
            let value = value.and_then(|value| match &self.domains[index] {
                Some(rules) => rules.test(&value, &Checks::All, context).map(|()| value),
                None => Ok(value),
            });
            let value = value.map_err(|error| context.name_types(error));
            row[*position] = value.map_err(|error| error.with_context(format!(", column {}", column.name)))?;
        }
        Ok(row)
    }
}

struct Batch<'a> {
    writer: TableWriter,
    shape: &'a Shape,
    context: &'a Context,
    rows: Vec<Row>,
    lines: Vec<u64>,
    bytes: usize,
    written: u64,
}

impl Batch<'_> {
    async fn add(&mut self, record: &Record, line: u64, options: &Options) -> Result<()> {
        let mut row = self.shape.row(record, options, &self.context.session)?;
        for (position, default) in &self.shape.defaults {
            row[*position] = default.evaluate_async(&[], self.context).await?;
        }
        if let Some(filter) = &self.shape.filter
            && !filter.evaluate_async(&row, self.context).await?.is_true()
        {
            return Ok(());
        }
        if !self.writer.before_row(None, Some(&mut row)).await? {
            // As in PostgreSQL, a view's row counts whatever its trigger returns.
            self.written += u64::from(self.shape.is_view);
            return Ok(());
        }
        self.bytes += row.iter().map(Value::memory_bytes).sum::<usize>();
        self.rows.push(row);
        self.lines.push(line);
        Ok(())
    }

    async fn write(&mut self) -> Result<()> {
        write::pause(self.context).await?;
        let before = self.context.txn.savepoint();
        if let Err(error) = self.writer.insert(&mut self.rows).await {
            // A batch does not say which of its rows broke a rule, so try them one by one.
            if matches!(error.code.0, [b'2', b'2' | b'3', ..]) {
                self.context.txn.rollback_to(&before);
                for (row, line) in self.rows.chunks_mut(1).zip(&self.lines) {
                    self.writer.insert(row).await.map_err(|error| self.shape.locate(error, *line))?;
                }
            }
            return Err(error);
        }
        self.written += self.rows.len() as u64;
        self.rows.clear();
        self.lines.clear();
        self.bytes = 0;
        Ok(())
    }
}
