//! The topics under which objects are indexed, so that no question about a few of them walks them all.
//!
//! What an object refers to is read off its stored form, whatever its kind: any number in it may be an id, and any two
//! words with a dot between them may be a qualified name in stored SQL. That finds too much and never too little, and a
//! new kind of object or of reference is covered without being listed here. Whoever asks checks what is found.

use crate::{FIRST_USER_OID, Index, Object};
use henge_base::Oid;
use std::hash::{DefaultHasher, Hasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Kind(u32),
    /// Its own name or that of a part of it, and its parent.
    Name(u32, Oid),
    /// The name of a routine, which others may share, and its schema.
    Routine(u32, Oid),
    /// Its schema.
    RoutineIn(Oid),
    /// The name of a view.
    View(u32),
    MentionsId(Oid),
    MentionsName(u32),
    /// Its keys carry this id.
    Storage(Oid),
    Counter(u64),
    Queue,
    EventualIndex,
    Adoption,
    TemporarySchema,
    /// One of its indexes may call a user's function.
    IndexWithCall,
}

pub(crate) fn hash(parts: &[&[u8]]) -> u32 {
    let mut hasher = DefaultHasher::new();
    for part in parts {
        part.iter().chain(b".").for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
    }
    hasher.finish() as u32
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
    name.as_bytes().split(|byte| !is_in_word(byte)).filter(|word| !word.is_empty())
}

impl Topic {
    pub fn kind(kind: &str) -> Self {
        Self::Kind(hash(&[kind.as_bytes()]))
    }

    /// The topics of SQL that names this relation or type. `None` if the names are all punctuation.
    pub fn mentions_of(schema: &str, name: &str) -> Option<[Self; 2]> {
        let (before, after) = (words(schema).next_back()?, words(name).next()?);
        Some([hash(&[before, after]), hash(&[after])].map(Self::MentionsName))
    }

    /// In order, without repeats.
    pub fn all_of(object: &Object, stored: &[u8]) -> Vec<Self> {
        let name = |name: &str| Self::Name(hash(&[name.as_bytes()]), object.parent());
        let mut topics = vec![Self::kind(object.kind()), name(object.name())];
        if let Object::Table(table) = object {
            topics.extend(table.index_names().map(|(_, index)| name(index)));
            topics.extend(table.constraints.iter().map(|constraint| name(&constraint.name)));
            topics.extend(table.storage_ids().chain([table.group_root]).map(Self::Storage));
            topics.extend(table.is_queue().then_some(Self::Queue));
            topics.extend(table.indexes.iter().any(|index| index.eventual).then_some(Self::EventualIndex));
            topics.extend((!table.placement.is_default()).then_some(Self::Adoption));
            topics.extend(table.indexes.iter().any(Index::may_call_routine).then_some(Self::IndexWithCall));
        }
        topics.extend(object.triggers().iter().filter(|it| it.is_constraint).map(|trigger| name(&trigger.name)));
        if let Object::Routine(routine) = object {
            topics.push(Self::Routine(hash(&[routine.name.as_bytes()]), routine.schema));
            topics.push(Self::RoutineIn(routine.schema));
        }
        if let Object::Schema(schema) = object {
            topics.extend(schema.session().map(|_| Self::TemporarySchema));
        }
        if let Object::View(view) = object {
            topics.push(Self::View(hash(&[view.name.as_bytes()])));
        }
        if let Object::Sequence(sequence) = object {
            topics.push(Self::Counter(sequence.counter));
        }
        if let Object::UserType(found) = object {
            topics.extend(found.as_domain().iter().flat_map(|domain| &domain.checks).map(|check| name(&check.name)));
        }
        add_mentions(stored, &mut topics);

        // The object itself is found without an entry.
        topics.retain(|topic| *topic != Self::MentionsId(object.id()));
        topics.sort_unstable();
        topics.dedup();
        topics
    }
}

/// Quotes and escapes only part words, so a name is found however it is quoted.
fn add_mentions(mut json: &[u8], topics: &mut Vec<Topic>) {
    let (mut previous, mut follows_dot, mut follows_apostrophe) = (&json[..0], false, false);
    while let Some(first) = json.first() {
        let length = match first {
            b'\\' if json.get(1) == Some(&b'u') => 6,
            b'\\' => 2,
            _ if is_in_word(first) => {
                let word = &json[..json.iter().take_while(|byte| is_in_word(byte)).count()];
                let id = first.is_ascii_digit().then(|| str::from_utf8(word).ok()?.parse().ok()).flatten();
                topics.extend(id.filter(|id| *id >= FIRST_USER_OID).map(Topic::MentionsId));
                topics.extend(follows_dot.then(|| Topic::MentionsName(hash(&[previous, word]))));
                // Format 2 kept a literal such as that of `nextval('counter')` without its schema.
                topics.extend(follows_apostrophe.then(|| Topic::MentionsName(hash(&[word]))));
                (previous, follows_dot, follows_apostrophe) = (word, false, false);
                word.len()
            }
            _ => {
                follows_dot |= *first == b'.';
                follows_apostrophe |= *first == b'\'';
                1
            }
        };
        json = json.get(length..).unwrap_or_default();
    }
}
