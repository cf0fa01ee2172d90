//! Holding values to the constraints of domains, wherever in a type those are.
//!
//! A value is tested when it is cast to a domain. It is tested again when a row is written, since rows also come from
//! COPY, from foreign keys' actions and from the past. That test leaves out the NOT VALID checks, which a value that
//! is already stored may break.

use super::scope::{Attribute, Clause, Scope};
use super::{Binder, NESTING_MAX};
use crate::functions::{Cast, SessionContext, Volatility};
use crate::parse::parse_expression;
use crate::tree::{ColumnRef, Expr, Op, RowExpression};
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, DomainCheck, Table};
use henge_value::{Base, DataType, Value};
use std::rc::Rc;
use std::sync::Arc;

/// What the values of one type must pass.
pub enum DomainRules {
    Domain { name: String, base: Option<Arc<DomainRules>>, not_null: bool, checks: Vec<(DomainCheck, RowExpression)> },
    Elements(Arc<DomainRules>),
    Fields(Vec<(usize, Arc<DomainRules>)>),
}

/// Which checks count.
#[derive(Clone)]
pub enum Checks {
    All,
    Validated,
    /// Those that a schema change has added or validated. The others may call a stranger's functions.
    Only(Vec<Oid>),
}

impl Checks {
    fn include(&self, check: &DomainCheck) -> bool {
        match self {
            Self::All => true,
            Self::Validated => check.validated,
            Self::Only(ids) => ids.contains(&check.id),
        }
    }
}

impl DomainRules {
    /// `None` if the type allows every value.
    pub fn of(data_type: DataType, context: &SessionContext) -> Result<Option<Arc<Self>>> {
        Binder::new(context, &[]).domain_rules(data_type)
    }

    pub fn test(&self, value: &Value, wanted: &Checks, context: &SessionContext) -> Result<()> {
        match (self, value) {
            (Self::Domain { name, not_null: true, .. }, Value::Null) => {
                Err(err!(NOT_NULL_VIOLATION, "domain {name} does not allow null values"))
            }
            (Self::Domain { name, base, checks, .. }, _) => {
                base.iter().try_for_each(|base| base.test(value, wanted, context))?;
                for (DomainCheck { name: check, .. }, condition) in checks.iter().filter(|(it, _)| wanted.include(it)) {
                    if condition.evaluate(std::slice::from_ref(value), context)? == Value::Bool(false) {
                        let error =
                            err!(CHECK_VIOLATION, "value for domain {name} violates check constraint \"{check}\"");
                        return Err(error.with_constraint(check));
                    }
                }
                Ok(())
            }
            (Self::Elements(rules), Value::Array(array)) => {
                array.elements.iter().try_for_each(|element| rules.test(element, wanted, context))
            }
            (Self::Fields(fields), Value::Record(record)) => fields.iter().try_for_each(|(place, rules)| {
                rules.test(record.values.get(*place).unwrap_or(&Value::Null), wanted, context)
            }),
            (Self::Elements(_) | Self::Fields(_), _) => Ok(()),
        }
    }

    /// A condition on the table's rows that raises the error itself if a column breaks its rules. `None` if it has none.
    pub fn of_column(
        table: &Table,
        position: usize,
        wanted: Checks,
        context: &SessionContext,
    ) -> Result<Option<RowExpression>> {
        let data_type = table.columns[position].data_type;
        let rules = Self::of(data_type, context)?;
        if rules.is_none() && !data_type.base.is_record() {
            return Ok(None);
        }

        let catalog = context.catalog.clone();
        let test = Cast::custom(data_type, DataType::BOOL, Volatility::Stable, move |value, context| {
            require_shape(&value, data_type, &catalog)?;
            rules.iter().try_for_each(|rules| rules.test(&value, &wanted, context)).map(|()| true.into())
        });
        Ok(Some(RowExpression::new(Expr::predicate(
            Op::Cast(test),
            vec![Expr::column(ColumnRef(position), data_type)],
        ))))
    }

    /// Those of all its columns, each under the column's name.
    pub fn of_table(table: &Table, context: &SessionContext) -> Result<Vec<(String, RowExpression)>> {
        let mut conditions = Vec::new();
        for (position, column) in table.columns.iter().enumerate().filter(|(_, it)| it.data_type.user_type().is_some())
        {
            conditions.extend(
                Self::of_column(table, position, Checks::Validated, context)?.map(|it| (column.name.clone(), it)),
            );
        }
        Ok(conditions)
    }
}

/// A parameter is read before its statement runs, and its type may be given other attributes in between.
fn require_shape(value: &Value, data_type: DataType, catalog: &Catalog) -> Result<()> {
    match (value, data_type.base) {
        (Value::Array(array), Base::Composite(_)) => {
            array.elements.iter().try_for_each(|element| require_shape(element, data_type, catalog))
        }
        (Value::Record(record), Base::Composite(id)) => {
            let wanted = catalog.attributes_of(id).unwrap_or_default();
            let mut pairs = record.fields.iter().zip(&wanted);
            if record.values.len() != wanted.len() || pairs.any(|((_, own), (.., its))| !own.same_as(*its)) {
                let name = catalog.type_name(DataType::of(data_type.base), None);
                return Err(err!(DATATYPE_MISMATCH, "a value does not have the attributes that type {name} has now"));
            }
            record.values.iter().zip(&wanted).try_for_each(|(field, (.., its))| require_shape(field, *its, catalog))
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    /// Makes `expr`, whose values are of the type that `to` restricts, one of type `to`.
    pub(super) fn conform(&mut self, expr: Expr, to: DataType) -> Result<Expr> {
        let Some(rules) = self.domain_rules(to)? else { return Ok(Expr { data_type: to, ..expr }) };
        let cast = Cast::custom(expr.data_type, to, Volatility::Immutable, move |value, context| {
            rules.test(&value, &Checks::All, context).map(|()| value)
        });
        Ok(Expr::new(Op::Cast(cast), vec![expr], to))
    }

    fn domain_rules(&mut self, data_type: DataType) -> Result<Option<Arc<DomainRules>>> {
        if data_type.user_type().is_none() {
            return Ok(None);
        }
        if let Some(known) = self.domain_rules.get(&data_type.oid()) {
            return Ok(known.clone());
        }
        // A check may cast to its own domain.
        if self.nesting >= NESTING_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "the checks of {data_type} are nested too deeply"));
        }

        self.nesting += 1;
        let rules = super::with_stack(|| self.gather_rules(data_type));
        self.nesting -= 1;
        let rules = rules?.map(Arc::new);
        self.domain_rules.insert(data_type.oid(), rules.clone());
        Ok(rules)
    }

    fn gather_rules(&mut self, data_type: DataType) -> Result<Option<DomainRules>> {
        let catalog = &self.context.catalog;
        if let Some(domain) = data_type.own_domain().and_then(|id| catalog.domain(id)) {
            let (base, not_null, mut checks) = (self.domain_rules(domain.base)?, domain.not_null, Vec::new());
            for check in &domain.checks {
                checks.push((check.clone(), self.domain_check(&check.expression, domain.base)?));
            }
            let (is_needed, name) =
                (base.is_some() || not_null || !checks.is_empty(), self.context.type_name(data_type));
            return Ok(is_needed.then_some(DomainRules::Domain { name, base, not_null, checks }));
        }
        if let Some(element) = data_type.element() {
            return Ok(self.domain_rules(element)?.map(DomainRules::Elements));
        }

        let mut fields = Vec::new();
        let attributes = data_type.base.user_type().and_then(|id| catalog.attributes_of(id)).unwrap_or_default();
        for (place, (.., field_type)) in attributes.into_iter().enumerate() {
            fields.extend(self.domain_rules(field_type)?.map(|rules| (place, rules)));
        }
        Ok((!fields.is_empty()).then_some(DomainRules::Fields(fields)))
    }

    fn domain_check(&mut self, text: &str, base: DataType) -> Result<RowExpression> {
        let syntax = parse_expression(text)?;
        let value = Attribute::new("value", Expr::new(Op::Field(0, ColumnRef(0)), Vec::new(), base));
        self.collations.are_involved |= base.user_type().is_some();
        self.in_isolation(|binder| {
            binder.level().scope = Scope { relations: Vec::new(), attributes: vec![Rc::new(value)] };
            binder.level().clause = Clause::Plain("check constraints");
            let condition = binder.boolean(&syntax, "CHECK")?;
            binder.collated(condition).map(RowExpression::new)
        })
    }
}
