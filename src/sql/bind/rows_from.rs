//! `ROWS FROM`: the results of several functions side by side, joined on their row numbers.

use super::from::Source;
use super::scope::{Attribute, Scope};
use super::{Binder, Query, check_depth};
use crate::tree::{Comparison, Expr, JoinKind, Node, Op, SortKey, Step};
use henge_base::{Error, Result};
use henge_value::{DataType, KeyOrder};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

impl Binder<'_> {
    pub(super) fn rows_from(
        &mut self,
        calls: &[FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        earlier: &Scope,
    ) -> Result<Source> {
        let (mut joined, mut outputs, mut title): (Option<(Node, Expr)>, _, _) = (None, Vec::new(), None);
        for call in calls {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(call))) = call else {
                return Err(Error::unsupported("anything but a plain call in ROWS FROM"));
            };
            self.count_relation()?;
            let arguments = if let FunctionArguments::List(list) = &call.args { &list.args[..] } else { &[] };
            let Source { node, scope } = self.call_source(&call.name, arguments, true, None, earlier)?;
            title = title.or(scope.relations.first().map(|relation| relation.name.clone()));
            outputs.extend(scope.attributes.iter().map(|attribute| Attribute::clone(attribute)));
            let number = outputs.pop().map_or(Expr::null(DataType::INT8), |ordinality| ordinality.expr);

            joined = Some(match joined {
                None => (node, number),
                Some((left, its_number)) => {
                    let on = vec![Expr::compare(Comparison::Equal, its_number.clone(), number.clone())];
                    (
                        left.join(JoinKind::Full, node, on),
                        check_depth(Expr::new(Op::Coalesce, vec![its_number, number], DataType::INT8))?,
                    )
                }
            });
        }

        let (node, number) = joined.ok_or_else(|| Error::unsupported("ROWS FROM without a call"))?;
        let node = node.then(Step::Sort(vec![SortKey { expr: number.clone(), order: KeyOrder::ASCENDING }]));
        outputs.extend(with_ordinality.then(|| Attribute::new("ordinality", number)));
        self.derived(Query { node, outputs }, &title.unwrap_or_default(), alias)
    }
}
