//! A place among the lexemes of a body.

use crate::parse::scan::{Kind, Lexeme, Scanner};
use crate::parse::{TOKENS_MAX, lexeme_value};
use henge_base::{Error, Result, err};

/// A *phrase* is lower-case words or symbols, with a space between them.
pub struct Reader<'a> {
    text: &'a str,
    lexemes: Vec<Lexeme<'a>>,
    /// The offset of each newline.
    newlines: Vec<usize>,
    next: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let lexemes = Vec::from_iter(Scanner::new(text).take(TOKENS_MAX + 1));
        if lexemes.len() > TOKENS_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a routine's body has more than {TOKENS_MAX} tokens"));
        }
        Ok(Self { text, lexemes, newlines: text.match_indices('\n').map(|(offset, _)| offset).collect(), next: 0 })
    }

    pub fn place(&self) -> usize {
        self.next
    }

    pub fn go_to(&mut self, place: usize) {
        self.next = place;
    }

    pub fn skip(&mut self) {
        self.next += 1;
    }

    pub fn at_end(&self) -> bool {
        self.next >= self.lexemes.len()
    }

    fn offset(&self, place: usize) -> usize {
        self.lexemes.get(place).map_or(self.text.len(), |lexeme| lexeme.offset)
    }

    /// That of the next lexeme, counted from 1.
    pub fn line(&self) -> usize {
        1 + self.newlines.partition_point(|newline| *newline < self.offset(self.next))
    }

    pub fn is_at(&self, place: usize, phrase: &str) -> bool {
        let is =
            |(place, word): (usize, &str)| self.lexemes.get(place).is_some_and(|it| it.text.eq_ignore_ascii_case(word));
        (place..).zip(phrase.split(' ')).all(is)
    }

    pub fn at(&self, phrase: &str) -> bool {
        self.is_at(self.next, phrase)
    }

    pub fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.at(phrase))
    }

    pub fn at_string(&self) -> bool {
        let is_string = |it: &Lexeme| matches!(it.kind, Kind::String | Kind::PrefixedString | Kind::DollarString);
        self.lexemes.get(self.next).is_some_and(is_string)
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.next += phrase.split(' ').count();
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn require(&mut self, phrase: &str) -> Result<()> {
        phrase.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.unexpected()) })
    }

    pub fn unexpected(&self) -> Error {
        match self.lexemes.get(self.next) {
            Some(Lexeme { text, .. }) => {
                err!(SYNTAX_ERROR, "syntax error at or near \"{}\"", &text[..text.floor_char_boundary(200)])
            }
            None => err!(SYNTAX_ERROR, "syntax error at end of input"),
        }
    }

    fn value_of(&mut self, kinds: &[Kind]) -> Result<String> {
        let lexeme = self.lexemes.get(self.next).filter(|lexeme| kinds.contains(&lexeme.kind));
        let value = lexeme_value(*lexeme.ok_or_else(|| self.unexpected())?)?;
        self.next += 1;
        Ok(value)
    }

    /// `$1` is a name too.
    pub fn name(&mut self) -> Result<String> {
        self.value_of(&[Kind::Word, Kind::QuotedWord, Kind::Parameter])
    }

    pub fn number(&mut self) -> Result<usize> {
        self.value_of(&[Kind::Number])?.parse().map_err(|_| self.unexpected())
    }

    /// Strings that follow each other are one.
    pub fn string(&mut self) -> Result<String> {
        let mut string = self.value_of(&[Kind::String, Kind::PrefixedString, Kind::DollarString])?;
        while let Ok(more) = self.value_of(&[Kind::String]) {
            string.push_str(&more);
        }
        Ok(string)
    }

    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.eat(".") {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    /// The place of the first of `ends` that is outside brackets and CASE expressions. A semicolon ends the search.
    pub fn find(&self, ends: &[&str]) -> Option<usize> {
        let (mut brackets, mut cases) = (0_usize, 0_usize);
        for place in self.next..self.lexemes.len() {
            let is = |phrase: &str| self.is_at(place, phrase);
            if place > 0 && self.is_at(place - 1, ".") {
                continue;
            } else if brackets == 0 && (cases == 0 || is(";")) && ends.iter().any(|end| is(end)) {
                return Some(place);
            } else if is(";") {
                break;
            }
            brackets = (brackets + usize::from(is("(") || is("["))).saturating_sub(usize::from(is(")") || is("]")));
            cases = (cases + usize::from(is("case"))).saturating_sub(usize::from(is("end")));
        }
        None
    }

    pub fn text_between(&self, start: usize, end: usize) -> &'a str {
        if start < end { &self.text[self.offset(start)..self.lexemes[end - 1].end()] } else { "" }
    }

    /// Takes the text, which must not be empty, up to what [`Self::find`] finds.
    pub fn text_until(&mut self, ends: &[&str]) -> Result<&'a str> {
        let Some(end) = self.find(ends) else {
            return Err(err!(SYNTAX_ERROR, "missing \"{}\" at end of SQL expression", ends[0].to_uppercase()));
        };
        if end == self.next {
            return Err(self.unexpected());
        }
        let start = std::mem::replace(&mut self.next, end);
        Ok(self.text_between(start, end))
    }
}
