//! Reads the messages that come with every statement in place. pgwire's would copy each name and value.

use super::wire::malformed;
use henge_base::Result;
use henge_value::checked_utf8;

/// What is left of a message.
pub struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    pub fn bytes<const COUNT: usize>(&mut self) -> Result<[u8; COUNT]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// That of a statement or a portal.
    pub fn name(&mut self) -> Result<&'a str> {
        let length = self.0.iter().position(|byte| *byte == 0).ok_or_else(malformed)?;
        let (name, rest) = self.0.split_at(length);
        self.0 = &rest[1..];
        checked_utf8(name)
    }

    /// A parameter's bytes, or `None` for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match i32::from_be_bytes(self.bytes()?) {
            -1 => Ok(None),
            length => self.0.split_off(..length.cast_unsigned() as usize).map(Some).ok_or_else(malformed),
        }
    }

    /// Items after their count.
    pub fn list<T, List: Default + Extend<T>>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<List> {
        let mut list = List::default();
        for _ in 0..u16::from_be_bytes(self.bytes()?) {
            list.extend([item(self)?]);
        }
        Ok(list)
    }

    pub fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}
