//! The point in a group's history that a RESTORE goes back to.
//!
//! A transaction across groups may take its position after one that committed later. So there may be no moment at which
//! the group held just the entries up to a position. That state is then the one at a moment which covers them all, with
//! the entries beyond the position taken out again. The writes to any one key are in the same order either way.

use super::{PAGE_ENTRIES, past};
use crate::execute::Context;
use crate::write::pause;
use bytes::Bytes;
use henge_base::{Result, Timestamp, TxnId, err};
use henge_entity::LogEntry;
use henge_storage::{GroupKey, Key};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Point {
    /// `None` is before any row.
    pub moment: Option<Timestamp>,
    /// Nothing up to this position is undone.
    pub position: u64,
    /// What these keys held before the changes that the moment includes, and the point does not.
    pub earlier_rows: BTreeMap<Key, Option<Bytes>>,
    /// The transactions that made those.
    left_out: BTreeSet<TxnId>,
}

fn after(moment: Timestamp) -> std::ops::RangeInclusive<Timestamp> {
    Timestamp(moment.0 + 1)..=Timestamp::MAX
}

impl Point {
    pub async fn at_moment(group: &GroupKey, moment: Timestamp, context: &Context) -> Result<Self> {
        let position = context.txn.positions_within(group, after(moment)).await?.map(|later| later.start() - 1);
        let position = if let Some(position) = position { position } else { context.txn.position(group).await? };
        Ok(Self { moment: Some(moment), position, ..Self::default() })
    }

    pub async fn at_position(group: &GroupKey, position: i64, context: &Context) -> Result<Self> {
        let (txn, latest) = (&context.txn, context.txn.position(group).await?);
        let position = u64::try_from(position).ok().filter(|position| *position <= latest).ok_or_else(|| {
            err!(INVALID_PARAMETER_VALUE, "the entity group has no position {position}: its latest is {latest}")
        })?;
        let Some(before) = position.checked_sub(1) else { return Ok(Self::default()) };
        let (first_moment, own) = match txn.log(group, before, 1).await?.first() {
            Some(entry) if entry.position == position => (entry.committed_at, Some(entry.txn)),
            // The position changed no row, or its entry has expired. Its rows may have lasted until the next.
            Some(next) => (next.committed_at.just_before(), None),
            None => (txn.read_timestamp().await?, None),
        };

        let mut moment = first_moment;
        if let Some(later) = txn.positions_within(group, after(moment)).await? {
            each_entry(group, later.start() - 1, position, context, |entry| moment = moment.max(entry.committed_at))
                .await?;
        }
        let (mut point, mut ahead) = (Self { moment: Some(moment), position, ..Self::default() }, 0);
        let last = txn.positions_within(group, Timestamp::ZERO..=moment).await?.map_or(0, |all| *all.end());
        // A large transaction has many entries, and is kept whole.
        let leave_out = |entry: LogEntry| {
            if entry.committed_at <= moment && Some(entry.txn) != own {
                ahead += u64::from(entry.committed_at <= first_moment);
                point.left_out.insert(entry.txn);
                entry.changes.into_iter().for_each(|it| _ = point.earlier_rows.entry(it.key).or_insert(it.old));
            }
        };
        each_entry(group, position, last, context, leave_out).await?;

        if own.is_none() && past(context, first_moment).await?.position(group).await? > position + ahead {
            return Err(err!(SNAPSHOT_TOO_OLD, "position {position} of the entity group is no longer kept"));
        }
        Ok(point)
    }

    /// Whether going back to it undoes an entry after its position.
    pub fn undoes(&self, entry: &LogEntry) -> bool {
        self.moment.is_none_or(|moment| entry.committed_at > moment) || self.left_out.contains(&entry.txn)
    }
}

/// Those after one position, and up to another.
async fn each_entry(
    group: &GroupKey,
    mut after: u64,
    through: u64,
    context: &Context,
    mut visit: impl FnMut(LogEntry),
) -> Result<()> {
    while after < through {
        pause(context).await?;
        let page = context.txn.log(group, after, PAGE_ENTRIES).await?;
        after = page.last().map_or(through, |entry| entry.position);
        page.into_iter().filter(|entry| entry.position <= through).for_each(&mut visit);
    }
    Ok(())
}
