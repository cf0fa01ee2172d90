//! Dates, times, intervals and zones.
#![allow(unused_variables)]
use crate::types::Result;
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Interval { pub months: i32, pub days: i32, pub micros: i64 }
impl Interval {
    /// Its length in microseconds, with months of 30 days.
    pub fn span(self) -> i128 { unimplemented!() }
}
/// A time zone. Cheap to clone; the default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Zone {}
impl Zone {
    /// A value of the `TimeZone` setting (22023 if there is no such zone).
    pub fn parse(name: &str) -> Result<Self> { unimplemented!() }
    pub fn name(&self) -> &str { unimplemented!() }
}
pub fn from_unix_micros(micros: u64) -> i64 { unimplemented!() }
/// Times before 1970 give 0.
pub fn to_unix_micros(timestamp: i64) -> u64 { unimplemented!() }
