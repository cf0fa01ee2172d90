//! A TCP proxy that stands in for the network between sites, in the demo, the benchmarks and the tests.
//!
//! It uses threads, since tokio's timers would add up to a millisecond each way.

use crate::{parse_duration, stop_signal};
use henge_client::Result;
use henge_server::peer;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT_MAX: usize = 1024;

/// The one-way delay for a caller, or `None` to lose what it sends. A peer is known by its listening
/// address; any other caller has no name.
type Policy = dyn Fn(Option<&str>) -> Option<Duration> + Send + Sync;

/// Stops accepting when dropped.
pub struct Proxy {
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(
        listener: TcpListener,
        target: SocketAddr,
        policy: impl Fn(Option<&str>) -> Option<Duration> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let proxy = Self { address: listener.local_addr()?, is_stopped: Arc::default() };
        let (policy, is_stopped): (Arc<Policy>, _) = (Arc::new(policy), proxy.is_stopped.clone());
        thread::spawn(move || {
            for caller in listener.incoming().take_while(|_| !is_stopped.load(Ordering::Relaxed)).flatten() {
                let policy = policy.clone();
                thread::spawn(move || connect(caller, target, &*policy));
            }
        });
        Ok(proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(self.address);
    }
}

fn connect(caller: TcpStream, target: SocketAddr, policy: &Policy) -> io::Result<()> {
    let mut first_bytes = [0; 300];
    let length = caller.peek(&mut first_bytes)?;
    let sender = peer::sender(&first_bytes[..length]);
    let target = TcpStream::connect(target)?;
    caller.set_nodelay(true)?;
    target.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| carry(&target, &caller, &|| policy(sender)));
        carry(&caller, &target, &|| policy(sender));
    });
    Ok(())
}

fn carry(mut source: &TcpStream, mut sink: &TcpStream, delay: &(dyn Fn() -> Option<Duration> + Sync)) {
    let (in_flight, arrivals) = mpsc::sync_channel::<(Instant, Vec<u8>)>(CHUNKS_IN_FLIGHT_MAX);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (due, chunk) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if sink.write_all(&chunk).is_err() {
                    break;
                }
            }
            let _ = (sink.shutdown(Shutdown::Both), source.shutdown(Shutdown::Both));
        });
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut has_lost_bytes = false;
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            match delay() {
                None => has_lost_bytes = true,
                // A stream with a hole in it cannot go on, so the caller must connect again.
                Some(_) if has_lost_bytes => break,
                Some(delay) if in_flight.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() => break,
                Some(_) => {}
            }
        }
        drop(in_flight);
    });
}

/// Puts a round trip between a loopback port and a server, for benchmarks.
#[derive(clap::Args)]
pub struct DelayingProxy {
    port: u16,
    target_port: u16,
    #[arg(value_parser = parse_duration)]
    round_trip: Duration,
}

impl DelayingProxy {
    pub(super) async fn run(self) -> Result<()> {
        let listener = TcpListener::bind(loopback(self.port))?;
        let _proxy = Proxy::start(listener, loopback(self.target_port), move |_| Some(self.round_trip / 2))?;
        stop_signal()?.await;
        Ok(())
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}
