//! Spreading shards over replica groups.

use henge_base::Gid;
use henge_base::cluster::Config;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Evens the groups' loads to within one shard, with the fewest moves. The same input always gives the
/// same result. There must be a group.
pub fn rebalance(config: &mut Config) {
    let load = |gid: Gid| config.shards.iter().filter(|owner| **owner == gid).count();
    let mut gids: Vec<Gid> = config.groups.keys().copied().collect();
    if !gids.contains(&config.system_shard) {
        config.system_shard = gids[0];
    }
    // The spare shards go to those who have most already, since those need not move.
    gids.sort_by_key(|gid| Reverse(load(*gid)));
    let (each, spare) = (config.shards.len() / gids.len(), config.shards.len() % gids.len());
    let mut room: BTreeMap<Gid, usize> =
        gids.iter().enumerate().map(|(rank, gid)| (*gid, each + usize::from(rank < spare))).collect();

    let mut homeless = Vec::new();
    for owner in &mut config.shards {
        match room.get_mut(owner).filter(|room| **room > 0) {
            Some(room) => *room -= 1,
            None => homeless.push(owner),
        }
    }
    let vacancies = room.into_iter().flat_map(|(gid, room)| std::iter::repeat_n(gid, room));
    homeless.into_iter().zip(vacancies).for_each(|(owner, gid)| *owner = gid);
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    /// Tries every assignment.
    fn fewest_moves(before: &[Gid], gids: &[Gid]) -> usize {
        let assignment =
            |code: usize| (0..before.len() as u32).map(move |shard| gids[code / gids.len().pow(shard) % gids.len()]);
        let codes = (0..gids.len().pow(before.len() as u32))
            .filter(|code| is_balanced(&Vec::from_iter(assignment(*code)), gids));
        codes.map(|code| assignment(code).zip(before).filter(|(new, old)| new != *old).count()).min().unwrap()
    }

    fn is_balanced(shards: &[Gid], gids: &[Gid]) -> bool {
        let loads: Vec<_> = gids.iter().map(|gid| shards.iter().filter(|owner| *owner == gid).count()).collect();
        loads.iter().sum::<usize>() == shards.len() && loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1
    }

    fn random_config(random: &mut SmallRng, shards_max: usize, gid_max: Gid) -> Config {
        let shards = (0..random.random_range(1..=shards_max)).map(|_| random.random_range(1..=gid_max)).collect();
        let groups = (0..gid_max).map(|_| (random.random_range(1..=gid_max), Vec::new())).collect();
        Config { num: 1, shards, system_shard: 1, groups }
    }

    #[test]
    fn no_balanced_assignment_needs_fewer_moves() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..200 {
            let before = random_config(&mut random, 6, 4);
            let mut after = before.clone();
            rebalance(&mut after);
            let moves = before.shards.iter().zip(&after.shards).filter(|(old, new)| old != new).count();
            assert_eq!(
                moves,
                fewest_moves(&before.shards, &Vec::from_iter(before.groups.keys().copied())),
                "{before:?}"
            );
        }
    }

    #[test]
    fn joins_and_leaves_keep_the_balance_and_move_nothing_between_groups_that_stay() {
        let mut random = SmallRng::seed_from_u64(2);
        for _ in 0..500 {
            let mut before = random_config(&mut random, 100, 12);
            rebalance(&mut before);
            let mut after = before.clone();
            let gid = random.random_range(1..=12);
            if after.groups.len() == 1 || after.groups.remove(&gid).is_none() {
                after.groups.insert(gid, Vec::new());
            }
            rebalance(&mut after);
            assert!(is_balanced(&after.shards, &Vec::from_iter(after.groups.keys().copied())), "{after:?}");
            assert!(after.groups.contains_key(&after.system_shard));
            assert!(before.shards.iter().zip(&after.shards).all(|(old, new)| old == new || *old == gid || *new == gid));
        }
    }
}
