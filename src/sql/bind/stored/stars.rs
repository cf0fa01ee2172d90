//! Writing each `*` of stored SQL as the columns or fields that binding found it to stand for.

use super::calls::position_of;
use super::printing::identifier;
use crate::bind::{Findings, StarItem};
use crate::parse::position;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    AccessExpr, Expr, FunctionArg, FunctionArgExpr, ObjectName, SelectItem, SelectItemQualifiedWildcardKind,
};

/// A select list, or that of RETURNING.
pub fn spell_out_outputs(items: &mut Vec<SelectItem>, findings: &Findings) {
    use SelectItemQualifiedWildcardKind as Kind;
    let item = |expression| match expression {
        Expr::QualifiedWildcard(name, _) => SelectItem::QualifiedWildcard(Kind::ObjectName(name), Default::default()),
        column => SelectItem::UnnamedExpr(column),
    };
    replace_each(items, item, |written| {
        let (star, options) = match written {
            SelectItem::UnnamedExpr(expression) => return spelled(expression, findings),
            SelectItem::Wildcard(options) => (Expr::Wildcard(AttachedToken::empty()), options),
            SelectItem::QualifiedWildcard(Kind::ObjectName(name), options) => (all_of(name.clone()), options),
            SelectItem::QualifiedWildcard(Kind::Expr(row), options) => (row.clone(), options),
            _ => return None,
        };
        spelled_at(position(options.wildcard_token.0.span), &star, findings)
    });
}

/// Only the stars of `ROW(..)` are found. Elsewhere among arguments, one is a whole row.
pub fn spell_out_arguments(arguments: &mut Vec<FunctionArg>, findings: &Findings) {
    let argument = |expression| FunctionArg::Unnamed(FunctionArgExpr::Expr(expression));
    replace_each(arguments, argument, |written| match written {
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => spelled(&all_of(name.clone()), findings),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => spelled(expression, findings),
        _ => None,
    });
}

/// A row, or a list of VALUES.
pub fn spell_out_list(items: &mut Vec<Expr>, findings: &Findings) {
    replace_each(items, |expression| expression, |written| spelled(written, findings));
}

fn replace_each<T>(items: &mut Vec<T>, wrap: impl Fn(Expr) -> T, spell: impl Fn(&T) -> Option<Vec<Expr>>) {
    for item in std::mem::take(items) {
        match spell(&item) {
            Some(columns) => items.extend(columns.into_iter().map(&wrap)),
            None => items.push(item),
        }
    }
}

fn all_of(name: ObjectName) -> Expr {
    Expr::QualifiedWildcard(name, AttachedToken::empty())
}

/// What an expression stands for, if it is `name.*` or `(row).*`.
fn spelled(expression: &Expr, findings: &Findings) -> Option<Vec<Expr>> {
    match expression {
        Expr::QualifiedWildcard(name, _) => spelled_at(position_of(name), expression, findings),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let [chain @ .., AccessExpr::Dot(Expr::Identifier(last))] = &access_chain[..] else { return None };
            let star = Some(position(last.span)).filter(|star| findings.stars.contains_key(star))?;
            spelled_at(star, &Expr::CompoundFieldAccess { root: root.clone(), access_chain: chain.to_vec() }, findings)
        }
        _ => None,
    }
}

/// `row` is what stands before the star.
fn spelled_at(star: u32, row: &Expr, findings: &Findings) -> Option<Vec<Expr>> {
    let expression = |item: &StarItem| match (item, row) {
        (StarItem::Column(parts), _) if parts.len() == 1 => Expr::Identifier(identifier(&parts[0])),
        (StarItem::Column(parts), _) => Expr::CompoundIdentifier(parts.iter().map(|part| identifier(part)).collect()),
        (StarItem::AllOf(relation), _) => all_of(identifier(relation).into()),
        (StarItem::Field(name), Expr::QualifiedWildcard(variable, _)) => {
            let parts = variable.0.iter().filter_map(|part| part.as_ident()).map(|part| identifier(&part.value));
            Expr::CompoundIdentifier(parts.chain([identifier(name)]).collect())
        }
        (StarItem::Field(name), _) => {
            let access_chain = vec![AccessExpr::Dot(Expr::Identifier(identifier(name)))];
            Expr::CompoundFieldAccess { root: Box::new(row.clone()), access_chain }
        }
    };
    Some(findings.stars.get(&star)?.iter().map(expression).collect())
}
