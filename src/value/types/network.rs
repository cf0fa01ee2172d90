//! `inet` and `cidr`: an IPv4 or IPv6 address, and the length of its network's prefix.
//!
//! A `cidr` is an `inet` with no bit set after the prefix.

use super::Datum;
use crate::binary::malformed;
use crate::text::invalid;
use crate::{Base, DataType, TextContext};
use henge_base::{Result, err};
use std::net::{Ipv4Addr, Ipv6Addr};

const FAMILY_V4: u8 = 2;
const FAMILY_V6: u8 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// The bits of an address of its family: 32 or 128.
    pub width: u8,
    pub address: u128,
    pub prefix: u8,
}

fn low_bits(count: u8) -> u128 {
    u128::MAX.checked_shr(128 - u32::from(count)).unwrap_or(0)
}

impl Network {
    /// The greatest address of its family.
    pub fn address_max(self) -> u128 {
        low_bits(self.width)
    }

    pub fn host_mask(self) -> u128 {
        low_bits(self.width - self.prefix)
    }

    /// With the bits after the prefix cleared.
    pub fn network(self) -> Self {
        Self { address: self.address & !self.host_mask(), ..self }
    }

    /// Whether the other is this network, or lies within it.
    pub fn contains(self, other: Self) -> bool {
        self.width == other.width && self.prefix <= other.prefix && self.address ^ other.address <= self.host_mask()
    }

    /// The address alone.
    pub fn host(self) -> String {
        match (self.width, self.address) {
            (32, address) => Ipv4Addr::from(address as u32).to_string(),
            (_, compatible @ 0x1_0000..=0xffff_ffff) => format!("::{}", Ipv4Addr::from(compatible as u32)),
            (_, address) => Ipv6Addr::from(address).to_string(),
        }
    }

    pub fn with_prefix_text(self) -> String {
        format!("{}/{}", self.host(), self.prefix)
    }

    /// A `cidr` without the parts that lie wholly after its prefix, such as `10.1/16`.
    pub fn abbreviation(self) -> String {
        let prefix = self.prefix;
        if self.width == 32 {
            let octets = (self.address as u32).to_be_bytes().map(|octet| octet.to_string());
            return format!("{}/{prefix}", octets[..usize::from(prefix.div_ceil(8).max(1))].join("."));
        }
        let words = Ipv6Addr::from(self.address).segments();
        let words = &words[..usize::from(prefix.div_ceil(16).max(2))];
        if words.len() == 8 {
            return self.with_prefix_text();
        }

        let join = |words: &[u16]| Vec::from_iter(words.iter().map(|word| format!("{word:x}"))).join(":");
        let zeros_from = |start: usize| words[start..].iter().take_while(|word| **word == 0).count();
        match (0..words.len()).rev().max_by_key(|start| zeros_from(*start)).filter(|start| zeros_from(*start) > 0) {
            Some(start) => format!("{}::{}/{prefix}", join(&words[..start]), join(&words[start + zeros_from(start)..])),
            None => format!("{}/{prefix}", join(words)),
        }
    }

    fn has_host_bits(self) -> bool {
        self.address & self.host_mask() != 0
    }
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Octets may be left out at the end. A `cidr` with no prefix has that of its address class, or all that is written.
fn read_v4(text: &str, prefix: Option<u8>, is_cidr: bool) -> Option<Network> {
    let given: Vec<u8> = text.split('.').map(decimal).collect::<Option<_>>()?;
    let mut octets = [0; 4];
    octets.get_mut(..given.len())?.copy_from_slice(&given);

    let written = 8 * given.len() as u8;
    let prefix = match (prefix, &given[..]) {
        (Some(prefix), _) => (is_cidr || prefix < written + 8).then_some(prefix)?,
        (None, _) if !is_cidr => (written == 32).then_some(32)?,
        (None, [224]) => 4,
        (None, [240..=255, ..]) => 32,
        (None, [192..=223, ..]) => written.max(24),
        (None, [128..=191, ..]) => written.max(16),
        (None, _) => written,
    };
    Some(Network { width: 32, address: u32::from_be_bytes(octets).into(), prefix })
}

fn read(text: &str, is_cidr: bool) -> Option<Network> {
    let (address, prefix) = match text.split_once('/') {
        Some((address, prefix)) => (address, Some(decimal(prefix)?)),
        None => (text, None),
    };
    let network = match address.contains(':') {
        true => {
            Network { width: 128, address: address.parse::<Ipv6Addr>().ok()?.into(), prefix: prefix.unwrap_or(128) }
        }
        false => read_v4(address, prefix, is_cidr)?,
    };
    (network.prefix <= network.width).then_some(network)
}

impl Datum for Network {
    fn base(&self) -> Base {
        Base::Inet
    }

    fn parse(text: &str, data_type: DataType, _: &dyn TextContext) -> Result<Self> {
        let is_cidr = data_type.base == Base::Cidr;
        let network = read(text, is_cidr).ok_or_else(|| invalid(text, data_type.base))?;
        if is_cidr && network.has_host_bits() {
            return Err(err!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{text}\"")
                .with_detail("Value has bits set to right of mask."));
        }
        Ok(network)
    }

    fn to_text(&self, data_type: DataType, _: &dyn TextContext) -> String {
        if data_type.base != Base::Cidr && self.prefix == self.width { self.host() } else { self.with_prefix_text() }
    }

    fn from_binary(bytes: &[u8], data_type: DataType) -> Result<Self> {
        let (width, prefix, address) = match *bytes {
            [FAMILY_V4, prefix @ 0..=32, _, 4, ref address @ ..] if address.len() == 4 => (32, prefix, address),
            [FAMILY_V6, prefix @ 0..=128, _, 16, ref address @ ..] if address.len() == 16 => (128, prefix, address),
            _ => return Err(malformed()),
        };
        let network = Self { width, prefix, address: address.iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte)) };
        if data_type.base == Base::Cidr && network.has_host_bits() { Err(malformed()) } else { Ok(network) }
    }

    fn write_binary(&self, data_type: DataType, out: &mut Vec<u8>) {
        let (family, length) = (if self.width == 32 { FAMILY_V4 } else { FAMILY_V6 }, self.width / 8);
        out.extend([family, self.prefix, u8::from(data_type.base == Base::Cidr), length]);
        out.extend(&self.address.to_be_bytes()[usize::from(16 - length)..]);
    }

    /// IPv4 comes first. Then a network comes before the smaller ones within it, and hosts come in order.
    fn write_key(&self, out: &mut Vec<u8>) {
        let unused = usize::from(16 - self.width / 8);
        out.push(self.width);
        out.extend(&self.network().address.to_be_bytes()[unused..]);
        out.push(self.prefix);
        out.extend(&self.address.to_be_bytes()[unused..]);
    }
}
