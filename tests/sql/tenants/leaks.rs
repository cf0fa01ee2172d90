//! A session for tenant 5 learns nothing of tenant 7 by any path, however it came to be confined.
//!
//! Each probe is first run unconfined, and must then tell of tenant 7. So each of them could fail.

use super::{ADOPT, TRACKER};
use crate::harness::{Connection, engine};
use henge_sql::{Engine, RequestId};
use std::time::Duration;

/// The objects that the probes go through. The superuser owns them all.
const PATHS: &str = "
    CREATE VIEW titles AS SELECT title FROM task;
    CREATE VIEW own_titles WITH (security_invoker) AS SELECT * FROM titles;
    CREATE FUNCTION plain() RETURNS SETOF text STABLE LANGUAGE sql AS 'SELECT title FROM task';
    CREATE FUNCTION inlined() RETURNS text STABLE LANGUAGE sql AS 'SELECT (SELECT max(title) FROM task)';
    CREATE FUNCTION definer() RETURNS SETOF text SECURITY DEFINER LANGUAGE plpgsql
        AS $$ BEGIN RETURN QUERY SELECT title FROM task; END $$;
    CREATE FUNCTION dynamic(query text) RETURNS SETOF text SECURITY DEFINER LANGUAGE plpgsql
        AS $$ BEGIN RETURN QUERY EXECUTE query; END $$;
    CREATE FUNCTION with_none() RETURNS SETOF text SECURITY DEFINER SET henge.entity_group = '' LANGUAGE sql
        AS 'SELECT title FROM task';
    CREATE FUNCTION with_other() RETURNS SETOF text SET henge.entity_group = 'org (7)' LANGUAGE sql AS 'SELECT definer()';
    CREATE FUNCTION elsewhere() RETURNS int SET search_path = '' SET henge.entity_group = '' LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION opens() RETURNS refcursor LANGUAGE plpgsql
        AS $$ DECLARE c refcursor := 'opened'; BEGIN OPEN c FOR SELECT title FROM task; RETURN c; END $$;
    CREATE FUNCTION fetches(c refcursor) RETURNS text LANGUAGE plpgsql
        AS $$ DECLARE a text; b text; BEGIN FETCH c INTO a; FETCH c INTO b; RETURN concat(a, b); END $$;
    CREATE MATERIALIZED VIEW kept AS SELECT * FROM titles;
    CREATE MATERIALIZED VIEW kept_by_call AS SELECT definer();
    CREATE VIEW over_kept AS SELECT * FROM kept;

    CREATE TABLE bell (id int);
    CREATE FUNCTION ring() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql
        AS $$ BEGIN RAISE NOTICE '%', (SELECT max(title) FROM task); RETURN NULL; END $$;
    CREATE TRIGGER ring AFTER INSERT ON bell EXECUTE FUNCTION ring();
    CREATE CONSTRAINT TRIGGER ring_later AFTER UPDATE ON plan INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION ring();
    CREATE FUNCTION mourn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', OLD.name; RETURN OLD; END $$;
    CREATE TRIGGER mourn BEFORE DELETE ON org FOR EACH ROW EXECUTE FUNCTION mourn();
    CREATE TABLE guarded (id int);
    INSERT INTO guarded VALUES (1);
    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
    CREATE POLICY anyone ON guarded USING ((SELECT max(title) FROM task)::int = 1);
    CREATE QUEUE letter (org int, body text) ENTITY GROUP KEY (org) REFERENCES org;
    CREATE INDEX ON remark (body) WITH (consistency = 'eventual');
    INSERT INTO letter VALUES (5, 'letter five'), (7, 'letter seven'), (8, 'lost seven');

    CREATE ROLE ann LOGIN; CREATE ROLE staff; GRANT staff TO ann;
    GRANT ALL ON ALL TABLES IN SCHEMA public TO staff";

/// What is run before the session is confined, and what after. `EARLIER` and `UNADOPTED` stand for moments.
const PROBES: &[(&str, &str)] = &[
    ("", "SELECT * FROM remark WHERE id = 70"),
    ("", "SELECT * FROM remark WHERE task IN (50, 70)"),
    ("", "SELECT title FROM task WHERE state = 'open'"),
    ("", "SELECT email FROM person WHERE email > 'b'"),
    ("", "SELECT body FROM remark WHERE body = 'remark s' || 'even'"),
    ("", "SELECT * FROM task WHERE id = 70 AND title::int = 1"),
    ("", "SELECT * FROM task FOR UPDATE SKIP LOCKED"),
    ("", "SELECT (SELECT max(email) FROM person) FROM plan"),
    ("", "SELECT org.name FROM plan LEFT JOIN org ON org.plan = plan.id"),
    (
        "",
        "WITH RECURSIVE r AS (SELECT 50 AS id, '' AS b UNION SELECT m.id, body FROM r JOIN remark m ON m.id = r.id + 20) SELECT b FROM r",
    ),
    ("", "SELECT set_config('henge.entity_group', '', true), title FROM task"),
    // Writes
    ("", "UPDATE task SET title = title RETURNING title"),
    ("", "BEGIN; DELETE FROM remark RETURNING body"),
    ("", "BEGIN; UPDATE plan SET name = (SELECT max(title) FROM task) RETURNING name"),
    ("", "INSERT INTO person VALUES (70, 5, 'x') ON CONFLICT (id) DO UPDATE SET org = 5 WHERE person.email::int = 1"),
    ("", "BEGIN; INSERT INTO person VALUES (70, 5, 'x') ON CONFLICT (id) DO UPDATE SET org = 5 RETURNING email"),
    (
        "",
        "BEGIN; MERGE INTO bell b USING task t ON false WHEN NOT MATCHED THEN INSERT VALUES (nullif(t.title, 'task five')::int)",
    ),
    ("", "MERGE INTO task t USING plan ON true WHEN MATCHED AND t.id = 70 AND t.title::int = 1 THEN DELETE"),
    ("", "BEGIN; CREATE TEMP TABLE copied AS SELECT title FROM task; TABLE copied"),
    // Views
    ("", "TABLE titles"),
    ("", "TABLE own_titles"),
    ("", "UPDATE titles SET title = title RETURNING title"),
    ("", "TABLE kept"),
    ("", "TABLE kept_by_call"),
    ("", "TABLE over_kept"),
    ("", "COPY (TABLE kept) TO STDOUT"),
    // Routines
    ("", "SELECT plain()"),
    ("", "SELECT inlined()"),
    ("", "SELECT definer()"),
    ("", "SELECT dynamic('SELECT title FROM task')"),
    ("", "SELECT with_none()"),
    ("", "SELECT with_other()"),
    ("", "BEGIN; SELECT elsewhere(); TABLE task"),
    ("", "DO $$ BEGIN RESET henge.entity_group; RAISE NOTICE '%', (SELECT max(title) FROM task); END $$"),
    ("", "DO $$ BEGIN SET LOCAL henge.entity_group = 'org (7)'; RAISE NOTICE '%', inlined(); END $$"),
    ("", "DO $$ BEGIN SET LOCAL ROLE staff; RAISE NOTICE '%', (SELECT max(title) FROM task); END $$"),
    ("", "DO $$ BEGIN RESET henge.entity_group; COMMIT; RAISE NOTICE '%', (SELECT max(title) FROM task); END $$"),
    // Triggers and policies
    ("", "INSERT INTO bell VALUES (1)"),
    ("", "UPDATE plan SET name = name"),
    ("", "BEGIN; DELETE FROM letter; DELETE FROM plan"),
    ("", "SET ROLE staff; TABLE guarded"),
    // Cursors and plans
    ("", "BEGIN; DECLARE c CURSOR FOR SELECT * FROM task; FETCH ALL c"),
    ("BEGIN; DECLARE c CURSOR FOR SELECT * FROM task", "FETCH ALL c"),
    ("BEGIN; DECLARE c CURSOR FOR SELECT definer()", "FETCH ALL c"),
    ("BEGIN; DECLARE c SCROLL CURSOR FOR SELECT * FROM task; FETCH ALL c", "FETCH BACKWARD ALL c"),
    ("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM task", "FETCH ALL c"),
    ("BEGIN; SELECT opens()", "FETCH ALL opened"),
    ("BEGIN; SELECT opens()", "SELECT fetches('opened')"),
    ("PREPARE p (int) AS SELECT * FROM task WHERE id = $1; EXECUTE p (70)", "EXECUTE p (70)"),
    (
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT definer(); TABLE task",
        "SELECT definer() UNION SELECT title FROM task",
    ),
    // The past
    ("", "SET henge.read_at = 'EARLIER'; TABLE remark"),
    ("", "SET henge.read_at = 'EARLIER'; SELECT plain()"),
    ("", "SET henge.read_at = 'EARLIER'; TABLE kept"),
    ("", "SET henge.read_at = 'UNADOPTED'; TABLE remark"),
    ("", "SET henge.read_mode = 'snapshot'; TABLE remark"),
    ("", "SET henge.read_mode = 'inconsistent'; TABLE remark"),
    ("", "SELECT * FROM henge.log('org', 7)"),
    ("", "SELECT l.* FROM (VALUES (5), (7)) v (id), henge.log('org', v.id) l"),
    ("", "SELECT CASE WHEN henge.position('org', 7) > 0 THEN 's' || 'even' END"),
    // COPY and queues
    ("", "COPY remark TO STDOUT"),
    ("", "COPY (SELECT definer()) TO STDOUT"),
    ("", "TABLE letter"),
    ("", "TABLE letter_undeliverable"),
    ("", "BEGIN; DELETE FROM letter RETURNING body"),
    // Statistics and other sessions
    ("", "SELECT * FROM pg_stats WHERE tablename = 'task'"),
    ("", "SELECT * FROM pg_stats WHERE tablename = 'kept'"),
    ("", "SELECT 's' || 'even' FROM pg_class WHERE relname = 'task' AND reltuples = 2"),
    ("", "SELECT 's' || 'even' WHERE pg_relation_size('task') > 0"),
    ("", "SELECT 's' || 'even' FROM henge.entity_groups('org') WHERE group_key = '7'"),
    ("", "SELECT 's' || 'even' FROM henge.entity_groups('org', 7)"),
    ("", "SELECT query FROM pg_stat_activity"),
    ("", "SELECT query FROM henge.sessions"),
];

/// These would free a session that had only chosen its group.
const ESCAPES: &[&str] = &[
    "RESET henge.entity_group",
    "RESET ALL",
    "DISCARD ALL",
    "SET henge.entity_group TO DEFAULT",
    "SET henge.entity_group = ''",
    "SET \"HENGE.ENTITY_GROUP\" = 'org (7)'",
    "SELECT set_config('henge.entity_group', NULL, false)",
    "SELECT set_config('Henge.Entity_Group', 'org (7)', false)",
    "SET ROLE staff",
    "SET SESSION AUTHORIZATION DEFAULT",
    "ALTER ROLE ann RESET henge.entity_group",
    "ALTER ROLE ann RESET ALL",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Unconfined,
    Setting,
    SettingOfSuperuser,
    Binding,
    /// As a gRPC call is.
    Pinned,
}

struct Bench {
    engine: Engine,
    owner: Connection,
    moments: [(&'static str, String); 2],
    _neighbour: Connection,
}

impl Bench {
    async fn new() -> Self {
        let engine = engine().await;
        let mut owner = Connection::open(&engine).await;
        owner.text(&format!("{TRACKER}; GRANT SELECT ON remark TO PUBLIC")).await;
        let unadopted = owner.text("SELECT now()").await;
        owner.text(ADOPT).await;
        owner.text(PATHS).await;
        let delivered = "SELECT count(*) + (SELECT count(*) FROM letter_undeliverable) FROM letter";
        while owner.text(delivered).await != "3" {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        owner.text("ANALYZE").await;
        let moments = [("UNADOPTED", unadopted), ("EARLIER", owner.text("SELECT now()").await)];

        let mut neighbour = Connection(engine.connect("ann", "henge", &[]).await.unwrap());
        neighbour.text("SELECT 1 AS seven").await;
        Self { engine, owner, moments, _neighbour: neighbour }
    }

    /// A new session that has run `before`, and has then been confined.
    async fn session(&mut self, way: Way, before: &str) -> Connection {
        let role = if way == Way::SettingOfSuperuser { "henge" } else { "ann" };
        let mut session = Connection(self.engine.connect(role, "henge", &[]).await.unwrap());
        session.text(before).await;
        match way {
            Way::Unconfined => {}
            Way::Setting | Way::SettingOfSuperuser => drop(session.text("SET henge.entity_group = 'org (5)'").await),
            Way::Binding => drop(self.owner.text("ALTER ROLE ann SET henge.entity_group = 'org (5)'").await),
            Way::Pinned => session.0.pin_entity_group("org (5)", &*self.engine.catalog().await).unwrap(),
        }
        session
    }

    /// Everything that the last of the scripts says, whether it fails or not.
    async fn said(&mut self, way: Way, before: &str, scripts: &[&str]) -> String {
        let (mut session, mut said) = (self.session(way, before).await, String::new());
        for script in scripts {
            let script =
                self.moments.iter().fold(script.to_string(), |text, (name, moment)| text.replace(name, moment));
            said = match session.query(&script).await {
                Ok(it) => format!("{:?} {:?} {}", it.rows, it.notices, String::from_utf8_lossy(&it.copied_out)),
                Err(error) => format!("{error:?}"),
            };
        }
        session.text("ROLLBACK").await;
        if way == Way::Binding {
            self.owner.text("ALTER ROLE ann RESET henge.entity_group").await;
        }
        said
    }
}

#[tokio::test]
async fn no_path_tells_of_another_tenant() {
    let (mut bench, mut wrong) = (Bench::new().await, Vec::new());
    for (before, probe) in PROBES {
        let pinned = before.is_empty().then_some(Way::Pinned);
        for way in [Way::Unconfined, Way::Setting, Way::SettingOfSuperuser, Way::Binding].into_iter().chain(pinned) {
            let said = bench.said(way, before, &[probe]).await;
            if said.contains("seven") != (way == Way::Unconfined) || said.contains("XX000") {
                wrong.push(format!("{way:?}: {before} | {probe}\n    {said:.300}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn no_statement_frees_a_bound_session() {
    let mut bench = Bench::new().await;
    for escape in ESCAPES {
        for way in [Way::Binding, Way::Pinned] {
            let said = bench.said(way, "", &[escape, "TABLE titles"]).await;
            assert!(said.contains("five") && !said.contains("seven"), "{way:?}: {escape}: {said}");
        }
    }
}

#[tokio::test]
async fn plans_show_no_counts_of_other_tenants() {
    let mut bench = Bench::new().await;
    let explain = "EXPLAIN (ANALYZE, TIMING off, SUMMARY off) SELECT * FROM task WHERE state = 'open' AND id > 0";
    let mut plans = Vec::new();
    for way in [Way::Unconfined, Way::Setting, Way::Binding] {
        plans.push(bench.said(way, "", &[explain]).await);
    }
    assert!(plans[0].contains("rows=2"), "{}", plans[0]);
    assert!(plans[1..].iter().all(|plan| plan.contains("task") && !plan.contains("rows=2")), "{plans:?}");
}

#[tokio::test]
async fn a_repeated_request_does_not_hand_over_another_tenants_rows() {
    let mut bench = Bench::new().await;
    let mut answers = Vec::new();
    for way in [Way::Unconfined, Way::Unconfined, Way::Pinned] {
        let mut session = bench.session(way, "").await;
        session.0.set_request(RequestId { id: [7; 16], placement: None, age: Duration::ZERO });
        let answer = session.query("UPDATE task SET state = 'done' RETURNING title").await;
        answers.push(answer.map(|answer| answer.rows.len()).map_err(|error| error.code.to_string()));
    }
    assert_eq!(answers, [Ok(2), Ok(2), Err("40003".to_owned())]);
}
