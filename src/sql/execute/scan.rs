//! Reads a table or an index: single keys in batches, or spans page by page.

pub mod footprint;
mod page;

use super::Row;
use super::batches::{BATCH_ROWS_MAX, Output};
use super::frame::{Frame, Reservation};
use super::operators::Demand;
use super::pushdown::{self, Consumer, Purpose};
use super::pushdown_runner::Summary;
use super::terms::{TERMS_MAX, candidates};
use crate::functions::search::terms::{Probe, Requirements, requirements};
use crate::plan::{Fetch, KeyMatch, KeyRange, Plan, Scan};
use crate::tree::Expr;
use crate::write::routed_group;
use crate::yielding::Helpers;
use bytes::Bytes;
use henge_base::{Result, err};
use henge_catalog::rows::{Layout, locate};
use henge_entity::Txn;
use henge_storage::codec::decode_compact;
use henge_storage::{Key, Span};
use henge_value::{Base, DataType, Value};
use page::emit_all;
use rustc_hash::FxHashSet;
use std::ops::Bound;

/// A write that names more rows than this reads them together, and locks them afterwards.
const LOCKED_READS_MAX: usize = 16;
/// Half the usual number of shards, so that the first pages nearly always hold the rows wanted.
const MERGED_PAGE_DIVISOR: usize = 32;

pub async fn scan(
    plan: &Plan,
    scan: &Scan,
    frame: Frame<'_>,
    demand: Demand,
    consumer: Option<Consumer<'_>>,
    output: &mut Output,
) -> Result<()> {
    if scan.is_single() {
        output.push_all(single(plan, scan, frame).await?).await;
        return Ok(());
    }
    let reader = Reader {
        txn: &footprint::reader(scan, frame),
        filtered: None,
        plan,
        scan,
        frame,
        demand,
        consumer: consumer.as_ref(),
        spec: None,
        batch_size: BatchSize::FIRST,
        seen: FxHashSet::default(),
        memory: frame.run.reserve(),
    };
    Box::pin(reader.read(output)).await
}

/// The row of a scan that reads one key.
pub async fn single(plan: &Plan, scan: &Scan, frame: Frame<'_>) -> Result<Option<Row>> {
    let txn = &*footprint::reader(scan, frame);
    frame.run.pace(1).await?;
    let Some(key) = point_key(scan, frame, &[]).await? else { return Ok(None) };
    let is_located = is_located(scan);
    let mut stored = match scan.for_update {
        true => get_for_update(scan, txn, &key).await?,
        false if is_located => {
            Box::pin(locate::rows(txn, &scan.table, std::slice::from_ref(&key))).await?.pop().flatten()
        }
        false => txn.get(&key).await?,
    };
    frame.run.count(plan, |counts| counts.read += u64::from(stored.is_some()));
    if let (Some(fetch), Some(entry), false) = (&scan.fetch, &stored, is_located) {
        stored = txn.get(&fetch.layout.row_key(txn.db(), &fetch.key_decoder.decode(entry)?)?).await?;
    }
    let Some(row) = stored.map(|stored| scan.decoder.decode(&stored)).transpose()? else { return Ok(None) };
    Ok((scan.filter.is_empty() || frame.passes(&scan.filter, &row).await?).then_some(row))
}

/// Whether the scan looks for rows of an adopted table by their primary keys.
fn is_located(scan: &Scan) -> bool {
    scan.table.locator().is_some_and(|locator| locator.storage == scan.layout.storage)
}

async fn get_for_update(scan: &Scan, txn: &Txn, key: &Key) -> Result<Option<Bytes>> {
    if is_located(scan) {
        return Box::pin(locate::row_for_update(txn, &scan.table, key)).await;
    }
    txn.get_for_update(key).await
}

/// The key that a single scan reads, given the row that its values come from. `None` if no row can have it.
pub async fn point_key(scan: &Scan, frame: Frame<'_>, row: &[Value]) -> Result<Option<Key>> {
    let mut values = smallvec::SmallVec::<[Value; 4]>::new();
    for part in &scan.prefix {
        let Some(expr) = part.value() else { return Ok(None) };
        values.push(match frame.at_hand(expr, row) {
            Some(value) => value,
            None => frame.evaluate(expr, row).await?,
        });
    }
    Ok(scan.layout.lookup_key(frame.run.reader.db(), &values).filter(|_| !values.iter().any(Value::is_null)))
}

/// The stored rows for some of a scan's keys, in the same order.
pub async fn get_rows(scan: &Scan, txn: &Txn, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
    if is_located(scan) {
        return Box::pin(locate::rows(txn, &scan.table, keys)).await;
    }
    let mut stored = txn.get_many(keys).await?;
    if let Some(fetch) = &scan.fetch {
        let row_key = |entry: &Bytes| fetch.layout.row_key(txn.db(), &fetch.key_decoder.decode(entry)?);
        let row_keys: Vec<Key> = stored.iter().flatten().map(row_key).collect::<Result<_>>()?;
        let rows = txn.get_many(&row_keys).await?;
        stored.iter_mut().filter(|entry| entry.is_some()).zip(rows).for_each(|(entry, row)| *entry = row);
    }
    Ok(stored)
}

/// How many rows to read by key at once. It follows their size, so that wide rows are not all in memory together.
pub struct BatchSize(usize);

impl BatchSize {
    pub const FIRST: Self = Self(32);
    const BYTES: usize = 8 << 20;

    pub fn rows(&self) -> usize {
        self.0
    }

    pub fn note(&mut self, read: &[Option<Bytes>]) {
        let widest = read.iter().flatten().map(Bytes::len).max().unwrap_or(0);
        self.0 = (Self::BYTES / widest.max(1)).clamp(1, BATCH_ROWS_MAX);
    }
}

struct Reader<'a> {
    txn: &'a Txn,
    /// Made when a span first needs it.
    filtered: Option<Txn>,
    plan: &'a Plan,
    scan: &'a Scan,
    frame: Frame<'a>,
    demand: Demand,
    consumer: Option<&'a Consumer<'a>>,
    /// Written when a span first needs it.
    spec: Option<Option<Bytes>>,
    /// The rows that a repeated index has already led to.
    seen: FxHashSet<Key>,
    batch_size: BatchSize,
    memory: Reservation<'a>,
}

impl Reader<'_> {
    async fn read(mut self, output: &mut Output) -> Result<()> {
        let (scan, db) = (self.scan, self.frame.run.reader.db());
        let Some(lists) = self.lists().await? else {
            let everything = scan.fetch.as_ref().map_or(&scan.layout, |fetch| &fetch.layout).everything();
            return self.read_span(everything, false, output).await;
        };
        let prefixes = combinations(&lists);
        if let (Some(KeyMatch::Terms { class, operator, operand }), Some(fetch)) = (scan.prefix.last(), &scan.fetch) {
            let operand = self.frame.evaluate(operand, &[]).await?;
            let required = requirements(*class, operator, &operand, self.frame.session())?;
            return Box::pin(self.read_terms(prefixes.collect(), required, fetch, output)).await;
        }
        if scan.is_point {
            let keys = prefixes.filter_map(|prefix| scan.layout.lookup_key(db, &prefix));
            return self.read_keys(keys.collect(), output).await;
        }
        let (pattern, lower, upper) = match &scan.range {
            KeyRange::Like(pattern) => {
                (Some(self.frame.evaluate(pattern, &[]).await?), Bound::Unbounded, Bound::Unbounded)
            }
            KeyRange::Between(lower, upper) => (None, self.bound(lower).await?, self.bound(upper).await?),
        };
        let is_null =
            |bound: &Bound<Value>| matches!(bound, Bound::Included(Value::Null) | Bound::Excluded(Value::Null));
        if is_null(&lower) || is_null(&upper) || pattern.as_ref().is_some_and(Value::is_null) {
            return Ok(());
        }
        for prefix in prefixes {
            let span = match &pattern {
                Some(pattern) => {
                    let start = literal_prefix(pattern.as_str()?, scan.layout.parts[prefix.len()].data_type);
                    scan.layout.text_prefix_span(db, &prefix, start)
                }
                None => scan.layout.span(db, &prefix, lower.as_ref(), upper.as_ref()),
            };
            if scan.layout.is_routed() || scan.layout.has_runs() {
                Box::pin(self.read_adopted(span, &prefix, [lower.as_ref(), upper.as_ref()], output)).await?;
            } else {
                self.read_span(span, scan.fetch.is_some(), output).await?;
            }
        }
        Ok(())
    }

    /// Searches a GIN index under each of the values of the parts before its terms.
    async fn read_terms(
        &mut self,
        mut prefixes: Vec<Row>,
        required: Requirements,
        fetch: &Fetch,
        output: &mut Output,
    ) -> Result<()> {
        let (layout, txn) = (&self.scan.layout, self.frame.run.reader);
        let under =
            |layout: &Layout, prefix: &[Value]| layout.span(txn.db(), prefix, Bound::Unbounded, Bound::Unbounded);
        if required.is_empty() {
            // The index is of no help, but a local one has still named the entity groups.
            let known = if layout.root == fetch.layout.root { layout.group_len } else { 0 };
            prefixes.iter_mut().for_each(|prefix| prefix.truncate(known));
            prefixes.dedup();
            for prefix in prefixes {
                self.read_span(under(&fetch.layout, &prefix), false, output).await?;
            }
            return Ok(());
        }

        for prefix in prefixes {
            let span_of = |Probe { term, is_prefix }: &Probe| match term.as_str() {
                Ok(start) if *is_prefix => layout.text_prefix_span(txn.db(), &prefix, start),
                _ => under(layout, &[&prefix[..], std::slice::from_ref(term)].concat()),
            };
            let lists =
                Vec::from_iter(required.iter().take(TERMS_MAX).map(|list| Vec::from_iter(list.iter().map(span_of))));
            // With nothing to intersect, rows are given as they are found, and a LIMIT stops the search.
            if let [spans] = &lists[..] {
                for span in spans {
                    self.read_span(span.clone(), true, output).await?;
                }
                continue;
            }
            let keys = candidates((self.plan, self.scan, fetch), lists, self.frame, &mut self.memory).await?;
            self.fetch_rows(&keys, output).await?;
        }
        Ok(())
    }

    /// Reads a span of an index whose entity groups are not simply its leading values.
    async fn read_adopted(
        &mut self,
        span: Span,
        prefix: &[Value],
        edges: [Bound<&Value>; 2],
        output: &mut Output,
    ) -> Result<()> {
        let (Scan { table, layout, fetch, reverse, .. }, txn) = (self.scan, self.frame.run.reader);
        let mut spans = if layout.is_routed() {
            let value = prefix.first().filter(|value| !value.is_null());
            let value = value.ok_or_else(|| err!(INTERNAL_ERROR, "a routed index is searched without a value"))?;
            vec![layout.route_span(&span, routed_group(txn, table, layout.storage, value).await?)]
        } else {
            layout.split_at_runs(txn.db(), span, edges)
        };
        if *reverse {
            spans.reverse();
        }
        for span in spans {
            self.read_span(span, fetch.is_some(), output).await?;
        }
        Ok(())
    }

    async fn bound(&self, bound: &Bound<Expr>) -> Result<Bound<Value>> {
        Ok(match bound {
            Bound::Included(value) => Bound::Included(self.frame.evaluate(value, &[]).await?),
            Bound::Excluded(value) => Bound::Excluded(self.frame.evaluate(value, &[]).await?),
            Bound::Unbounded => Bound::Unbounded,
        })
    }

    /// The values of each leading part, in the order of the scan. `None` if the index cannot find the rows.
    async fn lists(&self) -> Result<Option<Vec<Vec<Value>>>> {
        let mut lists = Vec::with_capacity(self.scan.prefix.len());
        for (wanted, part) in self.scan.prefix.iter().zip(&self.scan.layout.parts) {
            if let KeyMatch::Terms { .. } = wanted {
                break;
            }
            let Some(expr) = wanted.value() else {
                lists.push(vec![Value::Null]);
                continue;
            };
            let mut list = match (wanted, self.frame.evaluate(expr, &[]).await?) {
                (KeyMatch::OneOf(_), Value::Array(array)) => array.elements.clone(),
                (KeyMatch::OneOf(_), set) if super::membership::is_stored(&set) => {
                    self.frame.run.stored_set(&set)?.to_vec(self.frame.run).await?
                }
                (KeyMatch::AllOf(_), Value::Array(array)) if array.elements.is_empty() => return Ok(None),
                (KeyMatch::AllOf(_), Value::Array(array)) => array.elements[..1].to_vec(),
                (_, value) => vec![value],
            };
            list.retain(|value| !value.is_null());
            list.sort_unstable();
            list.dedup();
            if part.descending != self.scan.reverse {
                list.reverse();
            }
            lists.push(list);
        }
        Ok(Some(lists))
    }

    async fn read_keys(&mut self, keys: Vec<Key>, output: &mut Output) -> Result<()> {
        let txn = self.txn;
        self.memory.add(keys.iter().map(|key| size_of::<Key>() + key.as_bytes().len()).sum())?;
        let mut unread = &keys[..];
        while let Some(chunk) = self.next_batch_size(&mut unread) {
            let mut stored = Vec::new();
            if self.scan.for_update && keys.len() <= LOCKED_READS_MAX {
                for key in chunk {
                    stored.push(get_for_update(self.scan, txn, key).await?);
                }
            } else {
                stored = get_rows(self.scan, txn, chunk).await?;
            }
            self.batch_size.note(&stored);
            self.note_read(chunk.len()).await?;
            emit_all(self.scan, self.frame, stored.into_iter().flatten(), chunk.len(), output).await?;
        }
        Ok(())
    }

    async fn read_span(&mut self, span: Span, are_entries: bool, output: &mut Output) -> Result<()> {
        let (scan, txn) = (self.scan, self.txn);
        // A merge reads a page from every shard, and each shard holds only its part of the first rows.
        let is_merged = scan.ordered && matches!(span, Span::Table { .. });
        let page_rows = |rows: usize| if is_merged { rows.min(3 + rows / MERGED_PAGE_DIVISOR) } else { rows };
        let rows_expected = self.demand.rows().map(|rows| page_rows(rows).clamp(1, BATCH_ROWS_MAX));
        // Within one group on this node, a pushdown costs more than it saves, unless it has many rows to reduce.
        let is_far_or_wide = || !matches!(&span, Span::Group { group, .. } if txn.db().holds(group.shard()));
        let is_worthwhile = || is_far_or_wide() || !self.plan.is_small();
        let may_push_down = !are_entries && (self.consumer.is_some() || !scan.filter.is_empty()) && is_worthwhile();
        if self.filtered.is_none() && !are_entries && !scan.filter.is_empty() && txn.heeds_footprints() {
            self.filtered = Some(Box::pin(footprint::filtered_reader(txn, scan, self.frame)).await);
        }
        let reader = self.filtered.as_ref().filter(|_| !are_entries).unwrap_or(txn);
        let mut cursor =
            reader.scan(henge_entity::Scan { span, reverse: scan.reverse, ordered: scan.ordered, rows_expected });
        self.frame.run.pace(16).await?;
        if may_push_down {
            if self.spec.is_none() {
                self.spec = Some(Box::pin(pushdown::spec(scan, self.consumer, self.frame)).await);
            }
            cursor.push_down(self.spec.clone().flatten());
        }

        // Shards that are read together give their rows in no fixed order, which only a large scan is worth.
        let takes_all = matches!(self.demand, Demand::All) && self.plan.is_large();
        let is_parallel = self.consumer.filter(|it| !it.is_join()).map_or(takes_all, Consumer::ignores_order);
        loop {
            let helpers = (is_parallel && cursor.parallelism() > 1).then(|| Helpers::take(cursor.parallelism() - 1));
            cursor.allow_parallel_reads(1 + helpers.as_ref().map_or(0, Helpers::count));
            let Some((page, pushdowns)) = cursor.next_answer().await? else { break };
            drop(helpers);

            self.note_read(page.len() + pushdowns.iter().map(|reduced| reduced.rows).sum::<usize>()).await?;
            for reduced in pushdowns.iter().filter(|reduced| !reduced.summary.is_empty()) {
                Box::pin(self.take_summary(decode_compact(&reduced.summary)?, output)).await?;
            }
            let Some(fetch) = scan.fetch.as_ref().filter(|_| are_entries) else {
                let count = page.len();
                emit_all(scan, self.frame, page.into_iter().map(|(_, row)| row), count, output).await?;
                continue;
            };
            let (mut keys, mut entry) = (Vec::with_capacity(page.len()), vec![Value::Null; scan.table.columns.len()]);
            for (_, stored) in page {
                fetch.key_decoder.decode_into(&stored, &mut entry)?;
                let key = fetch.layout.row_key(txn.db(), &entry)?;
                if scan.is_repeated {
                    if !self.seen.insert(key.clone()) {
                        continue;
                    }
                    self.memory.add(2 * size_of::<Key>() + key.as_bytes().len())?;
                }
                keys.push(key);
            }
            self.fetch_rows(&keys, output).await?;
        }
        Ok(())
    }

    async fn fetch_rows(&mut self, mut unread: &[Key], output: &mut Output) -> Result<()> {
        while let Some(chunk) = self.next_batch_size(&mut unread) {
            let stored = self.txn.get_many(chunk).await?;
            self.batch_size.note(&stored);
            // The entry of an index that lags may outlive its row.
            emit_all(self.scan, self.frame, stored.into_iter().flatten(), chunk.len(), output).await?;
        }
        Ok(())
    }

    fn next_batch_size<'keys>(&self, unread: &mut &'keys [Key]) -> Option<&'keys [Key]> {
        unread.split_off(..self.batch_size.rows().min(unread.len())).filter(|chunk| !chunk.is_empty())
    }

    async fn take_summary(&self, summary: Summary, output: &mut Output) -> Result<()> {
        self.frame.run.count(self.plan, |counts| counts.rows += summary.rows_reduced);
        if let Some(Consumer { purpose: Purpose::Aggregate(_, merge), .. }) = self.consumer {
            summary.groups.into_iter().try_for_each(|(key, partials)| merge(key, partials))?;
        }
        let count = summary.first_rows.len();
        emit_all(self.scan, self.frame, summary.first_rows.into_iter(), count, output).await
    }

    async fn note_read(&self, rows: usize) -> Result<()> {
        self.frame.run.count(self.plan, |counts| counts.read += rows as u64);
        self.frame.run.pace(rows).await
    }
}

/// Every way to take one value from each list, with the last list varying fastest.
fn combinations(lists: &[Vec<Value>]) -> impl Iterator<Item = Row> + Send {
    let count = lists.iter().map(Vec::len).fold(1, usize::saturating_mul);
    (0..count).map(move |mut number| {
        let mut prefix = vec![Value::Null; lists.len()];
        for (value, list) in prefix.iter_mut().zip(lists).rev() {
            *value = list[number % list.len()].clone();
            number /= list.len();
        }
        prefix
    })
}

/// What the key of every string that matches a LIKE pattern begins with.
fn literal_prefix(pattern: &str, key_type: DataType) -> &str {
    let literal = pattern.split(['%', '_', '\\']).next().unwrap_or_default();
    // Blanks in the pattern may match the padding of a char(n), which its key does not hold.
    if key_type.base == Base::Bpchar { literal.trim_end_matches(' ') } else { literal }
}
