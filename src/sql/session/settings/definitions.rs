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
    /// A number, perhaps with a unit of memory or time.
    Quantity,
    /// A number from 0 to 1.
    Fraction,
    SearchConfiguration,
    /// Milliseconds, unless it has a unit. Zero turns it off.
    Timeout,
    /// Kilobytes, unless it has a unit. -1 is no limit.
    Size,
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
    "bytea_output" = "hex", Choice(&["escape", "hex"]);
    "client_encoding" = "UTF8", Only(&["unicode", "sqlascii"]);
    "client_min_messages" = "notice", Choice(MESSAGE_LEVELS);
    "DateStyle" = "ISO, MDY", Text;
    "default_text_search_config" = "pg_catalog.english", SearchConfiguration;
    "default_transaction_deferrable" = "off", Flag;
    "default_transaction_isolation" = "serializable", Choice(ISOLATION_LEVELS);
    "default_transaction_read_only" = "off", Flag;
    "extra_float_digits" = "1", Text;
    "henge.abandoned_transaction_timeout" = "1min", Timeout;
    "henge.entity_group" = "", Text;
    "henge.portable_dump" = "off", Flag;
    "henge.read_at" = "", Text;
    "henge.read_mode" = "current", Choice(&["current", "snapshot", "inconsistent"]);
    "henge.spill_after" = "-1", Size;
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
    "temp_file_limit" = "-1", Size;
    "TimeZone" = "UTC", Text;
    "transaction_deferrable" = "off", Flag;
    "transaction_isolation" = "serializable", Choice(ISOLATION_LEVELS);
    "transaction_read_only" = "off", Flag;

    "array_nulls" = "on", Only(&["true"]);
    "default_table_access_method" = "heap", Only(&[]);
    "default_tablespace" = "", Only(&[]);
    "default_with_oids" = "off", Only(&["false"]);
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

    // These tune parts of PostgreSQL that Henge does without: its planner, buffers, workers and log.
    "backend_flush_after" = "0", Quantity;
    "commit_delay" = "0", Quantity;
    "commit_siblings" = "5", Quantity;
    "constraint_exclusion" = "partition", Choice(&["partition", "on", "off"]);
    "cpu_index_tuple_cost" = "0.005", Quantity;
    "cpu_operator_cost" = "0.0025", Quantity;
    "cpu_tuple_cost" = "0.01", Quantity;
    "cursor_tuple_fraction" = "0.1", Quantity;
    "deadlock_timeout" = "1s", Quantity;
    "debug_print_parse" = "off", Flag;
    "debug_print_plan" = "off", Flag;
    "debug_print_rewritten" = "off", Flag;
    "default_statistics_target" = "100", Quantity;
    "effective_cache_size" = "4GB", Quantity;
    "effective_io_concurrency" = "1", Quantity;
    "enable_async_append" = "on", Flag;
    "enable_bitmapscan" = "on", Flag;
    "enable_gathermerge" = "on", Flag;
    "enable_hashagg" = "on", Flag;
    "enable_hashjoin" = "on", Flag;
    "enable_incremental_sort" = "on", Flag;
    "enable_indexonlyscan" = "on", Flag;
    "enable_indexscan" = "on", Flag;
    "enable_material" = "on", Flag;
    "enable_memoize" = "on", Flag;
    "enable_mergejoin" = "on", Flag;
    "enable_nestloop" = "on", Flag;
    "enable_parallel_append" = "on", Flag;
    "enable_parallel_hash" = "on", Flag;
    "enable_partition_pruning" = "on", Flag;
    "enable_partitionwise_aggregate" = "off", Flag;
    "enable_partitionwise_join" = "off", Flag;
    "enable_seqscan" = "on", Flag;
    "enable_sort" = "on", Flag;
    "enable_tidscan" = "on", Flag;
    "force_parallel_mode" = "off", Choice(&["off", "on", "regress", "0", "1", "true", "false"]);
    "from_collapse_limit" = "8", Quantity;
    "geqo" = "on", Flag;
    "geqo_effort" = "5", Quantity;
    "geqo_threshold" = "12", Quantity;
    "gin_pending_list_limit" = "4MB", Quantity;
    "hash_mem_multiplier" = "2", Quantity;
    "jit_above_cost" = "100000", Quantity;
    "jit_expressions" = "on", Flag;
    "jit_inline_above_cost" = "500000", Quantity;
    "jit_optimize_above_cost" = "500000", Quantity;
    "jit_tuple_deforming" = "on", Flag;
    "join_collapse_limit" = "8", Quantity;
    "log_duration" = "off", Flag;
    "log_lock_waits" = "off", Flag;
    "log_min_duration_statement" = "-1", Quantity;
    "log_min_error_statement" = "error", Text;
    "log_min_messages" = "warning", Text;
    "log_parameter_max_length" = "-1", Quantity;
    "log_statement" = "none", Choice(&["none", "ddl", "mod", "all"]);
    "log_temp_files" = "-1", Quantity;
    "maintenance_io_concurrency" = "10", Quantity;
    "max_parallel_maintenance_workers" = "2", Quantity;
    "max_parallel_workers" = "8", Quantity;
    "max_parallel_workers_per_gather" = "2", Quantity;
    "min_parallel_index_scan_size" = "512kB", Quantity;
    "min_parallel_table_scan_size" = "8MB", Quantity;
    "parallel_leader_participation" = "on", Flag;
    "parallel_setup_cost" = "1000", Quantity;
    "parallel_tuple_cost" = "0.1", Quantity;
    "plan_cache_mode" = "auto", Choice(&["auto", "force_generic_plan", "force_custom_plan"]);
    "random_page_cost" = "4", Quantity;
    "recursive_worktable_factor" = "10", Quantity;
    "seq_page_cost" = "1", Quantity;
    "tcp_keepalives_count" = "0", Quantity;
    "tcp_keepalives_idle" = "0", Quantity;
    "tcp_keepalives_interval" = "0", Quantity;
    "tcp_user_timeout" = "0", Quantity;
    "temp_buffers" = "8MB", Quantity;
    "temp_tablespaces" = "", Text;
    "track_activities" = "on", Flag;
    "track_counts" = "on", Flag;
    "track_functions" = "none", Choice(&["none", "pl", "all"]);
    "track_io_timing" = "off", Flag;
    "vacuum_cost_delay" = "0", Quantity;
    "vacuum_cost_limit" = "200", Quantity;
    "vacuum_freeze_min_age" = "50000000", Quantity;
    "vacuum_freeze_table_age" = "150000000", Quantity;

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

/// For `pg_settings`: whether the setting is fixed, the kind of its values, their list if there is one, and its default.
pub fn describe_setting(name: &str) -> Option<(bool, &'static str, &'static [&'static str], &'static str)> {
    let definition = find(name)?;
    let (kind, choices) = match definition.kind {
        Kind::Choice(choices) => ("enum", choices),
        Kind::Fraction | Kind::Quantity if definition.default.contains('.') => ("real", &[][..]),
        Kind::Quantity => ("integer", &[][..]),
        _ if matches!(definition.default, "on" | "off") => ("bool", &[][..]),
        _ if definition.default.parse::<i64>().is_ok() => ("integer", &[][..]),
        _ => ("string", &[][..]),
    };
    Some((matches!(definition.kind, Kind::Fixed), kind, choices, definition.default))
}

impl Definition {
    /// The value as SHOW spells it.
    pub fn normalize(&self, text: &str) -> Result<String> {
        let name = self.name;
        match self.kind {
            Kind::Fixed => Err(err!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed")),
            Kind::Text => Ok(text.to_owned()),
            Kind::Quantity => {
                let (text, units) = (text.trim(), ["", "B", "kB", "MB", "GB", "TB", "us", "ms", "s", "min", "h", "d"]);
                let is_in =
                    |unit: &&str| text.strip_suffix(unit).is_some_and(|number| number.trim().parse::<f64>().is_ok());
                if units.iter().any(is_in) { Ok(text.to_owned()) } else { Err(self.invalid(text)) }
            }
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
            Kind::Size => parse_size(text).map(show_size).ok_or_else(|| {
                self.invalid(text).with_hint("Give -1, kilobytes, or a whole number with kB, MB, GB or TB.")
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

const UNIT_BYTES: [(&str, u64); 4] = [("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10)];

/// In bytes. The inner `None` is no limit.
pub fn parse_size(text: &str) -> Option<Option<u64>> {
    let (text, number) = (text.trim(), text.trim().trim_end_matches(char::is_alphabetic));
    let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty()).unwrap_or("kB");
    let (_, unit_bytes) = UNIT_BYTES.iter().find(|(name, _)| *name == unit)?;
    if text == "-1" { Some(None) } else { number.trim().parse::<u64>().ok()?.checked_mul(*unit_bytes).map(Some) }
}

fn show_size(bytes: Option<u64>) -> String {
    let Some(bytes) = bytes else { return "-1".to_owned() };
    match UNIT_BYTES.iter().find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit)) {
        Some((name, unit)) => format!("{}{name}", bytes / unit),
        None => "0".to_owned(),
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
