//! Building a table's rules from the catalog, and holding a row to them.

use super::errors;
use crate::bind::DomainRules;
use crate::execute::Context;
use crate::functions::SessionContext;
use crate::routine::{called_by, sees_writes};
use crate::tree::{IndexRules, Link, RowExpression, TableRules};
use henge_base::Result;
use henge_catalog::rows::Layout;
use henge_catalog::{ColumnId, ConstraintKind, Table};
use henge_value::{DataType, Value};
use std::sync::Arc;

impl TableRules {
    pub fn bind(table: &Arc<Table>, context: &SessionContext) -> Result<Arc<Self>> {
        let catalog = &context.catalog;
        let mut rules = Self::without_foreign_keys(table, context)?;
        rules.parents = table.references().map(|reference| Link::new(catalog, reference)).collect::<Result<_>>()?;
        // The link is resolved first, since the row's own group is the best guess for its other parents.
        rules.parents.sort_by_key(|link| Some(link.constraint.id) != table.placement.link);
        rules.children =
            catalog.references_to(table).map(|reference| Link::new(catalog, reference)).collect::<Result<_>>()?;
        rules.triggers = crate::trigger::BoundTrigger::bind_all(table.id, context)?;
        Ok(Arc::new(rules))
    }

    /// For a rewrite, which validates foreign keys once every table that it affects is filled. It needs only the
    /// tracked ones, to learn where rows go.
    pub fn for_rewrite(table: &Arc<Table>, context: &SessionContext) -> Result<Self> {
        let mut rules = Self::without_foreign_keys(table, context)?;
        let tracked = table.references().filter(|reference| table.tracked(reference.constraint.id).is_some());
        rules.parents = tracked.map(|reference| Link::new(&context.catalog, reference)).collect::<Result<_>>()?;
        rules.parents.sort_by_key(|link| link.group_position);
        Ok(rules)
    }

    fn without_foreign_keys(table: &Arc<Table>, context: &SessionContext) -> Result<Self> {
        let bind = |text: &str, data_type| RowExpression::parse(text, Some(table), Some(data_type), context);
        let mut checks = Vec::new();
        for constraint in &table.constraints {
            if let ConstraintKind::Check { expression } = &constraint.kind {
                checks.push((constraint.name.clone(), bind(expression, DataType::BOOL)?));
            }
        }
        checks.sort_by(|left, right| left.0.cmp(&right.0));
        checks.splice(..0, DomainRules::of_table(table, context)?);
        let mut generated = Vec::new();
        for (position, column) in table.columns.iter().enumerate() {
            if let Some(expression) = &column.generated {
                generated.push((position, bind(expression, column.data_type)?));
            }
        }
        let indexes = table.indexes.iter().map(|index| IndexRules::bind(table, index, context));
        let called =
            Vec::from_iter(checks.iter().filter(|(_, it)| it.calls_routine).flat_map(|(_, it)| called_by(&it.expr)));
        Ok(Self {
            checks_see_writes: sees_writes(&called, &context.catalog),
            table: table.clone(),
            layout: Layout::of_table(table),
            checks,
            generated,
            indexes: indexes.collect::<Result<_>>()?,
            parents: Vec::new(),
            children: Vec::new(),
            triggers: Vec::new(),
            is_view: context.catalog.view(table.id).is_some(),
        })
    }

    /// The columns at these positions, and the generated ones that are computed from them.
    pub fn with_generated(&self, assigned: &[usize]) -> Vec<ColumnId> {
        let computed = self.generated.iter().filter(|(_, value)| value.columns.iter().any(|it| assigned.contains(it)));
        let positions = assigned.iter().chain(computed.map(|(position, _)| position));
        positions.map(|position| self.table.columns[*position].id).collect()
    }

    /// Computes a row's generated columns.
    pub fn generate(&self, row: &mut [Value], context: &SessionContext) -> Result<()> {
        for (position, expression) in &self.generated {
            let value = expression.evaluate_for_storage(row, context);
            row[*position] = value.map_err(|error| errors::from_expression(error, &self.table, context))?;
        }
        Ok(())
    }

    /// Computes a new row's generated columns, and tests NOT NULL and CHECK.
    pub async fn require_valid(&self, row: &mut [Value], context: &Context) -> Result<()> {
        self.complete(row, &context.session)?;
        for (name, check) in self.checks.iter().filter(|(_, check)| check.calls_routine) {
            if Box::pin(check.evaluate_async(row, context)).await? == Value::Bool(false) {
                return Err(errors::failed_check(&self.table, name, row, &context.session));
            }
        }
        Ok(())
    }

    /// All of that but the checks that call users' functions, which may read tables.
    fn complete(&self, row: &mut [Value], context: &SessionContext) -> Result<()> {
        self.generate(row, context)?;
        let mut columns = self.table.visible_columns().iter().zip(&*row);
        if let Some(position) = columns.position(|(column, value)| column.not_null && value.is_null()) {
            return Err(errors::null_value(&self.table, position, row, context));
        }
        for (name, check) in self.checks.iter().filter(|(_, check)| !check.calls_routine) {
            let verdict = check.evaluate(row, context);
            if verdict.map_err(|error| errors::from_expression(error, &self.table, context))? == Value::Bool(false) {
                return Err(errors::failed_check(&self.table, name, row, context));
            }
        }
        Ok(())
    }
}
