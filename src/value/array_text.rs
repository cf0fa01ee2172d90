//! The text form of arrays: `{1,NULL,"a b"}`, or `[0:1]={1,2}` where subscripts do not start at 1.

use crate::array::DIMENSIONS_MAX;
use crate::{Array, DataType, Dimension, TextContext, Value};
use henge_base::{Error, Result, err};

pub(super) fn format(array: &Array, data_type: DataType, context: &dyn TextContext) -> String {
    let element_type = data_type.element().unwrap_or(data_type);
    let texts = array.elements.iter().map(|element| element.to_text(element_type, context));
    if !data_type.is_array && data_type.element().is_some() {
        return texts.collect::<Vec<_>>().join(" ");
    }
    let mut out = String::new();
    if array.dimensions.iter().any(|dimension| dimension.lower != 1) {
        out = array.bounds_text() + "=";
    }
    let items = texts.zip(&array.elements).map(|(text, element)| match element {
        Value::Null => "NULL".to_owned(),
        _ => quoted(text),
    });
    out + &array.nest(items, ["{", ",", "}"])
}

fn quoted(text: String) -> String {
    let is_special = |each: char| each.is_ascii_whitespace() || "\"\\{},\x0b".contains(each);
    if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        text
    }
}

impl Array {
    /// `[1:2][1:3]`
    pub fn bounds_text(&self) -> String {
        self.dimensions.iter().map(|dimension| format!("[{}:{}]", dimension.lower, dimension.upper())).collect()
    }

    /// Joins one text for each element, with brackets around each dimension.
    pub fn nest(&self, items: impl Iterator<Item = String>, [open, separator, close]: [&str; 3]) -> String {
        let depth = self.dimensions.len().max(1);
        let mut out = open.repeat(depth);
        for (index, item) in items.enumerate() {
            if index > 0 {
                let ended =
                    (1..depth).filter(|inner| index.is_multiple_of(Self::element_count(&self.dimensions[*inner..])));
                let ended = ended.count();
                out.extend([&close.repeat(ended), separator, &open.repeat(ended)]);
            }
            out.push_str(&item);
        }
        out + &close.repeat(depth)
    }
}

pub(super) fn parse_vector(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Array> {
    let element_type = data_type.element().unwrap_or(DataType::OID);
    let elements = text.split_ascii_whitespace().map(|word| Value::parse_text(word, element_type, context));
    Ok(Array::counted_from(0, elements.collect::<Result<_>>()?))
}

pub(super) fn parse(input: &str, data_type: DataType, context: &dyn TextContext) -> Result<Array> {
    let malformed = || -> Error { err!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{input}\"") };
    let text = input.trim_ascii();
    let (bounds, rest) = if text.starts_with('[') { text.split_once('=').ok_or_else(malformed)? } else { ("", text) };
    let mut parser = Parser { rest, items: Vec::new() };
    let mut dimensions = parser.braces(1).filter(|_| parser.rest.is_empty()).ok_or_else(malformed)?;
    if !bounds.is_empty() {
        let declared: Option<Vec<_>> = bounds.trim_ascii().split_terminator(']').map(parse_bounds).collect();
        let lengths = |dimensions: &[Dimension]| dimensions.iter().map(|each| each.length).collect::<Vec<_>>();
        dimensions = declared.filter(|declared| lengths(declared) == lengths(&dimensions)).ok_or_else(malformed)?;
    }
    let element_type = DataType { is_array: false, ..data_type };
    let read = |item: &Option<String>| match item {
        Some(text) => Value::parse_text(text, element_type, context),
        None => Ok(Value::Null),
    };
    Array::new(&dimensions, parser.items.iter().map(read).collect::<Result<_>>()?)
}

fn parse_bounds(text: &str) -> Option<Dimension> {
    let text = text.strip_prefix('[')?;
    let (lower, upper) = text.split_once(':').unwrap_or(("1", text));
    let (lower, upper) = (lower.parse::<i32>().ok()?, upper.parse::<i32>().ok()?);
    Some(Dimension { lower, length: (i64::from(upper) - i64::from(lower) + 1).try_into().ok()? })
}

/// Each method gives `None` for bad syntax.
struct Parser<'a> {
    rest: &'a str,
    items: Vec<Option<String>>,
}

impl Parser<'_> {
    fn skip(&mut self, character: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(character).map(|rest| self.rest = rest).is_some()
    }

    /// Reads one pair of braces, and returns the dimensions of what is between them.
    fn braces(&mut self, depth: usize) -> Option<Vec<Dimension>> {
        if depth > DIMENSIONS_MAX || !self.skip('{') {
            return None;
        }
        let (mut length, mut inner) = (0, None);
        while !self.skip('}') {
            if (length > 0 && !self.skip(',')) || Array::check_size(self.items.len()).is_err() {
                return None;
            }
            let is_nested = self.rest.trim_ascii_start().starts_with('{');
            let shape = if is_nested { self.braces(depth + 1)? } else { self.item().map(|()| Vec::new())? };
            if *inner.get_or_insert_with(|| shape.clone()) != shape {
                return None;
            }
            length += 1;
        }
        if length == 0 && depth > 1 {
            return None;
        }
        Some([vec![Dimension { length, lower: 1 }], inner.unwrap_or_default()].concat())
    }

    fn item(&mut self) -> Option<()> {
        let is_quoted = self.skip('"');
        let (mut text, mut escaped_length) = (String::new(), 0);
        let mut characters = self.rest.chars();
        loop {
            self.rest = characters.as_str();
            match characters.next()? {
                '\\' => {
                    text.push(characters.next()?);
                    escaped_length = text.len();
                }
                '"' if is_quoted => {
                    self.rest = characters.as_str();
                    self.items.push(Some(text));
                    return Some(());
                }
                '"' | '{' if !is_quoted => return None,
                ',' | '}' if !is_quoted => break,
                other => text.push(other),
            }
        }
        text.truncate(text.trim_ascii_end().len().max(escaped_length));
        let (is_empty, is_null) = (text.is_empty(), escaped_length == 0 && text.eq_ignore_ascii_case("null"));
        self.items.push((!is_null).then_some(text));
        (!is_empty).then_some(())
    }
}
