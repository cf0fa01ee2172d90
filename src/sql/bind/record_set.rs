//! `jsonb_to_record` and its kin, whose columns the query declares. Each column is read from one member.

use super::from::Source;
use super::scope::Attribute;
use super::{Binder, Query};
use crate::functions::{Cast, Coercion, Volatility, from_json};
use crate::tree::{Expr, Fields, Node, Op, Step};
use henge_base::{Result, err};
use henge_value::{DataType, Value};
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

    /// The columns that an alias declares for a function which returns records. `None` if it declares none.
    pub(super) fn declared_fields(&mut self, alias: Option<&ast::TableAlias>) -> Result<Option<Fields>> {
        let Some(alias) = alias.filter(|alias| alias.columns.iter().any(|it| it.data_type.is_some())) else {
            return Ok(None);
        };
        let mut fields = Vec::new();
        for ast::TableAliasColumnDef { name, data_type } in &alias.columns {
            let data_type =
                data_type.as_ref().ok_or_else(|| err!(SYNTAX_ERROR, "column \"{}\" needs a type", name.value))?;
            fields.push((name.value.clone(), self.named_type(data_type)?));
        }
        Ok(Some(fields.into()))
    }

    /// The fields of a record, which must prove to be the declared ones.
    pub(super) fn as_declared(&mut self, record: Expr, fields: Fields) -> Result<Vec<Attribute>> {
        if record.data_type != DataType::RECORD {
            return Err(err!(
                SYNTAX_ERROR,
                "a column definition list is only allowed for functions returning \"record\""
            ));
        }
        let wanted = fields.clone();
        let check = Cast::custom(DataType::RECORD, DataType::RECORD, Volatility::Immutable, move |value, _| {
            let Value::Record(found) = &value else { return Ok(value) };
            if found.fields.len() != wanted.len()
                || found.fields.iter().zip(&*wanted).any(|(own, its)| !own.1.same_as(its.1))
            {
                return Err(err!(DATATYPE_MISMATCH, "function return row and query-specified return row do not match"));
            }
            Ok(value)
        });
        let record = Expr::new(Op::Cast(check), vec![record], DataType::RECORD);
        let field = |(place, (name, data_type)): (usize, &(String, DataType))| {
            Ok(Attribute::new(name, Expr::new(Op::RecordField(place), vec![self.copy(&record)?], *data_type)))
        };
        fields.iter().enumerate().map(field).collect()
    }

    fn json_field(&mut self, object: &Expr, key: &str, to: DataType) -> Result<Expr> {
        let member = self.operator("->", vec![object.clone(), Expr::constant(key, DataType::TEXT)])?;
        let (from, base) = (member.data_type, to.without_domain());
        let read = Cast::custom(from, base, Volatility::Stable, move |member, context| match member {
            Value::Null => Ok(Value::Null),
            _ => from_json(&member.to_text(from, context), base, context),
        });
        self.conform(Expr::new(Op::Cast(read), vec![member], base), to)
    }
}
