//! `henge import`, on files as people save them.

use super::SCHEMA;
use crate::harness::Cluster;

fn sample(name: &str) -> String {
    format!("{}/tests/cluster/commands/import/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_spreadsheet_loads_whole_or_the_line_is_named() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(SCHEMA);
    let import = |text: &str, flags: &[&str]| {
        node.henge(&[&["import", "shop", &cluster.write("shops.csv", text)], flags].concat())
    };
    import("id,name\n1,a\n\n\"2\",\"two\nlines\"\nx,c\n", &[])
        .fails_in_one_line(&["shops.csv: line 6, column id", "\"x\""]);
    import("id,name\n1,a\n\n9999999999,b\n", &[]).fails_in_one_line(&["line 4, column id", "out of range"]);
    import("id,name\n1,a\n1,b\n", &[]).fails_in_one_line(&["duplicate key", "(id)=(1)"]);
    let sheet = "\u{feff}Our shops;;\r\n\r\nName;ID;Opened\r\n\"Küste; 1\";1;01.02.2024\r\n;;\r\nb\\;2;\r\n";
    import(sheet, &[]).fails_in_one_line(&["line 4, column opened", "--dates"]);
    assert_eq!(node.sql("SELECT count(*) FROM shop"), "0");
    assert_eq!(import(sheet, &["--dates", "dmy"]).ok(), "Imported 2 rows into shop.\n");
    assert_eq!(node.sql("SELECT * FROM shop ORDER BY id"), "1,Küste; 1,2024-02-01\n2,b\\,");
}

#[test]
fn each_sample_file_gives_its_expected_rows() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.henge(&["sql", "-f", &sample("tables.sql")]).ok();
    let import = |table, name, flags: &str| {
        node.henge(&[vec!["import", table, &sample(name)], flags.split_whitespace().collect()].concat())
    };
    let take_rows = |table| node.try_sql(&format!("SELECT * FROM {table} ORDER BY 1; DELETE FROM {table}")).ok();
    for (name, table, flags) in [
        ("crlf-in-cell.csv", "imp_note", ""),
        ("dmy-dots-spaces.csv", "imp_day", "--dates dmy"),
        ("dmy-weekday.csv", "imp_day", "--dates dmy"),
        ("javascript-date.csv", "imp_moment", ""),
        ("long-header.csv", "imp_survey", ""),
        ("quoted-empty.csv", "imp_note", ""),
        ("quoted-na.csv", "imp_note", "--null NA"),
        ("row-like-header.csv", "imp_word", ""),
        ("space-then-quote.csv", "imp_note", ""),
        ("thousands-points.tsv", "imp_stock", ""),
        ("unicode-minus.csv", "imp_stock", ""),
    ] {
        import(table, name, flags).ok();
        assert_eq!(take_rows(table), std::fs::read_to_string(sample(name) + ".expected").unwrap(), "{name}");
    }

    for (name, day) in [("month-name-short-year.csv", "1965-03-04"), ("two-digit-year.csv", "2017-06-09")] {
        import("imp_day", name, "--dates mdy").fails_in_one_line(&["does not say its century", "--earliest-year"]);
        import("imp_day", name, "--dates mdy --earliest-year 1950").ok();
        assert_eq!(take_rows("imp_day"), format!("id,day\n1,{day}\n"));
    }
}

#[test]
fn what_the_shell_writes_as_csv_comes_back_the_same() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(
        r#"CREATE TABLE t (id int PRIMARY KEY, a text, n numeric, f float8, b bool, d date, z timestamptz, c time,
            i interval, ds date[], ts timestamp[], j jsonb, y bytea);
        INSERT INTO t VALUES
            (1, '', 1.250, 1e300, true, '0044-03-15 BC', '2024-03-04 10:00:00.5+05:30', '24:00', '-1 mon 2 days 03:00',
             '[0:1]={2024-03-04,NULL}', '{{"2024-03-04 10:00"},{infinity}}', '{"a": "b,\n"}', '\x00ff'),
            (2, E' "a",\r\n\\.', 'NaN', '-inf', false, 'infinity', '12345-01-01 00:00Z', '00:00', '0', '{}', NULL, 'null', '');
        INSERT INTO t (id) VALUES (3)"#,
    );
    let exported = node.try_sql("SELECT * FROM t ORDER BY id; DELETE FROM t").ok();
    node.henge(&["import", "t", &cluster.write("t.csv", &exported)]).ok();
    assert_eq!(node.try_sql("SELECT * FROM t ORDER BY id").ok(), exported);
}
