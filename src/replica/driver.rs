//! Carrying out what the cores decide: writing their steps, syncing, and sending their messages.
//!
//! Paxos and the coordinator do no I/O. Three things drive them, each under the replica's lock: a frame from a peer
//! (`receive`), a tick (`keep_ticking`) and the end of a sync (`keep_syncing`). All three end in `process_ready_with`,
//! which keeps to this order:
//!
//! 1. Readers who take no lock are warned of the new records, and of a lease that is lost. Then messages leave. That
//!    is safe before anything is written, since the cores hold back every answer that promises durability until `end_sync`.
//! 2. The steps are written as one batch, with the record of how far the log is applied. A crash keeps a prefix of the
//!    batches, so it never parts a record's effects from that count.
//! 3. Proposers hear that their records are visible, now that readers can find the rows.
//! 4. Safe time moves and is published, last, since a read at the new time must find all of the above in the store.
//!
//! The sync itself runs outside the lock. `begin_sync` notes what has been written so far, and only that counts as
//! durable when it ends. After any error of the disk the replica stops for good.

use crate::wire::{GroupFrame, GroupMessage};
use crate::{Counter, Replica, State, Value, log};
use henge_base::env::Lane;
use henge_base::{NodeId, Result, Rule};
use henge_coordinator::{Announcement, UpToDate};
use henge_paxos::{Ballot, Message, Record, StateChange};
use henge_storage::payload::Payload;
use henge_storage::{Batch, Column};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::sync::oneshot;

const TICK: Duration = Duration::from_millis(20);

/// Roughly what a step adds to a batch.
fn written_bytes(step: &StateChange<Value>) -> usize {
    match step {
        StateChange::Hold(record) => 128 + record.value.size(),
        StateChange::Apply(record) => 256 + record.value.size() * 3 / 2,
        _ => 0,
    }
}

impl State {
    pub(super) fn wants_disk(&self) -> bool {
        let has_batch = self.paxos.has_unsent() && !self.pacing.holds_back();
        self.paxos.needs_sync() || has_batch || self.granter.wants_disk() || !self.sync_waiters.is_empty()
    }
}

impl Replica {
    pub fn receive(&self, from: NodeId, address: &str, frame: GroupFrame) {
        let state = &mut *self.lock();
        if state.has_failed {
            return;
        }
        let now = self.env.monotonic();
        if !self.admits(state, now, from, address, &frame) {
            return;
        }

        // A peer's timestamps follow the group's time and not its own wall clock, so they can be taken on trust.
        state.paxos.observe(frame.clock);
        match frame.message {
            GroupMessage::Heartbeat(heartbeat) => self.on_heartbeat(state, now, from, *heartbeat),
            GroupMessage::Replication(_) | GroupMessage::Election(_) if state.progress.is_copying => {}
            GroupMessage::Replication(message) | GroupMessage::Election(message) => {
                if let Message::Promise(promise) = &message {
                    state.peers.note_members(&promise.installed.configuration);
                }
                state.paxos.receive(now, from, message);
            }
            GroupMessage::Grant(grant) => self.on_grant(state, from, grant),
            GroupMessage::RequestAnnouncement => self.send(state, &[from], Lane::Log, GroupMessage::Announce),
            GroupMessage::Announce => {}
        }

        // The message may have started the view in which its announcements were made.
        self.process_ready_with(state, Batch::default(), |state| {
            for announcement in &frame.announcements {
                self.note_announcement(state, frame.announced_in, *announcement);
            }
        });
    }

    fn note_announcement(&self, state: &mut State, view: Ballot, mut announcement: Announcement) {
        if !self.obeys(Rule::AnnouncementAwaitsProposals) {
            announcement.proposed = 0;
        }
        state.safe_time.note(view, announcement);
    }

    /// Promises to propose nothing more at or below the clock, as far as the ceiling allows.
    pub(super) fn announce(&self, state: &mut State) {
        if state.paxos.is_active() {
            let view = state.paxos.view().ballot;
            let through = state.paxos.clock().min(state.holder.ceiling(view));
            let announcement = Announcement { proposer: self.identity.id, proposed: state.paxos.proposed(), through };
            self.note_announcement(state, view, announcement);
        }
    }

    pub(super) fn frame(&self, state: &mut State, message: GroupMessage) -> GroupFrame {
        self.announce(state);
        let (mark, clock) = (state.admission.lineage.mark(), state.paxos.clock());
        let (announced_in, announcements) = state.safe_time.announcements();
        GroupFrame { mark, clock, announced_in, announcements: announcements.collect(), message }
    }

    pub(super) fn send(&self, state: &mut State, nodes: &[NodeId], lane: Lane, message: GroupMessage) {
        let frame = self.frame(state, message);
        let others = nodes.iter().filter(|node| **node != self.identity.id);
        let addresses = others.filter_map(|node| state.peers.address(*node, &state.paxos.view().configuration));
        self.transport.send_to_group(nodes, addresses, lane, frame);
    }

    pub(super) fn process_ready(&self, state: &mut State) {
        self.process_ready_with(state, Batch::default(), |_| {});
    }

    /// Writes `batch` together with the cores' steps, and runs `then` once they have taken effect.
    pub(super) fn process_ready_with(&self, state: &mut State, mut batch: Batch, then: impl FnOnce(&mut State)) {
        if state.has_failed {
            return;
        }
        let ready = state.paxos.take_ready();
        let changes_store = self.activity.note(&ready.steps, &state.store.catalog_group);
        self.withdraw_lost_lease(state);
        self.clock.observe(state.paxos.clock());
        for (nodes, message) in ready.messages {
            self.send(state, &nodes, Lane::Log, message.into());
        }

        let has_started = ready.steps.iter().any(|step| matches!(step, StateChange::Start(_)));
        let has_installed = ready.steps.iter().any(|step| matches!(step, StateChange::Install(_)));
        let mut has_changed = ready.steps.iter().any(|step| !matches!(step, StateChange::Hold(_)));
        let written = self.take_steps(state, &mut batch, ready.steps);
        if let Err(error) = written.and_then(|()| if batch.is_empty() { Ok(()) } else { self.engine.write(batch) }) {
            return self.fail(state, error);
        }

        self.cluster_env.note_newest(state.paxos.clock());
        state.queue.answer_visible(state.paxos.applied().frontier.of(self.identity.id));
        then(state);

        // A new view needs new leases, and a clock near its ceiling a new ceiling, before the next beat is due.
        if has_started
            || has_installed
            || (state.paxos.is_on_roster() && state.holder.is_running_out(state.paxos.clock()))
        {
            self.send_heartbeats(state, self.env.monotonic());
        }
        self.announce(state);
        has_changed |= state.safe_time.advance(&state.paxos.applied().frontier);
        self.publish(state);
        if changes_store {
            self.activity.begin_epoch();
        }
        if has_changed {
            self.wake_concerned(state);
        }

        let me = self.identity.id;
        state.pacing.note(state.paxos.held_of(me), state.paxos.applied().frontier.of(me), || self.env.monotonic());
        if state.wants_disk() {
            self.disk_wanted.notify_one();
        }
        if state.paxos.needed_for_install().is_some() {
            self.fell_behind.notify_one();
        }
    }

    fn take_steps(&self, state: &mut State, batch: &mut Batch, steps: Vec<StateChange<Value>>) -> Result<()> {
        // Growing it would copy it several times.
        batch.reserve(steps.iter().map(written_bytes).sum());
        let mut applied = 0;
        for step in steps {
            match step {
                StateChange::Promise(ballot) => log::put_meta(batch, log::PROMISE, &ballot),
                StateChange::Hold(record) => {
                    batch.put_encoded(Column::Log, &[&log::record_key(record.proposer, record.number)], &record);
                    state.logged.insert(record.proposer, record.number);
                    state.checkpoints.note_logged(record.weight());
                    for entry in record.value.entries() {
                        state.up_to_date.invalidate(&entry.group, record.timestamp, (record.proposer, record.number));
                    }
                }
                StateChange::Drop { proposer, number } => {
                    batch.delete(Column::Log, &[&log::record_key(proposer, number)]);
                    state.logged.entry(proposer).and_modify(|logged| *logged = (number - 1).min(*logged));
                }
                StateChange::Install(view) => {
                    log::put_meta(batch, log::VIEW, &view);
                    // The records that the view keeps are held again by the steps that follow.
                    state.up_to_date = UpToDate::default();
                    if !self.obeys(Rule::DroppedRecordIsInDoubt) {
                        state.queue.drop_beyond(view.kept.of(self.identity.id));
                    }
                }
                StateChange::Apply(record) => {
                    self.apply(state, batch, &record)?;
                    applied += 1;
                }
                StateChange::Start(view) => {
                    tracing::info!(view = view.ballot.round, roster = ?view.roster, "a view has started");
                    self.transport.counters.add(Counter::ViewsStarted, 1);
                    // Only now is a dropped record gone for good: a view that never starts decides nothing.
                    state.queue.drop_beyond(view.kept.of(self.identity.id));
                    state.safe_time.start(&view);
                }
            }
        }
        if applied > 0 {
            self.transport.counters.add(Counter::RecordsApplied, applied);
            log::put_meta(batch, log::APPLIED, state.paxos.applied());
        }
        Ok(())
    }

    fn apply(&self, state: &mut State, batch: &mut Batch, record: &Record<Value>) -> Result<()> {
        let logged = state.logged.get(&record.proposer).copied().unwrap_or(0);
        assert!(record.number <= logged, "a record is in the log before it is applied");
        state.admission.tips.note(record.proposer, record.number, record.timestamp);

        for entry in record.value.entries() {
            state.up_to_date.validate(&entry.group, record.timestamp);
        }
        if record.proposer == self.identity.id {
            state.queue.remove_applied(&record.value);
        }
        match &*record.value {
            Payload::Wipe(_) => {
                self.wipes.fetch_add(1, SeqCst);
                state.progress.wiped_in = record.view;
                log::put_meta(batch, log::PROGRESS, &state.progress);
            }
            Payload::Discarded(marks) if self.obeys(Rule::MarkMovesWithShards) => {
                marks.iter().for_each(|(shard, mark)| state.retention.discarded.raise_in(*shard, *mark));
                log::put_meta(batch, log::DISCARDED, &state.retention.discarded);
            }
            _ => {}
        }
        if self.holds_rows() { state.store.apply(batch, &record.value) } else { Ok(()) }
    }

    /// Waits until all that has been written is durable. False if the replica has failed instead.
    pub(super) async fn await_sync(&self) -> bool {
        let (waiter, synced) = oneshot::channel();
        {
            let state = &mut *self.lock();
            if state.has_failed {
                return false;
            }
            state.sync_waiters.push(waiter);
        }
        self.disk_wanted.notify_one();
        synced.await.is_ok()
    }

    pub(super) async fn keep_syncing(self: Arc<Self>) {
        loop {
            self.env.flush();
            self.disk_wanted.notified().await;
            let (ticket, grants, waiters, applied) = {
                let state = &mut *self.lock();
                if !state.wants_disk() {
                    continue;
                }
                let now = self.env.monotonic();
                let mut batch = Batch::default();
                let (ceilings, lease_stretch, grants) = state.granter.begin_sync();
                if !grants.is_empty() {
                    log::put_meta(&mut batch, log::CEILINGS, ceilings);
                    log::put_meta(&mut batch, log::LEASE_STRETCH, &lease_stretch);
                }
                let has_voted = state.has_voted();
                state.admission.lineage.begin_sync(&mut batch, has_voted);
                let ticket = state.paxos.begin_sync(now);
                state.syncing_since = Some(now);
                self.process_ready_with(state, batch, |_| {});
                (ticket, grants, std::mem::take(&mut state.sync_waiters), state.paxos.applied().frontier.clone())
            };
            self.env.flush();
            let synced = self.engine.sync().await;
            self.transport.counters.add(Counter::Syncs, 1);

            let state = &mut *self.lock();
            if let Err(error) = synced {
                self.fail(state, error);
            }
            if state.has_failed {
                return;
            }
            let now = self.env.monotonic();
            if let Some(began_at) = state.syncing_since.take() {
                state.patience.note_delay(began_at, now);
            }
            state.admission.lineage.end_sync();
            state.checkpoints.synced = applied;
            for waiter in waiters {
                waiter.send(()).ok();
            }
            state.granter.end_sync(&grants);
            grants.into_iter().for_each(|(holder, grant)| self.send_grant(state, holder, grant));
            state.paxos.end_sync(now, ticket, || state.granter.obligations(now));
            self.process_ready(state);
        }
    }

    pub(super) async fn keep_ticking(self: Arc<Self>) {
        loop {
            {
                let state = &mut *self.lock();
                if state.has_failed {
                    return;
                }
                let mut batch = Batch::default();
                self.keep_time(state, &mut batch);

                let now = self.env.monotonic();
                self.adapt_timeouts(state, now);
                state.admission.tick(now);
                state.paxos.tick(now);
                state.queue.give_up_on_old(now, state.patience.stretch(), state.paxos.transfer_time_max());
                self.watch_roster(state, now);
                self.upkeep(state, now, &mut batch);
                self.process_ready_with(state, batch, |state| self.beat(state, now));
                self.count_lock_usage(state);
                state.wake_all();
            }
            tokio::time::sleep(TICK).await;
        }
    }
}
