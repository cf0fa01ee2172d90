//! A map by id whose copies share their structure, and can be compared at the cost of their differences.

use henge_base::Oid;
use std::sync::Arc;

const DIGIT_BITS: u32 = 4;
const FANOUT: usize = 1 << DIGIT_BITS;
const DIGITS: u32 = Oid::BITS / DIGIT_BITS;

/// A trie on the id's digits. An id has one place in it whatever else it holds, so two maps can be walked in step.
#[derive(Debug)]
pub(crate) struct IdMap<V>(Link<V>);

type Link<V> = Option<Arc<Node<V>>>;

#[derive(Clone, Debug)]
enum Node<V> {
    Branch([Link<V>; FANOUT]),
    Leaf(V),
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V> Clone for IdMap<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// `place` counts from the least significant.
fn digit(id: Oid, place: u32) -> usize {
    (id >> (place * DIGIT_BITS)) as usize % FANOUT
}

fn child<V>(node: Option<&Node<V>>, digit: usize) -> Option<&Node<V>> {
    match node? {
        Node::Branch(children) => children[digit].as_deref(),
        Node::Leaf(_) => None,
    }
}

impl<V: Clone> IdMap<V> {
    pub fn get(&self, id: Oid) -> Option<&V> {
        match (0..DIGITS).rev().fold(self.0.as_deref(), |node, place| child(node, digit(id, place)))? {
            Node::Leaf(value) => Some(value),
            Node::Branch(_) => None,
        }
    }

    /// With `None`, it removes the id.
    pub fn set(&mut self, id: Oid, value: Option<V>) {
        set_below(&mut self.0, id, DIGITS, value);
    }

    /// In the order of their ids.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        let mut unvisited = Vec::from_iter(self.0.as_deref());
        std::iter::from_fn(move || {
            loop {
                match unvisited.pop()? {
                    Node::Leaf(value) => return Some(value),
                    Node::Branch(children) => unvisited.extend(children.iter().rev().filter_map(Option::as_deref)),
                }
            }
        })
    }

    /// In order, the ids that have been set in either map since they were one. Their values may still be equal.
    pub fn unshared_ids(&self, other: &Self) -> Vec<Oid> {
        let mut ids = Vec::new();
        find_unshared(self.0.as_deref(), other.0.as_deref(), 0, DIGITS, &mut ids);
        ids
    }
}

fn set_below<V: Clone>(link: &mut Link<V>, id: Oid, digits_left: u32, value: Option<V>) {
    let Some(place) = digits_left.checked_sub(1) else {
        *link = value.map(|value| Arc::new(Node::Leaf(value)));
        return;
    };
    let node = link.get_or_insert_with(|| Arc::new(Node::Branch(Default::default())));
    let Node::Branch(children) = Arc::make_mut(node) else { unreachable!("leaves lie below the last digit") };
    set_below(&mut children[digit(id, place)], id, place, value);
    if children.iter().all(Option::is_none) {
        *link = None;
    }
}

fn find_unshared<V>(
    left: Option<&Node<V>>,
    right: Option<&Node<V>>,
    prefix: Oid,
    digits_left: u32,
    ids: &mut Vec<Oid>,
) {
    if left.map(std::ptr::from_ref) == right.map(std::ptr::from_ref) {
        return;
    }
    if digits_left == 0 {
        return ids.push(prefix);
    }
    for digit in 0..FANOUT {
        let prefix = prefix << DIGIT_BITS | digit as Oid;
        find_unshared(child(left, digit), child(right, digit), prefix, digits_left - 1, ids);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_differ_in_just_what_was_set() {
        let mut base = IdMap::default();
        (0..5000).chain([Oid::MAX]).for_each(|id| base.set(id, Some(id)));
        let (mut left, mut right) = (base.clone(), base.clone());
        (16..48).for_each(|id| left.set(id, None));
        right.set(70_000, Some(1));
        right.set(Oid::MAX, Some(2));

        assert_eq!(left.unshared_ids(&right), Vec::from_iter((16..48).chain([70_000, Oid::MAX])));
        assert!(left.values().copied().eq((0..16).chain(48..5000).chain([Oid::MAX])));
        assert_eq!((left.get(20), base.get(20), right.get(Oid::MAX)), (None, Some(&20), Some(&2)));
    }
}
