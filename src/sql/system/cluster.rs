//! The tables in schema `henge` whose rows the server supplies, as names and column lists.

pub(super) const TABLES: &[(&str, &str)] = &[
    (
        "nodes",
        "node_id int4, gid int4, address text, site text, kind text, state text, holds_lease bool, lag_records int8, \
         shards int4, bytes int8",
    ),
    ("shards", "shard int4, gid int4, bytes int8, moving bool"),
    ("hot_groups", "root_table text, group_key text, shard int4, recent_writes int8"),
    (
        "progress",
        "pid int4, transaction int8, stage text, seconds int8, writes int8, writes_done int8, bytes int8, query text",
    ),
    ("counters", "name text, value int8"),
];
