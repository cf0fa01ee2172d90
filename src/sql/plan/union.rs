//! Reads a table once for each branch of an OR, each time by the index that suits the branch.
//!
//! A row may meet several branches, so only the first copy of each primary key is kept.

use super::facts::Want;
use super::{Plan, Planner};
use crate::tree::{Expr, Op, Step, TableRead};
use henge_base::Result;

const BRANCHES_MAX: usize = 256;
/// Only the first few ORs of a scan are tried.
const ORS_MAX: usize = 4;

impl Planner<'_> {
    /// The cheapest way to read the rows of a table that meet the `conditions`.
    pub(super) fn table(&mut self, read: &TableRead, conditions: Vec<Expr>, want: Want<'_>) -> Result<Plan> {
        let conditions: Vec<Expr> = conditions.into_iter().flat_map(|condition| condition.split(&Op::And)).collect();
        let mut best = self.access(read, conditions.clone(), want)?;

        // A volatile condition must be tested once for each row.
        if best.facts.is_single || conditions.iter().any(Expr::is_volatile) {
            return Ok(best);
        }
        let is_or =
            |(_, condition): &(usize, &Expr)| condition.op == Op::Or && condition.arguments.len() <= BRANCHES_MAX;
        for (number, or) in conditions.iter().enumerate().filter(is_or).take(ORS_MAX) {
            let others = [&conditions[..number], &conditions[number + 1..]].concat();
            if let Some(mut union) = self.union(read, &or.arguments, &others, best.estimate.cost)? {
                union.estimate.rows = union.estimate.rows.min(best.estimate.rows);
                if union.score(want) < best.score(want) {
                    best = union;
                }
            }
        }
        Ok(best)
    }

    /// `None` as soon as it costs more than `cost_max`.
    fn union(&mut self, read: &TableRead, branches: &[Expr], others: &[Expr], cost_max: f64) -> Result<Option<Plan>> {
        let table = &read.table;
        let key_column = |id| Expr::column(read.columns[table.position(id)], table.column(id).data_type);
        let key: Vec<Expr> = table.key_columns().into_iter().map(key_column).collect();
        let unused: Vec<_> =
            key.iter().filter_map(Expr::as_column).filter(|column| self.used.insert(*column)).collect();

        let (mut scans, mut cost) = (Vec::new(), 0.0);
        for branch in branches {
            let scan = self.access(read, [std::slice::from_ref(branch), others].concat(), Want::ANY)?;
            cost += scan.estimate.cost;
            if cost >= cost_max {
                for column in unused {
                    self.used.remove(&column);
                }
                return Ok(None);
            }
            scans.push(scan);
        }
        self.has_weighed_plans = true;
        Ok(Some(self.then(self.combine(Step::Append(read.columns.clone()), scans), Step::Distinct(key))))
    }
}
