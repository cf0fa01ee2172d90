//! What each statement does when nothing runs beside it. It shares no code with the database.

use super::statement::{BOOKINGS, CHILDREN, FEATURES, Feature, Kind, LABELS, NOTES, ROOTS, STEPS, Statement, TASKS};

pub type Row = Vec<Option<i32>>;

/// A statement's rows, sorted, or the SQLSTATE of its error.
pub type Answer = Result<Vec<Row>, String>;

pub const DENIED: &str = "42501";

/// Every SQLSTATE that a failing statement may give. Which constraint is tested first is the database's choice.
type Errors = Vec<&'static str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Root {
    v: i32,
    n: i32,
    code: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Child {
    v: i32,
    tag: i32,
    peer: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Note {
    root: Option<i32>,
    v: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Step {
    task: i32,
    v: i32,
}

/// The tables, with each row at its key less one. The default is a new schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Model {
    roots: [Option<Root>; ROOTS],
    children: [[Option<Child>; CHILDREN]; ROOTS],
    notes: [Option<Note>; NOTES],
    /// Each task's root.
    tasks: [Option<i32>; TASKS],
    steps: [Option<Step>; STEPS],
    /// Each booking's seat and start.
    bookings: [Option<(i32, i32)>; BOOKINGS],
    features: [bool; FEATURES.len()],
}

/// A row, from values that may or may not be able to be NULL.
macro_rules! row {
    ($($value:expr),*) => { vec![$(Option::<i32>::from($value)),*] };
}

/// The rows that exist, with their keys.
fn keyed<T: Copy>(rows: &[Option<T>]) -> impl Iterator<Item = (i32, T)> {
    (1..).zip(rows).filter_map(|(key, row)| Some((key, (*row)?)))
}

/// Changes the row if it exists, and returns what `change` makes of it.
fn update<T>(row: &mut Option<T>, change: impl FnOnce(&mut T) -> Row) -> Vec<Row> {
    Vec::from_iter(row.as_mut().map(change))
}

fn has_duplicates(values: impl Iterator<Item = i32>) -> bool {
    let values = Vec::from_iter(values);
    (0..values.len()).any(|place| values[..place].contains(&values[place]))
}

impl Model {
    /// The state after the statement, unless it could not have given `seen` here. With `None`, any answer will do.
    pub fn after(&self, statement: &Statement, is_clerk: bool, seen: Option<&Answer>) -> Option<Self> {
        match (self.run(statement, is_clerk), seen) {
            (Ok((next, _)), None) => Some(next),
            (Ok((next, rows)), Some(Ok(seen))) => (rows == *seen).then_some(next),
            (Err(_), None) => Some(*self),
            (Err(codes), Some(Err(seen))) => codes.contains(&seen.as_str()).then_some(*self),
            (Ok(_), Some(Err(_))) | (Err(_), Some(Ok(_))) => None,
        }
    }

    fn run(&self, statement: &Statement, is_clerk: bool) -> Result<(Self, Vec<Row>), Errors> {
        let kind = statement.kind;
        if is_clerk && kind.uses_notes() && !self.has(Feature::NotesForClerks) {
            return Err(vec![DENIED]);
        }

        let mut next = *self;
        let mut rows = if Kind::WRITES.contains(&kind) {
            next.write(statement)?
        } else if Kind::SCHEMA_CHANGES.contains(&kind) {
            next.change_schema(statement)?;
            Vec::new()
        } else {
            self.query(statement)
        };
        rows.sort();
        let violations = if next == *self { Errors::new() } else { next.violations() };
        if violations.is_empty() { Ok((next, rows)) } else { Err(violations) }
    }

    fn has(&self, feature: Feature) -> bool {
        self.features[feature as usize]
    }

    fn all_children(&self) -> impl Iterator<Item = (i32, i32, Child)> {
        (1..).zip(&self.children).flat_map(|(id, group)| keyed(group).map(move |(k, child)| (id, k, child)))
    }

    fn root(&self, id: i32) -> Option<Root> {
        self.roots[id as usize - 1]
    }

    fn steps_of(&self, task: i32) -> impl Iterator<Item = (i32, Step)> {
        keyed(&self.steps).filter(move |(_, step)| step.task == task)
    }

    /// What the deletion of tasks cascades to.
    fn drop_orphaned_steps(&mut self) {
        for step in &mut self.steps {
            step.take_if(|step| self.tasks[step.task as usize - 1].is_none());
        }
    }

    fn newest_child(&self, id: usize) -> Option<i32> {
        self.children[id - 1].iter().flatten().map(|child| child.v).max()
    }

    fn query(&self, statement: &Statement) -> Vec<Row> {
        let Statement { kind, id, other, k, note, label, .. } = *statement;
        let roots = keyed(&self.roots);
        match kind {
            Kind::ReadGroup | Kind::LockGroup => {
                Vec::from_iter(self.roots[id - 1].map(|root| row![root.v, root.n, self.newest_child(id)]))
            }
            Kind::ReadChild | Kind::LockChild => {
                Vec::from_iter(self.children[id - 1][k - 1].map(|child| row![child.v, child.tag, child.peer]))
            }
            Kind::ReadNote => Vec::from_iter(self.notes[note - 1].map(|note| row![note.root, note.v])),
            Kind::ReadByCode => {
                roots.filter(|(_, root)| root.code == Some(label)).map(|(id, root)| row![id, root.v]).collect()
            }
            Kind::LockPair => {
                let pair = roots.filter(|(key, _)| [id, other].contains(&(*key as usize)));
                pair.map(|(id, root)| row![id, root.v]).collect()
            }
            Kind::ReadRoots | Kind::LockRoots => roots.map(|(id, root)| row![id, root.v, root.n, root.code]).collect(),
            Kind::ReadByTag => self.all_children().map(|(id, k, child)| row![id, k, child.tag]).collect(),
            Kind::ReadByValue => self.all_children().map(|(id, k, child)| row![id, k, child.v]).collect(),
            Kind::ReadFamilies => self
                .all_children()
                .map(|(id, k, child)| row![id, k, child.v, child.tag, child.peer, self.root(id).map(|root| root.v)])
                .collect(),
            Kind::ReadNotes => keyed(&self.notes).map(|(id, note)| row![id, note.root, note.v]).collect(),
            Kind::ReadStep => Vec::from_iter(self.steps[k - 1].map(|it| row![self.tasks[it.task as usize - 1], it.v])),
            Kind::ReadStepsOfTask => self.steps_of(note as i32).map(|(id, step)| row![id, step.v]).collect(),
            Kind::ReadSteps => {
                let of_task = |(task, root): (i32, i32)| {
                    let rows = Vec::from_iter(self.steps_of(task).map(|(id, step)| row![task, root, id, step.v]));
                    if rows.is_empty() { vec![vec![Some(task), Some(root), None, None]] } else { rows }
                };
                keyed(&self.tasks).flat_map(of_task).collect()
            }
            Kind::ReadBookings => keyed(&self.bookings).map(|(id, (seat, start))| row![id, seat, start]).collect(),
            Kind::ProbeNotes => Vec::new(),
            Kind::VerifyIndexes => vec![row![0]],
            _ => unreachable!("{kind:?} is no query"),
        }
    }

    /// Leaves it to `violations` to find what the write has broken, other than a primary key.
    fn write(&mut self, statement: &Statement) -> Result<Vec<Row>, Errors> {
        let Statement { kind, id, other, k, note, label, v, .. } = *statement;
        let before = *self;
        let is_equal = before.roots[id - 1].is_some_and(|root| Some(root.v) == before.newest_child(id));
        let (root, child) = (&mut self.roots[id - 1], &mut self.children[id - 1][k - 1]);
        Ok(match kind {
            Kind::SetGroup | Kind::SetRoot => {
                if kind == Kind::SetGroup {
                    self.children[id - 1].iter_mut().flatten().for_each(|child| child.v = v);
                }
                update(root, |root| {
                    root.v = v;
                    row![root.n]
                })
            }
            Kind::SetChild => update(child, |child| {
                child.v = v;
                row![child.tag]
            }),
            Kind::SetCode => update(root, |root| {
                root.code = Some(label);
                row![root.v]
            }),
            Kind::SetPeer => update(child, |child| {
                child.peer = before.roots[other - 1].and_then(|root| root.code);
                row![child.peer]
            }),
            Kind::CopyValue => update(root, |root| {
                root.v = before.roots[other - 1].map_or(v, |root| root.v);
                row![root.v]
            }),
            Kind::CountIfEqual if !is_equal => Vec::new(),
            Kind::CountOrFail if !is_equal && root.is_some() => return Err(vec!["22012"]),
            Kind::UpsertRoot if root.is_none() => {
                *root = Some(Root { v, n: 0, code: None });
                vec![row![v, 0]]
            }
            Kind::CountIfEqual | Kind::CountOrFail | Kind::UpsertRoot => update(root, |root| {
                root.n += 1;
                row![root.v, root.n]
            }),
            Kind::UpsertByCode => match keyed(&before.roots).find(|(_, root)| root.code == Some(label)) {
                Some((holder, _)) => update(&mut self.roots[holder as usize - 1], |root| {
                    root.v = v;
                    row![holder, root.n]
                }),
                None if root.is_some() => return Err(vec!["23505"]),
                None => {
                    *root = Some(Root { v, n: 0, code: Some(label) });
                    vec![row![id as i32, 0]]
                }
            },
            Kind::InsertChild => {
                let v = root.map_or(v, |root| root.v);
                if child.replace(Child { v, tag: label, peer: None }).is_some() {
                    return Err([self.violations(), vec!["23505"]].concat());
                }
                vec![row![v]]
            }
            Kind::UpsertChild => {
                let child = child.get_or_insert(Child { v, tag: label, peer: None });
                child.tag = label;
                vec![row![child.v]]
            }
            Kind::UpsertNote => {
                let note = self.notes[note - 1].get_or_insert(Note { root: None, v });
                note.root = Some(id as i32);
                vec![row![note.v]]
            }
            Kind::UpsertTask => vec![row![*self.tasks[note - 1].insert(id as i32)]],
            Kind::UpsertStep => {
                let step = self.steps[k - 1].get_or_insert(Step { task: 0, v });
                step.task = note as i32;
                vec![row![step.v]]
            }
            Kind::DeleteTask => {
                let deleted = self.tasks[note - 1].take();
                self.drop_orphaned_steps();
                Vec::from_iter(deleted.map(|root| row![root]))
            }
            Kind::Book => {
                let (which, seat) = statement.booking();
                let booking = &mut self.bookings[which - 1];
                *booking = booking.is_none_or(|(_, start)| start != label).then_some((seat, label));
                vec![row![i32::from(booking.is_some())]]
            }
            Kind::RotateSeats => {
                self.bookings.iter_mut().flatten().for_each(|(seat, _)| *seat = *seat % BOOKINGS as i32 + 1);
                keyed(&self.bookings).map(|(id, (seat, _))| row![id, seat]).collect()
            }
            Kind::DeleteChild => Vec::from_iter(child.take().map(|child| row![child.v])),
            Kind::DeleteUnnoted if keyed(&before.notes).any(|(_, note)| note.root == Some(id as i32)) => Vec::new(),
            Kind::DeleteRoot | Kind::DeleteUnnoted => {
                self.children[id - 1] = [None; CHILDREN];
                for note in self.notes.iter_mut().flatten() {
                    note.root.take_if(|root| *root == id as i32);
                }
                let deleted = root.take();
                for task in &mut self.tasks {
                    task.take_if(|root| *root == id as i32);
                }
                self.drop_orphaned_steps();
                Vec::from_iter(deleted.map(|root| row![root.v]))
            }
            _ => unreachable!("{kind:?} is no write"),
        })
    }

    fn change_schema(&mut self, statement: &Statement) -> Result<(), Errors> {
        let Statement { kind, feature, .. } = *statement;
        match (kind, feature) {
            (Kind::TruncateChildren, _) => self.children = Default::default(),
            (Kind::RewriteRoots, _) => self.roots.iter_mut().flatten().for_each(|root| root.n += 100),
            (Kind::AddFeature, Feature::UniqueTags | Feature::ValueIndex) if self.has(feature) => {
                return Err(vec!["42P07"]);
            }
            (Kind::AddFeature, Feature::PeerKey | Feature::TagCheck) if self.has(feature) => return Err(vec!["42710"]),
            (Kind::DropFeature, _)
                if !self.has(feature) && !matches!(feature, Feature::NotesForClerks | Feature::Released) =>
            {
                return Err(vec!["42704"]);
            }
            _ => self.features[feature as usize] = kind == Kind::AddFeature,
        }
        Ok(())
    }

    fn violations(&self) -> Errors {
        let codes = || keyed(&self.roots).filter_map(|(_, root)| root.code);
        let tags = || self.all_children().map(|(_, _, child)| child.tag);
        let mut parents = self.all_children().map(|(id, ..)| id).chain(keyed(&self.notes).flat_map(|(_, it)| it.root));
        let mut peers = self.all_children().filter_map(|(_, _, child)| child.peer);
        let tests = [
            ("23505", has_duplicates(codes())),
            ("23505", has_duplicates(keyed(&self.bookings).map(|(_, (seat, _))| seat))),
            ("23P01", has_duplicates(keyed(&self.bookings).flat_map(|(_, (_, start))| [start, start + 1]))),
            ("23505", self.has(Feature::UniqueTags) && has_duplicates(tags())),
            ("23503", parents.any(|id| self.root(id).is_none())),
            ("23503", self.has(Feature::PeerKey) && peers.any(|peer| codes().all(|code| code != peer))),
            ("23503", keyed(&self.tasks).any(|(_, root)| self.root(root).is_none())),
            ("23503", keyed(&self.steps).any(|(_, step)| self.tasks[step.task as usize - 1].is_none())),
            ("23514", self.has(Feature::TagCheck) && tags().any(|tag| tag == LABELS)),
        ];
        tests.into_iter().filter(|(_, is_broken)| *is_broken).map(|(code, _)| code).collect()
    }
}
