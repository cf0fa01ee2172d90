//! Sort keys for locales. No collator is linked in, so every locale is refused.

use henge_base::{Error, Result};

/// Indexes record it.
pub const VERSION: &str = "0";

pub fn checked_tag(tag: &str) -> Result<String> {
    Err(Error::unsupported(format_args!("the locale \"{tag}\"")))
}

pub fn write_sort_key(text: &str, _tag: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(text.as_bytes());
}
