//! Getting what this replica has missed: from a peer's log, at a cost that follows the writes missed,
//! or, once that log is trimmed, by copying the peer's whole store.

use crate::export::{CopyRequest, CopyResponse, everything};
use crate::store::Store;
use crate::{Counter, RemoteExport, Replica, Service, State, log};
use henge_base::{NodeId, Rule};
use henge_coordinator::UpToDate;
use henge_paxos::Applied;
use henge_storage::{Batch, Column};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const RETRY_AFTER: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq)]
enum Fetched {
    Something,
    Nothing,
    Trimmed,
}

impl Replica {
    /// The peers that may have something that this replica needs.
    pub(super) fn catch_up_sources(&self, state: &State, now: Duration) -> Vec<NodeId> {
        let needs_anyone = state.progress.is_copying || state.paxos.needed_for_install().is_some();
        // A peer that hears this node has compared their logs.
        let linked = state.peers.heard(now).filter(|(_, peer)| peer.heartbeat.hears.contains(&self.identity.id));
        let sources = linked.filter(|(_, peer)| {
            let installed = peer.heartbeat.installed;
            let has_later_view = installed > state.paxos.view().ballot && installed >= state.paxos.promised();
            needs_anyone
                || (has_later_view && peer.heartbeat.has_started)
                || !state.paxos.applied().frontier.covers(&peer.applied_before)
        });
        sources.map(|(node, _)| node).collect()
    }

    pub(super) async fn keep_catching_up(self: Arc<Self>) {
        // The source of a copy is the one peer that is sure to have kept the log that follows it.
        let (mut last_useful, mut trimmed_at) = (None, BTreeSet::new());
        loop {
            self.fell_behind.notified().await;
            let (source, address, must_copy) = {
                let state = self.lock();
                let sources = self.catch_up_sources(&state, self.env.monotonic());
                let any = sources.get(self.env.random() as usize % sources.len().max(1)).copied();
                let Some(source) = last_useful.filter(|node| sources.contains(node)).or(any) else { continue };
                let Some(address) = state.peers.address(source, &state.paxos.view().configuration) else { continue };
                // A peer that is just as far behind will never say "trimmed".
                let is_ahead = |node| {
                    state.peers.last_applied(node).is_some_and(|theirs| !state.paxos.applied().frontier.covers(theirs))
                };
                let all_have_trimmed = trimmed_at.contains(&source)
                    && sources.iter().all(|node| trimmed_at.contains(node) || !is_ahead(*node));
                (source, address.to_owned(), state.progress.is_copying || all_have_trimmed)
            };
            let fetched = match must_copy {
                true => self.copy_store(&address).await.map_or(Fetched::Nothing, |()| Fetched::Something),
                false => self.fetch_from(&address).await,
            };
            tracing::trace!(node = self.identity.id, source, must_copy, ?fetched, "catching up");
            last_useful = (fetched == Fetched::Something).then_some(source);
            match fetched {
                Fetched::Something => trimmed_at.clear(),
                Fetched::Trimmed => {
                    trimmed_at.insert(source);
                }
                Fetched::Nothing => {
                    trimmed_at.remove(&source);
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
            self.fell_behind.notify_one();
        }
    }

    async fn fetch_from(&self, source: &str) -> Fetched {
        let after = self.lock().paxos.applied().frontier.clone();
        match self.transport.call(source, Service::Copy, &CopyRequest::Fetch { after }).await {
            Ok(CopyResponse::Records(records, view)) => {
                let (state, count) = (&mut *self.lock(), records.len());
                self.transport.counters.add(Counter::RecordsFetched, count);
                if state.quarantine().is_some() {
                    return Fetched::Nothing;
                }
                state.paxos.learn(records);
                view.into_iter().for_each(|view| state.paxos.learn_view(view));
                self.process_ready(state);
                if count > 0 { Fetched::Something } else { Fetched::Nothing }
            }
            // The records have arrived meanwhile, which is why the source was free to trim them.
            Ok(CopyResponse::Trimmed(trimmed)) if self.lock().paxos.applied().frontier.covers(&trimmed.frontier) => {
                Fetched::Nothing
            }
            Ok(CopyResponse::Trimmed(_)) if self.holds_rows() => Fetched::Trimmed,
            Ok(CopyResponse::Trimmed(mut trimmed)) => {
                let state = &mut *self.lock();
                let mut batch = Batch::default();
                log::trim(&mut batch, &mut state.progress, &trimmed);
                trimmed.merge(state.paxos.applied());
                self.jump_to(state, batch, trimmed);
                Fetched::Something
            }
            _ => Fetched::Nothing,
        }
    }

    /// Until it ends, this node takes no part in Paxos. It keeps its log, which others may need.
    async fn copy_store(&self, source: &str) -> Option<()> {
        let mut export = RemoteExport::open(self, source, Vec::new()).await?;
        {
            let state = &mut *self.lock();
            if !export.applied.frontier.covers(&state.paxos.applied().frontier) {
                return None;
            }
            state.paxos.stand_aside();
            tracing::info!(source, "the log that this node needs is trimmed; copying a peer's store");
            self.wipes.fetch_add(1, SeqCst);
            state.progress.is_copying = true;
            let (mut batch, (start, end)) = (Batch::default(), everything());
            Column::sharded().iter().for_each(|column| batch.delete_range(*column, &start, &end));
            log::put_meta(&mut batch, log::PROGRESS, &state.progress);
            self.process_ready_with(state, batch, |_| {});
        }
        while let Some(pairs) = export.next_chunk().await? {
            let mut batch = Batch::default();
            pairs.iter().for_each(|pair| batch.put(pair.column, &[&pair.key], &[&pair.value]));
            self.engine.write(batch).inspect_err(|error| self.report_damage(error)).ok()?;
        }
        let store = Store::open(self.engine.clone(), &self.identity, false)
            .inspect_err(|error| self.report_damage(error))
            .ok()?;

        let state = &mut *self.lock();
        state.store = store;
        state.up_to_date = UpToDate::default();
        state.progress.is_copying = false;
        // The source may have discarded what a read at this node's old safe time would need.
        state.safe_time.raise(export.safe_time);
        state.progress.safe_time = state.safe_time.get();
        state.progress.wiped_in = export.applied.view;
        let mut batch = Batch::default();
        if self.obeys(Rule::MarkComesWithCopies) {
            state.retention.discarded.merge(&export.discarded);
        }
        // The mark is stored in the same batch that declares the copy complete.
        log::put_meta(&mut batch, log::DISCARDED, &state.retention.discarded);
        log::trim(&mut batch, &mut state.progress, &export.applied);
        self.jump_to(state, batch, export.applied);
        self.transport.counters.add(Counter::StoresCopied, 1);
        Some(())
    }

    fn jump_to(&self, state: &mut State, mut batch: Batch, applied: Applied) {
        log::put_meta(&mut batch, log::APPLIED, &applied);
        state.paxos.adopt(applied);
        self.process_ready_with(state, batch, |_| {});
    }
}
