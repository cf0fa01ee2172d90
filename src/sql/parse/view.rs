//! The clauses of views and materialized views that sqlparser lacks.

use super::statement::Ddl;
use super::words::{Parsed, Words};
use sqlparser::ast::{self, CreateTableOptions, Expr, Ident, ObjectName, SqlOption};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub enum ViewDdl {
    CreateMaterialized { view: Box<ast::CreateView>, with_data: bool },
    Refresh { name: ObjectName, concurrently: bool, with_data: bool },
    Alter { name: ObjectName, if_exists: bool, change: ViewChange },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewChange {
    Set(Vec<SqlOption>),
    Reset(Vec<Ident>),
    RenameColumn { old: Ident, new: Ident },
}

fn with_data(parser: &mut Parser) -> bool {
    parser.eat_any(&["with data", "with no data"]) != Some("with no data")
}

/// Reads what may follow the query. WITH CHECK OPTION arrives as the option `check_option`.
pub fn view_clauses(parser: &mut Parser, mut view: ast::CreateView) -> Ddl {
    if view.materialized {
        return Ddl::View(ViewDdl::CreateMaterialized { view: Box::new(view), with_data: with_data(parser) });
    }

    let phrases = ["with local check option", "with cascaded check option", "with check option"];
    if let Some(phrase) = parser.eat_any(&phrases) {
        let value = Expr::Identifier(Ident::new(if phrase == phrases[0] { "local" } else { "cascaded" }));
        let option = SqlOption::KeyValue { key: Ident::new("check_option").into(), value };
        match &mut view.options {
            CreateTableOptions::With(options) => options.push(option),
            CreateTableOptions::None => view.options = CreateTableOptions::With(vec![option]),
            // Another dialect's options, which are refused later.
            _ => {}
        }
    }
    Ddl::Standard(Box::new(ast::Statement::CreateView(view)))
}

/// Reads REFRESH, or an ALTER that only a view can take, or nothing.
pub fn view_statement(parser: &mut Parser) -> Parsed<Option<ViewDdl>> {
    if parser.eat("refresh materialized view") {
        let (concurrently, name) = (parser.eat("concurrently"), parser.parse_object_name(false)?);
        return Ok(Some(ViewDdl::Refresh { name, concurrently, with_data: with_data(parser) }));
    }

    let start = parser.index();
    if parser.eat_any(&["alter view", "alter materialized view"]).is_none() {
        return Ok(None);
    }
    let (if_exists, name) = (parser.eat("if exists"), parser.parse_object_name(false)?);
    let change = if parser.at("set") && !parser.at("set schema") {
        ViewChange::Set(parser.parse_options(Keyword::SET)?)
    } else if parser.eat("reset") {
        ViewChange::Reset(parser.column_list()?)
    } else if !parser.at("rename to") && parser.eat_any(&["rename column", "rename"]).is_some() {
        let old = parser.parse_identifier()?;
        parser.require("to")?;
        ViewChange::RenameColumn { old, new: parser.parse_identifier()? }
    } else {
        parser.rewind_to(start);
        return Ok(None);
    };
    Ok(Some(ViewDdl::Alter { name, if_exists, change }))
}
