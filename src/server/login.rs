//! The rule for logging in, which is the same on every port.
//!
//! A role that has a password must give it, and one that has none may log in only on a node without TLS.
//!
//! A caller that cannot be let in is asked for a password all the same, against a *decoy*: a verifier that no
//! password matches. SCRAM shows a verifier's salt to anyone who asks, so a decoy's salt must behave as a real one
//! does. It differs between names, is the same at every node and after a restart, and cannot be worked out.

use henge_base::{Error, err};
use henge_catalog::{Catalog, ScramVerifier};
use henge_entity::Db;
use std::sync::OnceLock;

/// What a caller who names `user` must prove, or `None` if it needs no password.
pub fn challenge(db: &Db, catalog: &Catalog, user: &str, all_need_passwords: bool) -> Option<ScramVerifier> {
    let (role, secret) = (catalog.role_named(user), decoy_secret(db));
    let Some(verifier) = role.and_then(|role| role.password.as_ref()) else {
        return all_need_passwords.then(|| unmatchable(ScramVerifier::decoy(secret, user)));
    };

    // An expired password keeps its salt, or the change would show that the role exists.
    let now = db.env().wall_micros() as i64;
    let has_expired = role.and_then(|role| role.valid_until).is_some_and(|end| end <= now);
    Some(if has_expired { unmatchable(verifier.clone()) } else { verifier.clone() })
}

/// The cluster's id is random, and leaves its nodes only in backups, which hold the real verifiers too. It has just 64
/// bits, so it is stretched as a password is, to put a search out of reach. A process serves one cluster for life.
fn decoy_secret(db: &Db) -> &'static [u8; 32] {
    static SECRET: OnceLock<[u8; 32]> = OnceLock::new();
    SECRET.get_or_init(|| ScramVerifier::new(&db.replica().identity.cluster.to_string(), b"decoy salts").server_key)
}

fn unmatchable(verifier: ScramVerifier) -> ScramVerifier {
    ScramVerifier { stored_key: rand::random(), server_key: rand::random(), ..verifier }
}

/// The one answer to every failed challenge.
pub fn refusal(user: &str) -> Error {
    err!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
}
