//! The tables in schema `henge` whose rows the server supplies, as names and column lists.

pub(super) const TABLES: &[(&str, &str)] = &[("nodes", "node_id int4, address text, site text")];
