//! Counts, in simulated time, the round trips between sites that everyday transactions take.

use crate::run::{CALM, Run, simulate};
use crate::world::{Climate, sleep};
use henge_shard::ReplicaKind::Full;
use henge_sql::{Placement, RequestId};
use std::sync::Arc;
use std::time::Duration;

const DISTANT: Climate = Climate { latency_ms: 50, ..CALM };
/// A frame takes 50 to 75 ms, and a record waits for the slower of two peers.
const ROUND_TRIP_MS: f64 = 132.0;
const TRIES: usize = 9;

/// Machine 0 is the home. The client is at `HERE`.
const HERE: usize = 1;
const ELSEWHERE: usize = 2;

const SCHEMA: &str = "
    CREATE TABLE plan (id int PRIMARY KEY, price int);
    CREATE TABLE tenant (id int PRIMARY KEY, email text UNIQUE, balance int) ENTITY GROUP ROOT;
    CREATE TABLE note (tenant_id int, id int, PRIMARY KEY (tenant_id, id)) ENTITY GROUP KEY (tenant_id) REFERENCES tenant;
    CREATE TABLE event (id serial PRIMARY KEY, tenant_id int REFERENCES tenant, kind int);
    CREATE INDEX ON event (kind);
    INSERT INTO plan VALUES (1, 10)";

/// Each with its round trips. `$own` is a tenant that is led here, `$far` one that is led elsewhere, and `$new` is unused.
const TRANSACTIONS: &[(&str, u32)] = &[
    ("UPDATE tenant SET balance = balance + 1 WHERE id = $own", 1),
    ("BEGIN; UPDATE tenant SET balance = 0 WHERE id = $own; INSERT INTO note VALUES ($own, $new); COMMIT", 1),
    ("BEGIN; SELECT price FROM plan WHERE id = 1; UPDATE tenant SET balance = 1 WHERE id = $own; COMMIT", 2),
    ("BEGIN; SELECT max(price) FROM plan; UPDATE tenant SET balance = 2 WHERE id = $own; COMMIT", 2),
    ("INSERT INTO tenant VALUES ($new, 'mail $new', 0)", 2),
    ("INSERT INTO event (tenant_id, kind) VALUES ($own, $new)", 2),
    ("UPDATE tenant SET balance = balance + 1 WHERE id = $far", 2),
    (
        "BEGIN; SELECT * FROM tenant WHERE id = $far; UPDATE tenant SET balance = 3 WHERE id = $far;
         INSERT INTO note VALUES ($far, 1); INSERT INTO note VALUES ($far, 2); INSERT INTO note VALUES ($far, 3); COMMIT",
        3,
    ),
    (
        "BEGIN; UPDATE tenant SET balance = balance - 1 WHERE id = $own;
         UPDATE tenant SET balance = balance + 1 WHERE id = $far; COMMIT",
        3,
    ),
];

struct Tenants {
    run: Arc<Run>,
    last_id: usize,
}

impl Tenants {
    /// A new group goes to its first writer's site. Returns the ids before the first.
    async fn create_at(&mut self, machine: usize) -> usize {
        let before = self.last_id;
        self.last_id += TRIES;
        let insert = format!(
            "INSERT INTO tenant (id, balance) SELECT n, 0 FROM generate_series({before} + 1, {}) n",
            self.last_id
        );
        self.run.sql(machine, insert, None).await.unwrap().unwrap();
        before
    }

    /// The median. Each transaction comes straight after the last.
    async fn round_trips(&mut self, transaction: &str, has_request_id: bool) -> f64 {
        let (own, far) = (self.create_at(HERE).await, self.create_at(ELSEWHERE).await);
        sleep(1000).await;
        let (world, mut times) = (&self.run.world, Vec::new());
        for round in 1..=TRIES {
            self.last_id += 1;
            let ids = [("$own", own + round), ("$far", far + round), ("$new", self.last_id)];
            let text = ids.iter().fold(transaction.to_owned(), |text, (name, id)| text.replace(name, &id.to_string()));
            let placement = Placement::near(&world.db(HERE).unwrap());
            let request = RequestId { id: (self.last_id as u128).to_be_bytes(), placement, age: Duration::ZERO };

            let began = world.now();
            self.run.sql(HERE, text, has_request_id.then_some(request)).await.unwrap().unwrap();
            times.push(world.now() - began);
        }
        times.sort();
        times[TRIES / 2].as_millis() as f64 / ROUND_TRIP_MS
    }
}

#[test]
fn everyday_transactions_take_few_round_trips() {
    let script = async |run: Arc<Run>| {
        run.init(&[Full; 3], 4).await;
        run.settle().await.unwrap();
        run.sql(0, SCHEMA.into(), None).await.unwrap().unwrap();
        let (mut tenants, mut slow) = (Tenants { run, last_id: 0 }, Vec::new());
        for (transaction, expected) in TRANSACTIONS {
            // A request with an id is a transaction of its own.
            let with_ids = [false, true].into_iter().filter(|has_id| !has_id || !transaction.starts_with("BEGIN"));
            for has_request_id in with_ids {
                let taken = tenants.round_trips(transaction, has_request_id).await;
                println!("{taken:.1} {has_request_id} {transaction}");
                slow.extend((taken.round() as u32 > *expected).then_some((transaction, has_request_id, taken)));
            }
        }
        assert!(slow.is_empty(), "{slow:#?}");
    };
    simulate(0, DISTANT, script).unwrap();
}

#[test]
fn sequences_rise_across_quiet_nodes_and_setval_holds_everywhere_at_once() {
    let script = async |run: Arc<Run>| {
        run.init(&[Full; 3], 4).await;
        let value = async |machine, call: &str| {
            let rows = run.sql(machine, format!("SELECT {call}"), None).await.unwrap().unwrap();
            rows[0].parse::<i64>().unwrap()
        };
        run.sql(0, "CREATE SEQUENCE ids".into(), None).await.unwrap().unwrap();

        let mut values = Vec::new();
        for machine in [1, 1, 1, 1, 2, 2, 2, 2, 1, 0, 2, 1, 1, 1, 1] {
            values.push(value(machine, "nextval('ids')").await);
            sleep(1000).await;
        }
        assert!(values.is_sorted_by(|left, right| left < right), "{values:?}");

        for second_group in [None, Some(2)] {
            let far = if let Some(gid) = second_group { run.join(gid).await.groups[&gid].len() } else { HERE };
            run.settle().await.unwrap();
            for _ in 0..6 {
                value(far, "nextval('ids')").await;
            }
            let set = value(ELSEWHERE, "setval('ids', nextval('ids') + 100000)").await;
            assert_eq!(value(far, "nextval('ids')").await, set + 1);
        }
    };
    simulate(0, DISTANT, script).unwrap();
}
