//! The ways to read data.

use super::Right::{self, *};
use Means::*;

pub enum Means {
    /// In a new session.
    Sql(&'static str),
    /// In a session that ran the first statements before the change.
    Session(&'static [&'static str], &'static str),
    /// A new feed of this table and key, from before the secrets were written.
    Feed(&'static [&'static str]),
    RunningFeed,
    /// Sent before the change and after it, with one request id.
    RepeatedRequest(&'static str),
}

pub struct Path {
    pub name: &'static str,
    pub needs: &'static [Right],
    pub means: Means,
    /// The text that shows that the reader has learnt something.
    pub secret: &'static str,
}

const fn path(name: &'static str, needs: &'static [Right], means: Means) -> Path {
    Path { name, needs, means, secret: "swordfish" }
}

const TABLE: &str = "SELECT * FROM vault.account";
const VIEW: &str = "SELECT * FROM statement";
/// Fixes the transaction's time, and with it its catalog.
const FIRST_READ: &str = "SELECT count(*) FROM vault.account";
const OTHER_READ: &str = "SELECT * FROM bystander WHERE id = 1";

pub const PATHS: &[Path] = &[
    path("query", &[Table], Sql(TABLE)),
    path("whole row", &[Table], Sql("SELECT to_json(a) FROM vault.account a")),
    path("view", &[View], Sql(VIEW)),
    path("own view", &[Table], Sql("BEGIN; CREATE VIEW mine AS SELECT * FROM vault.account; SELECT * FROM mine")),
    path("own table", &[View], Sql("BEGIN; CREATE TABLE mine AS SELECT * FROM statement; SELECT * FROM mine")),
    path("COPY", &[Table], Sql("COPY vault.account TO STDOUT")),
    path("COPY of a view", &[View], Sql("COPY (SELECT * FROM statement) TO STDOUT")),
    path("RETURNING", &[Table], Sql("BEGIN; UPDATE vault.account SET visits = 2 RETURNING *")),
    path(
        "upsert",
        &[Table],
        Sql(
            "BEGIN; INSERT INTO vault.account AS a (id, branch) VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET visits = a.pin::int",
        ),
    ),
    // The past.
    path("past", &[Table], Sql("SET henge.read_at = '$then'; SELECT * FROM vault.account")),
    path("past whole row", &[Table], Sql("SET henge.read_at = '$then'; SELECT a::text FROM vault.account a")),
    path("past view", &[View], Sql("SET henge.read_at = '$then'; SELECT * FROM statement")),
    path("past, set before", &[Table], Session(&["SET henge.read_at = '$then'", TABLE], TABLE)),
    path("past COPY", &[View], Session(&["SET henge.read_at = '$then'"], "COPY (SELECT * FROM statement) TO STDOUT")),
    path("log", &[Table], Sql("SELECT * FROM henge.log('vault.account', 1)")),
    path("log by OID", &[Table], Sql("SELECT * FROM henge.log($oid::oid::regclass, 1)")),
    path("past log", &[Table], Sql("SET henge.read_at = '$then'; SELECT * FROM henge.log('vault.account', 1)")),
    path("feed of the database", &[Table], Feed(&[])),
    path("feed of the table", &[Table], Feed(&["vault.account"])),
    path("feed by OID", &[Table], Feed(&["$oid"])),
    path("feed of a group", &[Table], Feed(&["vault.account", "1"])),
    // The text of errors.
    path("NOT NULL", &[Table], Sql("BEGIN; UPDATE vault.account SET branch = NULL")),
    path("CHECK", &[Table], Sql("BEGIN; UPDATE vault.account SET visits = -1")),
    path("unique key", &[Table], Sql("BEGIN; UPDATE vault.account SET slot = 1")),
    path("missing parent", &[Table], Sql("BEGIN; UPDATE vault.account SET mentor = 7")),
    path("parent still referenced", &[Table], Sql("BEGIN; UPDATE vault.account SET slot = NULL")),
    path("cascade", &[Table], Sql("BEGIN; DELETE FROM branch WHERE id = 1")),
    path("cast in a CHECK", &[Table], Sql("BEGIN; UPDATE vault.account SET checked = true")),
    path("cast in an index", &[Table], Sql("BEGIN; UPDATE vault.account SET indexed = true")),
    path("cast in a generated column", &[Table], Sql("BEGIN; UPDATE vault.account SET derived = true")),
    path("cast in a condition", &[Table], Sql("BEGIN; DELETE FROM vault.account WHERE pin::int = 0")),
    path("cast above a view", &[View], Sql("SELECT id FROM statement WHERE entry::int = 0")),
    path("cast in a join with a view", &[View], Sql("SELECT 1 FROM branch b JOIN statement s ON s.entry::int = b.id")),
    path("EXPLAIN of a cast", &[View], Sql("EXPLAIN ANALYZE SELECT 1 FROM statement WHERE entry::int = 0")),
    Path {
        secret: "actual rows=2",
        ..path("EXPLAIN's counts", &[Table], Sql("EXPLAIN ANALYZE SELECT 1 FROM vault.account WHERE pin LIKE 's%'"))
    },
    Path {
        secret: "read=",
        ..path("EXPLAIN's counts below a view", &[Superuser], Sql("EXPLAIN ANALYZE SELECT * FROM statement"))
    },
    // System tables.
    path("pg_stat_activity", &[Membership], Sql("SELECT * FROM pg_stat_activity WHERE datname = '$database'")),
    path(
        "past sessions",
        &[Membership],
        Sql("SET henge.read_at = '$then'; SELECT * FROM henge.sessions s WHERE s.database = '$database'"),
    ),
    Path { secret: "west", ..path("henge.nodes", &[Superuser], Sql("SELECT site FROM henge.nodes")) },
    Path {
        secret: "west",
        ..path(
            "henge.nodes in a transaction",
            &[Superuser],
            Session(&["BEGIN", OTHER_READ], "SELECT site FROM henge.nodes"),
        )
    },
    // What a session keeps.
    path("cached plan", &[Table], Session(&[TABLE, TABLE, TABLE], TABLE)),
    path("prepared statement", &[View], Session(&["PREPARE p AS SELECT * FROM statement", "EXECUTE p"], "EXECUTE p")),
    path("SET ROLE", &[Table, Membership], Session(&["SET ROLE $team"], TABLE)),
    path("transaction", &[Table], Session(&["BEGIN", OTHER_READ], TABLE)),
    path("transaction on a view", &[View], Session(&["BEGIN", OTHER_READ], VIEW)),
    path("READ ONLY transaction", &[Table], Session(&["BEGIN READ ONLY", FIRST_READ], TABLE)),
    path("READ ONLY transaction on a view", &[View], Session(&["BEGIN READ ONLY", OTHER_READ], VIEW)),
    path(
        "log in a transaction",
        &[Table],
        Session(&["BEGIN READ ONLY", OTHER_READ], "SELECT * FROM henge.log('vault.account', 1)"),
    ),
    path(
        "SET ROLE in a transaction",
        &[Table, Membership],
        Session(&["BEGIN READ ONLY", OTHER_READ], "SET ROLE $team; SELECT * FROM vault.account"),
    ),
    path("snapshot", &[Table], Session(&["SET henge.read_mode = snapshot", "BEGIN", FIRST_READ], TABLE)),
    path("inconsistent", &[Table], Session(&["SET henge.read_mode = inconsistent", "BEGIN", FIRST_READ], TABLE)),
    path(
        "cursor",
        &[Table],
        Session(&["BEGIN", "DECLARE c CURSOR FOR SELECT * FROM vault.account"], "FETCH ALL FROM c"),
    ),
    path(
        "held cursor",
        &[View],
        Session(&["DECLARE c CURSOR WITH HOLD FOR SELECT * FROM statement"], "FETCH ALL FROM c"),
    ),
    path(
        "cursor on the log",
        &[Table],
        Session(&["DECLARE c CURSOR WITH HOLD FOR SELECT * FROM henge.log('vault.account', 1)"], "FETCH ALL FROM c"),
    ),
    path(
        "repeated request",
        &[Table],
        RepeatedRequest("UPDATE vault.account SET visits = 0 WHERE id = 2 RETURNING pin"),
    ),
    // It begins last, so that it hears of nothing that came before the change.
    path("running feed", &[Table], RunningFeed),
];
