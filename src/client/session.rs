//! A session on one node: a request, then responses up to `ready`.

use crate::error::{Result, err};
use crate::proto::response::Kind as Response;
use crate::proto::session_request::{Cancel, CopyEnd, Kind, Open};
use crate::proto::{self, ReadMode, SessionRequest, TransactionStatus};
use crate::{Client, Rows, Value, query_client, statement};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

/// Dropping it rolls back any open transaction.
pub struct Session {
    requests: mpsc::Sender<SessionRequest>,
    responses: Streaming<proto::Response>,
    read_mode: ReadMode,
    status: TransactionStatus,
    /// Whether the last request's `ready` is still to come.
    is_busy: bool,
    is_closed: bool,
}

impl Session {
    pub(super) async fn open(client: &Client, channel: Channel) -> Result<Self> {
        let (requests, receiver) = mpsc::channel(4);
        let open = Open { database: client.options().database.clone(), settings: Default::default() };
        requests.try_send(SessionRequest { kind: Some(Kind::Open(open)) }).expect("the channel is new");
        let call = client.request(ReceiverStream::new(receiver));
        let responses = client.nodes.receive(query_client(channel).session(call).await?);
        let mut session = Self {
            requests,
            responses,
            read_mode: client.read_mode,
            status: TransactionStatus::Idle,
            is_busy: true,
            is_closed: false,
        };
        while session.next().await?.is_some() {}
        Ok(session)
    }

    /// Runs one statement or, without parameters, several, and returns the last one's rows.
    pub async fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Rows> {
        let statement = proto::Statement { read_mode: self.read_mode.into(), ..statement(sql, parameters) };
        self.call(Kind::Statement(statement)).await
    }

    /// Like [`query`](Self::query), and returns the number of rows affected.
    pub async fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        Ok(self.query(sql, parameters).await?.row_count())
    }

    pub(super) async fn call(&mut self, request: Kind) -> Result<Rows> {
        self.start(request).await;
        let mut rows = Rows::default();
        while let Some(response) = self.next().await? {
            match response {
                Response::CopyIn(_) => self.end_copy("this call has no data to send").await,
                response => rows.absorb(Some(response)),
            }
        }
        Ok(rows)
    }

    /// Sends a request, first discarding the rest of any answer whose reader gave up.
    #[doc(hidden)]
    pub async fn start(&mut self, request: Kind) {
        if self.is_busy {
            self.cancel().await;
            while let Ok(Some(_)) = self.next().await {}
        }
        self.is_busy = true;
        self.send(request).await;
    }

    /// The next part of the answer: `None` at its end, or the error that ends it.
    #[doc(hidden)]
    pub async fn next(&mut self) -> Result<Option<Response>> {
        loop {
            let received = self.responses.message().await;
            self.is_closed |= !matches!(received, Ok(Some(_)));
            let response = received?.ok_or_else(|| err!(CONNECTION_FAILURE, "the session has been closed"))?;
            match response.kind {
                Some(Response::Ready(ready)) => {
                    self.is_busy = false;
                    self.status = ready.status();
                    return ready.error.map_or(Ok(None), |error| Err(error.into()));
                }
                Some(kind) => return Ok(Some(kind)),
                None => {}
            }
        }
    }

    #[doc(hidden)]
    pub fn status(&self) -> TransactionStatus {
        self.status
    }

    #[doc(hidden)]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[doc(hidden)]
    pub async fn cancel(&self) {
        self.send(Kind::Cancel(Cancel {})).await;
    }

    /// Fails if the COPY has failed already, so that the rest need not be sent.
    #[doc(hidden)]
    pub async fn copy_data(&mut self, data: Vec<u8>) -> Result<()> {
        while let Some(Some(_notice)) = self.next().now_or_never().transpose()? {}
        self.send(Kind::CopyData(data.into())).await;
        Ok(())
    }

    /// An empty `failure` completes the COPY.
    #[doc(hidden)]
    pub async fn end_copy(&self, failure: &str) {
        self.send(Kind::CopyEnd(CopyEnd { failure: failure.into() })).await;
    }

    /// If the stream has closed, the next read says why.
    async fn send(&self, kind: Kind) {
        let _ = self.requests.send(SessionRequest { kind: Some(kind) }).await;
    }
}
