//! The HTTP port: health routes, Prometheus metrics and the status page.

mod metrics;
mod tenants;

use crate::Server;
use crate::access::Credentials;
use crate::listen::Connection;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use henge_base::{Error, Result, SqlState};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::mpsc;

/// The page loads nothing from elsewhere, and runs no script but its own.
const PAGE_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

pub(super) async fn serve(server: Arc<Server>, connections: mpsc::Receiver<Connection>) {
    let script = |text: &'static str| get(([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], text));
    let routes = Router::new()
        .route("/health", get("ok\n"))
        .route("/ready", get(ready))
        .route("/ready/local", get(ready_locally))
        .route("/metrics", get(metrics))
        .route("/", get(page))
        .route("/page.css", get(([(header::CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("page.css"))))
        .route("/page.js", script(include_str!("page.js")))
        .route("/status.js", script(include_str!("status.js")))
        .route("/tenants", get(tenants_page))
        .route("/tenants.js", script(include_str!("tenants.js")))
        .route("/tenants.json", get(tenants::data))
        .route("/status.json", get(status))
        .route("/statements.json", get(statements))
        .layer(middleware::from_fn_with_state(server.clone(), refuse_web_pages));
    if let Err(error) = axum::serve(Accepted(connections), routes.with_state(server)).await {
        tracing::error!(%error, "the HTTP service stopped");
    }
}

async fn refuse_web_pages(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    if let Some(own_names) = &server.own_names {
        own_names.check(request.headers(), &server.node)?;
    }
    Ok(next.run(request).await)
}

async fn ready(State(server): State<Arc<Server>>) -> Result<&'static str, Failure> {
    server.check_ready()?;
    Ok("ready\n")
}

async fn ready_locally(State(server): State<Arc<Server>>) -> Result<&'static str, Failure> {
    server.check_serving()?;
    Ok("ready\n")
}

async fn metrics(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    let engine = server.engine.borrow().clone();
    match engine {
        Some(_) => drop(server.log_in(&credentials(&headers)?).await?),
        None => server.check_administrator(&credentials(&headers)?).await?,
    }
    let text = metrics::render(&server.node.status(), server.is_ready(), engine.map(|engine| engine.totals()));
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}

async fn page(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    server.check_administrator(&credentials(&headers)?).await?;
    Ok(([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(include_str!("status.html"))))
}

/// Any role may see it, since it is drawn from that role's own queries.
async fn tenants_page(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    server.log_in(&credentials(&headers)?).await?;
    Ok(([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(include_str!("tenants.html"))))
}

/// What the page draws. It is private to the page, and may change.
async fn status(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    server.check_administrator(&credentials(&headers)?).await?;
    let totals = server.engine()?.totals();
    let cluster = server.node.cluster_status().await?;
    let complaints = cluster.nodes.iter().map(|(_, member, status)| (member.id, status.as_ref().map(|it| it.clock)));
    let complaints: BTreeMap<u32, String> =
        complaints.filter_map(|(id, clock)| Some((id.into(), clock?.complaint()?))).collect();
    let verifications = cluster.nodes.iter().filter_map(|(_, _, status)| status.as_ref()?.verification.clone());
    let verification = verifications.max_by_key(|verification| verification.finished_at);
    let large: BTreeMap<_, _> = cluster
        .nodes
        .iter()
        .filter_map(|(_, member, it)| Some((member.id, it.as_ref()?.large_transactions.clone())))
        .collect();
    let cluster = crate::grpc::cluster_message(cluster);
    let nodes = cluster.nodes.iter().filter_map(|node| {
        let member = node.member.as_ref()?;
        let moves = node.moves.iter().map(|moving| {
            json!({"shard": moving.shard, "from": moving.from_gid, "to": moving.to_gid, "bytes": moving.bytes_copied})
        });
        Some(json!({
            "id": member.id, "gid": node.gid, "address": member.address, "site": member.site,
            "kind": member.kind_name(), "state": node.state(), "lag": node.lag_records,
            "complaint": node.complaint, "counters": node.counters, "moves": Vec::from_iter(moves), "clockComplaint": complaints.get(&member.id),
        }))
    });
    let shards = cluster.shards().map(|(shard, gid, bytes)| {
        json!({"shard": shard, "gid": gid, "bytes": bytes, "moving": cluster.shards_moving.contains(&shard)})
    });
    Ok(Json(json!({
        "node": server.node.status().id,
        "config": cluster.config.as_ref().map(|config| config.num),
        "nodes": Vec::from_iter(nodes),
        "shards": Vec::from_iter(shards),
        "verification": verification,
        "largeTransactions": large,
        "latencyBuckets": totals.latency_buckets,
    })))
}

/// The page's list of the statements that have taken the most time.
async fn statements(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    const STATEMENTS_SHOWN: usize = 10;
    server.check_administrator(&credentials(&headers)?).await?;
    let costliest = server.engine()?.costliest_statements().await;
    let shown = costliest.into_iter().take(STATEMENTS_SHOWN).map(|totals| {
        json!({
            "id": format!("{}-{}-{}", totals.key.database, totals.key.user, totals.key.shape),
            "text": totals.text, "plan": totals.plan, "calls": totals.calls, "totalMs": totals.total_ms,
            "rows": totals.rows, "retries": totals.retries, "crossGroupCalls": totals.cross_group_calls,
        })
    });
    Ok(Json(shown.collect()))
}

fn credentials(headers: &HeaderMap) -> Result<Credentials> {
    Credentials::new(headers.get(header::AUTHORIZATION).map(|header| header.as_bytes()), None)
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let text = format!("{}\n", self.0);
        match self.0.code {
            SqlState::INVALID_PASSWORD | SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"Henge\"")], text).into_response()
            }
            SqlState::INSUFFICIENT_PRIVILEGE => (StatusCode::FORBIDDEN, text).into_response(),
            // Bad values, unknown names and the like.
            code if ["22", "3D", "3F", "42"].iter().any(|class| code.to_string().starts_with(class)) => {
                (StatusCode::BAD_REQUEST, text).into_response()
            }
            _ => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
        }
    }
}

struct Accepted(mpsc::Receiver<Connection>);

impl axum::serve::Listener for Accepted {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        match self.0.recv().await {
            Some(connection) => (connection, ()),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}
