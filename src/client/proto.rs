//! The generated gRPC messages and stubs of `henge.v1`.

tonic::include_proto!("henge.v1");

/// The API's description, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The largest message, which bounds a statement with its parameters, and a row.
pub const MESSAGE_BYTES_MAX: usize = 128 << 20;

/// The number by which the API names the shard that holds the cluster's own records.
pub const SYSTEM_SHARD: u32 = 0x7fff;

impl From<response::Kind> for Response {
    fn from(kind: response::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl Member {
    pub fn kind_name(&self) -> &'static str {
        match self.kind() {
            ReplicaKind::Full => "full",
            ReplicaKind::Witness => "witness",
            ReplicaKind::ReadOnly => "read-only",
        }
    }
}

impl NodeStatus {
    /// One word for operators.
    pub fn state(&self) -> &'static str {
        let is_full = self.member.as_ref().is_some_and(|member| member.kind() == ReplicaKind::Full);
        match (self.reachable, is_full && !self.holds_lease) {
            (false, _) => "down",
            _ if self.quarantined => "quarantined",
            (true, true) => "behind",
            (true, false) => "up",
        }
    }
}

impl ClusterStatus {
    /// Each shard, the system shard last, with its configured group and its size at its largest replica.
    pub fn shards(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        let owners = self.config.iter().flat_map(move |config| {
            (0..).zip(config.shards.iter().copied()).chain([(SYSTEM_SHARD, config.system_shard)])
        });
        owners.map(|(shard, gid)| {
            let sizes = self.nodes.iter().filter_map(|node| node.shard_bytes.get(&shard).copied());
            (shard, gid, sizes.max().unwrap_or(0))
        })
    }
}
