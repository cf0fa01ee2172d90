//! Backups in a bucket, against as much of S3 as they use.

use crate::harness::{Cluster, Node, Output, command, run};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Bytes>,
    /// Writes past this many objects are refused.
    quota: Option<usize>,
}

async fn serve(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (Bucket { objects, quota }, name) = (&mut *bucket.lock(), uri.path().to_owned());
    let is_signed = headers["authorization"].to_str().unwrap().contains("Credential=tester/");
    let metadata = [("etag", "\"1\""), ("last-modified", "Sat, 01 Jan 2000 00:00:00 GMT")];
    match method {
        Method::GET if is_signed => {
            objects.get(&name).cloned().map(|it| (metadata, it)).ok_or(StatusCode::NOT_FOUND).into_response()
        }
        Method::PUT if is_signed && quota.is_none_or(|quota| objects.len() < quota) => {
            objects.insert(name, body);
            metadata.into_response()
        }
        _ => StatusCode::FORBIDDEN.into_response(),
    }
}

#[test]
fn a_bucket_stands_for_a_directory() {
    let (runtime, bucket) = (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<Bucket>>::default());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(serve).with_state(bucket.clone())).into_future());
    let henge = |node: &Node, verb: &str, key: &str| -> Output {
        run(command(&[verb, "s3://backups/nightly", "--host", &node.address]).env_clear().envs([
            ("AWS_ENDPOINT", endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("BUCKET", "meant-for-another-program"),
            ("TIMEOUT", "so is this"),
        ]))
    };

    let (cluster, target) = (Cluster::start(1), Cluster::start(1));
    let node = &cluster.nodes[0];
    node.sql("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)");
    henge(node, "backup", "stranger").fails_in_one_line(&["s3://backups/nightly", "403"]);
    assert!(henge(node, "backup", "tester").ok().contains("a whole backup"));
    node.sql("INSERT INTO note VALUES (2)");
    assert!(henge(node, "backup", "tester").ok().contains("an incremental backup"));
    assert!(bucket.lock().objects.keys().all(|name| name.starts_with("/backups/nightly/")));

    node.sql("INSERT INTO note VALUES (3)");
    let count = bucket.lock().objects.len();
    bucket.lock().quota = Some(count + 1);
    henge(node, "backup", "tester").fails_in_one_line(&["cannot write to s3://backups/nightly"]);
    henge(&target.nodes[0], "restore", "tester").ok();
    assert_eq!(target.nodes[0].sql("SELECT id FROM note ORDER BY id"), "1\n2");
    node.henge(&["backup", "memory:///nightly"]).fails_in_one_line(&["give a directory"]);
}
