//! The settings that exist, their defaults, and the values that each accepts.

use crate::parse::{ISOLATION_LEVELS, parse_flag};
use henge_base::{Error, Result, err};
use henge_value::types::search::Configuration;
use std::time::Duration;

pub struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
}

pub enum Kind {
    /// Describes the server.
    Fixed,
    Text,
    Flag,
    /// A number from 0 to 1.
    Fraction,
    SearchConfiguration,
    /// Milliseconds, unless it has a unit. Zero turns it off.
    Timeout,
    Choice(&'static [&'static str]),
    /// Henge has only the default behaviour, which has these other spellings.
    Only(&'static [&'static str]),
}

macro_rules! definitions {
    ($($name:literal = $default:expr, $kind:expr;)*) => {{
        use Kind::*;
        &[$(Definition { name: $name, default: $default, kind: $kind }),*]
    }};
}

const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"];

pub const DEFINITIONS: &[Definition] = definitions! {
    "application_name" = "", Text;
    "client_encoding" = "UTF8", Only(&["unicode", "sqlascii"]);
    "client_min_messages" = "notice", Choice(MESSAGE_LEVELS);
    "default_text_search_config" = "pg_catalog.english", SearchConfiguration;
    "default_transaction_deferrable" = "off", Flag;
    "default_transaction_isolation" = "serializable", Choice(ISOLATION_LEVELS);
    "default_transaction_read_only" = "off", Flag;
    "henge.abandoned_transaction_timeout" = "1min", Timeout;
    "henge.entity_group" = "", Text;
    "henge.read_at" = "", Text;
    "henge.read_mode" = "current", Choice(&["current", "snapshot", "inconsistent"]);
    "idle_in_transaction_session_timeout" = "0", Timeout;
    "idle_session_timeout" = "0", Timeout;
    "IntervalStyle" = "postgres", Text;
    "lock_timeout" = "0", Timeout;
    "pg_trgm.similarity_threshold" = "0.3", Fraction;
    "pg_trgm.strict_word_similarity_threshold" = "0.5", Fraction;
    "pg_trgm.word_similarity_threshold" = "0.6", Fraction;
    "role" = "none", Text;
    "search_path" = "\"$user\", public", Text;
    "session_authorization" = "", Text;
    "statement_timeout" = "0", Timeout;
    "TimeZone" = "UTC", Text;
    "transaction_deferrable" = "off", Flag;
    "transaction_isolation" = "serializable", Choice(ISOLATION_LEVELS);
    "transaction_read_only" = "off", Flag;

    "array_nulls" = "on", Only(&["true"]);
    "bytea_output" = "hex", Only(&[]);
    "DateStyle" = "ISO, MDY", Only(&["iso", "mdy", "mdyiso", "isous"]);
    "default_table_access_method" = "heap", Only(&[]);
    "default_tablespace" = "", Only(&[]);
    "default_with_oids" = "off", Only(&["false"]);
    "extra_float_digits" = "1", Choice(&["1", "2", "3"]);
    "session_replication_role" = "origin", Only(&[]);
    "standard_conforming_strings" = "on", Only(&["true"]);
    "transaction_timeout" = "0", Only(&[]);

    // These permit or tune something, and change no result.
    "check_function_bodies" = "on", Flag;
    "default_toast_compression" = "pglz", Choice(&["pglz", "lz4"]);
    "escape_string_warning" = "on", Flag;
    "jit" = "off", Flag;
    "lc_messages" = "C", Text;
    "maintenance_work_mem" = "64MB", Text;
    "row_security" = "on", Flag;
    "synchronize_seqscans" = "on", Flag;
    "synchronous_commit" = "on", Choice(&["on", "off", "local", "remote_write", "remote_apply"]);
    "work_mem" = "4MB", Text;
    "xmloption" = "content", Choice(&["content", "document"]);

    "in_hot_standby" = "off", Fixed;
    "integer_datetimes" = "on", Fixed;
    "is_superuser" = "off", Fixed;
    "lc_collate" = "C", Fixed;
    "lc_ctype" = "C.UTF-8", Fixed;
    "max_connections" = "", Fixed;
    "max_identifier_length" = "63", Fixed;
    "max_index_keys" = "32", Fixed;
    "max_prepared_transactions" = "0", Fixed;
    "password_encryption" = "scram-sha-256", Only(&[]);
    "server_encoding" = "UTF8", Fixed;
    "server_version" = concat!("15.0 (Henge ", env!("CARGO_PKG_VERSION"), ")"), Fixed;
    "server_version_num" = "150000", Fixed;
};

pub fn find(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

impl Definition {
    /// The value as SHOW spells it.
    pub fn normalize(&self, text: &str) -> Result<String> {
        let name = self.name;
        match self.kind {
            Kind::Fixed => Err(err!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed")),
            Kind::Text => Ok(text.to_owned()),
            Kind::Fraction => {
                let fraction = text.trim().parse::<f64>().ok().filter(|number| (0.0..=1.0).contains(number));
                fraction
                    .map(|it| it.to_string())
                    .ok_or_else(|| self.invalid(text).with_hint("Give a number from 0 to 1."))
            }
            Kind::SearchConfiguration => Configuration::named(text)
                .map(|found| format!("pg_catalog.{}", found.name()))
                .map_err(|_| self.invalid(text)),
            Kind::Flag => match parse_flag(text) {
                Some(flag) => Ok(if flag { "on" } else { "off" }.to_owned()),
                None => Err(err!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value")),
            },
            Kind::Timeout => parse_timeout(text).map(show_timeout).ok_or_else(|| {
                self.invalid(text).with_hint("Give milliseconds, or a number with us, ms, s, min, h or d.")
            }),
            Kind::Choice(choices) => match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)) {
                Some(choice) => Ok((*choice).to_owned()),
                None => Err(self.invalid(text).with_hint(format!("Available values: {}.", choices.join(", ")))),
            },
            Kind::Only(spellings) => {
                let bare = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
                if bare(text) == bare(self.default) || spellings.contains(&bare(text).as_str()) {
                    return Ok(self.default.to_owned());
                }
                Err(Error::unsupported(format!("{name} = '{text}'")).with_hint(format!("Use '{}'.", self.default)))
            }
        }
    }

    pub fn invalid(&self, text: &str) -> Error {
        err!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{}\": \"{text}\"", self.name)
    }
}

const UNIT_MILLIS: [(&str, f64); 6] =
    [("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0), ("ms", 1.0), ("us", 0.001)];

pub fn parse_timeout(text: &str) -> Option<Duration> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = match &text.trim()[number.len()..] {
        "" => 1.0,
        unit => UNIT_MILLIS.iter().find(|(name, _)| *name == unit)?.1,
    };
    let millis = (number.trim().parse::<f64>().ok()? * unit).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then(|| Duration::from_millis(millis as u64))
}

fn show_timeout(timeout: Duration) -> String {
    let millis = timeout.as_millis() as f64;
    match UNIT_MILLIS.iter().find(|(_, unit)| millis > 0.0 && millis % unit == 0.0) {
        Some((name, unit)) => format!("{}{name}", millis / unit),
        None => "0".to_owned(),
    }
}
