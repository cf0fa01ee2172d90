//! Materialized views: tables that only REFRESH writes, from a query that runs as their owner.
//!
//! A plain REFRESH fills fresh storage, as TRUNCATE and INSERT would. With CONCURRENTLY it writes only the rows that
//! differ, so that feeds and logs show just those. Neither holds up a reader, who sees all of the old rows or the new.

use super::Editor;
use super::editor::wrong_kind;
use super::table_as::{insert_all, widen};
use super::view::plan_query;
use crate::execute::{self, Context, Row};
use crate::parse::{CreateView, ObjectKind, Parameter, QualifiedName, parse_query};
use crate::routine::{KeptSettings, Rebuilding};
use crate::write::{RowPages, TableRules, TableWriter};
use henge_base::memory_pool::Share;
use henge_base::{Oid, Result, err};
use henge_catalog::{Index, KeySource, Materialized, Table, TableKind};
use henge_value::{Value, row};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Rows written at a time.
const BATCH_ROWS: usize = 1024;

impl Editor {
    /// Returns the command tag.
    pub async fn create_materialized(&mut self, declared: &CreateView, with_data: bool) -> Result<String> {
        declared.parameters.iter().try_for_each(Parameter::require_tuning)?;
        let (schema, name) = self.place_for(&declared.name)?;
        let (query, columns, depends_on) = self.view_definition(declared)?;
        if !self.is_wanted(schema, name, declared.if_not_exists)? {
            return Ok("CREATE MATERIALIZED VIEW".into());
        }

        let mut table = self.new_table(schema, name, TableKind::Plain);
        self.append_results(&mut table, &columns)?;
        table.materialized = Some(Materialized { query, depends_on, populated: with_data });
        let id = table.id;
        self.put_table(table);
        if !with_data {
            return Ok("CREATE MATERIALIZED VIEW".into());
        }
        self.assign_storage()?;
        Ok(format!("SELECT {}", self.fill(id).await?))
    }

    pub async fn refresh(&mut self, name: &QualifiedName, concurrently: bool, with_data: bool) -> Result<()> {
        let mut table = self.owned_table(name)?;
        let Some(definition) = &mut table.materialized else {
            return Err(wrong_kind(&table.name, ObjectKind::MaterializedView));
        };
        if concurrently {
            require_comparable(&table, with_data)?;
            return self.write_differences(table).await;
        }

        definition.populated = with_data;
        let id = table.id;
        self.put_table(table);
        self.truncated.insert(id);
        self.assign_storage()?;
        if with_data {
            self.fill(id).await?;
        }
        // The new storage is settled, and the end of the statement must not assign or fill another.
        self.publish();
        self.before = Arc::new(self.catalog.clone());
        self.truncated.clear();
        Ok(())
    }

    /// Starts the view's query, as its owner. Returns a context that sees the edited catalog too.
    fn run_definition(&self, table: &Table) -> Result<(Context, execute::Rows, KeptSettings)> {
        let mut context = self.publish();
        Arc::make_mut(&mut context.session).act_as(table.owner);
        let text = table.materialized.as_ref().map_or("", |definition| &definition.query);
        let prepared = Arc::new(plan_query(&*parse_query(text)?, &context.session)?);

        let settings = KeptSettings::of(&context.session);
        let mut reader = Rebuilding { catalog: self.before.clone(), tables: vec![table.id] }.apply_to(&context);
        // The view may lag its tables, so nothing rests on what the query read.
        reader.txn = reader.txn.with_plain_reads();
        Ok((context, execute::run(prepared, Vec::new(), reader), settings))
    }

    /// Writes the query's rows into empty storage, and counts them.
    async fn fill(&self, id: Oid) -> Result<usize> {
        let table = Arc::new(self.table(id)?);
        let (context, results, _settings) = self.run_definition(&table)?;
        insert_all(results, &table, &context).await
    }

    async fn write_differences(&self, table: Table) -> Result<()> {
        let table = Arc::new(table);
        let (context, mut results, _settings) = self.run_definition(&table)?;
        // Rows are compared by their stored form, so that 1.0 gives way to 1.00.
        let image = |row: &Row| row::encode(table.visible_columns().iter().map(|column| column.id).zip(row));

        let (mut wanted, mut bytes, mut share) = (BTreeMap::<_, Vec<Row>>::new(), 0, Share::default());
        while let Some(rows) = results.next_batch().await? {
            for mut row in rows {
                widen(&mut row, &table);
                bytes += 2 * row.iter().map(Value::memory_bytes).sum::<usize>();
                wanted.entry(image(&row)).or_default().push(row);
            }
            if bytes > context.memory_bytes_max {
                return Err(err!(OUT_OF_MEMORY, "the rows of \"{}\" do not fit in a query's memory", table.name)
                    .with_hint("Refresh it without CONCURRENTLY, which holds up no reader either."));
            }
            context.txn.db().hold_memory(&mut share, bytes)?;
        }

        // Deletes go first, since they free the unique values that the inserts may need.
        let mut writer = TableWriter::new(&TableRules::bind(&table, &context.session)?, &context);
        let mut pages = RowPages::of_table(&context.txn.frozen(), &table)?;
        while let Some(mut rows) = pages.next(&context).await? {
            rows.retain(|row| wanted.get_mut(&image(row)).and_then(Vec::pop).is_none());
            writer.delete(&rows).await?;
        }
        for rows in Vec::from_iter(wanted.into_values().flatten()).chunks_mut(BATCH_ROWS) {
            writer.insert(rows).await?;
        }
        writer.finish().await
    }
}

/// PostgreSQL's conditions for CONCURRENTLY.
fn require_comparable(table: &Table, with_data: bool) -> Result<()> {
    let identifies_rows = |index: &Index| {
        let has_plain_keys = index.keys.iter().all(|part| matches!(part.source, KeySource::Column(_)));
        index.unique && index.predicate.is_none() && has_plain_keys
    };
    if table.materialized.as_ref().is_some_and(|definition| !definition.populated) {
        Err(err!(FEATURE_NOT_SUPPORTED, "CONCURRENTLY cannot be used when the materialized view is not populated"))
    } else if !with_data {
        Err(err!(SYNTAX_ERROR, "CONCURRENTLY and WITH NO DATA options cannot be used together"))
    } else if !table.public_indexes().any(identifies_rows) {
        Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot refresh materialized view \"{}\" concurrently", table.name)
            .with_hint("Create a unique index with no WHERE clause on one or more of its columns."))
    } else {
        Ok(())
    }
}
