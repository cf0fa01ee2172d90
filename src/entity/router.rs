//! Getting an operation to a node that can serve it, through failovers and shard moves.
//!
//! Routing works on guesses: this node's view, the configuration, and what others last said. A wrong
//! guess costs a refusal and another try, never a wrong answer.

use crate::Db;
use crate::serve::{Answer, GetView, Leaders, Operation, Refusal, decode_answer};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use henge_base::cluster::{Member, ReplicaKind};
use henge_base::{Gid, NodeId, ShardId, err};
use henge_replica::{CallError, Counter, Service, Unsupported};
use henge_storage::GroupKey;
use henge_storage::codec::encode;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Long enough for a failover on a loaded machine.
const UNAVAILABLE_AFTER: Duration = Duration::from_secs(10);
const CUT_OFF_AFTER: Duration = Duration::from_secs(3);
const BUSY_FOR_MAX: Duration = Duration::from_secs(300);
const BACK_OFF_MAX: Duration = Duration::from_millis(40);

/// One request holds the replica's lock for this many keys at most.
pub const BATCH_WEIGHT_MAX: usize = 4096;
const REQUESTS_IN_FLIGHT_MAX: usize = 8;

#[derive(Default)]
pub struct Routes {
    /// Where shards were last found, when that is not where the configuration puts them.
    owners: FxHashMap<ShardId, Gid>,
    /// Nodes that did not answer. They are tried last until they answer a check.
    pub suspected: BTreeSet<NodeId>,
    /// A group that is being added, and is not in the directory yet.
    pub introduced: BTreeMap<Gid, Vec<Member>>,
    /// The groups' members according to a change that is prepared here. A group that has already applied that change
    /// may have none of its old members left, so these are the only way to reach it.
    pub(super) successors: BTreeMap<Gid, Vec<Member>>,
}

/// Paces the tries of one request, and says when to stop.
#[derive(Default)]
pub struct Retry {
    tries: u32,
    failing_since: Option<Duration>,
    busy_since: Option<Duration>,
}

impl Retry {
    /// Waits a little if `refusal` may pass, and returns it if not.
    pub async fn after(&mut self, db: &Db, refusal: Refusal) -> Answer<()> {
        let now = db.env().monotonic();
        match refusal {
            Refusal::Busy | Refusal::Yield => {
                self.failing_since = None;
                if now > *self.busy_since.get_or_insert(now) + BUSY_FOR_MAX {
                    return Err(refusal);
                }
            }
            Refusal::NotReady | Refusal::NotOwner | Refusal::NotLeader | Refusal::Unknown => {
                let failing_for = now - *self.failing_since.get_or_insert(now);
                let is_not_ready = matches!(refusal, Refusal::NotReady);
                if let Some(reason) = db.replica().inspect(|state| state.quarantine().map(str::to_owned))
                    && is_not_ready
                {
                    return Err(err!(CANNOT_CONNECT_NOW, "this node does not serve: {reason}").into());
                }
                let is_cut_off = is_not_ready && db.is_cut_off(now);
                if failing_for > UNAVAILABLE_AFTER * db.replica().transport.greatest_stretch() || is_cut_off {
                    return Err(refusal);
                }
            }
            _ => return Err(refusal),
        }
        if self.tries > 0 || matches!(refusal, Refusal::Yield) {
            let longest = BACK_OFF_MAX.min(Duration::from_millis(1 << self.tries.min(10)));
            tokio::time::sleep(longest.mul_f64((db.env().random() % 100) as f64 / 100.0)).await;
        }
        self.tries += 1;
        Ok(())
    }
}

impl Db {
    fn is_cut_off(&self, now: Duration) -> bool {
        let me = self.replica().identity.id;
        let (view, cut_off_for) = self.replica().inspect(|state| (state.view().clone(), state.cut_off_for(now)));
        let has_worked = view.ballot.round > 0 && view.configuration.everyone().any(|member| member.id == me);
        has_worked && cut_off_for > CUT_OFF_AFTER * self.replica().transport.stretch()
    }

    /// Routes to a replica group that is being added, and is not in the directory yet.
    pub fn introduce(&self, gid: Gid, members: Vec<Member>) {
        self.routes().introduced.insert(gid, members);
    }

    pub fn forget_introduction(&self, gid: Gid) {
        self.routes().introduced.remove(&gid);
    }

    /// Whether the node failed to answer, and has not answered since.
    pub fn suspects(&self, node: NodeId) -> bool {
        self.routes().suspected.contains(&node)
    }

    /// Whether this node's replica group serves the shard, as far as it knows.
    pub fn holds(&self, shard: ShardId) -> bool {
        self.replica().inspect(|state| state.view().configuration.serves(shard))
    }

    /// False if even the group's likeliest member has not been answering.
    pub fn seems_up(&self, gid: Gid) -> bool {
        self.members(gid).first().is_some_and(|best| !self.routes().suspected.contains(&best.id))
    }

    /// Guesses which replica group serves each shard.
    pub(super) fn owners(&self) -> impl Fn(ShardId) -> Gid + '_ {
        let (view, catalog) = (self.replica().view(), self.known_catalog());
        // A node that has been removed may hear of no more views, and its last says nothing of today's owners.
        let is_latest = view.ballot.round >= self.server().round_reported.load(Relaxed);
        move |shard| match is_latest && view.configuration.serves(shard) {
            true => self.replica().identity.gid,
            false => self.routes().owners.get(&shard).copied().unwrap_or_else(|| catalog.directory.config.owner(shard)),
        }
    }

    /// A group's members, those most likely to answer soon first.
    pub fn members(&self, gid: Gid) -> Vec<Member> {
        let (is_own, view, catalog) = (self.is_own_group(gid), self.replica().view(), self.known_catalog());
        let introduced = self.routes().introduced.get(&gid).filter(|_| !catalog.is_kept_by(gid)).cloned();
        let mut members = introduced.unwrap_or_else(|| catalog.directory.members(gid).to_vec());
        let successors = self.routes().successors.get(&gid).cloned();
        for member in view.configuration.everyone().filter(|_| is_own).chain(successors.iter().flatten()) {
            if members.iter().all(|listed| listed.id != member.id) {
                members.push(member.clone());
            }
        }
        members.sort_by_cached_key(|member| {
            (
                self.is_silent(gid, member.id),
                member.kind != ReplicaKind::Full,
                *member.site != *self.server().origin.site,
            )
        });
        members
    }

    fn is_own_group(&self, gid: Gid) -> bool {
        gid == self.replica().identity.gid && !self.replica().inspect(|state| self.server().is_superseded(state))
    }

    /// Within this node's own group, heartbeats tell sooner than calls do.
    pub(super) fn is_silent(&self, gid: Gid, node: NodeId) -> bool {
        let is_peer = self.is_own_group(gid) && node != self.replica().identity.id;
        let is_unheard = is_peer && !self.replica().inspect(|state| state.hears(self.env().monotonic(), node));
        is_unheard || self.routes().suspected.contains(&node)
    }

    pub fn address_of(&self, node: NodeId) -> Option<String> {
        if let Some(address) = self.replica().transport.moved_to(node) {
            return Some(address);
        }
        let (view, catalog, routes) = (self.replica().view(), self.known_catalog(), self.routes());
        let unlisted = routes.introduced.values().chain(routes.successors.values()).flatten();
        let mut nearby = view.configuration.everyone().chain(unlisted);
        nearby.find(|member| member.id == node).or(catalog.directory.member(node)).map(|member| member.address.clone())
    }

    /// One try at one node. `Unknown` if it does not answer.
    pub async fn ask_node<Op: Operation>(&self, node: NodeId, operation: &Op) -> Answer<Op::Output> {
        if node == self.replica().identity.id {
            return operation.serve(self.server()).await;
        }
        let reply = Box::pin(self.call_node(node, encode(&(Op::NUMBER, operation)))).await?;
        decode_answer::<Op>(&reply).unwrap_or_else(|_| {
            // An answer that cannot be read is no better than none.
            self.routes().suspected.insert(node);
            Err(Refusal::Unknown)
        })
    }

    async fn call_node(&self, node: NodeId, request: Vec<u8>) -> Answer<Bytes> {
        let address = self.address_of(node).ok_or(Refusal::NotReady)?;
        let reply = self.replica().transport.exchange(&address, Service::Entity, request).await;
        let suspected = &mut self.routes().suspected;
        match reply {
            Ok(_) | Err(CallError::Unsupported(Unsupported::Request)) => suspected.remove(&node),
            Err(CallError::Unreachable | CallError::Unsupported(Unsupported::Version(_))) => suspected.insert(node),
        };
        reply.map_err(|error| match error {
            CallError::Unreachable => Refusal::Unknown,
            // That node is out of the cluster until it is upgraded, and the others can do without it.
            CallError::Unsupported(Unsupported::Version(_)) => Refusal::NotReady,
            CallError::Unsupported(Unsupported::Request) => {
                err!(FEATURE_NOT_SUPPORTED, "the node at {address} does not know this request; upgrade it").into()
            }
        })
    }

    pub(super) fn tell_node<Op: Operation>(&self, node: NodeId, operation: &Op) {
        if let Some(address) = self.address_of(node) {
            self.replica().transport.tell(&address, Service::Entity, encode(&(Op::NUMBER, operation)));
        }
    }

    fn count<Op: Operation>(&self, counter: Counter, answer: Answer<Op::Output>) -> Answer<Op::Output> {
        if Op::READS_ROWS && answer.is_ok() {
            self.replica().transport.counters.add(counter, 1);
        }
        answer
    }

    /// One try at each of a group's replicas, this node first. The operation must be safe to repeat.
    pub async fn ask_group<Op: Operation>(&self, gid: Gid, operation: &Op) -> Answer<Op::Output> {
        if gid == self.replica().identity.gid {
            match operation.serve(self.server()).await {
                Err(Refusal::NotReady) => {}
                answer => return self.count::<Op>(Counter::ReadsLocal, answer),
            }
        }
        Box::pin(self.ask_peers(gid, operation)).await
    }

    async fn ask_peers<Op: Operation>(&self, gid: Gid, operation: &Op) -> Answer<Op::Output> {
        let me = self.replica().identity.id;
        let mut has_tried = false;
        for member in self.members(gid).iter().filter(|member| member.id != me && member.kind != ReplicaKind::Witness) {
            // Waiting for a node that is known to be silent would only delay the next try at the others.
            if has_tried && self.is_silent(gid, member.id) {
                break;
            }
            has_tried = true;
            match self.ask_node(member.id, operation).await {
                Err(Refusal::NotReady | Refusal::Unknown) => {}
                answer => return self.count::<Op>(Counter::ReadsRemote, answer),
            }
        }
        Err(Refusal::NotReady)
    }

    /// Asks a replica of `shard` until one answers.
    pub async fn ask<Op: Operation>(&self, shard: ShardId, operation: &Op) -> Answer<Op::Output> {
        // Trying here first costs no more than finding out whether to.
        match operation.serve(self.server()).await {
            Err(Refusal::NotReady | Refusal::NotOwner | Refusal::Busy) => {
                Box::pin(self.ask_patiently(shard, operation)).await
            }
            answer => self.count::<Op>(Counter::ReadsLocal, answer),
        }
    }

    async fn ask_patiently<Op: Operation>(&self, shard: ShardId, operation: &Op) -> Answer<Op::Output> {
        let mut retry = Retry::default();
        loop {
            let owner = self.owners()(shard);
            match self.ask_group(owner, operation).await {
                Err(refusal) => self.reroute(&mut retry, shard, refusal).await?,
                answer => return answer,
            }
        }
    }

    /// Prepares for another try at `shard`, or returns the refusal if there should be none.
    pub(super) async fn reroute(&self, retry: &mut Retry, shard: ShardId, refusal: Refusal) -> Answer<()> {
        let may_have_moved =
            matches!(refusal, Refusal::NotOwner | Refusal::NotReady) && shard.catalog_owner().is_none();
        retry.after(self, refusal).await?;
        let directory = &self.known_catalog().directory;
        if may_have_moved && directory.all().count() > 1 {
            let ask = |(gid, _)| async move { (gid, self.ask_group(gid, &GetView).await) };
            let mut answers: FuturesUnordered<_> = directory.all().map(ask).collect();
            // A group that is down must not hold up the search while the shard is between two others.
            let deadline =
                tokio::time::Instant::now() + Duration::from_millis(if retry.tries < 20 { 100 } else { 1500 });
            while let Ok(Some((gid, answer))) = tokio::time::timeout_at(deadline, answers.next()).await {
                let Ok(view) = answer else { continue };
                if gid == self.replica().identity.gid {
                    self.server().round_reported.store(view.ballot.round, Relaxed);
                }
                let owners = &mut self.routes().owners;
                owners.retain(|_, owner| *owner != gid);
                owners.extend(view.configuration.served().map(|shard| (shard, gid)));
                if view.configuration.serves(shard) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sends each item to a replica of its shard, in batches. Returns each batch's items and answer.
    pub(super) async fn gather<Op: Operation>(
        &self,
        count: usize,
        shard_of: impl Fn(usize) -> ShardId,
        operation_for: impl Fn(&[usize]) -> Op,
    ) -> Answer<Vec<(Vec<usize>, Op::Output)>> {
        let (mut remaining, mut answers, mut retry) = ((0..count).collect::<Vec<_>>(), Vec::new(), Retry::default());
        while !remaining.is_empty() {
            let owner = self.owners();
            let batches = batches(remaining.drain(..).map(|item| (owner(shard_of(item)), item, 1)));
            let ask = |(gid, items): (Gid, Vec<usize>)| {
                let operation = operation_for(&items);
                async move { (items, self.ask_group(gid, &operation).await) }
            };
            if let Some(refusal) = run(batches, ask, &mut answers, &mut remaining).await? {
                self.reroute(&mut retry, shard_of(remaining[0]), refusal).await?;
            }
        }
        Ok(answers)
    }

    pub(super) async fn leaders(&self, groups: Vec<GroupKey>) -> Answer<Vec<NodeId>> {
        if let [group] = &groups[..] {
            return self.ask(group.shard(), &Leaders(groups.clone())).await;
        }
        let leaders_for = |items: &[usize]| Leaders(items.iter().map(|&item| groups[item].clone()).collect());
        let mut leaders = vec![0; groups.len()];
        for (items, found) in Box::pin(self.gather(groups.len(), |item| groups[item].shard(), leaders_for)).await? {
            items.into_iter().zip(found).for_each(|(item, leader)| leaders[item] = leader);
        }
        Ok(leaders)
    }

    /// Sends each item, given as its group and weight, to the group's leader, in batches that keep the
    /// items' order. The operations must be safe to repeat.
    pub(super) async fn scatter<Op: Operation>(
        &self,
        items: &[(GroupKey, usize)],
        operation_for: impl Fn(&[usize]) -> Op,
    ) -> Answer<Vec<(Vec<usize>, Op::Output)>> {
        let (mut remaining, mut answers, mut retry) =
            ((0..items.len()).collect::<Vec<_>>(), Vec::new(), Retry::default());
        while !remaining.is_empty() {
            remaining.sort_unstable();
            let leaders = self.leaders(remaining.iter().map(|&item| items[item].0.clone()).collect()).await?;
            let batches = batches(remaining.drain(..).zip(leaders).map(|(item, leader)| (leader, item, items[item].1)));
            let ask = |(leader, batch): (NodeId, Vec<usize>)| {
                let operation = operation_for(&batch);
                async move { (batch, self.ask_node(leader, &operation).await) }
            };
            let answered = answers.len();
            if let Some(refusal) = run(batches, ask, &mut answers, &mut remaining).await? {
                if answers.len() > answered {
                    retry = Retry::default();
                }
                retry.after(self, refusal).await?;
            }
        }
        Ok(answers)
    }
}

/// Groups `(destination, item, weight)` by destination, in batches of bounded weight.
fn batches<To: Ord + Copy>(items: impl Iterator<Item = (To, usize, usize)>) -> Vec<(To, Vec<usize>)> {
    let (mut batches, mut open) = (Vec::<(To, Vec<usize>)>::new(), BTreeMap::new());
    for (to, item, weight) in items {
        let (index, total) = open.entry(to).or_insert((0, BATCH_WEIGHT_MAX));
        if *total >= BATCH_WEIGHT_MAX {
            (*index, *total) = (batches.len(), 0);
            batches.push((to, Vec::new()));
        }
        *total += weight;
        batches[*index].1.push(item);
    }
    batches
}

/// Runs the batches, a few at a time. The items of those worth another try go to `remaining`, and one
/// of their refusals is returned. Any other refusal stops new batches, and is the error.
async fn run<Batch, T, F: Future<Output = (Vec<usize>, Answer<T>)>>(
    batches: Vec<Batch>,
    ask: impl Fn(Batch) -> F,
    answers: &mut Vec<(Vec<usize>, T)>,
    remaining: &mut Vec<usize>,
) -> Answer<Option<Refusal>> {
    let (mut waiting, mut running) = (batches.into_iter(), FuturesUnordered::new());
    let (mut passing, mut fatal) = (None, None);
    loop {
        while running.len() < REQUESTS_IN_FLIGHT_MAX
            && fatal.is_none()
            && let Some(batch) = waiting.next()
        {
            running.push(ask(batch));
        }
        let Some((items, answer)) = running.next().await else { return fatal.map_or(Ok(passing), Err) };
        match answer {
            Ok(output) => answers.push((items, output)),
            Err(
                refusal @ (Refusal::NotReady
                | Refusal::NotOwner
                | Refusal::NotLeader
                | Refusal::Unknown
                | Refusal::Busy),
            ) => {
                remaining.extend(items);
                passing.get_or_insert(refusal);
            }
            Err(refusal) => drop(fatal.get_or_insert(refusal)),
        }
        if waiting.len() > 0 {
            tokio::task::yield_now().await;
        }
    }
}
