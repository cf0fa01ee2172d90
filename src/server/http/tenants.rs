//! What the tenants page draws. It is private to the page, and may change.
//!
//! Each answer comes from queries in a session of the viewer's own role, so it holds only what that role may read.
//! Values go out as text, which keeps the digits of large numbers.

use super::{Failure, credentials};
use crate::Server;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use bytes::Bytes;
use henge_base::{Result, err};
use henge_sql::{Client, Reply, Session};
use henge_value::{DataType, Value as Sql};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

const ROOTS: &str = "SELECT jsonb_build_object(
    'role', current_user,
    'databases', (SELECT jsonb_agg(datname ORDER BY datname) FROM pg_database
                  WHERE has_database_privilege(datname::text, 'CONNECT')),
    'roots', (SELECT coalesce(jsonb_agg(root_table ORDER BY oid), '[]') FROM henge.tables
              WHERE kind = 'root' AND primary_key IS NOT NULL AND has_table_privilege(oid, 'SELECT')
                AND root_table IN (SELECT root_table FROM henge.tables WHERE kind IN ('child', 'queue'))))";

const TENANTS: &str = "WITH tenants AS MATERIALIZED (SELECT * FROM henge.entity_groups($1::regclass))
    SELECT jsonb_build_object(
      'count', (SELECT count(*) FROM tenants),
      'largest', (SELECT jsonb_agg(t ORDER BY bytes DESC, group_key) FROM
                  (SELECT * FROM tenants ORDER BY bytes DESC, group_key LIMIT 10) t),
      'busiest', (SELECT jsonb_agg(t ORDER BY recent_reads + recent_writes DESC, group_key) FROM
                  (SELECT * FROM tenants WHERE recent_reads + recent_writes > 0
                   ORDER BY recent_reads + recent_writes DESC, group_key LIMIT 10) t),
      'found', (SELECT jsonb_agg(t ORDER BY length(group_key), group_key) FROM
                (SELECT * FROM tenants WHERE $2 <> '' AND strpos(lower(group_key), lower($2)) > 0
                 ORDER BY length(group_key), group_key LIMIT 20) t))";

/// `GROUP_KEY` stands for the arguments that name the group. `$2` is how many of the newest changes to pass over.
const TIMELINE: &str = "SELECT jsonb_build_object(
      'tenant', (SELECT to_jsonb(t) FROM henge.entity_groups(GROUP_KEY) t),
      'changes', (SELECT jsonb_agg(jsonb_build_object(
          'position', position::text, 'time', committed_at, 'transaction', transaction_id::text, 'role', role,
          'table', table_name, 'operation', operation,
          'key', (SELECT jsonb_object_agg(k, v) FROM jsonb_each_text(c.key) e (k, v)),
          'old', (SELECT jsonb_object_agg(k, left(v, 2000)) FROM jsonb_each_text(old) e (k, v)),
          'new', (SELECT jsonb_object_agg(k, left(v, 2000)) FROM jsonb_each_text(new) e (k, v)),
          'changed', (SELECT jsonb_agg(k) FROM jsonb_object_keys(new) k WHERE old -> k IS DISTINCT FROM new -> k))
        ORDER BY position DESC, table_name, key::text) FROM
        (SELECT * FROM henge.log(GROUP_KEY) ORDER BY position DESC, table_name, key::text OFFSET $2::int8 LIMIT 101) c))";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    database: String,
    root: String,
    search: String,
    /// A JSON array of the texts of a key's values.
    key: String,
    skip: u32,
}

pub(super) async fn data(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Query(asked): Query<Asked>,
) -> Result<Json<Value>, Failure> {
    let mut session = crate::grpc::connect(&server, &credentials(&headers)?, &asked.database, &[]).await?;
    let answer = if asked.root.is_empty() {
        document(&mut session, ROOTS, Vec::new()).await?
    } else if asked.key.is_empty() {
        document(&mut session, TENANTS, vec![asked.root, asked.search]).await?
    } else {
        let key: Vec<String> = serde_json::from_str(&asked.key)
            .map_err(|_| err!(INVALID_PARAMETER_VALUE, "the key must be a JSON array of strings"))?;
        let placeholders: String = (3..3 + key.len()).map(|number| format!(", ${number}")).collect();
        let query = TIMELINE.replace("GROUP_KEY", &format!("$1::regclass{placeholders}"));
        document(&mut session, &query, [vec![asked.root, asked.skip.to_string()], key].concat()).await?
    };
    Ok(Json(answer))
}

/// Runs a query whose parameters are text, and which gives one JSON value.
async fn document(session: &mut Session, query: &str, parameters: Vec<String>) -> Result<Value> {
    let prepared = session.prepare(query, &vec![Some(DataType::TEXT); parameters.len()]).await?;
    let mut answer = LastValue(json!(null));
    session.run(&prepared, parameters.into_iter().map(Sql::from).collect(), &mut answer).await?;
    Ok(answer.0)
}

struct LastValue(Value);

#[async_trait::async_trait]
impl Client for LastValue {
    fn send(&mut self, reply: Reply<'_>) {
        if let Reply::Rows { rows: [.., row], context, .. } = reply {
            self.0 = serde_json::from_str(&row[0].to_text(DataType::JSONB, context)).unwrap_or_default();
        }
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        Ok(None)
    }
}
