//! The values in the `WITH (name = value)` lists of tables, indexes and views.

use crate::parse::Parameter;
use henge_base::{Error, Result, err};

impl Parameter {
    /// The place of the value among `choices`.
    pub fn choose(&self, choices: &[&str]) -> Result<usize> {
        choices.iter().position(|choice| choice.eq_ignore_ascii_case(&self.value)).ok_or_else(|| {
            err!(INVALID_PARAMETER_VALUE, "invalid value for option \"{}\": {}", self.name, self.value)
                .with_detail(format!("Valid values are {}.", choices.join(", ")))
        })
    }

    pub fn as_bool(&self) -> Result<bool> {
        self.choose(&["false", "true", "off", "on", "0", "1"]).map(|place| place % 2 == 1)
    }

    /// Accepts the parameters that tune PostgreSQL's pages and vacuum, which change no result.
    pub fn require_tuning(&self) -> Result<()> {
        let name = self.name.strip_prefix("toast.").unwrap_or(&self.name);
        let known = [
            "fillfactor",
            "parallel_workers",
            "toast_tuple_target",
            "deduplicate_items",
            "fastupdate",
            "gin_pending_list_limit",
            "buffering",
            "pages_per_range",
            "autosummarize",
            "log_autovacuum_min_duration",
            "user_catalog_table",
        ];
        if name == "oids" && self.as_bool()? {
            return Err(Error::unsupported("a table WITH OIDS"));
        }
        if name == "oids" || known.contains(&name) || name.starts_with("autovacuum_") || name.starts_with("vacuum_") {
            return Ok(());
        }
        Err(err!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", self.name))
    }
}
