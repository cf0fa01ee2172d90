//! Resolved functions on the wire. One travels as its signature, and is resolved again on arrival.

use super::{Aggregate, Function, resolve_aggregate, resolve_function, resolve_operator};
use henge_value::DataType;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! by_signature {
    ($resolved:ty, $resolve:expr) => {
        impl Serialize for $resolved {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                (self.name, &self.arguments, self.result).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $resolved {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let (name, arguments, result) = <(&str, Vec<DataType>, DataType)>::deserialize(deserializer)?;
                let found: Option<Self> = $resolve(name, &arguments).ok();
                let is_the_same = |found: &Self| found.arguments == arguments && found.result == result;
                found.filter(is_the_same).ok_or_else(|| D::Error::custom("no function has this signature"))
            }
        }
    };
}

by_signature!(Aggregate, resolve_aggregate);
by_signature!(Function, |name: &str, arguments| match name
    .starts_with(|first: char| first.is_alphabetic() || first == '_')
{
    true => resolve_function(name, arguments),
    false => resolve_operator(name, arguments),
});
