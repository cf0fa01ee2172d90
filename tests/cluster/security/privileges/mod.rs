//! Every way to read data, against every way to lack or lose the right to it.
//!
//! Each of the [`cases`] gets a database and roles of its own. A role named reader begins each of the [`paths`], the
//! case then changes its rights, and it finishes the path. The secret must come out exactly when the reader still has
//! all that the path needs, so a path that could reveal nothing fails as surely as one that leaks.

mod cases;
mod paths;

use crate::harness::{Cluster, Node, PATIENCE};
use crate::postgres;
use cases::{CASES, Case, FIXTURE};
use futures::TryStreamExt;
use henge::client::proto::watch_event::Kind;
use henge::client::proto::{ExecuteRequest, RequestId, Statement, WatchEvent, WatchRequest};
use henge::client::{Options, query_client};
use paths::{Means, PATHS, Path};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
use tonic::Streaming;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Right {
    /// To read the secret in `vault.account`.
    Table,
    /// To read the one in `vault.ledger`, through two views.
    View,
    /// To act as the role named team.
    Membership,
    /// To open a connection.
    Login,
    Superuser,
}

/// The last row that a case writes.
const END: &str = "the end";

/// One case's database.
struct Scene<'a> {
    node: &'a Node,
    number: u8,
    /// Values for the placeholders in SQL.
    names: Vec<(&'static str, String)>,
    /// The feed's cursor from before the secrets were written.
    first_cursor: String,
}

/// What the reader holds while its rights change.
enum Held {
    Nothing,
    Session(Client),
    Feed(Box<Streaming<WatchEvent>>),
}

impl Scene<'_> {
    fn fill(&self, text: &str) -> String {
        self.names.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    async fn connect(&self, user: &str) -> Option<Client> {
        let target = format!("host=127.0.0.1 port={} dbname=$database user={user}", self.node.postgres_port);
        let (client, connection) = tokio_postgres::connect(&self.fill(&target), NoTls).await.ok()?;
        tokio::spawn(connection);
        Some(client)
    }

    /// All that comes back, whether rows or an error.
    async fn run(&self, client: &Client, sql: &str) -> String {
        let sql = self.fill(sql);
        let answer = async {
            if sql.starts_with("COPY") {
                let pieces: Vec<_> = client.copy_out(&sql).await?.try_collect().await?;
                return Ok(String::from_utf8_lossy(&pieces.concat()).into_owned());
            }
            let mut text = String::new();
            for message in client.simple_query(&sql).await? {
                if let SimpleQueryMessage::Row(row) = message {
                    text.extend((0..row.len()).filter_map(|column| row.get(column)));
                }
            }
            Ok(text)
        };
        let answer: Result<_, tokio_postgres::Error> = tokio::time::timeout(PATIENCE, answer).await.expect(&sql);
        answer.unwrap_or_else(|error| format!("{error:?}"))
    }

    async fn grpc(&self, user: &str) -> henge::client::Client {
        let options =
            Options { addresses: vec![self.node.address.clone()], user: self.fill(user), ..Options::default() };
        henge::client::Client::connect_with(options).await.unwrap()
    }

    async fn watch(&self, user: &str, subject: &[&str], cursor: &str) -> Option<Streaming<WatchEvent>> {
        let request = WatchRequest {
            database: self.fill("$database"),
            table: subject.first().map_or(String::new(), |table| self.fill(table)),
            group_key: subject.iter().skip(1).map(|value| value.to_string()).collect(),
            cursor: cursor.to_owned(),
        };
        let client = self.grpc(user).await;
        client.call_once(request, async |channel, request| query_client(channel).watch(request).await).await.ok()
    }

    /// Sends the same request id every time.
    async fn request(&self, sql: &str) -> String {
        let request = ExecuteRequest {
            database: self.fill("$database"),
            statement: Some(Statement { sql: sql.into(), ..Statement::default() }),
            request_id: Some(RequestId { id: vec![self.number; 16].into(), age_ms: 0 }),
        };
        let client = self.grpc("$reader").await;
        let responses =
            client.call_once(request, async |channel, request| query_client(channel).execute(request).await);
        format!("{:?}", responses.await.unwrap().try_collect::<Vec<_>>().await)
    }

    async fn begin(&self, path: &Path) -> Held {
        match path.means {
            Means::Sql(_) | Means::Feed(_) => Held::Nothing,
            Means::Session(before, _) => {
                let client = self.connect("$reader").await.expect("the reader can log in at first");
                for sql in before {
                    self.run(&client, sql).await;
                }
                Held::Session(client)
            }
            Means::RunningFeed => {
                let mut feed = self.watch("$reader", &[], "").await.expect("the reader can log in at first");
                feed.message().await.unwrap();
                Held::Feed(Box::new(feed))
            }
            Means::RepeatedRequest(sql) => {
                self.request(sql).await;
                Held::Nothing
            }
        }
    }

    /// Returns all that the reader learns.
    async fn finish(&self, path: &Path, held: Held) -> String {
        let (client, sql) = match (&path.means, held) {
            (Means::Session(_, sql), Held::Session(client)) => (Some(client), sql),
            (Means::Sql(sql), _) => (self.connect("$reader").await, sql),
            (Means::RepeatedRequest(sql), _) => return self.request(sql).await,
            (Means::Feed(subject), _) => {
                let Some(feed) = self.watch("$reader", subject, &self.first_cursor).await else { return String::new() };
                // The history is short, so one page holds it all, and a bare mark ends that page.
                let is_mark = |event: &WatchEvent| matches!(event.kind, Some(Kind::Resolved(_)));
                return read_feed(feed, |event| is_mark(event) && event.table_change.is_none()).await;
            }
            (_, Held::Feed(feed)) => return read_feed(*feed, |event| format!("{event:?}").contains(END)).await,
            _ => unreachable!("each path holds what its beginning gave"),
        };
        let Some(client) = client else { return String::new() };
        let learnt = self.run(&client, sql).await;
        self.run(&client, "ROLLBACK").await;
        learnt
    }
}

async fn read_feed(mut feed: Streaming<WatchEvent>, is_last: impl Fn(&WatchEvent) -> bool) -> String {
    let mut text = String::new();
    let read = async {
        while let Ok(Some(event)) = feed.message().await {
            text += &format!("{event:?}");
            if is_last(&event) {
                break;
            }
        }
    };
    tokio::time::timeout(PATIENCE, read).await.expect("the feed reaches its end");
    text
}

/// Returns a line for each path that went wrong.
async fn try_every_path(node: &Node, number: u8, case: &Case) -> Vec<String> {
    let names = ["$database", "$reader", "$team", "$keeper"].map(|name| (name, format!("{}_{number}", &name[1..])));
    let mut scene = Scene { node, number, names: names.into(), first_cursor: String::new() };
    let founder = postgres::connect(node).await;
    postgres::rows(&founder, &scene.fill("CREATE DATABASE $database")).await;
    let first_mark = scene.watch("henge", &[], "").await.unwrap().message().await.unwrap();
    scene.first_cursor = first_mark.unwrap().cursor;

    let admin = scene.connect("henge").await.unwrap();
    postgres::rows(&admin, &scene.fill(&format!("{FIXTURE}; {}", case.before))).await;
    scene.names.push(("$oid", postgres::rows(&admin, "SELECT 'vault.account'::regclass::oid").await));
    scene.names.push(("$then", postgres::rows(&admin, "SELECT clock_timestamp() FROM pg_sleep(0.005)").await));
    let colleague = scene.connect("$team").await.unwrap();
    postgres::rows(&colleague, "SET application_name = swordfish").await;
    let mut held = Vec::new();
    for path in PATHS {
        held.push(scene.begin(path).await);
    }

    postgres::rows(&admin, &scene.fill(case.change)).await;
    // The running feed needs a change to tell of, wherever the table is now, if it is still there.
    for sql in ["UPDATE vault.account SET visits = 1", "UPDATE attic.account SET visits = 1"] {
        scene.run(&admin, sql).await;
    }
    postgres::rows(&admin, &format!("INSERT INTO branch VALUES (9, '{END}')")).await;

    let mut faults = Vec::new();
    for (path, held) in PATHS.iter().zip(held) {
        let needs_login = !matches!(path.means, Means::Session(..));
        let mut needs = path.needs.iter().chain(needs_login.then_some(&Right::Login));
        let is_entitled = needs.all(|right| case.keeps.contains(right));
        let learnt = scene.finish(path, held).await;
        if learnt.contains(path.secret) != is_entitled {
            let fault = if is_entitled { "withheld" } else { "LEAKED" };
            faults.push(format!("{}: {}: {fault}: {learnt:.400}", case.name, path.name));
        }
    }

    // Every read of the past loads a whole catalog, so later cases are quicker without this one's objects.
    postgres::rows(&founder, &scene.fill("DROP DATABASE $database WITH (FORCE)")).await;
    faults
}

#[tokio::test]
async fn a_secret_comes_out_by_each_path_exactly_when_the_role_has_the_right() {
    let cluster = Cluster::start(1);
    let mut faults = Vec::new();
    for (number, case) in (1..).zip(CASES) {
        faults.extend(try_every_path(&cluster.nodes[0], number, case).await);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
