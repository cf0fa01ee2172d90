//! Full-text search.
//!
//! `tokens` splits a text, and `language` reduces each token to a lexeme. `vectors` makes documents of those, and
//! `queries` does the same to what a user has typed. `matching` compares the two. `terms` says what a GIN index holds,
//! for this and for the other kinds of search.

mod headline;
mod language;
mod matching;
mod queries;
mod rank;
pub mod terms;
mod tokens;
mod vectors;

use super::call::Call;
use super::registry::Registry;
use super::{Coercion, SessionContext};
use henge_base::Result;
use henge_value::types::search::{Configuration, Operator, Query, TsQuery, TsVector};
use henge_value::{Base, DataType, Datum, Value};
use std::collections::BTreeSet;

pub(super) fn register(registry: &mut Registry) {
    vectors::register(registry);
    register_queries(registry);

    registry.scalar("@@ @@@(tsvector, tsquery) bool", |call| is_match(call.value(0), call.value(1)));
    registry.scalar("@@ @@@(tsquery, tsvector) bool", |call| is_match(call.value(1), call.value(0)));
    registry.scalar("@@(text, tsquery) bool", |call| is_match(&vectors::to_tsvector(call)?, call.value(1))).stable();
    registry.scalar("@@(text, text) bool", text_matches).stable();
    registry.scalars(
        &[
            "ts_rank ts_rank_cd(tsvector, tsquery, int4?) float4",
            "ts_rank ts_rank_cd(float4[], tsvector, tsquery, int4?) float4",
        ],
        rank::rank,
    );
    registry.scalar("ts_headline(regconfig, text, tsquery, text?) text", headline);
    registry.scalar("ts_headline(text, tsquery, text?) text", headline).stable();

    for signature in
        ["ts_headline(regconfig, json, tsquery, text?) json", "ts_headline(regconfig, jsonb, tsquery, text?) jsonb"]
    {
        registry.scalar(signature, document_headline);
    }
    for signature in ["ts_headline(json, tsquery, text?) json", "ts_headline(jsonb, tsquery, text?) jsonb"] {
        registry.scalar(signature, document_headline).stable();
    }

    registry.scalar("get_current_ts_config() regconfig", |call| current(call.context).map(Value::boxed)).stable();
    registry.scalar("pg_ts_config_is_visible(oid) bool", |call| {
        Ok(Configuration::named(&call.int(0)?.to_string()).ok().map(|_| true).into())
    });
    registry.cast(Base::RegConfig, Base::Oid, Coercion::Implicit, |value, _, _| {
        Ok(value.as_datum::<Configuration>()?.oid().into())
    });
    registry.cast(Base::Oid, Base::RegConfig, Coercion::Implicit, |value, _, _| {
        Configuration::named(&value.as_int()?.to_string()).map(Value::boxed)
    });
}

fn register_queries(registry: &mut Registry) {
    registry.scalar(
        "to_tsquery plainto_tsquery phraseto_tsquery websearch_to_tsquery(regconfig, text) tsquery",
        to_tsquery,
    );
    registry
        .scalar("to_tsquery plainto_tsquery phraseto_tsquery websearch_to_tsquery(text) tsquery", to_tsquery)
        .stable();
    registry.scalar("&& tsquery_and(tsquery, tsquery) tsquery", |call| join(call, Operator::And));
    registry.scalar("|| tsquery_or(tsquery, tsquery) tsquery", |call| join(call, Operator::Or));
    registry.scalar("<-> tsquery_phrase(tsquery, tsquery, int4?) tsquery", |call| {
        join(call, Operator::followed_by(call.optional_int(2).unwrap_or(1).try_into().unwrap_or(usize::MAX))?)
    });
    registry.scalar("!! tsquery_not(tsquery) tsquery", |call| {
        Ok(Value::boxed(TsQuery(query(call, 0)?.cloned().map(Query::negate).transpose()?)))
    });
    registry.scalar("numnode(tsquery) int4", |call| Ok((query(call, 0)?.map_or(0, Query::nodes) as i64).into()));
    registry.scalar("@>(tsquery, tsquery) bool", |call| Ok(words(call, 0)?.is_superset(&words(call, 1)?).into()));
    registry.scalar("<@(tsquery, tsquery) bool", |call| Ok(words(call, 0)?.is_subset(&words(call, 1)?).into()));
}

fn current(context: &SessionContext) -> Result<Configuration> {
    Configuration::named(context.settings.get("default_text_search_config").as_deref().unwrap_or("english"))
}

/// The one that a call names or else the session's, and the index of the argument after it.
fn configuration(call: &Call) -> Result<(Configuration, usize)> {
    match call.types[0].base {
        Base::RegConfig => Ok((*call.value(0).as_datum()?, 1)),
        _ => Ok((current(call.context)?, 0)),
    }
}

fn vector<'a>(call: &Call<'a>, index: usize) -> Result<&'a TsVector> {
    call.value(index).as_datum()
}

fn query<'a>(call: &Call<'a>, index: usize) -> Result<Option<&'a Query>> {
    Ok(call.value(index).as_datum::<TsQuery>()?.0.as_ref())
}

fn words<'a>(call: &Call<'a>, index: usize) -> Result<BTreeSet<&'a str>> {
    Ok(query(call, index)?.into_iter().flat_map(Query::terms).map(|term| term.word.as_str()).collect())
}

fn is_match(vector: &Value, query: &Value) -> Result<Value> {
    let (vector, TsQuery(query)) = (vector.as_datum()?, query.as_datum()?);
    Ok(query.as_ref().is_some_and(|query| matching::vector_matches(vector, query)).into())
}

fn text_matches(call: &Call) -> Result<Value> {
    let query = queries::plain(current(call.context)?, call.text(1)?, false)?;
    is_match(&vectors::to_tsvector(call)?, &Value::boxed(TsQuery(query)))
}

fn to_tsquery(call: &Call) -> Result<Value> {
    let (configuration, first) = configuration(call)?;
    let text = call.text(first)?;
    Ok(Value::boxed(TsQuery(match call.name {
        "to_tsquery" => {
            queries::normalized(configuration, TsQuery::parse(text, DataType::TSQUERY, call.context)?.0.as_ref())?
        }
        "websearch_to_tsquery" => queries::web_search(configuration, text)?,
        name => queries::plain(configuration, text, name == "phraseto_tsquery")?,
    })))
}

fn join(call: &Call, operator: Operator) -> Result<Value> {
    Ok(Value::boxed(TsQuery(Query::join_any(query(call, 0)?.cloned(), operator, query(call, 1)?.cloned())?)))
}

/// Marks the words in each of a document's strings.
fn document_headline(call: &Call) -> Result<Value> {
    use henge_value::{Json, Outline};
    fn marked(text: &str, mark: &dyn Fn(&str) -> Result<String>) -> Result<String> {
        Ok(match Outline::of(text)? {
            Outline::Scalar(Json::String(content)) => Json::quote(&mark(&content)?),
            Outline::Scalar(_) => text.trim_ascii().to_owned(),
            Outline::Array(items) => {
                format!("[{}]", items.iter().map(|item| marked(item, mark)).collect::<Result<Vec<_>>>()?.join(","))
            }
            Outline::Object(members) => {
                let members =
                    members.iter().map(|(key, value)| Ok(format!("{}:{}", Json::quote(key), marked(value, mark)?)));
                format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(","))
            }
        })
    }

    let (configuration, first) = configuration(call)?;
    let (query, options) = (query(call, first + 1)?, call.optional_text(first + 2).unwrap_or_default());
    // Parsing refuses a text that is too deep to recurse over.
    let document = call.printed(first);
    Json::parse(&document)?;
    let text = marked(&document, &|content| headline::headline(configuration, content, query, options))?;
    Value::parse_text(&text, call.result, call.context)
}

fn headline(call: &Call) -> Result<Value> {
    let (configuration, first) = configuration(call)?;
    let options = call.optional_text(first + 2).unwrap_or_default();
    Ok(headline::headline(configuration, call.text(first)?, query(call, first + 1)?, options)?.into())
}
