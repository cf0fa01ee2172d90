//! Binds ports and accepts connections, with TLS if it is on.
//!
//! Peers and gRPC clients share a port. The first bytes tell them apart: a peer opens with `HENGE`.

pub mod admission;

use crate::peer;
use crate::tls::{self, Closing, Holder};
use admission::{Kind, Lobby, Place, Places};
use henge_base::{Result, err};
use henge_shard::Node;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

/// A caller that has not said who it is by then is dropped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

type Stream = BufReader<Either<TcpStream, Box<Closing<tokio_rustls::server::TlsStream<TcpStream>>>>>;

pub struct Connection {
    stream: Stream,
    holder: Option<Holder>,
    _place: Place,
}

pub async fn bind(address: &str, flag: &str, loopback_only: bool) -> Result<TcpListener> {
    let resolved = tokio::net::lookup_host(address).await.ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    let Some(resolved) = resolved else {
        return Err(err!(INVALID_PARAMETER_VALUE, "{flag} {address} is not an address").with_hint("write HOST:PORT"));
    };
    if loopback_only && !resolved.ip().is_loopback() {
        return Err(err!(
            INVALID_PARAMETER_VALUE,
            "{flag} {address} would be open to the network without TLS or passwords"
        )
        .with_hint("give --certs DIR (see `henge cert`), or --insecure"));
    }
    let listen = || {
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(resolved)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => err!(OBJECT_IN_USE, "{address} is already in use")
            .with_hint(format!("stop the program that has it, or choose another port with {flag}")),
        _ => err!(IO_ERROR, "cannot listen on {address}: {error}")
            .with_hint(format!("choose another address with {flag}")),
    })
}

/// Feeds peers' frames to the node on `peer_runtime`, and returns the other connections.
pub fn accept_shared(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    node: Node,
    peer_runtime: Handle,
) -> mpsc::Receiver<Connection> {
    let peers = Peers { node, runtime: peer_runtime, places: Places::new(Kind::Peer) };
    accept(listener, tls, Kind::Grpc, Some(peers))
}

pub fn accept_http(listener: TcpListener, tls: Option<TlsAcceptor>) -> mpsc::Receiver<Connection> {
    accept(listener, tls, Kind::Http, None)
}

fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    kind: Kind,
    peers: Option<Peers>,
) -> mpsc::Receiver<Connection> {
    let (clients, receiver) = mpsc::channel(64);
    let port = Arc::new(Port { tls, lobby: Lobby::new(GREETING_TIMEOUT), peers, clients, places: Places::new(kind) });
    tokio::spawn(async move {
        loop {
            let (socket, caller, lobby_place) = port.lobby.accept(&listener).await;
            tokio::spawn(port.clone().serve(socket, caller, lobby_place));
        }
    });
    receiver
}

struct Port {
    tls: Option<TlsAcceptor>,
    lobby: Lobby,
    peers: Option<Peers>,
    clients: mpsc::Sender<Connection>,
    places: Places,
}

struct Peers {
    node: Node,
    runtime: Handle,
    places: Places,
}

impl Port {
    async fn serve(self: Arc<Self>, socket: TcpStream, caller: SocketAddr, lobby_place: Place) {
        match self.route(socket, lobby_place).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%caller, "refused a connection: {error}");
            }
            Err(error) => tracing::debug!(%caller, %error, "a connection ended"),
            Ok(()) => {}
        }
    }

    async fn route(&self, socket: TcpStream, lobby_place: Place) -> io::Result<()> {
        let (stream, holder) = self.lobby.greet(socket, |socket| self.handshake(socket)).await??;
        if stream.buffer().starts_with(&[TLS_HANDSHAKE_BYTE]) {
            return Err(refusal("it uses TLS, and this node was started without --certs"));
        }
        let peers = self.peers.as_ref().filter(|_| stream.buffer() == peer::MAGIC);
        if peers.is_some() && self.tls.is_some() && holder != Some(Holder::Node) {
            return Err(refusal("it claims to be a peer, and has no node certificate"));
        }

        let places = peers.map_or(&self.places, |peers| &peers.places);
        let place = places.take().ok_or_else(|| {
            refusal(&format!("{} of its kind are open, and the limit on open files allows no more", places.count()))
        })?;
        drop(lobby_place);
        match peers {
            Some(peers) => serve_peer(stream, peers.node.clone(), &peers.runtime).await,
            None => {
                let sent = self.clients.send(Connection { stream, holder, _place: place }).await;
                sent.map_err(|_| io::Error::other("the node is stopping"))
            }
        }
    }

    /// Leaves the caller's first bytes in the stream's buffer.
    async fn handshake(&self, socket: TcpStream) -> io::Result<(Stream, Option<Holder>)> {
        peer::tune_socket(&socket)?;
        let (stream, holder) = match &self.tls {
            None => (Either::Left(socket), None),
            Some(acceptor) => {
                let mut first_byte = [0];
                if socket.peek(&mut first_byte).await? == 1 && first_byte != [TLS_HANDSHAKE_BYTE] {
                    return Err(refusal("it does not use TLS; give it --certs"));
                }
                let stream = acceptor.accept(socket).await?;
                let holder = tls::holder(stream.get_ref().1);
                (Either::Right(Box::new(Closing(stream))), holder)
            }
        };

        // A peer sends its preface in one write. Later reads are larger than this buffer, and so bypass it.
        let mut stream = BufReader::with_capacity(peer::MAGIC.len(), stream);
        if stream.fill_buf().await?.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((stream, holder))
    }
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

async fn serve_peer(mut stream: Stream, node: Node, runtime: &Handle) -> io::Result<()> {
    let socket = match stream.get_mut() {
        Either::Left(socket) => socket,
        Either::Right(encrypted) => encrypted.0.get_mut().0,
    };
    peer::hand_socket_to(runtime, socket)?;
    runtime.spawn(peer::receive(stream, move |frame| node.receive(frame))).await?
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Option<Holder>;

    fn connect_info(&self) -> Option<Holder> {
        self.holder
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
