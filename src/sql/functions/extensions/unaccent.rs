//! `unaccent`: Latin and Greek letters without their marks, and ligatures and typographic signs spelled out.

use crate::functions::registry::Registry;
use henge_base::{Error, Oid, err};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use unicode_normalization::UnicodeNormalization;

/// The extension's text search dictionary, which has the same name.
pub const DICTIONARY: Oid = 13_092;

/// What Unicode's decompositions do not give. Each word is a character and then what stands for it.
const SPELLINGS: &str = "\
    ¡! ©(C) «<< ®(R) ±+/- »>> ¼1/4 ½1/2 ¾3/4 ¿? ÆAE ÐD ×* ØO ÞTH ßss æae ðd ÷/ øo þth ĐD đd ĦH ħh ıi ĸq ĿL ŀl ŁL łl \
    ŉ'n ŊN ŋn ŒOE œoe ŦT ŧt ƀb ƁB ƂB ƃb ƇC ƈc ƉD ƊD ƋD ƌd ƐE ƑF ƒf ƓG ƕhv ƖI ƗI ƘK ƙk ƚl ƝN ƞn ƢOI ƣoi ƤP ƥp ƫt ƬT \
    ƭt ƮT ƲV ƳY ƴy ƵZ ƶz ǄDZ ǅDz ǆdz ǤG ǥg ȡd ȤZ ȥz ȴl ȵn ȶt ȷj ȸdb ȹqp ȺA ȻC ȼc ȽL ȾT ȿs ɀz ɃB ɄU ɆE ɇe ɈJ ɉj ɌR ɍr \
    ɎY ɏy ʹ' ʺ\" ʻ' ʼ' ʽ' ЁЕ ёе ẚa ẜs ẝs ẞSS ỺLL ỻll ỼV ỽv ỾY ỿy \
    ‐- ‑- ‒- –- —- ―- ‖|| ‘' ’' ‚, ‛' “\" ”\" „,, ‟\" ′' ″\" ‹< ›> ⁅[ ⁆] ℗(P) −- \
    \u{ad}-";

static SPELLED: LazyLock<FxHashMap<char, &str>> = LazyLock::new(|| {
    let split = |word: &'static str| word.chars().next().map(|first| (first, &word[first.len_utf8()..]));
    SPELLINGS.split(' ').filter_map(split).collect()
});

pub fn register(registry: &mut Registry) {
    registry.scalar("unaccent(text) text", |call| Ok(unaccent(call.text(0)?).into()));
    registry.scalar("unaccent(text, text) text", |call| match call.text(0)? {
        name if name.rsplit('.').next() == Some("unaccent") => Ok(unaccent(call.text(1)?).into()),
        name => Err(err!(UNDEFINED_OBJECT, "text search dictionary \"{name}\" does not exist")),
    });
    registry.scalar("unaccent(regdictionary, text) text", |call| match call.int(0)? == i64::from(DICTIONARY) {
        true => Ok(unaccent(call.text(1)?).into()),
        false => Err(Error::unsupported("unaccent with another dictionary than its own")),
    });
}

fn unaccent(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        let alone = || std::iter::once(character);
        let compatible = || String::from_iter(alone().nfkd()).replace('\u{2044}', "/");
        match u32::from(character) {
            ..0x80 => plain.push(character),
            _ if SPELLED.contains_key(&character) => plain.push_str(SPELLED[&character]),
            // Combining marks.
            0x300..=0x362 | 0x20dd..=0x20e0 | 0x20e2..=0x20e4 => {}
            // Letters with marks.
            0xc0..0x250 | 0x386..0x3d0 | 0x1e00..0x2000 if character.is_alphabetic() && alone().nfd().count() > 1 => {
                plain.push(
                    alone().nfd().next().filter(|base| matches!(base, 'A'..='z' | 'Α'..='ω')).unwrap_or(character),
                );
            }
            // Ligatures, runs of punctuation, letter-like signs, fractions, numerals and wide forms.
            0x100..0x250
            | 0x2024..=0x2026
            | 0x203c
            | 0x2047..=0x2049
            | 0x2100..=0x211f
            | 0x2121
            | 0x2123..0x2180
            | 0x2474..=0x24b5
            | 0xfb00..=0xfb06
            | 0xff01..=0xff5e
                if compatible().is_ascii() =>
            {
                plain.push_str(&compatible())
            }
            _ => plain.push(character),
        }
    }
    plain
}
