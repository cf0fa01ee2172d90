//! The PostgreSQL port: admits a connection, logs it in, and hands it to `henge_postgres`.

mod startup;

use crate::listen::admission::{Kind, Lobby, Places};
use henge_base::{Error, err};
use henge_sql::Engine;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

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
    let (lobby, places) = (Arc::new(Lobby::new(HANDSHAKE_TIMEOUT)), Arc::new(Places::new(Kind::Postgres)));
    let mut connections = JoinSet::new();
    while let Some((socket, _, lobby_place)) = shutdown.run_until_cancelled(lobby.accept(&listener)).await {
        while connections.try_join_next().is_some() {}
        let (engine, tls, shutdown) = (engine.borrow().clone(), tls.clone().map(TlsAcceptor::from), shutdown.clone());
        let (lobby, places) = (lobby.clone(), places.clone());
        connections.spawn(async move {
            let login = Box::pin(lobby.greet(socket, |socket| startup::log_in(socket, engine, tls)));
            let Some(Ok(Ok(Some((mut wire, session))))) = shutdown.run_until_cancelled(login).await else { return };
            let Some(_place) = places.take() else {
                drop(session);
                return wire.close(&too_many_clients(&places)).await;
            };
            drop(lobby_place);
            henge_postgres::run(wire, session).await;
        });
    }
    drop(listener);
    if let Some(engine) = &*engine.borrow() {
        engine.drain();
    }
    while connections.join_next().await.is_some() {}
}

fn too_many_clients(places: &Places) -> Error {
    err!(TOO_MANY_CONNECTIONS, "sorry, too many clients already")
        .with_detail(format!("The node's limit on open files leaves room for {} on this port.", places.count()))
        .with_hint("Raise it with `ulimit -n`, or with LimitNOFILE in the systemd unit.")
}
