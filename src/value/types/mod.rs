//! The types that are one module each, and the interface that they share.
//!
//! To add one, implement [`Datum`] in a module here, and name it in a row of the table in `data_type.rs`. Its
//! functions, operators and casts are a module of `sql::functions`. Nothing else needs to know of it: rows, keys,
//! arrays, COPY, both protocols, feeds and backups all go through this interface.
//!
//! A type does not define equality, order and a hash. It defines one key, from which all three follow, so a sort, a
//! hash join and an index cannot disagree about it.
//!
//! The few types that most columns have are variants of [`Value`] instead, which spares them an allocation. So are
//! enums and records, whose text depends on the catalog.

mod bits;
mod citext;
pub(crate) mod enumeration;
pub mod json_path;
mod mac;
mod money;
mod network;
mod range;
mod range_text;
pub(crate) mod record;
pub mod search;
mod time_tz;

pub use bits::Bits;
pub use citext::Citext;
pub use enumeration::Label;
pub use mac::MacAddress;
pub use money::Money;
pub use network::Network;
pub use range::{Cut, RANGE_TYPES, RangeType, Ranges, Side, Span};
pub use time_tz::TimeTz;

use crate::{Base, DataType, TextContext, Value};
use henge_base::{Oid, Result, err};
use smallvec::SmallVec;
use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// A value of one type, or of a few that share their values, as `inet` and `cidr` do.
pub trait Datum: Any + fmt::Debug + Send + Sync {
    /// The type that it is stored as. Values compare only with others that give the same answer.
    fn base(&self) -> Base;

    fn parse(text: &str, data_type: DataType, context: &dyn TextContext) -> Result<Self>
    where
        Self: Sized;

    fn to_text(&self, data_type: DataType, context: &dyn TextContext) -> String;

    /// PostgreSQL's binary form. Rows hold it too, so it must lose nothing, and can never change.
    fn from_binary(bytes: &[u8], data_type: DataType) -> Result<Self>
    where
        Self: Sized;

    fn write_binary(&self, data_type: DataType, out: &mut Vec<u8>);

    /// Bytes that sort as the values do, and are the same for equal ones. Indexes hold them, so they can never change.
    fn write_key(&self, out: &mut Vec<u8>);

    /// What the value becomes under the type's modifier, if that changes it.
    fn fit(&self, _data_type: DataType, _explicit: bool) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// The definitions of the types that users have made. The catalog has them.
pub trait UserTypes {
    /// Those of an enum, in order.
    fn labels(&self, id: Oid) -> &[Label];

    /// Those of a composite type, or of a table's rows.
    fn fields(&self, id: Oid) -> Option<Arc<[(String, DataType)]>>;
}

/// The constructors of a [`Datum`], for callers that have only its type.
pub(crate) struct Input {
    pub parse: fn(&str, DataType, &dyn TextContext) -> Result<Value>,
    pub from_binary: fn(&[u8], DataType) -> Result<Value>,
}

impl Input {
    pub fn of<D: Datum>() -> Self {
        Self {
            parse: |text, data_type, context| D::parse(text, data_type, context).map(Value::boxed),
            from_binary: |bytes, data_type| D::from_binary(bytes, data_type).map(Value::boxed),
        }
    }

    pub fn for_base(base: Base) -> Result<Self> {
        base.input().ok_or_else(|| err!(INTERNAL_ERROR, "type {} has no module", base.info().name))
    }
}

/// A datum with its key.
#[derive(Debug)]
pub struct Boxed<D: ?Sized = dyn Datum> {
    key: SmallVec<[u8; 36]>,
    datum: D,
}

impl Boxed {
    pub(crate) fn datum(&self) -> &dyn Datum {
        &self.datum
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.key
    }

    /// The OID of its type and its binary form, as rows and messages between nodes hold it.
    pub(crate) fn to_stored(&self) -> (Oid, Vec<u8>) {
        let (data_type, mut bytes) = (DataType::of(self.datum.base()), Vec::new());
        self.datum.write_binary(data_type, &mut bytes);
        (data_type.oid(), bytes)
    }

    pub(crate) fn from_stored(oid: Oid, bytes: &[u8]) -> Option<Value> {
        let data_type = DataType::from_oid(oid)?;
        (data_type.scalar()?.input()?.from_binary)(bytes, data_type).ok()
    }

    /// A datum takes about as much room as its key.
    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(self) + 2 * self.key.len()
    }
}

impl Value {
    pub fn boxed<D: Datum>(datum: D) -> Self {
        let mut key = Vec::new();
        datum.write_key(&mut key);
        Self::Boxed(Arc::new(Boxed { key: key.into(), datum }))
    }

    /// For callers that know the type. Anything else, NULL included, is an internal error.
    pub fn as_datum<D: Datum>(&self) -> Result<&D> {
        let Self::Boxed(boxed) = self else { return Err(self.unexpected("as_datum")) };
        (boxed.datum() as &dyn Any).downcast_ref().ok_or_else(|| self.unexpected("as_datum"))
    }
}

/// Serde's form of a boxed value.
pub(crate) mod wire {
    use super::{Arc, Boxed, Oid, Value};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(boxed: &Arc<Boxed>, serializer: S) -> Result<S::Ok, S::Error> {
        boxed.to_stored().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Boxed>, D::Error> {
        let (oid, bytes) = <(Oid, Vec<u8>)>::deserialize(deserializer)?;
        match Boxed::from_stored(oid, &bytes) {
            Some(Value::Boxed(boxed)) => Ok(boxed),
            _ => Err(D::Error::custom("a value is malformed, or of an unknown type")),
        }
    }
}
