//! `henge demo`: a three-site cluster of real processes on this machine, with sample data.

mod nodes;

use crate::admin::{self, Init, Kinds};
use crate::shell::{Shell, print_table};
use crate::{Succeeded, err, file_error, parse_duration, stop_signal};
use clap::{Args, value_parser};
use henge_client::{Client, Result, SqlState};
use nodes::{Nodes, SITES};
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub struct Demo {
    /// Keep the cluster in this directory, and resume it next time. Without it, nothing is kept
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The number of replica groups, each with a node at every site [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10))]
    groups: Option<u16>,
    /// Put this round trip between the sites, such as 50ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    rtt: Option<Duration>,
}

impl Demo {
    pub async fn run(self) -> Result<Succeeded> {
        let is_interactive = io::stdin().is_terminal();
        let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        // At a terminal, Ctrl-C belongs to the shell.
        let mut interrupt = signal(SignalKind::interrupt())?;
        let nodes = Arc::new(Nodes::start(self.data, self.groups, self.rtt)?);
        let (shell_started, mut has_shell) = tokio::sync::watch::channel(false);
        let stopper = nodes.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = hang_up.recv() => {}
                () = async { while interrupt.recv().await.is_some() && *has_shell.borrow_and_update() {} } => {}
            }
            stopper.stop();
            henge_server::exit(0);
        });

        let outcome = async {
            let client =
                tokio::select! { client = prepare(&nodes) => client?, error = nodes.failed() => return Err(error) };
            announce(&nodes, self.rtt)?;
            if is_interactive {
                println!(
                    "Try \\d photo, or: SELECT handle, count(*) FROM member JOIN photo USING (member_id) GROUP BY 1;\n"
                );
                shell_started.send_replace(true);
                return Shell::connect(client).await?.interact().await;
            }
            println!("Ready. It runs until it is interrupted.");
            if io::stdin().lock().fill_buf().is_ok_and(|input| !input.is_empty()) {
                return Shell::connect(client).await?.run_text(io::read_to_string(io::stdin())?).await;
            }
            stop_signal()?.await;
            Ok(true)
        };
        let outcome = outcome.await;
        nodes.stop();
        outcome
    }
}

/// Forms the cluster and loads the sample, or as much of that as an earlier run left undone.
async fn prepare(nodes: &Nodes) -> Result<Client> {
    let groups: Vec<Vec<String>> =
        nodes.all().chunks(SITES.len()).map(|group| group.iter().map(|node| node.peer_address()).collect()).collect();
    let client = nodes.connect().await?;
    if client.session().await.is_err_and(|error| error.code == SqlState::CANNOT_CONNECT_NOW) && !nodes.is_formed() {
        Init::of(groups[0].clone()).create_cluster().await?;
    }
    let has_sample: bool = client.query("SELECT to_regclass('member') IS NOT NULL", &[]).await?.scalar()?;
    if nodes.is_formed() {
        return Ok(client);
    }
    if groups.len() > 1 && admin::status(&client).await?.nodes.len() == SITES.len() {
        let config = admin::reconfigure(&client, admin::join((1..).zip(groups).skip(1), &Kinds::default())).await?;
        admin::wait_until_settled(&client, config.num).await?;
    }
    let mut shell = Shell::connect(client.clone()).await?;
    shell.is_quiet = true;
    if !has_sample && !shell.run_text(include_str!("photos.sql").into()).await? {
        return Err(err!(INTERNAL_ERROR, "the sample application could not be loaded"));
    }
    let marker = nodes.formed_marker();
    std::fs::write(&marker, "").map_err(|error| file_error("write", &marker, error))?;
    Ok(client)
}

fn announce(nodes: &Nodes, round_trip: Option<Duration>) -> io::Result<()> {
    let apart = round_trip.map(|time| format!(", {time:?} apart")).unwrap_or_default();
    println!("Henge is running at three sites{apart}, with data and logs in {}.\n", nodes.directory().display());
    let rows = nodes.all().iter().zip(nodes.process_ids()).map(|(node, process)| {
        [
            node.site.clone(),
            node.group.to_string(),
            process.to_string(),
            format!("127.0.0.1:{}", node.port),
            format!("postgresql://henge@127.0.0.1:{}/henge", node.postgres_port),
            format!("http://127.0.0.1:{}", node.http_port),
        ]
    });
    print_table(&mut io::stdout(), ["site", "group", "pid", "--host", "PostgreSQL", "status page"], rows)
}
