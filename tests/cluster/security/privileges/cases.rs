//! The ways to lack or lose a right.

use super::Right::{self, *};

/// The reader has its rights through the team. Everyone may write, so that errors can be provoked without them.
/// The two accounts share their pin, and the ledger is seen only through `statement`, which reads `vault.entries`.
pub const FIXTURE: &str = "
    CREATE ROLE $team LOGIN; CREATE ROLE $reader LOGIN IN ROLE $team; CREATE ROLE $keeper;
    CREATE SCHEMA vault; CREATE SCHEMA attic; GRANT USAGE ON SCHEMA vault TO $team, $keeper;
    GRANT CREATE ON SCHEMA public TO PUBLIC;

    CREATE TABLE bystander (id int PRIMARY KEY);
    CREATE TABLE branch (id int PRIMARY KEY, name text);
    CREATE TABLE vault.account (
        id int PRIMARY KEY,
        pin text DEFAULT 'none',
        branch int NOT NULL REFERENCES branch ON DELETE SET NULL,
        slot int, mentor int, visits int CHECK (visits >= 0), checked bool, indexed bool, derived bool,
        number int GENERATED ALWAYS AS (CASE WHEN derived THEN pin::int END) STORED,
        CHECK (CASE WHEN checked THEN pin::int > 0 END),
        UNIQUE (pin, slot),
        FOREIGN KEY (pin, mentor) REFERENCES vault.account (pin, slot)
    );
    CREATE INDEX ON vault.account ((CASE WHEN indexed THEN pin::int END));
    CREATE TABLE vault.ledger (id int PRIMARY KEY, pin text);
    CREATE VIEW vault.entries AS SELECT id, to_json(ledger)::text AS entry FROM vault.ledger;
    CREATE VIEW statement AS SELECT id, entry FROM vault.entries;
    ALTER VIEW vault.entries OWNER TO $keeper;

    INSERT INTO branch VALUES (1, 'main');
    INSERT INTO vault.account (id, pin, branch, slot, mentor) VALUES (1, 'swordfish', 1, 1, NULL), (2, 'swordfish', 1, 2, 1);
    INSERT INTO vault.ledger VALUES (1, 'swordfish');

    GRANT ALL ON bystander, branch TO PUBLIC; GRANT INSERT, UPDATE, DELETE ON vault.account TO PUBLIC;
    GRANT SELECT ON vault.account, statement TO $team; GRANT SELECT ON vault.ledger TO $keeper";

pub struct Case {
    pub name: &'static str,
    /// Runs with the fixture, before the reader has done anything.
    pub before: &'static str,
    pub change: &'static str,
    pub keeps: &'static [Right],
}

const fn case(name: &'static str, before: &'static str, change: &'static str, keeps: &'static [Right]) -> Case {
    Case { name, before, change, keeps }
}

const READER_OWNS_THE_TABLE: &str =
    "REVOKE SELECT ON vault.account FROM $team; ALTER TABLE vault.account OWNER TO $reader";

const POLICY_HIDES_THE_SECRET: &str =
    "ALTER TABLE vault.account ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON vault.account USING (pin = 'none')";

pub const CASES: &[Case] = &[
    case("a policy from the start", POLICY_HIDES_THE_SECRET, "", &[View, Membership, Login]),
    case("a policy added", "", POLICY_HIDES_THE_SECRET, &[View, Membership, Login]),
    case(
        "a policy narrowed",
        "ALTER TABLE vault.account ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON vault.account USING (true)",
        "ALTER POLICY open ON vault.account USING (pin = 'none')",
        &[View, Membership, Login],
    ),
    case(
        "policies bypassed",
        "ALTER ROLE $reader BYPASSRLS; ALTER ROLE $team BYPASSRLS",
        POLICY_HIDES_THE_SECRET,
        &[Table, View, Membership, Login],
    ),
    case("a view's owner bound", "", "ALTER TABLE vault.ledger ENABLE ROW LEVEL SECURITY", &[Table, Membership, Login]),
    case("a view run as its invoker", "", "ALTER VIEW vault.entries SET (security_invoker)", &[Table, Membership, Login]),
    case(
        "only other columns",
        "",
        "REVOKE SELECT ON vault.account, statement FROM $team; GRANT SELECT (id) ON vault.account, statement TO $team",
        &[Membership, Login],
    ),
    case(
        "a column revoked",
        "REVOKE SELECT ON vault.account FROM $team;
         GRANT SELECT (id, pin, branch, slot, mentor, visits, checked, indexed, derived, number) ON vault.account TO $team",
        "REVOKE SELECT (pin) ON vault.account FROM $team",
        &[View, Membership, Login],
    ),
    case("nothing changes", "", "", &[Table, View, Membership, Login]),
    case("another table changes", "", "CREATE TABLE other ()", &[Table, View, Membership, Login]),
    case("a superuser", "ALTER ROLE $reader SUPERUSER", "", &[Table, View, Membership, Login, Superuser]),
    case("never granted", "REVOKE SELECT ON vault.account, statement FROM $team", "", &[Membership, Login]),
    case("revoked", "", "REVOKE SELECT ON vault.account, statement FROM $team", &[Membership, Login]),
    case(
        "revoked from everyone",
        "REVOKE SELECT ON vault.account, statement FROM $team; GRANT SELECT ON vault.account, statement TO PUBLIC",
        "REVOKE SELECT ON vault.account, statement FROM PUBLIC",
        &[Membership, Login],
    ),
    case("membership revoked", "", "REVOKE $team FROM $reader", &[Login]),
    case(
        "no longer a superuser",
        "REVOKE $team FROM $reader; ALTER ROLE $reader SUPERUSER",
        "ALTER ROLE $reader NOSUPERUSER",
        &[Login],
    ),
    case("role dropped", "GRANT SELECT ON statement TO PUBLIC", "DROP ROLE $reader", &[]),
    case("no CONNECT", "", "REVOKE CONNECT ON DATABASE $database FROM PUBLIC", &[Table, View, Membership]),
    case("no USAGE on the schema", "", "REVOKE USAGE ON SCHEMA vault FROM $team", &[View, Membership, Login]),
    case("moved to a closed schema", "", "ALTER TABLE vault.account SET SCHEMA attic", &[View, Membership, Login]),
    case("table dropped", "", "DROP TABLE vault.account, vault.ledger CASCADE", &[Membership, Login]),
    case(
        "table replaced by a namesake",
        "",
        "DROP TABLE vault.account; CREATE TABLE vault.account (id int PRIMARY KEY, pin text);
         GRANT ALL ON vault.account TO PUBLIC",
        &[View, Membership, Login],
    ),
    case(
        "column dropped",
        "",
        "ALTER TABLE vault.account DROP number; ALTER TABLE vault.account DROP pin CASCADE;
         ALTER TABLE vault.ledger DROP pin CASCADE",
        &[Membership, Login],
    ),
    case(
        "column dropped, and the table rewritten",
        "",
        "ALTER TABLE vault.account DROP number; ALTER TABLE vault.account DROP pin CASCADE;
         ALTER TABLE vault.account ADD pin text; ALTER TABLE vault.account ALTER visits TYPE numeric",
        &[View, Membership, Login],
    ),
    case(
        "inner view narrowed",
        "",
        "CREATE OR REPLACE VIEW vault.entries AS
         SELECT id, to_json(ledger)::text AS entry FROM vault.ledger WHERE EXISTS (SELECT FROM vault.ledger other WHERE other.pin > ledger.pin)",
        &[Table, Membership, Login],
    ),
    case("view's owner loses its right", "", "REVOKE SELECT ON vault.ledger FROM $keeper", &[Table, Membership, Login]),
    case("view's owner changed", "", "ALTER VIEW statement OWNER TO $team", &[Table, Membership, Login]),
    case("table's owner changed", READER_OWNS_THE_TABLE, "ALTER TABLE vault.account OWNER TO henge", &[
        View, Membership, Login,
    ]),
    case("owner gives up SELECT", READER_OWNS_THE_TABLE, "REVOKE SELECT ON vault.account FROM $reader", &[
        View, Membership, Login,
    ]),
];
