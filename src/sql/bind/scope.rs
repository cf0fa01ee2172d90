//! The names that an expression can see, and the lookup of columns among them.

use super::{Binder, Locate, position_of};
use crate::parse::name_parts;
use crate::tree::{AggregateCall, ColumnRef, Expr, Fields, Op, SetCall, Window};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::Table;
use henge_value::{Base, DataType};
use sqlparser::ast;
use std::rc::Rc;
use std::sync::Arc;

/// A named value of a relation or a select list.
#[derive(Clone)]
pub struct Attribute {
    pub name: String,
    pub expr: Expr,
    pub origin: Option<(Oid, i16)>,
}

impl Attribute {
    pub fn new(name: &str, expr: Expr) -> Self {
        Self { name: name.to_owned(), expr, origin: None }
    }
}

/// An item of FROM that has a name.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    /// Unless an alias hides it.
    pub schema: Option<String>,
    pub attributes: Vec<Rc<Attribute>>,
    /// The columns' own names, if it is a table or view and an alias has given them others. Its whole row keeps these.
    pub own_names: Option<Rc<[String]>>,
    /// The stored table, and all its columns.
    pub table: Option<(Arc<Table>, Rc<[ColumnRef]>)>,
    /// Its `tableoid`, if it is a stored table or one of the system's.
    pub oid: Option<Oid>,
    /// Only the row that an INSERT returns has it. It is 0 unless ON CONFLICT updated that row.
    pub xmax: Option<Expr>,
    /// A column that is NULL only where an outer join found no row.
    pub witness: ColumnRef,
    pub is_nullable: bool,
    /// Whether the relation's own name stands for its one column, as that of a function does.
    pub is_scalar: bool,
    /// Whether it is the result of a user's function. FOR UPDATE passes over it, even if the body has been inlined.
    pub is_call: bool,
    /// The type of its whole row, if it is no stored table.
    pub row_type: DataType,
}

impl Relation {
    /// One that is no stored table, and has no alias.
    pub fn plain(name: &str, schema: Option<String>, attributes: Vec<Rc<Attribute>>, witness: ColumnRef) -> Self {
        let (name, is_nullable, is_scalar) = (name.to_owned(), false, false);
        Self {
            name,
            schema,
            attributes,
            own_names: None,
            row_type: DataType::RECORD,
            table: None,
            oid: None,
            xmax: None,
            witness,
            is_nullable,
            is_scalar,
            is_call: false,
        }
    }
}

#[derive(Clone, Default)]
pub struct Scope {
    pub relations: Vec<Relation>,
    /// The columns that need no qualifier, in the order of `*`.
    pub attributes: Vec<Rc<Attribute>>,
}

impl Scope {
    pub fn of(relation: Relation) -> Self {
        Self { attributes: relation.attributes.clone(), relations: vec![relation] }
    }

    pub fn extend(&mut self, other: Scope) -> Result<()> {
        for new in &other.relations {
            let differs = |old: &Relation| old.schema.is_some() && new.schema.is_some() && old.schema != new.schema;
            if self.relations.iter().any(|old| old.name == new.name && !differs(old)) {
                return Err(err!(DUPLICATE_ALIAS, "table name \"{}\" specified more than once", new.name));
            }
        }
        self.relations.extend(other.relations);
        self.attributes.extend(other.attributes);
        Ok(())
    }
}

/// Where in a statement an expression stands, which decides what it may call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    /// The select list, ORDER BY and DISTINCT ON: anything.
    Output,
    /// Aggregates too.
    Having,
    WindowArgument,
    /// Only plain functions. The text names it in errors.
    Plain(&'static str),
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Output => "the select list",
            Self::Having => "HAVING",
            Self::WindowArgument => "window function arguments",
            Self::Plain(name) => name,
        }
    }
}

/// The state of one SELECT, or other statement, while its expressions are bound.
pub struct Level {
    pub scope: Scope,
    pub clause: Clause,
    /// The columns of enclosing levels are all older than this one.
    pub first_column: ColumnRef,
    pub aggregates: Vec<(ColumnRef, AggregateCall)>,
    /// Calls of GROUPING, with their arguments.
    pub groupings: Vec<(ColumnRef, Vec<Expr>)>,
    pub named_windows: Vec<(String, ast::WindowSpec)>,
    pub windows: Vec<Window>,
    pub set_calls: Vec<SetCall>,
    /// Whether its FROM names the recursive query that it is part of.
    pub is_recursive_term: bool,
    /// Whether its select list has been bound. A volatile call that repeats one of those then stands for it.
    pub has_outputs: bool,
}

impl Level {
    pub fn new(first_column: ColumnRef) -> Self {
        Self {
            scope: Scope::default(),
            clause: Clause::Plain("this clause"),
            first_column,
            aggregates: Vec::new(),
            groupings: Vec::new(),
            named_windows: Vec::new(),
            windows: Vec::new(),
            set_calls: Vec::new(),
            is_recursive_term: false,
            has_outputs: false,
        }
    }
}

pub fn find_attribute<'a>(attributes: &'a [Rc<Attribute>], name: &str) -> Result<Option<&'a Rc<Attribute>>> {
    let mut matches = attributes.iter().filter(|attribute| attribute.name == name);
    match (matches.next(), matches.next()) {
        (_, Some(_)) => Err(err!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")),
        (only, None) => Ok(only),
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("the outermost level is never closed")
    }

    pub(super) fn in_level<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.levels.push(Level::new(ColumnRef(self.labels.len())));
        let result = work(self);
        self.levels.pop();
        result
    }

    pub(super) fn in_scope<T>(&mut self, scope: Scope, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().scope, scope);
        let result = work(self);
        self.level().scope = outer;
        result
    }

    pub(super) fn in_clause<T>(&mut self, clause: Clause, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let result = work(self);
        self.level().clause = outer;
        result
    }

    /// For text stored in the catalog, which sees nothing of the statement around it.
    pub(super) fn in_isolation<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let levels = std::mem::replace(&mut self.levels, vec![Level::new(ColumnRef(self.labels.len()))]);
        let (ctes, findings) = (std::mem::take(&mut self.ctes), self.findings.take());
        let variables = (self.variables.take(), self.inputs.take());
        let result = work(self);
        (self.levels, self.ctes, self.findings) = (levels, ctes, findings);
        (self.variables, self.inputs) = variables;
        result
    }

    /// The relation that `qualifier` names: `table`, `schema.table` or `database.schema.table`.
    pub(super) fn find_relation(&self, qualifier: &[&str]) -> Result<&Relation> {
        let (schema, name) = self.context.catalog.split_name(self.name_scope(), qualifier)?;
        let is_named = |relation: &&Relation| {
            relation.name == name && schema.is_none_or(|schema| relation.schema.as_deref() == Some(schema))
        };
        for level in self.levels.iter().rev() {
            let mut matches = level.scope.relations.iter().filter(is_named);
            match (matches.next(), matches.next()) {
                (Some(only), None) => return Ok(only),
                (_, Some(_)) => return Err(err!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous")),
                (None, None) => {}
            }
        }
        Err(err!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\""))
    }

    /// Resolves `column`, `table.column` and so on, or the name of a relation as its whole row.
    pub(super) fn attribute(&mut self, parts: &[ast::Ident]) -> Result<Attribute> {
        let names: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
        let position = parts.first().map_or(0, |first| position_of(first.span));
        let mut attribute = self.column_or_variable(&names, self.lookup(&names)).at(position)?;
        attribute.expr.position = position;
        self.note_read(&attribute);
        self.note_qualifier(position, &names[..names.len() - 1]);
        Ok(attribute)
    }

    fn lookup(&self, names: &[&str]) -> Result<Attribute> {
        let (name, qualifier) = names.split_last().ok_or_else(|| Error::unsupported("an empty name"))?;
        if !qualifier.is_empty() {
            let relation = self.find_relation(qualifier)?;
            let found = find_attribute(&relation.attributes, name)?.map(|found| Attribute::clone(found));
            let missing = || err!(UNDEFINED_COLUMN, "column {} does not exist", names.join("."));
            return found.or_else(|| system_column(relation, name)).ok_or_else(missing);
        }
        for level in self.levels.iter().rev() {
            if let Some(found) = find_attribute(&level.scope.attributes, name)? {
                return Ok(Attribute::clone(found));
            }
            let mut hidden = level.scope.relations.iter().filter_map(|relation| system_column(relation, name));
            match (hidden.next(), hidden.next()) {
                (Some(only), None) => return Ok(only),
                (_, Some(_)) => return Err(err!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")),
                (None, None) => {}
            }
        }
        let relation = self.find_relation(names);
        let relation = relation.map_err(|_| err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))?;
        Ok(Attribute::new(name, whole_row(relation)))
    }

    /// The relation whose whole row `syntax` is. The fields of such a row are selected by the relation's column names.
    pub(super) fn relation_of_row(&self, mut syntax: &ast::Expr) -> Option<Relation> {
        while let ast::Expr::Nested(inner) = syntax {
            syntax = inner;
        }
        let is_column =
            |name: &str| self.levels.iter().flat_map(|level| &level.scope.attributes).any(|each| each.name == name);
        let relation = match syntax {
            ast::Expr::Identifier(name) if !is_column(&name.value) => self.find_relation(&[&name.value]),
            ast::Expr::QualifiedWildcard(name, _) => self.find_relation(&name_parts(name)),
            _ => return None,
        };
        relation.ok().filter(|relation| !relation.is_scalar).cloned()
    }

    /// The columns of `relation.*`, written at `position`.
    pub(super) fn all_columns(&mut self, relation: &Relation, position: u32) -> Vec<Attribute> {
        let attributes = placed_at(&relation.attributes, position);
        self.note_star(position, Some(relation), &attributes);
        attributes
    }

    pub(super) fn whole_row(&mut self, qualifier: &[&str]) -> Result<Expr> {
        if let Some(row) = self.row_variable(qualifier) {
            return Ok(row);
        }
        let row = whole_row(self.find_relation(qualifier)?);
        self.named_columns.extend(row.columns());
        Ok(row)
    }

    pub(super) fn fields_of(&self, record: &Expr) -> Option<Fields> {
        if let Some(fields) = self.fields_of_type(record.data_type) {
            return Some(fields);
        }
        match &record.op {
            Op::Row(fields) => Some(fields.clone()),
            Op::Parameter(slot) if self.inputs.is_none() => self.variables.as_ref()?.shapes.get(*slot)?.fields.clone(),
            Op::Function(function) => function.routine.as_ref()?.result.fields.clone(),
            Op::Column(column) => self.record_fields.get(column).cloned(),
            Op::Case | Op::Coalesce | Op::Common(_) => self.fields_of(record.arguments.last()?),
            _ => None,
        }
    }
}

pub fn placed_at(attributes: &[Rc<Attribute>], position: u32) -> Vec<Attribute> {
    let mut placed: Vec<Attribute> = attributes.iter().map(|attribute| Attribute::clone(attribute)).collect();
    placed.iter_mut().for_each(|attribute| attribute.expr.position = position);
    placed
}

pub fn record<'a>(attributes: impl Iterator<Item = &'a Attribute> + Clone) -> Expr {
    let fields = attributes.clone().map(|attribute| (attribute.name.clone(), attribute.expr.data_type)).collect();
    Expr::new(Op::Row(fields), attributes.map(|attribute| attribute.expr.clone()).collect(), DataType::RECORD)
}

fn whole_row(relation: &Relation) -> Expr {
    if let (true, [only]) = (relation.is_scalar, &relation.attributes[..]) {
        return only.expr.clone();
    }
    let mut fields = placed_at(&relation.attributes, 0);
    for (field, name) in fields.iter_mut().zip(relation.own_names.as_deref().unwrap_or_default()) {
        field.name.clone_from(name);
    }
    // A query of the past may not see all of a table's columns.
    let table = relation.table.as_ref().filter(|(table, _)| table.visible_columns().len() == fields.len());
    let data_type = table.map_or(relation.row_type, |(table, _)| DataType::of(Base::Composite(table.id)));
    let row = Expr { data_type, ..record(fields.iter()) };
    unless_absent(relation, row)
}

/// The columns that `*` leaves out. PostgreSQL's others tell of its own storage.
fn system_column(relation: &Relation, name: &str) -> Option<Attribute> {
    let value = match name {
        "tableoid" => unless_absent(relation, Expr::constant(relation.oid?, DataType::OID)),
        "xmax" => relation.xmax.clone()?,
        _ => return None,
    };
    Some(Attribute::new(name, value))
}

/// The value, or NULL where an outer join found no row of the relation.
fn unless_absent(relation: &Relation, value: Expr) -> Expr {
    if !relation.is_nullable {
        return value;
    }
    let data_type = value.data_type;
    let is_absent = Expr::predicate(Op::IsNull, vec![Expr::column(relation.witness, DataType::BOOL)]);
    Expr::new(Op::Case, vec![is_absent, Expr::null(data_type), value], data_type)
}
