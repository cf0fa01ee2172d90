//! Literals in stored SQL, which must go on meaning what they meant to the session that wrote them.
//!
//! A date or time is stored with its type and in full, with its offset from UTC, so `'2025-01-01'` and `'now'` stand
//! for one moment in every later session. A relation, as in `nextval('counter')`, is stored with its schema. The
//! literal is rewritten when the relation is renamed, and keeps the relation from being dropped.

use super::calls::{qualify_calls, respell_call_schemas};
use super::printing::each_expression;
use super::types::{respell_collations, respell_types};
use super::unrestricted_scope;
use crate::bind::Findings;
use crate::parse::walk::{Part, WalkEvent, walk};
use crate::parse::{name_parts, parse_expression, parse_name, position};
use henge_base::{Oid, Result};
use henge_catalog::{Catalog, NameScope};
use henge_value::DataType;
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, VisitMut};
use std::ops::ControlFlow;

/// Replaces the literals of a tree by what binding found them to mean.
pub fn pin_literals(tree: &mut impl VisitMut, findings: &Findings) {
    qualify_calls(tree, findings);
    let found = |literal: &ast::ValueWithSpan| findings.literals.get(&position(literal.span));
    // A new literal has no position, so it is not found again when the walk reaches it.
    let string = |text: &String| Box::new(Expr::value(ast::Value::SingleQuotedString(text.clone())));
    let cast = |expr, data_type| Expr::Cast { kind: ast::CastKind::DoubleColon, expr, data_type, format: None };

    walk(tree, |event| {
        let WalkEvent::Enter(Part::Expr(expression)) = event else { return ControlFlow::Continue(()) };
        match expression {
            Expr::Cast { expr: operand, .. } => {
                if let Expr::Value(literal) = &**operand
                    && let Some((text, _)) = found(literal)
                {
                    *operand = string(text);
                }
            }
            Expr::TypedString(typed) => {
                if let Some((text, _)) = found(&typed.value) {
                    *expression = cast(string(text), typed.data_type.clone());
                }
            }
            Expr::Value(literal) => {
                if let Some((text, data_type)) = found(literal) {
                    let name = vec![Ident::new(data_type)].into();
                    *expression = cast(string(text), ast::DataType::Custom(name, Vec::new()));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
}

fn is_regclass(data_type: &ast::DataType) -> bool {
    crate::parse::resolve_type(data_type) == Ok(DataType::REGCLASS)
}

/// The string that names a relation in `'name'::regclass`, or in a call such as `nextval('name')`.
fn relation_literal(expression: &mut Expr) -> Option<&mut String> {
    let operand = match expression {
        Expr::Cast { expr, data_type, .. } if is_regclass(data_type) => &mut **expr,
        Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
            if matches!(name_parts(name).last(), Some(&("nextval" | "currval" | "setval"))) =>
        {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = list.args.first_mut()? else { return None };
            match argument {
                // The cast is found on its own.
                Expr::Cast { data_type, .. } if is_regclass(data_type) => return None,
                Expr::Cast { expr, .. } => &mut **expr,
                other => other,
            }
        }
        _ => return None,
    };
    match operand {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(name), .. }) => Some(name),
        _ => None,
    }
}

/// Finds in `known` the relations that a tree's literals name, and gives each the full name that it has in `wanted`.
/// It does the same for the types that the tree names.
pub fn respell_relations(tree: &mut impl VisitMut, known: &Catalog, scope: NameScope, wanted: &Catalog) -> Vec<Oid> {
    respell_types(tree, known, scope, wanted);
    respell_collations(tree, known, scope, wanted);
    respell_call_schemas(tree, known, scope.database, wanted);
    let mut found = Vec::new();
    each_expression(tree, |expression| {
        let Some(name) = relation_literal(expression) else { return };
        let parts = parse_name(name).unwrap_or_default();
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let Ok(Some(relation)) = known.find_relation(scope, &parts) else { return };

        found.push(relation.id());
        if let Some(relation) = wanted.relation(relation.id()) {
            *name = wanted.qualified_name(relation.schema(), relation.name());
        }
    });
    found
}

/// The relations of `catalog` that the literals of one of the object's expressions name.
pub fn relations_named_in(text: &str, object: Oid, catalog: &Catalog) -> Result<Vec<Oid>> {
    if !may_name_relations(text) {
        return Ok(Vec::new());
    }
    Ok(respell_relations(&mut parse_expression(text)?, catalog, unrestricted_scope(catalog, object), catalog))
}

/// Spares the parsing of most expressions.
pub fn may_name_relations(text: &str) -> bool {
    text.contains("val(") || text.to_ascii_lowercase().contains("regclass")
}
