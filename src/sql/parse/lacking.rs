//! Names the PostgreSQL syntax that Henge lacks, so that it is not reported as the user's mistake.

use henge_base::Error;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Statements that are lacking as a whole, by their first words.
pub const STATEMENTS: &[&str] = &[
    "alter text search",
    "alter publication",
    "alter subscription",
    "alter system",
    "comment on policy",
    "create cast",
    "create event trigger",
    "create publication",
    "create subscription",
    "create tablespace",
    "create text search",
    "drop cast",
    "drop event trigger",
    "drop publication",
    "drop subscription",
    "drop tablespace",
    "drop text search",
];

/// A statement's first words, the tokens at which its parsing stops, and the name for them. `_` is any token, and `|`
/// parts alternatives.
const CLAUSES: &[(&str, &str, &str)] = &[
    ("", "xmlelement|xmlpi|xmlparse|xmlserialize ( _ _", "XML"),
    ("create table _ of", "of _", "a typed table"),
    ("alter table", "of _", "a typed table"),
    ("create", "inherits (", "INHERITS"),
    ("create", "partition by _", "table partitioning"),
    ("create", "as execute _", "CREATE TABLE AS EXECUTE"),
    ("create table", ") using _", "a table access method"),
    ("create|alter", "tablespace _", "TABLESPACE"),
    ("grant|revoke", "on language|tablespace _", "a privilege on that kind of object"),
];

fn begins_with(tokens: &[TokenWithSpan], pattern: &str) -> bool {
    let is = |token: &Token, expected: &str| match token {
        _ if expected == "_" => true,
        Token::Word(word) => word.quote_style.is_none() && word.value == expected,
        Token::LParen | Token::RParen | Token::LBracket | Token::Comma => token.to_string() == expected,
        _ => false,
    };
    let matches = |(index, choices): (usize, &str)| {
        tokens.get(index).is_some_and(|found| choices.split('|').any(|expected| is(&found.token, expected)))
    };
    pattern.split_whitespace().enumerate().all(matches)
}

/// Asked only once parsing has failed, at the token `stopped_at`, so it never refuses what Henge can run.
pub fn clause(tokens: &[TokenWithSpan], stopped_at: usize) -> Option<Error> {
    let (.., name) = CLAUSES.iter().find(|(statement, clause, _)| {
        let mut starts = stopped_at.saturating_sub(clause.matches(' ').count())..=stopped_at;
        begins_with(tokens, statement) && starts.any(|start| begins_with(&tokens[start..], clause))
    })?;
    Some(Error::unsupported(name).with_position(super::position(tokens[stopped_at].span)))
}
