//! sqlparser's PostgreSQL dialect, corrected where it groups or spells things differently from PostgreSQL.

use super::tokens::word;
use super::walk::any_expression;
use henge_catalog::quote_identifier;
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use std::any::TypeId;

/// `(record).*` arrives as a field of this name, which no unquoted identifier can have.
pub const ALL_FIELDS: &str = "*";

const STOCK: PostgreSqlDialect = PostgreSqlDialect {};

#[derive(Debug)]
pub struct HengeDialect {
    /// In the catalog's text, `~` and the other prefix operators take only the term that follows them, and anything
    /// more stands in parentheses. Stored indexes were built on that reading, so it cannot change.
    pub reads_stored_text: bool,
}

macro_rules! as_stock {
    ($($flag:ident)*) => {$(
        fn $flag(&self) -> bool {
            STOCK.$flag()
        }
    )*};
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $method(&self, $($argument: $kind),*) -> $result {
            STOCK.$method($($argument),*)
        }
    )*};
}

impl Dialect for HengeDialect {
    as_stock! {
        supports_cte_materialization supports_unicode_string_literal supports_filter_during_aggregation
        supports_group_by_expr allow_extract_custom allow_extract_single_quotes supports_explain_with_utility_options
        supports_listen_notify supports_bitwise_shift_operators supports_tilde_like_match_operator
        supports_comparison_in_between_low_bound supports_named_fn_args_with_colon_operator
        supports_named_fn_args_with_expr_name supports_named_fn_args_with_assignment_operator
        supports_empty_projections supports_nested_comments supports_copy_from_stdin_data
        supports_string_escape_constant supports_numeric_literal_underscores supports_non_decimal_integer_literals
        supports_array_typedef_with_brackets supports_order_by_using_operator supports_set_names
        supports_left_associative_joins_without_parens supports_notnull_operator supports_interval_options
        supports_insert_table_alias supports_select_wildcard_with_alias supports_comma_separated_trim
        supports_aliased_function_args supports_table_inheritance_markers
    }

    as_stock! {
        dialect() -> TypeId;
        is_identifier_start(character: char) -> bool;
        is_identifier_part(character: char) -> bool;
        is_reserved_for_identifier(keyword: Keyword) -> bool;

        supports_string_literal_column_alias(explicit: bool) -> bool;
        supports_string_literal_table_alias(explicit: bool) -> bool;
        prec_value(precedence: Precedence) -> u8;
        is_interval_qualifier(keyword: Keyword) -> bool;
        is_custom_type_typed_string(first_keyword: Keyword, qualified: bool) -> bool;
    }

    /// It lets a name follow a WITH query, which is where SEARCH and CYCLE are folded to.
    fn supports_from_first_insert(&self) -> bool {
        true
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        match keyword {
            Keyword::FOR | Keyword::ON | Keyword::WINDOW => false,
            Keyword::VIEW | Keyword::CLUSTER | Keyword::EXPLAIN | Keyword::EXCLUDE | Keyword::VALUES => true,
            _ => STOCK.is_column_alias(keyword, parser),
        }
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        matches!(keyword, Keyword::CONNECT | Keyword::FORMAT | Keyword::GLOBAL | Keyword::PARTITION)
            || STOCK.is_table_alias(keyword, parser)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            Token::Word(Word { keyword: Keyword::OPERATOR, .. })
                if parser.peek_nth_token_ref(1).token == Token::LParen =>
            {
                Some(Ok(self.prec_value(Precedence::PgOther)))
            }
            Token::Word(Word { keyword: Keyword::SIMILAR, .. })
                if !is_word(&parser.peek_nth_token_ref(1).token, "to") =>
            {
                Some(Ok(self.prec_unknown()))
            }
            Token::Word(Word { keyword: Keyword::OPERATOR | Keyword::MATCH, .. }) => Some(Ok(self.prec_unknown())),
            _ => STOCK.get_next_precedence(parser),
        }
    }

    /// A sign binds tighter than `^` and AT TIME ZONE. The other prefix operators bind looser than arithmetic.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let loose = if self.reads_stored_text { Precedence::PlusMinus } else { Precedence::PgOther };
        let (op, precedence) = match parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, Precedence::AtTz),
            Token::Plus => (UnaryOperator::Plus, Precedence::AtTz),
            Token::Tilde => (UnaryOperator::BitwiseNot, loose),
            Token::DoubleExclamationMark => (UnaryOperator::PGPrefixFactorial, loose),
            Token::AtSign => (UnaryOperator::PGAbs, loose),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, loose),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, loose),
            Token::LParen if opens_compound_query(parser) => {
                return Some(parser.parse_parenthesized(Parser::parse_query).map(Expr::Subquery));
            }
            Token::Word(Word { keyword: Keyword::SUBSTRING, .. })
                if parser.peek_nth_token_ref(1).token == Token::LParen =>
            {
                return Some(substring(parser));
            }
            ref marker if is_word(marker, "variadic") => {
                parser.advance_token();
                let prefixed = |value| Expr::Prefixed { prefix: "VARIADIC".into(), value: Box::new(value) };
                return Some(parser.parse_expr().map(prefixed));
            }
            Token::Word(Word { keyword: Keyword::INTERVAL, .. })
                if !continues_interval(&parser.peek_nth_token_ref(1).token) =>
            {
                return Some(parser.parse_identifier().map(Expr::Identifier));
            }
            _ => return None,
        };
        parser.advance_token();
        let operand = parser.parse_subexpr(self.prec_value(precedence));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, _precedence: u8) -> Option<Result<Expr, ParserError>> {
        if parser.parse_keyword(Keyword::COLLATE) {
            let collation = parser.parse_object_name(false);
            return Some(collation.map(|collation| Expr::Collate { expr: Box::new(left.clone()), collation }));
        }
        let negated = parser.parse_keywords(&[Keyword::NOT, Keyword::BETWEEN, Keyword::SYMMETRIC]);
        (negated || parser.parse_keywords(&[Keyword::BETWEEN, Keyword::SYMMETRIC]))
            .then(|| between_symmetric(parser, left, negated))
    }
}

/// Whether the parenthesis that comes next holds a query that begins with one in parentheses of its own.
fn opens_compound_query(parser: &Parser) -> bool {
    let at = |ahead: usize| &parser.token_at(parser.index() + ahead).token;
    let first = (1..).find(|ahead| *at(*ahead) != Token::LParen).unwrap_or(1);
    if first == 1 || !["select", "values", "with"].iter().any(|word| is_word(at(first), word)) {
        return false;
    }

    let (mut depth, mut ahead) = (1, 2);
    while depth > 0 && *at(ahead) != Token::EOF {
        depth += i32::from(*at(ahead) == Token::LParen) - i32::from(*at(ahead) == Token::RParen);
        ahead += 1;
    }
    continues_query(at(ahead))
}

pub fn continues_query(token: &Token) -> bool {
    ["union", "intersect", "except", "order", "limit", "offset", "fetch"].iter().any(|word| is_word(token, word))
}

/// All the forms of SUBSTRING. `SIMILAR pattern ESCAPE escape` is the newer spelling of `FROM pattern FOR escape`.
fn substring(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let expr = Box::new(parser.parse_expr()?);
    let special = parser.peek_token_ref().token == Token::Comma;
    let mut after = |introduction: &[Keyword]| {
        let is_there = if special {
            parser.consume_token(&Token::Comma)
        } else {
            parser.parse_one_of_keywords(introduction).is_some()
        };
        is_there.then(|| parser.parse_expr().map(Box::new)).transpose()
    };

    let (mut substring_from, substring_for) =
        (after(&[Keyword::FROM, Keyword::SIMILAR])?, after(&[Keyword::FOR, Keyword::ESCAPE])?);
    if substring_from.is_none() {
        substring_from = after(&[Keyword::FROM])?;
    }
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Substring { expr, substring_from, substring_for, special, shorthand: false })
}

/// Whether the word `interval` before this token begins a constant. Otherwise it is a column's name.
fn continues_interval(next: &Token) -> bool {
    matches!(next, Token::SingleQuotedString(_) | Token::Number(..) | Token::Placeholder(_) | Token::LParen)
}

/// Spells it as two BETWEENs. That copies the operands, so nesting, which would double each time, is refused.
fn between_symmetric(parser: &mut Parser, left: &Expr, negated: bool) -> Result<Expr, ParserError> {
    const NODES_MAX: usize = 100;
    let is_large = |expr: &Expr| {
        let mut nodes = 0;
        any_expression(&mut expr.clone(), |_| {
            nodes += 1;
            nodes > NODES_MAX
        })
    };
    if is_large(left) {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let forward = parser.parse_between(left.clone(), negated)?;
    if is_large(&forward) {
        return Err(ParserError::RecursionLimitExceeded);
    }
    let mut backward = forward.clone();
    if let Expr::Between { low, high, .. } = &mut backward {
        std::mem::swap(low, high);
    }
    let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
    Ok(Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(forward), op, right: Box::new(backward) })))
}

pub fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value == expected)
}

/// Replaces spellings that sqlparser lacks by equivalent ones that it knows.
pub fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if (0..tokens.len()).all(|index| respelling(&tokens, index).is_none()) {
        return tokens;
    }
    let mut respelled = Vec::with_capacity(tokens.len());
    let mut index = 0;
    while let Some(first) = tokens.get(index) {
        let (length, replacement) = respelling(&tokens, index).unwrap_or_else(|| (1, vec![first.token.clone()]));
        respelled.extend(replacement.into_iter().map(|token| TokenWithSpan { token, span: first.span }));
        index += length;
    }
    respelled
}

/// How many tokens to replace at `index`, and by what.
fn respelling(tokens: &[TokenWithSpan], index: usize) -> Option<(usize, Vec<Token>)> {
    let at = |offset: usize| tokens.get(index + offset).map_or(&Token::EOF, |token| &token.token);
    let first = match at(0) {
        Token::Word(first) => first,
        Token::RParen if (at(1), at(2)) == (&Token::Period, &Token::Mul) => {
            return Some((3, vec![Token::RParen, Token::Period, word(ALL_FIELDS)]));
        }
        parameter @ Token::Placeholder(_) if (at(1), at(2)) == (&Token::Period, &Token::Mul) => {
            return Some((3, vec![Token::LParen, parameter.clone(), Token::RParen, Token::Period, word(ALL_FIELDS)]));
        }
        _ => return None,
    };
    let words = |text: &str| text.split(' ').map(word).collect::<Vec<_>>();
    let previous = index.checked_sub(1).map(|before| &tokens[before].token);
    match first.value.as_str() {
        _ if first.quote_style.is_some() => None,
        "operator" if *at(1) == Token::LParen => {
            let length = if is_word(at(2), "pg_catalog") { 6 } else { 4 };
            let symbol = at(length - 2);
            // Between two operands, OPERATOR(*) binds looser than `*`, so it must keep its form.
            let keeps_form = is_arithmetic(symbol) && previous.is_some_and(ends_operand);
            let is_plain = *at(length - 1) == Token::RParen && !matches!(symbol, Token::Word(_)) && !keeps_form;
            is_plain.then(|| (length, vec![symbol.clone()]))
        }
        // sqlparser drops the precision of `interval(2) '1.5'`, but keeps that of `interval '1.5' second(2)`.
        "interval" if matches!((at(1), at(3), at(4)), (Token::LParen, Token::RParen, Token::SingleQuotedString(_))) => {
            Some((5, [at(0), at(4), &word("second"), at(1), at(2), at(3)].map(Token::clone).into()))
        }
        _ if first.keyword != Keyword::NoKeyword && is_plain_name(tokens, index, &first.value) => {
            Some((1, vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..first.clone() })]))
        }
        "isnull" if previous.is_some_and(|token| *token != Token::Period && !is_word(token, "as")) => {
            Some((1, words("is null")))
        }
        "collation" if is_word(at(1), "for") && *at(2) == Token::LParen => Some((2, words("pg_collation_for"))),
        "between" if is_word(at(1), "asymmetric") => Some((2, words("between"))),
        "table" if previous.is_none_or(begins_query) && is_table_name(at(1)) => {
            Some((1, vec![word("select"), Token::Mul, word("from")]))
        }
        "for" => locking_clause(&at),
        _ => None,
    }
}

/// `table` may also be an output's alias, which no name follows.
fn is_table_name(token: &Token) -> bool {
    matches!(token, Token::Word(_)) && (ends_operand(token) || is_word(token, "only") || is_word(token, "user"))
}

fn is_arithmetic(token: &Token) -> bool {
    matches!(token, Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod | Token::Caret)
}

fn ends_operand(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.quote_style.is_some() || quote_identifier(&word.value) == word.value,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::RParen | Token::RBracket => {
            true
        }
        _ => false,
    }
}

/// Whether the word at `index` is a name to PostgreSQL, in a place where sqlparser would take it for a keyword.
fn is_plain_name(tokens: &[TokenWithSpan], index: usize, word: &str) -> bool {
    let is_after = |phrase: &[&str]| {
        let start = index.checked_sub(phrase.len());
        start.is_some_and(|start| {
            tokens[start..index].iter().zip(phrase).all(|(found, word)| is_word(&found.token, word))
        })
    };
    let next = tokens.get(index + 1).map_or(&Token::EOF, |next| &next.token);
    match word {
        "exists" => *next != Token::LParen && !is_after(&["if"]) && !is_after(&["if", "not"]),
        "trim" | "cube" | "rollup" | "unnest" => *next != Token::LParen,
        "recursive" => *next == Token::LParen || is_word(next, "as"),
        "local" => is_after(&["into"]),
        "replace" => is_after(&["update"]),
        _ => false,
    }
}

fn begins_query(previous: &Token) -> bool {
    matches!(previous, Token::LParen | Token::RParen)
        || ["union", "intersect", "except", "all", "distinct", "explain", "as", "for"]
            .iter()
            .any(|word| is_word(previous, word))
}

/// All row locks but `FOR UPDATE` act alike, and become `FOR SHARE`. And `OF a, b` becomes a clause for each table.
fn locking_clause<'a>(at: &impl Fn(usize) -> &'a Token) -> Option<(usize, Vec<Token>)> {
    let mut length = 1 + usize::from(is_word(at(1), "no"));
    length += usize::from(is_word(at(length), "key"));
    let strength = ["update", "share"].into_iter().find(|strength| is_word(at(length), strength))?;
    let strength = if length == 1 { strength } else { "share" };
    length += 1;
    let mut tables = Vec::new();
    while if tables.is_empty() { is_word(at(length), "of") } else { *at(length) == Token::Comma } {
        tables.push(at(length + 1).clone());
        length += 2;
    }
    let waiting = if is_word(at(length), "skip") { 2 } else { usize::from(is_word(at(length), "nowait")) };
    let clause = |table: Option<Token>| {
        let of = table.into_iter().flat_map(|table| [word("of"), table]);
        [word("for"), word(strength)].into_iter().chain(of).chain((0..waiting).map(move |n| at(length + n).clone()))
    };
    let replacement = if tables.is_empty() {
        clause(None).collect()
    } else {
        tables.into_iter().flat_map(|table| clause(Some(table))).collect()
    };
    Some((length + waiting, replacement))
}
