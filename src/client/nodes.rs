//! Connections to the nodes, and the choice of which to try next.

use crate::error::{Error, Result, err, root_cause};
use base64::prelude::{BASE64_STANDARD, Engine};
use henge_sqlstate::SqlState;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

/// Where a node listens unless it is told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";
/// Every node's certificate is valid for this name, whatever the node's address.
pub const NODE_NAME: &str = "node.henge.invalid";

/// In the answer to `Execute` and `Session`: four bytes to append to request ids, so that writes cost that node least.
pub const PLACEMENT_HEADER: &str = "henge-placement-bin";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A node that answers no ping for this long counts as lost.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

/// Build it with `..Options::default()`: later releases may add fields.
#[derive(Clone)]
pub struct Options {
    /// The nodes' `--listen` addresses, nearest first.
    pub addresses: Vec<String>,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    /// Turns TLS on. The directory holds `ca.crt` and, for an administrator, `admin.crt` and `admin.key`.
    pub certificates: Option<PathBuf>,
    /// The deadline of each attempt at a query outside a session.
    pub statement_timeout: Option<Duration>,
    /// How long to go on retrying after the first failure.
    pub retry_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            addresses: vec![DEFAULT_ADDRESS.into()],
            database: "henge".into(),
            user: "henge".into(),
            password: None,
            certificates: None,
            statement_timeout: None,
            retry_timeout: Duration::from_secs(30),
        }
    }
}

pub(super) struct Nodes {
    pub options: Options,
    endpoints: Vec<(Endpoint, Mutex<Option<Channel>>)>,
    preferred: AtomicUsize,
    authorization: AsciiMetadataValue,
    /// From the node that last answered. Empty until one has.
    pub placement: Mutex<Vec<u8>>,
}

impl Nodes {
    pub async fn connect(options: Options) -> Result<Self> {
        if options.addresses.is_empty() {
            return Err(err!(INVALID_PARAMETER_VALUE, "the client needs the address of at least one node"));
        }
        let tls = options.certificates.as_deref().map(tls_config).transpose()?;
        let endpoints = options.addresses.iter().map(|address| Ok((endpoint(address, tls.clone())?, Mutex::new(None))));
        let credentials = format!("{}:{}", options.user, options.password.as_deref().unwrap_or_default());
        let mut authorization: AsciiMetadataValue =
            format!("Basic {}", BASE64_STANDARD.encode(credentials)).parse().expect("base64 is ASCII");
        authorization.set_sensitive(true);
        let endpoints = endpoints.collect::<Result<_>>()?;
        let nodes = Self { endpoints, preferred: 0.into(), authorization, options, placement: Mutex::default() };

        let mut attempts = Attempts::new(&nodes).once_each();
        while let Err(error) = attempts.channel().await {
            attempts.retry_after(error).await?;
        }
        Ok(nodes)
    }

    /// Takes a response's body, and notes the placement that came with it.
    pub fn receive<T>(&self, response: tonic::Response<T>) -> T {
        if let Some(Ok(placement)) = response.metadata().get_bin(PLACEMENT_HEADER).map(|value| value.to_bytes()) {
            *self.placement.lock() = placement.to_vec();
        }
        response.into_inner()
    }

    pub fn request<M>(&self, message: M) -> tonic::Request<M> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        request
    }
}

fn endpoint(address: &str, tls: Option<ClientTlsConfig>) -> Result<Endpoint> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
        .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "\"{address}\" is not an address").with_hint("write HOST:PORT"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(PING_TIMEOUT);
    let Some(tls) = tls else { return Ok(endpoint) };
    endpoint.tls_config(tls).map_err(|error| err!(IO_ERROR, "cannot use the certificates: {}", root_cause(&error)))
}

fn tls_config(directory: &Path) -> Result<ClientTlsConfig> {
    let read = |name| {
        let path = directory.join(name);
        std::fs::read(&path).map_err(|error| err!(IO_ERROR, "cannot read {}: {error}", path.display()))
    };
    let config = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(read("ca.crt")?))
        .domain_name(NODE_NAME)
        .timeout(CONNECT_TIMEOUT);
    if !directory.join("admin.key").exists() {
        return Ok(config);
    }
    Ok(config.identity(Identity::from_pem(read("admin.crt")?, read("admin.key")?)))
}

/// The attempts at one call.
pub(super) struct Attempts<'a> {
    nodes: &'a Nodes,
    node: usize,
    failures: usize,
    failures_max: usize,
    first_failure: Option<Instant>,
}

impl<'a> Attempts<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        let node = nodes.preferred.load(Ordering::Relaxed);
        Self { nodes, node, failures: 0, failures_max: usize::MAX, first_failure: None }
    }

    pub fn once_each(self) -> Self {
        Self { failures_max: self.nodes.endpoints.len(), ..self }
    }

    /// If this fails, nothing was sent.
    pub async fn channel(&self) -> Result<Channel> {
        let (endpoint, cached) = &self.nodes.endpoints[self.node];
        if let Some(channel) = cached.lock().clone() {
            return Ok(channel);
        }
        let channel = endpoint.connect().await.map_err(|error| {
            err!(UNABLE_TO_CONNECT, "cannot reach {}: {}", self.nodes.options.addresses[self.node], root_cause(&error))
                .with_hint("check that a node is running there, with that --listen address")
        })?;
        Ok(cached.lock().insert(channel).clone())
    }

    pub fn move_on_from(&mut self, error: &Error) -> bool {
        let blames_node = matches!(
            error.code,
            SqlState::UNABLE_TO_CONNECT
                | SqlState::CONNECTION_FAILURE
                | SqlState::CANNOT_CONNECT_NOW
                | SqlState::ADMIN_SHUTDOWN
                | SqlState::TOO_MANY_CONNECTIONS
                | SqlState::STATEMENT_COMPLETION_UNKNOWN
        );
        if blames_node {
            self.nodes.endpoints[self.node].1.lock().take();
            self.node = (self.node + 1) % self.nodes.endpoints.len();
            self.nodes.preferred.store(self.node, Ordering::Relaxed);
        }
        blames_node
    }

    /// Prepares the next attempt, or returns the error if there should be none.
    pub async fn retry_after(&mut self, error: Error) -> Result<()> {
        let blames_node = self.move_on_from(&error);
        self.failures += 1;
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        let is_exhausted = self.failures >= self.failures_max || waited >= self.nodes.options.retry_timeout;
        if is_exhausted || !(blames_node || error.is_conflict()) {
            return Err(error);
        }
        let pause = Duration::from_millis(1 << self.failures.min(10)).min(PAUSE_MAX);
        tokio::time::sleep(pause.mul_f64(rand::random())).await;
        Ok(())
    }
}
