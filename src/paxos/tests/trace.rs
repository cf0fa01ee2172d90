//! How the scripts write things. `2.1` is round 2 of node 1, and `1#3=a` is node 1's third record, whose value is `a`.

use crate::{Ballot, Frontier, Message, Record, StateChange, View};
use henge_base::NodeId;

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(" "))
}

pub fn nodes(nodes: &[NodeId]) -> String {
    Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(",")
}

fn ballot(ballot: Ballot) -> String {
    format!("{}.{}", ballot.round, ballot.node)
}

fn frontier(frontier: &Frontier) -> String {
    list(frontier.iter().map(|(proposer, count)| format!("{proposer}#{count}")))
}

fn record(record: &Record<char>) -> String {
    format!("{}#{}={}", record.proposer, record.number, record.value)
}

fn records(records: &[Record<char>]) -> String {
    list(records.iter().map(record))
}

fn view(view: &View) -> String {
    format!("{} roster {} kept {}", ballot(view.ballot), nodes(&view.roster), frontier(&view.kept))
}

pub fn step(step: &StateChange<char>) -> String {
    match step {
        StateChange::Promise(promised) => format!("promises {}", ballot(*promised)),
        StateChange::Hold(held) => format!("holds {}", record(held)),
        StateChange::Drop { proposer, number } => format!("drops {proposer}#{number}"),
        StateChange::Install(installed) => format!("installs {}", ballot(installed.ballot)),
        StateChange::Apply(applied) => format!("applies {}", record(applied)),
        StateChange::Start(started) => format!("starts {}", ballot(started.ballot)),
    }
}

pub fn message(message: &Message<char>) -> String {
    match message {
        Message::Accept { view, records: sent, visible } => {
            format!("Accept {} {} visible {}", ballot(*view), records(sent), frontier(visible))
        }
        Message::Accepted { view, received, durable } => {
            format!("Accepted {} received {received} durable {durable}", ballot(*view))
        }
        Message::Prepare(prepared) => format!("Prepare {}", ballot(*prepared)),
        Message::Promise(promise) => format!(
            "Promise {} installed {} applied {} tail {}",
            ballot(promise.ballot),
            ballot(promise.installed.ballot),
            frontier(&promise.applied),
            records(&promise.tail)
        ),
        Message::Install(install) => format!("Install {} tail {}", view(&install.view), records(&install.tail)),
        Message::Installed(installed) => format!("Installed {}", ballot(*installed)),
    }
}
