//! `jsonb_to_record` and its kin, whose columns the query declares. Each column is an ordinary extraction and cast.

use super::from::Source;
use super::scope::Attribute;
use super::{Binder, Query, refuse};
use crate::functions::Coercion;
use crate::tree::{Expr, Node, Op, Step};
use henge_base::{Result, err};
use henge_value::DataType;
use sqlparser::ast;

pub fn is_record_function(name: &str) -> bool {
    matches!(name, "json_to_record" | "jsonb_to_record" | "json_to_recordset" | "jsonb_to_recordset")
}

impl Binder<'_> {
    pub(super) fn record_source(
        &mut self,
        name: &str,
        arguments: Vec<Expr>,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Source> {
        let Ok([argument]) = <[Expr; 1]>::try_from(arguments) else {
            return Err(err!(UNDEFINED_FUNCTION, "function {name} takes one argument"));
        };
        let undeclared =
            || err!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"");
        let alias = alias.filter(|alias| !alias.columns.is_empty()).ok_or_else(undeclared)?;
        let (family, document_type) =
            if name.starts_with("jsonb") { ("jsonb", DataType::JSONB) } else { ("json", DataType::JSON) };
        let mut object = self.coerce(argument, document_type, Coercion::Implicit)?;
        let mut items = Vec::new();
        let node = if name.ends_with("set") {
            let (call, mut elements) = self.set_call(&format!("{family}_array_elements"), vec![object])?;
            object = elements.remove(0).expr;
            Node::unit().then(Step::Expand { calls: vec![call], ordinality: None })
        } else {
            self.materialize(name, &mut object, &mut items);
            Node::unit().compute(items)
        };
        let mut outputs = Vec::new();
        for column in &alias.columns {
            let to = self.named_type(column.data_type.as_ref().ok_or_else(undeclared)?)?;
            outputs.push(Attribute::new(&column.name.value, self.json_field(&object, &column.name.value, to)?));
        }
        self.derived(Query { node, outputs }, &alias.name.value, None)
    }

    fn json_field(&mut self, object: &Expr, key: &str, to: DataType) -> Result<Expr> {
        refuse(&[(to.is_array, "an array column in a record made from JSON")])?;
        let operands = vec![object.clone(), Expr::constant(key, DataType::TEXT)];
        let text = self.operator("->>", operands.clone())?;
        if to != DataType::JSON && to != DataType::JSONB {
            let value = self.coerce(text, to.without_typmod(), Coercion::Explicit)?;
            return self.coerce(value, to, Coercion::Assignment);
        }
        // A JSON null becomes SQL's NULL, here too.
        let document = self.operator("->", operands)?;
        let arms = vec![
            Expr::predicate(Op::IsNull, vec![text]),
            Expr::null(to),
            self.coerce(document, to, Coercion::Explicit)?,
        ];
        Ok(Expr::new(Op::Case, arms, to))
    }
}
