//! A running node: its three ports, and the wiring between them and the layers below.
//!
//! `--listen` carries gRPC and the peer transport, `--pg-listen` the PostgreSQL protocol, and
//! `--http-listen` health, metrics and the status page.

mod access;
mod backup;
mod env;
pub mod grpc;
mod http;
mod listen;
mod login;
pub mod peer;
mod postgres;
mod private;
mod reading;
mod scratch;
mod system_tables;
pub mod tls;
mod verify;
mod web_pages;

pub use backup::SCHEMA_CHANGES;
pub use private::create_files_privately;

use access::Gate;
use futures::future::LocalBoxFuture;
use henge_base::{Result, err};
use henge_shard::{Node, NodeOptions};
use henge_sql::{Engine, EngineOptions};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tls::NodeTls;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use web_pages::OwnNames;

/// How long a stopping node lets its clients finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ServerOptions {
    pub data: PathBuf,
    pub listen: String,
    pub postgres_listen: String,
    pub http_listen: String,
    /// More names that the HTTP port answers to without TLS.
    pub http_hosts: Vec<String>,
    /// Turns on TLS and authentication.
    pub certificates: Option<PathBuf>,
    /// Allows listening beyond loopback without them.
    pub insecure: bool,
    /// The time from one background verification to the next. Zero means never.
    pub verify_every: Duration,
    pub node: NodeOptions,
    pub engine: EngineOptions,
}

/// What the ports share.
struct Server {
    node: Node,
    /// Empty until the node belongs to a cluster.
    engine: watch::Receiver<Option<Engine>>,
    gate: Gate,
    /// `None` with TLS, where the certificate limits the names and every caller has to log in.
    own_names: Option<OwnNames>,
    stopping: CancellationToken,
}

impl Server {
    fn engine(&self) -> Result<Engine> {
        if self.stopping.is_cancelled() {
            return Err(err!(ADMIN_SHUTDOWN, "this node is shutting down").with_hint("connect to another node"));
        }
        self.engine.borrow().clone().ok_or_else(|| {
            err!(CANNOT_CONNECT_NOW, "this node is not part of a cluster yet")
                .with_hint("run `henge init`, or add the node with `henge admin`")
        })
    }

    /// Fails, with the reason, unless this node serves its own replica group's rows.
    fn check_serving(&self) -> Result<()> {
        self.engine()?;
        if self.node.is_ready() {
            return Ok(());
        }
        let reason = self.node.complaint().map_or_else(String::new, |complaint| format!(": {complaint}"));
        Err(err!(CANNOT_CONNECT_NOW, "this node cannot serve current reads or writes now{reason}"))
    }

    fn check_ready(&self) -> Result<()> {
        self.check_serving()?;
        match self.node.reaches_system_shard() {
            true => Ok(()),
            false => {
                Err(err!(CANNOT_CONNECT_NOW, "the system shard's replica group is down, so sequences give no values"))
            }
        }
    }

    fn is_ready(&self) -> bool {
        self.check_ready().is_ok()
    }
}

/// Serves until `stop` resolves, or until the node fails, which is the error.
///
/// The future is boxed so that the node is compiled here, and not again in the crate that awaits it.
pub fn run(options: ServerOptions, stop: LocalBoxFuture<'static, ()>) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(serve_until(options, stop))
}

async fn serve_until(options: ServerOptions, stop: impl Future<Output = ()>) -> Result<()> {
    let tls = options.certificates.as_deref().map(NodeTls::load).transpose()?;
    let loopback_only = tls.is_none() && !options.insecure;
    let listener = listen::bind(&options.listen, "--listen", loopback_only).await?;
    let postgres_listener = listen::bind(&options.postgres_listen, "--pg-listen", loopback_only).await?;
    let http_listener = listen::bind(&options.http_listen, "--http-listen", loopback_only).await?;
    let (address, postgres_address, http_address) =
        (listener.local_addr()?, postgres_listener.local_addr()?, http_listener.local_addr()?);

    henge_sql::yielding::start_clock();
    let (peer_runtime, peer_tls) = (peer::start_runtime()?, tls.as_ref().map(|tls| tls.peers.clone()));
    let outbound = peer::Outbound::new(&address.to_string(), peer_tls, peer_runtime.clone());
    create_files_privately();
    let env = env::SystemEnv::new(outbound, peer_runtime.clone(), options.data.clone());
    let node = Node::open(&options.data, Arc::new(env), options.node)?;
    private::close_data_directory(&options.data)?;
    let (engine_sender, engine) = watch::channel(None);
    let stopping = CancellationToken::new();
    let gate = Gate::new(tls.is_some());
    let addresses = options.http_hosts.iter().chain([&options.listen, &options.postgres_listen, &options.http_listen]);
    let own_names = tls.is_none().then(|| OwnNames::new(addresses, http_address.ip().is_loopback()));
    let server =
        Arc::new(Server { node: node.clone(), engine: engine.clone(), gate, own_names, stopping: stopping.clone() });
    tokio::spawn(start_engine(node.clone(), options.engine, options.verify_every, engine_sender));
    tokio::spawn(node.clone().watch_system_shard());

    let shared_tls = tls.as_ref().map(|tls| tls.listen.clone());
    let grpc_connections = listen::accept_shared(listener, shared_tls, node.clone(), peer_runtime);
    let grpc = tokio::spawn(grpc::serve(server.clone(), grpc_connections));
    let postgres_tls = tls.as_ref().map(|tls| tls.postgres.clone());
    let postgres = tokio::spawn(postgres::serve(postgres_listener, engine, postgres_tls, stopping.clone()));
    tokio::spawn(http::serve(server, listen::accept_http(http_listener, tls.map(|tls| tls.http))));
    tracing::info!(listen = %address, postgres = %postgres_address, http = %http_address, "listening");
    if node.db().is_err() {
        tracing::info!("this node is empty, and waits for `henge init` or `henge admin`");
    }

    tokio::select! {
        reason = node.failed() => return Err(reason),
        () = stop => tracing::info!("handing over and stopping"),
    }
    node.hand_over().await;
    stopping.cancel();
    if tokio::time::timeout(DRAIN_TIMEOUT, futures::future::join(grpc, postgres)).await.is_err() {
        tracing::warn!("stopping although some clients have not finished");
    }
    Ok(())
}

async fn start_engine(
    node: Node,
    options: EngineOptions,
    verify_every: Duration,
    sender: watch::Sender<Option<Engine>>,
) {
    let engine = Engine::start(node.joined().await, options);
    if !verify_every.is_zero() {
        tokio::spawn(verify::on_schedule(node.clone(), engine.clone(), verify_every));
    }
    let statements = engine.statement_log();
    node.answer_questions_with(move |question| statements.answer(question));
    let asker = node.clone();
    engine.reach_other_nodes_with(Box::new(move |question| Box::pin(asker.clone().ask_other_nodes(question))));
    engine.provide_tables(Arc::new(system_tables::ClusterTables::new(node)));
    sender.send_replace(Some(engine));
    sender.closed().await;
}

/// Ends the process without running destructors: RocksDB's static ones race with its own threads.
pub fn exit(status: u8) -> ! {
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it takes no pointer, and does not return.
    unsafe { libc::_exit(status.into()) }
}
