//! `time with time zone`.

use super::Datum;
use crate::binary::malformed;
use crate::datetime::{self, DAY, SECOND};
use crate::{Base, DataType, TextContext, Utc, Value};
use henge_base::{Result, err};

/// No offset from UTC reaches it.
const OFFSET_SECONDS_END: u32 = 16 * 3600;

#[derive(Clone, Copy, Debug)]
pub struct TimeTz {
    /// Since local midnight.
    pub micros: i64,
    pub seconds_east: i64,
}

impl TimeTz {
    pub fn new(micros: i64, seconds_east: i64) -> Result<Self> {
        if seconds_east.unsigned_abs() >= OFFSET_SECONDS_END.into() {
            return Err(err!(INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range"));
        }
        if (0..=DAY).contains(&micros) {
            Ok(Self { micros, seconds_east })
        } else {
            Err(datetime::out_of_range("time"))
        }
    }

    /// Since midnight in UTC of the local day, so it may be negative, or more than a day.
    pub fn utc_micros(self) -> i64 {
        self.micros - self.seconds_east * SECOND
    }
}

impl Datum for TimeTz {
    fn base(&self) -> Base {
        Base::TimeTz
    }

    fn parse(text: &str, _: DataType, context: &dyn TextContext) -> Result<Self> {
        datetime::parse_time_with_zone(text, context)
    }

    fn to_text(&self, _: DataType, _: &dyn TextContext) -> String {
        Value::Time(self.micros).to_text(DataType::TIME, &Utc) + &datetime::offset_text(self.seconds_east, false)
    }

    fn from_binary(bytes: &[u8], _: DataType) -> Result<Self> {
        let (micros, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let seconds_west = i32::from_be_bytes(rest.try_into().map_err(|_| malformed())?);
        Self::new(i64::from_be_bytes(*micros), -i64::from(seconds_west))
    }

    fn write_binary(&self, _: DataType, out: &mut Vec<u8>) {
        out.extend(self.micros.to_be_bytes());
        out.extend((-self.seconds_east as i32).to_be_bytes());
    }

    /// One instant in two zones is two values, of which the eastern comes first.
    fn write_key(&self, out: &mut Vec<u8>) {
        crate::key::write_integer(self.utc_micros(), out);
        crate::key::write_integer(-self.seconds_east, out);
    }

    fn fit(&self, data_type: DataType, _: bool) -> Result<Option<Value>> {
        let rounded = |digits| Value::boxed(Self { micros: datetime::round_micros(self.micros, digits), ..*self });
        Ok(data_type.fractional_digits().map(rounded))
    }
}
