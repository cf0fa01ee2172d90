//! Derives each expression's collation, and has comparisons and sorts under a locale work on keys.
//!
//! This is a pass over a statement that is otherwise bound, by the rules of PostgreSQL's manual, "Collation Support".
//! An expression takes the collation of its inputs. One named by COLLATE prevails over a column's, and a column's over
//! the default. Two that were named cannot meet. Two of columns can, as long as nothing then needs an order.
//!
//! The pass is skipped for a statement that has met no collation, in a database that sorts by bytes.

mod expressions;
mod steps;

use super::{Binder, Locate, position_of_name};
use crate::collation::{self, BYTES, CLAUSE_FUNCTION, DEFAULT};
use crate::functions::{SessionContext, resolve_function};
use crate::parse::parse_expression;
use crate::tree::{ColumnRef, Expr, Op};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{Column, KeyPart, KeySource, Object, Table, TypeDefinition};
use henge_value::{Base, DataType};
use sqlparser::ast;
use std::collections::BTreeMap;

const COLLATION_MISMATCH: SqlState = SqlState(*b"42P21");
const INDETERMINATE_COLLATION: SqlState = SqlState(*b"42P22");

/// An expression's collation, and how it came by it.
#[derive(Clone, Debug, Default, PartialEq)]
enum Derived {
    /// Its type has none.
    #[default]
    None,
    Implicit(Oid),
    Explicit(Oid),
    /// Those of two columns have met.
    Conflict(Oid, Oid),
    /// A record has one for each field.
    Fields(Vec<Derived>),
}

impl Derived {
    /// As it is seen from outside its query, where it is a column like any other.
    fn weakened(self) -> Self {
        match self {
            Self::Explicit(id) => Self::Implicit(id),
            Self::Fields(fields) => Self::Fields(fields.into_iter().map(Self::weakened).collect()),
            other => other,
        }
    }
}

/// In the place of a collation in a clause: the operand keeps its own.
const AS_DERIVED: Oid = 0;

/// What the pass knows so far.
#[derive(Default)]
pub struct Collations {
    /// Whether the statement may involve a collation other than the default.
    pub are_involved: bool,
    columns: BTreeMap<ColumnRef, Derived>,
    /// The columns of a row to be inserted. They have their table's collations, whatever their values were made from.
    pub of_target: Vec<ColumnRef>,
    /// Those of the outputs of each subquery that has been visited, and of each recursive query by its working column.
    subqueries: BTreeMap<usize, Vec<Derived>>,
    working: BTreeMap<ColumnRef, Vec<Derived>>,
}

pub fn require_collatable(data_type: DataType) -> Result<()> {
    match data_type.base.info().category {
        'S' => Ok(()),
        _ => Err(err!(DATATYPE_MISMATCH, "collations are not supported by type {data_type}")),
    }
}

/// The rule by which a column's values are ordered.
pub fn column_rule(column: &Column, context: &SessionContext) -> Result<String> {
    let binder = Binder::new(context, &[]);
    binder.rule(&binder.declared(column.collation, column.data_type), "ordering")
}

/// The rule by which an index orders one of its parts.
pub fn key_rule(table: &Table, part: &KeyPart, context: &SessionContext) -> Result<String> {
    let mut binder = Binder::new(context, &[]);
    let derived = match (&part.source, part.collation) {
        // These serve only tests of equality.
        _ if part.is_repeated() => Derived::None,
        (_, Some(named)) => Derived::Explicit(named),
        (KeySource::Column(id) | KeySource::Elements(id), None) => {
            return column_rule(table.column(*id), context);
        }
        (KeySource::Expression(text), None) => {
            let mut expr = binder.uncollated_row_expression(&parse_expression(text)?, Some(table), None)?;
            binder.derive(&mut expr)?
        }
    };
    binder.rule(&derived, "index expression")
}

/// The collation that each column of a table made from the query has, where that is not its type's.
pub fn output_collations(query: &ast::Query, context: &SessionContext) -> Result<Vec<Option<Oid>>> {
    let mut binder = Binder { is_for_ddl: true, ..Binder::within_routine(context) };
    let mut bound = binder.query(query)?;
    binder.default_output_types(&mut bound);
    binder.collate_node(&mut bound.node)?;

    let mut collations = Vec::new();
    for output in &mut bound.outputs {
        collations.push(match binder.derive(&mut output.expr)?.weakened() {
            Derived::Conflict(..) => {
                let message = format!("no collation was derived for column \"{}\" with collatable type", output.name);
                return Err(needs_clause(INDETERMINATE_COLLATION, message));
            }
            Derived::Implicit(id) if Derived::Implicit(id) != binder.of_type(output.expr.data_type) => Some(id),
            _ => None,
        });
    }
    Ok(collations)
}

fn needs_clause(code: SqlState, message: String) -> Error {
    Error::new(code, message).with_hint("Use the COLLATE clause to set the collation explicitly.")
}

impl Binder<'_> {
    /// `operand COLLATE name`.
    pub(super) fn collate(&mut self, operand: &ast::Expr, name: &ast::ObjectName) -> Result<Expr> {
        let mut operand = self.expression(operand)?;
        self.default_type(&mut operand);
        require_collatable(operand.data_type).at(position_of_name(name))?;

        // Stored text, which has no positions, was checked when it was defined.
        let mut scope = self.name_scope();
        if position_of_name(name) == 0 {
            scope.role = henge_catalog::BOOTSTRAP_ROLE;
        }
        let id = collation::find(name, &self.context.catalog, scope).at(position_of_name(name))?.id;

        self.collations.are_involved = true;
        let clause = Op::Function(resolve_function(CLAUSE_FUNCTION, &[DataType::TEXT, DataType::OID])?);
        let data_type = operand.data_type;
        Ok(Expr::new(clause, vec![operand, Expr::constant(id, DataType::OID)], data_type))
    }

    /// Gives an expression another type with the same values. If it was of a domain, it keeps that one's collation.
    pub(super) fn relabel(&mut self, expr: Expr, data_type: DataType) -> Result<Expr> {
        let own = (expr.data_type.domain.is_some() && data_type.domain.is_none()).then(|| self.of_type(expr.data_type));
        if matches!(own, Some(Derived::Implicit(id)) if id != DEFAULT) && expr.as_column().is_none() {
            self.collations.are_involved = true;
            let clause = Op::Function(resolve_function(CLAUSE_FUNCTION, &[DataType::TEXT, DataType::OID])?);
            return Ok(Expr::new(clause, vec![expr, Expr::constant(AS_DERIVED, DataType::OID)], data_type));
        }
        Ok(Expr { data_type, ..expr })
    }

    /// Notes the collations of the columns that stand for a table's.
    pub(super) fn note_collations(&mut self, table: &Table, columns: &[ColumnRef]) {
        for (stored, column) in table.columns.iter().zip(columns) {
            if stored.collation.is_some() || stored.data_type.domain.is_some() {
                self.collations.columns.insert(*column, self.declared(stored.collation, stored.data_type));
            }
            self.collations.are_involved |= stored.collation.is_some() || stored.data_type.user_type().is_some();
        }
    }

    pub(super) fn needs_collating(&self) -> bool {
        let has_user_type = |parameter: &Option<DataType>| parameter.is_some_and(|it| it.user_type().is_some());
        self.collations.are_involved
            || self.variables.is_some()
            || self.parameters.iter().any(has_user_type)
            || self.default_locale().is_some()
    }

    /// The pass, for an expression that is outside any query.
    pub(super) fn collated(&mut self, mut expr: Expr) -> Result<Expr> {
        if self.needs_collating() {
            self.derive(&mut expr)?;
        }
        Ok(expr)
    }

    fn default_locale(&self) -> Option<&str> {
        self.context.catalog.database(self.context.database)?.locale.as_deref()
    }

    fn declared(&self, collation: Option<Oid>, data_type: DataType) -> Derived {
        collation.map_or_else(|| self.of_type(data_type), Derived::Implicit)
    }

    /// The collation of a value of which nothing is known but its type.
    fn of_type(&self, data_type: DataType) -> Derived {
        let catalog = &self.context.catalog;
        if let Some(domain) = data_type.domain.and_then(|domain| catalog.domain(domain.id)) {
            return self.declared(domain.collation, domain.base);
        }

        let Base::Composite(id) = data_type.base else {
            return match data_type.base {
                Base::Name => Derived::Implicit(BYTES),
                base if base == Base::Record || base.info().category == 'S' => Derived::Implicit(DEFAULT),
                _ => Derived::None,
            };
        };
        let declared: Vec<Option<Oid>> = match catalog.object(id) {
            Some(Object::Table(table)) => table.visible_columns().iter().map(|column| column.collation).collect(),
            Some(Object::View(view)) => view.columns.iter().map(|column| column.collation).collect(),
            Some(Object::UserType(found)) => match &found.definition {
                TypeDefinition::Composite(composite) => composite.attributes.iter().map(|it| it.collation).collect(),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        let fields = catalog.attributes_of(id).unwrap_or_default().into_iter().enumerate();
        let field = |(place, (.., own)): (usize, (_, _, _))| self.declared(declared.get(place).copied().flatten(), own);
        Derived::Fields(fields.map(field).collect())
    }

    fn combine(&self, left: Derived, right: Derived) -> Result<Derived> {
        use Derived::{Conflict, Explicit, Fields, Implicit};
        Ok(match (left, right) {
            (Fields(left), Fields(right)) => Fields(
                left.into_iter().zip(right).map(|(left, right)| self.combine(left, right)).collect::<Result<_>>()?,
            ),
            (Explicit(left), Explicit(right)) if left != right => return Err(self.mismatch("explicit", left, right)),
            (Derived::None, other) | (other, Derived::None) => other,
            (strong @ Fields(_), _) | (_, strong @ Fields(_)) => strong,
            (strong @ Explicit(_), _) | (_, strong @ Explicit(_)) => strong,
            (strong @ Conflict(..), _) | (_, strong @ Conflict(..)) => strong,
            (Implicit(DEFAULT), other) | (other, Implicit(DEFAULT)) => other,
            (Implicit(left), Implicit(right)) if left != right => Conflict(left, right),
            (same, _) => same,
        })
    }

    fn collation_name(&self, id: Oid) -> &str {
        collation::with_id(&self.context.catalog, self.context.database, id).map_or("", |found| &found.name)
    }

    fn mismatch(&self, strength: &str, left: Oid, right: Oid) -> Error {
        let (left, right) = (self.collation_name(left), self.collation_name(right));
        needs_clause(
            COLLATION_MISMATCH,
            format!("collation mismatch between {strength} collations \"{left}\" and \"{right}\""),
        )
    }

    /// How to make keys. `purpose` names what needs them, for the error.
    fn rule(&self, derived: &Derived, purpose: &str) -> Result<String> {
        Ok(match derived {
            Derived::None => String::new(),
            Derived::Implicit(DEFAULT) | Derived::Explicit(DEFAULT) => self.default_locale().unwrap_or_default().into(),
            Derived::Implicit(id) | Derived::Explicit(id) => {
                let found = collation::with_id(&self.context.catalog, self.context.database, *id);
                collation::rule_of(found.ok_or_else(|| err!(INTERNAL_ERROR, "collation {id} does not exist"))?)
            }
            Derived::Conflict(..) => {
                let message = format!("could not determine which collation to use for {purpose}");
                return Err(needs_clause(INDETERMINATE_COLLATION, message));
            }
            Derived::Fields(fields) => {
                let rules: Vec<String> = fields.iter().map(|field| self.rule(field, purpose)).collect::<Result<_>>()?;
                if rules.iter().all(String::is_empty) { String::new() } else { format!("({})", rules.join(",")) }
            }
        })
    }

    /// The rule for a test of equality, which needs keys only if texts that differ may be equal.
    fn equality_rule(&self, derived: &Derived) -> Result<String> {
        let rule = self.rule(derived, "string comparison")?;
        Ok(if collation::is_deterministic(&rule) { String::new() } else { rule })
    }

    /// Refuses what would compare by bytes under a collation that does not.
    fn require_deterministic(&self, derived: &Derived, construct: &str) -> Result<()> {
        match self.rule(derived, construct) {
            Ok(rule) if !collation::is_deterministic(&rule) => Err(collation::nondeterministic_refusal(construct)),
            _ => Ok(()),
        }
    }
}

/// Makes `expr` its own key.
fn use_key(expr: &mut Expr, rule: &str) -> Result<()> {
    if !rule.is_empty() {
        *expr = std::mem::replace(expr, Expr::null(DataType::TEXT)).keyed(rule)?;
    }
    Ok(())
}
