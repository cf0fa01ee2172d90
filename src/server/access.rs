//! Who is calling, over gRPC and HTTP.
//!
//! The rule is that of the PostgreSQL port: a role that has a password must give it, and one that has
//! none may log in only on a node without TLS. Beyond that, an administrator's certificate stands for
//! any role's password, which is how a new cluster gets its first.

use crate::Server;
use crate::tls::Holder;
use base64::prelude::{BASE64_STANDARD, Engine};
use henge_base::{Error, Result, err};
use henge_catalog::{Catalog, Role, ScramVerifier};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::Semaphore;

pub struct Credentials {
    pub user: String,
    password: Option<String>,
    is_administrator: bool,
}

impl Credentials {
    /// Reads an `authorization` header of HTTP's Basic scheme.
    pub fn new(authorization: Option<&[u8]>, holder: Option<Holder>) -> Result<Self> {
        let decode =
            |header: &[u8]| String::from_utf8(BASE64_STANDARD.decode(header.strip_prefix(b"Basic ")?).ok()?).ok();
        let text = authorization.map_or(Some("henge:".into()), decode);
        let Some((user, password)) = text.as_deref().and_then(|text| text.split_once(':')) else {
            return Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "the authorization header is not Basic credentials"));
        };
        let password = (!password.is_empty()).then(|| password.to_owned());
        Ok(Self { user: user.to_owned(), password, is_administrator: holder == Some(Holder::Admin) })
    }

    fn refusal(&self) -> Error {
        let error = err!(INVALID_PASSWORD, "password authentication failed for user \"{}\"", self.user);
        if self.password.is_some() { error } else { error.with_hint("give the role's password, as in HENGE_PASSWORD") }
    }
}

pub struct Login {
    pub role: Arc<Role>,
    /// The one that the role was checked against.
    pub catalog: Arc<Catalog>,
}

pub struct Gate {
    has_tls: bool,
    /// Every call carries its password, and checking one is slow by design. This holds, by role, the
    /// verifier and a salted digest of the password that last matched it.
    accepted: Mutex<HashMap<String, (ScramVerifier, [u8; 32])>>,
    salt: [u8; 16],
    /// Guessing may take one core, and no more.
    checker: Semaphore,
}

impl Gate {
    pub fn new(has_tls: bool) -> Self {
        Self { has_tls, accepted: Mutex::default(), salt: rand::random(), checker: Semaphore::new(1) }
    }

    async fn accepts(&self, user: &str, verifier: &ScramVerifier, password: &str) -> bool {
        let digest = Sha256::new().chain_update(self.salt).chain_update(password).finalize();
        let entry = (verifier.clone(), digest.into());
        if self.accepted.lock().get(user) == Some(&entry) {
            return true;
        }
        let _turn = self.checker.acquire().await;
        let (verifier, password) = (verifier.clone(), password.to_owned());
        let matches = tokio::task::spawn_blocking(move || verifier.accepts(&password)).await.unwrap_or(false);
        if matches {
            self.accepted.lock().insert(user.to_owned(), entry);
        }
        matches
    }
}

impl Server {
    pub(super) async fn log_in(&self, credentials: &Credentials) -> Result<Login> {
        let engine = self.engine()?;
        let catalog = engine.catalog().await;
        let needs_password = self.gate.has_tls && !credentials.is_administrator;
        let Some(role) = catalog.role_named(&credentials.user) else {
            // A stranger learns nothing of which roles exist.
            let unknown = err!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{}\" does not exist", credentials.user);
            return Err(if needs_password { credentials.refusal() } else { unknown });
        };
        let has_expired = role.valid_until.is_some_and(|until| until < engine.db().env().wall_micros() as i64);
        let is_proven = match (&role.password, &credentials.password) {
            (Some(verifier), Some(password)) => !has_expired && self.gate.accepts(&role.name, verifier, password).await,
            (Some(_), None) => credentials.is_administrator,
            (None, _) => !needs_password,
        };
        if !is_proven {
            return Err(credentials.refusal());
        }
        if !role.login {
            return Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{}\" is not permitted to log in", role.name));
        }
        Ok(Login { role: role.clone(), catalog })
    }

    /// An empty node has no roles yet, so only a certificate can show who may administer it.
    pub(super) async fn check_administrator(&self, credentials: &Credentials) -> Result<()> {
        if self.node.db().is_err() {
            return match credentials.is_administrator || !self.gate.has_tls {
                true => Ok(()),
                false => Err(err!(
                    INSUFFICIENT_PRIVILEGE,
                    "a node outside any cluster obeys only an administrator's certificate"
                )
                .with_hint("give --certs a directory that holds admin.crt and admin.key")),
            };
        }
        match self.log_in(credentials).await?.role {
            role if role.superuser => Ok(()),
            role => {
                Err(err!(INSUFFICIENT_PRIVILEGE, "administration needs a superuser, and \"{}\" is not one", role.name))
            }
        }
    }
}
