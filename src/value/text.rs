//! PostgreSQL's text forms.

use crate::datetime::styled;
use crate::types::{Input, enumeration, record};
use crate::{
    Base, DataType, Interval, IntervalStyle, Json, Outline, Styles, UserTypes, Value, Zone, array_text, datetime,
};
use henge_base::{Error, Oid, Result, err};
use std::fmt::{self, Write};
use std::num::IntErrorKind;
use std::ops::RangeInclusive;

pub const NAME_BYTES_MAX: usize = 63;

/// What text forms depend on in a session. `sql::functions::SessionContext` is one.
pub trait TextContext {
    fn zone(&self) -> &Zone;

    fn styles(&self) -> Styles {
        Styles::default()
    }

    /// What `'now'` means, as a `timestamptz`.
    fn now(&self) -> Option<i64> {
        None
    }

    fn types(&self) -> Option<&dyn UserTypes> {
        None
    }

    fn object_name(&self, _kind: Base, _oid: Oid) -> Option<String> {
        None
    }

    fn object_id(&self, kind: Base, _name: &str) -> Result<Oid> {
        Err(Error::unsupported(format_args!("a {} name outside a session", kind.info().name)))
    }
}

/// The context of no session.
pub struct Utc;

impl TextContext for Utc {
    fn zone(&self) -> &Zone {
        static UTC: Zone = Zone::UTC;
        &UTC
    }
}

impl TextContext for Zone {
    fn zone(&self) -> &Zone {
        self
    }
}

impl Base {
    /// The values of an integer or OID type.
    #[inline]
    pub fn integer_range(self) -> RangeInclusive<i64> {
        match self {
            Self::Int2 => i16::MIN.into()..=i16::MAX.into(),
            Self::Int4 => i32::MIN.into()..=i32::MAX.into(),
            Self::Int8 => i64::MIN..=i64::MAX,
            _ => 0..=u32::MAX.into(),
        }
    }
}

pub(crate) fn invalid(text: &str, base: Base) -> Error {
    err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {}: \"{text}\"", base.info().sql_name)
}

fn out_of_range(text: &str, base: Base) -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {}", base.info().sql_name)
}

fn parse_integer(text: &str, base: Base) -> Result<i64> {
    match text.trim_ascii().parse() {
        Ok(value) if base.integer_range().contains(&value) => Ok(value),
        Err(error) if matches!(error.kind(), IntErrorKind::Empty | IntErrorKind::InvalidDigit) => {
            Err(invalid(text, base))
        }
        _ => Err(out_of_range(text, base)),
    }
}

fn parse_float(text: &str, base: Base) -> Result<f64> {
    let trimmed = text.trim_ascii();
    let parsed = if base == Base::Float4 { trimmed.parse::<f32>().map(f64::from) } else { trimmed.parse() };
    let value = parsed.map_err(|_| invalid(text, base))?;
    let mut mantissa = trimmed.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (value == 0.0 || value.is_infinite()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err(out_of_range(text, base));
    }
    Ok(value)
}

fn parse_bool(text: &str) -> Result<bool> {
    let word = text.trim_ascii().to_ascii_lowercase();
    let begins = |words: [&str; 4]| words.iter().any(|whole| whole.starts_with(&word));
    match (begins(["true", "yes", "on", "1"]), begins(["false", "no", "off", "0"])) {
        (is_true, is_false) if is_true != is_false => Ok(is_true),
        _ => Err(invalid(text, Base::Bool)),
    }
}

fn parse_uuid(text: &str) -> Result<uuid::Uuid> {
    let bare = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text);
    let (mut bits, mut digits) = (0_u128, 0);
    for group in bare.split('-') {
        // A hyphen may follow any group of four digits but the last.
        if group.is_empty() || !group.len().is_multiple_of(4) || digits + group.len() > 32 {
            return Err(invalid(text, Base::Uuid));
        }
        for digit in group.chars() {
            bits = bits << 4 | u128::from(digit.to_digit(16).ok_or_else(|| invalid(text, Base::Uuid))?);
        }
        digits += group.len();
    }
    if digits == 32 { Ok(uuid::Uuid::from_u128(bits)) } else { Err(invalid(text, Base::Uuid)) }
}

/// The byte of a `"char"`: that of an octal escape such as `\303`, or else the text's first.
pub fn char_byte(text: &str) -> u8 {
    match *text.as_bytes() {
        [b'\\', high @ b'0'..=b'7', middle @ b'0'..=b'7', low @ b'0'..=b'7'] => {
            (high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')
        }
        [first, ..] => first,
        [] => 0,
    }
}

/// A `"char"` is held as it is written, with an octal escape for a byte beyond ASCII.
pub fn char_value(byte: u8) -> Value {
    match byte {
        0 => Value::text(""),
        1..0x80 => Value::text(char::from(byte).encode_utf8(&mut [0])),
        _ => format!("\\{byte:o}").into(),
    }
}

pub fn decode_hex(text: &str) -> Result<Vec<u8>> {
    hex::decode(text.split_ascii_whitespace().collect::<String>())
        .map_err(|error| err!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: {error}"))
}

/// The older form of `bytea`, in which a backslash is followed by another or by three octal digits.
pub fn decode_escapes(text: &str) -> Result<Vec<u8>> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            [b'\\', ..] => return Err(err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// The bytes as a string, which in PostgreSQL never holds a zero byte.
pub fn checked_utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| not_utf8()).and_then(without_zero_byte)
}

fn without_zero_byte(text: &str) -> Result<&str> {
    if text.contains('\0') { Err(not_utf8()) } else { Ok(text) }
}

fn not_utf8() -> Error {
    err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\"")
}

/// The shortest digits that read back exactly, with an exponent where C's `%g` would use one.
fn write_float(value: f64, is_float4: bool, out: &mut impl Write) -> fmt::Result {
    if value.is_infinite() {
        return out.write_str(if value < 0.0 { "-Infinity" } else { "Infinity" });
    }
    let scientific = if is_float4 { format!("{:e}", value as f32) } else { format!("{value:e}") };
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..6 if is_float4 => write!(out, "{}", value as f32),
        -4..15 if !is_float4 => write!(out, "{value}"),
        exponent => write!(out, "{mantissa}e{exponent:+03}"),
    }
}

/// With so many significant digits at most, as C's `%g` has it.
fn write_rounded(value: f64, digits: i8, out: &mut impl Write) -> fmt::Result {
    let digits = i32::from(digits.max(1));
    let scientific = format!("{value:.*e}", digits as usize - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    // So few digits are the shortest that read back as the float nearest to them.
    let shortest = |text: &str| text.parse::<f64>().unwrap_or(value);
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent if (-4..digits).contains(&exponent) => write!(out, "{}", shortest(&scientific)),
        exponent => write!(out, "{}e{exponent:+03}", shortest(mantissa)),
    }
}

/// A string as an SQL literal.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Value {
    /// Reads a value, and fits it to the type's modifier as an assignment would.
    pub fn parse_text(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Value> {
        let base = data_type.base;
        let value = match base {
            _ if data_type.is_array => return array_text::parse(text, data_type, context).map(Self::from),
            Base::Int2Vector | Base::OidVector => array_text::parse_vector(text, data_type, context)?.into(),
            Base::Bool => parse_bool(text)?.into(),
            Base::Int2 | Base::Int4 | Base::Int8 | Base::Oid => parse_integer(text, base)?.into(),
            Base::Float4 | Base::Float8 => parse_float(text, base)?.into(),
            Base::Numeric => Self::Numeric(text.parse()?),
            Base::Text | Base::Varchar | Base::Bpchar | Base::Name | Base::Char | Base::Unknown | Base::Void => {
                without_zero_byte(text)?.into()
            }
            Base::Bytea => text.strip_prefix("\\x").map_or_else(|| decode_escapes(text), decode_hex)?.into(),
            Base::Uuid => parse_uuid(text)?.into(),
            Base::Date | Base::Time | Base::Timestamp | Base::TimestampTz => {
                datetime::parse_moment(text, base, context)?
            }
            Base::Interval => {
                Interval::parse_in_style(text, data_type.interval_fields(), context.styles().interval)?.into()
            }
            Base::Json => Outline::validate(text).map(|_| text)?.into(),
            Base::Jsonb => Json::parse(text)?.into(),
            Base::Record | Base::Composite(_) => record::parse(text, data_type, context)?,
            Base::Enum(_) => enumeration::parse(text, data_type, context)?,
            Base::Xid => parse_integer(text, Base::Oid)?.into(),
            Base::AclItem | Base::NodeTree => without_zero_byte(text)?.into(),
            _ if base.is_object_name() => match text {
                "-" => Self::Int(0),
                _ => text.parse::<Oid>().or_else(|_| context.object_id(base, text))?.into(),
            },
            _ => (Input::for_base(base)?.parse)(text, data_type, context)?,
        };
        value.fit(data_type, false)
    }

    /// NULL, which has no text form, gives the empty string.
    pub fn to_text(&self, data_type: DataType, context: &dyn TextContext) -> String {
        let mut text = String::new();
        self.write_text(data_type, context, &mut text).expect("a String takes any text");
        text
    }

    /// Appends the text form.
    pub fn write_text(&self, data_type: DataType, context: &dyn TextContext, out: &mut impl Write) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => out.write_char(if *value { 't' } else { 'f' }),
            Self::Int(0) if data_type.base.is_object_name() => out.write_char('-'),
            Self::Int(oid) if data_type.base.is_object_name() => {
                out.write_str(&context.object_name(data_type.base, *oid as Oid).unwrap_or_else(|| oid.to_string()))
            }
            Self::Int(value) => out.write_str(itoa::Buffer::new().format(*value)),
            Self::Float(value) => match context.styles().extra_float_digits.filter(|_| value.is_finite()) {
                Some(extra) => write_rounded(*value, if data_type.base == Base::Float4 { 6 } else { 15 } + extra, out),
                None => write_float(*value, data_type.base == Base::Float4, out),
            },
            Self::Numeric(value) => write!(out, "{value}"),
            Self::Text(text) => {
                out.write_str(text)?;
                (0..data_type.padding_for(text)).try_for_each(|_| out.write_char(' '))
            }
            Self::Bytes(bytes) if context.styles().escapes_bytes => bytes.iter().try_for_each(|byte| match byte {
                b'\\' => out.write_str("\\\\"),
                b' '..=b'~' => out.write_char(char::from(*byte)),
                _ => write!(out, "\\{byte:03o}"),
            }),
            Self::Bytes(bytes) => write!(out, "\\x{}", hex::encode(bytes)),
            Self::Uuid(value) => write!(out, "{value}"),
            Self::Date(date) => styled::write_date(*date, context.styles(), out),
            Self::Time(micros) => datetime::write_time(micros.unsigned_abs(), out),
            Self::Timestamp(micros) => styled::write_timestamp(*micros, None, context.styles(), out),
            Self::TimestampTz(micros) => styled::write_timestamp(*micros, Some(context.zone()), context.styles(), out),
            Self::Interval(value) => match context.styles().interval {
                IntervalStyle::Postgres => write!(out, "{value}"),
                IntervalStyle::Verbose => styled::write_verbose(*value, out),
                IntervalStyle::Standard => styled::write_standard(*value, out),
                IntervalStyle::Iso => value.write_iso(out),
            },
            Self::Jsonb(json) => write!(out, "{json}"),
            Self::Array(array) => out.write_str(&array_text::format(array, data_type, context)),
            Self::Record(record) => out.write_str(&record::to_text(record, context)),
            Self::Enum(rank) => out.write_str(&enumeration::to_text(rank, data_type, context)),
            Self::Padded(text) => out.write_str(text),
            Self::Boxed(boxed) => out.write_str(&boxed.datum().to_text(data_type, context)),
        }
    }

    /// The value as SQL would spell it, such as `5`, `'it''s'` or `NULL`.
    pub fn to_literal(&self, data_type: DataType, context: &dyn TextContext) -> String {
        let is_number = match self {
            Self::Null => return "NULL".to_owned(),
            Self::Bool(value) => return value.to_string(),
            Self::Int(_) => !data_type.base.is_object_name(),
            Self::Float(value) => value.is_finite(),
            Self::Numeric(value) => value.is_finite(),
            _ => false,
        };
        let text = self.to_text(data_type, context);
        if is_number { text } else { quote_literal(&text) }
    }

    /// Rounds or checks against the type's modifier. Only an explicit cast may cut a string short.
    pub fn fit(self, data_type: DataType, explicit: bool) -> Result<Value> {
        if !data_type.restricts_values() {
            return Ok(self);
        }
        let round = |micros| datetime::round_micros(micros, data_type.fractional_digits().unwrap_or(6));
        Ok(match (&self, data_type.precision_and_scale()) {
            (Self::Text(text), _) if data_type.base == Base::Char => char_value(char_byte(text)),
            (Self::Text(text), _) if data_type.keeps_padding() && text.ends_with(' ') => {
                Self::Padded(text.as_str().into())
            }
            (Self::Padded(_), _) if !data_type.keeps_padding() => {
                Self::text(self.as_str()?).fit(data_type, explicit)?
            }
            (Self::Boxed(boxed), _) => boxed.datum().fit(data_type, explicit)?.unwrap_or(self),
            (Self::Text(text), _) => match fit_text(text, data_type, explicit)? {
                fitted if fitted.len() == text.len() => self,
                fitted => fitted.into(),
            },
            (Self::Numeric(number), Some((precision, scale))) => number.fit(precision, scale)?.into(),
            (Self::Time(micros), _) => Self::Time(round(*micros)),
            (Self::Timestamp(micros), _) => Self::Timestamp(round(*micros)),
            (Self::TimestampTz(micros), _) => Self::TimestampTz(round(*micros)),
            (Self::Interval(interval), _) => {
                let kept = data_type.interval_fields().truncate(*interval);
                Interval { micros: round(kept.micros), ..kept }.into()
            }
            (Self::Array(array), _) => array.try_map(|element| element.clone().fit(data_type, explicit))?.into(),
            _ => self,
        })
    }
}

impl DataType {
    /// Whether `Value::fit` can change or refuse a value.
    pub(crate) fn restricts_values(self) -> bool {
        self.typmod >= 0 || matches!(self.base, Base::Bpchar | Base::Name | Base::Char)
    }

    /// Whether it is a `character` of no particular length, whose values hold their own trailing blanks.
    pub fn keeps_padding(self) -> bool {
        self.base == Base::Bpchar && self.typmod < 0
    }

    /// How many blanks follow `text` in a `char(n)`.
    pub fn padding_for(self, text: &str) -> usize {
        match self.character_limit() {
            Some(width) if self.base == Base::Bpchar => width.saturating_sub(text.chars().count()),
            _ => 0,
        }
    }
}

fn fit_text(text: &str, data_type: DataType, explicit: bool) -> Result<&str> {
    let limit = data_type.character_limit();
    let end = limit.filter(|limit| *limit < text.len()).and_then(|limit| text.char_indices().nth(limit));
    let (kept, excess) = text.split_at(end.map_or(text.len(), |(end, _)| end));
    match data_type.base {
        Base::Name => Ok((0..=NAME_BYTES_MAX).rev().find_map(|end| text.get(..end)).unwrap_or_default()),
        _ if !explicit && excess.bytes().any(|byte| byte != b' ') => Err(err!(
            STRING_DATA_RIGHT_TRUNCATION,
            "value too long for type {}",
            DataType { is_array: false, domain: None, ..data_type }
        )),
        Base::Bpchar => Ok(kept.trim_end_matches(' ')),
        _ => Ok(kept),
    }
}
