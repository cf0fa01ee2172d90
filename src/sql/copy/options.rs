//! COPY's options, checked against each other.

use crate::parse::{OptionValue, parse_flag};
use henge_base::{Error, Result, err};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    None,
    Present,
    /// It must name the columns.
    Match,
}

pub struct Options {
    pub format: Format,
    pub delimiter: u8,
    pub null: String,
    pub header: Header,
    pub quote: u8,
    pub escape: u8,
    pub force_quote: OptionValue,
    pub force_not_null: OptionValue,
    pub force_null: OptionValue,
}

impl Options {
    pub fn new(given: &[(String, OptionValue)], is_input: bool) -> Result<Self> {
        let value = |name: &str| given.iter().find(|(given, _)| given == name).map(|(_, value)| value);
        let text = |name: &str| match value(name) {
            None => Ok(None),
            Some(OptionValue::Text(text)) => Ok(Some(text.as_str())),
            Some(_) => Err(err!(SYNTAX_ERROR, "{name} requires a parameter")),
        };
        let byte = |name: &str, default: u8| match text(name)?.map(str::as_bytes) {
            None => Ok(default),
            Some([b'\r' | b'\n']) => {
                Err(err!(INVALID_PARAMETER_VALUE, "COPY {name} cannot be newline or carriage return"))
            }
            Some([byte]) => Ok(*byte),
            Some(_) => Err(err!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character")),
        };
        let columns = |name: &str| match value(name) {
            Some(OptionValue::Text(_) | OptionValue::Absent) => {
                Err(err!(SYNTAX_ERROR, "{name} requires a list of columns"))
            }
            list => Ok(list.cloned().unwrap_or(OptionValue::Absent)),
        };
        let format = match text("format")?.map(str::to_lowercase).as_deref() {
            None | Some("text") => Format::Text,
            Some("csv") => Format::Csv,
            Some("binary") => Format::Binary,
            Some(other) => return Err(err!(INVALID_PARAMETER_VALUE, "COPY format \"{other}\" not recognized")),
        };
        check_names(given, format, is_input)?;
        if let Some(encoding) = text("encoding")?.filter(|it| !it.replace('-', "").eq_ignore_ascii_case("utf8")) {
            return Err(
                Error::unsupported(format!("COPY in encoding {encoding}")).with_hint("Convert the file to UTF-8.")
            );
        }
        let quote = byte("quote", b'"')?;
        let options = Self {
            format,
            delimiter: byte("delimiter", if format == Format::Csv { b',' } else { b'\t' })?,
            null: text("null")?.unwrap_or(if format == Format::Csv { "" } else { "\\N" }).to_owned(),
            header: header(value("header"), is_input)?,
            quote,
            escape: byte("escape", quote)?,
            force_quote: columns("force_quote")?,
            force_not_null: columns("force_not_null")?,
            force_null: columns("force_null")?,
        };
        options.check_characters()?;
        Ok(options)
    }

    fn check_characters(&self) -> Result<()> {
        let is_csv = self.format == Format::Csv;
        let is_escape_part = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"\\.".contains(&byte);
        let problem = if !is_csv && is_escape_part(self.delimiter) {
            "COPY delimiter cannot be a lower-case letter, a digit, a backslash or a period"
        } else if is_csv && self.delimiter == self.quote {
            "COPY delimiter and quote must be different"
        } else if self.null.bytes().any(|it| [b'\r', b'\n', self.delimiter].contains(&it) || is_csv && it == self.quote)
        {
            "COPY null representation cannot hold a newline, the delimiter or the quote"
        } else {
            return Ok(());
        };
        Err(err!(INVALID_PARAMETER_VALUE, "{problem}"))
    }
}

fn check_names(given: &[(String, OptionValue)], format: Format, is_input: bool) -> Result<()> {
    for (index, (name, _)) in given.iter().enumerate() {
        let applies = match name.as_str() {
            // FREEZE spares PostgreSQL a later vacuum, which Henge never needs.
            "format" | "encoding" | "freeze" => true,
            "delimiter" | "null" | "header" => format != Format::Binary,
            "quote" | "escape" => format == Format::Csv,
            "force_quote" => format == Format::Csv && !is_input,
            "force_null" | "force_not_null" => format == Format::Csv && is_input,
            "default" | "on_error" => return Err(Error::unsupported(format!("COPY option {name}"))),
            _ => return Err(err!(SYNTAX_ERROR, "option \"{name}\" not recognized")),
        };
        if !applies {
            return Err(err!(FEATURE_NOT_SUPPORTED, "COPY option {name} does not apply to this format or direction"));
        } else if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(err!(SYNTAX_ERROR, "conflicting or redundant options"));
        }
    }
    Ok(())
}

fn header(value: Option<&OptionValue>, is_input: bool) -> Result<Header> {
    match value {
        None => Ok(Header::None),
        Some(OptionValue::Absent) => Ok(Header::Present),
        Some(OptionValue::Text(text)) if is_input && text.eq_ignore_ascii_case("match") => Ok(Header::Match),
        Some(OptionValue::Text(text)) if parse_flag(text) == Some(true) => Ok(Header::Present),
        Some(OptionValue::Text(text)) if parse_flag(text) == Some(false) => Ok(Header::None),
        Some(_) => Err(err!(SYNTAX_ERROR, "header requires a Boolean value or, in COPY FROM, \"match\"")),
    }
}

/// For each of the copied columns, whether a FORCE option names it.
pub fn chosen(option: &OptionValue, names: &[&str]) -> Result<Vec<bool>> {
    let OptionValue::Columns(listed) = option else { return Ok(vec![*option == OptionValue::AllColumns; names.len()]) };
    match listed.iter().find(|name| !names.contains(&name.as_str())) {
        Some(name) => Err(err!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is not referenced by COPY")),
        None => Ok(names.iter().map(|name| listed.iter().any(|listed| listed == name)).collect()),
    }
}
