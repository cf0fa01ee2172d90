//! The failures that a replica group survives. A change of its members must not lower them by accident.

use crate::Node;
use crate::membership::{Candidate, NewMember, Place};
use futures::future::join_all;
use henge_base::cluster::{Member, ReplicaKind};
use henge_base::{Gid, Result, err};

/// How many nodes, whichever they are, a group of these kinds can lose and still work.
pub(super) fn failures_survived(kinds: impl Iterator<Item = ReplicaKind> + Clone) -> usize {
    let voters = kinds.clone().filter(|kind| *kind != ReplicaKind::ReadOnly).count();
    let full = kinds.filter(|kind| *kind == ReplicaKind::Full).count();
    (voters.saturating_sub(1) / 2).min(full.saturating_sub(1))
}

/// A site without which the group would have no majority, or no rows.
fn vital_site(members: &[Member]) -> Option<&str> {
    let voters = || members.iter().filter(|member| member.kind != ReplicaKind::ReadOnly);
    voters().map(|voter| voter.site.as_str()).find(|site| {
        let others = || voters().filter(|voter| voter.site != *site);
        2 * others().count() <= voters().count() || others().all(|voter| voter.kind != ReplicaKind::Full)
    })
}

/// Refuses a replacement after which the loss of one site would stop the group, if that is not so already.
/// Nodes may be added anywhere, since that is often the first step of a longer change.
pub(super) fn check_sites(gid: Gid, members: &[Member], remove: &[String], add: &[Candidate]) -> Result<()> {
    let staying = members.iter().filter(|member| !remove.contains(&member.address)).cloned();
    let afterwards = Vec::from_iter(staying.chain(add.iter().map(|candidate| candidate.as_member(0))));
    match vital_site(&afterwards) {
        Some(site) if !remove.is_empty() && vital_site(members).is_none() => Err(err!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "replica group {gid} would no longer survive the loss of site {site}; \
             start the new node with another --site, or add --force"
        )),
        _ => Ok(()),
    }
}

impl Node {
    /// Even a forced change must leave a group that works. New nodes are met later, and so count as running.
    pub(super) async fn require_running_majority(
        &self,
        gid: Gid,
        members: &[Member],
        remove: &[String],
        add: &[NewMember],
    ) -> Result<()> {
        let stays = |member: &&Member| member.kind != ReplicaKind::ReadOnly && !remove.contains(&member.address);
        let staying = Vec::from_iter(members.iter().filter(stays));
        let voters = staying.len() + add.iter().filter(|new| new.kind != ReplicaKind::ReadOnly).count();

        let answers = join_all(staying.iter().map(|member| self.place_at(&member.address))).await;
        let is_down = |(member, answer): &(&&Member, Option<_>)| !matches!(answer, Some((_, Place { id, is_quarantined: false, .. })) if *id == member.id);
        let down = Vec::from_iter(staying.iter().zip(answers).filter(is_down).map(|(member, _)| &member.address[..]));
        if 2 * (voters - down.len()) <= voters {
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "that would leave replica group {gid} without a majority, since these nodes are down: {}",
                down.join(", ")
            )
            .with_hint("start them, or remove them instead"));
        }
        Ok(())
    }
}
