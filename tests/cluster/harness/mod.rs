//! Starts, breaks and talks to real nodes.
//!
//! Every node sits behind a proxy, which is the address that its peers know, so that any link can be
//! cut. Clients connect directly. Waits are long, since they only bound a failure.

pub mod history;
mod node;
mod output;
pub mod workload;

pub use node::{Node, free_port};
pub use output::{Background, Output, command, henge, run};

use henge::client::Client;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const SITES: [&str; 3] = ["west", "central", "east"];
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The listening addresses of senders, each with the one that it cannot reach.
type CutLinks = Arc<Mutex<BTreeSet<(String, String)>>>;

/// Dropping it kills the nodes, and shows their logs if the test failed.
pub struct Cluster {
    pub nodes: Vec<Node>,
    cut_links: CutLinks,
    flags: Vec<String>,
    directory: TempDir,
}

impl Cluster {
    /// One replica group of `count` nodes, ready for queries.
    pub fn start(count: usize) -> Self {
        let cluster = Self::unformed(count, &[]);
        henge(&["init", "--nodes", &cluster.peer_addresses(0..count), "--shards", "12"]).ok();
        cluster
    }

    /// Running nodes that belong to no cluster. These and any later ones get `flags`.
    pub fn unformed(count: usize, flags: &[&str]) -> Self {
        Self::unformed_at(&Vec::from_iter(SITES.into_iter().cycle().take(count)), flags)
    }

    pub fn unformed_at(sites: &[&str], flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        let mut cluster =
            Self { nodes: Vec::new(), cut_links: Arc::default(), flags, directory: TempDir::new().unwrap() };
        sites.iter().for_each(|site| cluster.add_node(site));
        cluster
    }

    /// Starts empty nodes, and returns the addresses to adopt them by.
    pub fn add_nodes(&mut self, count: usize) -> String {
        let added = self.nodes.len()..self.nodes.len() + count;
        added.clone().for_each(|index| self.add_node(SITES[index % SITES.len()]));
        self.peer_addresses(added)
    }

    fn add_node(&mut self, site: &str) {
        let data = self.path(&format!("node-{}", self.nodes.len()));
        self.nodes.push(Node::start(data, site, &self.flags, self.cut_links.clone()));
    }

    pub fn peer_addresses(&self, nodes: impl IntoIterator<Item = usize>) -> String {
        nodes.into_iter().map(|index| self.nodes[index].peer_address.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address.clone()).collect()
    }

    /// A client that knows every node.
    pub async fn client(&self) -> Client {
        Client::connect(self.addresses()).await.unwrap()
    }

    /// A name in the cluster's scratch directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a scratch file, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name).display().to_string()
    }

    /// `henge admin`, at the first node that can answer.
    pub fn admin(&self, arguments: &[&str]) -> Output {
        henge(&[&["admin", "--host", &self.addresses().join(",")], arguments].concat())
    }

    /// Loses whatever one node sends to another.
    pub fn cut_link(&self, from: usize, to: usize) {
        self.cut_links.lock().insert((self.nodes[from].address.clone(), self.nodes[to].address.clone()));
    }

    pub fn isolate(&self, node: usize) {
        for other in (0..self.nodes.len()).filter(|other| *other != node) {
            self.cut_link(node, other);
            self.cut_link(other, node);
        }
    }

    pub fn heal(&self) {
        self.cut_links.lock().clear();
    }

    pub fn wait_until_ready(&self, nodes: impl IntoIterator<Item = usize>) {
        for node in nodes {
            eventually("the node is ready", || self.nodes[node].http("/ready").0 == 200);
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// A file of outside data, which is kept beside the repository. `build.rs` tells a test whether it is there.
pub fn shared_file(name: &str) -> String {
    format!("{}/../shared/{name}", env!("CARGO_MANIFEST_DIR"))
}
