//! Runs the files in `scripts/` on a group of three nodes. Under each command, indented, is all that it must cause.
//! `HENGE_REWRITE=1` writes those lines anew, for you to review.
//!
//! | Command | |
//! |---|---|
//! | `campaign N ROSTER...`, `propose N VALUE` | Node `N` does that. |
//! | `sync N`, `restart N` | Its disk syncs, or loses what it has not. |
//! | `deliver FROM TO`, `lose FROM TO` | All that is in flight on the link arrives, or never will. |
//! | `repeat FROM TO` | It arrives, newest first, and stays in flight too. |
//! | `settle N...` | These nodes sync and hear each other until they are done. |
//! | `fetch N SOURCE` | Node `N` catches up from a peer's log. |
//! | `wait MS N...` | Time passes, and these nodes tick. |
//! | `lease N MS` | Node `N` has been granted a lease for that long. |
//! | `quietly COMMAND` | What the command causes is not shown. |

use super::group::Group;
use henge_base::NodeId;
use std::path::Path;
use std::time::Duration;

fn obey(group: &mut Group, words: &[&str]) {
    let node = |word: &str| word.parse::<NodeId>().unwrap();
    let nodes = |words: &[&str]| Vec::from_iter(words.iter().map(|word| node(word)));
    let span = |word: &str| Duration::from_millis(word.parse().unwrap());
    match words {
        ["campaign", id, roster @ ..] => group.campaign(node(id), nodes(roster)),
        ["propose", id, value] => group.propose(node(id), value.parse().unwrap()),
        ["sync", id] => group.sync(node(id)),
        ["restart", id] => group.restart(node(id)),
        ["deliver", from, to] => group.deliver(node(from), node(to)),
        ["lose", from, to] => _ = group.take(node(from), node(to)),
        ["repeat", from, to] => {
            let envelopes = group.take(node(from), node(to));
            group.in_flight.extend(envelopes.clone());
            for envelope in envelopes.into_iter().rev() {
                group.receive(envelope);
            }
        }
        ["settle", ids @ ..] => group.settle(&nodes(ids)),
        ["fetch", id, source] => group.fetch(node(id), node(source)),
        ["wait", milliseconds, ids @ ..] => {
            group.now += span(milliseconds);
            for id in nodes(ids) {
                group.act(id, |paxos, now| paxos.tick(now));
            }
        }
        ["lease", id, milliseconds] => group.leases.push((node(id), group.now + span(milliseconds))),
        ["quietly", command @ ..] => {
            let trace = group.trace.take();
            obey(group, command);
            group.trace = trace;
        }
        _ => panic!("no such command: {words:?}"),
    }
}

fn run(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/scripts/{name}.txt"));
    let expected = std::fs::read_to_string(&path).unwrap();

    let (mut group, mut actual) = (Group::new(3), String::new());
    for line in expected.lines().filter(|line| !line.starts_with(' ')) {
        group.trace = Some(Vec::new());
        if !line.is_empty() && !line.starts_with('#') {
            obey(&mut group, &Vec::from_iter(line.split(' ')));
        }
        actual += &format!("{line}\n");
        actual.extend(group.trace.iter().flatten().map(|effect| format!("    {effect}\n")));
    }

    if std::env::var_os("HENGE_REWRITE").is_some() {
        std::fs::write(&path, &actual).unwrap();
    } else {
        assert!(actual == expected, "{} now runs like this:\n{actual}", path.display());
    }
}

#[test]
fn the_first_view() {
    run("first_view");
}

#[test]
fn a_write_waits_for_a_majority_and_the_roster() {
    run("write");
}

#[test]
fn lost_repeated_and_reordered_records() {
    run("unreliable_network");
}

#[test]
fn a_view_keeps_a_record_that_may_be_visible_and_outwaits_a_lease() {
    run("view_keeps_a_record");
}

#[test]
fn a_view_drops_a_record_whose_number_is_then_used_again() {
    run("view_drops_a_record");
}

#[test]
fn a_dropped_record_comes_back_if_the_view_never_starts() {
    run("dropped_record_returns");
}

#[test]
fn a_restarted_proposer_stands_back() {
    run("restart");
}
