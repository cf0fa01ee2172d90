//! Random kills, pauses, partitions and rebalancing under a checked workload.
//!
//! `HENGE_SOAK_SECONDS` sets its length. `HENGE_SOAK_SEED` repeats a run's faults, though not its timing.

use crate::harness::Cluster;
use crate::harness::workload::Workload;
use rand::prelude::*;
use rustix::process::Signal;
use std::time::{Duration, Instant};

const NODES: usize = 6;

#[test]
fn soak() {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let (length, seed) = (setting("HENGE_SOAK_SECONDS"), setting("HENGE_SOAK_SEED"));
    // The short run of the test suite always takes the same faults.
    let seed = seed.or(length.map(|_| rand::random())).unwrap_or(1);
    println!("seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);

    let mut cluster = Cluster::start(3);
    let second = cluster.add_nodes(3);
    cluster.admin(&["join", "2", &second, "--wait"]).ok();
    let workload = Workload::start(&cluster);
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(length.unwrap_or(15)) {
        if random.random_bool(0.5) {
            rebalance(&cluster, &mut random);
        }
        disturb(&mut cluster, &workload, &mut random);
        workload.wait_for_progress();
    }
    cluster.admin(&["status", "--wait"]).ok();
    let record = workload.finish().check();
    cluster.admin(&["verify"]).ok();
    let (calls, transfers, audits, errors) =
        (record.events.len(), record.transfers, record.totals.len(), record.errors.len());
    println!("checked {calls} increments and reads, {transfers} transfers and {audits} totals; {errors} calls failed");
}

/// It does not wait, so the next fault meets the shards on their way.
fn rebalance(cluster: &Cluster, random: &mut StdRng) {
    let gid = random.random_range(1..=2);
    if random.random_bool(0.7) {
        let shard = random.random_range(0..12);
        println!("shard {shard} moves to group {gid}");
        cluster.admin(&["move", &shard.to_string(), &gid.to_string()]).ok();
    } else {
        println!("group {gid} leaves and joins again");
        cluster.admin(&["leave", &gid.to_string(), "--wait"]).ok();
        cluster.admin(&["join", &gid.to_string(), &cluster.peer_addresses(3 * gid - 3..3 * gid)]).ok();
    }
}

fn disturb(cluster: &mut Cluster, workload: &Workload, random: &mut StdRng) {
    let (node, other) = (random.random_range(0..NODES), random.random_range(0..NODES));
    let pause = Duration::from_millis(random.random_range(0..3000));
    let fault =
        *["kill", "stop", "pause", "isolate", "cut one way", "lose a site", "kill a group"].choose(random).unwrap();
    println!("{fault}: node {node}");
    let victims: Vec<usize> = match fault {
        "lose a site" => (0..NODES).filter(|victim| victim % 3 == node % 3).collect(),
        "kill a group" => (0..NODES).filter(|victim| victim / 3 == node / 3).collect(),
        "kill" => vec![node],
        _ => Vec::new(),
    };
    victims.iter().for_each(|victim| cluster.nodes[*victim].kill());
    match fault {
        "stop" => assert!(cluster.nodes[node].terminate().success()),
        "pause" => cluster.nodes[node].signal(Signal::STOP),
        "isolate" => cluster.isolate(node),
        "cut one way" if other != node => cluster.cut_link(node, other),
        _ => {}
    }
    std::thread::sleep(pause);
    if matches!(fault, "kill" | "stop" | "lose a site") {
        workload.wait_for_progress();
    }

    cluster.heal();
    victims.iter().for_each(|victim| cluster.nodes[*victim].restart());
    match fault {
        "stop" => cluster.nodes[node].restart(),
        "pause" => cluster.nodes[node].signal(Signal::CONT),
        _ => {}
    }
    cluster.wait_until_ready(0..NODES);
}
