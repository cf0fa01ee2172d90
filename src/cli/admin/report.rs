//! Prints configurations and the cluster's status.

use crate::shell::print_table;
use henge_base::ShardId;
use henge_client::proto::{ClusterStatus, Config, Member};
use indicatif::HumanBytes;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

pub fn config_json(config: &Config) -> Value {
    let member = |member: &Member| json!({"id": member.id, "address": member.address, "site": member.site, "kind": member.kind_name()});
    let groups: Map<_, _> = config
        .groups
        .iter()
        .map(|(gid, group)| (gid.to_string(), group.members.iter().map(member).collect()))
        .collect();
    json!({"num": config.num, "shards": config.shards, "system_shard": config.system_shard, "groups": groups})
}

pub fn config(config: &Config, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "Configuration {}. The system shard is in group {}.\n", config.num, config.system_shard)?;
    let rows = config.groups.iter().map(|(gid, group)| {
        let shards: Vec<u32> =
            (0..).zip(&config.shards).filter(|(_, owner)| *owner == gid).map(|(shard, _)| shard).collect();
        let members =
            group.members.iter().map(|member| format!("{} ({}, {})", member.address, member.site, member.kind_name()));
        [gid.to_string(), members.collect::<Vec<_>>().join("\n"), shards.len().to_string(), ranges(&shards)]
    });
    print_table(output, ["group", "nodes", "count", "shards"], rows)
}

pub fn status(status: &ClusterStatus, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "Configuration {}.\n", status.config.as_ref().map_or(0, |config| config.num))?;
    let nodes = status.nodes.iter().filter_map(|node| {
        let member = node.member.as_ref()?;
        let if_up = |text: String| if node.reachable { text } else { String::new() };
        Some([
            node.gid.to_string(),
            member.id.to_string(),
            member.address.clone(),
            member.site.clone(),
            member.kind_name().into(),
            node.state().into(),
            node.roster.iter().map(u32::to_string).collect::<Vec<_>>().join(" "),
            if_up(node.lag_records.to_string()),
            if_up(HumanBytes(node.shard_bytes.values().sum()).to_string()),
        ])
    });
    print_table(output, ["group", "node", "address", "site", "kind", "state", "roster", "lag", "size"], nodes)?;

    for node in status.nodes.iter().filter(|node| !node.complaint.is_empty()) {
        let address = node.member.as_ref().map_or("", |member| &member.address);
        writeln!(output, "{address} does not serve: {}.\n", node.complaint)?;
    }

    let mut sizes = BTreeMap::<u32, Vec<u64>>::new();
    for (_, gid, bytes) in status.shards().filter(|(shard, ..)| *shard != u32::from(ShardId::SYSTEM.0)) {
        sizes.entry(gid).or_default().push(bytes);
    }
    let groups = sizes.iter().map(|(gid, sizes)| {
        let [total, smallest, largest] =
            [Some(sizes.iter().sum()), sizes.iter().copied().min(), sizes.iter().copied().max()]
                .map(|bytes| HumanBytes(bytes.unwrap_or(0)).to_string());
        [gid.to_string(), sizes.len().to_string(), total, smallest, largest]
    });
    print_table(output, ["group", "shards", "size", "smallest shard", "largest shard"], groups)?;

    if !status.groups_changing.is_empty() {
        writeln!(
            output,
            "Groups that are leaving, changing members or without a majority: {}.",
            ranges(&status.groups_changing)
        )?;
    }
    if status.shards_moving.is_empty() {
        return writeln!(output, "No moves under way.");
    }
    writeln!(output, "Shards that are moving, or whose group is down: {}.", ranges(&status.shards_moving))?;
    let moves: BTreeMap<_, _> =
        status.nodes.iter().flat_map(|node| &node.moves).map(|moving| (moving.shard, moving)).collect();
    let moves = moves.values().map(|moving| {
        [
            moving.shard.to_string(),
            moving.from_gid.to_string(),
            moving.to_gid.to_string(),
            HumanBytes(moving.bytes_copied).to_string(),
        ]
    });
    print_table(output, ["shard", "from group", "to group", "copied"], moves)
}

/// Ascending numbers, as in `0-3 7`.
pub fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(" ")
}
