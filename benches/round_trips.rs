//! Times everyday transactions between distant sites, and prints them as round trips. `benches/run round-trips` runs it.
//!
//! The client sits at the second node's site. An own tenant is led there, and a far one at the third. The peer's client
//! sits at a standby's site, and so is a round trip from the primary. Each statement of a block is sent by itself.

use henge::client::Client;
use std::error::Error;
use std::time::{Duration, Instant};
use tokio_postgres::NoTls;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TRIES: usize = 7;
/// Lets the work that follows an answer end, so that each row of the table starts on a quiet cluster.
const PAUSE: Duration = Duration::from_secs(1);

const SCHEMA: &str = "
    CREATE TABLE plan (id int PRIMARY KEY, price int);
    CREATE TABLE tenant (id int PRIMARY KEY, email text UNIQUE, balance int);
    CREATE TABLE note (tenant_id int REFERENCES tenant, id int, PRIMARY KEY (tenant_id, id));
    CREATE TABLE event (id serial PRIMARY KEY, tenant_id int REFERENCES tenant, kind int);
    CREATE INDEX ON event (kind);
    INSERT INTO plan VALUES (1, 10)";

/// `$own` and `$far` are tenants, and `$new` is an unused number. More than one statement makes a block.
const TRANSACTIONS: &[(&str, &[&str])] = &[
    ("one statement in an own group", &["UPDATE tenant SET balance = balance + 1 WHERE id = $own"]),
    (
        "a block in an own group",
        &["UPDATE tenant SET balance = 0 WHERE id = $own", "INSERT INTO note VALUES ($own, 1)"],
    ),
    (
        "the same, after reading a shared table",
        &["SELECT price FROM plan WHERE id = 1", "UPDATE tenant SET balance = 1 WHERE id = $own"],
    ),
    ("a new root row with a unique email", &["INSERT INTO tenant VALUES ($new, 'mail $new', 0)"]),
    ("a serial id, a foreign key and an index", &["INSERT INTO event (tenant_id, kind) VALUES ($own, $new)"]),
    ("one statement in a group led elsewhere", &["UPDATE tenant SET balance = balance + 1 WHERE id = $far"]),
    (
        "a read, an update and three inserts there",
        &[
            "SELECT * FROM tenant WHERE id = $far",
            "UPDATE tenant SET balance = 3 WHERE id = $far",
            "INSERT INTO note VALUES ($far, 1)",
            "INSERT INTO note VALUES ($far, 2)",
            "INSERT INTO note VALUES ($far, 3)",
        ],
    ),
    (
        "a transfer to a group led elsewhere",
        &[
            "UPDATE tenant SET balance = balance - 1 WHERE id = $own",
            "UPDATE tenant SET balance = balance + 1 WHERE id = $far",
        ],
    ),
];

enum Connection {
    Postgres(tokio_postgres::Client),
    Grpc(Client),
}

impl Connection {
    async fn postgres(url: &str) -> Result<Self> {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        Ok(Self::Postgres(client))
    }

    async fn run(&self, statements: &[String]) -> Result<()> {
        match (self, statements) {
            (Self::Postgres(client), [statement]) => client.batch_execute(statement).await?,
            (Self::Postgres(client), _) => {
                for statement in ["BEGIN"].into_iter().chain(statements.iter().map(String::as_str)).chain(["COMMIT"]) {
                    client.batch_execute(statement).await?;
                }
            }
            (Self::Grpc(client), [statement]) => drop(client.execute(statement, &[]).await?),
            (Self::Grpc(client), _) => {
                let work = client.transaction(async |session| {
                    for statement in statements {
                        session.execute(statement, &[]).await?;
                    }
                    Ok(())
                });
                work.await?;
            }
        }
        Ok(())
    }
}

/// One column of the table.
struct Subject<'a> {
    client: Connection,
    here: &'a Connection,
    elsewhere: &'a Connection,
}

/// A new group is led at its first writer's site. Returns the first of the new ids.
async fn create_tenants(site: &Connection, next_id: &mut usize) -> Result<usize> {
    let first = *next_id;
    *next_id += TRIES;
    let ids = format!("generate_series({first}, {next_id} - 1)");
    site.run(&[format!("INSERT INTO tenant (id, balance) SELECT n, 0 FROM {ids} n")]).await?;
    Ok(first)
}

/// The median time of transactions that follow each other at once.
async fn time(subject: &Subject<'_>, statements: &[&str], next_id: &mut usize) -> Result<Duration> {
    let own = create_tenants(subject.here, next_id).await?;
    let far = create_tenants(subject.elsewhere, next_id).await?;
    tokio::time::sleep(PAUSE).await;

    let mut times = Vec::new();
    for round in 0..TRIES {
        let ids = [("$own", own + round), ("$far", far + round), ("$new", *next_id)];
        *next_id += 1;
        let fill =
            |text: &&str| ids.iter().fold(text.to_string(), |text, (name, id)| text.replace(name, &id.to_string()));
        let statements: Vec<_> = statements.iter().map(fill).collect();
        let start = Instant::now();
        subject.client.run(&statements).await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[TRIES / 2])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let [milliseconds, first_url, here_url, elsewhere_url, here_address, peer_url] = &arguments[..] else {
        eprintln!("this needs running clusters: use `benches/run round-trips`");
        return Ok(());
    };
    let round_trip = Duration::from_millis(milliseconds.parse()?);

    let here = Connection::postgres(here_url).await?;
    let elsewhere = Connection::postgres(elsewhere_url).await?;
    let peer = Connection::postgres(peer_url).await?;
    Connection::postgres(first_url).await?.run(&[SCHEMA.into()]).await?;
    peer.run(&[SCHEMA.into()]).await?;
    let subjects = [
        Subject { client: Connection::postgres(here_url).await?, here: &here, elsewhere: &elsewhere },
        Subject {
            client: Connection::Grpc(Client::connect([here_address]).await?),
            here: &here,
            elsewhere: &elsewhere,
        },
        Subject { client: Connection::postgres(peer_url).await?, here: &peer, elsewhere: &peer },
    ];

    println!("{:44} {:>15} {:>12} {:>6}", "round trips", "PostgreSQL port", "Rust client", "peer");
    let mut next_id = 1;
    for (name, statements) in TRANSACTIONS {
        let mut counts = [0.0; 3];
        for (count, subject) in counts.iter_mut().zip(&subjects) {
            *count = time(subject, statements, &mut next_id).await?.div_duration_f64(round_trip);
        }
        println!("{name:44} {:15.1} {:12.1} {:6.1}", counts[0], counts[1], counts[2]);
    }
    Ok(())
}
