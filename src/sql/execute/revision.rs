//! The recipe by which a row's leader can redo a lone UPDATE on a newer version of the row. See `entity::serve::Revise`.
//!
//! A statement has one only if changing the row is all that it does: it returns nothing, and touches no key, index,
//! foreign key, trigger, policy or generated column.

use super::evaluate::{Evaluator, Memo};
use super::frame::Run;
use super::pushdown::portable;
use super::pushdown_runner::{SPEC_VERSION, context_at_replica};
use super::{Context, Row};
use crate::functions::SessionContext;
use crate::plan::{Operator, Prepared, Scan};
use crate::tree::{Action, Assignment, Expr, Op, Step, TableRules, Write};
use crate::write::ROW_BYTES_MAX;
use bytes::Bytes;
use henge_base::Result;
use henge_catalog::ColumnId;
use henge_catalog::rows::RowDecoder;
use henge_entity::serve::{Pushdown, ShardServer};
use henge_storage::codec::{decode_compact, encode};
use henge_value::{Value, row};
use serde::{Deserialize, Serialize};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

/// The first byte of its spec, which no other kind of spec has.
const TAG: u8 = 0x81;
const SPEC_BYTES_MAX: usize = 4096;

/// Its expressions use only constants and the table's columns.
#[derive(Serialize, Deserialize)]
struct Revision {
    decoder: RowDecoder,
    /// Each with whether it is NOT NULL.
    columns: Vec<(ColumnId, bool)>,
    filter: Vec<Expr>,
    assignments: Vec<Assignment>,
    /// Over the new row.
    checks: Vec<Expr>,
    zone: String,
    styles: henge_value::Styles,
    transaction_micros: u64,
}

/// For a statement that its client sent by itself, and that has just run.
pub async fn revision(prepared: &Prepared, parameters: &[Value], context: &Context) -> Option<Bytes> {
    let (write, scan, assignments) = plain_update(prepared)?;
    let TableRules { table, checks, .. } = &*write.rules;
    let checks = checks.iter().map(|(_, check)| &check.expr);
    let exprs = Vec::from_iter(scan.filter.iter().chain(assignments.iter().map(|(_, value)| value)).chain(checks));
    let is_hosted = |part: &Expr| matches!(&part.op, Op::Function(function) if function.hosted);
    if exprs.iter().any(|expr| expr.is_volatile() || expr.any(&is_hosted)) {
        return None;
    }

    let mut run = Run::new(context);
    run.parameters = parameters;
    run.once = (0..prepared.program.once_slots).map(|_| OnceLock::new()).collect();
    let mut exprs = portable(exprs, run.frame()).await?.into_iter();
    let revision = Revision {
        decoder: RowDecoder::whole(table).ok()?,
        columns: table.columns.iter().map(|column| (column.id, column.not_null)).collect(),
        filter: exprs.by_ref().take(scan.filter.len()).collect(),
        assignments: assignments.iter().map(|(position, _)| *position).zip(exprs.by_ref()).collect(),
        checks: exprs.collect(),
        zone: context.session.zone.name().to_owned(),
        styles: context.session.styles,
        transaction_micros: context.session.transaction_micros,
    };
    Some(Bytes::from(encode(&(TAG, SPEC_VERSION, revision)))).filter(|spec| spec.len() <= SPEC_BYTES_MAX)
}

/// The parts of a statement that updates one row, found by its key, and has no other effect.
fn plain_update(prepared: &Prepared) -> Option<(&Write, &Scan, &[Assignment])> {
    // The root only projects what is returned.
    let writing = prepared.program.root.inputs.first()?;
    let Operator::Step(Step::Write(write)) = &writing.operator else { return None };
    let (Action::Update { old, assignments }, Operator::Scan(scan)) = (&write.action, &writing.inputs[0].operator)
    else {
        return None;
    };
    let rules = &*write.rules;

    let is_in_place = |(position, expr): (usize, &Expr)| matches!(expr.op, Op::Field(place, _) if place == position);
    let reads_the_row = scan.is_single()
        && scan.layout.storage == rules.layout.storage
        && scan.decoder.width() == rules.table.columns.len()
        && old.iter().enumerate().all(is_in_place);
    let does_no_more = prepared.program.subplans.is_empty()
        && !write.returning
        && write.checks.is_empty()
        && !rules.table.row_security.enabled
        && rules.triggers.is_empty()
        && rules.generated.is_empty();

    let of_key = rules.table.key_columns().into_iter().map(|column| rules.table.position(column));
    let of_indexes = rules.indexes.iter().flat_map(|index| &index.inputs);
    let of_parents = rules.parents.iter().flat_map(|link| &link.child_positions);
    let of_children = rules.children.iter().flat_map(|link| &link.parent_positions);
    let mut depended_on = of_key.chain(of_indexes.chain(of_parents).chain(of_children).copied());
    let is_depended_on = depended_on.any(|position| assignments.iter().any(|(assigned, _)| *assigned == position));

    (reads_the_row && does_no_more && !is_depended_on).then_some((write, scan, assignments))
}

/// Follows a revision at the row's leader.
pub struct Reviser {
    revision: Revision,
    context: SessionContext,
    new: Option<Bytes>,
}

impl Reviser {
    pub fn of_spec(server: &ShardServer, spec: &[u8]) -> Option<Self> {
        let revision: Revision = decode_compact(spec.strip_prefix(&[TAG, SPEC_VERSION])?).ok()?;
        let context = context_at_replica(server, &revision.zone, revision.styles, revision.transaction_micros)?;
        Some(Self { revision, context, new: None })
    }

    /// `None` if the statement would skip this row, or fail on it.
    fn revise(&self, stored: &[u8]) -> Option<Bytes> {
        let Self { revision, context, .. } = self;
        let evaluate = |expr: &Expr, row: &Row| {
            Evaluator { context, parameters: &[], once: &[], outer: &[], row, memo: &mut Memo::default() }
                .value(expr)
                .ok()
        };

        let old = revision.decoder.decode(stored).ok()?;
        for condition in &revision.filter {
            evaluate(condition, &old).filter(Value::is_true)?;
        }
        let mut new = old.clone();
        for (position, value) in &revision.assignments {
            new[*position] =
                evaluate(value, &old).filter(|value| !(value.is_null() && revision.columns[*position].1))?;
        }
        for check in &revision.checks {
            evaluate(check, &new).filter(|verdict| *verdict != Value::Bool(false))?;
        }

        let stored = row::encode(revision.columns.iter().map(|(id, _)| *id).zip(&new));
        (stored.len() <= ROW_BYTES_MAX).then(|| Bytes::copy_from_slice(&stored))
    }
}

impl Pushdown for Reviser {
    fn lets_through(&mut self, stored: &[u8]) -> bool {
        // A fault in one query's function must not stop a node that only leads its row.
        self.new = catch_unwind(AssertUnwindSafe(|| self.revise(stored))).ok().flatten();
        self.new.is_none()
    }

    fn is_full(&self) -> bool {
        true
    }

    fn summary(self: Box<Self>) -> Result<Bytes> {
        Ok(self.new.unwrap_or_default())
    }
}
