//! What binding learns about SQL that is to be stored.
//!
//! The catalog keeps views, defaults, checks and index expressions as text, and the text is bound again at each use.
//! Some of what it means depends on when and where it is bound: the columns of a `*`, the table that a name finds, the
//! moment that `'2025-01-01'` or `'now'` stands for. DDL therefore binds the text once with the binder taking notes,
//! and writes those decisions into the text. Each note is filed under the position of the words that it is about.

use super::scope::{Attribute, Relation, find_attribute};
use super::{Binder, Query};
use crate::functions::SessionContext;
use crate::tree::ColumnRef;
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, Table};
use henge_value::{DataType, Value};
use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;
use std::collections::{BTreeMap, BTreeSet};

/// The name of a subquery in FROM that has no alias.
pub const UNNAMED_SUBQUERY: &str = "unnamed_subquery";

#[derive(Default)]
pub struct Findings {
    /// The literals that give a date, a time, an object's name or a value of a user's type: each in a form that every session
    /// reads alike, with its type's name.
    pub literals: BTreeMap<u32, (String, String)>,
    /// The tables and views that FROM names.
    pub relations: BTreeMap<u32, Oid>,
    /// Those that it writes.
    pub targets: BTreeMap<u32, Oid>,
    /// The users' routines that it calls, each with its schema's name and its own.
    pub routines: BTreeMap<u32, (Oid, String, String)>,
    /// What each `*` stands for, unless one of its columns cannot be named.
    pub stars: BTreeMap<u32, Vec<StarItem>>,
    /// The columns of each NATURAL join, under [`join_place`].
    pub natural_joins: BTreeMap<Span, Vec<String>>,
    /// The columns written as `schema.table.column` that `table.column` finds too.
    pub needless_schemas: BTreeSet<u32>,
    /// The columns that the text reads or writes, by relation or composite type and number. A whole row does not count.
    pub columns: BTreeSet<(Oid, i16)>,
    /// Which of those each name reads, if any, and of what type, in the order of binding.
    reads: Vec<(Option<(Oid, i16)>, DataType)>,
    /// The column that each name stands for.
    pub references: BTreeMap<u32, ColumnRef>,
    /// The tables whose primary key lets a GROUP BY leave their other columns out.
    pub grouped_by_key: BTreeSet<Oid>,
    /// The constraints that ON CONFLICT names, each after its table.
    pub arbiters: BTreeMap<u32, (Oid, Oid)>,
    /// The names and types of a query's results.
    pub names: Vec<String>,
    pub types: Vec<DataType>,
    /// Whether it writes or locks rows.
    pub writes: bool,
}

pub enum StarItem {
    /// The parts of a column's name.
    Column(Vec<String>),
    /// `relation.*`, for a subquery that repeats a name.
    AllOf(String),
    /// A field of the row that stands before the star.
    Field(String),
}

/// Tells one join of a query from the others.
pub fn join_place(join: &ast::Join) -> Span {
    join.relation.span()
}

impl Findings {
    pub fn of_query(query: &ast::Query, context: &SessionContext) -> Result<Self> {
        let mut binder = Binder::taking_notes(context);
        let bound = binder.query(query)?;
        binder.into_findings(bound)
    }

    pub fn of_statement(statement: &ast::Statement, context: &SessionContext) -> Result<Self> {
        let mut binder = Binder::taking_notes(context);
        let mut bound = binder.statement(statement)?;
        // A routine's results are no part of what its text means. Each call fits them to the routine's type.
        if binder.variables.is_some() {
            bound.outputs.clear();
        }
        binder.into_findings(bound)
    }

    /// Whether a text, which may have been respelled, still means what it did.
    pub fn agrees_with(&self, earlier: &Self) -> bool {
        (&self.reads, &self.types) == (&earlier.reads, &earlier.types) && self.columns.is_superset(&earlier.columns)
    }

    pub(super) fn note_origin(&mut self, read: &Attribute) {
        self.columns.extend(read.origin);
        self.reads.push((read.origin, read.expr.data_type));
    }

    /// The constraints that it relies on, each after its table.
    pub fn constraints(&self, catalog: &Catalog) -> Vec<(Oid, Oid)> {
        let keys = self.grouped_by_key.iter().filter_map(|id| Some((*id, catalog.table(*id)?.primary_key()?.id)));
        keys.chain(self.arbiters.values().copied()).collect()
    }

    /// The relations and routines that it names.
    pub fn objects(&self) -> impl Iterator<Item = Oid> {
        let routines = self.routines.values().map(|(id, ..)| id);
        self.relations.values().chain(self.targets.values()).chain(routines).copied()
    }

    pub fn of_expression(
        syntax: &ast::Expr,
        table: Option<&Table>,
        assign_to: Option<DataType>,
        context: &SessionContext,
    ) -> Result<Self> {
        let mut binder = Binder::taking_notes(context);
        binder.row_expression(syntax, table, assign_to)?;
        Ok(binder.findings.unwrap_or_default())
    }
}

impl<'a> Binder<'a> {
    fn taking_notes(context: &'a SessionContext) -> Self {
        Self { findings: Some(Findings::default()), is_for_ddl: true, ..Self::within_routine(context) }
    }

    fn into_findings(mut self, mut bound: Query) -> Result<Findings> {
        self.default_output_types(&mut bound);
        if !self.parameters.is_empty() {
            return Err(err!(UNDEFINED_PARAMETER, "there is no parameter $1"));
        }
        let (names, types) = bound.outputs.iter().map(|output| (output.name.clone(), output.expr.data_type)).unzip();
        Ok(Findings { names, types, writes: self.writes, ..self.findings.unwrap_or_default() })
    }

    pub(super) fn note(&mut self, add: impl FnOnce(&mut Findings)) {
        if let Some(findings) = &mut self.findings {
            add(findings);
        }
    }

    /// The text has named this column, or asked for it with `*`.
    pub(super) fn note_read(&mut self, attribute: &Attribute) {
        self.named_columns.extend(attribute.expr.columns());
        self.note(|findings| {
            findings.note_origin(attribute);
            findings.references.extend(attribute.expr.as_column().map(|column| (attribute.expr.position, column)));
        });
    }

    /// The string at `position` has been read as `value`.
    pub(super) fn note_literal(&mut self, position: u32, value: &Value, data_type: DataType) {
        let (Some(findings), catalog) = (&mut self.findings, &self.context.catalog) else { return };
        let is_restyled = data_type.base == henge_value::Base::Interval
            && self.context.styles.interval == henge_value::IntervalStyle::Standard;
        let text = match value {
            Value::Int(id) if data_type == DataType::REGCLASS => {
                let Some(relation) = catalog.relation(*id as Oid) else { return };
                catalog.qualified_name(relation.schema(), relation.name())
            }
            // With no search path, a name is written with its schema.
            _ if data_type.base.is_object_name() && data_type.base != henge_value::Base::RegClass => {
                value.to_text(data_type, &SessionContext { search_path: Default::default(), ..self.context.clone() })
            }
            _ if data_type.base.innermost().info().category == 'D'
                || data_type.user_type().is_some()
                || is_restyled =>
            {
                value.to_text(data_type, &*self.context.with_default_styles())
            }
            _ => return,
        };
        findings.literals.entry(position).or_insert((text, catalog.type_name(data_type.without_typmod(), None)));
    }

    /// The `*` at `position` stands for `attributes`, which are all those of one relation or of the level's scope.
    pub(super) fn note_star(&mut self, position: u32, of: Option<&Relation>, attributes: &[Attribute]) {
        attributes.iter().for_each(|attribute| self.note_read(attribute));
        if self.findings.is_none() {
            return;
        }

        let scope = self.level().scope.clone();
        let relations = of.map_or(&scope.relations[..], std::slice::from_ref);
        let (mut items, mut rest) = (Vec::new(), attributes);
        while let [first, ..] = rest {
            let is_first = |other: &Attribute| other.name == first.name && other.expr == first.expr;
            let is_found_in = |list| matches!(find_attribute(list, &first.name), Ok(Some(found)) if is_first(found));
            let owner = relations.iter().find(|relation| relation.attributes.iter().any(|each| is_first(each)));
            let owner = owner.filter(|owner| self.find_relation(&[&owner.name]).is_ok());
            let is_bare = owner.is_none_or(|owner| owner.name == UNNAMED_SUBQUERY) && is_found_in(&scope.attributes);

            let (item, count) = match owner {
                _ if is_bare => (StarItem::Column(vec![first.name.clone()]), 1),
                Some(owner) if !repeats_a_name(owner) => {
                    (StarItem::Column(vec![owner.name.clone(), first.name.clone()]), 1)
                }
                Some(owner) if begins_with_all_of(rest, owner) => {
                    (StarItem::AllOf(owner.name.clone()), owner.attributes.len())
                }
                _ => return,
            };
            items.push(item);
            rest = &rest[count..];
        }
        self.note(|findings| drop(findings.stars.insert(position, items)));
    }

    /// The `*` at `position` stands for the fields of a row. Only those of a composite type can come to be others.
    pub(super) fn note_fields(&mut self, position: u32, fields: &[Attribute]) {
        if let Some(findings) = self.findings.as_mut().filter(|_| fields.iter().any(|field| field.origin.is_some())) {
            findings.stars.insert(position, fields.iter().map(|field| StarItem::Field(field.name.clone())).collect());
        }
    }

    pub(super) fn note_qualifier(&mut self, position: u32, qualifier: &[&str]) {
        let (Some(_), [_, .., table]) = (&self.findings, qualifier) else { return };
        let witness_of = |name: &[&str]| self.find_relation(name).ok().map(|relation| relation.witness);
        if witness_of(&[table]) == witness_of(qualifier) {
            self.note(|findings| findings.needless_schemas.extend([position]));
        }
    }
}

fn repeats_a_name(relation: &Relation) -> bool {
    let mut seen = BTreeSet::new();
    !relation.attributes.iter().all(|attribute| seen.insert(&attribute.name))
}

fn begins_with_all_of(attributes: &[Attribute], relation: &Relation) -> bool {
    let leading = attributes.iter().take(relation.attributes.len()).map(|attribute| &attribute.expr);
    leading.eq(relation.attributes.iter().map(|attribute| &attribute.expr))
}
