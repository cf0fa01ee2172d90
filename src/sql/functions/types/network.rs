//! Operators and functions on network and MAC addresses.

use crate::functions::Coercion;
use crate::functions::call::Call;
use crate::functions::registry::Registry;
use henge_base::{Error, Result, err};
use henge_value::types::{MacAddress, Network};
use henge_value::{Base, Value};

pub fn register(registry: &mut Registry) {
    register_casts(registry);
    register_operators(registry);
    register_functions(registry);
    register_mac_addresses(registry);
}

fn network(call: &Call, index: usize) -> Result<Network> {
    call.value(index).as_datum().copied()
}

/// The first argument, changed.
fn changed(call: &Call, change: impl FnOnce(Network) -> Network) -> Result<Value> {
    Ok(Value::boxed(change(network(call, 0)?)))
}

/// Both arguments, which must be of one family.
fn pair(call: &Call) -> Result<(Network, Network)> {
    match (network(call, 0)?, network(call, 1)?) {
        (left, right) if left.width == right.width => Ok((left, right)),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "cannot combine addresses from different families")),
    }
}

fn out_of_range() -> Error {
    err!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn register_casts(registry: &mut Registry) {
    registry.cast(Base::Cidr, Base::Inet, Coercion::Implicit, |value, _, _| Ok(value.clone()));
    registry.cast(Base::Inet, Base::Cidr, Coercion::Assignment, |value, _, _| {
        Ok(Value::boxed(value.as_datum::<Network>()?.network()))
    });
    // Unlike its text form, a cast always shows the prefix.
    for to in [Base::Text, Base::Varchar, Base::Bpchar, Base::Citext] {
        registry.cast(Base::Inet, to, Coercion::Assignment, |value, to, context| {
            Value::parse_text(&value.as_datum::<Network>()?.with_prefix_text(), to.without_typmod(), context)
        });
    }
}

fn register_operators(registry: &mut Registry) {
    registry.scalar("<< <<= >> >>= &&(inet, inet) bool", |call| {
        let (left, right) = (network(call, 0)?, network(call, 1)?);
        let (is_within, encloses) = (right.contains(left), left.contains(right));
        Ok(Value::Bool(match call.name {
            "<<" => is_within && !encloses,
            "<<=" => is_within,
            ">>" => encloses && !is_within,
            ">>=" => encloses,
            _ => is_within || encloses,
        }))
    });
    registry
        .scalar("~(inet) inet", |call| changed(call, |it| Network { address: it.address ^ it.address_max(), ..it }));
    registry.scalar("& |(inet, inet) inet", |call| {
        let (left, right) = pair(call)?;
        let address = if call.name == "&" { left.address & right.address } else { left.address | right.address };
        Ok(Value::boxed(Network { address, prefix: left.prefix.max(right.prefix), ..left }))
    });
    registry.scalar("+(inet, int8) inet", |call| moved(network(call, 0)?, call.int(1)?.into()));
    registry.scalar("+(int8, inet) inet", |call| moved(network(call, 1)?, call.int(0)?.into()));
    registry.scalar("-(inet, int8) inet", |call| moved(network(call, 0)?, -i128::from(call.int(1)?)));
    registry.scalar("-(inet, inet) int8", |call| {
        let (left, right) = pair(call)?;
        i64::try_from(left.address.wrapping_sub(right.address) as i128).map(Value::Int).map_err(|_| out_of_range())
    });
}

fn moved(start: Network, distance: i128) -> Result<Value> {
    let address = start.address.checked_add_signed(distance).filter(|address| *address <= start.address_max());
    Ok(Value::boxed(Network { address: address.ok_or_else(out_of_range)?, ..start }))
}

fn register_functions(registry: &mut Registry) {
    registry.scalar("host(inet) text", |call| Ok(network(call, 0)?.host().into()));
    registry.scalar("abbrev(inet) text", |call| Ok(Value::text(call.printed(0))));
    registry.scalar("abbrev(cidr) text", |call| Ok(network(call, 0)?.abbreviation().into()));
    registry.scalar("family(inet) int4", |call| Ok(if network(call, 0)?.width == 32 { 4 } else { 6 }.into()));
    registry.scalar("masklen(inet) int4", |call| Ok(i64::from(network(call, 0)?.prefix).into()));
    registry.scalar("network(inet) cidr", |call| changed(call, Network::network));
    registry.scalar("broadcast(inet) inet", |call| {
        changed(call, |it| Network { address: it.address | it.host_mask(), ..it })
    });
    registry.scalar("hostmask(inet) inet", |call| {
        changed(call, |it| Network { address: it.host_mask(), prefix: it.width, ..it })
    });
    registry.scalar("netmask(inet) inet", |call| {
        changed(call, |it| Network { address: it.address_max() ^ it.host_mask(), prefix: it.width, ..it })
    });
    registry.scalars(&["set_masklen(inet, int4) inet", "set_masklen(cidr, int4) cidr"], |call| {
        let old = network(call, 0)?;
        let new = match call.int(1)? {
            -1 => Network { prefix: old.width, ..old },
            prefix if (0..=old.width.into()).contains(&prefix) => Network { prefix: prefix as u8, ..old },
            prefix => return Err(err!(INVALID_PARAMETER_VALUE, "invalid mask length: {prefix}")),
        };
        Ok(Value::boxed(if call.result.base == Base::Cidr { new.network() } else { new }))
    });
    registry.scalar("inet_same_family(inet, inet) bool", |call| Ok(pair(call).is_ok().into()));
    registry.scalar("inet_merge(inet, inet) cidr", |call| {
        let (left, right) = pair(call)?;
        let shared = (left.address ^ right.address).leading_zeros() as u8 - (128 - left.width);
        Ok(Value::boxed(Network { prefix: shared.min(left.prefix).min(right.prefix), ..left }.network()))
    });
}

fn register_mac_addresses(registry: &mut Registry) {
    /// Gives each byte of the first argument, with its place, to `change`.
    fn each_byte(call: &Call, change: impl Fn(usize, u8) -> u8) -> Result<Value> {
        let bytes = call.value(0).as_datum::<MacAddress>()?.0.iter().enumerate();
        Ok(Value::boxed(MacAddress(bytes.map(|(place, byte)| change(place, *byte)).collect())))
    }

    registry.cast(Base::Macaddr, Base::Macaddr8, Coercion::Implicit, |value, _, _| {
        Ok(Value::boxed(value.as_datum::<MacAddress>()?.widened()))
    });
    registry.cast(Base::Macaddr8, Base::Macaddr, Coercion::Implicit, |value, _, _| {
        value.as_datum::<MacAddress>()?.narrowed().map(Value::boxed)
    });
    registry.scalars(&["~(macaddr) macaddr", "~(macaddr8) macaddr8"], |call| each_byte(call, |_, byte| !byte));
    registry.scalars(&["& |(macaddr, macaddr) macaddr", "& |(macaddr8, macaddr8) macaddr8"], |call| {
        let other = &call.value(1).as_datum::<MacAddress>()?.0;
        each_byte(call, |place, byte| if call.name == "&" { byte & other[place] } else { byte | other[place] })
    });
    registry.scalars(&["trunc(macaddr) macaddr", "trunc(macaddr8) macaddr8"], |call| {
        each_byte(call, |place, byte| if place < 3 { byte } else { 0 })
    });
    registry.scalar("macaddr8_set7bit(macaddr8) macaddr8", |call| {
        each_byte(call, |place, byte| if place == 0 { byte | 2 } else { byte })
    });
}
