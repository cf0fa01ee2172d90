//! Whole queries: VALUES and set operations, and the ORDER BY, LIMIT and FOR UPDATE around any body.

use super::row_filter::{TableRow, wrap_scan};
use super::scope::{Attribute, Clause, Scope};
use super::{Binder, Locate, NESTING_MAX, Query, position_of, position_of_name, refuse, with_stack};
use crate::parse::name_parts;
use crate::tree::{ColumnRef, Definition, Expr, KeyPath, LockMode, Node, NodeKind, RowLock, SortKey, Step};
use crate::write::path_to_parent;
use henge_base::{Error, Result, err};
use henge_catalog::{ColumnId, Privilege, Table};
use henge_value::{DataType, KeyOrder, Value};
use sqlparser::ast::{self, Expr as Syntax, SetExpr, SetOperator, SetQuantifier};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

/// The clauses that follow a query's body.
#[derive(Clone, Copy, Default)]
pub struct Tail<'s> {
    pub order: &'s [ast::OrderByExpr],
    limit: Option<&'s ast::LimitClause>,
    fetch: Option<&'s ast::Fetch>,
    pub locks: &'s [ast::LockClause],
}

impl<'s> Tail<'s> {
    pub fn of(query: &'s ast::Query) -> Result<Self> {
        let ast::Query {
            with: _,
            body: _,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(&[
            (for_clause.is_some(), "FOR XML, JSON or BROWSE"),
            (settings.is_some() || format_clause.is_some(), "SETTINGS or FORMAT"),
            (!pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        let order = match order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(order), interpolate: None }) => order,
            Some(other) => return Err(Error::unsupported(other)),
        };
        Ok(Self { order, limit: limit_clause.as_ref(), fetch: fetch.as_ref(), locks })
    }

    pub fn is_empty(self) -> bool {
        self.order.is_empty() && self.limit.is_none() && self.fetch.is_none() && self.locks.is_empty()
    }
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Query> {
        self.in_query(query, |binder| binder.body(&query.body, Tail::of(query)?))
    }

    /// Runs `work` with the query's WITH clause in force.
    pub(super) fn in_query<T>(&mut self, query: &ast::Query, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == NESTING_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "queries and views nest at most {NESTING_MAX} deep"));
        }
        self.nesting += 1;
        let outer_ctes = self.ctes.len();
        let result =
            with_stack(|| query.with.as_ref().map_or(Ok(()), |with| self.with(with)).and_then(|()| work(self)));
        self.ctes.truncate(outer_ctes);
        self.nesting -= 1;
        result
    }

    pub(super) fn body(&mut self, body: &SetExpr, tail: Tail<'_>) -> Result<Query> {
        self.count_relation()?;
        let query = match body {
            SetExpr::Select(select) => return self.in_level(|binder| binder.select(select, tail)),
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let left = with_stack(|| self.body(left, Tail::default()))?;
                let right = with_stack(|| self.body(right, Tail::default()))?;
                self.set_operation(left, *op, is_all(*set_quantifier)?, right)?
            }
            SetExpr::Insert(statement)
            | SetExpr::Update(statement)
            | SetExpr::Delete(statement)
            | SetExpr::Merge(statement) => {
                // The statement itself is at depth 1, and those of its WITH clause at depth 2.
                if self.nesting > 1 + usize::from(self.is_in_cte()) || self.levels.len() > 1 || !tail.is_empty() {
                    return Err(Error::unsupported("a data-modifying statement below the top level"));
                }
                return self.statement(statement);
            }
            SetExpr::Table(_) => return Err(Error::unsupported("TABLE here")),
        };
        if tail.is_empty() { Ok(query) } else { self.in_level(|binder| binder.sort_and_limit(query, tail)) }
    }

    /// Applies a tail to a body other than SELECT, of which it sees only the outputs.
    fn sort_and_limit(&mut self, query: Query, tail: Tail<'_>) -> Result<Query> {
        refuse(&[(!tail.locks.is_empty(), "FOR UPDATE on VALUES, a set operation or a query in parentheses")])?;
        let Query { node, outputs } = self.as_columns(query);
        self.level().scope.attributes = outputs.iter().cloned().map(Rc::new).collect();
        self.level().clause = Clause::Plain("ORDER BY");
        let mut outputs = outputs;
        let mut order = self.order_by(tail.order, &mut outputs)?;
        let node = self.sort(node, &mut order);
        Ok(Query { node: self.limit(node, tail, &order)?, outputs })
    }

    /// Makes every output a plain column.
    pub(super) fn as_columns(&mut self, mut query: Query) -> Query {
        self.default_output_types(&mut query);
        let mut items = Vec::new();
        query.outputs.iter_mut().for_each(|output| self.materialize(&output.name, &mut output.expr, &mut items));
        Query { node: query.node.compute(items), outputs: query.outputs }
    }

    fn values(&mut self, values: &ast::Values) -> Result<Query> {
        let rows = values_rows(values)?
            .map(|row| self.in_clause(Clause::Plain("VALUES"), |binder| binder.expanded(row.iter())));
        let mut rows: Vec<Vec<Expr>> = rows.collect::<Result<_>>()?;
        if rows.windows(2).any(|pair| pair[0].len() != pair[1].len()) {
            return Err(err!(SYNTAX_ERROR, "VALUES lists must all be the same length"));
        }
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for number in 0..rows.first().map_or(0, Vec::len) {
            let data_type = self.unify("VALUES", rows.iter_mut().map(|row| &mut row[number]))?;
            let name = format!("column{}", number + 1);
            let column = self.new_column("", &name);
            columns.push(column);
            outputs.push(Attribute::new(&name, Expr::column(column, data_type)));
        }
        Ok(Query { node: Node::leaf(Step::Values { rows, columns }), outputs })
    }

    pub(super) fn set_operation(
        &mut self,
        mut left: Query,
        op: SetOperator,
        all: bool,
        mut right: Query,
    ) -> Result<Query> {
        if left.outputs.len() != right.outputs.len() {
            return Err(err!(SYNTAX_ERROR, "each {op} query must have the same number of columns"));
        }
        for (left, right) in left.outputs.iter_mut().zip(&mut right.outputs) {
            left.expr.data_type = self.unify(&op.to_string(), [&mut left.expr, &mut right.expr])?;
            if !all || op != SetOperator::Union {
                self.require_comparable(&mut left.expr, "equality")?;
            }
        }
        let (columns, outputs) = self.fresh_columns("", &left.outputs);
        let step = match op {
            SetOperator::Union => Step::Append(columns),
            SetOperator::Intersect => Step::Match { keep_matches: true, all, columns },
            SetOperator::Except => Step::Match { keep_matches: false, all, columns },
            SetOperator::Minus => return Err(Error::unsupported("MINUS")),
        };
        let mut node = Node { kind: NodeKind::Step(step), inputs: vec![self.project(left), self.project(right)] };
        if op == SetOperator::Union && !all {
            node = node.then(Step::Distinct(outputs.iter().map(|output| output.expr.clone()).collect()));
        }
        Ok(Query { node, outputs })
    }

    /// New columns with the names and types of `like`.
    pub(super) fn fresh_columns(&mut self, relation: &str, like: &[Attribute]) -> (Vec<ColumnRef>, Vec<Attribute>) {
        let fresh = |model: &Attribute| {
            let column = self.new_column(relation, &model.name);
            if let Some(fields) = self.fields_of(&model.expr) {
                self.record_fields.insert(column, fields);
            }
            (column, Attribute::new(&model.name, Expr::column(column, model.expr.data_type)))
        };
        like.iter().map(fresh).unzip()
    }

    /// An ORDER BY that sees only input columns, as in an aggregate or a window.
    pub(super) fn sort_keys(&mut self, order: &[ast::OrderByExpr]) -> Result<Vec<SortKey>> {
        let key = |item: &ast::OrderByExpr| {
            let mut expr = self.expression(&item.expr)?;
            self.require_comparable(&mut expr, "ordering")?;
            Ok(SortKey { expr, order: key_order(item)? })
        };
        order.iter().map(key).collect()
    }

    /// An ORDER BY in which a name or a number means an output first.
    pub(super) fn order_by(&mut self, order: &[ast::OrderByExpr], outputs: &mut [Attribute]) -> Result<Vec<SortKey>> {
        let key = |item: &ast::OrderByExpr| {
            let mut expr = self.output_or_expression(&item.expr, outputs, "ORDER BY")?;
            self.require_comparable(&mut expr, "ordering")?;
            Ok(SortKey { expr, order: key_order(item)? })
        };
        order.iter().map(key).collect()
    }

    pub(super) fn output_or_expression(
        &mut self,
        syntax: &Syntax,
        outputs: &mut [Attribute],
        clause: &str,
    ) -> Result<Expr> {
        let Some(number) = find_output(syntax, outputs, clause)? else { return self.expression(syntax) };
        self.default_type(&mut outputs[number].expr);
        self.copy(&outputs[number].expr)
    }

    pub(super) fn sort(&mut self, node: Node, order: &mut [SortKey]) -> Node {
        let mut items: Vec<Definition> = Vec::new();
        order
            .iter_mut()
            .filter(|key| key.expr.is_volatile())
            .for_each(|key| self.materialize("", &mut key.expr, &mut items));
        if order.is_empty() { node } else { node.compute(items).then(Step::Sort(order.to_vec())) }
    }

    pub(super) fn limit(&mut self, node: Node, tail: Tail<'_>, order: &[SortKey]) -> Result<Node> {
        let one = Syntax::value(ast::Value::Number("1".into(), false));
        let (mut count, offset) = match tail.limit {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(Error::unsupported(other.to_string().trim())),
        };
        let mut ties = Vec::new();
        if let Some(ast::Fetch { with_ties, percent, quantity }) = tail.fetch {
            refuse(&[(*percent, "FETCH PERCENT"), (count.is_some(), "LIMIT together with FETCH")])?;
            if *with_ties && order.is_empty() {
                return Err(err!(SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause"));
            }
            if *with_ties && tail.locks.iter().any(|lock| lock.nonblock == Some(ast::NonBlock::SkipLocked)) {
                return Err(err!(SYNTAX_ERROR, "SKIP LOCKED and WITH TIES options cannot be used together"));
            }
            count = Some(quantity.as_ref().unwrap_or(&one));
            ties.extend(order.iter().filter(|_| *with_ties).map(|key| key.expr.clone()));
        }
        if count.is_none() && offset.is_none() {
            return Ok(node);
        }
        let (count, offset) = (self.row_count(count, "LIMIT")?, self.row_count(offset, "OFFSET")?);
        if !ties.is_empty() && count.as_ref().and_then(Expr::as_constant).is_some_and(Value::is_null) {
            return Err(err!(
                INVALID_ROW_COUNT_IN_LIMIT,
                "row count cannot be null in FETCH FIRST ... WITH TIES clause"
            ));
        }
        Ok(node.then(Step::Limit { count, offset, ties }))
    }

    fn row_count(&mut self, syntax: Option<&Syntax>, clause: &'static str) -> Result<Option<Expr>> {
        let Some(syntax) = syntax else { return Ok(None) };
        let count = self.in_scope(Scope::default(), |binder| {
            binder.in_clause(Clause::Plain(clause), |binder| binder.expression(syntax))
        })?;
        self.require(count, DataType::INT8, clause).map(Some)
    }

    /// Every strength takes the one kind of row lock that there is. FOR UPDATE alone holds off new children too.
    pub(super) fn lock(&mut self, mut node: Node, clauses: &[ast::LockClause]) -> Result<Node> {
        for ast::LockClause { lock_type, of, nonblock } in clauses {
            let mode = match nonblock {
                None => LockMode::Wait,
                Some(ast::NonBlock::Nowait) => LockMode::NoWait,
                Some(ast::NonBlock::SkipLocked) => LockMode::SkipLocked,
            };
            let relations = match of {
                Some(name) => vec![self.find_relation(&name_parts(name)).at(position_of_name(name))?.clone()],
                None => self.level().scope.relations.clone(),
            };
            for relation in relations {
                let Some((table, columns)) = relation.table else {
                    let reads_table = !relation.is_call && reads_table_of(&node, relation.witness);
                    refuse(&[(reads_table, "FOR UPDATE through a view or subquery")])?;
                    refuse(&[(of.is_some() && relation.oid.is_none(), "FOR UPDATE OF what is not a table")])?;
                    continue;
                };
                refuse(&[(relation.is_nullable, "FOR UPDATE on the nullable side of an outer join")])?;
                table.require_writable()?;
                self.context.catalog.check_any_column(self.user(), table.id, Privilege::Update)?;
                if self.context.catalog.is_bound_by_policies(self.role, table.id) {
                    let row = TableRow { table: &table, columns: &columns, role: self.role };
                    wrap_scan(&mut node, relation.witness, |scan| self.filter_rows(scan, row, &[Privilege::Update]))?;
                }
                let value = |id| Expr::column(columns[table.position(id)], table.column(id).data_type);
                let key = table.key.iter().map(|part| value(part.column)).collect();
                let paths = if *lock_type == ast::LockType::Update { self.referred_keys(&table) } else { Vec::new() };
                let referred =
                    paths.into_iter().map(|(path, columns)| (path, columns.into_iter().map(value).collect()));
                let referred = referred.collect();
                if mode == LockMode::Wait {
                    mark_for_update(&mut node, relation.witness);
                }
                node = node.then(Step::Lock(RowLock { table, key, mode, referred }));
                self.writes = true;
            }
        }
        Ok(node)
    }

    /// The table's keys whose new children FOR UPDATE waits for, with their columns.
    ///
    /// In PostgreSQL a deferred child leaves its parent alone until the commit, so two transactions may each add one and
    /// then lock the parent. Here it pins the parent at once, and those two would wait for each other.
    fn referred_keys(&self, table: &Arc<Table>) -> Vec<(Arc<KeyPath>, Vec<ColumnId>)> {
        let mut by_columns = BTreeMap::<_, Vec<_>>::new();
        for reference in self.context.catalog.references_to(table) {
            by_columns.entry(BTreeSet::from_iter(&reference.key.parent_columns)).or_default().push(reference);
        }
        let immediate = by_columns.values().filter(|all| all.iter().all(|it| !it.constraint.initially_deferred));
        let keys = immediate.map(|all| all[0].key);
        keys.filter_map(|key| Some((Arc::new(path_to_parent(table, key)?), key.parent_columns.clone()))).collect()
    }
}

/// Whether a stored table lies under the step that makes `column`.
fn reads_table_of(node: &Node, column: ColumnRef) -> bool {
    let makes_it = |node: &&Node| matches!(&node.kind, NodeKind::Step(step) if step.own_columns().contains(&column));
    node.descendants().filter(makes_it).flat_map(Node::descendants).any(|node| matches!(node.kind, NodeKind::Table(_)))
}

pub fn mark_for_update(node: &mut Node, column: ColumnRef) {
    let mut unvisited = vec![node];
    while let Some(node) = unvisited.pop() {
        if let NodeKind::Table(read) = &mut node.kind {
            read.for_update |= read.columns.contains(&column);
        }
        unvisited.extend(&mut node.inputs);
    }
}

pub fn is_all(quantifier: SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        other => Err(Error::unsupported(other)),
    }
}

/// The rows of VALUES, which are all of one length.
pub fn values_rows(values: &ast::Values) -> Result<impl Iterator<Item = &Vec<Syntax>>> {
    let ast::Values { explicit_row, value_keyword, rows } = values;
    refuse(&[(*explicit_row, "VALUES ROW"), (*value_keyword, "VALUE")])?;
    match rows.windows(2).find(|pair| pair[0].content.len() != pair[1].content.len()) {
        Some(pair) => Err(err!(SYNTAX_ERROR, "VALUES lists must all be the same length")
            .at(position_of(pair[1].opening_token.0.span))),
        None => Ok(rows.iter().map(|row| &row.content)),
    }
}

/// The output that a bare name or number stands for.
pub fn find_output(syntax: &Syntax, outputs: &[Attribute], clause: &str) -> Result<Option<usize>> {
    match syntax {
        Syntax::Identifier(ast::Ident { value: name, span, .. }) => {
            let first = outputs.iter().position(|output| output.name == *name);
            let is_rival =
                |other: &Attribute| other.name == *name && first.is_some_and(|first| outputs[first].expr != other.expr);
            if outputs.iter().any(is_rival) {
                return Err(err!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous").at(position_of(*span)));
            }
            Ok(first)
        }
        Syntax::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) => {
            let number = digits.parse::<usize>().ok().filter(|number| (1..=outputs.len()).contains(number));
            let missing = || err!(INVALID_COLUMN_REFERENCE, "{clause} position {digits} is not in select list");
            Ok(Some(number.ok_or_else(missing).at(position_of(*span))? - 1))
        }
        _ => Ok(None),
    }
}

fn key_order(item: &ast::OrderByExpr) -> Result<KeyOrder> {
    let ast::OrderByExpr { expr: _, options: ast::OrderByOptions { sort, nulls_first }, with_fill } = item;
    refuse(&[(with_fill.is_some(), "WITH FILL")])?;
    let descending = match sort {
        None | Some(ast::OrderBySort::Asc) => false,
        Some(ast::OrderBySort::Desc) => true,
        Some(ast::OrderBySort::Using(operator)) => match name_parts(operator).last() {
            Some(&"<") => false,
            Some(&">") => true,
            _ => return Err(err!(WRONG_OBJECT_TYPE, "operator {operator} is not a valid ordering operator")),
        },
    };
    Ok(KeyOrder { descending, nulls_first: nulls_first.unwrap_or(descending) })
}
