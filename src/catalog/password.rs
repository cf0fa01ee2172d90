//! SCRAM-SHA-256 verifiers (RFC 5802 and 7677): all that Henge keeps of a password.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::num::NonZeroU32;

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Bounds the work that checking a password against an imported verifier can cost.
const ITERATIONS_MAX: u32 = 1_000_000;
/// That of the salts that `CREATE ROLE` and psql choose.
const SALT_BYTES: usize = 16;
const PREFIX: &str = "SCRAM-SHA-256$";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramVerifier {
    pub iterations: NonZeroU32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

impl ScramVerifier {
    pub fn new(password: &str, salt: &[u8]) -> Self {
        Self::derive(password, salt, ITERATIONS)
    }

    /// Looks like the verifier of a role of that name, to anyone who lacks the secret. The caller chooses its keys.
    pub fn decoy(secret: &[u8], name: &str) -> Self {
        let salt = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), name.as_bytes());
        Self {
            iterations: ITERATIONS,
            salt: salt.as_ref()[..SALT_BYTES].to_vec(),
            stored_key: [0; 32],
            server_key: [0; 32],
        }
    }

    fn derive(password: &str, salt: &[u8], iterations: NonZeroU32) -> Self {
        // Like PostgreSQL and its clients, use the password as it is if SASLprep refuses it.
        let prepared = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, prepared.as_bytes(), &mut salted);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
        let mut verifier = Self { iterations, salt: salt.to_vec(), stored_key: [0; 32], server_key: [0; 32] };
        let client_key = hmac::sign(&key, b"Client Key");
        verifier.stored_key.copy_from_slice(digest::digest(&digest::SHA256, client_key.as_ref()).as_ref());
        verifier.server_key.copy_from_slice(hmac::sign(&key, b"Server Key").as_ref());
        verifier
    }

    /// Checks a password that arrived whole, as over gRPC or HTTP. It takes a few milliseconds.
    pub fn accepts(&self, password: &str) -> bool {
        let offered = Self::derive(password, &self.salt, self.iterations);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.server_key);
        // Comparing through HMAC takes constant time.
        hmac::verify(&key, &offered.stored_key, hmac::sign(&key, &self.stored_key).as_ref()).is_ok()
    }

    pub fn to_text(&self) -> String {
        let [salt, stored, server] =
            [&self.salt[..], &self.stored_key, &self.server_key].map(|it| BASE64_STANDARD.encode(it));
        format!("{PREFIX}{}:{salt}${stored}:{server}", self.iterations)
    }

    /// Reads PostgreSQL's text form, which psql's `\password` and pg_dumpall send.
    pub fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix(PREFIX)?.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        let decode = |text: &str| BASE64_STANDARD.decode(text).ok();
        Some(Self {
            iterations: iterations.parse().ok().filter(|count: &NonZeroU32| count.get() <= ITERATIONS_MAX)?,
            salt: decode(salt)?,
            stored_key: decode(stored_key)?.try_into().ok()?,
            server_key: decode(server_key)?.try_into().ok()?,
        })
    }
}

/// Keeps the keys out of logs.
impl fmt::Debug for ScramVerifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ScramVerifier")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_rfc_7677() {
        let text = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:\
                    wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
        let verifier = ScramVerifier::parse(text).unwrap();
        assert_eq!(ScramVerifier::new("pencil", &verifier.salt), verifier);
        assert!(verifier.accepts("pencil"));
        assert!(!verifier.accepts("pen"));
    }
}
