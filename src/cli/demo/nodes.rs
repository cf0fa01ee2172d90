//! The demo's processes, ports and directory.

use crate::proxy::{Proxy, loopback};
use crate::{err, file_error};
use henge_client::{Client, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const SITES: [&str; 3] = ["west", "central", "east"];
const LAYOUT_VERSION: u32 = 1;
const POLL_INTERVAL: Duration = Duration::from_millis(30);

/// Kept in the directory, since the cluster knows its nodes by their addresses.
#[derive(Serialize, Deserialize)]
struct Layout {
    version: u32,
    nodes: Vec<NodeLayout>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeLayout {
    pub site: String,
    pub group: u16,
    pub port: u16,
    pub postgres_port: u16,
    pub http_port: u16,
    /// Where its peers reach it, if the sites are apart.
    proxy_port: Option<u16>,
}

impl NodeLayout {
    pub fn peer_address(&self) -> String {
        loopback(self.proxy_port.unwrap_or(self.port)).to_string()
    }

    fn name(&self) -> String {
        format!("{}-{}", self.site, self.group)
    }
}

pub struct Nodes {
    directory: PathBuf,
    is_temporary: bool,
    layout: Vec<NodeLayout>,
    processes: Mutex<Vec<Child>>,
    proxies: Vec<Proxy>,
}

impl Nodes {
    pub fn start(data: Option<PathBuf>, groups: Option<u16>, round_trip: Option<Duration>) -> Result<Self> {
        let is_temporary = data.is_none();
        let directory =
            data.unwrap_or_else(|| std::env::temp_dir().join(format!("henge-demo-{:08x}", rand::random::<u32>())));
        fs::create_dir_all(&directory).map_err(|error| file_error("create", &directory, error))?;
        let layout = load_or_plan(&directory, groups, round_trip.is_some())?;
        let mut nodes = Self { directory, is_temporary, layout, processes: Mutex::default(), proxies: Vec::new() };
        for node in &nodes.layout {
            if let Some(port) = node.proxy_port {
                nodes.proxies.push(start_proxy(port, node, &nodes.layout, round_trip.unwrap_or_default())?);
            }
            nodes.processes.lock().push(nodes.spawn(node)?);
        }
        Ok(nodes)
    }

    fn spawn(&self, node: &NodeLayout) -> Result<Child> {
        let log = File::create(self.log_path(node))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["start", "--site", &node.site, "--data"]).arg(self.directory.join(node.name()));
        for (flag, port) in
            [("--listen", node.port), ("--pg-listen", node.postgres_port), ("--http-listen", node.http_port)]
        {
            command.arg(flag).arg(loopback(port).to_string());
        }
        // In a process group of its own, a node does not get the shell's Ctrl-C.
        command
            .env_remove("HENGE_CERTS")
            .env_remove("HENGE_CONFIG")
            .env_remove("HENGE_LOG")
            .stdin(Stdio::null())
            .stderr(log)
            .process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            use rustix::process::{Signal, set_parent_process_death_signal};
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        Ok(command.spawn()?)
    }

    pub fn all(&self) -> &[NodeLayout] {
        &self.layout
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn process_ids(&self) -> Vec<u32> {
        self.processes.lock().iter().map(Child::id).collect()
    }

    pub fn formed_marker(&self) -> PathBuf {
        self.directory.join("formed")
    }

    pub fn is_formed(&self) -> bool {
        self.formed_marker().exists()
    }

    /// Waits until every node answers. The client prefers the first site.
    pub async fn connect(&self) -> Result<Client> {
        let addresses: Vec<_> = self.layout.iter().map(|node| loopback(node.port).to_string()).collect();
        for node in &self.layout {
            // A port alone could be another program's, so the node's own word is needed.
            while !self.last_words(node).contains("listening") {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Client::connect(addresses).await
    }

    /// Resolves, with its last words, when a node exits.
    pub async fn failed(&self) -> Error {
        loop {
            let exited = self.processes.lock().iter_mut().position(|process| matches!(process.try_wait(), Ok(Some(_))));
            if let Some(node) = exited.map(|index| &self.layout[index]) {
                let log = self.last_words(node);
                let reason = log.lines().last().unwrap_or_default().trim_start_matches("henge: ");
                return err!(INTERNAL_ERROR, "node {} stopped: {reason}", node.name());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// All that was acknowledged is on disk, and with every node going there is no one to hand over to.
    pub fn stop(&self) {
        for process in self.processes.lock().iter_mut() {
            let _ = (process.kill(), process.wait());
        }
        if self.is_temporary {
            let _ = fs::remove_dir_all(&self.directory);
        }
    }

    fn log_path(&self, node: &NodeLayout) -> PathBuf {
        self.directory.join(node.name() + ".log")
    }

    fn last_words(&self, node: &NodeLayout) -> String {
        fs::read_to_string(self.log_path(node)).unwrap_or_default()
    }
}

fn load_or_plan(directory: &Path, groups: Option<u16>, has_delay: bool) -> Result<Vec<NodeLayout>> {
    let path = directory.join("demo.json");
    let refuse = |why: &str| {
        Err(err!(INVALID_PARAMETER_VALUE, "{} {why}", directory.display()).with_hint("give --data an empty directory"))
    };
    if !path.exists() {
        if fs::read_dir(directory)?.next().is_some() {
            return refuse("holds files that are not a demo's");
        }
        let layout = Layout { version: LAYOUT_VERSION, nodes: plan(groups.unwrap_or(1), has_delay)? };
        let text = serde_json::to_string_pretty(&layout).expect("plain data");
        fs::write(&path, text).map_err(|error| file_error("write", &path, error))?;
        return Ok(layout.nodes);
    }
    match serde_json::from_slice(&fs::read(&path).map_err(|error| file_error("read", &path, error))?) {
        Ok(Layout { version: LAYOUT_VERSION, nodes }) if !nodes.is_empty() => {
            if groups.is_some_and(|groups| usize::from(groups) * SITES.len() != nodes.len()) {
                return refuse("holds a demo with another number of groups");
            }
            if has_delay && nodes[0].proxy_port.is_none() {
                return refuse("holds a demo that was made without --rtt");
            }
            Ok(nodes)
        }
        _ => refuse("holds a demo that this version cannot read"),
    }
}

/// Takes the usual ports, or the next ones that are free.
fn plan(groups: u16, has_delay: bool) -> Result<Vec<NodeLayout>> {
    let mut held = Vec::new();
    let mut free_port = |first: u16| {
        let listener = (first..first + 500).find_map(|port| TcpListener::bind(loopback(port)).ok());
        let listener = listener.ok_or_else(|| err!(OBJECT_IN_USE, "no port from {first} on is free"))?;
        let port = listener.local_addr()?.port();
        held.push(listener);
        Ok::<_, Error>(port)
    };
    let places = (1..=groups).flat_map(|group| SITES.map(|site| (group, site)));
    let nodes = places.map(|(group, site)| {
        let (port, postgres_port, http_port) = (free_port(7400)?, free_port(5433)?, free_port(8400)?);
        let proxy_port = has_delay.then(|| free_port(9400)).transpose()?;
        Ok(NodeLayout { site: site.into(), group, port, postgres_port, http_port, proxy_port })
    });
    nodes.collect()
}

/// Delays what comes from nodes at other sites.
fn start_proxy(port: u16, node: &NodeLayout, all: &[NodeLayout], round_trip: Duration) -> Result<Proxy> {
    let far: Vec<_> =
        all.iter().filter(|other| other.site != node.site).map(|other| loopback(other.port).to_string()).collect();
    let delay = move |sender: Option<&str>| {
        Some(if far.iter().any(|address| Some(address.as_str()) == sender) { round_trip / 2 } else { Duration::ZERO })
    };
    let listener = TcpListener::bind(loopback(port)).map_err(|error| {
        err!(OBJECT_IN_USE, "cannot listen on port {port}: {error}").with_hint("is this demo running already?")
    })?;
    Ok(Proxy::start(listener, loopback(node.port), delay)?)
}
