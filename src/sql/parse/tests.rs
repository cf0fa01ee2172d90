use super::*;
use henge_base::SqlState;
use rand::prelude::*;

fn one(text: &str) -> Statement {
    let mut statements = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert_eq!(statements.len(), 1, "{text}");
    statements.remove(0)
}

fn ddl(text: &str) -> Ddl {
    match one(text) {
        Statement::Ddl(ddl) => *ddl,
        other => panic!("{other:?}"),
    }
}

fn printed(text: &str) -> String {
    match one(text) {
        Statement::Query(query) => query.to_string(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_papers_spelling_is_the_standard_one() {
    let paper = "CREATE TABLE Photo { required int64 user_id; required int32 photo_id; optional string url;
        repeated string tag; } PRIMARY KEY (user_id, photo_id DESC), IN TABLE User,
        ENTITY GROUP KEY (user_id) REFERENCES User ON DELETE CASCADE;";
    let standard = "create table photo (user_id bigint not null, photo_id integer not null, url text, tag text[],
        primary key (user_id, photo_id desc)) in table user entity group key (user_id) references user on delete cascade";
    assert_eq!(ddl(paper), ddl(standard));
    let Ddl::CreateTable(table) = ddl(paper) else { panic!() };
    let grouping = table.grouping;
    assert!(grouping.key.unwrap().cascade && grouping.in_table.is_some() && !grouping.root);
}

#[test]
fn indexes_keep_their_scope_and_stored_columns() {
    let text = "CREATE UNIQUE GLOBAL INDEX i ON t (a) STORING (b, c) WITH (consistency = 'eventual') WHERE a > 0";
    let Ddl::CreateIndex(index) = ddl(text) else { panic!() };
    assert_eq!((index.scope, index.unique), (Some(IndexScope::Global), true));
    assert_eq!((index.include.len(), index.parameters.len()), (2, 1));
    assert!(index.predicate.is_some());
}

#[test]
fn lexes_and_respells_as_postgres_does() {
    for (text, expected) in [
        ("SELECT A<-1, \"A\"\"b\", 1*-2", "SELECT a < -1, \"A\"\"b\", 1 * -2"),
        (r"select E'a\n\x41\u00e9''', $x$b$$c$x$, U&'\0041'", "SELECT 'a\nAé''', 'b$$c', 'A'"),
        ("select 'a'\n'b' /* c /* d */ e */ -- f", "SELECT 'ab'"),
        ("select a OPERATOR(pg_catalog.=) any (b), c isnull", "SELECT a = ANY(b), c IS NULL"),
        (r"select e'\v' view, 1 for update", "SELECT 'v' AS view, 1 FOR UPDATE"),
        ("table t", "SELECT * FROM t"),
        (
            "select 1 from a for no key update of a, b nowait",
            "SELECT 1 FROM a FOR SHARE OF a NOWAIT FOR SHARE OF b NOWAIT",
        ),
        ("select a between symmetric 2 and 1", "SELECT (a BETWEEN 2 AND 1 OR a BETWEEN 1 AND 2)"),
        ("select top, sample from sort member", "SELECT top, sample FROM sort member"),
    ] {
        assert_eq!(printed(text), expected);
    }
}

#[test]
fn operators_group_as_in_postgres() {
    for (text, outermost) in [("-2 ^ 2", "^"), ("x = a ~ b", "="), ("a ~ b || c", "||")] {
        let ast::Expr::BinaryOp { op, .. } = parse_expression(text).unwrap() else { panic!("{text}") };
        assert_eq!(op.to_string(), outermost);
    }
}

#[test]
fn a_stored_prefix_operator_takes_only_the_next_term() {
    assert!(matches!(parse_expression("~a + 1").unwrap(), ast::Expr::BinaryOp { .. }));
}

#[test]
fn errors_point_at_the_offending_character() {
    for (text, message, position) in [
        ("select 'é';\nselec 1", "syntax error at or near \"selec\"", 13),
        ("select 1 +", "syntax error at end of input", 11),
        ("select 1 from t t2 END", "syntax error at or near \"END\"", 20),
        ("select 'a", "unterminated quoted string at or near \"'a\"", 8),
        ("select 1x", "trailing junk after numeric literal at or near \"1x\"", 8),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!(
            (error.code, error.message.as_str(), error.position),
            (SqlState::SYNTAX_ERROR, message, Some(position))
        );
    }
}

#[test]
fn lacking_syntax_is_refused_by_name_and_mistakes_stay_mistakes() {
    for (text, name) in [
        ("create table t of pair", "a typed table"),
        ("create table t (a int) using columnar", "a table access method"),
        ("create index on t (a) tablespace fast", "TABLESPACE"),
        ("create table t as execute q", "CREATE TABLE AS EXECUTE"),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!(
            (error.code, &error.message),
            (SqlState::FEATURE_NOT_SUPPORTED, &format!("{name} is not supported"))
        );
    }
    for text in ["select tablespace a b", "create table t (tablespace int,, b int)", "update t set a = b[1 2]"] {
        assert_eq!(parse(text).unwrap_err().code, SqlState::SYNTAX_ERROR, "{text}");
    }
}

#[test]
fn long_chains_are_balanced_or_refused() {
    for link in [" or a = 1", " and a", " union all select 1"] {
        one(&format!("select a{}", link.repeat(10_000)));
    }
    for link in ["+1", "::int", " is null", " except select 1", "[]", " between symmetric 1 and 2"] {
        let error = parse(&format!("select 1::int{}", link.repeat(30_000))).unwrap_err();
        assert_eq!(error.code, SqlState::STATEMENT_TOO_COMPLEX, "{link}");
    }
    for statement in [
        "create table t (c int default #)",
        "create table t (c int check (#))",
        "create table t (c table(a int default #))",
        "create index on t (a) where #",
        "create view v as select #",
        "create function f(table(a int default #)) returns int return 1",
        "create domain d as table(a int default #)",
        "alter table t alter c type int using #",
        "prepare p (table(a int default #)) as select 1",
        "erase entity group t (#)",
    ] {
        let error = parse(&statement.replace('#', &format!("1{}", "+1".repeat(5000)))).unwrap_err();
        assert!([SqlState::STATEMENT_TOO_COMPLEX, SqlState::SYNTAX_ERROR].contains(&error.code), "{statement}");
        one(&statement.replace('#', "1"));
    }
    for opening in ["(", "-(", "not ", "(select ", "array["] {
        assert!(parse(&format!("select {}1", opening.repeat(30_000))).is_err());
    }
    assert_eq!(parse(&",".repeat(TOKENS_MAX + 1)).unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
}

#[test]
fn scripts_split_outside_quotes_and_comments() {
    assert_eq!(parse("select ';', \";\", $a$;$a$, e'\\';' /* ; */ -- ;\n; select 2;").unwrap().len(), 2);
    assert_eq!(parse("copy t from stdin;\nselect 1;;").unwrap().len(), 2);
}

#[test]
fn redaction_leaves_no_constants() {
    assert_eq!(redact("ALTER ROLE r /* x */ PASSWORD E'secret' VALID 5"), "ALTER ROLE r PASSWORD ? VALID ?");
}

#[test]
fn templates_lift_only_what_a_parameter_can_stand_for() {
    for (text, expected, constants) in [
        (
            "select 1 + 2 from t where a=5 and b<'x''y' order by 1 limit 9;",
            "a= $1  and b< $2  order by 1 limit 9;",
            "5 x'y",
        ),
        (
            "update t set a = a + -1.5, b = '1'::int, c = date '2020-01-01'",
            "- $1 , b = '1'::int, c = date '2020-01-01'",
            "1.5",
        ),
        ("insert into t values (1, array[2, 3], f(4), 'z')", "( $1 , array[2, 3], f(4),  $2 )", "1 z"),
    ] {
        let template = template(text).unwrap();
        assert!(template.text.ends_with(expected), "{}", template.text);
        assert_eq!(template.constants.join(" "), constants);
    }
    for text in ["select 1", "select a from t where a = 1; select 2", "select a where a = $1 + 1", "set a = 1"] {
        assert!(template(text).is_none(), "{text}");
    }
}

const CORPUS: &[&str] = &[
    "select a , count ( * ) filter ( where b ) over ( partition by c ) from t join u on t . a = u . a order by 1 limit $1",
    "insert into t ( a ) values ( 'é' , e'\\n' ) on conflict ( a ) do update set a = excluded . a returning *",
    "with recursive r as ( select 1 union all select - a [ 1 : 2 ] :: int [ ] from r ) select * from r",
    "create table t { required int64 a ; } primary key ( a ) , entity group root",
    "create queue q ( a int ) entity group key ( a ) references t on delete cascade",
    "create table t ( a int constraint n not null default 1 collate \"C\" references p ( a ) on delete set null ( a ) , like u including all )",
    "create table t ( b int generated by default as identity ( start 2 ) , exclude using gist ( b with = ) where ( b > 0 ) deferrable )",
    "create unique index concurrently on only t using btree ( lower ( a ) text_pattern_ops desc ) include ( b ) with ( fillfactor = 70 )",
    "alter table if exists t add unique ( a ) initially deferred , alter b type text using b :: text , drop c cascade , reset ( x )",
    "alter table t alter a set generated always set cache 5 restart , rename constraint a to b , disable trigger all",
    "create schema s authorization u create table t ( a int ) create view v ( x ) as select 1 with local check option",
    "grant select ( a ) , update on table t , u to group g , public with grant option granted by u",
    "comment on column s . t . a is 'x'",
    "truncate only t , u * restart identity cascade",
    "create user u with password 'x'",
    "alter sequence s restart with 5 no cycle owned by t . a",
    "restore entity group t ( 5 , 'a' ) to timestamp '2020-01-01'",
    "copy t ( a ) from stdin with ( freeze on , header match , force_null ( a ) )",
    "copy ( select 1 ) to stdout csv header force quote *",
    "begin isolation level repeatable read , read only deferrable",
    "set local search_path to a , \"B\" , 'c'",
    "set constraints all deferred",
    "declare c no scroll cursor without hold for select 1 from t for key share",
    "declare c scroll cursor with hold for select 1 from t",
    "fetch forward 10 from c",
    "vacuum analyze t ( a ) , u",
];

#[test]
fn damaged_statements_never_panic() {
    for text in CORPUS {
        one(text);
    }
    let mut pieces: Vec<&str> = CORPUS.iter().flat_map(|text| text.split(' ')).collect();
    pieces.extend(["'", "\"", "$", "$é$", "/*", "\\", "u&'\\é'", "e'\\ud800'", "e'\\é", "1e", ".", "\0", "operator"]);
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let mut words: Vec<&str> = CORPUS.choose(&mut random).unwrap().split(' ').collect();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=words.len());
            let end = words.len().min(start + random.random_range(0..3));
            words.splice(start..end, pieces.choose(&mut random).copied());
        }
        let text = words.join(if random.random_bool(0.9) { " " } else { "" });
        if let Err(error) = parse(&text) {
            assert!(error.position.unwrap_or(0) as usize <= text.chars().count() + 1, "{text}");
        }
        assert!(template(&text).is_none_or(|template| template.text.contains("$1")));
    }
}
