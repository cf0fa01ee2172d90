//! The operator classes that an index's key may name.

use super::Editor;
use crate::parse::{QualifiedName, name_parts};
use henge_base::{Error, Result, err};
use henge_catalog::OperatorClass;
use henge_value::{Base, DataType};

/// What an index makes of a key that has parts, such as an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// It holds the whole value.
    Whole,
    /// It has an entry for each element of an array column.
    Elements,
    /// It has an entry for each term of any type that has them.
    Gin,
}

/// The type of the terms that the class finds in a value.
pub fn term_type(class: OperatorClass, value: DataType) -> Result<DataType> {
    match (class, value.scalar()) {
        (OperatorClass::Array, None) => value.element(),
        (OperatorClass::Jsonb | OperatorClass::JsonbPath, Some(Base::Jsonb)) => Some(DataType::INT8),
        (OperatorClass::TsVector, Some(Base::TsVector)) => Some(DataType::TEXT),
        (OperatorClass::Trigram, Some(Base::Text | Base::Varchar | Base::Citext)) => Some(DataType::TEXT),
        _ => None,
    }
    .ok_or_else(|| err!(DATATYPE_MISMATCH, "operator class \"{}\" does not accept data type {value}", class.name()))
}

/// Whether it is the name of a class that orders the type's values as they always are. Text sorts by its bytes
/// already, which is all that the pattern classes ask for.
fn is_plain_class(name: &str, data_type: DataType) -> bool {
    let family = name.strip_suffix("_pattern_ops").or(name.strip_suffix("_ops")).unwrap_or_default();
    family == data_type.base.info().name
        || matches!(
            (family, data_type.category()),
            ("text" | "varchar" | "bpchar", 'S') | ("array", 'A') | ("enum", 'E')
        )
}

impl Editor {
    /// The class whose terms the index holds for a key. `None` if it holds the value.
    pub fn operator_class(
        &self,
        named: Option<&QualifiedName>,
        data_type: DataType,
        method: Method,
    ) -> Result<Option<OperatorClass>> {
        let name = named.and_then(|name| name_parts(name).pop());
        let default = match data_type.scalar() {
            None => Some(OperatorClass::Array),
            Some(Base::Jsonb) => Some(OperatorClass::Jsonb),
            Some(Base::TsVector) => Some(OperatorClass::TsVector),
            Some(_) => None,
        };
        let is_gin = method == Method::Gin;
        let class = match name {
            Some("gin_trgm_ops" | "gist_trgm_ops") if is_gin => Some(OperatorClass::Trigram),
            Some("jsonb_path_ops") if is_gin => Some(OperatorClass::JsonbPath),
            Some(name) if !is_plain_class(name, data_type) => {
                return Err(Error::unsupported(format_args!("operator class {name} here")));
            }
            _ => default.filter(|_| is_gin),
        };

        if class == Some(OperatorClass::Trigram) && self.catalog.extension(self.scope().database, "pg_trgm").is_none() {
            let error = err!(UNDEFINED_OBJECT, "operator class \"{}\" does not exist", name.unwrap_or_default());
            return Err(error.with_hint("Run CREATE EXTENSION pg_trgm first."));
        }
        Ok(class)
    }
}
