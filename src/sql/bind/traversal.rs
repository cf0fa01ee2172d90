//! SEARCH and CYCLE. They add columns to a recursive query, which each row computes from those of the row that led to it.

use super::access::anonymous_row;
use super::scope::Attribute;
use super::{Binder, Query};
use crate::parse::Traversal;
use crate::tree::{Comparison, Expr, Node, Op, Test};
use henge_base::{Result, err};
use henge_value::DataType;
use sqlparser::ast::Ident;
use std::collections::BTreeSet;

/// The named columns of a term, as a record. `names` are the query's own columns.
fn key_of(by: &[Ident], names: &[String], term: &Query) -> Result<Vec<Expr>> {
    if BTreeSet::from_iter(by.iter().map(|name| &name.value)).len() < by.len() {
        return Err(err!(DUPLICATE_COLUMN, "a search or cycle column is specified more than once"));
    }
    let column = |name: &Ident| {
        let output = names.iter().position(|own| *own == name.value).and_then(|place| term.outputs.get(place));
        let missing = || err!(SYNTAX_ERROR, "search or cycle column \"{}\" not in WITH query column list", name.value);
        output.map(|output| output.expr.clone()).ok_or_else(missing)
    };
    by.iter().map(column).collect()
}

impl Binder<'_> {
    /// Adds the columns to one term. The recursive one has `carried` them over from the row that it read.
    pub(super) fn add_traversal(
        &mut self,
        traversal: &Traversal,
        names: &[String],
        term: &mut Query,
        carried: &[Expr],
    ) -> Result<()> {
        let (mut carried, mut added) = (carried.iter().cloned(), Vec::new());
        if let Some(search) = &traversal.search {
            let key = key_of(&search.by, names, term)?;
            let sequence = match (search.is_depth_first, carried.next()) {
                (true, path) => self.extended(path, anonymous_row(key))?,
                (false, None) => anonymous_row([vec![Expr::constant(0, DataType::INT8)], key].concat()),
                (false, Some(earlier)) => {
                    let depth = Expr::new(Op::RecordField(0), vec![earlier], DataType::INT8);
                    anonymous_row(
                        [vec![self.operator("+", vec![depth, Expr::constant(1, DataType::INT8)])?], key].concat(),
                    )
                }
            };
            added.push(Attribute::new(&search.sequence.value, sequence));
        }

        if let Some(cycle) = &traversal.cycle {
            let [mut closing, mut open] = match &cycle.values {
                Some([closing, open]) => [self.expression(closing)?, self.expression(open)?],
                None => [true, false].map(|mark| Expr::constant(mark, DataType::BOOL)),
            };
            let mark_type = self.unify("CYCLE", [&mut closing, &mut open])?;
            self.require_comparable(&mut closing, "equality")?;
            let (key, mut mark, earlier_mark, path) =
                (anonymous_row(key_of(&cycle.by, names, term)?), open, carried.next(), carried.next());
            if let (Some(earlier_mark), Some(path)) = (earlier_mark, &path) {
                let goes_on = Expr::compare(Comparison::NotEqual, earlier_mark, closing.clone());
                term.node = std::mem::replace(&mut term.node, Node::unit()).filter(vec![goes_on]);
                let is_on_path = Op::Quantified { test: Test::Values(Comparison::Equal), all: false };
                mark = Expr::new(
                    Op::Case,
                    vec![Expr::predicate(is_on_path, vec![key.clone(), path.clone()]), closing, mark],
                    mark_type,
                );
            }
            added.extend([
                Attribute::new(&cycle.mark.value, mark),
                Attribute::new(&cycle.path.value, self.extended(path, key)?),
            ]);
        }

        let mut taken = BTreeSet::from_iter(names);
        if let Some(clash) = added.iter().find(|column| !taken.insert(&column.name)) {
            return Err(err!(SYNTAX_ERROR, "column name \"{}\" already used in WITH query column list", clash.name));
        }
        term.outputs.append(&mut added);
        Ok(())
    }

    fn extended(&mut self, path: Option<Expr>, step: Expr) -> Result<Expr> {
        let last = Expr::new(Op::Array, vec![step], DataType::RECORD.array());
        path.map_or(Ok(last.clone()), |path| self.function("array_cat", vec![path, last]))
    }
}
