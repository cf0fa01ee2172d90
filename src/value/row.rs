//! Stored rows: values by column id. They describe themselves, so decoding needs no types.
//!
//! A row is a version byte and then cells. A cell's first byte holds its kind (high five bits) and its payload's
//! length (low three; 7 means that a varint length follows), so that skipping it reads nothing else. Cells are
//! for columns 0, 1, 2... except that a `COLUMN_ID` cell gives the id of the next. Integers are little-endian
//! and zigzagged, without their high zero bytes. Arrays, documents and records hold further cells.

use crate::json::JSON_DEPTH_MAX;
use crate::types::Boxed;
use crate::{Array, Base, DataType, Dimension, Domain, Interval, Json, Numeric, Text, Value};
use henge_base::{Error, Result, err};

pub type ColumnId = u16;

const VERSION: u8 = 1;
const LENGTH_FOLLOWS: u8 = 7;
const DEPTH_MAX: usize = JSON_DEPTH_MAX + 2 * super::RECORD_DEPTH_MAX + 8;

const COLUMN_ID: u8 = 0;
const NULL: u8 = 1;
const BOOL: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
/// One byte of scale, then the coefficient.
const NUMERIC: u8 = 5;
const NUMERIC_AS_TEXT: u8 = 6;
const TEXT: u8 = 7;
const BYTES: u8 = 8;
const UUID: u8 = 9;
const DATE: u8 = 10;
const TIME: u8 = 11;
const TIMESTAMP: u8 = 12;
const TIMESTAMPTZ: u8 = 13;
/// Months, days and microseconds.
const INTERVAL: u8 = 14;
/// The number of dimensions, each one's length and lower bound, then the elements.
const ARRAY: u8 = 15;
/// Each field's name, `TYPE` and value.
const RECORD: u8 = 16;
/// One cell: a scalar or one of the next two.
const JSONB: u8 = 17;
const JSON_ARRAY: u8 = 18;
const JSON_OBJECT: u8 = 19;
/// One cell: the label's rank.
const ENUM: u8 = 20;
const PADDED: u8 = 21;
/// The OID of a type of [`crate::types`], and a cell with the value's binary form.
const BOXED: u8 = 22;
/// The base's OID and the id of a user's type, whether it is an array, the modifier, and a domain's id and shape.
const TYPE: u8 = 23;

/// Ids must ascend. NULLs are stored, so that they differ from columns added later.
pub fn encode<'a>(columns: impl IntoIterator<Item = (ColumnId, &'a Value)>) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    out.push(VERSION);
    let mut next_id = 0;
    for (id, value) in columns {
        let id = i64::from(id);
        assert!(id >= next_id, "column ids must ascend");
        if id != next_id {
            write_integer(COLUMN_ID, id, &mut out);
        }
        write_value(value, &mut out);
        next_id = id + 1;
    }
    out
}

fn write_cell(kind: u8, payload: &[u8], out: &mut Vec<u8>) {
    let mut length = payload.len();
    out.push(kind << 3 | length.min(LENGTH_FOLLOWS.into()) as u8);
    if length >= LENGTH_FOLLOWS.into() {
        while length >= 0x80 {
            out.push(length as u8 | 0x80);
            length >>= 7;
        }
        out.push(length as u8);
    }
    out.extend_from_slice(payload);
}

fn zigzag(value: i64) -> ([u8; 8], usize) {
    let bits = (value << 1 ^ value >> 63) as u64;
    (bits.to_le_bytes(), 8 - bits.leading_zeros() as usize / 8)
}

fn write_integer(kind: u8, value: i64, out: &mut Vec<u8>) {
    let (bytes, length) = zigzag(value);
    write_cell(kind, &bytes[..length], out);
}

fn write_nested(kind: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let mut payload = Vec::new();
    write(&mut payload);
    write_cell(kind, &payload, out);
}

fn write_numeric(number: &Numeric, out: &mut Vec<u8>) {
    let Numeric::Small { coefficient, scale: scale @ 0..=255 } = *number else {
        return write_cell(NUMERIC_AS_TEXT, number.to_string().as_bytes(), out);
    };
    let (bytes, length) = zigzag(coefficient);
    let mut payload = [scale as u8; 9];
    payload[1..].copy_from_slice(&bytes);
    write_cell(NUMERIC, &payload[..=length], out);
}

fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => write_cell(NULL, &[], out),
        Value::Bool(value) => write_integer(BOOL, i64::from(*value), out),
        Value::Int(value) => write_integer(INT, *value, out),
        Value::Float(value) => write_cell(FLOAT, &value.to_le_bytes(), out),
        Value::Numeric(number) => write_numeric(number, out),
        Value::Text(text) => write_cell(TEXT, text.as_bytes(), out),
        Value::Bytes(bytes) => write_cell(BYTES, bytes, out),
        Value::Enum(rank) => write_nested(ENUM, out, |out| write_numeric(rank, out)),
        Value::Padded(text) => write_cell(PADDED, text.as_bytes(), out),
        Value::Boxed(boxed) => write_nested(BOXED, out, |out| {
            let (oid, bytes) = boxed.to_stored();
            write_integer(INT, oid.into(), out);
            write_cell(BYTES, &bytes, out);
        }),
        Value::Uuid(value) => write_cell(UUID, value.as_bytes(), out),
        Value::Date(days) => write_integer(DATE, i64::from(*days), out),
        Value::Time(micros) => write_integer(TIME, *micros, out),
        Value::Timestamp(micros) => write_integer(TIMESTAMP, *micros, out),
        Value::TimestampTz(micros) => write_integer(TIMESTAMPTZ, *micros, out),
        Value::Interval(Interval { months, days, micros }) => write_nested(INTERVAL, out, |out| {
            [i64::from(*months), i64::from(*days), *micros].iter().for_each(|part| write_integer(INT, *part, out));
        }),
        Value::Jsonb(json) => write_nested(JSONB, out, |out| write_json(json, out)),
        Value::Array(array) => write_nested(ARRAY, out, |out| {
            write_integer(INT, array.dimensions.len() as i64, out);
            for dimension in &array.dimensions {
                write_integer(INT, dimension.length.into(), out);
                write_integer(INT, dimension.lower.into(), out);
            }
            array.elements.iter().for_each(|element| write_value(element, out));
        }),
        Value::Record(record) => write_nested(RECORD, out, |out| {
            for ((name, data_type), value) in record.fields.iter().zip(&record.values) {
                write_cell(TEXT, name.as_bytes(), out);
                write_type(*data_type, out);
                write_value(value, out);
            }
        }),
    }
}

fn write_type(DataType { base, is_array, typmod, domain }: DataType, out: &mut Vec<u8>) {
    let own = [base.info().oid.into(), base.user_type().unwrap_or(0).into(), is_array.into(), typmod.into()];
    let domain = domain.into_iter().flat_map(|domain| [domain.id.into(), domain.is_array.into()]);
    write_nested(TYPE, out, |out| own.into_iter().chain(domain).for_each(|part| write_integer(INT, part, out)));
}

fn write_json(json: &Json, out: &mut Vec<u8>) {
    match json {
        Json::Null => write_cell(NULL, &[], out),
        Json::String(text) => write_cell(TEXT, text.as_bytes(), out),
        Json::Number(number) => write_numeric(number, out),
        Json::Bool(value) => write_integer(BOOL, i64::from(*value), out),
        Json::Array(items) => write_nested(JSON_ARRAY, out, |out| items.iter().for_each(|item| write_json(item, out))),
        Json::Object(members) => write_nested(JSON_OBJECT, out, |out| {
            for (key, value) in members {
                write_cell(TEXT, key.as_bytes(), out);
                write_json(value, out);
            }
        }),
    }
}

/// Every stored column.
pub fn decode(row: &[u8]) -> Result<Vec<(ColumnId, Value)>> {
    let (mut reader, mut columns) = (Reader::new(row)?, Vec::new());
    while let Some((id, cell)) = reader.next_up_to(ColumnId::MAX)? {
        columns.push((id, cell.value(DEPTH_MAX)?));
    }
    Ok(columns)
}

/// Whether two rows store the same in each column that the row `columns` has. Its values stand in for absent ones.
pub fn agree_in(columns: &[u8], left: &[u8], right: &[u8]) -> Result<bool> {
    let (mut columns, mut left, mut right) = (Reader::new(columns)?, Reader::new(left)?, Reader::new(right)?);
    while let Some((id, if_absent)) = columns.next_up_to(ColumnId::MAX)? {
        if left.cell(id)?.unwrap_or(if_absent) != right.cell(id)?.unwrap_or(if_absent) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads chosen columns, skipping the others without decoding them.
pub struct Reader<'a> {
    cells: Cells<'a>,
    next_id: u32,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(row: &'a [u8]) -> Result<Self> {
        match row {
            [VERSION, cells @ ..] => Ok(Self { cells: Cells(cells), next_id: 0 }),
            _ => Err(err!(DATA_CORRUPTED, "a stored row is malformed, or was written by a later release")),
        }
    }

    /// `None` if the row has no such column. Ids must ascend from call to call.
    #[inline]
    pub fn column(&mut self, id: ColumnId) -> Result<Option<Value>> {
        let mut value = Value::Null;
        Ok(self.column_into(id, &mut value)?.then_some(value))
    }

    /// The same, straight into `slot`, which saves a scan much copying. Returns whether the row has the column.
    #[inline]
    pub fn column_into(&mut self, id: ColumnId, slot: &mut Value) -> Result<bool> {
        while let Some((found, cell)) = self.next_up_to(id)? {
            match cell.kind {
                _ if found != id => continue,
                INT => *slot = Value::Int(cell.integer()?),
                TEXT => *slot = Value::Text(Text::new(cell.text()?)),
                _ => *slot = cell.value(DEPTH_MAX)?,
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn cell(&mut self, id: ColumnId) -> Result<Option<Cell<'a>>> {
        while let Some((found, cell)) = self.next_up_to(id)? {
            if found == id {
                return Ok(Some(cell));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn next_up_to(&mut self, id_max: ColumnId) -> Result<Option<(ColumnId, Cell<'a>)>> {
        while self.next_id <= id_max.into() && !self.cells.0.is_empty() {
            let cell = self.cells.take()?;
            if cell.kind == COLUMN_ID {
                self.next_id = cell.integer()?;
            } else {
                self.next_id += 1;
                return Ok(Some(((self.next_id - 1) as ColumnId, cell)));
            }
        }
        Ok(None)
    }
}

#[cold]
fn corrupt() -> Error {
    err!(DATA_CORRUPTED, "a stored row is malformed")
}

struct Cells<'a>(&'a [u8]);

impl<'a> Cells<'a> {
    #[inline(always)]
    fn take(&mut self) -> Result<Cell<'a>> {
        let header = *self.0.split_off_first().ok_or_else(corrupt)?;
        let length = if header & 7 == LENGTH_FOLLOWS { self.varint()? } else { usize::from(header & 7) };
        Ok(Cell { kind: header >> 3, payload: self.0.split_off(..length).ok_or_else(corrupt)? })
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.0.split_off_first().ok_or_else(corrupt)?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(value);
            }
        }
        Err(corrupt())
    }

    fn integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        self.take()?.integer()
    }

    /// Calls `read` until the cells run out.
    fn all<T>(mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| read(&mut self))).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Cell<'a> {
    kind: u8,
    payload: &'a [u8],
}

impl<'a> Cell<'a> {
    #[inline]
    fn integer<T: TryFrom<i64>>(self) -> Result<T> {
        let bits = self.payload.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        T::try_from((bits >> 1) as i64 ^ -((bits & 1) as i64)).map_err(|_| corrupt())
    }

    fn text(self) -> Result<&'a str> {
        std::str::from_utf8(self.payload).map_err(|_| corrupt())
    }

    #[inline]
    fn value(self, depth_left: usize) -> Result<Value> {
        Ok(match (self.kind, self.payload) {
            (NULL, _) => Value::Null,
            (BOOL, payload) => Value::Bool(!payload.is_empty()),
            (INT, _) => Value::Int(self.integer()?),
            (FLOAT, payload) => Value::Float(f64::from_le_bytes(payload.try_into().map_err(|_| corrupt())?)),
            (NUMERIC, [scale, payload @ ..]) => {
                Numeric::Small { coefficient: Self { payload, ..self }.integer()?, scale: u16::from(*scale) }.into()
            }
            (TEXT, _) => Value::Text(Text::new(self.text()?)),
            (DATE, _) => Value::Date(self.integer()?),
            (TIME, _) => Value::Time(self.integer()?),
            (TIMESTAMP, _) => Value::Timestamp(self.integer()?),
            (TIMESTAMPTZ, _) => Value::TimestampTz(self.integer()?),
            _ => self.rarer_value(depth_left.checked_sub(1).ok_or_else(corrupt)?)?,
        })
    }

    fn rarer_value(self, depth_left: usize) -> Result<Value> {
        let mut cells = Cells(self.payload);
        Ok(match self.kind {
            NUMERIC_AS_TEXT => Value::Numeric(self.text()?.parse().map_err(|_| corrupt())?),
            BYTES => self.payload.into(),
            ENUM => Value::Enum(cells.take()?.value(depth_left)?.as_numeric().map_err(|_| corrupt())?.clone()),
            PADDED => Value::Padded(self.text()?.into()),
            BOXED => Boxed::from_stored(cells.integer()?, cells.take()?.payload).ok_or_else(corrupt)?,
            UUID => uuid::Uuid::from_slice(self.payload).map_err(|_| corrupt())?.into(),
            INTERVAL => Interval { months: cells.integer()?, days: cells.integer()?, micros: cells.integer()? }.into(),
            JSONB => cells.take()?.json(depth_left)?.into(),
            ARRAY => {
                let dimensions = (0..cells.integer::<u8>()?)
                    .map(|_| Ok(Dimension { length: cells.integer()?, lower: cells.integer()? }))
                    .collect::<Result<Vec<_>>>()?;
                let elements = cells.all(|cells| cells.take()?.value(depth_left))?;
                Array::new(&dimensions, elements).map_err(|_| corrupt())?.into()
            }
            RECORD => {
                let fields = cells.all(|cells| {
                    let name = cells.take()?.text()?.to_owned();
                    let data_type = cells.take()?.data_type()?;
                    Ok(((name, data_type), cells.take()?.value(depth_left)?))
                })?;
                let (fields, values): (Vec<_>, _) = fields.into_iter().unzip();
                Value::record(fields.into(), values)
            }
            _ => return Err(corrupt()),
        })
    }

    fn data_type(self) -> Result<DataType> {
        let mut cells = Cells(self.payload);
        let base = match (cells.integer()?, cells.integer()?) {
            (oid, 0) => DataType::from_oid(oid).ok_or_else(corrupt)?.base,
            (oid, id) if oid == Base::Enum(id).info().oid => Base::Enum(id),
            (_, id) => Base::Composite(id),
        };
        let (is_array, typmod) = (cells.integer::<u8>()? != 0, cells.integer()?);
        let domain = match cells.0 {
            [] => None,
            _ => Some(Domain { id: cells.integer()?, is_array: cells.integer::<u8>()? != 0 }),
        };
        Ok(DataType { base, is_array, typmod, domain })
    }

    fn json(self, depth_left: usize) -> Result<Json> {
        let (cells, depth_left) = (Cells(self.payload), depth_left.checked_sub(1).ok_or_else(corrupt)?);
        Ok(match self.kind {
            JSON_ARRAY => Json::Array(cells.all(|cells| cells.take()?.json(depth_left))?),
            JSON_OBJECT => {
                Json::Object(cells.all(|cells| Ok((cells.take()?.text()?.into(), cells.take()?.json(depth_left)?)))?)
            }
            _ => match self.value(depth_left)? {
                Value::Null => Json::Null,
                Value::Bool(value) => Json::Bool(value),
                Value::Numeric(number) => Json::Number(number),
                Value::Text(text) => Json::String(text),
                _ => return Err(corrupt()),
            },
        })
    }
}
