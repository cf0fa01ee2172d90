//! The bytes of the compact stored layouts. A failure here means that stored data would no longer open: restore the
//! layout, and put what is new in a new variant or a tagged record, behind a new cluster version.

use crate::codec::{decode, encode};
use crate::payload::{Action, Author, Decision, Entries, Entry, GroupState, Intent, Outcome, Payload, Write};
use crate::versions::Version;
use crate::{GroupKey, Pair, reserved};
use henge_base::{ShardId, Timestamp, TxnId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_frozen<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, frozen: &[&str]) {
    let encoded = encode(&value);
    assert_eq!(hex(&encoded), frozen.concat().replace(' ', ""));
    assert_eq!(decode::<T>(&encoded).unwrap(), value);
}

const GROUP: &str = "07 0001 00000002 61";
const KEY: &str = "0e 0001 00000002 61 00000003 62 0007";
const AUTHOR: &str = "04 05 06 07 01";
const STATE: &str = "08 0000000000000009 0a 0b 0c 0d";
const WRITE_VALUES: &str = "01 01 6e 000000000000000e 01 01 6f";

fn group() -> GroupKey {
    GroupKey::in_shard(ShardId(1), 2, b"a")
}

fn author() -> Author {
    Author { txn: TxnId(4), attempt: TxnId(5), priority: TxnId(6), role: 7, spans_groups: true }
}

fn state() -> GroupState {
    GroupState { position: 8, timestamp: Timestamp(9), changed_position: 10, nominee: 11, contender: 12, streak: 13 }
}

fn write() -> Write {
    let old = Version { written_at: Timestamp(14), value: Some("o".into()) };
    Write { key: group().key(3, b"b"), new: Some("n".into()), old }
}

#[test]
fn keys() {
    assert_frozen(group(), &[GROUP]);
    assert_frozen(group().key(3, b"b"), &[KEY]);
}

#[test]
fn a_groups_state_intents_and_decisions() {
    assert_frozen(state(), &[STATE]);
    let (author, prepared_at, writes) = (author(), Timestamp(2), vec![write()]);
    let intent = Intent { author, group: group(), part: 1, primary: group(), prepared_at, writes };
    let bundle = [crate::codec::encode(&intent), crate::codec::encode(&intent)].concat();
    assert_eq!(crate::codec::decode_sequence(&bundle), Ok(vec![intent.clone(); 2]));
    assert_frozen(intent, &[AUTHOR, GROUP, "01", GROUP, "0000000000000002 01", KEY, WRITE_VALUES]);
    let decision = Decision { expires_at: Timestamp(1), outcome: Outcome::Committed(Timestamp(2)) };
    assert_frozen(decision, &["0000000000000001 00 0000000000000002"]);
    assert_frozen(Action::Resolve { part: 3, outcome: Outcome::Aborted }, &["02 03 01"]);
}

#[test]
fn a_deletion_and_a_patch() {
    assert_frozen(Write { new: None, ..write() }, &[KEY, "00 000000000000000e 01 01 6f"]);
    let old = Version { written_at: Timestamp(14), value: Some("aaaaaaaaaobbbbbbbb".into()) };
    let patch = Write { new: Some("aaaaaaaaanbbbbbbbb".into()), old, ..write() };
    assert_frozen(patch, &[KEY, "02 09 01 6e 08 000000000000000e 01 12", &"61".repeat(9), "6f", &"62".repeat(8)]);
}

#[test]
fn log_records() {
    let entry = Entry { group: group(), state: state(), action: Action::Commit(vec![write()]), decision: None };
    let entries = Entries { author: author(), entries: vec![entry] };
    let bytes = [AUTHOR, "01", GROUP, STATE, "00 01", KEY, WRITE_VALUES, "00"].concat();
    assert_frozen(Payload::Entries(entries.clone()), &["00", &bytes]);
    assert_frozen(Payload::Forget(vec![(group(), TxnId(4))]), &["01 01", GROUP, "04"]);
    assert_frozen(Payload::Wipe(ShardId(1)), &["02 01"]);
    let pair = Pair { column: crate::Column::Rows, key: "k".into(), value: "v".into() };
    assert_frozen(Payload::Ingest(vec![pair]), &["03 01 02 01 6b 01 76"]);
    assert_frozen(Payload::Replay(vec![entries]), &["04 01", &bytes]);
}

#[test]
fn reserved_ids() {
    use reserved::*;
    assert_eq!([CATALOG_HEAD, CATALOG_OBJECTS, CONFIGS, CONFIG_REQUESTS], [1, 2, 3, 4]);
    assert_eq!([SCHEMA_ARCHIVES, ARCHIVED_OBJECTS], [5, 6]);
    assert_eq!([OUTBOX, MESSAGE_COUNTERS, SEQUENCES], [1024, 1025, 1026]);
    assert_eq!([ADVISORY_LEASES, ADVISORY_HOLDS, REQUEST_RECORDS, FIRST_USER_OID], [2048, 2049, 2050, 16384]);
}
