//! How a session comes to be confined to one tenant, and what it may then do.

use super::{ALL_TEXT, adopted_tracker};
use crate::harness::{Connection, engine};

const OF_FIVE: &str = "ann@five\norg five\nproject five\nremark five\ntask five";

#[tokio::test]
async fn one_plan_shows_each_tenant_its_own_rows() {
    let mut connection = adopted_tracker(&engine().await).await;
    connection.text(&format!("PREPARE everything AS {ALL_TEXT}")).await;
    let all = connection.text("EXECUTE everything").await;
    assert_eq!(connection.text("SET henge.entity_group = 'org (5)'; EXECUTE everything").await, OF_FIVE);
    assert_eq!(connection.text("SELECT name FROM plan").await, "free");
    let seven = connection.text("BEGIN; SET LOCAL henge.entity_group = 'public.org(''7'')'; EXECUTE everything").await;
    assert_eq!(seven, "bob@seven\norg seven\nproject seven\nremark seven\ntask seven");
    assert_eq!(connection.text("COMMIT; EXECUTE everything").await, OF_FIVE);
    assert!(connection.text(&format!("EXPLAIN {ALL_TEXT}")).await.contains("Single entity group"));
    assert_eq!(connection.text("SELECT group_key, rows FROM henge.entity_groups('org')").await, "5 5");
    assert_eq!(connection.text("RESET henge.entity_group; EXECUTE everything").await, all);

    for (name, code) in [("task (50)", "42809"), ("nothing (1)", "42P01"), ("org (1, 2)", "22023"), ("org", "22023")] {
        assert_eq!(connection.code(&format!("SET henge.entity_group = '{name}'")).await, code, "{name}");
    }
    assert_eq!(connection.code("SET henge.entity_group = 'org (''x'')'").await, "22P02");
}

#[tokio::test]
async fn writes_to_another_tenant_are_refused() {
    let mut connection = adopted_tracker(&engine().await).await;
    connection.text("UPDATE remark SET body = body || '!'").await;
    connection
        .text("CREATE TABLE draft (id int); CREATE QUEUE letter (org int) ENTITY GROUP KEY (org) REFERENCES org")
        .await;
    let both = connection.text("SELECT max(transaction_id) FROM henge.log('org', 5)").await;
    let before = connection.text(ALL_TEXT).await;
    connection.text("SET henge.entity_group = 'org (5)'").await;
    for statement in [
        "INSERT INTO org VALUES (8, 'new')",
        "INSERT INTO project VALUES (71, 7, 'x')",
        "INSERT INTO remark VALUES (71, 70, 'x')",
        "UPDATE project SET org = 7",
        "UPDATE remark SET task = 70",
        "UPDATE task SET person = 70",
        "INSERT INTO remark VALUES (70, 50, 'x') ON CONFLICT (id) DO UPDATE SET task = 50",
        "DELETE FROM plan",
        "TRUNCATE remark",
        "TRUNCATE plan CASCADE",
        "INSERT INTO letter VALUES (7)",
        "DO $$ BEGIN DROP TABLE remark; END $$",
        "ALTER TABLE org RESET (entity_group_adopt)",
        "RESTORE ENTITY GROUP org (7) TO POSITION 0",
        "ERASE ENTITY GROUP org (7)",
        "SELECT henge.position('org', 7)",
        &format!("REVERT TRANSACTION {both}"),
    ] {
        assert_eq!(connection.code(statement).await, "42501", "{statement}");
    }
    let copied = connection.copy_in("COPY remark FROM STDIN", b"72\t70\tx\n").await;
    assert_eq!(copied.unwrap_err().code.to_string(), "42501");

    let position = connection.text("SELECT henge.position('org', 5)").await;
    connection
        .text("TRUNCATE draft; INSERT INTO plan VALUES (2, 'paid'); INSERT INTO remark VALUES (51, 50, 'more')")
        .await;
    assert_eq!(connection.query("DELETE FROM remark").await.unwrap().count, 2);
    connection.text(&format!("RESTORE ENTITY GROUP org (5) TO POSITION {position}; RESET henge.entity_group")).await;
    assert_eq!(connection.text(ALL_TEXT).await, before);
}

#[tokio::test]
async fn a_bound_role_cannot_leave_its_group() {
    let engine = engine().await;
    let mut owner = adopted_tracker(&engine).await;
    owner.text("CREATE ROLE ann LOGIN; CREATE ROLE staff; GRANT staff TO ann").await;
    owner.text("GRANT ALL ON ALL TABLES IN SCHEMA public TO staff").await;
    let mut ann = Connection(engine.connect("ann", "henge", &[]).await.unwrap());
    assert!(ann.text(ALL_TEXT).await.contains("seven"));

    owner.text("ALTER ROLE ann SET henge.entity_group = 'org (5)'; ALTER TABLE org RENAME TO team").await;
    owner.text("ALTER TABLE team RENAME TO org").await;
    for attempt in ["", "RESET henge.entity_group", "RESET ALL", "DISCARD ALL", "SET ROLE staff"] {
        ann.text(attempt).await;
        assert_eq!(ann.text(ALL_TEXT).await, OF_FIVE, "after {attempt}");
    }
    for attempt in
        ["SET henge.entity_group = 'org (7)'", "SET henge.entity_group = ''", "ALTER ROLE ann RESET henge.entity_group"]
    {
        assert_eq!(ann.code(attempt).await, "42501", "{attempt}");
    }
    assert_eq!(ann.text("SHOW henge.entity_group").await, "public.org (5)");
    let elsewhere = [("henge.entity_group".to_owned(), "org (7)".to_owned())];
    assert!(engine.connect("ann", "henge", &elsewhere).await.is_err());
    assert_eq!(owner.text(&format!("SET ROLE ann; {ALL_TEXT}")).await, OF_FIVE);

    owner.text("RESET ROLE; ALTER ROLE ann RESET henge.entity_group").await;
    assert!(ann.text(ALL_TEXT).await.contains("seven"));
}

#[tokio::test]
async fn a_routine_can_confine_its_own_statements() {
    let mut connection = adopted_tracker(&engine().await).await;
    let routines = "
        CREATE FUNCTION titles() RETURNS text LANGUAGE sql AS 'SELECT string_agg(title, '', '' ORDER BY id) FROM public.task';
        CREATE FUNCTION of_seven() RETURNS text SET search_path = '' SET henge.entity_group = 'public.org (7)'
            LANGUAGE sql AS 'SELECT public.titles()';
        CREATE FUNCTION enter(org int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
            RETURN set_config('henge.entity_group', format('org (%s)', org), false); END $$;
        CREATE FUNCTION each_in_turn() RETURNS SETOF text LANGUAGE plpgsql AS $$ DECLARE org int; BEGIN
            FOR org IN SELECT id FROM org ORDER BY id LOOP PERFORM enter(org); RETURN NEXT titles(); END LOOP;
            RESET henge.entity_group; RETURN NEXT titles(); END $$";
    connection.text(routines).await;
    assert_eq!(connection.text("SELECT of_seven(), titles()").await, "task seven task five, task seven");
    assert_eq!(connection.text("SELECT each_in_turn()").await, "task five\ntask seven\ntask five, task seven");

    // It may also choose the group of the session's later statements.
    assert_eq!(connection.text("SELECT enter(7); SELECT enter(5); SELECT titles()").await, "task five");
    assert_eq!(connection.text("BEGIN; SELECT of_seven(); SELECT titles()").await, "task five");

    let bound = "COMMIT; RESET ALL; CREATE ROLE ann; GRANT SELECT ON task TO ann; ALTER FUNCTION titles OWNER TO ann;
        ALTER FUNCTION titles SECURITY DEFINER; ALTER ROLE ann SET henge.entity_group = 'org (7)'";
    connection.text(bound).await;
    assert_eq!(connection.text("SELECT titles()").await, "task seven");
}

#[tokio::test]
async fn a_deferred_trigger_keeps_the_group_of_its_change() {
    let mut connection = adopted_tracker(&engine().await).await;
    let trigger = "
        CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE NOTICE '%', (SELECT string_agg(name, ', ') FROM org); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER tell AFTER UPDATE ON remark INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tell()";
    connection.text(trigger).await;
    let in_turn =
        [5, 7].map(|org| format!("SET LOCAL henge.entity_group = 'org ({org})'; UPDATE remark SET body = ''"));
    let answer = connection.query(&format!("BEGIN; {}; COMMIT", in_turn.join("; "))).await.unwrap();
    assert_eq!(answer.notices, ["org five", "org seven"]);
}

#[tokio::test]
async fn groups_of_any_key_can_be_named() {
    let mut connection = Connection::open(&engine().await).await;
    connection.text("CREATE TYPE tier AS ENUM ('low', 'high'); CREATE DOMAIN code AS varchar(8)").await;
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    for (number, (data_type, own, other)) in [
        ("uuid", format!("'{id}'"), format!("'{}'", id.replace('a', "b"))),
        ("text", "'O''Neil (x), y'".into(), "''".into()),
        ("char(4)", "'ab'".into(), "'abc'".into()),
        ("numeric(6, 2)", "-1.5".into(), "1.5".into()),
        ("timestamptz", "'2026-03-01 12:00+02'".into(), "'2026-03-01 12:00+00'".into()),
        ("tier", "'high'".into(), "'low'".into()),
        ("code", "'eu'".into(), "'us'".into()),
    ]
    .into_iter()
    .enumerate()
    {
        let tables = format!(
            "CREATE SCHEMA s{number}; SET search_path = s{number}, public;
            CREATE TABLE shop (key {data_type}, n int, PRIMARY KEY (key, n));
            CREATE TABLE shelf (id int PRIMARY KEY, key {data_type} NOT NULL, n int NOT NULL, FOREIGN KEY (key, n) REFERENCES shop);
            CREATE TABLE item (id int PRIMARY KEY, shelf int NOT NULL REFERENCES shelf);
            ALTER TABLE shop SET (entity_group_adopt = true);
            INSERT INTO shop VALUES ({own}, 1), ({other}, 1), ({own}, 2);
            INSERT INTO shelf VALUES (1, {own}, 1), (2, {other}, 1), (3, {own}, 2);
            INSERT INTO item VALUES (1, 1), (2, 2), (3, 3)"
        );
        connection.text(&tables).await;
        let seen = format!(
            "SET LOCAL henge.entity_group = $$shop ({own}, 1)$$; INSERT INTO item VALUES (4, 1);
            SELECT (SELECT count(*) FROM shop), (SELECT sum(id) FROM shelf), (SELECT sum(id) FROM item)"
        );
        assert_eq!(connection.text(&seen).await, "1 1 5", "{data_type}");
        assert_eq!(
            connection.query(&format!("ERASE ENTITY GROUP shop ({own}, 1)")).await.unwrap().count,
            4,
            "{data_type}"
        );
    }
}
