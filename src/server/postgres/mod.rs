//! PostgreSQL's wire protocol, version 3.0.
//!
//! pgwire supplies the messages and SCRAM. The loop is ours, so that a statement runs on its connection's
//! task, with one read and one write of the socket for each round trip.

mod connection;
mod startup;
mod wire;

use henge_sql::Engine;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// Connections that have yet to log in. More wait in the listener's backlog.
const HANDSHAKES_MAX: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until `shutdown`, and then until every open transaction has ended.
///
/// `engine` is `None` until the node belongs to a cluster. With `tls`, clients need both TLS and a password.
pub async fn serve(
    listener: TcpListener,
    engine: watch::Receiver<Option<Engine>>,
    tls: Option<Arc<rustls::ServerConfig>>,
    shutdown: CancellationToken,
) {
    let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
    let mut connections = JoinSet::new();
    let accept = async || (handshakes.clone().acquire_owned().await, listener.accept().await);
    while let Some((handshake, accepted)) = shutdown.run_until_cancelled(accept()).await {
        while connections.try_join_next().is_some() {}
        let socket = match accepted {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(%error, "could not accept a PostgreSQL connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (engine, tls, shutdown) = (engine.borrow().clone(), tls.clone().map(TlsAcceptor::from), shutdown.clone());
        connections.spawn(async move {
            let login = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(startup::log_in(socket, engine, tls)));
            let login = shutdown.run_until_cancelled(login).await;
            drop(handshake);
            if let Some(Ok(Ok(Some((wire, session))))) = login {
                connection::run(wire, session).await;
            }
        });
    }
    drop(listener);
    if let Some(engine) = &*engine.borrow() {
        engine.drain();
    }
    while connections.join_next().await.is_some() {}
}
