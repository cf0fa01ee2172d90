//! Safe time: the time through which a replica has applied everything that will ever commit.
//!
//! A read at or below it needs no lease and no message, and gives the same rows on every replica, once the prepared
//! writes in its way are resolved.
//!
//! Only roster members propose, each with rising timestamps. Every message carries each member's latest
//! [`Announcement`], a promise to propose nothing more at or below some time. The promise says nothing of the records
//! that the member has proposed already, so it counts only once those are applied here. Safe time is the least of the
//! promises that count, and one silent member holds it back until a view starts without that member.
//!
//! Promises bind later views too. A view's records are all above its floor, which is above the clock of each member
//! that helped to start it and the [ceiling](crate::lease) of each that did not. So safe time never has to fall.

use henge_base::{NodeId, Timestamp};
use henge_paxos::{Ballot, Frontier, View};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

const WAITING_MAX: usize = 16;

/// "Apart from my first `proposed` records, I will propose nothing at or below `through`."
/// It counts only in the view in which it was made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub proposer: NodeId,
    pub proposed: u64,
    pub through: Timestamp,
}

#[derive(Debug, Default)]
pub struct SafeTime {
    time: Timestamp,
    view: Ballot,
    roster: Vec<Proposer>,
}

#[derive(Debug)]
struct Proposer {
    latest: Announcement,
    /// Announcements whose proposals are not all applied yet.
    waiting: VecDeque<Announcement>,
    applied_through: Timestamp,
}

impl SafeTime {
    pub fn resume(time: Timestamp) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn get(&self) -> Timestamp {
        self.time
    }

    /// For a replica that has taken on the rows of a peer whose safe time was `time`.
    pub fn raise(&mut self, time: Timestamp) {
        self.time = self.time.max(time);
    }

    /// Call it when `view` has started and all that it kept is applied. Until then, records that the
    /// view dropped may yet come back, so time stands still.
    pub fn start(&mut self, view: &View) {
        let proposer = |&proposer| Proposer {
            latest: Announcement { proposer, proposed: view.kept.of(proposer), through: view.floor },
            waiting: VecDeque::new(),
            applied_through: view.floor,
        };
        *self = Self {
            time: self.time.max(view.floor),
            view: view.ballot,
            roster: view.roster.iter().map(proposer).collect(),
        };
    }

    /// Dropping an announcement is always safe, since it only holds time back.
    pub fn note(&mut self, view: Ballot, announcement: Announcement) {
        let mut roster = self.roster.iter_mut().filter(|_| view == self.view);
        let Some(proposer) = roster.find(|known| known.latest.proposer == announcement.proposer) else { return };
        if announcement.through > proposer.latest.through {
            // The newest makes way, and not the oldest, which is the next to count.
            if announcement.proposed == proposer.latest.proposed || proposer.waiting.len() == WAITING_MAX {
                proposer.waiting.pop_back();
            }
            proposer.latest = announcement;
            proposer.waiting.push_back(announcement);
        }
    }

    /// Returns whether time moved.
    pub fn advance(&mut self, applied: &Frontier) -> bool {
        for proposer in &mut self.roster {
            let count = applied.of(proposer.latest.proposer);
            while let Some(met) = proposer.waiting.pop_front_if(|announcement| announcement.proposed <= count) {
                assert!(met.through > proposer.applied_through, "a member's announcements are kept in rising order");
                proposer.applied_through = met.through;
            }
        }

        let least = self.roster.iter().map(|proposer| proposer.applied_through).min().unwrap_or_default();
        let moved = least > self.time;
        self.time = self.time.max(least);
        moved
    }

    /// The latest word from each roster member. Passing it on spares followers a message to each other.
    pub fn announcements(&self) -> (Ballot, impl Iterator<Item = Announcement> + '_) {
        (self.view, self.roster.iter().map(|proposer| proposer.latest))
    }
}
