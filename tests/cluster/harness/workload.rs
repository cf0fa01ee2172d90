//! Clients that keep a cluster busy: increments and current reads of counters, and transfers between
//! accounts whose total every reader must see unchanged.

use super::history::{self, Event, Seen};
use super::{Cluster, eventually};
use henge::client::{Client, Error, Options, Result, SqlState};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

const COUNTERS: i32 = 4;
const ACCOUNTS: i32 = 10;
const TOTAL: i64 = 1000;
/// Leaves the nodes some of the machine.
const PAUSE: Duration = Duration::from_millis(10);

pub const SCHEMA: &str = "
    CREATE TABLE counter (id int PRIMARY KEY, value bigint NOT NULL) ENTITY GROUP ROOT;
    CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL) ENTITY GROUP ROOT;
    CREATE GLOBAL INDEX account_by_balance ON account (balance);
    INSERT INTO counter SELECT id, 0 FROM generate_series(0, 3) AS id;
    INSERT INTO account SELECT id, 100 FROM generate_series(0, 9) AS id";

#[derive(Default)]
pub struct Record {
    pub events: Vec<Event>,
    pub transfers: usize,
    pub totals: Vec<i64>,
    /// Those that reached the application, after the client's own retries.
    pub errors: Vec<Error>,
}

impl Record {
    /// Fails the test unless the history is that of a correct database.
    #[track_caller]
    pub fn check(self) -> Self {
        history::check(&self.events).unwrap();
        assert!(
            self.totals.iter().all(|total| *total == TOTAL),
            "a reader saw money appear or vanish: {:?}",
            self.totals
        );
        assert_eq!(self.errors.iter().find(|error| !is_outage(error)), None);
        self
    }
}

fn is_outage(error: &Error) -> bool {
    ["08", "40", "57"].iter().any(|class| error.code.as_str().starts_with(class))
}

#[derive(Default)]
struct Shared {
    record: Mutex<Record>,
    is_stopping: AtomicBool,
}

pub struct Workload {
    runtime: Runtime,
    shared: Arc<Shared>,
    tasks: Vec<JoinHandle<()>>,
    client: Client,
}

impl Workload {
    pub fn start(cluster: &Cluster) -> Self {
        Self::start_at(cluster, 0..cluster.nodes.len())
    }

    /// Makes the tables, and starts clients at each of these nodes. They fail over among them.
    pub fn start_at(cluster: &Cluster, nodes: std::ops::Range<usize>) -> Self {
        cluster.nodes[0].sql(SCHEMA);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (shared, mut tasks) = (Arc::<Shared>::default(), Vec::new());
        let mut addresses = cluster.addresses()[nodes].to_vec();
        let connect = |addresses: &[String], retry_timeout| {
            let options = Options { addresses: addresses.to_vec(), retry_timeout, ..Options::default() };
            runtime.block_on(Client::connect_with(options)).unwrap()
        };
        let patient = Options::default().retry_timeout;
        for _ in 0..addresses.len() {
            tasks.push(runtime.spawn(repeat(connect(&addresses, patient), shared.clone(), Action::Increment)));
            // A reader stays with its node, so that a node that was cut off or paused is asked too.
            tasks.push(runtime.spawn(repeat(connect(&addresses[..1], Duration::ZERO), shared.clone(), Action::Read)));
            addresses.rotate_left(1);
        }
        for action in [Action::Transfer, Action::Transfer, Action::Audit] {
            tasks.push(runtime.spawn(repeat(connect(&addresses, patient), shared.clone(), action)));
            addresses.rotate_left(1);
        }
        Self { client: connect(&addresses, patient), runtime, shared, tasks }
    }

    /// Waits until more of every kind of work has succeeded.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let counts = || {
            let record = self.shared.record.lock();
            let increments = record.events.iter().filter(|event| matches!(event.seen, Seen::Incremented(_))).count();
            [increments / 5, (record.events.len() - increments) / 5, record.transfers, record.totals.len()]
        };
        let before = counts();
        eventually("the workload makes progress", || {
            counts().iter().zip(before).all(|(now, before)| *now > before + 1)
        });
    }

    /// Stops the clients, and reads everything once more.
    pub fn finish(self) -> Record {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        self.runtime.block_on(async {
            for task in self.tasks {
                task.await.unwrap();
            }
            for counter in 0..COUNTERS {
                let event = read(&self.client, counter).await.unwrap();
                self.shared.record.lock().events.push(event);
            }
            act(&self.client, &self.shared, Action::Audit).await.unwrap();
        });
        std::mem::take(&mut self.shared.record.lock())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Increment,
    Read,
    Transfer,
    Audit,
}

async fn repeat(client: Client, shared: Arc<Shared>, action: Action) {
    while !shared.is_stopping.load(Ordering::Relaxed) {
        match act(&client, &shared, action).await {
            // A reader's node may be down on purpose.
            Err(error) if action == Action::Read && is_outage(&error) => {}
            Err(error) => shared.record.lock().errors.push(error),
            Ok(()) => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn act(client: &Client, shared: &Shared, action: Action) -> Result<()> {
    let counter = rand::random_range(0..COUNTERS);
    match action {
        Action::Increment => {
            let began = Instant::now();
            let outcome = client
                .query("UPDATE counter SET value = value + 1 WHERE id = $1 RETURNING value", &[counter.into()])
                .await;
            let seen = match &outcome {
                Ok(rows) => Some(Seen::Incremented(rows.scalar()?)),
                Err(error) => (error.code == SqlState::STATEMENT_COMPLETION_UNKNOWN).then_some(Seen::Unknown),
            };
            shared.record.lock().events.extend(seen.map(|seen| Event { counter, began, ended: Instant::now(), seen }));
            outcome?;
        }
        Action::Read => {
            let event = read(client, counter).await?;
            shared.record.lock().events.push(event);
        }
        Action::Transfer => {
            let [from, to, amount] = [(); 3].map(|()| rand::random_range(0..ACCOUNTS));
            let transfer = client.transaction(async move |txn| {
                txn.execute("UPDATE account SET balance = balance - $1 WHERE id = $2", &[amount.into(), from.into()])
                    .await?;
                txn.execute("UPDATE account SET balance = balance + $1 WHERE id = $2", &[amount.into(), to.into()])
                    .await
            });
            transfer.await?;
            shared.record.lock().transfers += 1;
        }
        Action::Audit => {
            let total = client.query("SELECT sum(balance) FROM account", &[]).await?.scalar()?;
            shared.record.lock().totals.push(total);
        }
    }
    Ok(())
}

pub async fn read(client: &Client, counter: i32) -> Result<Event> {
    let began = Instant::now();
    let value = client.query("SELECT value FROM counter WHERE id = $1", &[counter.into()]).await?.scalar()?;
    Ok(Event { counter, began, ended: Instant::now(), seen: Seen::Read(value) })
}

#[test]
#[should_panic(expected = "appear or vanish")]
fn a_wrong_total_fails_the_check() {
    Record { totals: vec![TOTAL, TOTAL - 1], ..Record::default() }.check();
}
