//! The gRPC API through its generated stubs, as a program in any language would call it.
//!
//! With `henge demo` running: `cargo run --example grpc [ADDR]`

use henge::client::proto::query_client::QueryClient;
use henge::client::proto::{ExecuteRequest, ReadMode, Statement, Value, response, value};
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", run(&std::env::args().nth(1).unwrap_or("127.0.0.1:7400".into())).await?);
    Ok(())
}

pub async fn run(address: &str) -> Result<String> {
    let statement = Statement {
        sql: "SELECT n * n FROM generate_series(1, $1) AS n".into(),
        parameters: vec![Value { kind: Some(value::Kind::Integer(4)) }],
        read_mode: ReadMode::Snapshot.into(),
        text_results: false,
    };
    let mut request = tonic::Request::new(ExecuteRequest { statement: Some(statement), ..Default::default() });
    request.set_timeout(Duration::from_secs(30));

    let mut responses = QueryClient::connect(format!("http://{address}")).await?.execute(request).await?.into_inner();
    let mut squares = Vec::new();
    while let Some(response) = responses.message().await? {
        let Some(response::Kind::Rows(batch)) = response.kind else { continue };
        for row in batch.rows {
            if let Some(value::Kind::Integer(square)) = row.values[0].kind {
                squares.push(square);
            }
        }
    }
    Ok(format!("The first squares are {squares:?}."))
}
