//! What the grammars read with: words that sqlparser may not know as keywords, lists, and the commonest clauses.

use super::depth;
use super::dialect::is_word;
use henge_base::Error;
use sqlparser::ast::{self, Expr, Ident, ObjectName};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// A grammar's complaint, which becomes a syntax error, or a refusal that is already worded.
pub enum Failure {
    Syntax(ParserError),
    Refused(Error),
}

impl From<ParserError> for Failure {
    fn from(error: ParserError) -> Self {
        Self::Syntax(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub type Parsed<T> = Result<T, Failure>;

/// A phrase is lower-case words with a space between them.
pub trait Words {
    fn at(&self, phrase: &str) -> bool;
    fn at_end(&self) -> bool;
    fn eat(&mut self, phrase: &str) -> bool;
    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str>;
    /// Reads the first of the phrases that comes next, and gives what it stands for.
    fn choice<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T>;
    /// If one of the phrases comes next, refuses it by name, after `context`.
    fn refuse_any(&self, context: &str, phrases: &[&str]) -> Parsed<()>;
    fn require(&mut self, phrase: &str) -> Parsed<()>;
    fn unexpected<T>(&self, expected: &str) -> Parsed<T>;
    /// Goes back to an earlier `index()`.
    fn rewind_to(&mut self, index: usize);
    fn name(&mut self) -> Parsed<String>;
    fn object_names(&mut self) -> Parsed<Vec<ObjectName>>;
    /// A table's name. No table inherits from another, so ONLY before it and `*` after it change nothing.
    fn relation_name(&mut self) -> Parsed<ObjectName>;
    fn identifiers(&mut self) -> Parsed<Vec<Ident>>;
    fn column_list(&mut self) -> Parsed<Vec<Ident>>;
    fn optional_column_list(&mut self) -> Parsed<Vec<Ident>>;
    /// One or more, with commas between them.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>>;
    /// In parentheses, like the next two.
    fn enclosed<T>(&mut self, content: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T>;
    fn enclosed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>>;
    fn enclosed_or_empty<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>>;
    /// `old TO new`
    fn renaming<T>(&mut self, name: fn(&mut Self) -> Parsed<T>) -> Parsed<(T, T)>;
    /// Reads CASCADE or RESTRICT, or nothing.
    fn cascades(&mut self) -> bool;
    fn string(&mut self) -> Parsed<String>;
    /// IS, and a comment's text. An empty one is the same as none.
    fn comment(&mut self) -> Parsed<Option<String>>;
    /// Its depth is within the limit, like that of the next two.
    fn expression(&mut self) -> Parsed<Expr>;
    fn query(&mut self) -> Parsed<Box<ast::Query>>;
    /// Some of the other systems' types that sqlparser reads have expressions in them.
    fn data_type(&mut self) -> Parsed<ast::DataType>;
    /// A statement that the planner takes.
    fn plannable(&mut self) -> Parsed<Box<ast::Statement>>;
}

impl Words for Parser<'_> {
    fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, word)| is_word(&self.peek_nth_token_ref(index).token, word))
    }

    fn at_end(&self) -> bool {
        self.peek_token_ref().token == Token::EOF
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    fn choice<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, meaning)| meaning.clone())
    }

    fn refuse_any(&self, context: &str, phrases: &[&str]) -> Parsed<()> {
        let Some(phrase) = phrases.iter().find(|phrase| self.at(phrase)) else { return Ok(()) };
        let refusal = Error::unsupported(format_args!("{context}{}", phrase.to_uppercase()));
        Err(refusal.with_position(super::position(self.peek_token_ref().span)).into())
    }

    fn require(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { self.unexpected(&phrase.to_uppercase()) }
    }

    fn unexpected<T>(&self, expected: &str) -> Parsed<T> {
        Ok(self.expected_ref(expected, self.peek_token_ref())?)
    }

    fn rewind_to(&mut self, index: usize) {
        while self.index() > index {
            self.prev_token();
        }
    }

    fn name(&mut self) -> Parsed<String> {
        match self.peek_token_ref().token {
            Token::Word(_) => Ok(self.parse_identifier()?.value),
            _ => self.unexpected("a name"),
        }
    }

    fn object_names(&mut self) -> Parsed<Vec<ObjectName>> {
        Ok(self.parse_comma_separated(|parser| parser.parse_object_name(false))?)
    }

    fn relation_name(&mut self) -> Parsed<ObjectName> {
        self.eat("only");
        let name = self.parse_object_name(false)?;
        let _ = self.consume_token(&Token::Mul);
        Ok(name)
    }

    fn identifiers(&mut self) -> Parsed<Vec<Ident>> {
        Ok(self.parse_comma_separated(Parser::parse_identifier)?)
    }

    fn column_list(&mut self) -> Parsed<Vec<Ident>> {
        self.enclosed(Self::identifiers)
    }

    fn optional_column_list(&mut self) -> Parsed<Vec<Ident>> {
        if self.peek_token_ref().token == Token::LParen { self.column_list() } else { Ok(Vec::new()) }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn enclosed<T>(&mut self, content: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.expect_token(&Token::LParen)?;
        let content = content(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(content)
    }

    fn enclosed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.enclosed(|parser| parser.list(item))
    }

    fn enclosed_or_empty<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.enclosed(|it| if it.peek_token_ref().token == Token::RParen { Ok(Vec::new()) } else { it.list(item) })
    }

    fn renaming<T>(&mut self, name: fn(&mut Self) -> Parsed<T>) -> Parsed<(T, T)> {
        let old = name(self)?;
        self.require("to")?;
        Ok((old, name(self)?))
    }

    fn cascades(&mut self) -> bool {
        self.eat_any(&["cascade", "restrict"]) == Some("cascade")
    }

    fn string(&mut self) -> Parsed<String> {
        match self.peek_token_ref().token {
            Token::SingleQuotedString(_) => Ok(self.parse_literal_string()?),
            _ => self.unexpected("a string"),
        }
    }

    fn comment(&mut self) -> Parsed<Option<String>> {
        self.require("is")?;
        Ok((!self.eat("null")).then(|| self.string()).transpose()?.filter(|text| !text.is_empty()))
    }

    fn expression(&mut self) -> Parsed<Expr> {
        let mut expression = self.parse_expr()?;
        Ok(depth::limit(&mut expression).map(|()| expression)?)
    }

    fn query(&mut self) -> Parsed<Box<ast::Query>> {
        let mut query = self.parse_query()?;
        Ok(depth::limit(&mut query).map(|()| query)?)
    }

    fn data_type(&mut self) -> Parsed<ast::DataType> {
        let mut data_type = self.parse_data_type()?;
        Ok(depth::limit(&mut data_type).map(|()| data_type)?)
    }

    fn plannable(&mut self) -> Parsed<Box<ast::Statement>> {
        let begins_query = ["select", "insert", "update", "delete", "with", "values", "merge"];
        if self.peek_token_ref().token != Token::LParen && !begins_query.iter().any(|word| self.at(word)) {
            return self.unexpected("a statement");
        }
        Ok(Box::new(self.parse_statement()?))
    }
}
