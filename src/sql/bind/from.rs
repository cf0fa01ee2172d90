//! FROM: its list of items, and those that are subqueries or functions.

use super::arguments::arrange;
use super::call::function_name;
use super::findings::UNNAMED_SUBQUERY;
use super::scope::{Attribute, Clause, Scope};
use super::{Binder, Locate, Query, position_of_name, refuse, with_stack};
use crate::functions;
use crate::tree::{Expr, JoinKind, Node, Step};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast::{self, Expr as Syntax, TableFactor};
use std::borrow::Cow;

/// The relations of one FROM clause.
const SOURCES_MAX: usize = 128;

/// Rows, and the names under which they are seen.
pub struct Source {
    pub node: Node,
    pub scope: Scope,
}

impl Binder<'_> {
    /// Joins `first` with the items of a FROM list, and makes their names the level's scope.
    pub(super) fn sources(&mut self, mut first: Option<Source>, items: &[ast::TableWithJoins]) -> Result<Node> {
        for item in items {
            let earlier = first.as_ref().map(|earlier| earlier.scope.clone()).unwrap_or_default();
            let next = self.joined(item, &earlier)?;
            first = Some(match first {
                None => next,
                Some(Source { node, mut scope }) => {
                    scope.extend(next.scope)?;
                    check_width(&scope)?;
                    Source { node: node.join(JoinKind::Inner, next.node, Vec::new()), scope }
                }
            });
        }
        let Some(Source { node, scope }) = first else { return Ok(Node::unit()) };
        self.level().scope = scope;
        Ok(node)
    }

    /// `earlier` has the names that a lateral item may use.
    pub(super) fn source(&mut self, factor: &TableFactor, earlier: &Scope) -> Result<Source> {
        self.count_relation()?;
        match factor {
            #[rustfmt::skip]
            TableFactor::Table {
                name, alias, args, with_hints, version, with_ordinality, partitions, json_path, sample,
                index_directives, inheritance: _,
            } => {
                refuse(&[
                    (!with_hints.is_empty() || !index_directives.is_empty(), "a table hint"),
                    (version.is_some(), "a table version"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a JSON path on a table"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (args.as_ref().is_some_and(|call| call.settings.is_some()), "SETTINGS"),
                    (args.is_none() && *with_ordinality, "WITH ORDINALITY on a table"),
                ])?;
                let Some(call) = args else {
                    return self.named_source(name, alias.as_ref()).at(position_of_name(name));
                };
                self.call_source(name, &call.args, *with_ordinality, alias.as_ref(), earlier) }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                self.call_source(name, args, *with_ordinality, alias.as_ref(), earlier)
            }
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality,
            } => {
                let arguments: Vec<_> = array_exprs.iter().map(Cow::Borrowed).collect();
                self.function_source("unnest", &arguments, *with_ordinality, alias.as_ref(), earlier)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let visible = if *lateral { earlier.clone() } else { Scope::default() };
                let query = self.in_scope(visible, |binder| binder.query(subquery))?;
                self.derived(query, UNNAMED_SUBQUERY, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let joined = with_stack(|| self.joined(table_with_joins, earlier))?;
                let Some(alias) = alias else { return Ok(joined) };
                let outputs = joined.scope.attributes.iter().map(|attribute| Attribute::clone(attribute)).collect();
                self.derived(Query { node: joined.node, outputs }, "", Some(alias))
            }
            other => Err(Error::unsupported(format_args!("{other} in FROM"))),
        }
    }

    pub(super) fn call_source(
        &mut self,
        name: &ast::ObjectName,
        list: &[ast::FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        earlier: &Scope,
    ) -> Result<Source> {
        if name.to_string() == crate::parse::ROWS_FROM {
            return self.rows_from(list, with_ordinality, alias, earlier);
        }
        let list = &Vec::from_iter(list.iter().filter(|argument| !self.is_void_parameter(argument)).cloned())[..];
        let (routines, own_name) = (self.routines_named(name)?, function_name(name));
        let source = match routines.is_empty() {
            true => self.function_source(&own_name, &arrange(&own_name, list)?, with_ordinality, alias, earlier),
            false => self.routine_source((name, &routines), list, with_ordinality, alias, earlier),
        };
        source.at(position_of_name(name))
    }

    /// JDBC passes one of these in the place of each result, and PostgreSQL leaves them out of the call.
    fn is_void_parameter(&self, argument: &ast::FunctionArg) -> bool {
        let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Syntax::Value(literal))) = argument else {
            return false;
        };
        let ast::Value::Placeholder(name) = &literal.value else { return false };
        let place = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()?.checked_sub(1));
        place.and_then(|place| self.parameters.get(place)) == Some(&Some(DataType::VOID))
    }

    fn function_source(
        &mut self,
        name: &str,
        arguments: &[Cow<'_, Syntax>],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        earlier: &Scope,
    ) -> Result<Source> {
        let clause = Clause::Plain("functions in FROM");
        let arguments =
            self.in_scope(earlier.clone(), |binder| binder.in_clause(clause, |binder| binder.arguments(arguments)))?;
        self.built_in_source(name, arguments, with_ordinality, alias)
    }

    pub(super) fn built_in_source(
        &mut self,
        name: &str,
        mut arguments: Vec<Expr>,
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Source> {
        let clause = Clause::Plain("functions in FROM");
        if super::record_set::is_record_function(name) {
            refuse(&[(with_ordinality, "WITH ORDINALITY on a function of records")])?;
            return self.record_source(name, arguments, alias);
        }

        // A row to populate that is NULL has no fields but the declared ones.
        let declared = self.declared_fields(alias)?;
        if let (Some(fields), [model, _]) = (&declared, &mut arguments[..])
            && name.contains("_populate_record")
            && model.data_type == DataType::RECORD
        {
            let empty = henge_value::Value::record(fields.clone(), vec![henge_value::Value::Null; fields.len()]);
            let choices = vec![model.clone(), Expr::constant(empty, DataType::RECORD)];
            *model = Expr::new(crate::tree::Op::Coalesce, choices, DataType::RECORD);
        }

        let ordinality = with_ordinality.then(|| self.new_column("", "ordinality"));
        let (node, mut outputs) = if functions::is_set_function(name) {
            let (call, outputs) = self.set_call(name, arguments)?;
            (Node::unit().then(Step::Expand { calls: vec![call], ordinality }), outputs)
        } else {
            let mut value = self.in_clause(clause, |binder| binder.function(name, arguments))?;
            let mut items = Vec::from_iter(ordinality.map(|column| (column, Expr::constant(1, DataType::INT8))));
            // A record is computed once, and not for each of its fields.
            if value.data_type.base.is_record() {
                self.materialize(name, &mut value, &mut items);
            }
            (Node::unit().compute(items), vec![Attribute::new(name, value)])
        };
        if let (Some(fields), [record], Some(alias)) = (declared, &outputs[..], alias) {
            let mut outputs = self.as_declared(record.expr.clone(), fields)?;
            outputs.extend(ordinality.map(|column| Attribute::new("ordinality", Expr::column(column, DataType::INT8))));
            return self.derived(Query { node, outputs }, &alias.name.value, None);
        }
        let mut is_scalar = outputs.len() == 1 && !with_ordinality;
        if let [only] = &outputs[..]
            && self.fields_of_type(only.expr.data_type).is_some()
        {
            (outputs, is_scalar) = (self.expand_record(only.expr.clone())?, false);
        }
        if let ([only], Some(alias)) = (&mut outputs[..], alias)
            && only.name == name
        {
            only.name.clone_from(&alias.name.value);
        }
        outputs.extend(ordinality.map(|column| Attribute::new("ordinality", Expr::column(column, DataType::INT8))));
        let mut source = self.derived(Query { node, outputs }, name.rsplit('.').next().unwrap_or(name), alias)?;
        source.scope.relations.iter_mut().for_each(|relation| relation.is_scalar = is_scalar);
        Ok(source)
    }
}

pub fn check_width(scope: &Scope) -> Result<()> {
    if scope.relations.len() > SOURCES_MAX {
        return Err(err!(STATEMENT_TOO_COMPLEX, "a FROM clause has at most {SOURCES_MAX} relations"));
    }
    Ok(())
}
