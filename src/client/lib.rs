//! The Rust client, over gRPC.
//!
//! A [`Client`] knows several nodes and moves to the next when one fails. Every write carries a
//! request id, so that sending it again never applies it twice.
//!
//! ```no_run
//! # async fn example() -> henge_client::Result<()> {
//! let client = henge_client::Client::connect(["127.0.0.1:7400", "127.0.0.1:7401"]).await?;
//! client
//!     .transaction(async |txn| {
//!         txn.execute("UPDATE account SET balance = balance - 5 WHERE id = $1", &[1.into()]).await?;
//!         txn.execute("UPDATE account SET balance = balance + 5 WHERE id = $1", &[2.into()]).await
//!     })
//!     .await?;
//! let total: i64 = client.query("SELECT sum(balance) FROM account", &[]).await?.scalar()?;
//! # Ok(())
//! # }
//! ```

mod error;
mod nodes;
pub mod proto;
mod rows;
mod session;

pub use error::{Error, ErrorFields, Result};
pub use henge_sqlstate::SqlState;
pub use nodes::{DEFAULT_ADDRESS, NODE_NAME, Options, PLACEMENT_HEADER};
pub use proto::ReadMode;
pub use rows::{FromValue, Row, Rows, Value};
pub use session::Session;

#[doc(hidden)]
pub use rows::statement;

use crate::error::err;
use nodes::{Attempts, Nodes};
use proto::query_client::QueryClient;
use proto::session_request::{Commit, Kind};
use proto::{ExecuteRequest, MESSAGE_BYTES_MAX, RequestId};
use std::sync::Arc;
use std::time::Instant;
use tonic::metadata::BinaryMetadataValue;
use tonic::transport::Channel;

/// The key of the gRPC metadata that confines a call to one entity group.
#[doc(hidden)]
pub const ENTITY_GROUP_KEY: &str = "henge-entity-group-bin";

/// Cheap to clone; clones share their connections.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    read_mode: ReadMode,
    entity_group: Option<BinaryMetadataValue>,
}

impl Client {
    /// Connects as `henge`, to the database `henge`, without TLS.
    pub async fn connect(addresses: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let addresses = addresses.into_iter().map(Into::into).collect();
        Self::connect_with(Options { addresses, ..Options::default() }).await
    }

    /// Fails if none of the nodes can be reached.
    pub async fn connect_with(options: Options) -> Result<Self> {
        Ok(Self {
            nodes: Arc::new(Nodes::connect(options).await?),
            read_mode: ReadMode::Unspecified,
            entity_group: None,
        })
    }

    /// A client whose queries read in this mode. Writes always read current.
    pub fn with_read_mode(&self, read_mode: ReadMode) -> Self {
        Self { read_mode, ..self.clone() }
    }

    /// A client whose queries, transactions and sessions are confined to one entity group. `root` is the table's name as
    /// SQL writes it, and `key` has a value for each column of its key. The values need no escaping.
    pub fn with_entity_group(&self, root: &str, key: impl IntoIterator<Item = impl ToString>) -> Self {
        let literals = key.into_iter().map(|value| format!("'{}'", value.to_string().replace('\'', "''")));
        let name = format!("{root} ({})", Vec::from_iter(literals).join(", "));
        Self { entity_group: Some(BinaryMetadataValue::from_bytes(name.as_bytes())), ..self.clone() }
    }

    fn request<M>(&self, message: M) -> tonic::Request<M> {
        let mut request = self.nodes.request(message);
        if let Some(name) = &self.entity_group {
            request.metadata_mut().insert_bin(ENTITY_GROUP_KEY, name.clone());
        }
        request
    }

    /// Runs SQL as one transaction, at most once, and returns the last statement's rows.
    pub async fn query(&self, sql: &str, parameters: &[Value]) -> Result<Rows> {
        let mut request = Request::new(&self.nodes);
        let mut attempts = Attempts::new(&self.nodes);
        let mut is_in_doubt = false;
        loop {
            let error = match self.execute_at(&attempts, sql, parameters, &request).await {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            is_in_doubt |= leaves_outcome_open(&error);
            let is_conflict = error.is_conflict();
            let retry = attempts.retry_after(error).await;
            if retry.is_err() || is_conflict {
                // The id is given up here, so an attempt that is still on its way must be fenced off.
                if std::mem::take(&mut is_in_doubt) && self.resolve(&request).await? {
                    let kept = self.execute_at(&Attempts::new(&self.nodes), sql, parameters, &request).await;
                    return kept.map_err(|error| unknown_outcome(&error));
                }
                request = Request::new(&self.nodes);
            }
            retry?;
        }
    }

    /// Like [`query`](Self::query), and returns the number of rows affected.
    pub async fn execute(&self, sql: &str, parameters: &[Value]) -> Result<u64> {
        Ok(self.query(sql, parameters).await?.row_count())
    }

    /// Runs `work` in a serializable transaction and commits it. After a conflict or the loss of a node,
    /// `work` runs again, but only once the earlier attempt is known not to have committed.
    pub async fn transaction<T>(&self, mut work: impl AsyncFnMut(&mut Session) -> Result<T>) -> Result<T> {
        let mut attempts = Attempts::new(&self.nodes);
        loop {
            let prepared = async {
                let mut session = Session::open(self, attempts.channel().await?).await?;
                session.execute("BEGIN", &[]).await?;
                let outcome = work(&mut session).await?;
                Ok((session, outcome))
            };
            let error = match prepared.await {
                Ok((mut session, outcome)) => {
                    let request = Request::new(&self.nodes);
                    match session.call(Kind::Commit(Commit { request_id: Some(request.id()) })).await {
                        Ok(_) => return Ok(outcome),
                        Err(error) if leaves_outcome_open(&error) && self.resolve(&request).await? => {
                            return Ok(outcome);
                        }
                        Err(error) if leaves_outcome_open(&error) => {
                            err!(SERIALIZATION_FAILURE, "the transaction did not commit: {error}")
                        }
                        Err(error) => error,
                    }
                }
                Err(error) => error,
            };
            attempts.retry_after(error).await?;
        }
    }

    /// A session on the first node that answers. It keeps settings and transactions, and so does not
    /// fail over.
    pub async fn session(&self) -> Result<Session> {
        let mut attempts = Attempts::new(&self.nodes).once_each();
        loop {
            match async { Session::open(self, attempts.channel().await?).await }.await {
                Ok(session) => return Ok(session),
                Err(error) => attempts.retry_after(self.explain(error)).await?,
            }
        }
    }

    /// Makes a call that is safe to repeat, on each node in turn until one can answer it.
    #[doc(hidden)]
    pub async fn call<M: Clone, T, F>(&self, message: M, call: impl Fn(Channel, tonic::Request<M>) -> F) -> Result<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let mut attempts = Attempts::new(&self.nodes).once_each();
        loop {
            let request = self.request(message.clone());
            match async { Ok(call(attempts.channel().await?, request).await?) }.await {
                Ok(response) => return Ok(response.into_inner()),
                Err(error) => attempts.retry_after(self.explain(error)).await?,
            }
        }
    }

    /// Makes a call that cannot be repeated, on the node that last answered.
    #[doc(hidden)]
    pub async fn call_once<M, T>(
        &self,
        message: M,
        call: impl AsyncFnOnce(Channel, tonic::Request<M>) -> tonic::Result<tonic::Response<T>>,
    ) -> Result<T> {
        Ok(call(Attempts::new(&self.nodes).channel().await?, self.request(message)).await?.into_inner())
    }

    /// Prefers the next node, if the error is the fault of this one. Returns whether it is.
    #[doc(hidden)]
    pub fn move_on_from(&self, error: &Error) -> bool {
        Attempts::new(&self.nodes).move_on_from(error)
    }

    /// A server that wants TLS, or is not Henge, can only hang up on a client's first call.
    fn explain(&self, error: Error) -> Error {
        match error.code == SqlState::CONNECTION_FAILURE
            && error.hint.is_none()
            && self.options().certificates.is_none()
        {
            true => error.with_hint("check that the address is a node's --listen, and give --certs if it uses TLS"),
            false => error,
        }
    }

    #[doc(hidden)]
    pub fn options(&self) -> &Options {
        &self.nodes.options
    }

    async fn execute_at(
        &self,
        attempts: &Attempts<'_>,
        sql: &str,
        parameters: &[Value],
        request: &Request,
    ) -> Result<Rows> {
        let mut call = self.request(ExecuteRequest {
            database: self.options().database.clone(),
            statement: Some(proto::Statement { read_mode: self.read_mode.into(), ..statement(sql, parameters) }),
            request_id: Some(request.id()),
        });
        if let Some(timeout) = self.options().statement_timeout {
            call.set_timeout(timeout);
        }
        let mut responses = self.nodes.receive(query_client(attempts.channel().await?).execute(call).await?);
        let mut rows = Rows::default();
        while let Some(response) = responses.message().await? {
            rows.absorb(response.kind);
        }
        Ok(rows)
    }

    /// Whether the request committed. If not, it never will.
    async fn resolve(&self, request: &Request) -> Result<bool> {
        let mut attempts = Attempts::new(&self.nodes);
        loop {
            let call = self.request(request.id());
            match async { Ok(query_client(attempts.channel().await?).resolve(call).await?) }.await {
                Ok(resolution) => return Ok(resolution.into_inner().committed),
                Err(error) => attempts.retry_after(error).await.map_err(|error| unknown_outcome(&error))?,
            }
        }
    }
}

#[doc(hidden)]
pub fn query_client(channel: Channel) -> QueryClient<Channel> {
    QueryClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX)
}

fn leaves_outcome_open(error: &Error) -> bool {
    [SqlState::CONNECTION_FAILURE, SqlState::STATEMENT_COMPLETION_UNKNOWN].contains(&error.code)
}

fn unknown_outcome(cause: &Error) -> Error {
    err!(STATEMENT_COMPLETION_UNKNOWN, "the transaction may or may not have committed: {cause}")
}

struct Request {
    id: Vec<u8>,
    first_attempt: Instant,
}

impl Request {
    fn new(nodes: &Nodes) -> Self {
        Self { id: [&rand::random::<[u8; 16]>()[..], &nodes.placement.lock()].concat(), first_attempt: Instant::now() }
    }

    fn id(&self) -> RequestId {
        RequestId { id: self.id.clone().into(), age_ms: self.first_attempt.elapsed().as_millis() as u64 }
    }
}
