//! The variables of a routine, as the statements in its body see them. Each is bound as a parameter, numbered by its
//! slot.

use super::scope::Attribute;
use super::{Binder, Bound, Query};
use crate::functions::{Coercion, SessionContext};
use crate::parse::{self, name_parts};
use crate::tree::{Expr, Fields, Node, NodeKind, Op, Step};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_value::{Base, DataType, UserTypes};
use sqlparser::ast;
use std::collections::BTreeSet;

/// A type, with its fields if it is a row and they are known.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub data_type: DataType,
    pub fields: Option<Fields>,
}

impl Shape {
    pub fn plain(data_type: DataType) -> Self {
        Self { data_type, fields: None }
    }

    pub fn of(data_type: DataType, context: &SessionContext) -> Self {
        let fields = if let Some(Base::Composite(id)) = data_type.scalar() { context.catalog.fields(id) } else { None };
        Self { data_type, fields }
    }

    pub fn is_row(&self) -> bool {
        self.data_type.scalar().is_some_and(Base::is_record)
    }

    fn known_fields(&self, variable: &str) -> Result<&Fields> {
        self.fields.as_ref().ok_or_else(|| match self.is_row() {
            true => err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "record \"{variable}\" is not assigned yet")
                .with_detail("The tuple structure of a not-yet-assigned record is indeterminate."),
            false => err!(DATATYPE_MISMATCH, "\"{variable}\" is not of a composite type"),
        })
    }

    /// The place and type of one of the variable's fields.
    pub fn field(&self, name: &str, variable: &str) -> Result<(usize, DataType)> {
        let fields = self.known_fields(variable)?;
        let place = fields.iter().position(|(own, _)| own == name);
        let place = place.ok_or_else(|| err!(UNDEFINED_COLUMN, "record \"{variable}\" has no field \"{name}\""))?;
        Ok((place, fields[place].1))
    }
}

/// What a name means if both a column and a variable have it.
#[derive(Clone, Copy, PartialEq)]
pub enum Conflict {
    Error,
    UseVariable,
    UseColumn,
}

/// The variables that one place in a body can see. It is cheap to clone.
#[derive(Clone)]
pub struct Names {
    /// The innermost last.
    entries: imbl::Vector<Name>,
    pub conflict: Conflict,
}

#[derive(Clone)]
struct Name {
    /// That of its block or routine.
    label: Option<String>,
    name: String,
    slot: usize,
    /// A transition table, whose variable is an array of rows.
    is_relation: bool,
}

impl Names {
    pub fn new(conflict: Conflict) -> Self {
        Self { entries: imbl::Vector::new(), conflict }
    }

    pub fn add(&mut self, label: Option<&str>, name: &str, slot: usize) {
        self.entries.push_back(Name {
            label: label.map(str::to_owned),
            name: name.to_owned(),
            slot,
            is_relation: false,
        });
    }

    pub fn add_relation(&mut self, name: &str, slot: usize) {
        self.entries.push_back(Name { label: None, name: name.to_owned(), slot, is_relation: true });
    }

    /// The variable that a dotted name begins with, and how many parts name it. Only a row can have more after them.
    pub fn find(&self, parts: &[impl AsRef<str>], is_row: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let (first, second) = (parts.first()?.as_ref(), parts.get(1).map(AsRef::as_ref));
        self.entries.iter().rev().filter(|entry| !entry.is_relation).find_map(|entry| {
            let is_labelled = entry.label.as_deref() == Some(first) && second == Some(entry.name.as_str());
            let length = if is_labelled { 2 } else { (entry.name == first).then_some(1)? };
            (length == parts.len() || is_row(entry.slot)).then_some((entry.slot, length))
        })
    }

    /// The slots of the variables that have one of these names.
    pub fn slots_among(&self, words: &BTreeSet<String>) -> Vec<usize> {
        self.entries.iter().filter(|entry| words.contains(&entry.name)).map(|entry| entry.slot).collect()
    }
}

pub struct Variables {
    pub names: Names,
    /// By slot.
    pub shapes: Vec<Shape>,
}

impl Variables {
    fn value(&self, slot: usize) -> Expr {
        Expr::new(Op::Parameter(slot), Vec::new(), self.shapes[slot].data_type)
    }

    fn find(&self, parts: &[&str]) -> Option<(usize, usize)> {
        self.names.find(parts, |slot| self.shapes[slot].is_row())
    }
}

impl Binder<'_> {
    fn variable(&self, variables: &Variables, slot: usize) -> Expr {
        self.inputs.as_ref().map_or_else(|| variables.value(slot), |inputs| inputs[slot].clone())
    }

    /// What a name means, given what it would as a `column`.
    pub(super) fn column_or_variable(&mut self, parts: &[&str], column: Result<Attribute>) -> Result<Attribute> {
        let Some((variables, (slot, length))) = self.variables.as_ref().and_then(|all| Some((all, all.find(parts)?)))
        else {
            return column;
        };
        let is_column = column.as_ref().map_or_else(|error| error.code == SqlState::AMBIGUOUS_COLUMN, |_| true);
        let mut value: Result<Expr> = Ok(self.variable(variables, slot));
        let mut shape = variables.shapes[slot].clone();
        for name in &parts[length..] {
            value = value.and_then(|row| {
                let (place, data_type) = shape.field(name, parts[length - 1])?;
                shape = Shape::of(data_type, self.context);
                Ok(Expr::new(Op::RecordField(place), vec![row], data_type))
            });
        }

        match variables.names.conflict {
            Conflict::UseColumn if is_column => column,
            _ if is_column && value.is_err() => column,
            Conflict::Error if is_column => {
                Err(err!(AMBIGUOUS_COLUMN, "column reference \"{}\" is ambiguous", parts.join("."))
                    .with_detail("It could refer to either a PL/pgSQL variable or a table column."))
            }
            _ => Ok(Attribute::new(parts[parts.len() - 1], value?)),
        }
    }

    /// `$1` and so on, within a routine.
    pub(super) fn numbered_variable(&self, name: &str) -> Option<Result<Expr>> {
        let variables = self.variables.as_ref()?;
        let found = variables.find(&[name]).map(|(slot, _)| self.variable(variables, slot));
        Some(found.ok_or_else(|| err!(UNDEFINED_PARAMETER, "there is no parameter {name}")))
    }

    /// The row variable that `name.*` means, unless a relation has that name.
    pub(super) fn row_variable(&self, parts: &[&str]) -> Option<Expr> {
        let variables = self.variables.as_ref().filter(|_| self.find_relation(parts).is_err())?;
        let (slot, _) = variables
            .find(parts)
            .filter(|(slot, length)| *length == parts.len() && variables.shapes[*slot].is_row())?;
        Some(self.variable(variables, slot))
    }

    /// Its fields, for the star at `position`.
    pub(super) fn variable_fields(&mut self, name: &ast::ObjectName, position: u32) -> Result<Option<Vec<Attribute>>> {
        let parts = name_parts(name);
        let (Some(row), Some(variables)) = (self.row_variable(&parts), &self.variables) else { return Ok(None) };
        if let Some((slot, _)) = variables.find(&parts) {
            variables.shapes[slot].known_fields(parts[parts.len() - 1])?;
        }
        let fields = self.expand_record(row)?;
        self.note_fields(position, &fields);
        Ok(Some(fields))
    }

    pub(super) fn transition_table(&mut self, name: &str) -> Result<Option<Query>> {
        let Some(variables) = self.variables.clone() else { return Ok(None) };
        let Some(entry) = variables.names.entries.iter().find(|entry| entry.is_relation && entry.name == name) else {
            return Ok(None);
        };
        let (call, mut rows) =
            self.set_call("unnest", vec![Expr { data_type: DataType::RECORD.array(), ..variables.value(entry.slot) }])?;
        let data_type = variables.shapes[entry.slot].data_type.element().unwrap_or(DataType::RECORD);
        let row = Expr { data_type, ..rows.remove(0).expr };
        let fields = variables.shapes[entry.slot].known_fields(name)?.iter().enumerate();
        let outputs = fields.map(|(place, (name, data_type))| {
            Attribute::new(name, Expr::new(Op::RecordField(place), vec![row.clone()], *data_type))
        });
        let node = Node::unit().then(Step::Expand { calls: vec![call], ordinality: None });
        Ok(Some(Query { node, outputs: outputs.collect() }))
    }
}

/// A SELECT of one expression and nothing else, which can be evaluated without a plan.
pub struct Scalar {
    pub expr: Expr,
    /// The routines that it calls.
    pub objects: Vec<Oid>,
}

impl Scalar {
    /// `None` if the statement is anything more.
    pub fn bind(statement: &parse::Query, context: &SessionContext) -> Result<Option<Self>> {
        let ast::Statement::Query(query) = statement else { return Ok(None) };
        if !matches!(&*query.body, ast::SetExpr::Select(select) if select.from.is_empty()) {
            return Ok(None);
        }
        let Bound { root, subqueries, objects, .. } = super::bind(statement, context, &[])?;
        let is_unit =
            |input: &Node| matches!(&input.kind, NodeKind::Step(Step::Values { rows, .. }) if rows.len() == 1);
        Ok(match root.kind {
            NodeKind::Step(Step::Project(mut items))
                if items.len() == 1 && subqueries.is_empty() && is_unit(&root.inputs[0]) =>
            {
                items.pop().map(|(_, expr)| Self { expr, objects })
            }
            _ => None,
        })
    }

    /// The condition of a trigger, whose variables are `new` and `old`.
    pub fn condition(text: &str, context: &SessionContext) -> Result<Expr> {
        Binder::within_routine(context).trigger_condition(&parse::parse_expression(text)?)
    }

    /// Any other expression of those.
    pub fn value(text: &str, context: &SessionContext) -> Result<Expr> {
        let mut binder = Binder::within_routine(context);
        let value = binder.expression(&parse::parse_expression(text)?)?;
        binder.collated(value)
    }

    /// What an assignment does to parameter 0, or `None` if only its text form can be assigned.
    pub fn conversion(from: DataType, to: DataType, context: &SessionContext) -> Result<Option<Expr>> {
        let mut binder = Binder::new(context, &[Some(from)]);
        let value =
            if from == DataType::UNKNOWN { Expr::null(from) } else { Expr::new(Op::Parameter(0), Vec::new(), from) };
        match binder.coerce(value, to, Coercion::Assignment) {
            Err(error) if error.code == SqlState::CANNOT_COERCE => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

impl<'a> Binder<'a> {
    pub(super) fn within_routine(context: &'a SessionContext) -> Self {
        Self { variables: context.calls.variables.clone(), ..Self::new(context, &[]) }
    }

    pub(super) fn trigger_condition(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        self.level().clause = super::scope::Clause::Plain("trigger WHEN conditions");
        let condition = self.boolean(syntax, "WHEN")?;
        if condition.has_subquery() {
            return Err(Error::unsupported("a subquery in a trigger's WHEN condition"));
        }
        self.collated(condition)
    }
}
