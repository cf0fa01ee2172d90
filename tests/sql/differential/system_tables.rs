//! The system tables beside a real PostgreSQL's.

use super::postgres::Postgres;
use crate::harness::{Connection, engine};

/// Henge has no values of these types, and gives their columns text. A domain counts as its base.
const COLUMNS: &str = "SELECT nspname, relname, relkind, attnum, attname, attnotnull,
        CASE WHEN t.typname IN ('pg_lsn', 'pg_ndistinct', 'pg_dependencies', 'pg_mcv_list') THEN 'text'
            WHEN t.typname IN ('anyarray', '_pg_statistic') THEN '_text' ELSE coalesce(base.typname, t.typname) END
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_type base ON base.oid = t.typbasetype
    WHERE nspname IN ('pg_catalog', 'information_schema') AND relkind IN ('r', 'v')
        AND relname !~ '^_' AND relname <> 'pg_stat_statements' ORDER BY 1, 2, 4";

const SESSION: &str =
    "SELECT pg_advisory_lock_shared(3, -4); CREATE TEMP TABLE brief_life (); PREPARE twice (int) AS SELECT $1 * 2";

/// Each is asked about the schema that the tests of pg_dump use.
const QUESTIONS: &[&str] = &[
    "SELECT oid, relname, relisshared FROM pg_class WHERE relkind = 'r' AND oid < 10000 ORDER BY 1",
    "SELECT oid, typname, typlen, typtype, typarray, typinput, typoutput, typreceive, typsend FROM pg_type
     WHERE typname IN ('bool', 'int4', 'text', 'interval', 'uuid', '_int4', 'tsrange', 'regclass', 'inet') ORDER BY 1",
    "SELECT relname, relkind, relnatts, relchecks, relhasrules, relispopulated, relpersistence, relrowsecurity
     FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1",
    "SELECT attnum, attname, attisdropped, atthasdef FROM pg_attribute WHERE attrelid = 'customer'::regclass AND attnum > 0 ORDER BY 1",
    "SELECT pg_get_userbyid(grantor), grantee::regrole::text, privilege_type, is_grantable FROM pg_class, aclexplode(relacl)
     WHERE relname = 'customer' AND grantor <> grantee AND grantee <> relowner ORDER BY 2, 3",
    "SELECT DISTINCT ev_class::regclass::text, refobjid::regclass::text FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
     WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid >= 16384 ORDER BY 1, 2",
    "SELECT DISTINCT classid::regclass::text FROM pg_depend WHERE refobjid = 'is_even'::regproc ORDER BY 1",
    "SELECT adnum FROM pg_depend JOIN pg_attrdef d ON d.oid = objid WHERE refobjid = 'ticket'::regclass",
    "SELECT column_name, is_nullable, data_type, character_maximum_length, character_octet_length, numeric_precision,
        numeric_scale, datetime_precision, interval_type, udt_name, domain_name, identity_start, identity_increment
     FROM information_schema.columns WHERE table_name IN ('specimen', 'purchase') ORDER BY table_name, ordinal_position",
    "SELECT object_name, object_type, data_type, udt_name FROM information_schema.element_types
     WHERE object_schema = 'public' AND object_type = 'TABLE' ORDER BY 1, 4",
    "SELECT attribute_name, ordinal_position, attribute_udt_name FROM information_schema.attributes WHERE udt_name = 'address' ORDER BY 2",
    "SELECT domain_name, data_type, character_maximum_length, udt_name FROM information_schema.domains WHERE domain_schema = 'public' ORDER BY 1",
    "SELECT view_name, table_name, column_name FROM information_schema.view_column_usage WHERE view_schema = 'public' ORDER BY 1, 2, 3",
    "SELECT table_name, column_name, dependent_column FROM information_schema.column_column_usage",
    "SELECT routine_name, table_name FROM information_schema.routine_table_usage WHERE table_schema = 'public' ORDER BY 1",
    "SELECT trigger_name, event_object_column FROM information_schema.triggered_update_columns",
    "SELECT constraint_name, table_name FROM information_schema.constraint_table_usage WHERE table_schema = 'public' ORDER BY 1",
    "SELECT object_name, object_type, privilege_type FROM information_schema.usage_privileges WHERE grantee = 'clerk' AND object_schema = 'public'",
    "SELECT * FROM ticket UNION ALL SELECT last_value, 0, is_called FROM rewound r WHERE r.last_value > 0 ORDER BY 1 LIMIT 1",
    "SELECT 'array_in(cstring,oid,integer)'::regprocedure, 'pg_catalog.array_in'::regproc, 'lower(text)'::regprocedure,
        '+(integer,integer)'::regoperator, '\"C\"'::regcollation, 'english_stem'::regdictionary, '\"pg_catalog\".\"int4\"'::regtype",
    "SELECT proname, prokind, prorettype::regtype, proretset FROM pg_proc
     WHERE oid IN ('count()'::regprocedure, 'ntile'::regproc, 'generate_series(int, int)'::regprocedure) ORDER BY 1",
    "SELECT casttarget::regtype::text, castcontext FROM pg_cast WHERE castsource = 'date'::regtype ORDER BY 1",
    "SELECT c.tableoid::regclass, n.tableoid, c.relname[0] FROM pg_class c LEFT JOIN pg_namespace n ON false WHERE c.relname = 'line'",
    "SELECT conname, contype, condeferrable, confdelsetcols FROM pg_constraint WHERE conrelid = 'booking'::regclass ORDER BY 1",
    "SELECT indisunique, indisprimary, indisexclusion, indimmediate FROM pg_index WHERE indrelid = 'booking'::regclass ORDER BY 1, 2",
    "SELECT relpersistence, relnamespace = pg_my_temp_schema() FROM pg_class WHERE relname = 'brief_life' AND pg_table_is_visible(oid)",
    "SELECT name, parameter_types FROM pg_prepared_statements",
    "SELECT DISTINCT tableoid::regclass FROM customer",
    "SELECT (information_schema._pg_expandarray(indkey)).n FROM pg_index WHERE indrelid = 'line'::regclass",
    "SELECT locktype, classid, objid, objsubid, mode, granted FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
];

#[tokio::test]
async fn the_system_tables_agree_with_postgresql() {
    let (postgres, engine) = (Postgres::start().await, engine().await);
    let mut henge = Connection::open(&engine).await;
    let schema = include_str!("../../cluster/dump/everything.sql");
    for script in ["CREATE ROLE clerk; CREATE ROLE \"Night Shift\"", schema, SESSION] {
        postgres.query(script).await.unwrap();
        henge.query(script).await.unwrap();
    }

    let mut differences = Vec::new();
    for question in QUESTIONS.iter().chain([&COLUMNS]) {
        // The role that made the schema has another name in each.
        let question = question.replace("pg_get_userbyid(grantor)", "nullif(pg_get_userbyid(grantor), current_user)");
        let expected = postgres.query(&question).await.unwrap();
        assert!(!expected.is_empty(), "{question}");
        match henge.query(&question).await.map(|answer| answer.rows) {
            Ok(rows) if rows == expected => {}
            Ok(rows) => {
                let only_in = |own: &[Vec<String>], other: &[_]| {
                    own.iter().filter(|row| !other.contains(*row)).cloned().collect()
                };
                let (missing, extra): (Vec<_>, Vec<_>) = (only_in(&expected, &rows), only_in(&rows, &expected));
                differences.push(format!("{question}\nlacks {missing:?}\nand has {extra:?}"));
            }
            Err(error) => differences.push(format!("{question}\n{error}")),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));

    let all = "SELECT oid::regclass FROM pg_class WHERE relnamespace IN (11, 'information_schema'::regnamespace)";
    for relation in henge.query(all).await.unwrap().rows {
        henge.query(&format!("SELECT r::text FROM {} r", relation[0])).await.unwrap();
    }
}
