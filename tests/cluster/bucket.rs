//! Backups in a bucket, against as much of S3 as they use.

use crate::harness::{Cluster, Node, command, eventually, run};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

const MANIFEST: &str = "nightly/manifest.json";

#[derive(Default)]
struct Bucket {
    /// Each with its version.
    objects: BTreeMap<String, (Bytes, u32)>,
    /// Writes past this many objects are refused.
    quota: Option<usize>,
    /// Writes of names that end so wait until this changes.
    holds_back: Option<&'static str>,
    writes_held: usize,
    /// The next write of the manifest takes effect, and is answered with an error.
    loses_an_answer: bool,
}

impl Bucket {
    fn put(&mut self, name: &str, body: Bytes, headers: &HeaderMap) -> Response {
        let version = self.objects.get(name).map(|(_, version)| *version);
        let is_unchanged = |tag| version.is_some_and(|version| tag == format!("\"{version}\"").as_str());
        if self.quota.is_some_and(|quota| self.objects.len() >= quota) {
            return StatusCode::FORBIDDEN.into_response();
        } else if !headers.get("if-match").is_none_or(is_unchanged)
            || (headers.contains_key("if-none-match") && version.is_some())
        {
            return StatusCode::PRECONDITION_FAILED.into_response();
        }
        let version = version.unwrap_or(0) + 1;
        self.objects.insert(name.into(), (body, version));
        if name == MANIFEST && std::mem::take(&mut self.loses_an_answer) {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        metadata(version).into_response()
    }

    fn list(&self, prefix: &str) -> String {
        let entry = |rest: &str| match rest.split_once('/') {
            Some((folder, _)) => format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"),
            None => {
                let details = "<Size>1</Size><LastModified>2000-01-01T00:00:00Z</LastModified>";
                format!("<Contents><Key>{prefix}{rest}</Key>{details}</Contents>")
            }
        };
        let entries = BTreeSet::from_iter(self.objects.keys().filter_map(|name| name.strip_prefix(prefix)).map(entry));
        format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(entries))
    }

    /// The objects that the manifest does not name.
    fn strays(&self) -> Vec<String> {
        let manifest = self.objects.get(MANIFEST).map(|(body, _)| String::from_utf8_lossy(body)).unwrap_or_default();
        let is_stray = |name: &&String| *name != MANIFEST && !manifest.contains(name.trim_start_matches("nightly/"));
        self.objects.keys().filter(is_stray).cloned().collect()
    }
}

fn metadata(version: u32) -> [(&'static str, String); 2] {
    [("etag", format!("\"{version}\"")), ("last-modified", "Sat, 01 Jan 2000 00:00:00 GMT".into())]
}

async fn serve(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    Query(query): Query<BTreeMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let name = uri.path().trim_start_matches("/backups").trim_start_matches('/');
    let is_held = || method == Method::PUT && bucket.lock().holds_back.is_some_and(|ending| name.ends_with(ending));
    if is_held() {
        bucket.lock().writes_held += 1;
        while is_held() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    let signed_by = |key: &str| headers["authorization"].to_str().unwrap().contains(&format!("Credential={key}/"));
    let (may_list, bucket) = (signed_by("tester"), &mut *bucket.lock());
    match method {
        _ if !may_list && !signed_by("may-not-list") => StatusCode::FORBIDDEN.into_response(),
        Method::GET => match bucket.objects.get(name) {
            Some((body, version)) => (metadata(*version), body.clone()).into_response(),
            None if !may_list => StatusCode::FORBIDDEN.into_response(),
            None if name.is_empty() => bucket.list(&query["prefix"]).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        },
        Method::PUT => bucket.put(name, body, &headers),
        Method::DELETE => {
            bucket.objects.remove(name);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }
}

/// A bucket on loopback, and a node with a table to back up.
struct Scene {
    bucket: Arc<Mutex<Bucket>>,
    endpoint: String,
    cluster: Cluster,
    _runtime: tokio::runtime::Runtime,
}

impl Scene {
    fn new() -> Self {
        let (runtime, bucket) = (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<Bucket>>::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(serve).with_state(bucket.clone());
        runtime.spawn(axum::serve(listener, routes).into_future());
        let cluster = Cluster::start(1);
        cluster.nodes[0].sql("CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)");
        Self { bucket, endpoint, cluster, _runtime: runtime }
    }

    /// The endpoint and the credentials are always given, so that the library looks for no others.
    fn henge(&self, node: &Node, verb: &str) -> Command {
        let mut command = command(&[verb, "s3://backups/nightly", "--host", &node.address]);
        command.env_clear().envs([
            ("AWS_ENDPOINT", self.endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("BUCKET", "meant-for-another-program"),
            ("TIMEOUT", "so is this"),
        ]);
        command
    }

    fn backup(&self) -> Command {
        self.henge(&self.cluster.nodes[0], "backup")
    }

    /// Starts a backup, and waits until it tries to write a name with this ending.
    fn backup_held_at(&self, ending: &'static str) -> Child {
        let held = self.bucket.lock().writes_held;
        self.bucket.lock().holds_back = Some(ending);
        let backup = self.backup().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("the backup is held", || self.bucket.lock().writes_held > held);
        backup
    }

    fn restored_notes(&self) -> String {
        let target = Cluster::start(1);
        run(&mut self.henge(&target.nodes[0], "restore")).ok();
        target.nodes[0].sql("SELECT id FROM note ORDER BY id")
    }
}

#[test]
fn a_bucket_stands_for_a_directory() {
    let scene = Scene::new();
    let (node, bucket) = (&scene.cluster.nodes[0], &scene.bucket);
    run(scene.backup().env("AWS_ACCESS_KEY_ID", "stranger")).fails_in_one_line(&["s3://backups/nightly", "403"]);
    run(scene.backup().env("AWS_ACCESS_KEY_ID", "may-not-list")).fails_in_one_line(&["s3:ListBucket"]);
    run(scene.backup().env_remove("AWS_ALLOW_HTTP")).fails_in_one_line(&["AWS_ALLOW_HTTP=true"]);
    node.henge(&["backup", "memory:///nightly"]).fails_in_one_line(&["give a directory"]);

    assert!(run(&mut scene.backup()).ok().contains("a whole backup"));
    node.sql("INSERT INTO note VALUES (2)");
    bucket.lock().loses_an_answer = true;
    assert!(run(&mut scene.backup()).ok().contains("an incremental backup"));

    node.sql("INSERT INTO note VALUES (3)");
    let count = bucket.lock().objects.len();
    bucket.lock().quota = Some(count + 1);
    run(&mut scene.backup()).fails_in_one_line(&["cannot write to s3://backups/nightly"]);
    assert_eq!(bucket.lock().strays(), [""; 0]);
    assert_eq!(scene.restored_notes(), "1\n2");
}

#[test]
fn of_two_backups_at_once_one_fails_and_leaves_nothing() {
    let scene = Scene::new();
    // The first round makes the manifest, and the second replaces it.
    for round in 1..=2 {
        scene.cluster.nodes[0].sql(&format!("INSERT INTO note VALUES ({round}0)"));
        let backups = [scene.backup_held_at(MANIFEST), scene.backup_held_at(MANIFEST)];
        scene.bucket.lock().holds_back = None;
        let mut outputs = backups.map(|backup| backup.wait_with_output().unwrap());
        outputs.sort_by_key(|output| output.status.success());
        assert!(!outputs[0].status.success() && outputs[1].status.success(), "{outputs:?}");
        assert!(String::from_utf8_lossy(&outputs[0].stderr).contains("another backup was added"), "{outputs:?}");
        assert_eq!(scene.bucket.lock().strays(), [""; 0]);
    }
    assert_eq!(scene.restored_notes(), "1\n10\n20");
}

#[test]
fn an_interrupted_backup_removes_its_files_and_the_next_removes_those_of_a_killed_one() {
    let scene = Scene::new();
    let others = ["nightly/2024/000000", "nightly/notes.txt"];
    scene.bucket.lock().objects.extend(others.map(|name| (name.to_owned(), Default::default())));
    for (signal, files_left) in [(Signal::INT, 0), (Signal::TERM, 0), (Signal::KILL, 1)] {
        let mut backup = scene.backup_held_at("/000001");
        kill_process(Pid::from_child(&backup), signal).unwrap();
        assert!(!backup.wait().unwrap().success());
        assert_eq!(scene.bucket.lock().strays().len(), others.len() + files_left);
    }
    scene.bucket.lock().holds_back = None;
    run(&mut scene.backup()).ok();
    assert_eq!(scene.bucket.lock().strays(), others);
}
