//! The names in a directory or bucket of backups: a manifest, and for each backup a folder of numbered parts.
//!
//! Nothing with any other name is ever removed.

pub const MANIFEST: &str = "manifest.json";

/// The random part keeps two backups of the same microsecond apart.
pub fn new_folder_name(taken_at: u64) -> String {
    format!("{taken_at:016}-{:08x}", rand::random::<u32>())
}

pub fn part_path(folder: &str, number: usize) -> String {
    format!("{folder}/{number:06}")
}

/// Older backups lack the random part.
pub fn is_folder_name(name: &str) -> bool {
    let is_random_part = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let time = name.split_once('-').filter(|(_, rest)| is_random_part(rest)).map_or(name, |(time, _)| time);
    time.len() == 16 && is_digits(time)
}

/// Older backups wrote a part as `000001#1`, and then renamed it.
pub fn is_part_name(name: &str) -> bool {
    let number = name.split_once('#').map_or(name, |(number, _)| number);
    number.len() >= 6 && is_digits(number)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
