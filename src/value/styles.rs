//! The settings that decide how dates, intervals, floats and binary strings are written, and some of them read.

use serde::{Deserialize, Serialize};

/// The default is what a new session has, and what all that is stored uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Styles {
    pub date: DateStyle,
    pub order: DateOrder,
    pub interval: IntervalStyle,
    /// `bytea_output = escape`.
    pub escapes_bytes: bool,
    /// `extra_float_digits`, if that is 0 or less. Otherwise a float has the fewest digits that read back exactly.
    pub extra_float_digits: Option<i8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateStyle {
    /// `1997-12-17 07:37:16-08`
    #[default]
    Iso,
    /// `12/17/1997 07:37:16 PST`
    Sql,
    /// `Wed Dec 17 07:37:16 1997 PST`
    Postgres,
    /// `17.12.1997 07:37:16 PST`
    German,
}

/// Which field the first number of `01/02/03` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[default]
    MonthFirst,
    DayFirst,
    YearFirst,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum IntervalStyle {
    /// `1 year 2 mons 3 days 04:05:06`
    #[default]
    Postgres,
    /// `@ 1 year 2 mons 3 days 4 hours 5 mins 6 secs`
    Verbose,
    /// `+1-2 +3 +4:05:06`
    Standard,
    /// `P1Y2M3DT4H5M6S`
    Iso,
}

impl Styles {
    /// Applies a value of `DateStyle`, which may give the style, the order or both. Returns it as SHOW spells it.
    pub fn set_date_style(&mut self, text: &str) -> Option<String> {
        let (mut styles, mut orders, mut base) = (Vec::new(), Vec::new(), *self);
        for word in text.split(',').map(|word| word.trim().trim_matches('"').to_ascii_lowercase()) {
            match word.as_str() {
                "iso" => styles.push(DateStyle::Iso),
                "sql" => styles.push(DateStyle::Sql),
                "postgres" => styles.push(DateStyle::Postgres),
                "german" => {
                    styles.push(DateStyle::German);
                    base.order = DateOrder::DayFirst;
                }
                "ymd" => orders.push(DateOrder::YearFirst),
                "dmy" | "euro" | "european" => orders.push(DateOrder::DayFirst),
                "mdy" | "us" | "noneuro" | "noneuropean" => orders.push(DateOrder::MonthFirst),
                "default" => base = Self::default(),
                _ => return None,
            }
        }
        styles.dedup();
        orders.dedup();
        if styles.len() > 1 || orders.len() > 1 {
            return None;
        }

        (self.date, self.order) = (styles.pop().unwrap_or(base.date), orders.pop().unwrap_or(base.order));
        let style = ["ISO", "SQL", "Postgres", "German"][self.date as usize];
        Some(format!("{style}, {}", ["MDY", "DMY", "YMD"][self.order as usize]))
    }
}

impl IntervalStyle {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "postgres" => Some(Self::Postgres),
            "postgres_verbose" => Some(Self::Verbose),
            "sql_standard" => Some(Self::Standard),
            "iso_8601" => Some(Self::Iso),
            _ => None,
        }
    }
}
