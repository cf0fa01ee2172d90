//! The core by itself: scripts that show each message, and random schedules that its assertions must bear.

mod group;
mod random;
mod script;
mod trace;

use crate::{Message, Record};
use group::Group;
use henge_base::Timestamp;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Node 1 leads, and node 2 holds its first record without knowing whether it is visible.
fn with_a_record_held() -> (Group, Record<char>) {
    let mut group = Group::new(3);
    group.campaign(1, vec![1, 2, 3]);
    group.settle(&[1, 2, 3]);
    group.propose(1, 'a');
    group.sync(1);
    let Message::Accept { records, .. } = group.in_flight[0].message.clone() else { panic!("no record was sent") };
    group.deliver(1, 2);
    (group, records[0].clone())
}

fn offer(mut group: Group, record: Record<char>) {
    let accept = Message::Accept { view: record.view, records: vec![record], visible: Default::default() };
    group.act(2, |paxos, now| paxos.receive(now, 1, accept));
}

#[test]
#[should_panic(expected = "a position has one value")]
fn a_second_value_for_a_position_stops_the_node() {
    let (group, held) = with_a_record_held();
    offer(group, Record { timestamp: Timestamp::MAX, value: 'b', ..held });
}

#[test]
#[should_panic(expected = "a proposer's timestamps rise")]
fn a_timestamp_that_falls_stops_the_node() {
    let (group, held) = with_a_record_held();
    offer(group, Record { number: 2, timestamp: held.timestamp.just_before(), ..held });
}

#[test]
#[should_panic(expected = "an earlier call failed an assertion")]
fn a_node_stays_stopped_even_if_the_panic_is_caught() {
    let (mut group, held) = with_a_record_held();
    let stale_proposal =
        catch_unwind(AssertUnwindSafe(|| group.act(1, |paxos, _| paxos.propose(held.timestamp, 'b', 1))));
    assert!(stale_proposal.is_err());
    group.deliver(2, 1);
    group.act(1, |paxos, now| paxos.tick(now));
}
