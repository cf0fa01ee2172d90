//! Exclusion constraints, and deferrable unique and primary keys.
//!
//! Rows may break these for a while, so their indexes hold duplicates. A row that gives such an index new values leaves
//! a *doubt*, which is settled at once, when the statement ends or at commit, by a search for a second row that clashes.
//!
//! Two rows can clash only if they agree in the index's leading parts, those that are compared with `=`. Each value of
//! those has a *latch*: a key that never holds anything, and that a check deletes, and so locks. Rivals therefore check
//! one after the other. Safety rests on the search alone, which the commit checks at either level: at READ COMMITTED it
//! is a guard, and is made again if a rival got past the latch.

use super::link::Values;
use super::{IndexRules, TableRules, pause};
use crate::execute::{Context, Row};
use crate::functions::{Function, SessionContext, resolve_operator};
use crate::tree::PartSource;
use henge_base::{Error, Oid, Result};
use henge_catalog::rows::{self, Layout};
use henge_catalog::{KeyCheck, TxnCatalog};
use henge_entity::{Scan, Txn};
use henge_storage::{Key, Span};
use henge_value::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// A table, and the storage of one of its indexes. An index that is built anew is checked as a whole.
pub type IndexName = (Oid, Oid);

/// The doubts of one statement's deferrable constraints.
#[derive(Default)]
pub struct KeyDoubts(BTreeMap<IndexName, BTreeSet<Values>>);

impl TableRules {
    pub fn has_key_checks(&self) -> bool {
        self.indexes.iter().any(|index| index.index.check.is_some())
    }
}

impl KeyDoubts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(index, doubts)| self.0.entry(index).or_default().extend(doubts));
    }

    /// For rows that have just been written, each after what it was before.
    pub async fn note(&mut self, rules: &TableRules, rows: Vec<(Option<&Row>, &Row)>, context: &Context) -> Result<()> {
        for index in rules.indexes.iter().filter(|it| it.index.check.is_some()) {
            let (checker, mut doubts) = (Checker::new(index, context)?, BTreeSet::new());
            for (old, new) in &rows {
                let earlier = old.map(|old| checker.constrained(old)).transpose()?.flatten();
                doubts.extend(checker.constrained(new)?.filter(|values| Some(values) != earlier.as_ref()));
            }

            if !rules.table.constraints.iter().any(|it| it.index() == Some(index.index.id) && it.deferrable) {
                checker.settle(doubts).await?;
            } else if !doubts.is_empty() {
                self.0.entry((rules.table.id, index.index.storage)).or_default().extend(doubts);
            }
        }
        Ok(())
    }

    /// Settles the doubts of the constraints that are immediate, or of `all`. The others wait in the transaction.
    pub async fn settle(self, all: bool, context: &Context) -> Result<()> {
        let catalog = context.txn.catalog();
        for (name @ (table, storage), doubts) in self.0 {
            let Some(table) = catalog.table(table) else { continue };
            let Some(index) = table.indexes.iter().find(|index| index.storage == storage) else { continue };
            let mut constraints = table.constraints.iter().filter(|it| it.index() == Some(index.id));
            if !all && constraints.any(|constraint| context.pending.is_deferred(constraint)) {
                context.pending.defer_keys(name, doubts);
            } else {
                let (rules, context) =
                    (IndexRules::bind(table, index, &context.session)?, super::as_owner_of(table, context));
                Checker::new(&rules, &context)?.settle(doubts).await?;
            }
        }
        Ok(())
    }
}

impl FromIterator<(IndexName, Values)> for KeyDoubts {
    fn from_iter<I: IntoIterator<Item = (IndexName, Values)>>(all: I) -> Self {
        let mut doubts = Self::default();
        for (index, values) in all {
            doubts.0.entry(index).or_default().insert(values);
        }
        doubts
    }
}

/// For ON CONFLICT: whether a row that has not been written would clash with one that has.
pub async fn is_excluded(index: &IndexRules, row: &Row, context: &Context) -> Result<bool> {
    let checker = Checker::new(index, context)?;
    let Some(values) = checker.constrained(row)? else { return Ok(false) };
    checker.latch([&values]).await?;
    let others = checker.candidates(&values, &context.txn).await?;
    Ok(checker.first_clash(&values, others.iter())?.is_some())
}

/// Checks all the entries of an index that has just been filled, in one pass.
pub async fn validate_index(index: &IndexRules, context: &Context) -> Result<()> {
    let (checker, span) = (Checker::new(index, context)?, index.layout.everything());
    let mut cursor = context.txn.scan(Scan { span, reverse: false, ordered: true, rows_expected: None });
    let mut earlier: Vec<Values> = Vec::new();
    while let Some(page) = cursor.next_page().await? {
        for values in checker.values_of(page, &context.txn).await?.into_iter().filter(|it| checker.is_constrained(it)) {
            pause(context).await?;
            if earlier.last().is_some_and(|last| checker.prefix(last) != checker.prefix(&values)) {
                earlier.clear();
            }
            if let Some(other) = checker.first_clash(&values, earlier.iter())? {
                return Err(checker.violation(&values, other, true));
            }
            if checker.clashes_with_neighbours {
                earlier.clear();
            }
            earlier.push(values);
        }
    }
    Ok(())
}

struct Checker<'a> {
    index: &'a IndexRules,
    context: &'a Context,
    /// For the parts that follow those compared with `=`.
    operators: Vec<Function>,
    /// Whether the one other operator is `&&` on ranges. If any two of a sorted list overlap, two neighbours do.
    clashes_with_neighbours: bool,
}

impl<'a> Checker<'a> {
    fn new(index: &'a IndexRules, context: &'a Context) -> Result<Self> {
        let mut operators = Vec::new();
        if let Some(KeyCheck::Exclusion { operators: symbols, .. }) = &index.index.check {
            for (symbol, part) in symbols.iter().zip(&index.index.keys).filter(|(symbol, _)| *symbol != "=") {
                operators.push(resolve_operator(symbol, &[part.data_type; 2])?);
            }
        }
        let is_range = |it: &Function| {
            it.arguments[0].scalar().is_some_and(|base| base.range_type().is_some_and(|family| family.range == base))
        };
        let clashes_with_neighbours = matches!(&operators[..], [only] if only.name == "&&" && is_range(only));
        Ok(Self { index, context, operators, clashes_with_neighbours })
    }

    fn session(&self) -> &SessionContext {
        &self.context.session
    }

    fn prefix<'v>(&self, values: &'v [Value]) -> &'v [Value] {
        &values[..values.len() - self.operators.len()]
    }

    fn is_constrained(&self, values: &[Value]) -> bool {
        self.index.index.nulls_not_distinct || !values.iter().any(Value::is_null)
    }

    /// The row's values for the index's declared keys, unless it can clash with no other.
    fn constrained(&self, row: &[Value]) -> Result<Option<Values>> {
        let entry = self.index.entries(self.context.txn.db(), row, self.session())?.pop();
        Ok(entry.map(|entry| entry.values[..self.index.index.keys.len()].to_vec()).filter(|it| self.is_constrained(it)))
    }

    async fn settle(&self, doubts: BTreeSet<Values>) -> Result<()> {
        let Context { txn, pending, .. } = self.context;
        self.latch(&doubts).await?;
        for values in &doubts {
            pause(self.context).await?;
            let mut found = self.candidates(values, &txn.with_guard_reads()).await?;
            // The row may have changed again, or gone.
            let Some(own) = found.iter().position(|other| other == values) else { continue };
            found.swap_remove(own);
            if let Some(other) = self.first_clash(values, found.iter())? {
                return Err(self.violation(values, other, false));
            }
        }
        if txn.forgets_reads() {
            pending.note_checked_keys((self.index.table.id, self.index.index.storage), doubts);
        }
        Ok(())
    }

    /// At READ COMMITTED, this also waits for the latches, and moves to a time that covers what their holders wrote.
    async fn latch(&self, doubts: impl IntoIterator<Item = &Values>) -> Result<()> {
        let (txn, layout) = (&self.context.txn, &self.index.layout);
        // No encoded value begins with this byte, so no entry has such a key.
        const BEYOND: [u8; 1] = [0xff];
        let latch_of = |values: &Values| match layout.prefix_span(txn.db(), self.prefix(values)) {
            Span::Group { group, table, rest } => group.key(table, &[&rest.start[..], &BEYOND].concat()),
            _ => txn.db().group(layout.root, &BEYOND).key(layout.storage, &[]),
        };
        let latches: BTreeSet<Key> = doubts.into_iter().map(latch_of).collect();
        latches.iter().try_for_each(|latch| txn.delete(latch.clone()))?;
        txn.claim_removal(latches.into_iter()).await
    }

    /// The values of stored rows, among them one that clashes with `values` if any does, and those values if a row has them.
    async fn candidates(&self, values: &[Value], txn: &Txn) -> Result<Vec<Values>> {
        let (layout, prefix) = (&self.index.layout, self.prefix(values));
        if !self.clashes_with_neighbours {
            let enough = self.operators.is_empty().then_some(2);
            return self.read(layout.prefix_span(txn.db(), prefix), false, enough, txn).await;
        }

        let range = &values[prefix.len()];
        let mut found = self
            .read(layout.span(txn.db(), prefix, Bound::Included(range), Bound::Unbounded), false, Some(2), txn)
            .await?;
        found.extend(
            self.read(layout.span(txn.db(), prefix, Bound::Unbounded, Bound::Excluded(range)), true, Some(1), txn)
                .await?,
        );
        Ok(found)
    }

    async fn read(&self, span: Span, reverse: bool, enough: Option<usize>, txn: &Txn) -> Result<Vec<Values>> {
        let (mut cursor, mut found) =
            (txn.scan(Scan { span, reverse, ordered: true, rows_expected: enough }), Vec::new());
        while enough.is_none_or(|enough| found.len() < enough)
            && let Some(mut page) = cursor.next_page().await?
        {
            page.truncate(enough.unwrap_or(usize::MAX));
            found.extend(self.values_of(page, txn).await?);
        }
        Ok(found)
    }

    /// An entry holds the values of columns, but not those of expressions, which are computed from its row.
    async fn values_of(&self, entries: Vec<(Key, bytes::Bytes)>, txn: &Txn) -> Result<Vec<Values>> {
        let (table, sources) = (&self.index.table, &self.index.sources[..self.index.index.keys.len()]);
        let mut rows = entries.iter().map(|(_, stored)| rows::decode_row(table, stored)).collect::<Result<Vec<_>>>()?;
        if sources.iter().any(|source| matches!(source, PartSource::Expression(_))) {
            let layout = Layout::of_table(table);
            let keys = rows.iter().map(|row| layout.row_key(txn.db(), row)).collect::<Result<Vec<_>>>()?;
            rows = txn
                .get_many(&keys)
                .await?
                .iter()
                .flatten()
                .map(|it| rows::decode_row(table, it))
                .collect::<Result<_>>()?;
        }

        let value = |source: &PartSource, row: &Row| match source {
            PartSource::Column(position) | PartSource::Elements(position) => Ok(row[*position].clone()),
            PartSource::Expression(expression) => expression.evaluate_for_storage(row, self.session()),
        };
        rows.iter().map(|row| sources.iter().map(|source| value(source, row)).collect()).collect()
    }

    /// The others have the same prefix.
    fn first_clash<'v>(
        &self,
        values: &[Value],
        others: impl Iterator<Item = &'v Values>,
    ) -> Result<Option<&'v Values>> {
        let start = self.prefix(values).len();
        'others: for other in others {
            for (place, operator) in (start..).zip(&self.operators) {
                if !operator.call2(&values[place], &other[place], self.session())?.is_true() {
                    continue 'others;
                }
            }
            return Ok(Some(other));
        }
        Ok(None)
    }

    fn violation(&self, values: &[Value], other: &[Value], is_new_index: bool) -> Error {
        let duplicate = self.index.duplicate(values);
        match self.index.index.check {
            Some(KeyCheck::Exclusion { .. }) => duplicate.excluded_by(other, is_new_index, self.session()),
            _ if is_new_index => duplicate.on_build(self.session()),
            _ => duplicate.on_write(self.session()),
        }
    }
}
