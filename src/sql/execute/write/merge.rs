//! MERGE. Neighbouring rows that take the same clause are written together.

use super::Writer;
use crate::execute::Row;
use crate::tree::{CheckedRow, Expr, Merge, MergeAction};
use henge_base::{Result, err};
use henge_catalog::{Privilege, TriggerEvent};
use henge_storage::Key;

/// What it may do, in the order of its BEFORE STATEMENT triggers, and the positions that it may assign to.
pub fn events_of(merge: &Merge) -> (Vec<TriggerEvent>, Vec<usize>) {
    let (mut events, mut assigned) = ([None; 3], Vec::new());
    for clause in &merge.clauses {
        match &clause.action {
            MergeAction::Insert(_) => events[0] = Some(TriggerEvent::Insert),
            MergeAction::Update(assignments) => {
                events[1] = Some(TriggerEvent::Update);
                assigned.extend(assignments.iter().map(|(position, _)| *position));
            }
            MergeAction::Delete => events[2] = Some(TriggerEvent::Delete),
            MergeAction::Nothing => {}
        }
    }
    (events.into_iter().flatten().collect(), assigned)
}

impl Writer<'_> {
    pub(super) async fn merge(&mut self, merge: &Merge, batch: Vec<Row>) -> Result<Vec<Row>> {
        let mut runs: Vec<(usize, Vec<Row>)> = Vec::new();
        for input in batch {
            let Some(clause) = self.clause_for(merge, &input).await? else { continue };
            match runs.last_mut() {
                Some((last, inputs)) if *last == clause => inputs.push(input),
                _ => runs.push((clause, vec![input])),
            }
        }

        let mut written = Vec::new();
        for (clause, mut inputs) in runs {
            written.append(&mut match &merge.clauses[clause].action {
                MergeAction::Insert(row) => self.insert_unmatched(row, inputs).await?,
                MergeAction::Update(assignments) => {
                    self.claim_matched(&merge.old, &inputs, Privilege::Update).await?;
                    self.update(&merge.old, assignments, &mut inputs).await?
                }
                MergeAction::Delete => {
                    self.claim_matched(&merge.old, &inputs, Privilege::Delete).await?;
                    self.delete(&merge.old, &mut inputs).await?
                }
                MergeAction::Nothing => Vec::new(),
            });
        }
        Ok(written)
    }

    async fn clause_for(&self, merge: &Merge, input: &Row) -> Result<Option<usize>> {
        let table = &self.write.table;
        let is_matched = !self.frame.evaluate(&merge.old[table.position(table.key[0].column)], input).await?.is_null();
        for (place, clause) in merge.clauses.iter().enumerate() {
            if clause.when_matched == is_matched && self.frame.passes(&clause.conditions, input).await? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// Each row of the target may be changed once, and only as the policies for that command allow.
    async fn claim_matched(&mut self, old: &[Expr], inputs: &[Row], command: Privilege) -> Result<()> {
        for input in inputs {
            let row = self.frame.evaluate_all(old.iter(), input).await?;
            self.check(CheckedRow::Matched(command), [(input, &row)]).await?;
            let key = self.key(&row)?;
            self.memory.add(2 * size_of::<Key>() + key.as_bytes().len())?;
            if !self.affected.insert(key) {
                return Err(err!(CARDINALITY_VIOLATION, "MERGE command cannot affect row a second time")
                    .with_hint("Ensure that not more than one source row matches any one target row."));
            }
        }
        Ok(())
    }

    async fn insert_unmatched(&mut self, values: &[Expr], inputs: Vec<Row>) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(inputs.len());
        for input in inputs {
            let mut row = self.frame.evaluate_all(values.iter(), &input).await?;
            if self.table_writer.before_row(None, Some(&mut row)).await? {
                self.check(CheckedRow::Proposed, [(&input, &row)]).await?;
                rows.push(row);
            }
        }
        self.table_writer.insert(&mut rows).await.map(|()| rows)
    }
}
