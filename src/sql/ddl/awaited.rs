//! Tables that wait for their keys, so that a dump can put them back in their entity groups.
//!
//! pg_dump creates tables without keys, loads their rows, and only then adds the keys, in the order of their names. No
//! declaration that needs a foreign key can therefore be in CREATE TABLE, and which groups would follow from the keys
//! depends on that order. So a dumped table's options name the foreign key that is its link, and say how many keys it
//! will have. Until it has them all, and its parent has stopped waiting, it is a plain root, and is neither adopted nor
//! given children by its keys. Then it takes its place in one rewrite, and becomes a queue if it was one.

use super::Editor;
use super::adoption::{flaw, leads_primary_key};
use super::grouping::{hide_key, linked_columns};
use super::index::holds_group_key;
use crate::execute::Context;
use crate::parse::Parameter;
use henge_base::{Result, err};
use henge_catalog::rows::{self, Layout};
use henge_catalog::{
    Awaited, Constraint, ConstraintKind, Index, KeyColumn, Relation, Table, TableKind, TxnCatalog, queue,
};
use henge_entity::Scan;
use std::sync::Arc;

/// Takes these options out of a new table's, and returns what they say.
pub fn take_awaited(parameters: &mut Vec<Parameter>) -> Result<Option<Awaited>> {
    let mut take = |name: &str| Some(parameters.remove(parameters.iter().position(|it| it.name == name)?));
    let Some(link) = take("entity_group_link") else { return Ok(None) };
    let invalid = |_| err!(INVALID_PARAMETER_VALUE, "entity_group_awaits must be a number of keys");
    let awaited = Awaited {
        link: link.value,
        is_declared: take("entity_group_declared").map_or(Ok(false), |it| it.as_bool())?,
        keys: take("entity_group_awaits").map_or(Ok(1), |it| it.value.parse().map_err(invalid))?,
        undeliverable: take("queue_undeliverable").map(|it| it.value),
        local_indexes: Vec::new(),
    };
    match parameters.iter().find(|other| other.require_tuning().is_err()) {
        Some(other) => Err(err!(INVALID_TABLE_DEFINITION, "entity_group_link cannot be combined with {}", other.name)),
        None => Ok(Some(awaited)),
    }
}

/// A unique index can be local only if it holds the group key. Until the table has its own, such an index stays global.
pub fn put_off_locality(table: &mut Table, index: &mut Index) {
    if index.local
        && index.unique
        && !holds_group_key(table, index)
        && let Some(awaited) = &mut table.awaited
    {
        awaited.local_indexes.push(index.id);
        index.local = false;
    }
}

impl Editor {
    /// Places the tables whose wait the statement has ended. Returns those that have become queues, as they were.
    pub fn settle_awaited(&mut self) -> Result<Vec<Arc<Table>>> {
        let changed = self.changed_tables();
        let near = changed.iter().flat_map(|table| table.referenced_by.iter().copied().chain([table.id]));
        let (mut unvisited, mut queues) = (Vec::from_iter(near), Vec::new());
        while let Some(id) = unvisited.pop() {
            let Some(table) = self.catalog.table(id).cloned() else { continue };
            let Some((awaited, link)) = self.awaited_link(&table) else { continue };
            self.settle(Table::clone(&table), awaited, link)?;
            unvisited.extend(&table.referenced_by);
            queues.extend(self.before.table(id).filter(|_| awaited.undeliverable.is_some()).cloned());
        }
        Ok(queues)
    }

    /// `None` unless the table is waiting, and need wait no longer.
    fn awaited_link<'t>(&self, table: &'t Table) -> Option<(&'t Awaited, &'t Constraint)> {
        let awaited = table.awaited.as_ref().filter(|awaited| table.key_count() >= awaited.keys)?;
        let (link, key) = table.foreign_keys().find(|(constraint, _)| constraint.name == awaited.link)?;
        let parent = self.catalog.table(key.parent)?;
        let is_placed = parent.root.is_some() || parent.placement.link.is_some() || parent.primary_key().is_some();
        (is_placed && parent.awaited.is_none() && self.catalog.owns(self.role(), table.id)).then_some((awaited, link))
    }

    fn settle(&mut self, mut table: Table, awaited: &Awaited, link: &Constraint) -> Result<()> {
        let ConstraintKind::ForeignKey(key) = &link.kind else { return Ok(()) };
        let parent = self.table(key.parent)?;
        (table.awaited, table.grouping_declared) = (None, awaited.is_declared);
        if let Some(name) = &awaited.undeliverable {
            self.make_queue(&mut table, name)?;
        }

        let is_root = parent.root.is_none() && parent.placement.link.is_none();
        let has_hidden_key = table.primary_key().is_none() && awaited.is_declared;
        match linked_columns(key, &parent).filter(|_| is_root) {
            Some(_) if leads_primary_key(&table, key, &parent) => table.root = Some(parent.id),
            Some(columns) if has_hidden_key && flaw(&table, link, key).is_none() => {
                table.key = columns.iter().map(|column| KeyColumn { column: *column, descending: false }).collect();
                hide_key(&mut table, columns.len());
                table.root = Some(parent.id);
            }
            _ if table.is_queue() => {
                return Err(err!(
                    INVALID_TABLE_DEFINITION,
                    "the link of queue \"{}\" must refer to a root",
                    table.name
                ));
            }
            _ => table.placement.link = Some(link.id),
        }
        for index in table.indexes.iter_mut().filter(|index| awaited.local_indexes.contains(&index.id)) {
            index.local = true;
        }

        // Naming the root has its tables track the keys to this one, which they could not while it was outside.
        let links = std::iter::successors(Some(&parent), |it| self.catalog.table(it.link()?.parent).map(|up| &**up));
        let top = links.take(LINKS_MAX).last().map_or(parent.id, |top| top.root.unwrap_or(top.id));
        self.regrouped.extend([table.id, top]);
        self.put_table(table);
        Ok(())
    }

    /// The queue starts empty, under new storage. [`refill_queues`] then delivers the rows that it had as a table.
    fn make_queue(&mut self, queue: &mut Table, undeliverable: &str) -> Result<()> {
        let unfit = |why: &str| err!(INVALID_TABLE_DEFINITION, "\"{}\" cannot become a queue: {why}", queue.name);
        let Some(Relation::Table(other)) = self.catalog.relation_named(queue.schema, undeliverable) else {
            return Err(unfit("its undeliverable table does not exist"));
        };
        self.catalog.check_owner(self.role(), other.id)?;

        let is_bare = |table: &Table, keys: usize| {
            table.kind == TableKind::Plain
                && table.materialized.is_none()
                && table.key_count() == keys
                && table.primary_key().is_none()
                && table.indexes.is_empty()
                && table.referenced_by.is_empty()
                && table.row_security.is_unused()
        };
        if !is_bare(queue, 1) || !is_bare(other, 0) || other.awaited.is_some() || other.id == queue.id {
            return Err(unfit("it or its undeliverable table has other keys, indexes or policies"));
        }
        let types = |table: &Table| Vec::from_iter(table.visible_columns().iter().map(|column| column.data_type));
        let (own, its) = (types(queue), types(other));
        let has_handler = queue.triggers.iter().any(|it| it.events.contains(&henge_catalog::TriggerEvent::Insert));
        if its != [&own[..], &[henge_value::DataType::TEXT]].concat() && (its != own || has_handler) {
            return Err(unfit("its undeliverable table has other columns"));
        }
        if self.before.table(queue.id).is_some_and(|old| old.columns != queue.columns) {
            return Err(unfit("the same statement changes its columns"));
        }

        let other = Table { kind: TableKind::Undeliverable { queue: queue.id }, ..Table::clone(other) };
        queue.kind = TableKind::Queue { undeliverable: other.id };
        self.truncated.insert(queue.id);
        self.put_table(other);
        Ok(())
    }
}

/// A cycle of links is refused later in the statement. Until then a walk up them must end.
const LINKS_MAX: usize = 1000;

/// Once the statement's catalog is published. Hidden keys rise with time, so the messages keep their order.
pub async fn refill_queues(earlier: &[Arc<Table>], context: &Context) -> Result<()> {
    let catalog = context.txn.catalog();
    for (old, new) in earlier.iter().filter_map(|old| Some((old, catalog.table(old.id)?))) {
        context.txn.hold_off_writers(&[old.storage]).await?;
        let reader = context.txn.frozen();
        let span = Layout::of_table(old).everything();
        let mut cursor = reader.scan(Scan { span, reverse: false, ordered: true, rows_expected: None });
        while let Some(page) = cursor.next_page().await? {
            for (_, stored) in page {
                let mut row = rows::decode_row(old, &stored)?;
                row.truncate(new.columns.len());
                queue::receive(&context.txn, new, row).await?;
            }
        }
    }
    Ok(())
}
