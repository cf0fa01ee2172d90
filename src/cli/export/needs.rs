//! What the definitions of exported tables need: schemas, extensions, collations, types, sequences and functions.
//!
//! A definition names each of those with its schema, so they are found in its text. A function's body may use bare names.

use super::schema::Table;
use super::sequence::{self, OPTIONS};
use henge_client::{Result, Session};
use std::collections::BTreeSet;

/// Each query gives a schema, a name, a function's body, and a statement that creates the object unless it exists.
const COLLATIONS: &str = "SELECT collnamespace::regnamespace::text, quote_ident(collname), NULL,
    format('CREATE COLLATION IF NOT EXISTS %s.%I (provider = %s, locale = %L, deterministic = %s)',
        collnamespace::regnamespace, collname, CASE collprovider::text WHEN 'i' THEN 'icu' ELSE 'libc' END,
        coalesce(colliculocale, 'C'), collisdeterministic::text)
    FROM pg_collation";

const TYPES: &str = "WITH own AS (SELECT oid, format(' COLLATE %s.%I', collnamespace::regnamespace, collname) AS clause
        FROM pg_collation WHERE collname <> 'default')
    SELECT typnamespace::regnamespace::text, quote_ident(typname), NULL,
    format('DO %L', format('BEGIN IF to_regtype(%L) IS NULL THEN %s; END IF; END', t.oid::regtype, CASE typtype::text
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
        WHEN 'd' THEN format('CREATE DOMAIN %s AS %s%s%s%s%s', t.oid::regtype, format_type(typbasetype, typtypmod),
            (SELECT clause FROM own WHERE oid = typcollation), ' DEFAULT ' || typdefault, CASE WHEN typnotnull THEN ' NOT NULL' END,
            (SELECT string_agg(' ' || pg_get_constraintdef(oid), '') FROM pg_constraint WHERE contypid = t.oid AND convalidated))
        ELSE format('CREATE TYPE %s AS (%s)', t.oid::regtype,
            (SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod), clause), ', ' ORDER BY attnum)
             FROM pg_attribute LEFT JOIN own ON own.oid = attcollation WHERE attrelid = typrelid AND NOT attisdropped))
        END))
    FROM pg_type t WHERE typtype::text IN ('e', 'd') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind::text = 'c')";

/// One that takes or returns a table's row could not be created before the tables.
const FUNCTIONS: &str = "SELECT pronamespace::regnamespace::text, quote_ident(proname), prosrc,
    format('DO %L', format('BEGIN IF to_regprocedure(%L) IS NULL THEN EXECUTE %L; END IF; END',
        format('%s.%I(%s)', pronamespace::regnamespace, proname,
            (SELECT string_agg(format_type(id, NULL), ', ' ORDER BY place)
             FROM unnest(proargtypes::oid[]) WITH ORDINALITY AS input (id, place))),
        pg_get_functiondef(p.oid)))
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE prokind::text = 'f' AND lanname IN ('sql', 'plpgsql')
        AND NOT proargtypes::oid[] || prorettype && ARRAY(SELECT reltype FROM pg_class WHERE relkind::text <> 'c')";

/// One row for each name that shows a use of the extension.
const EXTENSIONS: &str = "SELECT extnamespace::regnamespace::text, name, NULL,
    format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s', extname, extnamespace::regnamespace)
    FROM pg_extension e, LATERAL (
        SELECT proname::text FROM pg_depend JOIN pg_proc p ON p.oid = objid WHERE refobjid = e.oid AND deptype::text = 'e'
        UNION VALUES (CASE extname WHEN 'citext' THEN 'citext' WHEN 'pg_trgm' THEN 'gin_trgm_ops' END)) AS used (name)
    WHERE name IS NOT NULL";

struct Candidate {
    schema: String,
    name: String,
    body: Option<String>,
    definition: String,
    is_sequence: bool,
}

impl Candidate {
    fn qualified_name(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }

    /// `text` is in lower case.
    fn is_named_in(&self, text: &str, may_be_bare: bool) -> bool {
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let name = if may_be_bare { self.name.clone() } else { self.qualified_name() };
        let name = name.to_lowercase();
        text.match_indices(&name).any(|(start, _)| {
            let rest = &text[start + name.len()..];
            let ends =
                if self.body.is_some() { rest.trim_start().starts_with('(') } else { !rest.starts_with(is_in_word) };
            ends && !text[..start].ends_with(is_in_word)
        })
    }
}

/// The statements that create the `schemas` and all that the `users` name, each after what it needs in turn.
pub async fn definitions(
    session: &mut Session,
    mut schemas: BTreeSet<String>,
    users: &[String],
    tables: &[Table],
) -> Result<Vec<String>> {
    let sequences = format!(
        "SELECT relnamespace::regnamespace::text, quote_ident(relname), NULL,
            format('CREATE SEQUENCE IF NOT EXISTS %s AS %s %s', seqrelid::regclass, seqtypid::regtype, {OPTIONS})
        FROM pg_sequence JOIN pg_class ON oid = seqrelid"
    );
    let mut candidates = Vec::new();
    for query in [EXTENSIONS, COLLATIONS, TYPES, &sequences, FUNCTIONS] {
        for row in session.query(query, &[]).await?.iter() {
            let (schema, name, body, definition) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            candidates.push(Candidate { schema, name, body, definition, is_sequence: query == sequences });
        }
    }
    let column_of = |candidate: &Candidate| {
        let mut columns = tables.iter().flat_map(|table| &table.columns);
        columns.find(|column| column.sequence.as_ref().is_some_and(|it| it.name == candidate.qualified_name()))
    };
    // An identity's sequence is created with its table.
    candidates.retain(|candidate| {
        !["pg_catalog", "information_schema"].contains(&candidate.schema.as_str())
            && column_of(candidate).is_none_or(|column| column.identity.is_empty())
    });

    let mut needed = Vec::new();
    take_named(&users.join("\n"), false, &mut candidates, &mut needed);
    // Bodies are not checked when they are loaded, so what they name may come later.
    let mut place = 0;
    while let Some(body) = needed.get(place).map(|candidate| candidate.body.clone().unwrap_or_default()) {
        take_named(&body, true, &mut candidates, &mut needed);
        place += 1;
    }

    schemas.extend(needed.iter().map(|candidate| candidate.schema.clone()));
    schemas.remove("public");
    let mut statements = Vec::from_iter(schemas.iter().map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {schema}")));
    statements.push("SET LOCAL check_function_bodies = off".to_owned());
    for candidate in &needed {
        statements.push(candidate.definition.clone());
        if candidate.is_sequence && column_of(candidate).is_none() {
            statements.push(sequence::advance_to_last(session, &candidate.qualified_name()).await?);
        }
    }
    Ok(statements)
}

fn take_named(text: &str, may_be_bare: bool, candidates: &mut Vec<Candidate>, needed: &mut Vec<Candidate>) {
    let text = &text.to_lowercase();
    while let Some(place) = candidates.iter().position(|candidate| candidate.is_named_in(text, may_be_bare)) {
        let named = candidates.remove(place);
        // A body that is a string stands between dollar quotes, at the end.
        let head = named.definition.split("AS $function").next().unwrap_or_default();
        take_named(head, false, candidates, needed);
        needed.push(named);
    }
}
