//! Users' types and collations in stored SQL.
//!
//! Stored text names such a type with its schema, and every literal of one is in a cast, as in `'sad'::public.mood`.
//! So the text shows all the types that it needs, and can be rewritten when a type, a label or an attribute changes.

use super::printing::{each_expression, identifier};
use crate::collation;
use crate::parse::walk::{Part, WalkEvent, walk};
use crate::parse::{TypeName, find_type, parse_data_type, resolve_type};
use henge_base::{Oid, Result};
use henge_catalog::{Catalog, Collation, NameScope};
use henge_value::{Base, DataType, UserTypes, Value};
use sqlparser::ast::{self, ArrayElemTypeDef, Expr, TableFactor, VisitMut};
use std::ops::ControlFlow;

/// Finds in `known` the types that a tree names, and writes them and their literals as `wanted` has them.
pub fn respell_types(tree: &mut impl VisitMut, known: &Catalog, scope: NameScope, wanted: &Catalog) -> Vec<DataType> {
    let mut found = Vec::new();
    let mut respell = |name: &mut TypeName, literal: Option<&mut ast::ValueWithSpan>| {
        let Ok(data_type) = find_type(name, known, scope) else { return };
        let Some((id, is_array)) = data_type.user_type() else { return };
        found.push(data_type);
        let Some(object) = wanted.object(id) else { return };

        let parts = vec![identifier(wanted.schema_name(object.parent())), identifier(object.name())];
        *name = TypeName::Custom(parts.into(), Vec::new());
        if is_array {
            *name = TypeName::Array(ArrayElemTypeDef::SquareBracket(Box::new(name.clone()), None));
        }

        // A literal that was rewritten earlier in this statement does not parse, or is rewritten to itself.
        if let Some(ast::Value::SingleQuotedString(text)) = literal.map(|literal| &mut literal.value)
            && !known.same_type(wanted, data_type)
            && let Ok(value) = Value::parse_text(text, data_type, known)
            && let Ok(value) = reshape(&value, data_type, known, wanted)
        {
            *text = value.to_text(data_type, wanted);
        }
    };

    walk(tree, |event| {
        match event {
            WalkEvent::Enter(Part::Expr(Expr::Cast { expr, data_type, .. }))
                if resolve_type(data_type) == Ok(DataType::REGTYPE) =>
            {
                if let Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) = &mut **expr
                    && let Ok(mut name) = parse_data_type(text)
                    && find_type(&name, known, scope).is_ok_and(|named| named.user_type().is_some())
                {
                    respell(&mut name, None);
                    *text = name.to_string();
                }
            }
            WalkEvent::Enter(Part::Expr(Expr::Cast { expr, data_type, .. })) => {
                respell(data_type, if let Expr::Value(literal) = &mut **expr { Some(literal) } else { None });
            }
            WalkEvent::Enter(Part::Expr(Expr::TypedString(typed))) => {
                respell(&mut typed.data_type, Some(&mut typed.value))
            }
            WalkEvent::Enter(Part::Table(
                TableFactor::Table { alias: Some(alias), .. } | TableFactor::Function { alias: Some(alias), .. },
            )) => alias.columns.iter_mut().filter_map(|it| it.data_type.as_mut()).for_each(|name| respell(name, None)),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    found
}

/// A value with the attributes that its composite types have `now`. New ones are NULL, and retyped ones go by their text.
pub fn reshape(value: &Value, data_type: DataType, before: &Catalog, now: &Catalog) -> Result<Value> {
    match (value, data_type.base) {
        (Value::Array(array), Base::Composite(_)) => {
            let element_type = data_type.element().unwrap_or(data_type);
            array.try_map(|element| reshape(element, element_type, before, now)).map(Value::from)
        }
        (Value::Record(record), Base::Composite(id)) => {
            let [old, new] = [before, now].map(|catalog| catalog.attributes_of(id).unwrap_or_default());
            let values = new.iter().map(|(number, _, field_type)| {
                match old.iter().zip(&record.values).find(|((other, ..), value)| other == number && !value.is_null()) {
                    None => Ok(Value::Null),
                    Some(((.., own), value)) if own == field_type => reshape(value, *field_type, before, now),
                    Some(((.., own), value)) => Value::parse_text(&value.to_text(*own, before), *field_type, now),
                }
            });
            Ok(Value::record(now.fields(id).unwrap_or_default(), values.collect::<Result<_>>()?))
        }
        (Value::Record(record), Base::Record) => {
            let fields = record.values.iter().zip(&*record.fields);
            let values = fields.map(|(value, (_, field_type))| reshape(value, *field_type, before, now));
            Ok(Value::record(record.fields.clone(), values.collect::<Result<_>>()?))
        }
        _ => Ok(value.clone()),
    }
}

/// Whether the text may name one of these objects of the catalog. It spares the parsing of most.
pub fn may_name_any(text: &str, ids: &[Oid], catalog: &Catalog) -> bool {
    // Quotes are doubled in names and in strings, so only what lies between them is sure to appear.
    let is_named = |name: &str| name.split(['"', '\'']).all(|piece| text.contains(piece));
    ids.iter().filter_map(|id| catalog.object(*id)).any(|object| is_named(object.name()))
}

/// Finds in `known` the users' collations that a tree names, and gives each the full name that it has in `wanted`.
pub fn respell_collations(tree: &mut impl VisitMut, known: &Catalog, scope: NameScope, wanted: &Catalog) -> Vec<Oid> {
    let mut found = Vec::new();
    each_expression(tree, |expression| {
        let Expr::Collate { collation: name, .. } = expression else { return };
        let Ok(Collation { id, .. }) = collation::find(name, known, scope) else { return };
        found.push(*id);
        if let Some(own) = wanted.collations(scope.database).iter().find(|own| own.id == *id) {
            *name = vec![identifier(wanted.schema_name(own.schema)), identifier(&own.name)].into();
        }
    });
    found
}
