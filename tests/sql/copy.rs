//! COPY in and out.

use crate::harness::{Connection, engine};

async fn table() -> Connection {
    let mut db = Connection::open(&engine().await).await;
    db.text("CREATE TABLE t (id serial PRIMARY KEY, note text, tags int[], size int CHECK (size > 0) DEFAULT 1)").await;
    db
}

#[tokio::test]
async fn every_format_reads_back_what_it_wrote() {
    let mut db = table().await;
    db.text(
        r#"INSERT INTO t (note, tags) VALUES (E'a\tb\n"c",\\', '{1,NULL}'), ('', NULL), (NULL, '{}'), ('\N', '{2}')"#,
    )
    .await;
    let rows = db.text("SELECT * FROM t ORDER BY id").await;
    for options in
        ["", "(FORMAT binary)", "CSV HEADER", "(FORMAT csv, DELIMITER ';', QUOTE '''', ESCAPE '\\', NULL 'nil')"]
    {
        let file = db.query(&format!("COPY t TO STDOUT {options}")).await.unwrap().copied_out;
        db.text("DELETE FROM t").await;
        assert_eq!(db.copy_in(&format!("COPY t FROM STDIN {options}"), &file).await.unwrap().tag, "COPY 4");
        assert_eq!(db.text("SELECT * FROM t ORDER BY id").await, rows, "{options}");
    }
    let csv = db.query("COPY (SELECT note, tags FROM t WHERE id < 4 ORDER BY id) TO STDOUT CSV").await.unwrap();
    assert_eq!(csv.copied_out, b"\"a\tb\n\"\"c\"\",\\\",\"{1,NULL}\"\n\"\",\n,{}\n");
}

#[tokio::test]
async fn where_chooses_rows_after_their_defaults_and_before_their_checks() {
    let mut db = table().await;
    let copy = "COPY t (size) FROM STDIN WHERE size > 0 AND id <> 2";
    assert_eq!(db.copy_in(copy, b"5\n6\n-1\n\\N\n7\n").await.unwrap().tag, "COPY 2");
    assert_eq!(db.text("SELECT id, size FROM t ORDER BY id").await, "1 5\n5 7");
    assert_eq!(db.code("COPY t TO STDOUT WHERE size > 0").await, "42601");
}

#[tokio::test]
async fn a_table_reads_back_generated_columns_and_awkward_values() {
    let mut db = Connection::open(&engine().await).await;
    db.text(
        r#"CREATE TABLE t (note text, twice int GENERATED ALWAYS AS (id * 2) STORED, gone int,
             id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code char(3), flag "char", took interval minute to second,
             at timestamptz);
           ALTER TABLE t DROP COLUMN gone;
           SET TIME ZONE 'America/New_York';
           INSERT INTO t (note, code, flag, took, at) VALUES (chr(65279) || 'a', 'a', 'é', '3:45', '4714-11-24 00:00Z BC'),
             ('nil', 'nil', '\', '-9223372036854775808 us', '294276-12-31 23:59Z'), ('\.', NULL, '', '-1 mon +1 s', 'infinity')"#,
    )
    .await;
    let rows = db.text("SELECT * FROM t ORDER BY id").await;
    for options in ["", "(NULL 'nil')", "(FORMAT binary)", "CSV", "(FORMAT csv, NULL 'nil', HEADER)"] {
        let file = db.query(&format!("COPY t TO STDOUT {options}")).await.unwrap().copied_out;
        db.text("DELETE FROM t").await;
        db.copy_in(&format!("COPY t FROM STDIN {options}"), &file).await.unwrap();
        assert_eq!(db.text("SELECT * FROM t ORDER BY id").await, rows, "{options}");
    }
    assert_eq!(db.code("COPY t (id, id) TO STDOUT").await, "42701");
    db.text("CREATE VIEW v AS SELECT twice FROM t ORDER BY id").await;
    assert_eq!(db.query("COPY v TO STDOUT").await.unwrap().copied_out, b"2\n4\n6\n");
}

#[tokio::test]
async fn omitted_columns_get_their_defaults() {
    let mut db = table().await;
    db.copy_in("COPY t (note) FROM STDIN (FORMAT csv, HEADER match, FORCE_NOT_NULL (note))", b"note\r\na\r\n\r\n")
        .await
        .unwrap();
    assert_eq!(db.text("SELECT * FROM t ORDER BY id").await, "1 a NULL 1\n2 (empty) NULL 1");
}

#[tokio::test]
async fn errors_name_the_line_and_load_nothing() {
    let mut db = table().await;
    let good: String = (1..3000).map(|id| format!("{id},1\n")).collect();
    for (bad, code, place) in [
        (&b"3000,x\n"[..], "22P02", ", column size"),
        (b"3000\n", "22P04", ""),
        (b"3000,1,1\n", "22P04", ""),
        (b"3000,\"1\n", "22P04", ""),
        (b"3000,\xff\n", "22021", ", column size"),
        (b"3000,0\n3001,1\n", "23514", ""),
        (b"2999,1\n3001,1\n", "23505", ""),
    ] {
        let error = db.copy_in("COPY t (id, size) FROM STDIN CSV", &[good.as_bytes(), bad].concat()).await.unwrap_err();
        assert_eq!((error.code.as_str(), error.context.clone()), (code, Some(format!("COPY t, line 3000{place}"))));
    }
    assert_eq!(db.text("SELECT count(*) FROM t").await, "0");
    assert_eq!(db.code("COPY t FROM '/etc/hostname'").await, "0A000");
}

#[tokio::test]
async fn a_view_takes_rows_through_its_trigger() {
    let mut db = table().await;
    db.text("CREATE VIEW notes AS SELECT note, size FROM t").await;
    assert_eq!(db.code("COPY notes FROM STDIN").await, "42809");
    db.text(
        "CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.note = '' THEN RETURN NULL; END IF;
            INSERT INTO t (note, size) VALUES (upper(NEW.note), coalesce(NEW.size, 9));
            RETURN NEW;
        END $$;
        CREATE TRIGGER add INSTEAD OF INSERT ON notes FOR EACH ROW EXECUTE FUNCTION add();
        CREATE ROLE stranger",
    )
    .await;
    assert_eq!(db.copy_in("COPY notes (note) FROM STDIN", b"a\n\nb\n").await.unwrap().tag, "COPY 3");
    assert_eq!(db.text("SELECT note, size FROM t ORDER BY id").await, "A 9\nB 9");
    assert_eq!(db.code("SET ROLE stranger; COPY notes FROM STDIN").await, "42501");
}
