//! Binding: from sqlparser's tree to one in which every name is resolved and every expression has a type.
//!
//! It follows PostgreSQL's rules. String literals and parameters begin as `unknown`, and take their type from where
//! they are used. Each SELECT opens a [`scope::Level`], which holds the names it can see and collects the aggregates,
//! window functions and set-returning functions found in its expressions. Privileges are checked here.

mod access;
mod arguments;
mod call;
mod coerce;
mod collation;
mod comparison;
mod composite;
mod conflict;
mod cte;
mod cursor;
mod domain;
mod extension;
mod findings;
mod from;
mod group;
mod group_filter;
mod hypothetical;
mod inlining;
mod insert;
mod join;
mod merge;
mod modify;
mod naming;
mod overload;
mod parts;
mod query;
mod record_set;
mod relation;
mod routine;
mod row;
mod row_filter;
mod rows_from;
mod scalar;
mod scope;
mod select;
pub mod stored;
mod subquery;
mod target;
mod traversal;
mod user_aggregate;
mod variables;
mod window;

pub use crate::tree::RowExpression;
pub use access::require_jsonb_subscript;
pub use collation::{column_rule, key_rule, output_collations, require_collatable};
pub use domain::{Checks, DomainRules};
pub use findings::{Findings, StarItem, join_place};
pub use overload::Polymorphs;
pub use row_filter::{ROW_FILTER_SETTINGS, reading_conditions};
pub use target::writable_columns;
pub use user_aggregate::aggregate_result;
pub use variables::{Conflict, Names, Scalar, Shape, Variables};

use crate::functions::SessionContext;
use crate::parse;
use crate::stack::with_stack;
use crate::tree::{ColumnRef, ColumnSet, Definition, Expr, Fields, Node, Step, Subquery};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, NameScope};
use henge_value::DataType;
use scope::{Attribute, Level};
use sqlparser::ast;
use sqlparser::tokenizer::Span;
use std::collections::{BTreeMap, BTreeSet};

/// Relations, subqueries and branches of set operations in one statement, counting those inside its views.
const RELATIONS_MAX: usize = 4000;
/// Queries within queries, views included.
const NESTING_MAX: usize = 100;
/// Parts of expressions that are repeated, as the operand of BETWEEN is. Nesting would double them at each level.
const COPIES_MAX: usize = 1 << 20;

/// A statement after binding.
pub struct Bound {
    /// A `Project` of `outputs`.
    pub root: Node,
    /// `None` if the statement returns no rows.
    pub outputs: Option<Vec<ResultColumn>>,
    pub subqueries: Vec<Subquery>,
    /// The subqueries that change data, which run whether or not they are read.
    pub effects: Vec<usize>,
    /// The relation and name of each `ColumnRef`.
    pub labels: Vec<(String, String)>,
    pub parameter_types: Vec<DataType>,
    pub objects: Vec<Oid>,
    pub writes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub data_type: DataType,
    /// The table and column number that it shows unchanged.
    pub origin: Option<(Oid, i16)>,
}

/// Binds a query, INSERT, UPDATE or DELETE.
pub fn bind(statement: &ast::Statement, context: &SessionContext, declared: &[Option<DataType>]) -> Result<Bound> {
    let mut binder = Binder { variables: context.calls.variables.clone(), ..Binder::new(context, declared) };
    let mut query = binder.statement(statement).map_err(|error| context.name_types(error))?;
    binder.check_named_columns()?;
    binder.objects.iter().try_for_each(|id| context.catalog.check_session(context.scope(), *id))?;
    binder.default_output_types(&mut query);
    let describe = |output: &Attribute| ResultColumn {
        name: output.name.clone(),
        data_type: output.expr.data_type,
        origin: output.origin,
    };
    let is_silent = matches!(&query.node.kind, crate::tree::NodeKind::Step(Step::Write(write)) if !write.returning);
    let is_silent = is_silent || parse::is_call(statement) && query.outputs.is_empty();
    let outputs = (!is_silent).then(|| query.outputs.iter().map(describe).collect());
    let mut root = binder.project(query);
    binder.collate_statement(&mut root)?;
    Ok(Bound {
        root,
        outputs,
        subqueries: binder.subqueries,
        effects: binder.effects,
        labels: binder.labels,
        parameter_types: binder.parameters.into_iter().map(|known| known.unwrap_or(DataType::TEXT)).collect(),
        objects: binder.objects.into_iter().collect(),
        writes: binder.writes,
    })
}

/// A bound query. Its outputs are still expressions, so that its user can give types to the unknown ones.
struct Query {
    node: Node,
    outputs: Vec<Attribute>,
}

struct Binder<'a> {
    context: &'a SessionContext,
    /// Whose privileges count: inside a view, its owner's.
    role: Oid,
    parameters: Vec<Option<DataType>>,
    labels: Vec<(String, String)>,
    /// The fields of the record columns whose shape is known.
    record_fields: BTreeMap<ColumnRef, Fields>,
    /// By the OID of each user's type that has been cast to.
    domain_rules: BTreeMap<Oid, Option<std::sync::Arc<DomainRules>>>,
    collations: collation::Collations,
    /// The columns that the statement's text has named.
    named_columns: ColumnSet,
    /// The columns that it lacks the privilege to name, each with its relation.
    closed_columns: BTreeMap<ColumnRef, Oid>,
    /// The tables whose policies are being bound.
    tables_in_policies: Vec<Oid>,
    levels: Vec<Level>,
    ctes: Vec<cte::Cte>,
    subqueries: Vec<Subquery>,
    effects: Vec<usize>,
    objects: BTreeSet<Oid>,
    writes: bool,
    nesting: usize,
    relations: usize,
    copies: usize,
    /// Taken only of text that is to be stored, and not of the stored text that it leads to.
    findings: Option<Findings>,
    /// Whether the result is only studied, and never run.
    is_for_ddl: bool,
    /// Those of the routine that the statement is in.
    variables: Option<std::sync::Arc<Variables>>,
    /// What those stand for, in a body that takes the place of its call, and how many such bodies it is within.
    inputs: Option<Vec<Expr>>,
    inlining: u16,
}

impl<'a> Binder<'a> {
    fn new(context: &'a SessionContext, declared: &[Option<DataType>]) -> Self {
        Self {
            context,
            role: context.role,
            parameters: declared.iter().map(|given| given.filter(|given| *given != DataType::UNKNOWN)).collect(),
            labels: Vec::new(),
            record_fields: BTreeMap::new(),
            domain_rules: BTreeMap::new(),
            collations: collation::Collations::default(),
            named_columns: ColumnSet::new(),
            closed_columns: BTreeMap::new(),
            tables_in_policies: Vec::new(),
            levels: vec![Level::new(ColumnRef(0))],
            ctes: Vec::new(),
            subqueries: Vec::new(),
            effects: Vec::new(),
            objects: BTreeSet::new(),
            writes: false,
            nesting: 0,
            relations: 0,
            copies: 0,
            findings: None,
            is_for_ddl: false,
            variables: None,
            inputs: None,
            inlining: 0,
        }
    }

    fn statement(&mut self, statement: &ast::Statement) -> Result<Query> {
        match statement {
            ast::Statement::Query(query) => self.query(query),
            ast::Statement::Insert(insert) => self.in_level(|binder| binder.insert(insert)),
            ast::Statement::Update(update) => self.in_level(|binder| binder.update(update)),
            ast::Statement::Delete(delete) => self.in_level(|binder| binder.delete(delete)),
            ast::Statement::Call(call) => self.in_level(|binder| binder.procedure_call(call)),
            ast::Statement::Merge(merge) => self.in_level(|binder| binder.merge_statement(merge)),
            _ => Err(Error::unsupported("a statement other than SELECT, INSERT, UPDATE or DELETE here")),
        }
    }

    fn name_scope(&self) -> NameScope<'a> {
        NameScope { database: self.context.database, role: self.role, search_path: &self.context.search_path }
    }

    /// The scope in which to find a relation. Stored SQL, which has no positions, gives each its schema, and the right
    /// to use that was checked when it was defined.
    fn scope_for(&self, name: &ast::ObjectName) -> NameScope<'a> {
        let is_stored = name.0.len() > 1 && position_of_name(name) == 0;
        NameScope { role: if is_stored { BOOTSTRAP_ROLE } else { self.role }, ..self.name_scope() }
    }

    /// The role that needs privileges on the relations that are named. It takes none to define SQL for later.
    fn user(&self) -> Oid {
        if self.is_for_ddl { BOOTSTRAP_ROLE } else { self.role }
    }

    fn new_column(&mut self, relation: &str, name: &str) -> ColumnRef {
        self.labels.push((relation.to_owned(), name.to_owned()));
        ColumnRef(self.labels.len() - 1)
    }

    /// Makes `expr` a reference to a column. Unless it was one, that column's definition joins `items`.
    fn materialize(&mut self, name: &str, expr: &mut Expr, items: &mut Vec<Definition>) {
        if expr.as_column().is_none() {
            self.define_column("", name, expr, items);
        }
    }

    /// Adds to `items` a new column that holds `expr`, and makes `expr` a reference to it.
    fn define_column(&mut self, relation: &str, name: &str, expr: &mut Expr, items: &mut Vec<Definition>) {
        let column = self.new_column(relation, name);
        if let Some(fields) = self.fields_of(expr) {
            self.record_fields.insert(column, fields);
        }
        let reference = Expr::column(column, expr.data_type).at(expr.position);
        items.push((column, std::mem::replace(expr, reference)));
    }

    /// Rows of exactly the query's outputs.
    fn project(&mut self, query: Query) -> Node {
        let items = query.outputs.into_iter().map(|output| (self.new_column("", &output.name), output.expr)).collect();
        query.node.then(Step::Project(items))
    }

    /// Outputs that are still of unknown type become text.
    fn default_output_types(&mut self, query: &mut Query) {
        query.outputs.iter_mut().for_each(|output| self.default_type(&mut output.expr));
    }

    fn count_relation(&mut self) -> Result<()> {
        self.relations += 1;
        if self.relations > RELATIONS_MAX {
            return Err(err!(
                STATEMENT_TOO_COMPLEX,
                "a statement has at most {RELATIONS_MAX} relations and subqueries"
            ));
        }
        Ok(())
    }

    fn copy(&mut self, expr: &Expr) -> Result<Expr> {
        self.copies += expr.size() - 1;
        if self.copies > COPIES_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "expression is too complex"));
        }
        Ok(expr.clone())
    }
}

/// For constructs that are flat in the text and nested once bound, which the parser's limit on depth cannot see.
fn check_depth(expr: Expr) -> Result<Expr> {
    if expr.depth() > parse::DEPTH_MAX {
        return Err(err!(STATEMENT_TOO_COMPLEX, "expression is nested too deeply"));
    }
    Ok(expr)
}

/// Refuses the first of the named clauses that is present.
fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

fn position_of(span: Span) -> u32 {
    parse::position(span)
}

fn position_of_name(name: &ast::ObjectName) -> u32 {
    name.0.first().and_then(|part| part.as_ident()).map_or(0, |first| position_of(first.span))
}

trait Locate {
    /// Points an error at the statement's text, if the place is known.
    fn at(self, position: u32) -> Self;
}

impl Locate for Error {
    fn at(self, position: u32) -> Self {
        if position == 0 { self } else { self.with_position(position) }
    }
}

impl<T> Locate for Result<T> {
    fn at(self, position: u32) -> Self {
        self.map_err(|error| error.at(position))
    }
}
