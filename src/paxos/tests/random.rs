//! Any message that was ever sent may arrive at any time, any number of times. No assertion may fail for that, and all
//! nodes must end with the same records.

use super::group::Group;
use henge_base::NodeId;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use std::time::Duration;

fn deliver_one(group: &mut Group, random: &mut SmallRng) {
    // Recent messages are favoured, so that there is progress to disturb.
    let reach = if random.random_bool(0.8) { 6 } else { usize::MAX };
    if let Some(envelope) = group.in_flight[group.in_flight.len().saturating_sub(reach)..].choose(random) {
        group.receive(envelope.clone());
    }
}

fn take_a_step(group: &mut Group, random: &mut SmallRng) {
    let ids = group.ids();
    let (id, other) = (*ids.choose(random).unwrap(), *ids.choose(random).unwrap());
    match random.random_range(0..200) {
        0 | 1 => {
            let others = ids.iter().copied().filter(|other| *other != id && random.random_bool(0.3));
            group.campaign(id, [id].into_iter().chain(others).collect());
        }
        2 => group.restart(id),
        3 | 4 => group.fetch(id, other),
        5 => copy_store(group, id, other),
        6..20 => group.propose(id, random.random_range('a'..='z')),
        20..30 => {
            group.now += Duration::from_millis(random.random_range(0..150));
            group.act(id, |paxos, now| paxos.tick(now));
        }
        30..60 => group.sync(id),
        60..75 => group.sync_during(id, |group| deliver_one(group, random)),
        _ => deliver_one(group, random),
    }
}

fn copy_store(group: &mut Group, id: NodeId, source: NodeId) {
    let applied = group.paxos(source).applied().clone();
    if applied.frontier.covers(&group.paxos(id).applied().frontier) {
        group.act(id, |paxos, _| {
            paxos.stand_aside();
            paxos.adopt(applied);
        });
    }
}

#[test]
fn late_repeated_and_reordered_messages_fail_no_assertion() {
    let seeds = std::env::var("HENGE_PAXOS_SEEDS").map_or(300, |count| count.parse().unwrap());
    let mut chosen = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut group, mut random) = (Group::new([3, 3, 5][seed as usize % 3]), SmallRng::seed_from_u64(seed));
        for _ in 0..1500 {
            take_a_step(&mut group, &mut random);
        }
        chosen += group.chosen.len();

        // One calm view change must bring every record that was ever applied to every node.
        let ids = group.ids();
        group.in_flight.clear();
        group.campaign(1, ids.clone());
        for &source in &ids {
            group.settle(&ids);
            ids.iter().for_each(|id| group.fetch(*id, source));
        }
        group.settle(&ids);
        for id in ids {
            assert!(group.paxos(id).is_active());
            assert_eq!(group.applied_at(id).len(), group.chosen.len());
        }
    }
    assert!(chosen as u64 > seeds, "only {chosen} records were chosen");
}
