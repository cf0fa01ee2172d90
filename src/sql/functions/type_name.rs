//! Types as the parser reports them.

use henge_base::Result;
use henge_value::DataType;
use sqlparser::ast::{self, ArrayElemTypeDef};

/// `serial` and its kin are not types: DDL looks for them first.
pub fn resolve_type(parsed: &ast::DataType) -> Result<DataType> {
    match parsed {
        ast::DataType::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            Ok(resolve_type(element)?.array())
        }
        // The parser has a variant for each vendor's spelling, and prints each as it was written.
        other => DataType::parse(&other.to_string()),
    }
}
