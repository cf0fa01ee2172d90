//! The sequence that gives a column its values, and moving it past those that an export loads.

use super::literal;
use super::schema::Column;
use henge_client::{Result, Session};

/// For a row of `pg_sequence`.
pub const OPTIONS: &str =
    "format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s%s', seqincrement, seqmin, seqmax, seqstart,
    CASE WHEN seqcycle THEN ' CYCLE' END)";

pub struct Sequence {
    pub name: String,
    pub options: String,
    pub is_owned: bool,
    /// The statement that moves it. That is only ever forward, since the database may have other tenants.
    pub advance: String,
}

/// The sequence that an expression first draws from, and whether it does no more than that.
fn drawn_from(expression: &str) -> Option<(String, bool)> {
    let (before, rest) = expression.split_once("nextval('")?;
    let (name, after) = rest.split_once("'::")?;
    Some((name.replace("''", "'"), before.is_empty() && after.eq_ignore_ascii_case("regclass)")))
}

impl Sequence {
    /// `owned` is the one that the column owns, if any.
    pub async fn of(
        session: &mut Session,
        table: &str,
        column: &Column,
        unquoted_column: &str,
        owned: Option<String>,
    ) -> Result<Option<Self>> {
        let of_identity = || owned.clone().filter(|_| !column.identity.is_empty()).map(|name| (name, true));
        let Some((name, is_plain)) = column.expression.as_deref().and_then(drawn_from).or_else(of_identity) else {
            return Ok(None);
        };
        let query = format!(
            "SELECT {OPTIONS}, seqincrement < 0, seqrelid::regclass::text FROM pg_sequence WHERE seqrelid = $1::text::regclass"
        );
        let found = session.query(&query, &[name.into()]).await?;
        let (options, descends, name): (String, bool, String) = (found[0].get(0)?, found[0].get(1)?, found[0].get(2)?);

        // Only an integer that is the sequence's own value tells how far that had come.
        let furthest = match is_plain && ["smallint", "integer", "bigint"].contains(&column.data_type.as_str()) {
            true => format!("{}({}) AS id FROM {table}", if descends { "min" } else { "max" }, column.name),
            false => last_value(session, &name).await?,
        };

        // Migrations may have given the target's another name.
        let is_owned = owned.as_ref() == Some(&name);
        let target = match is_owned {
            true => format!("pg_get_serial_sequence({}, {})", literal(table), literal(unquoted_column)),
            false => literal(&name),
        };
        let advance = advance(&target, &furthest, descends);
        Ok(Some(Self { name, options, is_owned, advance }))
    }
}

/// For a sequence that is reached by way of a domain or a function.
pub async fn advance_to_last(session: &mut Session, name: &str) -> Result<String> {
    let query = "SELECT seqincrement < 0 FROM pg_sequence WHERE seqrelid = $1::text::regclass";
    let descends = session.query(query, &[name.into()]).await?.scalar()?;
    Ok(advance(&literal(name), &last_value(session, name).await?, descends))
}

async fn last_value(session: &mut Session, name: &str) -> Result<String> {
    let query = "SELECT pg_sequence_last_value($1::text::regclass)";
    let last: Option<i64> = session.query(query, &[name.into()]).await?.scalar()?;
    Ok(format!("{}::bigint AS id", last.map_or("NULL".into(), |last| format!("({last})"))))
}

/// `furthest` follows SELECT, and gives a column `id`.
fn advance(target: &str, furthest: &str, descends: bool) -> String {
    let is_behind = format!("id {} nextval({target})", if descends { "<=" } else { ">=" });
    format!("SELECT setval({target}, id) FROM (SELECT {furthest}) AS furthest WHERE {is_behind}")
}
