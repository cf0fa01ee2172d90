//! Clusters whose nodes run different releases. A release is simulated by the range of versions at which it works.

use crate::history::Ending;
use crate::lists::Step;
use crate::run::{CALM, Run, simulate};
use crate::world::{address, sleep};
use henge_base::{ClusterVersion, SqlState, VersionRange};
use henge_replica::{CallError, Service, Unsupported};
use henge_shard::Reconfigure;
use henge_shard::ReplicaKind::{Full, Witness};
use std::collections::BTreeSet;
use std::sync::Arc;

const OLD: VersionRange = versions(3, 3);
const NEW: VersionRange = versions(3, 4);
const NEWER: VersionRange = versions(4, 5);

const fn versions(oldest: u8, newest: u8) -> VersionRange {
    VersionRange { oldest: ClusterVersion(oldest), newest: ClusterVersion(newest) }
}

impl Run {
    async fn restart_with(&self, machine: usize, versions: VersionRange) {
        self.world.on(machine, |node| async move { node.hand_over().await }).await;
        self.world.crash(machine);
        self.world.state().machines[machine].versions = versions;
        self.world.start(machine);
        sleep(1500).await;
    }

    /// What the members that are up believe, once they have had time to raise it.
    async fn active_versions(&self) -> BTreeSet<u8> {
        sleep(5000).await;
        let statuses = self.world.machines().filter_map(|machine| Some(self.world.node(machine)?.status()));
        statuses.filter(|status| status.id.is_some()).map(|status| status.cluster_version).collect()
    }

    async fn assert_writable(self: &Arc<Self>, machine: usize) {
        assert_eq!(self.transact(machine, &[Step::LockAndAppend(0), Step::LockAndAppend(1)]).await, Ending::Committed);
    }
}

#[test]
fn the_version_rises_only_once_every_node_can_follow() {
    simulate(1, CALM, |run| async move {
        run.init(&[Full, Full, Witness], 4).await;
        run.join(2).await;
        run.start_load(1, 1);
        for machine in [0, 1, 3, 4, 5] {
            run.restart_with(machine, NEW).await;
        }
        assert_eq!(run.active_versions().await, [3].into(), "the witness is still old");

        // Until then a node can go back, and one that is down holds the version back too.
        run.restart_with(4, OLD).await;
        run.world.crash(4);
        run.restart_with(2, NEW).await;
        assert_eq!(run.active_versions().await, [3].into());

        run.restart_with(4, NEW).await;
        assert_eq!(run.active_versions().await, [4].into());

        // The next release no longer works at version 3.
        for machine in 0..6 {
            run.restart_with(machine, NEWER).await;
        }
        assert_eq!(run.active_versions().await, [5].into());
    })
    .unwrap();
}

#[test]
fn a_node_that_cannot_follow_is_kept_out_and_told_why() {
    simulate(2, CALM, |run| async move {
        run.init(&[Full, Full, Witness], 4).await;
        for machine in 0..3 {
            run.restart_with(machine, NEW).await;
        }
        assert_eq!(run.active_versions().await, [4].into());

        let newcomer = Reconfigure::Members { gid: 1, add: run.new_members(&[Full]), remove: Vec::new(), force: false };
        let error = run.try_reconfigure(1, &newcomer).await.unwrap().unwrap_err();
        assert_eq!(error.code, SqlState::FEATURE_NOT_SUPPORTED);
        assert!(error.message.contains("the cluster is at version 4, and the node's release works at version 3"));
        assert!(run.world.db(3).is_none(), "it was not touched");

        // A witness has no catalog to tell it the version, so it starts. It refuses calls, and the others go on.
        run.restart_with(2, OLD).await;
        assert_eq!(call(&run, 2, Service::Entity, 0).await, Err(CallError::Unsupported(Unsupported::Version(OLD))));
        run.assert_writable(0).await;
        run.restart_with(2, NEW).await;

        run.world.crash(1);
        run.world.state().machines[1].versions = OLD;
        assert!(run.world.try_start(1).unwrap_err().message.contains("upgrade that node"));
        run.restart_with(1, NEW).await;
        run.assert_writable(1).await;
    })
    .unwrap();
}

#[test]
fn an_unknown_request_is_refused_and_not_left_to_time_out() {
    simulate(3, CALM, |run| async move {
        run.init(&[Full; 3], 4).await;
        for service in [Service::Membership, Service::Copy, Service::Entity, Service::Shard] {
            assert_eq!(call(&run, 1, service, u8::MAX).await, Err(CallError::Unsupported(Unsupported::Request)));
        }
        run.assert_writable(0).await;
    })
    .unwrap();
}

/// Calls `machine` from machine 0.
async fn call(run: &Run, machine: usize, service: Service, request: u8) -> Result<(), CallError> {
    let call = run.world.on(0, |node| async move {
        node.db().unwrap().replica().transport.exchange(&address(machine), service, vec![request]).await.map(drop)
    });
    call.await.unwrap()
}

#[test]
fn a_cluster_that_cannot_rise_further_does_not_ask_its_members() {
    let script = simulate(0, CALM, |run| async move {
        run.init(&[Full; 3], 1).await;
        run.settle().await.unwrap();
        run.world.state().network.tap = Some(Vec::new());
        sleep(5000).await;
        let frames = run.world.state().network.tap.take().unwrap();
        let asks = |frame: &bytes::Bytes| frame.windows(8).any(|window| window == b"Identify");
        assert!(!frames.is_empty() && !frames.iter().any(asks));
    });
    script.unwrap();
}
