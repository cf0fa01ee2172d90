//! A statement's text without its constants, under which all its calls are counted together.
//!
//! Constants and parameters alike become `$1`, `$2` and so on. A list of them after `IN` or `ARRAY` counts as its first
//! item, and so do repeated rows of `VALUES`, so that a statement keeps its shape however many it is given.

use crate::parse::scan::{Kind, Lexeme, Scanner};
use crate::yielding::{LONG_TEXT_BYTES, run_blocking};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

const TEXT_BYTES_MAX: usize = 4096;
/// Statements that agree in so many lexemes have one shape.
const PARTS_MAX: usize = 4096;
/// No lexeme that is kept has this text.
const VALUE: &str = "''";

#[derive(Clone)]
pub struct Shape {
    /// It ignores blanks, comments and the case of words.
    pub id: u64,
    pub text: Arc<str>,
}

/// The shapes of a script's statements, which the parser has found to be `count`. A statement may hold semicolons of
/// its own, and a script of several with such a one has none.
pub fn shapes(script: &str, count: usize) -> Vec<Shape> {
    run_blocking(script.len() > LONG_TEXT_BYTES, || {
        let (mut shapes, mut builder) = (Vec::with_capacity(count), Builder::default());
        for lexeme in Scanner::new(script) {
            if lexeme.text == ";" && count > 1 {
                shapes.extend(std::mem::take(&mut builder).finish());
            } else {
                builder.add(lexeme);
            }
        }
        shapes.extend(builder.finish());
        if shapes.len() == count { shapes } else { Vec::new() }
    })
}

struct Part<'a> {
    text: &'a str,
    follows_blank: bool,
    /// Whether further items of a list were left out after it.
    is_repeated: bool,
}

#[derive(Default)]
struct Builder<'a> {
    parts: Vec<Part<'a>>,
    /// The places of the parentheses that are open.
    open: Vec<usize>,
    previous_end: usize,
}

impl<'a> Builder<'a> {
    /// Whether the part that lies `distance` from the end is one of `texts`.
    fn was(&self, distance: usize, texts: &[&str]) -> bool {
        let part = self.parts.len().checked_sub(distance).map(|place| &self.parts[place]);
        part.is_some_and(|part| texts.iter().any(|text| part.text.eq_ignore_ascii_case(text)))
    }

    fn is_value(&self, lexeme: Lexeme<'_>) -> bool {
        match lexeme.kind {
            Kind::QuotedWord | Kind::Operator | Kind::Punctuation => false,
            Kind::Word => {
                ["true", "false", "null"].iter().any(|word| lexeme.text.eq_ignore_ascii_case(word))
                    && !self.was(1, &["is", "not"])
            }
            _ => true,
        }
    }

    fn add(&mut self, lexeme: Lexeme<'a>) {
        if self.parts.len() >= PARTS_MAX {
            return;
        }
        let mut follows_blank = lexeme.offset > self.previous_end;
        self.previous_end = lexeme.end();

        let is_value = self.is_value(lexeme);
        if is_value && self.was(1, &["-"]) && self.was(2, &["(", "[", ",", "=", "<", ">", "<=", ">=", "<>"]) {
            follows_blank = self.parts.pop().is_some_and(|sign| sign.follows_blank);
        }
        let continues_list = self.was(1, &[","]) && self.was(2, &[VALUE]) && self.was(3, &["(", "["]);
        if is_value && continues_list && self.was(4, &["in", "array"]) {
            return self.repeat_up_to(self.parts.len() - 1);
        }

        self.parts.push(Part { text: if is_value { VALUE } else { lexeme.text }, follows_blank, is_repeated: false });
        match lexeme.text {
            "(" => self.open.push(self.parts.len() - 1),
            ")" => self.close_parenthesis(),
            _ => {}
        }
    }

    /// Drops the parenthesis that has just ended if it follows a comma and one just like it.
    fn close_parenthesis(&mut self) {
        let Some(start) = self.open.pop() else { return };
        let (before, group) = self.parts.split_at(start);
        let Some((comma, before)) = before.split_last() else { return };
        let Some(first) = before.len().checked_sub(group.len()) else { return };
        if comma.text == "," && before[first..].iter().zip(group).all(|(earlier, later)| earlier.text == later.text) {
            self.repeat_up_to(start - 1);
        }
    }

    fn repeat_up_to(&mut self, comma: usize) {
        self.parts.truncate(comma);
        self.parts[comma - 1].is_repeated = true;
    }

    fn finish(mut self) -> Option<Shape> {
        while self.was(1, &[";"]) {
            self.parts.pop();
        }
        let (mut canonical, mut text, mut values) = (Vec::new(), String::new(), 0_usize);
        for part in self.parts.iter().skip_while(|part| part.text == ";") {
            let is_quoted = part.text.starts_with('"');
            canonical.extend(part.text.bytes().map(|byte| if is_quoted { byte } else { byte.to_ascii_lowercase() }));
            canonical.push(0);

            if part.follows_blank && !text.is_empty() {
                text.push(' ');
            }
            if part.text == VALUE {
                values += 1;
                text.push('$');
                text.push_str(&values.to_string());
            } else {
                text.push_str(part.text);
            }
            if part.is_repeated {
                text.push_str(" /*, ... */");
            }
        }
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        (!text.is_empty()).then(|| Shape { id: xxh3_64(&canonical), text: text.into() })
    }
}
