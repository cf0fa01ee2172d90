//! The statements about views and materialized views.

use super::storage::{Parameter, parameter_names, parameters, skip_default_tablespace, with_parameters};
use crate::parse::words::{Parsed, Words};
use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub enum ViewDdl {
    Create(CreateView),
    CreateMaterialized { view: CreateView, with_data: bool },
    Refresh { name: ObjectName, concurrently: bool, with_data: bool },
    Alter { name: ObjectName, if_exists: bool, change: ViewChange },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: ObjectName,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<Ident>,
    /// WITH CHECK OPTION arrives as `check_option`.
    pub parameters: Vec<Parameter>,
    pub query: Box<Query>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewChange {
    Set(Vec<Parameter>),
    Reset(Vec<String>),
    RenameColumn { old: Ident, new: Ident },
}

pub fn with_data(parser: &mut Parser) -> bool {
    parser.eat_any(&["with data", "with no data"]) != Some("with no data")
}

pub fn view_statement(parser: &mut Parser) -> Parsed<Option<ViewDdl>> {
    let phrases = [
        "create view",
        "create or replace view",
        "create materialized view",
        "refresh materialized view",
        "alter view",
        "alter materialized view",
    ];
    Ok(Some(match parser.eat_any(&phrases) {
        None => return Ok(None),
        Some("alter view" | "alter materialized view") => return alteration(parser),
        Some("refresh materialized view") => {
            let (concurrently, name) = (parser.eat("concurrently"), parser.parse_object_name(false)?);
            ViewDdl::Refresh { name, concurrently, with_data: with_data(parser) }
        }
        Some("create materialized view") => {
            ViewDdl::CreateMaterialized { view: definition(parser, false)?, with_data: with_data(parser) }
        }
        Some(phrase) => {
            let mut view = definition(parser, phrase == "create or replace view")?;
            let levels = [
                ("with local check option", "local"),
                ("with cascaded check option", "cascaded"),
                ("with check option", "cascaded"),
            ];
            let option = |level: &str| Parameter { name: "check_option".to_owned(), value: level.to_owned() };
            view.parameters.extend(parser.choice(&levels).map(option));
            ViewDdl::Create(view)
        }
    }))
}

fn definition(parser: &mut Parser, or_replace: bool) -> Parsed<CreateView> {
    let (if_not_exists, name) = (parser.eat("if not exists"), parser.parse_object_name(false)?);
    let columns = parser.optional_column_list()?;
    parser.eat("using heap");
    let parameters = with_parameters(parser)?;
    skip_default_tablespace(parser);
    parser.require("as")?;
    Ok(CreateView { name, or_replace, if_not_exists, columns, parameters, query: parser.query()? })
}

/// `None` for a change that any relation can take.
fn alteration(parser: &mut Parser) -> Parsed<Option<ViewDdl>> {
    let (if_exists, name) = (parser.eat("if exists"), parser.parse_object_name(false)?);
    let change = if !parser.at("set schema") && parser.eat("set") {
        ViewChange::Set(parameters(parser)?)
    } else if parser.eat("reset") {
        ViewChange::Reset(parameter_names(parser)?)
    } else if !parser.at("rename to") && parser.eat_any(&["rename column", "rename"]).is_some() {
        let (old, new) = parser.renaming(|parser| Ok(parser.parse_identifier()?))?;
        ViewChange::RenameColumn { old, new }
    } else {
        return Ok(None);
    };
    Ok(Some(ViewDdl::Alter { name, if_exists, change }))
}
