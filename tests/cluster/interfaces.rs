//! The gRPC API, the Rust client and the examples.

use crate::harness::{Cluster, workload};
use henge::client::proto::query_client::QueryClient;
use henge::client::proto::session_request::{Cancel, Kind, Open};
use henge::client::proto::{ExecuteRequest, RequestId, SessionRequest, Statement, response};
use henge::client::{Client, Options, SqlState, Value};
use std::time::Duration;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_reflection::pb::v1 as reflection;

#[expect(dead_code, reason = "only the example's own binary calls its main")]
#[path = "../../examples/grpc.rs"]
mod grpc_example;
#[expect(dead_code, reason = "only the example's own binary calls its main")]
#[path = "../../examples/postgres.rs"]
mod postgres_example;
#[expect(dead_code, reason = "only the example's own binary calls its main")]
#[path = "../../examples/rust_client.rs"]
mod rust_client_example;

async fn channel(address: &str) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
}

fn statement(sql: &str) -> Statement {
    Statement { sql: sql.into(), ..Statement::default() }
}

async fn execute(address: &str, sql: &str, id: u8) -> tonic::Result<Vec<response::Kind>> {
    let request =
        ExecuteRequest { statement: Some(statement(sql)), request_id: Some(request_id(id)), ..Default::default() };
    let mut stream = QueryClient::new(channel(address).await).execute(request).await?.into_inner();
    let mut responses = Vec::new();
    while let Some(response) = stream.message().await? {
        responses.extend(response.kind);
    }
    Ok(responses)
}

fn request_id(id: u8) -> RequestId {
    RequestId { id: vec![id; 16].into(), age_ms: 0 }
}

#[tokio::test]
async fn the_examples_run() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    assert_eq!(grpc_example::run(&node.address).await.unwrap(), "The first squares are [1, 4, 9, 16].");
    assert_eq!(postgres_example::run(&node.postgres_url()).await.unwrap(), "Note 1 says: Buy film");
    assert_eq!(rust_client_example::run(cluster.addresses()).await.unwrap(), "Moved 50 coins; the wallets hold 100.");
}

#[tokio::test]
async fn values_keep_their_types_and_large_results_stream() {
    let cluster = Cluster::start(1);
    let client = cluster.client().await;
    let columns = "a bool, b bigint, c float8, d numeric, e text, f bytea, g timestamptz, h smallint[], i date, j int";
    client.execute(&format!("CREATE TABLE kinds ({columns})"), &[]).await.unwrap();
    let matrix = Value::Array(vec![Value::Array(vec![1.into(), Value::Null]), Value::Array(vec![3.into(), 4.into()])]);
    let mut row = vec![true.into(), i64::MIN.into(), 0.1.into(), Value::Numeric("12.50".into()), "'; --".into()];
    row.extend([vec![0u8, 255].into(), Value::Timestamp(-1), matrix, "2024-02-29".into(), Value::Null]);
    assert_eq!(client.execute("INSERT INTO kinds VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", &row).await, Ok(1));
    assert_eq!(client.query("SELECT * FROM kinds", &[]).await.unwrap()[0].values(), row);

    let too_large = [Value::Array(vec![70_000.into()])];
    assert_eq!(
        client.execute("UPDATE kinds SET h = $1", &too_large).await.unwrap_err().code,
        SqlState::NUMERIC_VALUE_OUT_OF_RANGE
    );
    assert_eq!(client.query("SELECT $1 + $2", &[1.into()]).await.unwrap_err().code, SqlState::PROTOCOL_VIOLATION);
    assert_eq!(client.execute("BEGIN", &[]).await.unwrap_err().code, SqlState::ACTIVE_SQL_TRANSACTION);

    // Stock gRPC clients, like this one, refuse a message over 4 MiB.
    let responses =
        execute(&cluster.nodes[0].address, "SELECT repeat('x', 10000) FROM generate_series(1, 1000)", 1).await.unwrap();
    let rows =
        responses.iter().map(|response| if let response::Kind::Rows(batch) = response { batch.rows.len() } else { 0 });
    assert_eq!(rows.sum::<usize>(), 1000);
}

#[tokio::test]
async fn a_request_takes_effect_once_at_whichever_node() {
    let cluster = Cluster::start(3);
    let [first, second, third] = &cluster.addresses()[..] else { unreachable!() };
    cluster.nodes[0].sql(workload::SCHEMA);
    let increment = "UPDATE counter SET value = value + 1 WHERE id = 1 RETURNING value";
    let (one, other) = tokio::join!(execute(first, increment, 1), execute(second, increment, 1));
    assert_eq!(one.unwrap(), other.unwrap());

    let mut resolver = QueryClient::new(channel(third).await);
    assert!(resolver.resolve(request_id(1)).await.unwrap().into_inner().committed);
    assert!(!resolver.resolve(request_id(2)).await.unwrap().into_inner().committed);
    assert_eq!(execute(first, increment, 2).await.unwrap_err().code(), tonic::Code::Aborted);
    assert_eq!(cluster.nodes[2].sql("SELECT value FROM counter WHERE id = 1"), "1");
}

#[tokio::test]
async fn a_transaction_closure_runs_again_on_another_node_and_commits_once() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql(workload::SCHEMA);
    let (client, mut runs) = (cluster.client().await, 0);
    let increment = "UPDATE counter SET value = value + 1 WHERE id = 1";
    let committing = client.transaction(async |txn| {
        txn.execute(increment, &[]).await?;
        runs += 1;
        cluster.nodes[0].kill();
        Ok(())
    });
    committing.await.unwrap();
    assert!(runs > 1);

    let swallowing = client.transaction(async |txn| {
        Ok((txn.execute(increment, &[]).await?, txn.query("SELECT 1 / 0", &[]).await.is_err()))
    });
    assert_eq!(swallowing.await.unwrap_err().code, SqlState::IN_FAILED_SQL_TRANSACTION);
    assert_eq!(cluster.nodes[1].sql("SELECT value FROM counter WHERE id = 1"), "1");
}

#[tokio::test]
async fn deadlines_and_cancels_stop_a_statement() {
    let cluster = Cluster::start(1);
    let options = Options {
        addresses: cluster.addresses(),
        statement_timeout: Some(Duration::from_millis(500)),
        ..Options::default()
    };
    let late = Client::connect_with(options).await.unwrap().query("SELECT pg_sleep(600)", &[]).await;
    assert_eq!(late.unwrap_err().code, SqlState::QUERY_CANCELED);

    let (requests, receiver) = tokio::sync::mpsc::unbounded_channel();
    let send = |kind| requests.send(SessionRequest { kind: Some(kind) }).unwrap();
    send(Kind::Open(Open::default()));
    send(Kind::Statement(statement("SELECT pg_sleep(600)")));
    let mut client = QueryClient::new(channel(&cluster.nodes[0].address).await);
    let mut responses = client.session(UnboundedReceiverStream::new(receiver)).await.unwrap().into_inner();
    let error = loop {
        match tokio::time::timeout(Duration::from_millis(50), responses.message())
            .await
            .map(|next| next.unwrap().unwrap().kind)
        {
            Ok(Some(response::Kind::Ready(response::Ready { error: Some(error), .. }))) => break error,
            Ok(_) => {}
            Err(_) => send(Kind::Cancel(Cancel {})),
        }
    };
    assert_eq!(error.sqlstate, "57014");
}

#[tokio::test]
async fn health_and_reflection_are_served() {
    let cluster = Cluster::start(1);
    let channel = channel(&cluster.nodes[0].address).await;
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel.clone());
    let mut statuses = health.watch(tonic_health::pb::HealthCheckRequest::default()).await.unwrap().into_inner();
    while statuses.message().await.unwrap().unwrap().status() != ServingStatus::Serving {}

    let list = reflection::server_reflection_request::MessageRequest::ListServices(String::new());
    let request = reflection::ServerReflectionRequest { host: String::new(), message_request: Some(list) };
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(channel);
    let answer = client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner().message().await;
    let answer = format!("{answer:?}");
    assert!(answer.contains("henge.v1.Query") && answer.contains("henge.v1.Admin"), "{answer}");
}
