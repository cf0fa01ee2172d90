//! The text form of a `tsquery`. `!` binds tightest, then `<->`, then `&`, and then `|`.

use super::{Operator, Position, Query, Term, eat, quoted, take_char, take_number, take_word};
use henge_base::{Error, Result, err};

const PARENTHESES_MAX: usize = 100;
const NOT_PRIORITY: u8 = 4;

fn priority(operator: Operator) -> u8 {
    match operator {
        Operator::Or => 1,
        Operator::And => 2,
        Operator::FollowedBy(_) => 3,
    }
}

pub fn parse(text: &str) -> Result<Option<Query>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let mut parser = Parser { text, rest: text, depth: 0 };
    let query = parser.expression(0)?;
    if parser.rest.trim().is_empty() { Ok(Some(query)) } else { Err(parser.invalid()) }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn invalid(&self) -> Error {
        err!(SYNTAX_ERROR, "syntax error in tsquery: \"{}\"", self.text)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        eat(&mut self.rest, symbol)
    }

    /// Takes the operators that bind tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<Query> {
        let mut query = self.operand()?;
        loop {
            let before = self.rest;
            let Some(operator) = self.operator()?.filter(|operator| priority(*operator) > floor) else {
                self.rest = before;
                return Ok(query);
            };
            query = query.join(operator, self.expression(priority(operator))?)?;
        }
    }

    fn operator(&mut self) -> Result<Option<Operator>> {
        for (symbol, operator) in [("&", Operator::And), ("|", Operator::Or), ("<->", Operator::FollowedBy(1))] {
            if self.eat(symbol) {
                return Ok(Some(operator));
            }
        }
        let distance = self.eat("<").then(|| take_number(&mut self.rest)).flatten();
        distance.filter(|_| eat(&mut self.rest, ">")).map(Operator::followed_by).transpose()
    }

    fn operand(&mut self) -> Result<Query> {
        let negations = std::iter::from_fn(|| self.eat("!").then_some(())).count();
        let operand = if self.eat("(") {
            self.depth += 1;
            if self.depth > PARENTHESES_MAX {
                return Err(err!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "parentheses in a tsquery nest at most {PARENTHESES_MAX} deep"
                ));
            }
            let inner = self.expression(0)?;
            self.depth -= 1;
            if self.eat(")") { inner } else { return Err(self.invalid()) }
        } else {
            Query::term(self.term().ok_or_else(|| self.invalid())?)?
        };
        (0..negations).try_fold(operand, |operand, _| operand.negate())
    }

    fn term(&mut self) -> Option<Term> {
        if self.rest.starts_with(':') {
            return None;
        }
        let word = take_word(&mut self.rest, |next| "!&|()<".contains(next))?;
        let mut term = Term { word, weights: 0, is_prefix: false };
        let has_marks = eat(&mut self.rest, ":");
        while has_marks && self.rest.starts_with(|mark| mark == '*' || Position::weight_named(mark).is_some()) {
            match Position::weight_named(take_char(&mut self.rest)?) {
                Some(weight) => term.weights |= 1 << weight,
                None => term.is_prefix = true,
            }
        }
        Some(term)
    }
}

/// It is put in parentheses if it binds looser than `floor`.
pub fn print(query: &Query, floor: u8, out: &mut String) {
    match query {
        Query::Term(term) => print_term(term, out),
        Query::Not { operand, .. } => {
            out.push('!');
            print(operand, NOT_PRIORITY, out);
        }
        Query::Join { operator, left, right, .. } => {
            let own = priority(*operator);
            out.push_str(if own < floor { "( " } else { "" });
            print(left, own, out);
            print_operator(*operator, out);
            // Unlike the others, distances mean something else when they are grouped from the right.
            print(right, own + u8::from(matches!(operator, Operator::FollowedBy(_))), out);
            out.push_str(if own < floor { " )" } else { "" });
        }
    }
}

fn print_operator(operator: Operator, out: &mut String) {
    match operator {
        Operator::And => out.push_str(" & "),
        Operator::Or => out.push_str(" | "),
        Operator::FollowedBy(1) => out.push_str(" <-> "),
        Operator::FollowedBy(distance) => out.push_str(&format!(" <{distance}> ")),
    }
}

fn print_term(Term { word, weights, is_prefix }: &Term, out: &mut String) {
    out.push_str(&quoted(word));
    out.extend((*is_prefix || *weights != 0).then_some(':'));
    out.extend(is_prefix.then_some('*'));
    out.extend((0..4).rev().filter(|weight| weights & (1 << weight) != 0).map(Position::weight_name));
}
