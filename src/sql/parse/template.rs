//! Lifts the constants out of a short statement, so that statements of one shape can share a plan.

use super::scan::{Kind, Lexeme, Scanner};
use henge_value::DataType;
use std::borrow::Cow;
use std::fmt::Write;

const TEXT_BYTES_MAX: usize = 2048;

/// Where these occur, the planner compares expressions with each other, constants included.
const COMPARES_EXPRESSIONS: [&str; 4] = ["group", "distinct", "over", "conflict"];

pub struct Template<'a> {
    /// With `$1`, `$2` and so on for the constants.
    pub text: String,
    /// A number has the type that it would have had in place. A string's is left to inference, as it was.
    pub types: Vec<Option<DataType>>,
    pub constants: Vec<Cow<'a, str>>,
}

/// Lifts only what a parameter means the same as: an operand of a comparison or sum after WHERE or SET, or a
/// whole item of an INSERT's VALUES. Gives `None` if there is nothing to lift.
pub fn template(text: &str) -> Option<Template<'_>> {
    let is = |lexeme: &Lexeme, word: &str| lexeme.text.eq_ignore_ascii_case(word);
    let mut lexemes = Scanner::new(text).peekable();
    let verb = lexemes.next().filter(|_| text.len() <= TEXT_BYTES_MAX)?;
    ["select", "insert", "update", "delete"].into_iter().find(|word| is(&verb, word))?;
    let mut template = Template { text: String::with_capacity(text.len()), types: Vec::new(), constants: Vec::new() };
    let (mut previous, mut copied, mut depth) = (verb, 0, 0_i32);
    let (mut in_values, mut in_condition) = (false, false);
    while let Some(lexeme) = lexemes.next() {
        let next = lexemes.peek().map_or("", |next| next.text);
        match lexeme.kind {
            Kind::Parameter | Kind::Unterminated => return None,
            Kind::Word if COMPARES_EXPRESSIONS.iter().any(|word| is(&lexeme, word)) => return None,
            Kind::Word if depth == 0 && is(&verb, "insert") => in_values = is(&lexeme, "values"),
            Kind::Word => in_condition |= is(&lexeme, "where") || is(&lexeme, "set"),
            Kind::Punctuation => match lexeme.text {
                "(" | "[" => depth += 1,
                ")" | "]" => depth -= 1,
                ";" if !next.is_empty() => return None,
                _ => {}
            },
            Kind::Number | Kind::String => {
                let is_item = in_values && depth == 1 && matches!((previous.text, next), ("(" | "," | "-", "," | ")"));
                let is_operand = in_condition && ["=", "<", ">", "<=", ">=", "<>", "+", "-"].contains(&previous.text);
                if (is_item || is_operand) && !next.starts_with([':', '\'']) {
                    template.types.push(constant_type(&lexeme)?);
                    template.constants.push(constant_text(&lexeme));
                    write!(template.text, "{} ${} ", &text[copied..lexeme.offset], template.types.len()).ok()?;
                    copied = lexeme.end();
                }
            }
            _ => {}
        }
        previous = lexeme;
    }
    template.text.push_str(&text[copied..]);
    (copied > 0).then_some(template)
}

/// `None` for the numbers whose type depends on their sign, and for odd spellings.
fn constant_type(lexeme: &Lexeme) -> Option<Option<DataType>> {
    const INT4_END: i64 = 1 << 31;
    match lexeme.text.parse::<i64>() {
        _ if lexeme.kind == Kind::String => Some(None),
        Ok(..INT4_END) => Some(Some(DataType::INT4)),
        Ok(INT4_END) => None,
        Ok(_) => Some(Some(DataType::INT8)),
        Err(_) => lexeme.text.contains('.').then_some(Some(DataType::NUMERIC)),
    }
}

fn constant_text<'a>(lexeme: &Lexeme<'a>) -> Cow<'a, str> {
    if lexeme.kind == Kind::Number {
        return lexeme.text.into();
    }
    let body = &lexeme.text[1..lexeme.text.len() - 1];
    if body.contains('\'') { body.replace("''", "'").into() } else { body.into() }
}
