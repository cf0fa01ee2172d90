//! Backups, as the parts that a node streams out and takes back.
//!
//! A whole backup is everything that the catalog's tables store, read at one timestamp. An increment is
//! the entity groups' logs since the backup before it, with every change to the catalog in between, so
//! a restore can stop at any moment that the increments cover. Keys are kept without their shard, which
//! lets a cluster of any shape load them. Each part is a version byte and a postcard.

mod restore;
mod take;

pub use restore::restore;
pub use take::take;

use bytes::Bytes;
use henge_base::{Oid, Result, err};
use henge_catalog::{Catalog, rows};
use henge_storage::key::Bounds;
use henge_storage::reserved::{MESSAGE_COUNTERS, OUTBOX};
use henge_storage::{Key, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;
/// The first byte of a schema that holds only what differs from the one before it.
pub const SCHEMA_CHANGES: u8 = 2;
const PART_BYTES: usize = 2 << 20;

/// Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
enum Data {
    Entries(Vec<Entry>),
    /// Each sequence's id and stored counter. An increment leaves out those that are as in the part before.
    Sequences {
        at: u64,
        counters: Vec<(Oid, Bytes)>,
    },
    /// The first and last moments of periods in which the cluster's clocks were wrong. No restore may stop in one.
    Doubts(Vec<(u64, u64)>),
}

/// A write of a row, an index entry or a message.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// 0 in a whole backup.
    at: u64,
    root: Oid,
    group: Bytes,
    table: Oid,
    rest: Bytes,
    value: Option<Bytes>,
}

impl Entry {
    fn new(at: u64, key: &Key, value: Option<Bytes>) -> Self {
        let group = key.group();
        let (values, rest) = (Bytes::copy_from_slice(group.values()), Bytes::copy_from_slice(key.rest()));
        Self { at, root: group.root(), group: values, table: key.table(), rest, value }
    }
}

fn encode(part: &impl Serialize) -> Bytes {
    postcard::to_extend(part, vec![FORMAT_VERSION]).expect("parts are plain data").into()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, body)) => {
            postcard::from_bytes(body).map_err(|_| err!(DATA_CORRUPTED, "the backup is damaged"))
        }
        _ => Err(err!(FEATURE_NOT_SUPPORTED, "the backup was made by a newer version of Henge")
            .with_hint("upgrade the nodes")),
    }
}

fn encode_catalog(catalog: &Catalog) -> Bytes {
    let objects = catalog.changes_since(&Catalog::default()).into_iter();
    encode(&Vec::from_iter(objects.filter_map(|(id, stored)| Some((id, stored?)))))
}

/// Catalog objects to store (`Some`) or delete (`None`).
type Changes = Vec<(Oid, Option<Bytes>)>;

/// In parts of a bounded size, which mean something only all together.
fn encode_changes(changes: Changes) -> Vec<Bytes> {
    let (mut parts, mut bytes) = (Vec::<Changes>::new(), PART_BYTES);
    for change in changes {
        if bytes >= PART_BYTES {
            parts.push(Vec::new());
            bytes = 0;
        }
        bytes += size_of::<Oid>() + change.1.as_ref().map_or(0, Bytes::len);
        parts.last_mut().expect("one has been begun").push(change);
    }
    let encode = |part| postcard::to_extend(part, vec![SCHEMA_CHANGES]).expect("parts are plain data").into();
    parts.iter().map(encode).collect()
}

/// `None` if the part is of another kind.
fn decode_changes(part: &[u8]) -> Result<Option<Changes>> {
    let changes = part.strip_prefix(&[SCHEMA_CHANGES]).map(postcard::from_bytes).transpose();
    changes.map_err(|_| err!(DATA_CORRUPTED, "the backup is damaged"))
}

fn decode_catalog(bytes: &[u8]) -> Result<Catalog> {
    Catalog::load(decode::<Vec<(Oid, Bytes)>>(bytes)?)
}

/// Everything that a catalog's tables store, and the messages on their way between groups.
fn spans(catalog: &Catalog) -> Vec<Span> {
    let mut spans: Vec<_> = catalog.tables().flat_map(|table| rows::spans_of(table)).collect();
    for root in catalog.outbox_roots().into_iter().filter(|_| catalog.has_senders()) {
        spans.extend([OUTBOX, MESSAGE_COUNTERS].map(|table| Span::Table { root, table, groups: Bounds::default() }));
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;
    use henge_base::SqlState;
    use rand::prelude::*;

    #[test]
    fn a_damaged_part_is_refused_or_read_but_never_panics() {
        let key = henge_storage::GroupKey::hashed(4, 7, b"group").key(8, b"row");
        let data = encode(&Data::Entries(vec![Entry::new(5, &key, Some("value".into())), Entry::new(6, &key, None)]));
        type Decoder = fn(&[u8]) -> Result<()>;
        let decoders: [(Bytes, Decoder); 2] = [
            (data, |part| decode::<Data>(part).map(drop)),
            (encode_catalog(&Catalog::default()), |part| decode_catalog(part).map(drop)),
        ];
        let mut random = StdRng::seed_from_u64(1);
        for (part, decoder) in decoders {
            decoder(&part).unwrap();
            assert!((1..part.len()).all(|length| decoder(&part[..length]).is_err()));
            for _ in 0..2000 {
                let mut damaged = part.to_vec();
                *damaged.choose_mut(&mut random).unwrap() = random.random();
                let code = decoder(&damaged).err().map(|error| error.code);
                assert!(matches!(code, None | Some(SqlState::DATA_CORRUPTED | SqlState::FEATURE_NOT_SUPPORTED)));
            }
        }
    }
}
