//! Functions, triggers and queue handlers, on real nodes and through the tools.

use crate::harness::{Cluster, eventually, henge, run};
use std::process::Command;

const SCHEMA: &str = "CREATE TABLE author (id int PRIMARY KEY, notes int NOT NULL DEFAULT 0) ENTITY GROUP ROOT;
    CREATE TABLE note (author int REFERENCES author, body text);
    CREATE QUEUE request (author int, body text) ENTITY GROUP KEY (author) REFERENCES author;
    CREATE FUNCTION shout(t text) RETURNS text IMMUTABLE STRICT LANGUAGE sql AS 'SELECT upper(t)';
    CREATE INDEX ON note (shout(body));
    CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE author SET notes = notes + 1 WHERE id = NEW.author;
        PERFORM pg_notify('notes', NEW.body);
        RETURN NULL;
    END $$;
    CREATE TRIGGER tally AFTER INSERT ON note FOR EACH ROW EXECUTE FUNCTION tally();
    CREATE FUNCTION handle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO note VALUES (NEW.*);
        RETURN NULL;
    END $$;
    CREATE TRIGGER handle BEFORE INSERT ON request FOR EACH ROW EXECUTE FUNCTION handle();
    INSERT INTO author VALUES (1);
    INSERT INTO note VALUES (1, 'a'), (1, 'b')";

#[test]
fn a_restore_fires_no_trigger_and_brings_every_routine_back() {
    let cluster = Cluster::start(1);
    let (node, directory) = (&cluster.nodes[0], cluster.path("backup").display().to_string());
    node.sql(SCHEMA);
    node.henge(&["backup", &directory]).ok();

    let restored = Cluster::unformed(1, &[]);
    henge(&["init", "--nodes", &restored.peer_addresses([0]), "--shards", "5"]).ok();
    let copy = &restored.nodes[0];
    copy.henge(&["restore", &directory]).ok();
    assert_eq!(copy.sql("SELECT notes FROM author"), "2");
    copy.sql("INSERT INTO request VALUES (1, 'c')");
    eventually("the handler has run", || copy.sql("SELECT notes FROM author") == "3");
    assert_eq!(copy.sql("SELECT body FROM note WHERE shout(body) IN ('A', 'C') ORDER BY 1"), "a\nc");
    restored.admin(&["verify"]).ok();

    node.sql("INSERT INTO note VALUES (1, 'd')");
    node.henge(&["restore", &directory, "--table", "author", "--key", "1"]).ok();
    assert_eq!(node.sql("SELECT notes FROM author"), "2");
}

#[test]
fn psql_and_the_shell_show_routines_and_hear_what_triggers_announce() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(SCHEMA);
    let psql = |commands: &[&str]| {
        let commands = commands.iter().flat_map(|command| ["-c", command]);
        run(Command::new("psql").args(["-X", "-v", "ON_ERROR_STOP=1", &node.postgres_url()]).args(commands)).ok()
    };

    for (command, expected) in [("\\df", "t text"), ("\\sf shout", "SELECT upper(t)")] {
        for shown in [psql(&[command]), node.sql(command)] {
            assert!(shown.contains(expected), "{command}: {shown}");
        }
    }
    assert!(psql(&["\\d note"]).contains("tally AFTER INSERT ON note FOR EACH ROW"));
    assert!(psql(&["\\df+"]).contains("plpgsql"));

    let heard = psql(&[
        "LISTEN notes",
        "DO $$ BEGIN INSERT INTO note VALUES (1, 'undone'); RAISE 'no'; EXCEPTION WHEN OTHERS THEN NULL; END $$",
        "INSERT INTO note VALUES (1, 'kept')",
        "INSERT INTO request VALUES (1, 'handled')",
    ]);
    assert!(heard.contains("\"kept\"") && !heard.contains("undone"), "{heard}");
    eventually("the handler has run", || node.sql("SELECT notes FROM author") == "4");
}

#[tokio::test]
async fn a_trigger_can_record_who_asked_for_what() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(
        "CREATE TABLE account (id int PRIMARY KEY); CREATE TABLE audit (query text, client inet, port int);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO audit VALUES (current_query(), inet_client_addr(), inet_server_port()); RETURN NULL; END $$;
        CREATE TRIGGER audit AFTER INSERT ON account EXECUTE FUNCTION audit()",
    );
    let (client, insert) = (crate::postgres::connect(node).await, "INSERT INTO account VALUES (7)");
    crate::postgres::rows(&client, insert).await;
    assert_eq!(node.sql("SELECT * FROM audit"), format!("{insert},127.0.0.1,{}", node.postgres_port));
}
