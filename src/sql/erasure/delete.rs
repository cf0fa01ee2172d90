//! The first step of an erasure: the transaction that deletes a group's rows and messages.

use super::{Record, reader};
use crate::execute::{Context, Row};
use crate::tenant::draws_on_family;
use crate::write::{RowPages, TableRules, TableWriter, as_owner_of, pause};
use bytes::Bytes;
use henge_base::{Error, Oid, Result, Timestamp, err};
use henge_catalog::queue::Message;
use henge_catalog::rows::{Layout, decode_row, scan_unordered};
use henge_catalog::{Catalog, GroupName, Index, Table, TableKind};
use henge_entity::{Db, ReadMode};
use henge_storage::reserved::OUTBOX;
use henge_storage::{Bounds, GroupKey, Span};
use std::sync::Arc;

/// Returns how many rows it deleted. Foreign keys from outside the group act as they do for any deletion.
pub async fn erase(root: &Arc<Table>, group: &GroupKey, context: &Context) -> Result<u64> {
    let (txn, session, catalog) = (&context.txn, &*context.session, &*context.session.catalog);
    let name = GroupName::of_group(root, group, catalog)?;
    let tables = catalog.family_of(root);

    let (mut writers, mut rows) = (Vec::new(), 0);
    for table in &tables {
        let mut writer = TableWriter::new(&TableRules::bind(table, session)?, &as_owner_of(table, context));
        let layout = Layout::of_table(catalog.keyed_as(table));
        let span = match table.kind {
            TableKind::Undeliverable { .. } => Layout::of_table(table).everything(),
            _ => Span::Group { group: group.clone(), table: table.storage, rest: Bounds::default() },
        };
        let mut pages = RowPages::of_span(&txn.frozen(), table, span)?;
        while let Some(mut page) = pages.next(context).await? {
            page.retain(|row: &Row| layout.group_of(txn.db(), row) == *group);
            writer.delete(&page).await?;
            rows += page.len() as u64;
        }
        writers.push(writer);
    }
    if rows == 0 && txn.position(group).await? == 0 {
        return Err(err!(UNDEFINED_OBJECT, "entity group {} does not exist", name.describe(catalog)));
    }
    for writer in writers {
        writer.finish().await?;
    }
    for table in &tables {
        for index in table.indexes.iter().filter(|index| index.may_call_routine()) {
            delete_left_entries(table, index, group, context).await?;
        }
    }
    if tables.iter().any(|table| table.is_queue()) {
        delete_waiting_messages(group, context).await?;
    }

    let record = Record {
        id: txn.id(),
        erased_at: Timestamp::ZERO,
        database: session.database,
        name,
        group: (group.root(), Bytes::copy_from_slice(group.values())),
        root_name: catalog.qualified_name(root.schema, &root.name),
        role: catalog.role(session.role).map(|role| role.name.clone()).unwrap_or_default(),
        tables: tables.iter().map(|table| table.id).collect(),
        rows,
        is_purged: false,
    };
    record.begin(txn).map(|()| rows)
}

/// A user's function may have given other keys to a row's writer than it gives now.
async fn delete_left_entries(table: &Table, index: &Index, group: &GroupKey, context: &Context) -> Result<()> {
    let (txn, rows, entries) = (&context.txn, Layout::of_table(table), Layout::of_index(table, index));
    let is_tenants = |stored: &[u8]| Ok::<_, Error>(rows.group_of(txn.db(), &decode_row(table, stored)?) == *group);
    let span = match table.keeps_beside_rows(index) {
        true => Span::Group { group: group.clone(), table: index.storage, rest: Bounds::default() },
        false => entries.everything(),
    };

    // They are listed outside the transaction, which would otherwise conflict with every tenant's writes.
    let mut cursor = scan_unordered(&reader(txn.db(), ReadMode::Current).await?, span);
    while let Some(page) = cursor.next_page().await? {
        for (key, stored) in page {
            if is_tenants(&stored)? && txn.get(&key).await?.is_some_and(|own| own == stored) {
                txn.delete(key)?;
            }
        }
        pause(context).await?;
    }
    Ok(())
}

/// A warning for each materialized view that was made from the family's rows, and so may hold the tenant's.
pub fn copies_in_views(root: Oid, catalog: &Catalog) -> Vec<Error> {
    let views = catalog.tables().filter(|table| table.materialized.as_ref().is_some_and(|view| view.populated));
    let warning = |view: &Arc<Table>| {
        err!(WARNING, "materialized view \"{}\" may still hold the erased rows", view.name).with_hint("Refresh it.")
    };
    let views = views.filter(|view| catalog.database_of(view.id) == catalog.database_of(root));
    views.filter(|view| draws_on_family(view.id, root, catalog)).map(warning).collect()
}

pub(super) fn outboxes_under(root: Oid) -> Span {
    Span::Table { root, table: OUTBOX, groups: Bounds::default() }
}

/// The group that a row of an outbox is bound for, if it is the message of a queue that the catalog has.
pub(super) fn addressee(db: &Db, catalog: &Catalog, stored: &[u8]) -> Result<Option<GroupKey>> {
    let Message::Row { queue, row } = Message::decode(stored)? else { return Ok(None) };
    let group = |queue: &Arc<Table>| Ok(Layout::of_table(queue).group_of(db, &decode_row(queue, &row)?));
    catalog.table(queue).map(group).transpose()
}

async fn delete_waiting_messages(group: &GroupKey, context: &Context) -> Result<()> {
    // They are listed outside the transaction, which would otherwise conflict with every send in the cluster.
    let (txn, catalog) = (&context.txn, &context.session.catalog);
    let lister = reader(txn.db(), ReadMode::Current).await?;
    for root in catalog.outbox_roots() {
        let mut cursor = scan_unordered(&lister, outboxes_under(root));
        while let Some(page) = cursor.next_page().await? {
            for (key, stored) in page {
                if addressee(txn.db(), catalog, &stored)?.as_ref() == Some(group) {
                    txn.delete(key)?;
                }
            }
        }
    }
    Ok(())
}
