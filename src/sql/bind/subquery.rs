//! Subqueries in expressions.
//!
//! Each is kept apart from the tree that uses it, like a function whose parameters are the outer columns that it
//! names. The expression only calls it, so the planner can move and rewrite that without looking inside.

use super::access::anonymous_row;
use super::comparison::is_row;
use super::scope::Attribute;
use super::{Binder, Locate, Query};
use crate::functions::Coercion;
use crate::tree::{Comparison, Expr, Op, Subquery, SubqueryKind, Test};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast;

impl Binder<'_> {
    pub(super) fn subquery(&mut self, syntax: &ast::Query, kind: SubqueryKind) -> Result<Expr> {
        let mut query = self.query(syntax)?;
        self.default_output_types(&mut query);
        let data_type = match (kind, &query.outputs[..]) {
            (SubqueryKind::Exists, _) => DataType::BOOL,
            (SubqueryKind::Scalar, [only]) => only.expr.data_type,
            (_, [only]) => only.expr.data_type.array(),
            _ => return Err(err!(SYNTAX_ERROR, "subquery must return only one column")),
        };
        if kind == SubqueryKind::Exists {
            query.outputs.clear();
        }
        Ok(self.call_subquery(query, kind, data_type))
    }

    /// A subquery that gives at most one row, as a row constructor of its columns.
    pub(super) fn row_subquery(&mut self, syntax: &ast::Query) -> Result<Expr> {
        let mut query = self.query(syntax)?;
        self.default_output_types(&mut query);
        let types: Vec<DataType> = query.outputs.iter().map(|output| output.expr.data_type).collect();
        let record = self.call_subquery(as_records(query), SubqueryKind::Scalar, DataType::RECORD).into_common();
        let field = |(number, data_type)| Expr::new(Op::RecordField(number), vec![record.clone()], data_type);
        Ok(anonymous_row(types.into_iter().enumerate().map(field).collect()))
    }

    /// `value op ANY (subquery)`, or ALL.
    pub(super) fn quantified_subquery(
        &mut self,
        value: Expr,
        symbol: &str,
        syntax: &ast::Query,
        all: bool,
    ) -> Result<Expr> {
        let mut query = self.query(syntax)?;
        self.default_output_types(&mut query);
        let (position, rows) = (value.position, is_row(&value));
        let values = if rows { value.arguments } else { vec![value] };
        if values.len() != query.outputs.len() {
            let amount = if values.len() < query.outputs.len() { "many" } else { "few" };
            return Err(err!(SYNTAX_ERROR, "subquery has too {amount} columns").at(position));
        }
        let (mut operands, mut test) = (Vec::new(), Test::Values(Comparison::Equal));
        for (value, output) in values.into_iter().zip(&mut query.outputs) {
            let (value, field_test, wanted) = self.element_test(value, symbol, output.expr.data_type)?;
            self.coerce_in_place(&mut output.expr, wanted, Coercion::Implicit)?;
            operands.push(value);
            test = field_test;
        }
        if rows {
            let Test::Values(comparison) = test else {
                return Err(Error::unsupported(format_args!("the operator {symbol} between rows")));
            };
            (test, operands, query) = (Test::Rows(comparison), vec![anonymous_row(operands)], as_records(query));
        }
        let set_type = query.outputs[0].expr.data_type.array();
        operands.push(self.call_subquery(query, SubqueryKind::Set, set_type));
        Ok(match (Comparison::from_symbol(symbol), all) {
            (Some(Comparison::Equal), false) | (Some(Comparison::NotEqual), true) => {
                Expr::predicate(Op::In { rows }, operands).negated_if(all)
            }
            _ => Expr::predicate(Op::Quantified { test, all }, operands),
        })
    }

    fn call_subquery(&mut self, query: Query, kind: SubqueryKind, data_type: DataType) -> Expr {
        let (id, arguments) = self.register(query);
        let volatile = self.subqueries[id].root.is_volatile();
        Expr::new(Op::Subquery { id, kind, volatile }, arguments, data_type)
    }

    /// Sets a query apart. Returns its id, and the arguments to call it with.
    pub(super) fn register(&mut self, query: Query) -> (usize, Vec<Expr>) {
        let root = self.project(query);
        let parameters = root.free_columns();
        let mut arguments = std::collections::BTreeMap::new();
        for expr in root.descendants().flat_map(|node| node.expressions()) {
            expr.visit(&mut |part| {
                if let Some(column) = part.as_column().filter(|column| parameters.contains(column)) {
                    arguments.entry(column).or_insert_with(|| part.clone());
                }
            });
        }
        self.subqueries.push(Subquery { root, parameters: parameters.into_iter().collect(), inline: false });
        (self.subqueries.len() - 1, arguments.into_values().collect())
    }
}

fn as_records(query: Query) -> Query {
    let row = anonymous_row(query.outputs.into_iter().map(|output| output.expr).collect());
    Query { node: query.node, outputs: vec![Attribute::new("row", row)] }
}
