//! EXPLAIN: a plan as lines of text.

use super::render::Renderer;
use super::{Join, JoinMethod, Operator, Plan, Prepared, Scan};
use crate::stack::with_stack;
use crate::tree::{Action, JoinKind, LockMode, Step};
use henge_entity::Reach;
use std::collections::BTreeMap;

pub struct Explanation {
    /// Whether to run the statement too.
    pub analyze: bool,
    pub(super) labels: Vec<(String, String)>,
}

/// What one operator did.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub loops: u64,
    pub rows: u64,
    /// The rows or index entries that a scan took from storage.
    pub read: u64,
}

/// By each operator's `address`.
pub type Profile = BTreeMap<usize, Counts>;

pub fn address(plan: &Plan) -> usize {
    std::ptr::from_ref(plan).addr()
}

impl Explanation {
    pub fn lines(&self, prepared: &Prepared, profile: Option<&Profile>) -> Vec<String> {
        let reach = match prepared.reach {
            _ if prepared.objects.is_empty() => "No entity group",
            Reach::OneGroup => "Single entity group",
            Reach::ManyGroups => "Across entity groups",
        };
        let mut printer = Printer { lines: vec![reach.to_owned()], renderer: Renderer(&self.labels), profile };
        printer.plan(&prepared.program.root, 0);
        for (id, plan) in &prepared.program.subplans {
            printer.lines.push(format!("Subquery {}", id + 1));
            printer.plan(plan, 1);
        }
        printer.lines
    }
}

struct Printer<'a> {
    lines: Vec<String>,
    renderer: Renderer<'a>,
    profile: Option<&'a Profile>,
}

/// An operator's title, and its labelled details.
type Description = (String, Vec<(&'static str, String)>);

impl Printer<'_> {
    fn plan(&mut self, plan: &Plan, depth: usize) {
        let (mut title, details) = match &plan.operator {
            Operator::Scan(scan) => self.scan(scan),
            Operator::Join(join) => self.join(join),
            Operator::Step(Step::Compute(_) | Step::Project(_)) => {
                return with_stack(|| self.plan(&plan.inputs[0], depth));
            }
            Operator::Step(step) => (self.step(step), Vec::new()),
        };
        if let Some(profile) = self.profile {
            let Counts { loops, rows, read } = profile.get(&address(plan)).copied().unwrap_or_default();
            let read = if matches!(plan.operator, Operator::Scan(_)) { format!(" read={read}") } else { String::new() };
            title += &format!(" (actual rows={rows}{read} loops={loops})");
        }
        let margin = "  ".repeat(depth);
        self.lines.push(format!("{margin}{}{title}", if depth == 0 { "" } else { "-> " }));
        let details = details.into_iter().filter(|(_, text)| !text.is_empty());
        self.lines.extend(details.map(|(label, text)| format!("{margin}     {label}: {text}")));
        with_stack(|| plan.inputs.iter().for_each(|input| self.plan(input, depth + 1)));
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
        let details = [("Key", &scan.key_conditions), ("Filter", &scan.filter)];
        let details = details.map(|(label, conditions)| (label, self.renderer.conditions(conditions)));
        (format!("{method}{direction}{index} on {}{alias}", scan.table.name), details.into())
    }

    fn join(&self, Join { kind, method, on }: &Join) -> Description {
        let (method, keys) = match method {
            JoinMethod::Hash(keys) if keys.is_empty() => ("Materialized", &[][..]),
            JoinMethod::Hash(keys) => ("Hash", &keys[..]),
            JoinMethod::Loop => ("Nested Loop", &[][..]),
            JoinMethod::Lookup => ("Batched Lookup", &[][..]),
        };
        let kind = if *kind == JoinKind::Inner { String::new() } else { format!(" {kind:?}") };
        let keys: Vec<String> = keys.iter().map(|(left, right)| self.renderer.list([left, right], " = ")).collect();
        (format!("{method}{kind} Join"), vec![("Key", keys.join(" AND ")), ("Filter", self.renderer.conditions(on))])
    }

    fn step(&self, step: &Step) -> String {
        let render = &self.renderer;
        match step {
            Step::Values { .. } => "Values".into(),
            Step::Virtual { table, .. } => format!("System Table Scan on {}.{}", table.schema, table.name),
            Step::Shared { id, name, .. } => format!("Scan of {name} (Subquery {})", id + 1),
            Step::Working { .. } => "Working Table Scan".into(),
            Step::Filter(conditions) => format!("Filter: {}", render.conditions(conditions)),
            Step::Compute(_) | Step::Project(_) => "Project".into(),
            Step::Expand { calls, .. } => {
                format!("Expand: {}", calls.iter().map(|call| call.function.name).collect::<Vec<_>>().join(", "))
            }
            Step::Aggregate(all) if all.keys.is_empty() => "Aggregate".into(),
            Step::Aggregate(all) => format!("Group: {}", render.list(all.keys.iter().map(|(_, key)| key), ", ")),
            Step::Window(_) => "Window".into(),
            Step::Sort(keys) => format!("Sort: {}", render.order(keys)),
            Step::Distinct(keys) => format!("Distinct: {}", render.list(keys, ", ")),
            Step::Limit { .. } => "Limit".into(),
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
            },
        }
    }
}
