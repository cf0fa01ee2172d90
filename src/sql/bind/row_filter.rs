//! Limits on which of a stored table's rows a statement sees and writes.
//!
//! Every scan of a stored table passes through [`Binder::filter_rows`], and every row that a statement writes must pass
//! [`Binder::row_checks`]. Logs and feeds ask [`reading_conditions`]. The conditions come from row security,
//! and from the entity group that the session is confined to.
//!
//! A filter sits directly on its scan, behind a barrier. So it can use indexes and be pushed down with the scan, while
//! the statement's own conditions cannot be seen to meet the rows that it hides.

use super::Binder;
use super::scope::{Attribute, Clause, Relation, Scope};
use crate::functions::SessionContext;
use crate::tree::{CheckedRow, ColumnRef, Expr, Node, NodeKind, Op, RowCheck, RowExpression};
use crate::{parse, routine};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Catalog, Policy, Privilege, Table};
use henge_value::{DataType, UserTypes};
use std::iter::repeat;
use std::rc::Rc;

/// The settings that decide what a filter is. A plan that has one holds only while they keep their values.
pub const ROW_FILTER_SETTINGS: [&str; 2] = ["row_security", "henge.read_at"];

/// A row of a stored table, and the role whose policies apply to it.
#[derive(Clone, Copy)]
pub struct TableRow<'r> {
    pub table: &'r Table,
    pub columns: &'r [ColumnRef],
    pub role: Oid,
}

/// A condition, and the name of the restrictive policy that it comes from. The permissive ones share a condition.
type Requirement = (Expr, Option<String>);

/// What a query of the session's asks of each row of the table, for rows that come from elsewhere than a scan.
/// `None` if that cannot be told from the row alone.
pub fn reading_conditions(table: &Table, context: &SessionContext) -> Result<Option<Vec<RowExpression>>> {
    let (catalog, role) = (&context.catalog, context.role);
    let consults_others = |policy: &&Policy| consults_rows(policy, catalog);
    if catalog.is_bound_by_policies(role, table.id)
        && catalog.policies_for(role, table.id, Privilege::Select).iter().any(consults_others)
    {
        return Ok(None);
    }

    // These are the first columns to be made, so their numbers are their positions.
    let mut binder = Binder::new(context, &[]);
    let columns = Vec::from_iter(table.columns.iter().map(|column| binder.new_column(&table.name, &column.name)));
    binder.note_collations(table, &columns);
    let conditions = binder.row_conditions(TableRow { table, columns: &columns, role }, &[Privilege::Select])?;
    let stands_alone = binder.subqueries.is_empty() && !conditions.iter().any(Expr::is_volatile);
    let finished = conditions.into_iter().map(|condition| binder.collated(condition).map(RowExpression::new));
    stands_alone.then(|| finished.collect()).transpose()
}

/// Whether the policy reads a table, itself or through a function.
fn consults_rows(policy: &Policy, catalog: &Catalog) -> bool {
    let present = catalog.present();
    policy.depends_on.iter().any(|id| present.routine(*id).is_none() || routine::uses_tables(*id, present))
}

/// Whether each value that the type had in `catalog` is still spelled as it was. New labels do no harm.
fn reads_as_now(data_type: DataType, catalog: &Catalog) -> bool {
    let present = catalog.present();
    catalog.types_within(data_type).into_iter().all(|id| {
        catalog.attributes_of(id) == present.attributes_of(id)
            && catalog.labels(id).iter().all(|label| present.labels(id).contains(label))
    })
}

impl Binder<'_> {
    /// Leaves of the rows of `scan` those that each of the kinds of statement may use.
    pub(super) fn filter_rows(&mut self, scan: Node, row: TableRow<'_>, commands: &[Privilege]) -> Result<Node> {
        let conditions = self.row_conditions(row, commands)?;
        Ok(if conditions.is_empty() { scan } else { scan.filter(conditions).behind_barrier() })
    }

    /// What a stored row must satisfy for each of the kinds of statement to use it.
    fn row_conditions(&mut self, row: TableRow<'_>, commands: &[Privilege]) -> Result<Vec<Expr>> {
        let mut conditions = self.group_conditions(row)?;
        if !self.applies_policies(row)? {
            return Ok(conditions);
        }
        for command in commands {
            for (condition, _) in self.requirements(row, *command, false)? {
                let terms = condition.split(&Op::And).into_iter().filter(|term| !conditions.contains(term));
                conditions.extend(Vec::from_iter(terms));
            }
        }
        Ok(conditions)
    }

    /// What a row must satisfy at `stage` of a write that does `command`, and that `reads` its target's columns or not.
    pub(super) fn row_checks(
        &mut self,
        row: TableRow<'_>,
        stage: CheckedRow,
        command: Privilege,
        reads: bool,
    ) -> Result<Vec<RowCheck>> {
        // The row writer keeps a confined session to its group, but an upsert's WHERE comes before that.
        let mut checks = Vec::new();
        if stage == CheckedRow::Conflicting {
            for condition in self.group_conditions(row)? {
                let error = self.context.confined("cannot update a row of another entity group");
                checks.push(RowCheck { stage, condition, error });
            }
        }
        if !self.applies_policies(row)? {
            return Ok(checks);
        }
        let is_new = !matches!(stage, CheckedRow::Conflicting | CheckedRow::Matched(_));
        let subject = if matches!(stage, CheckedRow::Matched(_)) { "target" } else { "new" };
        let own_stage = if stage == CheckedRow::Conflicting { CheckedRow::Overwritten } else { stage };
        let mut requirements =
            Vec::from_iter(self.requirements(row, command, is_new)?.into_iter().zip(repeat(own_stage)));
        if reads {
            requirements.extend(self.requirements(row, Privilege::Select, false)?.into_iter().zip(repeat(stage)));
        }

        for ((mut condition, policy), stage) in requirements {
            self.spell_out_generated(&mut condition, row)?;
            let policy = policy.map(|name| format!(" \"{name}\"")).unwrap_or_default();
            let (clause, table) = (if is_new { "" } else { " (USING expression)" }, &row.table.name);
            let error = err!(
                INSUFFICIENT_PRIVILEGE,
                "{subject} row violates row-level security policy{policy}{clause} for table \"{table}\""
            );
            checks.push(RowCheck { stage, condition, error });
        }
        Ok(checks)
    }

    /// A new row is checked before its generated columns have their values.
    fn spell_out_generated(&self, condition: &mut Expr, row: TableRow<'_>) -> Result<()> {
        for (stored, column) in row.table.columns.iter().zip(row.columns) {
            let Some(text) = &stored.generated else { continue };
            let value = RowExpression::parse(text, Some(row.table), Some(stored.data_type), self.context)?;
            let value = value.over(row.columns);
            condition.replace(&mut |part| (part.as_column() == Some(*column)).then(|| value.clone()));
        }
        Ok(())
    }

    fn applies_policies(&self, row: TableRow<'_>) -> Result<bool> {
        if self.is_for_ddl || !self.context.catalog.is_bound_by_policies(row.role, row.table.id) {
            return Ok(false);
        }
        if self.context.settings.get("row_security").as_deref() == Some("off") {
            let table = &row.table.name;
            return Err(err!(
                INSUFFICIENT_PRIVILEGE,
                "query would be affected by row-level security policy for table \"{table}\""
            ));
        }
        Ok(true)
    }

    fn requirements(&mut self, row: TableRow<'_>, command: Privilege, is_new: bool) -> Result<Vec<Requirement>> {
        let (mut permissive, mut restrictive) = (Vec::new(), Vec::new());
        for policy in self.context.catalog.policies_for(row.role, row.table.id, command) {
            let Some(text) = policy.check.as_ref().filter(|_| is_new).or(policy.using.as_ref()) else { continue };
            let condition = self.policy_condition(policy, text, row)?;
            match policy.permissive {
                true => permissive.push(condition),
                false => restrictive.push((condition, Some(policy.name.clone()))),
            }
        }

        if permissive.is_empty() {
            return Ok(vec![(Expr::constant(false, DataType::BOOL), None)]);
        }
        restrictive.insert(0, (Expr::connect(Op::Or, permissive), None));
        Ok(restrictive)
    }

    fn policy_condition(&mut self, policy: &Policy, text: &str, row: TableRow<'_>) -> Result<Expr> {
        self.require_present_dependencies(policy, row.table)?;
        let names_relations = policy.depends_on.iter().any(|id| self.context.catalog.present().relation(*id).is_some());
        if names_relations && self.tables_in_policies.contains(&row.table.id) {
            let table = &row.table.name;
            return Err(err!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in policy for relation \"{table}\""
            ));
        }
        let (syntax, scope) = (parse::parse_expression(text)?, Scope::of(self.relation_for_policies(row)));

        // A policy may use columns that the role cannot read, and that is no reading of the statement's own.
        let unnamed = Vec::from_iter(row.columns.iter().filter(|column| !self.named_columns.contains(column)));
        let outer_role = std::mem::replace(&mut self.role, row.role);
        self.tables_in_policies.push(row.table.id);
        let condition = self.in_isolation(|binder| {
            binder.level().scope = scope;
            binder.in_clause(Clause::Plain("policy expressions"), |binder| binder.boolean(&syntax, "POLICY"))
        });
        self.tables_in_policies.pop();
        self.role = outer_role;
        for column in unnamed {
            self.named_columns.remove(column);
        }

        let (condition, catalog) = (condition?, &*self.context.catalog);
        if !std::ptr::eq(catalog, catalog.present()) && condition.any(&|part| !reads_as_now(part.data_type, catalog)) {
            return Err(self.outdated_policy(
                policy,
                row.table,
                "uses a type whose labels or attributes have changed since",
            ));
        }
        Ok(condition)
    }

    /// A policy that consults other rows would judge the past by the rows of then, and so let a role that has been
    /// taken off a list of members go on reading. Nor can its text be trusted to mean the same in an earlier catalog.
    fn require_present_dependencies(&self, policy: &Policy, table: &Table) -> Result<()> {
        let catalog = &self.context.catalog;
        if !consults_rows(policy, catalog) && policy.depends_on.iter().all(|id| routine::is_as_now(*id, catalog)) {
            return Ok(());
        }
        let is_same = |id: &Oid| catalog.same_object(catalog.present(), *id) && routine::is_as_now(*id, catalog);
        if self.context.reads_past() || !policy.depends_on.iter().all(is_same) {
            return Err(self.outdated_policy(
                policy,
                table,
                "consults other rows or functions, which may have changed since",
            ));
        }
        Ok(())
    }

    /// A transaction that has only fallen behind can be tried again.
    fn outdated_policy(&self, policy: &Policy, table: &Table, reason: &str) -> Error {
        match self.context.reads_past() {
            true => self.context.past_denied(table.id, &format!("Its policy \"{}\" {reason}.", policy.name)),
            false => err!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent schema change"),
        }
    }

    /// The row under the names that the table and its columns have now, which are those that its policies use.
    fn relation_for_policies(&self, row: TableRow<'_>) -> Relation {
        let present = self.context.catalog.present();
        let now = present.table(row.table.id).map_or(row.table, |now| now);
        let attributes = row.table.visible_columns().iter().zip(row.columns).filter_map(|(then, column)| {
            let kept = now.columns.iter().find(|kept| kept.id == then.id)?;
            Some(Rc::new(Attribute::new(&kept.name, Expr::column(*column, then.data_type))))
        });
        let schema = Some(present.schema_name(now.schema).to_owned());
        Relation::plain(
            &now.name,
            schema,
            attributes.collect(),
            row.columns[row.table.position(row.table.key[0].column)],
        )
    }
}

/// Puts what `wrap` makes of it in the place of the scan that makes `column`.
pub fn wrap_scan(root: &mut Node, column: ColumnRef, wrap: impl FnOnce(Node) -> Result<Node>) -> Result<()> {
    let mut unvisited = vec![root];
    while let Some(node) = unvisited.pop() {
        if matches!(&node.kind, NodeKind::Table(read) if read.columns.contains(&column)) {
            *node = wrap(std::mem::replace(node, Node::unit()))?;
            return Ok(());
        }
        unvisited.extend(&mut node.inputs);
    }
    Err(err!(INTERNAL_ERROR, "the scan of a table is not where its rows are to be filtered"))
}
