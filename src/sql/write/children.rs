//! Reading the children of some parent keys, a bounded number at a time.

use super::RowPages;
use super::link::Values;
use super::stash::row_bytes_held_max;
use crate::execute::{Context, Row};
use crate::tree::Link;
use henge_base::Result;
use henge_catalog::rows::{self, Layout};
use henge_entity::Txn;
use henge_storage::{Key, Span};
use henge_value::Value;
use std::borrow::Cow;
use std::collections::BTreeSet;

/// Each span is read as it is when its turn comes, so a child that the caller moves to a later one is found again.
pub struct Children<'a> {
    link: &'a Link,
    /// In canonical form.
    parents: Cow<'a, BTreeSet<Values>>,
    /// For the spans of the child's own rows.
    searching: Txn,
    /// Each with the leading key values that it is searched for.
    spans: std::vec::IntoIter<(Span, Values)>,
    current: Option<Search>,
}

struct Search {
    pages: RowPages,
    prefix: Values,
    is_index: bool,
}

impl<'a> Children<'a> {
    pub(super) fn in_spans(
        link: &'a Link,
        parents: &'a BTreeSet<Values>,
        spans: Vec<(Span, Values)>,
        context: &Context,
    ) -> Result<Self> {
        context.txn.depend_on(link.child.id);
        let searching = link.searching(&context.txn, parents)?;
        let parents = match link.is_loose() {
            true => Cow::Owned(parents.iter().map(|key| link.canonical(key.clone())).collect()),
            false => Cow::Borrowed(parents),
        };
        Ok(Self { link, parents, searching, spans: spans.into_iter(), current: None })
    }

    pub async fn first(mut self, context: &Context) -> Result<Option<Row>> {
        Ok(self.next_page(context).await?.and_then(|rows| rows.into_iter().next()))
    }

    /// All that are left, unless they are too many to hold.
    pub async fn next(&mut self, context: &Context) -> Result<Option<Vec<Row>>> {
        let (mut children, mut bytes) = (Vec::new(), 0);
        while bytes <= row_bytes_held_max(context)
            && let Some(rows) = self.next_page(context).await?
        {
            bytes += rows.iter().flatten().map(Value::memory_bytes).sum::<usize>();
            children.extend(rows);
        }
        Ok(Some(children).filter(|children| !children.is_empty()))
    }

    /// A page is never empty.
    async fn next_page(&mut self, context: &Context) -> Result<Option<Vec<Row>>> {
        let link = self.link;
        loop {
            let search = match &mut self.current {
                Some(search) => search,
                none => {
                    let Some((span, prefix)) = self.spans.next() else { return Ok(None) };
                    let is_index = span.table() != link.child.storage;
                    let txn = if is_index { &context.txn } else { &self.searching };
                    none.insert(Search { pages: RowPages::of_span(txn, &link.child, span)?, prefix, is_index })
                }
            };
            let Some(page) = search.pages.next(context).await? else {
                self.current = None;
                continue;
            };

            // Ranges may overlap, and a row counts only in the one that was meant for it.
            let mut rows = if search.is_index { rows_behind(link, &page, context).await? } else { page };
            rows.retain(|row| {
                let key = link.canonical(link.referenced_key(row));
                self.parents.contains(&key)
                    && search.prefix.iter().zip(&link.to_children.prefix).all(|(value, place)| *value == key[*place])
            });
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
    }
}

async fn rows_behind(link: &Link, entries: &[Row], context: &Context) -> Result<Vec<Row>> {
    let layout = Layout::of_table(&link.child);
    let keys: Vec<Key> = entries.iter().map(|entry| layout.row_key(context.txn.db(), entry)).collect::<Result<_>>()?;
    let stored = context.txn.get_many(&keys).await?;
    stored.iter().flatten().map(|stored| rows::decode_row(&link.child, stored)).collect()
}
