//! The choice of how to read one table: by its primary key or by which index, over which keys, in which direction.
//!
//! An eventual index may lack entries, and hold some for rows that have since changed or gone. It serves only as a hint
//! of where to look: each row is fetched from the table, given once, and tested against every condition. Rows can still
//! be missed, so it is used only where no write can follow from the result.

use super::collated::implied_on_key;
use super::cost::{Estimate, Opening, ROW_COST, ScanWork};
use super::estimate::{Estimator, GROUP_ROWS, LIST_ROWS};
use super::facts::{Facts, Want};
use super::matching::{Conditions, Use};
use super::rewrite::implied_bounds;
use super::{EventualIndexes, Fetch, KeyMatch, KeyRange, Operator, Plan, Planner, Scan};
use crate::bind::RowExpression;
use crate::collation;
use crate::functions::Volatility;
use crate::tree::{ColumnSet, Expr, Op, SortKey, TableRead};
use henge_base::Result;
use henge_catalog::rows::{Layout, RowDecoder, entry_columns};
use henge_catalog::{Column, Index, KeyPart, KeySource, Table};
use std::ops::Bound;

/// A second list of values extends a key only while their combinations are thought to be this few.
const COMBINATIONS_MAX: f64 = 1024.0;

/// One way to read the table.
struct Path<'t> {
    index: Option<&'t Index>,
    layout: Layout,
    /// What each part of the layout holds, and the condition of a partial index.
    parts: Vec<Expr>,
    guaranteed: Vec<Expr>,
    prefix: Vec<KeyMatch>,
    range: KeyRange,
    uses: Vec<Use>,
    /// The conditions that remain to be checked on each row.
    filter: Vec<Expr>,
    /// The row positions to decode.
    positions: Vec<usize>,
    /// Whether to scan backwards, if either direction gives the order wanted.
    reverse: Option<bool>,
    for_update: bool,
}

impl Planner<'_> {
    pub(super) fn access(&mut self, read: &TableRead, all: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let mut all: Vec<Expr> = all.into_iter().flat_map(|condition| condition.split(&Op::And)).collect();
        let (required, expected) = (all.len(), self.estimator.table_rows(&read.table) * self.estimator.share(&all));

        // Conditions that only follow from the others may bound a key, and need no testing.
        all.extend(Vec::from_iter(all.iter().flat_map(implied_bounds)));
        let indexes = Vec::from_iter(read.table.complete_indexes().filter(|index| collation::is_current(index)));
        for part in indexes.iter().flat_map(|index| &index.keys).filter(|part| part.collation_rule.is_some()) {
            all.extend(implied_on_key(&all[..required], &self.key_part(read, part)?)?);
        }
        let conditions = Conditions { all, columns: read.columns.iter().copied().collect() };
        let has_statistics = self.estimator.statistics(&read.table).is_some();
        let mut paths = Vec::new();
        for index in std::iter::once(None).chain(indexes.into_iter().map(Some)) {
            let Some(path) = self.path(read, index, &conditions, required, want)? else { continue };
            if path.is_eventual() && self.eventual_indexes == EventualIndexes::Avoid {
                self.has_avoided_index = true;
                continue;
            }
            let mut estimate = path.estimate(&read.table, &conditions, &self.estimator);
            if !has_statistics && path.reverse.is_some() && want.rows.is_some() {
                // The span may be of any size, and only reading it in order is cheap whatever that is.
                estimate.cost = estimate.startup.midpoint(estimate.cost);
            }
            paths.push((estimate, path));
        }

        // All paths give the same rows, and none gives more than it reads.
        let bound = if has_statistics { expected } else { f64::MAX };
        let rows = paths.iter().map(|(estimate, _)| estimate.rows).fold(bound, f64::min).max(1.0);
        let score = |(estimate, path): &(Estimate, Path<'_>)| Estimate { rows, ..*estimate }.score(path.facts(), want);
        let has_choice = paths.len() > 1;
        let best = paths.into_iter().min_by(|left, right| score(left).total_cmp(&score(right)));
        let (estimate, path) = best.expect("the primary key is always a path");
        let (facts, estimate) = (path.facts(), estimate.streamed(rows, rows * ROW_COST));
        self.has_weighed_plans |= has_choice && !facts.is_single;

        let scan = path.into_scan(read, &conditions)?;
        Ok(Plan {
            operator: Operator::Scan(Box::new(scan)),
            inputs: Vec::new(),
            columns: read.columns.clone(),
            facts,
            estimate,
        })
    }

    fn stored_expression(&self, read: &TableRead, text: &str) -> Result<Expr> {
        Ok(RowExpression::parse(text, Some(&read.table), None, self.context)?.over(&read.columns))
    }

    /// What a part of a key holds.
    fn key_part(&self, read: &TableRead, part: &KeyPart) -> Result<Expr> {
        let value = match &part.source {
            KeySource::Column(id) | KeySource::Elements(id) => {
                Expr::column(read.columns[read.table.position(*id)], read.table.column(*id).data_type)
            }
            KeySource::Expression(text) => self.stored_expression(read, text)?,
        };
        value.keyed(part.collation_rule.as_deref().unwrap_or_default())
    }

    /// `None` if the index lacks some of the rows wanted, or is of no help.
    fn path<'t>(
        &self,
        read: &TableRead,
        index: Option<&'t Index>,
        conditions: &Conditions,
        required: usize,
        want: Want<'_>,
    ) -> Result<Option<Path<'t>>> {
        let table = &read.table;
        let predicate = index.and_then(|index| index.predicate.as_deref());
        let predicate = predicate.map(|text| self.stored_expression(read, text)).transpose()?;
        if predicate.as_ref().is_some_and(|predicate| !conditions.imply(predicate)) {
            return Ok(None);
        }
        let layout = index.map_or_else(|| Layout::of_table(table), |index| Layout::of_index(table, index));
        let parts: Vec<Expr> = layout.parts.iter().map(|part| self.key_part(read, part)).collect::<Result<_>>()?;
        // This session may write values in another style than the index does.
        let is_styled = |expr: &Expr| expr.volatility() == Volatility::Styled;
        if self.context.styles != henge_value::Styles::default() && parts.iter().chain(&predicate).any(is_styled) {
            return Ok(None);
        }
        let (prefix, range, uses) = match_key(&layout, &parts, conditions);
        // A routed index has the entries for each value of its first column in another place, and NULLs in many.
        if layout.is_routed() && prefix.first().and_then(KeyMatch::value).is_none() {
            return Ok(None);
        }
        let (is_repeated, is_eventual) =
            (layout.parts.iter().any(KeyPart::is_repeated), index.is_some_and(|index| index.eventual));
        // A repeated index has no entry for an empty array, and one that lags serves only reads by its key.
        let is_searched = |(part, wanted): (&KeyPart, &KeyMatch)| part.is_repeated() && wanted.value().is_some();
        if is_repeated && !layout.parts.iter().zip(&prefix).any(is_searched) || is_eventual && uses.is_empty() {
            return Ok(None);
        }
        let reverse = direction(read, &layout, &parts, conditions, want.order).filter(|_| !is_repeated && !is_eventual);
        if index.is_some() && uses.is_empty() && predicate.is_none() && reverse.is_none() {
            return Ok(None);
        }
        let guaranteed = predicate.map_or(Vec::new(), |predicate| predicate.split(&Op::And));
        let is_settled = |(number, condition): &(usize, &Expr)| {
            let is_used = uses.iter().any(|used| used.number == *number && used.is_exact);
            !is_repeated && !is_eventual && (is_used || guaranteed.contains(condition))
        };
        let mut filter: Vec<Expr> = conditions.all[..required]
            .iter()
            .enumerate()
            .filter(|each| !is_settled(each))
            .map(|(_, each)| each.clone())
            .collect();
        filter.sort_by_key(Expr::has_subquery);
        let checked: ColumnSet = filter.iter().flat_map(Expr::columns).collect();
        let is_wanted =
            |position: &usize| [&self.used, &checked].iter().any(|set| set.contains(&read.columns[*position]));
        let positions = (0..read.columns.len()).filter(is_wanted).collect();
        Ok(Some(Path {
            index,
            layout,
            parts,
            guaranteed,
            prefix,
            range,
            uses,
            filter,
            positions,
            reverse,
            for_update: read.for_update,
        }))
    }
}

/// Matches as many leading parts as possible with single values, and the next one with a range.
fn match_key(layout: &Layout, parts: &[Expr], conditions: &Conditions) -> (Vec<KeyMatch>, KeyRange, Vec<Use>) {
    let (mut prefix, mut uses, mut combinations) = (Vec::new(), Vec::new(), 1.0);
    let mut has_element = false;
    for (part, expr) in layout.parts.iter().zip(parts) {
        let found = match part.terms {
            _ if part.is_repeated() && has_element => None,
            Some(class) => conditions.terms_of(expr, class),
            None if part.is_repeated() => conditions.elements_of(expr),
            None => conditions.values_of(expr),
        };
        has_element |= part.is_repeated() && found.is_some();
        match found {
            Some((terms @ KeyMatch::Terms { .. }, used)) => {
                prefix.push(terms);
                uses.push(used);
                break;
            }
            // The entries for a later repeated part have NULL in this one.
            None if part.is_repeated() && !has_element => prefix.push(KeyMatch::Null),
            Some((values, used)) if combinations == 1.0 || count(&values) == 1.0 || is_small(combinations, &values) => {
                combinations *= if is_listed(&values) { count(&values) } else { COMBINATIONS_MAX };
                prefix.push(values);
                uses.push(used);
            }
            _ if part.is_repeated() => break,
            _ => {
                let range = conditions.range_of(expr, &mut uses);
                return (prefix, range, uses);
            }
        }
    }
    (prefix, KeyRange::Between(Bound::Unbounded, Bound::Unbounded), uses)
}

/// Whether the statement's text shows how many values there are.
fn is_listed(values: &KeyMatch) -> bool {
    !matches!(values, KeyMatch::OneOf(array) if array.op != Op::Array)
}

fn is_small(combinations: f64, values: &KeyMatch) -> bool {
    is_listed(values) && combinations * count(values) <= COMBINATIONS_MAX
}

fn count(values: &KeyMatch) -> f64 {
    match values {
        KeyMatch::OneOf(array) if array.op == Op::Array => array.arguments.len().max(1) as f64,
        KeyMatch::OneOf(_) => LIST_ROWS,
        _ => 1.0,
    }
}

/// Whether to scan backwards for `order`. `None` if neither direction gives it, or if any order will do.
fn direction(
    read: &TableRead,
    layout: &Layout,
    parts: &[Expr],
    conditions: &Conditions,
    order: &[SortKey],
) -> Option<bool> {
    let is_fixed = |expr: &Expr| matches!(conditions.values_of(expr), Some((KeyMatch::Equal(_) | KeyMatch::Null, _)));
    let is_never_null = |expr: &Expr| {
        let is_declared =
            |(column, stored): (_, &Column)| stored.not_null && expr.unkeyed().as_column() == Some(column);
        read.columns.iter().copied().zip(&read.table.columns).any(is_declared)
            || conditions.imply(&Expr::predicate(Op::IsNotNull, vec![expr.clone()]))
    };
    let mut varying = layout.parts.iter().zip(parts).filter(|(_, expr)| !is_fixed(expr));
    let mut reverse = None;
    for key in order.iter().filter(|key| !is_fixed(&key.expr)) {
        let Some((part, expr)) = varying.next() else {
            // No two rows share a whole key without NULLs, so further sort keys decide nothing.
            let is_total = layout.unique && parts.iter().all(is_never_null) || parts_hold_primary_key(read, parts);
            return is_total.then_some(reverse.unwrap_or(false));
        };
        let backwards = part.descending != key.order.descending;
        let nulls_agree = (part.nulls_first != backwards) == key.order.nulls_first || is_never_null(expr);
        if *expr != key.expr || *reverse.get_or_insert(backwards) != backwards || !nulls_agree {
            return None;
        }
    }
    (!order.is_empty()).then_some(reverse.unwrap_or(false))
}

fn parts_hold_primary_key(read: &TableRead, parts: &[Expr]) -> bool {
    let mut key = read.table.key.iter().map(|part| read.columns[read.table.position(part.column)]);
    key.all(|column| parts.iter().any(|part| part.as_column() == Some(column)))
}

impl Path<'_> {
    fn is_point(&self) -> bool {
        let is_whole = self.prefix.len() == self.layout.parts.len();
        is_whole && self.layout.unique && !self.is_repeated() && self.prefix.iter().all(|part| part.value().is_some())
    }

    fn is_repeated(&self) -> bool {
        self.index.is_some_and(Index::is_repeated)
    }

    fn is_eventual(&self) -> bool {
        self.index.is_some_and(|index| index.eventual)
    }

    /// A row that will be written is always read in its own table. A large transaction relies on that read in place of a lock.
    fn needs_fetch(&self, table: &Table) -> bool {
        self.index.is_some_and(|index| {
            let held = entry_columns(table, index);
            let is_covered = self.positions.iter().all(|position| held.contains(position));
            self.for_update || index.is_repeated() || index.eventual || !is_covered
        })
    }

    fn facts(&self) -> Facts {
        Facts {
            is_single: self.is_point() && self.prefix.iter().all(|part| matches!(part, KeyMatch::Equal(_))),
            is_ordered: self.reverse.is_some(),
        }
    }

    fn estimate(&self, table: &Table, conditions: &Conditions, estimator: &Estimator<'_>) -> Estimate {
        let values =
            |part: &KeyMatch| if let KeyMatch::OneOf(array) = part { estimator.count(array).max(1.0) } else { 1.0 };
        let spans: f64 = self.prefix.iter().map(values).product();
        let (statistics, table_rows) = (estimator.statistics(table), estimator.table_rows(table));
        let (opening, read) = match (self.is_point(), self.prefix.len() >= self.layout.group_len) {
            (true, _) => (Opening::Key, spans),
            (false, is_in_group) => {
                let read = match statistics {
                    Some(_) => table_rows * estimator.share(&self.bounding(conditions)),
                    None => spans * self.guess_span_rows(table_rows),
                };
                (if is_in_group { Opening::Group } else { Opening::Table }, read.max(1.0))
            }
        };

        let fetches = self.needs_fetch(table);
        let row_bytes = statistics.filter(|_| fetches || self.index.is_none()).map_or(0.0, |known| known.row_bytes);
        let is_local = self.index.is_some_and(|index| index.local);
        let (startup, cost) =
            ScanWork { opening, spans, read, fetches, is_local, row_bytes }.costs(estimator.remote_share());
        let rows = if statistics.is_some() { read } else { read * estimator.share(&self.filter) };
        Estimate { rows, cost: cost + estimator.subquery_cost(&self.filter, read), startup }
    }

    /// The conditions that every entry within its keys meets.
    fn bounding(&self, conditions: &Conditions) -> Vec<Expr> {
        let used = self.uses.iter().enumerate().map(|(place, used)| {
            match (&conditions.all[used.number], self.prefix.get(place)) {
                // Of each branch, the key takes only one value.
                (or, Some(KeyMatch::OneOf(values))) if or.op == Op::Or => {
                    Expr::predicate(Op::In { rows: false }, vec![self.parts[place].clone(), values.clone()])
                }
                (condition, _) => condition.clone(),
            }
        });
        used.chain(self.guaranteed.iter().cloned()).collect()
    }

    /// For a table without statistics, by the shape of the key.
    fn guess_span_rows(&self, table_rows: f64) -> f64 {
        let prefix_rows = match self.prefix.len().checked_sub(self.layout.group_len) {
            Some(further) => GROUP_ROWS / 8f64.powi(further as i32),
            None => table_rows / GROUP_ROWS.powi(self.prefix.len() as i32),
        };
        let range_share = match &self.range {
            KeyRange::Between(Bound::Unbounded, Bound::Unbounded) => 1.0,
            KeyRange::Between(Bound::Unbounded, _) | KeyRange::Between(_, Bound::Unbounded) => 0.2,
            KeyRange::Between(..) | KeyRange::Like(_) => 0.02,
        };
        (prefix_rows * range_share * if self.guaranteed.is_empty() { 1.0 } else { 0.1 }).max(1.0)
    }

    fn into_scan(self, read: &TableRead, conditions: &Conditions) -> Result<Scan> {
        let table = &read.table;
        let fetch = match self.needs_fetch(table) {
            true => {
                let key_decoder = RowDecoder::new(table, table.key.iter().map(|part| table.position(part.column)))?;
                Some(Fetch { layout: Layout::of_table(table), key_decoder })
            }
            false => None,
        };
        let mut numbers: Vec<usize> = self.uses.iter().map(|used| used.number).collect();
        numbers.dedup();
        Ok(Scan {
            table: table.clone(),
            alias: read.alias.clone(),
            index: self.index.map(|index| index.name.clone()),
            fetch,
            is_point: self.is_point(),
            is_repeated: self.is_repeated() || self.is_eventual(),
            for_update: read.for_update && self.index.is_none_or(|index| table.locator() == Some(index)),
            skips_locked: false,
            ordered: self.reverse.is_some(),
            reverse: self.reverse == Some(true),
            key_conditions: numbers.into_iter().map(|number| conditions.all[number].clone()).collect(),
            decoder: RowDecoder::new(table, self.positions)?,
            layout: self.layout,
            prefix: self.prefix,
            range: self.range,
            filter: self.filter,
        })
    }
}
