//! Collations. Text sorts by its bytes, so only those that do the same can be honoured.

use super::dialect::is_word;
use super::name_parts;
use henge_base::{Error, Result};
use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::{Token, TokenWithSpan};

const BYTE_ORDERS: [&str; 6] = ["default", "C", "POSIX", "ucs_basic", "C.utf8", "C.UTF-8"];

pub fn require_byte_order(collation: &ObjectName) -> Result<()> {
    match name_parts(collation).pop().unwrap_or_default() {
        name if BYTE_ORDERS.contains(&name) => Ok(()),
        name => Err(Error::unsupported(format_args!("collation \"{name}\"")).with_hint("Text sorts by its bytes.")),
    }
}

/// The length of the COLLATE clause at `index`, if it asks for byte order after `ALTER COLUMN ... TYPE`, where
/// sqlparser expects none.
pub fn needless_clause(tokens: &[TokenWithSpan], index: usize) -> Option<usize> {
    const TYPE_TOKENS_MAX: usize = 16;
    let length = if is_word(&tokens.get(index + 1)?.token, "pg_catalog") { 4 } else { 2 };
    let Token::Word(name) = &tokens.get(index + length - 1)?.token else { return None };

    let earlier = tokens[..index].iter().rev().take(TYPE_TOKENS_MAX).map(|it| &it.token);
    let mut clause =
        earlier.take_while(|token| ["using", "add", "default", "check"].iter().all(|it| !is_word(token, it)));
    let follows_type = clause.any(|token| is_word(token, "type")) && clause.any(|token| is_word(token, "alter"));
    let alters_table = is_word(&tokens[0].token, "alter") && is_word(&tokens[1].token, "table");
    (alters_table && follows_type && BYTE_ORDERS.contains(&name.value.as_str())).then_some(length)
}
