//! Raising the cluster's version, and keeping out nodes that cannot work at it.
//!
//! The active version is stored with the directory, so one transaction changes it in every replica group. A home whose
//! release can work at a higher one asks every member of the cluster for its range. If all of them answer, it raises
//! the version as far as they can all follow. A node that is down therefore holds the version back, since it may
//! return with its old release.
//!
//! No node can slip in between the asking and the raising. The raise commits only if the configuration is still the
//! one whose members were asked, and a change that adds nodes checks them against the version that it commits on.

use crate::Node;
use crate::membership::Candidate;
use futures::future::try_join_all;
use henge_base::{ClusterVersion, Result, VersionRange, err};
use henge_entity::{Db, Txn};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Refuses a node that could not work in a cluster at `active`.
pub(crate) fn check_can_follow(address: &str, versions: VersionRange, active: ClusterVersion) -> Result<()> {
    match versions.contains(active) {
        true => Ok(()),
        false => Err(err!(FEATURE_NOT_SUPPORTED, "{address} cannot join: {}", versions.explain_mismatch(active))),
    }
}

/// The lowest version at which all these nodes can work, if there is one.
pub(crate) fn first_version(candidates: &[Candidate]) -> Result<ClusterVersion> {
    let oldest = candidates.iter().map(|candidate| candidate.introduction.versions.oldest);
    let version = oldest.max().unwrap_or(ClusterVersion::FIRST);
    for Candidate { wanted, introduction } in candidates {
        check_can_follow(&wanted.address, introduction.versions, version)?;
    }
    Ok(version)
}

impl Node {
    pub(crate) async fn keep_version_current(self, db: Db) {
        let newest = db.env().versions().newest;
        while db.known_catalog().cluster_version.unwrap_or(ClusterVersion::FIRST) < newest {
            tokio::time::sleep(LOOK_EVERY).await;
            if db.is_housekeeper()
                && let Err(error) = self.raise_version(&db).await
            {
                tracing::debug!(%error, "cannot raise the cluster's version yet");
            }
        }
    }

    async fn raise_version(&self, db: &Db) -> Result<()> {
        let known = db.current_catalog().await?;
        let directory = &known.directory;
        let members = directory.active().flat_map(|gid| directory.members(gid));
        let answers = try_join_all(members.map(|member| async move {
            let introduction = self.identify(&member.address, Duration::ZERO).await?;
            match introduction.place.is_some_and(|place| place.id == member.id) {
                true => Ok(introduction.versions.newest),
                false => Err(err!(CONNECTION_FAILURE, "another node answers at {}", member.address)),
            }
        }));
        let Some(target) = answers.await?.into_iter().min() else { return Ok(()) };
        if target <= known.cluster_version.unwrap_or(ClusterVersion::FIRST) {
            return Ok(());
        }

        let raise = |txn: Txn| async move {
            txn.lock_catalog().await?;
            let is_due = txn.directory().config.num == directory.config.num && txn.cluster_version() < Some(target);
            if is_due {
                txn.set_cluster_version(target);
            }
            Ok(is_due)
        };
        if db.transact(raise).await? {
            tracing::info!(version = %target, "every node can follow, so the cluster's version has risen");
        }
        Ok(())
    }
}
