//! Collations: the orders of text other than that of its bytes.
//!
//! Values know nothing of collations, and always compare by their bytes. Where a statement orders text under a locale,
//! the binder makes it order the text's *key* instead: bytes that ICU derives from the text, and that sort as the text
//! should. An index under a locale holds the same keys. So sorts, joins, scans and pushed-down filters cannot disagree,
//! and text under byte order pays nothing.
//!
//! The key of a deterministic collation ends with the text itself, so two keys are equal only if their texts are, and
//! tests of equality need no keys at all. Under a nondeterministic collation they do.
//!
//! A primary key is always stored by its bytes. It chooses a row's shard, which must not depend on ICU's version.
//!
//! A *rule* is the text that says how to make keys:
//!
//! | Rule | Key |
//! |---|---|
//! | empty | The value itself |
//! | `de-AT` | Under that locale, and then by bytes |
//! | `~de-AT` | Under that locale alone |
//! | `(de,,~en)` | For a record, with a rule for each field |

mod icu;
mod names;

pub use icu::VERSION;
pub use names::{BYTES, DEFAULT, built_in, find, find_bare, locale_of_name, with_id};

use crate::functions::{resolve_aggregate, resolve_function};
use crate::tree::{Expr, Op};
use henge_base::{Error, Result, err};
use henge_catalog::{Collation, Index, KeyPart};
use henge_value::types::Citext;
use henge_value::{DataType, Value};

/// The function that gives a value's key under a rule.
pub const KEY_FUNCTION: &str = "henge.collation_key";
/// GREATEST and LEAST under a rule.
pub const EXTREME_FUNCTION: &str = "henge.collated_extreme";
/// Stands for a COLLATE clause, until collations have been derived.
pub const CLAUSE_FUNCTION: &str = "henge.collate";

const NONDETERMINISTIC: char = '~';

pub fn rule_of(collation: &Collation) -> String {
    match &collation.locale {
        Some(locale) if !collation.deterministic => format!("{NONDETERMINISTIC}{locale}"),
        locale => locale.clone().unwrap_or_default(),
    }
}

/// Whether only equal values have equal keys.
pub fn is_deterministic(rule: &str) -> bool {
    !rule.contains(NONDETERMINISTIC)
}

/// The BCP 47 tag of a locale, which may be written as ICU or the C library writes it.
pub fn checked_locale(name: &str) -> Result<String> {
    icu::checked_tag(&names::language_tag(name)?)
}

/// A value that sorts by its bytes as `value` sorts under the rule.
pub fn key(value: &Value, rule: &str) -> Value {
    match value {
        _ if rule.is_empty() => value.clone(),
        Value::Array(array) => array.try_map(|element| Ok(key(element, rule))).map_or(Value::Null, Value::from),
        Value::Record(record) => {
            let mut rules = field_rules(rule).into_iter();
            let keys = record.values.iter().map(|field| key(field, rules.next().unwrap_or(rule)));
            Value::record(record.fields.clone(), keys.collect())
        }
        Value::Boxed(_) => match value.as_datum::<Citext>() {
            Ok(Citext(text)) => text_key(&text.chars().map(Citext::fold).collect::<String>(), rule),
            Err(_) => value.clone(),
        },
        _ => value.as_str().map_or_else(|_| value.clone(), |text| text_key(text, rule)),
    }
}

fn text_key(text: &str, rule: &str) -> Value {
    let mut bytes = Vec::with_capacity(3 * text.len() + 8);
    icu::write_sort_key(text, rule.trim_start_matches(NONDETERMINISTIC), &mut bytes);
    if is_deterministic(rule) {
        // No sort key holds a zero, so the text decides only between equal ones.
        bytes.push(0);
        bytes.extend_from_slice(text.as_bytes());
    }
    bytes.into()
}

/// The rules within parentheses. Any other rule has none, and serves for every field.
fn field_rules(rule: &str) -> Vec<&str> {
    let Some(inner) = rule.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else { return Vec::new() };
    let mut depth = 0;
    let parts_fields = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    inner.split(parts_fields).collect()
}

/// The keys that an index holds for the values of its leading parts.
pub fn index_keys<'v>(parts: &[KeyPart], values: impl IntoIterator<Item = &'v Value>) -> Vec<Value> {
    let keys = parts.iter().zip(values);
    keys.map(|(part, value)| key(value, part.collation_rule.as_deref().unwrap_or_default())).collect()
}

/// Whether the index's entries are where this release would look for them.
pub fn is_current(index: &Index) -> bool {
    index.collation_version.as_deref().is_none_or(|version| version == VERSION)
}

/// Refuses a write or a check that needs an index which was built with other sort keys.
pub fn require_current(index: &Index) -> Result<()> {
    if is_current(index) {
        return Ok(());
    }
    let (name, built) = (&index.name, index.collation_version.as_deref().unwrap_or_default());
    Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{name}\" was built with another collation version")
        .with_detail(format!("It has version {built}, and this node has version {VERSION}."))
        .with_hint("Rebuild it with REINDEX."))
}

pub fn nondeterministic_refusal(construct: &str) -> Error {
    err!(FEATURE_NOT_SUPPORTED, "nondeterministic collations are not supported for {construct}")
}

impl Expr {
    /// Its key under the rule. The call is the same for every type of text, so that an index's equals a query's.
    pub fn keyed(self, rule: &str) -> Result<Self> {
        if rule.is_empty() {
            return Ok(self);
        }
        if self.op == Op::Array {
            let keys = self.arguments.into_iter().map(|element| element.keyed(rule));
            return Ok(Self::new(Op::Array, keys.collect::<Result<_>>()?, DataType::BYTEA.array()));
        }
        let given = if self.data_type.is_array { DataType::TEXT.array() } else { DataType::TEXT };
        let function = resolve_function(KEY_FUNCTION, &[given, DataType::TEXT])?;
        let result = function.result;
        Ok(Self::new(Op::Function(function), vec![self, Self::constant(rule, DataType::TEXT)], result))
    }

    /// The value and the rule, if this is a key.
    pub fn as_key(&self) -> Option<(&Self, &str)> {
        match (&self.op, &self.arguments[..]) {
            (Op::Function(function), [value, rule]) if function.name == KEY_FUNCTION => {
                Some((value, rule.as_constant()?.as_str().ok()?))
            }
            _ => None,
        }
    }

    /// The value whose key this is, or else itself.
    pub fn unkeyed(&self) -> &Self {
        self.as_key().map_or(self, |(value, _)| value)
    }

    /// Whether its result may change with ICU's version.
    pub fn uses_sort_keys(&self) -> bool {
        self.any(&|part| matches!(&part.op, Op::Function(it) if [KEY_FUNCTION, EXTREME_FUNCTION].contains(&it.name)))
    }
}

/// The aggregate of a value and a key that gives the value with the least key, or with the greatest.
pub fn extreme_by_key(is_greatest: bool, value: DataType) -> Result<crate::functions::Aggregate> {
    resolve_aggregate(if is_greatest { "henge.max_by" } else { "henge.min_by" }, &[value, DataType::BYTEA])
}
