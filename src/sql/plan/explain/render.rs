//! Expressions as text, for EXPLAIN.

use crate::stack::with_stack;
use crate::tree::{ColumnRef, Expr, Op, SortKey, SubqueryKind, Test};
use henge_catalog::Catalog;
use henge_value::{TextContext, Utc};

pub struct Renderer<'a> {
    /// The relation and name of each column.
    pub labels: &'a [(String, String)],
    pub hides_constants: bool,
    /// For the names of users' types and of their labels.
    pub catalog: Option<&'a Catalog>,
}

impl Renderer<'_> {
    pub fn list<'e>(&self, all: impl IntoIterator<Item = &'e Expr>, separator: &str) -> String {
        all.into_iter().map(|expr| self.operand(expr, separator == ", ")).collect::<Vec<_>>().join(separator)
    }

    /// Conditions that must all hold.
    pub fn conditions(&self, all: &[Expr]) -> String {
        let term = |expr: &Expr| self.operand(expr, all.len() == 1 || expr.op != Op::Or);
        all.iter().map(term).collect::<Vec<_>>().join(" AND ")
    }

    pub fn order(&self, keys: &[SortKey]) -> String {
        let key = |SortKey { expr, order }: &SortKey| {
            let nulls = match (order.descending, order.nulls_first) {
                (false, true) => " NULLS FIRST",
                (true, false) => " NULLS LAST",
                _ => "",
            };
            format!("{}{}{nulls}", self.expression(expr), if order.descending { " DESC" } else { "" })
        };
        keys.iter().map(key).collect::<Vec<_>>().join(", ")
    }

    pub fn column(&self, column: ColumnRef) -> String {
        match &self.labels[column.0] {
            (relation, name) if relation.is_empty() => name.clone(),
            (relation, name) => format!("{relation}.{name}"),
        }
    }

    /// In parentheses if it has operators of its own, unless it `stands_alone`.
    fn operand(&self, expr: &Expr, stands_alone: bool) -> String {
        let is_infix = match &expr.op {
            Op::Once(_) | Op::Common(_) | Op::Sorted => return self.operand(&expr.arguments[0], stands_alone),
            Op::Function(function) => is_symbol(function.name),
            Op::Compare(_) | Op::And | Op::Or | Op::Not | Op::IsNull | Op::IsNotNull | Op::IsDistinct => true,
            Op::Quantified { .. } | Op::In { .. } => true,
            _ => false,
        };
        let text = with_stack(|| self.expression(expr));
        if is_infix && !stands_alone { format!("({text})") } else { text }
    }

    pub fn expression(&self, expr: &Expr) -> String {
        let arguments = &expr.arguments;
        let operand = |number: usize| self.operand(&arguments[number], false);
        let infix = |symbol: &str| self.list(arguments, &format!(" {symbol} "));
        let call = |name: &str| format!("{name}({})", self.list(arguments, ", "));
        if let Some((_, rule)) = expr.as_key() {
            return format!("{} COLLATE \"{rule}\"", operand(0));
        }
        match &expr.op {
            Op::Constant(_) if self.hides_constants => "?".into(),
            Op::Array if self.hides_constants && arguments.iter().all(|item| item.as_constant().is_some()) => {
                "?".into()
            }
            Op::Constant(value) => {
                value.to_literal(expr.data_type, self.catalog.map_or(&Utc as &dyn TextContext, |it| it))
            }
            Op::Parameter(number) => format!("${}", number + 1),
            Op::Column(column) | Op::Field(_, column) | Op::Outer(_, column) => self.column(*column),
            Op::Once(_) | Op::Common(_) | Op::Sorted => self.expression(&arguments[0]),
            Op::Function(function) if !is_symbol(function.name) => call(function.label()),
            Op::Function(function) if arguments.len() == 1 => format!("{}{}", function.name, operand(0)),
            Op::Function(function) => infix(function.name),
            Op::Cast(cast) => format!(
                "{}::{}",
                operand(0),
                self.catalog.map_or(cast.to.to_string(), |it| it.type_name(cast.to, None))
            ),
            Op::Compare(comparison) => infix(comparison.symbol()),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not => format!("NOT {}", operand(0)),
            Op::IsNull => format!("{} IS NULL", operand(0)),
            Op::IsNotNull => format!("{} IS NOT NULL", operand(0)),
            Op::IsDistinct => infix("IS DISTINCT FROM"),
            Op::Case | Op::Switch => call("CASE"),
            Op::Narrow { .. } => format!("{} as {}", operand(0), expr.data_type),
            Op::Coalesce => call("COALESCE"),
            Op::NullIf => call("NULLIF"),
            Op::Extreme(ordering) => call(if ordering.is_gt() { "GREATEST" } else { "LEAST" }),
            Op::Array | Op::Stack => format!("ARRAY[{}]", self.list(arguments, ", ")),
            Op::Row(_) => call("ROW"),
            Op::RecordField(number) => format!("({}).f{}", operand(0), number + 1),
            Op::Subscript => format!("{}[{}]", operand(0), self.list(&arguments[1..], "][")),
            Op::Slice(_) => format!("{}[{}]", operand(0), self.list(&arguments[1..], ":")),
            Op::In { .. } => format!("{} = ANY ({})", operand(0), operand(1)),
            Op::Quantified { test, all } => {
                let symbol = match test {
                    Test::Values(comparison) | Test::Rows(comparison) => comparison.symbol(),
                    Test::Function(function) => function.name,
                };
                format!("{} {symbol} {} ({})", operand(0), if *all { "ALL" } else { "ANY" }, operand(1))
            }
            Op::Subquery { id, kind: SubqueryKind::Exists, .. } => format!("EXISTS Subquery {}", id + 1),
            Op::Subquery { id, .. } => format!("Subquery {}", id + 1),
        }
    }
}

fn is_symbol(name: &str) -> bool {
    !name.starts_with(char::is_alphabetic)
}
