//! Shares out the process's file descriptors, so that connections can never take those that storage and peers need.
//!
//! Storage and peers get theirs first, and each kind of connection has a fixed share of the rest. A port accepts a
//! socket only into a free place in its *lobby*. Once the caller has said who it is, it moves to a place of its own
//! kind, or is refused. So a port whose clients are at their limit still hears peers and requests to cancel.
//!
//! Callers that say nothing could fill a lobby. When one is full, they are dropped to let the next ones in.

use rustix::process::{Resource, getrlimit};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// RocksDB keeps this many table files open, or a quarter of the limit if that is less.
const TABLE_FILES_MAX: u64 = 512;
/// The redo log, files that RocksDB is writing, the listeners, and the runtimes' own.
const OTHER_FILES: u64 = 64;
/// Each peer takes nine: three lanes in, and three out that are each open twice.
const PEER_DESCRIPTORS_MAX: u64 = 9 * 256;
/// Bounds the memory of idle connections where descriptors are plenty. `--max-connections` bounds PostgreSQL sessions.
const PLACES_MAX: u64 = 4096;

/// A real client's first bytes come right behind its connection.
const SILENCE_GRACE: Duration = Duration::from_millis(50);
/// TLS and a password take a few round trips.
const HANDSHAKE_GRACE: Duration = Duration::from_secs(3);
const FULL_LOBBY_PAUSE: Duration = Duration::from_millis(5);
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Peer,
    Postgres,
    Grpc,
    Http,
    /// In the lobby of one of the three ports.
    Newcomer,
}

impl Kind {
    /// How many may be open at once, in a process that may have `limit` descriptors.
    fn places(self, limit: u64) -> u64 {
        let for_peers = (limit / 4).min(PEER_DESCRIPTORS_MAX);
        let for_storage = (limit / 4).min(TABLE_FILES_MAX) + OTHER_FILES;
        let sixteenths = |count: u64| limit.saturating_sub(for_peers + for_storage) * count / 16;
        let places = match self {
            Self::Peer => for_peers / 3,
            Self::Postgres => sixteenths(9),
            Self::Grpc => sixteenths(3).min(PLACES_MAX),
            Self::Http | Self::Newcomer => sixteenths(1).min(PLACES_MAX),
        };
        places.max(1)
    }
}

/// The open connections of one kind.
pub struct Places {
    kind: Kind,
    taken: Arc<AtomicU64>,
}

/// Dropping it frees the place.
pub struct Place(Arc<AtomicU64>);

impl Places {
    pub fn new(kind: Kind) -> Self {
        Self { kind, taken: Arc::default() }
    }

    /// The limit is read each time, since `prlimit` can change it while the node runs.
    pub fn count(&self) -> u64 {
        self.kind.places(getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()))
    }

    pub fn take(&self) -> Option<Place> {
        // If there turns out to be no room, dropping this undoes the addition.
        let place = Place(self.taken.clone());
        (self.taken.fetch_add(1, Ordering::Relaxed) < self.count()).then_some(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A port's connections whose callers have yet to say who they are.
pub struct Lobby {
    places: Places,
    found_full: Notify,
    /// No one stays longer, even while there is room.
    stay_max: Duration,
}

impl Lobby {
    pub fn new(stay_max: Duration) -> Self {
        Self { places: Places::new(Kind::Newcomer), found_full: Notify::new(), stay_max }
    }

    /// Callers wait in the listener's backlog, where they cost no descriptor, until there is a place.
    pub async fn accept(&self, listener: &TcpListener) -> (TcpStream, SocketAddr, Place) {
        loop {
            let Some(place) = self.places.take() else {
                self.found_full.notify_waiters();
                sleep(FULL_LOBBY_PAUSE).await;
                continue;
            };
            match listener.accept().await {
                Ok((socket, caller)) => return (socket, caller, place),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_ERROR_PAUSE).await;
                }
            }
        }
    }

    /// Runs `handshake` once the caller has sent something. It fails if the caller is too slow.
    pub async fn greet<T, F: Future<Output = T>>(
        &self,
        socket: TcpStream,
        handshake: impl FnOnce(TcpStream) -> F,
    ) -> io::Result<T> {
        let greeting = async {
            self.unless_crowded(SILENCE_GRACE, socket.peek(&mut [0])).await??;
            self.unless_crowded(HANDSHAKE_GRACE, handshake(socket)).await
        };
        timeout(self.stay_max, greeting).await?
    }

    /// Gives `work` up if it has had its `grace`, and the place is needed.
    async fn unless_crowded<T>(&self, grace: Duration, work: impl Future<Output = T>) -> io::Result<T> {
        let crowded = async {
            sleep(grace).await;
            self.found_full.notified().await;
        };
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            () = crowded => Err(io::Error::new(io::ErrorKind::TimedOut, "it was slow, and others were waiting")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_the_places_together_leave_storage_and_peers_their_descriptors() {
        for limit in [192, 256, 1000, 1024, 4096, 65_536, 1 << 30] {
            let ports = [Kind::Postgres, Kind::Grpc, Kind::Http].map(|kind| kind.places(limit));
            let clients = ports.iter().sum::<u64>() + ports.len() as u64 * Kind::Newcomer.places(limit);
            let storage = TABLE_FILES_MAX.min(limit / 4) + OTHER_FILES;
            assert!(clients + 3 * Kind::Peer.places(limit) + storage <= limit, "{limit}");
            assert!(Kind::Peer.places(limit) >= 4 * 3, "a group of five needs more than {limit} leaves");
        }
    }
}
