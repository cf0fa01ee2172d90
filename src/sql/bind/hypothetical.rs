//! The hypothetical-set aggregates. Each gathers its group's sort keys, and places its arguments among them.

use super::Binder;
use super::access::anonymous_row;
use super::call::Call;
use super::scope::Clause;
use crate::functions::resolve_aggregate;
use crate::tree::{AggregateCall, Expr};
use henge_base::{Result, err};
use henge_value::{DataType, Value};

pub fn is_hypothetical(call: &Call<'_>) -> bool {
    !call.within_group.is_empty() && matches!(call.name.as_str(), "rank" | "dense_rank" | "percent_rank" | "cume_dist")
}

impl Binder<'_> {
    pub(super) fn hypothetical(&mut self, call: &Call<'_>) -> Result<Expr> {
        let mut further = self.arguments(&call.arguments)?;
        let (mut order, filter) = self.in_clause(Clause::Plain("aggregate function calls"), |binder| {
            let filter = call.filter.map(|filter| binder.boolean(filter, "FILTER")).transpose()?;
            Ok((binder.sort_keys(call.within_group)?, filter))
        })?;
        if call.distinct || !call.order.is_empty() {
            return Err(err!(SYNTAX_ERROR, "cannot use DISTINCT or a second ORDER BY with WITHIN GROUP"));
        }
        if further.len() != order.len() {
            return Err(err!(UNDEFINED_FUNCTION, "function {} needs an argument for each ordering column", call.name));
        }
        for (key, value) in order.iter_mut().zip(&mut further) {
            self.unify("WITHIN GROUP", [&mut key.expr, value])?;
        }

        let flags = order.iter().flat_map(|key| [key.order.descending, key.order.nulls_first]).map(Value::Bool);
        let flags = Expr::constant(Value::array(flags), DataType::BOOL.array());
        let function = resolve_aggregate("array_agg", &[DataType::RECORD])?;
        let arguments = vec![anonymous_row(order.into_iter().map(|key| key.expr).collect())];
        let gathering = AggregateCall { function, arguments, distinct: false, filter, order: Vec::new() };
        let rows = self.add_aggregate(&call.name, gathering)?;
        self.function(&format!("henge.{}", call.name), vec![rows, anonymous_row(further), flags])
    }
}
