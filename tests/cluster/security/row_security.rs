//! Policies, column privileges and materialized views in feeds, backups and the shell.

use crate::harness::{Background, Cluster, command, henge};
use serde_json::{Value, json};

const NOTES: &str = "CREATE ROLE app LOGIN;
    CREATE TABLE note (id int PRIMARY KEY, author name, pin text);
    GRANT SELECT (id, author) ON note TO app;
    ALTER TABLE note ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON note USING (author = current_user)";

#[test]
fn a_feed_shows_the_rows_and_columns_that_a_query_would() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(NOTES);
    let mut feed = Background::start(&mut command(&["watch", "--host", &node.address, "--user", "app"]));
    feed.wait_for("resolved");

    node.sql("INSERT INTO note VALUES (1, 'app', 'a'), (2, 'other', 'b')");
    node.sql("UPDATE note SET pin = 'c'");
    node.sql("UPDATE note SET author = 'other' WHERE id = 1");
    node.sql("ALTER TABLE note RENAME author TO writer");
    node.sql("UPDATE note SET writer = 'app' WHERE id = 2");
    // In one transaction, or the feed could meet the table before the role may read it.
    node.sql("BEGIN; CREATE TABLE last (); GRANT SELECT ON last TO app; COMMIT");
    feed.wait_for("public.last");

    let events = Vec::from_iter(feed.output().lines().filter_map(|line| line.parse::<Value>().ok()));
    let changes = events.iter().filter(|event| event["key"].is_object());
    let seen = Value::from_iter(changes.map(|change| json!([change["old"], change["new"]])));
    let (first, second) = (json!({"id": 1, "author": "app"}), json!({"id": 2, "writer": "app"}));
    assert_eq!(seen, json!([[null, first], [first, null], [null, second]]));
}

#[test]
fn a_restore_brings_back_policies_grants_and_views() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(NOTES);
    node.sql(
        "INSERT INTO note VALUES (1, 'app', 'a'), (2, 'other', 'b');
         ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app;
         CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM note;
         CREATE VIEW early AS SELECT id FROM note WHERE id < 5 WITH CHECK OPTION;
         NOTIFY news, 'made'",
    );
    node.henge(&["backup", &directory]).ok();

    let restored = Cluster::unformed(1, &[]);
    henge(&["init", "--nodes", &restored.peer_addresses([0])]).ok();
    let copy = &restored.nodes[0];
    copy.henge(&["restore", &directory]).ok();
    restored.admin(&["verify"]).ok();

    assert_eq!(copy.sql("SET ROLE app; SELECT id FROM note"), "1");
    copy.try_sql("SET ROLE app; SELECT pin FROM note").fails_with(&["permission denied"]);
    copy.try_sql("INSERT INTO early VALUES (5)").fails_with(&["check option"]);
    assert_eq!(copy.sql("INSERT INTO early VALUES (3); TABLE total"), "2");
    assert_eq!(copy.sql("REFRESH MATERIALIZED VIEW total; SET ROLE app; TABLE total"), "3");
    assert_eq!(copy.sql("CREATE TABLE later (id int); SET ROLE app; SELECT count(*) FROM later"), "0");
    assert!(copy.henge(&["sql", "-c", "\\d note"]).ok().contains("own: permissive for ALL to public"));
    let heard = copy.try_sql("LISTEN news; NOTIFY news, 'again'").stderr;
    assert!(heard.contains("again") && !heard.contains("made"), "{heard}");
}
