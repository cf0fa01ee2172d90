//! The users' types and functions that the definitions of exported tables need.

use henge_client::{Result, Session};
use std::collections::{BTreeMap, BTreeSet};

/// For one type that a user has made: its definition, and the types that it is made of. An array has only the latter.
const TYPE: &str = "SELECT CASE typtype::text
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', format_type(t.oid, NULL),
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
        WHEN 'd' THEN format('CREATE DOMAIN %s AS %s%s%s%s', format_type(t.oid, NULL), format_type(typbasetype, typtypmod),
            ' DEFAULT ' || typdefault, CASE WHEN typnotnull THEN ' NOT NULL' END,
            (SELECT string_agg(' ' || pg_get_constraintdef(oid), '') FROM pg_constraint WHERE contypid = t.oid AND convalidated))
        WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', format_type(t.oid, NULL),
            (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped))
        END,
        concat_ws(' ', typelem, typbasetype, (SELECT string_agg(atttypid::text, ' ') FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped))
    FROM pg_type t WHERE t.oid::int8 = $1";

/// Each with its name, its schema, its types, and a statement that creates it unless it exists.
const FUNCTIONS: &str = "SELECT p.oid::int8, quote_ident(proname), quote_ident(nspname),
        concat_ws(' ', prorettype, proargtypes, array_to_string(proallargtypes, ' ')),
        format('DO %L', format('BEGIN IF to_regprocedure(%L) IS NULL THEN EXECUTE %L; END IF; END',
            p.oid::regprocedure, pg_get_functiondef(p.oid)))
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
    WHERE prokind::text = 'f' AND lanname IN ('sql', 'plpgsql') AND nspname NOT IN ('pg_catalog', 'information_schema')";

const FIRST_USER_OID: i64 = henge_catalog::FIRST_USER_OID as i64;

fn ids_in(list: &str) -> impl Iterator<Item = i64> {
    list.split(' ').filter_map(|id| id.parse().ok())
}

/// The statements that create the `unvisited` types, the functions that the `users` call, and all that those need.
pub async fn definitions(session: &mut Session, mut unvisited: Vec<i64>, users: &[String]) -> Result<Vec<String>> {
    let functions = session.query(FUNCTIONS, &[]).await?;
    let (mut found, mut schemas, mut unread) =
        (BTreeMap::<i64, Option<String>>::new(), BTreeSet::new(), users.to_vec());
    // A function that uses none of the users' types can go first. A domain may have been given a check that calls it.
    let mut independent = BTreeSet::new();
    while !(unvisited.is_empty() && unread.is_empty()) {
        if let Some(oid) = unvisited.pop().filter(|oid| *oid >= FIRST_USER_OID && !found.contains_key(oid)) {
            for row in session.query(TYPE, &[oid.into()]).await?.iter() {
                found.insert(oid, row.get(0)?);
                unread.extend(row.get::<Option<String>>(0)?);
                unvisited.extend(ids_in(&row.get::<String>(1)?));
            }
        }

        let Some(text) = unread.pop() else { continue };
        for row in functions.iter() {
            let (oid, name): (i64, String) = (row.get(0)?, row.get(1)?);
            if !found.contains_key(&oid) && may_call(&text, &name) {
                let (types, definition): (String, String) = (row.get(3)?, row.get(4)?);
                schemas.insert(row.get::<String>(2)?);
                independent.extend(ids_in(&types).all(|id| id < FIRST_USER_OID).then_some(oid));
                unvisited.extend(ids_in(&types));
                unread.push(definition.clone());
                found.insert(oid, Some(definition));
            }
        }
    }

    let mut statements =
        Vec::from_iter((!schemas.is_empty()).then(|| "SET LOCAL check_function_bodies = off".to_owned()));
    statements.extend(
        schemas.iter().filter(|name| *name != "public").map(|name| format!("CREATE SCHEMA IF NOT EXISTS {name}")),
    );
    // Anything else is made after what it uses, and so has a higher id.
    let (first, rest): (Vec<_>, Vec<_>) = found.into_iter().partition(|(oid, _)| independent.contains(oid));
    statements.extend(first.into_iter().chain(rest).filter_map(|(_, definition)| definition));
    Ok(statements)
}

fn may_call(text: &str, name: &str) -> bool {
    let (text, name) = (text.to_lowercase(), name.to_lowercase());
    text.match_indices(&name).any(|(start, _)| {
        let is_in_word = text[..start].ends_with(|before: char| before.is_alphanumeric() || before == '_');
        !is_in_word && text[start + name.len()..].trim_start().starts_with('(')
    })
}
