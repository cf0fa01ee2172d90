//! `henge init` and `henge admin`.

mod recover;
mod report;

use crate::{Connection, err};
use clap::{Args, Subcommand, value_parser};
use henge_base::ShardId;
use henge_client::proto::admin_client::AdminClient;
use henge_client::proto::reconfigure_request::{Change, ChangeMembers, Join, Leave, Move, NewGroup, Readdress};
use henge_client::proto::{self, ClusterStatus, Config, NewMember, ReplicaKind};
use henge_client::{Client, Result, SqlState};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{Write, stdout};
use std::time::{Duration, Instant};

/// How long `init` waits for nodes that are still starting.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The members that are not full replicas.
#[derive(Args, Default)]
pub struct Kinds {
    /// Nodes that vote and keep the log, but hold no rows
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    witness: Vec<String>,
    /// Nodes that serve snapshot reads, and do not vote
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    read_only: Vec<String>,
}

impl Kinds {
    /// A witness or read-only node may be among `nodes` or not.
    fn members(&self, nodes: &[String]) -> Vec<NewMember> {
        let full = nodes.iter().filter(|node| !self.witness.contains(node) && !self.read_only.contains(node));
        let members = (full.map(|node| (node, ReplicaKind::Full)))
            .chain(self.witness.iter().map(|node| (node, ReplicaKind::Witness)))
            .chain(self.read_only.iter().map(|node| (node, ReplicaKind::ReadOnly)));
        members.map(|(address, kind)| NewMember { address: address.clone(), kind: kind.into() }).collect()
    }
}

#[derive(Args)]
pub struct Init {
    /// The addresses at which the nodes reach each other: 1, 3 or 5 of them
    #[arg(long, required = true, value_name = "ADDR", value_delimiter = ',')]
    nodes: Vec<String>,
    /// The number of shards, which is fixed for good
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=i64::from(ShardId::DATA_COUNT_MAX)))]
    shards: u32,
    #[command(flatten)]
    kinds: Kinds,
    /// Use TLS, with ca.crt, admin.crt and admin.key in this directory
    #[arg(long, env = "HENGE_CERTS", value_name = "DIR")]
    certs: Option<std::path::PathBuf>,
}

impl Init {
    pub fn of(nodes: Vec<String>) -> Self {
        Self { nodes, shards: 64, kinds: Kinds::default(), certs: None }
    }

    pub async fn run(self) -> Result<()> {
        let config = self.create_cluster().await?;
        let nodes = config.groups.values().map(|group| group.members.len()).sum::<usize>();
        println!("The cluster is ready. Nodes: {nodes}. Shards: {}.", config.shards.len());
        Ok(())
    }

    pub async fn create_cluster(&self) -> Result<Config> {
        let members = self.kinds.members(&self.nodes);
        let deadline = Instant::now() + START_TIMEOUT;
        let mut clients = Vec::new();
        for member in &members {
            clients.push(self.wait_for_node(&member.address, deadline).await?);
        }
        let request = proto::InitRequest { members: members.clone(), shard_count: self.shards };
        let config = clients[0].call(request, async |channel, call| AdminClient::new(channel).init(call).await).await?;
        // The first node serves queries now. The others may be a moment behind.
        let deadline = Instant::now() + START_TIMEOUT;
        for (client, _) in clients.iter().zip(&members).filter(|(_, member)| member.kind() == ReplicaKind::Full) {
            while let Err(error) = client.session().await {
                if Instant::now() > deadline {
                    return Err(error);
                }
                tokio::time::sleep(POLL_INTERVAL / 4).await;
            }
        }
        Ok(config)
    }

    async fn wait_for_node(&self, address: &str, deadline: Instant) -> Result<Client> {
        let (user, database) = ("henge".into(), "henge".into());
        let connection = Connection { host: vec![address.into()], user, database, certs: self.certs.clone() };
        loop {
            match connection.connect().await {
                Err(error) if error.code == SqlState::UNABLE_TO_CONNECT && Instant::now() < deadline => {
                    tokio::time::sleep(POLL_INTERVAL / 4).await;
                }
                outcome => return outcome,
            }
        }
    }
}

#[derive(Args)]
pub struct Admin {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
struct Wait {
    /// Show progress, and return once the data has moved
    #[arg(long)]
    wait: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show nodes, sites, rosters, lag, shard sizes and moves under way
    Status {
        #[command(flatten)]
        wait: Wait,
    },
    /// Show the latest configuration, or a past one
    Config {
        #[arg(value_name = "N")]
        num: Option<u64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Adopt started, empty nodes as a new replica group, and rebalance
    Join {
        gid: u32,
        #[arg(required = true, value_name = "ADDR", value_delimiter = ',')]
        nodes: Vec<String>,
        #[command(flatten)]
        kinds: Kinds,
        #[command(flatten)]
        wait: Wait,
    },
    /// Move all shards off replica groups, so that their nodes can be stopped
    Leave {
        #[arg(required = true, value_name = "GID", value_delimiter = ',')]
        gids: Vec<u32>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Assign one shard to a replica group, without rebalancing
    Move {
        shard: u32,
        gid: u32,
        #[command(flatten)]
        wait: Wait,
    },
    /// Add started, empty nodes to a replica group
    Add {
        gid: u32,
        #[arg(value_name = "ADDR", value_delimiter = ',', required_unless_present_any = ["witness", "read_only"])]
        nodes: Vec<String>,
        #[command(flatten)]
        kinds: Kinds,
        #[command(flatten)]
        wait: Wait,
    },
    /// Remove nodes from a replica group
    Remove {
        gid: u32,
        #[arg(required = true, value_name = "ADDR", value_delimiter = ',')]
        nodes: Vec<String>,
        /// Go on even if the group will then survive fewer failures
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Replace a node with a started, empty one of the same kind, which may have the same address
    Replace {
        gid: u32,
        old: String,
        new: String,
        /// Go on even if the group will then no longer survive the loss of a site
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Tell the cluster of nodes that now run at other addresses. Name all that have moved at once
    Readdress {
        #[arg(required = true, value_name = "OLD=NEW", value_delimiter = ',', value_parser = parse_move)]
        moves: Vec<(String, String)>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Make the survivors of a replica group that has lost its majority its only members. --host names one of them
    Recover {
        gid: u32,
        /// Do it. Without this, the command only says what may be lost
        #[arg(long)]
        accept_data_loss: bool,
    },
    /// Compare replicas with each other, and indexes with their tables
    Verify,
}

fn parse_move(text: &str) -> Result<(String, String), String> {
    let addresses = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    addresses.map(|(old, new)| (old.into(), new.into())).ok_or_else(|| "write the two addresses as OLD=NEW".to_owned())
}

impl Admin {
    pub async fn run(self) -> Result<()> {
        if matches!(self.action, Action::Recover { .. }) && self.connection.host.len() > 1 {
            return Err(err!(
                INVALID_PARAMETER_VALUE,
                "name one survivor with --host, since its history is the one kept"
            ));
        }
        let client = self.connection.connect().await?;
        let (change, Wait { wait }) = match self.action {
            Action::Status { wait: Wait { wait } } => {
                if wait {
                    wait_until_settled(&client, 0).await?;
                }
                return Ok(report::status(&status(&client).await?, &mut stdout())?);
            }
            Action::Config { num, json: true } => {
                return Ok(writeln!(stdout(), "{}", report::config_json(&config(&client, num).await?))?);
            }
            Action::Config { num, json: false } => {
                return Ok(report::config(&config(&client, num).await?, &mut stdout())?);
            }
            Action::Verify => return verify(&client).await,
            Action::Recover { gid, accept_data_loss } => return recover::run(&client, gid, accept_data_loss).await,
            Action::Readdress { moves, wait } => {
                let change = Readdress { addresses: moves.iter().cloned().collect() };
                if change.addresses.len() < moves.len() {
                    return Err(err!(INVALID_PARAMETER_VALUE, "an old address is listed twice"));
                }
                (Change::Readdress(change), wait)
            }
            Action::Join { gid, nodes, kinds, wait } => (join([(gid, nodes)], &kinds), wait),
            Action::Leave { gids, wait } => (Change::Leave(Leave { gids }), wait),
            Action::Move { shard, gid, wait } => (Change::Move(Move { shard, gid }), wait),
            Action::Add { gid, nodes, kinds, wait } => (
                Change::Members(ChangeMembers { gid, add: kinds.members(&nodes), remove: Vec::new(), force: false }),
                wait,
            ),
            Action::Remove { gid, nodes, force, wait } => {
                (Change::Members(ChangeMembers { gid, add: Vec::new(), remove: nodes, force }), wait)
            }
            Action::Replace { gid, old, new, force, wait } => {
                let members = config(&client, None).await?.groups.into_values().flat_map(|group| group.members);
                let kind = members.filter(|member| member.address == old).map(|member| member.kind).next();
                let add = vec![NewMember { address: new, kind: kind.unwrap_or_default() }];
                (Change::Members(ChangeMembers { gid, add, remove: vec![old], force }), wait)
            }
        };
        let made = reconfigure(&client, change).await?;
        let before = config(&client, Some(made.num - 1)).await?;
        let moved = made.shards.iter().zip(&before.shards).filter(|(now, before)| now != before).count();
        println!("Made configuration {}. Shards to move: {moved}.", made.num);
        if wait {
            wait_until_settled(&client, made.num).await?;
            println!("The data has moved.");
        }
        Ok(())
    }
}

pub fn join(groups: impl IntoIterator<Item = (u32, Vec<String>)>, kinds: &Kinds) -> Change {
    let groups = groups.into_iter().map(|(gid, nodes)| (gid, NewGroup { members: kinds.members(&nodes) }));
    Change::Join(Join { groups: groups.collect() })
}

pub async fn reconfigure(client: &Client, change: Change) -> Result<Config> {
    let request =
        proto::ReconfigureRequest { request_id: rand::random::<[u8; 16]>().to_vec().into(), change: Some(change) };
    client.call(request, async |channel, call| AdminClient::new(channel).reconfigure(call).await).await
}

async fn config(client: &Client, num: Option<u64>) -> Result<Config> {
    client
        .call(proto::GetConfigRequest { num }, async |channel, call| AdminClient::new(channel).get_config(call).await)
        .await
}

pub async fn status(client: &Client) -> Result<ClusterStatus> {
    client
        .call(proto::GetStatusRequest {}, async |channel, call| AdminClient::new(channel).get_status(call).await)
        .await
}

async fn verify(client: &Client) -> Result<()> {
    let request = proto::VerifyRequest { database: client.options().database.clone() };
    let problems =
        client.call(request, async |channel, call| AdminClient::new(channel).verify(call).await).await?.problems;
    if problems.is_empty() {
        println!("The replicas agree, and the indexes match their tables.");
        return Ok(());
    }
    writeln!(stdout(), "{}", problems.join("\n"))?;
    Err(err!(DATA_CORRUPTED, "problems found: {}", problems.len())
        .with_hint("replace a node that differs, and rebuild an index that does"))
}

/// Returns once configuration `num` or a later one has no shard left to move and no node catching up.
pub async fn wait_until_settled(client: &Client, num: u64) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} shards moved{msg}").expect("a valid template");
    let bar = ProgressBar::new(0).with_style(style);
    let (mut last_answer, mut last_report) = (Instant::now(), String::new());
    loop {
        match status(client).await {
            Ok(status) => {
                last_answer = Instant::now();
                let moving = status.shards_moving.len() as u64;
                let behind =
                    status.nodes.iter().filter(|node| node.state() == "behind" || !node.moves.is_empty()).count();
                if moving == 0
                    && behind == 0
                    && status.groups_changing.is_empty()
                    && status.config.is_some_and(|config| config.num >= num)
                {
                    return Ok(());
                }
                let total = bar.length().unwrap_or(0).max(moving);
                bar.set_length(total);
                bar.set_position(total - moving);
                let is_up = |gid| status.nodes.iter().any(|node| node.gid == gid && node.holds_lease);
                bar.set_message(match status.nodes.iter().find(|node| !is_up(node.gid)) {
                    Some(node) => format!("; waiting for replica group {}, which is not serving", node.gid),
                    None if moving == 0 => "; nodes are catching up".to_owned(),
                    None => String::new(),
                });
                let report = format!("{}/{total} shards moved{}", bar.position(), bar.message());
                if bar.is_hidden() && report != last_report {
                    eprintln!("{report}");
                }
                last_report = report;
            }
            Err(error) if last_answer.elapsed() > START_TIMEOUT => {
                return Err(
                    error.with_hint("the move goes on; follow it with `henge admin status --wait` at another node")
                );
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
