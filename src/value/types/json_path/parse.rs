//! The grammar of a `jsonpath`.
//!
//! A parenthesis may open an expression or a predicate, and which shows only later. So one climb through the
//! operators' priorities reads both, and each operator checks the kind of its operands.

use super::tokens::{Token, invalid, tokens};
use super::{JsonPath, METHODS, Path, Predicate, Step};
use crate::Json;
use henge_base::{Error, Result, err};
use std::iter::Peekable;

/// Operators and brackets above any one part. It bounds the recursion of everything that walks a path.
const DEPTH_MAX: usize = 400;
const NESTING_MAX: usize = 200;
const STEPS_MAX: usize = 1000;

pub const COMPARISON: u8 = 3;
pub const SIGN: u8 = 6;

pub fn priority(symbol: &str) -> Option<u8> {
    Some(match symbol {
        "||" => 1,
        "&&" => 2,
        "==" | "!=" | "<>" | "<" | "<=" | ">" | ">=" | "starts" | "like_regex" => COMPARISON,
        "+" | "-" => 4,
        "*" | "/" | "%" => 5,
        _ => return None,
    })
}

/// A path is stored as it prints, which may take more parentheses than were written. That text too must be readable.
pub fn parse(text: &str) -> Result<JsonPath> {
    let path = read(text)?;
    let printed = path.to_string();
    if printed == text { Ok(path) } else { read(&printed) }
}

fn read(text: &str) -> Result<JsonPath> {
    let tokens = tokens(text)?.into_iter().peekable();
    let mut parser = Parser { tokens, nesting: 0, height: 0, filters: 0, subscripts: 0 };
    let is_strict = !parser.eat("lax") && parser.eat("strict");
    if parser.tokens.peek().is_none() {
        return Err(err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath: \"{text}\""));
    }
    let root = parser.any(0)?;
    if parser.tokens.next().is_none() { Ok(JsonPath { is_strict, root }) } else { Err(unexpected()) }
}

fn unexpected() -> Error {
    invalid("syntax error")
}

fn too_complex() -> Error {
    err!(STATEMENT_TOO_COMPLEX, "jsonpath is too long, or nested too deeply")
}

fn as_value(path: Path) -> Result<Path> {
    if matches!(path, Path::Test(_)) { Err(unexpected()) } else { Ok(path) }
}

fn as_predicate(path: Path) -> Result<Box<Predicate>> {
    if let Path::Test(predicate) = path { Ok(predicate) } else { Err(unexpected()) }
}

fn test(predicate: Predicate) -> Path {
    Path::Test(Box::new(predicate))
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    nesting: usize,
    /// The greatest height among the trees read so far within the current one.
    height: usize,
    /// How many filters and subscripts are open.
    filters: usize,
    subscripts: usize,
}

impl Parser {
    fn eat(&mut self, expected: &str) -> bool {
        let found = self.tokens.next_if(|token| match token {
            Token::Symbol(symbol) => *symbol == expected,
            Token::Word(word) => word.eq_ignore_ascii_case(expected),
            _ => false,
        });
        found.is_some()
    }

    fn require(&mut self, expected: &str) -> Result<()> {
        if self.eat(expected) { Ok(()) } else { Err(unexpected()) }
    }

    fn string(&mut self) -> Result<String> {
        if let Some(Token::String(text)) = self.tokens.next() { Ok(text) } else { Err(unexpected()) }
    }

    /// An expression or a predicate, with the operators that bind tighter than `floor`.
    fn any(&mut self, floor: u8) -> Result<Path> {
        self.nesting += 1;
        if self.nesting > NESTING_MAX {
            return Err(too_complex());
        }
        let beside = std::mem::take(&mut self.height);

        let mut path = self.operand()?;
        while let Some((symbol, own)) = self.next_operator().filter(|(_, own)| *own > floor) {
            self.tokens.next();
            path = self.operation(path, symbol, own)?;
            self.height += 1;
            if self.height > DEPTH_MAX {
                return Err(too_complex());
            }
        }

        self.height = beside.max(self.height + 1);
        self.nesting -= 1;
        Ok(path)
    }

    fn next_operator(&mut self) -> Option<(&'static str, u8)> {
        let symbol = match self.tokens.peek()? {
            Token::Symbol(symbol) => *symbol,
            Token::Word(word) => ["starts", "like_regex"].into_iter().find(|it| word.eq_ignore_ascii_case(it))?,
            _ => return None,
        };
        Some((symbol, priority(symbol)?))
    }

    fn operation(&mut self, left: Path, symbol: &'static str, own: u8) -> Result<Path> {
        Ok(match symbol {
            "&&" => test(Predicate::And(as_predicate(left)?, as_predicate(self.any(own)?)?)),
            "||" => test(Predicate::Or(as_predicate(left)?, as_predicate(self.any(own)?)?)),
            "like_regex" => test(self.like_regex(as_value(left)?)?),
            "starts" => {
                self.require("with")?;
                let start = match self.tokens.next() {
                    Some(Token::String(text)) => Path::Literal(Json::String(text.into())),
                    Some(Token::Variable(name)) => Path::Variable(name),
                    _ => return Err(unexpected()),
                };
                test(Predicate::StartsWith(as_value(left)?, start))
            }
            _ => {
                let (left, right) = (as_value(left)?, as_value(self.any(own)?)?);
                match own {
                    COMPARISON => test(Predicate::Compare(if symbol == "<>" { "!=" } else { symbol }, left, right)),
                    _ => Path::Arithmetic(char::from(symbol.as_bytes()[0]), Box::new(left), Box::new(right)),
                }
            }
        })
    }

    fn like_regex(&mut self, text: Path) -> Result<Predicate> {
        let pattern = self.string()?;
        let given = if self.eat("flag") { self.string()? } else { String::new() };
        if given.contains(|flag| !"ismxq".contains(flag)) {
            return Err(invalid("unrecognized flag of like_regex"));
        }
        if given.contains('x') && !given.contains('q') {
            return Err(Error::unsupported("the flag \"x\" of like_regex"));
        }
        Ok(Predicate::LikeRegex { text, pattern, flags: "ismq".chars().filter(|flag| given.contains(*flag)).collect() })
    }

    fn parenthesized(&mut self) -> Result<Path> {
        self.require("(")?;
        let inner = self.any(0)?;
        self.require(")").map(|()| inner)
    }

    fn operand(&mut self) -> Result<Path> {
        if let Some(sign) = ["+", "-"].into_iter().find(|sign| self.eat(sign)) {
            return Ok(match (sign, as_value(self.any(SIGN)?)?) {
                ("-", Path::Literal(Json::Number(number))) => Path::Literal(Json::Number(number.negate())),
                (_, number @ Path::Literal(Json::Number(_))) => number,
                (_, operand) => Path::Sign(char::from(sign.as_bytes()[0]), Box::new(operand)),
            });
        }
        let is_negated = self.eat("!");
        let operand = if self.eat("exists") {
            test(Predicate::Exists(as_value(self.parenthesized()?)?))
        } else if is_negated {
            self.parenthesized()?
        } else {
            let primary = self.primary()?;
            return self.steps(primary);
        };
        Ok(if is_negated { test(Predicate::Not(as_predicate(operand)?)) } else { operand })
    }

    fn primary(&mut self) -> Result<Path> {
        if self.tokens.peek() == Some(&Token::Symbol("(")) {
            let inner = self.parenthesized()?;
            if !self.eat("is") {
                return Ok(inner);
            }
            self.require("unknown")?;
            return Ok(test(Predicate::IsUnknown(as_predicate(inner)?)));
        }
        Ok(match self.tokens.next().ok_or_else(unexpected)? {
            Token::Symbol("$") => Path::Root,
            Token::Symbol("@") if self.filters > 0 => Path::Current,
            Token::Symbol("@") => return Err(err!(SYNTAX_ERROR, "@ is not allowed in root expressions")),
            Token::Variable(name) => Path::Variable(name),
            Token::String(text) => Path::Literal(Json::String(text.into())),
            Token::Number(number) => Path::Literal(Json::Number(number)),
            Token::Word(word) if word == "null" => Path::Literal(Json::Null),
            Token::Word(word) if word == "true" || word == "false" => Path::Literal(Json::Bool(word == "true")),
            Token::Word(word) if word.eq_ignore_ascii_case("last") => match self.subscripts {
                0 => return Err(err!(SYNTAX_ERROR, "LAST is allowed only in array subscripts")),
                _ => Path::Last,
            },
            _ => return Err(unexpected()),
        })
    }

    fn steps(&mut self, primary: Path) -> Result<Path> {
        let (start, mut steps) = match primary {
            Path::Steps(start, steps) => (*start, steps),
            other => (other, Vec::new()),
        };
        while let Some(opening) = [".", "[", "?"].into_iter().find(|opening| self.eat(opening)) {
            steps.push(match opening {
                "." => self.member()?,
                "[" => self.elements()?,
                _ => self.filter()?,
            });
            if steps.len() > STEPS_MAX {
                return Err(too_complex());
            }
        }
        Ok(if steps.is_empty() { start } else { Path::Steps(Box::new(start), steps) })
    }

    fn member(&mut self) -> Result<Step> {
        Ok(match self.tokens.next().ok_or_else(unexpected)? {
            Token::Symbol("*") => Step::AllMembers,
            Token::Symbol("**") if self.eat("{") => {
                let first = self.level()?;
                let last = if self.eat("to") { self.level()? } else { first };
                self.require("}").map(|()| Step::Descendants(first, last))?
            }
            Token::Symbol("**") => Step::Descendants(0, u32::MAX),
            Token::Word(name) if self.eat("(") => {
                let method = METHODS.into_iter().find(|it| it.eq_ignore_ascii_case(&name)).ok_or_else(unexpected)?;
                let has_template = method == "datetime" && matches!(self.tokens.peek(), Some(Token::String(_)));
                let step = if has_template { Step::DateTime(self.string()?) } else { Step::Method(method) };
                self.require(")").map(|()| step)?
            }
            Token::Word(name) | Token::String(name) => Step::Member(name),
            _ => return Err(unexpected()),
        })
    }

    fn level(&mut self) -> Result<u32> {
        if self.eat("last") {
            return Ok(u32::MAX);
        }
        let Some(Token::Number(number)) = self.tokens.next() else { return Err(unexpected()) };
        number.to_string().parse().map_err(|_| unexpected())
    }

    fn elements(&mut self) -> Result<Step> {
        if self.eat("*") {
            return self.require("]").map(|()| Step::AllElements);
        }
        self.subscripts += 1;
        let mut subscripts = Vec::new();
        while subscripts.is_empty() || self.eat(",") {
            let first = as_value(self.any(0)?)?;
            subscripts.push((first, self.eat("to").then(|| as_value(self.any(0)?)).transpose()?));
        }
        self.subscripts -= 1;
        self.require("]").map(|()| Step::Elements(subscripts))
    }

    fn filter(&mut self) -> Result<Step> {
        self.filters += 1;
        let predicate = as_predicate(self.parenthesized()?)?;
        self.filters -= 1;
        Ok(Step::Filter(*predicate))
    }
}
