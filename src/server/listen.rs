//! Binds ports and accepts connections, with TLS if it is on.
//!
//! Peers and gRPC clients share a port. The first byte tells them apart: HTTP/2 opens with `PRI`.

use crate::peer;
use crate::tls::{self, Holder};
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
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

/// A caller that has not said who it is by then is dropped.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;
/// Per port. Peers do not count, so that clients cannot crowd them out.
const CONNECTIONS_MAX: usize = 4096;
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

type Stream = BufReader<Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>>;

pub struct Connection {
    stream: Stream,
    holder: Option<Holder>,
    _place: OwnedSemaphorePermit,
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
    accept(listener, tls, Some((node, peer_runtime)))
}

pub fn accept_http(listener: TcpListener, tls: Option<TlsAcceptor>) -> mpsc::Receiver<Connection> {
    accept(listener, tls, None)
}

fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, node: Option<(Node, Handle)>) -> mpsc::Receiver<Connection> {
    let (clients, receiver) = mpsc::channel(64);
    let port = Arc::new(Port { tls, node, clients, places: Arc::new(Semaphore::new(CONNECTIONS_MAX)) });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, caller)) => drop(tokio::spawn(port.clone().serve(socket, caller))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    receiver
}

struct Port {
    tls: Option<TlsAcceptor>,
    node: Option<(Node, Handle)>,
    clients: mpsc::Sender<Connection>,
    places: Arc<Semaphore>,
}

impl Port {
    async fn serve(self: Arc<Self>, socket: TcpStream, caller: SocketAddr) {
        match self.route(socket).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%caller, "refused a connection: {error}");
            }
            Err(error) => tracing::debug!(%caller, %error, "a connection ended"),
            Ok(()) => {}
        }
    }

    async fn route(&self, socket: TcpStream) -> io::Result<()> {
        let refuse = |reason| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        let (stream, holder, first_byte) = timeout(GREETING_TIMEOUT, self.greet(socket)).await??;
        match &self.node {
            _ if first_byte == TLS_HANDSHAKE_BYTE => refuse("it uses TLS, and this node was started without --certs"),
            Some((node, runtime)) if first_byte == peer::MAGIC[0] => {
                match self.tls.is_none() || holder == Some(Holder::Node) {
                    true => serve_peer(stream, node.clone(), runtime).await,
                    false => refuse("it claims to be a peer, and has no node certificate"),
                }
            }
            _ => {
                let Ok(place) = self.places.clone().try_acquire_owned() else { return refuse("there are too many") };
                let sent = self.clients.send(Connection { stream, holder, _place: place }).await;
                sent.map_err(|_| io::Error::other("the node is stopping"))
            }
        }
    }

    async fn greet(&self, socket: TcpStream) -> io::Result<(Stream, Option<Holder>, u8)> {
        peer::tune_socket(&socket)?;
        let (stream, holder) = match &self.tls {
            None => (Either::Left(socket), None),
            Some(acceptor) => {
                let mut first_byte = [0];
                if socket.peek(&mut first_byte).await? == 1 && first_byte != [TLS_HANDSHAKE_BYTE] {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not use TLS; give it --certs"));
                }
                let stream = acceptor.accept(socket).await?;
                let holder = tls::holder(stream.get_ref().1);
                (Either::Right(Box::new(stream)), holder)
            }
        };
        // Later reads are larger than this buffer, and so bypass it.
        let mut stream = BufReader::with_capacity(1, stream);
        let first_byte = *stream.fill_buf().await?.first().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((stream, holder, first_byte))
    }
}

async fn serve_peer(mut stream: Stream, node: Node, runtime: &Handle) -> io::Result<()> {
    let socket = match stream.get_mut() {
        Either::Left(socket) => socket,
        Either::Right(encrypted) => encrypted.get_mut().0,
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
