//! What EXPLAIN says of one operator.

use super::render::Renderer;
use crate::plan::{Join, JoinMethod, Operator, Scan};
use crate::tree::{Action, JoinKind, LockMode, Step};

/// Labelled texts.
pub type Details = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Description {
    pub title: String,
    /// The kind of operator, and the other parts of the title, for programs.
    pub node_type: String,
    pub parts: Details,
    pub details: Details,
}

impl Renderer<'_> {
    pub fn describe(&self, operator: &Operator) -> Description {
        let mut description = match operator {
            Operator::Scan(scan) => self.scan(scan),
            Operator::Join(join) => self.join(join),
            Operator::Step(step) => {
                let title = self.step(step);
                let (node_type, detail) = title.split_once(": ").unwrap_or((&title, ""));
                let (node_type, parts) = (node_type.to_owned(), vec![("Detail", detail.to_owned())]);
                Description { title, node_type, parts, details: Vec::new() }
            }
        };
        description.parts.retain(|(_, text)| !text.is_empty());
        description.details.retain(|(_, text)| !text.is_empty());
        description
    }

    fn scan(&self, scan: &Scan) -> Description {
        let method = match (&scan.index, &scan.fetch) {
            (Some(_), Some(_)) => "Index Scan",
            (Some(_), None) => "Index Only Scan",
            (None, _) if scan.is_point => "Primary Key Lookup",
            (None, _) if scan.key_conditions.is_empty() && !scan.ordered => "Full Scan",
            (None, _) => "Primary Key Scan",
        };
        let direction = if scan.reverse { " Backward" } else { "" };
        let index = scan.index.as_ref().map_or(String::new(), |name| format!(" using {name}"));
        let alias = if scan.alias == scan.table.name { String::new() } else { format!(" {}", scan.alias) };
        Description {
            title: format!("{method}{direction}{index} on {}{alias}", scan.table.name),
            node_type: method.to_owned(),
            parts: vec![
                ("Scan Direction", if scan.reverse { "Backward" } else { "Forward" }.to_owned()),
                ("Index Name", scan.index.clone().unwrap_or_default()),
                ("Relation Name", scan.table.name.clone()),
                ("Alias", scan.alias.clone()),
            ],
            details: vec![("Key", self.conditions(&scan.key_conditions)), ("Filter", self.conditions(&scan.filter))],
        }
    }

    fn join(&self, Join { kind, method, on, holds_left, .. }: &Join) -> Description {
        let (method, keys) = match method {
            JoinMethod::Hash(keys) if keys.is_empty() => ("Materialized", &[][..]),
            JoinMethod::Hash(keys) => ("Hash", &keys[..]),
            JoinMethod::Loop => ("Nested Loop", &[][..]),
            JoinMethod::Lookup => ("Batched Lookup", &[][..]),
        };
        let kind_word = if *kind == JoinKind::Inner { String::new() } else { format!(" {kind:?}") };
        let keys: Vec<String> = keys.iter().map(|(left, right)| self.list([left, right], " = ")).collect();
        let held = if *holds_left { "first input" } else { "" };
        Description {
            title: format!("{method}{kind_word} Join"),
            node_type: format!("{method} Join"),
            parts: vec![("Join Type", format!("{kind:?}"))],
            details: vec![("Key", keys.join(" AND ")), ("Filter", self.conditions(on)), ("Holds", held.to_owned())],
        }
    }

    fn step(&self, step: &Step) -> String {
        match step {
            Step::Values { .. } => "Values".into(),
            Step::Virtual { table, .. } => format!("System Table Scan on {}.{}", table.schema, table.name),
            Step::Shared { id, name, .. } => format!("Scan of {name} (Subquery {})", id + 1),
            Step::Working { .. } => "Working Table Scan".into(),
            Step::Filter(conditions) => format!("Filter: {}", self.conditions(conditions)),
            Step::Compute(_) | Step::Project(_) => "Project".into(),
            Step::Expand { calls, .. } => {
                format!("Expand: {}", calls.iter().map(|call| call.function.label()).collect::<Vec<_>>().join(", "))
            }
            Step::Aggregate(all) if all.keys.is_empty() => "Aggregate".into(),
            Step::Aggregate(all) => format!("Group: {}", self.list(all.keys.iter().map(|(_, key)| key), ", ")),
            Step::Window(_) => "Window".into(),
            Step::Sort(keys) => format!("Sort: {}", self.order(keys)),
            Step::Distinct(keys) => format!("Distinct: {}", self.list(keys, ", ")),
            Step::Limit { ties, .. } if ties.is_empty() => "Limit".into(),
            Step::Limit { ties, .. } => format!("Limit with ties: {}", self.list(ties, ", ")),
            Step::Lock(lock) => match lock.mode {
                LockMode::Wait => format!("Lock Rows of {}", lock.table.name),
                LockMode::NoWait => format!("Lock Rows of {} (no wait)", lock.table.name),
                LockMode::SkipLocked => format!("Lock Rows of {} (skip locked)", lock.table.name),
            },
            Step::Append(_) => "Append".into(),
            Step::Match { keep_matches: true, .. } => "Intersect".into(),
            Step::Match { keep_matches: false, .. } => "Except".into(),
            Step::Recursive { .. } => "Recursive Union".into(),
            Step::Write(write) => match write.action {
                Action::Insert(_) => format!("Insert on {}", write.table.name),
                Action::Update { .. } => format!("Update on {}", write.table.name),
                Action::Delete { .. } => format!("Delete on {}", write.table.name),
                Action::Merge(_) => format!("Merge on {}", write.table.name),
            },
        }
    }
}
