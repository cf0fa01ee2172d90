//! Sort keys, from ICU4X and the CLDR data that is compiled into it.

use henge_base::{Error, Result, err};
use icu_collator::CollatorBorrowed;
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_locale_core::Locale;
use std::cell::RefCell;

/// CLDR's release, and a count of the other changes to sort keys. Indexes record it. An update of ICU4X that changes
/// any key must change it, and `SPEC_VERSION` too, since a pushed-down filter compares keys that two nodes made.
pub const VERSION: &str = "49.1";

/// Making a collator searches the data, so each thread keeps those that it used last.
const COLLATORS_KEPT: usize = 8;

thread_local! {
    static COLLATORS: RefCell<Vec<(String, CollatorBorrowed<'static>)>> = const { RefCell::new(Vec::new()) };
}

fn collator(tag: &str) -> Result<(Locale, CollatorBorrowed<'static>)> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "could not open collator for locale \"{tag}\"");
    let locale = Locale::try_from_str(tag).map_err(|_| invalid())?;

    let mut options = CollatorOptions::default();
    for (name, value) in locale.extensions.unicode.keywords.iter() {
        // `true` is the value of a keyword that has none, and is not written.
        match (name.as_str(), value.to_string().as_str()) {
            ("ks", "level1") => options.strength = Some(Strength::Primary),
            ("ks", "level2") => options.strength = Some(Strength::Secondary),
            ("ks", "level3") => options.strength = Some(Strength::Tertiary),
            ("ks", "level4") => options.strength = Some(Strength::Quaternary),
            ("ks", "identic") => options.strength = Some(Strength::Identical),
            ("ka", "shifted") => options.alternate_handling = Some(AlternateHandling::Shifted),
            ("ka", "noignore") => options.alternate_handling = Some(AlternateHandling::NonIgnorable),
            ("kc", "" | "true") => options.case_level = Some(CaseLevel::On),
            ("kc", "false") => options.case_level = Some(CaseLevel::Off),
            ("kv", "space") => options.max_variable = Some(MaxVariable::Space),
            ("kv", "punct") => options.max_variable = Some(MaxVariable::Punctuation),
            ("kv", "symbol") => options.max_variable = Some(MaxVariable::Symbol),
            ("kv", "currency") => options.max_variable = Some(MaxVariable::Currency),
            // The collator reads these itself, and always normalizes.
            ("co", _) | ("kf", "upper" | "lower" | "false") | ("kn" | "kk", "" | "true" | "false") => {}
            ("ks" | "ka" | "kc" | "kv" | "kf" | "kn" | "kk", _) => return Err(invalid()),
            (name @ ("kb" | "kr"), _) => return Err(Error::unsupported(format_args!("the collation setting {name}"))),
            _ => {}
        }
    }
    let collator = CollatorBorrowed::try_new((&locale).into(), options).map_err(|_| invalid())?;
    Ok((locale, collator))
}

/// The tag in its usual form, if there is a collator for it.
pub fn checked_tag(tag: &str) -> Result<String> {
    collator(tag).map(|(locale, _)| locale.to_string())
}

/// A tag that `checked_tag` would refuse gives the order that is common to all languages.
pub fn write_sort_key(text: &str, tag: &str, out: &mut Vec<u8>) {
    COLLATORS.with_borrow_mut(|kept| {
        let place = kept.iter().position(|(known, _)| known == tag).unwrap_or_else(|| {
            let (_, made) = collator(tag).or_else(|_| collator("und")).expect("the common order is compiled in");
            kept.truncate(COLLATORS_KEPT - 1);
            kept.insert(0, (tag.to_owned(), made));
            0
        });
        let Ok(()) = kept[place].1.write_sort_key_to(text, out);
    });
}
