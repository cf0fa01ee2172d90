//! Reading words that sqlparser may not know as keywords.

use super::dialect::is_word;
use henge_base::Error;
use sqlparser::ast::{self, Ident, ObjectName};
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
    fn require(&mut self, phrase: &str) -> Parsed<()>;
    fn unexpected<T>(&self, expected: &str) -> Parsed<T>;
    /// Goes back to an earlier `index()`.
    fn rewind_to(&mut self, index: usize);
    fn name(&mut self) -> Parsed<String>;
    fn object_names(&mut self) -> Parsed<Vec<ObjectName>>;
    fn column_list(&mut self) -> Parsed<Vec<Ident>>;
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

    fn column_list(&mut self) -> Parsed<Vec<Ident>> {
        Ok(self.parse_parenthesized(|parser| parser.parse_comma_separated(Parser::parse_identifier))?)
    }

    fn plannable(&mut self) -> Parsed<Box<ast::Statement>> {
        let begins_query = ["select", "insert", "update", "delete", "with", "values", "merge"];
        if self.peek_token_ref().token != Token::LParen && !begins_query.iter().any(|word| self.at(word)) {
            return self.unexpected("a statement");
        }
        Ok(Box::new(self.parse_statement()?))
    }
}
