//! The statements about extensions.

use crate::parse::words::{Parsed, Words};
use henge_base::Error;
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub enum ExtensionStatement {
    Create { name: String, if_not_exists: bool, schema: Option<String>, version: Option<String> },
    Drop { names: Vec<String>, if_exists: bool, cascade: bool },
    Update { name: String, version: Option<String> },
    SetSchema { name: String, schema: String },
    Comment { name: String, text: Option<String> },
}

pub fn extension_statement(parser: &mut Parser) -> Parsed<Option<ExtensionStatement>> {
    let verbs = ["create extension", "drop extension", "alter extension", "comment on extension"];
    let Some(verb) = parser.eat_any(&verbs) else { return Ok(None) };
    Ok(Some(match verb {
        "create extension" => create(parser)?,
        "drop extension" => {
            let (if_exists, names) = (parser.eat("if exists"), parser.list(Parser::name)?);
            ExtensionStatement::Drop { names, if_exists, cascade: parser.cascades() }
        }
        "alter extension" => match (parser.name()?, parser.eat_any(&["update to", "update", "set schema"])) {
            (name, Some("update to")) => ExtensionStatement::Update { name, version: Some(version(parser)?) },
            (name, Some("update")) => ExtensionStatement::Update { name, version: None },
            (name, Some(_)) => ExtensionStatement::SetSchema { name, schema: parser.name()? },
            (_, None) => return Err(Error::unsupported("changing the members of an extension").into()),
        },
        _ => ExtensionStatement::Comment { name: parser.name()?, text: parser.comment()? },
    }))
}

fn create(parser: &mut Parser) -> Parsed<ExtensionStatement> {
    let (if_not_exists, name) = (parser.eat("if not exists"), parser.name()?);
    let (mut schema, mut wanted) = (None, None);
    parser.eat("with");
    while let Some(option) = parser.eat_any(&["schema", "version", "cascade"]) {
        match option {
            "schema" => schema = Some(parser.name()?),
            "version" => wanted = Some(version(parser)?),
            // No extension needs another.
            _ => {}
        }
    }
    Ok(ExtensionStatement::Create { name, if_not_exists, schema, version: wanted })
}

fn version(parser: &mut Parser) -> Parsed<String> {
    Ok(parser.parse_identifier()?.value)
}
