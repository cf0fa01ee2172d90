//! The two layouts of adopted tables in which a key's entity group is not simply its leading values.
//!
//! A routed index files each entry in the group of the row that its leading column refers to. Its spans are worked out
//! as if it were global, and then moved into that group.
//!
//! A locator of one integer column has a group for each run of 256 values. A site that draws ids from a sequence leads
//! the group after its first insert there, so the rest commit in one round together with the tenant's own group.

use super::Layout;
use henge_entity::Db;
use henge_storage::key::{Bounds, prefix_end};
use henge_storage::{GroupKey, Span};
use henge_value::{Value, key};
use std::ops::Bound;

/// The encoded key of the group where a row waits while the row that it refers to does not exist. It is that of a
/// NULL, which no root has. Foreign keys are checked before a commit, so no committed row is ever there.
pub const WAITING_GROUP: &[u8] = &[0xfe];

/// Where a routed index finds the group of a row's entry.
#[derive(Clone, Debug)]
pub(super) struct Route {
    pub group_position: usize,
    /// The table's layout. A row that refers to nothing keeps its entry in its own group.
    pub own: Layout,
}

/// How much of an encoded integer names its run: all but the lowest byte.
pub(super) fn run_length(encoded: &[u8]) -> usize {
    encoded.len().max(2) - 1
}

impl Layout {
    /// If so, it can be searched only for given values of its first part, and through [`Self::route_span`].
    pub fn is_routed(&self) -> bool {
        self.route.is_some()
    }

    /// Moves a span of a routed index, in which the first part has one value, to the group of the row with that key.
    pub fn route_span(&self, span: &Span, destination: GroupKey) -> Span {
        let Span::Group { group, table, rest } = span else { unreachable!("a value of the first part names a group") };
        let under = |bytes: &[u8]| [group.values(), bytes].concat();
        let end = rest.end.as_deref().map(under).or_else(|| prefix_end(group.values()));
        Span::Group { group: destination, table: *table, rest: Bounds { start: under(&rest.start), end } }
    }

    /// Whether its groups are runs of integers. A range must then go through [`Self::split_at_runs`].
    pub fn has_runs(&self) -> bool {
        self.has_runs
    }

    /// Makes exact the span of a range between two values, either of which may lie inside a run. The pieces are in
    /// the order of their keys.
    pub fn split_at_runs(&self, db: &Db, span: Span, edges: [Bound<&Value>; 2]) -> Vec<Span> {
        let Span::Table { root, table, groups: Bounds { start, end } } = span else { return vec![span] };
        let mut runs = Vec::new();
        for edge in edges {
            if let Bound::Included(value) | Bound::Excluded(value) = edge {
                let mut bytes = Vec::new();
                key::encode(value, self.parts[0].order(), &mut bytes);
                bytes.truncate(run_length(&bytes));
                runs.push(bytes);
            }
        }
        let cut = |bound: &[u8]| {
            let run = runs.iter().find(|run| bound.len() > run.len() && bound.starts_with(run))?;
            Some((run.clone(), bound[run.len()..].to_vec()))
        };
        let piece =
            |run: &[u8], start, end| Span::Group { group: db.group(root, run), table, rest: Bounds { start, end } };

        let (head, tail) = (cut(&start), end.as_deref().and_then(cut));
        if let (Some((run, from)), Some((same, to))) = (&head, &tail)
            && run == same
        {
            return vec![piece(run, from.clone(), Some(to.clone()))];
        }
        // A run's key sorts before every key inside it, so the middle leaves out the head by itself.
        let end = tail.as_ref().map(|(run, _)| run.clone().max(start.clone())).or(end);
        let head = head.map(|(run, from)| piece(&run, from, None));
        let tail = tail.map(|(run, to)| piece(&run, Vec::new(), Some(to)));
        head.into_iter().chain([Span::Table { root, table, groups: Bounds { start, end } }]).chain(tail).collect()
    }
}
