//! What a configuration makes of a token: its lower case, its stem, or nothing if it is too common to search for.
//!
//! Stored vectors and indexes hold these results, so a change to them is a change of format.

use super::tokens::{Kind, Token, tokens};
use henge_value::types::Citext;
use henge_value::types::search::Configuration;
use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashSet;
use std::sync::LazyLock;

/// Anything longer is not a word of any language.
const STEMMED_BYTES_MAX: usize = 1000;

/// A language's name, its stemmer, and the code of its list of stop words. Then come the words that PostgreSQL does
/// not have in that list, and those that it has besides.
const LANGUAGES: [(&str, Algorithm, &str, &str, &str); 15] = [
    ("danish", Algorithm::Danish, "da", "", ""),
    ("dutch", Algorithm::Dutch, "nl", "", ""),
    (
        "english",
        Algorithm::English,
        "en",
        "ain aren couldn d didn doesn hadn hasn haven isn ll m ma mightn mustn needn o re shan shouldn ve wasn weren \
        won wouldn y",
        "",
    ),
    ("finnish", Algorithm::Finnish, "fi", "", ""),
    ("french", Algorithm::French, "fr", "ils les", ""),
    ("german", Algorithm::German, "de", "dass unsere unserem unseren unseres", "unse unsem unsen unses"),
    ("hungarian", Algorithm::Hungarian, "hu", "elsõ elõ elõször elõtt õ õk õket", "első elő először előtt ő ők őket"),
    ("italian", Algorithm::Italian, "it", "", ""),
    ("norwegian", Algorithm::Norwegian, "no", "", ""),
    ("portuguese", Algorithm::Portuguese, "pt", "estar haver ser é", ""),
    ("romanian", Algorithm::Romanian, "", "", ""),
    ("russian", Algorithm::Russian, "ru", "", ""),
    ("spanish", Algorithm::Spanish, "es", "vosotras vosotros", "vosostras vosostros"),
    ("swedish", Algorithm::Swedish, "sv", "", ""),
    ("turkish", Algorithm::Turkish, "tr", "", ""),
];

struct Dictionary {
    language: &'static str,
    stemmer: Stemmer,
    stop_words: FxHashSet<&'static str>,
}

static DICTIONARIES: LazyLock<[Dictionary; 15]> = LazyLock::new(|| {
    LANGUAGES.map(|(language, algorithm, code, omitted, added)| {
        let listed = stop_words::lookup(code).unwrap_or_default().iter().copied();
        let kept = listed.filter(|word| !omitted.split(' ').any(|other| other == *word));
        Dictionary { language, stemmer: Stemmer::create(algorithm), stop_words: kept.chain(added.split(' ')).collect() }
    })
});

/// What a token is to a search.
pub enum Meaning {
    /// It does not count as a place in the document.
    Nothing,
    StopWord,
    Lexeme(String),
}

pub fn meaning(configuration: Configuration, (kind, text): Token<'_>) -> Meaning {
    if matches!(kind, Kind::Blank | Kind::Tag | Kind::Markup) {
        return Meaning::Nothing;
    }
    let word = String::from_iter(text.chars().map(Citext::fold));
    let language = match configuration.name() {
        "russian" if word.is_ascii() => "english",
        other => other,
    };
    let is_stemmed = matches!(kind, Kind::Word | Kind::CompoundWord) && word.len() <= STEMMED_BYTES_MAX;
    match DICTIONARIES.iter().find(|dictionary| is_stemmed && dictionary.language == language) {
        Some(dictionary) if dictionary.stop_words.contains(word.as_str()) => Meaning::StopWord,
        Some(dictionary) => Meaning::Lexeme(
            Some(dictionary.stemmer.stem(&word)).filter(|it| !it.is_empty()).as_deref().unwrap_or(&word).into(),
        ),
        None => Meaning::Lexeme(word),
    }
}

/// The words of a text in order, with `None` in the place of each stop word.
pub fn words(configuration: Configuration, text: &str) -> impl Iterator<Item = Option<String>> {
    tokens(text).into_iter().filter_map(move |token| match meaning(configuration, token) {
        Meaning::Nothing => None,
        Meaning::StopWord => Some(None),
        Meaning::Lexeme(word) => Some(Some(word)),
    })
}
