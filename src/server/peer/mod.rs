//! The transport between nodes.
//!
//! Each lane to each peer is one long-lived TCP connection that carries frames one way. It opens with
//! `HENGE`, the transport's version as one byte, and the sender's listening address after a length byte.
//! Every frame is a four-byte big-endian length and that many bytes.
//! Nothing is acknowledged or sent again here: the protocols above expect loss.

mod outbound;

pub use outbound::Outbound;

use bytes::{Buf, BytesMut};
use henge_base::env::FRAME_BYTES_MAX;
use socket2::{SockRef, TcpKeepalive};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};

pub const MAGIC: &[u8; 5] = b"HENGE";
/// Of the connection's framing only. What frames hold follows the cluster's version, which `henge_replica` checks.
const VERSION: u8 = 2;
/// Nodes that store format 2 speak this, and have no cluster version.
const VERSION_OF_FORMAT_2: u8 = 1;
const LENGTH_BYTES: usize = 4;
const READ_BUFFER_BYTES: usize = 128 << 10;

/// Starts the threads that speak to peers. No statement runs on them, so clients cannot starve a lease.
pub fn start_runtime() -> io::Result<Handle> {
    let threads = std::thread::available_parallelism()?.get().div_ceil(2);
    let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("peers").enable_all().build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

/// Has `runtime`, and no longer the one that accepted it, watch the socket.
pub fn hand_socket_to(runtime: &Handle, socket: &mut TcpStream) -> io::Result<()> {
    let _entered = runtime.enter();
    *socket = TcpStream::from_std(SockRef::from(&*socket).try_clone()?.into())?;
    Ok(())
}

/// Sends at once, and notices within a minute or so that the other end has vanished.
pub fn tune_socket(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
    SockRef::from(socket).set_tcp_keepalive(&keepalive)
}

fn preface(sender: &str) -> Vec<u8> {
    let sender = &sender.as_bytes()[..sender.len().min(u8::MAX.into())];
    [MAGIC, &[VERSION, sender.len() as u8][..], sender].concat()
}

/// The sender named by a connection's first bytes, if it is a peer.
pub fn sender(first_bytes: &[u8]) -> Option<&str> {
    let [VERSION, length, rest @ ..] = first_bytes.strip_prefix(MAGIC)? else { return None };
    std::str::from_utf8(rest.get(..usize::from(*length))?).ok()
}

/// Hands each frame to `deliver`, straight from the read buffer, until the peer hangs up.
pub async fn receive(mut stream: impl AsyncRead + Unpin, mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
    let mut preface = [0; MAGIC.len() + 1];
    stream.read_exact(&mut preface).await?;
    let [magic @ .., version] = preface;
    if &magic != MAGIC {
        return Err(invalid("it speaks neither gRPC nor Henge's peer protocol".into()));
    }
    if version == VERSION_OF_FORMAT_2 {
        let reason = "it runs a release of stored format 2, whose nodes cannot work with this one's";
        return Err(invalid(format!("{reason}; stop every node of that release, and start them with this one")));
    }
    if version != VERSION {
        return Err(invalid(format!("it speaks peer protocol {version} and this node {VERSION}; upgrade the older")));
    }
    let mut sender = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut sender).await?;
    tracing::debug!(peer = %String::from_utf8_lossy(&sender), "a peer connected");

    let mut buffer = BytesMut::with_capacity(READ_BUFFER_BYTES);
    let mut delivered = 0;
    while stream.read_buf(&mut buffer).await? > 0 {
        while let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
            if length > FRAME_BYTES_MAX {
                return Err(invalid(format!("it sent a frame of {length} bytes")));
            }
            let Some(frame) = buffer.get(LENGTH_BYTES..LENGTH_BYTES + length) else { break };
            deliver(frame);
            buffer.advance(LENGTH_BYTES + length);
            if length > 8 * READ_BUFFER_BYTES {
                // Gives back the memory that a large frame took.
                buffer = BytesMut::from(&buffer[..]);
            }
            delivered += length;
            if delivered > READ_BUFFER_BYTES {
                // Heartbeats may be waiting for this thread.
                delivered = 0;
                tokio::task::yield_now().await;
            }
        }
        buffer.reserve(READ_BUFFER_BYTES / 2);
    }
    Ok(())
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::env::Lane;
    use tokio::net::TcpListener;
    use tokio::sync::mpsc;

    async fn refusal(input: &[u8]) -> String {
        receive(input, |_| panic!("nothing may be delivered")).await.unwrap_err().to_string()
    }

    #[tokio::test]
    async fn refuses_other_protocols_versions_and_huge_frames() {
        assert!(refusal(b"HEAD / HTTP/1.1").await.contains("neither"));
        assert!(refusal(b"HENGE\x01").await.contains("stop every node"));
        assert!(refusal(b"HENGE\x03").await.contains("upgrade"));
        assert!(refusal(b"HENGE\x02\0\xff\xff\xff\xff").await.contains("4294967295 bytes"));
    }

    #[tokio::test]
    async fn frames_of_any_size_arrive_whole_and_in_order_and_links_reconnect() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let outbound = Outbound::new("me", None, Handle::current());
        let frames: Vec<Vec<u8>> = [0, 1, 70_000, 5, 3 << 20, 9].map(|size| vec![size as u8; size]).into();
        for frame in &frames {
            outbound.send(&address, Lane::Log, frame.clone().into());
        }
        let (socket, _) = listener.accept().await.unwrap();
        let (sender, mut received) = mpsc::unbounded_channel();
        let reader = tokio::spawn(receive(socket, move |frame| sender.send(frame.to_vec()).unwrap()));
        for frame in &frames {
            assert_eq!(&received.recv().await.unwrap(), frame);
        }

        reader.abort();
        let keep_sending = async {
            loop {
                outbound.send(&address, Lane::Log, "again".into());
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let mut socket =
            tokio::select! { accepted = listener.accept() => accepted.unwrap().0, never = keep_sending => never };
        let mut start = [0; 18];
        socket.read_exact(&mut start).await.unwrap();
        assert_eq!(&start, b"HENGE\x02\x02me\0\0\0\x05again");
        assert_eq!(super::sender(&start), Some("me"));
    }
}
