//! The command line: its errors, its settings, the shell and the importer.

mod certificates;
mod import;

use crate::harness::{Background, Cluster, command, eventually, free_port, henge, run};
use std::path::Path;

fn start_arguments(data: &Path) -> Vec<String> {
    let ports = ["listen", "pg-listen", "http-listen"].map(|flag| format!("--{flag}=127.0.0.1:{}", free_port()));
    ["start".into(), format!("--data={}", data.display())].into_iter().chain(ports).collect()
}

#[test]
fn mistakes_get_one_line_that_says_what_to_do() {
    let cluster = Cluster::unformed(1, &[]);
    let node = &cluster.nodes[0];
    node.try_sql("SELECT 1").fails_in_one_line(&["not part of a cluster", "henge init"]);
    assert_eq!((node.http("/health").0, node.http("/ready").0), (200, 503));

    let mut taken_port = start_arguments(&cluster.path("other"));
    taken_port[3] = format!("--pg-listen={}", node.address);
    run(&mut command(&taken_port)).fails_in_one_line(&["already in use", "--pg-listen"]);
    run(&mut command(&start_arguments(&node.data))).fails_in_one_line(&["locked", "--data"]);
    std::fs::create_dir(cluster.path("foreign")).unwrap();
    cluster.write("foreign/notes.txt", "mine");
    run(&mut command(&start_arguments(&cluster.path("foreign")))).fails_in_one_line(&["foreign", "--data"]);
    assert_eq!(std::fs::read_dir(cluster.path("foreign")).unwrap().count(), 1);

    henge(&["init", "--nodes", &node.peer_address]).ok();
    henge(&["init", "--nodes", &node.peer_address]).fails_in_one_line(&["already"]);
    let nowhere = format!("127.0.0.1:{}", free_port());
    henge(&["sql", "--host", &nowhere, "-c", "SELECT 1"]).fails_in_one_line(&["cannot reach", &nowhere, "check that"]);
    henge(&["sql", "--host", "localhost", "-c", "SELECT 1"]).fails_in_one_line(&["HOST:PORT"]);
    node.henge(&["sql", "-f", "missing.sql"]).fails_in_one_line(&["cannot read missing.sql"]);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let cluster = Cluster::unformed(0, &[]);
    // Each source names an address that is refused, so the error shows which one was used.
    let file = cluster.write("henge.toml", "site = 'west'\ncache_mb = 64\nlisten = 'from-file'\n");
    let start = || command(&["start", "--config", &file]);
    run(&mut start()).fails_in_one_line(&["from-file"]);
    run(start().env("HENGE_LISTEN", "from-variable")).fails_in_one_line(&["from-variable"]);
    run(start().env("HENGE_LISTEN", "from-variable").arg("--listen=from-flag")).fails_in_one_line(&["from-flag"]);
    for (text, complaint) in [
        ("sight = 'west'", "no setting \"sight\""),
        ("cache-mb = 'lots'", "not a valid cache-mb"),
        ("\nsite = ", "line 2"),
    ] {
        henge(&["start", "--config", &cluster.write("bad.toml", text)]).fails_in_one_line(&["bad.toml", complaint]);
    }
    assert!(henge(&["completions", "bash"]).ok().contains("--pg-listen"));
}

const SCHEMA: &str = "CREATE TABLE shop (id int PRIMARY KEY, name text NOT NULL, opened date) ENTITY GROUP ROOT;
    CREATE TABLE sale (id int, number int, price numeric(8, 2), PRIMARY KEY (id, number))
        IN TABLE shop, ENTITY GROUP KEY (id) REFERENCES shop;
    CREATE LOCAL INDEX sale_by_price ON sale (id, price DESC)";

#[test]
fn the_shell_runs_scripts_and_describes_tables() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let shell = |script: &str| node.henge(&["sql", "-c", script]);
    node.sql(SCHEMA);
    let included = cluster
        .write("rows.sql", "\u{feff}COPY shop (id, name) FROM stdin;\r\n1\tNorth; \\\\x\r\n\\.\r\nSELECT 1 AS one");
    assert_eq!(shell(&format!("\\i {included}")).ok(), "COPY 1\n one\n-----\n   1\n(1 row)\n\n");
    assert_eq!(shell("\\x on\nSELECT id, name FROM shop").ok(), "-[ RECORD 1 ]-\nid   | 1\nname | North; \\x\n\n");
    let json: serde_json::Value = node.henge(&["sql", "--json", "-c", "SELECT * FROM shop"]).ok().parse().unwrap();
    assert_eq!(json, serde_json::json!([{"id": 1, "name": "North; \\x", "opened": null}]));

    let description = shell("\\d sale").ok();
    for part in ["numeric(8,2)", "Entity group: in table shop, by (id)", "sale_by_price: local (id, price DESC)"] {
        assert!(description.contains(part), "{description}");
    }
    for (command, part) in
        [("\\dt", "sale"), ("\\di", "sale_by_price"), ("\\l", "henge"), ("\\du", "henge"), ("\\?", "\\timing")]
    {
        assert!(shell(command).ok().contains(part), "{command}");
    }
    node.sql(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER kept BEFORE UPDATE ON sale FOR EACH ROW EXECUTE FUNCTION keep();
        CREATE QUEUE mail (id int, body text) ENTITY GROUP KEY (id) REFERENCES shop",
    );
    let functions = shell("\\df").ok();
    assert!(functions.contains("keep") && functions.contains("(1 row)"), "{functions}");
    assert!(shell("\\d sale").ok().contains("kept BEFORE UPDATE ON sale"));
    assert!(!shell("\\d mail").ok().contains("queue_undeliverable"));
    assert!(shell("\\timing\nSELECT 1").ok().contains("Time: "));

    let script = cluster
        .write("bad.sql", "INSERT INTO shop VALUES (2, 'b');\n\nSELECT id,\n  nmae FROM shop;\nDELETE FROM shop;");
    node.henge(&["sql", "-f", &script])
        .fails_with(&["bad.sql:3: ERROR:", "(42703)\nLINE 4:   nmae FROM shop\n          ^"]);
    assert_eq!(node.sql("SELECT count(*) FROM shop"), "2");
    shell("\\nope").fails_with(&["no command \\nope"]);

    let copied = cluster.write("out.csv", "kept");
    shell(&format!("\\copy nope TO '{copied}'")).fails_with(&["42P01"]);
    assert_eq!(std::fs::read_to_string(&copied).unwrap(), "kept");
    shell(&format!("\\copy (SELECT id + 10, name FROM shop) TO '{copied}' (FORMAT csv)")).ok();
    assert_eq!(shell(&format!("\\copy shop (id, name) FROM '{copied}' (FORMAT csv)")).ok(), "COPY 2\n");
    assert_eq!(node.sql("SELECT name FROM shop WHERE id = 11"), "North; \\x");
    let piped = std::fs::File::open(cluster.write("sales.tsv", "1\t1\t9.99\n")).unwrap();
    let output =
        command(&["sql", "--host", &node.address, "-c", "COPY sale FROM STDIN"]).stdin(piped).output().unwrap();
    assert_eq!(output.stdout, b"COPY 1\n");
}

#[test]
fn a_script_runs_alike_whatever_its_line_endings_and_a_stray_character_is_named() {
    let cluster = Cluster::start(1);
    let run_script = |script: &str| cluster.nodes[0].henge(&["sql", "--csv", "-f", &cluster.write("s.sql", script)]);
    let script = "-- A title\nBEGIN;\nCREATE TABLE t (id int PRIMARY KEY, name text);\n\\echo loading\n\
        COPY t FROM stdin;\n1\ta\n2\tb\n\\.\nSELECT *\nFROM t ORDER BY id;\nSELECT id,\n  nmae FROM t;\n";
    for ending in ["\n", "\r\n", "\r"] {
        let output = run_script(&script.replace('\n', ending));
        assert_eq!(output.stdout, "loading\nid,name\n1,a\n2,b\n", "{ending:?}: {}", output.stderr);
        output.fails_with(&["s.sql:11: ERROR:", "LINE 12:   nmae FROM t\n"]);
    }
    run_script("SELECT\u{a0}1;").fails_with(&["no-break", "U+00A0"]);
    run_script("SELECT ‘a’;").fails_with(&["curly quote"]);
    run_script("\nSELECT 1; -- a\0\n").fails_with(&["s.sql:2", "NUL"]);
}

#[test]
fn a_statement_stops_when_its_shell_dies() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let shell = Background::start(&mut command(&["sql", "--host", &node.address, "-c", "SELECT pg_sleep(600)"]));
    eventually("it runs", || node.sql("SELECT count(*) FROM henge.sessions WHERE state = 'active'") == "2");
    drop(shell);
    eventually("it has stopped", || node.sql("SELECT count(*) FROM henge.sessions") == "1");
}

#[test]
fn at_a_terminal_the_shell_completes_cancels_and_remembers() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(SCHEMA);
    // `script` gives its command a terminal.
    let mut terminal = std::process::Command::new("script");
    terminal.args(["-qfc", "exec \"$HENGE\" sql", "/dev/null"]).env("HENGE", env!("CARGO_BIN_EXE_henge"));
    terminal.env("HENGE_HOST", &node.address).env("HOME", cluster.path("")).env("TERM", "xterm");
    let mut shell = Background::start(&mut terminal);
    let history = || std::fs::read_to_string(cluster.path(".henge_history")).unwrap_or_default();
    eventually("it prompts", || shell.raw_output().contains("henge=> "));
    shell.type_in("sel\t count(opene\t)\rfrom shop;\rCREATE ROLE clerk PASSWORD 'sarsen';\rSELECT pg_sleep(600);\r");
    let sleeping = "SELECT count(*) FROM henge.sessions WHERE state = 'active' AND query LIKE 'SELECT pg_sleep%'";
    eventually("it sleeps", || node.sql(sleeping) == "1");
    shell.type_in("\x03");
    shell.wait_for("(57014)");
    assert_eq!(history(), "#V2\nselect count(opened)\\nfrom shop;\nSELECT pg_sleep(600);\n");
}
