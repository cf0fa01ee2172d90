//! LISTEN and NOTIFY between nodes.

use crate::harness::{Cluster, Node, PATIENCE};
use crate::postgres;
use futures::StreamExt;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::{AsyncMessage, Client, NoTls};

/// A session that listens, and the payloads that it hears.
async fn listen(node: &Node) -> (Client, UnboundedReceiver<String>) {
    let (client, mut connection) = tokio_postgres::connect(&node.postgres_url(), NoTls).await.unwrap();
    let (sender, payloads) = unbounded_channel();
    tokio::spawn(async move {
        let mut messages = futures::stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let AsyncMessage::Notification(notification) = message {
                let _ = sender.send(notification.payload().to_owned());
            }
        }
    });
    postgres::rows(&client, "LISTEN news").await;
    (client, payloads)
}

/// Each commit takes the next number and announces it, so a listener must hear 1, 2, 3 and so on.
async fn count_aloud(node: &Node, commits: usize) {
    let client = postgres::connect(node).await;
    let announce =
        "WITH bumped AS (UPDATE counter SET n = n + 1 RETURNING n) SELECT pg_notify('news', n::text) FROM bumped";
    for _ in 0..commits {
        // Whether it commits is for the counter to say.
        let _ = postgres::try_rows(&client, announce).await;
    }
}

#[tokio::test]
async fn every_node_hears_each_commit_once_and_in_order_while_nodes_fail() {
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].sql("CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0)");
    let mut listeners = [listen(&cluster.nodes[1]).await, listen(&cluster.nodes[2]).await];

    // The first node writes alone for a while, which makes it the leader that the others must then replace.
    futures::future::join_all(cluster.nodes.iter().map(|node| count_aloud(node, 10))).await;
    count_aloud(&cluster.nodes[0], 20).await;
    cluster.nodes[0].kill();
    futures::future::join_all(cluster.nodes[1..].iter().map(|node| count_aloud(node, 10))).await;

    let last: usize = postgres::rows(&listeners[0].0, "SELECT n FROM counter").await.parse().unwrap();
    assert!(last > 50, "only {last} commits");
    postgres::rows(&listeners[0].0, "NOTIFY news, 'end'").await;
    for (_, payloads) in &mut listeners {
        for expected in (1..=last).map(|number| number.to_string()).chain(["end".to_owned()]) {
            assert_eq!(tokio::time::timeout(PATIENCE, payloads.recv()).await.unwrap(), Some(expected));
        }
    }

    let shell = cluster.nodes[1].try_sql("LISTEN news; NOTIFY news, 'hello'");
    assert!(shell.stderr.contains("Asynchronous notification \"news\" with payload \"hello\""), "{}", shell.stderr);
}

/// Such transactions take their positions in the log in another order than that of their commits.
#[tokio::test]
async fn transactions_across_groups_are_each_heard_in_their_senders_order_and_can_be_restored_to() {
    const COMMITS_EACH: usize = 100;
    let cluster = Cluster::start(3);
    cluster.nodes[0].sql(
        "CREATE TABLE far (id int PRIMARY KEY); CREATE TABLE home (id int PRIMARY KEY) ENTITY GROUP ROOT;
        CREATE TABLE near (home int, id int, PRIMARY KEY (home, id)) IN TABLE home, ENTITY GROUP KEY (home) REFERENCES home;
        INSERT INTO home VALUES (1)",
    );
    let (reader, mut payloads) = listen(&cluster.nodes[1]).await;
    let send = async |sender: usize| {
        let client = postgres::connect(&cluster.nodes[sender % 3]).await;
        for id in sender * COMMITS_EACH..(sender + 1) * COMMITS_EACH {
            let far = format!("WITH far AS (INSERT INTO far SELECT {id} WHERE {id} % 3 > 0)");
            postgres::rows(
                &client,
                &format!("{far} INSERT INTO near VALUES (1, {id}) RETURNING pg_notify('news', '{id}')"),
            )
            .await;
        }
    };
    futures::future::join_all((0..6).map(send)).await;

    let mut heard = [0; 6];
    for _ in 0..heard.len() * COMMITS_EACH {
        let id: usize = tokio::time::timeout(PATIENCE, payloads.recv()).await.unwrap().unwrap().parse().unwrap();
        assert_eq!(id % COMMITS_EACH, heard[id / COMMITS_EACH], "of sender {}", id / COMMITS_EACH);
        heard[id / COMMITS_EACH] += 1;
    }

    let overtaken =
        "SELECT position FROM (SELECT position, committed_at < max(committed_at) OVER (ORDER BY position) AS late
        FROM henge.log('home', 1)) AS log ORDER BY late DESC, position DESC LIMIT 1";
    let late: u64 = postgres::rows(&reader, overtaken).await.parse().unwrap();
    for position in [late, late - 1] {
        postgres::rows(&reader, &format!("RESTORE ENTITY GROUP home (1) TO POSITION {position}")).await;
        let differences = format!(
            "SELECT count(*) FROM near FULL JOIN (SELECT (key ->> 'id')::int AS logged FROM henge.log('home', 1)
                WHERE position <= {position} AND table_name = 'near') AS log ON id = logged WHERE num_nulls(id, logged) = 1"
        );
        assert_eq!(postgres::rows(&reader, &differences).await, "0");
    }
}
