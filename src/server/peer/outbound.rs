//! The sending side: a bounded queue and a writer task for each lane to each peer.

use super::{preface, tune_socket};
use crate::tls;
use bytes::Bytes;
use henge_base::env::{FRAME_BYTES_MAX, Lane};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);
/// A connection that takes no bytes for this long is replaced, so that a healed network is used at
/// once and not when TCP's back-off next tries it.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A peer that is only slow would lose every large frame to that. So each connection that times out doubles it
/// for the next, and the time for a TLS handshake too, up to this many times their length.
const TIMEOUT_STRETCH_MAX: u32 = 8;
const STRETCH_KEPT_FOR: Duration = Duration::from_secs(120);
/// Smaller frames are copied together into one write.
const COALESCED_BYTES_MAX: usize = 64 << 10;

pub struct Outbound {
    runtime: Handle,
    dialer: Arc<Dialer>,
    links: RwLock<FxHashMap<String, [Arc<Link>; 3]>>,
}

struct Dialer {
    preface: Vec<u8>,
    tls: Option<TlsConnector>,
}

impl Outbound {
    pub fn new(own_address: &str, tls: Option<TlsConnector>, runtime: Handle) -> Self {
        let dialer = Arc::new(Dialer { preface: preface(own_address), tls });
        Self { runtime, dialer, links: RwLock::default() }
    }

    /// Never blocks. The frame is dropped if the peer is down or too far behind.
    pub fn send(&self, address: &str, lane: Lane, frame: Bytes) {
        self.with_link(address, lane, |link| {
            link.push(frame);
            link.filled.notify_one();
        });
    }

    /// Like `send` on the log's lane, but the frame may wait until `flush` is called.
    pub fn hold_for_flush(&self, address: &str, frame: Bytes) {
        self.with_link(address, Lane::Log, |link| link.push(frame));
    }

    pub fn flush(&self) {
        self.links.read().values().for_each(|links| links[Lane::Log as usize].flush());
    }

    fn with_link(&self, address: &str, lane: Lane, action: impl FnOnce(&Link)) {
        if let Some(links) = self.links.read().get(address) {
            return action(&links[lane as usize]);
        }
        let mut links = self.links.write();
        let links = links.entry(address.to_owned()).or_insert_with(|| {
            [Lane::Heartbeat, Lane::Log, Lane::Bulk].map(|lane| {
                let link = Arc::new(Link::new(address, lane));
                self.runtime.spawn(link.clone().run(self.dialer.clone()));
                link
            })
        });
        action(&links[lane as usize]);
    }
}

struct Link {
    address: String,
    lane: Lane,
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    frames: Vec<Bytes>,
    bytes: usize,
    /// Set while the writer task waits, with nothing half written, on a connection without TLS.
    idle_socket: Option<std::net::TcpStream>,
    /// What `flush` could not write. It goes before the frames.
    unwritten: Vec<u8>,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.unwritten.is_empty()
    }
}

impl Link {
    fn new(address: &str, lane: Lane) -> Self {
        Self { address: address.to_owned(), lane, queue: Mutex::default(), filled: Notify::new() }
    }

    /// The queue may pass this by one frame, so that a frame of any size can get through.
    fn queued_bytes_max(&self) -> usize {
        match self.lane {
            Lane::Heartbeat => 1 << 20,
            Lane::Log | Lane::Bulk => 64 << 20,
        }
    }

    fn push(&self, frame: Bytes) {
        if frame.len() > FRAME_BYTES_MAX {
            return tracing::error!(peer = self.address, bytes = frame.len(), "dropped an oversized frame");
        }
        let mut queue = self.queue.lock();
        if queue.bytes < self.queued_bytes_max() {
            queue.bytes += frame.len() + size_of::<Bytes>();
            queue.frames.push(frame);
        }
    }

    /// Writes small frames at once if the socket is free, and leaves anything else to the writer task.
    fn flush(&self) {
        let Queue { frames, bytes, idle_socket, unwritten } = &mut *self.queue.lock();
        if let Some(socket) = idle_socket
            && (1..COALESCED_BYTES_MAX).contains(bytes)
            && unwritten.is_empty()
        {
            for frame in frames.drain(..) {
                unwritten.extend_from_slice(&(frame.len() as u32).to_be_bytes());
                unwritten.extend_from_slice(&frame);
            }
            *bytes = 0;
            // The writer task meets any error again.
            unwritten.drain(..socket.write(unwritten).unwrap_or(0));
        }
        if !frames.is_empty() || !unwritten.is_empty() {
            self.filled.notify_one();
        }
    }

    async fn wait_for_frames(&self) {
        while self.queue.lock().is_empty() {
            self.filled.notified().await;
        }
    }

    /// Connects whenever there is something to send, and drops what a dead peer was due.
    async fn run(self: Arc<Self>, dialer: Arc<Dialer>) {
        let (mut last_failure, mut stretch, mut timed_out_at) = (None, 1, Instant::now());
        loop {
            self.wait_for_frames().await;
            if timed_out_at.elapsed() > STRETCH_KEPT_FOR {
                stretch = 1;
            }
            let Err(error) = self.connect_and_write(&dialer, stretch).await;
            if error.kind() == io::ErrorKind::TimedOut {
                (stretch, timed_out_at) = (TIMEOUT_STRETCH_MAX.min(2 * stretch), Instant::now());
            }
            let failure = Some(error.kind());
            if self.lane == Lane::Heartbeat && std::mem::replace(&mut last_failure, failure) != failure {
                tracing::info!(peer = self.address, %error, "cannot reach a peer");
            }
            *self.queue.lock() = Queue::default();
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect_and_write(&self, dialer: &Dialer, stretch: u32) -> io::Result<Infallible> {
        let stall_timeout = STALL_TIMEOUT * stretch;
        // A host that is cut off times out here for as long as that lasts, and must be found as soon as it is back.
        let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.address)).await??;
        tune_socket(&socket)?;
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(stall_timeout))?;
        let Some(tls) = &dialer.tls else {
            let twin = socket2::SockRef::from(&socket).try_clone()?.into();
            return self.write(socket, Some(twin), &dialer.preface, stall_timeout).await;
        };
        let stream = timeout(CONNECT_TIMEOUT * stretch, tls.connect(tls::node_name(), socket)).await??;
        self.write(stream, None, &dialer.preface, stall_timeout).await
    }

    /// `twin` is the same socket, for `flush`.
    async fn write(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        mut twin: Option<std::net::TcpStream>,
        preface: &[u8],
        stall_timeout: Duration,
    ) -> io::Result<Infallible> {
        let mut pending = preface.to_vec();
        let mut frames = Vec::new();
        let mut unexpected = [0];
        loop {
            tokio::select! {
                biased;
                () = self.wait_for_frames() => {}
                // The peer never writes, so this is its hang-up. Seeing it now saves the next frame.
                closed = stream.read(&mut unexpected) => {
                    return Err(closed.err().unwrap_or(io::ErrorKind::ConnectionReset.into()));
                }
            }
            {
                let mut queue = self.queue.lock();
                queue.bytes = 0;
                twin = twin.or(queue.idle_socket.take());
                pending.append(&mut queue.unwritten);
                std::mem::swap(&mut queue.frames, &mut frames);
            }
            for frame in frames.drain(..) {
                pending.extend_from_slice(&(frame.len() as u32).to_be_bytes());
                let is_large = frame.len() > COALESCED_BYTES_MAX;
                if !is_large {
                    pending.extend_from_slice(&frame);
                }
                if is_large || pending.len() > COALESCED_BYTES_MAX {
                    write_steadily(&mut stream, &pending, stall_timeout).await?;
                    pending.clear();
                }
                if is_large {
                    write_steadily(&mut stream, &frame, stall_timeout).await?;
                }
            }
            write_steadily(&mut stream, &pending, stall_timeout).await?;
            pending.clear();
            timeout(stall_timeout, stream.flush()).await??;
            self.queue.lock().idle_socket = twin.take();
        }
    }
}

/// Like `write_all`, but fails if the peer stops reading.
async fn write_steadily(
    stream: &mut (impl AsyncWrite + Unpin),
    mut bytes: &[u8],
    stall_timeout: Duration,
) -> io::Result<()> {
    while !bytes.is_empty() {
        match timeout(stall_timeout, stream.write(bytes)).await?? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => bytes = &bytes[written..],
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_link_holds_a_bounded_queue() {
        let link = Link::new("nowhere", Lane::Heartbeat);
        let frame = Bytes::from(vec![0; 300 << 10]);
        for _ in 0..100 {
            link.push(frame.clone());
        }
        assert_eq!(link.queue.lock().frames.len(), 4);
    }
}
