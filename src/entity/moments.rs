//! Which moments may be read.
//!
//! Reading at a timestamp makes every replica group involved promise to commit nothing more at or below it, and so moves
//! their clocks there. A timestamp that no node has reached yet is therefore waited for, or refused. A moment that a
//! user names must also be one for which the timestamps kept true time, in every replica group.

use crate::Db;
use crate::router::Retry;
use crate::serve::{Refusal, ShareTime};
use futures::future::{BoxFuture, join_all};
use henge_base::{Result, Rule, Timestamp, err};
use henge_replica::Period;
use std::time::Duration;

/// Allows for a client's clock being a little ahead of the cluster's.
const FUTURE_AWAITED_MAX: Duration = Duration::from_millis(500);
/// Timestamps that are ahead of the time run at half speed, or for a moment not at all.
const WAITS_MAX: usize = 6;

impl Db {
    /// Exchanges timestamps and doubts with every replica group that answers. Returns the periods in doubt.
    pub fn share_time(&self) -> BoxFuture<'_, Vec<Period>> {
        Box::pin(async move {
            let (catalog, request) = (self.known_catalog(), ShareTime(self.replica().time_report()));
            let gids =
                catalog.directory.active().filter(|gid| *gid == self.replica().identity.gid || self.seems_up(*gid));
            let answers = join_all(gids.map(|gid| self.ask_group(gid, &request))).await;

            let mut periods = Vec::new();
            for report in answers.into_iter().flatten() {
                self.replica().note_time_report(&report);
                periods.extend(report.disputed);
            }
            // Another group's timestamps may just have put moments in doubt here.
            periods.extend(self.replica().time_report().doubts.periods());
            periods
        })
    }

    /// Returns once the cluster's timestamps have reached `time` of their own accord.
    pub(crate) async fn await_time(&self, time: Timestamp) -> Result<()> {
        let ahead_by =
            || Duration::from_micros(time.unix_micros().saturating_sub(self.replica().next_timestamp().unix_micros()));
        if ahead_by().is_zero()
            || (!self.replica().obeys(Rule::ReadsWaitForTheClock) && ahead_by() <= FUTURE_AWAITED_MAX)
        {
            return Ok(());
        }
        let mut retry = Retry::default();
        for _ in 0..WAITS_MAX {
            // Another replica group may be there already.
            self.share_time().await;

            // The timestamps of a node that is cut off stand still. What has passed since then is not the future.
            let has_passed = time.unix_micros() <= self.env().wall_micros();
            while has_passed && !self.replica().knows_the_time() && !ahead_by().is_zero() {
                retry.after(self, Refusal::NotReady).await?;
                self.share_time().await;
            }
            match ahead_by() {
                Duration::ZERO => return Ok(()),
                wait if wait <= FUTURE_AWAITED_MAX => tokio::time::sleep(wait).await,
                _ => break,
            }
        }
        Err(err!(INVALID_PARAMETER_VALUE, "cannot read at a moment in the future"))
    }

    /// Fails unless reading at `moment` would give the writes that had been made by that time of day. It is for
    /// moments that users name. A timestamp that came from the log stands for itself, and needs no check.
    pub fn check_moment(&self, moment: Timestamp) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            self.await_time(moment).await?;
            let is_in_doubt = self.share_time().await.iter().any(|period| period.contains(moment));
            if is_in_doubt && self.replica().obeys(Rule::DoubtfulMomentsAreRefused) {
                let error =
                    err!(SNAPSHOT_TOO_OLD, "that moment cannot be found: the cluster's clocks were wrong around then");
                return Err(error.with_hint("Name another moment, or undo by position or by transaction."));
            }
            Ok(())
        })
    }
}
