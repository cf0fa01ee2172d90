//! `WHERE CURRENT OF`. A cursor's query gives the keys of its stored rows, and a later statement looks one of them up.

use super::access::anonymous_row;
use super::scope::Attribute;
use super::target::Target;
use super::{Binder, refuse};
use crate::functions::{Coercion, Function};
use crate::parse::ROW_SOURCES;
use crate::tree::{Comparison, Expr, Op};
use henge_base::Result;
use henge_value::DataType;
use sqlparser::ast::Ident;

impl Binder<'_> {
    /// A record with a record for each stored table in FROM: its id, and then its key. Rows that are not `plain` have none.
    pub(super) fn row_sources(&mut self, is_plain: bool) -> Attribute {
        let tables = self.level().scope.relations.iter().filter(|_| is_plain).filter_map(|it| it.table.as_ref());
        let sources = tables.map(|(table, columns)| {
            let positions = table.key.iter().map(|part| table.position(part.column));
            let key = positions.map(|at| Expr::column(columns[at], table.columns[at].data_type));
            anonymous_row([Expr::constant(table.id, DataType::OID)].into_iter().chain(key).collect())
        });
        Attribute::new(ROW_SOURCES, anonymous_row(sources.collect()))
    }

    /// The conditions under which `row`, of the target's table, is the one that the cursor is on.
    pub(super) fn at_cursor(&mut self, cursor: &Ident, target: &Target, row: &[Expr]) -> Result<Vec<Expr>> {
        let table = &target.table;
        refuse(&[(target.is_view() || self.context.catalog.view(table.id).is_some(), "WHERE CURRENT OF on a view")])?;

        // In a routine, the name may be that of a variable which holds the cursor's.
        let variable = self.variables.as_ref().and_then(|variables| {
            let (slot, _) = variables.names.find(&[&cursor.value], |_| false)?;
            Some(Expr::new(Op::Parameter(slot), Vec::new(), variables.shapes[slot].data_type))
        });
        let name = variable.unwrap_or_else(|| Expr::constant(&cursor.value, DataType::TEXT));
        let name = self.coerce(name, DataType::TEXT, Coercion::Assignment)?;

        let condition = |(place, own): (i64, &Expr)| {
            let arguments =
                vec![name.clone(), Expr::constant(table.id, DataType::OID), Expr::constant(place, DataType::INT4)];
            let current = Expr::new(Op::Function(Function::current_key(own.data_type)), arguments, own.data_type);
            Expr::compare(Comparison::Equal, own.clone(), current)
        };
        Ok((0..).zip(table.key.iter().map(|part| &row[table.position(part.column)])).map(condition).collect())
    }
}
