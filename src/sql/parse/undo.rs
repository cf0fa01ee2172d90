//! The grammar of RESTORE, REVERT and ERASE.

use super::statement::{RestorePoint, Undo};
use super::words::{Parsed, Words};
use sqlparser::parser::Parser;

pub fn undo(parser: &mut Parser) -> Parsed<Undo> {
    if parser.eat("revert") {
        parser.require("transaction")?;
        return Ok(Undo::Revert { transaction: parser.expression()? });
    }
    let erases = parser.eat_any(&["erase", "restore"]) == Some("erase");
    parser.require("entity group")?;
    let (root, key) = (parser.parse_object_name(false)?, parser.enclosed_list(Parser::expression)?);
    if erases {
        return Ok(Undo::Erase { root, key });
    }
    let to = match parser.eat_any(&["to position", "to timestamp"]) {
        Some("to position") => RestorePoint::Position(parser.expression()?),
        Some(_) => RestorePoint::Timestamp(parser.expression()?),
        None => return parser.unexpected("TO POSITION or TO TIMESTAMP"),
    };
    Ok(Undo::Restore { root, key, to })
}
