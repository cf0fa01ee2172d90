//! An operator who keeps changing the cluster, without waiting for one change to finish before the next.

use crate::run::Run;
use crate::world::{address, machine_at, sleep};
use henge_base::{Gid, Result};
use henge_shard::{Config, NewMember, Reconfigure, ReplicaKind};
use std::collections::BTreeMap;
use std::sync::Arc;

impl Run {
    pub fn new_members(&self, kinds: &[ReplicaKind]) -> Vec<NewMember> {
        kinds.iter().map(|kind| NewMember { address: address(self.world.add_machine()), kind: *kind }).collect()
    }

    /// Sends the request to a random node. `None` if that node dies.
    pub async fn try_reconfigure(&self, request: u128, change: &Reconfigure) -> Option<Result<Config>> {
        let (change, world) = (change.clone(), &self.world);
        let candidates: Vec<_> = world.machines().filter(|machine| world.db(*machine).is_some()).collect();
        let machine = (!candidates.is_empty()).then(|| world.one_of(&candidates))?;
        world.on(machine, |node| async move { node.reconfigure(request, change).await }).await
    }

    /// Makes the request twice, and expects one effect.
    pub async fn reconfigure(&self, change: Reconfigure) -> Config {
        let request = self.world.pick(0..u128::MAX);
        let config = self.try_reconfigure(request, &change).await.unwrap().unwrap();
        assert_eq!(self.try_reconfigure(request, &change).await.unwrap().unwrap(), config);
        config
    }

    pub async fn join(&self, gid: Gid) -> Config {
        self.reconfigure(Reconfigure::Join([(gid, self.new_members(&[ReplicaKind::Full; 3]))].into())).await
    }

    pub async fn keep_reconfiguring(self: Arc<Self>, groups_max: Gid) {
        let mut configs = BTreeMap::new();
        while !self.is_ending() {
            sleep(self.world.pick(50..2500)).await;
            let Some(change) = self.random_change(groups_max) else { continue };
            self.world.note(format_args!("{change:?}"));
            let request = self.world.pick(0..u128::MAX);
            let mut made = None;
            for _ in 0..3 {
                let Some(Ok(config)) = self.try_reconfigure(request, &change).await else { continue };
                if *made.get_or_insert(config.num) != config.num
                    || *configs.entry(config.num).or_insert(config.clone()) != config
                {
                    self.world.fail(format!("the controller contradicted itself about {config:?}"));
                }
            }
        }
    }

    fn random_change(&self, groups_max: Gid) -> Option<Reconfigure> {
        let world = &self.world;
        let catalogs = world.machines().filter_map(|machine| Some(world.db(machine)?.known_catalog()));
        let directory = catalogs.max_by_key(|catalog| catalog.version)?.directory.clone();
        let (gid, has_room) = (world.pick(1..=groups_max), world.machines().end < usize::from(groups_max) * 3 + 3);
        let members = directory.members(gid);
        let gets_new_nodes = directory.retired.contains_key(&gid) && has_room && directory.config.num.is_multiple_of(2);
        if members.is_empty() || gets_new_nodes {
            return has_room
                .then(|| Reconfigure::Join([(gid, self.new_members(&crate::run::some_kinds(world)[..3]))].into()));
        }
        if !directory.config.groups.contains_key(&gid) {
            let again = members.iter().map(|member| NewMember { address: member.address.clone(), kind: member.kind });
            return Some(Reconfigure::Join([(gid, again.collect())].into()));
        }
        let member = world.one_of(members);
        Some(match world.pick(0..8) {
            0..=2 => Reconfigure::Leave(vec![gid]),
            3 if has_room => Reconfigure::Members {
                gid,
                add: self.new_members(&[member.kind]),
                remove: vec![member.address],
                force: false,
            },
            4 if has_room => {
                let kind = world.one_of(&[ReplicaKind::Full, ReplicaKind::Witness, ReplicaKind::ReadOnly]);
                Reconfigure::Members { gid, add: self.new_members(&[kind]), remove: Vec::new(), force: false }
            }
            5 => Reconfigure::Members { gid, add: Vec::new(), remove: vec![member.address], force: true },
            _ => Reconfigure::Move { shard: world.pick(0..directory.config.shards.len() as u16), gid },
        })
    }
}

pub fn machines_of(config: &Config, gid: Gid) -> Vec<usize> {
    config.groups[&gid].iter().map(|member| machine_at(&member.address)).collect()
}
