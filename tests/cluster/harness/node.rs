//! One `henge start` process.

use super::output::command;
use super::{CutLinks, Output, eventually, henge};
use henge_cli::proxy::{Proxy, loopback};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// Ports come from below the kernel's own range, so that none is taken while its node is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(0..20_000).into());
    let candidates = std::iter::repeat_with(|| 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    candidates.take(20_000).find(|port| TcpStream::connect(loopback(*port)).is_err()).expect("a free port")
}

pub struct Node {
    /// For gRPC clients.
    pub address: String,
    /// For `init` and `admin`.
    pub peer_address: String,
    pub postgres_port: u16,
    pub http_port: u16,
    pub data: PathBuf,
    pub arguments: Vec<String>,
    /// Its environment from the next start on.
    pub variables: Vec<(&'static str, &'static str)>,
    process: Option<Child>,
    proxy: Option<Proxy>,
}

impl Node {
    pub(super) fn start(data: PathBuf, site: &str, flags: &[String], cut_links: CutLinks) -> Self {
        let [port, proxy_port, postgres_port, http_port] = std::array::from_fn(|_| free_port());
        let address = loopback(port).to_string();
        let is_cut = move |sender: &str| cut_links.lock().contains(&(sender.to_owned(), loopback(port).to_string()));
        let listener = TcpListener::bind(loopback(proxy_port)).unwrap();
        let proxy = Proxy::start(listener, loopback(port), move |sender| {
            (!sender.is_some_and(&is_cut)).then_some(Duration::ZERO)
        });
        let mut arguments = vec![
            "start".to_owned(),
            format!("--data={}", data.display()),
            format!("--site={site}"),
            format!("--listen={address}"),
            format!("--pg-listen={}", loopback(postgres_port)),
            format!("--http-listen={}", loopback(http_port)),
        ];
        arguments.extend_from_slice(flags);
        let peer_address = loopback(proxy_port).to_string();
        let mut node = Self {
            address,
            peer_address,
            postgres_port,
            http_port,
            data,
            arguments,
            variables: Vec::new(),
            process: None,
            proxy: Some(proxy.unwrap()),
        };
        node.restart();
        node
    }

    /// Starts it with the same command, and waits until it listens.
    pub fn restart(&mut self) {
        self.kill();
        let starts = self.log().matches("listening").count();
        let log = File::options().create(true).append(true).open(self.data.with_extension("log")).unwrap();
        let process = command(&self.arguments).envs(self.variables.clone()).stdin(Stdio::null()).stderr(log).spawn();
        self.process = Some(process.unwrap());
        eventually("the node listens", || {
            assert!(self.exit_status().is_none(), "the node did not start");
            self.log().matches("listening").count() > starts
        });
    }

    /// Restarts it where its peers do not look for it, with no proxy. Returns `OLD=NEW`.
    pub fn move_to_another_address(&mut self) -> String {
        self.proxy.take();
        self.restart();
        format!("{}={}", std::mem::replace(&mut self.peer_address, self.address.clone()), self.address)
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = (process.kill(), process.wait());
        }
    }

    /// SIGTERM, and then waits.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        eventually("the node exits", || self.exit_status().is_some());
        self.process.take().unwrap().wait().unwrap()
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("the node is running"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// It holds until the next start.
    pub fn limit(&self, resource: Resource, bytes: u64) {
        prlimit(Some(self.pid()), resource, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid().as_raw_nonzero())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        peak.trim().parse::<u64>().unwrap() >> 10
    }

    /// Its open files in the data directory that have no name.
    pub fn scratch_files(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid().as_raw_nonzero())).unwrap();
        let files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok());
        let is_nameless = |name: &str| name.starts_with(['#', '.']) && name.ends_with("(deleted)");
        let is_scratch = |file: &PathBuf| file.file_name().and_then(|name| name.to_str()).is_some_and(is_nameless);
        files.filter(|file| file.starts_with(&self.data) && is_scratch(file)).count()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.data.with_extension("log")).unwrap_or_default()
    }

    pub fn postgres_url(&self) -> String {
        format!("postgresql://henge@127.0.0.1:{}/henge", self.postgres_port)
    }

    /// A command of `henge`, with this node as its `--host`.
    pub fn henge(&self, arguments: &[&str]) -> Output {
        henge(&[arguments, &["--host", &self.address]].concat())
    }

    /// Runs SQL through the shell, with results as CSV.
    pub fn try_sql(&self, sql: &str) -> Output {
        self.henge(&["sql", "--csv", "-c", sql])
    }

    /// The rows of a script that has at most one query, as CSV without a header or a last line break.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).ok().lines().skip(1).collect::<Vec<_>>().join("\n")
    }

    /// The status and body of a GET, or 0 if there is no answer.
    pub fn http(&self, path: &str) -> (u16, String) {
        let exchange = || {
            let mut socket = TcpStream::connect(loopback(self.http_port)).ok()?;
            write!(socket, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
            let mut response = String::new();
            socket.read_to_string(&mut response).ok()?;
            Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
        };
        exchange().unwrap_or_default()
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (_, text) = self.http("/metrics");
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("there is no {name} in:\n{text}"))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("slow statement")).collect();
            eprintln!(
                "--- the end of the log of {}\n{}",
                self.address,
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}
