//! Clauses that stand where sqlparser takes only a name: `SET a[1] = ..`, `ON CONFLICT (lower(a))`, `WHERE CURRENT OF c`.
//!
//! Before parsing, such a clause is *folded* into one unquoted word that holds its text. No real name is like that,
//! since the text has blanks in it. The word prints as the clause did, and the binder unfolds it.

use super::dialect::{continues_query, is_word};
use super::tokens::word;
use super::words::Words;
use super::{CLIENT_TEXT, depth, fragment_tokens, parse_tokens};
use henge_base::{Result, err};
use sqlparser::ast::{self, AccessExpr, Expr, Ident, InsertOverriding, ObjectName, SelectItem, SetExpr};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};
use std::ops::Range;

/// The name of the last output of a cursor's query, which tells from what stored rows each row comes.
/// It is longer than any name that SQL can give.
pub const ROW_SOURCES: &str = "the tables and the keys of the stored rows that this row comes from";

/// A statement with none of these, and no subscript, has nothing to fold.
const SIGNS: &[Keyword] = &[
    Keyword::ALL,
    Keyword::ANY,
    Keyword::AS,
    Keyword::BY,
    Keyword::CONFLICT,
    Keyword::CURRENT,
    Keyword::MERGE,
    Keyword::ROWS,
    Keyword::SOME,
    Keyword::EXCLUDE,
];

/// Tokens to take out, and those to put in their place.
pub(super) type Replacement = (Range<usize>, Vec<Token>);

pub fn fold_clauses(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_sign = |it: &TokenWithSpan| match &it.token {
        Token::Word(word) => SIGNS.contains(&word.keyword),
        other => *other == Token::LBracket,
    };
    if !tokens.iter().any(is_sign) {
        return tokens;
    }

    let mut replacements = Folder::new(&tokens).find_all();
    replacements.sort_by_key(|(range, _)| range.start);
    let (mut folded, mut copied) = (Vec::with_capacity(tokens.len()), 0);
    for (range, replacement) in replacements {
        // A clause within a folded one is dealt with when that is unfolded.
        if range.start >= copied {
            folded.extend_from_slice(&tokens[copied..range.start]);
            folded.extend(replacement.into_iter().map(|token| TokenWithSpan { token, span: tokens[range.start].span }));
            copied = range.end;
        }
    }
    folded.extend_from_slice(&tokens[copied..]);
    folded
}

pub(super) struct Folder<'a> {
    tokens: &'a [TokenWithSpan],
    /// For each token, the place after it, or after its partner if it opens a parenthesis or a bracket.
    ends: Vec<usize>,
    /// For each closing parenthesis or bracket, the place of its partner.
    pub partners: Vec<usize>,
}

impl<'a> Folder<'a> {
    fn new(tokens: &'a [TokenWithSpan]) -> Self {
        let (mut ends, mut partners, mut open) = (Vec::from_iter(1..=tokens.len()), vec![0; tokens.len()], Vec::new());
        for (place, it) in tokens.iter().enumerate() {
            match it.token {
                Token::LParen | Token::LBracket => open.push(place),
                Token::RParen | Token::RBracket => {
                    open.pop().into_iter().for_each(|start| (ends[start], partners[place]) = (place + 1, start))
                }
                _ => {}
            }
        }
        Self { tokens, ends, partners }
    }

    pub fn at(&self, place: usize) -> &'a Token {
        self.tokens.get(place).map_or(&Token::EOF, |it| &it.token)
    }

    pub fn has(&self, place: usize, phrase: &str) -> bool {
        phrase.split(' ').zip(place..).all(|(word, place)| is_word(self.at(place), word))
    }

    fn find_all(&self) -> Vec<Replacement> {
        let (mut found, mut has_update, mut lists_end) = (Vec::new(), false, 0);
        for place in 0..self.tokens.len() {
            let Token::Word(Word { keyword, .. }) = self.at(place) else { continue };
            match keyword {
                Keyword::ON if self.has(place + 1, "conflict") => {
                    let elements = self.items(place + 2).into_iter().filter(|item| item.len() > 1);
                    found.extend(elements.map(|item| self.fold(item)));
                }
                Keyword::WHERE if self.has(place + 1, "current of") && matches!(self.at(place + 3), Token::Word(_)) => {
                    found.push(self.fold(place + 1..place + 4));
                }
                Keyword::UPDATE => has_update = true,
                Keyword::ANY | Keyword::ALL | Keyword::SOME => self.quantified(place + 1, &mut found),
                Keyword::SET if has_update && place >= lists_end => lists_end = self.assignments(place + 1, &mut found),
                Keyword::INSERT if self.has(place + 1, "into") => {
                    self.subscripted(self.after_target(place + 2), &mut found)
                }
                Keyword::THEN if self.has(place + 1, "insert") => self.merge_insert(place + 2, &mut found),
                other => self.query_form(place, *other, &mut found),
            }
        }
        found
    }

    /// The items of the list in parentheses that begins at `open`, if one does.
    pub fn items(&self, open: usize) -> Vec<Range<usize>> {
        if *self.at(open) != Token::LParen {
            return Vec::new();
        }
        let (mut items, mut start, mut place, close) = (Vec::new(), open + 1, open + 1, self.ends[open] - 1);
        while place <= close {
            if place == close || *self.at(place) == Token::Comma {
                items.push(start..place);
                start = place + 1;
            }
            place = self.ends[place];
        }
        items
    }

    /// The place after a table's name and its alias.
    fn after_target(&self, mut place: usize) -> usize {
        while *self.at(place + 1) == Token::Period {
            place += 2;
        }
        if self.has(place + 1, "as") { place + 3 } else { place + 1 }
    }

    /// The name at `start` with the fields and subscripts that follow it, if there is a subscript among them.
    fn subscripted_name(&self, start: usize) -> Option<Range<usize>> {
        let (mut end, mut has_subscript) = (start + 1, false);
        loop {
            match (self.at(end), self.at(end + 1)) {
                (Token::LBracket, _) => (end, has_subscript) = (self.ends[end], true),
                (Token::Period, Token::Word(_)) => end += 2,
                _ => return (has_subscript && matches!(self.at(start), Token::Word(_))).then_some(start..end),
            }
        }
    }

    /// Folds the subscripted names in a list of columns, which a query in parentheses is not.
    fn subscripted(&self, open: usize, found: &mut Vec<Replacement>) {
        if !["select", "with", "values"].iter().any(|word| self.has(open + 1, word)) {
            let names =
                self.items(open).into_iter().filter(|item| self.subscripted_name(item.start).as_ref() == Some(item));
            found.extend(names.map(|name| self.fold(name)));
        }
    }

    /// Folds the targets of the SET list at `start`, and returns where it ends.
    fn assignments(&self, start: usize, found: &mut Vec<Replacement>) -> usize {
        let mut place = start;
        loop {
            let begins_from = self.has(place, "from") && !self.has(place - 1, "distinct");
            if begins_from || self.has(place, "returning") || matches!(self.at(place), Token::RParen | Token::EOF) {
                return place;
            }
            if *self.at(place - 1) == Token::Comma || self.has(place - 1, "set") {
                found.extend(self.subscripted_name(place).map(|name| self.fold(name)));
                self.subscripted(place, found);
            }
            place = self.ends[place];
        }
    }

    /// In `= ANY ((a) UNION (b))`, the query needs parentheses of its own.
    fn quantified(&self, open: usize, found: &mut Vec<Replacement>) {
        let follows_operator = open >= 2 && !matches!(self.at(open - 2), Token::Word(_));
        if follows_operator
            && (self.at(open), self.at(open + 1)) == (&Token::LParen, &Token::LParen)
            && continues_query(self.at(self.ends[open + 1]))
            && self.ends[open] > open + 1
        {
            found.push((open..open + 1, vec![Token::LParen; 2]));
            found.push((self.ends[open] - 1..self.ends[open], vec![Token::RParen; 2]));
        }
    }

    /// What follows INSERT in a MERGE. OVERRIDING joins the list of columns.
    fn merge_insert(&self, start: usize, found: &mut Vec<Replacement>) {
        self.subscripted(start, found);
        let has_list = *self.at(start) == Token::LParen;
        let next = if has_list { self.ends[start] } else { start };
        if self.has(start, "default values") {
            found.push((start..start + 2, vec![word("values"), Token::LParen, word("default"), Token::RParen]));
        } else if self.has(next, "overriding system value") || self.has(next, "overriding user value") {
            let (first, opening) = if has_list { (next - 1, Token::Comma) } else { (next, Token::LParen) };
            found.push((first..next + 3, [vec![opening], self.fold(next..next + 3).1, vec![Token::RParen]].concat()));
        }
    }

    fn fold(&self, range: Range<usize>) -> Replacement {
        (range.clone(), vec![folded_word(self.text(range))])
    }

    pub fn text(&self, range: Range<usize>) -> String {
        let text = |it: &TokenWithSpan| match &it.token {
            Token::Word(Word { value, quote_style: Some(_), .. }) => format!("\"{}\"", value.replace('"', "\"\"")),
            Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
            other => other.to_string(),
        };
        Vec::from_iter(self.tokens[range].iter().map(text)).join(" ")
    }
}

pub(super) fn folded_word(value: String) -> Token {
    Token::Word(Word { value, quote_style: None, keyword: Keyword::NoKeyword })
}

pub(super) fn folded_text(name: &Ident) -> Option<&str> {
    (name.quote_style.is_none() && name.value.contains(' ')).then_some(&name.value)
}

/// Every part of the result has the place of the whole clause.
fn unfold(name: &Ident, grammar: fn(&mut Parser) -> super::words::Parsed<Expr>) -> Result<Expr> {
    let Some(text) = folded_text(name) else { return Ok(Expr::Identifier(name.clone())) };
    let mut tokens = fragment_tokens(text)?;
    tokens.iter_mut().for_each(|token| token.span = name.span);
    parse_tokens(text, tokens, &CLIENT_TEXT, grammar, depth::limit)
}

/// The column that SET or INSERT names, and the fields and subscripts that lead to a part of it.
pub fn assignment_target(name: &ObjectName) -> Result<(Ident, Vec<AccessExpr>)> {
    let malformed = || err!(SYNTAX_ERROR, "syntax error at or near \"{name}\"");
    let mut names = name.0.iter().filter_map(|part| part.as_ident());
    match unfold(names.next().ok_or_else(malformed)?, |parser| Ok(parser.parse_expr()?))? {
        Expr::Identifier(column) => {
            Ok((column, names.map(|it| AccessExpr::Dot(Expr::Identifier(it.clone()))).collect()))
        }
        Expr::CompoundFieldAccess { root, access_chain } => match *root {
            Expr::Identifier(column) => Ok((column, access_chain)),
            _ => Err(malformed()),
        },
        _ => Err(malformed()),
    }
}

/// An element of an ON CONFLICT target. An operator class changes no index's idea of equality, and so is dropped.
pub fn conflict_element(name: &Ident) -> Result<Expr> {
    unfold(name, |parser| {
        let element = parser.parse_expr()?;
        let has_order = |parser: &Parser| ["asc", "desc", "nulls"].iter().any(|word| parser.at(word));
        if !parser.at_end() && !has_order(parser) {
            parser.parse_object_name(false)?;
        }
        if has_order(parser) {
            return Err(err!(INVALID_COLUMN_REFERENCE, "an order is not allowed in ON CONFLICT clause").into());
        }
        Ok(if let Expr::Collate { expr, .. } = element { *expr } else { element })
    })
}

/// The cursor's name, if the condition is `CURRENT OF`.
pub fn current_of(condition: &Expr) -> Result<Option<Ident>> {
    let Expr::Identifier(clause) = condition else { return Ok(None) };
    let Some(name) = folded_text(clause).and_then(|text| text.strip_prefix("current of ")) else { return Ok(None) };
    Ok(super::parse_name(name)?.pop().map(|name| Ident::with_quote_and_span('"', clause.span, name)))
}

/// The columns of a MERGE's INSERT, and its OVERRIDING clause.
pub fn split_overriding(columns: &[ObjectName]) -> (&[ObjectName], Option<InsertOverriding>) {
    let overriding = match columns.last().and_then(|name| folded_text(name.0.first()?.as_ident()?)) {
        Some("overriding system value") => InsertOverriding::System,
        Some("overriding user value") => InsertOverriding::User,
        _ => return (columns, None),
    };
    (&columns[..columns.len() - 1], Some(overriding))
}

/// Has a cursor's query give [`ROW_SOURCES`] too, if it is a plain SELECT.
pub fn ask_for_row_sources(query: &mut ast::Statement) {
    if let ast::Statement::Query(query) = query
        && let SetExpr::Select(select) = &mut *query.body
    {
        select.projection.push(SelectItem::UnnamedExpr(Expr::Identifier(Ident::new(ROW_SOURCES))));
    }
}

/// The select list as it was written, and whether [`ROW_SOURCES`] is to follow it.
pub fn split_row_sources(items: &[SelectItem]) -> (&[SelectItem], bool) {
    match items {
        [written @ .., SelectItem::UnnamedExpr(Expr::Identifier(last))] if folded_text(last) == Some(ROW_SOURCES) => {
            (written, true)
        }
        _ => (items, false),
    }
}
