//! The names that PostgreSQL has for the functions behind its operators, such as `int4pl` and `texteq`.
//!
//! Such a name is the operands' types and then the operation. Users meet them in CREATE AGGREGATE, and old programs
//! call them.

use henge_value::DataType;

/// The longer of two names that begin alike comes first.
#[rustfmt::skip]
const OPERANDS: [(&str, DataType, DataType); 34] = [
    ("int24", DataType::INT2, DataType::INT4), ("int28", DataType::INT2, DataType::INT8),
    ("int42", DataType::INT4, DataType::INT2), ("int48", DataType::INT4, DataType::INT8),
    ("int82", DataType::INT8, DataType::INT2), ("int84", DataType::INT8, DataType::INT4),
    ("int2", DataType::INT2, DataType::INT2), ("int4", DataType::INT4, DataType::INT4),
    ("int8", DataType::INT8, DataType::INT8), ("float48", DataType::FLOAT4, DataType::FLOAT8),
    ("float84", DataType::FLOAT8, DataType::FLOAT4), ("float4", DataType::FLOAT4, DataType::FLOAT4),
    ("float8", DataType::FLOAT8, DataType::FLOAT8), ("numeric_", DataType::NUMERIC, DataType::NUMERIC),
    ("bool", DataType::BOOL, DataType::BOOL), ("text_", DataType::TEXT, DataType::TEXT),
    ("text", DataType::TEXT, DataType::TEXT), ("bpchar_", DataType::BPCHAR, DataType::BPCHAR),
    ("bpchar", DataType::BPCHAR, DataType::BPCHAR), ("name", DataType::NAME, DataType::NAME),
    ("bytea", DataType::BYTEA, DataType::BYTEA), ("oid", DataType::OID, DataType::OID),
    ("date_", DataType::DATE, DataType::DATE), ("time_", DataType::TIME, DataType::TIME),
    ("timetz_", DataType::TIMETZ, DataType::TIMETZ), ("timestamp_", DataType::TIMESTAMP, DataType::TIMESTAMP),
    ("timestamptz_", DataType::TIMESTAMPTZ, DataType::TIMESTAMPTZ), ("uuid_", DataType::UUID, DataType::UUID),
    ("interval_", DataType::INTERVAL, DataType::INTERVAL), ("network_", DataType::INET, DataType::INET),
    ("cash_", DataType::MONEY, DataType::MONEY), ("cash", DataType::MONEY, DataType::MONEY),
    ("jsonb_", DataType::JSONB, DataType::JSONB), ("char", DataType::CHAR, DataType::CHAR),
];

#[rustfmt::skip]
const OPERATIONS: [(&str, &str); 26] = [
    ("eq", "="), ("ne", "<>"), ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("pl", "+"), ("add", "+"),
    ("mi", "-"), ("sub", "-"), ("mul", "*"), ("div", "/"), ("mod", "%"), ("power", "^"), ("and", "&"), ("or", "|"),
    ("xor", "#"), ("cat", "||"), ("concat", "||"), ("like", "~~"), ("nlike", "!~~"), ("iclike", "~~*"),
    ("regexeq", "~"), ("regexne", "!~"), ("larger", "greatest"), ("smaller", "least"),
];

/// The operator, or else `greatest` or `least`, and the types of its operands.
pub fn operator_behind(name: &str) -> Option<(&'static str, [DataType; 2])> {
    let (operation, types) =
        OPERANDS.iter().find_map(|(start, left, right)| Some((name.strip_prefix(start)?, [*left, *right])))?;
    OPERATIONS.iter().find(|(known, _)| *known == operation).map(|(_, symbol)| (*symbol, types))
}
