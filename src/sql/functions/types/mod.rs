//! The functions, operators and casts of enums, and of the types in [`henge_value::types`].

mod bits;
mod citext;
mod enumeration;
mod money;
mod network;
mod range;
mod time_tz;

pub(super) use citext::ignoring_case;

use super::registry::Registry;

pub(super) fn register(registry: &mut Registry) {
    bits::register(registry);
    citext::register(registry);
    enumeration::register(registry);
    money::register(registry);
    network::register(registry);
    range::register(registry);
    time_tz::register(registry);
}
