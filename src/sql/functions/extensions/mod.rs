//! The extensions that are built in. Their functions are always in the registry, and the binder offers them only to a
//! database in which CREATE EXTENSION has been run.

mod crypto;
mod passwords;
pub mod trigram;
pub mod unaccent;
mod uuids;

use super::Function;
use super::registry::Registry;
use crate::parse::scan::{Kind, Scanner};
use crate::system::PG_CATALOG;
use henge_catalog::{BOOTSTRAP_ROLE, Extension};
use henge_value::Base;

pub struct Available {
    pub name: &'static str,
    pub version: &'static str,
    pub comment: &'static str,
    functions: &'static str,
    /// Those of its operators on text.
    operators: &'static str,
}

/// Every database has it from the start.
pub const PREINSTALLED: &str = "plpgsql";

pub fn preinstalled() -> Extension {
    let comment = Available::named(PREINSTALLED).map(|it| it.comment.to_owned());
    Extension { id: 13_090, name: PREINSTALLED.to_owned(), schema: PG_CATALOG, owner: BOOTSTRAP_ROLE, comment }
}

const fn available(
    name: &'static str,
    version: &'static str,
    comment: &'static str,
    functions: &'static str,
) -> Available {
    Available { name, version, comment, functions, operators: "" }
}

pub static AVAILABLE: [Available; 10] = [
    available("btree_gin", "1.3", "support for indexing common datatypes in GIN", ""),
    available("btree_gist", "1.7", "support for indexing common datatypes in GiST", ""),
    available("citext", "1.6", "data type for case-insensitive character strings", ""),
    available("moddatetime", "1.0", "a trigger that records when a row was last updated", ""),
    available("pg_stat_statements", "1.10", "totals of the statements that have run", ""),
    Available {
        operators: "% <% %> <<% %>> <-> <<-> <->> <<<-> <->>>",
        ..available(
            "pg_trgm",
            "1.6",
            "text similarity measurement and index searching based on trigrams",
            "similarity word_similarity strict_word_similarity show_trgm show_limit",
        )
    },
    available("pgcrypto", "1.3", "cryptographic functions", "digest hmac gen_random_bytes gen_salt crypt"),
    available(PREINSTALLED, "1.0", "PL/pgSQL procedural language", ""),
    available("unaccent", "1.1", "text search dictionary that removes accents", "unaccent"),
    available(
        "uuid-ossp",
        "1.1",
        "generate universally unique identifiers (UUIDs)",
        "uuid_generate_v1 uuid_generate_v1mc uuid_generate_v3 uuid_generate_v4 uuid_generate_v5 uuid_nil uuid_ns_dns \
        uuid_ns_url uuid_ns_oid uuid_ns_x500",
    ),
];

impl Available {
    pub fn named(name: &str) -> Option<&'static Self> {
        AVAILABLE.iter().find(|extension| extension.name == name)
    }

    pub fn with_function(name: &str) -> Option<&'static Self> {
        AVAILABLE.iter().find(|extension| extension.functions.split_whitespace().any(|own| own == name))
    }

    pub fn with_operator(symbol: &str) -> Option<&'static Self> {
        AVAILABLE.iter().find(|extension| extension.operators.split_whitespace().any(|own| own == symbol))
    }

    /// Whether stored SQL calls one of its functions, casts to its type, or uses an operator that only it has.
    pub fn is_named_in(&self, text: &str) -> bool {
        let is_own = |found: Option<&Self>| found.is_some_and(|found| found.name == self.name);
        Vec::from_iter(Scanner::new(text)).windows(2).any(|pair| match (pair[0].text, pair[1].text) {
            (name, "(") if is_own(Self::with_function(name)) => true,
            ("::" | "AS" | ".", "citext") => self.name == "citext",
            (_, symbol) => {
                pair[1].kind == Kind::Operator && !["%", "<->"].contains(&symbol) && is_own(Self::with_operator(symbol))
            }
        })
    }
}

impl Function {
    /// The one without which this function or operator does not exist.
    pub fn extension(&self) -> Option<&'static Available> {
        // It is another name for `gen_random_uuid`, in every database.
        if self.name == "uuid_generate_v4" {
            return None;
        }
        let is_on_text = self.arguments.first().is_some_and(|first| first.base == Base::Text);
        Available::with_function(self.name).or_else(|| Available::with_operator(self.name).filter(|_| is_on_text))
    }
}

pub(super) fn register(registry: &mut Registry) {
    crypto::register(registry);
    passwords::register(registry);
    trigram::register(registry);
    unaccent::register(registry);
    uuids::register(registry);
}
