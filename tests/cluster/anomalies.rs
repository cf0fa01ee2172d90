//! Hermitage's ten anomalies, each within one entity group and across two, with every transaction at its own site.
//!
//! A schedule passes if what its committed transactions saw, and the rows that they left, are what running them one
//! after another in some order gives.

use crate::harness::Cluster;
use crate::postgres::{connect, rows, try_rows};
use futures::future::join_all;
use std::time::Duration;
use tokio::sync::watch;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

/// A step that takes longer is taken to be waiting for a lock, and the schedule goes on without it.
const BLOCKED_AFTER: Duration = Duration::from_millis(400);

/// Each step is a transaction's number and then `rK` (read row K), `wK=V` (write), `+K` (add one to the value that
/// it read last), `?` (find multiples of three), `iK` (insert one), `c` (commit) or `a` (abort).
const SCHEDULES: [(&str, &str); 10] = [
    ("G0", "0w1=11 1w1=13 1w2=23 0w2=22 0c 1c"),
    ("G1a", "0w1=101 1r1 0a 1r1 1c"),
    ("G1b", "0w1=101 1r1 0w1=11 0c 1r1 1c"),
    ("G1c", "0w1=11 1w2=22 0r2 1r1 0c 1c"),
    ("OTV", "0w1=11 0w2=19 1w1=14 0c 2r1 2r2 1w2=17 1c 2r2 2r1 2c"),
    ("PMP", "0? 1i4 1c 0? 0c"),
    ("P4", "0r1 1r1 0+1 1+1 0c 1c"),
    ("G-single", "0r1 1r1 1r2 1w1=13 1w2=17 1c 0r2 0c"),
    ("G2-item", "0r1 0r2 1r1 1r2 0w1=11 1w2=22 0c 1c"),
    ("G2", "0? 1? 0i3 1i4 0c 1c"),
];

/// What a transaction read, if it committed.
type Reads = Option<Vec<String>>;

struct Bench {
    clients: Vec<Client>,
    /// With two, odd and even rows are in different groups.
    groups: u32,
}

impl Bench {
    fn sql(&self, step: &str, reads: &[String]) -> String {
        let id = step.get(1..2).map_or(0, |digit| digit.parse::<u32>().unwrap());
        let group = id % self.groups;
        let row = format!("g = {group} AND id = {id}");
        let scope = if self.groups == 1 { "g = 0" } else { "true" };
        match &step[..1] {
            "r" => format!("SELECT value FROM test WHERE {row}"),
            "w" => format!("UPDATE test SET value = {} WHERE {row}", &step[3..]),
            "+" => format!("UPDATE test SET value = {} + 1 WHERE {row}", reads.last().unwrap()),
            "?" => format!("SELECT id FROM test WHERE {scope} AND value % 3 = 0 ORDER BY id"),
            "i" => format!("INSERT INTO test VALUES ({group}, {id}, 30)"),
            "c" => "COMMIT".to_owned(),
            _ => "ROLLBACK".to_owned(),
        }
    }

    /// Returns each transaction's reads and the final rows. Unless `isolated`, every step commits at once.
    async fn run(&self, steps: &[&str], isolated: bool) -> (Vec<Reads>, String) {
        let reset = format!("DELETE FROM test; INSERT INTO test VALUES ({}, 1, 10), (0, 2, 20)", 1 % self.groups);
        rows(&self.clients[0], &reset).await;
        let turn = watch::Sender::new(0);
        let transactions = (0..self.clients.len()).map(|number| self.transaction(number, steps, isolated, &turn));
        let reads = join_all(transactions).await;
        (reads, rows(&self.clients[0], "SELECT id, value FROM test ORDER BY id").await)
    }

    async fn transaction(&self, number: usize, steps: &[&str], isolated: bool, turn: &watch::Sender<usize>) -> Reads {
        let (client, mut reads, mut outcome) = (&self.clients[number], Vec::new(), None);
        let own = steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.strip_prefix(&number.to_string())?)));
        let mut has_failed = false;
        for (count, (at, step)) in own.enumerate() {
            // The turn moves on from here, or from whoever is kept waiting by a blocked step.
            let mut turns = turn.subscribe();
            while *turns.borrow_and_update() < at {
                let waited_at = *turns.borrow();
                if tokio::time::timeout(BLOCKED_AFTER, turns.changed()).await.is_err() {
                    turn.send_modify(|turn| *turn = (*turn).max(waited_at + 1));
                }
            }
            if count == 0 && isolated {
                rows(client, "BEGIN").await;
            }
            let sql = if has_failed { "ROLLBACK".to_owned() } else { self.sql(step, &reads) };
            match try_rows(client, &sql).await {
                Ok(_) if sql == "COMMIT" => outcome = Some(reads.clone()),
                Ok(read) => reads.push(read),
                Err(code) => {
                    assert!(
                        [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED].contains(&code),
                        "{sql}"
                    );
                    has_failed = true;
                }
            }
            turn.send_modify(|turn| *turn = (*turn).max(at + 1));
        }
        outcome
    }

    async fn is_serializable(&self, schedule: &str, isolated: bool) -> bool {
        let steps: Vec<&str> = schedule.split(' ').collect();
        let observed = self.run(&steps, isolated).await;
        assert!(observed.0.iter().any(Option::is_some), "nothing committed in {schedule}");
        let mut tried = Vec::new();
        for order in [[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1], [1, 2, 0], [2, 1, 0]] {
            let committed = order.into_iter().filter(|number| observed.0[*number].is_some());
            let steps_of = |number: usize| steps.iter().filter(move |step| step.starts_with(&number.to_string()));
            let serial: Vec<&str> = committed.flat_map(steps_of).copied().collect();
            if !tried.contains(&serial) && self.run(&serial, true).await == observed {
                return true;
            }
            tried.push(serial);
        }
        false
    }
}

#[tokio::test]
async fn none_of_hermitages_anomalies_can_happen() {
    let cluster = Cluster::start(3);
    let mut bench = Bench { clients: join_all(cluster.nodes.iter().map(connect)).await, groups: 1 };
    let schema = "CREATE TABLE root (g int PRIMARY KEY);
        CREATE TABLE test (g int REFERENCES root, id int, value int, PRIMARY KEY (g, id));
        INSERT INTO root VALUES (0), (1)";
    rows(&bench.clients[0], schema).await;
    for (anomaly, schedule) in SCHEDULES {
        assert!(!bench.is_serializable(schedule, false).await, "{anomaly} goes unnoticed even without transactions");
    }
    for groups in [1, 2] {
        bench.groups = groups;
        for (anomaly, schedule) in SCHEDULES {
            assert!(bench.is_serializable(schedule, true).await, "{anomaly} happened across {groups} groups");
        }
    }
}
